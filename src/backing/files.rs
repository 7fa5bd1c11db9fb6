//! Opening and creating files.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::{self, Errno};

use super::host::{has_moved, open_in};
use super::node::Name;
use super::reach::reopen;
use super::watch::SHORT;
use super::{Backing, Child, Entry, Handle, Naming, Node, Result, Stat, Target};
use crate::sys::filesystem::Filesystem;
use crate::sys::{fd_path, thread::with_umask};

/// The flags that the host's descriptor takes over. `O_APPEND` is not among them, because flushes of
/// mapped pages may come through any handle. `O_NONBLOCK` keeps a FIFO that the host has put in the
/// file's place from holding up a worker.
fn host_flags(flags: OFlags) -> OFlags {
    let access = if flags & OFlags::ACCMODE == OFlags::ACCMODE { OFlags::RDWR } else { flags & OFlags::ACCMODE };
    access | flags & (OFlags::NOATIME | OFlags::DIRECTORY) | OFlags::NONBLOCK | OFlags::NOCTTY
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
    /// Notes that a thread's open has failed for good, so that its next one is no retry.
    pub fn end_retry(&self, tid: u32) {
        self.retries.take(tid);
    }

    /// Opens a directory that nothing has touched since it was last opened, with no call to the host
    /// but one look at the watcher's queue. [`Self::finish_opening`] does the rest.
    pub fn open_undisturbed(&self, node: &Arc<Node>) -> Option<Opened> {
        let state = node.state.lock();
        let opened_at = state.rare.as_ref().filter(|_| state.cached != 0 && !state.removed)?.opened_at;
        drop(state);
        if !self.watcher.is_undisturbed_since(opened_at) || self.nodes.is_aliased(node) {
            return None;
        }
        let handle = self.handles.add(node, None, false, false);
        node.state.lock().rare().handles.push(handle.clone());
        Some(Opened { handle, keep_cache: true, wants_flush: false, is_new: false })
    }

    /// Opens a file or a directory. `exec` also requires the host's permission to run it.
    pub fn open(&self, tid: u32, target: &Target, flags: OFlags, exec: bool) -> Result<Opened> {
        let (node, retry) = (&target.node, self.retries.take(tid));
        let watched = (node.is_dir() && self.trust(target) > SHORT).then(|| self.watcher.disturbances());
        // A note about another node is left over from a retry that never came to an open.
        let retry =
            retry.filter(|retry| retry.stale == node.id || retry.found.as_ref().is_some_and(|(id, _)| *id == node.id));
        let is_retry = retry.is_some();
        let pinned = retry.and_then(|retry| retry.found).filter(|(id, _)| *id == node.id);
        let (file, stat) = match (self.reach(target, host_flags(flags)), pinned) {
            (Err(Errno::STALE), Some((_, pin))) => (reopen(&pin, host_flags(flags))?, Stat::of(&pin)?),
            (Err(Errno::STALE), None) if is_retry => {
                // No lookup came in between, so this is a reopening through /proc, or of the cwd.
                let held = node.any_handle().ok_or(Errno::NOENT)?;
                (reopen(held.file()?, host_flags(flags))?, Stat::of(held.file()?)?)
            }
            (Err(Errno::STALE), None) => {
                self.retries.expect(tid, node.id);
                return Err(Errno::STALE);
            }
            // The host has a lease on the file, whose break a plain open waits for.
            (Err(Errno::AGAIN), _) if node.kind == FileType::RegularFile && !flags.contains(OFlags::NONBLOCK) => {
                let file = reopen(self.reach(target, OFlags::PATH)?.0, host_flags(flags) - OFlags::NONBLOCK)?;
                Stat::of(&file).map(|stat| (file, stat))?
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
        let opened = self.register(node, file, &stat, flags);
        if let Some(disturbances) = watched.filter(|_| !is_retry) {
            node.state.lock().rare().opened_at = disturbances;
        }
        Ok(opened)
    }

    fn register(&self, node: &Arc<Node>, file: OwnedFd, stat: &Stat, flags: OFlags) -> Opened {
        let remote = self.host.filesystem(&file, stat) != Filesystem::Local;
        let handle = self.handles.add(node, Some(file), flags & OFlags::ACCMODE != OFlags::RDONLY, remote);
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
        let open = |extra, mode| {
            self.reaper.with_space(|| open_in(&directory, child.name.as_bytes(), host_flags(flags) | extra, mode))
        };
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
        let file = with_umask(mode, umask, |mode| self.reaper.with_space(|| open_in(&directory, b".", wanted, mode)))?;
        let (stat, pin) = (Stat::of(&file)?, io::fcntl_dupfd_cloexec(&file, 0)?);
        let node = self.nodes.create(&stat, Name::new(&child.parent.node, child.name));
        let opened = self.register(&node, file, &stat, flags);
        let mut state = node.state.lock();
        state.removed = true;
        (state.rare().pin, state.rare().unnamed) = (Some(pin), true);
        drop(state);
        let mut entry = self.describe(&node, stat);
        entry.attributes_last = std::time::Duration::ZERO;
        Ok((entry, opened))
    }
}

fn truncate(file: &OwnedFd, flags: OFlags) -> Result<()> {
    match flags & OFlags::ACCMODE == OFlags::RDONLY {
        true => reopen(file, OFlags::WRONLY | OFlags::TRUNC).map(drop),
        false => fs::ftruncate(file, 0),
    }
}
