//! Gives one path its earlier state, and chooses where the content comes from and how it gets there.

use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

use rustc_hash::FxHashMap;
use rustix::fs::{FileType, OFlags};

use super::operations::{NewFileSource, RecordedOps, RenameMode, Result};
use super::planner::SkipReason;
use super::repository;
use crate::access::{Problem, RealPath};
use crate::history::keeping::ChangeRecorder;
use crate::history::reading::{Comparer, ContentSource, Difference, Disk, FileIndex, Likeness, Model, NodeIndex, Walk};
use crate::history::snapshot::{InodeStamp, Snapshot, stat_at, xattrs_of};

/// Restores single paths, in the order that `Restorer` gives.
pub struct PathRestorer<'a> {
    pub ops: RecordedOps<'a>,
    pub comparer: Comparer,
    force: bool,
    /// The directories that the session has made, but that stay because they hold something of someone else's.
    pub kept: Vec<RealPath>,
    /// Where each file with several names has been put back.
    restored: FxHashMap<FileIndex, RealPath>,
    /// The stamp of each file that has been put back, with the earlier stamp that it stands for.
    stand_ins: Vec<(InodeStamp, InodeStamp)>,
}

impl<'a> PathRestorer<'a> {
    pub fn new(recorder: &'a ChangeRecorder, model: &Model, force: bool) -> Self {
        Self {
            ops: RecordedOps::new(recorder),
            comparer: Comparer::new(model),
            force,
            kept: Vec::new(),
            restored: FxHashMap::default(),
            stand_ins: Vec::new(),
        }
    }

    /// Fails if the file has changed since the plan was made, as when the user has just saved it.
    pub fn check_unchanged(&mut self, difference: &Difference) -> Result<()> {
        let Some(planned) = difference.found.as_ref().filter(|found| !found.is_dir()) else { return Ok(()) };
        let is_unchanged = match self.ops.disk.stat(&difference.path)? {
            // The undo's own work on another of the file's names changes its ctime.
            Some(stat) if planned.links > 1 => InodeStamp::of(&stat).inode() == planned.stamp.inode(),
            Some(stat) => InodeStamp::of(&stat) == planned.stamp,
            None => false,
        };
        if is_unchanged { Ok(()) } else { Err(Problem::plain("it has changed just now")) }
    }

    /// Removes a name that the session has added. A directory that is not empty stays.
    pub fn remove_added(&mut self, model: &Model, difference: &Difference) -> Result<()> {
        self.check_unchanged(difference)?;
        if difference.is_dir_on_disk() && has_entries(&difference.path) {
            let is_implied = self.kept.last().is_some_and(|deeper| deeper.starts_with(&difference.path));
            if !is_implied {
                self.kept.push(difference.path.clone());
            }
            return Ok(());
        }
        let linked = self.open_if_only_linked(model, difference);
        self.ops.remove(&difference.path)?;
        if let Some((file, before)) = linked {
            self.stand_ins.push((InodeStamp::of(&stat_at(file, "")?), before));
        }
        Ok(())
    }

    /// Opens the file at the path if it is an old one, to which the session has only added this name. Gives its old
    /// stamp too.
    fn open_if_only_linked(&mut self, model: &Model, difference: &Difference) -> Option<(OwnedFd, InodeStamp)> {
        let index = model.nodes[difference.current?].file?;
        let before = model.files[index].before.as_ref().filter(|before| !before.is_dir())?;
        let (file, stat) = self.ops.disk.open(&difference.path, OFlags::PATH).ok()?;
        let is_same =
            stat.stx_nlink > 1 && self.comparer.likeness(model, index, &difference.path, &stat) == Likeness::Same;
        is_same.then_some((file, before.stamp))
    }

