//! What the kernel may have cached of one file, and what must be done before it can be trusted.
//!
//! The kernel discards a reply with attributes if another reply, a write or an invalidation for that file
//! has overtaken it. Sending a size therefore does not prove that the kernel has it, and each needless
//! invalidation can undo another process's refresh. So [`Cache`] tracks the range of sizes that the kernel
//! may have, and asks for one invalidation for each change.

use crate::backing::stat::{ContentVersion, Stamp};

/// For how many seconds after a change by the host a file is volatile, which means that its attributes are not cached
/// at all.
const VOLATILE_SECONDS: u32 = 60;

/// What it takes to make the kernel's cache agree with the host.
#[derive(Debug, PartialEq, Eq)]
pub enum Correction {
    Nothing,
    /// The size is right, and the other attributes must be dropped.
    DropAttributes,
    /// The pages must be dropped and the size corrected, which may have to wait for reads in progress.
    Refresh,
}

/// What the kernel may have cached of one file. Each `now` that its methods take is in seconds since the session began.
pub struct Cache {
    /// The kernel's idea of the size lies between these two, also after all replies in flight.
    smallest: u64,
    largest: u64,
    /// The stamp that was last sent, unless the session has changed the file since.
    reported_stamp: Option<Stamp>,
    /// The stamp for which the attributes were last dropped.
    dropped_stamp: Option<Stamp>,
    /// The pages were dropped along with those attributes.
    dropped_pages: bool,
    /// The stamp that all cached pages belong to, if that is known.
    pages_stamp: Option<Stamp>,
    may_have_pages: bool,
    /// The kernel was allowed to keep the attributes for a while.
    may_keep_attributes: bool,
    /// A thread holds the file's `Refresh`.
    is_refreshing: bool,
    /// The second of the session at which the file stops being volatile.
    volatile_until: u32,
}

impl Cache {
    pub fn new(size: u64) -> Self {
        Self {
            smallest: size,
            largest: size,
            reported_stamp: None,
            dropped_stamp: None,
            dropped_pages: false,
            pages_stamp: None,
            may_have_pages: false,
            may_keep_attributes: false,
            is_refreshing: false,
            volatile_until: 0,
        }
    }

    /// Notes attributes that are about to be sent, and says whether the kernel may keep them. It may if the caller
    /// allows that with `may_keep`, and the file is not volatile.
    pub fn report(&mut self, stamp: Stamp, size: u64, may_keep: bool, now: u32) -> bool {
        self.reported_stamp = Some(stamp);
        self.smallest = self.smallest.min(size);
        self.largest = self.largest.max(size);
        let is_kept = may_keep && !self.is_volatile(now);
        self.may_keep_attributes |= is_kept;
        is_kept
    }

    /// Whether the file has changed so recently that its attributes are not cached.
    pub fn is_volatile(&self, now: u32) -> bool {
        now < self.volatile_until
    }

    /// Notes a change made through the mount, after which the kernel asks for attributes again.
    pub fn note_own_change(&mut self) {
        self.reported_stamp = None;
    }

    /// Notes a write through the mount, which the kernel adds to its size by itself.
    pub fn note_own_write(&mut self, end: u64) {
        self.note_own_change();
        self.smallest = self.smallest.max(end);
        self.largest = self.largest.max(end);
    }

    pub fn note_own_truncation(&mut self, size: u64) {
        self.note_own_change();
        self.set_size(size);
    }

    /// Notes that the kernel has exactly this size.
    fn set_size(&mut self, size: u64) {
        self.smallest = size;
        self.largest = size;
    }

    /// Notes a change that the kernel takes for done, and that the host may never get. `end` is the size that the
    /// change implies.
    pub fn note_kernel_only_change(&mut self, end: u64) {
        self.note_own_change();
        self.note_new_content();
        self.smallest = 0;
        self.largest = self.largest.max(end);
    }

    /// Notes that the content has changed, even if the stamp should look the same.
    pub fn note_new_content(&mut self) {
        self.dropped_stamp = None;
        self.pages_stamp = None;
    }

    /// Notes that the host has closed the file. A write through its mapping may have changed no timestamp.
    pub fn note_host_close(&mut self, now: u32) {
        self.pages_stamp = None;
        // A write that raised an event of its own has been dealt with, and must not be invalidated twice.
        if !self.is_volatile(now) {
            self.dropped_stamp = None;
        }
    }

