//! The helper that mounts one of the host's files over its own name inside a sandbox, and takes it off again.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::{self, AtFlags, Mode, OFlags, StatxFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{MountAttrFlags, UnmountFlags, unmount};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};
use serde::{Deserialize, Serialize};

use crate::access::RealPath;
use crate::sys::namespace::{attach, clone_mounts, open_beneath, unshare};

pub const JOB: &str = "bind";

/// Which file to mount, and for whom.
#[derive(Serialize, Deserialize)]
pub struct Binding {
    /// A process in the sandbox's user namespace.
    pub keeper: i32,
    /// The thread in whose mount namespace the file is to appear.
    pub tid: u32,
    pub path: RealPath,
    /// The device and inode of the host's file, which is what the guard has judged.
    pub identity: (u64, u64),
    pub writable: bool,
}

/// What the guard asks of this helper.
#[derive(Serialize, Deserialize)]
pub enum BindOrder {
    /// Mounts the file. The reply comes with descriptors of the mount namespace and of the new mount.
    Attach(Binding),
    /// Unmounts the file. The order comes with the two descriptors that `Attach` gave.
    Detach,
}

pub fn main() -> std::io::Result<()> {
    let proc = fs::open("/proc", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let mut host_mounts = None;
    super::serve(|order, descriptors| {
        let result = match (order, descriptors) {
            (BindOrder::Attach(binding), _) => {
                if host_mounts.is_none() {
                    host_mounts = Some(join_sandbox(&proc, binding.keeper)?);
                }
                bind(&proc, &binding)
            }
            (BindOrder::Detach, [namespace, mount]) => unbind(&proc, namespace, mount).map(|()| Vec::new()),
            (BindOrder::Detach, _) => Err(Errno::BADF),
        };
        // Each order begins among the host's mounts.
        enter_mount_namespace(host_mounts.as_ref().ok_or(Errno::INVAL)?)?;
        result
    })
}

fn open_in_proc(proc: &OwnedFd, path: &str, flags: OFlags) -> Result<OwnedFd> {
    fs::openat(proc, path, flags | OFlags::CLOEXEC, Mode::empty())
}

fn enter_mount_namespace(namespace: &OwnedFd) -> Result<()> {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))
}

/// Enters the sandbox's user namespace. Gives a mount namespace with a copy of the host's mounts, which can be used
/// from there.
fn join_sandbox(proc: &OwnedFd, keeper: i32) -> Result<OwnedFd> {
    let user = open_in_proc(proc, &format!("{keeper}/ns/user"), OFlags::RDONLY)?;
    move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))?;
    unshare(UnshareFlags::NEWNS)?;
    open_in_proc(proc, "self/ns/mnt", OFlags::RDONLY)
}

/// Mounts the file, and gives descriptors of the thread's mount namespace and of the new mount.
fn bind(proc: &OwnedFd, Binding { tid, path, identity, writable, .. }: &Binding) -> Result<Vec<OwnedFd>> {
    let source = open_beneath(fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, path)?;
    let found = fs::statx(&source, "", AtFlags::EMPTY_PATH, StatxFlags::INO)?;
    if (fs::makedev(found.stx_dev_major, found.stx_dev_minor), found.stx_ino) != *identity {
        return Err(Errno::STALE);
    }
    let mut restrictions =
        MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    restrictions.set(MountAttrFlags::MOUNT_ATTR_RDONLY, !writable);
    let mount = clone_mounts(source, restrictions)?;
    let namespace = open_in_proc(proc, &format!("{tid}/ns/mnt"), OFlags::RDONLY)?;
    let root = open_in_proc(proc, &format!("{tid}/root"), OFlags::PATH)?;
    enter_mount_namespace(&namespace)?;
    let target = open_beneath(root, path)?;
    // A nested sandbox may show something else under that path.
    if fs::fstatfs(&target)?.f_type as u32 != libc::FUSE_SUPER_MAGIC as u32 {
        return Err(Errno::XDEV);
    }
    attach(&mount, target)?;
    Ok(vec![namespace, mount])
}

fn unbind(proc: &OwnedFd, namespace: &OwnedFd, mount: &OwnedFd) -> Result<()> {
    enter_mount_namespace(namespace)?;
    rustix::process::fchdir(proc)?;
    unmount(format!("self/fd/{}", mount.as_raw_fd()), UnmountFlags::DETACH)
}
