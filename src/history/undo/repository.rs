//! Git directories and SQLite databases. Each is a unit, which is damaged if only a part of it goes back.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use jiff::Timestamp;

use crate::access::RealPath;
use crate::history::reading::{Disk, Model, Walk};
use crate::history::snapshot::InodeStamp;
use crate::host;

const DATABASE_SUFFIXES: [&str; 3] = [".db", ".sqlite", ".sqlite3"];
const LOG_SUFFIXES: [&str; 2] = ["-wal", "-journal"];

/// The unit that `path` belongs to: the git directory that it lies in, or the SQLite database that it is a part of.
pub fn unit_of(path: &RealPath) -> Option<RealPath> {
    if let Some(index) = path.names().position(|name| name == ".git") {
        // The root and `.git` itself count too.
        return Some(RealPath::new_unchecked(path.prefix(index + 2).into()));
    }
    let database =
        LOG_SUFFIXES.iter().find_map(|suffix| path.bytes().strip_suffix(suffix.as_bytes())).unwrap_or(path.bytes());
    let is_database = DATABASE_SUFFIXES.iter().any(|suffix| database.ends_with(suffix.as_bytes()));
    is_database.then(|| RealPath::new_unchecked(OsStr::from_bytes(database).into()))
}

/// The git directory that `path` lies in, or is.
pub fn git_dir_of(path: &RealPath) -> Option<RealPath> {
    unit_of(path).filter(|unit| unit.ends_with(".git"))
}

/// Where SQLite would keep the changes that it has not yet moved into `database`.
pub fn logs_of(database: &RealPath) -> [RealPath; 2] {
    LOG_SUFFIXES.map(|suffix| {
        RealPath::new_unchecked(OsStr::from_bytes(&[database.bytes(), suffix.as_bytes()].concat()).into())
    })
}

/// Whether `path` is git's index or `FETCH_HEAD`, which are no sign of someone's work: an editor rewrites them all the
/// time by running `git status` and `git fetch`. Staged work still shows, since it also adds an object.
pub fn is_git_cache_file(path: &RealPath) -> bool {
    (path.ends_with("index") || path.ends_with("FETCH_HEAD")) && git_dir_of(path).is_some()
}

/// Whether `path` lies at or beneath a directory `objects` in a git directory.
pub fn is_in_objects(path: &RealPath) -> bool {
    path.names().skip_while(|name| *name != ".git").any(|name| name == "objects")
}

/// Whether someone else has written the file at `path`, which has `stamp` now, since `since`.
pub fn is_foreign_since(path: &RealPath, stamp: InodeStamp, since: Timestamp, model: &Model) -> bool {
    model.with_earlier_stamps(stamp).all(|stamp| i128::from(stamp.ctime()) >= since.as_nanosecond())
        && model.recognise(stamp).is_none()
        && !model.node_at(path).is_some_and(|node| model.is_as_left(node, stamp))
}

/// A file that someone else has written in a git directory since `since`. Their work may build on the session's.
pub fn foreign_work_in(git_dir: &RealPath, since: Timestamp, model: &Model) -> Option<RealPath> {
    let mut disk = Disk::default();
    let mut foreign = None;
    Disk::walk(git_dir, |entry| {
        // A directory that cannot be read may hide anything, so it counts as a file would.
        if (!entry.is_dir || std::fs::read_dir(host::disk::bypassing_mount(&entry.path)).is_err())
            && !is_git_cache_file(&entry.path)
            && let Ok(Some(stat)) = disk.stat(&entry.path)
            && is_foreign_since(&entry.path, InodeStamp::of(&stat), since, model)
        {
            foreign.get_or_insert_with(|| entry.path.clone());
        }
        if foreign.is_none() { Walk::Descend } else { Walk::Skip }
    });
    foreign
}
