//! Reads, compares and copies a range of a file. A copy is made as cheaply as the filesystem allows.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;

use rustix::fs::{self, SeekFrom};
use rustix::io::Errno;

/// Two ranges are compared in pieces of this size, which bounds the memory that a comparison takes.
const COMPARED_AT_ONCE: u64 = 1 << 16;

/// The `length` bytes of an open file that begin at `offset`.
pub struct FileRange {
    pub file: File,
    pub offset: u64,
    pub length: u64,
}

impl FileRange {
    pub fn read(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.length as usize];
        self.file.read_exact_at(&mut bytes, self.offset)?;
        Ok(bytes)
    }

    /// Whether the two ranges hold the same bytes.
    pub fn equals(&self, other: &Self) -> io::Result<bool> {
        if self.length != other.length {
            return Ok(false);
        }
        let buffer_size = self.length.min(COMPARED_AT_ONCE) as usize;
        let mut ours = vec![0; buffer_size];
        let mut theirs = vec![0; buffer_size];
        for at in (0..self.length).step_by(COMPARED_AT_ONCE as usize) {
            let length = (self.length - at).min(COMPARED_AT_ONCE) as usize;
            self.file.read_exact_at(&mut ours[..length], self.offset + at)?;
            other.file.read_exact_at(&mut theirs[..length], other.offset + at)?;
            if ours[..length] != theirs[..length] {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Fills the empty file `sink`. Blocks are shared where the filesystem can do that, and holes stay holes.
    pub fn copy_to(&self, sink: &File) -> io::Result<()> {
        if self.file.metadata()?.len() < self.offset + self.length {
            return Err(io::Error::other("the kept content is shorter than it was"));
        }
        if self.offset != 0 || fs::ioctl_ficlone(sink, &self.file).is_err() {
            self.copy_around_holes(sink)?;
        }
        sink.set_len(self.length)
    }

    /// Copies each stretch of data to its place in `sink`, and skips the holes between them.
    fn copy_around_holes(&self, mut sink: &File) -> io::Result<()> {
        let mut source = &self.file;
        let end = self.offset + self.length;
        let mut at = self.offset;
        while at < end {
            let data_start = match fs::seek(source, SeekFrom::Data(at)) {
                // Only a hole is left.
                Err(Errno::NXIO) => break,
                found => found?.min(end),
            };
            let data_end = if data_start == end { end } else { fs::seek(source, SeekFrom::Hole(data_start))?.min(end) };
            source.seek(io::SeekFrom::Start(data_start))?;
            sink.seek(io::SeekFrom::Start(data_start - self.offset))?;
            io::copy(&mut source.take(data_end - data_start), &mut sink)?;
            at = data_end;
        }
        Ok(())
    }
}
