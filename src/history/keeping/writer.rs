//! One writer's part of a history on the disk. The writer makes the history's directory at the first change, writes
//! the journal, and counts the room that the journal takes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::content_dirs::ContentDirs;
use super::context::NotRecorded;
use super::room::{Reservation, Room};
use super::state::{CHECKPOINT_INTERVAL, WriterState};
use crate::access::Problem;
use crate::history::record::{ChangeId, HistoryRecord};
use crate::history::store::HistoryDir;
use crate::journal::SessionInfo;
use crate::sys::schedule;

/// The journal may reach this size even if the store's limit is smaller.
const MIN_JOURNAL_LIMIT: u64 = 64 << 20;
/// With more of the journal than this still unwritten, content is kept only once it has been written.
const MAX_BACKLOG_BEFORE_KEEPING: u64 = 128 << 10;
/// While the journal cannot be written, this much of it may wait in memory.
const MAX_BACKLOG: u64 = 64 << 20;
/// The writer is idle once this much time has passed with no checkpoint.
const IDLE_AFTER: Duration = CHECKPOINT_INTERVAL.saturating_mul(2);

/// Writes to a history on behalf of the guard, of one undo or of one redo.
pub struct HistoryWriter {
    session: SessionInfo,
    pub room: Room,
    /// The directories are opened at the first change, before which nothing is made on the disk.
    pub(super) content_dirs: OnceLock<ContentDirs>,
    /// This lock comes after `History::steps`, and before those of the nodes that a path is read from.
    pub(super) state: Mutex<WriterState>,
    /// Waiters are woken when the writer becomes busy, and when the rename of a directory has ended.
    state_changed: Condvar,
    /// How many renames of directories have ended.
    renamed_directories: AtomicU64,
    /// How much of the journal's length `room` has counted.
    counted_length: AtomicU64,
    warn: Box<dyn Fn(Problem) + Send + Sync>,
    /// The reference that is handed to the flushing thread.
    this: Weak<Self>,
    flusher_started: OnceLock<()>,
}

impl HistoryWriter {
    pub fn new(session: SessionInfo, room: Room, warn: impl Fn(Problem) + Send + Sync + 'static) -> Arc<Self> {
        let state = Mutex::new(WriterState::new(room.writer));
        Arc::new_cyclic(|this| Self {
            session,
            room,
            content_dirs: OnceLock::new(),
            state,
            state_changed: Condvar::new(),
            renamed_directories: AtomicU64::new(0),
            counted_length: AtomicU64::new(0),
            warn: Box::new(warn),
            this: this.clone(),
            flusher_started: OnceLock::new(),
        })
    }

    pub fn folder(&self) -> &HistoryDir {
        &self.room.folder
    }

    /// How many renames of directories have ended. A path that was worked out under a lower count may be out of date.
    pub fn directory_renames(&self) -> u64 {
        self.renamed_directories.load(Ordering::SeqCst)
    }

    /// Makes the history on the disk and opens its files, unless that has been done.
    fn ensure_open(&self, state: &mut WriterState) -> std::io::Result<()> {
        if self.content_dirs.get().is_none() {
            self.folder().create(&self.session)?;
            let content_dirs = ContentDirs::open(&self.room)?;
            state.journal.open(self.folder())?;
            self.content_dirs.get_or_init(|| content_dirs);
        }
        Ok(())
    }

    /// Writes the records that have been appended.
    pub(super) fn flush(&self, state: &mut WriterState) -> Result<(), Problem> {
        let flushed = self.ensure_open(state).and_then(|()| state.journal.flush());
        flushed.map_err(|cause| Problem::plain("the history cannot be written").because(cause))
    }

    pub(super) fn flush_or_warn(&self, state: &mut WriterState) {
        if let Err(problem) = self.flush(state) {
            (self.warn)(problem.with_advice("until it can, what is changed cannot be undone"));
        }
    }

    /// Writes a record that is no change, unless the journal is full.
    pub(in crate::history) fn write_record(&self, record: &HistoryRecord) -> Result<(), Problem> {
        let mut state = self.state.lock();
        if state.is_full {
            return Ok(());
        }
        state.journal.append(record);
        self.flush(&mut state)
    }

    /// Writes the record that begins a step, an undo or a redo, unless the journal is full. After that record, each
    /// file is kept again before it changes.
    pub(in crate::history) fn begin_step(&self, record: &HistoryRecord) -> Result<(), Problem> {
        let mut state = self.state.lock();
        if state.is_full {
            return Ok(());
        }
        state.forget_all();
        state.journal.append(record);
        self.flush(&mut state)
    }

    /// Records that a killed writer's change was never made, and drops what was kept for it.
    pub(in crate::history) fn withdraw(&self, id: ChangeId) -> Result<(), Problem> {
        self.write_record(&HistoryRecord::Failed(id))?;
        if let Some(content_dirs) = self.content_dirs.get() {
            content_dirs.work.drop_content(id);
            content_dirs.bulk.drop_content(id);
        }
        Ok(())
    }

