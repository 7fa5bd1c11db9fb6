//! How much a history may keep, and what is discarded when there is too little room.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::content_dir::ContentDir;
use crate::history::record::WriterId;
use crate::history::store::{HistoryDir, Store};

/// The store and its disk are measured again when this much more has been kept.
const MAX_CREDIT: u64 = 16 << 20;
/// A disk is nearly full when less than this is free, or less than a twentieth of the disk if that is smaller.
const MARGIN: u64 = 256 << 20;
/// A file of more than this must leave a sixteenth of the limit free, so that data does not crowd out source.
const MAX_SMALL_FILE_BYTES: u64 = 128 << 10;
/// After discarding has failed to make enough room, it is not tried again within this time.
const DISCARD_PAUSE: Duration = Duration::from_secs(1);

/// The room that one file's content takes.
#[derive(Clone, Copy)]
pub struct Reservation {
    pub bytes: u64,
    pub is_bulk: bool,
    /// The content is copied, and so takes up more of the disk. A file that is moved does not.
    pub is_copy: bool,
}

/// The answer to a request for room.
pub enum Admission {
    Granted,
    Refused,
    /// There may be room once something has been discarded, which takes time.
    NeedsDiscarding,
}

/// Whether a reservation has to leave the disk's margin free.
#[derive(Clone, Copy, PartialEq)]
enum Margin {
    KeepFree,
    MayUse,
}

/// The space on the store's disk, in bytes.
struct DiskSpace {
    free: u64,
    /// How much is to stay free.
    margin: u64,
}

/// Counts the bytes that one writer adds to a history, and holds them to the limits of the store and its disk.
pub struct Room {
    store: Store,
    pub(super) folder: HistoryDir,
    pub(super) writer: WriterId,
    /// The most that all histories may take. An undo has no limit and discards nothing: what it replaces must be kept.
    limit: Option<u64>,
    /// The bytes that this writer has added. An undo that moves files out of the store makes this negative.
    growth: AtomicI64,
    /// The part of `growth` that is bulk.
    bulk_bytes: AtomicU64,
    /// How much more can be kept with no new measurement. This saves reading the whole store for each deleted file.
    credit: AtomicU64,
    /// This session's bulk has been discarded, and no more of it is kept.
    has_discarded_bulk: AtomicBool,
    /// When discarding last failed to make enough room. The lock is held while discarding, with no other under it.
    discarding_failed_at: Mutex<Option<Instant>>,
}

impl Room {
    pub fn new(store: Store, folder: HistoryDir, writer: WriterId, limit: Option<u64>) -> Self {
        Self {
            store,
            folder,
            writer,
            limit,
            growth: AtomicI64::new(0),
            bulk_bytes: AtomicU64::new(0),
            credit: AtomicU64::new(0),
            has_discarded_bulk: AtomicBool::new(false),
            discarding_failed_at: Mutex::new(None),
        }
    }

    pub(super) fn limit(&self) -> Option<u64> {
        self.limit
    }

    /// The part of the limit that only small files may take.
    fn share_for_small_files(&self) -> u64 {
        self.limit.unwrap_or(0) / 16
    }

    /// Grants the reservation if that needs nothing to be discarded.
    pub(super) fn try_reserve(&self, reservation: Reservation) -> Admission {
        if reservation.is_bulk && self.has_discarded_bulk.load(Relaxed) {
            return Admission::Refused;
        }
        let Some(limit) = self.limit else {
            self.count(reservation);
            return Admission::Granted;
        };
        if self.try_spend_credit(reservation.bytes) || self.measure_fit(reservation, Margin::KeepFree) {
            self.count(reservation);
            Admission::Granted
        } else if reservation.bytes + self.share_for_small_files() > limit {
            // The file would not fit even into an empty store.
            Admission::Refused
        } else {
            Admission::NeedsDiscarding
        }
    }

    /// Takes `bytes` from the credit, and gives whether there was enough.
    fn try_spend_credit(&self, bytes: u64) -> bool {
        let spend = |credit: u64| if credit == 0 { None } else { credit.checked_sub(bytes) };
        self.credit.fetch_update(Relaxed, Relaxed, spend).is_ok()
    }

    /// Discards until the reservation fits, and gives whether it is granted.
    pub(super) fn reserve_by_discarding(&self, reservation: Reservation, bulk_dir: &ContentDir) -> bool {
        let can_ever_fit = !reservation.is_copy || reservation.bytes < self.disk_space().free + self.store.size();
        let has_room = if can_ever_fit {
            self.discard_until(bulk_dir, || self.measure_fit(reservation, Margin::KeepFree))
        } else {
            false
        };
        let is_granted = if reservation.is_bulk {
            has_room && !self.has_discarded_bulk.load(Relaxed)
        } else {
            // On a disk that stays nearly full, the user's own work is still kept for as long as it fits at all.
            has_room || self.measure_fit(reservation, Margin::MayUse)
        };
        if is_granted {
            self.count(reservation);
        }
        is_granted
    }

