//! The files that the kernel knows: their numbers, their names, and the way from each to the host.
//!
//! A node holds no descriptor. Each operation resolves the very path that was judged, from the served
//! directory and through no symlink, and then checks that it has reached the node's file.
//!
//! Lock order: `moving`, then the table, then one lock of one node.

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

pub use cache::{Cache, Correction};
pub use directory::{PROBED_NAMES, Watch};
pub use node::{Name, Node};
pub use target::{Child, Target};

use super::halt::Result;
use super::host::{HostTree, has_moved, reopen, stale_if_moved};
use super::ids::NodeId;
use super::stat::Stat;
use crate::access::RealPath;
use crate::sys::filesystem::Filesystem;
use table::Table;

/// How many working directories are held open.
const MAX_WORKING_DIRECTORIES: usize = 64;

/// Says whether a path is free of all restrictions, and so may share its node with other names of the file.
pub type IsFree<'a> = &'a dyn Fn(&RealPath) -> bool;

/// A directory that the host has moved.
pub struct DirectoryMove {
    pub node: Arc<Node>,
    pub from: Name,
    pub to: Name,
}

/// A directory that a process has entered, held open so that it can be found after the host has moved it.
#[derive(Clone)]
struct WorkingDirectory {
    id: NodeId,
    file: Arc<OwnedFd>,
}

/// The table of nodes, together with the host's files that they stand for.
pub struct Nodes {
    pub host: HostTree,
    pub table: Table,
    /// Held while a directory gets another parent, so that no two such moves make a cycle. It is locked before any
    /// other lock of this module.
    moving: Mutex<()>,
    /// The directories that were entered last, with the most recent first. No other lock is taken while this is held.
    working_directories: Mutex<VecDeque<WorkingDirectory>>,
}

impl Nodes {
    /// Makes a table with only the root. Files on the filesystem of `workspace` will keep their inode numbers.
    pub fn new(host: HostTree, workspace: &RealPath) -> Result<Self> {
        let top = host.open(&host.top, OFlags::PATH)?;
        let stat = Stat::of(&top)?;
        let root = Node::new(NodeId::ROOT, &stat, host.filesystem(&top, &stat) == Filesystem::Remote, None);
        let table = Table::new(root, host.cached_stat(workspace)?.device);
        Ok(Self { host, table, moving: Mutex::default(), working_directories: Mutex::default() })
    }

    /// Gives a node, or fails with `ESTALE` if it is unknown.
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
    pub fn find_by_name(&self, stat: &Stat, parent: &Node, name: &OsStr) -> Option<Arc<Node>> {
        self.table.nodes_of_file(stat).find(|node| node.has_name(parent, name))
    }

    /// Gives a node with the path by which it is judged.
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

    pub fn path(&self, name: &Name) -> RealPath {
        name.path(&self.host.top)
    }

    /// Whether `name` still leads to the node's file on the host. An error that shows no move, such as `EACCES`, counts
    /// as yes.
    pub fn leads_to(&self, name: &Name, node: &Node) -> bool {
        match self.host.cached_stat(&self.path(name)) {
            Ok(stat) => node.is(&stat),
            Err(errno) => !has_moved(errno),
        }
    }

    /// Whether the kernel may have reached the node through a name that now stands for something else. A request does
    /// not say which name was used. `entry_timeout` is the longest that the kernel keeps a name.
    pub fn may_have_stale_name(&self, node: &Node, entry_timeout: Duration) -> bool {
        if node.has_several_names() {
            for name in &node.names() {
                if !self.leads_to(name, node) {
                    node.lose_name(name);
                }
            }
        }
        node.has_lost_name_within(entry_timeout)
    }

