//! The table of nodes, and how they are numbered.
//!
//! A file's number is the `st_ino` that it shows inside. A node's id is that number wherever it can be, because replies
//! to lookups carry one number for both. A file gets a second node, an alias with a made-up id, where the first cannot
//! stand for the name: the host has moved the file or reused its number, or the names are judged differently.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::node::{Name, Node};
use crate::backing::ids::NodeId;
use crate::backing::stat::Stat;

/// Ids with this bit are made up.
const ALIAS: u64 = 1 << 63;
/// The number of a file on another device than the workspace's has the device's index above this many bits.
const INODE_BITS: u32 = 48;

struct Maps {
    by_id: FxHashMap<u64, Arc<Node>>,
    /// The aliases of each file, by its number.
    aliases: FxHashMap<u64, Vec<Arc<Node>>>,
}

impl Maps {
    /// The node whose id is `number`, and the aliases of that number. They need not all stand for the same file.
    fn with_number(&self, number: u64) -> impl Iterator<Item = &Arc<Node>> {
        self.by_id.get(&number).into_iter().chain(self.aliases.get(&number).into_iter().flatten())
    }
}

/// Each node that the kernel knows, by its id.
pub struct Table {
    /// This is locked before any lock of a node.
    maps: Mutex<Maps>,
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
        let by_id = FxHashMap::from_iter([(root.id.0, Arc::new(root))]);
        Self {
            maps: Mutex::new(Maps { by_id, aliases: FxHashMap::default() }),
            last_alias: 0.into(),
            has_had_remote,
            workspace_device,
            other_devices: ArcSwap::default(),
        }
    }

    pub fn get(&self, id: NodeId) -> Option<Arc<Node>> {
        self.maps.lock().by_id.get(&id.0).cloned()
    }

    pub fn len(&self) -> usize {
        self.maps.lock().by_id.len()
    }

    pub fn all(&self) -> impl Iterator<Item = Arc<Node>> {
        let nodes: Vec<_> = self.maps.lock().by_id.values().cloned().collect();
        nodes.into_iter()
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

    /// Makes up an id that no node has, or ever will have.
    pub fn unused_id(&self) -> NodeId {
        let count = self.last_alias.fetch_add(1, Relaxed) + 1;
        NodeId(ALIAS | count)
    }

    /// Every node of the file that `stat` describes.
    pub fn nodes_of_file(&self, stat: &Stat) -> impl Iterator<Item = Arc<Node>> {
        let number = self.inode_number(stat.device, stat.raw.stx_ino);
        let nodes: Vec<_> = self.maps.lock().with_number(number).cloned().collect();
        nodes.into_iter().filter(|node| node.is(stat))
    }

    /// Whether the kernel may know the node's file by another id as well.
    pub fn is_aliased(&self, node: &Node) -> bool {
        let number = self.inode_number(node.device, node.inode);
        self.maps.lock().aliases.contains_key(&number)
    }

    /// Counts one more lookup of a node, and says whether it could. It cannot if the node has just been forgotten.
    pub fn count_lookup(&self, node: &Arc<Node>) -> bool {
        let maps = self.maps.lock();
        let is_present = maps.by_id.get(&node.id.0).is_some_and(|known| Arc::ptr_eq(known, node));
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
        // The table stays locked, so that one name never gets two nodes.
        let mut maps = self.maps.lock();
        let is_same = |node: &&Arc<Node>| node.is(stat) && node.has_name(&name.parent, &name.name);
        let known = maps.with_number(number).find(is_same).cloned();
        let node = if let Some(known) = known {
            known
        } else {
            let is_number_usable = number > NodeId::ROOT.0 && number & ALIAS == 0 && !maps.by_id.contains_key(&number);
            let id = if is_number_usable { NodeId(number) } else { self.unused_id() };
            let node = Arc::new(Node::new(id, stat, is_remote, Some(name)));
            maps.by_id.insert(id.0, node.clone());
            if !is_number_usable {
                maps.aliases.entry(number).or_default().push(node.clone());
            }
            node
        };
        node.lookups.fetch_add(1, Relaxed);
        node
    }

    /// Takes back lookups. If nothing needs the node any more, this removes and gives it. A directory is needed for as
    /// long as it has known entries, since a watch inside can keep a file known without its directory.
    pub fn forget(&self, id: NodeId, lookups: u64) -> Option<Arc<Node>> {
        let mut maps = self.maps.lock();
        if id == NodeId::ROOT {
            return None;
        }
        let node = maps.by_id.get(&id.0)?;
        let lookups_left = node.lookups.load(Relaxed).saturating_sub(lookups);
        node.lookups.store(lookups_left, Relaxed);
        if lookups_left > 0 || (node.is_dir() && !node.is_removed() && node.directory().has_children()) {
            return None;
        }
        let node = maps.by_id.remove(&id.0)?;
        // The names go under the table's lock, before another node can get the same id.
        for name in node.names() {
            name.parent.directory().remove(&name.name, id);
        }
        if id.0 & ALIAS != 0 {
            let number = self.inode_number(node.device, node.inode);
            let of_file = maps.aliases.entry(number).or_default();
            of_file.retain(|alias| alias.id != id);
            if of_file.is_empty() {
                maps.aliases.remove(&number);
            }
        }
        Some(node)
    }
}
