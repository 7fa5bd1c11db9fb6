//! Shows single programs of a lane through the guarded view, so that the guard learns when they start.

use std::os::fd::OwnedFd;

use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mount::MountAttrFlags;

use crate::access::Boundary;
use crate::policy::Lane;
use crate::sys::namespace::{attach, copy_of, place};

/// The keeper's part. It must be made while the lanes do not cover the guarded view yet.
pub struct Binder {
    /// Each lane with the directory that it covers, outer ones first.
    covered: Vec<(Boundary, OwnedFd)>,
}

impl Binder {
    pub fn new(view: &OwnedFd, lanes: &[Lane]) -> Self {
        Self {
            covered: lanes.iter().filter_map(|lane| Some((lane.path.clone(), place(view, &lane.path).ok()?))).collect(),
        }
    }

    /// Does nothing if the file is bound already. The kernel takes the mount away when the host replaces the file.
    pub fn bind(&self, file: &Boundary) -> Result<()> {
        let (rest, covered) = self
            .covered
            .iter()
            .find_map(|(lane, covered)| Some((file.strip_prefix(lane).ok()?, covered)))
            .ok_or(Errno::INVAL)?;
        let target = place(fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, file)?;
        let source = place(covered, rest)?;
        if fs::fstat(&target)?.st_dev == fs::fstat(&source)?.st_dev {
            return Ok(());
        }
        attach(&copy_of(source, MountAttrFlags::MOUNT_ATTR_RDONLY)?, target)
    }
}
