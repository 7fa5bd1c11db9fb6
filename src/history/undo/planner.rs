//! Decides which differences an undo reverts, and which it must skip.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use jiff::Timestamp;
use rustc_hash::FxHashSet;

use super::repository;
use crate::access::RealPath;
use crate::history::reading::{Difference, DifferenceKind, Disk, Model, NodeIndex};
use crate::history::snapshot::InodeStamp;

/// The state to go back to.
#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// The state before this step.
    Undo(u32),
    /// The state before the last undo.
    Redo,
}

/// Why a path is left as it is.
#[derive(Clone, Debug, PartialEq)]
pub enum SkipReason {
    /// Someone else has changed the path.
    Foreign,
    /// The path's old content was not kept.
    NotSaved,
    ForeignAndNotSaved,
    /// The path is a database whose log holds someone else's work, which the old content would not fit.
    DatabaseInUse,
    /// The path is a git directory or a database, and the part at this relative path cannot go back, for this reason.
    PartOfUnit(PathBuf, Box<SkipReason>),
    /// Something that has to stay is in the file's old place.
    InTheWay,
    /// Putting the path back has failed with this message.
    Failed(String),
}

impl SkipReason {
    /// The reason for skipping a whole unit, given the reason for skipping one part of it.
    fn of_unit(unit: &RealPath, part: &RealPath, cause: Self) -> Self {
        if part == unit {
            return cause;
        }
        let shown_part = unit.parent().and_then(|above| part.strip_prefix(above).ok()).unwrap_or(part);
        Self::PartOfUnit(shown_part.into(), cause.into())
    }

    /// Whether `--force` would put the path back.
    pub fn yields_to_force(&self) -> bool {
        match self {
            Self::PartOfUnit(_, cause) => cause.yields_to_force(),
            other => *other == Self::Foreign,
        }
    }
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Foreign => f.write_str("someone else has changed it"),
            Self::NotSaved => f.write_str("its content was not kept"),
            Self::ForeignAndNotSaved => f.write_str("someone else has changed it, and its old content was not kept"),
            Self::DatabaseInUse => f.write_str("someone else has written to its log; close what has the database open"),
            Self::PartOfUnit(part, cause) => {
                write!(f, "it goes back whole or not at all ({}: {cause})", part.display())
            }
            Self::InTheWay => f.write_str("something of yours is in its old place"),
            Self::Failed(cause) => f.write_str(cause),
        }
    }
}

/// Makes the plans for one undo or redo, from what the user has asked for. The restorer plans again after each of its
/// phases, and the first plan's decisions hold for the later ones.
pub struct UndoPlanner {
    pub goal: Goal,
    /// The paths to which the undo is limited. An empty list means all paths.
    pub paths: Vec<RealPath>,
    pub force: bool,
    /// The nodes that an earlier plan has chosen by `paths`. Their own paths change as directories go back.
    chosen: FxHashSet<NodeIndex>,
    /// The nodes that an earlier plan has skipped. The undo's own work could hide the reason from a later plan.
    refused: FxHashSet<NodeIndex>,
    has_planned: bool,
}

/// The differences that are to be reverted, and the paths that are skipped.
#[derive(Default)]
pub struct UndoPlan {
    pub work: Vec<Difference>,
    pub skipped: Vec<(RealPath, SkipReason)>,
}

impl UndoPlanner {
    pub fn new(goal: Goal, paths: Vec<RealPath>, force: bool) -> Self {
        Self { goal, paths, force, chosen: FxHashSet::default(), refused: FxHashSet::default(), has_planned: false }
    }

    /// Whether the user has asked for this difference to be reverted.
    fn is_meant(&self, model: &Model, difference: &Difference) -> bool {
        if self.goal == Goal::Redo {
            return difference.nodes().any(|node| model.nodes[node].is_touched_by_undo);
        }
        if self.paths.is_empty() || difference.nodes().any(|node| self.chosen.contains(&node)) {
            return true;
        }
        // Naming any part of a unit means all of it.
        let widen = |path: &RealPath| repository::unit_of(path).unwrap_or_else(|| path.clone());
        let is_named = difference
            .nodes()
            .flat_map(|node| [model.original_path_of(node), model.path_of(node)])
            .chain([difference.path.clone()])
            .map(|name| widen(&name))
            .any(|name| self.paths.iter().any(|path| name.starts_with(widen(path))));
        // What is put back needs the directories that it was in.
        let is_deleted_directory = difference.kind == DifferenceKind::Deleted && difference.is_dir;
        is_named || (is_deleted_directory && self.paths.iter().any(|path| path.starts_with(&difference.path)))
    }

