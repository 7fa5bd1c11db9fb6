//! Shows single files of the host's `/tmp` in the private one, guarded, while the sandbox runs.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode};
use rustix::io::{Errno, Result};
use rustix::mount::{MountAttrFlags, UnmountFlags, unmount};

use crate::sys::namespace::{attach, copy_of, place};

const MOST_FILES: usize = 1000;

/// The keeper's part. It must be made while the guarded view's `/tmp` is not covered yet.
pub struct Carrier {
    guarded_tmp: OwnedFd,
    /// The mount points that were made, and the directories for them, each with its parent.
    made: Vec<(OwnedFd, OsString, FileType)>,
    carried: usize,
}

impl Carrier {
    pub fn new(view: &OwnedFd) -> Result<Self> {
        Ok(Self { guarded_tmp: place(view, "/tmp".as_ref())?, made: Vec::new(), carried: 0 })
    }

    /// `path` starts beneath `/tmp`. Whatever the sandbox has there is covered, and never removed.
    pub fn carry(&mut self, path: &Path) -> Result<()> {
        if self.carried == MOST_FILES {
            return Err(Errno::NOSPC);
        }
        let restrictions = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
        let file = copy_of(place(&self.guarded_tmp, path)?, restrictions)?;
        let mut here = place(fs::open("/", fs::OFlags::PATH | fs::OFlags::CLOEXEC, Mode::empty())?, "/tmp".as_ref())?;
        let mut names = path.iter().peekable();
        while let Some(name) = names.next() {
            let (made, sort) = match names.peek() {
                Some(_) => (fs::mkdirat(&here, name, Mode::RWXU), FileType::Directory),
                None => (fs::mknodat(&here, name, FileType::RegularFile, Mode::RUSR, 0), FileType::RegularFile),
            };
            let parent = here;
            here = place(&parent, name.as_ref())?;
            if made.is_ok() {
                self.made.push((parent, name.into(), sort));
            }
        }
        self.carried += 1;
        attach(&file, here)
    }

    /// Removes the mount points, which later sessions would take for empty files.
    pub fn clear(self) {
        for (parent, name, sort) in self.made.into_iter().rev() {
            if sort == FileType::Directory {
                let _ = fs::unlinkat(&parent, &name, AtFlags::REMOVEDIR);
            } else if rustix::process::fchdir(&parent).is_ok() {
                while unmount(&name, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).is_ok() {}
                if fs::statat(&parent, &name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|found| found.st_size == 0) {
                    let _ = fs::unlinkat(&parent, &name, AtFlags::empty());
                }
            }
        }
    }
}
