//! The single file operations that an undo makes. Each is recorded in the journal first, and keeps what it replaces.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{
    self, AtFlags, CWD, FileType, Gid, Mode, OFlags, RenameFlags, Statx, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::Errno;

use crate::access::{Problem, RealPath};
use crate::history::copy::FileRange;
use crate::history::keeping::{ATTRIBUTES_ONLY, ChangeContext, ChangeRecorder, KeepMethod, NotRecorded, PendingChange};
use crate::history::reading::Disk;
use crate::history::record::Sensitivity;
use crate::history::snapshot::{FileWithStat, InodeStamp, Snapshot, Xattrs, file_type_of, stat_at, xattrs_of};
use crate::sys::fd_path;

impl From<NotRecorded> for Problem {
    fn from(reason: NotRecorded) -> Self {
        match reason {
            NotRecorded::CannotKeep(problem) => problem,
            NotRecorded::MustWait => Self::plain("the history is busy"),
        }
    }
}

pub type Result<T> = std::result::Result<T, Problem>;

/// Where the file for a new name comes from.
pub enum NewFileSource<'a> {
    /// The file `name` in a content directory is moved out of the store.
    Stored { content_dir: BorrowedFd<'a>, name: &'a str },
    /// The file at this path gets a hard link.
    Link(&'a RealPath),
    /// A new file is filled with these bytes.
    Copy(FileRange),
    /// A directory, a symlink or a FIFO is made from the snapshot alone.
    FromSnapshot,
}

/// What a rename does about a file at its destination.
#[derive(Clone, Copy, PartialEq)]
pub enum RenameMode {
    /// That file is kept, and loses its name in the same instant.
    Replace,
    /// The rename fails.
    NoReplace,
}

/// Changes files on the disk, and records each change as the guard would.
pub struct RecordedOps<'a> {
    pub recorder: &'a ChangeRecorder,
    pub disk: Disk,
    /// The sensitivity of the path that is being restored, which goes into the records.
    pub sensitivity: Sensitivity,
    /// The depth of that path's bulk, which goes into the records too.
    pub bulk_depth: u16,
    /// How many temporary names have been given out.
    temporaries: u64,
}

impl<'a> RecordedOps<'a> {
    pub fn new(recorder: &'a ChangeRecorder) -> Self {
        Self { recorder, disk: Disk::default(), sensitivity: Sensitivity::Plain, bulk_depth: 0, temporaries: 0 }
    }

