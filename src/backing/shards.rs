//! State that many threads can use without waiting on one lock.

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

pub const SHARDS: usize = 64;

pub struct Shards<T>([Mutex<T>; SHARDS]);

pub type ShardedMap<V> = Shards<FxHashMap<u64, V>>;

impl<T: Default> Default for Shards<T> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Mutex::default()))
    }
}

impl<T> Shards<T> {
    /// The part that `key` belongs in.
    pub fn of(&self, key: u64) -> MutexGuard<'_, T> {
        self.0[key as usize % SHARDS].lock()
    }

    /// Locks each part in turn.
    pub fn each(&self) -> impl Iterator<Item = MutexGuard<'_, T>> {
        self.0.iter().map(Mutex::lock)
    }
}

impl<V: Clone> ShardedMap<V> {
    pub fn get(&self, key: u64) -> Option<V> {
        self.of(key).get(&key).cloned()
    }

    pub fn len(&self) -> usize {
        self.each().map(|shard| shard.len()).sum()
    }

    /// All values, with no lock held between them.
    pub fn values(&self) -> impl Iterator<Item = V> {
        self.each().flat_map(|shard| shard.values().cloned().collect::<Vec<_>>())
    }
}
