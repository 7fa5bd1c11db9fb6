//! The kernel's caches, as far as the guard can change them.

use std::ffi::OsStr;

use crate::backing::ids::NodeId;

/// The notifications that change the kernel's caches. None reports a failure, since the kernel may have dropped the
/// thing already.
pub trait Kernel: Send + Sync {
    /// Drops a node's attributes. The call does not wait for any request.
    fn drop_attributes(&self, node: NodeId);
    /// Drops the attributes, and the pages from `offset` on. The call waits for reads and writes of those pages.
    fn drop_pages(&self, node: NodeId, offset: u64);
    /// Puts bytes into the cache, and raises the file's size to include them. The call waits as `drop_pages` does.
    fn store(&self, node: NodeId, offset: u64, bytes: &[u8]);
    /// Drops a name, which also detaches whatever is mounted on or under it. The call waits for the directory's lock.
    fn drop_name(&self, directory: NodeId, name: &OsStr);
    /// Has the name looked up again on its next use. The call waits for the directory's lock.
    fn expire_name(&self, directory: NodeId, name: &OsStr);
    /// Whether `expire_name` works (Linux 6.2).
    fn can_expire(&self) -> bool;
}
