//! Open files.

use std::any::Any;
use std::io::IoSlice;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use rustix::fs::{self, AtFlags, CWD, FallocateFlags, FileType, Mode, OFlags, SeekFrom};
use rustix::io::{self, Errno, ReadWriteFlags};

use super::entries::reopen;
use super::host::{Filesystem, has_moved, open_in};
use super::node::Name;
use super::shards::Shards;
use super::{Backing, Child, Entry, Naming, Node, Result, Stat, Target};
use crate::sys::{fd_path, thread::with_umask};

/// The flags that the host's descriptor takes over. `O_APPEND` is not among them, because flushes of
/// mapped pages may come through any handle. `O_NONBLOCK` keeps a FIFO that the host has put in the
/// file's place from holding up a worker.
fn host_flags(flags: OFlags) -> OFlags {
    let access = if flags & OFlags::ACCMODE == OFlags::ACCMODE { OFlags::RDWR } else { flags & OFlags::ACCMODE };
    access | flags & (OFlags::NOATIME | OFlags::DIRECTORY) | OFlags::NONBLOCK | OFlags::NOCTTY
}

pub struct Handle {
    pub id: u64,
    pub file: Arc<OwnedFd>,
    pub(super) node: Weak<Node>,
    pub writable: bool,
    /// Errors may show only when the file is closed.
    pub(super) remote: bool,
    pub(super) has_locked: AtomicBool,
    /// Whatever the layers above keep for as long as the file is open.
    pub keepsake: OnceLock<Box<dyn Any + Send + Sync>>,
}

#[derive(Default)]
pub(super) struct Handles {
    by_id: Shards<Arc<Handle>>,
    last_id: AtomicU64,
}

pub struct Opened {
    pub handle: Arc<Handle>,
    /// What the kernel has cached of the content is still right.
    pub keep_cache: bool,
    /// Each `close` must be reported, for the sake of locks or of late errors.
    pub wants_flush: bool,
    /// The file was made by this open, so the kernel has no other open of it.
    pub is_new: bool,
}

impl Backing {
    pub fn handle(&self, id: u64) -> Result<Arc<Handle>> {
        self.handles.by_id.get(id).ok_or(Errno::BADF)
    }

    /// Notes that a thread's open has failed for good, so that its next one is no retry.
    pub fn end_retry(&self, tid: u32) {
        self.retries.take(tid);
    }

    /// Opens a file or a directory. `exec` also requires the host's permission to run it.
    pub fn open(&self, tid: u32, target: &Target, flags: OFlags, exec: bool) -> Result<Opened> {
        let (node, retry) = (&target.node, self.retries.take(tid));
        if node.is_dir() {
            self.trust(target);
        }
        // A note about another node is left over from a retry that never came to an open.
        let retry =
            retry.filter(|retry| retry.stale == node.id || retry.found.as_ref().is_some_and(|(id, _)| *id == node.id));
        let is_retry = retry.is_some();
        let pinned = retry.and_then(|retry| retry.found).filter(|(id, _)| *id == node.id);
        let (file, stat) = match (self.reach(target, host_flags(flags)), pinned) {
            (Err(Errno::STALE), Some((_, pin))) => (reopen(&pin, host_flags(flags))?, Stat::of(&pin)?),
            (Err(Errno::STALE), None) if is_retry => {
                // No lookup came in between, so this is a reopening through /proc, or of the cwd.
                let (held, stat) = self.reach_held(target).map_err(|_| Errno::NOENT)?;
                (reopen(&*held, host_flags(flags))?, stat)
            }
            (Err(Errno::STALE), None) => {
                self.retries.expect(tid, node.id);
                return Err(Errno::STALE);
            }
            (other, _) => other?,
        };
        let reported = node.state.lock().reported;
        if reported != stat.stamp() {
            self.notifier.attributes(node);
            // Mapping and splicing go by the size that the kernel has, without asking first.
            if reported != 0
                && !node.is_dir()
                && !is_retry
                && !flags.contains(OFlags::TRUNC)
                && self.retries.expect(tid, node.id)
            {
                return Err(Errno::STALE);
            }
        }
        if exec {
            fs::accessat(CWD, fd_path(&file), fs::Access::EXEC_OK, AtFlags::EACCESS)?;
        }
        if flags.contains(OFlags::TRUNC) {
            truncate(&file, flags)?;
            node.note_own_change();
        }
        Ok(self.register(node, file, &stat, flags))
    }

