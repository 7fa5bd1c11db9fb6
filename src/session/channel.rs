//! Channels: the ways to put a question to a person.

use std::sync::Arc;

use parking_lot::Mutex;

/// A way to reach a person. A channel reads the open questions from the session, and answers them there.
pub trait Channel: Send + Sync {
    /// Whether a question could be answered here now. This method must not block.
    fn is_attended(&self) -> bool;
    /// Tells the channel to look at the open questions again. This method must not block.
    fn notify(&self, event: ChannelEvent);
}

/// Why a channel is notified.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChannelEvent {
    /// A question came or went.
    Changed,
    /// A question ran out of time, so the person is probably away.
    TimedOut,
}

/// The attached channels. The lock is taken after `Questions::gateway`, and is held while a channel is called.
#[derive(Default)]
pub struct Channels(Mutex<Vec<Arc<dyn Channel>>>);

impl Channels {
    pub fn attach(&self, channel: Arc<dyn Channel>) {
        self.0.lock().push(channel);
    }

    pub fn detach(&self, channel: &Arc<dyn Channel>) {
        self.0.lock().retain(|other| !Arc::ptr_eq(other, channel));
    }

    pub(super) fn any_is_attended(&self) -> bool {
        self.0.lock().iter().any(|channel| channel.is_attended())
    }

    pub(super) fn notify_all(&self, event: ChannelEvent) {
        for channel in self.0.lock().iter() {
            channel.notify(event);
        }
    }
}
