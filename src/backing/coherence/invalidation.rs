//! Turns the host's changes into what the kernel must drop, and into what the watchers inside are told.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::sync::Arc;

use rustix::fs::FileType;

use super::kernel::Kernel;
use super::listings::Listings;
use super::notifier::{Notification, Notifier, Priority};
use super::replay::{ChangeKind, HostChange, Replayer, changes_for_arrival};
use super::watcher::{HostEvent, HostWatcher, NameEvents};
use crate::backing::ids::NodeId;
use crate::backing::nodes::{DirectoryMove, Name, Node, Nodes, Watch};
use crate::backing::stat::Stat;
use crate::helper::replay::FileEdits;

/// What is to be dropped a second time, a moment later. A lookup that was under way the first time can
/// bring back what was dropped, because the kernel ignores a notification about a thing that it does not have yet.
pub enum Repeat {
    Name(Name),
    Attributes(NodeId),
    /// Another reader may have stored the entries again before the kernel took the listing for complete.
    Listing(NodeId),
}

/// How a name is taken out of the kernel's cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NameRemoval {
    /// The kernel keeps its entry, and looks the name up again on its next use.
    Expire,
    /// The entry goes outright. That frees its node, but detaches the mounts beneath it.
    Drop,
}

/// The names that the watchers inside were last told had gone, each with whether it was a directory's.
#[derive(Default)]
struct GoneNames(HashMap<(NodeId, Arc<OsStr>), (Name, bool)>);

impl GoneNames {
    /// Notes a change that the watchers are about to be told of.
    fn note(&mut self, change: &HostChange) {
        let key = |name: &Name| (name.parent.id, name.name.clone());
        match &change.kind {
            ChangeKind::Edit(_) => {}
            ChangeKind::Create => {
                self.0.remove(&key(&change.name));
            }
            ChangeKind::Remove => {
                self.0.insert(key(&change.name), (change.name.clone(), change.is_dir));
            }
            ChangeKind::Rename { to, .. } => {
                self.0.remove(&key(to));
                self.0.insert(key(&change.name), (change.name.clone(), change.is_dir));
            }
        }
    }
}

/// What the events for a name say about the file under it.
#[derive(Clone, Copy)]
struct FileChange {
    has_new_content: bool,
    /// Someone other than the guard has written the file or changed its attributes, and may well do so again.
    is_edited_by_host: bool,
}

/// One round of applying events. A round never waits for a request.
pub struct Invalidation<'a> {
    pub nodes: &'a Nodes,
    pub kernel: &'a dyn Kernel,
    pub watcher: &'a HostWatcher,
    pub notifier: &'a Notifier,
    pub replayer: &'a Replayer,
    pub listings: &'a Listings,
    /// The seconds since the session began.
    pub now: u32,
    /// What this round has dropped that must be dropped again.
    pub repeats: Vec<Repeat>,
    /// The directories that this round has found moved.
    pub moves: Vec<DirectoryMove>,
    /// The directories whose attributes have changed.
    pub changed_directories: Vec<Arc<Node>>,
}

