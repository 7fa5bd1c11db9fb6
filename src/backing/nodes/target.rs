//! A node together with the path by which it is judged.

use std::ffi::OsStr;
use std::sync::Arc;

use super::node::{Name, Node};
use crate::access::RealPath;

/// A node with the path by which it is judged, and then reached.
#[derive(Clone)]
pub struct Target {
    pub node: Arc<Node>,
    pub path: RealPath,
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
        Self { path: node.path(top), node }
    }

    pub fn child(self, name: &OsStr) -> Child<'_> {
        Child { path: self.path.child(name), parent: self, name }
    }
}

impl Child<'_> {
    pub(in crate::backing) fn to_name(&self) -> Name {
        Name::new(&self.parent.node, self.name)
    }
}
