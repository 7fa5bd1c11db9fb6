//! The table of nodes, and how they are numbered.
//!
//! A node's id is its file's `st_ino` wherever it can be, because replies to lookups carry one number
//! for both. A file gets a second node, an alias with a made-up id, where the first cannot stand for
//! the name: the host has moved the file or reused its number, or the names are judged differently.

use std::ffi::OsStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rustix::io::Errno;

use super::node::{Name, Node};
use super::shards::ShardedMap;
use super::{Result, Stat};

pub const ROOT: u64 = 1;
/// Ids with this bit are made up.
const ALIAS: u64 = 1 << 63;
/// Other devices' files carry their device's index above this many bits.
const INODE_BITS: u32 = 48;

pub struct Nodes {
    by_id: ShardedMap<Arc<Node>>,
    /// The aliases of each file, by its number.
    aliases: ShardedMap<Vec<Arc<Node>>>,
    last_alias: AtomicU64,
    workspace_device: u64,
    other_devices: ArcSwap<Vec<u64>>,
    /// Held while a directory gets another parent, so that no two such moves make a cycle.
    moving: Mutex<()>,
}

impl Nodes {
    pub fn new(root: &Stat, workspace_device: u64) -> Self {
        let by_id = ShardedMap::default();
        by_id.of(ROOT).insert(ROOT, Arc::new(Node::new(ROOT, root, None)));
        Self {
            by_id,
            aliases: ShardedMap::default(),
            last_alias: 0.into(),
            workspace_device,
            other_devices: ArcSwap::default(),
            moving: Mutex::default(),
        }
    }

    pub fn get(&self, id: u64) -> Result<Arc<Node>> {
        self.by_id.get(id).ok_or(Errno::STALE)
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn all(&self) -> impl Iterator<Item = Arc<Node>> {
        self.by_id.values()
    }

    /// The `st_ino` that a file shows inside.
    pub fn number(&self, device: u64, inode: u64) -> u64 {
        if device == self.workspace_device {
            return inode;
        }
        loop {
            let known = self.other_devices.load();
            match known.iter().position(|&known| known == device) {
                Some(index) => return inode ^ (index as u64 + 1) << INODE_BITS,
                None => drop(self.other_devices.compare_and_swap(&known, Arc::new([&known[..], &[device]].concat()))),
            }
        }
    }

    pub fn unused_id(&self) -> u64 {
        ALIAS | (self.last_alias.fetch_add(1, Ordering::Relaxed) + 1) << 8
    }

    /// Every node of the file that `stat` describes.
    pub fn of_file(&self, stat: &Stat) -> impl Iterator<Item = Arc<Node>> {
        let number = self.number(stat.device, stat.raw.stx_ino);
        let aliases = self.aliases.get(number).unwrap_or_default();
        self.by_id.get(number).into_iter().chain(aliases).filter(|node| node.is(stat))
    }

    /// Whether the kernel may know the node's file by another id as well.
    pub fn is_aliased(&self, node: &Node) -> bool {
        let number = self.number(node.device, node.inode);
        self.aliases.of(number).contains_key(&number)
    }

    pub fn named(&self, stat: &Stat, parent: &Node, name: &OsStr) -> Option<Arc<Node>> {
        self.of_file(stat).find(|node| node.state.lock().has_name(parent, name))
    }

    /// Counts one more lookup of a node, unless it has just been forgotten.
    pub fn count(&self, node: &Arc<Node>) -> bool {
        let shard = self.by_id.of(node.id);
        let present = shard.get(&node.id).is_some_and(|known| Arc::ptr_eq(known, node));
        node.state.lock().lookups += u64::from(present);
        present
    }

    /// Makes a node with one lookup. Should another thread have just made it, that one counts instead.
    pub fn create(&self, stat: &Stat, name: Name) -> Arc<Node> {
        let number = self.number(stat.device, stat.raw.stx_ino);
        let new = |id, name| {
            let mut node = Node::new(id, stat, Some(name));
            node.state.get_mut().lookups = 1;
            Arc::new(node)
        };
        let is_same = |node: &&Arc<Node>| node.is(stat) && node.state.lock().has_name(&name.parent, &name.name);
        // The shard of the number stays locked, so that one name never gets two nodes.
        let mut shard = self.by_id.of(number);
        let aliases = self.aliases.get(number).unwrap_or_default();
        if let Some(known) = shard.get(&number).into_iter().chain(&aliases).find(is_same).cloned() {
            drop(shard);
            return if self.count(&known) {
                known
            } else {
                std::thread::yield_now();
                self.create(stat, name)
            };
        }
        if number > ROOT && number & ALIAS == 0 && !shard.contains_key(&number) {
            return shard.entry(number).or_insert(new(number, name)).clone();
        }
        // An id that is equal to the number in its low bits belongs to the same shard.
        let id = self.unused_id() | number & 0xff;
        let alias = shard.entry(id).or_insert(new(id, name)).clone();
        self.aliases.of(number).entry(number).or_default().push(alias.clone());
        alias
    }

    /// Takes back lookups, and gives the node if those were its last.
    pub fn forget(&self, id: u64, lookups: u64) -> Option<Arc<Node>> {
        let mut shard = self.by_id.of(id);
        let mut state = shard.get(&id).filter(|_| id != ROOT)?.state.lock();
        state.lookups = state.lookups.saturating_sub(lookups);
        let last = state.lookups == 0;
        drop(state);
        let node = last.then(|| shard.remove(&id))??;
        if id & ALIAS != 0 {
            let number = self.number(node.device, node.inode);
            let mut aliases = self.aliases.of(number);
            let left = aliases.entry(number).or_default();
            left.retain(|alias| alias.id != id);
            if left.is_empty() {
                aliases.remove(&number);
            }
        }
        Some(node)
    }

    /// Gives a directory a new name, unless that would put it beneath itself.
    pub fn move_directory(&self, node: &Arc<Node>, name: Name) -> bool {
        let _moving = self.moving.lock();
        let mut above = std::iter::successors(Some(name.parent.clone()), |node| {
            Some(node.state.lock().name.as_ref()?.parent.clone())
        });
        let possible = node.id != ROOT && !above.any(|ancestor| Arc::ptr_eq(&ancestor, node));
        if possible {
            node.state.lock().rename(name);
        }
        possible
    }
}
