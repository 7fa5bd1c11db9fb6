//! The host's files: nodes, handles, locks, and keeping the kernel's caches right. Nothing here knows of a policy.
//!
//! [`Backing`] only holds the parts together. The operations in [`ops`] use them.

pub mod coherence;
mod cursors;
mod groups;
mod halt;
mod handle;
mod handles;
mod handover;
mod host;
mod ids;
mod locks;
mod nodes;
pub mod ops;
pub mod probe;
pub mod reader;
mod retry;
mod space;
mod sqlite;
mod stat;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::fs::OFlags;

pub use cursors::Cursor;
pub use halt::{Halt, HaltResult, RequestContext, Result};
pub use handle::{DRAFT, EXEC, Handle};
pub use ids::{HandleId, LockOwner, NodeId, RequestId};
pub use locks::Lock;
pub use nodes::{Child, Node, PROBED_NAMES, Target, Watch};
pub use retry::CallStage;
pub use sqlite::database_of as sqlite_database_of;
pub use stat::Stat;

use crate::access::RealPath;
use crate::sys::filesystem::Filesystem;
use coherence::Coherence;
use cursors::Cursors;
use groups::HiddenGroups;
use handles::Handles;
use handover::Handover;
use locks::Locks;
use nodes::Nodes;
use retry::Retries;
use space::Space;

/// All that the guard knows about the host's files, and about what the kernel has of them.
pub struct Backing {
    pub nodes: Arc<Nodes>,
    pub coherence: Arc<Coherence>,
    pub handles: Handles,
    pub cursors: Cursors,
    pub locks: Locks,
    pub retries: Retries,
    pub handover: Arc<Handover>,
    space: Space,
    /// Present only in a sandbox, where files do not show their real groups and ACLs.
    groups: Option<HiddenGroups>,
}

/// Which of the host's directories is served, and how.
pub struct BackingConfig {
    /// The directory that the root of the mount shows.
    pub directory: OwnedFd,
    /// The path of that directory.
    pub top: RealPath,
    pub workspace: RealPath,
    /// The paths in the view on which something else is mounted.
    pub mountpoints: Vec<RealPath>,
    /// Every file shows the user's own group, as it must in a sandbox.
    pub hides_groups: bool,
}

impl Backing {
    pub fn new(BackingConfig { directory, top, workspace, mountpoints, hides_groups }: BackingConfig) -> Result<Self> {
        let nodes = Arc::new(Nodes::new(host::HostTree::new(directory, top), &workspace)?);
        Ok(Self {
            coherence: Arc::new(Coherence::new(nodes.clone(), workspace, mountpoints)?),
            nodes,
            handles: Handles::default(),
            cursors: Cursors::default(),
            locks: Locks::default(),
            retries: Retries::default(),
            handover: Arc::new(Handover::new()),
            space: Space::default(),
            groups: hides_groups.then(HiddenGroups::of_this_process),
        })
    }

    /// Whether the directory at `path`, with the attributes `stat`, is on a filesystem that needs no server.
    pub fn is_local(&self, path: &RealPath, stat: &Stat) -> bool {
        let host = &self.nodes.host;
        let Ok(file) = host.open(path, OFlags::PATH) else { return false };
        host.filesystem(file, stat) == Filesystem::Local
    }

    /// Gives a node with the path by which it is judged. The call fails with `ESTALE` if the node is unknown.
    pub fn target(&self, id: NodeId) -> Result<Target> {
        Ok(self.nodes.target(self.nodes.get(id)?))
    }
}