impl Invalidation<'_> {
    /// Applies events. `is_own` picks those that inotify has reported although the guard caused them.
    pub fn apply(&mut self, events: Vec<HostEvent>, is_own: impl Fn(&Name) -> bool) {
        let mut gone = GoneNames::default();
        for event in events {
            let changes = match event {
                HostEvent::Lost => {
                    self.sweep(NameRemoval::Expire, Priority::Urgent);
                    self.touch_every_directory()
                }
                HostEvent::At { name, .. } if *name.name == *"." => self.apply_to_directory(&name.parent, &is_own),
                HostEvent::At { name, is_dir, what } => self.apply_to_name(&name, is_dir, what, is_own(&name)),
                HostEvent::Renamed { from, to, is_dir } => self.apply_rename(&from, &to, is_dir, is_own(&from)),
            };
            for change in changes {
                gone.note(&change);
                self.replayer.add(change);
            }
        }
        // fanotify merges a later event into an earlier one, so a name may be back with no event to say so.
        for (name, is_dir) in gone.0.into_values() {
            if self.stat(&name).is_some_and(|stat| stat.is_dir() == is_dir) && !self.watcher.has_events() {
                for change in changes_for_arrival(&name, is_dir, None) {
                    self.replayer.add(change);
                }
            }
        }
    }

    /// The attributes of the file that is under the name by now, if there is one.
    fn stat(&self, name: &Name) -> Option<Stat> {
        self.nodes.host.cached_stat(&self.nodes.path(name)).ok()
    }

    /// Drops the node's attributes, if the kernel may be keeping any.
    fn drop_kept_attributes(&mut self, node: &Node) {
        let mut cache = node.cache();
        if cache.take_kept_attributes() {
            self.kernel.drop_attributes(node.id);
            // Unless the file has been read, the kernel may still be making its inode, and has then ignored that.
            if !cache.may_have_pages() {
                self.repeats.push(Repeat::Attributes(node.id));
            }
        }
    }

    /// Applies a change to a directory's own attributes. Gives the changes to replay.
    fn apply_to_directory(&mut self, directory: &Arc<Node>, is_own: &impl Fn(&Name) -> bool) -> Vec<HostChange> {
        self.drop_kept_attributes(directory);
        self.changed_directories.push(directory.clone());
        // inotify reports the same change under the directory's name too.
        let is_reported_twice = directory.directory().watch == Watch::Inotify;
        let Some(name) = directory.name() else { return Vec::new() };
        if is_reported_twice || is_own(&name) || directory.is_removed() {
            return Vec::new();
        }
        vec![attribute_change_of_directory(&name)]
    }

    /// Applies what has happened to one name. Gives the changes to replay.
    fn apply_to_name(&mut self, name: &Name, is_dir: bool, what: NameEvents, is_own: bool) -> Vec<HostChange> {
        let NameEvents { appeared, left, by_rename, mut edits } = what;
        let stat = self.stat(name);
        let old_node = if appeared || left { self.invalidate_name(name, stat.as_ref()) } else { None };
        let file_change = FileChange {
            has_new_content: edits.written || appeared,
            is_edited_by_host: !is_own && (edits.written || edits.attributes),
        };
        self.invalidate_file(name, stat.as_ref(), file_change);
        if edits.closed
            && let Some(node) = self.nodes.child(&name.parent, &name.name)
        {
            node.cache().note_host_close(self.now);
        }
        if is_own {
            return Vec::new();
        }
        if left
            && by_rename
            && let Some(directory) = &old_node
            && directory.is_dir()
        {
            let moves = self.nodes.relocate(directory);
            // A directory that has been found again is replayed as a move, at the end of the round.
            if moves.iter().any(|moved| moved.node.id == directory.id) {
                self.moves.extend(moves);
                return Vec::new();
            }
        }
        if edits.closed && !edits.written && !appeared && self.may_be_own_close(name) {
            edits.closed = false;
        }
        changes_to_replay(name, is_dir, NameEvents { edits, ..what }, old_node, stat.is_some())
    }

    /// Whether a close of the file under `name` may be the guard's. inotify reports those too, long after the change
    /// that they belong to. A close counts as the guard's if the host has not changed the file lately.
    fn may_be_own_close(&self, name: &Name) -> bool {
        if name.parent.directory().watch != Watch::Inotify {
            return false;
        }
        self.nodes.child(&name.parent, &name.name).is_some_and(|node| !node.cache().is_volatile(self.now))
    }

    /// Applies a rename between two watched names. Gives the changes to replay.
    fn apply_rename(&mut self, from: &Name, to: &Name, is_dir: bool, is_own: bool) -> Vec<HostChange> {
        let at_old_name = self.stat(from);
        let at_new_name = self.stat(to);
        let moves_before = self.moves.len();
        let node = self.invalidate_name(from, at_old_name.as_ref());
        let replaced = self.invalidate_name(to, at_new_name.as_ref());
        self.invalidate_file(to, at_new_name.as_ref(), FileChange { has_new_content: false, is_edited_by_host: false });
        // The move of a known directory is replayed by whoever has followed it.
        let was_followed =
            self.moves.len() > moves_before || (is_dir && self.nodes.child(&to.parent, &to.name).is_some());
        if is_dir
            && !was_followed
            && let Some(directory) = &node
        {
            self.moves.extend(self.nodes.relocate(directory));
        }
        if is_own || was_followed {
            return Vec::new();
        }
        let node = node.filter(|node| !node.is_dir());
        let replaced = replaced.filter(|node| !node.is_dir());
        vec![HostChange { node, ..HostChange::new(from, is_dir, ChangeKind::Rename { to: to.clone(), replaced }) }]
    }

    /// Drops what the kernel knows of a name that has come or gone. `stat` is of what is there now. Gives the node that
    /// has lost the name.
    fn invalidate_name(&mut self, name: &Name, stat: Option<&Stat>) -> Option<Arc<Node>> {
        let mut directory = name.parent.directory();
        directory.note_new_name(&name.name, self.now);
        let may_seem_missing = directory.may_seem_missing(&name.name);
        drop(directory);
        name.parent.cache().note_new_content();
        self.drop_kept_attributes(&name.parent);
        self.listings.invalidate(self.kernel, name.parent.id);
        // The known node either still stands for the file under the name, or has lost the name.
        let (kept, lost) = match self.nodes.child(&name.parent, &name.name) {
            Some(node) if stat.is_some_and(|stat| node.is(stat)) => (Some(node), None),
            other => (None, other),
        };
        if let Some(node) = &kept {
            self.invalidate_if_recreated(node);
        }
        let mut removal = NameRemoval::Drop;
        if let Some(node) = &lost {
            name.parent.directory().remove(&name.name, node.id);
            self.drop_kept_attributes(node);
            if node.is_dir() {
                self.changed_directories.push(node.clone());
                // Dropping a directory's name outright would fail `getcwd` in it until its new name is known.
                removal = NameRemoval::Expire;
            }
        }
        if lost.is_some() || (may_seem_missing && kept.is_none()) {
            self.remove_name(name, removal, Priority::Urgent);
            self.repeats.push(Repeat::Name(name.clone()));
        }
        // A directory that has appeared here may be a known one that the host has moved.
        if kept.is_none()
            && let Some(stat) = stat
            && stat.is_dir()
        {
            for node in self.nodes.table.nodes_of_file(stat) {
                if let Some(moved) = self.nodes.follow_move(&node, stat, name.clone()) {
                    self.moves.push(moved);
                    break;
                }
            }
        }
        lost
    }

    /// Deals with a symlink or directory that the host may have removed and made again, with the same name and number.
    fn invalidate_if_recreated(&mut self, node: &Arc<Node>) {
        if node.kind == FileType::Symlink {
            if let Some(name) = node.name() {
                self.remove_name(&name, NameRemoval::Drop, Priority::Urgent);
            }
            return;
        }
        if !node.is_watched_directory() {
            return;
        }
        let Ok(file) = self.nodes.open_by_present_path(node) else { return };
        if self.watcher.watches(node, &file) {
            return;
        }
        // The watch was on the old directory, and all that is known of the entries was of the old one too.
        self.watcher.unwatch(node, None);
        let watch = self.watcher.watch(node, &file);
        node.directory().watch = watch;
        node.cache().note_new_content();
        self.drop_kept_attributes(node);
        self.listings.invalidate(self.kernel, node.id);
        let names = node.directory().cached_names();
        for name in names {
            let name = Name { parent: node.clone(), name };
            self.invalidate_name(&name, self.stat(&name).as_ref());
        }
    }

    /// Drops what the kernel knows of the file under a name. `stat` is of what is there now.
    fn invalidate_file(&mut self, name: &Name, stat: Option<&Stat>, change: FileChange) {
        name.parent.directory().note_change();
        // The name may lead elsewhere by now, and the file may be known under other names too.
        let displaced =
            self.nodes.child(&name.parent, &name.name).filter(|node| stat.is_none_or(|stat| !node.is(stat)));
        let present = stat.into_iter().flat_map(|stat| self.nodes.table.nodes_of_file(stat));
        for node in present.chain(displaced) {
            let mut cache = node.cache();
            if change.has_new_content {
                cache.note_new_content();
            }
            if change.is_edited_by_host && !node.is_dir() {
                cache.make_volatile(self.now);
            }
            // A close alone changes nothing, unless the file was written through a mapping.
            let is_unchanged = !change.has_new_content && stat.is_some_and(|stat| cache.was_dropped_for(stat.stamp()));
            drop(cache);
            if !is_unchanged || change.is_edited_by_host {
                self.drop_kept_attributes(&node);
            }
        }
    }

    /// Queues a name's removal from the kernel's cache. A name with a mount on or beneath it is only ever expired, and
    /// is left alone if the kernel cannot do that.
    fn remove_name(&self, name: &Name, removal: NameRemoval, priority: Priority) {
        let holds_mount = self.replayer.holds_mount(&self.nodes.path(name));
        if holds_mount && !self.kernel.can_expire() {
            return;
        }
        let notification = if holds_mount || removal == NameRemoval::Expire {
            Notification::Expire(name.name.clone())
        } else {
            Notification::Drop(name.name.clone())
        };
        self.notifier.add(name.parent.id, notification, priority);
    }

    /// Drops each thing a second time, unless a request has made sure of it since.
    pub fn repeat(&self, repeats: Vec<Repeat>) {
        for repeat in repeats {
            match repeat {
                Repeat::Name(name) => {
                    let was_looked_up = self.nodes.child(&name.parent, &name.name).is_some();
                    if !was_looked_up {
                        self.remove_name(&name, NameRemoval::Expire, Priority::Background);
                    }
                }
                Repeat::Attributes(id) => {
                    let was_opened = self.nodes.get(id).is_ok_and(|node| node.cache().may_have_pages());
                    if !was_opened {
                        self.kernel.drop_attributes(id);
                    }
                }
                Repeat::Listing(directory) => {
                    if !self.listings.has(directory) {
                        self.kernel.drop_pages(directory, 0);
                    }
                }
            }
        }
    }

    /// Drops all listings and attributes, and expires all names. `unused_files` says how the names of files that are
    /// not open go instead. Filesystems with a server are left out, except for their listings.
    pub fn sweep(&mut self, unused_files: NameRemoval, priority: Priority) {
        self.listings.invalidate_where(self.kernel, |_| true);
        for node in self.nodes.table.all().filter(|node| !node.is_remote) {
            node.cache().note_unknown_change();
            self.drop_kept_attributes(&node);
            if node.is_dir() {
                node.cache().note_new_content();
                let missing: Vec<&OsStr> = node.directory().missing_names();
                for name in missing {
                    self.remove_name(&Name::new(&node, name), NameRemoval::Expire, priority);
                }
            }
            let is_in_use = node.is_dir() || node.has_handle(|_| true);
            let removal = if is_in_use { NameRemoval::Expire } else { unused_files };
            for name in node.names() {
                // Without expiry, a directory that is still there keeps its name, for the sake of `getcwd`.
                if self.kernel.can_expire() || !node.is_dir() || !self.nodes.leads_to(&name, &node) {
                    self.remove_name(&name, removal, priority);
                }
            }
        }
        self.repeats.clear();
    }

    /// Gives a change of each watched directory. An overflow cannot be replayed, so the watchers get those in its
    /// place.
    fn touch_every_directory(&self) -> Vec<HostChange> {
        let watched = self.nodes.table.all().filter(|node| node.is_watched_directory());
        watched.filter_map(|node| node.name()).map(|name| attribute_change_of_directory(&name)).collect()
    }
}

