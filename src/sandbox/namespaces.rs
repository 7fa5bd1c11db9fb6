//! Entering the sandbox's namespaces.

use std::os::fd::OwnedFd;

use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process;
use rustix::thread::UnshareFlags;

use super::error::Step;
use super::{diagnosis, mounts};
use crate::access::Problem;
use crate::sys::namespace;

/// Enters new namespaces, in which this user's ids are the only ones, and makes the view in them.
pub fn enter(network: bool) -> Result<(OwnedFd, OwnedFd), Problem> {
    let (uid, gid) = (process::geteuid().as_raw(), process::getegid().as_raw());
    let mut namespaces = UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC;
    namespaces.set(UnshareFlags::NEWNET, !network);
    let enter = || {
        namespace::unshare(namespaces)?;
        std::fs::write("/proc/self/setgroups", "deny")?;
        std::fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        std::fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
        Ok(mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
    };
    // A namespace shows its own limits, so the host's are read before it is entered.
    let limits = diagnosis::NamespaceLimits::read();
    enter().map_err(|cause| limits.explain(&cause))?;
    if !network {
        namespace::raise_loopback().step("bring up the loopback interface")?;
    }
    // The device has to be opened in the namespace that mounts it.
    let device = diagnosis::open_device()?;
    let view = mounts::new_view(&device).map_err(|cause| limits.explain(&cause.into()))?;
    Ok((device, view))
}
