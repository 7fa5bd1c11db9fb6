//! The kernel's second attempt after `ESTALE`.
//!
//! When a path no longer leads to the node that the kernel had cached, the answer is `ESTALE`, and the
//! kernel looks the path up again and retries, once. A host that keeps replacing the file could win
//! that race too, so the second lookup holds on to the file that it found, for the open to use.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A retry follows within microseconds; a note this old was for an attempt that ended otherwise.
const PATIENCE: Duration = Duration::from_secs(1);
const MOST_NOTES: usize = 64;

pub struct Retry {
    since: Instant,
    /// The node that the first attempt was refused for.
    pub stale: u64,
    /// The node that the second lookup ended at, and its file.
    pub found: Option<(u64, OwnedFd)>,
}

#[derive(Default)]
pub struct Retries {
    any: AtomicBool,
    by_thread: Mutex<HashMap<u32, Retry>>,
}

impl Retries {
    fn with<T>(&self, action: impl FnOnce(&mut HashMap<u32, Retry>) -> T) -> T {
        let mut notes = self.by_thread.lock();
        notes.retain(|_, retry| retry.since.elapsed() < PATIENCE);
        let result = action(&mut notes);
        self.any.store(!notes.is_empty(), Ordering::Relaxed);
        result
    }

    /// Notes that thread `tid` is being sent back. False if there is no room for the note.
    pub fn expect(&self, tid: u32, stale: u64) -> bool {
        self.with(|notes| {
            notes.len() < MOST_NOTES && notes.insert(tid, Retry { since: Instant::now(), stale, found: None }).is_none()
        })
    }

    pub fn offer(&self, tid: u32, node: u64, file: OwnedFd) {
        if self.any.load(Ordering::Relaxed) {
            self.with(|notes| notes.get_mut(&tid).map(|retry| retry.found = Some((node, file))));
        }
    }

    pub fn is_expected(&self, tid: u32) -> bool {
        self.any.load(Ordering::Relaxed) && self.with(|notes| notes.contains_key(&tid))
    }

    pub fn take(&self, tid: u32) -> Option<Retry> {
        self.any.load(Ordering::Relaxed).then(|| self.with(|notes| notes.remove(&tid)))?
    }
}
