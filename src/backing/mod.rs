//! The host's files: nodes, handles, locks and change watching. Nothing here knows of a policy.
//!
//! No descriptor is kept for a node. Each operation resolves the very path that was judged, from the
//! served directory and through no symlink, and then checks that it has reached the node's file.

mod absent;
mod attributes;
mod entries;
mod files;
mod following;
mod handles;
mod host;
mod listing;
mod locks;
mod node;
mod nodes;
mod notify;
mod reach;
mod reaper;
mod removal;
mod retry;
mod shards;
mod spares;
mod sqlite;
mod stat;
mod target;
mod watch;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

pub use attributes::{Changes, Time};
pub use entries::{Entry, Making, Naming};
pub use files::Opened;
pub use handles::Handle;
pub use listing::Listed;
pub use node::Node;
pub use notify::Kernel;
pub use stat::Stat;
pub use target::{Child, Target};

use crate::access::Boundary;

pub type Result<T> = rustix::io::Result<T>;

pub struct Backing {
    host: host::Host,
    nodes: nodes::Nodes,
    absent: absent::Absent,
    handles: handles::Handles,
    reaper: reaper::Reaper,
    retries: retry::Retries,
    lock_waits: locks::Waits,
    watcher: watch::Watcher,
    notifier: notify::Notifier,
}

impl Backing {
    /// Serves `directory`, whose path is `top`. Files on the workspace's filesystem keep their numbers.
    /// `mountpoints` are the paths in the view on which something else is mounted.
    pub fn new(
        directory: OwnedFd,
        top: Boundary,
        workspace: &Boundary,
        mountpoints: Vec<Boundary>,
    ) -> io::Result<Arc<Self>> {
        let host = host::Host::new(directory, top.clone());
        let nodes = nodes::Nodes::new(&host.stat(&top)?, host.stat(workspace)?.device);
        Ok(Arc::new(Self {
            host,
            nodes,
            absent: absent::Absent::default(),
            handles: handles::Handles::default(),
            reaper: reaper::Reaper::default(),
            retries: retry::Retries::default(),
            lock_waits: locks::Waits::default(),
            watcher: watch::Watcher::new()?,
            notifier: notify::Notifier::new(mountpoints),
        }))
    }

    /// Starts telling the kernel when what it has cached goes stale.
    pub fn connect(self: &Arc<Self>, kernel: Box<dyn Kernel>, can_expire: bool) -> io::Result<()> {
        self.notifier.connect(kernel, can_expire);
        let backing = self.clone();
        std::thread::Builder::new().name("watch".into()).spawn(move || backing.follow_host()).map(drop)
    }
}
