//! The differences as a patch in git's format, from the old state to the present one.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use rustc_hash::FxHashSet;
use rustix::fs::{FileType, OFlags};

use super::changes::{Changes, ChangesRequest};
use super::git_format::{FileVersion, SYMLINK_MODE, write_patch};
use super::style;
use crate::access::RealPath;
use crate::access::text::inert;
use crate::history::copy::FileRange;
use crate::history::reading::{Difference, Disk, NodeIndex, Walk, WalkEntry};
use crate::history::record::Sensitivity;
use crate::history::snapshot::{FileWithStat, Snapshot};

/// A larger file is only named.
const MAX_BYTES: u64 = 16 << 20;

/// A text that says why a file's content is not shown.
type WhyNotShown = &'static str;

/// The patch of one path.
pub struct FilePatch {
    pub path: RealPath,
    pub text: Result<Vec<u8>, WhyNotShown>,
}

impl FilePatch {
    /// The patch's lines, in which nothing but a tab can act on a terminal.
    pub fn inert_lines(&self) -> impl Iterator<Item = String> {
        let text = self.text.as_deref().unwrap_or_default();
        let line = |line: &[u8]| {
            let parts = line.strip_suffix(b"\n").unwrap_or(line).split(|&byte| byte == b'\t');
            parts.map(|part| inert(OsStr::from_bytes(part))).collect::<Vec<_>>().join("\t")
        };
        text.split_inclusive(|&byte| byte == b'\n').map(line)
    }
}

pub(super) fn write(
    changes: &mut Changes,
    request: &ChangesRequest,
    may_read: &dyn Fn(&RealPath) -> bool,
    out: &mut impl Write,
) -> io::Result<()> {
    let home = changes.home.clone();
    let mut patches = Patches { changes, is_for_reader: request.is_for_terminal, may_read };
    let left_out = patches.for_each(|patch| match &patch.text {
        Err(cause) => writeln!(out, "# {}: {cause}", crate::present::path(&patch.path, &home)),
        Ok(_) if request.is_for_terminal => write_for_terminal(&patch, request.has_colour, out),
        Ok(text) => out.write_all(text),
    })?;
    if left_out > 0 && request.is_for_terminal {
        writeln!(
            out,
            "# Left out: {left_out} files of git's own, dependencies and build output. Name a path to see it."
        )?;
    }
    Ok(())
}

fn write_for_terminal(patch: &FilePatch, has_colour: bool, out: &mut impl Write) -> io::Result<()> {
    let mut is_header = true;
    for line in patch.inert_lines() {
        if line.starts_with("diff ") {
            is_header = true;
        } else if line.starts_with("@@") {
            is_header = false;
        }
        let style = match line.chars().next() {
            _ if is_header => style::BOLD,
            Some('+') => style::GREEN,
            Some('-') => style::RED,
            Some('@') => style::CYAN,
            _ => style::PLAIN,
        };
        if has_colour {
            writeln!(out, "{}", style::paint(style, &line))?;
        } else {
            writeln!(out, "{line}")?;
        }
    }
    Ok(())
}

/// Makes the patch of each changed file, one at a time.
pub struct Patches<'a> {
    pub changes: &'a mut Changes,
    /// Patches for a reader have no binary data, and leave out the bulk unless paths are named.
    pub is_for_reader: bool,
    /// Whether the reader may see a path's content.
    pub may_read: &'a dyn Fn(&RealPath) -> bool,
}

