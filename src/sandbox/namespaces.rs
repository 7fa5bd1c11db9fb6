//! Enters the sandbox's namespaces.

use std::os::fd::OwnedFd;

use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process;
use rustix::thread::UnshareFlags;

use super::error::OrCannot;
use super::{diagnosis, mounts};
use crate::access::Problem;
use crate::network::NamespaceSetup;
use crate::policy::Network;
use crate::sys::namespace;

/// What the keeper holds once it is in the new namespaces.
pub struct Namespaces {
    /// The FUSE device, which the guard is to serve.
    pub device: OwnedFd,
    /// The FUSE filesystem, not yet attached anywhere.
    pub view: OwnedFd,
    /// The set-up of the network, if that is guarded.
    pub network_setup: Option<NamespaceSetup>,
}

/// Enters new namespaces, in which this user's ids are the only ones, and makes the view in them.
pub fn enter(network: Network) -> Result<Namespaces, Problem> {
    // A namespace shows its own limits, so the host's are read before it is entered.
    let limits = diagnosis::NamespaceLimits::read();
    let network_setup = unshare_all(network).map_err(|cause| limits.explain(&cause))?;
    if network != Network::Open {
        namespace::raise_loopback().or_cannot("bring up the loopback interface")?;
    }
    // The device has to be opened in the namespace that mounts it.
    let device = diagnosis::open_device()?;
    let view = mounts::new_view(&device).map_err(|cause| limits.explain(&cause.into()))?;
    Ok(Namespaces { device, view, network_setup })
}

/// Unshares each namespace. If the network is guarded, this begins its set-up on the way.
fn unshare_all(network: Network) -> std::io::Result<Option<NamespaceSetup>> {
    let uid = process::geteuid().as_raw();
    let gid = process::getegid().as_raw();
    namespace::unshare(UnshareFlags::NEWUSER)?;
    std::fs::write("/proc/self/setgroups", "deny")?;
    std::fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
    std::fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
    if network != Network::Open {
        namespace::unshare(UnshareFlags::NEWNET)?;
    }
    let network_setup = if network == Network::Guarded { Some(NamespaceSetup::begin()) } else { None };
    namespace::unshare(UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC)?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    Ok(network_setup)
}
