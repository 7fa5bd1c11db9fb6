//! Namespaces and mount attributes.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Result;
use rustix::mount::{MountAttrFlags, MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use rustix::net::{AddressFamily, SocketType, socket};
use rustix::thread::UnshareFlags;

use super::check;

/// Moves the calling thread out of the given namespaces, into new ones.
pub fn unshare(namespaces: UnshareFlags) -> Result<()> {
    // SAFETY: the descriptor table stays shared. Unsharing that is the one thing that could break other threads.
    unsafe { rustix::thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }
}

/// Adds restrictions to a mount, and to those beneath it if `recursive`.
pub fn restrict_mount(mount: impl AsFd, add: MountAttrFlags, recursive: bool) -> Result<()> {
    // These are the fields of `struct mount_attr`: set, clear, propagation and user namespace.
    let attributes: [u64; 4] = [add.bits().into(), 0, 0, 0];
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: the path and the attributes are valid for the call, and the size is theirs.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_fd().as_raw_fd(),
            c"".as_ptr(),
            flags,
            attributes.as_ptr(),
            size_of_val(&attributes),
        )
    })
    .map(drop)
}

/// Gives a detached copy of the mounts at and beneath `source`, with restrictions added.
pub fn clone_mounts(source: impl AsFd, restrictions: MountAttrFlags) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    let tree = open_tree(source, "", flags)?;
    restrict_mount(&tree, restrictions, true)?;
    Ok(tree)
}

/// Mounts a detached tree on `target`.
pub fn attach(tree: &OwnedFd, target: impl AsFd) -> Result<()> {
    move_mount(tree, "", target, "", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH)
}

/// Opens `path` beneath `root` with `O_PATH`, through no symlink.
pub fn open_beneath(root: impl AsFd, path: &Path) -> Result<OwnedFd> {
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
    openat2(root, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve)
}

/// Brings up the loopback interface of a new network namespace.
pub fn raise_loopback() -> Result<()> {
    let socket = socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_RUNNING) as i16;
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, which outlives the call.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }).map(drop)
}
