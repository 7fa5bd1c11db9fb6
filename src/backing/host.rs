//! Reaching a judged path on the host, and nothing else.

use std::os::fd::{AsFd, OwnedFd};

use parking_lot::RwLock;
use rustix::fs::{Mode, OFlags, ResolveFlags, fstatfs, openat2};
use rustix::io::Errno;

use super::{Result, Stat};
use crate::access::Boundary;

/// The most of a path that the kernel takes in one call.
const PATH_MAX: usize = 4095;

/// What sort of filesystem a device holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Filesystem {
    /// All changes to it pass through this kernel, and so can be watched.
    Local,
    /// A network or FUSE filesystem, or an unknown one.
    Remote,
    /// A window into the kernel, such as `/proc`, where `self` would be the guard. Shown as empty.
    Sealed,
}

impl Filesystem {
    fn of_type(magic: u32) -> Self {
        // ext4, XFS, btrfs, F2FS, tmpfs, ramfs, overlayfs, ZFS, bcachefs, squashfs, EROFS
        const LOCAL: [u32; 11] = [
            0xef53,
            0x5846_5342,
            0x9123_683e,
            0xf2f5_2010,
            0x0102_1994,
            0x8584_58f6,
            0x794c_7630,
            0x2fc1_2fc1,
            0xca45_1a4e,
            0x7371_7368,
            0xe0f5_e1e2,
        ];
        // proc, sysfs, devpts, cgroup, cgroup2, debugfs, tracefs, securityfs, bpf, configfs, efivarfs,
        // binfmt_misc, fusectl, selinuxfs, pstore, mqueue
        const SEALED: [u32; 16] = [
            0x9fa0,
            0x6265_6572,
            0x1cd1,
            0x27_e0eb,
            0x6367_7270,
            0x6462_6720,
            0x7472_6163,
            0x7363_6673,
            0xcafe_4a11,
            0x6265_6570,
            0xde5e_81e4,
            0x4249_4e4d,
            0x6573_5543,
            0xf97c_ff8c,
            0x6165_676c,
            0x1980_0202,
        ];
        match magic {
            _ if LOCAL.contains(&magic) => Self::Local,
            _ if SEALED.contains(&magic) => Self::Sealed,
            _ => Self::Remote,
        }
    }
}

pub struct Host {
    directory: OwnedFd,
    pub top: Boundary,
    filesystems: RwLock<Vec<(u64, Filesystem)>>,
}

impl Host {
    pub fn new(directory: OwnedFd, top: Boundary) -> Self {
        Self { directory, top, filesystems: RwLock::default() }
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
            let Ok(found) = fstatfs(fd) else { return Filesystem::Remote };
            let filesystem = Filesystem::of_type(found.f_type as u32);
            self.filesystems.write().push((stat.device, filesystem));
            filesystem
        })
    }

    pub fn known_filesystem(&self, device: u64) -> Option<Filesystem> {
        self.filesystems.read().iter().find(|(known, _)| *known == device).map(|(_, filesystem)| *filesystem)
    }

    /// Device numbers are reused, so what is known of them ends when the host's mounts change.
    pub fn forget_filesystems(&self) {
        self.filesystems.write().clear();
    }
}

pub fn open_in(directory: impl AsFd, path: &[u8], flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    openat2(directory, path, flags | OFlags::CLOEXEC | OFlags::NOFOLLOW, mode, ResolveFlags::NO_SYMLINKS)
}

/// Whether an error says that a path no longer leads where it did.
pub fn has_moved(errno: Errno) -> bool {
    matches!(errno, Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::STALE | Errno::ISDIR | Errno::NXIO)
}
