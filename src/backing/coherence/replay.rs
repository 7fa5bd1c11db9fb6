//! Passes the host's changes on to the file watchers inside.
//!
//! The kernel raises inotify events only for what is done through the mount. So a helper repeats each change
//! there, and `ops::pretence` answers its requests without touching the host.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, MappedMutexGuard, Mutex, MutexGuard};

use super::notifier::Notifier;
use super::refresh::Refresh;
use crate::access::Boundary;
use crate::backing::halt::{Context, Step};
use crate::backing::ids::NodeId;
use crate::backing::nodes::{Name, Node, Nodes};
use crate::helper::Helper;
use crate::helper::replay::{self, Call, Edits, Order};
use crate::sys::schedule;

/// Past this many waiting changes, further ones are left out, as in an inotify queue that overflows.
const MOST_WAITING: usize = 200_000;
/// How far back an edit is looked for that a new one can join.
const MERGE_DEPTH: usize = 8;
/// How long a change waits before it is tried again, when its directory is locked by a question.
const PAUSE: Duration = Duration::from_millis(20);
/// The longest that a request waits for the helper.
const PATIENCE: Duration = Duration::from_millis(500);
/// No request waits for more changes than this.
const SHORT_QUEUE: usize = 32;
/// How long the helper stays out of a mount that is about to be unmounted.
const UNMOUNT_PAUSE: Duration = Duration::from_secs(4);
const MOST_PATH_BYTES: usize = 4000;

/// What the replayer needs from the layers above.
pub trait Audience: Send + Sync {
    /// A descriptor of the mount's root, for as long as it is mounted.
    fn mount(&self) -> Option<OwnedFd>;
    /// Whether the processes inside may learn of a change at this path.
    fn may_see(&self, path: &Boundary, is_dir: bool) -> bool;
}

#[derive(Clone)]
pub enum Action {
    Create,
    Remove,
    /// `replaced` is the node that the new name stood for.
    Rename {
        to: Name,
        replaced: Option<Arc<Node>>,
    },
    Edit(Edits),
}

#[derive(Clone)]
pub struct Change {
    pub name: Name,
    pub is_dir: bool,
    /// The node that the name stood for before it was removed or renamed. Watchers of that very file need it.
    pub node: Option<Arc<Node>>,
    pub action: Action,
}

impl Change {
    pub fn new(name: &Name, is_dir: bool, action: Action) -> Self {
        Self { name: name.clone(), is_dir, node: None, action }
    }

    /// The one or two names that it concerns.
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        let to = if let Action::Rename { to, .. } = &self.action { Some(to) } else { None };
        [&self.name].into_iter().chain(to)
    }
}

/// The change that the helper is repeating.
pub struct Pretence {
    pub change: Change,
    /// The names that the helper has not looked up yet, for which the kernel may have real entries.
    pub unseen_names: Vec<Name>,
    pub is_done: bool,
    /// Kept until the kernel has applied the attributes of a pretended `setattr`.
    pub refresh: Option<Refresh>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Change>,
    current: Option<Pretence>,
    /// How many changes have been added, and how many are done.
    added: u64,
    done: u64,
    /// A change has been taken from the queue, and is not done yet.
    is_busy: bool,
    paused_until: Option<Instant>,
}

pub struct Replayer {
    nodes: Arc<Nodes>,
    notifier: Arc<Notifier>,
    helper: Helper,
    /// The paths on which the sandbox has mounted something. A pretence there would detach it.
    mountpoints: Vec<Boundary>,
    /// This is locked before the notifier's queue and before any lock of a node.
    state: Mutex<State>,
    changed: Condvar,
}

impl Replayer {
    pub fn new(nodes: Arc<Nodes>, notifier: Arc<Notifier>, mountpoints: Vec<Boundary>) -> Self {
        let (state, changed) = Default::default();
        Self { nodes, notifier, helper: Helper::new(replay::JOB), mountpoints, state, changed }
    }

    pub fn start(self: &Arc<Self>, audience: Box<dyn Audience>) -> std::io::Result<()> {
        let replayer = self.clone();
        schedule::spawn("replay", move || replayer.serve(&*audience)).map(drop)
    }

    pub fn is_helper(&self, tid: u32) -> bool {
        self.helper.is(tid)
    }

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
    pub fn holds_mount(&self, path: &Boundary) -> bool {
        self.mountpoints.iter().any(|mountpoint| mountpoint.starts_with(path))
    }

    pub fn add(&self, change: Change) {
        let mut state = self.state.lock();
        let is_about_name = |old: &&mut Change| old.names().any(|name| name.is(&change.name.parent, &change.name.name));
        let latest = state.waiting.iter_mut().rev().take(MERGE_DEPTH).find(is_about_name);
        if let (Some(Change { action: Action::Edit(old), .. }), Action::Edit(new)) = (latest, &change.action) {
            old.written |= new.written;
            old.attributes |= new.attributes;
            old.closed |= new.closed;
        } else if state.waiting.len() < MOST_WAITING {
            state.added += 1;
            state.waiting.push_back(change);
            self.changed.notify_all();
        }
    }

