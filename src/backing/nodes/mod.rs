//! The files that the kernel knows: their numbers, their names, and the way from each to the host.
//!
//! A node holds no descriptor. Each operation resolves the very path that was judged, from the served
//! directory and through no symlink, and then checks that it has reached the node's file.
//!
//! Lock order: `moving`, then a shard of the table, then one lock of one node.

mod cache;
mod directory;
mod node;
mod table;
mod target;
#[cfg(test)]
pub mod tests;

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

pub use cache::{Cache, Need};
pub use directory::{PROBED_NAMES, Watch};
pub use node::{Name, Node};
pub use target::{Child, Target};

use super::halt::Result;
use super::host::{Host, has_moved, reopen};
use super::ids::NodeId;
use super::stat::Stat;
use crate::access::Boundary;
use crate::sys::filesystem::Filesystem;
use table::Table;

/// How many of the directories that processes have entered are held open.
const MOST_ENTERED: usize = 64;

/// Says whether a path is free of all restrictions, and so may share its node with other names of the file.
pub type IsFree<'a> = &'a dyn Fn(&Boundary) -> bool;

/// A directory that the host has moved.
pub struct Move {
    pub node: Arc<Node>,
    pub from: Name,
    pub to: Name,
}

pub struct Nodes {
    pub host: Host,
    pub table: Table,
    /// Held while a directory gets another parent, so that no two such moves make a cycle.
    moving: Mutex<()>,
    /// Descriptors of the directories that were entered last. They tell where the host has moved one.
    /// No other lock is taken while this is held.
    entered: Mutex<VecDeque<(NodeId, Arc<OwnedFd>)>>,
}

impl Nodes {
    /// Files on the workspace's filesystem keep their inode numbers.
    pub fn new(host: Host, workspace: &Boundary) -> Result<Self> {
        let top = host.open(&host.top, OFlags::PATH)?;
        let stat = Stat::of(&top)?;
        let root = Node::new(NodeId::ROOT, &stat, host.filesystem(&top, &stat) == Filesystem::Remote, None);
        let table = Table::new(root, host.identify(workspace)?.device);
        Ok(Self { host, table, moving: Mutex::default(), entered: Mutex::default() })
    }

    pub fn get(&self, id: NodeId) -> Result<Arc<Node>> {
        self.table.get(id).ok_or(Errno::STALE)
    }

    /// The node that the kernel may know under a name.
    pub fn child(&self, parent: &Node, name: &OsStr) -> Option<Arc<Node>> {
        let id = parent.directory().child(name)?;
        self.table.get(id)
    }

    /// The names of the known directories in a directory.
    pub fn subdirectories(&self, parent: &Node) -> Vec<Arc<OsStr>> {
        let mut names = parent.directory().cached_names();
        names.retain(|name| self.child(parent, name).is_some_and(|child| child.is_dir()));
        names
    }

    /// The node that stands for the file `stat` under a name.
    pub fn named(&self, stat: &Stat, parent: &Node, name: &OsStr) -> Option<Arc<Node>> {
        self.table.of_file(stat).find(|node| node.has_name(parent, name))
    }

    pub fn target(&self, node: Arc<Node>) -> Target {
        // Of several names, the host may have removed some.
        while node.has_several_names()
            && let Some(first) = node.name()
            && !self.leads_to(&first, &node)
        {
            node.lose_name(&first);
        }
        Target::new(node, &self.host.top)
    }

    pub fn path(&self, name: &Name) -> Boundary {
        name.path(&self.host.top)
    }

    pub fn leads_to(&self, name: &Name, node: &Node) -> bool {
        match self.host.identify(&self.path(name)) {
            Ok(stat) => node.is(&stat),
            Err(errno) => !has_moved(errno),
        }
    }

    /// Whether the kernel, which keeps a name for at most `span`, may have reached the node through one that now
    /// stands for something else. A request does not say which name was used.
    pub fn may_have_stale_name(&self, node: &Node, span: Duration) -> bool {
        if node.has_several_names() {
            for name in node.names().iter().filter(|name| !self.leads_to(name, node)) {
                node.lose_name(name);
            }
        }
        node.has_lost_name_within(span)
    }

