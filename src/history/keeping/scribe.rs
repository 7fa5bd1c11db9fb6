//! Owns one writer's part of a history on the disk: it opens the folder at the first change, writes the journal,
//! and counts what both take.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::act::Obstacle;
use super::ledger::{BEAT, Ledger};
use super::room::{Claim, Room};
use super::shelf::MOST_PACKED;
use super::shelves::Shelves;
use crate::access::Problem;
use crate::history::record::{ChangeId, Record};
use crate::history::store::Folder;
use crate::journal::SessionInfo;
use crate::sys::schedule;

/// The journal may reach this size even under a smaller limit, and may wait in memory up to it.
const JOURNAL_FLOOR: u64 = 64 << 20;

pub struct Scribe {
    session: SessionInfo,
    pub room: Room,
    /// Nothing is made on the disk until the first change.
    pub(super) shelves: OnceLock<Shelves>,
    pub(super) ledger: Mutex<Ledger>,
    /// Rings when the ledger becomes busy, and when a directory has been renamed.
    bell: Condvar,
    moves: AtomicU64,
    /// How much of the journal's length the room has counted.
    counted: AtomicU64,
    warn: Box<dyn Fn(Problem) + Send + Sync>,
    this: Weak<Self>,
    has_thread: OnceLock<()>,
}

impl Scribe {
    pub fn new(session: SessionInfo, room: Room, warn: impl Fn(Problem) + Send + Sync + 'static) -> Arc<Self> {
        let (shelves, bell, moves, counted, has_thread) = Default::default();
        let (ledger, warn) = (Mutex::new(Ledger::new(room.writer)), Box::new(warn));
        Arc::new_cyclic(|this| Self {
            session,
            room,
            shelves,
            ledger,
            bell,
            moves,
            counted,
            warn,
            this: this.clone(),
            has_thread,
        })
    }

    pub fn folder(&self) -> &Folder {
        &self.room.folder
    }

    /// Changes with each rename of a directory.
    pub fn moves(&self) -> u64 {
        self.moves.load(Ordering::SeqCst)
    }

    fn open(&self, ledger: &mut Ledger) -> std::io::Result<&Shelves> {
        if let Some(shelves) = self.shelves.get() {
            return Ok(shelves);
        }
        self.folder().create(&self.session)?;
        let shelves = Shelves::open(&self.room)?;
        ledger.journal.open(self.folder())?;
        Ok(self.shelves.get_or_init(|| shelves))
    }

    pub(super) fn flush(&self, ledger: &mut Ledger) -> Result<(), Problem> {
        let flushed = self.open(ledger).and_then(|_| ledger.journal.flush());
        flushed.map_err(|cause| Problem::plain("the history cannot be written").because(cause))
    }

    pub(super) fn flush_or_warn(&self, ledger: &mut Ledger) {
        if let Err(problem) = self.flush(ledger) {
            (self.warn)(problem.with_advice("until it can, what is changed cannot be undone"));
        }
    }

    /// Appends a record that is no change. With `begins_step`, each file is kept again after it.
    pub(in crate::history) fn mark(&self, record: &Record, begins_step: bool) -> Result<(), Problem> {
        let mut ledger = self.ledger.lock();
        if ledger.is_full {
            return Ok(());
        } else if begins_step {
            ledger.forget_all();
        }
        ledger.journal.append(record);
        self.flush(&mut ledger)
    }

    /// Records that a killed writer's change was never made, and drops what was kept for it.
    pub(in crate::history) fn withdraw(&self, id: ChangeId) -> Result<(), Problem> {
        self.mark(&Record::Failed(id), false)?;
        if let Some(shelves) = self.shelves.get() {
            shelves.work.drop_content(id);
            shelves.bulk.drop_content(id);
        }
        Ok(())
    }

    /// Writes all that is still in memory.
    pub fn rest(&self) {
        self.rest_with(&mut self.ledger.lock());
    }

    fn rest_with(&self, ledger: &mut Ledger) {
        ledger.rest();
        if ledger.journal.length > 0 {
            self.flush_or_warn(ledger);
            self.count_journal(ledger);
        }
    }

    fn count_journal(&self, ledger: &Ledger) {
        let length = ledger.journal.length;
        self.room.grow((length - self.counted.swap(length, Ordering::Relaxed)) as i64);
        self.room.save();
    }

    /// Says whether the journal has to be flushed before the change is made.
    pub(super) fn beat(&self, ledger: &mut Ledger) -> bool {
        let was_at_rest = ledger.busy_since.is_none();
        if ledger.is_full || !ledger.beat() {
            return false;
        }
        self.count_journal(ledger);
        let limit = self.room.limit().map_or(u64::MAX, |limit| limit.max(JOURNAL_FLOOR));
        if ledger.journal.length > limit || ledger.journal.backlog() as u64 > JOURNAL_FLOOR {
            ledger.forget_all();
            ledger.rest();
            ledger.journal.append(&Record::Full);
            ledger.is_full = true;
            (self.warn)(Problem::new("the history is full, so later changes cannot be undone", "start a new session"));
        }
        if was_at_rest {
            self.has_thread.get_or_init(|| self.start_thread());
            self.bell.notify_all();
        }
        true
    }

    /// Without this thread, the stamps are still written by the next change, and at the end.
    fn start_thread(&self) {
        let Some(scribe) = self.this.upgrade() else { return };
        let rest_when_quiet = move || {
            let mut ledger = scribe.ledger.lock();
            loop {
                match ledger.busy_since {
                    None => scribe.bell.wait(&mut ledger),
                    Some(since) if since.elapsed() < 2 * BEAT => {
                        _ = scribe.bell.wait_until(&mut ledger, since + 2 * BEAT)
                    }
                    Some(_) => scribe.rest_with(&mut ledger),
                }
            }
        };
        let _ = schedule::spawn("history", rest_when_quiet);
    }

    /// Takes the ledger at a moment at which paths are certain.
    pub(super) fn settled_ledger(&self) -> MutexGuard<'_, Ledger> {
        let mut ledger = self.ledger.lock();
        self.bell.wait_while(&mut ledger, |ledger| ledger.moving > 0);
        ledger
    }

    pub(super) fn end_directory_move(&self, ledger: &mut Ledger) {
        ledger.moving -= 1;
        self.moves.fetch_add(1, Ordering::SeqCst);
        self.bell.notify_all();
    }

    pub(super) fn open_shelves(&self) -> Result<&Shelves, Problem> {
        let mut ledger = self.ledger.lock();
        if ledger.is_full {
            return Err(Problem::plain("the history is full"));
        } else if self.shelves.get().is_none() || ledger.journal.backlog() as u64 > MOST_PACKED {
            self.flush(&mut ledger)?;
        }
        self.shelves.get().ok_or_else(|| Problem::plain("the history cannot be written"))
    }

    pub(super) fn drop_kept(&self, id: ChangeId, claim: Option<Claim>) {
        if let Some((claim, shelves)) = claim.zip(self.shelves.get()) {
            shelves.of(claim.is_bulk).drop_content(id);
            self.room.release(claim);
        }
    }

    /// Discards what may go, if the store's disk is nearly full. Says whether that has freed anything.
    pub fn make_room(&self, may_wait: bool) -> Result<bool, Obstacle> {
        match self.shelves.get().filter(|_| self.room.is_nearly_full()) {
            Some(shelves) if may_wait => Ok(self.room.free_up(&shelves.bulk)),
            Some(_) => Err(Obstacle::MustWait),
            None => Ok(false),
        }
    }
}
