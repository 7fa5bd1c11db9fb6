//! Which of the host's devices may be let into a sandbox.

use std::os::unix::fs::FileTypeExt;

use crate::access::{Problem, RealPath};
use crate::host::OnDisk;

/// The entries of `/dev` of which the sandbox has its own.
const SANDBOX_DEVICES: [&str; 5] = ["pts", "ptmx", "shm", "tty", "pathward"];

/// Whether `name` is a console, through which a program could watch the user's screen and take the keys that answer a
/// question.
fn is_console(name: &str) -> bool {
    let is_numbered = name.strip_prefix("tty").is_some_and(|rest| rest.parse::<u32>().is_ok());
    is_numbered || name == "console" || name.starts_with("vcs")
}

/// Fails if `path` must not be let in. Otherwise returns whether it exists.
pub fn check(path: &RealPath) -> Result<bool, Problem> {
    let Some(top) = path.strip_prefix("/dev").ok().and_then(|rest| rest.iter().next()) else {
        return Err(Problem::new("it does not lie beneath /dev", "name a device, such as /dev/dri or /dev/kvm"));
    };
    let top = top.to_string_lossy();
    if SANDBOX_DEVICES.contains(&&*top) || is_console(&top) {
        return Err(Problem::new("the sandbox has its own terminals and shared memory", "take it off the list"));
    }
    match path.lstat().map(|stat| stat.file_type()) {
        Ok(file_type) if file_type.is_char_device() || file_type.is_dir() => Ok(true),
        Ok(file_type) if file_type.is_block_device() => {
            Err(Problem::new("a disk would give its files past every rule", "mount it, and allow the mount point"))
        }
        Ok(_) => Err(Problem::new("it is not a device", "for a socket, use `sockets` or --socket")),
        Err(_) => Ok(false),
    }
}
