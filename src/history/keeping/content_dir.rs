//! A directory for kept content. Small copies go one after another into a pack, and all else gets a file of its own.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, Statx};
use rustix::io::Errno;

use crate::history::copy::FileRange;
use crate::history::record::{ChangeId, Kept, WriterId};
use crate::history::snapshot::{FileWithStat, device_of, stat_at};
use crate::history::store::HistoryDir;
use crate::sys::fd_path;

/// A copy of up to this size goes into the pack, because making a file takes longer than copying this much.
pub const MAX_PACKED_BYTES: u64 = 128 << 10;

/// One writer's access to the directory `work` or `bulk` of a history.
pub struct ContentDir {
    directory: OwnedFd,
    /// A file can be moved or linked here only from the same device and the same mount.
    device: u64,
    mount_id: u64,
    pack: File,
    pack_length: AtomicU64,
    /// The subdirectory that was made last. Remembering it saves a `mkdirat` for each deleted file.
    last_subdirectory: AtomicU64,
}

impl ContentDir {
    pub fn open(folder: &HistoryDir, is_bulk: bool, writer: WriterId) -> io::Result<Self> {
        let directory = fs::open(folder.content_dir(is_bulk), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let stat = stat_at(&directory, "")?;
        let pack = create(directory.as_fd(), &HistoryDir::pack_name(writer), OFlags::empty())?;
        Ok(Self {
            directory,
            device: device_of(&stat),
            mount_id: stat.stx_mnt_id,
            pack,
            pack_length: AtomicU64::new(0),
            last_subdirectory: AtomicU64::new(u64::MAX),
        })
    }

    pub fn directory(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
    }

    /// Whether the file of `stat` could be moved or linked here.
    pub fn shares_mount_with(&self, stat: &Statx) -> bool {
        self.device == device_of(stat) && self.mount_id == stat.stx_mnt_id
    }

    /// Makes the subdirectory for a change's content. This must come before a file is given its name there.
    pub fn make_subdirectory(&self, id: ChangeId) -> io::Result<()> {
        let number = HistoryDir::subdirectory_of(id);
        if self.last_subdirectory.load(Ordering::SeqCst) != number {
            match fs::mkdirat(&self.directory, number.to_string(), Mode::RWXU) {
                Ok(()) | Err(Errno::EXIST) => self.last_subdirectory.store(number, Ordering::SeqCst),
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    /// Keeps the file itself, by giving it a hard link here.
    pub fn link(&self, id: ChangeId, found: FileWithStat) -> io::Result<Kept> {
        self.make_subdirectory(id)?;
        fs::linkat(CWD, fd_path(&found.file), &self.directory, HistoryDir::content_name(id), AtFlags::SYMLINK_FOLLOW)?;
        Ok(Kept::Moved)
    }

    /// Keeps a copy of a regular file. A sparse file is never packed, since it would lose its holes.
    pub fn copy(&self, id: ChangeId, FileWithStat { file, stat }: FileWithStat) -> io::Result<Kept> {
        let is_sparse = stat.stx_blocks * 512 + 4096 < stat.stx_size;
        if stat.stx_size <= MAX_PACKED_BYTES && !is_sparse {
            return self.copy_into_pack(file, stat.stx_size);
        }
        let content = FileRange { file: File::open(fd_path(&file))?, offset: 0, length: stat.stx_size };
        self.make_subdirectory(id)?;
        let copy = create(self.directory(), &HistoryDir::content_name(id), OFlags::EXCL)?;
        if let Err(error) = content.copy_to(&copy) {
            self.drop_content(id);
            return Err(error);
        }
        Ok(Kept::Copied)
    }

    fn copy_into_pack(&self, file: BorrowedFd, size: u64) -> io::Result<Kept> {
        let mut bytes = vec![0; size as usize];
        if !bytes.is_empty() {
            let read = rustix::io::pread(file, &mut bytes, 0);
            if read != Ok(bytes.len()) {
                // The descriptor may not be open for reading.
                File::open(fd_path(&file))?.read_exact_at(&mut bytes, 0)?;
            }
        }
        let offset = self.pack_length.fetch_add(size, Ordering::Relaxed);
        self.pack.write_all_at(&bytes, offset)?;
        Ok(Kept::Packed(offset))
    }

    /// Removes the file that was kept for a change, if there is one. Packed content stays.
    pub fn drop_content(&self, id: ChangeId) {
        let _ = fs::unlinkat(&self.directory, HistoryDir::content_name(id), AtFlags::empty());
    }

    /// Frees the space of a discarded pack, which its open descriptor would otherwise hold on to.
    pub fn empty_pack(&self) {
        let _ = self.pack.set_len(0);
    }
}

fn create(directory: BorrowedFd, name: &str, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC;
    Ok(fs::openat(directory, name, flags, Mode::RUSR | Mode::WUSR)?.into())
}
