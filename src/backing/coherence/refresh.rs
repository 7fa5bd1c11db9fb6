//! Corrects the size and the pages that the kernel has of one file.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::fs::OFlags;

use super::kernel::Kernel;
use crate::backing::handle::Handle;
use crate::backing::host::reopen;
use crate::backing::nodes::Node;
use crate::backing::reader::{ReadTracker, ReadingThread};
use crate::backing::stat::{ContentVersion, Stat};
use crate::host::Task;
use crate::sys::schedule;

/// How often a thread that is waited for is looked at.
const POLL_INTERVAL: Duration = Duration::from_micros(50);
/// A reading thread that has run for this long has got past its look at the size.
const RUN_TIME_TO_PASS: Duration = Duration::from_millis(10);
/// The longest wait for a thread that is running, or for the reply to a read.
const TIMEOUT: Duration = Duration::from_secs(2);
/// The longest wait for a thread that is itself waiting for the lock of a page.
const LOCKED_PAGE_TIMEOUT: Duration = Duration::from_millis(500);

/// The sole right to refresh one file. Opens and locks of that file wait until it is dropped.
pub struct Refresh(Arc<Node>);

impl Refresh {
    /// Waits for any other refresh of the file to end.
    pub fn begin(node: &Arc<Node>) -> Self {
        while !node.cache().begin_refresh() {
            std::thread::sleep(POLL_INTERVAL);
        }
        Self(node.clone())
    }

    /// Begins a refresh without waiting. Gives `None` if another is under way, or the file is no longer known to be
    /// `version`.
    pub fn begin_if_still(node: &Arc<Node>, version: ContentVersion) -> Option<Self> {
        let mut cache = node.cache();
        if !cache.is_still(version) {
            return None;
        }
        let has_begun = cache.begin_refresh();
        if has_begun { Some(Self(node.clone())) } else { None }
    }

    /// Puts all of a file into the cache, and says whether that is still its content.
    pub fn store_whole(&self, kernel: &dyn Kernel, handle: &Handle, version: ContentVersion) -> bool {
        let mut content = vec![0; version.size as usize];
        if handle.read(0, &mut content) != Ok(content.len()) {
            return false;
        }
        kernel.store(self.0.id, 0, &content);
        let is_same = handle.file().and_then(Stat::of).is_ok_and(|stat| stat.stamp() == version.stamp);
        if !is_same {
            // Storing may have undone a truncation.
            self.0.cache().note_kernel_only_change(version.size);
            kernel.drop_pages(self.0.id, 0);
        }
        is_same
    }

    /// Drops the file's pages and attributes, and raises the kernel's size to that of `version`.
    ///
    /// A mapping and `sendfile` go by the size that the kernel has, without asking for attributes first.
    /// Storing the last byte raises it for certain. The pages go before that, or the zeros behind the old
    /// end of the last page would be taken for content.
    pub fn apply(&self, kernel: &dyn Kernel, file: &OwnedFd, version: ContentVersion, is_watched: bool) {
        let node = &self.0;
        let may_be_mapped = may_be_mapped_for_writing(node);
        let mut cache = node.cache();
        let raises_size = cache.should_raise_size(version.size, may_be_mapped);
        cache.note_refresh(version, is_watched, raises_size);
        drop(cache);
        kernel.drop_pages(node.id, 0);
        if !raises_size {
            return;
        }
        wait_for_readers(node);
        let last = version.size - 1;
        match byte_at(file, last) {
            Some(byte) => {
                kernel.store(node.id, last, &[byte]);
                // The byte may have been overwritten since it was read.
                kernel.drop_pages(node.id, last);
            }
            None => node.cache().note_unknown_size(),
        }
    }
}

impl Drop for Refresh {
    fn drop(&mut self) {
        self.0.cache().end_refresh();
    }
}

/// Waits until each read in progress has looked at the file's size. This must come between dropping the last page and
/// raising the size.
pub fn wait_for_readers(node: &Node) {
    wait_until_past(node, LOCKED_PAGE_TIMEOUT, ReadTracker::forget);
}

/// How far a reading thread has come. A read that has got hold of a page looks at the size only afterwards.
enum ReadProgress {
    /// The thread has run for a while, or sleeps for anything but the lock of a page. So it has looked at the size.
    Past,
    Running,
    AtLockedPage,
}

