//! Command lines and tool calls: from what an agent types or a process starts, to the calls that are judged.

mod git;
pub mod launch;
mod options;
mod pattern;
mod prefix;
mod programs;
pub mod shell;
pub mod tools;
pub mod typed;
mod wrappers;

pub use options::readings;
pub use pattern::CommandPattern;
pub use prefix::{CommandPrefix, looks_like_subcommand};
pub use programs::Programs;
