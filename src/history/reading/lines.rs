//! Reads a stretch of a journal, as lines or as records.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::ops::Range;
use std::sync::mpsc::sync_channel;

use crate::history::record::HistoryRecord;
use crate::history::store::HistoryDir;

/// How many records the parsing thread hands over at a time.
const BATCH: usize = 512;

/// Calls `visit` with each whole line that begins in `range`, and with its offset. Gives the offset after the last
/// line.
pub(super) fn read_lines(folder: &HistoryDir, range: Range<u64>, mut visit: impl FnMut(&[u8], u64)) -> io::Result<u64> {
    let mut reader = BufReader::with_capacity(1 << 18, File::open(folder.journal())?);
    reader.seek(SeekFrom::Start(range.start))?;
    let mut line = Vec::new();
    let mut offset = range.start;
    while offset < range.end {
        reader.read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            // The file ends here, perhaps within a line that is still being written.
            break;
        }
        if line != b"\n" {
            visit(&line, offset);
        }
        offset += line.len() as u64;
        line.clear();
    }
    Ok(offset)
}

/// Calls `visit` with each record in `range`, and gives the offset after the last line. Parsing takes as long as
/// replaying, so another thread parses meanwhile.
pub(super) fn read_records(
    folder: &HistoryDir,
    range: Range<u64>,
    mut visit: impl FnMut(HistoryRecord),
) -> io::Result<u64> {
    let (sender, batches) = sync_channel(4);
    let parse = move || {
        let mut batch = Vec::new();
        let end = read_lines(folder, range, |line, _| {
            if let Some(record) = HistoryRecord::parse(line) {
                batch.push(record);
            }
            if batch.len() == BATCH {
                let _ = sender.send(std::mem::replace(&mut batch, Vec::with_capacity(BATCH)));
            }
        });
        let _ = sender.send(batch);
        end
    };
    std::thread::scope(|threads| {
        let parser = std::thread::Builder::new().spawn_scoped(threads, parse)?;
        for record in batches.into_iter().flatten() {
            visit(record);
        }
        parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
