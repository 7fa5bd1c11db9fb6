//! What one writer knows of the files that it has touched in the current step, and which of that its journal lacks.
//!
//! The journal needs the stamp in which each file was left, to tell the session's changes from someone else's. A record
//! after each `write` would cost too much, so stamps are collected here and written together at each checkpoint.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use rustix::fs::Statx;

use super::journal::JournalFile;
use crate::history::record::{ChangeId, HistoryRecord, WriterId};
use crate::history::snapshot::{InodeStamp, device_of};

/// While changes go on, their stamps are written this often.
pub const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(200);
/// Past this many touched files, each is kept again as if a new step had begun. That bounds the memory.
const MAX_TOUCHED: usize = 500_000;
/// The value of `TouchedFile::unkept` for a directory of which only the entries have changed.
pub const ONLY_ENTRIES_CHANGED: u64 = u64::MAX;

/// A device's number and an inode's number.
pub type InodeKey = (u64, u64);

pub fn key_of(stat: &Statx) -> InodeKey {
    (device_of(stat), stat.stx_ino)
}

/// A file that the writer has changed in the current step.
struct TouchedFile {
    /// The change under which the file's stamps are recorded.
    id: ChangeId,
    /// The bytes before this offset are as the step found them, and have not been kept.
    unkept: u64,
    /// The state in which the writer has last left the file.
    stamp: InodeStamp,
    is_stamp_recorded: bool,
}

/// The part of a `HistoryWriter` that is behind its lock.
pub struct WriterState {
    writer: WriterId,
    pub journal: JournalFile,
    touched: FxHashMap<InodeKey, TouchedFile>,
    /// The touched files whose latest stamp may be missing from the journal.
    unrecorded: Vec<InodeKey>,
    /// The files that operations are changing just now, once for each operation.
    pub in_flight: Vec<InodeKey>,
    /// When `Busy` was last recorded. This is `None` while the writer is idle.
    pub busy_since: Option<Instant>,
    /// How many directories are being renamed just now. No path is certain meanwhile.
    pub renaming_directories: u32,
    /// The journal has reached its limit.
    pub is_full: bool,
}

impl WriterState {
    pub fn new(writer: WriterId) -> Self {
        Self {
            writer,
            journal: JournalFile::default(),
            touched: FxHashMap::default(),
            unrecorded: Vec::new(),
            in_flight: Vec::new(),
            busy_since: None,
            renaming_directories: 0,
            is_full: false,
        }
    }

    /// How many bytes at the file's start have not been kept yet. Gives `None` if this step has not touched the file.
    pub fn unkept(&self, key: InodeKey) -> Option<u64> {
        self.touched.get(&key).map(|file| file.unkept)
    }

    /// The change under which a touched file's stamps are recorded.
    pub fn id_of(&self, key: InodeKey) -> Option<ChangeId> {
        self.touched.get(&key).map(|file| file.id)
    }

    /// Forgets a touched file if someone else has changed it since, so that their version is kept too.
    pub fn forget_if_foreign(&mut self, stat: &Statx) {
        let key = key_of(stat);
        let Some(file) = self.touched.get(&key) else { return };
        let now = InodeStamp::of(stat);
        let is_other_inode = file.stamp.inode() != now.inode();
        if is_other_inode || (file.stamp.ctime() < now.ctime() && !self.in_flight.contains(&key)) {
            self.forget(key);
        }
    }

    /// Notes a file whose present stamp the journal has.
    pub fn note_touched(&mut self, id: ChangeId, stat: &Statx, unkept: u64) {
        if self.touched.len() >= MAX_TOUCHED {
            self.forget_all();
        }
        let file = TouchedFile { id, unkept, stamp: InodeStamp::of(stat), is_stamp_recorded: true };
        self.touched.insert(key_of(stat), file);
    }

    /// Notes a new file, of which nothing has to be kept in this step.
    pub fn note_made(&mut self, id: ChangeId, stat: &Statx) {
        self.note_touched(id, stat, 0);
        self.journal.append(&HistoryRecord::Left(id, InodeStamp::of(stat)));
    }

    /// Notes the state in which a change has left a file. The record of a touched file waits for the next checkpoint.
    pub fn note_left(&mut self, id: ChangeId, stat: &Statx) {
        let key = key_of(stat);
        let stamp = InodeStamp::of(stat);
        let Some(file) = self.touched.get_mut(&key).filter(|file| file.stamp.inode() == stamp.inode()) else {
            self.journal.append(&HistoryRecord::Left(id, stamp));
            return;
        };
        if file.stamp.ctime() < stamp.ctime() {
            file.stamp = stamp;
            if file.is_stamp_recorded {
                file.is_stamp_recorded = false;
                self.unrecorded.push(key);
            }
        }
    }

    /// Appends the file's latest stamp, if the journal lacks it. This must come before any other record about the file.
    pub fn record_stamp(&mut self, key: InodeKey) {
        if let Some(file) = self.touched.get_mut(&key)
            && !file.is_stamp_recorded
        {
            file.is_stamp_recorded = true;
            self.journal.append(&HistoryRecord::Left(file.id, file.stamp));
        }
    }

    fn record_all_stamps(&mut self) {
        for key in std::mem::take(&mut self.unrecorded) {
            self.record_stamp(key);
        }
    }

    /// Has the file count as untouched, so that it is kept again before its next change.
    pub fn forget(&mut self, key: InodeKey) {
        self.record_stamp(key);
        self.touched.remove(&key);
    }

    /// Has every file count as untouched.
    pub fn forget_all(&mut self) {
        self.record_all_stamps();
        self.touched = FxHashMap::default();
    }

    /// Whether the next change has to be preceded by a checkpoint.
    pub fn is_checkpoint_due(&self) -> bool {
        self.busy_since.is_none_or(|since| since.elapsed() > CHECKPOINT_INTERVAL)
    }

    /// Appends all missing stamps and a `Busy`. A kill then leaves at most one interval's changes with no stamp, and
    /// a record of when that interval began.
    pub fn checkpoint(&mut self) {
        self.record_all_stamps();
        self.journal.append(&HistoryRecord::Busy { writer: self.writer, time: Timestamp::now() });
        self.busy_since = Some(Instant::now());
    }

    /// Appends all missing stamps and, if the writer was busy, a `Rest`.
    pub fn become_idle(&mut self) {
        self.record_all_stamps();
        if self.busy_since.is_some() {
            self.busy_since = None;
            self.journal.append(&HistoryRecord::Rest { writer: self.writer });
        }
    }
}
