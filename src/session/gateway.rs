//! The open questions, and the requests that wait for each. [`Gateway`] is a state machine: it reads no disk, and is
//! told the time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::need::ApprovalRequest;
use super::question::Question;

/// The most requests that may wait at once.
pub const MAX_WAITING: usize = 4096;

/// A parked request. `R` is whatever continues it.
pub struct Waiter<R> {
    /// The kernel's number for the request.
    pub id: u64,
    pub request: Arc<ApprovalRequest>,
    pub resume: R,
    /// Whether the calling thread has got a signal.
    pub is_interrupted: bool,
}

/// A question, with at least one request that waits for it.
struct OpenQuestion<R> {
    question: Question,
    /// The request that the question describes, which may have left meanwhile.
    request: Arc<ApprovalRequest>,
    deadline: Instant,
    waiters: Vec<Waiter<R>>,
}

/// What becomes of a request that is to be parked.
pub enum ParkOutcome<R> {
    /// The request has raised a new question.
    Asked,
    /// The request waits for a question that was open already.
    Joined,
    /// Too many requests are waiting, so this one is handed back.
    TooMany(Waiter<R>),
}

/// The open questions, by id.
pub struct Gateway<R> {
    open: BTreeMap<u64, OpenQuestion<R>>,
    last_id: u64,
}

impl<R> Gateway<R> {
    pub fn new() -> Self {
        Self { open: BTreeMap::new(), last_id: 0 }
    }

    /// The ids of the open questions, oldest first.
    pub fn ids(&self) -> Vec<u64> {
        self.open.keys().copied().collect()
    }

    /// An open question, and the request that it describes.
    pub fn get(&self, id: u64) -> Option<(&Question, &Arc<ApprovalRequest>)> {
        self.open.get(&id).map(|open| (&open.question, &open.request))
    }

    pub fn waiters(&self) -> impl Iterator<Item = &Waiter<R>> {
        self.open.values().flat_map(|open| &open.waiters)
    }

    /// Adds a waiter to an open question that can stand for its request, or else opens `question` for it.
    pub fn park(&mut self, waiter: Waiter<R>, question: Question, deadline: Instant) -> ParkOutcome<R> {
        if self.open.values().map(|open| open.waiters.len()).sum::<usize>() >= MAX_WAITING {
            return ParkOutcome::TooMany(waiter);
        }
        if let Some(open) = self.open.values_mut().find(|open| open.request.can_share_question_with(&waiter.request)) {
            open.waiters.push(waiter);
            return ParkOutcome::Joined;
        }
        self.last_id += 1;
        let question = Question { id: self.last_id, ..question };
        let request = waiter.request.clone();
        self.open.insert(self.last_id, OpenQuestion { question, request, deadline, waiters: vec![waiter] });
        ParkOutcome::Asked
    }

    /// Marks the request `id` as interrupted. Returns whether that request is parked here.
    pub fn interrupt(&mut self, id: u64) -> bool {
        let mut waiters = self.open.values_mut().flat_map(|open| &mut open.waiters);
        let Some(waiter) = waiters.find(|waiter| waiter.id == id) else { return false };
        waiter.is_interrupted = true;
        true
    }

    /// Removes a question and returns its waiters. There are none if the question was not open.
    pub fn close(&mut self, id: u64) -> Vec<Waiter<R>> {
        self.open.remove(&id).map(|open| open.waiters).unwrap_or_default()
    }

    /// Removes the questions whose time is up, and returns their waiters.
    pub fn expire(&mut self, now: Instant) -> Vec<Waiter<R>> {
        self.open.extract_if(.., |_, open| open.deadline <= now).flat_map(|(_, open)| open.waiters).collect()
    }

    /// Removes and returns the chosen waiters. A question that is left with no waiter is removed too.
    pub fn release(&mut self, is_chosen: impl Fn(&Waiter<R>) -> bool) -> Vec<Waiter<R>> {
        let mut released = Vec::new();
        self.open.retain(|_, open| {
            released.extend(open.waiters.extract_if(.., |waiter| is_chosen(waiter)));
            !open.waiters.is_empty()
        });
        released
    }
}
