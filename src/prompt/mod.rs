//! The channels through which a person is asked.

mod approver;
mod command;
mod dialog;
mod panel;
mod relay;

pub use approver::approve;
pub use command::{AskCommand, attach_command};
pub use relay::Relay;

use std::time::Duration;

use rustix::event::{PollFd, Timespec, poll};

/// Waits until one of `sources` is ready, or `timeout` is over. A signal only ends the wait early.
fn wait(sources: &mut [PollFd], timeout: Option<Duration>) {
    let _ = poll(sources, timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref());
}
