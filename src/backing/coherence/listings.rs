//! Which directories' listings the kernel may have, where it opens directories without asking.
//!
//! The kernel stores each listing that it reads, and serves it to every caller once it has read it to the end. Dropping
//! the directory's pages invalidates the listing. That has no effect on entries that are still on their way, so a
//! listing that is outdated before its end is dropped again there.
//!
//! Another reader can still fill the listing in between, so this module is no protection for one that a rule restricts.
//! `fuse/replies.rs` never lets the kernel complete one of those.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::kernel::Kernel;
use crate::backing::ids::NodeId;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The kernel is reading the listing.
    Begun,
    /// The listing was invalidated while the kernel was reading it.
    Outdated,
    /// The kernel has the whole listing, and serves it with no request.
    Kept,
}

/// The state of each listing that the kernel may have. No other lock is taken, and nothing is sent, while this one is
/// held.
#[derive(Default)]
pub struct Listings(Mutex<FxHashMap<NodeId, State>>);

impl Listings {
    /// Must come before any entries are read from the host.
    pub fn begin(&self, directory: NodeId) {
        let mut known = self.0.lock();
        if known.get(&directory) != Some(&State::Outdated) {
            known.insert(directory, State::Begun);
        }
    }

    /// Must come before the reply that ends a listing. Says whether the kernel keeps it.
    pub fn end(&self, kernel: &dyn Kernel, directory: NodeId, may_keep: bool) -> bool {
        let mut known = self.0.lock();
        let is_kept = may_keep && known.get(&directory).is_some_and(|state| *state != State::Outdated);
        if is_kept {
            known.insert(directory, State::Kept);
        } else {
            known.remove(&directory);
            drop(known);
            kernel.drop_pages(directory, 0);
        }
        is_kept
    }

    /// Has the kernel drop the directory's listing, if it may have one.
    pub fn invalidate(&self, kernel: &dyn Kernel, directory: NodeId) {
        let mut known = self.0.lock();
        match known.get_mut(&directory) {
            Some(State::Kept) => {
                known.remove(&directory);
            }
            Some(state @ State::Begun) => *state = State::Outdated,
            Some(State::Outdated) | None => return,
        }
        drop(known);
        kernel.drop_pages(directory, 0);
    }

    pub fn invalidate_where(&self, kernel: &dyn Kernel, is_affected: impl Fn(NodeId) -> bool) {
        let known: Vec<NodeId> = self.0.lock().keys().copied().collect();
        for directory in known.into_iter().filter(|directory| is_affected(*directory)) {
            self.invalidate(kernel, directory);
        }
    }

    /// Whether the kernel is reading the directory's listing, or keeps it.
    pub fn has(&self, directory: NodeId) -> bool {
        self.0.lock().contains_key(&directory)
    }

    /// Notes that the kernel has forgotten the directory, and its listing with it.
    pub fn forget(&self, directory: NodeId) {
        self.0.lock().remove(&directory);
    }
}
