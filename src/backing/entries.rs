//! Names in directories: looking them up and making them.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{self, AtFlags, CWD, FileType, OFlags};
use rustix::io::Errno;

use super::host::has_moved;
use super::node::{Name, Node};
use super::watch::SHORT;
use super::{Backing, Child, Result, Stat, Target};
use crate::access::Boundary;
use crate::sys::filesystem::Filesystem;
use crate::sys::{fd_path, thread::with_umask};

/// What the kernel is told about a file, and for how long it may rely on that.
pub struct Entry {
    pub id: u64,
    /// The file's `st_ino`.
    pub number: u64,
    pub stat: Stat,
    pub name_lasts: Duration,
    pub attributes_last: Duration,
}

/// Says whether a path may share its node with other names of the same file.
pub type Naming<'a> = &'a dyn Fn(&Boundary) -> bool;

/// Something to make, other than an open file.
#[derive(Clone, Copy)]
pub enum Making<'a> {
    Directory { mode: u32, umask: u32 },
    Special { mode: u32, umask: u32, device: u32 },
    Symlink(&'a Path),
}

impl Backing {
    /// Looks a name up. `Err` is for how long the kernel may remember that there is no such name.
    pub fn lookup(&self, tid: u32, child: &Child, naming: Naming) -> Result<std::result::Result<Entry, Duration>> {
        let lasts = self.trust(&child.parent);
        let file = match self.host.open(&child.path, OFlags::PATH).inspect_err(|_| self.end_retry(tid)) {
            Ok(file) => file,
            Err(Errno::NOENT) => return Ok(Err(self.absent.note(child.parent.node.id, child.name, lasts))),
            // After any other failure to confirm a name, the kernel may detach the mounts beneath it.
            Err(Errno::MFILE | Errno::NFILE) if self.notifier.holds_mount(&child.path) => return Err(Errno::NOMEM),
            Err(errno) => return Err(if has_moved(errno) { Errno::STALE } else { errno }),
        };
        let stat = Stat::of(&file)?;
        if self.host.filesystem(&file, &stat) == Filesystem::Sealed
            && (stat.device == child.parent.node.device || !stat.is_dir())
        {
            return Ok(Err(SHORT));
        }
        let (node, entry) = self.enter(&child.parent.node, child.name, &child.path, stat, lasts, naming);
        self.retries.offer(tid, node.id, file);
        Ok(Ok(entry))
    }

    /// Finds or makes the node for a name, and counts one lookup of it.
    pub(super) fn enter(
        &self,
        parent: &Arc<Node>,
        name: &OsStr,
        path: &Boundary,
        stat: Stat,
        lasts: Duration,
        naming: Naming,
    ) -> (Arc<Node>, Entry) {
        let known = self.nodes.of_file(&stat).find(|node| self.adopt(node, parent, name, path, &stat, naming));
        let node = known
            .filter(|node| self.nodes.count(node))
            .unwrap_or_else(|| self.nodes.create(&stat, Name::new(parent, name)));
        let mut entry = self.describe(&node, stat);
        entry.name_lasts = lasts;
        // The reply shows an alias's id as its number, so the kernel has to ask again.
        if entry.id != entry.number {
            entry.attributes_last = Duration::ZERO;
        }
        (node, entry)
    }

    /// Gives `node` the name, if it can stand for it.
    fn adopt(
        &self,
        node: &Arc<Node>,
        parent: &Arc<Node>,
        name: &OsStr,
        path: &Boundary,
        stat: &Stat,
        naming: Naming,
    ) -> bool {
        let mut state = node.state.lock();
        // The kernel keeps a link's text, so a new link with an old number needs a new node.
        let is_reborn_link = node.kind == FileType::Symlink && node.birth != stat.birth();
        if state.other_names().is_empty() && state.has_name(parent, name) && !is_reborn_link {
            // The kernel may have forgotten the parent and come to know it anew.
            let stale = state.name.as_ref().is_some_and(|known| !Arc::ptr_eq(&known.parent, parent));
            drop(state);
            return !stale || self.rename_node(node, None, Name::new(parent, name));
        }
        if node.is_dir() {
            drop(state);
            return self.follow_move(node, stat, Name::new(parent, name));
        }
        if state.removed || node.birth != stat.birth() {
            state.drop_name(parent, name);
            return false;
        }
        let others: Vec<Name> = state.names().filter(|other| !other.is(parent, name)).cloned().collect();
        drop(state);
        let shares = naming(path)
            && others.iter().all(|other| naming(&other.path(&self.host.top)) && self.leads_to(other, node));
        let mut state = node.state.lock();
        match shares {
            true => state.add_name(Name::new(parent, name)),
            false => state.drop_name(parent, name),
        }
        shares
    }

