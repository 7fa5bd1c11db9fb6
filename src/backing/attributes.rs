//! Reading and changing attributes, extended ones included.

use std::ffi::OsStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::buffer::spare_capacity;
use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, StatVfs, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;

use super::entries::reopen;
use super::host::Filesystem;
use super::{Backing, Entry, Handle, Node, Result, Stat, Target};
use crate::sys::fd_path;

#[derive(Clone, Copy)]
pub enum Time {
    Now,
    At(SystemTime),
}

/// What a `setattr` asks for.
#[derive(Clone, Copy)]
pub struct Changes {
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub size: Option<u64>,
    pub accessed: Option<Time>,
    pub modified: Option<Time>,
}

fn timespec(time: Option<Time>) -> Timespec {
    let nanos = match time {
        None => return Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
        Some(Time::Now) => return Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW },
        Some(Time::At(time)) => time
            .duration_since(UNIX_EPOCH)
            .map_or_else(|before| -(before.duration().as_nanos() as i128), |after| after.as_nanos() as i128),
    };
    Timespec { tv_sec: nanos.div_euclid(1_000_000_000) as i64, tv_nsec: nanos.rem_euclid(1_000_000_000) as _ }
}

impl Backing {
    /// Prepares attributes for the kernel, and notes that it has them.
    pub(super) fn describe(&self, node: &Node, stat: Stat) -> Entry {
        let number = self.nodes.number(stat.device, stat.raw.stx_ino);
        let has_twin = stat.has_other_names() && self.nodes.of_file(&stat).nth(1).is_some();
        node.state.lock().reported = stat.stamp();
        // The kernel takes two nodes for two files, and would miss changes made through the other.
        let attributes_last = if has_twin { Duration::ZERO } else { self.attributes_last(node, &stat) };
        Entry { id: node.id, number, stat, name_lasts: Duration::ZERO, attributes_last }
    }

    pub fn attributes(&self, id: u64, handle: Option<&Handle>) -> Result<Entry> {
        if let Some(handle) = handle {
            return Ok(self.describe(&*self.nodes.get(id)?, Stat::of(&*handle.file)?));
        }
        let target = self.target(id)?;
        if target.node.is_dir() {
            self.trust(&target);
        }
        Ok(self.describe(&target.node, self.reach_held(&target)?.1))
    }

    pub fn change(&self, target: &Target, handle: Option<&Handle>, changes: Changes) -> Result<Entry> {
        let file = match handle {
            Some(handle) => handle.file.clone(),
            None => self.reach_changeable(target)?,
        };
        if changes.uid.is_some() || changes.gid.is_some() {
            let (uid, gid) = (changes.uid.map(Uid::from_raw_unchecked), changes.gid.map(Gid::from_raw_unchecked));
            fs::chownat(&*file, "", uid, gid, AtFlags::EMPTY_PATH)?;
        }
        if let Some(mode) = changes.mode {
            if target.node.kind == FileType::Symlink {
                return Err(Errno::OPNOTSUPP);
            }
            fs::chmod(fd_path(&*file), Mode::from_raw_mode(mode))?;
        }
        match (changes.size, handle) {
            (Some(size), Some(_)) => fs::ftruncate(&*file, size)?,
            (Some(size), None) => fs::ftruncate(reopen(&*file, OFlags::WRONLY | OFlags::NONBLOCK)?, size)?,
            (None, _) => {}
        }
        if changes.accessed.is_some() || changes.modified.is_some() {
            let times =
                Timestamps { last_access: timespec(changes.accessed), last_modification: timespec(changes.modified) };
            fs::utimensat(&*file, "", &times, AtFlags::EMPTY_PATH).or_else(|errno| match errno {
                Errno::INVAL => fs::utimensat(CWD, fd_path(&*file), &times, AtFlags::empty()),
                _ => Err(errno),
            })?;
        }
        Ok(self.describe(&target.node, Stat::of(&*file)?))
    }

    fn reach_changeable(&self, target: &Target) -> Result<std::sync::Arc<std::os::fd::OwnedFd>> {
        let (file, stat) = self.reach_held(target)?;
        if self.host.filesystem(&*file, &stat) == Filesystem::Sealed { Err(Errno::ACCESS) } else { Ok(file) }
    }

    /// Asks the host whether its permissions allow `mode`.
    pub fn access(&self, target: &Target, mode: fs::Access) -> Result<()> {
        fs::accessat(CWD, fd_path(&*self.reach_held(target)?.0), mode, AtFlags::EACCESS)
    }

    pub fn space(&self, target: &Target) -> Result<StatVfs> {
        fs::fstatvfs(&*self.reach_held(target)?.0)
    }

    /// Reads an attribute's value or, with no name, the list of names.
    pub fn read_xattr(&self, target: &Target, name: Option<&OsStr>) -> Result<Vec<u8>> {
        let file = self.reach_held(target)?.0;
        let read = |room: usize| {
            let mut value = Vec::with_capacity(room);
            match name {
                Some(name) => fs::getxattr(fd_path(&*file), name, spare_capacity(&mut value)),
                None => fs::listxattr(fd_path(&*file), spare_capacity(&mut value)),
            }
            .map(|_| value)
        };
        // No value or list is longer than 64 KiB.
        read(512).or_else(|errno| if errno == Errno::RANGE { read(1 << 16) } else { Err(errno) })
    }

    /// Sets an attribute or, with no value, removes it.
    pub fn write_xattr(&self, target: &Target, name: &OsStr, value: Option<(&[u8], XattrFlags)>) -> Result<()> {
        let file = self.reach_changeable(target)?;
        target.node.note_own_change();
        match value {
            Some((value, flags)) => fs::setxattr(fd_path(&*file), name, value, flags),
            None => fs::removexattr(fd_path(&*file), name),
        }
    }
}
