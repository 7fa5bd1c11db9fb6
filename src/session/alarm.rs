//! Wakes the upkeep thread.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::sys::wait::Bell;

pub struct Alarm {
    pub bell: Bell,
    /// The thread sleeps with no timeout.
    is_idle: AtomicBool,
}

impl Alarm {
    pub fn new() -> rustix::io::Result<Self> {
        Ok(Self { bell: Bell::new()?, is_idle: false.into() })
    }

    pub fn set_idle(&self, is_idle: bool) {
        self.is_idle.store(is_idle, Ordering::SeqCst);
    }

    /// Has the thread take up its ticks again.
    pub fn ring_if_idle(&self) {
        if self.is_idle.swap(false, Ordering::SeqCst) {
            self.bell.ring();
        }
    }
}
