//! Keeps a file from being slipped into a directory between its inspection and its move.

use std::collections::HashMap;
use std::sync::Arc;

use crossbeam_utils::sync::ShardedLock;
use parking_lot::Mutex;

use crate::backing::Node;

/// Each lock is shared by whatever adds a name, and exclusive while a directory is inspected and then moved.
/// It is taken before any lock of `backing`.
#[derive(Default)]
pub struct Additions {
    local: Arc<ShardedLock<()>>,
    /// Each filesystem with a server has its own, since it may be stuck with that held.
    remote: Mutex<HashMap<u64, Arc<ShardedLock<()>>>>,
}

impl Additions {
    pub fn lock_for(&self, directory: &Node) -> Arc<ShardedLock<()>> {
        match directory.is_remote {
            true => self.remote.lock().entry(directory.device).or_default().clone(),
            false => self.local.clone(),
        }
    }
}
