//! Corrects the size and the pages that the kernel has of one file.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;

use super::kernel::Kernel;
use crate::access::Task;
use crate::backing::host::reopen;
use crate::backing::nodes::Node;
use crate::backing::stat::Version;

const POLL: Duration = Duration::from_micros(50);
const RUN: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(2);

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
        self.wait_for_readers();
        let last = version.size - 1;
        match byte_at(file, last) {
            Some(byte) => {
                kernel.store(node.id, last, byte);
                // The byte may have been overwritten since it was read.
                kernel.drop_pages(node.id, last);
            }
            None => node.cache().note_unknown_size(),
        }
    }

    /// Must come between dropping the last page and raising the size. A read that has got hold of the old page
    /// looks at the size only afterwards. It is past that point once its thread sleeps, or has run for a while.
    pub fn wait_for_readers(&self) {
        let start = Instant::now();
        for tid in self.0.take_readers() {
            let mut ran_before = None;
            while Task::read(tid).is_some_and(|task| task.is_runnable()) && start.elapsed() < PATIENCE {
                let ran = Task::time_run(tid);
                if ran > *ran_before.get_or_insert(ran) + RUN {
                    break;
                }
                std::thread::sleep(POLL);
            }
        }
    }
}

impl Drop for Refresh {
    fn drop(&mut self) {
        self.0.cache().end_refresh();
    }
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
