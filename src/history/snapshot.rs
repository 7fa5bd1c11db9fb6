//! What the history notes of a file at one moment: which inode it is, and its attributes.

use std::os::fd::{AsFd, BorrowedFd};

use rustix::buffer::spare_capacity;
use rustix::fs::{self, AtFlags, FileType, Statx, StatxFlags, StatxTimestamp, makedev};
use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};

use crate::sys::fd_path;

/// The kernel's limit on a list of extended attributes, and on the value of one.
const MAX_XATTR_BYTES: usize = 1 << 16;

/// A file that is open, if only with `O_PATH`, and its attributes.
#[derive(Clone, Copy)]
pub struct FileWithStat<'a> {
    pub file: BorrowedFd<'a>,
    pub stat: &'a Statx,
}

/// Calls `statx` on `name`, or on `directory` itself if the name is empty. A symlink at the end is not followed.
pub fn stat_at(directory: impl AsFd, name: impl rustix::path::Arg) -> Result<Statx> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
    fs::statx(directory, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME | StatxFlags::MNT_ID)
}

pub fn file_type_of(stat: &Statx) -> FileType {
    FileType::from_raw_mode(stat.stx_mode.into())
}

pub fn device_of(stat: &Statx) -> u64 {
    makedev(stat.stx_dev_major, stat.stx_dev_minor)
}

fn nanoseconds(time: StatxTimestamp) -> i64 {
    time.tv_sec.saturating_mul(1_000_000_000).saturating_add(time.tv_nsec.into())
}

/// An inode's number and its time of birth. Devices are renumbered when the machine restarts, so the device's number
/// is used only in place of a time of birth that the filesystem does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct InodeId(u64, i64);

impl InodeId {
    pub fn number(self) -> u64 {
        self.0
    }
}

/// One state of one inode: its id and its ctime, which no program can set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct InodeStamp(InodeId, i64);

impl InodeStamp {
    pub fn of(stat: &Statx) -> Self {
        let has_birth = stat.stx_mask & StatxFlags::BTIME.bits() != 0;
        let birth = if has_birth { nanoseconds(stat.stx_btime) } else { device_of(stat) as i64 };
        Self(InodeId(stat.stx_ino, birth), nanoseconds(stat.stx_ctime))
    }

    pub fn inode(self) -> InodeId {
        self.0
    }

    /// The time of the inode's last change, in nanoseconds since the epoch.
    pub fn ctime(self) -> i64 {
        self.1
    }

    /// The stamp that stands for a directory in any state, since a directory's ctime changes with its entries.
    pub fn without_ctime(self) -> Self {
        Self(self.0, 0)
    }
}

/// Any bytes, which are stored in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bytes(#[serde(with = "hex")] pub Vec<u8>);

/// The names and values of extended attributes, in the order of their names.
pub type Xattrs = Box<[(Bytes, Bytes)]>;

/// The attributes of a file at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub stamp: InodeStamp,
    /// The permissions, and the bits that give the file's type.
    pub mode: u32,
    pub size: u64,
    pub links: u32,
    /// The time of modification, as seconds and nanoseconds.
    pub modified: (i64, u32),
    /// The user's id and the group's.
    pub owner: (u32, u32),
    /// The extended attributes are left out where the change cannot lose them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xattrs: Option<Xattrs>,
    /// The text of a symlink.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<Box<Bytes>>,
}

impl Snapshot {
    /// Notes only what `statx` has said, and so neither extended attributes nor a symlink's text.
    pub fn from_stat(stat: &Statx) -> Self {
        Self {
            stamp: InodeStamp::of(stat),
            mode: stat.stx_mode.into(),
            size: stat.stx_size,
            links: stat.stx_nlink,
            modified: (stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec),
            owner: (stat.stx_uid, stat.stx_gid),
            xattrs: None,
            target: None,
        }
    }

    /// Notes everything but the content of a regular file.
    pub fn read(FileWithStat { file, stat }: FileWithStat) -> Self {
        let mut snapshot = Self::from_stat(stat);
        if snapshot.file_type() == FileType::Symlink {
            snapshot.target = fs::readlinkat(file, "", Vec::new()).ok().map(|text| Bytes(text.into_bytes()).into());
        } else {
            snapshot.xattrs = xattrs_of(file).ok();
        }
        snapshot
    }

    /// Whether two snapshots of one file show no sign of a write between them.
    pub fn has_content_like(&self, other: &Self) -> bool {
        (self.size, self.modified) == (other.size, other.modified)
    }

    pub fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    pub fn is_dir(&self) -> bool {
        self.file_type() == FileType::Directory
    }
}

pub fn xattrs_of(file: BorrowedFd) -> Result<Xattrs> {
    let mut names = Vec::with_capacity(MAX_XATTR_BYTES);
    let mut all = Vec::new();
    // A descriptor that was opened with `O_PATH` reaches the attributes only through its name in /proc.
    match fs::flistxattr(file, spare_capacity(&mut names)) {
        Err(Errno::BADF) => fs::listxattr(fd_path(&file), spare_capacity(&mut names))?,
        other => other?,
    };
    for name in names.split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let mut value = Vec::with_capacity(MAX_XATTR_BYTES);
        fs::getxattr(fd_path(&file), name, spare_capacity(&mut value))?;
        value.shrink_to_fit();
        all.push((Bytes(name.into()), Bytes(value)));
    }
    all.sort();
    Ok(all.into())
}
