//! Negotiates FUSE's features with the kernel, and sends the notifications that change the kernel's caches.

use std::ffi::OsStr;
use std::io;

use fuser::{INodeNo, InitFlags, KernelConfig, Notifier};

use crate::access::Problem;
use crate::backing::NodeId;
use crate::backing::coherence::Kernel;
use crate::guard::MountMode;
use crate::sys::features::Feature;

/// Asks the kernel for what the guard relies on, and gives true if the kernel can also expire entries.
///
/// `FUSE_DIRECT_IO_ALLOW_MMAP` must stay off. SQLite then cannot map a database that other sides share,
/// and reads it instead.
pub fn negotiate(config: &mut KernelConfig, mount_mode: &MountMode) -> io::Result<bool> {
    let for_mount_mode = match mount_mode {
        // On a mount, each use of a symlink is judged, so only a sandbox may cache them.
        MountMode::Sandbox => InitFlags::FUSE_CACHE_SYMLINKS,
        MountMode::Mount { impersonate: true, .. } => InitFlags::FUSE_POSIX_ACL,
        MountMode::Mount { .. } => InitFlags::empty(),
    };
    let required = InitFlags::FUSE_ATOMIC_O_TRUNC
        | InitFlags::FUSE_POSIX_LOCKS
        | InitFlags::FUSE_FLOCK_LOCKS
        | InitFlags::FUSE_DONT_MASK
        | InitFlags::FUSE_AUTO_INVAL_DATA
        | InitFlags::FUSE_DO_READDIRPLUS
        | InitFlags::FUSE_PARALLEL_DIROPS
        | InitFlags::FUSE_HANDLE_KILLPRIV_V2
        | for_mount_mode;
    config.add_capabilities(required).map_err(|missing| {
        io::Error::other(Problem::new(format!("this kernel's FUSE lacks {missing:?}"), "Linux 5.15 or later is needed"))
    })?;
    let _ = config.set_max_write(1 << 20);
    // Closes are background requests, and must not queue behind one another.
    let _ = config.set_max_background(256);
    Ok(config.capabilities().contains(InitFlags::FUSE_HAS_EXPIRE_ONLY) && Feature::Expiry.is_wanted())
}

/// The kernel's caches of names, attributes and pages, as `backing` controls them.
pub struct KernelCaches {
    pub notifier: Notifier,
    pub can_expire: bool,
}

impl Kernel for KernelCaches {
    fn drop_attributes(&self, node: NodeId) {
        let _ = self.notifier.inval_inode(INodeNo(node.0), -1, 0);
    }

    fn drop_pages(&self, node: NodeId, offset: u64) {
        let _ = self.notifier.inval_inode(INodeNo(node.0), offset as i64, 0);
    }

    fn store(&self, node: NodeId, offset: u64, bytes: &[u8]) {
        let _ = self.notifier.store(INodeNo(node.0), offset, bytes);
    }

    fn drop_name(&self, directory: NodeId, name: &OsStr) {
        let _ = self.notifier.inval_entry(INodeNo(directory.0), name);
    }

    fn expire_name(&self, directory: NodeId, name: &OsStr) {
        let _ = self.notifier.expire_entry(INodeNo(directory.0), name);
    }

    fn can_expire(&self) -> bool {
        self.can_expire
    }
}
