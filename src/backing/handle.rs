//! One open file.

use std::any::Any;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustix::fs::{self, OFlags, SeekFrom};
use rustix::io::{self, Errno};

use super::halt::Result;
use super::ids::{HandleId, NodeId};
use super::reader::ReadTracker;
use super::sqlite::SqliteRole;
use super::stat::Stamp;

/// The flag by which the kernel marks the open of an `execve`.
pub const EXEC: OFlags = OFlags::from_bits_retain(0x20);

/// The flag by which the guard marks an open whose writes it keeps from the host. The kernel never sets it.
pub const DRAFT: OFlags = OFlags::from_bits_retain(0x10);

/// An open file description inside, with the descriptor on the host that serves it.
pub struct Handle {
    pub id: HandleId,
    pub node: NodeId,
    /// Empty only for an open by the replay helper, which never reaches the host.
    file: OnceLock<OwnedFd>,
    pub writable: bool,
    /// Reads and writes through the handle bypass the kernel's cache.
    pub is_direct: bool,
    /// The open is that of an `execve`.
    pub is_executed: bool,
    /// The file's filesystem has a server, so errors may show only when the file is closed.
    pub is_remote: bool,
    pub sqlite: SqliteRole,
    /// A lock has been asked for through the handle.
    pub(super) has_locked: AtomicBool,
    pub(super) read_tracker: Arc<ReadTracker>,
    /// The stamp for which this open has the kernel drop its pages. The handle's first use proves that the kernel has
    /// done so. No other lock is taken while this is held.
    pub(super) drops_pages_for: Mutex<Option<Stamp>>,
    /// Whatever the layers above keep for as long as the file is open.
    pub attachment: OnceLock<Box<dyn Any + Send + Sync>>,
    /// The private copy of the file that the layers above keep if they inspect its writes. That can begin after the
    /// open.
    pub draft: OnceLock<Box<dyn Any + Send + Sync>>,
    /// The layers above keep a history of the file, and so must see each write.
    pub is_recorded: AtomicBool,
    /// The kernel sends the handle's writes straight to the host's file.
    pub is_passed_through: AtomicBool,
}

impl Handle {
    pub(super) fn new(id: HandleId, node: NodeId, flags: OFlags, is_remote: bool, sqlite: SqliteRole) -> Self {
        let mode = flags & OFlags::ACCMODE;
        Self {
            id,
            node,
            file: OnceLock::new(),
            writable: mode != OFlags::RDONLY,
            // A handle that cannot read needs no cache, and an append then reaches the host in one piece.
            is_direct: mode == OFlags::WRONLY || sqlite == SqliteRole::Shared || flags.contains(DRAFT),
            is_executed: flags.contains(EXEC),
            is_remote,
            sqlite,
            has_locked: false.into(),
            read_tracker: Arc::default(),
            drops_pages_for: Mutex::default(),
            attachment: OnceLock::new(),
            draft: OnceLock::new(),
            is_recorded: false.into(),
            is_passed_through: false.into(),
        }
    }

    /// The descriptor on the host. The call fails with `ESTALE` for a handle that has none.
    pub fn file(&self) -> Result<&OwnedFd> {
        self.file.get().ok_or(Errno::STALE)
    }

    pub(super) fn set_file(&self, file: OwnedFd) {
        self.file.get_or_init(|| file);
    }

    /// Fills the buffer unless the file ends first, since the kernel takes a short read for the end. Gives the number
    /// of bytes read.
    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < buffer.len() {
            let read = io::pread(self.file()?, &mut buffer[done..], offset + done as u64)?;
            done += read;
            if read == 0 {
                break;
            }
        }
        Ok(done)
    }

    pub fn sync(&self, data_only: bool) -> Result<()> {
        if data_only { fs::fdatasync(self.file()?) } else { fs::fsync(self.file()?) }
    }

    /// Finds the next data or hole. The kernel handles every other `whence` by itself.
    pub fn seek(&self, offset: i64, whence: i32) -> Result<u64> {
        let offset = u64::try_from(offset).map_err(|_| Errno::NXIO)?;
        match whence {
            libc::SEEK_DATA => fs::seek(self.file()?, SeekFrom::Data(offset)),
            libc::SEEK_HOLE => fs::seek(self.file()?, SeekFrom::Hole(offset)),
            _ => Err(Errno::INVAL),
        }
    }
}
