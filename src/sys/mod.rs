//! Safe wrappers for the system calls that `rustix` lacks or marks unsafe. All of the crate's `unsafe` code is here.
#![allow(unsafe_code)]

pub mod fanotify;
pub mod features;
pub mod filesystem;
pub mod lock;
pub mod message_socket;
pub mod namespace;
pub mod panic;
pub mod process;
pub mod schedule;
pub mod signal;
pub mod socket;
pub mod thread;
pub mod wait;

use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

use rustix::io::{Errno, Result};

/// The name under which a descriptor can be reopened, or given to a call that takes only paths.
pub fn fd_path(fd: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// Turns the C convention of -1 and `errno` into a result.
fn check<T: Copy + Into<i64>>(returned: T) -> Result<T> {
    if returned.into() < 0 {
        return Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO));
    }
    Ok(returned)
}
