//! The process that the user waits for, which stands in front of the guard of a `run`.
//!
//! A thread that waits for a stuck filesystem may be impossible to kill, and its process then cannot end.
//! The guard is therefore a child of this process, which passes signals on and ends without it if it must.

use std::io::{PipeReader, PipeWriter, Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::stdio;

use crate::sys::process::{exit_now, fork};
use crate::sys::signal::{self, Received, Signals};
use crate::sys::wait::wait;

/// How long the guard gets to end, once it has reported the exit status.
const PATIENCE: Duration = Duration::from_secs(1);
/// A signal to the whole job reaches the guard twice within this time: directly, and through the front.
const ECHO: Duration = Duration::from_millis(250);

/// The guard's view of the front.
pub struct Front {
    pid: Pid,
    status: PipeWriter,
    /// The last signal, whether the front has sent it, and when it came.
    last_signal: Option<(Signal, bool, Instant)>,
}

impl Front {
    /// Forks, and returns only in the child. The parent passes `signals` on to it, and ends as it does.
    pub fn split(signals: &[Signal]) -> Result<Self> {
        let (pid, (reader, status)) = (process::getpid(), std::io::pipe()?);
        let caught = Signals::catch(&[signals, &[Signal::CHILD]].concat())?;
        if let Some(guard) = fork().context("cannot start a process")? {
            drop(status);
            exit_now(stand_in_front(guard, &caught, reader));
        }
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        ensure!(process::getppid() == Some(pid), "pathward was killed as it started");
        Ok(Self { pid, status, last_signal: None })
    }

    /// Whether this is the second arrival of one signal to the whole job.
    pub fn is_echo(&mut self, received: &Received) -> bool {
        let is_from_front = received.sender == Some(self.pid);
        let is_echo = self.last_signal.is_some_and(|(signal, was_from_front, since)| {
            signal == received.signal && was_from_front != is_from_front && since.elapsed() < ECHO
        });
        self.last_signal = (!is_echo).then(|| (received.signal, is_from_front, Instant::now()));
        is_echo
    }

    /// Tells the front the exit status, and lets go of the standard streams, whose readers wait for their end.
    pub fn report(mut self, status: i32) {
        if let Ok(null) = std::fs::File::options().read(true).write(true).open("/dev/null") {
            let _ = stdio::dup2_stdin(&null).and(stdio::dup2_stdout(&null)).and(stdio::dup2_stderr(&null));
        }
        let _ = self.status.write_all(&[status as u8]);
    }
}

fn stand_in_front(guard: Pid, signals: &Signals, reader: PipeReader) -> i32 {
    let (mut reader, mut reported) = (Some(reader), None::<(u8, Instant)>);
    loop {
        if let Ok(Some((_, status))) = process::waitpid(Some(guard), WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if let Some(code) = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)) {
                return code;
            }
            if status.stopping_signal() == Some(libc::SIGTSTP) {
                signal::suspend(false);
            }
        }
        if let Some((status, _)) = reported.filter(|(_, since)| since.elapsed() >= PATIENCE) {
            return status.into();
        }
        let mut sources = vec![PollFd::new(signals, PollFlags::IN)];
        sources.extend(reader.as_ref().map(|reader| PollFd::new(reader, PollFlags::IN)));
        wait(&mut sources, reported.map(|_| PATIENCE / 10));
        if sources.get(1).is_some_and(|source| !source.revents().is_empty())
            && let Some(mut reader) = reader.take()
        {
            let mut status = [0];
            reported = reader.read_exact(&mut status).ok().map(|()| (status[0], Instant::now()));
        }
        while let Some(Received { signal, sender, from_terminal }) = signals.take() {
            // The terminal signals the whole job, except that a hang-up goes to the session's leader alone.
            let has_reached_guard =
                sender == Some(guard) || (from_terminal && ![Signal::HUP, Signal::CONT].contains(&signal));
            if signal != Signal::CHILD && !has_reached_guard {
                let _ = process::kill_process(guard, signal);
            }
        }
    }
}
