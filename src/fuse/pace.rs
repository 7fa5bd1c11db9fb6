//! Decides how many workers listen to the kernel, and keeps one awake while requests are dense.
//!
//! Waking a sleeping thread costs more than most requests do, and the kernel wakes one whenever any is
//! asleep on the device. So while requests come densely, one worker polls and the others rest here,
//! out of the kernel's sight. They come back when a queue builds up or the requests stop, be it because
//! there are none or because the worker is stuck. An idle guard has all workers asleep on the device.

use std::cell::{Cell, RefCell};
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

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
}

thread_local! {
    static POSTPONED: RefCell<Option<Box<dyn FnOnce()>>> = const { RefCell::new(None) };
}

fn catch_up() {
    POSTPONED.take().into_iter().for_each(|work| work());
}

/// The handling of one request. Dropped after the reply, it decides what the worker does next.
pub struct Turn<'a> {
    pace: &'a Pace,
    postpones: bool,
}

impl Turn<'_> {
    /// Lets the next request go before work that no caller waits for. A close is mostly followed by
    /// an open, and is then done while the caller wakes up.
    pub fn postpone(&mut self, work: impl FnOnce() + 'static) {
        catch_up();
        POSTPONED.set(Some(Box::new(work)));
        self.postpones = true;
    }
}

impl Pace {
    pub fn new(begun: Arc<AtomicU64>) -> Self {
        let cores = rustix::thread::sched_getaffinity(None).map_or(1, |allowed| allowed.count() as usize);
        let pace = Self {
            device: OnceLock::new(),
            cores,
            begun,
            listening: 0.into(),
            resting: 0.into(),
            lookout: Mutex::new(false),
            summons: Condvar::new(),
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
        let now = Timespec { tv_sec: 0, tv_nsec: 0 };
        self.device.get().is_none_or(|device| poll(&mut [PollFd::new(device, PollFlags::IN)], Some(&now)) != Ok(0))
    }

    fn await_request(&self, patience: Duration) -> bool {
        let start = Instant::now();
        std::iter::repeat_with(|| self.has_request())
            .find(|&found| found || start.elapsed() >= patience)
            .unwrap_or(false)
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
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        thread_local! {
            static IN_A_ROW: Cell<u32> = const { Cell::new(0) };
        }
        let pace = self.pace;
        // The next read must find a request, so no other worker may be there to take it.
        let is_alone = pace.cores > 1 && pace.resting.load(Relaxed) + 1 == pace.workers();
        if self.postpones && is_alone && pace.await_request(GAP) {
            pace.listening.fetch_add(1, Relaxed);
            return;
        }
        catch_up();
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
            pace.await_request(SPIN);
        }
    }
}
