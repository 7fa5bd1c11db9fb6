//! Keeps what a change would destroy, and records the change before it is made.
//!
//! A method that records a change which may fail gives a `PendingChange`. The caller tells that the outcome afterwards.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{FileType, Statx};

use super::content_dir::MAX_PACKED_BYTES;
use super::context::{ATTRIBUTES_ONLY, ChangeContext, KeepMethod, NotRecorded};
use super::pending::{OnFailure, PendingChange};
use super::room::{Reservation, Room};
use super::state::{InodeKey, ONLY_ENTRIES_CHANGED, WriterState, key_of};
use super::writer::HistoryWriter;
use crate::access::{Problem, RealPath};
use crate::history::record::{Before, ChangeId, ChangeOp, ChangeRecord, HistoryRecord, Kept};
use crate::history::snapshot::{FileWithStat, Snapshot, file_type_of};
use crate::journal::SessionInfo;

/// Records the changes of one writer: the guard, an undo or a redo.
pub struct ChangeRecorder {
    pub writer: Arc<HistoryWriter>,
    /// How many ids of changes have been given out.
    serial: AtomicU64,
}

/// What has been done about a file's content before a change.
struct Backup {
    /// Where the content is. This is `None` if the change needs nothing kept.
    kept: Option<Kept>,
    /// The room that the content takes, unless it is lost or nothing was kept.
    reservation: Option<Reservation>,
}

impl Backup {
    const NONE: Self = Self { kept: None, reservation: None };
    const LOST: Self = Self { kept: Some(Kept::Lost), reservation: None };
}

impl ChangeRecorder {
    /// `warn` is called when changes can no longer be recorded.
    pub fn new(session: SessionInfo, room: Room, warn: impl Fn(Problem) + Send + Sync + 'static) -> Self {
        Self { writer: HistoryWriter::new(session, room, warn), serial: AtomicU64::new(0) }
    }

    /// Whether the file has been touched in this step.
    pub fn has_touched(&self, key: InodeKey) -> bool {
        self.writer.state.lock().unkept(key).is_some()
    }

    /// Notes that a file is being opened. Its attributes show whether someone else has changed it.
    pub fn note_opened(&self, stat: &Statx) {
        self.writer.state.lock().forget_if_foreign(stat);
    }

    /// How many bytes at the file's start have not been kept yet. Gives `None` if this step has not touched the file,
    /// or if someone else has changed it since.
    fn unkept_unless_foreign(&self, stat: &Statx) -> Option<u64> {
        let mut state = self.writer.state.lock();
        state.forget_if_foreign(stat);
        state.unkept(key_of(stat))
    }

    fn next_id(&self) -> ChangeId {
        ChangeId::new(self.writer.room.writer, self.serial.fetch_add(1, Ordering::Relaxed) + 1)
    }

    /// The change's path, which is worked out again if a directory has been renamed meanwhile.
    fn current_path(&self, context: &ChangeContext) -> RealPath {
        match context.relocation {
            Some((renames_before, find_path)) if renames_before != self.writer.directory_renames() => find_path(),
            _ => context.path.clone(),
        }
    }

    /// Appends a change's record in memory, unless the journal is full.
    fn append(&self, state: &mut WriterState, id: ChangeId, context: &ChangeContext, operation: ChangeOp) {
        self.writer.checkpoint_if_due(state);
        if state.is_full {
            return;
        }
        state.journal.append(&HistoryRecord::Change(ChangeRecord {
            id,
            step: context.step,
            path: self.current_path(context),
            care: context.sensitivity,
            bulk: context.bulk_depth,
            what: operation,
        }));
    }

    /// Appends a change's record, and writes the journal. If that fails, a change that must lose nothing is withdrawn.
    fn write_ahead(
        &self,
        state: &mut WriterState,
        id: ChangeId,
        context: &ChangeContext,
        operation: ChangeOp,
    ) -> Result<(), NotRecorded> {
        self.append(state, id, context, operation);
        if context.may_lose_content {
            self.writer.flush_or_warn(state);
        } else if let Err(problem) = self.writer.flush(state) {
            state.journal.append(&HistoryRecord::Failed(id));
            return Err(NotRecorded::CannotKeep(problem));
        }
        Ok(())
    }

    /// Keeps a regular file's content. If that fails and the change may go ahead without it, the content counts as
    /// lost.
    fn keep(
        &self,
        id: ChangeId,
        context: &ChangeContext,
        file: FileWithStat,
        method: KeepMethod,
    ) -> Result<Backup, NotRecorded> {
        let content_dirs = self.writer.open_content_dirs().map_err(NotRecorded::CannotKeep);
        match content_dirs.and_then(|dirs| dirs.keep(&self.writer.room, id, context, file, method)) {
            Ok((kept, reservation)) => Ok(Backup { kept: Some(kept), reservation: Some(reservation) }),
            Err(NotRecorded::CannotKeep(_)) if context.may_lose_content => Ok(Backup::LOST),
            Err(reason) => Err(reason),
        }
    }

