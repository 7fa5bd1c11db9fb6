//! Turns the host's changes into what the kernel must drop, and into what the watchers inside are told.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::sync::Arc;

use rustix::fs::{FileType, OFlags};

use super::kernel::Kernel;
use super::listings::Listings;
use super::notifier::{Notice, Notifier};
use super::replay::{Action, Change, Replayer, arrival};
use super::watcher::{Event, Happened, Watcher};
use crate::backing::ids::NodeId;
use crate::backing::nodes::{Move, Name, Node, Nodes, Watch};
use crate::backing::stat::Stat;
use crate::helper::replay::Edits;

/// What is to be dropped a second time, a moment later. A lookup that was under way the first time can
/// bring back what was dropped, because the kernel ignores a notice about a thing that it does not have yet.
pub enum Repeat {
    Name(Name),
    Attributes(NodeId),
    /// Another reader may have stored the entries again before the kernel took the listing for complete.
    Listing(NodeId),
}

/// One round of applying events. It never waits for a request.
pub struct Invalidation<'a> {
    pub nodes: &'a Nodes,
    pub kernel: &'a dyn Kernel,
    pub watcher: &'a Watcher,
    pub notifier: &'a Notifier,
    pub replayer: &'a Replayer,
    pub listings: &'a Listings,
    /// In seconds since the session began.
    pub now: u32,
    pub repeats: Vec<Repeat>,
    pub moves: Vec<Move>,
    /// The directories whose attributes have changed.
    pub altered: Vec<Arc<Node>>,
}

