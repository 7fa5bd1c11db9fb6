//! One request of the kernel's, and what its sort implies.

use crate::backing::ops::entries::{self, Found};
use crate::backing::ops::entry::Entry;
use crate::backing::ops::files::{self, Opened};
use crate::backing::ops::io::Written;
use crate::backing::ops::listing::Listed;
use crate::backing::{Backing, NodeId, RequestId, Stage};
use crate::sys::lock::RangeLock;

/// The sorts of request that are treated differently.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Lookup,
    Attributes,
    ReadLink,
    Open,
    Create,
    /// Lists a directory for which no open has come. The kernel keeps its entries from changing meanwhile.
    Listing,
    /// Makes, removes or moves a name. The kernel keeps the directories locked meanwhile.
    Name,
    /// Changes attributes. The kernel keeps the node locked meanwhile.
    Change,
    /// Reads something by path with the caller's own permissions.
    Read,
    /// Asks something by path that is the same for every caller.
    Query,
    /// Writes through a handle, which was judged when it was opened.
    Write,
    /// Any other use of a handle.
    Handle,
}

#[derive(Clone, Copy)]
pub struct Request {
    pub id: RequestId,
    pub class: Class,
    /// The node that it is about or, for a name, the directory.
    pub node: NodeId,
    /// The new directory of a rename.
    pub second: Option<NodeId>,
    pub tid: u32,
    pub uid: u32,
    pub gid: u32,
}

impl Request {
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        [self.node].into_iter().chain(self.second)
    }

    /// The nodes that the kernel keeps locked until it has the reply.
    pub fn locked(&self) -> impl Iterator<Item = NodeId> + use<> {
        let locks = matches!(self.class, Class::Create | Class::Listing | Class::Name | Class::Change | Class::Write);
        self.nodes().filter(move |_| locks)
    }

    /// Whether a mount that serves other users performs it with the caller's ids.
    pub fn acts_as_caller(&self) -> bool {
        !matches!(self.class, Class::Lookup | Class::Attributes | Class::Query | Class::Handle)
    }

    pub fn changes_nothing(&self) -> bool {
        matches!(self.class, Class::Lookup | Class::Attributes | Class::ReadLink | Class::Read | Class::Query)
    }

    /// Its part in a call by path, which the kernel tries again after `ESTALE`.
    pub fn stage(&self) -> Stage {
        match self.class {
            Class::Lookup | Class::Attributes | Class::ReadLink => Stage::Walk,
            Class::Open => Stage::Open(self.node),
            _ => Stage::Last,
        }
    }
}

/// The result of an operation.
pub trait Outcome: Sized + Send + 'static {
    /// Gives back what the result holds, because the request was abandoned before it came.
    fn discard(self, _: &Backing) {}
}

impl Outcome for () {}
impl Outcome for u64 {}
impl Outcome for usize {}
impl Outcome for Vec<u8> {}
impl Outcome for Written {}
impl Outcome for rustix::fs::StatVfs {}
impl Outcome for Option<(RangeLock, u32)> {}

/// Attributes alone, for which the kernel counts no lookup.
pub struct Attributes(pub Entry);

impl Outcome for Attributes {}

impl Outcome for Entry {
    fn discard(self, backing: &Backing) {
        entries::forget(backing, self.id, 1);
    }
}

impl Outcome for Found {
    fn discard(self, backing: &Backing) {
        if let Self::Entry(entry) = self {
            entry.discard(backing);
        }
    }
}

impl Outcome for Opened {
    fn discard(self, backing: &Backing) {
        files::abandon(backing, &self.handle);
    }
}

impl Outcome for (Entry, Opened) {
    fn discard(self, backing: &Backing) {
        self.1.discard(backing);
        self.0.discard(backing);
    }
}

/// A part of a directory's entries. It has none at the end.
pub struct Listing {
    pub entries: Vec<Listed>,
    /// The kernel must never hold all of this listing, since it would serve that to callers whom a rule refuses.
    pub is_restricted: bool,
}

impl Outcome for Listing {
    fn discard(self, backing: &Backing) {
        for listed in self.entries.into_iter().filter(|listed| listed.name != "." && listed.name != "..") {
            listed.entry.discard(backing);
        }
    }
}
