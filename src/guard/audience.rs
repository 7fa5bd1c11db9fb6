//! Which of the host's changes the watchers inside are told of, and through which mount.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::fs::{self, Mode, OFlags};

use crate::access::{Boundary, Kind, Subject};
use crate::backing::Stat;
use crate::backing::coherence::replay::Audience;
use crate::session::Session;

/// A way to the root of the guard's own mount.
pub enum Door {
    /// A sandbox's view, with nothing mounted on it.
    View(OwnedFd),
    /// A mount point, with the device of the mount. Holding it open would keep it from being unmounted.
    Mountpoint(Boundary, u64),
}

impl Door {
    /// Must be called once the filesystem is mounted. It sends the filesystem no request.
    pub fn at(mountpoint: &Boundary) -> rustix::io::Result<Self> {
        Ok(Self::Mountpoint(mountpoint.clone(), open(mountpoint)?.1))
    }
}

fn open(mountpoint: &Boundary) -> rustix::io::Result<(OwnedFd, u64)> {
    let root = fs::open(&**mountpoint, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let device = Stat::cached_of(&root)?.device;
    Ok((root, device))
}

pub struct Inside {
    pub session: Arc<Session>,
    pub door: Door,
}

impl Audience for Inside {
    fn mount(&self) -> Option<OwnedFd> {
        match &self.door {
            Door::View(view) => view.try_clone().ok(),
            // After an unmount, the helper's calls would change the real files beneath.
            Door::Mountpoint(path, device) => open(path).ok().filter(|found| found.1 == *device).map(|found| found.0),
        }
    }

    /// An event tells a name. So it is raised only for what could be listed or read without a question.
    fn may_see(&self, path: &Boundary, is_dir: bool) -> bool {
        // The thread 0 belongs to every subagent.
        let judge = self.session.judge_for(0);
        let is_allowed = |kind, path: &Boundary, is_dir| judge.would_pass(Subject::file(kind, path, is_dir));
        let is_listed = || path.and_above().nth(1).is_some_and(|parent| is_allowed(Kind::List, &parent, true));
        !judge.policies().any(|policy| policy.engine.is_hidden(path, is_dir))
            && (is_listed() || is_allowed(if is_dir { Kind::List } else { Kind::Read }, path, is_dir))
    }
}
