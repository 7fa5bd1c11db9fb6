//! `flock` and `fcntl` locks, taken on the host's files so that they exclude across the guard.
//!
//! Lock order: one file's locks, then `files` or a lock of a node. A call on a file whose
//! filesystem is stuck holds only that file's lock.

mod claim;
mod file;
#[cfg(test)]
mod tests;
mod waiters;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::fs::{FlockOperation, flock};

use super::halt::Result;
use super::handle::Handle;
use super::ids::{LockOwner, NodeId, RequestId};
use crate::sys::lock::RangeLock;
use file::FileLocks;
use waiters::{ResumeWaiter, Waiters};

/// A lock to take or to give up.
#[derive(Clone, Copy)]
pub enum Lock {
    /// A `flock`, which belongs to the open file description. It holds `F_RDLCK`, `F_WRLCK` or `F_UNLCK`.
    Whole(i32),
    /// An `fcntl` lock.
    Range { owner: LockOwner, pid: u32, range: RangeLock },
}

impl Lock {
    pub fn is_unlock(self) -> bool {
        match self {
            Self::Whole(kind) => kind == libc::F_UNLCK,
            Self::Range { range, .. } => range.is_unlock(),
        }
    }
}

/// The locks that processes inside hold, and the requests that wait for one.
#[derive(Default)]
pub struct Locks {
    /// The files that have `fcntl` locks, by node. This is locked after a file's own lock, and never before it.
    files: Mutex<FxHashMap<NodeId, Arc<Mutex<FileLocks>>>>,
    waiters: Arc<Waiters>,
}

impl Locks {
    /// Runs `action` on the locks of a file, and removes its entry if none are left. `is_open` says whether the file
    /// stays open inside.
    fn with_file<T>(&self, node: NodeId, is_open: bool, action: impl FnOnce(&mut FileLocks) -> T) -> T {
        let file = self.files.lock().entry(node).or_default().clone();
        let mut locks = file.lock();
        let result = action(&mut locks);
        locks.end_idle_claim(is_open);
        let mut files = self.files.lock();
        // Any third reference belongs to a thread that is about to use the entry.
        if locks.is_empty() && Arc::strong_count(&file) == 2 {
            files.remove(&node);
        }
        result
    }

    fn file(&self, node: NodeId) -> Option<Arc<Mutex<FileLocks>>> {
        self.files.lock().get(&node).cloned()
    }

    /// Whether the file has an `fcntl` lock or a claim.
    pub fn has_any(&self, node: NodeId) -> bool {
        self.files.lock().contains_key(&node)
    }

    /// Whether the guard keeps all other sides out of this file.
    pub fn is_claimed(&self, node: NodeId) -> bool {
        self.file(node).is_some_and(|file| file.lock().is_claimed())
    }

    /// Whether process `pid` has this SQLite database locked in a way that other sides can share.
    pub fn is_shared_by(&self, node: NodeId, pid: u32) -> bool {
        self.file(node).is_some_and(|file| file.lock().is_shared_by(pid))
    }

    /// Takes or gives up a lock. The call fails with `EAGAIN` if another is in the way. Taking a lock twice is
    /// harmless.
    pub fn apply(&self, handle: &Handle, lock: Lock) -> Result<()> {
        handle.has_locked.store(true, Ordering::Relaxed);
        match lock {
            Lock::Whole(libc::F_RDLCK) => flock(handle.file()?, FlockOperation::NonBlockingLockShared)?,
            Lock::Whole(libc::F_WRLCK) => flock(handle.file()?, FlockOperation::NonBlockingLockExclusive)?,
            Lock::Whole(_) => flock(handle.file()?, FlockOperation::Unlock)?,
            Lock::Range { owner, pid, range } => {
                self.with_file(handle.node, true, |locks| locks.apply(handle, owner, pid, range))?;
            }
        }
        if lock.is_unlock() {
            self.waiters.note_unlock();
        }
        Ok(())
    }

    /// Gives a lock that stands in the way of `range`, with the pid of its holder, or 0 if that is unknown.
    pub fn conflict(&self, handle: &Handle, owner: LockOwner, range: RangeLock) -> Result<Option<(RangeLock, u32)>> {
        self.with_file(handle.node, true, |locks| locks.conflict(handle, owner, range))
    }

    /// Ends the `fcntl` locks of `owner` or, with none, those that were last taken through `handle`.
    /// `is_open` says whether the file stays open inside.
    pub fn release(&self, handle: &Handle, owner: Option<LockOwner>, is_open: bool) {
        if self.has_any(handle.node) {
            self.with_file(handle.node, is_open, |locks| locks.release(handle.id, owner));
            self.waiters.note_unlock();
        }
    }

    /// Calls `resume` when it is time to try for a lock again, or with an error to end the wait.
    pub fn wait(&self, request: RequestId, resume: ResumeWaiter) {
        self.waiters.add(request, resume);
    }

    /// Ends a wait with `EINTR`. Says whether there was one.
    pub fn interrupt(&self, request: RequestId) -> bool {
        self.waiters.interrupt(request)
    }
}
