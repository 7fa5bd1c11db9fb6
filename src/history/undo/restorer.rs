//! The phases of an undo. Directories go back to their places first, so that all else is a matter of single paths.

use std::path::Path;

use jiff::Timestamp;
use rustc_hash::FxHashSet;

use super::operations::{RenameMode, Result};
use super::paths::{PathRestorer, is_in_place};
use super::planner::{Goal, SkipReason, UndoPlan, UndoPlanner};
use super::repository;
use crate::access::RealPath;
use crate::history::keeping::{ChangeRecorder, Room};
use crate::history::reading::{Difference, DifferenceKind, Disk, FileIndex, Model, NodeIndex, Walk};
use crate::history::record::HistoryRecord;
use crate::history::snapshot::Snapshot;
use crate::history::store::Store;

/// The most rounds of making directories accessible. Each round reaches those that the last one could not look into.
const MAX_ROUNDS: usize = 64;
/// A new skip is compared with this many earlier ones, so that many skips do not take quadratic time.
const MAX_SKIPS_COMPARED: usize = 1000;

/// What an undo or a redo has to report.
pub struct UndoOutcome {
    pub skipped: Vec<(RealPath, SkipReason)>,
    /// The directories that the session has made, but that stay because they hold something of someone else's.
    pub kept_directories: Vec<RealPath>,
    /// Someone else's work has been replaced.
    pub has_replaced_foreign_work: bool,
}

/// One undo or redo in progress.
struct Restorer<'a> {
    model: Model,
    planner: UndoPlanner,
    paths: PathRestorer<'a>,
    skipped: Vec<(RealPath, SkipReason)>,
    /// The directories that the undo has made accessible, with their states before that.
    opened: Vec<(NodeIndex, Snapshot)>,
    progress: &'a mut dyn FnMut(usize, usize),
}

/// Carries out `plan`, which `planner` has made from `model`. `progress` is told how many paths of how many are done.
pub fn restore(
    store: &Store,
    model: Model,
    planner: UndoPlanner,
    plan: UndoPlan,
    progress: &mut dyn FnMut(usize, usize),
) -> Result<UndoOutcome> {
    let outline = &model.outline;
    let time = Timestamp::now();
    let writer = outline.last_writer + 1;
    let room = Room::new(store.clone(), outline.folder.clone(), writer, None);
    // An undo needs no warnings, since each of its changes fails if it cannot be recorded.
    let recorder = ChangeRecorder::new(outline.folder.session()?, room, |_warning| {});
    for &id in &outline.unmade {
        recorder.writer.withdraw(id)?;
    }
    for killed in outline.killed_writers() {
        recorder.writer.write_record(&HistoryRecord::Settled { writer: killed })?;
    }

    let replaces =
        plan.work.iter().any(|difference| !difference.is_minor && planner.is_foreign_work(&model, difference));
    let opening = match planner.goal {
        Goal::Undo(from) => HistoryRecord::Undo { writer, time, from, paths: planner.paths.clone() },
        Goal::Redo => HistoryRecord::Redo { writer, time, replaces },
    };
    recorder.writer.begin_step(&opening)?;

    let paths = PathRestorer::new(&recorder, &model, planner.force);
    let mut restorer = Restorer { model, planner, paths, skipped: plan.skipped, opened: Vec::new(), progress };
    let result = restorer.run(plan.work);
    restorer.paths.save_stand_ins(&restorer.model);
    recorder.writer.flush_all();
    result?;
    // What has failed, as on a full disk, may work next time, and then belongs to the same undo.
    if !restorer.skipped.iter().any(|(_, skip)| matches!(skip, SkipReason::Failed(_))) {
        let has_skipped = restorer.skipped.iter().any(|(_, skip)| skip.yields_to_force());
        recorder.writer.write_record(&HistoryRecord::Done { writer, has_skipped })?;
    }
    Ok(UndoOutcome {
        skipped: restorer.skipped,
        kept_directories: restorer.paths.kept,
        has_replaced_foreign_work: replaces,
    })
}

