//! Threads for the operations that may have to wait, so that the workers stay free for all others.
//!
//! Each filesystem with a server has a queue of its own, so one that is stuck holds up only its own calls.
//! The kernel lets no process end while the guard has its request. A request that has waited for a while
//! is therefore abandoned once its process is told to end.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::host::Task;
use crate::sys::schedule;

const MOST_THREADS_FOR_A_DEVICE: usize = 16;
const MOST_LOCAL_THREADS: usize = 256;
/// How long a thread stays when it has nothing to do.
const LINGER: Duration = Duration::from_secs(1);
/// How often the waiting requests are looked at, and how long one must have waited to be abandoned.
const CHECK: Duration = Duration::from_millis(250);
/// How long the end of the session waits for a request that has no process, such as a write of mapped pages.
const GRACE: Duration = Duration::from_secs(3);

type Work = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Jobs {
    waiting: VecDeque<(u64, Work)>,
    threads: usize,
    idle: usize,
}

#[derive(Default)]
struct Queue {
    jobs: Mutex<Jobs>,
    added: Condvar,
}

/// The thread that waits for a request.
#[derive(Clone, Copy)]
pub struct Caller {
    pub tid: u32,
    /// The request changes nothing, so it does no harm if the thread repeats it while it is still running.
    pub may_repeat: bool,
}

impl Caller {
    fn is_leaving(self) -> bool {
        let is_leaving =
            |task: Task| task.is_exiting() || task.is_being_killed() || (self.may_repeat && task.is_told_to_end());
        Task::read(self.tid).is_some_and(is_leaving)
    }
}

struct Unanswered {
    caller: Caller,
    since: Instant,
    abandon: Work,
}

#[derive(Default)]
struct State {
    /// By device, or under `None` for local work.
    queues: HashMap<Option<u64>, Arc<Queue>>,
    unanswered: HashMap<u64, Unanswered>,
    last_number: u64,
    has_watchdog: bool,
    is_ending: bool,
}

/// This type never holds two of its locks at once, and runs no work under one.
#[derive(Default)]
pub struct Offload(Mutex<State>);

impl Offload {
    /// Runs `work` for `caller`, in the queue of `device`. If the request is abandoned, `abandon` is called,
    /// and `work` may still be running or never start.
    pub fn run(self: &Arc<Self>, device: Option<u64>, caller: Caller, work: Work, abandon: Work) {
        let mut state = self.0.lock();
        state.last_number += 1;
        let (number, queue) = (state.last_number, state.queues.entry(device).or_default().clone());
        state.unanswered.insert(number, Unanswered { caller, since: Instant::now(), abandon });
        if !state.has_watchdog {
            let offload = self.clone();
            state.has_watchdog = schedule::spawn("watchdog", move || offload.abandon_in_time()).is_ok();
        }
        drop(state);
        let mut jobs = queue.jobs.lock();
        jobs.waiting.push_back((number, work));
        let most = if device.is_some() { MOST_THREADS_FOR_A_DEVICE } else { MOST_LOCAL_THREADS };
        if jobs.waiting.len() > jobs.idle && jobs.threads < most {
            let (offload, queue) = (self.clone(), queue.clone());
            jobs.threads += usize::from(schedule::spawn("offload", move || offload.serve(&queue)).is_ok());
        }
        queue.added.notify_one();
        if jobs.threads == 0 {
            jobs.waiting.pop_back();
            drop(jobs);
            self.abandon(number);
        }
    }

    /// Notes that the session is ending, so that no request is waited for indefinitely.
    pub fn wind_down(&self) {
        self.0.lock().is_ending = true;
    }

    fn serve(&self, queue: &Queue) {
        loop {
            let mut jobs = queue.jobs.lock();
            jobs.idle += 1;
            queue.added.wait_while_for(&mut jobs, |jobs| jobs.waiting.is_empty(), LINGER);
            jobs.idle -= 1;
            let Some((number, work)) = jobs.waiting.pop_front() else {
                jobs.threads -= 1;
                return;
            };
            drop(jobs);
            if self.0.lock().unanswered.contains_key(&number) {
                work();
            }
            let finished = self.0.lock().unanswered.remove(&number);
            drop(finished);
        }
    }

    fn abandon(&self, number: u64) {
        let request = self.0.lock().unanswered.remove(&number);
        if let Some(request) = request {
            (request.abandon)();
        }
    }

    fn abandon_in_time(&self) {
        loop {
            std::thread::sleep(CHECK);
            let mut state = self.0.lock();
            if state.unanswered.is_empty() {
                state.has_watchdog = false;
                return;
            }
            let waits =
                state.unanswered.iter().map(|(number, request)| (*number, request.caller, request.since.elapsed()));
            let (waits, is_ending): (Vec<_>, _) = (waits.collect(), state.is_ending);
            drop(state);
            for (number, caller, waited) in waits {
                if (waited > CHECK && caller.is_leaving()) || (waited > GRACE && is_ending) {
                    self.abandon(number);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    const NOBODY: Caller = Caller { tid: 0, may_repeat: false };

    #[test]
    fn a_stuck_device_holds_up_no_other_and_is_given_up_at_the_end() {
        let (offload, gate, (sender, events)) =
            (Arc::new(Offload::default()), Arc::new(Mutex::new(())), mpsc::channel());
        let closed = gate.lock();
        let send = |event: &'static str| -> Work {
            let sender = sender.clone();
            Box::new(move || sender.send(event).unwrap())
        };
        for _ in 0..2 * MOST_THREADS_FOR_A_DEVICE {
            let gate = gate.clone();
            offload.run(Some(1), NOBODY, Box::new(move || drop(gate.lock())), send("abandoned"));
        }
        offload.run(Some(2), NOBODY, send("done"), send("abandoned"));
        assert_eq!(events.recv(), Ok("done"));
        offload.wind_down();
        assert!(events.iter().take(2 * MOST_THREADS_FOR_A_DEVICE).all(|event| event == "abandoned"));
        drop(closed);
    }
}
