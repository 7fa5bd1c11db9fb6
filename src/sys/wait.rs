//! Waiting on descriptors, and waking a thread that does.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::{self, Result};

/// Waits until one of `sources` is ready, or `timeout` is over. A signal only ends the wait early.
pub fn wait(sources: &mut [PollFd], timeout: Option<Duration>) {
    let _ = poll(sources, timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref());
}

/// Whether a read would return at once.
pub fn is_readable(source: impl AsFd) -> bool {
    poll(&mut [PollFd::new(&source, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
}

/// An eventfd by which one thread wakes another that polls. It is readable from [`Self::wake`] until [`Self::reset`].
pub struct Wakeup(OwnedFd);

impl Wakeup {
    pub fn new() -> Result<Self> {
        eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map(Self)
    }

    pub fn wake(&self) {
        let _ = io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn reset(&self) {
        let _ = io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Wakeup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
