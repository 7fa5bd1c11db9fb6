//! Reaches the paths of a journal on the disk. The agent has chosen them, so no symlink is followed on the way.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{Dir, FileType, OFlags, Statx};
use rustix::io::{Errno, Result};

use crate::access::RealPath;
use crate::history::snapshot::{file_type_of, stat_at};
use crate::host::disk::open_without_links;

/// Opens and examines files by their paths.
#[derive(Default)]
pub struct Disk {
    /// The last parent directory's path, and the result of opening it. Paths mostly come in order, so this saves an
    /// `open` for each file.
    last_parent: Option<(Vec<u8>, Result<OwnedFd>)>,
}

/// A name that `Disk::walk` has found.
pub struct WalkEntry {
    pub path: RealPath,
    pub inode_number: u64,
    pub is_dir: bool,
}

/// Whether `Disk::walk` is to enter the entry that it has just shown, if that is a directory.
#[derive(Clone, Copy, PartialEq)]
pub enum Walk {
    Descend,
    Skip,
}

impl Disk {
    /// The directory that holds `path`, and the name in it.
    pub fn parent_of<'a>(&mut self, path: &'a RealPath) -> Result<(BorrowedFd<'_>, &'a OsStr)> {
        let (directory, name) = path.split_name().ok_or(Errno::INVAL)?;
        let bytes = directory.as_os_str().as_encoded_bytes();
        if self.last_parent.as_ref().is_some_and(|(last, _)| last != bytes) {
            self.clear_cache();
        }
        let open = || (bytes.into(), open_without_links(directory, OFlags::PATH | OFlags::DIRECTORY));
        let (_, opened) = self.last_parent.get_or_insert_with(open);
        Ok((opened.as_ref().map_err(|errno| *errno)?.as_fd(), name))
    }

    /// Closes the cached directory. This must be called after a directory has been made, moved or made accessible.
    pub fn clear_cache(&mut self) {
        self.last_parent = None;
    }

    /// The attributes of what is at `path`, or `None` if nothing is. Nothing lies behind a symlink or a file.
    pub fn stat(&mut self, path: &RealPath) -> Result<Option<Statx>> {
        match self.parent_of(path).and_then(|(directory, name)| stat_at(directory, name)) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Opens `path` without following a symlink or waiting for a FIFO, and gives its attributes too.
    pub fn open(&mut self, path: &RealPath, flags: OFlags) -> Result<(OwnedFd, Statx)> {
        let (directory, name) = self.parent_of(path)?;
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = rustix::fs::openat(directory, name, flags, rustix::fs::Mode::empty())?;
        let stat = stat_at(&file, "")?;
        Ok((file, stat))
    }

    /// Calls `visit` with each entry beneath `top`. A directory that cannot be read is passed over.
    pub fn walk(top: &RealPath, mut visit: impl FnMut(&WalkEntry) -> Walk) {
        let mut waiting = vec![top.clone()];
        while let Some(directory) = waiting.pop() {
            let Ok(entries) = open_without_links(&directory, OFlags::RDONLY | OFlags::DIRECTORY).and_then(Dir::new)
            else {
                continue;
            };
            for entry in entries.flatten().filter(|entry| ![c".", c".."].contains(&entry.file_name())) {
                let path = directory.child(OsStr::from_bytes(entry.file_name().to_bytes()));
                let is_dir = match entry.file_type() {
                    FileType::Unknown => Self::is_dir(&path),
                    file_type => file_type == FileType::Directory,
                };
                let entry = WalkEntry { path, inode_number: entry.ino(), is_dir };
                let next = visit(&entry);
                if is_dir && next == Walk::Descend {
                    waiting.push(entry.path);
                }
            }
        }
    }

    fn is_dir(path: &RealPath) -> bool {
        matches!(Self::default().stat(path), Ok(Some(stat)) if file_type_of(&stat) == FileType::Directory)
    }
}
