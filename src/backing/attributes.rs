//! Reading and changing attributes, extended ones included.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::buffer::spare_capacity;
use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, StatVfs, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;

use super::reach::reopen;
use super::{Backing, Entry, Handle, Node, Result, Stat, Target};
use crate::sys::fd_path;
use crate::sys::filesystem::Filesystem;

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
            return Ok(self.describe(&*self.nodes.get(id)?, Stat::of(handle.file()?)?));
        }
        let target = self.target(id)?;
        if target.node.is_dir() {
            self.trust(&target);
        }
        self.with_file(&target, |_, stat| Ok(self.describe(&target.node, stat)))
    }

    /// `handle` is the one to truncate through.
    pub fn change(&self, target: &Target, handle: Option<&Handle>, changes: Changes) -> Result<Entry> {
        let apply = |file: &OwnedFd| {
            if changes.uid.is_some() || changes.gid.is_some() {
                let (uid, gid) = (changes.uid.map(Uid::from_raw_unchecked), changes.gid.map(Gid::from_raw_unchecked));
                fs::chownat(file, "", uid, gid, AtFlags::EMPTY_PATH)?;
            }
            if let Some(mode) = changes.mode {
                if target.node.kind == FileType::Symlink {
                    return Err(Errno::OPNOTSUPP);
                }
                fs::chmod(fd_path(file), Mode::from_raw_mode(mode))?;
            }
            match (changes.size, handle) {
                (Some(size), Some(_)) => fs::ftruncate(file, size)?,
                (Some(_), None) if target.node.kind != FileType::RegularFile => return Err(Errno::INVAL),
                (Some(size), None) => fs::ftruncate(reopen(file, OFlags::WRONLY)?, size)?,
                (None, _) => {}
            }
            if changes.accessed.is_some() || changes.modified.is_some() {
                let times = Timestamps {
                    last_access: timespec(changes.accessed),
                    last_modification: timespec(changes.modified),
                };
                fs::utimensat(file, "", &times, AtFlags::EMPTY_PATH).or_else(|errno| match errno {
                    Errno::INVAL => fs::utimensat(CWD, fd_path(file), &times, AtFlags::empty()),
                    _ => Err(errno),
                })?;
            }
            Ok(self.describe(&target.node, Stat::of(file)?))
        };
        handle.map_or_else(|| self.with_changeable(target, apply), |handle| apply(handle.file()?))
    }

    fn with_changeable<T>(&self, target: &Target, action: impl FnOnce(&OwnedFd) -> Result<T>) -> Result<T> {
        if target.node.is_dir() {
            self.finish_all_openings();
        }
        let changed = self.with_file(target, |file, stat| match self.host.filesystem(file, &stat) {
            Filesystem::Sealed => Err(Errno::ACCESS),
            _ => action(file),
        });
        // A directory's permissions also decide what can be opened beneath it.
        if target.node.is_dir() {
            self.watcher.note_disturbance();
        }
        changed
    }

    /// Asks the host whether its permissions allow `mode`.
    pub fn access(&self, target: &Target, mode: fs::Access) -> Result<()> {
        self.with_file(target, |file, _| fs::accessat(CWD, fd_path(file), mode, AtFlags::EACCESS))
    }

    pub fn space(&self, target: &Target) -> Result<StatVfs> {
        self.with_file(target, |file, _| fs::fstatvfs(file))
    }

    /// Reads an attribute's value or, with no name, the list of names.
    pub fn read_xattr(&self, target: &Target, name: Option<&OsStr>) -> Result<Vec<u8>> {
        self.with_file(target, |file, _| {
            let read = |room: usize| {
                let mut value = Vec::with_capacity(room);
                match name {
                    Some(name) => fs::getxattr(fd_path(file), name, spare_capacity(&mut value)),
                    None => fs::listxattr(fd_path(file), spare_capacity(&mut value)),
                }
                .map(|_| value)
            };
            // No value or list is longer than 64 KiB.
            read(512).or_else(|errno| if errno == Errno::RANGE { read(1 << 16) } else { Err(errno) })
        })
    }

    /// Sets an attribute or, with no value, removes it.
    pub fn write_xattr(&self, target: &Target, name: &OsStr, value: Option<(&[u8], XattrFlags)>) -> Result<()> {
        target.node.note_own_change();
        self.with_changeable(target, |file| match value {
            Some((value, flags)) => self.reaper.with_space(|| fs::setxattr(fd_path(file), name, value, flags)),
            None => fs::removexattr(fd_path(file), name),
        })
    }
}
