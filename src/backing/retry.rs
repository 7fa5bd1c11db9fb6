//! The kernel's second attempt after `ESTALE`.
//!
//! When a call by path gets `ESTALE`, the kernel looks up each name of the path again and retries, once. A second
//! `ESTALE` would reach the program. [`Retries`] knows which threads are in their second attempt.
//!
//! A host that keeps replacing a file could win the race against the retry too. The second lookup therefore holds on to
//! the file that it found, for the open to use.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::io::Errno;

use super::ids::NodeId;

/// A second attempt this old belongs to a call that has ended without another request.
const LIFETIME: Duration = Duration::from_secs(5);
/// Past this many second attempts, a lookup holds on to no file.
const MAX_HELD: usize = 64;

/// The part that a request plays in a system call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallStage {
    /// A lookup or a `getattr`, after which the call may go on.
    Walk,
    Open(NodeId),
    /// Any other request, which ends a call.
    Last,
}

/// What an open can fall back on when its path no longer leads to its node.
pub enum OpenFallback {
    /// The open is a first attempt, so `ESTALE` makes the kernel retry.
    Retry,
    /// The file that the second attempt's lookup found.
    Found(Arc<OwnedFd>),
    /// A handle that is open already. No lookup came before the second attempt, so the open is of the working directory
    /// or through `/proc`.
    OpenHandle,
}

/// What is known of a call that has got `ESTALE` once.
struct SecondAttempt {
    since: Instant,
    /// The node whose open got `ESTALE`, if it was an open.
    opened: Option<NodeId>,
    /// The node and the file that the attempt's last lookup has found.
    found: Option<(NodeId, Arc<OwnedFd>)>,
    /// The attempt has met a missing name.
    has_found_nothing: bool,
}

/// The threads that are in their second attempt at a call.
#[derive(Default)]
pub struct Retries {
    /// Whether `by_thread` has an entry. Reading this spares each request the lock.
    has_any: AtomicBool,
    /// No other lock is taken while this is held.
    by_thread: Mutex<HashMap<u32, SecondAttempt>>,
}

impl Retries {
    /// Runs `action` on all attempts, after removing those that are too old.
    fn with_attempts<T>(&self, action: impl FnOnce(&mut HashMap<u32, SecondAttempt>) -> T) -> T {
        let mut attempts = self.by_thread.lock();
        attempts.retain(|_, attempt| attempt.since.elapsed() < LIFETIME);
        let result = action(&mut attempts);
        self.has_any.store(!attempts.is_empty(), Ordering::Relaxed);
        result
    }

    /// Runs `action` on the second attempt of thread `tid`. Gives `None` if the thread is not in one.
    fn with_attempt<T>(&self, tid: u32, action: impl FnOnce(&mut SecondAttempt) -> T) -> Option<T> {
        if !self.has_any.load(Ordering::Relaxed) {
            return None;
        }
        self.with_attempts(|attempts| attempts.get_mut(&tid).map(action))
    }

    /// Whether thread `tid` is in a second attempt for which `condition` holds.
    fn has_attempt(&self, tid: u32, condition: impl FnOnce(&SecondAttempt) -> bool) -> bool {
        self.with_attempt(tid, |attempt| condition(attempt)).unwrap_or(false)
    }

    /// Notes how a request has ended. This must come before the reply.
    pub fn note_result(&self, tid: u32, stage: CallStage, failure: Option<Errno>) {
        if failure == Some(Errno::STALE) {
            let opened = if let CallStage::Open(node) = stage { Some(node) } else { None };
            let attempt = SecondAttempt { since: Instant::now(), opened, found: None, has_found_nothing: false };
            self.with_attempts(|attempts| {
                // A step of the walk may be part of a second attempt that is under way, which then stays.
                if stage != CallStage::Walk || !attempts.contains_key(&tid) {
                    attempts.insert(tid, attempt);
                }
            });
            return;
        }
        let ends_call = stage != CallStage::Walk || failure.is_some();
        if ends_call && self.has_any.load(Ordering::Relaxed) {
            self.with_attempts(|attempts| attempts.remove(&tid));
        }
    }

    /// Notes that the thread has just looked up the new name of a moved directory. Its path is then fresh,
    /// and the kernel may use up the second attempt by itself when it moves its entry.
    pub fn found_moved_directory(&self, tid: u32) {
        self.note_result(tid, CallStage::Walk, Some(Errno::STALE));
    }

