//! The `fcntl` locks on one file.
//!
//! Each owner gets an open file description of its own on the host, and OFD locks on that behave as its
//! process's locks would.

use std::os::fd::OwnedFd;

use rustix::fs::OFlags;
use rustix::io::{Errno, fcntl_dupfd_cloexec};

use super::claim::DatabaseClaim;
use crate::backing::halt::Result;
use crate::backing::handle::Handle;
use crate::backing::host::reopen;
use crate::backing::ids::{HandleId, LockOwner};
use crate::backing::sqlite::SqliteRole;
use crate::sys::lock::RangeLock;

/// An owner that has locks on the file.
struct LockHolder {
    owner: LockOwner,
    pid: u32,
    /// The handle that the owner last locked through.
    handle: HandleId,
    /// What the handle that the owner first locked through is to SQLite.
    role: SqliteRole,
    /// The open file description that carries the owner's locks.
    description: OwnedFd,
}

/// The owners that have locks on one file, and the guard's claim on it.
#[derive(Default)]
pub struct FileLocks {
    holders: Vec<LockHolder>,
    claim: Option<DatabaseClaim>,
    /// The claim is on an index, whose mapped pages may be written back for as long as it is open.
    claims_index: bool,
}

impl FileLocks {
    pub fn is_empty(&self) -> bool {
        self.holders.is_empty() && self.claim.is_none()
    }

    pub fn is_claimed(&self) -> bool {
        self.claim.is_some()
    }

    /// Whether process `pid` has this database locked in a way that other sides can share.
    pub fn is_shared_by(&self, pid: u32) -> bool {
        !self.is_claimed() && self.holders.iter().any(|holder| holder.pid == pid && holder.role == SqliteRole::Shared)
    }

    /// Claims the file before its first lock, if it needs that. `EAGAIN` means that it is in use elsewhere.
    fn claim_if_needed(&mut self, handle: &Handle) -> Result<()> {
        if self.is_empty() {
            self.claim = DatabaseClaim::take_if_needed(handle)?;
            self.claims_index = handle.sqlite == SqliteRole::Index;
        }
        Ok(())
    }

    /// Ends the claim once nobody holds a lock. A claim on an index stays while the file `is_open` inside.
    pub fn end_idle_claim(&mut self, is_open: bool) {
        if self.holders.is_empty() && !(self.claims_index && is_open) {
            self.claim = None;
        }
    }

    /// Opens a description for a new owner's locks. If the file cannot be opened anew, the owner shares the one at
    /// hand.
    fn new_description(&self, handle: &Handle) -> Result<OwnedFd> {
        let real_file = handle.file()?;
        let file = self.claim.as_ref().map_or(real_file, DatabaseClaim::stand_in);
        // The owner may later ask for a write lock through another handle.
        let mut opened = reopen(file, OFlags::RDWR | OFlags::NONBLOCK);
        if opened.is_err() && !handle.writable {
            opened = reopen(file, OFlags::RDONLY | OFlags::NONBLOCK);
        }
        opened.or_else(|_| fcntl_dupfd_cloexec(file, 0))
    }

    /// Takes or gives up a lock for `owner`. The call fails with `EAGAIN` if another lock is in the way.
    pub fn apply(&mut self, handle: &Handle, owner: LockOwner, pid: u32, lock: RangeLock) -> Result<()> {
        if let Some(index) = self.holders.iter().position(|holder| holder.owner == owner) {
            lock.apply(&self.holders[index].description)?;
            self.holders[index].handle = handle.id;
            if lock.is_unlock() && lock.is_whole_file() {
                self.holders.remove(index);
            }
        } else if !lock.is_unlock() {
            self.claim_if_needed(handle)?;
            let description = self.new_description(handle)?;
            lock.apply(&description)?;
            self.holders.push(LockHolder { owner, pid, handle: handle.id, role: handle.sqlite, description });
        }
        Ok(())
    }

    /// Gives a lock that stands in the way of `lock`, with the pid of its holder, or 0 if that is unknown.
    pub fn conflict(&mut self, handle: &Handle, owner: LockOwner, lock: RangeLock) -> Result<Option<(RangeLock, u32)>> {
        if self.claim_if_needed(handle) == Err(Errno::AGAIN) {
            return Ok(Some((RangeLock { kind: libc::F_WRLCK, ..lock }, 0)));
        }
        let own = self.holders.iter().find(|holder| holder.owner == owner).map(|holder| &holder.description);
        let stand_in = self.claim.as_ref().map(DatabaseClaim::stand_in);
        let file = own.or(stand_in).unwrap_or(handle.file()?);
        let Some((found, pid)) = lock.conflict(file)? else { return Ok(None) };
        // An OFD lock comes with no pid, so it is put down to another holder inside.
        let other_pid = self.holders.iter().find(|holder| holder.owner != owner).map_or(0, |holder| holder.pid);
        Ok(Some((found, pid.unwrap_or(other_pid))))
    }

    /// Ends the locks of `owner` or, with none, those that were last taken through `handle`.
    pub fn release(&mut self, handle: HandleId, owner: Option<LockOwner>) {
        let ends = |holder: &mut LockHolder| match owner {
            Some(owner) => holder.owner == owner,
            None => holder.handle == handle,
        };
        for holder in self.holders.extract_if(.., ends) {
            // The description may be the handle's own, which closing this copy would not unlock.
            let _ = RangeLock::whole(libc::F_UNLCK).apply(holder.description);
        }
    }
}