    /// Opens a node's file with `flags`, by the judged path, and makes sure that it is that file.
    pub fn reach(&self, target: &Target, flags: OFlags) -> Result<(OwnedFd, Stat)> {
        let node = &target.node;
        let opened = if !node.is_removed() {
            self.host.open(&target.path, flags)
        } else if let Some(pin) = node.pin() {
            reopen(pin, flags)
        } else if let Some(handle) = node.any_handle() {
            reopen(handle.file()?, flags)
        } else {
            self.host.open(&target.path, flags)
        };
        // A filesystem that the host has just mounted in a local file's place must not hold up a worker.
        let look = if node.is_remote { Stat::of } else { Stat::cached_of };
        let file = opened.map_err(|errno| if has_moved(errno) { Errno::STALE } else { errno })?;
        match look(&file) {
            Ok(stat) if node.is(&stat) => Ok((file, stat)),
            Err(errno) if !has_moved(errno) => Err(errno),
            _ => Err(Errno::STALE),
        }
    }

    /// Runs `action` on a node's file, for calls that may come through a descriptor and so get no second
    /// attempt: a file that is open inside is still reached after the host has taken its name.
    pub fn with_file<T, E: From<Errno>>(
        &self,
        target: &Target,
        action: impl FnOnce(&OwnedFd) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        match target.node.any_handle() {
            Some(handle) => action(handle.file()?),
            None => action(&self.reach(target, OFlags::PATH)?.0),
        }
    }

    /// Finds or makes the node for a name, and counts one lookup of it. Also gives the move, if the node
    /// is a directory that was known under another name.
    pub fn enter(&self, name: Name, stat: &Stat, is_remote: bool, is_free: IsFree) -> (Arc<Node>, Option<Move>) {
        let mut moved = None;
        let known = self.table.of_file(stat).find(|node| {
            if node.is_dir() && !node.has_name(&name.parent, &name.name) {
                moved = self.follow_move(node, stat, name.clone());
                return moved.is_some();
            }
            self.adopt(node, &name, stat, is_free)
        });
        let node = match known {
            Some(node) if self.table.count_lookup(&node) => node,
            _ => self.table.create(stat, is_remote, name.clone()),
        };
        name.parent.directory().insert(name.name.clone(), node.id);
        (node, moved)
    }

    /// Gives `node` the name, if it can stand for it.
    fn adopt(&self, node: &Arc<Node>, name: &Name, stat: &Stat, is_free: IsFree) -> bool {
        // The kernel keeps a link's text, so a new link with an old number needs a new node.
        let is_reborn_link = node.kind == FileType::Symlink && !node.has_birth_of(stat);
        if !node.has_several_names() && node.has_name(&name.parent, &name.name) && !is_reborn_link {
            // The kernel may have forgotten the parent and come to know it anew.
            let has_old_parent = node.name().is_some_and(|known| !Arc::ptr_eq(&known.parent, &name.parent));
            return !has_old_parent || self.rename(node, None, name.clone());
        }
        let mut others = node.names().into_iter().filter(|other| !other.is(&name.parent, &name.name));
        let shares = !node.is_removed()
            && node.has_birth_of(stat)
            && is_free(&self.path(name))
            && others.all(|other| is_free(&self.path(&other)) && self.leads_to(&other, node));
        if shares {
            node.add_name(name.clone());
        } else {
            node.lose_name(name);
        }
        shares
    }

    /// Whether the node has a name that must not share it, as after a rename or a change of policy.
    pub fn is_wrongly_shared(&self, node: &Node, is_free: IsFree) -> bool {
        node.has_several_names() && !node.names().iter().all(|name| is_free(&self.path(name)))
    }

    /// Gives a node a name, in place of `old` if that is given. False if it would put a directory beneath itself.
    pub fn rename(&self, node: &Arc<Node>, old: Option<&Child>, new: Name) -> bool {
        if !node.is_dir() {
            if let Some(old) = old {
                node.drop_name(&old.parent.node, old.name);
            }
            node.add_name(new);
            return true;
        }
        let _moving = self.moving.lock();
        let mut above = [new.parent.clone()].into_iter().chain(new.parent.ancestors());
        let is_possible = node.id != NodeId::ROOT && !above.any(|ancestor| Arc::ptr_eq(&ancestor, node));
        if is_possible {
            node.add_name(new);
        }
        is_possible
    }