    pub(super) fn is_disk_nearly_full(&self) -> bool {
        let space = self.disk_space();
        space.free < space.margin
    }

    /// Makes room after a write has found the disk full. Gives whether more of the disk is free now.
    pub(super) fn free_up(&self, bulk_dir: &ContentDir) -> bool {
        let free_before = self.disk_space().free;
        self.discard_until(bulk_dir, || !self.is_disk_nearly_full());
        self.disk_space().free > free_before
    }

    /// Discards the other sessions' histories, oldest first, and then this session's bulk, until `is_enough` holds.
    /// Gives whether it holds in the end.
    fn discard_until(&self, bulk_dir: &ContentDir, is_enough: impl Fn() -> bool) -> bool {
        let mut failed_at = self.discarding_failed_at.lock();
        if failed_at.is_some_and(|time| time.elapsed() < DISCARD_PAUSE) {
            return is_enough();
        }
        for other in self.store.all().iter().filter(|other| **other != self.folder) {
            if is_enough() {
                return true;
            }
            other.discard();
        }
        if !is_enough() && self.bulk_bytes.load(Relaxed) > 0 {
            self.discard_bulk_once(bulk_dir);
        }
        let has_succeeded = is_enough();
        *failed_at = if has_succeeded { None } else { Some(Instant::now()) };
        has_succeeded
    }

    fn discard_bulk_once(&self, bulk_dir: &ContentDir) {
        let was_discarded = self.has_discarded_bulk.swap(true, Relaxed);
        if was_discarded {
            return;
        }
        self.folder.discard_bulk();
        bulk_dir.empty_pack();
        let freed = self.bulk_bytes.swap(0, Relaxed);
        self.grow(-(freed as i64));
    }

    /// Measures the store and its disk, and gives whether the reservation fits. What is to spare beyond it becomes the
    /// credit.
    fn measure_fit(&self, reservation: Reservation, margin: Margin) -> bool {
        self.save_growth();
        let spare = self.spare_after(reservation, margin);
        let credit = match margin {
            Margin::KeepFree => spare.unwrap_or(0).min(MAX_CREDIT),
            Margin::MayUse => 0,
        };
        self.credit.store(credit, Relaxed);
        spare.is_some()
    }

    /// How many more bytes could be kept after the reservation. Gives `None` if the reservation itself does not fit.
    fn spare_after(&self, reservation: Reservation, margin: Margin) -> Option<u64> {
        let space = self.disk_space();
        let copied = if reservation.is_copy { reservation.bytes } else { 0 };
        let kept_free = if margin == Margin::KeepFree { space.margin } else { 0 };
        let below_limit = self.limit.unwrap_or(u64::MAX).checked_sub(self.store.size() + reservation.bytes)?;
        let spare_in_store = match below_limit.checked_sub(self.share_for_small_files()) {
            Some(spare) => spare,
            None if reservation.bytes <= MAX_SMALL_FILE_BYTES => 0,
            None => return None,
        };
        let spare_on_disk = space.free.checked_sub(copied + kept_free)?;
        Some(spare_in_store.min(spare_on_disk))
    }

    fn disk_space(&self) -> DiskSpace {
        let Ok(disk) = rustix::fs::statvfs(self.folder.journal()) else { return DiskSpace { free: 0, margin: 0 } };
        let size = disk.f_blocks.saturating_mul(disk.f_frsize);
        DiskSpace { free: disk.f_bavail.saturating_mul(disk.f_frsize), margin: (size / 20).min(MARGIN) }
    }

    /// Adds a granted reservation to the counts.
    fn count(&self, reservation: Reservation) {
        self.grow(reservation.bytes as i64);
        if reservation.is_bulk {
            self.bulk_bytes.fetch_add(reservation.bytes, Relaxed);
        }
    }

    /// Takes back a reservation whose content was not kept after all.
    pub(super) fn release(&self, reservation: Reservation) {
        self.grow(-(reservation.bytes as i64));
        if reservation.is_bulk {
            // The count is too low for this if the bulk has been discarded meanwhile.
            let _ = self.bulk_bytes.fetch_update(Relaxed, Relaxed, |bulk| bulk.checked_sub(reservation.bytes));
        }
    }

    /// Counts bytes that were added to the history or, if negative, taken out of it.
    pub fn grow(&self, bytes: i64) {
        self.growth.fetch_add(bytes, Relaxed);
    }

    /// Writes this writer's growth where the other sessions can read it. The text has a fixed length, so that it can
    /// be overwritten on a full disk.
    pub(super) fn save_growth(&self) {
        let path = self.folder.growth(self.writer);
        if let Ok(file) = File::options().write(true).create(true).truncate(false).open(path) {
            let _ = file.write_all_at(format!("{:20}\n", self.growth.load(Relaxed)).as_bytes(), 0);
        }
    }
}
