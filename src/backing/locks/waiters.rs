//! The requests that wait for a lock. The host does not say when a lock is free, so one thread has them
//! try again at intervals.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::io::Errno;

use crate::backing::halt::Result;
use crate::backing::ids::RequestId;
use crate::sys::schedule;

/// The pause between two tries starts at the first of these, and doubles up to the second.
const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(5);

/// Makes a request try for its lock again or, given an error, ends the request with that.
pub type ResumeWaiter = Box<dyn FnOnce(Result<()>) + Send>;

#[derive(Default)]
struct WaitQueue {
    waiting: Vec<(RequestId, ResumeWaiter)>,
    has_thread: bool,
    /// A lock was given up inside since the last try.
    was_unlocked: bool,
}

/// The waiting requests. Their thread is started when the first one has to wait.
#[derive(Default)]
pub struct Waiters {
    /// No other lock is taken, and no request resumed, while this is held.
    queue: Mutex<WaitQueue>,
    changed: Condvar,
}

impl Waiters {
    /// Adds a waiting request. `resume` is called exactly once.
    pub fn add(self: &Arc<Self>, request: RequestId, resume: ResumeWaiter) {
        let mut queue = self.queue.lock();
        if !queue.has_thread {
            let waiters = self.clone();
            if schedule::spawn("locks", move || waiters.serve()).is_err() {
                drop(queue);
                return resume(Err(Errno::NOLCK));
            }
            queue.has_thread = true;
        }
        if queue.waiting.is_empty() {
            self.changed.notify_one();
        }
        queue.waiting.push((request, resume));
    }

    /// Has the waiting requests try again at once.
    pub fn note_unlock(&self) {
        let mut queue = self.queue.lock();
        queue.was_unlocked = true;
        if !queue.waiting.is_empty() {
            self.changed.notify_one();
        }
    }

    /// Ends a wait with `EINTR`. Says whether there was one.
    pub fn interrupt(&self, request: RequestId) -> bool {
        let found = self.queue.lock().waiting.extract_if(.., |(id, _)| *id == request).next();
        let Some((_, resume)) = found else { return false };
        resume(Err(Errno::INTR));
        true
    }

    fn serve(&self) {
        let mut pause = SHORTEST_PAUSE;
        loop {
            let mut queue = self.queue.lock();
            while queue.waiting.is_empty() {
                self.changed.wait(&mut queue);
                pause = SHORTEST_PAUSE;
            }
            self.changed.wait_while_for(&mut queue, |queue| !queue.was_unlocked, pause);
            pause = LONGEST_PAUSE.min(2 * pause);
            queue.was_unlocked = false;
            let waiting = std::mem::take(&mut queue.waiting);
            drop(queue);
            for (_, resume) in waiting {
                resume(Ok(()));
            }
        }
    }
}
