//! Keeps a file or a directory from changing between its inspection and its move.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use crossbeam_utils::sync::ShardedLock;
use parking_lot::Mutex;

use crate::backing::Node;

/// Each lock is shared by whatever adds a name or changes a file. It is exclusive while a directory or a file
/// is inspected and then moved or saved.
/// It is taken before any lock of `backing`.
#[derive(Default)]
pub struct Additions {
    local: Arc<ShardedLock<()>>,
    /// Each filesystem with a server has its own, since it may be stuck with that held.
    remote: Mutex<HashMap<u64, Arc<ShardedLock<()>>>>,
    /// Counts the times that files have come to be inspected. An open cannot hold a lock, and compares this instead.
    pub impositions: AtomicU64,
}

impl Additions {
    fn lock_for(&self, directory: &Node) -> Arc<ShardedLock<()>> {
        match directory.is_remote {
            true => self.remote.lock().entry(directory.device).or_default().clone(),
            false => self.local.clone(),
        }
    }

    pub fn holding<T>(&self, node: &Node, is_exclusive: bool, work: impl FnOnce() -> T) -> T {
        let lock = self.lock_for(node);
        let _held = (is_exclusive.then(|| lock.write()), (!is_exclusive).then(|| lock.read()));
        work()
    }
}
