//! What init does while the command runs: it reaps, passes signals on, and waits for what the command leaves.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};
use rustix::termios;

use super::error::GUARD_FAILED;
use super::messages::{InitMessage, Leftovers, SandboxReport};
use crate::host;
use crate::sys::message_socket::MessageSocket;
use crate::sys::signal::{self, Signals};
use crate::sys::wait::wait;

/// How long other processes may outlast the command. A server whose input has just closed needs a moment to end.
const EXIT_GRACE: Duration = Duration::from_millis(100);
/// The signals by which a user ends a wait.
const ENDING_SIGNALS: [Signal; 4] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];

/// Watches over all processes of a sandbox, as their init.
pub struct Supervisor<'a> {
    pub command: Pid,
    pub link: &'a MessageSocket,
    pub signals: Signals,
    pub terminal: Option<&'a OwnedFd>,
}

/// How the wait for the command's leftover processes has ended.
#[derive(PartialEq)]
enum Others {
    AllEnded,
    /// The deadline has passed, or a signal has ended the wait.
    StillRunning,
    /// The guard is done, or gone, and init is to exit with this status.
    Exit(i32),
}

/// What has ended one wait.
enum WakeCause {
    /// A child may have changed its state, or the time is up.
    Children,
    Signal {
        signal: Signal,
        to_group: bool,
    },
    /// The guard is done, or gone, and init is to exit with this status.
    Exit(i32),
}

impl Supervisor<'_> {
    /// Runs until the sandbox is to end, and gives init's own exit status. The command's goes into a report.
    pub fn supervise(mut self, waits_for_all: bool) -> i32 {
        let _ = process::setpgid(Some(self.command), None);
        let mut was_told_to_end = false;
        let ending = loop {
            if let Some(ending) = self.reap_until_command() {
                break ending;
            }
            match self.wait_for_event(None) {
                WakeCause::Children => {}
                WakeCause::Signal { signal, to_group } => {
                    was_told_to_end |= [Signal::HUP, Signal::TERM].contains(&signal);
                    self.forward_signal(signal, to_group);
                }
                WakeCause::Exit(status) => return status,
            }
        };
        let status = ending.exit_status().unwrap_or(128 + ending.terminating_signal().unwrap_or(0));
        let mut others = self.wait_for_others(Some(Instant::now() + EXIT_GRACE));
        if others == Others::StillRunning && waits_for_all && !was_told_to_end && ending.exited() {
            self.link.send(&SandboxReport::Waiting(Leftovers::among(host::other_commands())), &[]);
            self.take_terminal();
            others = self.wait_for_others(None);
        }
        let killed = match others {
            Others::AllEnded => Vec::new(),
            Others::StillRunning => host::other_commands(),
            Others::Exit(own_status) => return own_status,
        };
        self.link.send(&SandboxReport::Exited(status, Leftovers::among(killed)), &[]);
        0
    }

    /// Reaps the children that have ended, and reports a stop of the command. Gives the command's status if it has
    /// ended.
    fn reap_until_command(&self) -> Option<WaitStatus> {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if pid != self.command {
                continue;
            }
            match status.stopping_signal() {
                Some(signal) => self.link.send(&SandboxReport::Stopped(signal), &[]),
                None => return Some(status),
            }
        }
        None
    }

    /// Waits for all other processes to end, until the deadline or a signal that ends the wait.
    fn wait_for_others(&self, deadline: Option<Instant>) -> Others {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some(_)) => continue,
                Ok(None) => {}
                Err(_) => return Others::AllEnded,
            }
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                return Others::StillRunning;
            }
            match self.wait_for_event(left) {
                WakeCause::Signal { signal, .. } if ENDING_SIGNALS.contains(&signal) => return Others::StillRunning,
                WakeCause::Exit(status) => return Others::Exit(status),
                _ => {}
            }
        }
    }

    /// Has Ctrl-C reach init, now that the command is gone.
    fn take_terminal(&mut self) {
        if let Some(terminal) = self.terminal
            && let Ok(signals) = Signals::catch(&[Signal::CHILD, Signal::INT, Signal::QUIT])
        {
            self.signals = signals;
            signal::block(&[Signal::TTOU]);
            let _ = termios::tcsetpgrp(terminal, process::getpid());
        }
    }

    fn wait_for_event(&self, timeout: Option<Duration>) -> WakeCause {
        let mut sources = [PollFd::new(self.link, PollFlags::IN), PollFd::new(&self.signals, PollFlags::IN)];
        wait(&mut sources, timeout);
        while let Some(received) = self.signals.take() {
            if received.signal != Signal::CHILD {
                return WakeCause::Signal { signal: received.signal, to_group: false };
            }
        }
        if sources[0].revents().is_empty() {
            return WakeCause::Children;
        }
        match self.link.receive() {
            Some((InitMessage::Signal { number, to_group }, _)) => Signal::from_named_raw(number)
                .map_or(WakeCause::Children, |signal| WakeCause::Signal { signal, to_group }),
            Some(_) => WakeCause::Exit(0),
            None => WakeCause::Exit(GUARD_FAILED),
        }
    }

    /// Sends a signal to the command, or to a group. That is the terminal's foreground group, if there is one, but
    /// `SIGCONT` always goes to the command's own.
    fn forward_signal(&self, signal: Signal, to_group: bool) {
        let foreground = self.terminal.and_then(|terminal| termios::tcgetpgrp(terminal).ok());
        let group = if signal == Signal::CONT { self.command } else { foreground.unwrap_or(self.command) };
        let _ = if to_group {
            process::kill_process_group(group, signal)
        } else {
            process::kill_process(self.command, signal)
        };
    }
}
