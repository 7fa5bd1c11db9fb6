//! Shows single programs of a lane through the guarded view, so that the guard learns when they start.

use std::os::fd::OwnedFd;

use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mount::MountAttrFlags;

use crate::access::RealPath;
use crate::policy::Lane;
use crate::sys::namespace::{attach, clone_mounts, open_beneath};

/// Mounts programs from the guarded view over their files in lanes. It lives in the keeper.
pub struct ProgramBinder {
    /// The path of each lane, with the directory of the guarded view that the lane covers. Outer lanes come first.
    covered: Vec<(RealPath, OwnedFd)>,
}

impl ProgramBinder {
    /// Must be called while the lanes do not cover the guarded view yet.
    pub fn new(view: &OwnedFd, lanes: &[Lane]) -> Self {
        let mut covered = Vec::new();
        for lane in lanes {
            if let Ok(directory) = open_beneath(view, &lane.path) {
                covered.push((lane.path.clone(), directory));
            }
        }
        Self { covered }
    }

    /// Binds a file, unless it is bound already. The kernel takes the mount away when the host replaces the file.
    pub fn bind(&self, file: &RealPath) -> Result<()> {
        let (rest, covered) = self
            .covered
            .iter()
            .find_map(|(lane, covered)| Some((file.strip_prefix(lane).ok()?, covered)))
            .ok_or(Errno::INVAL)?;
        let target = open_beneath(fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, file)?;
        let source = open_beneath(covered, rest)?;
        if fs::fstat(&target)?.st_dev == fs::fstat(&source)?.st_dev {
            return Ok(());
        }
        attach(&clone_mounts(source, MountAttrFlags::MOUNT_ATTR_RDONLY)?, target)
    }
}
