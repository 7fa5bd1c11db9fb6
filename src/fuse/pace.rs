//! Decides how many workers listen to the kernel, and keeps one awake while requests are dense.
//!
//! Waking a sleeping thread costs more than most requests do, and the kernel wakes one whenever any is
//! asleep on the device. So while requests come densely, one worker polls and the others rest here,
//! out of the kernel's sight. They come back when a queue builds up or the requests stop, be it because
//! there are none or because the worker is stuck. An idle guard has all workers asleep on the device.
//!
//! The one that polls is an ordinary worker on another core than the caller's, or else the [`Companion`].
//! [`Trials`] decides which.

use std::cell::{Cell, OnceCell};
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use fuser::Request;
use parking_lot::{Condvar, Mutex};

use super::closes::{Close, Closes};
use super::companion::{Companion, RetireOnDrop};
use super::trials::{STEP, Trials, Way};
use crate::sys::features::Feature;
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
    device: Arc<OnceLock<OwnedFd>>,
    cores: usize,
    begun: Arc<AtomicU64>,
    /// The workers that neither rest nor handle a request.
    listening: AtomicUsize,
    resting: AtomicUsize,
    /// Whether one of the resting workers is looking out for a stall.
    lookout: Mutex<bool>,
    wake_up: Condvar,
    pub closes: Closes,
    /// The thread that has last made a request.
    caller: AtomicU32,
    companion: Arc<Companion>,
    trials: Mutex<Trials>,
    /// `PATHWARD_DISABLE` has left only this way.
    only_way: Option<Way>,
    wants_companion: AtomicBool,
}

/// The handling of one request. Dropped after the reply, it decides what the worker does next.
pub struct Turn<'a> {
    pace: &'a Pace,
    postpones: bool,
    /// The trials are told the time after this request.
    ends_step: bool,
}

impl Turn<'_> {
    /// Lets the next request, which is mostly an open, go before a close.
    pub fn postpone(&mut self, close: Close) {
        match self.pace.is_alone() && !Companion::is_this_thread() {
            true => self.postpones = self.pace.closes.leave(close),
            false => self.pace.closes.perform(close),
        }
    }
}

impl Pace {
    pub fn new(device: Arc<OnceLock<OwnedFd>>, begun: Arc<AtomicU64>, closes: Closes) -> Self {
        let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
        let only_way = match (Feature::Beside.is_wanted(), Feature::Apart.is_wanted()) {
            (true, true) => None,
            (true, false) => Some(Way::Beside),
            (false, _) => Some(Way::Apart),
        };
        let pace = Self {
            device,
            cores: (allowed.count() as usize).max(1),
            begun,
            listening: 0.into(),
            resting: 0.into(),
            lookout: Mutex::new(false),
            wake_up: Condvar::new(),
            closes,
            caller: 0.into(),
            companion: Arc::new(Companion::new(allowed)),
            trials: Mutex::new(Trials::new(Instant::now())),
            only_way,
            wants_companion: false.into(),
        };
        pace.listening.store(pace.workers(), Relaxed);
        pace
    }

    /// One of them may become the companion.
    pub fn workers(&self) -> usize {
        self.cores.clamp(4, 8) + usize::from(self.cores > 1)
    }

