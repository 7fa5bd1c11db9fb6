//! Keeps a file or a directory from changing between its inspection and its move or save.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam_utils::sync::ShardedLock;
use parking_lot::Mutex;

use crate::backing::Node;

/// How an operation holds its inspection lock.
#[derive(Clone, Copy, PartialEq)]
pub enum LockMode {
    /// The operation adds a name or changes a file.
    Shared,
    /// The operation inspects a directory or a file, and then moves or saves it.
    Exclusive,
}

impl LockMode {
    pub fn exclusive_if(inspects: bool) -> Self {
        if inspects { Self::Exclusive } else { Self::Shared }
    }
}

/// One lock for all local filesystems, and one for each filesystem with a server.
///
/// An inspection lock is first in the lock order: it comes before a draft's lock and before any lock of `backing`.
#[derive(Default)]
pub struct InspectionLocks {
    /// Each write and each new name takes this lock, so it is sharded to keep the workers off one cache line.
    local: Arc<ShardedLock<()>>,
    /// The locks by device. A server may get stuck while its lock is held, which must hold up no other filesystem.
    /// No other lock is taken while the map's is held.
    remote: Mutex<HashMap<u64, Arc<ShardedLock<()>>>>,
    generation: AtomicU64,
}

impl InspectionLocks {
    fn lock_for(&self, node: &Node) -> Arc<ShardedLock<()>> {
        if node.is_remote { self.remote.lock().entry(node.device).or_default().clone() } else { self.local.clone() }
    }

    /// Runs `work` under the lock of the filesystem that `node` is on.
    pub fn with_lock<T>(&self, node: &Node, mode: LockMode, work: impl FnOnce() -> T) -> T {
        let lock = self.lock_for(node);
        match mode {
            LockMode::Shared => {
                let _held = lock.read();
                work()
            }
            LockMode::Exclusive => {
                let _held = lock.write();
                work()
            }
        }
    }

    /// Counts the times that files have come to be inspected. An open cannot hold a lock, so it compares the count
    /// before and after instead.
    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::SeqCst)
    }

    /// Notes that files have come to be inspected.
    pub fn advance_generation(&self) {
        self.generation.fetch_add(1, Ordering::SeqCst);
    }
}
