//! What the kernel may have cached of one file, and what must be done before it can be trusted.
//!
//! The kernel discards a reply with attributes if another reply, a write or an invalidation for that file
//! has overtaken it. Sending a size therefore does not prove that the kernel has it, and each needless
//! invalidation can undo another process's refresh. So this type tracks the range of sizes that the kernel
//! may have, and asks for one invalidation for each change.

use crate::backing::stat::{Stamp, Version};

/// For how many seconds after a change by the host a file's attributes are not cached at all.
const VOLATILE_SECONDS: u32 = 60;

/// What makes the kernel's cache agree with the host.
#[derive(Debug, PartialEq, Eq)]
pub enum Need {
    Nothing,
    /// The size is right, and the other attributes must be dropped.
    Attributes,
    /// The pages must be dropped and the size corrected, which can wait for reads in progress.
    Refresh,
}

pub struct Cache {
    /// The kernel's idea of the size lies between these two, also after all replies in flight.
    smallest: u64,
    largest: u64,
    /// The stamp that was last sent, unless the session has changed the file since.
    reported: Option<Stamp>,
    /// The stamp for which the attributes were last dropped, and whether the pages went too.
    dropped: Option<Stamp>,
    dropped_pages: bool,
    /// The stamp that all cached pages belong to, if that is known.
    pages: Option<Stamp>,
    may_have_pages: bool,
    /// The kernel was allowed to keep the attributes for a while.
    may_keep_attributes: bool,
    is_refreshing: bool,
    /// In seconds since the session began.
    volatile_until: u32,
}

impl Cache {
    pub fn new(size: u64) -> Self {
        Self {
            smallest: size,
            largest: size,
            reported: None,
            dropped: None,
            dropped_pages: false,
            pages: None,
            may_have_pages: false,
            may_keep_attributes: false,
            is_refreshing: false,
            volatile_until: 0,
        }
    }

    /// Notes attributes that are about to be sent. Says whether the kernel may keep them, given the wish.
    pub fn report(&mut self, stamp: Stamp, size: u64, wants_kept: bool, now: u32) -> bool {
        self.reported = Some(stamp);
        self.smallest = self.smallest.min(size);
        self.largest = self.largest.max(size);
        let is_kept = wants_kept && !self.is_volatile(now);
        self.may_keep_attributes |= is_kept;
        is_kept
    }

    pub fn is_volatile(&self, now: u32) -> bool {
        now < self.volatile_until
    }

    /// Notes a change made through the mount, after which the kernel asks for attributes again.
    pub fn note_own_change(&mut self) {
        self.reported = None;
    }

    /// Notes a write through the mount, which the kernel adds to its size by itself.
    pub fn note_own_write(&mut self, end: u64) {
        self.note_own_change();
        self.smallest = self.smallest.max(end);
        self.largest = self.largest.max(end);
    }

    pub fn note_own_truncation(&mut self, size: u64) {
        self.note_own_change();
        (self.smallest, self.largest) = (size, size);
    }

    /// Notes a change that the kernel takes for done, and that the host may never get. `end` is the size that it implies.
    pub fn note_private_change(&mut self, end: u64) {
        self.note_own_change();
        self.note_new_content();
        (self.smallest, self.largest) = (0, self.largest.max(end));
    }

    /// Notes that the content has changed, even if the stamp should look the same.
    pub fn note_new_content(&mut self) {
        (self.dropped, self.pages) = (None, None);
    }

    /// Notes that the host has closed the file. A write through its mapping may have changed no timestamp.
    pub fn note_host_close(&mut self, now: u32) {
        self.pages = None;
        // A write that raised an event of its own has been dealt with, and must not be invalidated twice.
        if !self.is_volatile(now) {
            self.dropped = None;
        }
    }

    /// Notes that anything may have changed, because events were lost.
    pub fn note_unknown_change(&mut self) {
        self.dropped = None;
    }

    pub fn was_dropped_for(&self, stamp: Stamp) -> bool {
        self.dropped == Some(stamp)
    }

    pub fn make_volatile(&mut self, now: u32) {
        self.volatile_until = now.saturating_add(VOLATILE_SECONDS);
    }

    /// Says whether the kernel may be keeping attributes. If so, the caller must drop them.
    pub fn take_kept_attributes(&mut self) -> bool {
        std::mem::take(&mut self.may_keep_attributes)
    }

    /// What an open needs. With `is_watched`, each change by the host has been noted here.
    pub fn need_for_open(&self, version: Version, is_watched: bool, now: u32) -> Need {
        let is_as_reported = self.reported.is_none_or(|stamp| stamp == version.stamp);
        if self.dropped == Some(version.stamp) {
            Need::Nothing
        } else if (self.smallest, self.largest) != (version.size, version.size) {
            Need::Refresh
        } else if is_watched && !self.is_volatile(now) && is_as_reported {
            Need::Nothing
        } else {
            Need::Attributes
        }
    }