    fn register(&self, node: &Arc<Node>, file: OwnedFd, stat: &Stat, flags: OFlags) -> Opened {
        let handle = Arc::new(Handle {
            id: self.handles.last_id.fetch_add(1, Ordering::Relaxed) + 1,
            remote: self.host.filesystem(&file, stat) != Filesystem::Local,
            file: Arc::new(file),
            node: Arc::downgrade(node),
            writable: flags & OFlags::ACCMODE != OFlags::RDONLY,
            has_locked: AtomicBool::new(false),
            keepsake: OnceLock::new(),
        });
        self.handles.by_id.of(handle.id).insert(handle.id, handle.clone());
        let mut state = node.state.lock();
        let keep_cache = std::mem::replace(&mut state.cached, stat.settled_stamp()) == stat.stamp()
            && !flags.contains(OFlags::TRUNC);
        // A file that is made only to be written is not one that programs lock.
        let may_be_locked = handle.writable && !flags.contains(OFlags::WRONLY | OFlags::EXCL);
        let wants_flush = may_be_locked || (handle.writable && handle.remote) || !state.rare().locks.is_empty();
        state.rare().handles.push(handle.clone());
        Opened { handle, keep_cache, wants_flush, is_new: false }
    }

    /// Creates and opens a file. The host may have been quicker, and then its file is opened.
    pub fn create(
        &self,
        child: &Child,
        flags: OFlags,
        (mode, umask): (u32, u32),
        naming: Naming,
    ) -> Result<(Entry, Opened)> {
        let (lasts, directory) = (self.trust(&child.parent), self.reach_parent(child)?);
        let open = |extra, mode| open_in(&directory, child.name.as_bytes(), host_flags(flags) | extra, mode);
        let (file, is_new) = match with_umask(mode, umask, |mode| open(OFlags::CREATE | OFlags::EXCL, mode)) {
            Err(Errno::EXIST) if !flags.contains(OFlags::EXCL) => (
                open(OFlags::empty(), Mode::empty())
                    .map_err(|errno| if has_moved(errno) { Errno::STALE } else { errno })?,
                false,
            ),
            created => (created?, true),
        };
        let mut stat = Stat::of(&file)?;
        if stat.kind() != FileType::RegularFile {
            return Err(Errno::STALE);
        }
        if !is_new && flags.contains(OFlags::TRUNC) {
            truncate(&file, flags)?;
            stat = Stat::of(&file)?;
        }
        let (node, entry) = self.enter(&child.parent.node, child.name, &child.path, stat, lasts, naming);
        Ok((entry, Opened { is_new, ..self.register(&node, file, &stat, flags) }))
    }

    /// Creates a file with no name, which is judged as `child` until it is linked.
    pub fn create_unnamed(&self, child: &Child, flags: OFlags, (mode, umask): (u32, u32)) -> Result<(Entry, Opened)> {
        let directory = self.reach_parent(child)?;
        let wanted = host_flags(flags) | OFlags::TMPFILE | flags & OFlags::EXCL;
        let file = with_umask(mode, umask, |mode| open_in(&directory, b".", wanted, mode))?;
        let stat = Stat::of(&file)?;
        let node = self.nodes.create(&stat, Name::new(&child.parent.node, child.name));
        let opened = self.register(&node, file, &stat, flags);
        let mut state = node.state.lock();
        state.removed = true;
        (state.rare().pin, state.rare().unnamed) = (Some(opened.handle.file.clone()), true);
        drop(state);
        let mut entry = self.describe(&node, stat);
        entry.attributes_last = std::time::Duration::ZERO;
        Ok((entry, opened))
    }

