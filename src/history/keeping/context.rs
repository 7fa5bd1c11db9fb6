//! What the recorder is told of a change, and why it may refuse to record one.

use crate::access::{Problem, RealPath};
use crate::history::record::Sensitivity;

/// The value that is passed as the offset of a change that leaves all present content alone, and adds none.
pub const ATTRIBUTES_ONLY: u64 = u64::MAX;
/// The value that is passed as the offset of a write that lands at the file's end, wherever that is.
pub const AT_END: u64 = u64::MAX - 1;

/// The circumstances of one change.
#[derive(Clone, Copy)]
pub struct ChangeContext<'a> {
    pub path: &'a RealPath,
    /// The count of directory renames from before `path` was worked out, and a function that works the path out again.
    /// The recorder calls the function if a directory has been renamed since.
    pub relocation: Option<(u64, &'a dyn Fn() -> RealPath)>,
    pub step: u32,
    pub sensitivity: Sensitivity,
    /// The number of the path's components that lead to the top of the bulk that it lies in, or 0 outside bulk.
    pub bulk_depth: u16,
    /// The calling thread may be held up, as by a large copy.
    pub may_wait: bool,
    /// The change may go ahead even if the content cannot be kept.
    pub may_lose_content: bool,
}

/// Why nothing was recorded, and the change must not be made yet.
#[derive(Debug)]
pub enum NotRecorded {
    /// Keeping the content would hold up a thread that may not wait.
    MustWait,
    /// The content cannot be kept, or the journal cannot be written.
    CannotKeep(Problem),
}

/// How a file that loses its name may be taken into the store.
#[derive(Clone, Copy, PartialEq)]
pub enum KeepMethod {
    /// The caller renames the file to `PendingChange::destination`, if there is one.
    Move,
    /// The file gets a hard link in the store, before the caller takes its name away.
    Link,
    /// The content is copied, because the file may still be written, or cannot be moved.
    Copy,
}
