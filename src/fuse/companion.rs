//! The one worker that serves on the caller's own core, so that neither side has to wake a core for the other.
//!
//! It has the lowest priority. The scheduler then counts its core as idle, and so leaves the caller there. After
//! each reply the companion yields to the caller. Any other work would starve it, so it serves only while a core is
//! spare and an ordinary worker is ready to take over. Off duty it waits here, and never on the device.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::process::Pid;
use rustix::thread::{CpuSet, gettid, sched_getcpu, sched_setaffinity};

use crate::host::Task;
use crate::sys::schedule;

/// The count of running threads jumps about, so one low reading holds for this long.
const ROOM_LASTS: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
enum Duty {
    Off,
    On,
    /// The filesystem has gone.
    Retired,
}

pub struct Companion {
    /// The cores that the guard may use.
    cores: CpuSet,
    /// It is `None` inside if the system has refused the priority.
    thread: OnceLock<Option<Pid>>,
    duty: Mutex<Duty>,
    wake_up: Condvar,
    had_room: Mutex<Option<Instant>>,
}

impl Companion {
    pub fn new(cores: CpuSet) -> Self {
        Self {
            cores,
            thread: OnceLock::new(),
            duty: Mutex::new(Duty::Off),
            wake_up: Condvar::new(),
            had_room: None.into(),
        }
    }

    pub fn is_this_thread() -> bool {
        schedule::has_lowest_priority()
    }

    /// Whether there has lately been a moment at which no more threads wanted to run than there are cores.
    /// This thread is one of them, and its caller may be.
    pub fn has_room(&self) -> bool {
        let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
        let running = load.split([' ', '/']).nth(3).and_then(|count| count.parse().ok());
        let mut had_room = self.had_room.lock();
        if running.is_some_and(|running: u32| running <= self.cores.count()) {
            *had_room = Some(Instant::now());
        }
        had_room.is_some_and(|time| time.elapsed() < ROOM_LASTS)
    }

    /// Sends the companion to the core of thread `caller`, and says whether it is on its way. The first worker
    /// that calls this becomes the companion.
    pub fn send_to(&self, caller: u32) -> bool {
        let Some(core) = self.core_of(caller) else { return false };
        self.thread.get_or_init(|| schedule::take_lowest_priority().ok().map(|()| gettid()));
        let is_coming = self.move_to(core);
        if is_coming {
            self.set_duty(Duty::On);
        }
        is_coming
    }

    /// Goes after a caller that runs elsewhere. Only the companion calls this.
    pub fn follow(&self, caller: u32) {
        if let Some(core) = self.core_of(caller).filter(|core| *core != sched_getcpu()) {
            self.move_to(core);
        }
    }

    fn core_of(&self, caller: u32) -> Option<usize> {
        Task::last_core(caller).filter(|core| *core < CpuSet::MAX_CPU && self.cores.is_set(*core))
    }

    fn move_to(&self, core: usize) -> bool {
        let mut only = CpuSet::new();
        only.set(core);
        self.confine(&only)
    }

    fn confine(&self, cores: &CpuSet) -> bool {
        matches!(self.thread.get(), Some(Some(thread)) if sched_setaffinity(Some(*thread), cores).is_ok())
    }

    /// Lets the companion finish what it is doing on any core, since its own may have been taken.
    pub fn set_free(&self) {
        self.confine(&self.cores);
    }

    /// Only the companion calls this. It has `hand_back` call another worker, and returns once it is sent to a caller.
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

/// Each other worker holds one. They end when they find the filesystem gone, and then the companion must end too.
pub struct RetireOnDrop(pub Arc<Companion>);

impl Drop for RetireOnDrop {
    fn drop(&mut self) {
        self.0.set_free();
        self.0.set_duty(Duty::Retired);
    }
}