    /// One `close` of a descriptor, which ends the locks of the process `owner`.
    pub fn flush(&self, handle: &Handle, owner: u64) -> Result<()> {
        self.drop_locks(handle, Some(owner));
        if handle.remote && handle.writable {
            crate::sys::process::close_checked(io::fcntl_dupfd_cloexec(&*handle.file, 0)?)?;
        }
        Ok(())
    }

    /// Whether nothing depends on when the handle is released: it cannot write, and holds no lock.
    pub fn is_plain_reader(&self, id: u64) -> bool {
        self.handle(id).is_ok_and(|handle| {
            !handle.writable
                && !handle.remote
                && handle.keepsake.get().is_none()
                && !handle.has_locked.load(Ordering::Relaxed)
        })
    }

    /// The last `close`.
    pub fn release(&self, id: u64) {
        let Some(handle) = self.handles.by_id.of(id).remove(&id) else { return };
        if let Some(node) = handle.node.upgrade() {
            node.state.lock().rare().handles.retain(|other| other.id != id);
        }
        self.drop_locks(&handle, None);
    }
}

fn truncate(file: &OwnedFd, flags: OFlags) -> Result<()> {
    match flags & OFlags::ACCMODE == OFlags::RDONLY {
        true => reopen(file, OFlags::WRONLY | OFlags::TRUNC).map(drop),
        false => fs::ftruncate(file, 0),
    }
}

impl Handle {
    fn note_change(&self) {
        self.node.upgrade().inspect(|node| node.note_own_change());
    }

    /// Fills the buffer unless the file ends first: the kernel takes a short read for the end.
    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < buffer.len() {
            let read = io::pread(&*self.file, &mut buffer[done..], offset + done as u64)?;
            done += read;
            // A local filesystem stops short only at the end, or at an error between two pages.
            if read == 0 || (!self.remote && done % 512 != 0) {
                break;
            }
        }
        Ok(done)
    }

    /// Writes at `offset` or, with `append`, at wherever the host's file ends by now.
    pub fn write(&self, offset: u64, data: &[u8], append: bool) -> Result<usize> {
        self.note_change();
        let flags = if append { ReadWriteFlags::APPEND } else { ReadWriteFlags::empty() };
        let mut done = 0;
        while done < data.len() {
            match io::pwritev2(&*self.file, &[IoSlice::new(&data[done..])], offset + done as u64, flags) {
                Ok(0) => break,
                Ok(written) => done += written,
                Err(_) if done > 0 => break,
                Err(errno) => return Err(errno),
            }
        }
        Ok(done)
    }

    pub fn sync(&self, data_only: bool) -> Result<()> {
        if data_only { fs::fdatasync(&*self.file) } else { fs::fsync(&*self.file) }
    }

    pub fn allocate(&self, offset: u64, length: u64, mode: u32) -> Result<()> {
        self.note_change();
        fs::fallocate(&*self.file, FallocateFlags::from_bits_retain(mode), offset, length)
    }

    pub fn seek(&self, offset: i64, whence: i32) -> Result<u64> {
        let offset = u64::try_from(offset).map_err(|_| Errno::NXIO)?;
        match whence {
            libc::SEEK_DATA => fs::seek(&*self.file, SeekFrom::Data(offset)),
            libc::SEEK_HOLE => fs::seek(&*self.file, SeekFrom::Hole(offset)),
            _ => Err(Errno::INVAL),
        }
    }

    pub fn copy_from(&self, source: &Self, mut from: u64, mut to: u64, length: usize) -> Result<usize> {
        self.note_change();
        fs::copy_file_range(&*source.file, Some(&mut from), &*self.file, Some(&mut to), length)
    }
}
