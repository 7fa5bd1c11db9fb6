//! The vocabulary: what is done, to which path, by whom. Nothing here does I/O.

mod actor;
pub mod call;
mod citation;
mod endpoint;
mod gate;
mod host_pattern;
mod kind;
mod path;
mod problem;
mod process;
pub mod program;
pub mod secrets;
mod subject;
mod temporary;
pub mod text;

pub use actor::{Actor, Party, ProcessId, TopCommand};
pub use call::Call;
pub use citation::Citation;
pub use endpoint::{Connection, Endpoint, Host, Zone};
pub use gate::GateKey;
pub use host_pattern::HostPattern;
pub use kind::{Kind, Kinds, Level};
pub use path::{Location, RealPath};
pub use problem::Problem;
pub use process::Process;
pub use subject::{Access, Subject};
pub use temporary::is_temporary;