    /// Notes that anything may have changed, because events were lost.
    pub fn note_unknown_change(&mut self) {
        self.dropped_stamp = None;
    }

    /// Whether the attributes have been dropped since the file got this stamp.
    pub fn was_dropped_for(&self, stamp: Stamp) -> bool {
        self.dropped_stamp == Some(stamp)
    }

    pub fn make_volatile(&mut self, now: u32) {
        self.volatile_until = now.saturating_add(VOLATILE_SECONDS);
    }

    /// Says whether the kernel may be keeping attributes. If so, the caller must drop them.
    pub fn take_kept_attributes(&mut self) -> bool {
        std::mem::take(&mut self.may_keep_attributes)
    }

    /// The correction that an open needs. `is_watched` says that each change by the host has been noted here.
    pub fn correction_for_open(&self, version: ContentVersion, is_watched: bool, now: u32) -> Correction {
        let is_as_reported = self.reported_stamp.is_none_or(|stamp| stamp == version.stamp);
        if self.dropped_stamp == Some(version.stamp) {
            Correction::Nothing
        } else if !self.has_size(version.size) {
            Correction::Refresh
        } else if is_watched && !self.is_volatile(now) && is_as_reported {
            Correction::Nothing
        } else {
            Correction::DropAttributes
        }
    }

    /// The correction that a lock needs. Unlike the reply to an open, the reply to a lock cannot tell the kernel to
    /// drop pages.
    pub fn correction_for_lock(&self, version: ContentVersion, is_watched: bool, now: u32) -> Correction {
        let were_dropped = self.dropped_stamp == Some(version.stamp) && self.dropped_pages;
        if !self.may_have_pages || were_dropped || self.pages_stamp == Some(version.stamp) {
            self.correction_for_open(version, is_watched, now)
        } else {
            Correction::Refresh
        }
    }

    pub fn note_attributes_dropped(&mut self, version: ContentVersion, is_watched: bool) {
        // Without a watch, a second change within one tick of the clock would go unnoticed.
        self.dropped_stamp = (is_watched || version.is_settled).then_some(version.stamp);
        self.dropped_pages = false;
        self.may_keep_attributes = false;
    }

    /// Takes the sole right to refresh this file, and says whether it has. It cannot while another thread has that
    /// right.
    pub fn begin_refresh(&mut self) -> bool {
        !std::mem::replace(&mut self.is_refreshing, true)
    }

    pub fn end_refresh(&mut self) {
        self.is_refreshing = false;
    }

    pub fn is_refreshing(&self) -> bool {
        self.is_refreshing
    }

    /// Whether the kernel's size may be below `size`, and can safely be raised by storing the last byte.
    /// That is unsafe only if the byte may lie in a page that is dirty through a mapping.
    pub fn should_raise_size(&self, size: u64, may_be_mapped_for_writing: bool) -> bool {
        size > self.smallest && (size > self.largest || !may_be_mapped_for_writing)
    }

    /// Notes that the pages are about to be dropped and, with `raises_size`, the size raised.
    pub fn note_refresh(&mut self, version: ContentVersion, is_watched: bool, raises_size: bool) {
        self.note_attributes_dropped(version, is_watched);
        self.dropped_pages = true;
        self.pages_stamp = version.is_settled.then_some(version.stamp);
        self.largest = self.largest.max(version.size);
        self.smallest = if raises_size { version.size } else { self.smallest.min(version.size) };
    }

    /// Notes that the size could not be raised after all.
    pub fn note_unknown_size(&mut self) {
        self.smallest = 0;
        self.dropped_stamp = None;
    }

    /// The smallest size that the kernel may have.
    pub fn smallest_size(&self) -> u64 {
        self.smallest
    }

    /// Whether the kernel is known to have exactly this size.
    pub fn has_size(&self, size: u64) -> bool {
        self.smallest == size && self.largest == size
    }

    /// Notes that the kernel has looked the file up again since the refresh for `version`.
    pub fn confirm_size(&mut self, version: ContentVersion) {
        if self.dropped_stamp == Some(version.stamp) && self.reported_stamp == Some(version.stamp) {
            self.set_size(version.size);
        }
    }

