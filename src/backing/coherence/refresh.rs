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
use crate::backing::reader::{Reader, Sighting};
use crate::backing::stat::{Stat, Version};
use crate::host::Task;
use crate::sys::schedule;

const POLL: Duration = Duration::from_micros(50);
const RUN: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(2);
const PAGE_PATIENCE: Duration = Duration::from_millis(500);

/// The sole right to refresh one file. Opens and locks of that file wait until it is dropped.
pub struct Refresh(Arc<Node>);

impl Refresh {
    /// Waits for any other refresh of the file to end.
    pub fn begin(node: &Arc<Node>) -> Self {
        while !node.cache().begin_refresh() {
            std::thread::sleep(POLL);
        }
        Self(node.clone())
    }

    /// Gives up at once if another refresh is under way, or the file is no longer known to be `version`.
    pub fn begin_if_still(node: &Arc<Node>, version: Version) -> Option<Self> {
        let mut cache = node.cache();
        (cache.is_still(version) && cache.begin_refresh()).then(|| Self(node.clone()))
    }

    /// Puts all of a file into the cache, and says whether that is still its content.
    pub fn store_whole(&self, kernel: &dyn Kernel, handle: &Handle, version: Version) -> bool {
        let mut content = vec![0; version.size as usize];
        if handle.read(0, &mut content) != Ok(content.len()) {
            return false;
        }
        kernel.store(self.0.id, 0, &content);
        let is_same = handle.file().and_then(Stat::of).is_ok_and(|stat| stat.stamp() == version.stamp);
        if !is_same {
            // Storing may have undone a truncation.
            self.0.cache().note_private_change(version.size);
            kernel.drop_pages(self.0.id, 0);
        }
        is_same
    }

    /// Drops the file's pages and attributes, and raises the kernel's size to that of `version`.
    ///
    /// A mapping and `sendfile` go by the size that the kernel has, without asking for attributes first.
    /// Storing the last byte raises it for certain. The pages go before that, or the zeros behind the old
    /// end of the last page would be taken for content.
    pub fn apply(&self, kernel: &dyn Kernel, file: &OwnedFd, version: Version, is_watched: bool) {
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

/// Must come between dropping the last page and raising the size.
pub fn wait_for_readers(node: &Node) {
    wait_until_past(node, PAGE_PATIENCE, Reader::forget);
}

/// How far a thread has come. A read that has got hold of a page looks at the size only afterwards.
enum Progress {
    /// It has run for a while, or sleeps for anything but the lock of a page. So it is past that point.
    Past,
    Running,
    AtLockedPage,
}

fn progress(tid: u32, ran_before: &mut Option<Duration>) -> Progress {
    match Task::read(tid) {
        Some(task) if task.is_runnable() => {
            let ran = Task::time_run(tid);
            if ran > *ran_before.get_or_insert(ran) + RUN { Progress::Past } else { Progress::Running }
        }
        Some(task) if task.is_blocked() && Task::may_wait_for_page(tid) => Progress::AtLockedPage,
        _ => Progress::Past,
    }
}

/// Waits for all of a file's reading threads at once, and calls `when_past` for each that gets there in time.
fn wait_until_past(node: &Node, patience_for_page: Duration, when_past: impl Fn(&Reader, Sighting)) {
    let (start, readers, mut pending) = (Instant::now(), node.readers(), Vec::new());
    for reader in &readers {
        pending.extend(reader.threads().into_iter().map(|seen| (reader, seen, None)));
    }
    loop {
        pending.retain_mut(|(reader, seen, ran_before)| match progress(seen.tid, ran_before) {
            Progress::Past => {
                when_past(reader, *seen);
                false
            }
            Progress::Running => start.elapsed() < PATIENCE,
            Progress::AtLockedPage => start.elapsed() < patience_for_page,
        });
        if pending.is_empty() {
            return;
        }
        std::thread::sleep(POLL);
    }
}

/// Drops the pages from `offset` on and waits for their readers, while a write through the cache waits for its reply.
pub fn clear_way_for_append(kernel: &Arc<dyn Kernel>, node: &Node, offset: u64) {
    // Let pending reads finish, so that any page still locked is the writer's.
    let start = Instant::now();
    for reader in node.readers() {
        while reader.waits_for_data() && start.elapsed() < PATIENCE {
            std::thread::sleep(POLL);
        }
    }
    // No thread is forgotten yet, since each may get hold of the old page again until that has been dropped.
    wait_until_past(node, Duration::ZERO, |_, _| {});
    let patience_for_page = if drop_pages_unless_locked(kernel, node, offset) { PAGE_PATIENCE } else { Duration::ZERO };
    wait_until_past(node, patience_for_page, Reader::forget);
}

/// A writer may hold the lock of its last page until it has its reply. So another thread drops the pages, and is
/// waited for only until it blocks. The page that it blocks on is not stale. Says whether all were dropped.
fn drop_pages_unless_locked(kernel: &Arc<dyn Kernel>, node: &Node, offset: u64) -> bool {
    let (kernel, id, (sender, progress)) = (kernel.clone(), node.id, mpsc::channel());
    let _ = schedule::spawn("drop-pages", move || {
        let _ = sender.send(rustix::thread::gettid().as_raw_pid() as u32);
        kernel.drop_pages(id, offset);
    });
    let Ok(tid) = progress.recv() else { return false };
    let start = Instant::now();
    while progress.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
        let is_at_lock = Task::read(tid).is_some_and(|task| task.is_blocked()) && Task::may_wait_for_page(tid);
        if is_at_lock || start.elapsed() > PATIENCE {
            return false;
        }
    }
    true
}

pub fn may_be_mapped_for_writing(node: &Node) -> bool {
    node.has_handle(|handle| handle.writable && !handle.is_direct)
}

fn byte_at(file: &OwnedFd, offset: u64) -> Option<u8> {
    let mut byte = [0];
    let read = match rustix::io::pread(file, &mut byte, offset) {
        Err(rustix::io::Errno::BADF) => {
            rustix::io::pread(reopen(file, OFlags::RDONLY | OFlags::NONBLOCK).ok()?, &mut byte, offset)
        }
        other => other,
    };
    (read == Ok(1)).then_some(byte[0])
}
