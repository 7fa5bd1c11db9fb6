//! The real machine: resolving paths, the user's directories, and what `/proc` says of processes.

mod agent;
pub mod disk;
pub mod exec;
pub mod file;
pub mod git_config;
pub mod includes;
pub mod installation;
mod mounts;
mod path;
pub mod places;
mod process;
mod task;

pub use agent::{Agent, AgentCriteria};
pub use mounts::is_mounted;
pub use path::{AccessPath, OnDisk};
pub use process::{ancestry, identify, other_commands};
pub use task::Task;
