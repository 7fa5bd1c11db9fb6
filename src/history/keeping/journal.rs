//! Appends records to a journal. What cannot be written waits in memory, since removing files may make room.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;

use rustix::fs::{FallocateFlags, fallocate};

use crate::history::record::HistoryRecord;
use crate::history::store::HistoryDir;

/// This much of the disk is allocated ahead, so that the journal can still be written after its disk has filled up.
const RESERVE: u64 = 256 << 10;

/// One writer's end of a journal.
#[derive(Default)]
pub struct JournalFile {
    file: Option<File>,
    /// The records that wait to be written. They begin with a line break, which ends any line that a killed writer has
    /// torn.
    unwritten: Vec<u8>,
    /// How many bytes this writer has appended, whether or not they have been written yet.
    pub length: u64,
    /// The `length` up to which space has been allocated.
    reserved_until: u64,
}

impl JournalFile {
    /// Opens the journal with a shared lock, which keeps the history from being discarded.
    pub fn open(&mut self, folder: &HistoryDir) -> io::Result<()> {
        let file = File::options().append(true).create(true).mode(0o600).open(folder.journal())?;
        file.lock_shared()?;
        self.file = Some(file);
        Ok(())
    }

    /// Adds a record in memory. `flush` writes it.
    pub fn append(&mut self, record: &HistoryRecord) {
        let before = self.unwritten.len();
        if before == 0 {
            self.unwritten.push(b'\n');
        }
        let _ = serde_json::to_writer(&mut self.unwritten, record);
        self.unwritten.push(b'\n');
        self.length += (self.unwritten.len() - before) as u64;
    }

    /// How many bytes wait to be written.
    pub fn backlog(&self) -> usize {
        self.unwritten.len()
    }

    /// Writes the waiting records with a single `write`. A short write counts as a full disk.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let mut file = self.file.as_ref().ok_or(io::ErrorKind::NotFound)?;
        if self.length + RESERVE / 2 > self.reserved_until {
            self.reserved_until = self.length + RESERVE;
            let _ = fallocate(file, FallocateFlags::KEEP_SIZE, file.metadata()?.len(), RESERVE);
        }
        let written = file.write(&self.unwritten)?;
        if written == self.unwritten.len() {
            self.unwritten.clear();
            return Ok(());
        }
        // A torn record is written again, from the line break before it. If only its own line break is missing, the
        // next write begins with that.
        let start = self.unwritten[..=written].iter().rposition(|&byte| byte == b'\n').unwrap_or(0);
        self.unwritten.drain(..start);
        Err(io::ErrorKind::StorageFull.into())
    }
}
