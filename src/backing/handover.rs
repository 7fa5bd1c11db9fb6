//! Hands the real index of an SQLite database to a process inside, whose mapping and locks are then the host's.
//!
//! At the open of the index, a helper mounts the host's file over its name, and the open fails with `ESTALE`. The
//! kernel's second attempt crosses the mount. The mount is then taken off, so that the file can be moved and removed.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::halt::{HaltResult, RequestContext};
use super::ids::{NodeId, RequestId};
use super::nodes::Name;
use super::stat::Stat;
use crate::access::RealPath;
use crate::helper::Helper;
use crate::helper::bind::{self, BindOrder, Binding};
use crate::host::Task;
use crate::sys::schedule;

/// How often the opening thread is looked at.
const POLL_INTERVAL: Duration = Duration::from_micros(200);
/// A thread that has run for this long since its last lookup has left the open.
const RUN_TIME_TO_CROSS: Duration = Duration::from_millis(1);
/// After this long the mount goes in any case. An open that comes later keeps other sides out instead.
const MOUNT_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest that another lookup of the index waits for the mount to go.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// How far the thread that opens the index has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The helper is making the mount.
    Attaching,
    /// The mount is there, and the open fails with `ESTALE`.
    Retrying,
    /// The second attempt has looked the name up with this request, whose reply is on its way.
    LookedUp(RequestId),
    /// The thread has the reply, and crosses the mount when it next runs.
    Crossing,
    /// The thread has made another lookup, so its open is over.
    Crossed,
}

/// The thread to which an index is being handed over.
struct Opener {
    tid: u32,
    phase: Phase,
}

/// An index, by its directory and its name there.
type IndexName = (NodeId, OsString);

fn key_of(name: &Name) -> IndexName {
    (name.parent.id, name.name.to_os_string())
}

/// The handovers that are under way, and the helper that makes their mounts.
pub struct Handover {
    /// The process that owns the sandbox's namespaces. Without one, nothing can be handed over.
    keeper: OnceLock<i32>,
    helper: Helper,
    /// The names that are being handed over, each to one thread. No other lock is taken while this is held.
    openers: Mutex<HashMap<IndexName, Opener>>,
    changed: Condvar,
    /// Whether `openers` has an entry. Reading this spares each lookup the lock.
    has_openers: AtomicBool,
}

impl Handover {
    pub fn new() -> Self {
        Self {
            keeper: OnceLock::new(),
            helper: Helper::new(bind::JOB),
            openers: Mutex::default(),
            changed: Condvar::new(),
            has_openers: false.into(),
        }
    }

    pub fn enable(&self, keeper: i32) {
        self.keeper.get_or_init(|| keeper);
    }

    pub fn is_enabled(&self) -> bool {
        self.keeper.get().is_some()
    }

    pub fn dismiss_helper(&self) {
        self.helper.dismiss();
    }

    /// Mounts the host's file for thread `tid`, and says whether that has worked. If so, the caller must fail the open
    /// with `ESTALE`. The call waits for the helper, and for any other thread's handover of the same name.
    pub fn begin(self: &Arc<Self>, tid: u32, name: &Name, path: &RealPath, stat: &Stat, writable: bool) -> bool {
        let Some(&keeper) = self.keeper.get() else { return false };
        let key = key_of(name);
        let mut openers = self.openers.lock();
        self.changed.wait_while(&mut openers, |openers| openers.contains_key(&key));
        openers.insert(key.clone(), Opener { tid, phase: Phase::Attaching });
        self.has_openers.store(true, Ordering::SeqCst);
        drop(openers);

        let binding = Binding { keeper, tid, path: path.clone(), identity: (stat.device, stat.raw.stx_ino), writable };
        let descriptors = match self.helper.call(&BindOrder::Attach(binding), &[]) {
            Ok(descriptors) => Arc::new(descriptors),
            Err(error) => {
                tracing::debug!(%error, "the index cannot be handed over");
                self.end(&key, &[]);
                return false;
            }
        };
        self.openers.lock().insert(key.clone(), Opener { tid, phase: Phase::Retrying });

        let finish = {
            let handover = self.clone();
            let key = key.clone();
            let descriptors = descriptors.clone();
            move || {
                handover.wait_until_crossed(&key, tid);
                handover.end(&key, &descriptors);
            }
        };
        let has_started = schedule::spawn("handover", finish).is_ok();
        if !has_started {
            self.end(&key, &descriptors);
        }
        has_started
    }

