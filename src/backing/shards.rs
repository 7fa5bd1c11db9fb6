//! A map that many threads can use without waiting on one lock.

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

const SHARDS: usize = 64;

pub struct Shards<V>([Mutex<FxHashMap<u64, V>>; SHARDS]);

impl<V> Default for Shards<V> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Mutex::default()))
    }
}

impl<V: Clone> Shards<V> {
    /// The part of the map that `key` belongs in.
    pub fn of(&self, key: u64) -> MutexGuard<'_, FxHashMap<u64, V>> {
        self.0[key as usize % SHARDS].lock()
    }

    pub fn get(&self, key: u64) -> Option<V> {
        self.of(key).get(&key).cloned()
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|shard| shard.lock().len()).sum()
    }

    /// All values, with no lock held between them.
    pub fn values(&self) -> impl Iterator<Item = V> {
        self.0.iter().flat_map(|shard| shard.lock().values().cloned().collect::<Vec<_>>())
    }
}
