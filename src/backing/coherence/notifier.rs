//! Tells the kernel to drop or expire names.
//!
//! Such a notification takes the directory's lock, which a parked request may hold for minutes. Notifications therefore
//! go through threads of their own, each working on one directory at a time, and more threads are started when those
//! are stuck.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::kernel::Kernel;
use crate::backing::ids::NodeId;
use crate::sys::schedule;

const MAX_THREADS: usize = 64;
/// When no notification has been sent for this long, another thread is started.
const STALLED_AFTER: Duration = Duration::from_millis(5);
/// Nobody waits for a directory whose lock has been held for this long.
const STUCK_AFTER: Duration = Duration::from_secs(1);

/// What to do with a name. See [`Kernel::drop_name`] and [`Kernel::expire_name`].
#[derive(Clone)]
pub enum Notification {
    Drop(Arc<OsStr>),
    Expire(Arc<OsStr>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    /// Opens and locks wait until the notification has been sent.
    Urgent,
    /// Nobody waits for the notification.
    Background,
}

/// The queued notifications of one priority for one directory.
struct Batch {
    /// The sequence number of the first of them.
    sequence: u64,
    notifications: Vec<Notification>,
}

/// A batch that a thread is sending.
struct Sending {
    /// The batch's sequence number, if it is urgent.
    urgent_sequence: Option<u64>,
    /// When the thread began to send the notification at hand.
    since: Instant,
}

/// Each map in this is keyed by a directory's node id.
#[derive(Default)]
struct State {
    urgent: BTreeMap<u64, Batch>,
    background: BTreeMap<u64, Batch>,
    sending: HashMap<u64, Sending>,
    /// How many parked requests keep each directory locked in the kernel.
    parked: HashMap<u64, u32>,
    /// The sequence number of the notification that was queued last.
    last_sequence: u64,
    threads: usize,
}

impl State {
    fn batches(&mut self, priority: Priority) -> &mut BTreeMap<u64, Batch> {
        match priority {
            Priority::Urgent => &mut self.urgent,
            Priority::Background => &mut self.background,
        }
    }

    /// A directory with a batch that can be sent now, and the priority of that batch. Urgent ones come first.
    fn next_ready(&self) -> Option<(u64, Priority)> {
        let is_ready = |directory: &&u64| !self.sending.contains_key(directory) && !self.parked.contains_key(directory);
        if let Some(&directory) = self.urgent.keys().find(is_ready) {
            return Some((directory, Priority::Urgent));
        }
        let &directory = self.background.keys().find(is_ready)?;
        Some((directory, Priority::Background))
    }

    /// Whether the directory is locked in the kernel, and may stay so for long.
    fn is_blocked(&self, directory: &u64) -> bool {
        self.parked.contains_key(directory)
            || self.sending.get(directory).is_some_and(|sending| sending.since.elapsed() > STUCK_AFTER)
    }

    /// Whether an urgent notification with a sequence number up to `last` has yet to be sent, and can be expected to go
    /// soon.
    fn has_urgent_up_to(&self, last: u64) -> bool {
        let queued = self.urgent.iter().map(|(directory, batch)| (directory, batch.sequence));
        let begun = self.sending.iter().filter_map(|(directory, sending)| Some((directory, sending.urgent_sequence?)));
        queued.chain(begun).any(|(directory, first)| first <= last && !self.is_blocked(directory))
    }

    fn has_urgent(&self) -> bool {
        self.has_urgent_up_to(u64::MAX)
    }