    /// Writes all that is still in memory, so that a reader of the journal finds every stamp.
    pub fn flush_all(&self) {
        self.flush_all_locked(&mut self.state.lock());
    }

    fn flush_all_locked(&self, state: &mut WriterState) {
        state.become_idle();
        if state.journal.length > 0 {
            self.flush_or_warn(state);
            self.count_journal(state);
        }
    }

    /// Has `room` count what the journal has grown by since the last call.
    fn count_journal(&self, state: &WriterState) {
        let length = state.journal.length;
        let counted = self.counted_length.swap(length, Ordering::Relaxed);
        self.room.grow((length - counted) as i64);
        self.room.save_growth();
    }

    /// Appends a checkpoint if one is due. This must come before each change. Gives whether it has appended one, in
    /// which case the journal has to be flushed before the change is made.
    pub(super) fn checkpoint_if_due(&self, state: &mut WriterState) -> bool {
        if state.is_full || !state.is_checkpoint_due() {
            return false;
        }
        let was_idle = state.busy_since.is_none();
        state.checkpoint();
        self.count_journal(state);
        self.stop_if_over_limit(state);
        if was_idle {
            self.flusher_started.get_or_init(|| self.start_flusher());
            self.state_changed.notify_all();
        }
        true
    }

    /// Ends the recording of changes, with a warning, if the journal or its backlog has grown too large.
    fn stop_if_over_limit(&self, state: &mut WriterState) {
        let limit = self.room.limit().map_or(u64::MAX, |limit| limit.max(MIN_JOURNAL_LIMIT));
        if state.journal.length > limit || state.journal.backlog() as u64 > MAX_BACKLOG {
            state.forget_all();
            state.become_idle();
            state.journal.append(&HistoryRecord::Full);
            state.is_full = true;
            (self.warn)(Problem::new("the history is full, so later changes cannot be undone", "start a new session"));
        }
    }

    /// Starts the thread that writes the last stamps when changes pause. If it cannot start, the stamps are still
    /// written by the next change, and at the end.
    fn start_flusher(&self) {
        let Some(writer) = self.this.upgrade() else { return };
        let _ = schedule::spawn("history", move || writer.flush_whenever_idle());
    }

    fn flush_whenever_idle(&self) {
        let mut state = self.state.lock();
        loop {
            match state.busy_since {
                None => self.state_changed.wait(&mut state),
                Some(since) if since.elapsed() < IDLE_AFTER => {
                    self.state_changed.wait_until(&mut state, since + IDLE_AFTER);
                }
                Some(_) => self.flush_all_locked(&mut state),
            }
        }
    }

    /// Locks the state at a moment at which no directory is being renamed, so that paths are certain.
    pub(super) fn lock_with_stable_paths(&self) -> MutexGuard<'_, WriterState> {
        let mut state = self.state.lock();
        self.state_changed.wait_while(&mut state, |state| state.renaming_directories > 0);
        state
    }

    pub(super) fn end_directory_rename(&self, state: &mut WriterState) {
        state.renaming_directories -= 1;
        self.renamed_directories.fetch_add(1, Ordering::SeqCst);
        self.state_changed.notify_all();
    }

    /// The directories for content. This fails if the journal is full or has a large backlog that cannot be written,
    /// since content is of no use without its record.
    pub(super) fn open_content_dirs(&self) -> Result<&ContentDirs, Problem> {
        let mut state = self.state.lock();
        if state.is_full {
            return Err(Problem::plain("the history is full"));
        }
        if self.content_dirs.get().is_none() || state.journal.backlog() as u64 > MAX_BACKLOG_BEFORE_KEEPING {
            self.flush(&mut state)?;
        }
        self.content_dirs.get().ok_or_else(|| Problem::plain("the history cannot be written"))
    }

    /// Removes the content that was kept for a change, and releases its room. With no reservation, nothing was kept.
    pub(super) fn drop_kept(&self, id: ChangeId, reservation: Option<Reservation>) {
        if let Some(reservation) = reservation
            && let Some(content_dirs) = self.content_dirs.get()
        {
            content_dirs.of(reservation.is_bulk).drop_content(id);
            self.room.release(reservation);
        }
    }

    /// Discards what may go, if the store's disk is nearly full. Gives whether that has freed anything.
    pub fn make_room(&self, may_wait: bool) -> Result<bool, NotRecorded> {
        let Some(content_dirs) = self.content_dirs.get() else { return Ok(false) };
        if !self.room.is_disk_nearly_full() {
            return Ok(false);
        }
        if !may_wait {
            return Err(NotRecorded::MustWait);
        }
        Ok(self.room.free_up(&content_dirs.bulk))
    }
}
