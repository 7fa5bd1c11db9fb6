//! Work that no caller waits for, and that can be done while the next caller wakes up.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fuser::ReplyEmpty;
use parking_lot::Mutex;

use crate::backing::Backing;

/// After this many, the chores go first whatever else waits.
const MOST_CHORES: usize = 4;

pub enum Chore {
    Release {
        handle: u64,
        reply: ReplyEmpty,
    },
    /// Forgetting a removed file is what frees it on the host.
    Forget {
        node: u64,
        lookups: u64,
    },
}

/// Only a worker that serves alone leaves chores here, so nobody waits for the lock.
pub struct Chores {
    backing: Arc<Backing>,
    left: Mutex<Vec<Chore>>,
    count: AtomicUsize,
}

impl Chores {
    pub fn new(backing: Arc<Backing>) -> Self {
        Self { backing, left: Mutex::default(), count: 0.into() }
    }

    pub fn perform(&self, chore: Chore) {
        match chore {
            Chore::Release { handle, reply } => {
                self.backing.release(handle);
                reply.ok();
            }
            Chore::Forget { node, lookups } => self.backing.forget(node, lookups),
        }
    }

    /// Says whether there is room for more.
    pub fn leave(&self, chore: Chore) -> bool {
        let mut left = self.left.lock();
        left.push(chore);
        self.count.store(left.len(), Ordering::SeqCst);
        left.len() < MOST_CHORES
    }

    pub fn catch_up(&self) {
        while self.count.load(Ordering::SeqCst) > 0 {
            let mut left = self.left.lock();
            let chore = left.pop();
            self.count.store(left.len(), Ordering::SeqCst);
            drop(left);
            chore.into_iter().for_each(|chore| self.perform(chore));
        }
    }
}
