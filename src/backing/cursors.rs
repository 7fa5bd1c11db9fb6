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
use crate::access::RealPath;

const MAX_CURSORS: usize = 64;
/// How long a cursor lasts once its listing has been read to the end.
const FINISHED_LIFETIME: Duration = Duration::from_secs(2);
/// How long a cursor waits for the rest of its listing to be read.
const UNFINISHED_LIFETIME: Duration = Duration::from_secs(60);

/// One thread's listing of one directory.
pub struct Cursor {
    pub tid: u32,
    pub handle: Arc<Handle>,
    /// The path under which the listing was judged, and the edition of the rules that judged it.
    pub path: RealPath,
    pub edition: u32,
    /// The kernel may keep the listing, as far as that depends on the directory itself and not on the rules.
    pub may_be_kept: bool,
}

struct IdleCursor {
    cursor: Cursor,
    expires: Instant,
}

/// The cursors that are waiting for their next request.
#[derive(Default)]
pub struct Cursors {
    /// The cursor that was used last is at the back. No other lock is taken while this is held.
    idle: Mutex<VecDeque<IdleCursor>>,
    has_any: Condvar,
}

impl Cursors {
    /// Takes out the cursor with which thread `tid` has last listed `directory`.
    pub fn take(&self, directory: NodeId, tid: u32) -> Option<Cursor> {
        let mut idle = self.idle.lock();
        let index =
            idle.iter().rposition(|IdleCursor { cursor, .. }| cursor.handle.node == directory && cursor.tid == tid)?;
        Some(idle.remove(index)?.cursor)
    }

    /// Stores a cursor. If there are too many then, this evicts and gives the one that would expire first, which is a
    /// finished one if possible.
    pub fn put(&self, cursor: Cursor, is_at_end: bool) -> Option<Cursor> {
        let lifetime = if is_at_end { FINISHED_LIFETIME } else { UNFINISHED_LIFETIME };
        let mut idle = self.idle.lock();
        idle.push_back(IdleCursor { cursor, expires: Instant::now() + lifetime });
        self.has_any.notify_one();
        if idle.len() <= MAX_CURSORS {
            return None;
        }
        let first_to_expire = (0..idle.len()).min_by_key(|&index| idle[index].expires)?;
        Some(idle.remove(first_to_expire)?.cursor)
    }

    /// Waits until there is a cursor, and a moment longer. Takes out those that have expired by then, which may be
    /// none.
    pub fn wait_for_expired(&self) -> Vec<Cursor> {
        self.has_any.wait_while(&mut self.idle.lock(), |idle| idle.is_empty());
        std::thread::sleep(FINISHED_LIFETIME / 4);
        let mut idle = self.idle.lock();
        let now = Instant::now();
        let (expired, left) = idle.drain(..).partition(|entry| entry.expires <= now);
        *idle = left;
        expired.into_iter().map(|entry| entry.cursor).collect()
    }
}