impl Invalidation<'_> {
    /// Applies events. `is_own` picks those that inotify has reported although the guard caused them.
    pub fn apply(&mut self, events: Vec<Event>, is_own: impl Fn(&Name) -> bool) {
        // The names that the watchers were last told had gone.
        let mut gone = HashMap::new();
        for event in events {
            let changes = match event {
                Event::Lost => {
                    self.sweep(true, true);
                    self.touch_every_directory()
                }
                Event::At { name, .. } if *name.name == *"." => self.apply_to_directory(&name.parent, &is_own),
                Event::At { name, is_dir, what } => self.apply_to_name(&name, is_dir, what, is_own(&name)),
                Event::Renamed { from, to, is_dir } => self.apply_rename(&from, &to, is_dir, is_own(&from)),
            };
            for change in changes {
                let key = |name: &Name| (name.parent.id, name.name.clone());
                match &change.action {
                    Action::Edit(_) => None,
                    Action::Create => gone.remove(&key(&change.name)),
                    Action::Remove => gone.insert(key(&change.name), (change.name.clone(), change.is_dir)),
                    Action::Rename { to, .. } => {
                        gone.remove(&key(to));
                        gone.insert(key(&change.name), (change.name.clone(), change.is_dir))
                    }
                };
                self.replayer.add(change);
            }
        }
        // fanotify merges a later event into an earlier one, so a name may be back with no event to say so.
        for (name, is_dir) in gone.into_values() {
            if self.look_at(&name).is_some_and(|stat| stat.is_dir() == is_dir) && !self.watcher.has_events() {
                for change in arrival(&name, is_dir, None) {
                    self.replayer.add(change);
                }
            }
        }
    }

    fn look_at(&self, name: &Name) -> Option<Stat> {
        self.nodes.host.identify(&self.nodes.path(name)).ok()
    }

    fn drop_kept_attributes(&mut self, node: &Node) {
        let mut cache = node.cache();
        if cache.take_kept_attributes() {
            self.kernel.drop_attributes(node.id);
            if !cache.may_have_pages() {
                self.repeats.push(Repeat::Attributes(node.id));
            }
        }
    }

    fn apply_to_directory(&mut self, directory: &Arc<Node>, is_own: &impl Fn(&Name) -> bool) -> Vec<Change> {
        self.drop_kept_attributes(directory);
        self.altered.push(directory.clone());
        // inotify reports the same change under the directory's name too.
        let is_reported_twice = directory.directory().watch == Watch::Inotify;
        let name = directory.name().filter(|name| !is_reported_twice && !is_own(name) && !directory.is_removed());
        let edit = Action::Edit(Edits { attributes: true, ..Edits::default() });
        Vec::from_iter(name.map(|name| Change::new(&name, true, edit)))
    }

    fn apply_to_name(&mut self, name: &Name, is_dir: bool, what: Happened, is_own: bool) -> Vec<Change> {
        let Happened { appeared, left, by_rename, mut edits } = what;
        let stat = self.look_at(name);
        let old = if appeared || left { self.renew_name(name, stat.as_ref()) } else { None };
        self.renew_file(name, stat.as_ref(), edits.written || appeared, is_own || !(edits.written || edits.attributes));
        if let Some(node) = self.nodes.child(&name.parent, &name.name).filter(|_| edits.closed) {
            node.cache().note_host_close(self.now);
        }
        if is_own {
            return Vec::new();
        }
        if let Some(directory) = old.as_ref().filter(|old| old.is_dir() && by_rename && left) {
            let moves = self.nodes.relocate(directory);
            if moves.iter().any(|moved| moved.node.id == directory.id) {
                self.moves.extend(moves);
                return Vec::new();
            }
        }
        // inotify reports the guard's own closes, which come long after the change that they belong to.
        let is_ours = |node: Arc<Node>| !node.cache().is_volatile(self.now);
        if edits.closed && !edits.written && !appeared && name.parent.directory().watch == Watch::Inotify {
            edits.closed = !self.nodes.child(&name.parent, &name.name).is_some_and(is_ours);
        }
        if appeared && by_rename && !left {
            return arrival(name, is_dir, old);
        }
        // A directory that has only moved must not be pretended away, since the kernel would take it for dead.
        let old = old.filter(|old| !(old.is_dir() && by_rename));
        let removal = left.then(|| Change { node: old, ..Change::new(name, is_dir, Action::Remove) });
        let creation = appeared.then(|| Change::new(name, is_dir, Action::Create));
        let edit = (edits != Edits::default()).then(|| Change::new(name, is_dir, Action::Edit(edits)));
        let in_order = if appeared && stat.is_some() { [removal, creation, edit] } else { [creation, edit, removal] };
        in_order.into_iter().flatten().collect()
    }

    fn apply_rename(&mut self, from: &Name, to: &Name, is_dir: bool, is_own: bool) -> Vec<Change> {
        let (at_old, at_new) = (self.look_at(from), self.look_at(to));
        let known_moves = self.moves.len();
        let node = self.renew_name(from, at_old.as_ref());
        let replaced = self.renew_name(to, at_new.as_ref());
        self.renew_file(to, at_new.as_ref(), false, true);
        // The move of a known directory is repeated by whoever has followed it.
        let was_followed =
            self.moves.len() > known_moves || (is_dir && self.nodes.child(&to.parent, &to.name).is_some());
        if let Some(directory) = node.as_ref().filter(|_| is_dir && !was_followed) {
            self.moves.extend(self.nodes.relocate(directory));
        }
        if is_own || was_followed {
            return Vec::new();
        }
        let [node, replaced] = [node, replaced].map(|node| node.filter(|node| !node.is_dir()));
        vec![Change { node, ..Change::new(from, is_dir, Action::Rename { to: to.clone(), replaced }) }]
    }

    /// Drops what the kernel knows of a name that has come or gone. Gives the node that has lost the name.
    fn renew_name(&mut self, name: &Name, stat: Option<&Stat>) -> Option<Arc<Node>> {
        let mut directory = name.parent.directory();
        directory.note_new_name(&name.name, self.now);
        let may_seem_missing = directory.may_seem_missing(&name.name);
        drop(directory);
        name.parent.cache().note_new_content();
        self.drop_kept_attributes(&name.parent);
        self.listings.take_back(self.kernel, name.parent.id);
        let known = self.nodes.child(&name.parent, &name.name);
        let (kept, lost) = match known {
            Some(node) if stat.is_some_and(|stat| node.is(stat)) => (Some(node), None),
            other => (None, other),
        };
        if let Some(node) = &kept {
            self.renew_namesake(node);
        }
        if let Some(node) = &lost {
            name.parent.directory().remove(&name.name, node.id);
            self.drop_kept_attributes(node);
            self.altered.extend(node.is_dir().then(|| node.clone()));
        }
        if lost.is_some() || (may_seem_missing && kept.is_none()) {
            // Dropping a directory's name outright would fail `getcwd` in it until its new name is known.
            self.drop_name(name, lost.as_ref().is_some_and(|node| node.is_dir()), true);
            self.repeats.push(Repeat::Name(name.clone()));
        }
        if let Some(stat) = stat.filter(|stat| stat.is_dir() && kept.is_none()) {
            let moved =
                self.nodes.table.of_file(stat).find_map(|node| self.nodes.follow_move(&node, stat, name.clone()));
            self.moves.extend(moved);
        }
        lost
    }

    /// The host may have made another link or directory with the name and the number of a known one.
    fn renew_namesake(&mut self, node: &Arc<Node>) {
        if node.kind == FileType::Symlink {
            node.name().inspect(|name| self.drop_name(name, false, true));
        } else if node.is_dir() && node.directory().watch.is_active() {
            let Ok((file, _)) = self.nodes.reach(&self.nodes.target(node.clone()), OFlags::PATH) else { return };
            if self.watcher.watches(node, &file) {
                return;
            }
            self.watcher.unwatch(node, None);
            let watch = self.watcher.watch(node, &file);
            node.directory().watch = watch;
            node.cache().note_new_content();
            self.drop_kept_attributes(node);
            self.listings.take_back(self.kernel, node.id);
            let names = node.directory().cached_names();
            for name in names {
                let name = Name { parent: node.clone(), name };
                self.renew_name(&name, self.look_at(&name).as_ref());
            }
        }
    }

    /// Drops what the kernel knows of the file under a name. Unless `is_quiet`, it stops caching its attributes.
    fn renew_file(&mut self, name: &Name, stat: Option<&Stat>, has_new_content: bool, is_quiet: bool) {
        name.parent.directory().note_change();
        // The name may lead elsewhere by now, and the file may be known under other names too.
        let known = self.nodes.child(&name.parent, &name.name).filter(|node| stat.is_none_or(|stat| !node.is(stat)));
        for node in stat.iter().flat_map(|stat| self.nodes.table.of_file(stat)).chain(known) {
            let mut cache = node.cache();
            if has_new_content {
                cache.note_new_content();
            }
            if !is_quiet && !node.is_dir() {
                cache.make_volatile(self.now);
            }
            // A close alone changes nothing, unless the file was written through a mapping.
            let is_unchanged = !has_new_content && stat.is_some_and(|stat| cache.was_dropped_for(stat.stamp()));
            drop(cache);
            if !is_unchanged || !is_quiet {
                self.drop_kept_attributes(&node);
            }
        }
    }

    /// Dropping a name outright frees its node, but detaches the mounts beneath it. `gently` only expires it.
    pub fn drop_name(&self, name: &Name, gently: bool, is_urgent: bool) {
        let holds_mount = self.replayer.holds_mount(&self.nodes.path(name));
        if self.kernel.can_expire() || !holds_mount {
            let notice = if gently || holds_mount { Notice::Expire } else { Notice::Drop };
            self.notifier.add(name.parent.id, notice(name.name.clone()), is_urgent);
        }
    }

    pub fn repeat(&self, repeats: Vec<Repeat>) {
        for repeat in repeats {
            match repeat {
                Repeat::Name(name) if self.nodes.child(&name.parent, &name.name).is_some() => {}
                Repeat::Name(name) => self.drop_name(&name, true, false),
                // An open since then has made sure of the attributes.
                Repeat::Attributes(id) if self.nodes.get(id).is_ok_and(|node| node.cache().may_have_pages()) => {}
                Repeat::Attributes(node) => self.kernel.drop_attributes(node),
                Repeat::Listing(directory) if self.listings.has(directory) => {}
                Repeat::Listing(directory) => self.kernel.drop_pages(directory, 0),
            }
        }
    }

    /// Drops all names and attributes. Unless `gently`, the names of unused files go outright, which frees their nodes.
    pub fn sweep(&mut self, gently: bool, is_urgent: bool) {
        self.listings.take_back_where(self.kernel, |_| true);
        for node in self.nodes.table.all().filter(|node| !node.is_remote) {
            node.cache().note_unknown_change();
            self.drop_kept_attributes(&node);
            if node.is_dir() {
                node.cache().note_new_content();
                let missing: Vec<&OsStr> = node.directory().missing_names();
                for name in missing {
                    self.drop_name(&Name::new(&node, name), true, is_urgent);
                }
            }
            let is_in_use = node.is_dir() || node.has_handle(|_| true);
            for name in node.names() {
                // Without expiry, a directory that is still there keeps its name, for the sake of `getcwd`.
                if self.kernel.can_expire() || !node.is_dir() || !self.nodes.leads_to(&name, &node) {
                    self.drop_name(&name, gently || is_in_use, is_urgent);
                }
            }
        }
        self.repeats.clear();
    }

    /// An overflow cannot be repeated, so the watchers get a change of each directory in its place.
    fn touch_every_directory(&self) -> Vec<Change> {
        let edit = Action::Edit(Edits { attributes: true, ..Edits::default() });
        let watched = self.nodes.table.all().filter(|node| node.is_dir() && node.directory().watch.is_active());
        watched.filter_map(|node| Some(Change::new(&node.name()?, true, edit.clone()))).collect()
    }
}
