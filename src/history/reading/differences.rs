//! Compares each path as it was before the first record with what is on the disk now.

use std::cmp::Ordering;
use std::os::fd::AsFd;

use rustc_hash::FxHashMap;
use rustix::fs::{FileType, OFlags, Statx};
use serde::Serialize;

use super::disk::Disk;
use super::model::{FileIndex, Model, NodeIndex};
use super::sources::{ContentSource, ContentSources};
use crate::access::RealPath;
use crate::history::copy::FileRange;
use crate::history::record::Sensitivity;
use crate::history::snapshot::{FileWithStat, InodeStamp, Snapshot, file_type_of, xattrs_of};

/// How a path differs from before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DifferenceKind {
    Deleted,
    Modified,
    Renamed,
    Added,
}

/// One path that an undo would change.
pub struct Difference {
    pub path: RealPath,
    pub kind: DifferenceKind,
    /// The node that belongs at the path. For a renamed directory, this is the node that is here and belongs elsewhere.
    pub(in crate::history) wanted: Option<NodeIndex>,
    /// The node that the session has left at the path.
    pub(in crate::history) current: Option<NodeIndex>,
    /// What is at the path on the disk now.
    pub(in crate::history) found: Option<Box<Snapshot>>,
    pub is_dir: bool,
    /// The difference is not worth showing: only a time differs, or the path is the old name of a renamed file.
    pub is_minor: bool,
    /// What was here can be put back.
    pub is_saved: bool,
    /// Someone else has changed the path since the session first did.
    pub is_foreign: bool,
}

impl Difference {
    /// The wanted node and the current one, as far as they exist.
    pub(in crate::history) fn nodes(&self) -> impl Iterator<Item = NodeIndex> + use<> {
        self.wanted.into_iter().chain(self.current)
    }

    /// The steps that have changed the path, in order.
    pub fn steps(&self, model: &Model) -> Vec<u32> {
        let mut steps: Vec<u32> = self.nodes().flat_map(|node| model.nodes[node].steps.iter().copied()).collect();
        if steps.is_empty() {
            // The file was changed through another of its names.
            let names = self.nodes().filter_map(|node| model.file_of(node)).flat_map(|file| &file.nodes);
            steps.extend(names.flat_map(|&node| &model.nodes[node].steps));
        }
        steps.sort_unstable();
        steps.dedup();
        steps
    }

    /// Whether this counts as one file in totals and patches. A directory counts only if it was renamed.
    pub(in crate::history) fn counts_as_file(&self) -> bool {
        !self.is_minor && (!self.is_dir || self.kind == DifferenceKind::Renamed)
    }

    /// Whether what is at the path on the disk is a directory.
    pub(in crate::history) fn is_dir_on_disk(&self) -> bool {
        self.found.as_ref().is_some_and(|found| found.is_dir())
    }

    pub fn sensitivity(&self, model: &Model) -> Sensitivity {
        self.nodes().filter_map(|node| model.file_of(node)).map(|file| file.sensitivity).max().unwrap_or_default()
    }

    /// The number of the path's components that lead to the top of its bulk, or 0 outside bulk.
    pub fn bulk_depth(&self, model: &Model) -> u16 {
        self.nodes().map(|node| model.nodes[node].bulk).min().unwrap_or(0)
    }

    /// The path that the file had before, if that was another.
    pub fn old_path(&self, model: &Model) -> Option<RealPath> {
        let path = model.original_path_of(self.old_node()?);
        (path.bytes() != self.path.bytes()).then_some(path)
    }

    /// The node whose old state a reader is to compare the path with.
    pub(in crate::history) fn old_node(&self) -> Option<NodeIndex> {
        if self.kind == DifferenceKind::Renamed { self.current } else { self.wanted }
    }

    /// The path that a reader knows the file by. What was deleted from a renamed directory never had its new path.
    pub fn shown_path(&self, model: &Model) -> RealPath {
        if self.kind == DifferenceKind::Deleted
            && let Some(old_path) = self.old_path(model)
        {
            return old_path;
        }
        self.path.clone()
    }
}

/// How a file on the disk compares with an earlier state.
#[derive(PartialEq)]
pub(in crate::history) enum Likeness {
    Same,
    /// Only the time of modification, or the count of links, differs.
    NearlySame,
    /// The content is the same, but the mode, the owner or the extended attributes differ.
    SameContent,
    /// The content or the type differs.
    Different,
}

/// Compares the old states in one model with the disk.
pub struct Comparer {
    pub(in crate::history) disk: Disk,
    pub(in crate::history) sources: ContentSources,
}

impl Comparer {
    pub fn new(model: &Model) -> Self {
        Self { disk: Disk::default(), sources: ContentSources::of(&model.outline.folder) }
    }

    /// All differences, with each directory before what lies in it.
    pub fn differences(&mut self, model: &Model) -> Vec<Difference> {
        self.differences_among(model, |_| true)
    }

