//! Lets other threads wake the upkeep thread.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::sys::wait::Wakeup;

/// The bell that the upkeep thread waits on.
pub struct Alarm {
    pub bell: Wakeup,
    /// Whether the upkeep thread sleeps with no timeout.
    is_idle: AtomicBool,
}

impl Alarm {
    pub fn new() -> rustix::io::Result<Self> {
        Ok(Self { bell: Wakeup::new()?, is_idle: false.into() })
    }

    pub fn set_idle(&self, is_idle: bool) {
        self.is_idle.store(is_idle, Ordering::SeqCst);
    }

    /// Wakes the upkeep thread if it sleeps with no timeout. A thread that is ticking wakes soon by itself.
    pub fn wake_if_idle(&self) {
        if self.is_idle.swap(false, Ordering::SeqCst) {
            self.bell.wake();
        }
    }
}
