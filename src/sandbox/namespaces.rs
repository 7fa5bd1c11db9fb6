//! Entering the sandbox's namespaces.

use std::os::fd::OwnedFd;

use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process;
use rustix::thread::UnshareFlags;

use super::error::Step;
use super::{diagnosis, mounts};
use crate::access::Problem;
use crate::network::Wiring;
use crate::policy::Network;
use crate::sys::namespace;

pub struct Entered {
    pub device: OwnedFd,
    pub view: OwnedFd,
    /// There is one if the network is guarded.
    pub wiring: Option<Wiring>,
}

/// Enters new namespaces, in which this user's ids are the only ones, and makes the view in them.
pub fn enter(network: Network) -> Result<Entered, Problem> {
    let (uid, gid) = (process::geteuid().as_raw(), process::getegid().as_raw());
    let enter = || {
        namespace::unshare(UnshareFlags::NEWUSER)?;
        std::fs::write("/proc/self/setgroups", "deny")?;
        std::fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        std::fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
        if network != Network::Open {
            namespace::unshare(UnshareFlags::NEWNET)?;
        }
        let wiring = (network == Network::Guarded).then(Wiring::begin);
        namespace::unshare(UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC)?;
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        Ok(wiring)
    };
    // A namespace shows its own limits, so the host's are read before it is entered.
    let limits = diagnosis::NamespaceLimits::read();
    let wiring = enter().map_err(|cause| limits.explain(&cause))?;
    if network != Network::Open {
        namespace::raise_loopback().step("bring up the loopback interface")?;
    }
    // The device has to be opened in the namespace that mounts it.
    let device = diagnosis::open_device()?;
    let view = mounts::new_view(&device).map_err(|cause| limits.explain(&cause.into()))?;
    Ok(Entered { device, view, wiring })
}