    /// The differences of the nodes for which `is_meant` holds, with each directory before what lies in it.
    pub(in crate::history) fn differences_among(
        &mut self,
        model: &Model,
        is_meant: impl Fn(NodeIndex) -> bool,
    ) -> Vec<Difference> {
        self.disk.clear_cache();
        let nodes = || (1..model.nodes.len()).filter(|&node| model.nodes[node].file.is_some() && is_meant(node));
        let mut unmatched: FxHashMap<RealPath, NodeIndex> = nodes()
            .filter(|&node| model.is_present(node) && !is_surviving_directory(model, node))
            .map(|node| (model.path_of(node), node))
            .collect();

        // Each original node is matched with whatever the session has left in its place.
        let mut all = Vec::new();
        for node in nodes().filter(|&node| model.nodes[node].is_original()) {
            let undo_path = model.undo_path_of(node);
            if is_surviving_directory(model, node) {
                let path = model.path_of(node);
                let modification = self.compare(model, path.clone(), Some(node), Some(node));
                if path != undo_path {
                    all.push(self.renamed_directory(model, path, node));
                }
                all.extend(modification);
            } else {
                let current = unmatched.remove(&undo_path);
                all.extend(self.compare(model, undo_path, Some(node), current));
            }
        }

        // The nodes that are left are at paths at which no original belongs.
        let mut added: Vec<(RealPath, NodeIndex)> = unmatched.into_iter().collect();
        added.sort_unstable_by_key(|(_, node)| *node);
        all.extend(added.into_iter().filter_map(|(path, node)| self.compare(model, path, None, Some(node))));

        pair_renamed_files(&mut all);
        all.sort_by(|a, b| in_tree_order(a.path.bytes(), b.path.bytes()));
        all
    }

    /// The difference for the directory `node`, which is at `path` and belongs elsewhere.
    fn renamed_directory(&mut self, model: &Model, path: RealPath, node: NodeIndex) -> Difference {
        let found = self.disk.stat(&path).unwrap_or(None).map(|stat| Box::new(Snapshot::from_stat(&stat)));
        let is_foreign = found.as_ref().is_none_or(|found| !model.is_as_left(node, found.stamp));
        Difference {
            path,
            kind: DifferenceKind::Renamed,
            wanted: Some(node),
            current: Some(node),
            found,
            is_dir: true,
            is_minor: false,
            is_saved: true,
            is_foreign,
        }
    }

    /// Compares the disk at `path` with the old state of `wanted`. `current` is what the session has left there.
    /// Gives `None` if an undo has nothing to do at the path.
    fn compare(
        &mut self,
        model: &Model,
        path: RealPath,
        wanted: Option<NodeIndex>,
        current: Option<NodeIndex>,
    ) -> Option<Difference> {
        let looked_up = self.disk.stat(&path);
        let is_unreachable = looked_up.is_err();
        let found = looked_up.unwrap_or(None);
        let wanted_file = wanted.and_then(|node| model.nodes[node].file);
        let likeness = match (wanted_file, &found) {
            (Some(file), Some(stat)) => self.likeness(model, file, &path, stat),
            (None, None) if !is_unreachable => Likeness::Same,
            _ => Likeness::Different,
        };
        let is_as_left = match (current, &found) {
            (Some(node), Some(stat)) => model.is_as_left(node, InodeStamp::of(stat)),
            // What lies in a directory that cannot be entered is taken to be as the session has left it.
            (Some(_), None) => is_unreachable,
            (None, Some(_)) => is_in_renamed_directory(model, &path),
            (None, None) => true,
        };
        // What is here has come with a renamed directory. An undo moves that away first, and so leaves the path empty.
        let is_displaced = current.is_none() && found.is_some() && is_as_left;
        if likeness == Likeness::Same && !is_displaced {
            return None;
        }
        // If the session has changed only a directory's entries, then its absence is not the session's doing.
        let has_only_new_entries =
            wanted == current && wanted_file.is_some_and(|file| model.files[file].has_only_new_entries());
        if has_only_new_entries && likeness == Likeness::Different {
            return None;
        }

        let before = wanted_file.and_then(|file| model.files[file].before.as_ref());
        let needs_content =
            likeness == Likeness::Different && before.is_some_and(|before| before.file_type() == FileType::RegularFile);
        let source = match wanted_file {
            Some(file) if needs_content => self.sources.find(model, file),
            _ => None,
        };

        let nodes = || wanted.into_iter().chain(current);
        let is_marked_foreign =
            |node: NodeIndex| model.nodes[node].is_foreign || model.file_of(node).is_some_and(|file| file.is_foreign);
        let is_source_altered = matches!(source, Some(ContentSource::Stored { is_altered: true, .. }));
        let are_both_dirs = before.is_some_and(Snapshot::is_dir)
            && found.is_some_and(|stat| file_type_of(&stat) == FileType::Directory);
        Some(Difference {
            kind: match (wanted, current) {
                (Some(_), Some(_)) => DifferenceKind::Modified,
                (Some(_), None) => DifferenceKind::Deleted,
                (None, _) => DifferenceKind::Added,
            },
            is_dir: nodes().all(|node| model.is_dir(node)),
            is_minor: likeness == Likeness::NearlySame && !is_displaced,
            is_saved: !needs_content || source.is_some(),
            is_foreign: !are_both_dirs && (!is_as_left || is_source_altered || nodes().any(is_marked_foreign)),
            found: found.map(|stat| Snapshot::from_stat(&stat).into()),
            path,
            wanted,
            current,
        })
    }

