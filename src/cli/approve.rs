//! `pathward approve`

use std::os::fd::AsFd;

use rustix::process::Signal;

use super::live;
use super::output::Exit;
use crate::host::places::Places;
use crate::sys::signal::Signals;

/// The signals on which a command that holds a terminal or a mount cleans up and ends.
pub const ENDING: [Signal; 3] = [Signal::HUP, Signal::INT, Signal::TERM];

pub fn run() -> Exit {
    live::require_outside("approve")?;
    crate::prompt::approve(&Places::from_environment()?, None, Signals::catch(&ENDING)?.as_fd())?;
    Ok(0)
}