/// A reading thread that is being waited for.
struct AwaitedThread<'a> {
    tracker: &'a ReadTracker,
    thread: ReadingThread,
    /// For how long the thread had run when it was first found running.
    first_run_time: Option<Duration>,
}

impl AwaitedThread<'_> {
    fn progress(&mut self) -> ReadProgress {
        let tid = self.thread.tid;
        match Task::read(tid) {
            Some(task) if task.is_runnable() => {
                let run_time = Task::cpu_time(tid);
                let first_run_time = *self.first_run_time.get_or_insert(run_time);
                if run_time > first_run_time + RUN_TIME_TO_PASS { ReadProgress::Past } else { ReadProgress::Running }
            }
            Some(task) if task.is_blocked() && Task::may_wait_for_page(tid) => ReadProgress::AtLockedPage,
            _ => ReadProgress::Past,
        }
    }
}

/// Waits for all of a file's reading threads at once, and calls `when_past` for each that looks at the size in time.
fn wait_until_past(node: &Node, locked_page_timeout: Duration, when_past: impl Fn(&ReadTracker, ReadingThread)) {
    let start = Instant::now();
    let trackers = node.read_trackers();
    let mut pending = Vec::new();
    for tracker in &trackers {
        for thread in tracker.threads() {
            pending.push(AwaitedThread { tracker, thread, first_run_time: None });
        }
    }
    loop {
        pending.retain_mut(|awaited| match awaited.progress() {
            ReadProgress::Past => {
                when_past(awaited.tracker, awaited.thread);
                false
            }
            ReadProgress::Running => start.elapsed() < TIMEOUT,
            ReadProgress::AtLockedPage => start.elapsed() < locked_page_timeout,
        });
        if pending.is_empty() {
            return;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Drops the pages from `offset` on and waits for their readers, while a write through the cache waits for its reply.
pub fn clear_way_for_append(kernel: &Arc<dyn Kernel>, node: &Node, offset: u64) {
    // Let pending reads finish, so that any page still locked is the writer's.
    let start = Instant::now();
    for tracker in node.read_trackers() {
        while tracker.waits_for_data() && start.elapsed() < TIMEOUT {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
    // No thread is forgotten yet, since each may get hold of the old page again until that has been dropped.
    wait_until_past(node, Duration::ZERO, |_, _| {});
    let has_dropped_all = drop_pages_unless_locked(kernel, node, offset);
    // A reader that waits for the writer's page cannot go on before the reply.
    let locked_page_timeout = if has_dropped_all { LOCKED_PAGE_TIMEOUT } else { Duration::ZERO };
    wait_until_past(node, locked_page_timeout, ReadTracker::forget);
}

/// Drops the pages from `offset` on, and says whether all were dropped.
///
/// A writer may hold the lock of its last page until it has its reply. So another thread drops the pages, and is waited
/// for only until it blocks. The page that it blocks on is not stale.
fn drop_pages_unless_locked(kernel: &Arc<dyn Kernel>, node: &Node, offset: u64) -> bool {
    let kernel = kernel.clone();
    let id = node.id;
    // The thread sends its id, and the channel disconnects when it has finished.
    let (sender, receiver) = mpsc::channel();
    let _ = schedule::spawn("drop-pages", move || {
        let _ = sender.send(rustix::thread::gettid().as_raw_pid() as u32);
        kernel.drop_pages(id, offset);
    });
    let Ok(tid) = receiver.recv() else { return false };
    let start = Instant::now();
    while receiver.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        let is_at_lock = Task::read(tid).is_some_and(|task| task.is_blocked()) && Task::may_wait_for_page(tid);
        if is_at_lock || start.elapsed() > TIMEOUT {
            return false;
        }
    }
    true
}

/// Whether a process inside may have a shared, writable mapping of the file.
pub fn may_be_mapped_for_writing(node: &Node) -> bool {
    node.has_handle(|handle| handle.writable && !handle.is_direct)
}

fn byte_at(file: &OwnedFd, offset: u64) -> Option<u8> {
    let mut byte = [0];
    let read = match rustix::io::pread(file, &mut byte, offset) {
        // The descriptor is open only for writing.
        Err(rustix::io::Errno::BADF) => {
            rustix::io::pread(reopen(file, OFlags::RDONLY | OFlags::NONBLOCK).ok()?, &mut byte, offset)
        }
        other => other,
    };
    (read == Ok(1)).then_some(byte[0])
}