    fn context<'p>(&self, path: &'p RealPath) -> ChangeContext<'p> {
        ChangeContext {
            path,
            relocation: None,
            step: 0,
            sensitivity: self.sensitivity,
            bulk_depth: self.bulk_depth,
            may_wait: true,
            may_lose_content: false,
        }
    }

    /// Records the time of the directory that holds `path`, since its entries are about to change.
    fn note_parent_time(&mut self, path: &RealPath) -> Result<()> {
        let Some(parent) = path.with_ancestors().nth(1) else { return Ok(()) };
        let (directory, _) = self.disk.parent_of(path)?;
        let stat = stat_at(directory, "")?;
        self.recorder.before_changing_entries(
            &ChangeContext { sensitivity: Sensitivity::Plain, ..self.context(&parent) },
            &stat,
        );
        Ok(())
    }

    /// A free name beside `path`.
    pub fn temporary_beside(&mut self, path: &RealPath) -> RealPath {
        self.temporaries += 1;
        RealPath::new_unchecked(path.with_file_name(format!(".pathward-{}-{}", std::process::id(), self.temporaries)))
    }

    /// Removes a name, and keeps what it held. A directory must be empty.
    pub fn remove(&mut self, path: &RealPath) -> Result<()> {
        self.note_parent_time(path)?;
        let (file, stat) = self.disk.open(path, OFlags::PATH)?;
        let context = self.context(path);
        let unlink_flags =
            if file_type_of(&stat) == FileType::Directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        for method in [KeepMethod::Move, KeepMethod::Copy] {
            let pending =
                self.recorder.before_removing(&context, FileWithStat { file: file.as_fd(), stat: &stat }, method)?;
            let (directory, name) = self.disk.parent_of(path)?;
            match pending.destination() {
                Some((content_dir, stored_name)) => {
                    if fs::renameat(directory, name, content_dir, &stored_name).is_err() {
                        // Dropping `pending` withdraws its record, and the next round copies the file.
                        continue;
                    }
                }
                None => fs::unlinkat(directory, name, unlink_flags)?,
            }
            pending.note_unlinked(&stat, Some(file.as_fd()));
            break;
        }
        Ok(())
    }

    pub fn rename(&mut self, from: &RealPath, to: &RealPath, mode: RenameMode) -> Result<()> {
        self.note_parent_time(from)?;
        self.note_parent_time(to)?;
        let (moved, moved_stat) = self.disk.open(from, OFlags::PATH)?;
        let (replaced, flags) = match mode {
            RenameMode::Replace => (Some(self.disk.open(to, OFlags::PATH)?), RenameFlags::empty()),
            RenameMode::NoReplace => (None, RenameFlags::NOREPLACE),
        };
        let replaced = replaced.as_ref().map(|(file, stat)| FileWithStat { file: file.as_fd(), stat });
        let removal = match replaced {
            Some(replaced) => Some(self.recorder.before_removing(&self.context(to), replaced, KeepMethod::Link)?),
            None => None,
        };
        let source = FileWithStat { file: moved.as_fd(), stat: &moved_stat };
        let renaming = self.recorder.before_renaming([&self.context(from), &self.context(to)], source, None, false)?;

        // A `Disk` keeps only one directory open, and the rename needs two.
        let mut other_disk = Disk::default();
        let (old_parent, old_name) = other_disk.parent_of(from)?;
        let (new_parent, new_name) = self.disk.parent_of(to)?;
        rename_with_flags(old_parent, old_name.as_ref(), new_parent, new_name.as_ref(), flags)?;

        if let (Some(removal), Some(replaced)) = (removal, replaced) {
            removal.note_unlinked(replaced.stat, Some(replaced.file));
        }
        finish(renaming, &moved);
        if file_type_of(&moved_stat) == FileType::Directory {
            self.disk.clear_cache();
        }
        Ok(())
    }

    /// Gives the free name `path` a file in the state `wanted`, and gives that file's stamp. A directory gets its
    /// final attributes later, and stays accessible to its owner until then.
    pub fn make(&mut self, path: &RealPath, wanted: &Snapshot, source: NewFileSource) -> Result<InodeStamp> {
        self.note_parent_time(path)?;
        match source {
            NewFileSource::Stored { content_dir, name } => self.move_out_of_store(path, wanted, content_dir, name),
            NewFileSource::Link(existing) => self.link(existing, path),
            NewFileSource::Copy(content) => self.make_copy(path, wanted, &content),
            NewFileSource::FromSnapshot => self.make_from_snapshot(path, wanted),
        }
    }

    fn move_out_of_store(
        &mut self,
        path: &RealPath,
        wanted: &Snapshot,
        content_dir: BorrowedFd,
        stored_name: &str,
    ) -> Result<InodeStamp> {
        let context = self.context(path);
        let (directory, name) = self.disk.parent_of(path)?;
        let stored = stat_at(content_dir, stored_name)?;
        let pending = self.recorder.before_linking(&context, None, &stored)?;
        rename_with_flags(content_dir, stored_name.as_ref(), directory, name.as_ref(), RenameFlags::NOREPLACE)?;
        self.recorder.writer.room.grow(-((stored.stx_blocks * 512) as i64));
        let stat = stat_at(directory, name)?;
        pending.note_left(&stat);
        pending.note_succeeded();
        let is_unchanged = wanted.xattrs.is_none() && has_attributes(&stat, wanted);
        if is_unchanged { Ok(InodeStamp::of(&stat)) } else { self.set_attributes(path, wanted) }
    }

    fn link(&mut self, existing: &RealPath, path: &RealPath) -> Result<InodeStamp> {
        let context = self.context(path);
        let (directory, name) = self.disk.parent_of(path)?;
        let (file, stat) = Disk::default().open(existing, OFlags::PATH)?;
        let pending =
            self.recorder.before_linking(&context, Some(&ChangeContext { path: existing, ..context }), &stat)?;
        fs::linkat(CWD, fd_path(&file), directory, name, AtFlags::SYMLINK_FOLLOW)?;
        Ok(finish(pending, &file).unwrap_or(InodeStamp::of(&stat)))
    }

    fn make_copy(&mut self, path: &RealPath, wanted: &Snapshot, content: &FileRange) -> Result<InodeStamp> {
        let context = self.context(path);
        let (directory, name) = self.disk.parent_of(path)?;
        let pending = self.recorder.before_making(&context, false)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(fs::openat(directory, name, flags, Mode::RUSR | Mode::WUSR)?);
        pending.note_made(&stat_at(&file, "")?);
        self.fill_or_remove(path, &file, wanted, Some(content))
    }

    fn make_from_snapshot(&mut self, path: &RealPath, wanted: &Snapshot) -> Result<InodeStamp> {
        let context = self.context(path);
        let (directory, name) = self.disk.parent_of(path)?;
        let pending = self.recorder.before_making(&context, wanted.is_dir())?;
        match &wanted.target {
            Some(target) => fs::symlinkat(&target.0[..], directory, name)?,
            None if wanted.is_dir() => fs::mkdirat(directory, name, Mode::from_raw_mode(wanted.mode) | Mode::RWXU)?,
            None => fs::mknodat(directory, name, wanted.file_type(), Mode::RUSR, 0)?,
        }
        let file = self.open(path, OFlags::PATH)?;
        pending.note_made(&stat_at(&file, "")?);
        if wanted.is_dir() {
            self.disk.clear_cache();
            return Ok(InodeStamp::of(&stat_at(&file, "")?));
        }
        self.fill_or_remove(path, &file, wanted, None)
    }

    /// Gives a new file its content and attributes. If that fails, the file is removed again.
    fn fill_or_remove(
        &mut self,
        path: &RealPath,
        file: &File,
        wanted: &Snapshot,
        content: Option<&FileRange>,
    ) -> Result<InodeStamp> {
        let filled = self.alter(path, file, wanted, content);
        if filled.is_err() {
            let _ = self.remove(path);
        }
        filled
    }

    fn open(&mut self, path: &RealPath, flags: OFlags) -> Result<File> {
        let (file, _) = self.disk.open(path, flags)?;
        Ok(file.into())
    }

    /// Gives the file at `path` the mode, owner, extended attributes and time of `wanted`.
    pub fn set_attributes(&mut self, path: &RealPath, wanted: &Snapshot) -> Result<InodeStamp> {
        let file = self.open(path, OFlags::PATH)?;
        self.alter(path, &file, wanted, None)
    }

    /// Gives a directory the time of modification of `wanted`.
    pub fn set_time(&mut self, directory: &RealPath, wanted: &Snapshot) -> Result<()> {
        let (file, stat) = self.disk.open(directory, OFlags::PATH)?;
        self.recorder.before_changing_entries(&self.context(directory), &stat);
        Ok(set_time(file.as_fd(), wanted)?)
    }

    /// Lets the owner read and change a file or a directory, if its mode does not.
    pub fn make_accessible(&mut self, path: &RealPath) -> Result<()> {
        let (file, stat) = self.disk.open(path, OFlags::PATH)?;
        let now = Snapshot::from_stat(&stat);
        let needed = if now.is_dir() { 0o700 } else { 0o600 };
        if now.mode & needed != needed {
            self.alter(path, &file.into(), &Snapshot { mode: now.mode | needed, ..now }, None)?;
            self.disk.clear_cache();
        }
        Ok(())
    }

    /// Writes the content in place, so that all the file's names have it.
    pub fn rewrite(&mut self, path: &RealPath, wanted: &Snapshot, content: &FileRange) -> Result<InodeStamp> {
        self.make_accessible(path)?;
        let file = self.open(path, OFlags::RDWR)?;
        self.alter(path, &file, wanted, Some(content))
    }

    /// Gives an open file the attributes of `wanted`, and `content` if there is any. Gives the file's new stamp.
    fn alter(
        &mut self,
        path: &RealPath,
        file: &File,
        wanted: &Snapshot,
        content: Option<&FileRange>,
    ) -> Result<InodeStamp> {
        let stat = stat_at(file, "")?;
        // If the file was only appended to, it is its own source, and cutting it short restores it.
        let is_own_start = content.is_some_and(|content| {
            stat_at(&content.file, "")
                .is_ok_and(|source| InodeStamp::of(&source).inode() == InodeStamp::of(&stat).inode())
        });
        let offset = if content.is_some() { 0 } else { ATTRIBUTES_ONLY };
        let pending = self.recorder.before_altering(
            &self.context(path),
            FileWithStat { file: file.as_fd(), stat: &stat },
            offset,
            true,
        )?;
        let written = match content {
            Some(content) if is_own_start => file.set_len(content.length),
            Some(content) if stat.stx_size == 0 => content.copy_to(file),
            Some(content) => file.set_len(0).and_then(|()| content.copy_to(file)),
            None => Ok(()),
        };
        let applied = written.and_then(|()| apply_attributes(file.as_fd(), &stat, wanted));
        let left = finish(pending, file);
        applied?;
        Ok(left.unwrap_or(InodeStamp::of(&stat)))
    }
}

