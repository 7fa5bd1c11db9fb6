//! Closes that have been put off. No caller waits for a close, so it can be done while the next caller wakes up,
//! instead of delaying that caller's request.

use std::sync::Arc;

use fuser::ReplyEmpty;
use parking_lot::Mutex;

use crate::backing::ops::files;
use crate::backing::{Backing, HandleId};

/// Once this many closes wait, they go before any other request.
const MAX_DEFERRED: usize = 4;

/// A `RELEASE` or `RELEASEDIR` that has not been performed yet.
pub struct DeferredClose {
    pub handle: HandleId,
    pub reply: ReplyEmpty,
}

/// The closes that wait. Only a worker that serves alone defers any, so the lock is not contended.
pub struct DeferredCloses {
    backing: Arc<Backing>,
    /// No other lock is taken while this one is held.
    waiting: Mutex<Vec<DeferredClose>>,
}

impl DeferredCloses {
    pub fn new(backing: Arc<Backing>) -> Self {
        Self { backing, waiting: Mutex::default() }
    }

    pub fn perform(&self, DeferredClose { handle, reply }: DeferredClose) {
        files::release(&self.backing, handle);
        reply.ok();
    }

    /// Puts a close off. Gives true if there is room for more.
    pub fn defer(&self, close: DeferredClose) -> bool {
        let mut waiting = self.waiting.lock();
        waiting.push(close);
        waiting.len() < MAX_DEFERRED
    }

    pub fn perform_all(&self) {
        let closes = std::mem::take(&mut *self.waiting.lock());
        for close in closes {
            self.perform(close);
        }
    }
}
