//! Closes that have been put off. No caller waits for one, so it can be done while the next wakes up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fuser::ReplyEmpty;
use parking_lot::Mutex;

use crate::backing::ops::files;
use crate::backing::{Backing, HandleId};

/// After this many, the closes go first whatever else waits.
const MOST_LEFT: usize = 4;

pub struct Close {
    pub handle: HandleId,
    pub reply: ReplyEmpty,
}

/// Only a worker that serves alone leaves any here, so nobody waits for the lock.
pub struct Closes {
    backing: Arc<Backing>,
    left: Mutex<Vec<Close>>,
    any: AtomicBool,
}

impl Closes {
    pub fn new(backing: Arc<Backing>) -> Self {
        Self { backing, left: Mutex::default(), any: false.into() }
    }

    pub fn perform(&self, Close { handle, reply }: Close) {
        files::release(&self.backing, handle);
        reply.ok();
    }

    /// Says whether there is room for more.
    pub fn leave(&self, close: Close) -> bool {
        let mut left = self.left.lock();
        left.push(close);
        self.any.store(true, Ordering::SeqCst);
        left.len() < MOST_LEFT
    }

    pub fn catch_up(&self) {
        while self.any.load(Ordering::SeqCst) {
            let mut left = self.left.lock();
            let close = left.pop();
            self.any.store(!left.is_empty(), Ordering::SeqCst);
            drop(left);
            close.into_iter().for_each(|close| self.perform(close));
        }
    }
}