    /// Opens a node's file with `flags`, by the judged path, and makes sure that it is that file. The call fails with
    /// `ESTALE` if the path leads elsewhere by now. A removed file is opened through a descriptor, if there is one.
    pub fn open_verified(&self, target: &Target, flags: OFlags) -> Result<(OwnedFd, Stat)> {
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
        let file = opened.map_err(stale_if_moved)?;
        // A filesystem that the host has just mounted in a local file's place must not hold up a worker.
        let stat = if node.is_remote { Stat::of(&file) } else { Stat::cached_of(&file) };
        let stat = stat.map_err(stale_if_moved)?;
        if node.is(&stat) { Ok((file, stat)) } else { Err(Errno::STALE) }
    }

    /// Opens a node's file with `O_PATH`, by the path that it has now, for the guard's own use.
    pub(super) fn open_by_present_path(&self, node: &Arc<Node>) -> Result<OwnedFd> {
        let (file, _) = self.open_verified(&self.target(node.clone()), OFlags::PATH)?;
        Ok(file)
    }

    /// Runs `action` on a node's file, through an open handle if there is one. This is for calls that may come through
    /// a descriptor and so get no second attempt: a file that is open inside is still reached after the host has taken
    /// its name.
    pub fn with_file<T, E: From<Errno>>(
        &self,
        target: &Target,
        action: impl FnOnce(&OwnedFd) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        match target.node.any_handle() {
            Some(handle) => action(handle.file()?),
            None => {
                let (file, _) = self.open_verified(target, OFlags::PATH)?;
                action(&file)
            }
        }
    }

    /// Finds or makes the node for a name, and counts one lookup of it. Also gives the move, if the node
    /// is a directory that was known under another name.
    pub fn record_lookup(
        &self,
        name: Name,
        stat: &Stat,
        is_remote: bool,
        is_free: IsFree,
    ) -> (Arc<Node>, Option<DirectoryMove>) {
        let mut known = None;
        let mut moved = None;
        for node in self.table.nodes_of_file(stat) {
            let has_taken_name = if node.is_dir() && !node.has_name(&name.parent, &name.name) {
                moved = self.follow_move(&node, stat, name.clone());
                moved.is_some()
            } else {
                self.try_give_name(&node, &name, stat, is_free)
            };
            if has_taken_name {
                known = Some(node);
                break;
            }
        }
        let node = if let Some(node) = known
            && self.table.count_lookup(&node)
        {
            node
        } else {
            self.table.create(stat, is_remote, name.clone())
        };
        name.parent.directory().insert(name.name.clone(), node.id);
        (node, moved)
    }

    /// Gives `node` the name if it can stand for it, and says whether it does. Otherwise the node loses the name,
    /// should it have it. Several names share a node only if all are free of restrictions.
    fn try_give_name(&self, node: &Arc<Node>, name: &Name, stat: &Stat, is_free: IsFree) -> bool {
        // The kernel keeps a link's text, so a new link with an old number needs a new node.
        let is_new_link = node.kind == FileType::Symlink && !node.has_birth_of(stat);
        if !node.has_several_names() && node.has_name(&name.parent, &name.name) && !is_new_link {
            // The kernel may have forgotten the parent and come to know it anew.
            let has_old_parent = node.name().is_some_and(|known| !Arc::ptr_eq(&known.parent, &name.parent));
            if has_old_parent {
                return self.rename(node, None, name.clone());
            }
            return true;
        }
        let mut others = node.names().into_iter().filter(|other| !other.is(&name.parent, &name.name));
        let can_share = !node.is_removed()
            && node.has_birth_of(stat)
            && is_free(&self.path(name))
            && others.all(|other| is_free(&self.path(&other)) && self.leads_to(&other, node));
        if can_share {
            node.add_name(name.clone());
        } else {
            node.lose_name(name);
        }
        can_share
    }

    /// Whether the node has a name that must not share it, as after a rename or a change of policy.
    pub fn is_wrongly_shared(&self, node: &Node, is_free: IsFree) -> bool {
        node.has_several_names() && !node.names().iter().all(|name| is_free(&self.path(name)))
    }

