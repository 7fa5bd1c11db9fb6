//! Passes the host's changes on to the file watchers inside.
//!
//! The kernel raises inotify events only for what is done through the mount. So a helper replays each change there, and
//! `ops::replayed` answers its requests without touching the host.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, MappedMutexGuard, Mutex, MutexGuard};

use super::notifier::Notifier;
use super::refresh::Refresh;
use crate::access::RealPath;
use crate::backing::halt::{HaltResult, RequestContext};
use crate::backing::ids::NodeId;
use crate::backing::nodes::{Name, Node, Nodes};
use crate::helper::Helper;
use crate::helper::replay::{self, FileEdits, ReplayCall, ReplayOrder};
use crate::sys::schedule;

/// Past this many waiting changes, further ones are left out, as in an inotify queue that overflows.
const MAX_WAITING: usize = 200_000;
/// How far back an edit is looked for that a new one can join.
const MERGE_DEPTH: usize = 8;
/// How long a change waits before it is tried again, when its directory is locked by a question.
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// The longest that a request waits for the helper.
const TIMEOUT: Duration = Duration::from_millis(500);
/// No request waits for more changes than this.
const SHORT_QUEUE: usize = 32;
/// How long the helper stays out of a mount that is about to be unmounted.
const UNMOUNT_PAUSE: Duration = Duration::from_secs(4);
/// A change at a longer path is left out, since the helper opens each path in one call.
const MAX_PATH_BYTES: usize = 4000;

/// What the replayer needs from the layers above.
pub trait ReplayDestination: Send + Sync {
    /// A descriptor of the mount's root, for as long as it is mounted.
    fn mount(&self) -> Option<OwnedFd>;
    /// Whether the processes inside may learn of a change at this path.
    fn may_see(&self, path: &RealPath, is_dir: bool) -> bool;
}

/// What the host has done to a name.
#[derive(Clone)]
pub enum ChangeKind {
    Create,
    Remove,
    /// `replaced` is the node that the new name stood for.
    Rename {
        to: Name,
        replaced: Option<Arc<Node>>,
    },
    Edit(FileEdits),
}

/// One change by the host, as it is to be replayed.
#[derive(Clone)]
pub struct HostChange {
    pub name: Name,
    pub is_dir: bool,
    /// The node that the name stood for before it was removed or renamed. Watchers of that very file need it.
    pub node: Option<Arc<Node>>,
    pub kind: ChangeKind,
}

impl HostChange {
    pub fn new(name: &Name, is_dir: bool, kind: ChangeKind) -> Self {
        Self { name: name.clone(), is_dir, node: None, kind }
    }

    /// The one or two names that the change concerns.
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        let to = if let ChangeKind::Rename { to, .. } = &self.kind { Some(to) } else { None };
        [&self.name].into_iter().chain(to)
    }
}

/// The change that the helper is replaying, and how far it has come.
pub struct Replay {
    pub change: HostChange,
    /// The names that the helper has not looked up yet, for which the kernel may have real entries.
    pub unseen_names: Vec<Name>,
    /// The helper has made, removed or renamed the name, so its further lookups get the truth.
    pub is_done: bool,
    /// Kept until the kernel has applied the attributes of a replayed `setattr`.
    pub refresh: Option<Refresh>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<HostChange>,
    current: Option<Replay>,
    /// How many changes have been added, and how many are done.
    added: u64,
    done: u64,
    /// A change has been taken from the queue, and is not done yet.
    is_busy: bool,
    paused_until: Option<Instant>,
}

impl State {
    /// The latest change to `name` among the last few in the queue, if that change is an edit.
    fn latest_edits(&mut self, name: &Name) -> Option<&mut FileEdits> {
        let mut last_few = self.waiting.iter_mut().rev().take(MERGE_DEPTH);
        let latest = last_few.find(|change| change.names().any(|other| other.is(&name.parent, &name.name)))?;
        match &mut latest.kind {
            ChangeKind::Edit(edits) => Some(edits),
            _ => None,
        }
    }

    /// Whether the change that is being replayed has the helper open the node's file for writing.
    fn is_opening(&self, node: NodeId) -> bool {
        let Some(Replay { change, .. }) = &self.current else { return false };
        matches!(change.kind, ChangeKind::Edit(FileEdits { closed: true, .. }))
            && change.name.parent.directory().child(&change.name.name) == Some(node)
    }
}

