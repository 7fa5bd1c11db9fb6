//! Decides how many workers listen to the kernel, and keeps one awake while requests are dense.
//!
//! Waking a sleeping thread costs more than most requests do, and the kernel wakes one whenever any is
//! asleep on the device. So while requests come densely, one worker polls and the others rest here,
//! out of the kernel's sight. They come back when a queue builds up or the requests stop, be it because
//! there are none or because the worker is stuck. An idle guard has all workers asleep on the device.

use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::closes::{Close, Closes};
use crate::sys::wait::is_readable;

/// How long a worker polls for the next request before it sleeps.
const SPIN: Duration = Duration::from_micros(100);
/// How long no request may begin before a resting worker comes back.
const STALL: Duration = Duration::from_millis(2);
/// How long postponed work waits for a request to go before it.
const GAP: Duration = Duration::from_micros(15);
/// After this many requests in a row that were already waiting, one worker is not enough.
const BACKLOG: u32 = 64;

pub struct Pace {
    device: OnceLock<OwnedFd>,
    cores: usize,
    begun: Arc<AtomicU64>,
    /// The workers that neither rest nor handle a request.
    listening: AtomicUsize,
    resting: AtomicUsize,
    /// Whether one of the resting workers is looking out for a stall.
    lookout: Mutex<bool>,
    summons: Condvar,
    pub closes: Closes,
}

/// The handling of one request. Dropped after the reply, it decides what the worker does next.
pub struct Turn<'a> {
    pace: &'a Pace,
    postpones: bool,
}

impl Turn<'_> {
    /// Lets the next request, which is mostly an open, go before a close.
    pub fn postpone(&mut self, close: Close) {
        match self.pace.is_alone() {
            true => self.postpones = self.pace.closes.leave(close),
            false => self.pace.closes.perform(close),
        }
    }
}

impl Pace {
    pub fn new(begun: Arc<AtomicU64>, closes: Closes) -> Self {
        let cores = rustix::thread::sched_getaffinity(None).map_or(1, |allowed| allowed.count() as usize);
        let pace = Self {
            device: OnceLock::new(),
            cores,
            begun,
            listening: 0.into(),
            resting: 0.into(),
            lookout: Mutex::new(false),
            summons: Condvar::new(),
            closes,
        };
        pace.listening.store(pace.workers(), Relaxed);
        pace
    }

    pub fn workers(&self) -> usize {
        self.cores.clamp(4, 8)
    }

    pub fn attend(&self, device: OwnedFd) {
        self.device.get_or_init(|| device);
    }

    pub fn turn(&self) -> Turn<'_> {
        let turn = self.early_turn();
        self.closes.catch_up();
        turn
    }

    /// A turn that goes before the closes, because nothing in it depends on one.
    pub fn early_turn(&self) -> Turn<'_> {
        self.begun.fetch_add(1, Relaxed);
        self.listening.fetch_sub(1, Relaxed);
        Turn { pace: self, postpones: false }
    }

    /// A turn that is known to wait for the disk, so that another worker should take over.
    pub fn slow_turn(&self) -> Turn<'_> {
        if self.listening.load(Relaxed) <= 1 {
            self.summons.notify_one();
        }
        self.turn()
    }

    fn has_request(&self) -> bool {
        self.device.get().is_none_or(is_readable)
    }

    /// Whether all other workers rest, so that a request that is seen here is also read here.
    fn is_alone(&self) -> bool {
        self.cores > 1 && self.resting.load(Relaxed) + 1 == self.workers()
    }

    fn await_request(&self, patience: Duration) -> bool {
        let start = Instant::now();
        std::iter::repeat_with(|| self.has_request())
            .find(|&found| found || start.elapsed() >= patience)
            .unwrap_or(false)
    }

    /// Polls for the next request. After each try in vain it leaves out more, because the caller is
    /// then computing, and may need this very core.
    fn spin(&self) {
        thread_local! {
            static MISSES_AND_SKIPS: Cell<(u32, u32)> = const { Cell::new((0, 0)) };
        }
        MISSES_AND_SKIPS.set(match MISSES_AND_SKIPS.get() {
            (misses, skips @ 1..) => (misses, skips - 1),
            _ if self.await_request(SPIN) => (0, 0),
            (misses, _) => ((misses + 1).min(4), (1 << misses) - 1),
        });
    }

    fn rest(&self) {
        self.resting.fetch_add(1, Relaxed);
        let mut has_lookout = self.lookout.lock();
        if *has_lookout {
            self.summons.wait(&mut has_lookout);
        }
        // Summoned by a lookout that has left, a worker takes its post.
        if !std::mem::replace(&mut *has_lookout, true) {
            loop {
                let before = self.begun.load(Relaxed);
                if !self.summons.wait_for(&mut has_lookout, STALL).timed_out() || self.begun.load(Relaxed) == before {
                    break;
                }
            }
            *has_lookout = false;
            self.summons.notify_one();
        }
        self.resting.fetch_sub(1, Relaxed);
        drop(has_lookout);
        // The request that they were left for may have been withdrawn.
        self.closes.catch_up();
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        thread_local! {
            static IN_A_ROW: Cell<u32> = const { Cell::new(0) };
        }
        let pace = self.pace;
        if self.postpones && pace.is_alone() && pace.await_request(GAP) {
            pace.listening.fetch_add(1, Relaxed);
            return;
        }
        pace.closes.catch_up();
        // With one core, polling would only keep the caller from running.
        let is_queued = pace.cores == 1 || pace.has_request();
        if !is_queued && pace.listening.load(Relaxed) > 0 {
            pace.rest();
            pace.listening.fetch_add(1, Relaxed);
            return;
        }
        pace.listening.fetch_add(1, Relaxed);
        IN_A_ROW.set(if is_queued { IN_A_ROW.get() + 1 } else { 0 });
        if IN_A_ROW.get() == BACKLOG {
            IN_A_ROW.set(0);
            if pace.workers() - pace.resting.load(Relaxed) < pace.cores {
                pace.summons.notify_one();
            }
        }
        if !is_queued {
            pace.spin();
        }
    }
}
