//! The vocabulary: what is done, to which path, by whom. Nothing here does I/O.

mod citation;
mod gate;
mod kind;
mod path;
mod problem;
mod process;
mod secrets;
mod temporary;
pub mod text;

pub use citation::Citation;
pub use gate::GateKey;
pub use kind::{Kind, Kinds, Level};
pub use path::{Boundary, Location};
pub use problem::Problem;
pub use process::Process;
pub use temporary::is_temporary;

/// One thing that an operation is about to do to one path.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub kinds: Kinds,
    pub path: &'a Boundary,
    pub is_dir: bool,
}