/// The queue of changes to replay, with the thread and the helper that replay them.
pub struct Replayer {
    nodes: Arc<Nodes>,
    notifier: Arc<Notifier>,
    helper: Helper,
    /// The paths on which the sandbox has mounted something. Replaying a change of such a name would detach the mount.
    mountpoints: Vec<RealPath>,
    /// This is locked before the notifier's state and before any lock of a node.
    state: Mutex<State>,
    changed: Condvar,
}

impl Replayer {
    pub fn new(nodes: Arc<Nodes>, notifier: Arc<Notifier>, mountpoints: Vec<RealPath>) -> Self {
        Self {
            nodes,
            notifier,
            helper: Helper::new(replay::JOB),
            mountpoints,
            state: Mutex::default(),
            changed: Condvar::new(),
        }
    }

    /// Starts the thread that replays the queued changes.
    pub fn start(self: &Arc<Self>, destination: Box<dyn ReplayDestination>) -> std::io::Result<()> {
        let replayer = self.clone();
        schedule::spawn("replay", move || replayer.serve(&*destination))?;
        Ok(())
    }

    pub fn is_helper(&self, tid: u32) -> bool {
        self.helper.is(tid)
    }

    /// Ends the helper when the guard ends. The changes that are still queued are left out.
    pub fn dismiss_helper(&self) {
        self.state.lock().waiting.clear();
        self.helper.dismiss();
    }

    /// Keeps the helper out of the mount for a few seconds, so that it can be unmounted. No change is left out.
    pub fn pause(&self) {
        let mut state = self.state.lock();
        state.paused_until = Some(Instant::now() + UNMOUNT_PAUSE);
        self.changed.wait_while_for(&mut state, |state| state.is_busy, UNMOUNT_PAUSE / 2);
    }

    /// Whether dropping the name at `path` would detach a mount.
    pub fn holds_mount(&self, path: &RealPath) -> bool {
        self.mountpoints.iter().any(|mountpoint| mountpoint.starts_with(path))
    }

    /// Queues a change. An edit is merged into an earlier one, if that is the latest change to its name.
    pub fn add(&self, change: HostChange) {
        let mut state = self.state.lock();
        if let ChangeKind::Edit(new) = &change.kind
            && let Some(old) = state.latest_edits(&change.name)
        {
            old.written |= new.written;
            old.attributes |= new.attributes;
            old.closed |= new.closed;
        } else if state.waiting.len() < MAX_WAITING {
            state.added += 1;
            state.waiting.push_back(change);
            self.changed.notify_all();
        }
    }