    /// Waits until thread `tid` has opened the index. The guard does not see an open that crosses the mount, so it goes
    /// by what the thread does next.
    fn wait_until_crossed(&self, key: &IndexName, tid: u32) {
        let start = Instant::now();
        let mut first_run_time = None;
        while start.elapsed() < MOUNT_TIMEOUT {
            let mut openers = self.openers.lock();
            self.changed.wait_for(&mut openers, POLL_INTERVAL);
            let phase = openers.get(key).map_or(Phase::Crossed, |opener| opener.phase);
            drop(openers);
            let Some(task) = Task::read(tid) else { return };
            if task.is_exiting() || phase == Phase::Crossed {
                return;
            }
            if phase == Phase::Crossing {
                let run_time = Task::cpu_time(tid);
                let first_run_time = *first_run_time.get_or_insert(run_time);
                if !task.is_busy() || run_time > first_run_time + RUN_TIME_TO_CROSS {
                    return;
                }
            }
        }
    }

    /// Ends a handover. `descriptors` are those that the helper gave for the mount, or none if no mount was made.
    fn end(&self, key: &IndexName, descriptors: &[OwnedFd]) {
        if let [namespace, mount] = descriptors {
            let _ = self.helper.call(&BindOrder::Detach, &[namespace.as_fd(), mount.as_fd()]);
        }
        let mut openers = self.openers.lock();
        openers.remove(key);
        self.has_openers.store(!openers.is_empty(), Ordering::SeqCst);
        self.changed.notify_all();
    }

    /// Must come before each lookup of an index. The call waits until any mount on the index has gone, since that would
    /// make a removal or a rename fail. The exception is the lookup that the mount was made for.
    pub fn before_lookup(&self, context: RequestContext, name: &Name) -> HaltResult<()> {
        let key = key_of(name);
        let mut openers = self.openers.lock();
        let Some(opener) = openers.get_mut(&key) else { return Ok(()) };
        let this_lookup = Phase::LookedUp(context.request);
        if opener.tid == context.tid && opener.phase != this_lookup {
            opener.phase = if opener.phase == Phase::Retrying { this_lookup } else { Phase::Crossed };
        }
        // Until the second attempt has its reply, it may need the directory's lock, which this caller may hold.
        if [Phase::Attaching, Phase::Retrying, this_lookup].contains(&opener.phase) {
            return Ok(());
        }
        let opener_tid = opener.tid;
        self.changed.notify_all();
        context.ensure_may_wait()?;
        // The wait is bounded, since the helper may be waiting for the directory's lock too, on behalf of another
        // index.
        let is_mounted =
            |openers: &mut HashMap<IndexName, Opener>| openers.get(&key).is_some_and(|opener| opener.tid == opener_tid);
        self.changed.wait_while_for(&mut openers, is_mounted, LOOKUP_TIMEOUT);
        Ok(())
    }

    /// Must come after the reply to each lookup. The lookup is known by its request, since its thread may have sent the
    /// next one by then.
    pub fn after_lookup(&self, request: RequestId) {
        if !self.has_openers.load(Ordering::SeqCst) {
            return;
        }
        for opener in self.openers.lock().values_mut() {
            if opener.phase == Phase::LookedUp(request) {
                opener.phase = Phase::Crossing;
            }
        }
    }
}