    /// Notes an open that uses the cache, and says whether the kernel can keep the pages that it has.
    pub fn open_cached(&mut self, version: ContentVersion) -> bool {
        if self.pages_stamp == Some(version.stamp) {
            self.may_have_pages = true;
            return true;
        }
        let had_pages = std::mem::replace(&mut self.may_have_pages, true);
        // Old pages stay until the open has finished, which `note_pages_dropped` then notes.
        self.pages_stamp = (!had_pages && version.is_settled).then_some(version.stamp);
        false
    }

    /// Notes that the kernel has finished an open which made it drop the pages from before `stamp`.
    pub fn note_pages_dropped(&mut self, stamp: Stamp) {
        self.pages_stamp = Some(stamp);
    }

    /// Whether nothing has happened to the file since an open found it as `version`.
    pub fn is_still(&self, version: ContentVersion) -> bool {
        self.pages_stamp == Some(version.stamp) && self.has_size(version.size)
    }

    /// Whether the file has ever been opened for reading, which proves that the kernel has its inode.
    pub fn may_have_pages(&self) -> bool {
        self.may_have_pages
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(stamp: u64, size: u64) -> ContentVersion {
        ContentVersion { stamp: Stamp(stamp.try_into().unwrap()), size, is_settled: true }
    }

    /// A file of ten bytes that the kernel has looked up and read.
    fn known() -> Cache {
        let mut cache = Cache::new(10);
        assert!(cache.report(version(1, 10).stamp, 10, true, 0));
        cache.open_cached(version(1, 10));
        cache
    }

    #[test]
    fn an_unchanged_file_and_the_sessions_own_writes_need_nothing() {
        let mut cache = known();
        assert_eq!(cache.correction_for_lock(version(1, 10), true, 0), Correction::Nothing);
        assert!(cache.open_cached(version(1, 10)));
        cache.note_own_write(30);
        assert_eq!(cache.correction_for_open(version(2, 30), true, 0), Correction::Nothing);
        assert!(!cache.open_cached(version(2, 30)));
    }

    #[test]
    fn a_size_that_was_only_sent_is_not_taken_for_known() {
        let mut cache = known();
        cache.report(version(2, 20).stamp, 20, true, 0);
        assert_eq!(cache.correction_for_open(version(2, 20), true, 0), Correction::Refresh);
    }

    #[test]
    fn one_change_is_invalidated_once() {
        let mut cache = known();
        cache.note_refresh(version(2, 5), true, false);
        assert_eq!(cache.correction_for_lock(version(2, 5), true, 0), Correction::Nothing);
        assert!(!cache.has_size(5));
        cache.report(version(2, 5).stamp, 5, true, 0);
        cache.confirm_size(version(2, 5));
        assert!(cache.has_size(5));
    }

    #[test]
    fn a_second_change_with_the_same_stamp_is_noticed() {
        let unsettled = ContentVersion { is_settled: false, ..version(2, 10) };
        let mut watched = known();
        let mut unwatched = known();
        watched.note_refresh(unsettled, true, false);
        watched.note_new_content();
        unwatched.note_refresh(unsettled, false, false);
        assert_eq!(watched.correction_for_lock(unsettled, true, 0), Correction::Refresh);
        assert_eq!(unwatched.correction_for_lock(unsettled, false, 0), Correction::Refresh);
    }

    #[test]
    fn pages_are_kept_only_once_the_open_that_drops_them_has_finished() {
        let mut cache = known();
        assert!(!cache.open_cached(version(2, 10)) && !cache.open_cached(version(2, 10)));
        cache.note_pages_dropped(version(2, 10).stamp);
        assert!(cache.open_cached(version(2, 10)));
    }

    #[test]
    fn attributes_are_not_kept_for_a_while_after_the_hosts_change() {
        let mut cache = known();
        cache.make_volatile(5);
        assert!(cache.take_kept_attributes());
        assert!(!cache.report(version(2, 10).stamp, 10, true, 6) && !cache.take_kept_attributes());
        assert!(cache.report(version(2, 10).stamp, 10, true, 5 + VOLATILE_SECONDS));
    }

    #[test]
    fn a_byte_that_may_be_dirty_is_never_overwritten() {
        let mut cache = known();
        assert!(cache.should_raise_size(20, true));
        cache.report(version(2, 20).stamp, 20, true, 0);
        assert!(!cache.should_raise_size(20, true) && cache.should_raise_size(20, false));
    }
}