    /// Whether reverting the difference would replace someone else's work.
    pub(super) fn is_foreign_work(&self, model: &Model, difference: &Difference) -> bool {
        // To a redo, what the session has done since the undo is someone else's work too.
        let is_later_work = self.goal == Goal::Redo && !difference.is_dir && !difference.steps(model).is_empty();
        (difference.is_foreign && !repository::is_git_cache_file(&difference.path)) || is_later_work
    }

    /// Why a difference cannot be reverted, judged by itself.
    fn own_skip_reason(&self, model: &Model, difference: &Difference) -> Option<SkipReason> {
        let is_foreign = self.is_foreign_work(model, difference);
        if !difference.is_saved {
            Some(if is_foreign { SkipReason::ForeignAndNotSaved } else { SkipReason::NotSaved })
        } else if is_foreign && !self.force {
            Some(SkipReason::Foreign)
        } else {
            None
        }
    }

    /// Sorts the differences into work and skips.
    pub fn plan(&mut self, model: &Model, mut differences: Vec<Difference>) -> UndoPlan {
        let is_first_plan = !self.has_planned;
        differences.retain(|difference| self.is_meant(model, difference));
        if self.force && is_first_plan {
            self.spare_objects(model, &differences);
        }
        differences.retain(|difference| !difference.nodes().any(|node| self.refused.contains(&node)));

        // `reasons[i]` says why `differences[i]` is skipped, if it is.
        let mut reasons: Vec<Option<SkipReason>> =
            differences.iter().map(|difference| self.own_skip_reason(model, difference)).collect();
        let mut skipped_units = BTreeMap::new();
        if is_first_plan {
            self.skip_databases_in_use(model, &differences, &mut reasons);
            skipped_units = self.skipped_units(model, &differences, &reasons);
        }
        skip_other_halves_of_renames(&differences, &mut reasons);

        let mut plan = UndoPlan::default();
        for (difference, reason) in differences.into_iter().zip(reasons) {
            let is_in_skipped_unit = !skipped_units.is_empty()
                && repository::unit_of(&difference.path).is_some_and(|unit| skipped_units.contains_key(&unit));
            if is_in_skipped_unit {
                self.refused.extend(difference.nodes());
            } else if let Some(reason) = reason {
                self.refused.extend(difference.nodes());
                if is_worth_reporting(&difference, &reason) {
                    plan.skipped.push((difference.path, reason));
                }
            } else {
                if !self.paths.is_empty() {
                    self.chosen.extend(difference.nodes());
                }
                plan.work.push(difference);
            }
        }
        plan.skipped.extend(skipped_units);
        self.has_planned = true;
        plan
    }

    fn skip_databases_in_use(&self, model: &Model, differences: &[Difference], reasons: &mut [Option<SkipReason>]) {
        let mut disk = Disk::default();
        for (difference, reason) in differences.iter().zip(reasons) {
            if self.has_foreign_log(model, difference, &mut disk) {
                *reason = Some(SkipReason::DatabaseInUse);
            }
        }
    }

    /// The moment after which someone else's work may build on changes that began in `first_step`.
    fn start_time(&self, model: &Model, first_step: Option<u32>) -> Option<Timestamp> {
        match self.goal {
            Goal::Undo(from) => model.outline.step(first_step.unwrap_or(from)).map(|step| step.time),
            Goal::Redo => model.outline.undos.last().map(|undo| undo.time),
        }
    }

