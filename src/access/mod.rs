//! The vocabulary: what is done, to which path, by whom.

pub mod disk;
mod kind;
mod path;
pub mod places;
mod process;
pub mod remedy;
mod secrets;
mod temporary;
pub mod text;

pub use kind::{Kind, Kinds, Level};
pub use path::{AccessPath, Boundary, Location};
pub use process::{Process, Task};
pub use temporary::is_temporary;

/// One thing that an operation is about to do to one path.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub kinds: Kinds,
    pub path: &'a Boundary,
    pub is_dir: bool,
}
