//! What the kernel knows about a socket's queue.

use std::os::fd::{AsFd, AsRawFd};

use rustix::io::Result;

/// How many of the bytes written to a TCP socket its peer has yet to acknowledge.
pub fn undelivered_bytes(socket: impl AsFd) -> Result<i32> {
    let mut bytes = 0;
    // SAFETY: the request writes one `int`, which outlives the call.
    super::check(unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) })?;
    Ok(bytes)
}