    /// Each git directory among `differences` in which someone else has worked, with one file that shows it.
    fn shared_repositories(&self, model: &Model, differences: &[Difference]) -> BTreeMap<RealPath, RealPath> {
        let mut first_steps = BTreeMap::<RealPath, Option<u32>>::new();
        for difference in differences.iter().filter(|difference| !difference.is_minor) {
            if let Some(git_dir) = repository::git_dir_of(&difference.path) {
                let first = first_steps.entry(git_dir).or_default();
                *first = difference.steps(model).into_iter().chain(*first).min();
            }
        }
        let mut shared = BTreeMap::new();
        for (git_dir, first_step) in first_steps {
            if let Some(since) = self.start_time(model, first_step)
                && let Some(file) = repository::foreign_work_in(&git_dir, since, model)
            {
                shared.insert(git_dir, file);
            }
        }
        shared
    }

    /// Someone else's commits may need the objects that the session has added, so even a forced undo leaves those.
    fn spare_objects(&mut self, model: &Model, differences: &[Difference]) {
        let shared = self.shared_repositories(model, differences);
        for difference in differences.iter().filter(|difference| difference.wanted.is_none()) {
            if repository::is_in_objects(&difference.path)
                && repository::unit_of(&difference.path).is_some_and(|git| shared.contains_key(&git))
            {
                self.refused.extend(difference.nodes());
            }
        }
    }

    /// Whether the path is a database whose log someone else has written.
    fn has_foreign_log(&self, model: &Model, difference: &Difference, disk: &mut Disk) -> bool {
        let may_be_database =
            difference.kind == DifferenceKind::Modified || repository::unit_of(&difference.path).is_some();
        if difference.is_dir || difference.is_minor || !may_be_database {
            return false;
        }
        repository::logs_of(&difference.path).iter().any(|log| {
            let Ok(Some(stat)) = disk.stat(log) else { return false };
            let is_new = |since| repository::is_foreign_since(log, InodeStamp::of(&stat), since, model);
            stat.stx_size > 0 && self.start_time(model, difference.steps(model).first().copied()).is_some_and(is_new)
        })
    }

    /// The units of which some part cannot go back, each with the first reason.
    fn skipped_units(
        &self,
        model: &Model,
        differences: &[Difference],
        reasons: &[Option<SkipReason>],
    ) -> BTreeMap<RealPath, SkipReason> {
        let mut skipped = BTreeMap::new();
        for (difference, reason) in differences.iter().zip(reasons) {
            if let Some(reason) = reason
                && let Some(unit) = repository::unit_of(&difference.path)
            {
                let reason = SkipReason::of_unit(&unit, &difference.path, reason.clone());
                skipped.entry(unit).or_insert(reason);
            }
        }
        if !self.force {
            for (git_dir, file) in self.shared_repositories(model, differences) {
                let reason = SkipReason::of_unit(&git_dir, &file, SkipReason::Foreign);
                skipped.entry(git_dir).or_insert(reason);
            }
        }
        skipped
    }
}

/// A renamed file loses its new name and gets its old one, or neither. So if one name is skipped, the other is too.
fn skip_other_halves_of_renames(differences: &[Difference], reasons: &mut [Option<SkipReason>]) {
    let staying: FxHashSet<NodeIndex> = differences
        .iter()
        .zip(reasons.iter())
        .filter(|(difference, reason)| reason.is_some() && !difference.is_dir)
        .flat_map(|(difference, _)| difference.nodes())
        .collect();
    for (difference, reason) in differences.iter().zip(reasons) {
        let is_old_name = difference.is_minor && difference.kind == DifferenceKind::Deleted;
        let moving = if is_old_name { difference.current.or(difference.wanted) } else { difference.current };
        if reason.is_none() && moving.is_some_and(|node| staying.contains(&node)) {
            *reason = Some(SkipReason::InTheWay);
        }
    }
}

/// Whether the user is told of a skip. A time that someone else has changed is no loss worth naming. A renamed file is
/// named once, by its new name, unless someone else has changed what is at the old one.
fn is_worth_reporting(difference: &Difference, reason: &SkipReason) -> bool {
    !difference.is_minor || (difference.kind != DifferenceKind::Modified && *reason == SkipReason::Foreign)
}
