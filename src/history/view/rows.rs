//! Folds any number of differences into rows that fit a screen.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::Path;

use super::changes::Changes;
use super::totals::ChangeTotals;
use crate::access::RealPath;
use crate::history::reading::{Difference, DifferenceKind};
use crate::history::record::Sensitivity;
use crate::present;

/// The most rows of a section, unless the reader has named paths.
const MAX_ROWS: usize = 15;
/// The most rows of a section if the reader has named paths.
const MAX_ROWS_FOR_PATHS: usize = 200;
/// A directory that has come or gone with more files than this is one row.
const FEW_FILES: u64 = 5;
/// At most this many depths are tried for folding a section, since each try goes through all of its members.
const MAX_DEPTHS_TRIED: usize = 12;

/// The sections of a summary, in the order in which they are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Deleted,
    Sensitive,
    Modified,
    Renamed,
    Added,
    /// git's own files, and bulk.
    Machinery,
}

impl Section {
    fn of_kind(kind: DifferenceKind) -> Self {
        match kind {
            DifferenceKind::Deleted => Self::Deleted,
            DifferenceKind::Modified => Self::Modified,
            DifferenceKind::Renamed => Self::Renamed,
            DifferenceKind::Added => Self::Added,
        }
    }

    /// The section's title.
    pub fn heading(self) -> &'static str {
        match self {
            Self::Deleted => "Deleted",
            Self::Sensitive => "Sensitive, or outside the workspace",
            Self::Modified => "Modified",
            Self::Renamed => "Renamed",
            Self::Added => "Added",
            Self::Machinery => "Git, dependencies and build output",
        }
    }
}

/// One path, or all that has changed beneath it. Nothing in a row's texts can act on a terminal.
pub struct Row {
    pub section: Section,
    pub label: String,
    /// What the section's heading does not say.
    pub detail: String,
    pub steps: BTreeSet<u32>,
    /// Some of the row's files cannot be put back.
    pub has_loss: bool,
}

/// A difference within its section.
struct Member<'a> {
    path: RealPath,
    difference: &'a Difference,
    /// The path of the member's row has at most this many components, counting the root.
    depth: usize,
}

impl Member<'_> {
    /// The path of the member's row, if no row is deeper than `max_depth`.
    fn row_path(&self, max_depth: usize) -> &OsStr {
        self.path.prefix(self.depth.min(max_depth))
    }
}

impl Row {
    /// The row's steps in words, as in "steps 2, 5" or "9 steps, last 14".
    pub fn step_list(&self) -> String {
        let numbers: Vec<String> = self.steps.iter().map(u32::to_string).collect();
        match &numbers[..] {
            [] => String::new(),
            [only] => format!("step {only}"),
            [.., last] if numbers.len() > 4 => format!("{} steps, last {last}", numbers.len()),
            _ => format!("steps {}", numbers.join(", ")),
        }
    }
}

/// The rows of all sections, in the order in which they are shown.
pub fn rows_of(changes: &Changes) -> Vec<Row> {
    let named_depth = changes.paths.iter().map(|path| path.iter().count()).max();
    // Folding stops one level beneath the workspace, or beneath the paths that the reader has named.
    let min_depth = named_depth.unwrap_or(changes.session.workspace.iter().count()) + 1;
    let max_rows = if changes.paths.is_empty() { MAX_ROWS } else { MAX_ROWS_FOR_PATHS };
    sort_into_sections(changes, named_depth)
        .into_iter()
        .flat_map(|(section, members)| fold(changes, section, members, min_depth, max_rows))
        .collect()
}

/// `named_depth` is the depth of the deepest path that the reader has named. Machinery that is named is shown like
/// work.
fn sort_into_sections(changes: &Changes, named_depth: Option<usize>) -> BTreeMap<Section, Vec<Member<'_>>> {
    let mut sections: BTreeMap<Section, Vec<Member>> = BTreeMap::new();
    // Machinery that was deleted as a whole is listed among the deletions. Its top directory comes before its files.
    let mut last_deleted_machinery: Option<RealPath> = None;
    for difference in changes.shown() {
        let path = difference.shown_path(&changes.model);
        let machinery =
            machinery_depth(changes, difference, &path).filter(|&depth| named_depth.is_none_or(|named| named < depth));
        let own_depth = path.names().count() + 1;
        let is_deleted_machinery = machinery.is_some() && difference.kind == DifferenceKind::Deleted;
        if is_deleted_machinery && machinery == Some(own_depth) {
            last_deleted_machinery = Some(path.clone());
        }
        let section = if is_deleted_machinery && last_deleted_machinery.as_ref().is_some_and(|top| path.is_within(top))
        {
            Section::Deleted
        } else if is_sensitive(changes, difference, &path) {
            Section::Sensitive
        } else if machinery.is_some() {
            Section::Machinery
        } else {
            Section::of_kind(difference.kind)
        };
        let depth = if section == Section::Sensitive { own_depth } else { machinery.unwrap_or(own_depth) };
        sections.entry(section).or_default().push(Member { path, difference, depth });
    }
    sections
}