    /// Whether no thread is getting anywhere, which is also so if there is none.
    fn is_stalled(&self) -> bool {
        self.sending.len() == self.threads
            && self.sending.values().all(|sending| sending.since.elapsed() > STALLED_AFTER)
    }
}

/// The queue of notifications about names, and the threads that send them.
#[derive(Default)]
pub struct Notifier {
    /// No other lock is taken, and nothing is sent, while this is held.
    state: Mutex<State>,
    sent: Condvar,
    /// False while there is no urgent notification to wait for. Reading this spares each open the lock.
    may_have_urgent: AtomicBool,
}

impl Notifier {
    /// Queues a notification. [`Self::ensure_sending`] has it sent.
    pub fn add(&self, directory: NodeId, notification: Notification, priority: Priority) {
        let mut state = self.state.lock();
        state.last_sequence += 1;
        let sequence = state.last_sequence;
        let batch = state.batches(priority).entry(directory.0).or_insert(Batch { sequence, notifications: Vec::new() });
        batch.notifications.push(notification);
        self.may_have_urgent.fetch_or(priority == Priority::Urgent, Ordering::SeqCst);
    }

    /// Notes that a request which keeps a directory locked starts or stops waiting for an answer.
    pub fn note_parked(&self, directory: NodeId, is_parked: bool) {
        let mut state = self.state.lock();
        let count = state.parked.entry(directory.0).or_default();
        *count = if is_parked { count.saturating_add(1) } else { count.saturating_sub(1) };
        state.parked.retain(|_, count| *count > 0);
        self.may_have_urgent.store(state.has_urgent(), Ordering::SeqCst);
        self.sent.notify_all();
    }

    /// Whether a parked request keeps the directory locked.
    pub fn is_parked(&self, directory: NodeId) -> bool {
        self.state.lock().parked.contains_key(&directory.0)
    }

    pub fn is_any_parked(&self) -> bool {
        !self.state.lock().parked.is_empty()
    }

    /// Whether the directory has an urgent notification queued, or any that is being sent.
    pub fn has_pending_for(&self, directory: NodeId) -> bool {
        let state = self.state.lock();
        state.urgent.contains_key(&directory.0) || state.sending.contains_key(&directory.0)
    }

    /// Whether [`Self::flush`] may have anything to wait for.
    pub fn may_have_urgent(&self) -> bool {
        self.may_have_urgent.load(Ordering::SeqCst)
    }

    /// Waits until the urgent notifications that are queued by now have been sent, except in locked directories.
    pub fn flush(self: &Arc<Self>, kernel: &Arc<dyn Kernel>) {
        let last = self.state.lock().last_sequence;
        loop {
            self.ensure_sending(kernel);
            let mut state = self.state.lock();
            if !state.has_urgent_up_to(last) || (state.threads == 0 && state.next_ready().is_none()) {
                return;
            }
            self.sent.wait_while_for(&mut state, |state| state.has_urgent_up_to(last), STALLED_AFTER);
        }
    }

    /// Starts a thread if a batch is ready and no thread is getting anywhere. Says whether anything is still queued.
    pub fn ensure_sending(self: &Arc<Self>, kernel: &Arc<dyn Kernel>) -> bool {
        let mut state = self.state.lock();
        if state.is_stalled() && state.threads < MAX_THREADS && state.next_ready().is_some() {
            let notifier = self.clone();
            let kernel = kernel.clone();
            let started = schedule::spawn("notify", move || notifier.send_all(&*kernel));
            if started.is_ok() {
                state.threads += 1;
            }
        }
        !state.urgent.is_empty() || !state.background.is_empty()
    }

    /// The work of one thread, which ends when no batch is ready.
    fn send_all(&self, kernel: &dyn Kernel) {
        let mut state = self.state.lock();
        while let Some((directory, priority)) = state.next_ready() {
            let Some(Batch { sequence, notifications }) = state.batches(priority).remove(&directory) else { break };
            let urgent_sequence = (priority == Priority::Urgent).then_some(sequence);
            for notification in notifications {
                state.sending.insert(directory, Sending { urgent_sequence, since: Instant::now() });
                drop(state);
                match notification {
                    Notification::Expire(name) if kernel.can_expire() => kernel.expire_name(NodeId(directory), &name),
                    Notification::Expire(name) | Notification::Drop(name) => kernel.drop_name(NodeId(directory), &name),
                }
                state = self.state.lock();
            }
            state.sending.remove(&directory);
            self.may_have_urgent.store(state.has_urgent(), Ordering::SeqCst);
            self.sent.notify_all();
        }
        state.threads -= 1;
    }
}
