//! A node's path, and what is known to be allowed there.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::node::{Name, Node};
use super::spares::Spare;
use crate::access::{Boundary, Kinds};

/// Counts changes of name. While it stands still, so does the path of every node.
static RENAMINGS: AtomicU64 = AtomicU64::new(1);

/// Must be called with the node locked, so that whoever sees the new name sees the new count too.
pub(super) fn note_renaming() {
    RENAMINGS.fetch_add(1, Ordering::SeqCst);
}

/// The kinds of access that some rules were found to allow at a node's path.
#[derive(Default)]
pub(super) struct Allowance {
    renamings: u64,
    rules: u32,
    kinds: Kinds,
}

/// A node with the path by which it is judged, and then reached.
pub struct Target {
    pub node: Arc<Node>,
    pub path: Boundary,
    /// The count at which that was the node's path, unless a name changed while it was put together.
    renamings: Option<u64>,
}

/// A name in a directory, which may or may not exist.
pub struct Child<'a> {
    pub parent: Target,
    pub name: &'a OsStr,
    pub path: Boundary,
}

impl Target {
    /// `top` is the path of the root node.
    pub(super) fn new(node: Arc<Node>, top: &Boundary) -> Self {
        let before = RENAMINGS.load(Ordering::SeqCst);
        let path = path_of(&node, None, top, Spare::spare());
        Self { node, path, renamings: Some(before).filter(|&count| count == RENAMINGS.load(Ordering::SeqCst)) }
    }

    pub fn child(self, name: &OsStr) -> Child<'_> {
        Child { path: self.path.child(name), parent: self, name }
    }

    /// What `judge` gives for the path. The node keeps that until `rules` or any name changes.
    pub fn allowed(&self, rules: u32, judge: impl FnOnce() -> Kinds) -> Kinds {
        let Some(renamings) = self.renamings else { return judge() };
        let Allowance { renamings: then, rules: under, kinds } = self.node.state.lock().allowance;
        if (then, under) == (renamings, rules) {
            return kinds;
        }
        let kinds = judge();
        self.node.state.lock().allowance = Allowance { renamings, rules, kinds };
        kinds
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        self.path.take_bytes().shelve();
    }
}

impl Name {
    /// The path of this name beneath `top`, the path of the root node.
    pub fn path(&self, top: &Boundary) -> Boundary {
        path_of(&self.parent, Some(&self.name), top, Vec::new())
    }
}

/// Puts a path together from the end, so that no more than one node is locked at a time.
fn path_of(node: &Node, last: Option<&OsStr>, top: &Boundary, mut reversed: Vec<u8>) -> Boundary {
    reversed.clear();
    reversed.reserve(256);
    let mut push = |name: &OsStr| {
        reversed.extend(name.as_bytes().iter().rev());
        reversed.push(b'/');
    };
    last.into_iter().for_each(&mut push);
    let mut climb = |node: &Node| {
        node.state.lock().name.as_ref().map(|name| {
            push(&name.name);
            name.parent.clone()
        })
    };
    let mut above = climb(node);
    while let Some(node) = above {
        above = climb(&node);
    }
    if reversed.is_empty() || top.bytes() != b"/" {
        reversed.extend(top.bytes().iter().rev());
    }
    reversed.reverse();
    Boundary::from_entries(OsString::from_vec(reversed).into())
}