impl Restorer<'_> {
    fn run(&mut self, mut work: Vec<Difference>) -> Result<()> {
        for _ in 0..MAX_ROUNDS {
            let has_opened_any = self.make_directories_accessible(&work);
            if !has_opened_any {
                break;
            }
            work = self.plan_again(|_, _| true)?;
        }
        if work.iter().any(is_renamed_directory) {
            self.move_directories_back(&work)?;
            work = self.plan_again(|_, _| true)?;
        }
        let has_misplaced_files = self.store_misplaced_files(&work);
        if has_misplaced_files {
            work = self.plan_again(|_, _| true)?;
        }
        self.restore_paths(work);
        let directories = self.plan_again(Model::is_dir)?;
        self.finish_directories(&directories);
        Ok(())
    }

    /// Brings the model up to date with the undo's own changes.
    fn catch_up(&mut self) -> Result<()> {
        self.paths.ops.recorder.writer.flush_all();
        Ok(self.model.catch_up()?)
    }

    /// The work that is left, among the nodes for which `is_meant` holds.
    fn plan_again(&mut self, is_meant: impl Fn(&Model, NodeIndex) -> bool) -> Result<Vec<Difference>> {
        self.catch_up()?;
        let differences = self.paths.comparer.differences_among(&self.model, |node| is_meant(&self.model, node));
        let plan = self.planner.plan(&self.model, differences);
        for (path, reason) in plan.skipped {
            self.skip(&path, reason);
        }
        Ok(plan.work)
    }

    /// Notes a skipped path. What lies beneath a path that has been named needs no line of its own.
    fn skip(&mut self, path: &RealPath, reason: SkipReason) {
        let is_implied = self.skipped.iter().rev().take(MAX_SKIPS_COMPARED).any(|(known, _)| path.starts_with(known));
        if !is_implied {
            self.skipped.push((path.clone(), reason));
        }
    }

    /// Does the work for one path, and gives whether it has succeeded. A failure becomes a skip, so that the undo goes
    /// on.
    fn attempt(&mut self, difference: &Difference, work: impl FnOnce(&mut Self) -> Result<()>) -> bool {
        self.paths.ops.sensitivity = difference.sensitivity(&self.model);
        self.paths.ops.bulk_depth = difference.bulk_depth(&self.model);
        match work(self) {
            Ok(()) => true,
            Err(problem) => {
                self.skip(&difference.path, SkipReason::Failed(problem.fact().into()));
                false
            }
        }
    }

    // Directories that their owner cannot enter or change

    /// Gives the owner access to each directory on the way to the work, from the top down. Gives whether any needed
    /// that.
    fn make_directories_accessible(&mut self, work: &[Difference]) -> bool {
        let opened_before = self.opened.len();
        let mut seen = FxHashSet::default();
        for node in work.iter().flat_map(Difference::nodes) {
            let old_parent = self.model.nodes[node].origin.as_ref().map(|slot| slot.parent);
            for start in [node].into_iter().chain(old_parent) {
                let mut unseen = Vec::new();
                for directory in self.model.with_ancestors(start).filter(|&node| self.model.is_dir(node)) {
                    if !seen.insert(directory) {
                        break;
                    }
                    unseen.push(directory);
                }
                for directory in unseen.into_iter().rev() {
                    self.make_directory_accessible(directory);
                }
            }
        }
        self.opened.len() > opened_before
    }

    fn make_directory_accessible(&mut self, directory: NodeIndex) {
        if !self.model.is_present(directory) {
            return;
        }
        let path = self.model.path_of(directory);
        let Ok(Some(stat)) = self.paths.ops.disk.stat(&path) else { return };
        let now = Snapshot::from_stat(&stat);
        let is_closed =
            now.is_dir() && now.mode & 0o700 != 0o700 && stat.stx_uid == rustix::process::geteuid().as_raw();
        // A directory that the session has not touched is the user's to keep closed.
        let is_touched = self.model.nodes[directory].file.is_some();
        if !is_closed || !is_touched {
            return;
        }
        if self.paths.ops.make_accessible(&path).is_ok() {
            self.opened.push((directory, now));
        }
    }

    // Directories that were renamed

    /// Renames directories back, beginning with those whose old places are nearest to the root.
    fn move_directories_back(&mut self, work: &[Difference]) -> Result<()> {
        let movable: FxHashSet<NodeIndex> = work
            .iter()
            .filter(|difference| !difference.is_dir || difference.kind != DifferenceKind::Modified)
            .filter_map(|difference| difference.current)
            .collect();
        let mut moves: Vec<&Difference> = work.iter().filter(|difference| is_renamed_directory(difference)).collect();
        moves.sort_by_cached_key(|difference| {
            difference.old_path(&self.model).map_or(difference.path.iter().count(), |path| path.iter().count())
        });
        for difference in moves {
            let Some(node) = difference.current else { continue };
            self.attempt(difference, |this| {
                let is_clear = this.clear_way(node, &movable)?;
                if !is_clear {
                    this.skip(&difference.path, SkipReason::InTheWay);
                    return Ok(());
                }
                this.paths.ops.rename(&this.model.path_of(node), &this.model.undo_path_of(node), RenameMode::NoReplace)
            });
            self.catch_up()?;
        }
        Ok(())
    }

    /// Makes the directories on the way to a node's old place, and sets aside what the session has put there instead.
    /// Gives false if something is in the way that is not among the `movable` nodes.
    fn clear_way(&mut self, node: NodeIndex, movable: &FxHashSet<NodeIndex>) -> Result<bool> {
        let destination = self.model.undo_path_of(node);
        let old_parent = |&node: &NodeIndex| Some(self.model.nodes[node].origin.as_ref()?.parent);
        let old_parents = std::iter::successors(old_parent(&node), old_parent);
        let missing = old_parents.take_while(|&above| !self.model.is_present(above)).count();
        let way: Vec<RealPath> = destination.with_ancestors().take(missing + 1).collect();
        for path in way.iter().rev() {
            let is_parent = *path != destination;
            if let Some(stat) = self.paths.ops.disk.stat(path)? {
                let occupant = self.model.node_at(path);
                let is_new = occupant.is_none_or(|occupant| !self.model.nodes[occupant].is_original());
                let is_new_directory = is_new && Snapshot::from_stat(&stat).is_dir();
                if is_parent && is_new_directory {
                    // The new directory serves in place of the old one.
                    continue;
                }
                let is_movable = occupant.is_some_and(|occupant| movable.contains(&occupant));
                if !is_movable || (is_new_directory && !self.holds_only_movable(path, movable)) {
                    return Ok(false);
                }
                let aside = self.paths.ops.temporary_beside(path);
                self.paths.ops.rename(path, &aside, RenameMode::NoReplace)?;
            }
            if is_parent {
                self.paths.make_plain_directory(path)?;
            }
            self.catch_up()?;
        }
        Ok(true)
    }

    /// Whether all that a new directory holds is `movable`. An original directory in it moves as a whole.
    fn holds_only_movable(&self, directory: &RealPath, movable: &FxHashSet<NodeIndex>) -> bool {
        let mut is_all_movable = true;
        Disk::walk(directory, |entry| {
            let Some(node) = self.model.node_at(&entry.path).filter(|node| movable.contains(node)) else {
                is_all_movable = false;
                return Walk::Skip;
            };
            if self.model.nodes[node].is_original() { Walk::Skip } else { Walk::Descend }
        });
        is_all_movable
    }

    // Files

    /// Moves the files that belong under another name into the store, from where each can go to any place. Gives
    /// whether there were any.
    fn store_misplaced_files(&mut self, work: &[Difference]) -> bool {
        let file_of = |node: Option<NodeIndex>| self.model.nodes[node?].file;
        let missing_somewhere: FxHashSet<FileIndex> = work
            .iter()
            .filter(|difference| !difference.is_dir && file_of(difference.wanted) != file_of(difference.current))
            .filter_map(|difference| file_of(difference.wanted))
            .collect();
        let is_misplaced = |difference: &&Difference| {
            let here = file_of(difference.current).filter(|&file| !self.model.files[file].is_dir);
            difference.found.is_some()
                && here != file_of(difference.wanted)
                && here.is_some_and(|file| missing_somewhere.contains(&file))
        };
        let misplaced: Vec<&Difference> = work.iter().filter(is_misplaced).collect();
        for difference in &misplaced {
            self.attempt(difference, |this| {
                this.paths.check_unchanged(difference)?;
                this.paths.ops.remove(&difference.path)
            });
        }
        !misplaced.is_empty()
    }

    fn restore_paths(&mut self, mut work: Vec<Difference>) {
        work.retain(|difference| !is_renamed_directory(difference));
        let order = order_of_work(&self.model, &work);
        let mut failed_units = FxHashSet::default();
        for (done, difference) in order.iter().enumerate() {
            (self.progress)(done, order.len());
            let unit = || repository::unit_of(&difference.path);
            // After a failure, the rest of a unit waits for the next undo, which goes on in this same order.
            if !failed_units.is_empty() && unit().is_some_and(|unit| failed_units.contains(&unit)) {
                continue;
            }
            let has_succeeded = self.attempt(difference, |this| match difference.wanted {
                Some(node) => this.paths.put_back(&this.model, difference, node),
                None => this.paths.remove_added(&this.model, difference),
            });
            if !has_succeeded && let Some(unit) = unit() {
                failed_units.insert(unit);
            }
        }
    }

    // The attributes of directories

    /// Restores the attributes of directories. That comes last, and deepest first, since all other work changes their
    /// times and may need them accessible.
    fn finish_directories(&mut self, work: &[Difference]) {
        let mut finished = FxHashSet::default();
        for difference in work.iter().rev() {
            if difference.kind != DifferenceKind::Modified || !difference.is_dir_on_disk() {
                continue;
            }
            let Some(file) = difference.wanted.and_then(|node| self.model.file_of(node)) else { continue };
            let Some(wanted) = file.before.clone() else { continue };
            finished.extend(difference.current);
            if file.has_new_attributes && !difference.is_minor {
                self.attempt(difference, |this| {
                    this.paths.ops.set_attributes(&difference.path, &wanted)?;
                    Ok(())
                });
            } else {
                // A failure is not reported, since the directory may be another user's.
                let _ = self.paths.ops.set_time(&difference.path, &wanted);
            }
        }
        self.close_opened_directories(&finished);
    }

    /// Gives the directories that were made accessible their previous modes, unless they have their old state by now.
    fn close_opened_directories(&mut self, finished: &FxHashSet<NodeIndex>) {
        for (node, before) in std::mem::take(&mut self.opened).into_iter().rev() {
            // An undo of all paths has compared each original directory, so one that it left alone needs no change.
            let is_as_wanted = self.planner.paths.is_empty() && self.model.nodes[node].is_original();
            if self.model.is_present(node) && !finished.contains(&node) && !is_as_wanted {
                let _ = self.paths.ops.set_attributes(&self.model.path_of(node), &before);
            }
        }
    }
}

