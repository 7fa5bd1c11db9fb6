//! What is known of a directory's entries.

use std::ffi::OsStr;
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::backing::ids::NodeId;

/// The only names that the kernel may remember as missing.
///
/// The kernel fails an open of a remembered name without asking, so it would miss a file that the host has just made.
/// These names are worth that. Tools that walk a tree, such as git and rg, try them in each directory, and any file
/// that such a tool has opened before has brought the kernel up to date.
pub const PROBED_NAMES: [&str; 7] =
    [".gitignore", ".gitattributes", ".git", ".ignore", ".rgignore", ".fdignore", ".jj"];

/// Whether the host's changes in a directory are reported, and by what.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Watch {
    #[default]
    Untried,
    Failed,
    Fanotify,
    /// inotify also reports the guard's own changes, and cannot tell them from the host's.
    Inotify,
}

impl Watch {
    pub fn is_active(self) -> bool {
        matches!(self, Self::Fanotify | Self::Inotify)
    }
}

/// What a directory's node has beyond any other node.
#[derive(Default)]
pub struct Directory {
    /// The names that the kernel may have cached, each with its node.
    children: FxHashMap<Arc<OsStr>, NodeId>,
    /// One bit for each of the probed names that the kernel may remember as missing.
    missing: u8,
    pub watch: Watch,
    /// Counts the host's changes here. An entry that was read while it rose must not be cached.
    pub changes: u32,
    /// The names that the host has just made or removed, as a Bloom filter with one bit for each. The kernel must not
    /// cache them, since they may change again while it is finishing a lookup, which cannot be taken back.
    new_names: u64,
    /// The second of the session at which `new_names` stops counting.
    new_names_until: u32,
}

/// For how many seconds a name counts as new.
const NEW_NAME_SECONDS: u32 = 2;

/// The name's bit in `Directory::missing`, or 0 if it is not one of the probed names.
fn probe_bit(name: &OsStr) -> u8 {
    PROBED_NAMES.iter().position(|probed| name == *probed).map_or(0, |index| 1 << index)
}

/// The name's bit in `Directory::new_names`.
fn hash_bit(name: &OsStr) -> u64 {
    1 << (FxBuildHasher.hash_one(name) % 64)
}

impl Directory {
    pub fn child(&self, name: &OsStr) -> Option<NodeId> {
        self.children.get(name).copied()
    }

    /// Notes that the host has made or removed a name. `now` is in seconds since the session began.
    pub fn note_new_name(&mut self, name: &OsStr, now: u32) {
        self.note_change();
        if now >= self.new_names_until {
            self.new_names = 0;
        }
        self.new_names |= hash_bit(name);
        self.new_names_until = now.saturating_add(NEW_NAME_SECONDS);
    }

    pub fn note_change(&mut self) {
        self.changes = self.changes.wrapping_add(1);
    }

    /// Whether the host may just have made or removed the name. That can be true of a name that only shares its bit.
    pub fn is_new_name(&self, name: &OsStr, now: u32) -> bool {
        now < self.new_names_until && self.new_names & hash_bit(name) != 0
    }

    /// All names that the kernel may have cached, as present or as missing.
    pub fn cached_names(&self) -> Vec<Arc<OsStr>> {
        self.children.keys().cloned().chain(self.missing_names().into_iter().map(Arc::from)).collect()
    }

    pub fn has_children(&self) -> bool {
        !self.children.is_empty()
    }

    pub(super) fn insert(&mut self, name: Arc<OsStr>, node: NodeId) {
        self.children.insert(name, node);
    }

    /// Takes a name out, unless it has come to stand for another node.
    pub fn remove(&mut self, name: &OsStr, node: NodeId) {
        if self.child(name) == Some(node) {
            self.children.remove(name);
        }
    }

    /// Says whether the kernel may remember that the name is missing, and notes it if so.
    pub fn note_missing(&mut self, name: &OsStr) -> bool {
        self.missing |= probe_bit(name);
        probe_bit(name) != 0
    }

    /// Whether the kernel may remember the name as missing.
    pub fn may_seem_missing(&self, name: &OsStr) -> bool {
        self.missing & probe_bit(name) != 0
    }

    pub fn missing_names(&self) -> Vec<&'static OsStr> {
        PROBED_NAMES.into_iter().map(OsStr::new).filter(|name| self.may_seem_missing(name)).collect()
    }
}
