//! Decides how many workers listen to the kernel, and keeps one awake while requests are dense.
//!
//! Waking a sleeping thread costs more than most requests do, and the kernel wakes one whenever any is asleep on the
//! device. So while requests come densely, one worker polls and the others stand by: they sleep here, where the kernel
//! cannot wake them. They come back when a queue builds up or no request begins, be it because there are none or
//! because the worker is stuck. An idle guard has all workers asleep on the device.
//!
//! The worker that polls is an ordinary one on another core than the caller's, or else the [`BesideWorker`].
//! [`Trials`] decides which.

use std::cell::{Cell, OnceCell};
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use fuser::Request;
use parking_lot::{Condvar, Mutex};

use super::beside::{BesideWorker, RetireOnDrop};
use super::closes::{DeferredClose, DeferredCloses};
use super::trials::{BATCH, Trials, Way};
use crate::sys::features::Feature;
use crate::sys::wait::is_readable;

/// How long a worker polls for the next request before it sleeps.
const POLL_TIME: Duration = Duration::from_micros(100);
/// How long no request may begin before a worker that stands by comes back.
const STALL_TIMEOUT: Duration = Duration::from_millis(2);
/// How long a deferred close waits for a request to go before it.
const CLOSE_DELAY: Duration = Duration::from_micros(15);
/// After this many requests in a row that were already waiting, one worker is not enough.
const BACKLOG: u32 = 64;

/// What the workers share to decide who listens to the kernel.
pub struct Pacer {
    device: Arc<OnceLock<OwnedFd>>,
    cores: usize,
    /// Counts the requests that have begun.
    requests_begun: Arc<AtomicU64>,
    /// How many workers neither stand by nor handle a request.
    listening: AtomicUsize,
    /// How many workers stand by. The beside worker counts while it is off duty.
    standing_by: AtomicUsize,
    /// Whether one of the workers that stand by is the lookout, which wakes at intervals to check for a stall.
    /// No other lock is taken while this one is held.
    has_lookout: Mutex<bool>,
    wake_up: Condvar,
    pub closes: DeferredCloses,
    /// The thread that has last made a request.
    caller: AtomicU32,
    beside_worker: Arc<BesideWorker>,
    /// No other lock is taken while this one is held.
    trials: Mutex<Trials>,
    /// The only way that `PATHWARD_DISABLE` has left, if it has disabled one.
    only_way: Option<Way>,
    wants_beside_worker: AtomicBool,
}

/// The handling of one request. Dropped after the reply, it decides what the worker does next.
pub struct Turn<'a> {
    pacer: &'a Pacer,
    /// This request is a close that was deferred, and the next request may go before it.
    has_deferred_close: bool,
    /// The trials are told the time after this request.
    ends_batch: bool,
}

impl Turn<'_> {
    /// Lets the next request, which is mostly an open, go before a close. Only a worker that polls alone does that.
    pub fn defer_close(&mut self, close: DeferredClose) {
        if self.pacer.is_alone() && !BesideWorker::is_this_thread() {
            self.has_deferred_close = self.pacer.closes.defer(close);
        } else {
            self.pacer.closes.perform(close);
        }
    }
}

impl Pacer {
    pub fn new(device: Arc<OnceLock<OwnedFd>>, requests_begun: Arc<AtomicU64>, closes: DeferredCloses) -> Self {
        let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
        let only_way = match (Feature::Beside.is_wanted(), Feature::Apart.is_wanted()) {
            (true, true) => None,
            (true, false) => Some(Way::Beside),
            (false, _) => Some(Way::Apart),
        };
        let pacer = Self {
            device,
            cores: (allowed.count() as usize).max(1),
            requests_begun,
            listening: 0.into(),
            standing_by: 0.into(),
            has_lookout: Mutex::new(false),
            wake_up: Condvar::new(),
            closes,
            caller: 0.into(),
            beside_worker: Arc::new(BesideWorker::new(allowed)),
            trials: Mutex::new(Trials::new(Instant::now())),
            only_way,
            wants_beside_worker: false.into(),
        };
        pacer.listening.store(pacer.workers(), Relaxed);
        pacer
    }

