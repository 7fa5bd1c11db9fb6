//! A file that the kernel knows by number, and the names under which it was found.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rustix::fs::FileType;

use super::cache::Cache;
use super::directory::Directory;
use crate::access::RealPath;
use crate::backing::handle::Handle;
use crate::backing::ids::{HandleId, NodeId};
use crate::backing::reader::ReadTracker;
use crate::backing::stat::Stat;

/// How many names of one file are kept. A further one displaces the oldest, which then counts as lost.
const MAX_NAMES: usize = 16;

/// A name in a directory that the kernel knows.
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

    /// The path of this name beneath `top`, the path of the root node.
    pub fn path(&self, top: &RealPath) -> RealPath {
        self.parent.path(top).child(&*self.name)
    }
}

/// A file or directory that the kernel knows.
///
/// No lock of a node is held while another is taken, whether of the same node or of another.
pub struct Node {
    pub id: NodeId,
    pub device: u64,
    pub(super) inode: u64,
    /// See [`Stat::birth_hash`].
    birth_hash: u32,
    pub kind: FileType,
    /// The file's filesystem has a server, so any call on it may hang.
    pub is_remote: bool,
    /// How many lookups the kernel has not forgotten yet. The count changes only under the table's lock.
    pub(super) lookups: AtomicU64,
    state: Mutex<State>,
    cache: Mutex<Cache>,
    /// Allocated at its first use, so that a file's node does not pay for it.
    directory: Mutex<Option<Box<Directory>>>,
}

#[derive(Default)]
struct State {
    /// The name last used, which a removed file keeps, to be judged by. Only the root has none.
    name: Option<Name>,
    /// The file has lost its last known name.
    is_removed: bool,
    /// In place of its last name, the file has been given one in the history, which must not count as a link inside.
    is_in_history: bool,
    /// The session made this file with `O_TMPFILE`, and has not linked it yet.
    is_unnamed: bool,
    /// The session made this file.
    is_new: bool,
    extra: Option<Box<Extra>>,
}

/// What few nodes have at any moment. It is allocated apart, which keeps a tree of a million nodes small.
#[derive(Default)]
struct Extra {
    other_names: Vec<Name>,
    /// Holds a removed file, so that it stays usable and its number is not reused.
    pin: Option<Arc<OwnedFd>>,
    /// When the node last lost a name without the kernel's knowledge.
    lost_name_at: Option<Instant>,
    handles: Vec<Arc<Handle>>,
}

impl State {
    fn extra(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }

    fn free_extra_if_empty(&mut self) {
        let Some(Extra { other_names, pin, lost_name_at, handles }) = self.extra.as_deref() else { return };
        if other_names.is_empty() && pin.is_none() && lost_name_at.is_none() && handles.is_empty() {
            self.extra = None;
        }
    }

    fn other_names(&self) -> &[Name] {
        self.extra.as_ref().map_or(&[], |extra| &extra.other_names)
    }

    fn handles(&self) -> &[Arc<Handle>] {
        self.extra.as_ref().map_or(&[], |extra| &extra.handles)
    }

    fn names(&self) -> impl Iterator<Item = &Name> {
        let first = if self.is_removed { None } else { self.name.as_ref() };
        first.into_iter().chain(self.other_names())
    }

    /// Sets the first name, and gives the one before.
    fn replace_name(&mut self, name: Name) -> Option<Name> {
        self.is_in_history = false;
        self.name.replace(name)
    }

    fn drop_name(&mut self, parent: &Node, name: &OsStr) {
        let is_first = self.name.as_ref().is_some_and(|first| first.is(parent, name));
        if self.other_names().is_empty() {
            if is_first {
                self.is_removed = true;
            }
        } else if is_first {
            let next = self.extra().other_names.remove(0);
            self.replace_name(next);
        } else {
            self.extra().other_names.retain(|other| !other.is(parent, name));
        }
    }
}

impl Node {
    pub(super) fn new(id: NodeId, stat: &Stat, is_remote: bool, name: Option<Name>) -> Self {
        Self {
            id,
            device: stat.device,
            inode: stat.raw.stx_ino,
            birth_hash: stat.birth_hash(),
            kind: stat.kind(),
            is_remote,
            lookups: 0.into(),
            state: Mutex::new(State { name, ..State::default() }),
            cache: Mutex::new(Cache::new(stat.raw.stx_size)),
            directory: Mutex::default(),
        }
    }

