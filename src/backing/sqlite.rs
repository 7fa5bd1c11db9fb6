//! Recognises SQLite's files, which need more care than a cache can give.
//!
//! In WAL mode, the users of a database `X` agree through the index `X-shm`, which they map and lock.
//! They then read `X` and `X-wal` with no further open or lock, so nothing of those may be cached.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::OFlags;

use crate::access::RealPath;

const MAGIC: &[u8] = b"SQLite format 3\0";

/// The offset of the header's byte that gives the format for writing, and its value in WAL mode.
const WRITE_VERSION_OFFSET: usize = 18;
const WAL_VERSION: u8 = 2;

/// What an open file is to SQLite.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SqliteRole {
    #[default]
    None,
    /// A database or its log, which bypasses the kernel's cache so that other sides can share it.
    Shared,
    /// The `-shm` file.
    Index,
}

impl SqliteRole {
    /// Tells the role of `file`, which has just been opened. `can_share` says whether an index could be handed over for
    /// it.
    pub fn of(name: &OsStr, flags: OFlags, file: &OwnedFd, size: u64, can_share: impl FnOnce() -> bool) -> Self {
        if database_of_index(name).is_some() {
            return Self::Index;
        }
        if !is_opened_by_sqlite(flags) {
            return Self::None;
        }
        // An empty file that is opened in SQLite's way may be about to become a database.
        let is_new = size == 0 && flags & OFlags::ACCMODE == OFlags::RDWR;
        let is_sqlite = is_new || name.as_bytes().ends_with(b"-wal") || header(file).is_some();
        if is_sqlite && can_share() { Self::Shared } else { Self::None }
    }
}

/// Whether an open may be SQLite's. Since version 3.31, it opens its files with `O_NOFOLLOW` and no other option.
fn is_opened_by_sqlite(flags: OFlags) -> bool {
    let unused = OFlags::WRONLY | OFlags::EXCL | OFlags::TRUNC | OFlags::APPEND | OFlags::NONBLOCK | OFlags::DIRECTORY;
    flags.contains(OFlags::NOFOLLOW) && !flags.intersects(unused)
}

/// Whether SQLite could have created a file with this name and mode. It makes a database with the mode 644, and gives
/// the log whatever mode the database has.
pub fn could_have_made(name: &OsStr, mode: u32) -> bool {
    mode & 0o7777 == 0o644 || name.as_bytes().ends_with(b"-wal")
}

/// The first bytes of the file, if it is a database.
fn header(file: &OwnedFd) -> Option<[u8; 20]> {
    let mut header = [0; 20];
    let length = rustix::io::pread(file, &mut header, 0).ok()?;
    (length == header.len() && header.starts_with(MAGIC)).then_some(header)
}

pub fn is_in_wal_mode(file: &OwnedFd) -> bool {
    header(file).is_some_and(|header| header[WRITE_VERSION_OFFSET] == WAL_VERSION)
}

/// The name of the database that an index belongs to.
pub fn database_of_index(name: &OsStr) -> Option<&OsStr> {
    name.as_bytes().strip_suffix(b"-shm").map(OsStr::from_bytes)
}

/// The database that `path` would be the index of.
pub fn database_of(path: &RealPath) -> Option<RealPath> {
    database_of_index(path.as_os_str()).map(|database| RealPath::new_unchecked(database.into()))
}

/// The path of the index, from that of a database or its log.
pub fn index_beside(file: &RealPath) -> RealPath {
    let database = file.bytes().strip_suffix(b"-wal").unwrap_or(file.bytes());
    RealPath::new_unchecked(OsStr::from_bytes(&[database, b"-shm"].concat()).into())
}

/// Whether a name is one of those that come and go beside a database, and so must never be cached.
pub fn is_companion(name: &OsStr) -> bool {
    [&b"-shm"[..], b"-wal", b"-journal"].iter().any(|suffix| name.as_bytes().ends_with(suffix))
}
