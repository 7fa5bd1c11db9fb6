//! Looks a guard's mount up in the mount table.

use anyhow::Result;

use crate::access::{Problem, RealPath};

/// Whether a guard's mount is the topmost one at `mountpoint`.
pub fn is_mounted(mountpoint: &RealPath) -> Result<bool> {
    let wanted = escape_as_in_table(mountpoint.bytes());
    let table = std::fs::read("/proc/self/mounts")
        .map_err(|cause| Problem::new("cannot read the mount table", "/proc must be mounted").because(cause))?;
    // The first fields of a line are the source, the mount point and the filesystem's type.
    let mut mounts =
        table.split(|&byte| byte == b'\n').map(|line| line.split(|&byte| byte == b' ').collect::<Vec<_>>());
    let topmost = mounts.rfind(|fields| fields.get(1) == Some(&&wanted[..]));
    Ok(topmost
        .is_some_and(|fields| fields[0] == b"pathward" && fields.get(2).is_some_and(|kind| kind.starts_with(b"fuse"))))
}

/// The mount table writes spaces, tabs, line breaks and backslashes in octal.
fn escape_as_in_table(path: &[u8]) -> Vec<u8> {
    let mut escaped = Vec::new();
    for &byte in path {
        if b" \t\n\\".contains(&byte) {
            escaped.extend(format!("\\{byte:03o}").bytes());
        } else {
            escaped.push(byte);
        }
    }
    escaped
}
