//! A node together with the path by which it is judged.

use std::ffi::OsStr;
use std::sync::Arc;

use super::node::{AllowedKinds, Name, Node, rename_count};
use crate::access::{Kinds, RealPath};

/// A node with the path by which it is judged, and then reached.
#[derive(Clone)]
pub struct Target {
    pub node: Arc<Node>,
    pub path: RealPath,
    /// The count of renames at which `path` was the node's path. It is `None` if the count rose while the path was put
    /// together.
    renames: Option<u64>,
}

/// A name in a directory, which may or may not exist.
pub struct Child<'a> {
    pub parent: Target,
    pub name: &'a OsStr,
    pub path: RealPath,
}

impl Target {
    /// `top` is the path of the root node.
    pub(super) fn new(node: Arc<Node>, top: &RealPath) -> Self {
        let before = rename_count();
        let path = node.path(top);
        let renames = (before == rename_count()).then_some(before);
        Self { node, path, renames }
    }

    pub fn child(self, name: &OsStr) -> Child<'_> {
        Child { path: self.path.child(name), parent: self, name }
    }

    /// The kinds of access that `judge` allows at the path. The node keeps the result until the rules' `edition` or any
    /// name changes, which spares each later open the matching of its path.
    pub fn allowed_kinds(&self, edition: u32, judge: impl FnOnce() -> Kinds) -> Kinds {
        let Some(renames) = self.renames else { return judge() };
        let cached = self.node.allowed_kinds();
        if cached.renames == renames && cached.edition == edition {
            return cached.kinds;
        }
        let kinds = judge();
        self.node.set_allowed_kinds(AllowedKinds { renames, edition, kinds });
        kinds
    }
}

impl Child<'_> {
    pub(in crate::backing) fn to_name(&self) -> Name {
        Name::new(&self.parent.node, self.name)
    }
}
