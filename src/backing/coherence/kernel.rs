//! The kernel's caches, as far as the guard can change them.

use std::ffi::OsStr;

use crate::backing::ids::NodeId;

/// The kernel may have dropped the thing already, so failures mean nothing.
pub trait Kernel: Send + Sync {
    /// This does not wait for any request.
    fn drop_attributes(&self, node: NodeId);
    /// Drops the attributes, and the pages from `offset` on. It waits for reads and writes of those pages.
    fn drop_pages(&self, node: NodeId, offset: u64);
    /// Puts bytes into the cache, and raises the file's size to include them. It waits as `drop_pages` does.
    fn store(&self, node: NodeId, offset: u64, bytes: &[u8]);
    /// Also detaches whatever is mounted on or under the name. It waits for the directory's lock.
    fn drop_name(&self, directory: NodeId, name: &OsStr);
    /// Has the name looked up again on its next use. It waits for the directory's lock.
    fn expire_name(&self, directory: NodeId, name: &OsStr);
    /// Whether `expire_name` works (Linux 6.2).
    fn can_expire(&self) -> bool;
}
