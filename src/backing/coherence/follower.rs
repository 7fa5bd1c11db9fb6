//! The thread that follows the host between requests.
//!
//! The thread applies the watcher's events as they come. It also makes the sweeps and the repeated invalidations, and
//! keeps the notifier going.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use super::Coherence;
use super::invalidation::{NameRemoval, Repeat};
use super::kernel::Kernel;
use super::notifier::Priority;
use crate::sys::schedule;
use crate::sys::wait::wait;

/// How long after the session's start watching begins at the latest. Ending a watch takes milliseconds, which a short
/// command that stays out of the workspace need not pay.
const WATCH_DELAY: Duration = Duration::from_millis(30);
/// The pause between two looks at the events. Most are the guard's own and come in bursts, so the pause saves a wake-up
/// for each.
const PAUSE: Duration = Duration::from_millis(1);
/// The pause during a flood of events.
const PAUSE_IN_FLOOD: Duration = Duration::from_millis(10);
/// A flood is this many waits in a row that have ended almost at once.
const SHORT_WAITS_IN_FLOOD: u32 = 20;
/// How much later a [`Repeat`] is made.
const REPEAT_AFTER: Duration = Duration::from_millis(15);
/// Past this many nodes, the kernel is asked to let go of the files that nobody uses.
const MAX_NODES: usize = 2_000_000;
/// The shortest time between two such trims.
const TRIM_INTERVAL: Duration = Duration::from_secs(5);

// This method is here, and not in `mod.rs`, so that the two files do not import each other.
impl Coherence {
    /// Starts the thread that tells the kernel when what it has cached goes stale.
    pub fn connect(self: &Arc<Self>, kernel: Arc<dyn Kernel>) -> std::io::Result<()> {
        self.kernel.get_or_init(|| kernel);
        let coherence = self.clone();
        schedule::spawn("watch", move || {
            std::thread::sleep(WATCH_DELAY.saturating_sub(coherence.started.elapsed()));
            coherence.begin_watching();
            HostFollower::new(coherence).run();
        })?;
        Ok(())
    }
}

/// What the thread keeps from one turn of its loop to the next.
struct HostFollower {
    coherence: Arc<Coherence>,
    /// The host's mount table, which raises `POLLPRI` when it changes.
    mount_table: Option<File>,
    /// Notifications or repeats are left, so the next wait must end even if nothing happens.
    has_work_left: bool,
    /// How many waits in a row have ended almost at once.
    short_waits: u32,
    last_trim: Instant,
    /// The repeats that are to be made next, and when they were taken over from the rounds.
    repeats: Vec<Repeat>,
    repeats_taken: Instant,
}

impl HostFollower {
    fn new(coherence: Arc<Coherence>) -> Self {
        Self {
            coherence,
            mount_table: File::open("/proc/self/mountinfo").ok(),
            has_work_left: false,
            short_waits: 0,
            last_trim: Instant::now(),
            repeats: Vec::new(),
            repeats_taken: Instant::now(),
        }
    }

    fn run(mut self) {
        loop {
            let have_mounts_changed = self.wait_for_work();
            self.coherence.apply_events();
            if have_mounts_changed {
                self.coherence.nodes.host.forget_filesystems();
                self.coherence.is_sweep_wanted.store(true, SeqCst);
            }
            self.sweep_if_needed();
            self.repeat_if_due();
            let has_notifications_left = self.keep_notifier_going();
            self.has_work_left = has_notifications_left || !self.repeats.is_empty();
            std::thread::sleep(if self.short_waits < SHORT_WAITS_IN_FLOOD { PAUSE } else { PAUSE_IN_FLOOD });
        }
    }

    /// Waits for an event, a wake-up or a change of the host's mounts. Says whether the mounts have changed.
    fn wait_for_work(&mut self) -> bool {
        let wakeup = self.coherence.wakeup.as_fd();
        // An eventfd never raises `POLLPRI`, so it can fill the place of a mount table that could not be opened.
        let mount_table = self.mount_table.as_ref().map_or(wakeup, File::as_fd);
        let mut sources = [
            PollFd::from_borrowed_fd(mount_table, PollFlags::PRI),
            PollFd::new(&self.coherence.watcher, PollFlags::IN),
            PollFd::from_borrowed_fd(wakeup, PollFlags::IN),
        ];
        let start = Instant::now();
        wait(&mut sources, self.has_work_left.then_some(PAUSE));
        self.short_waits = if start.elapsed() < PAUSE { self.short_waits.saturating_add(1) } else { 0 };
        self.coherence.wakeup.reset();
        sources[0].revents().contains(PollFlags::PRI)
    }

    /// Makes the sweep that was asked for or, if there are too many nodes, one that frees the unused ones.
    fn sweep_if_needed(&mut self) {
        let coherence = &self.coherence;
        if coherence.is_sweep_wanted.swap(false, SeqCst) {
            coherence.in_round(|round| round.sweep(NameRemoval::Expire, Priority::Background));
        } else if self.last_trim.elapsed() > TRIM_INTERVAL && coherence.nodes.table.len() > MAX_NODES {
            coherence.in_round(|round| round.sweep(NameRemoval::Drop, Priority::Background));
            self.last_trim = Instant::now();
        }
    }

    /// Makes the repeats that have waited long enough, and then takes over those that have come since.
    fn repeat_if_due(&mut self) {
        if !self.repeats.is_empty() && self.repeats_taken.elapsed() >= REPEAT_AFTER {
            self.coherence.in_round(|round| round.repeat(std::mem::take(&mut self.repeats)));
        }
        if self.repeats.is_empty() {
            // The round's lock also holds the repeats that rounds have left.
            self.repeats = std::mem::take(&mut *self.coherence.round.lock());
            self.repeats_taken = Instant::now();
        }
    }

    /// Sees that the queued notifications are being sent, and says whether any are left.
    fn keep_notifier_going(&self) -> bool {
        let Some(kernel) = self.coherence.kernel.get() else { return false };
        self.coherence.notifier.ensure_sending(kernel)
    }
}
