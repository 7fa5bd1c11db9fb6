//! The beside worker: the one worker that serves on the caller's own core, so that neither side has to wake a core for
//! the other.
//!
//! This worker has the lowest priority. The scheduler then counts its core as idle, and so leaves the caller there.
//! After each reply the worker yields to the caller. Any other work would starve it, so it serves only while a core is
//! spare and an ordinary worker is ready to take over. Off duty it waits here, and never on the device.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::process::Pid;
use rustix::thread::{CpuSet, gettid, sched_getcpu, sched_setaffinity};

use crate::host::Task;
use crate::sys::schedule;

/// The count of running threads jumps about, so one low reading holds for this long.
const SPARE_CORE_LASTS: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
enum Duty {
    Off,
    On,
    /// The filesystem has gone.
    Retired,
}

/// The state of the beside worker, which all workers share. Neither of its locks is held while another is taken.
pub struct BesideWorker {
    /// The cores that the guard may use.
    cores: CpuSet,
    /// Set once a worker has tried to become the beside worker. It holds `None` if the system has refused the priority.
    thread: OnceLock<Option<Pid>>,
    duty: Mutex<Duty>,
    wake_up: Condvar,
    /// When a core was last seen to be spare.
    last_spare_core: Mutex<Option<Instant>>,
}

impl BesideWorker {
    pub fn new(cores: CpuSet) -> Self {
        Self {
            cores,
            thread: OnceLock::new(),
            duty: Mutex::new(Duty::Off),
            wake_up: Condvar::new(),
            last_spare_core: None.into(),
        }
    }

    /// Whether the calling thread is the beside worker.
    pub fn is_this_thread() -> bool {
        schedule::has_lowest_priority()
    }

    /// Whether there has lately been a moment at which no more threads wanted to run than there are cores.
    /// The count includes this thread, and may include its caller.
    pub fn has_spare_core(&self) -> bool {
        let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
        // The fourth field is "running/total".
        let running = load.split([' ', '/']).nth(3).and_then(|count| count.parse().ok());
        let mut last_spare_core = self.last_spare_core.lock();
        if running.is_some_and(|running: u32| running <= self.cores.count()) {
            *last_spare_core = Some(Instant::now());
        }
        last_spare_core.is_some_and(|time| time.elapsed() < SPARE_CORE_LASTS)
    }

    /// Puts the beside worker on duty on the core of thread `caller`, and gives true if that has worked. The first
    /// worker that calls this becomes the beside worker.
    pub fn send_to(&self, caller: u32) -> bool {
        let Some(core) = self.core_of(caller) else { return false };
        self.thread.get_or_init(|| schedule::take_lowest_priority().ok().map(|()| gettid()));
        let is_coming = self.pin_to(core);
        if is_coming {
            self.set_duty(Duty::On);
        }
        is_coming
    }

    /// Moves to the caller's core, if that is another. Only the beside worker calls this.
    pub fn follow(&self, caller: u32) {
        if let Some(core) = self.core_of(caller).filter(|core| *core != sched_getcpu()) {
            self.pin_to(core);
        }
    }

    fn core_of(&self, caller: u32) -> Option<usize> {
        Task::last_core(caller).filter(|core| *core < CpuSet::MAX_CPU && self.cores.is_set(*core))
    }

    /// Gives true if the beside worker is now confined to `core`.
    fn pin_to(&self, core: usize) -> bool {
        let mut only = CpuSet::new();
        only.set(core);
        self.set_affinity(&only)
    }

    /// Gives false if there is no beside worker, or the system refuses.
    fn set_affinity(&self, cores: &CpuSet) -> bool {
        matches!(self.thread.get(), Some(Some(thread)) if sched_setaffinity(Some(*thread), cores).is_ok())
    }

    /// Lets the beside worker finish what it is doing on any core, since its own may have been taken.
    pub fn unpin(&self) {
        self.set_affinity(&self.cores);
    }

    /// Sleeps until [`Self::send_to`] or the filesystem's end. `hand_back` must wake an ordinary worker to take over.
    /// Only the beside worker calls this.
    pub fn go_off_duty(&self, hand_back: impl FnOnce()) {
        self.set_duty(Duty::Off);
        hand_back();
        self.wake_up.wait_while(&mut self.duty.lock(), |duty| *duty == Duty::Off);
    }

    pub fn has_retired(&self) -> bool {
        *self.duty.lock() == Duty::Retired
    }

    fn set_duty(&self, new: Duty) {
        let mut duty = self.duty.lock();
        if *duty != Duty::Retired {
            *duty = new;
        }
        drop(duty);
        self.wake_up.notify_one();
    }
}

/// Ends the beside worker when it is dropped. Each ordinary worker that has stood by holds one, and drops it on finding
/// the filesystem gone. The beside worker would not notice that itself while it is off duty.
pub struct RetireOnDrop(pub Arc<BesideWorker>);

impl Drop for RetireOnDrop {
    fn drop(&mut self) {
        self.0.unpin();
        self.0.set_duty(Duty::Retired);
    }
}
