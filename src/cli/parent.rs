//! The process that the user waits for, which is the parent of the guard of a `run`.
//!
//! A thread that waits for a stuck filesystem may be impossible to kill, and its process then cannot end.
//! The guard is therefore a child of this process, which passes signals on and ends without it if it must.

use std::io::{PipeReader, PipeWriter, Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::output::detach_standard_streams;
use crate::sys::process::{exit_now, fork};
use crate::sys::signal::{self, ReceivedSignal, Signals};
use crate::sys::wait::wait;

/// How long the guard gets to end, once it has reported the exit status.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
/// A signal to the whole job reaches the guard twice within this time: directly, and through the parent.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(250);

/// A signal that has reached the guard once, and may come again the other way.
struct LastSignal {
    signal: Signal,
    is_from_parent: bool,
    received_at: Instant,
}

/// The guard's view of its parent.
pub struct ParentProcess {
    pid: Pid,
    status_writer: PipeWriter,
    last_signal: Option<LastSignal>,
}

impl ParentProcess {
    /// Forks, and returns only in the child, which is to be the guard.
    /// The parent passes `signals` on to the child, and exits with the child's status.
    pub fn fork_guard(signals: &[Signal]) -> Result<Self> {
        let pid = process::getpid();
        let (status_reader, status_writer) = std::io::pipe()?;
        let caught = Signals::catch(&[signals, &[Signal::CHILD]].concat())?;
        if let Some(guard) = fork().context("cannot start a process")? {
            drop(status_writer);
            exit_now(wait_for_guard(guard, &caught, status_reader));
        }
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        ensure!(process::getppid() == Some(pid), "pathward was killed as it started");
        Ok(Self { pid, status_writer, last_signal: None })
    }

    /// Notes a signal, and says whether it is the second arrival of one signal to the whole job.
    pub fn is_duplicate(&mut self, received: &ReceivedSignal) -> bool {
        let is_from_parent = received.sender == Some(self.pid);
        let is_duplicate = self.last_signal.take().is_some_and(|last| {
            last.signal == received.signal
                && last.is_from_parent != is_from_parent
                && last.received_at.elapsed() < DUPLICATE_WINDOW
        });
        if !is_duplicate {
            self.last_signal =
                Some(LastSignal { signal: received.signal, is_from_parent, received_at: Instant::now() });
        }
        is_duplicate
    }

    /// Tells the parent the exit status, and lets go of the standard streams, whose readers wait for their end.
    pub fn report_status(mut self, status: i32) {
        detach_standard_streams();
        let _ = self.status_writer.write_all(&[status as u8]);
    }
}

/// The exit status that the guard has sent before its end.
struct ReportedStatus {
    status: u8,
    received_at: Instant,
}

/// Runs in the parent. Gives the guard's exit status or, if the guard does not end in time, the one it has reported.
fn wait_for_guard(guard: Pid, signals: &Signals, status_reader: PipeReader) -> i32 {
    let mut status_reader = Some(status_reader);
    let mut reported: Option<ReportedStatus> = None;
    loop {
        if let Ok(Some((_, status))) = process::waitpid(Some(guard), WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if let Some(code) = status.exit_status() {
                return code;
            }
            if let Some(signal) = status.terminating_signal() {
                return 128 + signal;
            }
            // The shell sees only this process, so it has to stop when the guard does.
            if status.stopping_signal() == Some(libc::SIGTSTP) {
                signal::suspend(false);
            }
        }
        if let Some(reported) = &reported
            && reported.received_at.elapsed() >= EXIT_TIMEOUT
        {
            return reported.status.into();
        }

        let mut sources = vec![PollFd::new(signals, PollFlags::IN)];
        if let Some(reader) = &status_reader {
            sources.push(PollFd::new(reader, PollFlags::IN));
        }
        wait(&mut sources, reported.is_some().then_some(EXIT_TIMEOUT / 10));
        let is_status_ready = sources.get(1).is_some_and(|source| !source.revents().is_empty());
        if is_status_ready && let Some(mut reader) = status_reader.take() {
            let mut status = [0];
            if reader.read_exact(&mut status).is_ok() {
                reported = Some(ReportedStatus { status: status[0], received_at: Instant::now() });
            }
        }
        pass_on_signals(guard, signals);
    }
}

/// Sends the guard each signal that has arrived, unless the guard has got it too.
fn pass_on_signals(guard: Pid, signals: &Signals) {
    while let Some(ReceivedSignal { signal, sender, from_terminal }) = signals.take() {
        // The terminal signals the whole job, except that a hang-up goes to the session's leader alone.
        let has_reached_guard =
            sender == Some(guard) || (from_terminal && ![Signal::HUP, Signal::CONT].contains(&signal));
        if signal != Signal::CHILD && !has_reached_guard {
            let _ = process::kill_process(guard, signal);
        }
    }
}
