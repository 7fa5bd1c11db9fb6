//! Open files: the table of them, using one, and closing it.

use std::any::Any;
use std::io::IoSlice;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use rustix::fs::{self, FallocateFlags, OFlags, SeekFrom};
use rustix::io::{self, Errno, ReadWriteFlags};

use super::shards::ShardedMap;
use super::spares::Spare;
use super::{Backing, Node, Result, Target};

#[derive(Default)]
pub struct Handle {
    pub id: u64,
    /// Empty only while a directory waits for [`Backing::finish_opening`].
    file: OnceLock<OwnedFd>,
    pub(super) node: Weak<Node>,
    pub writable: bool,
    /// Errors may show only when the file is closed.
    pub(super) remote: bool,
    pub(super) has_locked: AtomicBool,
    /// The offset at which a directory's listing has just come to its end, or 0.
    pub(super) end: AtomicU64,
    /// Whatever the layers above keep for as long as the file is open.
    pub keepsake: OnceLock<Box<dyn Any + Send + Sync>>,
}

#[derive(Default)]
pub(super) struct Handles {
    by_id: ShardedMap<Arc<Handle>>,
    last_id: AtomicU64,
}

impl Handles {
    /// The caller adds the handle to its node's.
    pub fn add(&self, node: &Arc<Node>, file: Option<OwnedFd>, writable: bool, remote: bool) -> Arc<Handle> {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let file = file.map_or_else(OnceLock::new, OnceLock::from);
        let new = Handle { id, file, node: Arc::downgrade(node), writable, remote, ..Handle::default() };
        let mut handle = Arc::spare();
        match Arc::get_mut(&mut handle) {
            Some(spare) => *spare = new,
            None => handle = Arc::new(new),
        }
        self.by_id.of(id).insert(id, handle.clone());
        handle
    }
}

impl Backing {
    pub fn handle(&self, id: u64) -> Result<Arc<Handle>> {
        let handle = self.handles.by_id.get(id).ok_or(Errno::BADF)?;
        self.finish_opening(&handle).map(|()| handle)
    }

    /// Opens a directory on the host, if that was left until the caller had its reply.
    pub fn finish_opening(&self, handle: &Handle) -> Result<()> {
        if handle.file.get().is_none() {
            let target = Target::new(handle.node.upgrade().ok_or(Errno::BADF)?, &self.host.top);
            let _ = handle.file.set(self.reach(&target, OFlags::RDONLY | OFlags::DIRECTORY)?.0);
        }
        Ok(())
    }

    /// Must come before a directory's permissions change, which a descriptor that is open outlasts.
    pub(super) fn finish_all_openings(&self) {
        self.handles.by_id.values().for_each(|handle| self.finish_opening(&handle).unwrap_or_default());
    }

    /// Writes at `offset` or, with `O_APPEND`, at wherever the host's file ends by now.
    pub fn write(&self, handle: &Handle, offset: u64, data: &[u8], open_flags: OFlags) -> Result<usize> {
        let (file, flags) = (handle.file_to_change()?, write_flags(open_flags));
        let mut done = 0;
        while done < data.len() {
            match self
                .reaper
                .with_space(|| io::pwritev2(file, &[IoSlice::new(&data[done..])], offset + done as u64, flags))
            {
                Ok(0) => break,
                Ok(written) => done += written,
                Err(_) if done > 0 => break,
                Err(errno) => return Err(errno),
            }
        }
        Ok(done)
    }

    pub fn allocate(&self, handle: &Handle, offset: u64, length: u64, mode: u32) -> Result<()> {
        let (file, mode) = (handle.file_to_change()?, FallocateFlags::from_bits_retain(mode));
        self.reaper.with_space(|| fs::fallocate(file, mode, offset, length))
    }

    /// Each end is a handle and an offset.
    pub fn copy(
        &self,
        (source, mut from): (&Handle, u64),
        (sink, mut to): (&Handle, u64),
        length: usize,
    ) -> Result<usize> {
        let (source, sink) = (source.file()?, sink.file_to_change()?);
        self.reaper.with_space(|| fs::copy_file_range(source, Some(&mut from), sink, Some(&mut to), length))
    }

    /// One `close` of a descriptor, which ends the locks of the process `owner`.
    pub fn flush(&self, handle: &Handle, owner: u64) -> Result<()> {
        self.drop_locks(handle, Some(owner));
        if handle.remote && handle.writable {
            crate::sys::process::close_checked(io::fcntl_dupfd_cloexec(handle.file()?, 0)?)?;
        }
        Ok(())
    }

    /// Whether the handle's release can wait a moment: it holds no lock, no answer and no unsent data.
    pub fn can_linger(&self, id: u64) -> bool {
        self.handles.by_id.of(id).get(&id).is_some_and(|handle| {
            !handle.remote && handle.keepsake.get().is_none() && !handle.has_locked.load(Ordering::Relaxed)
        })
    }

    /// The last `close`.
    pub fn release(&self, id: u64) {
        let Some(mut handle) = self.handles.by_id.of(id).remove(&id) else { return };
        if let Some(node) = handle.node.upgrade() {
            node.state.lock().rare().handles.retain(|other| other.id != id);
        }
        self.drop_locks(&handle, None);
        if let Some(closed) = Arc::get_mut(&mut handle) {
            *closed = Handle::default();
            handle.shelve();
        }
    }
}

fn write_flags(open: OFlags) -> ReadWriteFlags {
    // The kernel follows a cached write with the sync that its flags ask for, and a direct one with none.
    let syncs = |flag: i32| open & OFlags::ACCMODE == OFlags::WRONLY && open.bits() as i32 & flag == flag;
    let mut flags = ReadWriteFlags::empty();
    flags.set(ReadWriteFlags::APPEND, open.contains(OFlags::APPEND));
    flags.set(ReadWriteFlags::DSYNC, syncs(libc::O_DSYNC));
    flags.set(ReadWriteFlags::SYNC, syncs(libc::O_SYNC));
    flags
}

impl Handle {
    pub fn file(&self) -> Result<&OwnedFd> {
        self.file.get().ok_or(Errno::STALE)
    }

    fn file_to_change(&self) -> Result<&OwnedFd> {
        self.node.upgrade().inspect(|node| node.note_own_change());
        self.file()
    }

    /// Fills the buffer unless the file ends first: the kernel takes a short read for the end.
    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < buffer.len() {
            let read = io::pread(self.file()?, &mut buffer[done..], offset + done as u64)?;
            done += read;
            // A local filesystem stops short only at the end, or at an error between two pages.
            if read == 0 || (!self.remote && done % 512 != 0) {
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
