//! A first reading of a journal, which passes over the changes. It finds the steps, the undos, and the changes that
//! failed.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use jiff::Timestamp;
use rustc_hash::FxHashSet;

use super::disk::Disk;
use super::lines::read_lines;
use crate::access::RealPath;
use crate::history::record::{ChangeId, ChangeOp, ChangeRecord, GUARD, HistoryRecord, WriterId};
use crate::history::snapshot::InodeStamp;
use crate::history::store::HistoryDir;

/// A kill can come between a record and its change once in each thread, so only the last few are in doubt.
const MAX_IN_DOUBT: usize = 64;
/// A writer may have changed files with no record of their stamps from this many nanoseconds before its last `Busy`,
/// since the kernel's clock for files lags.
const BEFORE_BUSY: i64 = 20_000_000;
/// The end of that span, in nanoseconds after the `Busy`.
const AFTER_BUSY: i64 = 1_000_000_000;

/// One step of a session.
#[derive(Clone)]
pub struct Step {
    pub number: u32,
    pub time: Timestamp,
    pub command: String,
    /// Where the step's record is in the journal.
    pub offset: u64,
}

/// What a redo can take back: an undo that no redo has taken back yet, or a redo that has replaced someone else's work.
/// An interrupted undo and the one that finishes it count as one.
pub struct Undo {
    /// Where the undo's first record is in the journal.
    pub offset: u64,
    pub time: Timestamp,
    /// The first step that the undo takes back. A redo has none.
    from: Option<u32>,
    /// The paths to which the undo is limited. An empty list means all paths.
    paths: Vec<RealPath>,
    writer: WriterId,
    pub is_done: bool,
}

/// All that a journal says besides the changes themselves.
pub struct Outline {
    pub folder: HistoryDir,
    pub steps: Vec<Step>,
    pub undos: Vec<Undo>,
    /// The unfinished redo that replaces someone else's work. It joins `undos` once it is done.
    replacing: Option<Undo>,
    pub last_writer: WriterId,
    /// The journal has reached its limit, and the guard's later changes are missing.
    pub is_full: bool,
    /// How much of the journal has been read.
    pub length: u64,
    /// The changes that were recorded but not made, including those in `unmade`.
    pub(super) failed: FxHashSet<ChangeId>,
    /// The changes that a kill has kept from being made, and that the journal does not yet have as failed.
    pub unmade: Vec<ChangeId>,
    /// The writers that have recorded a `Busy` and no `Rest` after it, each with the time of the `Busy`.
    busy: BTreeMap<WriterId, Timestamp>,
    /// The time of the last `Busy` of each killed writer that an undo has since settled.
    settled: Vec<Timestamp>,
    guard_is_live: bool,
}

impl Outline {
    /// Reads the journal in `folder`. Unless `guard_is_live`, a guard that was last busy counts as killed.
    pub fn read(folder: &HistoryDir, guard_is_live: bool) -> io::Result<Self> {
        let mut outline = Self {
            folder: folder.clone(),
            steps: Vec::new(),
            undos: Vec::new(),
            replacing: None,
            last_writer: GUARD,
            is_full: false,
            length: 0,
            failed: FxHashSet::default(),
            unmade: Vec::new(),
            busy: BTreeMap::new(),
            settled: Vec::new(),
            guard_is_live,
        };
        outline.catch_up()?;
        Ok(outline)
    }

    /// Reads the lines that have been written since the last reading.
    pub(super) fn catch_up(&mut self) -> io::Result<()> {
        let mut last_change_offsets = VecDeque::new();
        self.length = read_lines(&self.folder.clone(), self.length..u64::MAX, |line, offset| {
            // Nearly all lines are of these two sorts, and passing over them saves parsing the journal twice.
            if line.starts_with(HistoryRecord::CHANGE_PREFIX) {
                last_change_offsets.push_back(offset);
                if last_change_offsets.len() > MAX_IN_DOUBT {
                    last_change_offsets.pop_front();
                }
            } else if !line.starts_with(HistoryRecord::LEFT_PREFIX)
                && let Some(record) = HistoryRecord::parse(line)
            {
                self.apply(record, offset);
            }
        })?;
        if let Some(&start) = last_change_offsets.front()
            && self.killed_writers().next().is_some()
        {
            self.find_unmade(start)?;
        }
        Ok(())
    }

