//! Starting threads, and running one at the lowest priority.
//!
//! A thread passes its priority and its cores on to those that it starts, and an ordinary user cannot raise a
//! priority again. So each thread is started through [`spawn`].

use std::cell::OnceCell;
use std::io;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

type SpawnResult = io::Result<JoinHandle<()>>;

/// A thread that is to be started, and where to say how that went.
struct SpawnOrder {
    name: &'static str,
    work: Box<dyn FnOnce() + Send>,
    reply: Sender<SpawnResult>,
}

thread_local! {
    /// Set only in a thread of the lowest priority. It leads to an ordinary thread that starts others on its behalf.
    static STARTER: OnceCell<Sender<SpawnOrder>> = const { OnceCell::new() };
}

/// Starts a thread of ordinary priority, which may use each of the process's cores.
#[allow(clippy::disallowed_methods, reason = "this is the one place that starts threads")]
pub fn spawn(name: &'static str, work: impl FnOnce() + Send + 'static) -> SpawnResult {
    let Some(starter) = STARTER.with(|starter| starter.get().cloned()) else {
        return std::thread::Builder::new().name(name.into()).spawn(work);
    };
    let (reply, started) = mpsc::channel();
    let _ = starter.send(SpawnOrder { name, work: Box::new(work), reply });
    started.recv().map_err(io::Error::other)?
}

/// Makes the calling thread run only while no other wants its core. That cannot be undone.
pub fn take_lowest_priority() -> io::Result<()> {
    let (starter, orders) = mpsc::channel();
    spawn("starter", move || {
        for SpawnOrder { name, work, reply } in orders {
            let _ = reply.send(spawn(name, work));
        }
    })?;
    // SAFETY: the parameters are a valid value that outlives the call. On Linux, 0 stands for the calling thread.
    if unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &libc::sched_param { sched_priority: 0 }) } != 0 {
        return Err(io::Error::last_os_error());
    }
    STARTER.with(|own| own.set(starter)).map_err(|_| io::ErrorKind::AlreadyExists.into())
}

/// Whether the calling thread has called [`take_lowest_priority`].
pub fn has_lowest_priority() -> bool {
    STARTER.with(|starter| starter.get().is_some())
}

#[cfg(test)]
mod tests {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

    use super::*;

    fn policy_and_cores() -> (i32, u32) {
        // SAFETY: the call takes no pointer.
        (unsafe { libc::sched_getscheduler(0) }, sched_getaffinity(None).unwrap().count())
    }

    #[test]
    fn a_thread_of_the_lowest_priority_starts_ordinary_ones() {
        let ordinary = policy_and_cores();
        let (sender, reports) = mpsc::channel();
        let lowered = move || {
            take_lowest_priority().unwrap();
            let mut core = CpuSet::new();
            core.set(sched_getcpu());
            sched_setaffinity(None, &core).unwrap();
            sender.send(policy_and_cores()).unwrap();
            spawn("child", move || sender.send(policy_and_cores()).unwrap()).unwrap();
        };
        spawn("lowered", lowered).unwrap();
        assert_eq!(Vec::from_iter(reports), [(libc::SCHED_IDLE, 1), ordinary]);
    }
}
