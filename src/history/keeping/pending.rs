//! A change that has been recorded, and whose outcome the journal does not have yet.

use std::os::fd::BorrowedFd;

use rustix::fs::{FileType, Statx};

use super::room::Reservation;
use super::state::{InodeKey, WriterState, key_of};
use super::writer::HistoryWriter;
use crate::history::record::{ChangeId, HistoryRecord};
use crate::history::snapshot::{file_type_of, stat_at};
use crate::history::store::HistoryDir;

/// What becomes of a change's record if the change fails.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnFailure {
    /// A `Failed` is appended, and what was kept for the change is dropped.
    Withdraw,
    /// The record stays, since a change in place may have been made in part.
    KeepRecord,
}

/// A change that is being made. If this is dropped before it is told of success, the change counts as failed.
#[must_use]
pub struct PendingChange<'a> {
    writer: &'a HistoryWriter,
    id: ChangeId,
    /// The file that the change may alter. It counts as in flight until the drop.
    key: Option<InodeKey>,
    /// The drop withdraws the change's record. Success clears this.
    withdraws_on_drop: bool,
    /// The room that the content of a removed file takes.
    pub(super) reservation: Option<Reservation>,
    /// The caller has yet to rename the file into the store.
    pub(super) is_move: bool,
    /// The change renames a directory, and no other change is recorded until the drop.
    pub(super) renames_directory: bool,
}

impl<'a> PendingChange<'a> {
    pub(super) fn new(
        writer: &'a HistoryWriter,
        state: &mut WriterState,
        id: ChangeId,
        key: Option<InodeKey>,
        on_failure: OnFailure,
    ) -> Self {
        if let Some(key) = key {
            state.in_flight.push(key);
        }
        let withdraws_on_drop = on_failure == OnFailure::Withdraw;
        Self { writer, id, key, withdraws_on_drop, reservation: None, is_move: false, renames_directory: false }
    }

    /// The directory and the name to which the file is to be renamed, in place of being removed.
    pub fn destination(&self) -> Option<(BorrowedFd<'_>, String)> {
        if !self.is_move {
            return None;
        }
        let is_bulk = self.reservation?.is_bulk;
        let content_dir = self.writer.content_dirs.get()?.of(is_bulk);
        Some((content_dir.directory(), HistoryDir::content_name(self.id)))
    }

    /// Notes that the change has made a file with the attributes `stat`.
    pub fn note_made(mut self, stat: &Statx) {
        self.withdraws_on_drop = false;
        self.writer.state.lock().note_made(self.id, stat);
    }

    /// Whether the store gets the file itself, and not a copy.
    pub fn keeps_file_itself(&self) -> bool {
        self.reservation.is_some_and(|reservation| !reservation.is_copy)
    }

    /// Notes that the file, whose attributes were `was`, has lost its name. Gives whether it has one in the store
    /// instead.
    pub fn note_unlinked(mut self, was: &Statx, file: Option<BorrowedFd>) -> bool {
        self.withdraws_on_drop = false;
        let has_other_names = was.stx_nlink > 1 && file_type_of(was) != FileType::Directory;
        if has_other_names {
            self.note_left_if_open(file);
        }
        if !has_other_names || self.keeps_file_itself() {
            self.writer.state.lock().forget(key_of(was));
        }
        self.keeps_file_itself()
    }

    /// Notes that the change has failed, and drops what was kept for it.
    pub fn note_failed(mut self, file: Option<BorrowedFd>) {
        self.writer.drop_kept(self.id, self.reservation.take());
        // Removing the file's hard link from the store has changed its stamp.
        self.note_left_if_open(file);
    }

    fn note_left_if_open(&self, file: Option<BorrowedFd>) {
        if let Some(file) = file
            && let Ok(stat) = stat_at(file, "")
        {
            self.note_left(&stat);
        }
    }

    /// Notes the state in which a file is left, whether or not the change has succeeded.
    pub fn note_left(&self, stat: &Statx) {
        let mut state = self.writer.state.lock();
        if !state.is_full {
            self.writer.checkpoint_if_due(&mut state);
            state.note_left(self.id, stat);
        }
    }

    pub fn note_succeeded(mut self) {
        self.withdraws_on_drop = false;
    }
}

impl Drop for PendingChange<'_> {
    fn drop(&mut self) {
        if self.key.is_none() && !self.withdraws_on_drop {
            return;
        }
        let mut state = self.writer.state.lock();
        if let Some(index) = state.in_flight.iter().position(|&key| Some(key) == self.key) {
            state.in_flight.swap_remove(index);
        }
        if self.withdraws_on_drop && !state.is_full {
            state.journal.append(&HistoryRecord::Failed(self.id));
            self.writer.flush_or_warn(&mut state);
        }
        if self.renames_directory {
            self.writer.end_directory_rename(&mut state);
        }
        drop(state);
        if self.withdraws_on_drop {
            self.writer.drop_kept(self.id, self.reservation);
        }
    }
}
