//! Blocking signals, and receiving them through a descriptor.

use std::mem::{MaybeUninit, size_of};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::Result;
use rustix::process::{Pid, Signal};

use super::check;

fn set_of(signals: &[Signal]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before anything reads it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal.as_raw());
        }
        set.assume_init()
    }
}

/// Changes the calling thread's signal mask. `how` is `SIG_BLOCK`, `SIG_UNBLOCK` or `SIG_SETMASK`.
fn change_mask(how: i32, signals: &[Signal]) {
    // SAFETY: the set is valid for the call, and the old mask is not asked for.
    unsafe { libc::pthread_sigmask(how, &set_of(signals), std::ptr::null_mut()) };
}

/// Blocks signals in this thread, and in the threads and processes that it starts later.
pub fn block(signals: &[Signal]) {
    change_mask(libc::SIG_BLOCK, signals);
}

/// Makes `command` start with no signal blocked.
pub fn unblock_in(command: &mut Command) -> &mut Command {
    // SAFETY: the closure calls only async-signal-safe functions and allocates nothing.
    unsafe {
        command.pre_exec(|| {
            change_mask(libc::SIG_SETMASK, &[]);
            Ok(())
        })
    }
}

/// Gives a signal its default action, whatever was inherited.
pub fn restore_default(signal: Signal) {
    // SAFETY: no handler is installed, so no code of ours runs in signal context.
    unsafe { libc::signal(signal.as_raw(), libc::SIG_DFL) };
}

/// Stops this process as Ctrl-Z would, and returns once it is continued. With `whole_job`, the rest of its process
/// group stops too.
pub fn suspend(whole_job: bool) {
    let _ = if whole_job {
        rustix::process::kill_current_process_group(Signal::TSTP)
    } else {
        rustix::process::kill_process(rustix::process::getpid(), Signal::TSTP)
    };
    // A blocked signal stays pending, so the process stops only here.
    change_mask(libc::SIG_UNBLOCK, &[Signal::TSTP]);
    block(&[Signal::TSTP]);
}

/// A signal that arrived.
pub struct ReceivedSignal {
    pub signal: Signal,
    /// The terminal sent the signal, and so meant it for a whole process group.
    pub from_terminal: bool,
    pub sender: Option<Pid>,
}

/// A signalfd, which is readable while one of the caught signals is pending.
pub struct Signals(OwnedFd);

impl Signals {
    /// Blocks `signals` and collects them here instead.
    pub fn catch(signals: &[Signal]) -> Result<Self> {
        block(signals);
        let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
        // SAFETY: the set is valid for the call.
        let fd = check(unsafe { libc::signalfd(-1, &set_of(signals), flags) })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// Takes the next pending signal, without waiting.
    pub fn take(&self) -> Option<ReceivedSignal> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut info).ok()?;
        // The structure begins with four 32-bit fields: `ssi_signo`, `ssi_errno`, `ssi_code` and `ssi_pid`.
        let fields = info.as_chunks().0;
        Some(ReceivedSignal {
            signal: Signal::from_named_raw(i32::from_ne_bytes(fields[0]))?,
            from_terminal: i32::from_ne_bytes(fields[2]) == libc::SI_KERNEL,
            sender: Pid::from_raw(i32::from_ne_bytes(fields[3])),
        })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Has `command` get `SIGTERM` if the thread that starts it ends first.
pub fn end_with_this_thread(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?)) }
}
