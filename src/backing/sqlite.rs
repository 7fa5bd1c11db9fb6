//! Keeps an SQLite database in WAL mode to one side of the guard at a time.
//!
//! Its users share an index by mapping the `-shm` file, and a mapping through FUSE is not the host's
//! memory. So while processes inside lock such a file, the guard holds the host's file exclusively and
//! moves their locks to a stand-in. The other side is told that the database is locked.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{MemfdFlags, OFlags, memfd_create};
use rustix::io::Errno;

use super::reach::reopen;
use super::{Handle, Result};
use crate::sys::lock::RangeLock;

/// The byte of the index that each user keeps locked. Holding it is what prevents corruption.
const INDEX_IN_USE: (u64, u64) = (128, 128);
/// The lock bytes of the database. Holding them gives the other side a prompt, clear error.
const DATABASE_LOCKS: (u64, u64) = (0x4000_0000, 0x4000_01ff);

pub fn is_index(name: &OsStr) -> bool {
    name.as_bytes().ends_with(b"-shm")
}

fn is_wal_database(handle: &Handle) -> bool {
    let mut header = [0; 20];
    handle.read(0, &mut header) == Ok(20) && header.starts_with(b"SQLite format 3\0") && header[18] == 2
}

pub struct Claim {
    _host_lock: OwnedFd,
    stand_in: OwnedFd,
    settled: bool,
}

impl Claim {
    /// Fails with `EAGAIN` if the other side is using the file.
    pub fn take_if_needed(handle: &Handle, is_index: bool) -> Result<Option<Self>> {
        let (start, end) = match is_index {
            true => INDEX_IN_USE,
            false if handle.writable && is_wal_database(handle) => DATABASE_LOCKS,
            false => return Ok(None),
        };
        let file = match reopen(handle.file()?, OFlags::RDWR | OFlags::NONBLOCK) {
            // Who cannot write the index cannot corrupt it.
            Err(Errno::ACCESS | Errno::ROFS) if !handle.writable => return Ok(None),
            other => other?,
        };
        RangeLock { kind: libc::F_WRLCK, start, end }.apply(&file)?;
        Ok(Some(Self { _host_lock: file, stand_in: memfd_create("locks", MemfdFlags::CLOEXEC)?, settled: false }))
    }

    pub fn stand_in(&self) -> &OwnedFd {
        &self.stand_in
    }

    /// False the first time only: after that the host cannot have written, and the cache is right.
    pub fn is_settled(&mut self) -> bool {
        std::mem::replace(&mut self.settled, true)
    }
}