    pub fn turn(&self, request: &Request) -> Turn<'_> {
        let turn = self.early_turn(request);
        self.closes.catch_up();
        turn
    }

    /// A turn that goes before the closes, because nothing in it depends on one.
    pub fn early_turn(&self, request: &Request) -> Turn<'_> {
        let number = self.begun.fetch_add(1, Relaxed);
        self.listening.fetch_sub(1, Relaxed);
        if request.pid() != 0 {
            self.caller.store(request.pid(), Relaxed);
        }
        Turn { pace: self, postpones: false, ends_step: self.cores > 1 && number.is_multiple_of(STEP) }
    }

    /// A turn that is known to wait for the disk, so that another worker should take over.
    pub fn slow_turn(&self, request: &Request) -> Turn<'_> {
        if self.listening.load(Relaxed) <= 1 {
            self.wake_up.notify_one();
        }
        self.turn(request)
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
        while !self.has_request() {
            if start.elapsed() >= patience {
                return false;
            } else if Companion::is_this_thread() {
                // Priorities count only within a group of processes, and the caller may be in another.
                std::thread::yield_now();
            }
        }
        true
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

    /// Tells the trials the time. Says whether the companion has been called to take over from this worker.
    fn end_step(&self) -> bool {
        let mut trials = self.trials.lock();
        let is_dense = trials.step(Instant::now());
        let is_wanted = self.only_way.unwrap_or(trials.way()) == Way::Beside;
        drop(trials);
        self.wants_companion.store(is_wanted, Relaxed);
        let may_call = is_wanted && is_dense && self.is_alone() && !Companion::is_this_thread();
        may_call
            && (self.only_way.is_some() || self.companion.has_room())
            && self.companion.send_to(self.caller.load(Relaxed))
    }

    /// Returns once the companion has a request to read. If it is not to go on, an ordinary worker takes over first.
    fn keep_company(&self, ends_step: bool) {
        // A caller on this core makes its next request as soon as it is let run.
        if ends_step && !self.has_request() {
            std::thread::yield_now();
            if !self.has_request() {
                self.companion.follow(self.caller.load(Relaxed));
            }
        }
        while !(self.wants_companion.load(Relaxed) && self.await_request(SPIN) && self.is_alone()) {
            self.closes.catch_up();
            self.companion.go_off_duty(|| {
                self.resting.fetch_add(1, Relaxed);
                self.wake_up.notify_one();
            });
            self.resting.fetch_sub(1, Relaxed);
            if self.companion.has_retired() {
                return;
            }
        }
    }

    /// An ordinary worker rests if another listens, and else polls for the next request.
    fn keep_pace(&self) {
        thread_local! {
            static IN_A_ROW: Cell<u32> = const { Cell::new(0) };
        }
        // With one core, polling would only keep the caller from running.
        let is_queued = self.cores == 1 || self.has_request();
        if !is_queued && self.listening.load(Relaxed) > 0 {
            self.rest();
            self.listening.fetch_add(1, Relaxed);
            return;
        }
        self.listening.fetch_add(1, Relaxed);
        IN_A_ROW.set(if is_queued { IN_A_ROW.get() + 1 } else { 0 });
        if IN_A_ROW.get() == BACKLOG {
            IN_A_ROW.set(0);
            if self.workers() - self.resting.load(Relaxed) < self.cores {
                self.wake_up.notify_one();
            }
        }
        if !is_queued {
            self.spin();
        }
    }

    fn rest(&self) {
        thread_local! {
            static ON_EXIT: OnceCell<RetireOnDrop> = const { OnceCell::new() };
        }
        ON_EXIT.with(|on_exit| _ = on_exit.get_or_init(|| RetireOnDrop(self.companion.clone())));
        self.resting.fetch_add(1, Relaxed);
        let mut has_lookout = self.lookout.lock();
        if *has_lookout {
            self.wake_up.wait(&mut has_lookout);
        }
        // A worker that was woken by a departing lookout takes its place.
        if !std::mem::replace(&mut *has_lookout, true) {
            loop {
                let before = self.begun.load(Relaxed);
                if !self.wake_up.wait_for(&mut has_lookout, STALL).timed_out() || self.begun.load(Relaxed) == before {
                    break;
                }
            }
            *has_lookout = false;
            self.companion.set_free();
            self.wake_up.notify_one();
        }
        self.resting.fetch_sub(1, Relaxed);
        drop(has_lookout);
        // The request that they were left for may have been withdrawn.
        self.closes.catch_up();
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let pace = self.pace;
        let has_called_companion = self.ends_step && pace.end_step();
        if self.postpones && !has_called_companion && pace.is_alone() && pace.await_request(GAP) {
            pace.listening.fetch_add(1, Relaxed);
            return;
        }
        pace.closes.catch_up();
        if Companion::is_this_thread() {
            pace.keep_company(self.ends_step);
        } else if has_called_companion {
            pace.rest();
        } else {
            return pace.keep_pace();
        }
        pace.listening.fetch_add(1, Relaxed);
    }
}