    pub fn pretence(&self) -> Option<MappedMutexGuard<'_, Pretence>> {
        MutexGuard::try_map(self.state.lock(), |state| state.current.as_mut()).ok()
    }

    /// Waits until the changes that are queued have been repeated, unless there are many.
    pub fn flush(&self, context: Context) -> Step<()> {
        let mut state = self.state.lock();
        let added = state.added;
        if state.done < added && state.waiting.len() <= SHORT_QUEUE {
            context.allow_waiting()?;
            self.changed.wait_while_for(&mut state, |state| state.done < added, PATIENCE);
        }
        Ok(())
    }

    fn opens(&self, state: &State, node: NodeId) -> bool {
        state.current.as_ref().is_some_and(|Pretence { change, .. }| {
            matches!(change.action, Action::Edit(Edits { closed: true, .. }))
                && change.name.parent.directory().child(&change.name.name) == Some(node)
        })
    }

    /// Whether the helper may have the file open for writing, which makes an `execve` of it fail.
    pub fn is_opening(&self, node: NodeId) -> bool {
        self.opens(&self.state.lock(), node)
    }

    pub fn wait_until_closed(&self, node: NodeId) {
        self.changed.wait_while_for(&mut self.state.lock(), |state| self.opens(state, node), PATIENCE);
    }

    fn serve(&self, audience: &dyn Audience) {
        loop {
            let change = self.next();
            for visible in self.visible_parts(change, audience) {
                self.repeat(visible, audience);
            }
            let mut state = self.state.lock();
            state.done += 1;
            state.is_busy = false;
            self.changed.notify_all();
        }
    }

    /// Takes the first change whose directories the helper could lock.
    fn next(&self) -> Change {
        let mut state = self.state.lock();
        loop {
            self.changed.wait_while(&mut state, |state| state.waiting.is_empty());
            let is_ready = |change: &Change| !change.names().any(|name| self.notifier.is_parked(name.parent.id));
            if state.paused_until.is_none_or(|end| Instant::now() >= end)
                && let Some(change) = state.waiting.iter().position(is_ready).and_then(|at| state.waiting.remove(at))
            {
                state.is_busy = true;
                return change;
            }
            MutexGuard::unlocked(&mut state, || std::thread::sleep(PAUSE));
        }
    }

    /// What may be shown of a change. A rename that cannot be repeated becomes a removal and a creation.
    fn visible_parts(&self, change: Change, audience: &dyn Audience) -> Vec<Change> {
        let is_edit = matches!(change.action, Action::Edit(_));
        let is_visible = |name: &Name| {
            let path = self.nodes.path(name);
            path.bytes().len() < MOST_PATH_BYTES
                && (is_edit || !self.holds_mount(&path))
                && audience.may_see(&path, change.is_dir)
        };
        let Action::Rename { to, replaced } = &change.action else {
            return if is_visible(&change.name) { with_write_apart(change) } else { Vec::new() };
        };
        let (shows_old, shows_new) = (is_visible(&change.name), is_visible(to));
        // A rename between two directories that waits for an answer holds up every other such rename.
        let could_wait = change.name.parent.id != to.parent.id && self.notifier.is_any_parked();
        if shows_old && shows_new && !could_wait {
            return vec![change];
        }
        let mut parts = Vec::new();
        if shows_old {
            parts.push(Change::new(&change.name, change.is_dir, Action::Remove));
        }
        if shows_new {
            parts.extend(arrival(to, change.is_dir, replaced.clone()).into_iter().flat_map(with_write_apart));
        }
        parts
    }

    fn repeat(&self, mut change: Change, audience: &dyn Audience) {
        let Some(mount) = audience.mount() else { return };
        let inside = |name: &Name| name.path(&Boundary::root());
        let mut state = self.state.lock();
        // An `execve` enters its handle before it asks `is_opening`, so one of the two sees the other.
        let present = self.nodes.child(&change.name.parent, &change.name.name);
        if present.is_some_and(|node| node.has_handle(|handle| handle.is_executed)) {
            match &mut change.action {
                Action::Edit(edits) => edits.closed = false,
                // A pretended entry would make the running program's own path read as deleted.
                Action::Create | Action::Remove => {
                    change.action = Action::Edit(Edits { written: true, ..Edits::default() })
                }
                Action::Rename { .. } => {}
            }
        }
        let call = match &change.action {
            Action::Create => Call::Create,
            Action::Remove => Call::Remove,
            Action::Rename { to, .. } => Call::Rename { to: inside(to) },
            Action::Edit(edits) => Call::Edit(*edits),
        };
        let order = Order { path: inside(&change.name), is_dir: change.is_dir, call };
        let unseen_names = change.names().cloned().collect();
        state.current = Some(Pretence { change, unseen_names, is_done: false, refresh: None });
        drop(state);
        if let Err(error) = self.helper.call(&order, &[mount.as_fd()]) {
            tracing::debug!(path = ?order.path, %error, "a change could not be repeated");
        }
        self.state.lock().current = None;
        self.changed.notify_all();
    }
}

/// The file's refresh is held until the helper has repeated a write. Any further call in the same order
/// could wait for someone who waits for that refresh.
fn with_write_apart(change: Change) -> Vec<Change> {
    match change.action {
        Action::Edit(edits) if edits.written && (edits.attributes || edits.closed) => {
            let parts = [Edits { written: true, ..Edits::default() }, Edits { written: false, ..edits }];
            parts.map(|edits| Change::new(&change.name, change.is_dir, Action::Edit(edits))).into()
        }
        _ => vec![change],
    }
}

/// The changes that stand for a file's arrival by a rename from a place that the watchers cannot see.
pub fn arrival(name: &Name, is_dir: bool, replaced: Option<Arc<Node>>) -> Vec<Change> {
    let mut changes = Vec::new();
    if replaced.is_some() {
        changes.push(Change { node: replaced, ..Change::new(name, is_dir, Action::Remove) });
    }
    changes.push(Change::new(name, is_dir, Action::Create));
    if !is_dir {
        changes.push(Change::new(name, false, Action::Edit(Edits { written: true, closed: true, attributes: false })));
    }
    changes
}
