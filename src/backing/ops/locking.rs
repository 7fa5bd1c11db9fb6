//! Taking a lock, which also brings the kernel's cache up to date.

use crate::backing::sqlite::Role;
use crate::backing::{Backing, Context, Handle, Lock, Step};

/// Takes or gives up a lock. It fails with `EAGAIN` if another is in the way.
pub fn lock(backing: &Backing, context: Context, handle: &Handle, lock: Lock) -> Step<()> {
    let was_claimed = backing.locks.is_claimed(handle.node);
    backing.locks.apply(handle, lock)?;
    if lock.is_unlock() {
        return Ok(());
    }
    // The lock's last holder may have written on the host, so this has to come after the lock is taken.
    backing.coherence.catch_up(context, true)?;
    // While the guard has claimed a file, the host cannot write it. A claim that is new outlasts a second try.
    let is_fresh = was_claimed && !context.may_wait;
    if handle.sqlite != Role::Shared && !is_fresh {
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
