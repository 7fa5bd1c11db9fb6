//! Who is reading through a handle.
//!
//! A read through the cache gets hold of a page first, and looks at the file's size afterwards. If the size is
//! raised in between, it copies the zeros behind the old end of that page. So whoever lets the size rise must
//! first wait for the reads in progress, which are known by the requests that they begin with.

use std::sync::Arc;

use parking_lot::Mutex;

/// What a read asks the guard for.
#[derive(Clone, Copy)]
pub enum Wants {
    Attributes,
    Data,
}

#[derive(Default)]
struct State {
    /// The thread that may be in the middle of a read.
    thread: Option<u32>,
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
            state.thread = Some(tid);
        }
        Reading(self.clone(), wants)
    }

    pub fn waits_for_data(&self) -> bool {
        self.0.lock().unanswered[Wants::Data as usize] > 0
    }

    pub fn thread(&self) -> Option<u32> {
        self.0.lock().thread
    }

    /// Calls `wait` with the reading thread, and forgets the thread if that says that its read is over.
    /// A thread that only sleeps until it has a reply is not forgotten.
    pub fn wait_with(&self, wait: impl FnOnce(u32) -> bool) {
        let state = self.0.lock();
        let (Some(tid), requests, is_answered) = (state.thread, state.requests, state.unanswered == [0, 0]) else {
            return;
        };
        drop(state);
        if wait(tid) && is_answered {
            let mut state = self.0.lock();
            if state.requests == requests {
                state.thread = None;
            }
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

    #[test]
    fn a_thread_is_remembered_until_its_last_read_is_known_to_be_over() {
        let reader = Arc::new(Reader::default());
        let unanswered = reader.begin(7, Wants::Attributes);
        reader.wait_with(|_| true);
        drop(unanswered);
        reader.wait_with(|_| false);
        reader.wait_with(|tid| {
            drop(reader.begin(tid, Wants::Data));
            true
        });
        assert_eq!(reader.thread(), Some(7));
        reader.wait_with(|_| true);
        assert_eq!(reader.thread(), None);
    }
}