    /// What a lock needs. Unlike the reply to an open, its reply cannot tell the kernel to drop pages.
    pub fn need_for_lock(&self, version: Version, is_watched: bool, now: u32) -> Need {
        let were_dropped = self.dropped == Some(version.stamp) && self.dropped_pages;
        if !self.may_have_pages || were_dropped || self.pages == Some(version.stamp) {
            self.need_for_open(version, is_watched, now)
        } else {
            Need::Refresh
        }
    }

    pub fn note_attributes_dropped(&mut self, version: Version, is_watched: bool) {
        // Without a watch, a second change within one tick of the clock would go unnoticed.
        self.dropped = (is_watched || version.is_settled).then_some(version.stamp);
        (self.dropped_pages, self.may_keep_attributes) = (false, false);
    }

    /// Takes the one turn at refreshing this file. False if another thread has it.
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
    pub fn note_refresh(&mut self, version: Version, is_watched: bool, raises_size: bool) {
        self.note_attributes_dropped(version, is_watched);
        self.dropped_pages = true;
        self.pages = version.is_settled.then_some(version.stamp);
        self.largest = self.largest.max(version.size);
        self.smallest = if raises_size { version.size } else { self.smallest.min(version.size) };
    }

    /// Notes that the size could not be raised after all.
    pub fn note_unknown_size(&mut self) {
        (self.smallest, self.dropped) = (0, None);
    }

    pub fn smallest_size(&self) -> u64 {
        self.smallest
    }

    pub fn has_size(&self, size: u64) -> bool {
        (self.smallest, self.largest) == (size, size)
    }

    /// Notes that the kernel has looked the file up again since the refresh for `version`.
    pub fn confirm_size(&mut self, version: Version) {
        if self.dropped == Some(version.stamp) && self.reported == Some(version.stamp) {
            (self.smallest, self.largest) = (version.size, version.size);
        }
    }

    /// Notes an open that uses the cache, and says whether the kernel can keep the pages that it has.
    pub fn open_cached(&mut self, version: Version) -> bool {
        if self.pages == Some(version.stamp) {
            self.may_have_pages = true;
            return true;
        }
        let had_pages = std::mem::replace(&mut self.may_have_pages, true);
        self.pages = (!had_pages && version.is_settled).then_some(version.stamp);
        false
    }

    /// Notes that the kernel has finished an open which made it drop the pages from before `stamp`.
    pub fn note_pages_dropped(&mut self, stamp: Stamp) {
        self.pages = Some(stamp);
    }

    /// Whether nothing has happened to the file since an open found it as `version`.
    pub fn is_still(&self, version: Version) -> bool {
        self.pages == Some(version.stamp) && self.has_size(version.size)
    }

    /// Whether the file has ever been opened for reading, which proves that the kernel has its inode.
    pub fn may_have_pages(&self) -> bool {
        self.may_have_pages
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(stamp: u64, size: u64) -> Version {
        Version { stamp: Stamp(stamp.try_into().unwrap()), size, is_settled: true }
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
        assert_eq!(cache.need_for_lock(version(1, 10), true, 0), Need::Nothing);
        assert!(cache.open_cached(version(1, 10)));
        cache.note_own_write(30);
        assert_eq!(cache.need_for_open(version(2, 30), true, 0), Need::Nothing);
        assert!(!cache.open_cached(version(2, 30)));
    }

    #[test]
    fn a_size_that_was_only_sent_is_not_taken_for_known() {
        let mut cache = known();
        cache.report(version(2, 20).stamp, 20, true, 0);
        assert_eq!(cache.need_for_open(version(2, 20), true, 0), Need::Refresh);
    }

    #[test]
    fn one_change_is_invalidated_once() {
        let mut cache = known();
        cache.note_refresh(version(2, 5), true, false);
        assert_eq!(cache.need_for_lock(version(2, 5), true, 0), Need::Nothing);
        assert!(!cache.has_size(5));
        cache.report(version(2, 5).stamp, 5, true, 0);
        cache.confirm_size(version(2, 5));
        assert!(cache.has_size(5));
    }

    #[test]
    fn a_second_change_with_the_same_stamp_is_noticed() {
        let unsettled = Version { is_settled: false, ..version(2, 10) };
        let (mut watched, mut unwatched) = (known(), known());
        watched.note_refresh(unsettled, true, false);
        watched.note_new_content();
        unwatched.note_refresh(unsettled, false, false);
        assert_eq!(watched.need_for_lock(unsettled, true, 0), Need::Refresh);
        assert_eq!(unwatched.need_for_lock(unsettled, false, 0), Need::Refresh);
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
