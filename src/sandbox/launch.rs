//! What a sandbox is started with.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use rustix::termios::{Termios, Winsize};

use super::plan::MountPlan;

/// The user's terminal, after which the sandbox's pseudo-terminal is modelled.
pub struct TerminalSpec<'a> {
    pub real: BorrowedFd<'a>,
    pub modes: Termios,
    pub size: Winsize,
}

/// Everything that is needed to start a sandbox.
pub struct Launch<'a> {
    pub plan: &'a MountPlan,
    pub command: &'a [OsString],
    /// Environment variables to set.
    pub environment: &'a [(&'static str, String)],
    /// Patterns for the names of environment variables to remove.
    pub unset_env: &'a [String],
    /// The session's id.
    pub session: &'a str,
    /// The sandbox lasts until all its processes have ended, and not only the command.
    pub waits_for_all: bool,
    pub terminal: Option<TerminalSpec<'a>>,
    /// The control socket, which must go even if the guard is killed.
    pub control_socket: PathBuf,
}
