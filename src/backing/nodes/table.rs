//! The table of nodes, and how they are numbered.
//!
//! A file's number is the `st_ino` that it shows inside. A node's id is that number wherever it can be, because replies
//! to lookups carry one number for both. A file gets a second node, an alias with a made-up id, where the first cannot
//! stand for the name: the host has moved the file or reused its number, or the names are judged differently.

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
/// The number of a file on another device than the workspace's has the device's index above this many bits.
const INODE_BITS: u32 = 48;

/// Each node that the kernel knows, by its id.
pub struct Table {
    /// A shard of this is locked before one of `aliases`, and before any lock of a node.
    by_id: ShardedMap<Arc<Node>>,
    /// The aliases of each file, by its number.
    aliases: ShardedMap<Vec<Arc<Node>>>,
    /// Counts the made-up ids.
    last_alias: AtomicU64,
    has_had_remote: AtomicBool,
    workspace_device: u64,
    /// The other devices, in the order in which they were met.
    other_devices: ArcSwap<Vec<u64>>,
}

impl Table {
    pub fn new(root: Node, workspace_device: u64) -> Self {
        let has_had_remote = root.is_remote.into();
        let by_id = ShardedMap::default();
        by_id.lock_shard(root.id.0).insert(root.id.0, Arc::new(root));
        Self {
            by_id,
            aliases: ShardedMap::default(),
            last_alias: 0.into(),
            has_had_remote,
            workspace_device,
            other_devices: ArcSwap::default(),
        }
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
    pub fn inode_number(&self, device: u64, inode: u64) -> u64 {
        if device == self.workspace_device {
            return inode;
        }
        loop {
            let known = self.other_devices.load();
            if let Some(index) = known.iter().position(|&known| known == device) {
                return inode ^ ((index as u64 + 1) << INODE_BITS);
            }
            // If another thread has added a device meanwhile, nothing is stored, and the next turn tries again.
            self.other_devices.compare_and_swap(&known, Arc::new([&known[..], &[device]].concat()));
        }
    }

    /// Makes up an id that no node has, or ever will have. Its low byte is 0, for [`Self::create`] to fill in.
    pub fn unused_id(&self) -> NodeId {
        let count = self.last_alias.fetch_add(1, Relaxed) + 1;
        NodeId(ALIAS | (count << 8))
    }

    /// Every node of the file that `stat` describes.
    pub fn nodes_of_file(&self, stat: &Stat) -> impl Iterator<Item = Arc<Node>> {
        let number = self.inode_number(stat.device, stat.raw.stx_ino);
        let aliases = self.aliases.get(number).unwrap_or_default();
        self.by_id.get(number).into_iter().chain(aliases).filter(|node| node.is(stat))
    }

    /// Whether the kernel may know the node's file by another id as well.
    pub fn is_aliased(&self, node: &Node) -> bool {
        let number = self.inode_number(node.device, node.inode);
        self.aliases.lock_shard(number).contains_key(&number)
    }

    /// Counts one more lookup of a node, and says whether it could. It cannot if the node has just been forgotten.
    pub fn count_lookup(&self, node: &Arc<Node>) -> bool {
        let shard = self.by_id.lock_shard(node.id.0);
        let is_present = shard.get(&node.id.0).is_some_and(|known| Arc::ptr_eq(known, node));
        if is_present {
            node.lookups.fetch_add(1, Relaxed);
        }
        is_present
    }

    /// Makes a node with one lookup. If another thread has just made a node for that file and name, the lookup is
    /// counted there instead.
    pub fn create(&self, stat: &Stat, is_remote: bool, name: Name) -> Arc<Node> {
        let number = self.inode_number(stat.device, stat.raw.stx_ino);
        if is_remote {
            self.has_had_remote.store(true, Relaxed);
        }
        // The shard of the number stays locked, so that one name never gets two nodes.
        let mut shard = self.by_id.lock_shard(number);
        let aliases = self.aliases.get(number).unwrap_or_default();
        let is_same = |node: &&Arc<Node>| node.is(stat) && node.has_name(&name.parent, &name.name);
        let node = if let Some(known) = shard.get(&number).into_iter().chain(&aliases).find(is_same) {
            known.clone()
        } else {
            let is_number_usable = number > NodeId::ROOT.0 && number & ALIAS == 0 && !shard.contains_key(&number);
            // An id that is equal to the number in its low bits belongs to the same shard.
            let id = if is_number_usable { number } else { self.unused_id().0 | (number & 0xff) };
            let node = Arc::new(Node::new(NodeId(id), stat, is_remote, Some(name)));
            shard.insert(id, node.clone());
            if !is_number_usable {
                self.aliases.lock_shard(number).entry(number).or_default().push(node.clone());
            }
            node
        };
        node.lookups.fetch_add(1, Relaxed);
        node
    }

    /// Takes back lookups. If nothing needs the node any more, this removes and gives it. A directory is needed for as
    /// long as it has known entries, since a watch inside can keep a file known without its directory.
    pub fn forget(&self, id: NodeId, lookups: u64) -> Option<Arc<Node>> {
        let mut shard = self.by_id.lock_shard(id.0);
        if id == NodeId::ROOT {
            return None;
        }
        let node = shard.get(&id.0)?;
        let lookups_left = node.lookups.load(Relaxed).saturating_sub(lookups);
        node.lookups.store(lookups_left, Relaxed);
        if lookups_left > 0 || (node.is_dir() && !node.is_removed() && node.directory().has_children()) {
            return None;
        }
        let node = shard.remove(&id.0)?;
        // The names go under the shard's lock, before another node can get the same id.
        for name in node.names() {
            name.parent.directory().remove(&name.name, id);
        }
        if id.0 & ALIAS != 0 {
            let number = self.inode_number(node.device, node.inode);
            let mut aliases = self.aliases.lock_shard(number);
            let of_file = aliases.entry(number).or_default();
            of_file.retain(|alias| alias.id != id);
            if of_file.is_empty() {
                aliases.remove(&number);
            }
        }
        Some(node)
    }
}
