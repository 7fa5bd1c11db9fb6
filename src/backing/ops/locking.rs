//! Taking a lock, which also brings the kernel's cache up to date.

use crate::backing::sqlite::SqliteRole;
use crate::backing::{Backing, HaltResult, Handle, Lock, RequestContext};

/// Takes or gives up a lock. The call fails with `EAGAIN` if another is in the way.
pub fn lock(backing: &Backing, context: RequestContext, handle: &Handle, lock: Lock) -> HaltResult<()> {
    let was_claimed = backing.locks.is_claimed(handle.node);
    backing.locks.apply(handle, lock)?;
    if lock.is_unlock() {
        return Ok(());
    }
    // The lock's last holder may have written on the host, so this has to come after the lock is taken.
    backing.coherence.catch_up(context, true)?;
    // While the guard has claimed a file, the host cannot write it, so the cache is still right. On a thread that may
    // wait, the claim may be one that this request's first try has made, so it proves nothing.
    let is_cache_current = was_claimed && !context.may_wait;
    if handle.sqlite != SqliteRole::Shared && !is_cache_current {
        backing.coherence.prepare_lock(context, &backing.nodes.get(handle.node)?, handle.file()?)?;
    }
    Ok(())
}

/// Whether a lock that is in the way may be one that a `close` inside has ended. The kernel reports the
/// last close of a file after it has returned.
pub fn may_be_closing(backing: &Backing, handle: &Handle) -> bool {
    !backing.locks.is_claimed(handle.node)
        && backing.nodes.get(handle.node).is_ok_and(|node| node.has_handle(|other| other.id != handle.id))
}