    /// Gives a directory its new name if the host has moved it, and not mounted it in both places.
    pub fn follow_move(&self, node: &Arc<Node>, stat: &Stat, to: Name) -> Option<Move> {
        let from = node.names().into_iter().next()?;
        let has_moved = node.has_birth_of(stat) && !self.leads_to(&from, node) && self.rename(node, None, to.clone());
        has_moved.then(|| Move { node: node.clone(), from, to })
    }

    /// Holds on to a directory that a process is about to make its working directory. Other filesystems
    /// than the workspace's are left out, since the descriptor would keep the host from unmounting them.
    pub fn note_entered(&self, node: &Node, file: &OwnedFd) {
        let Some(file) = self.table.is_on_workspace_device(node).then(|| reopen(file, OFlags::PATH)) else { return };
        let mut entered = self.entered.lock();
        entered.retain(|(id, _)| *id != node.id);
        entered.truncate(MOST_ENTERED - 1);
        if let Ok(file) = file {
            entered.push_front((node.id, Arc::new(file)));
        }
    }

    /// Finds out where the host has moved a directory, or one above or beneath it, and gives the nodes their
    /// new names. That takes a descriptor, so it works for the directories that are entered or open.
    pub fn relocate(&self, node: &Arc<Node>) -> Vec<Move> {
        let mut held: Vec<(Arc<Node>, Option<Boundary>)> = Vec::new();
        let entered = self.entered.lock().clone();
        for (id, file) in entered {
            let is_related = |other: &Arc<Node>| {
                let is_above = |a: &Node, b: &Node| b.ancestors().any(|above| above.id == a.id);
                other.id == node.id || is_above(other, node) || is_above(node, other)
            };
            if let Some(other) = self.table.get(id).filter(is_related) {
                held.push((other, self.host.path_of(&file)));
            }
        }
        for directory in [node.clone()].into_iter().chain(node.ancestors()).filter(|node| node.is_dir()) {
            if let Some(handle) = directory.any_handle() {
                held.push((directory, handle.file().ok().and_then(|file| self.host.path_of(file))));
            }
        }
        let mut moves = Vec::new();
        for (directory, path) in held {
            if let Some(path) = path.filter(|path| *path != directory.path(&self.host.top)) {
                self.enter_path(&path, &mut moves);
            }
        }
        moves
    }

    /// Enters each directory on the way to `path`, which gives those that have moved their new names.
    fn enter_path(&self, path: &Boundary, moves: &mut Vec<Move>) {
        let (Ok(names), Ok(mut parent)) = (path.strip_prefix(&self.host.top), self.get(NodeId::ROOT)) else { return };
        let mut counted = Vec::new();
        for name in names {
            let name = Name::new(&parent, name);
            let Ok(file) = self.host.open(&self.path(&name), OFlags::PATH | OFlags::DIRECTORY) else { break };
            let Ok(stat) = Stat::cached_of(&file) else { break };
            let is_remote = self.host.filesystem(&file, &stat) == Filesystem::Remote;
            let (node, moved) = self.enter(name, &stat, is_remote, &|_| false);
            moves.extend(moved);
            counted.push(node.id);
            parent = node;
        }
        // The kernel has made none of these lookups.
        for id in counted.into_iter().rev() {
            self.table.forget(id, 1);
        }
    }

    /// Takes back lookups. Gives the nodes that this has freed: the node itself, and directories above it.
    pub fn forget(&self, id: NodeId, lookups: u64) -> Vec<Arc<Node>> {
        let mut freed = Vec::from_iter(self.table.forget(id, lookups));
        while let Some(name) = freed.last().and_then(|node| node.name())
            && let Some(parent) = self.table.forget(name.parent.id, 0)
        {
            freed.push(parent);
        }
        for directory in freed.iter().filter(|node| node.is_dir()) {
            self.entered.lock().retain(|(id, _)| *id != directory.id);
        }
        freed
    }
}
