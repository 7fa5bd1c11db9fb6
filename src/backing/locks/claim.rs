//! Keeps an SQLite database in WAL mode to one side of the guard, where its index cannot be handed over.
//!
//! Its users share an index by mapping the `-shm` file, and a mapping through FUSE is not the host's
//! memory. So while processes inside lock such a file, the guard holds the host's file exclusively and
//! moves their locks to a stand-in. The other side is told that the database is locked.

use std::os::fd::OwnedFd;

use rustix::fs::{MemfdFlags, OFlags, memfd_create};
use rustix::io::Errno;

use crate::backing::halt::Result;
use crate::backing::handle::Handle;
use crate::backing::host::reopen;
use crate::backing::sqlite::{self, Role};
use crate::sys::lock::RangeLock;

/// The byte of the index that each user keeps locked. Holding it is what prevents corruption.
const INDEX_IN_USE: (u64, u64) = (128, 128);
/// The lock bytes of the database. Holding them gives the other side a prompt, clear error.
const DATABASE_LOCKS: (u64, u64) = (0x4000_0000, 0x4000_01ff);

pub struct Claim {
    _host_lock: OwnedFd,
    stand_in: OwnedFd,
}

impl Claim {
    /// Fails with `EAGAIN` if the other side is using the file.
    pub fn take_if_needed(handle: &Handle) -> Result<Option<Self>> {
        let (start, end) = match handle.sqlite {
            Role::Index => INDEX_IN_USE,
            Role::None if handle.writable && sqlite::is_in_wal_mode(handle.file()?) => DATABASE_LOCKS,
            _ => return Ok(None),
        };
        let file = match reopen(handle.file()?, OFlags::RDWR | OFlags::NONBLOCK) {
            // Who cannot write the index cannot corrupt it.
            Err(Errno::ACCESS | Errno::ROFS) if !handle.writable => return Ok(None),
            other => other?,
        };
        RangeLock { kind: libc::F_WRLCK, start, end }.apply(&file)?;
        Ok(Some(Self { _host_lock: file, stand_in: memfd_create("locks", MemfdFlags::CLOEXEC)? }))
    }

    pub fn stand_in(&self) -> &OwnedFd {
        &self.stand_in
    }
}
