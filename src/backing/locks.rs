//! `flock` and `fcntl` locks, taken on the host's files so that they exclude across the guard.
//!
//! A `flock` goes on the handle's own descriptor. For `fcntl` locks, each owner gets an open file
//! description of its own, and OFD locks on that behave as its process's locks would.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::fs::{FlockOperation, OFlags, flock};
use rustix::io::Errno;

use super::reach::reopen;
use super::sqlite::Claim;
use super::{Backing, Handle, Node, Result, Stat};
use crate::sys::lock::RangeLock;

/// How often a waiter tries again. The host does not say when a lock is free.
const POLL: Duration = Duration::from_millis(5);
/// The kernel reports a last `close` after it has returned, so its locks may linger this long.
const CLOSE_LAG: Duration = Duration::from_millis(10);

struct Owner {
    id: u64,
    pid: u32,
    /// The handle that it last locked through.
    handle: u64,
    file: OwnedFd,
}

/// The `fcntl` locks on one node.
#[derive(Default)]
pub(super) struct Locks {
    owners: Vec<Owner>,
    claim: Option<Claim>,
}

impl Locks {
    pub fn is_empty(&self) -> bool {
        self.owners.is_empty() && self.claim.is_none()
    }

    /// Claims the file if it needs that. `EAGAIN` means that it is in use elsewhere.
    fn prepare(&mut self, handle: &Handle, name_is_index: bool) -> Result<()> {
        if self.is_empty() {
            self.claim = Claim::take_if_needed(handle, name_is_index)?;
        }
        Ok(())
    }

    fn description(&self, handle: &Handle) -> Result<OwnedFd> {
        let file = self.claim.as_ref().map_or(handle.file()?, Claim::stand_in);
        // The owner may later ask for a write lock through another handle.
        reopen(file, OFlags::RDWR | OFlags::NONBLOCK)
            .or_else(|errno| if handle.writable { Err(errno) } else { reopen(file, OFlags::RDONLY | OFlags::NONBLOCK) })
            .or_else(|_| rustix::io::fcntl_dupfd_cloexec(file, 0))
    }

    fn apply(&mut self, handle: &Handle, id: u64, pid: u32, lock: RangeLock) -> Result<()> {
        match self.owners.iter().position(|owner| owner.id == id) {
            Some(index) => {
                lock.apply(&self.owners[index].file)?;
                self.owners[index].handle = handle.id;
                if lock.is_unlock() && lock.is_whole_file() {
                    self.owners.remove(index);
                }
            }
            None if lock.is_unlock() => {}
            None => {
                let file = self.description(handle)?;
                lock.apply(&file)?;
                self.owners.push(Owner { id, pid, handle: handle.id, file });
            }
        }
        Ok(())
    }
}

/// A request for a lock.
struct Wish {
    handle: Arc<Handle>,
    node: Arc<Node>,
    lock: RangeLock,
    /// The owner and its process for an `fcntl` lock, and `None` for a `flock`.
    owner: Option<(u64, u32)>,
}

impl Wish {
    fn attempt(&self) -> Result<()> {
        let Some((owner, pid)) = self.owner else {
            let operation = match self.lock.kind {
                libc::F_RDLCK => FlockOperation::NonBlockingLockShared,
                libc::F_WRLCK => FlockOperation::NonBlockingLockExclusive,
                _ => FlockOperation::Unlock,
            };
            return flock(self.handle.file()?, operation);
        };
        with_locks(&self.node, |locks, is_index| {
            if !self.lock.is_unlock() {
                locks.prepare(&self.handle, is_index)?;
            }
            locks.apply(&self.handle, owner, pid, self.lock)
        })
    }
}

fn with_locks<T>(node: &Node, action: impl FnOnce(&mut Locks, bool) -> T) -> T {
    let state = &mut *node.state.lock();
    let is_index = state.name.as_ref().is_some_and(|name| super::sqlite::is_index(&name.name));
    let rare = state.rare();
    let result = action(&mut rare.locks, is_index);
    // Mapped pages of an index may still be written back while a handle is open.
    if rare.locks.owners.is_empty() && (!is_index || rare.handles.is_empty()) {
        rare.locks.claim = None;
    }
    state.tidy();
    result
}

struct Waiter {
    request: u64,
    wish: Wish,
    gives_up: Option<Instant>,
    granted: bool,
    done: Box<dyn FnOnce(Result<()>) + Send>,
}

/// The requests that wait for a lock, which one thread serves in place of the workers.
#[derive(Default)]
pub(super) struct Waits {
    waiters: Mutex<Vec<Waiter>>,
    stir: Condvar,
    served: AtomicBool,
}

