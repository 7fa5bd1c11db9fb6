//! The table of nodes, and how they are numbered.
//!
//! A node's id is its file's `st_ino` wherever it can be, because replies to lookups carry one number
//! for both. A file gets a second node, an alias with a made-up id, where the first cannot stand for
//! the name: the host has moved the file or reused its number, or the names are judged differently.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::ArcSwap;

use super::node::{Name, Node};
use crate::backing::ids::NodeId;
use crate::backing::shards::ShardedMap;
use crate::backing::stat::Stat;

/// Ids with this bit are made up.
const ALIAS: u64 = 1 << 63;
/// Other devices' files carry their device's index above this many bits.
const INODE_BITS: u32 = 48;

pub struct Table {
    /// A shard of this is locked before one of `aliases`, and before any lock of a node.
    by_id: ShardedMap<Arc<Node>>,
    /// The aliases of each file, by its number.
    aliases: ShardedMap<Vec<Arc<Node>>>,
    last_alias: AtomicU64,
    has_had_remote: AtomicBool,
    workspace_device: u64,
    other_devices: ArcSwap<Vec<u64>>,
}

impl Table {
    pub fn new(root: Node, workspace_device: u64) -> Self {
        let has_had_remote = root.is_remote.into();
        let by_id = ShardedMap::default();
        by_id.of(root.id.0).insert(root.id.0, Arc::new(root));
        let (aliases, other_devices) = Default::default();
        Self { by_id, aliases, last_alias: 0.into(), has_had_remote, workspace_device, other_devices }
    }

    pub fn get(&self, id: NodeId) -> Option<Arc<Node>> {
        self.by_id.get(id.0)
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn all(&self) -> impl Iterator<Item = Arc<Node>> {
        self.by_id.values()
    }

    /// Whether any node has ever been on a filesystem with a server.
    pub fn has_had_remote(&self) -> bool {
        self.has_had_remote.load(Relaxed)
    }

    pub fn is_on_workspace_device(&self, node: &Node) -> bool {
        node.device == self.workspace_device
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

    /// An id that no node has, or ever will have.
    pub fn unused_id(&self) -> NodeId {
        NodeId(ALIAS | (self.last_alias.fetch_add(1, Relaxed) + 1) << 8)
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

    /// Counts one more lookup of a node, unless it has just been forgotten.
    pub fn count_lookup(&self, node: &Arc<Node>) -> bool {
        let shard = self.by_id.of(node.id.0);
        let is_present = shard.get(&node.id.0).is_some_and(|known| Arc::ptr_eq(known, node));
        node.lookups.fetch_add(is_present.into(), Relaxed);
        is_present
    }

    /// Makes a node with one lookup. Should another thread have just made it, that one counts instead.
    pub fn create(&self, stat: &Stat, is_remote: bool, name: Name) -> Arc<Node> {
        let number = self.number(stat.device, stat.raw.stx_ino);
        if is_remote {
            self.has_had_remote.store(true, Relaxed);
        }
        // The shard of the number stays locked, so that one name never gets two nodes.
        let mut shard = self.by_id.of(number);
        let aliases = self.aliases.get(number).unwrap_or_default();
        let is_same = |node: &&Arc<Node>| node.is(stat) && node.has_name(&name.parent, &name.name);
        let node = if let Some(known) = shard.get(&number).into_iter().chain(&aliases).find(is_same) {
            known.clone()
        } else {
            let is_free = number > NodeId::ROOT.0 && number & ALIAS == 0 && !shard.contains_key(&number);
            // An id that is equal to the number in its low bits belongs to the same shard.
            let id = if is_free { number } else { self.unused_id().0 | number & 0xff };
            let node = Arc::new(Node::new(NodeId(id), stat, is_remote, Some(name)));
            shard.insert(id, node.clone());
            if !is_free {
                self.aliases.of(number).entry(number).or_default().push(node.clone());
            }
            node
        };
        node.lookups.fetch_add(1, Relaxed);
        node
    }

    /// Takes back lookups, and takes the node out if nothing needs it any more. A directory is needed for as
    /// long as it has known entries, since a watch inside can keep a file known without its directory.
    pub fn forget(&self, id: NodeId, lookups: u64) -> Option<Arc<Node>> {
        let mut shard = self.by_id.of(id.0);
        let node = shard.get(&id.0).filter(|_| id != NodeId::ROOT)?;
        let left = node.lookups.load(Relaxed).saturating_sub(lookups);
        node.lookups.store(left, Relaxed);
        if left > 0 || (node.is_dir() && !node.is_removed() && node.directory().has_children()) {
            return None;
        }
        let node = shard.remove(&id.0)?;
        // This is done under the shard's lock, before another node can get the same id.
        for name in node.names() {
            name.parent.directory().remove(&name.name, id);
        }
        if id.0 & ALIAS != 0 {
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
}