    /// Notes a directory's time before its entries change. The record is worth no `write` of its own, and goes to the
    /// disk with the next one.
    pub fn before_changing_entries(&self, context: &ChangeContext, stat: &Statx) {
        let id = self.next_id();
        let mut state = self.writer.lock_with_stable_paths();
        if state.unkept(key_of(stat)).is_none() {
            let before = Before { was: Snapshot::from_stat(stat), kept: None, is_in_flux: true };
            self.append(&mut state, id, context, ChangeOp::Entered(before));
            state.note_touched(id, stat, ONLY_ENTRIES_CHANGED);
        }
    }

    /// Records the making of a new file or directory.
    pub fn before_making(&self, context: &ChangeContext, is_dir: bool) -> Result<PendingChange<'_>, NotRecorded> {
        let id = self.next_id();
        let mut state = self.writer.lock_with_stable_paths();
        self.write_ahead(&mut state, id, context, ChangeOp::Made { is_dir })?;
        Ok(PendingChange::new(&self.writer, &mut state, id, None, OnFailure::Withdraw))
    }

    /// Records a further name for the file of `stat`. `from` is a name that it has, if the history covers one.
    pub fn before_linking(
        &self,
        context: &ChangeContext,
        from: Option<&ChangeContext>,
        stat: &Statx,
    ) -> Result<PendingChange<'_>, NotRecorded> {
        let id = self.next_id();
        let mut state = self.writer.lock_with_stable_paths();
        state.forget_if_foreign(stat);
        let file = prepare_before(&mut state, Snapshot::from_stat(stat), stat, None);
        let from = from.map(|from| self.current_path(from));
        self.write_ahead(&mut state, id, context, ChangeOp::Linked { from, file })?;
        Ok(PendingChange::new(&self.writer, &mut state, id, Some(key_of(stat)), OnFailure::Withdraw))
    }

    /// Lets a change in place from `offset` on go ahead with no new record, if this step has kept all that it could
    /// destroy. Otherwise gives `None`. This saves a record for each `write` to a file but the first.
    pub fn before_altering_again(&self, key: InodeKey, offset: u64) -> Option<PendingChange<'_>> {
        let mut state = self.writer.state.lock();
        let id = state.id_of(key)?;
        let unkept = state.unkept(key)?;
        if offset < unkept || unkept == ONLY_ENTRIES_CHANGED {
            return None;
        }
        let needs_flush = self.writer.checkpoint_if_due(&mut state);
        if needs_flush {
            self.writer.flush_or_warn(&mut state);
        }
        Some(PendingChange::new(&self.writer, &mut state, id, Some(key), OnFailure::KeepRecord))
    }

    /// Records a change in place that may reach the content from `offset` on. Without `has_name`, the file has lost
    /// the name in `context`.
    pub fn before_altering(
        &self,
        context: &ChangeContext,
        file: FileWithStat,
        offset: u64,
        has_name: bool,
    ) -> Result<PendingChange<'_>, NotRecorded> {
        let key = key_of(file.stat);
        let unkept = match file_type_of(file.stat) {
            FileType::RegularFile => self.unkept_unless_foreign(file.stat).unwrap_or(file.stat.stx_size),
            _ => 0,
        };
        if let Some(pending) = self.before_altering_again(key, offset) {
            return Ok(pending);
        }
        let id = self.next_id();
        let backup = if offset < unkept {
            self.keep(id, context, file, KeepMethod::Copy)?
        } else if offset != ATTRIBUTES_ONLY && (1..=MAX_PACKED_BYTES).contains(&unkept) {
            // An append destroys nothing, but the user's next edit would. A small file is worth a copy for that.
            // If the copy fails, the content is not lost, since the file still holds it.
            self.keep(id, &ChangeContext { may_lose_content: false, ..*context }, file, KeepMethod::Copy)
                .unwrap_or(Backup::NONE)
        } else {
            Backup::NONE
        };
        let was = Snapshot::read(file);
        let mut state = self.writer.lock_with_stable_paths();
        if backup.kept.is_some() && state.unkept(key) == Some(0) {
            // Another thread has kept the file first, and has since begun to write, so this copy is of no use.
            self.writer.drop_kept(id, backup.reservation);
            return Ok(PendingChange::new(&self.writer, &mut state, id, Some(key), OnFailure::KeepRecord));
        }
        let before = prepare_before(&mut state, was, file.stat, backup.kept);
        let operation = if has_name { ChangeOp::Altered(before) } else { ChangeOp::Nameless(before) };
        self.write_ahead(&mut state, id, context, operation)?;
        let still_unkept = if backup.kept.is_some() { 0 } else { unkept };
        state.note_touched(id, file.stat, still_unkept);
        Ok(PendingChange::new(&self.writer, &mut state, id, Some(key), OnFailure::KeepRecord))
    }

    /// Records that a file loses its name, and keeps its content unless this step has kept or made the file.
    pub fn before_removing(
        &self,
        context: &ChangeContext,
        file: FileWithStat,
        method: KeepMethod,
    ) -> Result<PendingChange<'_>, NotRecorded> {
        let id = self.next_id();
        let is_regular = file_type_of(file.stat) == FileType::RegularFile;
        let is_kept_already = is_regular && self.unkept_unless_foreign(file.stat) == Some(0);
        let backup = if is_regular && !is_kept_already { self.keep(id, context, file, method)? } else { Backup::NONE };
        // A file that goes to the store itself takes its extended attributes along.
        let is_file_itself_kept = backup.kept == Some(Kept::Moved);
        let was =
            if is_kept_already || is_file_itself_kept { Snapshot::from_stat(file.stat) } else { Snapshot::read(file) };
        let mut state = self.writer.lock_with_stable_paths();
        let before = prepare_before(&mut state, was, file.stat, backup.kept);
        if let Err(reason) = self.write_ahead(&mut state, id, context, ChangeOp::Removed(before)) {
            self.writer.drop_kept(id, backup.reservation);
            return Err(reason);
        }
        let mut pending =
            PendingChange::new(&self.writer, &mut state, id, Some(key_of(file.stat)), OnFailure::Withdraw);
        pending.reservation = backup.reservation;
        pending.is_move = method == KeepMethod::Move && is_file_itself_kept;
        Ok(pending)
    }

    /// Records a rename. `exchanged` is the file at `to`, if the two are exchanged.
    ///
    /// The rename of a directory keeps all other changes from being recorded until its `PendingChange` is dropped.
    /// One that `is_remote` does not, since a filesystem's server may never answer.
    pub fn before_renaming(
        &self,
        [from, to]: [&ChangeContext; 2],
        moved: FileWithStat,
        exchanged: Option<FileWithStat>,
        is_remote: bool,
    ) -> Result<PendingChange<'_>, NotRecorded> {
        let id = self.next_id();
        let moved_was = snapshot_for_rename(moved);
        let exchanged = exchanged.map(|file| (snapshot_for_rename(file), file.stat));
        let involves_directory = moved_was.is_dir() || exchanged.as_ref().is_some_and(|(was, _)| was.is_dir());
        let renames_directory = involves_directory && !is_remote;

        let mut state = self.writer.lock_with_stable_paths();
        let moved_before = prepare_before_rename(&mut state, moved_was, moved.stat);
        let other = exchanged.map(|(was, stat)| Box::new(prepare_before_rename(&mut state, was, stat)));
        let operation = ChangeOp::Renamed { to: self.current_path(to), moved: moved_before, other };
        let context =
            ChangeContext { sensitivity: from.sensitivity.max(to.sensitivity), bulk_depth: to.bulk_depth, ..*from };
        self.write_ahead(&mut state, id, &context, operation)?;
        if renames_directory {
            state.renaming_directories += 1;
        }
        let mut pending =
            PendingChange::new(&self.writer, &mut state, id, Some(key_of(moved.stat)), OnFailure::Withdraw);
        pending.renames_directory = renames_directory;
        Ok(pending)
    }
}

/// Describes a file for a change's record, after appending the stamp that has to precede that record.
fn prepare_before(state: &mut WriterState, was: Snapshot, stat: &Statx, kept: Option<Kept>) -> Before {
    let key = key_of(stat);
    state.record_stamp(key);
    Before { was, kept, is_in_flux: state.in_flight.contains(&key) }
}

fn prepare_before_rename(state: &mut WriterState, was: Snapshot, stat: &Statx) -> Before {
    // A directory's stamp changes with its entries, and so is no sign of someone else.
    if !was.is_dir() {
        state.forget_if_foreign(stat);
    }
    prepare_before(state, was, stat, None)
}

/// A regular file takes its extended attributes along, so they need not be read.
fn snapshot_for_rename(file: FileWithStat) -> Snapshot {
    match file_type_of(file.stat) {
        FileType::RegularFile => Snapshot::from_stat(file.stat),
        _ => Snapshot::read(file),
    }
}
