//! Hands the real index of an SQLite database to a process inside, whose mapping and locks are then the host's.
//!
//! At the open of the index, a helper mounts the host's file over its name, and the kernel is sent back.
//! Its second attempt crosses the mount. The mount is then taken off, so that the file can be moved and removed.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::halt::{Context, Step};
use super::ids::{NodeId, RequestId};
use super::nodes::Name;
use super::stat::Stat;
use crate::access::Boundary;
use crate::helper::Helper;
use crate::helper::bind::{self, Binding, Order};
use crate::host::Task;
use crate::sys::schedule;

const POLL: Duration = Duration::from_micros(200);
/// A thread that has run for this long since its last lookup has left the open.
const RUN: Duration = Duration::from_millis(1);
/// After this long the mount goes in any case. An open that comes later keeps other sides out instead.
const PATIENCE: Duration = Duration::from_secs(10);
const LOOKUP_PATIENCE: Duration = Duration::from_secs(2);

/// How far the thread that opens the index has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Attaching,
    SentBack,
    /// Its second attempt has looked the name up with this request, whose reply is on its way.
    LookedUp(RequestId),
    /// It has the reply, and crosses the mount when it next runs.
    Crossing,
    Crossed,
}

type Key = (NodeId, OsString);

fn key_of(name: &Name) -> Key {
    (name.parent.id, name.name.to_os_string())
}

pub struct Handover {
    /// The process that owns the sandbox's namespaces. Without one, nothing can be handed over.
    keeper: OnceLock<i32>,
    helper: Helper,
    /// The names that are being handed over, each to one thread. No other lock is taken while this is held.
    open: Mutex<HashMap<Key, (u32, Phase)>>,
    changed: Condvar,
    any: AtomicBool,
}

impl Handover {
    pub fn new() -> Self {
        let (keeper, open, changed, any) = Default::default();
        Self { keeper, helper: Helper::new(bind::JOB), open, changed, any }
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

    /// Mounts the host's file for thread `tid`, and says whether that has worked. If so, the caller must
    /// send the kernel back. This waits, for the helper and for any other thread's turn at the name.
    pub fn begin(self: &Arc<Self>, tid: u32, name: &Name, (path, stat): (&Boundary, &Stat), writable: bool) -> bool {
        let Some(&keeper) = self.keeper.get() else { return false };
        let key = key_of(name);
        let mut open = self.open.lock();
        self.changed.wait_while(&mut open, |open| open.contains_key(&key));
        open.insert(key.clone(), (tid, Phase::Attaching));
        self.any.store(true, Ordering::SeqCst);
        drop(open);
        let binding = Binding { keeper, tid, path: path.clone(), identity: (stat.device, stat.raw.stx_ino), writable };
        let attached = self.helper.call(&Order::Attach(binding), &[]);
        let Ok(mount) = attached.inspect_err(|error| tracing::debug!(%error, "the index cannot be handed over")) else {
            self.end(&key, &[]);
            return false;
        };
        self.open.lock().insert(key.clone(), (tid, Phase::SentBack));
        let mount = Arc::new(mount);
        let (handover, own_key, own_mount) = (self.clone(), key.clone(), mount.clone());
        let finish = move || {
            handover.wait_until_crossed(&own_key, tid);
            handover.end(&own_key, &own_mount);
        };
        let has_started = schedule::spawn("handover", finish).is_ok();
        if !has_started {
            self.end(&key, &mount);
        }
        has_started
    }

    /// The guard does not see an open that crosses the mount, so it goes by what the thread does next.
    fn wait_until_crossed(&self, key: &Key, tid: u32) {
        let (start, mut ran_before) = (Instant::now(), None);
        while start.elapsed() < PATIENCE {
            let mut open = self.open.lock();
            self.changed.wait_for(&mut open, POLL);
            let phase = open.get(key).map_or(Phase::Crossed, |(_, phase)| *phase);
            drop(open);
            let Some(task) = Task::read(tid).filter(|task| !task.is_exiting()) else { return };
            if phase == Phase::Crossed {
                return;
            }
            if phase == Phase::Crossing {
                let ran = Task::time_run(tid);
                if !task.is_busy() || ran > *ran_before.get_or_insert(ran) + RUN {
                    return;
                }
            }
        }
    }

    fn end(&self, key: &Key, mount: &[OwnedFd]) {
        if let [namespace, mount] = mount {
            let _ = self.helper.call(&Order::Detach, &[namespace.as_fd(), mount.as_fd()]);
        }
        let mut open = self.open.lock();
        open.remove(key);
        self.any.store(!open.is_empty(), Ordering::SeqCst);
        self.changed.notify_all();
    }

    /// Must come before each lookup of an index. Unless it is the lookup that the mount was made for, it
    /// waits until the mount has gone, since the mount would make a removal or a rename fail.
    pub fn before_lookup(&self, context: Context, name: &Name) -> Step<()> {
        let key = key_of(name);
        let mut open = self.open.lock();
        let Some((tid, phase)) = open.get_mut(&key) else { return Ok(()) };
        let looked_up = Phase::LookedUp(context.request);
        if *tid == context.tid && *phase != looked_up {
            *phase = if *phase == Phase::SentBack { looked_up } else { Phase::Crossed };
        }
        // Until the second attempt has its reply, it may need the directory's lock, which this caller may hold.
        if [Phase::Attaching, Phase::SentBack, looked_up].contains(phase) {
            return Ok(());
        }
        let owner = *tid;
        self.changed.notify_all();
        context.allow_waiting()?;
        // The helper may be waiting for the directory's lock too, on behalf of another index.
        let is_mounted = |open: &mut HashMap<_, _>| open.get(&key).is_some_and(|(tid, _)| *tid == owner);
        self.changed.wait_while_for(&mut open, is_mounted, LOOKUP_PATIENCE);
        Ok(())
    }

    /// Must come after the reply to each lookup. By then its thread may have sent the next one.
    pub fn after_lookup(&self, request: RequestId) {
        if !self.any.load(Ordering::SeqCst) {
            return;
        }
        for entry in self.open.lock().values_mut().filter(|entry| entry.1 == Phase::LookedUp(request)) {
            entry.1 = Phase::Crossing;
        }
    }
}
