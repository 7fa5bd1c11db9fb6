//! Reaching a judged path on the host, and nothing else.

use std::os::fd::{AsFd, OwnedFd};

use arc_swap::ArcSwap;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use super::{Result, Stat};
use crate::access::Boundary;
use crate::sys::filesystem::Filesystem;

/// The most of a path that the kernel takes in one call.
const PATH_MAX: usize = 4095;

pub struct Host {
    directory: OwnedFd,
    pub top: Boundary,
    filesystems: ArcSwap<Vec<(u64, Filesystem)>>,
}

impl Host {
    pub fn new(directory: OwnedFd, top: Boundary) -> Self {
        Self { directory, top, filesystems: ArcSwap::default() }
    }

    /// Opens `path` through no symlink. With `O_PATH`, a final one is opened as itself.
    pub fn open(&self, path: &Boundary, flags: OFlags) -> Result<OwnedFd> {
        let relative = path.bytes().strip_prefix(self.top.bytes()).ok_or(Errno::XDEV)?;
        let mut rest = relative.strip_prefix(b"/").unwrap_or(relative);
        let mut above: Option<OwnedFd> = None;
        while rest.len() > PATH_MAX {
            let cut = rest[..PATH_MAX].iter().rposition(|&byte| byte == b'/').ok_or(Errno::NAMETOOLONG)?;
            above =
                Some(open_in(above.as_ref().unwrap_or(&self.directory), &rest[..cut], OFlags::PATH, Mode::empty())?);
            rest = &rest[cut + 1..];
        }
        open_in(
            above.as_ref().unwrap_or(&self.directory),
            if rest.is_empty() { b"." } else { rest },
            flags,
            Mode::empty(),
        )
    }

    pub fn stat(&self, path: &Boundary) -> Result<Stat> {
        Stat::of(self.open(path, OFlags::PATH)?)
    }

    /// The sort of filesystem that `fd`, with the attributes `stat`, is on.
    pub fn filesystem(&self, fd: impl AsFd, stat: &Stat) -> Filesystem {
        self.known_filesystem(stat.device).unwrap_or_else(|| {
            let Ok(filesystem) = Filesystem::of(fd) else { return Filesystem::Remote };
            self.filesystems.rcu(|known| [&known[..], &[(stat.device, filesystem)]].concat());
            filesystem
        })
    }

    pub fn known_filesystem(&self, device: u64) -> Option<Filesystem> {
        self.filesystems.load().iter().find(|(known, _)| *known == device).map(|(_, filesystem)| *filesystem)
    }

    /// Device numbers are reused, so what is known of them ends when the host's mounts change.
    pub fn forget_filesystems(&self) {
        self.filesystems.store(Default::default());
    }
}

pub fn open_in(directory: impl AsFd, path: &[u8], flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    openat2(directory, path, flags | OFlags::CLOEXEC | OFlags::NOFOLLOW, mode, ResolveFlags::NO_SYMLINKS)
}

/// Whether an error says that a path no longer leads where it did.
pub fn has_moved(errno: Errno) -> bool {
    matches!(errno, Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::STALE | Errno::ISDIR | Errno::NXIO)
}