    /// How many workers to start. With several cores there is one more, which may become the beside worker.
    pub fn workers(&self) -> usize {
        self.cores.clamp(4, 8) + usize::from(self.cores > 1)
    }

    /// Begins the handling of a request, after the deferred closes.
    pub fn turn(&self, request: &Request) -> Turn<'_> {
        let turn = self.turn_before_closes(request);
        self.closes.perform_all();
        turn
    }

    /// Begins the handling of a request that depends on no close, and so may go before the deferred ones.
    pub fn turn_before_closes(&self, request: &Request) -> Turn<'_> {
        let number = self.requests_begun.fetch_add(1, Relaxed);
        self.listening.fetch_sub(1, Relaxed);
        if request.pid() != 0 {
            self.caller.store(request.pid(), Relaxed);
        }
        Turn { pacer: self, has_deferred_close: false, ends_batch: self.cores > 1 && number.is_multiple_of(BATCH) }
    }

    /// Begins the handling of a request that is known to wait for the disk, and has another worker listen meanwhile.
    pub fn slow_turn(&self, request: &Request) -> Turn<'_> {
        if self.listening.load(Relaxed) <= 1 {
            self.wake_up.notify_one();
        }
        self.turn(request)
    }

    fn has_request(&self) -> bool {
        self.device.get().is_none_or(is_readable)
    }

    /// Whether all other workers stand by, so that a request that is seen here is also read here.
    fn is_alone(&self) -> bool {
        self.cores > 1 && self.standing_by.load(Relaxed) + 1 == self.workers()
    }

    /// Polls the device without sleeping. Gives true if a request has come within `timeout`.
    fn poll_for_request(&self, timeout: Duration) -> bool {
        let start = Instant::now();
        while !self.has_request() {
            if start.elapsed() >= timeout {
                return false;
            }
            if BesideWorker::is_this_thread() {
                // Priorities count only within a group of processes, and the caller may be in another.
                std::thread::yield_now();
            }
        }
        true
    }

    /// Polls for the next request. After each failed poll, twice as many of the following ones are skipped, because the
    /// caller is then computing and may need this very core.
    fn poll_with_backoff(&self) {
        const MAX_FAILURES: u32 = 4;
        thread_local! {
            static FAILURES_IN_A_ROW: Cell<u32> = const { Cell::new(0) };
            static POLLS_TO_SKIP: Cell<u32> = const { Cell::new(0) };
        }
        if POLLS_TO_SKIP.get() > 0 {
            POLLS_TO_SKIP.set(POLLS_TO_SKIP.get() - 1);
        } else if self.poll_for_request(POLL_TIME) {
            FAILURES_IN_A_ROW.set(0);
        } else {
            let failures = FAILURES_IN_A_ROW.get();
            POLLS_TO_SKIP.set((1 << failures) - 1);
            FAILURES_IN_A_ROW.set((failures + 1).min(MAX_FAILURES));
        }
    }

    /// Tells the trials the time. Gives true if the beside worker has been called to take over from this worker.
    fn end_batch(&self) -> bool {
        let mut trials = self.trials.lock();
        let is_dense = trials.end_batch(Instant::now());
        let is_wanted = self.only_way.unwrap_or(trials.way()) == Way::Beside;
        drop(trials);
        self.wants_beside_worker.store(is_wanted, Relaxed);
        let may_call = is_wanted && is_dense && self.is_alone() && !BesideWorker::is_this_thread();
        if !may_call {
            return false;
        }
        if self.only_way.is_none() && !self.beside_worker.has_spare_core() {
            return false;
        }
        self.beside_worker.send_to(self.caller.load(Relaxed))
    }

    /// What the beside worker does after a reply. Returns once it has a request to read, or has retired. If it is not
    /// to go on, an ordinary worker takes over in between.
    fn serve_beside(&self, ends_batch: bool) {
        // A caller on this core makes its next request as soon as it is let run.
        if ends_batch && !self.has_request() {
            std::thread::yield_now();
            if !self.has_request() {
                self.beside_worker.follow(self.caller.load(Relaxed));
            }
        }
        loop {
            if self.wants_beside_worker.load(Relaxed) && self.poll_for_request(POLL_TIME) && self.is_alone() {
                return;
            }
            self.closes.perform_all();
            self.beside_worker.go_off_duty(|| {
                self.standing_by.fetch_add(1, Relaxed);
                self.wake_up.notify_one();
            });
            self.standing_by.fetch_sub(1, Relaxed);
            if self.beside_worker.has_retired() {
                return;
            }
        }
    }

    /// What an ordinary worker does after a reply: it stands by if another listens, and else polls for the next
    /// request.
    fn serve_apart(&self) {
        thread_local! {
            static QUEUED_IN_A_ROW: Cell<u32> = const { Cell::new(0) };
        }
        // With one core, polling would only keep the caller from running.
        let is_queued = self.cores == 1 || self.has_request();
        if !is_queued && self.listening.load(Relaxed) > 0 {
            self.stand_by();
            self.listening.fetch_add(1, Relaxed);
            return;
        }
        self.listening.fetch_add(1, Relaxed);
        QUEUED_IN_A_ROW.set(if is_queued { QUEUED_IN_A_ROW.get() + 1 } else { 0 });
        if QUEUED_IN_A_ROW.get() == BACKLOG {
            QUEUED_IN_A_ROW.set(0);
            if self.workers() - self.standing_by.load(Relaxed) < self.cores {
                self.wake_up.notify_one();
            }
        }
        if !is_queued {
            self.poll_with_backoff();
        }
    }

    /// Sleeps until this worker is needed again.
    fn stand_by(&self) {
        thread_local! {
            static ON_EXIT: OnceCell<RetireOnDrop> = const { OnceCell::new() };
        }
        ON_EXIT.with(|on_exit| {
            on_exit.get_or_init(|| RetireOnDrop(self.beside_worker.clone()));
        });
        self.standing_by.fetch_add(1, Relaxed);
        let mut has_lookout = self.has_lookout.lock();
        if *has_lookout {
            self.wake_up.wait(&mut has_lookout);
        }
        // A worker that was woken by a departing lookout takes its place.
        if !*has_lookout {
            *has_lookout = true;
            loop {
                let begun_before = self.requests_begun.load(Relaxed);
                let is_woken = !self.wake_up.wait_for(&mut has_lookout, STALL_TIMEOUT).timed_out();
                if is_woken || self.requests_begun.load(Relaxed) == begun_before {
                    break;
                }
            }
            *has_lookout = false;
            self.beside_worker.unpin();
            self.wake_up.notify_one();
        }
        self.standing_by.fetch_sub(1, Relaxed);
        drop(has_lookout);
        // The request for which closes were deferred may have been withdrawn.
        self.closes.perform_all();
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let pacer = self.pacer;
        let has_called_beside_worker = self.ends_batch && pacer.end_batch();
        let may_let_next_go_first = self.has_deferred_close && !has_called_beside_worker && pacer.is_alone();
        if may_let_next_go_first && pacer.poll_for_request(CLOSE_DELAY) {
            // The next request has come, and goes before the close.
            pacer.listening.fetch_add(1, Relaxed);
            return;
        }
        pacer.closes.perform_all();
        if BesideWorker::is_this_thread() {
            pacer.serve_beside(self.ends_batch);
        } else if has_called_beside_worker {
            pacer.stand_by();
        } else {
            // `serve_apart` counts this worker as listening by itself.
            pacer.serve_apart();
            return;
        }
        pacer.listening.fetch_add(1, Relaxed);
    }
}