    /// The replay that is under way, if any. The replayer's state stays locked while the result is held.
    pub fn current(&self) -> Option<MappedMutexGuard<'_, Replay>> {
        MutexGuard::try_map(self.state.lock(), |state| state.current.as_mut()).ok()
    }

    /// Waits until the changes that are queued have been replayed, unless there are many.
    pub fn flush(&self, context: RequestContext) -> HaltResult<()> {
        let mut state = self.state.lock();
        let added = state.added;
        if state.done < added && state.waiting.len() <= SHORT_QUEUE {
            context.ensure_may_wait()?;
            self.changed.wait_while_for(&mut state, |state| state.done < added, TIMEOUT);
        }
        Ok(())
    }

    /// Whether the helper may have the file open for writing, which makes an `execve` of it fail.
    pub fn is_opening(&self, node: NodeId) -> bool {
        self.state.lock().is_opening(node)
    }

    /// Waits until the helper no longer has the file open for writing.
    pub fn wait_until_closed(&self, node: NodeId) {
        self.changed.wait_while_for(&mut self.state.lock(), |state| state.is_opening(node), TIMEOUT);
    }

    fn serve(&self, destination: &dyn ReplayDestination) {
        loop {
            let change = self.take_next();
            for visible in self.visible_parts(change, destination) {
                self.replay(visible, destination);
            }
            let mut state = self.state.lock();
            state.done += 1;
            state.is_busy = false;
            self.changed.notify_all();
        }
    }

    /// Waits for a change that can be replayed, and takes it. One in a directory that a parked request keeps locked is
    /// passed over, since the helper would have to wait there.
    fn take_next(&self) -> HostChange {
        let mut state = self.state.lock();
        loop {
            self.changed.wait_while(&mut state, |state| state.waiting.is_empty());
            let is_ready = |change: &HostChange| !change.names().any(|name| self.notifier.is_parked(name.parent.id));
            let is_paused = state.paused_until.is_some_and(|end| Instant::now() < end);
            if !is_paused
                && let Some(index) = state.waiting.iter().position(is_ready)
                && let Some(change) = state.waiting.remove(index)
            {
                state.is_busy = true;
                return change;
            }
            MutexGuard::unlocked(&mut state, || std::thread::sleep(RETRY_PAUSE));
        }
    }

    /// What may be shown of a change. A rename that cannot be replayed as such becomes a removal and a creation.
    fn visible_parts(&self, change: HostChange, destination: &dyn ReplayDestination) -> Vec<HostChange> {
        let is_edit = matches!(change.kind, ChangeKind::Edit(_));
        let is_visible = |name: &Name| {
            let path = self.nodes.path(name);
            path.bytes().len() < MAX_PATH_BYTES
                && (is_edit || !self.holds_mount(&path))
                && destination.may_see(&path, change.is_dir)
        };
        let ChangeKind::Rename { to, replaced } = &change.kind else {
            return if is_visible(&change.name) { split_off_write(change) } else { Vec::new() };
        };
        let shows_old = is_visible(&change.name);
        let shows_new = is_visible(to);
        // A rename between two directories that waits for an answer holds up every other such rename.
        let could_wait = change.name.parent.id != to.parent.id && self.notifier.is_any_parked();
        if shows_old && shows_new && !could_wait {
            return vec![change];
        }
        let mut parts = Vec::new();
        if shows_old {
            parts.push(HostChange::new(&change.name, change.is_dir, ChangeKind::Remove));
        }
        if shows_new {
            let arrival = changes_for_arrival(to, change.is_dir, replaced.clone());
            parts.extend(arrival.into_iter().flat_map(split_off_write));
        }
        parts
    }

    /// Has the helper replay one change, and waits for that.
    fn replay(&self, mut change: HostChange, destination: &dyn ReplayDestination) {
        let Some(mount) = destination.mount() else { return };
        let path_in_mount = |name: &Name| name.path(&RealPath::root());
        let mut state = self.state.lock();
        // An `execve` adds its handle before it asks `is_opening`, so one of the two sees the other.
        let present = self.nodes.child(&change.name.parent, &change.name.name);
        if present.is_some_and(|node| node.has_handle(|handle| handle.is_executed)) {
            match &mut change.kind {
                ChangeKind::Edit(edits) => edits.closed = false,
                // A made-up entry would make the running program's own path read as deleted.
                ChangeKind::Create | ChangeKind::Remove => {
                    change.kind = ChangeKind::Edit(FileEdits { written: true, ..FileEdits::default() })
                }
                ChangeKind::Rename { .. } => {}
            }
        }
        let call = match &change.kind {
            ChangeKind::Create => ReplayCall::Create,
            ChangeKind::Remove => ReplayCall::Remove,
            ChangeKind::Rename { to, .. } => ReplayCall::Rename { to: path_in_mount(to) },
            ChangeKind::Edit(edits) => ReplayCall::Edit(*edits),
        };
        let order = ReplayOrder { path: path_in_mount(&change.name), is_dir: change.is_dir, call };
        let unseen_names = change.names().cloned().collect();
        state.current = Some(Replay { change, unseen_names, is_done: false, refresh: None });
        drop(state);
        if let Err(error) = self.helper.call(&order, &[mount.as_fd()]) {
            tracing::debug!(path = ?order.path, %error, "a change could not be replayed");
        }
        self.state.lock().current = None;
        self.changed.notify_all();
    }
}

/// Splits an edit into its write and the rest. The file's refresh is held until the helper has finished an order with a
/// write, so any further call in the same order could wait for someone who waits for that refresh.
fn split_off_write(change: HostChange) -> Vec<HostChange> {
    match change.kind {
        ChangeKind::Edit(edits) if edits.written && (edits.attributes || edits.closed) => {
            let edit = |edits| HostChange::new(&change.name, change.is_dir, ChangeKind::Edit(edits));
            vec![edit(FileEdits { written: true, ..FileEdits::default() }), edit(FileEdits { written: false, ..edits })]
        }
        _ => vec![change],
    }
}

/// The changes that stand for a file's arrival by a rename from a place that the watchers cannot see.
pub fn changes_for_arrival(name: &Name, is_dir: bool, replaced: Option<Arc<Node>>) -> Vec<HostChange> {
    let mut changes = Vec::new();
    if replaced.is_some() {
        changes.push(HostChange { node: replaced, ..HostChange::new(name, is_dir, ChangeKind::Remove) });
    }
    changes.push(HostChange::new(name, is_dir, ChangeKind::Create));
    if !is_dir {
        let edits = FileEdits { written: true, closed: true, attributes: false };
        changes.push(HostChange::new(name, false, ChangeKind::Edit(edits)));
    }
    changes
}
