//! A node together with the path by which it is judged.

use std::ffi::OsStr;
use std::sync::Arc;

use super::node::{Memo, Name, Node, rename_count};
use crate::access::{Boundary, Kinds};

/// A node with the path by which it is judged, and then reached.
#[derive(Clone)]
pub struct Target {
    pub node: Arc<Node>,
    pub path: Boundary,
    /// The count of renames at which that was the node's path, unless it rose while the path was put together.
    renames: Option<u64>,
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
        let before = rename_count();
        let path = node.path(top);
        Self { node, path, renames: (before == rename_count()).then_some(before) }
    }

    pub fn child(self, name: &OsStr) -> Child<'_> {
        Child { path: self.path.child(name), parent: self, name }
    }

    /// What `judge` gives for the path. The node keeps that until the rules' `edition` or any name changes.
    pub fn allowed(&self, edition: u32, judge: impl FnOnce() -> Kinds) -> Kinds {
        let Some(renames) = self.renames else { return judge() };
        let memo = self.node.memo();
        if (memo.renames, memo.edition) == (renames, edition) {
            return memo.kinds;
        }
        let kinds = judge();
        self.node.set_memo(Memo { renames, edition, kinds });
        kinds
    }
}

impl Child<'_> {
    pub(in crate::backing) fn to_name(&self) -> Name {
        Name::new(&self.parent.node, self.name)
    }
}