    /// Gives a node a name, in place of `old` if that is given, and says whether it has. It refuses to move the root,
    /// or to put a directory beneath itself.
    pub fn rename(&self, node: &Arc<Node>, old: Option<&Child>, new: Name) -> bool {
        if !node.is_dir() {
            if let Some(old) = old {
                node.drop_name(&old.parent.node, old.name);
            }
            node.add_name(new);
            return true;
        }
        let _moving = self.moving.lock();
        let is_possible =
            node.id != NodeId::ROOT && !new.parent.self_and_ancestors().any(|above| Arc::ptr_eq(&above, node));
        if is_possible {
            node.add_name(new);
        }
        is_possible
    }

    /// Gives a directory its new name if the host has moved it, and not mounted it in both places.
    pub fn follow_move(&self, node: &Arc<Node>, stat: &Stat, to: Name) -> Option<DirectoryMove> {
        let from = node.names().into_iter().next()?;
        if !node.has_birth_of(stat) || self.leads_to(&from, node) {
            return None;
        }
        let is_renamed = self.rename(node, None, to.clone());
        is_renamed.then(|| DirectoryMove { node: node.clone(), from, to })
    }

    /// Holds on to a directory that a process is about to make its working directory. Other filesystems
    /// than the workspace's are left out, since the descriptor would keep the host from unmounting them.
    pub fn note_working_directory(&self, node: &Node, file: &OwnedFd) {
        if !self.table.is_on_workspace_device(node) {
            return;
        }
        let reopened = reopen(file, OFlags::PATH);
        let mut held = self.working_directories.lock();
        held.retain(|directory| directory.id != node.id);
        held.truncate(MAX_WORKING_DIRECTORIES - 1);
        if let Ok(file) = reopened {
            held.push_front(WorkingDirectory { id: node.id, file: Arc::new(file) });
        }
    }

    /// Finds out where the host has moved a directory, or one above or beneath it, and gives the nodes their new names.
    /// That takes a descriptor, so it works only for directories that are open or that a process has entered.
    pub fn relocate(&self, node: &Arc<Node>) -> Vec<DirectoryMove> {
        let mut moves = Vec::new();
        for (directory, path) in self.host_paths_around(node) {
            if path != directory.path(&self.host.top) {
                self.follow_moves_along(&path, &mut moves);
            }
        }
        moves
    }

    /// The directories at, above and beneath `node` of which a descriptor is held, each with its present path on the
    /// host.
    fn host_paths_around(&self, node: &Arc<Node>) -> Vec<(Arc<Node>, RealPath)> {
        let mut found = Vec::new();
        let working_directories = self.working_directories.lock().clone();
        for WorkingDirectory { id, file } in working_directories {
            let Some(directory) = self.table.get(id) else { continue };
            let is_related = id == node.id || node.is_beneath(id) || directory.is_beneath(node.id);
            if is_related && let Some(path) = self.host.path_of(&file) {
                found.push((directory, path));
            }
        }
        for directory in node.self_and_ancestors().filter(|node| node.is_dir()) {
            if let Some(handle) = directory.any_handle()
                && let Ok(file) = handle.file()
                && let Some(path) = self.host.path_of(file)
            {
                found.push((directory, path));
            }
        }
        found
    }

    /// Looks up each directory on the way to `path`, which gives those that have moved their new names. The moves are
    /// added to `moves`.
    fn follow_moves_along(&self, path: &RealPath, moves: &mut Vec<DirectoryMove>) {
        let Ok(names) = path.strip_prefix(&self.host.top) else { return };
        let Ok(mut parent) = self.get(NodeId::ROOT) else { return };
        let mut counted = Vec::new();
        for name in names {
            let name = Name::new(&parent, name);
            let Ok(file) = self.host.open(&self.path(&name), OFlags::PATH | OFlags::DIRECTORY) else { break };
            let Ok(stat) = Stat::cached_of(&file) else { break };
            let is_remote = self.host.filesystem(&file, &stat) == Filesystem::Remote;
            let (node, moved) = self.record_lookup(name, &stat, is_remote, &|_| false);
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
            self.working_directories.lock().retain(|held| held.id != directory.id);
        }
        freed
    }
}