/// Orders the work on single paths, which is given with each directory before what lies in it.
///
/// What is missing comes back before what was added goes, and a repository's objects are the first files to come and
/// the last to go. So no reference ever leads to nothing. Only what is in the way of a missing file goes earlier.
fn order_of_work<'a>(model: &Model, work: &'a [Difference]) -> Vec<&'a Difference> {
    let (mut wanted, added): (Vec<_>, Vec<_>) = work.iter().partition(|difference| difference.wanted.is_some());
    let is_dir_wanted = |difference: &Difference| difference.wanted.is_some_and(|node| model.is_dir(node));

    // A directory that stands where a file belongs has to be emptied first.
    let replaced_directories: FxHashSet<&Path> = wanted
        .iter()
        .filter(|difference| !is_dir_wanted(difference) && difference.is_dir_on_disk())
        .map(|difference| &*difference.path)
        .collect();
    let (in_the_way, mut added): (Vec<_>, Vec<_>) = added.into_iter().rev().partition(|difference| {
        !replaced_directories.is_empty()
            && difference.path.ancestors().any(|above| replaced_directories.contains(above))
    });

    wanted.sort_by_cached_key(|difference| {
        if is_dir_wanted(difference) {
            0
        } else if repository::is_in_objects(&difference.path) || is_in_place(model, difference) {
            // A file that is still in place comes early too, so that its other names can be linked to it.
            1
        } else {
            2
        }
    });
    added.sort_by_cached_key(|difference| {
        if difference.is_dir {
            2
        } else if repository::is_in_objects(&difference.path) {
            1
        } else {
            0
        }
    });
    in_the_way.into_iter().chain(wanted).chain(added).collect()
}

fn is_renamed_directory(difference: &Difference) -> bool {
    difference.kind == DifferenceKind::Renamed && difference.is_dir
}
