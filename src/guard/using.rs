//! Operations on an open handle, which was judged when it was opened.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::{Attempt, Stop};
use crate::access::Problem;
use crate::backing::ops::io::{self, Written};
use crate::backing::ops::{files, locking};
use crate::backing::{Handle, HandleId, Lock, LockOwner, NodeId};
use crate::sys::lock::RangeLock;

/// The kernel reports a last `close` after it has returned, so its locks may linger this long.
const CLOSE_LAG: Duration = Duration::from_millis(10);
/// The most that one `copy_file_range` moves, so that it holds a thread only so long.
const MOST_COPIED: u64 = 1 << 28;

impl Attempt<'_> {
    pub fn handle(&self, id: HandleId) -> Result<Arc<Handle>, Errno> {
        files::handle(self.backing, id)
    }

    pub fn read(&self, handle: HandleId, offset: u64, buffer: &mut [u8]) -> Result<usize, Stop> {
        Ok(self.handle(handle)?.read(offset, buffer)?)
    }

    /// `flags` are those of the descriptor. They are `None` for mapped pages, which come through any handle.
    pub fn write(&self, handle: HandleId, offset: u64, data: &[u8], flags: Option<OFlags>) -> Result<Written, Stop> {
        let handle = self.handle(handle)?;
        let written = io::write(self.backing, self.context.tid, &handle, (offset, data), flags)?;
        match written.failure {
            // The kernel would take a short write of mapped pages for a whole one.
            Some(errno) if flags.is_none() => {
                self.guard.warn_of_lost_pages(handle.node, errno);
                Err(errno.into())
            }
            Some(errno) if written.length == 0 => Err(errno.into()),
            _ => Ok(written),
        }
    }

    /// Drops the pages that a write has outdated, if it `leaves_stale_pages`.
    pub fn finish_write(&self, node: NodeId, offset: u64, written: Written) -> Result<(), Stop> {
        self.context.allow_waiting()?;
        Ok(io::finish_write(self.backing, node, offset, written)?)
    }

    pub fn allocate(&self, handle: HandleId, offset: u64, length: u64, mode: u32) -> Result<(), Stop> {
        Ok(io::allocate(self.backing, &*self.handle(handle)?, offset, length, mode)?)
    }

    /// Each end is a handle and an offset.
    pub fn copy(&self, source: (HandleId, u64), sink: (HandleId, u64), length: u64) -> Result<usize, Stop> {
        let (from, to) = (self.handle(source.0)?, self.handle(sink.0)?);
        Ok(io::copy(self.backing, (&from, source.1), (&to, sink.1), length.min(MOST_COPIED) as usize)?)
    }

    pub fn flush(&self, handle: HandleId, owner: LockOwner) -> Result<(), Stop> {
        if self.is_pretence {
            return Ok(());
        }
        Ok(files::flush(self.backing, &*self.handle(handle)?, owner)?)
    }

    pub fn release(&self, handle: HandleId) -> Result<(), Stop> {
        files::release(self.backing, handle);
        Ok(())
    }

    /// A lock that stands in the way of `range`, and the process that holds it if that is known.
    pub fn test_lock(
        &self,
        handle: HandleId,
        owner: LockOwner,
        range: RangeLock,
    ) -> Result<Option<(RangeLock, u32)>, Stop> {
        Ok(self.backing.locks.conflict(&*self.handle(handle)?, owner, range)?)
    }

    /// `since` is when the request came.
    pub fn lock(&self, handle: HandleId, lock: Lock, wait: bool, since: Instant) -> Result<(), Stop> {
        let handle = self.handle(handle)?;
        let may_come_free = || since.elapsed() < CLOSE_LAG && locking::may_be_closing(self.backing, &handle);
        match locking::lock(self.backing, self.context, &handle, lock).map_err(Stop::from) {
            Err(Stop::Fail(Errno::AGAIN)) if wait || may_come_free() => Err(Stop::Locked),
            other => other,
        }
    }
}

/// The warning for pages that were written through a mapping and could not be saved. A program that unmaps
/// them without `msync` or `fsync` never learns of that.
pub(super) fn lost_pages(path: &std::path::Path, errno: Errno) -> String {
    let problem = Problem::from(errno);
    let cause = problem.fact();
    format!(
        "what was written to {} through a mapping could not be saved: {cause}; that file is incomplete",
        path.display()
    )
}
