//! Shows single files of the host's `/tmp` in the private one, guarded, while the sandbox runs.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode};
use rustix::io::{Errno, Result};
use rustix::mount::{MountAttrFlags, UnmountFlags, unmount};

use crate::sys::namespace::{attach, clone_mounts, open_beneath};

const MAX_FILES: usize = 1000;

/// Mounts files of the guarded view's `/tmp` in the private one. It lives in the keeper.
pub struct TmpFiles {
    guarded_tmp: OwnedFd,
    /// The mount points that were created, and the directories for them, in that order.
    created: Vec<CreatedEntry>,
    mount_count: usize,
}

struct CreatedEntry {
    parent: OwnedFd,
    name: OsString,
    is_dir: bool,
}

impl TmpFiles {
    /// Must be called while the guarded view's `/tmp` is not covered yet.
    pub fn new(view: &OwnedFd) -> Result<Self> {
        Ok(Self { guarded_tmp: open_beneath(view, "/tmp".as_ref())?, created: Vec::new(), mount_count: 0 })
    }

    /// Mounts the file at `path`, which is relative to `/tmp`. What the sandbox has there is covered, never removed.
    pub fn mount(&mut self, path: &Path) -> Result<()> {
        if self.mount_count == MAX_FILES {
            return Err(Errno::NOSPC);
        }
        let restrictions = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
        let file = clone_mounts(open_beneath(&self.guarded_tmp, path)?, restrictions)?;
        let mut here =
            open_beneath(fs::open("/", fs::OFlags::PATH | fs::OFlags::CLOEXEC, Mode::empty())?, "/tmp".as_ref())?;
        let mut names = path.iter().peekable();
        while let Some(name) = names.next() {
            let is_dir = names.peek().is_some();
            let created = if is_dir {
                fs::mkdirat(&here, name, Mode::RWXU)
            } else {
                fs::mknodat(&here, name, FileType::RegularFile, Mode::RUSR, 0)
            };
            let parent = here;
            here = open_beneath(&parent, name.as_ref())?;
            if created.is_ok() {
                self.created.push(CreatedEntry { parent, name: name.into(), is_dir });
            }
        }
        self.mount_count += 1;
        attach(&file, here)
    }

    /// Removes the mount points, which later sessions would take for empty files.
    pub fn clear(self) {
        for CreatedEntry { parent, name, is_dir } in self.created.into_iter().rev() {
            if is_dir {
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
