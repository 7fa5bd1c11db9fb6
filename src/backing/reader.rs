//! Tracks which threads are reading through a handle.
//!
//! A read through the cache gets hold of a page first, and looks at the file's size afterwards. If the size is raised
//! in between, the read copies the zeros behind the old end of that page. So whoever lets the size rise must first wait
//! for the reads in progress, which are known by the requests that they begin with.

use std::sync::Arc;

use parking_lot::Mutex;

/// How many of the threads that share a handle are remembered. The most recent ones stay.
const MAX_THREADS: usize = 32;

/// What a read asks the guard for.
#[derive(Clone, Copy)]
pub enum ReadRequestKind {
    Attributes,
    Data,
}

/// A thread that may be in the middle of a read.
#[derive(Clone, Copy)]
pub struct ReadingThread {
    pub tid: u32,
    /// The number of the thread's last request.
    request: u64,
    /// A request through the handle had no reply yet, so the thread may be sleeping only until it has one.
    awaits_reply: bool,
}

/// A thread's last request through the handle.
#[derive(PartialEq, Eq)]
struct LastRequest {
    tid: u32,
    number: u64,
}

#[derive(Default)]
struct State {
    /// One entry for each thread, with the most recent last.
    threads: Vec<LastRequest>,
    /// Counts the requests, which gives each its number.
    requests: u64,
    /// How many requests have no reply yet, indexed by [`ReadRequestKind`].
    unanswered: [u32; 2],
}

/// The threads that read through one handle. The lock may be taken under a node's, and no other is taken while it is
/// held.
#[derive(Default)]
pub struct ReadTracker(Mutex<State>);

/// A request of a read that has no reply yet. The value must be kept until the reply has been sent.
pub struct PendingRead {
    tracker: Arc<ReadTracker>,
    kind: ReadRequestKind,
}

impl ReadTracker {
    /// Notes a request by thread `tid`. The kernel gives 0 for a request that is no thread's.
    pub fn begin(self: &Arc<Self>, tid: u32, kind: ReadRequestKind) -> PendingRead {
        let mut state = self.0.lock();
        state.requests += 1;
        state.unanswered[kind as usize] += 1;
        if tid != 0 {
            let number = state.requests;
            state.threads.retain(|last| last.tid != tid);
            if state.threads.len() == MAX_THREADS {
                state.threads.remove(0);
            }
            state.threads.push(LastRequest { tid, number });
        }
        PendingRead { tracker: self.clone(), kind }
    }

    /// Whether a request for data has no reply yet.
    pub fn waits_for_data(&self) -> bool {
        self.0.lock().unanswered[ReadRequestKind::Data as usize] > 0
    }

    pub fn has_thread_besides(&self, tid: u32) -> bool {
        self.0.lock().threads.iter().any(|last| last.tid != tid)
    }

    /// The threads that may be in the middle of a read now.
    pub fn threads(&self) -> Vec<ReadingThread> {
        let state = self.0.lock();
        let awaits_reply = state.unanswered != [0, 0];
        state.threads.iter().map(|last| ReadingThread { tid: last.tid, request: last.number, awaits_reply }).collect()
    }

    /// Forgets a thread that has been found outside a read. The thread stays if it may only have been waiting for a
    /// reply, or has begun another read since [`Self::threads`] gave it.
    pub fn forget(&self, seen: ReadingThread) {
        if !seen.awaits_reply {
            let finished = LastRequest { tid: seen.tid, number: seen.request };
            self.0.lock().threads.retain(|last| *last != finished);
        }
    }
}

impl Drop for PendingRead {
    fn drop(&mut self) {
        self.tracker.0.lock().unanswered[self.kind as usize] -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tids(reader: &ReadTracker) -> Vec<u32> {
        reader.threads().iter().map(|seen| seen.tid).collect()
    }

    #[test]
    fn a_thread_is_remembered_until_its_last_read_is_known_to_be_over() {
        let reader = Arc::new(ReadTracker::default());
        let unanswered = reader.begin(7, ReadRequestKind::Attributes);
        reader.forget(reader.threads()[0]);
        drop(unanswered);
        let seen = reader.threads()[0];
        drop(reader.begin(7, ReadRequestKind::Data));
        reader.forget(seen);
        assert_eq!(tids(&reader), [7]);
        reader.forget(reader.threads()[0]);
        assert!(reader.threads().is_empty());
    }

    #[test]
    fn the_most_recent_threads_of_a_shared_handle_are_remembered() {
        let reader = Arc::new(ReadTracker::default());
        for tid in (1..=MAX_THREADS as u32).chain([1, 100]) {
            drop(reader.begin(tid, ReadRequestKind::Data));
        }
        assert_eq!(tids(&reader), (3..=MAX_THREADS as u32).chain([1, 100]).collect::<Vec<_>>());
    }
}
