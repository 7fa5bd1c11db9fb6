//! The real machine: resolving paths, the user's directories, and what `/proc` says of processes.

pub mod disk;
pub mod file;
mod mounts;
mod path;
pub mod places;
mod process;
mod task;

pub use mounts::is_mounted;
pub use path::{AccessPath, OnDisk};
pub use process::{Agent, identify};
pub use task::Task;
