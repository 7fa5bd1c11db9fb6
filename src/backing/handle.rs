//! One open file.

use std::any::Any;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustix::fs::{self, OFlags, SeekFrom};
use rustix::io::{self, Errno};

use super::halt::Result;
use super::ids::{HandleId, NodeId};
use super::reader::Reader;
use super::sqlite::Role;
use super::stat::Stamp;

/// The flag by which the kernel marks the open of an `execve`.
pub const EXEC: OFlags = OFlags::from_bits_retain(0x20);

/// The flag by which the guard marks an open whose writes it keeps from the host. The kernel never sets it.
pub const DRAFT: OFlags = OFlags::from_bits_retain(0x10);

pub struct Handle {
    pub id: HandleId,
    pub node: NodeId,
    /// Empty only for an open that is a pretence.
    file: OnceLock<OwnedFd>,
    pub writable: bool,
    /// Reads and writes through it bypass the kernel's cache.
    pub is_direct: bool,
    pub is_executed: bool,
    /// Its filesystem has a server, so errors may show only when the file is closed.
    pub is_remote: bool,
    pub sqlite: Role,
    pub(super) has_locked: AtomicBool,
    pub(super) reader: Arc<Reader>,
    /// The offset at which a directory's listing has just come to its end, or 0.
    pub(super) end: AtomicU64,
    /// The stamp for which this open has the kernel drop its pages. The handle's first use proves that it has.
    pub(super) drops_pages_for: Mutex<Option<Stamp>>,
    /// Whatever the layers above keep for as long as the file is open.
    pub attachment: OnceLock<Box<dyn Any + Send + Sync>>,
    /// Their private copy of the file, if they inspect its writes. That can begin after the open.
    pub draft: OnceLock<Box<dyn Any + Send + Sync>>,
    /// The layers above keep a history of its file, and so must see each write.
    pub is_recorded: AtomicBool,
    /// The kernel sends its writes straight to the host's file.
    pub is_passed_through: AtomicBool,
}

impl Handle {
    pub(super) fn new(id: HandleId, node: NodeId, flags: OFlags, is_remote: bool, sqlite: Role) -> Self {
        let mode = flags & OFlags::ACCMODE;
        Self {
            id,
            node,
            file: OnceLock::new(),
            writable: mode != OFlags::RDONLY,
            // What cannot be read needs no cache, and an append then reaches the host in one piece.
            is_direct: mode == OFlags::WRONLY || sqlite == Role::Shared || flags.contains(DRAFT),
            is_executed: flags.contains(EXEC),
            is_remote,
            sqlite,
            has_locked: false.into(),
            reader: Arc::default(),
            end: 0.into(),
            drops_pages_for: Mutex::default(),
            attachment: OnceLock::new(),
            draft: OnceLock::new(),
            is_recorded: false.into(),
            is_passed_through: false.into(),
        }
    }

    pub fn file(&self) -> Result<&OwnedFd> {
        self.file.get().ok_or(Errno::STALE)
    }

    pub(super) fn set_file(&self, file: OwnedFd) {
        self.file.get_or_init(|| file);
    }

    /// Fills the buffer unless the file ends first: the kernel takes a short read for the end.
    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < buffer.len() {
            let read = io::pread(self.file()?, &mut buffer[done..], offset + done as u64)?;
            done += read;
            // A local filesystem stops short only at the end, or at an error between two pages.
            if read == 0 || (!self.is_remote && done % 512 != 0) {
                break;
            }
        }
        Ok(done)
    }

    pub fn sync(&self, data_only: bool) -> Result<()> {
        if data_only { fs::fdatasync(self.file()?) } else { fs::fsync(self.file()?) }
    }

    pub fn seek(&self, offset: i64, whence: i32) -> Result<u64> {
        let offset = u64::try_from(offset).map_err(|_| Errno::NXIO)?;
        match whence {
            libc::SEEK_DATA => fs::seek(self.file()?, SeekFrom::Data(offset)),
            libc::SEEK_HOLE => fs::seek(self.file()?, SeekFrom::Hole(offset)),
            _ => Err(Errno::INVAL),
        }
    }
}
