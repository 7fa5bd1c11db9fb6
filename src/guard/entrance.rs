//! How the filesystem is reached.

use crate::access::Boundary;

/// How the filesystem is reached, which decides what it has to mind.
pub enum Entrance {
    /// It is the root of a sandbox, in which only the user's own ids exist.
    Sandbox,
    /// It shows the workspace at this mount point, and links can lead out of it.
    Mount { mountpoint: Boundary, impersonate: bool },
}

impl Entrance {
    /// Whether the mount serves other users, each with their own permissions.
    pub fn impersonates(&self) -> bool {
        matches!(self, Self::Mount { impersonate: true, .. })
    }
}
