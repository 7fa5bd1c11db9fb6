//! Decides which of the host's changes the watchers inside are told of, and through which mount.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::fs::{self, Mode, OFlags};

use crate::access::{Kind, RealPath, Subject};
use crate::backing::Stat;
use crate::backing::coherence::replay::ReplayDestination;
use crate::session::Session;

/// A way to the root of the guard's own mount.
pub enum MountRoot {
    /// The root of a sandbox's view, with nothing mounted on it.
    View(OwnedFd),
    /// A mount point, with the device of the mount. A descriptor for it would keep it from being unmounted.
    Mountpoint(RealPath, u64),
}

impl MountRoot {
    /// The filesystem must be mounted already. This call sends it no request.
    pub fn at(mountpoint: &RealPath) -> rustix::io::Result<Self> {
        let (_, device) = open_root(mountpoint)?;
        Ok(Self::Mountpoint(mountpoint.clone(), device))
    }
}

/// Gives the directory that is at `mountpoint` now, and its device.
fn open_root(mountpoint: &RealPath) -> rustix::io::Result<(OwnedFd, u64)> {
    let root = fs::open(&**mountpoint, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let device = Stat::cached_of(&root)?.device;
    Ok((root, device))
}

/// The file watchers that use the guard's mount.
pub struct WatchersInside {
    pub session: Arc<Session>,
    pub root: MountRoot,
}

impl ReplayDestination for WatchersInside {
    fn mount(&self) -> Option<OwnedFd> {
        match &self.root {
            MountRoot::View(view) => view.try_clone().ok(),
            MountRoot::Mountpoint(path, device) => {
                let (root, found_device) = open_root(path).ok()?;
                // After an unmount, the helper's calls would change the real files beneath.
                (found_device == *device).then_some(root)
            }
        }
    }

    /// An event reveals a name, so it is raised only for what could be listed or read without a question.
    fn may_see(&self, path: &RealPath, is_dir: bool) -> bool {
        // Thread 0 counts as a member of every subagent, so the rules of all apply.
        let judge = self.session.judge_for(0);
        let is_allowed = |kind, path: &RealPath, is_dir| judge.would_pass(Subject::file(kind, path, is_dir));
        if judge.policies().any(|policy| policy.engine.is_hidden(path, is_dir)) {
            return false;
        }
        let may_list_parent = path.with_ancestors().nth(1).is_some_and(|parent| is_allowed(Kind::List, &parent, true));
        let reading = if is_dir { Kind::List } else { Kind::Read };
        may_list_parent || is_allowed(reading, path, is_dir)
    }
}
