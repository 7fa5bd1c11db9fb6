//! Puts back an earlier state. Each change goes through the journal, as the guard's do, so that running an
//! interrupted undo again finishes it, and so that a redo is only an undo of the undo.

mod operations;
mod paths;
mod planner;
mod repository;
mod restorer;

pub use planner::{Goal, SkipReason, UndoPlan, UndoPlanner};
pub use repository::is_git_cache_file;
pub use restorer::{UndoOutcome, restore};
