//! The table of open files.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::halt::Result;
use super::handle::Handle;
use super::ids::HandleId;
use super::nodes::Node;
use super::sqlite::SqliteRole;

/// Each open handle, by its id.
#[derive(Default)]
pub struct Handles {
    /// No other lock is taken while this is held.
    by_id: Mutex<FxHashMap<HandleId, Arc<Handle>>>,
    last_id: AtomicU64,
}

impl Handles {
    /// Makes a handle, and adds it to this table and to its node.
    pub fn add(&self, node: &Node, file: OwnedFd, flags: OFlags, sqlite: SqliteRole) -> Arc<Handle> {
        let id = HandleId(self.last_id.fetch_add(1, Ordering::Relaxed) + 1);
        let handle = Arc::new(Handle::new(id, node.id, flags, node.is_remote, sqlite));
        handle.set_file(file);
        self.by_id.lock().insert(id, handle.clone());
        node.add_handle(handle.clone());
        handle
    }

    pub fn get(&self, id: HandleId) -> Result<Arc<Handle>> {
        self.by_id.lock().get(&id).cloned().ok_or(Errno::BADF)
    }

    pub fn all(&self) -> impl Iterator<Item = Arc<Handle>> {
        let handles: Vec<_> = self.by_id.lock().values().cloned().collect();
        handles.into_iter()
    }

    pub fn remove(&self, id: HandleId) -> Option<Arc<Handle>> {
        self.by_id.lock().remove(&id)
    }
}
