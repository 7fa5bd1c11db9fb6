//! Finds out by trying whether requests are served faster on the caller's core or on another.
//!
//! That depends on what waking a core costs, which in a virtual machine changes with the host's load. So the way
//! that is not in use gets a short turn now and then. [`Trials`] is a state machine that is told the time.

use std::time::{Duration, Instant};

/// A batch is this many requests. The clock is read once for each batch.
pub const BATCH: u64 = 16;
/// A batch that takes longer has had a pause in it, and counts with this time only.
const LONGEST_BATCH: Duration = Duration::from_millis(10);
/// The two ways are compared over this many batches each.
const BATCHES_PER_WINDOW: u32 = 16;
/// How many windows lie between two trials. The number doubles each time that a trial confirms the choice.
const MIN_TRIAL_INTERVAL: u32 = 2;
const MAX_TRIAL_INTERVAL: u32 = 64;
/// The caller's core has to be this much faster, since it is the worse choice once other work comes.
const BESIDE_HANDICAP: f64 = 1.05;

/// Where the worker that stays awake runs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Way {
    /// A worker polls on another core than the caller's.
    #[default]
    Apart,
    /// The beside worker serves on the caller's core.
    Beside,
}

impl Way {
    fn other(self) -> Self {
        if self == Self::Apart { Self::Beside } else { Self::Apart }
    }
}

/// Times windows of requests in both ways, and keeps to the faster way.
pub struct Trials {
    chosen: Way,
    /// What the last window took in the chosen way, while the other is being tried.
    to_beat: Option<Duration>,
    /// How many windows lie between two trials at present.
    trial_interval: u32,
    windows_since_trial: u32,
    /// How many batches the current window has had, and what they have taken.
    batches: u32,
    taken: Duration,
    /// The slowest batch is left out of its window, since it may hold a pause or the change of ways.
    slowest_batch: Duration,
    last_batch_end: Instant,
}

impl Trials {
    pub fn new(now: Instant) -> Self {
        Self {
            chosen: Way::default(),
            to_beat: None,
            trial_interval: MIN_TRIAL_INTERVAL,
            windows_since_trial: 0,
            batches: 0,
            taken: Duration::ZERO,
            slowest_batch: Duration::ZERO,
            last_batch_end: now,
        }
    }

    /// The way in which the next requests should be served.
    pub fn way(&self) -> Way {
        if self.to_beat.is_some() { self.chosen.other() } else { self.chosen }
    }

    /// Notes that [`BATCH`] more requests have been served. Gives true if they came with no pause.
    pub fn end_batch(&mut self, now: Instant) -> bool {
        let taken = now - self.last_batch_end;
        self.last_batch_end = now;
        let counted = taken.min(LONGEST_BATCH);
        self.taken += counted;
        self.slowest_batch = self.slowest_batch.max(counted);
        self.batches += 1;
        if self.batches == BATCHES_PER_WINDOW {
            self.end_window();
        }
        taken < LONGEST_BATCH
    }

    fn end_window(&mut self) {
        let handicap = if self.way() == Way::Beside { BESIDE_HANDICAP } else { 1.0 };
        let taken = (self.taken - self.slowest_batch).mul_f64(handicap);
        self.batches = 0;
        self.taken = Duration::ZERO;
        self.slowest_batch = Duration::ZERO;
        match self.to_beat.take() {
            // The window was a trial, and the other way has won it.
            Some(to_beat) if taken < to_beat => {
                self.chosen = self.chosen.other();
                self.trial_interval = MIN_TRIAL_INTERVAL;
            }
            // The window was a trial, and has confirmed the choice.
            Some(_) => self.trial_interval = (2 * self.trial_interval).min(MAX_TRIAL_INTERVAL),
            None if self.windows_since_trial + 1 < self.trial_interval => self.windows_since_trial += 1,
            // The next window is a trial.
            None => {
                self.to_beat = Some(taken);
                self.windows_since_trial = 0;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Serves 10,000 batches, whose cost in µs depends on the way. Gives the percentage that was served beside.
    fn share_beside(trials: &mut Trials, mut cost: impl FnMut(Way) -> u64) -> u32 {
        let mut beside = 0;
        for _ in 0..10_000 {
            beside += u32::from(trials.way() == Way::Beside);
            trials.end_batch(trials.last_batch_end + Duration::from_micros(cost(trials.way())));
        }
        beside / 100
    }

    #[test]
    fn the_choice_follows_the_machine_there_and_back() {
        let mut trials = Trials::new(Instant::now());
        assert!(share_beside(&mut trials, |way| if way == Way::Apart { 160 } else { 240 }) < 3);
        assert!(share_beside(&mut trials, |way| if way == Way::Apart { 1600 } else { 240 }) > 85);
        assert!(share_beside(&mut trials, |way| if way == Way::Apart { 160 } else { 240 }) < 15);
    }

    #[test]
    fn a_tie_goes_to_the_other_core() {
        assert!(share_beside(&mut Trials::new(Instant::now()), |_| 200) < 3);
    }

    #[test]
    fn pauses_do_not_keep_the_slower_way_in_use() {
        let mut batches = 0;
        let with_pauses = |way| {
            batches += 1;
            if batches % 101 == 0 {
                5_000_000
            } else if way == Way::Apart {
                480
            } else {
                240
            }
        };
        assert!(share_beside(&mut Trials::new(Instant::now()), with_pauses) > 85);
    }
}
