//! Who is reading through a handle.
//!
//! A read through the cache gets hold of a page first, and looks at the file's size afterwards. If the size is
//! raised in between, it copies the zeros behind the old end of that page. So whoever lets the size rise must
//! first wait for the reads in progress, which are known by the requests that they begin with.

use std::sync::Arc;

use parking_lot::Mutex;

/// How many of the threads that share a handle are remembered. The most recent ones stay.
const MOST_THREADS: usize = 32;

/// What a read asks the guard for.
#[derive(Clone, Copy)]
pub enum Wants {
    Attributes,
    Data,
}

/// A thread that may be in the middle of a read.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub tid: u32,
    /// The number of its last request.
    request: u64,
    /// It may be sleeping only until it has a reply.
    awaits_reply: bool,
}

#[derive(Default)]
struct State {
    /// Each thread's id, and the number of its last request.
    threads: Vec<(u32, u64)>,
    requests: u64,
    /// How many requests have no reply yet, for each of [`Wants`].
    unanswered: [u32; 2],
}

/// No other lock is taken under this one.
#[derive(Default)]
pub struct Reader(Mutex<State>);

/// One request of a reader. It must be kept until the reply has been sent.
pub struct Reading(Arc<Reader>, Wants);

impl Reader {
    pub fn begin(self: &Arc<Self>, tid: u32, wants: Wants) -> Reading {
        let mut state = self.0.lock();
        state.requests += 1;
        state.unanswered[wants as usize] += 1;
        if tid != 0 {
            let request = state.requests;
            state.threads.retain(|&(other, _)| other != tid);
            if state.threads.len() == MOST_THREADS {
                state.threads.remove(0);
            }
            state.threads.push((tid, request));
        }
        Reading(self.clone(), wants)
    }

    pub fn waits_for_data(&self) -> bool {
        self.0.lock().unanswered[Wants::Data as usize] > 0
    }

    pub fn has_thread_besides(&self, tid: u32) -> bool {
        self.0.lock().threads.iter().any(|&(other, _)| other != tid)
    }

    pub fn threads(&self) -> Vec<Sighting> {
        let state = self.0.lock();
        let awaits_reply = state.unanswered != [0, 0];
        state.threads.iter().map(|&(tid, request)| Sighting { tid, request, awaits_reply }).collect()
    }

    /// Forgets a thread that has been found outside a read, unless it has begun another since it was seen.
    pub fn forget(&self, seen: Sighting) {
        if !seen.awaits_reply {
            self.0.lock().threads.retain(|&thread| thread != (seen.tid, seen.request));
        }
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.0.0.lock().unanswered[self.1 as usize] -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tids(reader: &Reader) -> Vec<u32> {
        reader.threads().iter().map(|seen| seen.tid).collect()
    }

    #[test]
    fn a_thread_is_remembered_until_its_last_read_is_known_to_be_over() {
        let reader = Arc::new(Reader::default());
        let unanswered = reader.begin(7, Wants::Attributes);
        reader.forget(reader.threads()[0]);
        drop(unanswered);
        let seen = reader.threads()[0];
        drop(reader.begin(7, Wants::Data));
        reader.forget(seen);
        assert_eq!(tids(&reader), [7]);
        reader.forget(reader.threads()[0]);
        assert!(reader.threads().is_empty());
    }

    #[test]
    fn the_most_recent_threads_of_a_shared_handle_are_remembered() {
        let reader = Arc::new(Reader::default());
        for tid in (1..=MOST_THREADS as u32).chain([1, 100]) {
            drop(reader.begin(tid, Wants::Data));
        }
        assert_eq!(tids(&reader), (3..=MOST_THREADS as u32).chain([1, 100]).collect::<Vec<_>>());
    }
}
