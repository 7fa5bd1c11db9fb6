//! Opens a judged path on the host, in such a way that nothing else can be reached in its place.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use arc_swap::ArcSwap;
use rustix::fs::{self, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use super::halt::Result;
use super::stat::Stat;
use crate::access::RealPath;
use crate::sys::fd_path;
use crate::sys::filesystem::{Filesystem, has_server};

/// The most of a path that the kernel takes in one call.
const PATH_MAX: usize = 4095;

/// The host's files beneath the served directory.
pub struct HostTree {
    directory: OwnedFd,
    /// The path of the served directory.
    pub top: RealPath,
    /// The sort of filesystem on each device that has been met. Each lookup needs that, and would otherwise read the
    /// mount table.
    filesystems: ArcSwap<Vec<(u64, Filesystem)>>,
}

impl HostTree {
    pub fn new(directory: OwnedFd, top: RealPath) -> Self {
        Self { directory, top, filesystems: ArcSwap::default() }
    }

    /// Opens `path` through no symlink. With `O_PATH`, a symlink at the end is opened as itself.
    pub fn open(&self, path: &RealPath, flags: OFlags) -> Result<OwnedFd> {
        let relative = path.bytes().strip_prefix(self.top.bytes()).ok_or(Errno::XDEV)?;
        let mut rest = relative.strip_prefix(b"/").unwrap_or(relative);
        // A path that is too long for one call is opened piece by piece.
        let mut reached: Option<OwnedFd> = None;
        while rest.len() > PATH_MAX {
            let cut = rest[..PATH_MAX].iter().rposition(|&byte| byte == b'/').ok_or(Errno::NAMETOOLONG)?;
            let directory = reached.as_ref().unwrap_or(&self.directory);
            reached = Some(open_in(directory, &rest[..cut], OFlags::PATH, Mode::empty())?);
            rest = &rest[cut + 1..];
        }
        if rest.is_empty() {
            rest = b".";
        }
        open_in(reached.as_ref().unwrap_or(&self.directory), rest, flags, Mode::empty())
    }

    /// The attributes of the file at `path`, without waiting for the server of a filesystem that is mounted there.
    pub fn cached_stat(&self, path: &RealPath) -> Result<Stat> {
        Stat::cached_of(self.open(path, OFlags::PATH)?)
    }

    /// The path at which the file behind a descriptor is now, if that is beneath the served directory.
    pub fn path_of(&self, file: &OwnedFd) -> Option<RealPath> {
        let served = std::fs::read_link(fd_path(&self.directory)).ok()?;
        let found = std::fs::read_link(fd_path(file)).ok()?;
        Some(self.top.child(found.strip_prefix(served).ok()?))
    }

    /// The sort of filesystem that `fd`, with the attributes `stat`, is on. This never waits for a server.
    pub fn filesystem(&self, fd: impl AsFd, stat: &Stat) -> Filesystem {
        self.filesystem_of_device(fd, stat.device)
    }

    /// The sort of filesystem on `device`, which `fd` is on. One that cannot be told counts as remote.
    pub fn filesystem_of_device(&self, fd: impl AsFd, device: u64) -> Filesystem {
        if let Some(known) = self.known_filesystem(device) {
            return known;
        }
        let asked = if has_server(device) { Ok(Filesystem::Remote) } else { Filesystem::of(fd) };
        let Ok(filesystem) = asked else { return Filesystem::Remote };
        self.filesystems.rcu(|known| [&known[..], &[(device, filesystem)]].concat());
        filesystem
    }

    /// The sort of filesystem that an entry of a directory is on.
    pub fn filesystem_at(&self, directory: impl AsFd, name: &OsStr, stat: &Stat) -> Result<Filesystem> {
        match self.known_filesystem(stat.device) {
            Some(known) => Ok(known),
            None => Ok(self.filesystem(open_in(directory, name.as_bytes(), OFlags::PATH, Mode::empty())?, stat)),
        }
    }

    fn known_filesystem(&self, device: u64) -> Option<Filesystem> {
        self.filesystems.load().iter().find(|(known, _)| *known == device).map(|(_, filesystem)| *filesystem)
    }

    /// Must follow each change to the host's mounts, since device numbers are reused.
    pub fn forget_filesystems(&self) {
        self.filesystems.store(Default::default());
    }
}

/// Opens `path` from `directory`, through no symlink.
pub fn open_in(directory: impl AsFd, path: &[u8], flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    openat2(directory, path, flags | OFlags::CLOEXEC | OFlags::NOFOLLOW, mode, ResolveFlags::NO_SYMLINKS)
}

/// Opens the file behind a descriptor anew.
pub fn reopen(file: impl AsFd, flags: OFlags) -> Result<OwnedFd> {
    fs::open(fd_path(&file), flags | OFlags::CLOEXEC, Mode::empty())
}

/// Turns an error that says that a path has moved into `ESTALE`, so that the kernel looks the path up again.
pub fn stale_if_moved(errno: Errno) -> Errno {
    if has_moved(errno) { Errno::STALE } else { errno }
}

/// Whether an error says that a path no longer leads where it did.
pub fn has_moved(errno: Errno) -> bool {
    matches!(errno, Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::STALE | Errno::ISDIR | Errno::NXIO)
}
