//! The two ways in which the filesystem is mounted.

use crate::access::RealPath;

/// Whether `pathward run` or `pathward mount` serves the filesystem. The guard has different cases to cover in each.
pub enum MountMode {
    /// The filesystem is the root of a sandbox, in which only the user's own ids exist.
    Sandbox,
    /// The filesystem shows the workspace at this mount point, and symlinks can lead out of it.
    Mount { mountpoint: RealPath, impersonate: bool },
}

impl MountMode {
    /// Whether the mount serves other users, each with their own permissions.
    pub fn impersonates(&self) -> bool {
        matches!(self, Self::Mount { impersonate: true, .. })
    }
}
