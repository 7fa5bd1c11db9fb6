//! Finds the content that a file had before the first record.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::disk::Disk;
use super::model::{FileIndex, KeptContent, Model, ModelFile};
use crate::access::RealPath;
use crate::history::copy::FileRange;
use crate::history::record::Kept;
use crate::history::snapshot::{Snapshot, stat_at};
use crate::history::store::HistoryDir;

/// Where a file's old content is.
#[derive(Clone, PartialEq)]
pub enum ContentSource {
    /// The content begins at `offset` of the file `name` in a content directory.
    Stored {
        is_bulk: bool,
        name: String,
        offset: u64,
        /// The stored file is the original inode and has not grown, so it can be moved back.
        is_itself: bool,
        /// A process on the host that had the file open has written to it in the store.
        is_altered: bool,
    },
    /// The content is the start of what the file holds now, at this path.
    Live(RealPath),
    /// The file was empty, so nothing had to be kept.
    Empty,
}

/// Finds and opens old content, in one history's content directories or on the disk.
pub struct ContentSources {
    /// Each of the two directories is `None` if it has been discarded.
    work: Option<OwnedFd>,
    bulk: Option<OwnedFd>,
    disk: Disk,
}

impl ContentSources {
    pub fn of(folder: &HistoryDir) -> Self {
        let open = |is_bulk| fs::open(folder.content_dir(is_bulk), OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
        Self { work: open(false), bulk: open(true), disk: Disk::default() }
    }

    pub fn content_dir(&self, is_bulk: bool) -> Result<&OwnedFd, Errno> {
        let directory = if is_bulk { &self.bulk } else { &self.work };
        directory.as_ref().ok_or(Errno::NOENT)
    }

    /// Where a file's old content is. Gives `None` if the content was not kept, or has been discarded.
    pub fn find(&mut self, model: &Model, index: FileIndex) -> Option<ContentSource> {
        let file = &model.files[index];
        let size = file.before.as_ref()?.size;
        let mut source = file.content.and_then(|content| self.find_in_store(file, content, size));
        if source.is_none() && file.has_no_copy() {
            // The file has never left its place, or an undo has moved it back out of the store.
            source = self.find_on_disk(model, index, size);
        }
        match source {
            None if size == 0 => Some(ContentSource::Empty),
            source => source,
        }
    }

    /// The kept content, if it is still in the store and has all of its `size` bytes.
    fn find_in_store(&self, file: &ModelFile, content: KeptContent, size: u64) -> Option<ContentSource> {
        let KeptContent { id, kept, is_bulk, modified } = content;
        let (name, offset) = match kept {
            Kept::Lost => return None,
            Kept::Packed(offset) => (HistoryDir::pack_name(id.writer()), offset),
            Kept::Moved | Kept::Copied => (HistoryDir::content_name(id), 0),
        };
        let stored = stat_at(self.content_dir(is_bulk).ok()?, &name).ok()?;
        if stored.stx_size < offset + size {
            return None;
        }
        // Through another name, the session itself may have set the time.
        let has_one_name = file.nodes.len() == 1 && file.before.as_ref().is_some_and(|old| old.links == 1);
        let is_written = Snapshot::from_stat(&stored).modified != modified;
        Some(ContentSource::Stored {
            is_bulk,
            name,
            offset,
            is_itself: kept == Kept::Moved && stored.stx_size == size,
            is_altered: kept == Kept::Moved && has_one_name && is_written,
        })
    }

    /// A present name of the file, at which its first `size` bytes are still the old content.
    fn find_on_disk(&mut self, model: &Model, index: FileIndex, size: u64) -> Option<ContentSource> {
        let file = &model.files[index];
        self.disk.clear_cache();
        for &node in file.nodes.iter().filter(|&&node| model.is_present(node)) {
            let path = model.path_of(node);
            let Ok(Some(stat)) = self.disk.stat(&path) else { continue };
            let now = Snapshot::from_stat(&stat);
            // Once someone else has written to the file, its start may be anything.
            let is_as_left = model.recognise(now.stamp) == Some(index) && now.size >= size;
            let is_unwritten =
                file.is_inode_of(now.stamp) && file.before.as_ref().is_some_and(|before| before.has_content_like(&now));
            if is_as_left || is_unwritten {
                return Some(ContentSource::Live(path));
            }
        }
        None
    }

    /// Opens the `length` bytes of old content at `source`.
    pub fn open(&mut self, source: &ContentSource, length: u64) -> io::Result<FileRange> {
        let (file, offset) = match source {
            ContentSource::Empty => (File::open("/dev/null")?.into(), 0),
            ContentSource::Live(path) => (self.disk.open(path, OFlags::RDONLY)?.0, 0),
            ContentSource::Stored { is_bulk, name, offset, .. } => {
                let content_dir = self.content_dir(*is_bulk)?.as_fd();
                let open = || {
                    fs::openat(content_dir, name, OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
                };
                // A file that was moved into the store may be unreadable by its own mode. The journal has that mode
                // too, so changing it here loses nothing.
                let opened = match open() {
                    Err(Errno::ACCESS) => {
                        fs::chmodat(content_dir, name, Mode::RUSR, AtFlags::empty()).and_then(|()| open())
                    }
                    other => other,
                };
                (opened?, *offset)
            }
        };
        Ok(FileRange { file: File::from(file), offset, length })
    }
}
