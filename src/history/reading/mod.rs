//! Reading a history: its steps, the tree as the journal describes it, and how that differs from the disk.

mod differences;
mod disk;
mod lines;
mod model;
mod outline;
mod sources;

pub(super) use differences::Likeness;
pub use differences::{Comparer, Difference, DifferenceKind};
pub(super) use disk::{Disk, Walk, WalkEntry};
pub use model::Model;
pub(super) use model::{FileIndex, NodeIndex};
pub use outline::{Outline, Step};
pub(super) use sources::ContentSource;
