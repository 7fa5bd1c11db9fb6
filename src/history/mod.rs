//! What a session has changed, and how to take that back.
//!
//! `keeping` writes a journal record ahead of each change, and keeps the content that the change would destroy.
//! `reading` turns the journal into the differences between then and now, `view` shows those, and `undo` reverts them.
//! An undo writes to the same journal, which is why it can be interrupted, and can be taken back itself.

mod copy;
pub mod keeping;
pub mod reading;
mod record;
mod snapshot;
pub mod store;
pub mod undo;
pub mod view;

pub use record::Sensitivity;
pub use snapshot::FileWithStat;
