//! What the guard knows of a FUSE request, and the values with which it replies.

use crate::backing::ops::entries::{self, LookupResult};
use crate::backing::ops::entry::Entry;
use crate::backing::ops::files::{self, Opened};
use crate::backing::ops::io::Written;
use crate::backing::ops::listing::Listed;
use crate::backing::{Backing, CallStage, NodeId, RequestId};
use crate::sys::lock::RangeLock;

/// The groups of requests that the guard treats differently.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RequestClass {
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

/// The parts of a request that are the same for each operation: who makes it, and on which nodes.
#[derive(Clone, Copy)]
pub struct RequestInfo {
    pub id: RequestId,
    pub class: RequestClass,
    /// The node that the request is about. For a request about a name, this is the directory.
    pub node: NodeId,
    /// The new directory of a rename, or the source of a link or a copy.
    pub second_node: Option<NodeId>,
    pub tid: u32,
    pub uid: u32,
    pub gid: u32,
}

impl RequestInfo {
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        [self.node].into_iter().chain(self.second_node)
    }

    /// Whether the kernel keeps the request's nodes locked until it has the reply.
    pub fn keeps_nodes_locked(&self) -> bool {
        use RequestClass::{Change, Create, Listing, Name, Write};
        matches!(self.class, Create | Listing | Name | Change | Write)
    }

    /// Whether a mount that serves other users performs the request with the caller's ids.
    pub fn acts_as_caller(&self) -> bool {
        !matches!(
            self.class,
            RequestClass::Lookup | RequestClass::Attributes | RequestClass::Query | RequestClass::Handle
        )
    }

    pub fn changes_nothing(&self) -> bool {
        matches!(
            self.class,
            RequestClass::Lookup
                | RequestClass::Attributes
                | RequestClass::ReadLink
                | RequestClass::Read
                | RequestClass::Query
        )
    }

    /// The request's part in a system call by path, which the kernel tries again after `ESTALE`.
    pub fn stage(&self) -> CallStage {
        match self.class {
            RequestClass::Lookup | RequestClass::Attributes | RequestClass::ReadLink => CallStage::Walk,
            RequestClass::Open => CallStage::Open(self.node),
            _ => CallStage::Last,
        }
    }
}

/// The value with which an operation succeeds.
pub trait ReplyValue: Sized + Send + 'static {
    /// Releases the lookups and handles that the value holds. The request was abandoned, so the kernel never will.
    fn discard(self, _: &Backing) {}
}

impl ReplyValue for () {}
impl ReplyValue for u64 {}
impl ReplyValue for usize {}
impl ReplyValue for Vec<u8> {}
impl ReplyValue for Written {}
impl ReplyValue for rustix::fs::StatVfs {}
impl ReplyValue for Option<(RangeLock, u32)> {}

/// Attributes alone, for which the kernel counts no lookup.
pub struct Attributes(pub Entry);

impl ReplyValue for Attributes {}

impl ReplyValue for Entry {
    fn discard(self, backing: &Backing) {
        entries::forget(backing, self.id, 1);
    }
}

impl ReplyValue for LookupResult {
    fn discard(self, backing: &Backing) {
        if let Self::Entry(entry) = self {
            entry.discard(backing);
        }
    }
}

impl ReplyValue for Opened {
    fn discard(self, backing: &Backing) {
        files::abandon(backing, &self.handle);
    }
}

impl ReplyValue for (Entry, Opened) {
    fn discard(self, backing: &Backing) {
        let (entry, opened) = self;
        opened.discard(backing);
        entry.discard(backing);
    }
}

/// The entries for one reply to `READDIRPLUS`. A part with no entries ends the listing.
pub struct ListingPart {
    pub entries: Vec<Listed>,
    /// The kernel must never hold all of this listing, since it would serve that to callers whom a rule refuses.
    pub is_restricted: bool,
}

impl ReplyValue for ListingPart {
    fn discard(self, backing: &Backing) {
        for listed in self.entries.into_iter().filter(|listed| listed.name != "." && listed.name != "..") {
            listed.entry.discard(backing);
        }
    }
}