    pub fn is_dir(&self) -> bool {
        self.kind == FileType::Directory
    }

    pub fn is_watched_directory(&self) -> bool {
        self.is_dir() && self.directory().watch.is_active()
    }

    /// Whether `stat` is of this node's file. The time of birth is left out, since overlayfs changes it when it copies
    /// a file up. A reused number under the same path is as good as the same file.
    pub fn is(&self, stat: &Stat) -> bool {
        (self.device, self.inode, self.kind) == (stat.device, stat.raw.stx_ino, stat.kind())
    }

    /// Whether `stat` has the time of birth that this node's file had when it was first seen.
    pub fn has_birth_of(&self, stat: &Stat) -> bool {
        self.birth_hash == stat.birth_hash()
    }

    /// Locks the record of what the kernel may have cached of the file.
    pub(in crate::backing) fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock()
    }

    /// Locks the record of the directory's entries.
    pub(in crate::backing) fn directory(&self) -> MappedMutexGuard<'_, Directory> {
        MutexGuard::map(self.directory.lock(), |directory| &mut **directory.get_or_insert_default())
    }

    /// The name by which the node is judged.
    pub fn name(&self) -> Option<Name> {
        self.state.lock().name.clone()
    }

    /// The names that the node still has.
    pub fn names(&self) -> Vec<Name> {
        self.state.lock().names().cloned().collect()
    }

    pub fn has_several_names(&self) -> bool {
        !self.state.lock().other_names().is_empty()
    }

    pub fn has_name(&self, parent: &Node, name: &OsStr) -> bool {
        self.state.lock().names().any(|known| known.is(parent, name))
    }

    /// The directories above the node, nearest first.
    pub fn ancestors(&self) -> impl Iterator<Item = Arc<Node>> + use<> {
        let parent = |node: &Node| Some(node.state.lock().name.as_ref()?.parent.clone());
        std::iter::successors(parent(self), move |node| parent(node))
    }

    /// This node, and then the directories above it.
    pub(in crate::backing) fn self_and_ancestors(self: &Arc<Self>) -> impl Iterator<Item = Arc<Node>> + use<> {
        std::iter::once(self.clone()).chain(self.ancestors())
    }

    pub(in crate::backing) fn is_beneath(&self, directory: NodeId) -> bool {
        self.ancestors().any(|above| above.id == directory)
    }

    /// The node's path beneath `top`, the path of the root node. It is put together from the end, so that
    /// only one node is locked at a time.
    pub fn path(&self, top: &RealPath) -> RealPath {
        let mut reversed = Vec::with_capacity(256);
        // This closure adds a node's name, backwards, and gives its parent.
        let mut push_name = |node: &Node| {
            let state = node.state.lock();
            let name = state.name.as_ref()?;
            reversed.extend(name.name.as_bytes().iter().rev());
            reversed.push(b'/');
            Some(name.parent.clone())
        };
        let mut above = push_name(self);
        while let Some(node) = above {
            above = push_name(&node);
        }
        // Beneath `/`, the first name has brought the slash already.
        if reversed.is_empty() || top.bytes() != b"/" {
            reversed.extend(top.bytes().iter().rev());
        }
        reversed.reverse();
        RealPath::new_unchecked(OsString::from_vec(reversed).into())
    }

    /// Makes `name` the first of the node's names. A directory keeps no other.
    pub(super) fn add_name(&self, name: Name) {
        let mut state = self.state.lock();
        state.drop_name(&name.parent, &name.name);
        let previous = state.replace_name(name.clone());
        let was_removed = std::mem::take(&mut state.is_removed);
        let mut displaced = Vec::new();
        if was_removed {
            state.extra().pin = None;
            state.is_unnamed = false;
        } else if self.is_dir() {
            displaced.extend(previous);
        } else if let Some(previous) = previous {
            let others = &mut state.extra().other_names;
            others.insert(0, previous);
            displaced = others.split_off(others.len().min(MAX_NAMES - 1));
            if !displaced.is_empty() {
                state.extra().lost_name_at = Some(Instant::now());
            }
        }
        state.free_extra_if_empty();
        drop(state);
        for old in displaced {
            old.parent.directory().remove(&old.name, self.id);
        }
        name.parent.directory().insert(name.name.clone(), self.id);
    }

    /// Takes a name away. Without its last one, the node counts as removed.
    pub(in crate::backing) fn drop_name(&self, parent: &Node, name: &OsStr) {
        self.state.lock().drop_name(parent, name);
        parent.directory().remove(name, self.id);
    }

    /// As [`Self::drop_name`], for a name that the host has taken, and that the kernel may still have cached.
    pub(in crate::backing) fn lose_name(&self, name: &Name) {
        if self.has_name(&name.parent, &name.name) {
            self.state.lock().extra().lost_name_at = Some(Instant::now());
        }
        self.drop_name(&name.parent, &name.name);
    }

    pub(super) fn has_lost_name_within(&self, span: Duration) -> bool {
        self.state.lock().extra.as_ref().and_then(|extra| extra.lost_name_at).is_some_and(|at| at.elapsed() < span)
    }

    pub fn is_removed(&self) -> bool {
        self.state.lock().is_removed
    }

    /// Whether the history has kept the file when it lost a name.
    pub fn is_in_history(&self) -> bool {
        self.state.lock().is_in_history
    }

    pub fn mark_in_history(&self) {
        self.state.lock().is_in_history = true;
    }

    /// The file's device and inode on the host.
    pub fn device_and_inode(&self) -> (u64, u64) {
        (self.device, self.inode)
    }

    /// Whether the session made the file with `O_TMPFILE`, and has not linked it yet.
    pub fn is_unnamed(&self) -> bool {
        self.state.lock().is_unnamed
    }

    pub(in crate::backing) fn mark_unnamed(&self) {
        self.state.lock().is_unnamed = true;
    }

    /// Whether the session made the file.
    pub(in crate::backing) fn is_new(&self) -> bool {
        self.state.lock().is_new
    }

    pub(in crate::backing) fn mark_new(&self) {
        self.state.lock().is_new = true;
    }

    /// Holds a removed file by an `O_PATH` descriptor or an open one, so that it stays usable and its number is not
    /// reused.
    pub(in crate::backing) fn set_pin(&self, file: OwnedFd) {
        self.state.lock().extra().pin = Some(Arc::new(file));
    }

    pub(in crate::backing) fn pin(&self) -> Option<Arc<OwnedFd>> {
        self.state.lock().extra.as_ref()?.pin.clone()
    }

    /// Takes the pin away, and gives its descriptor unless another thread is still using that.
    pub(in crate::backing) fn take_pin(&self) -> Option<OwnedFd> {
        let pin = self.state.lock().extra.as_mut()?.pin.take()?;
        Arc::into_inner(pin)
    }

    pub(in crate::backing) fn add_handle(&self, handle: Arc<Handle>) {
        self.state.lock().extra().handles.push(handle);
    }

    pub(in crate::backing) fn remove_handle(&self, id: HandleId) {
        let mut state = self.state.lock();
        state.extra().handles.retain(|handle| handle.id != id);
        state.free_extra_if_empty();
    }

    pub fn has_handle(&self, is_wanted: impl Fn(&Handle) -> bool) -> bool {
        self.state.lock().handles().iter().any(|handle| is_wanted(handle))
    }

    pub fn handles_with_drafts(&self) -> Vec<Arc<Handle>> {
        self.state.lock().handles().iter().filter(|handle| handle.draft.get().is_some()).cloned().collect()
    }

    /// The trackers that tell who is reading through each of the file's handles.
    pub(in crate::backing) fn read_trackers(&self) -> Vec<Arc<ReadTracker>> {
        self.state.lock().handles().iter().map(|handle| handle.read_tracker.clone()).collect()
    }

    /// A handle through which the file is open on the host.
    pub(in crate::backing) fn any_handle(&self) -> Option<Arc<Handle>> {
        self.state.lock().handles().iter().find(|handle| handle.file().is_ok()).cloned()
    }
}

/// Drops the chain of parents in a loop, since a long one would overflow the stack if each dropped the next.
impl Drop for Node {
    fn drop(&mut self) {
        let mut name = self.state.get_mut().name.take();
        while let Some(mut parent) = name.and_then(|name| Arc::into_inner(name.parent)) {
            name = parent.state.get_mut().name.take();
        }
    }
}
