//! The records of a journal, one on each line. Stored histories hold them, so their form, with the names of all fields
//! and variants, changes only with the store's version.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::snapshot::{InodeStamp, Snapshot};
use crate::access::RealPath;

/// The process that has written a record: 0 is the guard, and each undo or redo takes the next number.
pub type WriterId = u32;
pub const GUARD: WriterId = 0;

/// Tells one change from all others in its journal, and names the content that was kept for it.
/// The high bits are the writer's id, and the low ones count that writer's changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ChangeId(pub u64);

impl ChangeId {
    const SERIAL_BITS: u32 = 40;

    pub fn new(writer: WriterId, serial: u64) -> Self {
        Self((u64::from(writer) << Self::SERIAL_BITS) | serial)
    }

    pub fn writer(self) -> WriterId {
        (self.0 >> Self::SERIAL_BITS) as WriterId
    }
}

/// One line of a journal.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HistoryRecord {
    /// A step begins. From here on, each file is kept again before it changes.
    Step { number: u32, time: Timestamp, command: String },
    /// A step gets a better text for its command.
    Named { number: u32, command: String },
    /// An undo begins. `from` is the first step that it takes back.
    Undo {
        writer: WriterId,
        time: Timestamp,
        from: u32,
        /// The paths to which the undo is limited. An empty list means all paths.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        paths: Vec<RealPath>,
    },
    /// A redo begins.
    Redo {
        writer: WriterId,
        time: Timestamp,
        /// The redo replaces someone else's work, which another redo brings back.
        #[serde(default, skip_serializing_if = "is_default")]
        replaces: bool,
    },
    /// An undo or a redo has come to its end. With `has_skipped`, it has left paths that `--force` would put back.
    Done { writer: WriterId, has_skipped: bool },
    /// A change is about to be made.
    Change(ChangeRecord),
    /// A change was not made after all.
    Failed(ChangeId),
    /// A change has left its file in this state. A later stamp on the disk shows that someone else has changed the
    /// file.
    Left(ChangeId, InodeStamp),
    /// All of the writer's earlier changes have their `Left`. More changes may follow within a moment of this time.
    Busy { writer: WriterId, time: Timestamp },
    /// The writer is idle, and all of its changes have their `Left`.
    Rest { writer: WriterId },
    /// The writer was killed, and each of its changes that was not made now has a `Failed`.
    Settled { writer: WriterId },
    /// The journal has reached its limit, and later changes of the guard's are missing.
    Full,
}

/// One change to one path.
#[derive(Debug, Serialize, Deserialize)]
pub struct ChangeRecord {
    pub id: ChangeId,
    /// The step whose command has made the change, or 0 in an undo or a redo.
    pub step: u32,
    pub path: RealPath,
    #[serde(default, skip_serializing_if = "is_default")]
    pub care: Sensitivity,
    /// If the path lies in bulk (build output or dependencies), the number of its components that lead to the bulk's
    /// top directory. Otherwise 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bulk: u16,
    pub what: ChangeOp,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// How far the policy restricted a path when it was changed, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sensitivity {
    /// The path could be read and written freely.
    #[default]
    Plain,
    /// The path could not be written freely.
    Guarded,
    /// The path could not be read freely, so its content is never shown.
    Secret,
}

/// What a change does at its path.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeOp {
    /// A new file or directory is made.
    Made { is_dir: bool },
    /// An existing file gets the path as a further name. `from` is a name that it has already, if the history covers
    /// one.
    Linked { from: Option<RealPath>, file: Before },
    /// The file is changed in place.
    Altered(Before),
    /// The file is changed in place, after it has lost the name in `path`.
    Nameless(Before),
    /// The directory's entries are about to change, and its time of modification with them.
    Entered(Before),
    /// The path is removed.
    Removed(Before),
    /// The file is renamed. A file that it replaces at `to` has a `Removed` before this record. If the two are
    /// exchanged instead, `other` is the state of the file at `to`.
    Renamed { to: RealPath, moved: Before, other: Option<Box<Before>> },
}

/// A file, just before a change.
#[derive(Debug, Serialize, Deserialize)]
pub struct Before {
    pub was: Snapshot,
    /// Where the content was kept. This is `None` if the change leaves the content alone, or if the content was kept
    /// earlier in the step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<Kept>,
    /// The session may have changed the file since its last `Left`, so a newer stamp is no sign of someone else.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_in_flux: bool,
}

/// Where a file's content is, within the content directory that the change's `bulk` chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kept {
    /// The file itself is there, named by the change's id.
    Moved,
    /// A copy is there, named by the change's id.
    Copied,
    /// A copy begins at this offset of the writer's pack.
    Packed(u64),
    /// The content could not be kept.
    Lost,
}

impl HistoryRecord {
    /// How the lines of the frequent records begin, so that a first reading can pass over them.
    pub const CHANGE_PREFIX: &[u8] = b"{\"change\":";
    pub const LEFT_PREFIX: &[u8] = b"{\"left\":";

    /// Gives `None` for a line that is no record, such as one that a kill has torn.
    pub fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line).ok()
    }
}