/// Ends a change that has been made, and gives the stamp in which it has left `file`, if that can be read.
fn finish(pending: PendingChange, file: impl AsFd) -> Option<InodeStamp> {
    let left = stat_at(file, "").ok();
    if let Some(stat) = &left {
        pending.note_left(stat);
    }
    pending.note_succeeded();
    left.as_ref().map(InodeStamp::of)
}

/// Calls `renameat2`. Some filesystems know no flags, and there a check that the new name is free has to do.
fn rename_with_flags(
    from: BorrowedFd,
    old: &Path,
    to: BorrowedFd,
    new: &Path,
    flags: RenameFlags,
) -> rustix::io::Result<()> {
    match fs::renameat_with(from, old, to, new, flags) {
        Err(Errno::INVAL) if stat_at(to, new).is_err() => fs::renameat(from, old, to, new),
        other => other,
    }
}

/// Whether `stat` has the mode, the owner and the time of `wanted`.
fn has_attributes(stat: &Statx, wanted: &Snapshot) -> bool {
    let now = Snapshot::from_stat(stat);
    (now.mode, now.owner, now.modified) == (wanted.mode, wanted.owner, wanted.modified)
}

fn apply_attributes(file: BorrowedFd, now: &Statx, wanted: &Snapshot) -> io::Result<()> {
    let path = fd_path(&file);
    if (now.stx_uid, now.stx_gid) != wanted.owner {
        // Only root can give a file away, and the content matters more.
        let user = Uid::from_raw_unchecked(wanted.owner.0);
        let group = Gid::from_raw_unchecked(wanted.owner.1);
        let _ = fs::chownat(file, "", Some(user), Some(group), AtFlags::EMPTY_PATH);
    }
    if wanted.file_type() != FileType::Symlink {
        if let Some(xattrs) = &wanted.xattrs {
            set_xattrs(file, xattrs)?;
        }
        fs::chmod(&path, Mode::from_raw_mode(wanted.mode))?;
    }
    Ok(set_time(file, wanted)?)
}

