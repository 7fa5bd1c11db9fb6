//! A map that many threads can use without waiting on one lock.

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

/// The number of shards must divide 256, since `nodes/table.rs` relies on keys with the same low byte sharing a shard.
const SHARDS: usize = 64;

/// A map that is split by key into shards, each with a lock of its own. Every request looks up a node or a handle in
/// one, so workers would otherwise queue for its lock.
pub struct ShardedMap<V>([Mutex<FxHashMap<u64, V>>; SHARDS]);

impl<V> Default for ShardedMap<V> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Mutex::default()))
    }
}

impl<V: Clone> ShardedMap<V> {
    /// Locks the shard that `key` belongs in.
    pub fn lock_shard(&self, key: u64) -> MutexGuard<'_, FxHashMap<u64, V>> {
        self.0[key as usize % SHARDS].lock()
    }

    pub fn get(&self, key: u64) -> Option<V> {
        self.lock_shard(key).get(&key).cloned()
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|shard| shard.lock().len()).sum()
    }

    /// All values. Each shard is copied in turn, so no lock is held while the caller has a value.
    pub fn values(&self) -> impl Iterator<Item = V> {
        self.0.iter().flat_map(|shard| shard.lock().values().cloned().collect::<Vec<_>>())
    }
}
