//! `pathward approve`: answers the questions of all live sessions.

use std::os::fd::AsFd;

use rustix::process::Signal;

use super::live;
use super::output::Exit;
use crate::host::places::Places;
use crate::sys::signal::Signals;

/// The signals on which a command that holds a terminal or a mount cleans up and ends.
pub const ENDING_SIGNALS: [Signal; 3] = [Signal::HUP, Signal::INT, Signal::TERM];

pub fn run() -> Exit {
    live::require_outside("approve")?;
    let places = Places::from_environment()?;
    let signals = Signals::catch(&ENDING_SIGNALS)?;
    crate::prompt::approve(&places, None, signals.as_fd())?;
    Ok(0)
}
