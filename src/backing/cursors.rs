//! The directories that threads are listing, where the kernel opens directories without asking.
//!
//! A listing goes on through the descriptor with which it began, since some filesystems number their entries anew for
//! each. Nobody reports the close, so a cursor ends when it has not been used for a while.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::handle::Handle;
use super::ids::NodeId;
use crate::access::Boundary;

const MOST_CURSORS: usize = 64;
/// How long a cursor outlasts the end of its listing, and how long it waits for the rest to be read.
const AFTER_THE_END: Duration = Duration::from_secs(2);
const BEFORE_THE_END: Duration = Duration::from_secs(60);

pub struct Cursor {
    pub tid: u32,
    pub handle: Arc<Handle>,
    /// The path under which the listing was judged, and the edition of the rules that judged it.
    pub path: Boundary,
    pub edition: u32,
    /// Nothing about the directory itself stands against the kernel's keeping the listing.
    pub may_be_kept: bool,
}

#[derive(Default)]
pub struct Cursors {
    /// Each with the time at which it ends, the latest used last. No other lock is taken while this is held.
    open: Mutex<VecDeque<(Cursor, Instant)>>,
    has_any: Condvar,
}

impl Cursors {
    pub fn take(&self, directory: NodeId, tid: u32) -> Option<Cursor> {
        let mut open = self.open.lock();
        let at = open.iter().rposition(|(cursor, _)| (cursor.handle.node, cursor.tid) == (directory, tid))?;
        open.remove(at).map(|(cursor, _)| cursor)
    }

    /// Gives the cursor that has had to make room, if any. That is a finished one if possible.
    pub fn put(&self, cursor: Cursor, is_at_end: bool) -> Option<Cursor> {
        let mut open = self.open.lock();
        open.push_back((cursor, Instant::now() + if is_at_end { AFTER_THE_END } else { BEFORE_THE_END }));
        self.has_any.notify_one();
        let first_to_end = (0..open.len()).min_by_key(|&at| open[at].1).filter(|_| open.len() > MOST_CURSORS)?;
        open.remove(first_to_end).map(|(cursor, _)| cursor)
    }

    /// Waits for some cursors to end, and gives them.
    pub fn ended(&self) -> Vec<Cursor> {
        self.has_any.wait_while(&mut self.open.lock(), |open| open.is_empty());
        std::thread::sleep(AFTER_THE_END / 4);
        let (mut open, now) = (self.open.lock(), Instant::now());
        let (ended, left) = open.drain(..).partition(|(_, end)| *end <= now);
        *open = left;
        ended.into_iter().map(|(cursor, _)| cursor).collect()
    }
}