    /// Gives the path the old state of `node`.
    pub fn put_back(&mut self, model: &Model, difference: &Difference, node: NodeIndex) -> Result<()> {
        let path = &difference.path;
        let found = difference.found.as_deref();
        let Some((file, wanted)) = model.original_file_of(node) else { return Ok(()) };
        self.check_unchanged(difference)?;
        if wanted.is_dir() && difference.is_dir_on_disk() {
            // A directory's attributes are restored at the end of the undo.
            return Ok(());
        }
        if difference.current.is_none() && found.is_some() && !self.force {
            return Err(Problem::plain("something else is in its place"));
        }
        let stamp = match found {
            Some(found) if is_in_place(model, difference) => self.restore_in_place(model, path, file, wanted, found)?,
            Some(found) if found.is_dir() || wanted.is_dir() => {
                self.ops.remove(path)?;
                self.create(model, path, file, wanted)?
            }
            Some(_) => self.create_and_rename(model, path, file, wanted, RenameMode::Replace)?,
            None => {
                self.make_parents(path)?;
                self.create(model, path, file, wanted)?
            }
        };
        if wanted.is_dir() {
            self.stand_ins.push((stamp.without_ctime(), wanted.stamp));
        } else {
            self.stand_ins.push((stamp, wanted.stamp));
            if wanted.links > 1 {
                self.restored.insert(file, path.clone());
            }
        }
        Ok(())
    }

    /// Makes the missing directories above `path`. The user's own file may have lain in a directory that the session
    /// has made and removed again.
    fn make_parents(&mut self, path: &RealPath) -> Result<()> {
        if self.ops.disk.parent_of(path).err() == Some(rustix::io::Errno::NOENT) {
            let missing: Vec<RealPath> = path
                .with_ancestors()
                .skip(1)
                .take_while(|above| self.ops.disk.stat(above).is_ok_and(|found| found.is_none()))
                .collect();
            for directory in missing.iter().rev() {
                self.make_plain_directory(directory)?;
            }
        }
        Ok(())
    }

    /// Restores a file whose inode is still at `path`. If its content is unchanged, only its attributes are set.
    /// Otherwise it is replaced, unless it has several names: they must all get the content, so it is rewritten in place.
    fn restore_in_place(
        &mut self,
        model: &Model,
        path: &RealPath,
        file: FileIndex,
        wanted: &Snapshot,
        found: &Snapshot,
    ) -> Result<InodeStamp> {
        let stat = self.ops.disk.stat(path)?.ok_or_else(|| Problem::plain("it has gone just now"))?;
        self.comparer.disk.clear_cache();
        if self.comparer.likeness(model, file, path, &stat) != Likeness::Different {
            return self.ops.set_attributes(path, wanted);
        }
        if found.links == 1 && wanted.links == 1 {
            return self.create_and_rename(model, path, file, wanted, RenameMode::Replace);
        }
        self.ops.make_accessible(path)?;
        let source = self.source_of(model, file)?;
        self.ops.rewrite(path, wanted, &self.comparer.sources.open(&source, wanted.size)?)
    }

    /// Creates the file under a temporary name and renames it to `path`, so that no reader finds it empty or half
    /// written.
    fn create_and_rename(
        &mut self,
        model: &Model,
        path: &RealPath,
        file: FileIndex,
        wanted: &Snapshot,
        mode: RenameMode,
    ) -> Result<InodeStamp> {
        let temporary = self.ops.temporary_beside(path);
        self.create_directly(model, &temporary, file, wanted)?;
        if let Err(problem) = self.ops.rename(&temporary, path, mode) {
            let _ = self.ops.remove(&temporary);
            return Err(problem);
        }
        let (_, stat) = self.ops.disk.open(path, OFlags::PATH)?;
        Ok(InodeStamp::of(&stat))
    }

    /// Creates the file at the free name `path`. A copy that is cut short stays there, and the next undo finds it.
    /// Inside a unit, git or SQLite would trip over such a copy, so there it is made under a temporary name.
    fn create(&mut self, model: &Model, path: &RealPath, file: FileIndex, wanted: &Snapshot) -> Result<InodeStamp> {
        if wanted.file_type() == FileType::RegularFile && repository::unit_of(path).is_some() {
            self.create_and_rename(model, path, file, wanted, RenameMode::NoReplace)
        } else {
            self.create_directly(model, path, file, wanted)
        }
    }