impl Backing {
    /// A lock that stands in the way of `lock`, and the process that holds it if that is known.
    pub fn test_lock(&self, handle: &Handle, owner: u64, lock: RangeLock) -> Result<Option<(RangeLock, u32)>> {
        with_locks(&*handle.node.upgrade().ok_or(Errno::BADF)?, |locks, is_index| {
            if locks.prepare(handle, is_index) == Err(Errno::AGAIN) {
                return Ok(Some((RangeLock { kind: libc::F_WRLCK, ..lock }, 0)));
            }
            let own = locks.owners.iter().find(|known| known.id == owner).map(|known| &known.file);
            let file = own.or(locks.claim.as_ref().map(Claim::stand_in)).unwrap_or(handle.file()?);
            let other = locks.owners.iter().find(|known| known.id != owner).map_or(0, |known| known.pid);
            Ok(lock.conflict(file)?.map(|(found, pid)| (found, pid.unwrap_or(other))))
        })
    }

    /// Takes or gives up a lock, and calls `done` now or, if `wait` is set, once the lock is free.
    pub fn lock(
        self: &Arc<Self>,
        request: u64,
        (handle, owner): (Arc<Handle>, Option<(u64, u32)>),
        (lock, wait): (RangeLock, bool),
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let Some(node) = handle.node.upgrade() else { return done(Err(Errno::BADF)) };
        handle.has_locked.store(true, Ordering::Relaxed);
        let wish = Wish { handle, node, lock, owner };
        let (result, shared_inside) = (wish.attempt(), wish.node.state.lock().rare().handles.len() > 1);
        let claimed = wish.node.state.lock().rare().locks.claim.as_mut().is_some_and(Claim::is_settled);
        let gives_up = match result {
            Ok(()) if lock.is_unlock() => {
                self.lock_waits.stir.notify_one();
                return done(result);
            }
            Ok(()) if claimed || !is_cache_stale(&wish) => return done(result),
            Ok(()) => None,
            Err(Errno::AGAIN) if wait => None,
            Err(Errno::AGAIN) if shared_inside && !claimed => Some(Instant::now() + CLOSE_LAG),
            Err(_) => return done(result),
        };
        if !self.lock_waits.served.swap(true, Ordering::Relaxed) {
            let backing = self.clone();
            if std::thread::Builder::new().name("locks".into()).spawn(move || backing.serve_lock_waits()).is_err() {
                self.lock_waits.served.store(false, Ordering::Relaxed);
                return done(Err(Errno::NOLCK));
            }
        }
        self.lock_waits.waiters.lock().push(Waiter {
            request,
            wish,
            gives_up,
            granted: result.is_ok(),
            done: Box::new(done),
        });
        self.lock_waits.stir.notify_one();
    }

    fn serve_lock_waits(&self) {
        let mut waiters = self.lock_waits.waiters.lock();
        loop {
            let mut results = Vec::new();
            let is_over = |waiter: &mut Waiter| {
                let result = if waiter.granted { Ok(()) } else { waiter.wish.attempt() };
                let over = result != Err(Errno::AGAIN) || waiter.gives_up.is_some_and(|time| time <= Instant::now());
                results.extend(over.then_some(result));
                over
            };
            let over: Vec<Waiter> = waiters.extract_if(.., is_over).collect();
            if over.is_empty() {
                match waiters.is_empty() {
                    true => self.lock_waits.stir.wait(&mut waiters),
                    false => drop(self.lock_waits.stir.wait_for(&mut waiters, POLL)),
                }
                continue;
            }
            drop(waiters);
            for (waiter, result) in over.into_iter().zip(results) {
                // The lock's last holder may have written on the host. Dropping pages can wait on
                // workers, which is why it is done here.
                if result.is_ok() && is_cache_stale(&waiter.wish) {
                    let stamp = waiter.wish.handle.file().and_then(Stat::of).map_or(0, |stat| stat.settled_stamp());
                    self.notifier.content(&waiter.wish.node);
                    waiter.wish.node.state.lock().cached = stamp;
                }
                (waiter.done)(result);
            }
            waiters = self.lock_waits.waiters.lock();
        }
    }

    /// Ends a wait for a lock with `EINTR`. Says whether there was one.
    pub fn interrupt_lock(&self, request: u64) -> bool {
        let is_it = |waiter: &mut Waiter| waiter.request == request && !waiter.granted && waiter.gives_up.is_none();
        let waiter = self.lock_waits.waiters.lock().extract_if(.., is_it).next();
        waiter.map(|waiter| (waiter.done)(Err(Errno::INTR))).is_some()
    }

    /// Ends the locks of `owner` or, with none, those that were last taken through `handle`.
    pub(super) fn drop_locks(&self, handle: &Handle, owner: Option<u64>) {
        let Some(node) = handle.node.upgrade() else { return };
        let ends = |known: &mut Owner| owner.map_or(known.handle == handle.id, |owner| known.id == owner);
        with_locks(&node, |locks, _| {
            // The description may be the handle's own, which closing this copy would not unlock.
            let all = RangeLock::whole(libc::F_UNLCK);
            locks.owners.extract_if(.., ends).for_each(|owner| all.apply(owner.file).unwrap_or_default());
        });
        self.lock_waits.stir.notify_one();
    }
}

fn is_cache_stale(wish: &Wish) -> bool {
    wish.handle.file().and_then(Stat::of).map(|stat| stat.stamp()) != Ok(wish.node.state.lock().cached)
}
