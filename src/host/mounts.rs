//! The mount table.

use anyhow::Result;

use crate::access::{Boundary, Problem};

/// Whether a guard's mount is the topmost one at `mountpoint`.
pub fn is_mounted(mountpoint: &Boundary) -> Result<bool> {
    let escape =
        |&byte: &u8| if b" \t\n\\".contains(&byte) { format!("\\{byte:03o}").into_bytes() } else { vec![byte] };
    let wanted: Vec<u8> = mountpoint.bytes().iter().flat_map(escape).collect();
    let table = std::fs::read("/proc/self/mounts")
        .map_err(|cause| Problem::new("cannot read the mount table", "/proc must be mounted").because(cause))?;
    let mut mounts =
        table.split(|&byte| byte == b'\n').map(|line| line.split(|&byte| byte == b' ').collect::<Vec<_>>());
    let topmost = mounts.rfind(|fields| fields.get(1) == Some(&&wanted[..]));
    Ok(topmost
        .is_some_and(|fields| fields[0] == b"pathward" && fields.get(2).is_some_and(|kind| kind.starts_with(b"fuse"))))
}