    fn source_of(&mut self, model: &Model, file: FileIndex) -> Result<ContentSource> {
        self.comparer.sources.find(model, file).ok_or_else(|| Problem::plain(SkipReason::NotSaved))
    }

    /// Creates the file at `path`: by a link to another of its names, by moving it out of the store, or as a copy.
    fn create_directly(
        &mut self,
        model: &Model,
        path: &RealPath,
        file: FileIndex,
        wanted: &Snapshot,
    ) -> Result<InodeStamp> {
        if wanted.links > 1
            && !wanted.is_dir()
            && let Some(other) = self.other_name_of(model, file)
        {
            return self.ops.make(path, wanted, NewFileSource::Link(&other));
        }
        if wanted.file_type() != FileType::RegularFile {
            return self.ops.make(path, wanted, NewFileSource::FromSnapshot);
        }
        let source = self.source_of(model, file)?;
        if let ContentSource::Stored { is_bulk, name, is_itself: true, .. } = &source {
            let content_dir = self.comparer.sources.content_dir(*is_bulk)?.as_fd();
            return self.ops.make(path, wanted, NewFileSource::Stored { content_dir, name });
        }
        let content = self.comparer.sources.open(&source, wanted.size)?;
        // If the journal lacks the extended attributes, the source is the file itself, and still has them.
        let xattrs = wanted.xattrs.clone().or_else(|| xattrs_of(content.file.as_fd()).ok());
        self.ops.make(path, &Snapshot { xattrs, ..wanted.clone() }, NewFileSource::Copy(content))
    }

    /// Another of the file's old names, at which it is in its old state.
    fn other_name_of(&mut self, model: &Model, index: FileIndex) -> Option<RealPath> {
        self.comparer.disk.clear_cache();
        if let Some(path) = self.restored.get(&index) {
            return Some(path.clone());
        }
        let file = &model.files[index];
        for &node in file.nodes.iter().filter(|&&node| model.nodes[node].is_original()) {
            let path = model.undo_path_of(node);
            if let Ok(Some(stat)) = self.comparer.disk.stat(&path)
                && file.is_inode_of(InodeStamp::of(&stat))
                && self.comparer.likeness(model, index, &path, &stat) == Likeness::Same
            {
                return Some(path);
            }
        }
        None
    }

    /// Makes a directory with the mode of its parent.
    pub fn make_plain_directory(&mut self, path: &RealPath) -> Result<()> {
        let (parent, _) = self.ops.disk.parent_of(path)?;
        let like_parent = Snapshot::from_stat(&stat_at(parent, "")?);
        self.ops.make(path, &like_parent, NewFileSource::FromSnapshot)?;
        Ok(())
    }

    /// Writes the stand-ins into the history. Without them, the undo of an earlier session would take the restored
    /// files for someone else's, and skip them.
    pub fn save_stand_ins(&self, model: &Model) {
        let mut lines = Vec::new();
        for pair in &self.stand_ins {
            lines.push(b'\n');
            let _ = serde_json::to_writer(&mut lines, pair);
        }
        let path = model.outline.folder.stand_ins();
        if let Ok(mut file) = std::fs::File::options().append(true).create(true).mode(0o600).open(path) {
            let _ = file.write_all(&lines);
        }
    }
}

/// Whether the inode that belongs at a path is the one that is there.
pub fn is_in_place(model: &Model, difference: &Difference) -> bool {
    let Some(wanted) = difference.wanted.and_then(|node| model.file_of(node)) else { return false };
    difference.found.as_ref().is_some_and(|found| wanted.is_inode_of(found.stamp))
}

/// Whether the directory can be read and is not empty.
fn has_entries(directory: &RealPath) -> bool {
    let mut has_entries = false;
    Disk::walk(directory, |_| {
        has_entries = true;
        Walk::Skip
    });
    has_entries
}
