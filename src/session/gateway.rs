//! The open questions, and who waits for each. This is a state machine: it reads no disk, and is told the time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::need::Request;
use super::question::Question;

/// The most requests that may wait at once.
pub const MOST_WAITING: usize = 4096;

/// A parked request. `R` is whatever continues it.
pub struct Waiter<R> {
    /// The kernel's number for the request.
    pub id: u64,
    pub request: Arc<Request>,
    pub resume: R,
    /// Its thread has got a signal.
    pub is_interrupted: bool,
}

struct Open<R> {
    question: Question,
    /// The request that the question describes, which may have left meanwhile.
    request: Arc<Request>,
    deadline: Instant,
    waiters: Vec<Waiter<R>>,
}

/// What becomes of a request that is to be parked.
pub enum Parked<R> {
    /// It has raised a new question.
    Asked,
    /// It waits for a question that was open already.
    Joined,
    TooMany(Waiter<R>),
}

pub struct Gateway<R> {
    open: BTreeMap<u64, Open<R>>,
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

    pub fn get(&self, id: u64) -> Option<(&Question, &Arc<Request>)> {
        self.open.get(&id).map(|open| (&open.question, &open.request))
    }

    pub fn waiters(&self) -> impl Iterator<Item = &Waiter<R>> {
        self.open.values().flat_map(|open| &open.waiters)
    }

    pub fn park(&mut self, waiter: Waiter<R>, question: Question, deadline: Instant) -> Parked<R> {
        if self.open.values().map(|open| open.waiters.len()).sum::<usize>() >= MOST_WAITING {
            return Parked::TooMany(waiter);
        }
        if let Some(open) = self.open.values_mut().find(|open| open.request.is_like(&waiter.request)) {
            open.waiters.push(waiter);
            return Parked::Joined;
        }
        self.last_id += 1;
        let (question, request) = (Question { id: self.last_id, ..question }, waiter.request.clone());
        self.open.insert(self.last_id, Open { question, request, deadline, waiters: vec![waiter] });
        Parked::Asked
    }

    /// Says whether the request is parked here.
    pub fn interrupt(&mut self, id: u64) -> bool {
        let found = self.open.values_mut().flat_map(|open| &mut open.waiters).find(|waiter| waiter.id == id);
        found.map(|waiter| waiter.is_interrupted = true).is_some()
    }

    /// Takes out one question. It has no waiters if it was not open.
    pub fn close(&mut self, id: u64) -> Vec<Waiter<R>> {
        self.open.remove(&id).map(|open| open.waiters).unwrap_or_default()
    }

    /// Takes out the questions whose time is up.
    pub fn expire(&mut self, now: Instant) -> Vec<Waiter<R>> {
        self.open.extract_if(.., |_, open| open.deadline <= now).flat_map(|(_, open)| open.waiters).collect()
    }

    /// Takes out some waiters, and the questions that are left with none.
    pub fn release(&mut self, is_chosen: impl Fn(&Waiter<R>) -> bool) -> Vec<Waiter<R>> {
        let mut released = Vec::new();
        self.open.retain(|_, open| {
            released.extend(open.waiters.extract_if(.., |waiter| is_chosen(waiter)));
            !open.waiters.is_empty()
        });
        released
    }
}
