//! The kernel's second attempt after `ESTALE`.
//!
//! When a call by path gets `ESTALE`, the kernel looks up each name of the path again and retries, once.
//! A second `ESTALE` would reach the program. This type knows which threads are in their second attempt.
//!
//! A host that keeps replacing a file could win the race against the retry too. The second lookup
//! therefore holds on to the file that it found, for the open to use.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::io::Errno;

use super::ids::NodeId;

/// A note this old was for a call that has ended without another request.
const LIFETIME: Duration = Duration::from_secs(5);
/// Past this many notes, a lookup holds on to no file.
const MOST_HELD: usize = 64;

/// The part that a request plays in a system call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// A lookup or a `getattr`, after which the call may go on.
    Walk,
    Open(NodeId),
    /// Any other request, which ends a call.
    Last,
}

/// What an open can fall back on when its path no longer leads to its node.
pub enum Fallback {
    /// This is the first attempt, so the kernel can be sent back.
    SendBack,
    /// The file that the second attempt's lookup found.
    Found(Arc<OwnedFd>),
    /// No lookup came before the second attempt, so the open is of the working directory or through `/proc`.
    OpenFile,
}

struct Note {
    since: Instant,
    /// The node whose open was sent back, if it was an open.
    opened: Option<NodeId>,
    found: Option<(NodeId, Arc<OwnedFd>)>,
    /// The second attempt has met a missing name.
    has_found_nothing: bool,
}

#[derive(Default)]
pub struct Retries {
    any: AtomicBool,
    /// No other lock is taken while this is held.
    by_thread: Mutex<HashMap<u32, Note>>,
}

impl Retries {
    fn with_notes<T>(&self, action: impl FnOnce(&mut HashMap<u32, Note>) -> T) -> T {
        let mut notes = self.by_thread.lock();
        notes.retain(|_, note| note.since.elapsed() < LIFETIME);
        let result = action(&mut notes);
        self.any.store(!notes.is_empty(), Ordering::Relaxed);
        result
    }

    fn with_note<T>(&self, tid: u32, action: impl FnOnce(&mut Note) -> T) -> Option<T> {
        if !self.any.load(Ordering::Relaxed) {
            return None;
        }
        self.with_notes(|notes| notes.get_mut(&tid).map(action))
    }

    /// Notes how a request has ended. This must come before the reply.
    pub fn conclude(&self, tid: u32, stage: Stage, failure: Option<Errno>) {
        if failure == Some(Errno::STALE) {
            let opened = if let Stage::Open(node) = stage { Some(node) } else { None };
            let note = Note { since: Instant::now(), opened, found: None, has_found_nothing: false };
            self.with_notes(|notes| {
                if stage != Stage::Walk || !notes.contains_key(&tid) {
                    notes.insert(tid, note);
                }
            });
        } else if (stage != Stage::Walk || failure.is_some()) && self.any.load(Ordering::Relaxed) {
            self.with_notes(|notes| notes.remove(&tid));
        }
    }

    /// Notes that the thread has just looked up the new name of a moved directory. Its path is then fresh,
    /// and the kernel may use up the second attempt by itself when it moves its entry.
    pub fn found_moved_directory(&self, tid: u32) {
        self.conclude(tid, Stage::Walk, Some(Errno::STALE));
    }

    /// Notes that a lookup found no such name. The call ends there, unless it goes on to create the file.
    pub fn found_nothing(&self, tid: u32) {
        self.with_note(tid, |note| (note.opened, note.found, note.has_found_nothing) = (None, None, true));
    }

    /// Must come before each open. No call opens a file after it has met a missing name, so such an open
    /// belongs to a new call, which has its own second attempt.
    pub fn begin_open(&self, tid: u32) {
        if self.with_note(tid, |note| note.has_found_nothing) == Some(true) {
            self.with_notes(|notes| notes.remove(&tid));
        }
    }

    pub fn is_second_open(&self, tid: u32) -> bool {
        self.with_note(tid, |note| note.opened.is_some()) == Some(true)
    }

    /// Whether a lookup by this thread should offer the file that it finds.
    pub fn wants_file(&self, tid: u32) -> bool {
        self.is_second_open(tid) && self.by_thread.lock().len() <= MOST_HELD
    }

    pub fn offer(&self, tid: u32, node: NodeId, file: OwnedFd) {
        self.with_note(tid, |note| note.found = Some((node, Arc::new(file))));
    }

    /// Whether `ESTALE` would make the kernel try again, and not fail the call.
    pub fn can_send_back(&self, tid: u32) -> bool {
        self.with_note(tid, |_| ()).is_none()
    }

    /// Whether this is the second attempt at an open that was sent back for this very node.
    pub fn was_sent_back_for(&self, tid: u32, node: NodeId) -> bool {
        self.with_note(tid, |note| note.opened == Some(node)) == Some(true)
    }

    pub fn fallback(&self, tid: u32, node: NodeId) -> Fallback {
        let fallback = self.with_note(tid, |note| match &note.found {
            Some((found, file)) if *found == node => Fallback::Found(file.clone()),
            _ if note.opened == Some(node) => Fallback::OpenFile,
            _ => Fallback::SendBack,
        });
        fallback.unwrap_or(Fallback::SendBack)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: NodeId = NodeId(10);
    const NEW: NodeId = NodeId(11);

    fn some_file() -> OwnedFd {
        tempfile::tempfile().unwrap().into()
    }

    #[test]
    fn a_call_is_sent_back_once_and_only_its_own_thread_is_affected() {
        let retries = Retries::default();
        retries.conclude(1, Stage::Open(OLD), Some(Errno::STALE));
        retries.conclude(1, Stage::Walk, None);
        assert_eq!((retries.can_send_back(1), retries.can_send_back(2)), (false, true));
        assert!(matches!(retries.fallback(1, OLD), Fallback::OpenFile));
        retries.conclude(1, Stage::Open(OLD), None);
        assert!(retries.can_send_back(1));
    }

    #[test]
    fn the_second_open_gets_the_file_that_its_lookup_found() {
        let retries = Retries::default();
        retries.conclude(1, Stage::Open(OLD), Some(Errno::STALE));
        assert!(retries.wants_file(1));
        retries.offer(1, NEW, some_file());
        assert!(matches!(retries.fallback(1, NEW), Fallback::Found(_)));
        retries.found_nothing(1);
        assert!(matches!(retries.fallback(1, NEW), Fallback::SendBack));
    }

    #[test]
    fn a_second_attempt_that_finds_nothing_may_create_but_leaves_the_next_open_its_retry() {
        let retries = Retries::default();
        retries.conclude(1, Stage::Open(OLD), Some(Errno::STALE));
        retries.begin_open(1);
        assert!(!retries.can_send_back(1));
        retries.found_nothing(1);
        retries.conclude(1, Stage::Walk, None);
        assert!(!retries.can_send_back(1));
        retries.begin_open(1);
        assert!(retries.can_send_back(1));
    }

    #[test]
    fn a_retried_stat_holds_no_file_for_a_later_open() {
        let retries = Retries::default();
        retries.conclude(1, Stage::Walk, Some(Errno::STALE));
        assert!(!retries.wants_file(1));
        assert!(matches!(retries.fallback(1, NEW), Fallback::SendBack));
    }
}
