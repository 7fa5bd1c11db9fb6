//! Keeps an SQLite database in WAL mode to one side of the guard, where its index cannot be handed over.
//!
//! The users of a database share an index by mapping the `-shm` file, and a mapping through FUSE is not the host's
//! memory. So while processes inside lock such a file, the guard holds the host's file exclusively and moves their
//! locks to a stand-in. The other side is told that the database is locked.

use std::os::fd::OwnedFd;

use rustix::fs::{MemfdFlags, OFlags, memfd_create};
use rustix::io::Errno;

use crate::backing::halt::Result;
use crate::backing::handle::Handle;
use crate::backing::host::reopen;
use crate::backing::sqlite::{self, SqliteRole};
use crate::sys::lock::RangeLock;

/// The byte of the index that each user keeps locked. Holding it is what prevents corruption.
const INDEX_IN_USE: RangeLock = RangeLock { kind: libc::F_WRLCK, start: 128, end: 128 };
/// The lock bytes of the database. Holding them gives the other side a prompt, clear error.
const DATABASE_LOCKS: RangeLock = RangeLock { kind: libc::F_WRLCK, start: 0x4000_0000, end: 0x4000_01ff };

/// The guard's exclusive lock on a database or its index, which ends when this is dropped.
pub struct DatabaseClaim {
    _host_lock: OwnedFd,
    /// An empty file in memory, on which the processes inside take their locks meanwhile.
    stand_in: OwnedFd,
}

impl DatabaseClaim {
    /// Claims the handle's file, or gives `None` if it needs no claim. The call fails with `EAGAIN` if the other side
    /// is using the file.
    pub fn take_if_needed(handle: &Handle) -> Result<Option<Self>> {
        let lock = match handle.sqlite {
            SqliteRole::Index => INDEX_IN_USE,
            SqliteRole::None if handle.writable && sqlite::is_in_wal_mode(handle.file()?) => DATABASE_LOCKS,
            _ => return Ok(None),
        };
        let file = match reopen(handle.file()?, OFlags::RDWR | OFlags::NONBLOCK) {
            // A process that cannot write the index cannot corrupt it.
            Err(Errno::ACCESS | Errno::ROFS) if !handle.writable => return Ok(None),
            other => other?,
        };
        lock.apply(&file)?;
        Ok(Some(Self { _host_lock: file, stand_in: memfd_create("locks", MemfdFlags::CLOEXEC)? }))
    }

    pub fn stand_in(&self) -> &OwnedFd {
        &self.stand_in
    }
}
