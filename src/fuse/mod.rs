//! The thin adapter between fuser and the guard.

mod adapter;
mod closes;
mod pace;
mod passthrough;
mod replies;

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use fuser::{Config, INodeNo, InitFlags, KernelConfig, MountOption, Notifier, Session, SessionACL};

use crate::access::Boundary;
use crate::backing::Kernel;
use crate::guard::{Entrance, Guard};
use crate::sys::features::Feature;
use adapter::Adapter;

/// A filesystem that the kernel has agreed on, and that is ready to be served.
pub struct Server(Session<Adapter>);

impl Server {
    /// Takes over a filesystem that a sandbox has mounted with `device`.
    pub fn on_device(guard: &Arc<Guard>, device: OwnedFd) -> io::Result<Self> {
        Self::start(guard, |adapter, config| Session::from_fd(adapter, device, SessionACL::All, config))
    }

    /// Mounts the filesystem, through `fusermount3` unless this is root.
    pub fn mounted(guard: &Arc<Guard>, mountpoint: &Boundary, allow_other: bool) -> io::Result<Self> {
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
        let (can_expire, pace) = (adapter.can_expire.clone(), adapter.pace.clone());
        let mut config = Config::default();
        config.n_threads = Some(pace.workers());
        let session = connect(adapter, config)?;
        pace.attend(session.as_fd().try_clone_to_owned()?);
        guard.backing.connect(Box::new(Caches(session.notifier())), can_expire.load(Ordering::Relaxed))?;
        Ok(Self(session))
    }

    /// Serves on other threads, and calls `ended` once the filesystem is unmounted or has failed.
    pub fn serve(self, ended: impl FnOnce(io::Result<()>) + Send + 'static) -> io::Result<()> {
        std::thread::Builder::new().name("fuse".into()).spawn(move || ended(self.0.run())).map(drop)
    }
}

/// Asks the kernel for what the guard relies on, and says whether entries can be expired.
fn negotiate(config: &mut KernelConfig, entrance: &Entrance) -> io::Result<bool> {
    let required = InitFlags::FUSE_ATOMIC_O_TRUNC
        | InitFlags::FUSE_POSIX_LOCKS
        | InitFlags::FUSE_FLOCK_LOCKS
        | InitFlags::FUSE_DONT_MASK
        | InitFlags::FUSE_AUTO_INVAL_DATA
        | InitFlags::FUSE_DO_READDIRPLUS
        | InitFlags::FUSE_PARALLEL_DIROPS
        | InitFlags::FUSE_HANDLE_KILLPRIV_V2
        | match entrance {
            // On a mount, each use of a link is judged.
            Entrance::Sandbox => InitFlags::FUSE_CACHE_SYMLINKS,
            Entrance::Mount { impersonate: true, .. } => InitFlags::FUSE_POSIX_ACL,
            Entrance::Mount { .. } => InitFlags::empty(),
        };
    config.add_capabilities(required).map_err(|missing| {
        io::Error::other(format!("this kernel's FUSE lacks {missing:?}; Linux 5.15 or later is needed"))
    })?;
    let _ = config.set_max_write(1 << 20);
    // Closes are background requests, and must not queue behind one another.
    let _ = config.set_max_background(256);
    Ok(config.capabilities().contains(InitFlags::FUSE_HAS_EXPIRE_ONLY) && Feature::Expiry.is_wanted())
}

struct Caches(Notifier);

impl Kernel for Caches {
    fn drop_attributes(&self, node: u64) {
        let _ = self.0.inval_inode(INodeNo(node), -1, 0);
    }

    fn drop_content(&self, node: u64) {
        let _ = self.0.inval_inode(INodeNo(node), 0, 0);
    }

    fn drop_name(&self, directory: u64, name: &OsStr) {
        let _ = self.0.inval_entry(INodeNo(directory), name);
    }

    fn expire_name(&self, directory: u64, name: &OsStr) {
        let _ = self.0.expire_entry(INodeNo(directory), name);
    }
}
