//! Reading and changing attributes, extended ones included.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::buffer::spare_capacity;
use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, StatVfs, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;

use super::entry::{Entry, describe};
use crate::backing::host::reopen;
use crate::backing::{Backing, HaltResult, Handle, Node, NodeId, RequestContext, Result, Stat, Target};
use crate::sys::fd_path;
use crate::sys::filesystem::Filesystem;

/// A time that a `setattr` asks for.
#[derive(Clone, Copy)]
pub enum Time {
    Now,
    At(SystemTime),
}

/// What a `setattr` asks for.
#[derive(Clone, Copy)]
pub struct NewAttributes {
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub size: Option<u64>,
    pub accessed: Option<Time>,
    pub modified: Option<Time>,
}

/// The value for `utimensat`. `None` leaves the time as it is.
fn timespec(time: Option<Time>) -> Timespec {
    let nanos = match time {
        None => return Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
        Some(Time::Now) => return Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW },
        Some(Time::At(time)) => match time.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_nanos() as i128,
            Err(before) => -(before.duration().as_nanos() as i128),
        },
    };
    Timespec { tv_sec: nanos.div_euclid(1_000_000_000) as i64, tv_nsec: nanos.rem_euclid(1_000_000_000) as _ }
}

/// Gives a node's attributes, through `handle` if the request has come with one.
pub fn get(backing: &Backing, context: RequestContext, id: NodeId, handle: Option<&Handle>) -> HaltResult<Entry> {
    let node = backing.nodes.get(id)?;
    let look = |file: &OwnedFd| {
        let stat = Stat::of(file)?;
        backing.coherence.follow_growth(context, &node, &stat)?;
        Ok(describe(backing, &node, file, stat))
    };
    match handle {
        Some(handle) => look(handle.file()?),
        None => backing.nodes.with_file(&backing.nodes.target(node.clone()), look),
    }
}

/// The attributes for a handle whose draft has `size` bytes. The kernel must not keep them, since they are wrong for
/// any other handle.
pub fn of_draft(backing: &Backing, handle: &Handle, size: u64) -> Result<Entry> {
    let node = backing.nodes.get(handle.node)?;
    let file = handle.file()?;
    let mut entry = describe(backing, &node, file, Stat::of(file)?);
    node.cache().note_kernel_only_change(size);
    entry.stat.raw.stx_size = size;
    entry.attribute_timeout = Duration::ZERO;
    Ok(entry)
}

/// Changes a file's attributes for thread `tid`, and gives the new ones. `handle` is the one to truncate through.
pub fn set(backing: &Backing, tid: u32, target: &Target, handle: Option<&Handle>, new: NewAttributes) -> Result<Entry> {
    let node = &target.node;
    let _own = backing.coherence.own_change(|| node.name());
    let apply = |file: &OwnedFd| {
        if new.uid.is_some() || new.gid.is_some() {
            let uid = new.uid.map(Uid::from_raw_unchecked);
            let gid = new.gid.map(Gid::from_raw_unchecked);
            fs::chownat(file, "", uid, gid, AtFlags::EMPTY_PATH)?;
        }
        if let Some(mode) = new.mode {
            set_mode(backing, tid, node, file, mode)?;
        }
        if let Some(size) = new.size {
            match handle {
                Some(_) => fs::ftruncate(file, size)?,
                None if node.kind != FileType::RegularFile => return Err(Errno::INVAL),
                None => fs::ftruncate(reopen(file, OFlags::WRONLY)?, size)?,
            }
            node.cache().note_own_truncation(size);
        }
        if new.accessed.is_some() || new.modified.is_some() {
            set_times(file, new.accessed, new.modified)?;
        }
        Ok(describe(backing, node, file, Stat::of(file)?))
    };
    match handle {
        Some(handle) => apply(handle.file()?),
        None => with_changeable(backing, target, apply),
    }
}

fn set_times(file: &OwnedFd, accessed: Option<Time>, modified: Option<Time>) -> Result<()> {
    let times = Timestamps { last_access: timespec(accessed), last_modification: timespec(modified) };
    match fs::utimensat(file, "", &times, AtFlags::EMPTY_PATH) {
        // Where `AT_EMPTY_PATH` is refused, the file is reached through `/proc`.
        Err(Errno::INVAL) => fs::utimensat(CWD, fd_path(file), &times, AtFlags::empty()),
        other => other,
    }
}

fn set_mode(backing: &Backing, tid: u32, node: &Node, file: &OwnedFd, mut mode: u32) -> Result<()> {
    if node.kind == FileType::Symlink {
        return Err(Errno::OPNOTSUPP);
    }
    if let Some(groups) = &backing.groups
        && node.is_new()
        && let Some(name) = node.name()
    {
        mode = groups.complete_copy(tid, file, &Stat::of(file)?, &name.name, mode);
    }
    fs::chmod(fd_path(file), Mode::from_raw_mode(mode))
}

/// Runs `action`, which changes attributes, on the node's file. Nothing on a pseudo-filesystem may be changed.
fn with_changeable<T>(backing: &Backing, target: &Target, action: impl FnOnce(&OwnedFd) -> Result<T>) -> Result<T> {
    backing.nodes.with_file(target, |file| {
        if backing.nodes.host.filesystem_of_device(file, target.node.device) == Filesystem::Pseudo {
            return Err(Errno::ACCESS);
        }
        let result = action(file);
        if target.node.is_dir() {
            backing.coherence.note_new_permissions(&target.node, file);
        }
        result
    })
}

/// Asks the host whether its permissions allow `mode`. The kernel asks this before each `chdir`.
pub fn access(backing: &Backing, target: &Target, mode: fs::Access) -> Result<()> {
    backing.nodes.with_file(target, |file| {
        fs::accessat(CWD, fd_path(file), mode, AtFlags::EACCESS)?;
        if target.node.is_dir() && mode == fs::Access::EXEC_OK {
            backing.nodes.note_working_directory(&target.node, file);
        }
        Ok(())
    })
}

pub fn statfs(backing: &Backing, target: &Target) -> Result<StatVfs> {
    backing.nodes.with_file(target, |file| fs::fstatvfs(file))
}

/// Reads an attribute's value or, with no name, the list of names.
pub fn read_xattr(backing: &Backing, target: &Target, name: Option<&OsStr>) -> Result<Vec<u8>> {
    backing.nodes.with_file(target, |file| {
        let read = |room: usize| {
            let mut value = Vec::with_capacity(room);
            match name {
                Some(name) => fs::getxattr(fd_path(file), name, spare_capacity(&mut value))?,
                None => fs::listxattr(fd_path(file), spare_capacity(&mut value))?,
            };
            Ok(value)
        };
        // A small buffer does for most values and lists, and none is longer than 64 KiB.
        match read(512) {
            Err(Errno::RANGE) => read(1 << 16),
            other => other,
        }
    })
}

/// Sets an attribute or, with no value, removes it.
pub fn write_xattr(backing: &Backing, target: &Target, name: &OsStr, value: Option<(&[u8], XattrFlags)>) -> Result<()> {
    let _own = backing.coherence.own_change(|| target.node.name());
    target.node.cache().note_own_change();
    with_changeable(backing, target, |file| match value {
        Some((value, flags)) => backing.space.retry_if_full(|| fs::setxattr(fd_path(file), name, value, flags)),
        None => fs::removexattr(fd_path(file), name),
    })
}
