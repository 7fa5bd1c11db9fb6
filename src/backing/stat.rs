//! A file's attributes, and the fingerprints that are taken from them.

use std::ffi::OsStr;
use std::hash::BuildHasher;
use std::num::NonZeroU64;
use std::os::fd::AsFd;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustc_hash::FxBuildHasher;
use rustix::fs::{AtFlags, FileType, Statx, StatxFlags, StatxTimestamp, makedev, statx};

use super::halt::Result;

/// A file's attributes on the host.
#[derive(Clone, Copy)]
pub struct Stat {
    pub device: u64,
    pub raw: Statx,
}

/// A fingerprint of size and times, which differs once a file has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp(pub NonZeroU64);

/// One state of a file's content.
#[derive(Clone, Copy)]
pub struct ContentVersion {
    pub stamp: Stamp,
    pub size: u64,
    /// The last change is so long ago that the next one will get other times, and with them another stamp.
    pub is_settled: bool,
}

impl Stat {
    pub fn of(fd: impl AsFd) -> Result<Self> {
        Self::at(fd, OsStr::new(""))
    }

    /// The attributes of an entry of a directory. A symlink is not followed.
    pub fn at(directory: impl AsFd, name: &OsStr) -> Result<Self> {
        Self::read(directory, name, AtFlags::empty())
    }

    /// As [`Self::at`], but it never waits for a filesystem's server, and gives what the host has cached.
    pub fn cached_at(directory: impl AsFd, name: &OsStr) -> Result<Self> {
        Self::read(directory, name, AtFlags::STATX_DONT_SYNC)
    }

    /// As [`Self::of`], but it never waits for a filesystem's server.
    pub fn cached_of(fd: impl AsFd) -> Result<Self> {
        Self::cached_at(fd, OsStr::new(""))
    }

    fn read(directory: impl AsFd, name: &OsStr, flags: AtFlags) -> Result<Self> {
        let flags = flags | AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let raw = statx(directory, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
        Ok(Self { device: makedev(raw.stx_dev_major, raw.stx_dev_minor), raw })
    }

    /// The same attributes, for a file of another sort.
    pub fn with_kind(mut self, kind: FileType) -> Self {
        self.raw.stx_mode = (kind.as_raw_mode() as u16) | (self.permissions() as u16);
        self
    }

    pub fn permissions(&self) -> u32 {
        u32::from(self.raw.stx_mode) & 0o7777
    }

    pub fn is_file(&self) -> bool {
        self.kind() == FileType::RegularFile
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        (self.device, self.raw.stx_ino) == (other.device, other.raw.stx_ino)
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.raw.stx_mode.into())
    }

    pub fn is_dir(&self) -> bool {
        self.kind() == FileType::Directory
    }

    /// Whether the file has further hard links.
    pub fn has_other_names(&self) -> bool {
        !self.is_dir() && self.raw.stx_nlink > 1
    }

    /// Converts a timestamp. One that is out of range becomes the epoch.
    pub fn time(time: StatxTimestamp) -> SystemTime {
        let seconds = Duration::from_secs(time.tv_sec.unsigned_abs());
        let whole = if time.tv_sec < 0 { UNIX_EPOCH.checked_sub(seconds) } else { UNIX_EPOCH.checked_add(seconds) };
        whole.and_then(|whole| whole.checked_add(Duration::from_nanos(time.tv_nsec.into()))).unwrap_or(UNIX_EPOCH)
    }

    /// The time of the file's birth, if its filesystem reports that.
    pub fn birth_time(&self) -> Option<SystemTime> {
        self.has_birth_time().then(|| Self::time(self.raw.stx_btime))
    }

    fn has_birth_time(&self) -> bool {
        self.raw.stx_mask & StatxFlags::BTIME.bits() != 0
    }

    /// A hash of the time of birth, or 0 if there is none. It tells a file from an earlier one with the same inode
    /// number.
    pub(super) fn birth_hash(&self) -> u32 {
        if !self.has_birth_time() {
            return 0;
        }
        self.raw.stx_btime.tv_nsec ^ (self.raw.stx_btime.tv_sec as u32).rotate_left(16)
    }

    pub(super) fn stamp(&self) -> Stamp {
        let Statx { stx_size, stx_mtime, stx_ctime, .. } = self.raw;
        let hash = FxBuildHasher.hash_one((
            stx_size,
            stx_mtime.tv_sec,
            stx_mtime.tv_nsec,
            stx_ctime.tv_sec,
            stx_ctime.tv_nsec,
        ));
        // The lowest bit is set so that the stamp is never 0.
        Stamp(NonZeroU64::MIN | hash)
    }

    pub(super) fn version(&self) -> ContentVersion {
        // A time with no nanoseconds suggests a filesystem whose clock ticks as slowly as once in two seconds.
        let tick = Duration::from_millis(if self.raw.stx_ctime.tv_nsec == 0 { 2100 } else { 25 });
        let is_settled = Self::time(self.raw.stx_ctime).elapsed().is_ok_and(|age| age > tick);
        ContentVersion { stamp: self.stamp(), size: self.raw.stx_size, is_settled }
    }
}