/// Whether the difference is of a file that the policy restricts or that lies outside the workspace, and is not bulk.
fn is_sensitive(changes: &Changes, difference: &Difference, path: &RealPath) -> bool {
    let is_restricted = difference.sensitivity(&changes.model) != Sensitivity::Plain;
    // A linked work tree, or a package of a larger repository, has its git directory outside.
    let is_outside = !path.is_within(&changes.session.workspace) && !path.is_in_dot_git();
    (is_restricted || is_outside) && difference.bulk_depth(&changes.model) == 0 && !difference.is_dir
}

/// How many components of `path`, counting the root, lead to the top of the bulk or to the git directory that it lies
/// in.
fn machinery_depth(changes: &Changes, difference: &Difference, path: &RealPath) -> Option<usize> {
    match difference.bulk_depth(&changes.model) {
        0 => path.names().position(|name| name == ".git").map(|index| index + 2),
        depth => Some(depth.into()),
    }
}

/// The rows of one section. If even `min_depth` gives more than `max_rows`, one further row stands for the rest.
fn fold(changes: &Changes, section: Section, mut members: Vec<Member>, min_depth: usize, max_rows: usize) -> Vec<Row> {
    if changes.paths.is_empty() && matches!(section, Section::Deleted | Section::Added) {
        fold_whole_directories(&mut members);
    }
    let depth = deepest_fitting_depth(&members, min_depth, max_rows);
    let mut groups = members.chunk_by(|a, b| a.row_path(depth) == b.row_path(depth));
    let mut rows = Vec::new();
    for group in groups.by_ref().take(max_rows) {
        rows.push(row_of(changes, section, group[0].row_path(depth).as_ref(), group));
    }
    let rest: usize = groups.map(<[Member]>::len).sum();
    if rest > 0 {
        let row = row_of(changes, section, "/".as_ref(), &members[members.len() - rest..]);
        rows.push(if rest == 1 { row } else { Row { label: "and others".into(), ..row } });
    }
    rows
}

/// The greatest depth to which paths can be cut so that they give at most `max_rows` rows, and at least `min_depth`.
fn deepest_fitting_depth(members: &[Member], min_depth: usize, max_rows: usize) -> usize {
    let fits = |depth: usize| members.chunk_by(|a, b| a.row_path(depth) == b.row_path(depth)).nth(max_rows).is_none();
    if fits(usize::MAX) {
        return usize::MAX;
    }
    let deepest = members.iter().map(|member| member.depth).max().unwrap_or(0).min(min_depth + MAX_DEPTHS_TRIED);
    (min_depth..deepest).rev().find(|&depth| fits(depth)).unwrap_or(min_depth)
}

/// The row for a group of members, which all lie at or beneath `top`.
fn row_of(changes: &Changes, section: Section, top: &Path, group: &[Member]) -> Row {
    let totals = ChangeTotals::of(group.iter().map(|member| member.difference));
    let says_kind = matches!(section, Section::Sensitive | Section::Machinery);
    let mut details = Vec::new();
    let label = match group {
        [Member { path, difference, .. }] => {
            let slash = if difference.is_dir { "/" } else { "" };
            if says_kind {
                details.push(super::totals::word(difference.kind).into());
            }
            let label = changes.label(path) + slash;
            if difference.kind == DifferenceKind::Renamed
                && let Some(old_path) = difference.old_path(&changes.model)
            {
                format!("{}{slash} → {label}", changes.label(&old_path))
            } else {
                label
            }
        }
        _ => {
            details.push(if says_kind { totals.by_kind() } else { present::count(totals.files(), "file", "files") });
            changes.label(top) + "/"
        }
    };
    for (count, note) in [(totals.unsaved, "NOT SAVED"), (totals.foreign, "changed by someone else too")] {
        if count > 0 {
            details.push(if group.len() == 1 { note.into() } else { format!("{count} {note}") });
        }
    }
    let steps = group.iter().flat_map(|member| member.difference.steps(&changes.model)).collect();
    Row { section, label, detail: details.join(", "), steps, has_loss: totals.unsaved > 0 }
}

/// Has each directory that has come or gone with many files stand for them all. One with few files is dropped, since
/// their rows imply it.
fn fold_whole_directories(members: &mut Vec<Member>) {
    let mut is_implied = vec![false; members.len()];
    let mut at = 0;
    while let Some(first) = members.get(at) {
        let beneath = if first.difference.is_dir {
            members[at + 1..].iter().take_while(|member| member.path.is_within(&first.path)).count()
        } else {
            0
        };
        let depth = first.depth;
        let group = &mut members[at..=at + beneath];
        if ChangeTotals::of(group.iter().map(|member| member.difference)).files() > FEW_FILES {
            for member in group {
                member.depth = member.depth.min(depth);
            }
            at += beneath;
        } else {
            is_implied[at] = beneath > 0;
        }
        at += 1;
    }
    let mut is_implied = is_implied.into_iter();
    members.retain(|_| is_implied.next() != Some(true));
}
