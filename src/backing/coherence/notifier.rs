//! Tells the kernel to drop names.
//!
//! That takes the directory's lock, which a parked request may hold for minutes. Names therefore go through
//! threads of their own, one directory at a time, and more threads are started when those are stuck.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::kernel::Kernel;
use crate::backing::ids::NodeId;
use crate::sys::schedule;

const MOST_THREADS: usize = 64;
/// When no name has been sent for this long, another thread is started.
const STALL: Duration = Duration::from_millis(5);
/// Nobody waits for a directory whose lock has been held for this long.
const STUCK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum Notice {
    Drop(Arc<OsStr>),
    Expire(Arc<OsStr>),
}

/// The notices for one directory, and the ticket of the first of them.
struct Batch {
    ticket: u64,
    notices: Vec<Notice>,
}

#[derive(Default)]
struct Queue {
    /// The notices that opens wait for, and those that they do not, by directory.
    urgent: BTreeMap<u64, Batch>,
    background: BTreeMap<u64, Batch>,
    /// The directories that a thread is working on: the ticket of an urgent batch, and the time of its last step.
    busy: HashMap<u64, (Option<u64>, Instant)>,
    /// How many parked requests keep each directory locked in the kernel.
    parked: HashMap<u64, u32>,
    last_ticket: u64,
    threads: usize,
}

impl Queue {
    /// Gives a directory that can be worked on, and whether its notices are urgent.
    fn next(&self) -> Option<(u64, bool)> {
        let is_ready = |id: &&u64| !self.busy.contains_key(id) && !self.parked.contains_key(id);
        let urgent = self.urgent.keys().find(is_ready).map(|&id| (id, true));
        urgent.or_else(|| self.background.keys().find(is_ready).map(|&id| (id, false)))
    }

    /// Whether an urgent notice up to `ticket` has yet to be sent, and can be expected to go soon.
    fn owes(&self, ticket: u64) -> bool {
        let is_blocked = |id: &u64| {
            self.parked.contains_key(id) || self.busy.get(id).is_some_and(|(_, since)| since.elapsed() > STUCK)
        };
        let waiting = self.urgent.iter().map(|(id, batch)| (id, Some(batch.ticket)));
        let mut all = waiting.chain(self.busy.iter().map(|(id, (ticket, _))| (id, *ticket)));
        all.any(|(id, first)| first.is_some_and(|first| first <= ticket) && !is_blocked(id))
    }
}

#[derive(Default)]
pub struct Notifier {
    /// No other lock is taken, and nothing is sent, while this is held.
    queue: Mutex<Queue>,
    sent: Condvar,
    /// Spares an open the lock while nothing is owed.
    may_owe: AtomicBool,
}

impl Notifier {
    /// Queues a notice. [`Self::pump`] sends it.
    pub fn add(&self, directory: NodeId, notice: Notice, is_urgent: bool) {
        let queue = &mut *self.queue.lock();
        queue.last_ticket += 1;
        let batches = if is_urgent { &mut queue.urgent } else { &mut queue.background };
        let batch = batches.entry(directory.0).or_insert(Batch { ticket: queue.last_ticket, notices: Vec::new() });
        batch.notices.push(notice);
        self.may_owe.fetch_or(is_urgent, Ordering::SeqCst);
    }

    /// Notes that a request which keeps a directory locked starts or stops waiting for an answer.
    pub fn note_parked(&self, directory: NodeId, is_parked: bool) {
        let mut queue = self.queue.lock();
        let count = queue.parked.entry(directory.0).or_default();
        *count = count.saturating_add_signed(if is_parked { 1 } else { -1 });
        queue.parked.retain(|_, count| *count > 0);
        self.may_owe.store(queue.owes(u64::MAX), Ordering::SeqCst);
        self.sent.notify_all();
    }

    pub fn is_parked(&self, directory: NodeId) -> bool {
        self.queue.lock().parked.contains_key(&directory.0)
    }

    pub fn is_any_parked(&self) -> bool {
        !self.queue.lock().parked.is_empty()
    }

    pub fn has_notices_for(&self, directory: NodeId) -> bool {
        let queue = self.queue.lock();
        queue.urgent.contains_key(&directory.0) || queue.busy.contains_key(&directory.0)
    }

    pub fn may_owe(&self) -> bool {
        self.may_owe.load(Ordering::SeqCst)
    }

    /// Waits until the urgent notices that are queued by now have been sent, except in locked directories.
    pub fn flush(self: &Arc<Self>, kernel: &Arc<dyn Kernel>) {
        let ticket = self.queue.lock().last_ticket;
        loop {
            self.pump(kernel);
            let mut queue = self.queue.lock();
            if !queue.owes(ticket) || queue.threads == 0 && queue.next().is_none() {
                return;
            }
            self.sent.wait_while_for(&mut queue, |queue| queue.owes(ticket), STALL);
        }
    }

    /// Sees that the queue is being worked on, and says whether anything is left in it.
    pub fn pump(self: &Arc<Self>, kernel: &Arc<dyn Kernel>) -> bool {
        let mut queue = self.queue.lock();
        let is_stalled =
            queue.busy.len() == queue.threads && queue.busy.values().all(|(_, since)| since.elapsed() > STALL);
        if is_stalled && queue.threads < MOST_THREADS && queue.next().is_some() {
            let (notifier, kernel) = (self.clone(), kernel.clone());
            let started = schedule::spawn("notify", move || notifier.send_all(&*kernel));
            queue.threads += usize::from(started.is_ok());
        }
        !queue.urgent.is_empty() || !queue.background.is_empty()
    }

    fn send_all(&self, kernel: &dyn Kernel) {
        let mut queue = self.queue.lock();
        while let Some((directory, is_urgent)) = queue.next() {
            let batches = if is_urgent { &mut queue.urgent } else { &mut queue.background };
            let Some(Batch { ticket, notices }) = batches.remove(&directory) else { break };
            for notice in notices {
                queue.busy.insert(directory, (is_urgent.then_some(ticket), Instant::now()));
                drop(queue);
                match notice {
                    Notice::Expire(name) if kernel.can_expire() => kernel.expire_name(NodeId(directory), &name),
                    Notice::Expire(name) | Notice::Drop(name) => kernel.drop_name(NodeId(directory), &name),
                }
                queue = self.queue.lock();
            }
            queue.busy.remove(&directory);
            self.may_owe.store(queue.owes(u64::MAX), Ordering::SeqCst);
            self.sent.notify_all();
        }
        queue.threads -= 1;
    }
}
