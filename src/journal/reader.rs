//! Reads a log, also while it grows.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use super::LogRecord;

/// An open log, and how far it has been read.
pub struct LogReader {
    file: BufReader<File>,
    /// The start of a line whose end is not written yet, or never will be.
    line: Vec<u8>,
    /// How many whole lines were no record.
    pub unreadable: u64,
}

impl LogReader {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { file: BufReader::with_capacity(1 << 18, File::open(path)?), line: Vec::new(), unreadable: 0 })
    }

    /// Calls `each` with every record that has been written since the last call, and with that record's line.
    pub fn drain(&mut self, mut each: impl FnMut(LogRecord, &str) -> io::Result<()>) -> io::Result<()> {
        while self.file.read_until(b'\n', &mut self.line)? > 0 {
            let text = std::str::from_utf8(&self.line).unwrap_or("?").trim_start_matches('\u{feff}').trim_ascii();
            match serde_json::from_str(text) {
                Ok(record) => each(record, text)?,
                // The rest of the line may still come, so its start is kept.
                Err(_) if !self.line.ends_with(b"\n") => continue,
                Err(_) if text.is_empty() => {}
                Err(_) => self.unreadable += 1,
            }
            self.line.clear();
        }
        Ok(())
    }
}
