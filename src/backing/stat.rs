//! A file's attributes, and the fingerprints that are taken from them.

use std::ffi::OsStr;
use std::hash::BuildHasher;
use std::os::fd::AsFd;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustc_hash::FxBuildHasher;
use rustix::fs::{AtFlags, FileType, Statx, StatxFlags, StatxTimestamp, makedev, statx};

use super::Result;

#[derive(Clone, Copy)]
pub struct Stat {
    pub device: u64,
    pub raw: Statx,
}

/// A fingerprint of size and times, which differs once a file has changed. Never 0.
pub type Stamp = u64;

impl Stat {
    pub fn of(fd: impl AsFd) -> Result<Self> {
        Self::at(fd, OsStr::new(""))
    }

    pub fn at(directory: impl AsFd, name: &OsStr) -> Result<Self> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let raw = statx(directory, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
        Ok(Self { device: makedev(raw.stx_dev_major, raw.stx_dev_minor), raw })
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.raw.stx_mode.into())
    }

    pub fn is_dir(&self) -> bool {
        self.kind() == FileType::Directory
    }

    pub fn has_other_names(&self) -> bool {
        !self.is_dir() && self.raw.stx_nlink > 1
    }

    pub fn time(time: StatxTimestamp) -> SystemTime {
        let seconds = Duration::from_secs(time.tv_sec.unsigned_abs());
        let whole = if time.tv_sec < 0 { UNIX_EPOCH.checked_sub(seconds) } else { UNIX_EPOCH.checked_add(seconds) };
        whole.and_then(|whole| whole.checked_add(Duration::from_nanos(time.tv_nsec.into()))).unwrap_or(UNIX_EPOCH)
    }

    pub fn born(&self) -> Option<SystemTime> {
        (self.raw.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| Self::time(self.raw.stx_btime))
    }

    /// Tells a file from an earlier one with the same inode number, as far as birth times can.
    pub(super) fn birth(&self) -> u32 {
        self.born().map_or(0, |_| self.raw.stx_btime.tv_nsec ^ (self.raw.stx_btime.tv_sec as u32).rotate_left(16))
    }

    pub(super) fn stamp(&self) -> Stamp {
        let Statx { stx_size, stx_mtime: m, stx_ctime: c, .. } = self.raw;
        FxBuildHasher.hash_one((stx_size, m.tv_sec, m.tv_nsec, c.tv_sec, c.tv_nsec)) | 1
    }

    /// The stamp, or 0 if the file changed so lately that another change could get the same times.
    pub(super) fn settled_stamp(&self) -> Stamp {
        let tick = Duration::from_millis(if self.raw.stx_ctime.tv_nsec == 0 { 2100 } else { 25 });
        if Self::time(self.raw.stx_ctime).elapsed().is_ok_and(|age| age > tick) { self.stamp() } else { 0 }
    }
}