fn attribute_change_of_directory(name: &Name) -> HostChange {
    HostChange::new(name, true, ChangeKind::Edit(FileEdits { attributes: true, ..FileEdits::default() }))
}

/// The changes that show the watchers inside what has happened to a name. `old_node` is the node that has lost the
/// name, and `exists` says whether a file is under the name now.
fn changes_to_replay(
    name: &Name,
    is_dir: bool,
    what: NameEvents,
    old_node: Option<Arc<Node>>,
    exists: bool,
) -> Vec<HostChange> {
    let NameEvents { appeared, left, by_rename, edits } = what;
    if appeared && by_rename && !left {
        return changes_for_arrival(name, is_dir, old_node);
    }
    // The node of a directory that has only moved must not seem to be removed, since the kernel would take it for dead.
    let old_node = old_node.filter(|node| !(node.is_dir() && by_rename));
    let removal = left.then(|| HostChange { node: old_node, ..HostChange::new(name, is_dir, ChangeKind::Remove) });
    let creation = appeared.then(|| HostChange::new(name, is_dir, ChangeKind::Create));
    let edit = (edits != FileEdits::default()).then(|| HostChange::new(name, is_dir, ChangeKind::Edit(edits)));
    // Merged events have no order, so it is told from whether the name exists now.
    let in_order = if appeared && exists { [removal, creation, edit] } else { [creation, edit, removal] };
    in_order.into_iter().flatten().collect()
}
