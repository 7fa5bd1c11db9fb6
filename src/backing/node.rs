//! A file that the kernel knows by number, and the names under which it was found.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::FileType;

use super::locks::Locks;
use super::spares::Spare;
use super::stat::Stamp;
use super::target::{self, Allowance};
use super::watch::Watch;
use super::{Handle, Stat};

/// How many names of one file are kept. The kernel looks up again one that was dropped.
const MOST_NAMES: usize = 16;

#[derive(Clone)]
pub struct Name {
    pub parent: Arc<Node>,
    pub name: Arc<OsStr>,
}

impl Name {
    pub fn new(parent: &Arc<Node>, name: &OsStr) -> Self {
        Self { parent: parent.clone(), name: name.into() }
    }

    pub fn is(&self, parent: &Node, name: &OsStr) -> bool {
        self.parent.id == parent.id && *self.name == *name
    }
}

pub struct Node {
    pub id: u64,
    pub(super) device: u64,
    pub(super) inode: u64,
    pub(super) birth: u32,
    pub kind: FileType,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// The name last used, which a removed file keeps, to be judged by. Only the root has none.
    pub name: Option<Name>,
    pub lookups: u64,
    /// The stamp of the attributes that the kernel has, or 0 if it knows them to be stale.
    pub reported: Stamp,
    /// The stamp of the content that the kernel may have cached, or 0 if that cannot be trusted.
    pub cached: Stamp,
    /// The file was removed through this mount.
    pub removed: bool,
    pub allowance: Allowance,
    pub rare: Option<Box<Rare>>,
}

/// What few nodes have at any moment.
#[derive(Default)]
pub(super) struct Rare {
    pub other_names: Vec<Name>,
    /// Holds a removed file, so that it stays usable and its number is not reused.
    pub pin: Option<OwnedFd>,
    pub handles: Vec<Arc<Handle>>,
    pub locks: Locks,
    pub watch: Watch,
    /// The watcher's count of disturbances before this directory was last opened on the host.
    pub opened_at: u64,
    /// How many parked requests keep this directory locked in the kernel.
    pub parked: u32,
    /// The session made this file without a name.
    pub unnamed: bool,
}

impl State {
    pub fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_with(Spare::spare)
    }

    /// Frees the rare part if nothing is in it.
    pub fn tidy(&mut self) {
        let empty = self.rare.take_if(|rare| {
            rare.other_names.is_empty()
                && rare.pin.is_none()
                && rare.handles.is_empty()
                && rare.locks.is_empty()
                && rare.watch == Watch::Untried
                && rare.parked == 0
                && !rare.unnamed
        });
        if let Some(mut empty) = empty {
            empty.opened_at = 0;
            empty.shelve();
        }
    }

    pub fn other_names(&self) -> &[Name] {
        self.rare.as_ref().map_or(&[], |rare| &rare.other_names)
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.name.iter().filter(|_| !self.removed).chain(self.other_names())
    }

    pub fn has_name(&self, parent: &Node, name: &OsStr) -> bool {
        self.names().any(|known| known.is(parent, name))
    }

    /// Replaces the name by which the node is judged, and gives the one before.
    pub fn rename(&mut self, name: Name) -> Option<Name> {
        target::note_renaming();
        self.name.replace(name)
    }

    /// Makes `name` the first of the node's names.
    pub fn add_name(&mut self, name: Name) {
        self.drop_name(&name.parent, &name.name);
        let before = self.rename(name).filter(|_| !self.removed);
        self.removed = false;
        if let Some(before) = before {
            let others = &mut self.rare().other_names;
            others.truncate(MOST_NAMES - 2);
            others.insert(0, before);
        } else if let Some(rare) = &mut self.rare {
            (rare.pin, rare.unnamed) = (None, false);
        }
        self.tidy();
    }

    /// Takes a name away. Without its last one, the node counts as removed.
    pub fn drop_name(&mut self, parent: &Node, name: &OsStr) {
        let is_first = self.name.as_ref().is_some_and(|first| first.is(parent, name));
        let others = self.rare.as_mut().map(|rare| &mut rare.other_names).filter(|others| !others.is_empty());
        match others {
            Some(others) if is_first => {
                let next = others.remove(0);
                self.rename(next);
            }
            Some(others) => others.retain(|other| !other.is(parent, name)),
            None => self.removed |= is_first,
        }
    }
}

impl Node {
    pub(super) fn new(id: u64, stat: &Stat, name: Option<Name>) -> Self {
        let state = Mutex::new(State { name, ..State::default() });
        Self { id, device: stat.device, inode: stat.raw.stx_ino, birth: stat.birth(), kind: stat.kind(), state }
    }

    pub fn is_dir(&self) -> bool {
        self.kind == FileType::Directory
    }

    /// Whether `stat` is of this node's file. Overlayfs changes the birth time when it copies a file
    /// up, so that is left out; a reused number under the same path is as good as the same file.
    pub(super) fn is(&self, stat: &Stat) -> bool {
        (self.device, self.inode, self.kind) == (stat.device, stat.raw.stx_ino, stat.kind())
    }

    /// Whether the session made this file with `O_TMPFILE`, and has not linked it yet.
    pub fn is_unnamed(&self) -> bool {
        self.state.lock().rare.as_ref().is_some_and(|rare| rare.unnamed)
    }

    /// A handle through which the file is open on the host.
    pub(super) fn any_handle(&self) -> Option<Arc<Handle>> {
        self.state.lock().rare.as_ref()?.handles.iter().find(|handle| handle.file().is_ok()).cloned()
    }

    /// Whether nobody has the file open for writing. The kernel reports a close a moment late.
    pub(super) fn comes_to_rest(&self) -> bool {
        let is_written =
            || self.state.lock().rare.as_ref().is_some_and(|rare| rare.handles.iter().any(|handle| handle.writable));
        (0..20).any(|tries| {
            std::thread::sleep(std::time::Duration::from_millis(tries.min(1)));
            !is_written()
        })
    }

    /// Notes that a request in this directory starts or stops waiting for an answer.
    pub fn note_parked(&self, parked: bool) {
        let state = &mut *self.state.lock();
        state.rare().parked = state.rare().parked.saturating_add_signed(if parked { 1 } else { -1 });
        state.tidy();
    }

    /// Notes a change made through the mount, after which the kernel asks for attributes again.
    pub(super) fn note_own_change(&self) {
        self.state.lock().reported = 0;
    }
}

/// A long chain of parents would overflow the stack if each dropped the next.
impl Drop for Node {
    fn drop(&mut self) {
        let mut name = self.state.get_mut().name.take();
        while let Some(mut parent) = name.and_then(|name| Arc::into_inner(name.parent)) {
            name = parent.state.get_mut().name.take();
        }
    }
}