    /// Notes that a lookup found no such name. The call ends there, unless it goes on to create the file.
    pub fn found_nothing(&self, tid: u32) {
        self.with_attempt(tid, |attempt| {
            attempt.opened = None;
            attempt.found = None;
            attempt.has_found_nothing = true;
        });
    }

    /// Must come before each open. No call opens a file after it has met a missing name, so such an open
    /// belongs to a new call, which has its own second attempt.
    pub fn begin_open(&self, tid: u32) {
        if self.has_attempt(tid, |attempt| attempt.has_found_nothing) {
            self.with_attempts(|attempts| attempts.remove(&tid));
        }
    }

    /// Whether the thread is in its second attempt at an open.
    pub fn is_second_open(&self, tid: u32) -> bool {
        self.has_attempt(tid, |attempt| attempt.opened.is_some())
    }

    /// Whether a lookup by this thread should pass the file that it finds to [`Self::hold_file`].
    pub fn wants_file(&self, tid: u32) -> bool {
        self.is_second_open(tid) && self.by_thread.lock().len() <= MAX_HELD
    }

    /// Holds the file that the thread's lookup has found, for its open to fall back on.
    pub fn hold_file(&self, tid: u32, node: NodeId, file: OwnedFd) {
        self.with_attempt(tid, |attempt| attempt.found = Some((node, Arc::new(file))));
    }

    /// Whether `ESTALE` would make the kernel try again, and not fail the call.
    pub fn can_retry(&self, tid: u32) -> bool {
        !self.has_attempt(tid, |_| true)
    }

    /// Whether the thread is in its second attempt at an open that got `ESTALE` for this very node.
    pub fn is_second_open_of(&self, tid: u32, node: NodeId) -> bool {
        self.has_attempt(tid, |attempt| attempt.opened == Some(node))
    }

    /// What the thread's open of `node` can fall back on.
    pub fn fallback(&self, tid: u32, node: NodeId) -> OpenFallback {
        let fallback = self.with_attempt(tid, |attempt| match &attempt.found {
            Some((found, file)) if *found == node => OpenFallback::Found(file.clone()),
            _ if attempt.opened == Some(node) => OpenFallback::OpenHandle,
            _ => OpenFallback::Retry,
        });
        fallback.unwrap_or(OpenFallback::Retry)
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
    fn a_call_is_retried_once_and_only_its_own_thread_is_affected() {
        let retries = Retries::default();
        retries.note_result(1, CallStage::Open(OLD), Some(Errno::STALE));
        retries.note_result(1, CallStage::Walk, None);
        assert_eq!((retries.can_retry(1), retries.can_retry(2)), (false, true));
        assert!(matches!(retries.fallback(1, OLD), OpenFallback::OpenHandle));
        retries.note_result(1, CallStage::Open(OLD), None);
        assert!(retries.can_retry(1));
    }

    #[test]
    fn the_second_open_gets_the_file_that_its_lookup_found() {
        let retries = Retries::default();
        retries.note_result(1, CallStage::Open(OLD), Some(Errno::STALE));
        assert!(retries.wants_file(1));
        retries.hold_file(1, NEW, some_file());
        assert!(matches!(retries.fallback(1, NEW), OpenFallback::Found(_)));
        retries.found_nothing(1);
        assert!(matches!(retries.fallback(1, NEW), OpenFallback::Retry));
    }

    #[test]
    fn a_second_attempt_that_finds_nothing_may_create_but_leaves_the_next_open_its_retry() {
        let retries = Retries::default();
        retries.note_result(1, CallStage::Open(OLD), Some(Errno::STALE));
        retries.begin_open(1);
        assert!(!retries.can_retry(1));
        retries.found_nothing(1);
        retries.note_result(1, CallStage::Walk, None);
        assert!(!retries.can_retry(1));
        retries.begin_open(1);
        assert!(retries.can_retry(1));
    }

    #[test]
    fn a_retried_stat_holds_no_file_for_a_later_open() {
        let retries = Retries::default();
        retries.note_result(1, CallStage::Walk, Some(Errno::STALE));
        assert!(!retries.wants_file(1));
        assert!(matches!(retries.fallback(1, NEW), OpenFallback::Retry));
    }
}
