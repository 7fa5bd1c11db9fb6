//! Byte-range locks that belong to an open file description.

use std::os::fd::{AsFd, AsRawFd};

use rustix::io::Result;

use super::check;

/// The last offset, which stands for "to the end of the file".
const END: u64 = i64::MAX as u64;

/// A lock, or an unlock, of the bytes `start..=end`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RangeLock {
    /// `F_RDLCK`, `F_WRLCK` or `F_UNLCK`.
    pub kind: i32,
    pub start: u64,
    pub end: u64,
}

impl RangeLock {
    /// A lock, or an unlock, of the whole file.
    pub fn whole(kind: i32) -> Self {
        Self { kind, start: 0, end: END }
    }

    pub fn is_unlock(self) -> bool {
        self.kind == libc::F_UNLCK
    }

    pub fn is_whole_file(self) -> bool {
        self.start == 0 && self.end >= END
    }

    /// Applies the lock, or fails with `EAGAIN` at once.
    pub fn apply(self, fd: impl AsFd) -> Result<()> {
        self.fcntl(fd, libc::F_OFD_SETLK).map(drop)
    }

    /// Gives a lock that conflicts with this one, if there is any. The pid of its holder comes with it, unless it is an
    /// OFD lock, which belongs to no process.
    pub fn conflict(self, fd: impl AsFd) -> Result<Option<(Self, Option<u32>)>> {
        let found = self.fcntl(fd, libc::F_OFD_GETLK)?;
        let start = found.l_start as u64;
        let end = if found.l_len == 0 { END } else { start + found.l_len as u64 - 1 };
        let lock = Self { kind: found.l_type.into(), start, end };
        if lock.is_unlock() {
            return Ok(None);
        }
        Ok(Some((lock, found.l_pid.try_into().ok())))
    }

    /// Passes this lock to `fcntl`, and gives the `flock` structure as the kernel has left it.
    fn fcntl(self, fd: impl AsFd, command: i32) -> Result<libc::flock> {
        let length = if self.end >= END { 0 } else { self.end.saturating_sub(self.start) + 1 };
        let mut lock = libc::flock {
            l_type: self.kind as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: self.start as _,
            l_len: length as _,
            l_pid: 0,
        };
        // SAFETY: both commands take one `flock`, which outlives the call.
        check(unsafe { libc::fcntl(fd.as_fd().as_raw_fd(), command, &mut lock) })?;
        Ok(lock)
    }
}