/// Replaces the file's extended attributes, if they differ. That changes its mode, so the caller must set the mode
/// afterwards.
fn set_xattrs(file: BorrowedFd, wanted: &Xattrs) -> io::Result<()> {
    let present = xattrs_of(file).unwrap_or_default();
    if present == *wanted {
        return Ok(());
    }
    let path = fd_path(&file);
    // Setting an attribute takes permission to write.
    fs::chmod(&path, Mode::RWXU)?;
    for (name, _) in &present {
        let _ = fs::removexattr(&path, &name.0[..]);
    }
    for (name, value) in wanted {
        let result = fs::setxattr(&path, &name.0[..], &value.0, XattrFlags::empty());
        // Other attributes, such as a security label, may not be the user's to set.
        if name.0.starts_with(b"user.") {
            result?;
        }
    }
    Ok(())
}

fn set_time(file: BorrowedFd, wanted: &Snapshot) -> rustix::io::Result<()> {
    let last_modification = Timespec { tv_sec: wanted.modified.0, tv_nsec: wanted.modified.1.into() };
    let times = Timestamps { last_access: Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT }, last_modification };
    match fs::utimensat(file, "", &times, AtFlags::EMPTY_PATH) {
        // Older kernels do not take `AT_EMPTY_PATH` here.
        Err(Errno::INVAL) => fs::utimensat(CWD, fd_path(&file), &times, AtFlags::empty()),
        other => other,
    }
}