    /// How the file at `path`, with the attributes `stat`, compares with the old state of the model's file `index`.
    pub(in crate::history) fn likeness(
        &mut self,
        model: &Model,
        index: FileIndex,
        path: &RealPath,
        stat: &Statx,
    ) -> Likeness {
        let file = &model.files[index];
        let now = Snapshot::from_stat(stat);
        let Some(before) = &file.before else { return Likeness::Different };
        if before.file_type() != now.file_type() || !self.has_old_content(model, index, before, path, &now) {
            return Likeness::Different;
        }
        if !file.has_only_new_entries() && !self.has_old_attributes(before, path, &now) {
            return Likeness::SameContent;
        }
        let has_old_links = file.is_dir || file.is_inode_of(now.stamp) || before.links == now.links;
        if before.modified == now.modified && has_old_links { Likeness::Same } else { Likeness::NearlySame }
    }

    /// Compares the mode, the owner and the extended attributes. Those that are unknown or unreadable count as equal.
    fn has_old_attributes(&mut self, before: &Snapshot, path: &RealPath, now: &Snapshot) -> bool {
        if before.mode != now.mode || before.owner != now.owner {
            return false;
        }
        let Some(old_xattrs) = &before.xattrs else { return true };
        match self.disk.open(path, OFlags::PATH).and_then(|(file, _)| xattrs_of(file.as_fd())) {
            Ok(xattrs) => xattrs == *old_xattrs,
            Err(_) => true,
        }
    }

    /// Compares the bytes of a regular file, or the text of a symlink. Other types of file have no content.
    fn has_old_content(
        &mut self,
        model: &Model,
        index: FileIndex,
        before: &Snapshot,
        path: &RealPath,
        now: &Snapshot,
    ) -> bool {
        match before.file_type() {
            FileType::RegularFile => before.size == now.size && self.has_old_bytes(model, index, path, now.size),
            FileType::Symlink => {
                let opened = self.disk.open(path, OFlags::PATH).ok();
                let target = opened
                    .and_then(|(file, stat)| Snapshot::read(FileWithStat { file: file.as_fd(), stat: &stat }).target);
                before.target.is_none() || target == before.target
            }
            _ => true,
        }
    }

    /// Whether the file at `path` is known to hold the old content of the file `index`. Both have `size` bytes.
    fn has_old_bytes(&mut self, model: &Model, index: FileIndex, path: &RealPath, size: u64) -> bool {
        if size == 0 {
            return true;
        }
        let Some(source) = self.sources.find(model, index) else { return false };
        if matches!(&source, ContentSource::Live(live) if live == path) {
            return true;
        }
        let Ok((file, _)) = self.disk.open(path, OFlags::RDONLY) else { return false };
        let present = FileRange { file: file.into(), offset: 0, length: size };
        self.sources.open(&source, size).and_then(|old| old.equals(&present)).unwrap_or(false)
    }
}

/// Whether the node is an original directory that still exists. Such a directory holds entries that the journal does
/// not know of, so it is compared wherever it is now, and no other can take its place.
fn is_surviving_directory(model: &Model, node: NodeIndex) -> bool {
    model.nodes[node].is_original() && model.is_dir(node) && model.is_present(node)
}

/// Orders paths so that all that lies in a directory comes right after it.
fn in_tree_order(a: &[u8], b: &[u8]) -> Ordering {
    let shared = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let next = |path: &[u8]| path.get(shared).map(|&byte| if byte == b'/' { 0 } else { byte });
    next(a).cmp(&next(b))
}

/// Whether `path` lies at or beneath a directory that the session has moved there.
fn is_in_renamed_directory(model: &Model, path: &RealPath) -> bool {
    let mut above = path.ancestors().filter_map(|above| model.node_at(above));
    above.any(|node| {
        model.is_dir(node) && model.nodes[node].origin.as_ref().is_some_and(|origin| *origin != model.nodes[node].place)
    })
}

/// Shows a file that is deleted at one path and added at another as renamed. Its old name becomes a minor difference.
fn pair_renamed_files(all: &mut [Difference]) {
    let added_at: FxHashMap<NodeIndex, usize> = all
        .iter()
        .enumerate()
        .filter(|(_, difference)| difference.kind == DifferenceKind::Added)
        .filter_map(|(index, difference)| Some((difference.current?, index)))
        .collect();
    for old_name in 0..all.len() {
        if all[old_name].kind == DifferenceKind::Deleted
            && let Some(node) = all[old_name].wanted
            && let Some(&new_name) = added_at.get(&node)
        {
            all[old_name].is_minor = true;
            all[new_name].kind = DifferenceKind::Renamed;
            all[new_name].is_saved = all[old_name].is_saved;
        }
    }
}
