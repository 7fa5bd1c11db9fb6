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

const MAX_THREADS_PER_DEVICE: usize = 16;
const MAX_LOCAL_THREADS: usize = 256;
/// How long a thread stays when it has nothing to do.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// How often the waiting requests are looked at, and how long one must have waited to be abandoned.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// How long the end of the session waits for a request that has no process, such as a write of mapped pages.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);

type Work = Box<dyn FnOnce() + Send>;

/// The work that waits in one queue, each with the number of its request, and the counts of the queue's threads.
#[derive(Default)]
struct QueueState {
    waiting: VecDeque<(u64, Work)>,
    threads: usize,
    idle: usize,
}

/// The work for one filesystem with a server, or for all local ones.
#[derive(Default)]
struct WorkQueue {
    jobs: Mutex<QueueState>,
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
    /// Whether the thread is trying to end, and only its request holds it back.
    fn is_leaving(self) -> bool {
        let is_leaving =
            |task: Task| task.is_exiting() || task.is_being_killed() || (self.may_repeat && task.is_told_to_end());
        Task::read(self.tid).is_some_and(is_leaving)
    }
}

/// A request whose work waits or runs.
struct Unanswered {
    caller: Caller,
    since: Instant,
    abandon: Work,
}

#[derive(Default)]
struct State {
    /// The queues by device. The queue for local work is under `None`.
    queues: HashMap<Option<u64>, Arc<WorkQueue>>,
    unanswered: HashMap<u64, Unanswered>,
    last_number: u64,
    has_watchdog: bool,
    is_ending: bool,
}

/// The queues and their threads. This type never holds two of its locks at once, and runs no work under one.
#[derive(Default)]
pub struct Offload {
    state: Mutex<State>,
}

impl Offload {
    /// Runs `work` for `caller`, in the queue of `device`. If the request is abandoned, `abandon` is called,
    /// and `work` may still be running or never start.
    pub fn run(self: &Arc<Self>, device: Option<u64>, caller: Caller, work: Work, abandon: Work) {
        let mut state = self.state.lock();
        state.last_number += 1;
        let number = state.last_number;
        let queue = state.queues.entry(device).or_default().clone();
        state.unanswered.insert(number, Unanswered { caller, since: Instant::now(), abandon });
        if !state.has_watchdog {
            let offload = self.clone();
            state.has_watchdog = schedule::spawn("watchdog", move || offload.run_watchdog()).is_ok();
        }
        drop(state);
        let mut jobs = queue.jobs.lock();
        jobs.waiting.push_back((number, work));
        let max_threads = if device.is_some() { MAX_THREADS_PER_DEVICE } else { MAX_LOCAL_THREADS };
        if jobs.waiting.len() > jobs.idle && jobs.threads < max_threads {
            let offload = self.clone();
            let queue = queue.clone();
            let spawned = schedule::spawn("offload", move || offload.serve(&queue));
            if spawned.is_ok() {
                jobs.threads += 1;
            }
        }
        queue.added.notify_one();
        if jobs.threads == 0 {
            // No thread could be started, so the work would never run.
            jobs.waiting.pop_back();
            drop(jobs);
            self.abandon(number);
        }
    }

    /// Notes that the session is ending, so that no request is waited for indefinitely.
    pub fn begin_shutdown(&self) {
        self.state.lock().is_ending = true;
    }

    fn serve(&self, queue: &WorkQueue) {
        loop {
            let mut jobs = queue.jobs.lock();
            jobs.idle += 1;
            queue.added.wait_while_for(&mut jobs, |jobs| jobs.waiting.is_empty(), IDLE_TIMEOUT);
            jobs.idle -= 1;
            let Some((number, work)) = jobs.waiting.pop_front() else {
                jobs.threads -= 1;
                return;
            };
            drop(jobs);
            let is_wanted = self.state.lock().unanswered.contains_key(&number);
            if is_wanted {
                work();
            }
            // The request's closure is dropped only after the lock is released.
            let finished = self.state.lock().unanswered.remove(&number);
            drop(finished);
        }
    }

    fn abandon(&self, number: u64) {
        let request = self.state.lock().unanswered.remove(&number);
        if let Some(request) = request {
            (request.abandon)();
        }
    }

    /// Abandons the requests that hold up the end of their process or of the session. Returns once none is unanswered.
    fn run_watchdog(&self) {
        loop {
            std::thread::sleep(CHECK_INTERVAL);
            let mut state = self.state.lock();
            if state.unanswered.is_empty() {
                state.has_watchdog = false;
                return;
            }
            let waits: Vec<_> = state
                .unanswered
                .iter()
                .map(|(number, request)| (*number, request.caller, request.since.elapsed()))
                .collect();
            let is_ending = state.is_ending;
            drop(state);
            for (number, caller, waited) in waits {
                if (waited > CHECK_INTERVAL && caller.is_leaving()) || (waited > SHUTDOWN_GRACE && is_ending) {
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
        let offload = Arc::new(Offload::default());
        let gate = Arc::new(Mutex::new(()));
        let (sender, events) = mpsc::channel();
        let closed = gate.lock();
        let send = |event: &'static str| -> Work {
            let sender = sender.clone();
            Box::new(move || sender.send(event).unwrap())
        };
        for _ in 0..2 * MAX_THREADS_PER_DEVICE {
            let gate = gate.clone();
            offload.run(Some(1), NOBODY, Box::new(move || drop(gate.lock())), send("abandoned"));
        }
        offload.run(Some(2), NOBODY, send("done"), send("abandoned"));
        assert_eq!(events.recv(), Ok("done"));
        offload.begin_shutdown();
        assert!(events.iter().take(2 * MAX_THREADS_PER_DEVICE).all(|event| event == "abandoned"));
        drop(closed);
    }
}
