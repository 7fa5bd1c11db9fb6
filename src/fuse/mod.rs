//! The adapter between fuser and the guard, and the pacing of the workers that serve it.

mod adapter;
mod beside;
mod caches;
mod closes;
mod pace;
mod passthrough;
mod replies;
mod trials;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use fuser::{Config, MountOption, Session, SessionACL};

use crate::access::RealPath;
use crate::guard::Guard;
use crate::sys::schedule;
use adapter::Adapter;
use caches::KernelCaches;

/// A filesystem that the kernel has agreed on, and that is ready to be served.
pub struct Server(Session<Adapter>);

impl Server {
    /// Takes over a filesystem that a sandbox has mounted with `device`.
    pub fn on_device(guard: &Arc<Guard>, device: OwnedFd) -> io::Result<Self> {
        Self::start(guard, |adapter, config| Session::from_fd(adapter, device, SessionACL::All, config))
    }

    /// Mounts the filesystem, through `fusermount3` unless this is root.
    pub fn mounted(guard: &Arc<Guard>, mountpoint: &RealPath, allow_other: bool) -> io::Result<Self> {
        Self::start(guard, |adapter, mut config| {
            config.mount_options = vec![
                MountOption::FSName("pathward".into()),
                MountOption::Subtype("pathward".into()),
                MountOption::NoDev,
                MountOption::NoSuid,
            ];
            // The kernel's caches are shared between users, so it has to check permissions itself.
            if allow_other {
                config.acl = SessionACL::All;
                config.mount_options.push(MountOption::DefaultPermissions);
            }
            Session::new(adapter, mountpoint, &config)
        })
    }

    fn start(
        guard: &Arc<Guard>,
        connect: impl FnOnce(Adapter, Config) -> io::Result<Session<Adapter>>,
    ) -> io::Result<Self> {
        let adapter = Adapter::new(guard.clone());
        let can_expire = adapter.can_expire.clone();
        let device = adapter.replier.device.clone();
        let mut config = Config::default();
        config.n_threads = Some(adapter.pacer.workers());
        let session = connect(adapter, config)?;
        let _ = device.set(session.as_fd().try_clone_to_owned()?);
        let caches = KernelCaches { notifier: session.notifier(), can_expire: can_expire.get() == Some(&true) };
        guard.backing.coherence.connect(Arc::new(caches))?;
        Ok(Self(session))
    }

    /// Serves on other threads, and calls `ended` once the filesystem is unmounted or has failed.
    pub fn serve(self, ended: impl FnOnce(io::Result<()>) + Send + 'static) -> io::Result<()> {
        schedule::spawn("fuse", move || ended(self.0.run()))?;
        Ok(())
    }
}
