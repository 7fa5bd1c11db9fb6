//! Finds out by trying whether requests are served faster on the caller's core or on another.
//!
//! That depends on what waking a core costs, which in a virtual machine changes with the host's load. So the way
//! that is not in use gets a short turn now and then. This is a state machine, which is told the time.

use std::time::{Duration, Instant};

/// The clock is read once for this many requests.
pub const STEP: u64 = 16;
/// A step that takes longer has had a pause in it, and counts with this time only.
const LONGEST_STEP: Duration = Duration::from_millis(10);
/// The two ways are compared over this many steps each.
const WINDOW: u32 = 16;
/// How many windows lie between two trials. The number doubles each time that a trial confirms the choice.
const LEAST_PATIENCE: u32 = 2;
const MOST_PATIENCE: u32 = 64;
/// The caller's core has to be this much faster, since it is the worse choice once other work comes.
const HANDICAP: f64 = 1.05;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Way {
    /// A worker polls on another core than the caller's.
    #[default]
    Apart,
    /// The companion serves on the caller's core.
    Beside,
}

impl Way {
    fn other(self) -> Self {
        if self == Self::Apart { Self::Beside } else { Self::Apart }
    }
}

pub struct Trials {
    chosen: Way,
    /// What the last window took in the chosen way, while the other is being tried.
    to_beat: Option<Duration>,
    patience: u32,
    windows_since_trial: u32,
    steps: u32,
    taken: Duration,
    /// It is left out of its window, since it may hold a pause or the change of ways.
    slowest_step: Duration,
    last_step: Instant,
}

impl Trials {
    pub fn new(now: Instant) -> Self {
        let (chosen, to_beat, windows_since_trial, steps, taken, slowest_step) = Default::default();
        Self {
            chosen,
            to_beat,
            patience: LEAST_PATIENCE,
            windows_since_trial,
            steps,
            taken,
            slowest_step,
            last_step: now,
        }
    }

    /// The way in which the next requests should be served.
    pub fn way(&self) -> Way {
        if self.to_beat.is_some() { self.chosen.other() } else { self.chosen }
    }

    /// Notes that [`STEP`] more requests have been served. Says whether they came with no pause.
    pub fn step(&mut self, now: Instant) -> bool {
        let taken = now - std::mem::replace(&mut self.last_step, now);
        self.taken += taken.min(LONGEST_STEP);
        self.slowest_step = self.slowest_step.max(taken.min(LONGEST_STEP));
        self.steps += 1;
        if self.steps == WINDOW {
            self.end_window();
        }
        taken < LONGEST_STEP
    }

    fn end_window(&mut self) {
        let handicap = if self.way() == Way::Beside { HANDICAP } else { 1.0 };
        let taken = (std::mem::take(&mut self.taken) - std::mem::take(&mut self.slowest_step)).mul_f64(handicap);
        self.steps = 0;
        match self.to_beat.take() {
            Some(to_beat) if taken < to_beat => (self.chosen, self.patience) = (self.chosen.other(), LEAST_PATIENCE),
            Some(_) => self.patience = (2 * self.patience).min(MOST_PATIENCE),
            None if self.windows_since_trial + 1 < self.patience => self.windows_since_trial += 1,
            None => (self.to_beat, self.windows_since_trial) = (Some(taken), 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Serves 10,000 steps, whose cost in µs depends on the way. Gives the percentage that was served beside.
    fn share_beside(trials: &mut Trials, mut cost: impl FnMut(Way) -> u64) -> u32 {
        let mut beside = 0;
        for _ in 0..10_000 {
            beside += u32::from(trials.way() == Way::Beside);
            trials.step(trials.last_step + Duration::from_micros(cost(trials.way())));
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
        let mut steps = 0;
        let with_pauses = |way| {
            steps += 1;
            if steps % 101 == 0 {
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