    fn apply(&mut self, record: HistoryRecord, offset: u64) {
        match record {
            HistoryRecord::Step { number, time, command } => self.steps.push(Step { number, time, command, offset }),
            HistoryRecord::Named { number, command } => {
                if let Some(step) = self.steps.iter_mut().rfind(|step| step.number == number) {
                    step.command = command;
                }
            }
            HistoryRecord::Undo { writer, time, from, paths } => {
                self.begin_undo(Undo { offset, time, from: Some(from), paths, writer, is_done: false });
            }
            HistoryRecord::Redo { writer, time, replaces } => {
                self.last_writer = writer;
                if replaces && self.replacing.is_none() {
                    self.replacing = Some(Undo { offset, time, from: None, paths: Vec::new(), writer, is_done: true });
                }
            }
            HistoryRecord::Done { writer, has_skipped } => self.end_undo_or_redo(writer, has_skipped),
            HistoryRecord::Failed(id) => {
                self.failed.insert(id);
            }
            HistoryRecord::Busy { writer, time } => {
                self.busy.insert(writer, time);
            }
            HistoryRecord::Rest { writer } => {
                self.busy.remove(&writer);
            }
            HistoryRecord::Settled { writer } => {
                if let Some(time) = self.busy.remove(&writer) {
                    self.settled.push(time);
                }
            }
            HistoryRecord::Full => self.is_full = true,
            HistoryRecord::Change(_) | HistoryRecord::Left(..) => {}
        }
    }

    /// Adds an undo. It continues the previous one if that was interrupted, and no step has begun since.
    fn begin_undo(&mut self, mut undo: Undo) {
        self.last_writer = undo.writer;
        self.replacing = None;
        let is_continued = |previous: &mut Undo| {
            !previous.is_done && self.steps.last().is_none_or(|step| step.offset < previous.offset)
        };
        if let Some(interrupted) = self.undos.pop_if(is_continued) {
            undo.offset = interrupted.offset;
            undo.time = interrupted.time;
        }
        self.undos.push(undo);
    }

    fn end_undo_or_redo(&mut self, writer: WriterId, has_skipped: bool) {
        if let Some(undo) = self.undos.last_mut()
            && undo.writer == writer
        {
            undo.is_done = true;
            return;
        }
        // A redo that has skipped something leaves its undo in the list, so that it can be repeated with --force.
        if has_skipped {
            return;
        }
        self.undos.pop();
        if let Some(redo) = self.replacing.take() {
            self.undos.push(redo);
        }
    }

    /// The writers that were killed while they were busy.
    pub fn killed_writers(&self) -> impl Iterator<Item = WriterId> {
        self.busy.keys().copied().filter(|&writer| writer != GUARD || !self.guard_is_live)
    }

    /// Whether the stamp's time falls in a span for which some writer has not recorded its stamps.
    pub(super) fn may_be_unrecorded(&self, stamp: InodeStamp) -> bool {
        let mut times = self.busy.values().chain(&self.settled).map(|time| time.as_nanosecond() as i64);
        times.any(|time| (time - BEFORE_BUSY..time + AFTER_BUSY).contains(&stamp.ctime()))
    }

    /// Looks on the disk whether the changes from the offset `start` on were made. The disk tells nothing of a change
    /// whose path a later one has changed again, so that one counts as made.
    fn find_unmade(&mut self, start: u64) -> io::Result<()> {
        let mut changes = Vec::new();
        read_lines(&self.folder, start..self.length, |line, _| {
            if let Some(HistoryRecord::Change(change)) = HistoryRecord::parse(line) {
                changes.push(change);
            }
        })?;
        let mut disk = Disk::default();
        let mut changed_later: Vec<RealPath> = Vec::new();
        for ChangeRecord { id, path, what, .. } in changes.into_iter().rev() {
            let Ok(stat) = disk.stat(&path) else { continue };
            if self.failed.contains(&id) {
                continue;
            }
            let found = stat.map(|stat| InodeStamp::of(&stat).inode());
            let seems_unmade = match &what {
                ChangeOp::Made { .. } | ChangeOp::Linked { .. } => found.is_none(),
                ChangeOp::Removed(before) | ChangeOp::Renamed { moved: before, .. } => {
                    found == Some(before.was.stamp.inode())
                }
                ChangeOp::Altered(_) | ChangeOp::Nameless(_) | ChangeOp::Entered(_) => continue,
            };
            let is_killed = self.killed_writers().any(|writer| writer == id.writer());
            if seems_unmade && is_killed && !changed_later.iter().any(|later| path.starts_with(later)) {
                self.failed.insert(id);
                self.unmade.push(id);
            } else if let ChangeOp::Renamed { to, .. } = what {
                changed_later.extend([path, to]);
            } else {
                changed_later.push(path);
            }
        }
        Ok(())
    }

    pub fn step(&self, number: u32) -> Option<&Step> {
        self.steps.binary_search_by_key(&number, |step| step.number).ok().map(|at| &self.steps[at])
    }

    /// Whether the step has been taken back at each of `paths` or, if that is empty, everywhere.
    pub fn is_undone(&self, step: &Step, paths: &[RealPath]) -> bool {
        let covers_step = |undo: &&Undo| {
            undo.is_done && undo.offset > step.offset && undo.from.is_some_and(|from| from <= step.number)
        };
        let undos = || self.undos.iter().filter(covers_step);
        let is_undone_at = |path: &RealPath| undos().flat_map(|undo| &undo.paths).any(|top| path.starts_with(top));
        undos().any(|undo| undo.paths.is_empty()) || (!paths.is_empty() && paths.iter().all(is_undone_at))
    }
}