impl Patches<'_> {
    /// Calls `visit` with each file's patch. Gives how many files were left out for lying in bulk or in a git
    /// directory.
    pub fn for_each(&mut self, mut visit: impl FnMut(FilePatch) -> io::Result<()>) -> io::Result<u64> {
        // The differences are taken out for the loop, since making a patch borrows the rest of `changes` mutably.
        let mut differences = std::mem::take(&mut self.changes.differences);
        differences.sort_by_key(|difference| difference.kind);
        let listed: FxHashSet<&RealPath> = differences
            .iter()
            .filter(|difference| !difference.is_minor && difference.current.is_some())
            .map(|difference| &difference.path)
            .collect();
        let mut left_out = 0;
        for difference in differences.iter().filter(|difference| difference.counts_as_file()) {
            if self.leaves_out(difference) {
                left_out += 1;
            } else if difference.is_dir {
                for patch in self.renamed_contents(difference, &listed) {
                    visit(patch)?;
                }
            } else {
                let text = self.patch_of(difference);
                visit(FilePatch { path: difference.shown_path(&self.changes.model), text })?;
            }
        }
        self.changes.differences = differences;
        Ok(left_out)
    }

    fn leaves_out(&self, difference: &Difference) -> bool {
        let is_in_git_dir = difference.path.is_in_dot_git();
        let model = &self.changes.model;
        let is_gits_own = is_in_git_dir && difference.sensitivity(model) == Sensitivity::Plain;
        if !self.is_for_reader {
            return is_gits_own;
        }
        let is_routine = is_gits_own || difference.bulk_depth(model) > 0;
        is_routine && self.changes.paths.is_empty()
    }

    /// The name of `path` in a patch. A path outside the workspace has one only for a reader, without its first slash.
    fn name_of(&self, path: &RealPath, is_for_reader: bool) -> Result<Vec<u8>, WhyNotShown> {
        match path.strip_prefix(&self.changes.session.workspace) {
            // `git apply` refuses a whole patch for one path that it may not write.
            Ok(rest) if !is_for_reader && rest.iter().any(|name| name == ".git") => {
                Err("it lies in a git directory, where a patch does not reach; a terminal shows its changes")
            }
            Ok(rest) => Ok(rest.as_os_str().as_bytes().into()),
            Err(_) if is_for_reader => Ok(path.bytes()[1..].into()),
            Err(_) => Err("it lies outside the workspace, where a patch does not reach"),
        }
    }

    fn patch_of(&mut self, difference: &Difference) -> Result<Vec<u8>, WhyNotShown> {
        let is_for_reader = self.is_for_reader;
        let old_path = difference.old_path(&self.changes.model).unwrap_or_else(|| difference.path.clone());
        if difference.sensitivity(&self.changes.model) == Sensitivity::Secret
            || !(self.may_read)(&difference.path)
            || !(self.may_read)(&old_path)
        {
            return Err("its content is not shown, because the agent could not freely read it");
        }
        let old = match difference.old_node() {
            Some(node) => self.old_version(node, self.name_of(&old_path, is_for_reader)?)?,
            None => None,
        };
        let new = match difference.current {
            Some(_) => self.new_version(&difference.path, self.name_of(&difference.path, is_for_reader)?)?,
            None => None,
        };
        let changes_type = match (&old, &new) {
            (Some(old), Some(new)) => (old.mode == SYMLINK_MODE) != (new.mode == SYMLINK_MODE),
            _ => false,
        };
        let mut text = Vec::new();
        if changes_type {
            // git writes a change between a file and a symlink as a deletion and an addition.
            write_patch(&mut text, old.as_ref(), None, is_for_reader);
            write_patch(&mut text, None, new.as_ref(), is_for_reader);
        } else {
            write_patch(&mut text, old.as_ref(), new.as_ref(), is_for_reader);
        }
        Ok(text)
    }

    /// The node's file as it was. Gives `None` if there was no file that git knows.
    fn old_version(&mut self, node: NodeIndex, name: Vec<u8>) -> Result<Option<FileVersion>, WhyNotShown> {
        let Some((file, before)) = self.changes.model.original_file_of(node) else {
            return Ok(None);
        };
        let sources = &mut self.changes.comparer.sources;
        version(name, before, || {
            let source = sources.find(&self.changes.model, file).ok_or("its old content was not kept")?;
            sources.open(&source, before.size).map_err(|_| "its old content cannot be read")
        })
    }

    /// The file at `path` as it is. Gives `None` if there is no file that git knows.
    fn new_version(&mut self, path: &RealPath, name: Vec<u8>) -> Result<Option<FileVersion>, WhyNotShown> {
        let Ok((file, stat)) = self.changes.comparer.disk.open(path, OFlags::PATH) else { return Ok(None) };
        version(name, &Snapshot::read(FileWithStat { file: file.as_fd(), stat: &stat }), || {
            let file = std::fs::File::open(crate::sys::fd_path(&file)).map_err(|_| "it cannot be read")?;
            Ok(FileRange { file, offset: 0, length: stat.stx_size })
        })
    }

    /// A rename for each file that has only moved along with a directory, since git knows no directories.
    /// The `listed` paths have patches of their own.
    fn renamed_contents(&self, directory: &Difference, listed: &FxHashSet<&RealPath>) -> Vec<FilePatch> {
        let model = &self.changes.model;
        let old_directory = directory.old_path(model).unwrap_or_else(|| directory.path.clone());
        let mut patches = Vec::new();
        Disk::walk(&directory.path, |WalkEntry { path, is_dir, .. }| {
            if !is_dir
                && !listed.contains(path)
                && (self.may_read)(path)
                && let Ok(rest) = path.strip_prefix(&directory.path)
            {
                patches
                    .push(FilePatch { path: path.clone(), text: self.rename_patch(&old_directory.child(rest), path) });
            }
            // A directory that was made here, or moved here by itself, has differences of its own.
            let node = model.node_at(path).map(|node| &model.nodes[node]);
            let has_come_separately = node.is_some_and(|node| node.origin.as_ref() != Some(&node.place));
            if has_come_separately || path.ends_with(".git") { Walk::Skip } else { Walk::Descend }
        });
        patches.sort_by(|a, b| a.path.cmp(&b.path));
        patches
    }

    /// A patch that only renames a file.
    fn rename_patch(&self, from: &RealPath, to: &RealPath) -> Result<Vec<u8>, WhyNotShown> {
        let old = FileVersion { name: self.name_of(from, false)?, mode: 0, bytes: Vec::new() };
        let new = FileVersion { name: self.name_of(to, false)?, mode: 0, bytes: Vec::new() };
        let mut text = Vec::new();
        write_patch(&mut text, Some(&old), Some(&new), false);
        Ok(text)
    }
}

/// One side of a patch. Gives `None` for anything but a regular file or a symlink, since git knows no other types.
fn version(
    name: Vec<u8>,
    state: &Snapshot,
    content: impl FnOnce() -> Result<FileRange, WhyNotShown>,
) -> Result<Option<FileVersion>, WhyNotShown> {
    let (mode, bytes) = match state.file_type() {
        FileType::Symlink => (SYMLINK_MODE, state.target.as_ref().map(|target| target.0.clone()).unwrap_or_default()),
        FileType::RegularFile if state.size > MAX_BYTES => return Err("it is too large to be shown"),
        FileType::RegularFile => {
            let mode = if state.mode & 0o100 == 0 { 0o100644 } else { 0o100755 };
            (mode, content()?.read().map_err(|_| "it cannot be read")?)
        }
        _ => return Ok(None),
    };
    Ok(Some(FileVersion { name, mode, bytes }))
}
