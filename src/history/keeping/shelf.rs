//! Where content is put: small files one after another in a pack, and each large one in a file of its own.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, Statx};
use rustix::io::Errno;

use crate::history::copy::Extent;
use crate::history::record::{ChangeId, Kept, Writer};
use crate::history::snapshot::{Found, device_of, look_at};
use crate::history::store::Folder;
use crate::sys::fd_path;

/// Making a file takes longer than copying this much.
pub const MOST_PACKED: u64 = 128 << 10;

pub struct Shelf {
    directory: OwnedFd,
    /// The device and the mount. A file can be moved here only from the same.
    place: (u64, u64),
    pack: File,
    pack_length: AtomicU64,
    last_box: AtomicU64,
}

impl Shelf {
    pub fn open(folder: &Folder, is_bulk: bool, writer: Writer) -> io::Result<Self> {
        let directory = fs::open(folder.shelf(is_bulk), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let stat = look_at(&directory, "")?;
        let pack = create(directory.as_fd(), &Folder::pack_name(writer), OFlags::empty())?;
        let place = (device_of(&stat), stat.stx_mnt_id);
        Ok(Self { place, pack, pack_length: 0.into(), last_box: u64::MAX.into(), directory })
    }

    pub fn directory(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
    }

    pub fn can_take_whole(&self, stat: &Statx) -> bool {
        self.place == (device_of(stat), stat.stx_mnt_id)
    }

    /// Must come before a file gets the name of a change's content.
    pub fn make_box(&self, id: ChangeId) -> io::Result<()> {
        let number = Folder::box_of(id);
        if self.last_box.load(Ordering::SeqCst) != number {
            match fs::mkdirat(&self.directory, number.to_string(), Mode::RWXU) {
                Ok(()) | Err(Errno::EXIST) => self.last_box.store(number, Ordering::SeqCst),
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    /// Keeps the file itself, under a second name.
    pub fn link(&self, id: ChangeId, found: Found) -> io::Result<Kept> {
        self.make_box(id)?;
        fs::linkat(CWD, fd_path(&found.file), &self.directory, Folder::content_name(id), AtFlags::SYMLINK_FOLLOW)?;
        Ok(Kept::Moved)
    }

    pub fn copy(&self, id: ChangeId, Found { file, stat }: Found) -> io::Result<Kept> {
        let is_sparse = stat.stx_blocks * 512 + 4096 < stat.stx_size;
        if stat.stx_size <= MOST_PACKED && !is_sparse {
            let mut bytes = vec![0; stat.stx_size as usize];
            if !bytes.is_empty() && rustix::io::pread(file, &mut bytes, 0) != Ok(bytes.len()) {
                File::open(fd_path(&file))?.read_exact_at(&mut bytes, 0)?;
            }
            let offset = self.pack_length.fetch_add(stat.stx_size, Ordering::Relaxed);
            self.pack.write_all_at(&bytes, offset)?;
            return Ok(Kept::Packed(offset));
        }
        let content = Extent { file: File::open(fd_path(&file))?, offset: 0, length: stat.stx_size };
        self.make_box(id)?;
        let copy = create(self.directory(), &Folder::content_name(id), OFlags::EXCL)?;
        content.copy_to(&copy).inspect_err(|_| self.drop_content(id))?;
        Ok(Kept::Copied)
    }

    pub fn drop_content(&self, id: ChangeId) {
        let _ = fs::unlinkat(&self.directory, Folder::content_name(id), AtFlags::empty());
    }

    /// Gives the pack's space back, which its open descriptor would hold on to.
    pub fn empty_pack(&self) {
        let _ = self.pack.set_len(0);
    }
}

fn create(directory: BorrowedFd, name: &str, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC;
    Ok(fs::openat(directory, name, flags, Mode::RUSR | Mode::WUSR)?.into())
}