    /// Gives a directory its new name if the host has moved it, and not mounted it in both places.
    pub(super) fn follow_move(&self, node: &Arc<Node>, stat: &Stat, new: Name) -> bool {
        let old = node.state.lock().names().next().cloned();
        node.birth == stat.birth()
            && old.is_some_and(|old| !self.leads_to(&old, node))
            && self.nodes.move_directory(node, new)
    }

    pub(super) fn rename_node(&self, node: &Arc<Node>, old: Option<&Child>, new: Name) -> bool {
        if node.is_dir() {
            return self.nodes.move_directory(node, new);
        }
        let mut state = node.state.lock();
        old.inspect(|old| state.drop_name(&old.parent.node, old.name));
        state.add_name(new);
        true
    }

    /// Whether the node has a name that must not share it, as after a rename or a change of policy.
    /// The kernel is then sent back, once, to look the name up again.
    pub fn must_part(&self, tid: u32, target: &Target, naming: Naming) -> bool {
        let others = target.node.state.lock().other_names().to_vec();
        let all_share = || naming(&target.path) && others.iter().all(|name| naming(&name.path(&self.host.top)));
        let mixed = !others.is_empty() && !all_share();
        mixed && !self.retries.is_expected(tid) && self.retries.expect(tid, target.node.id)
    }

    pub fn forget(&self, id: u64, lookups: u64) {
        if let Some(node) = self.nodes.forget(id, lookups) {
            self.unwatch(&node);
            let rare = node.state.lock().rare.take();
            rare.and_then(|rare| rare.pin).into_iter().for_each(|pin| self.reaper.close(pin));
        }
    }

    pub fn make(&self, child: &Child, what: Making, naming: Naming) -> Result<Entry> {
        let (lasts, directory) = (self.trust(&child.parent), self.reach_parent(child)?);
        self.reaper.with_space(|| match what {
            Making::Directory { mode, umask } => {
                with_umask(mode, umask, |mode| fs::mkdirat(&directory, child.name, mode))
            }
            Making::Special { mode, umask, device } => with_umask(mode, umask, |bits| {
                fs::mknodat(&directory, child.name, FileType::from_raw_mode(mode), bits, device.into())
            }),
            Making::Symlink(text) => fs::symlinkat(text, &directory, child.name),
        })?;
        let stat = Stat::at(&directory, child.name)?;
        Ok(self.enter(&child.parent.node, child.name, &child.path, stat, lasts, naming).1)
    }

    pub fn link(&self, source: &Target, child: &Child, naming: Naming) -> Result<Entry> {
        let (lasts, directory) = (self.trust(&child.parent), self.reach_parent(child)?);
        let (file, _) = self.reach(source, OFlags::PATH)?;
        self.reaper.with_space(|| fs::linkat(CWD, fd_path(&file), &directory, child.name, AtFlags::SYMLINK_FOLLOW))?;
        if source.node.is_unnamed() {
            source.node.state.lock().add_name(Name::new(&child.parent.node, child.name));
        }
        let stat = Stat::of(&file)?;
        let entry = self.enter(&child.parent.node, child.name, &child.path, stat, lasts, naming).1;
        self.refresh_others(&stat, entry.id);
        Ok(entry)
    }

    /// Has the kernel fetch attributes again for the file's other nodes, which it takes for other files.
    pub(super) fn refresh_others(&self, stat: &Stat, except: u64) {
        self.nodes.of_file(stat).filter(|node| node.id != except).for_each(|node| self.notifier.attributes(&node));
    }

    pub fn read_link(&self, target: &Target) -> Result<Vec<u8>> {
        Ok(fs::readlinkat(self.reach(target, OFlags::PATH)?.0, "", Vec::new())?.into_bytes())
    }
}
