//! Kernel passthrough, for a guard that root has started: writes to a new file skip the guard.
//!
//! It is kept to new, write-only files, because small warm reads are faster from the page cache. The
//! kernel cannot mix the two on one inode, so all opens of such a file pass through until the last ends.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fuser::{BackingId, FopenFlags, InitFlags, KernelConfig, ReplyCreate};
use parking_lot::Mutex;
use rustix::fs::OFlags;

use crate::backing::ops::files::Opened;
use crate::backing::{Handle, HandleId, NodeId};
use crate::guard::must_see_writes;
use crate::sys::features::Feature;
use crate::sys::thread::with_reserve;

/// The only flags that go with passthrough.
pub const FLAGS: FopenFlags = FopenFlags::FOPEN_NOFLUSH;

const RUSH: Duration = Duration::from_millis(1);

/// A node's backing file, and the handles that use it.
type Users = (Arc<BackingId>, Vec<HandleId>);

#[derive(Default)]
pub struct Passthrough {
    available: AtomicBool,
    nodes: Mutex<HashMap<NodeId, Users>>,
    last_made: Mutex<Option<Instant>>,
}

impl Passthrough {
    pub fn negotiate(&self, config: &mut KernelConfig) {
        let agreed = Feature::Passthrough.is_wanted()
            && config.add_capabilities(InitFlags::FUSE_PASSTHROUGH).is_ok()
            && config.set_max_stack_depth(1).is_ok();
        self.available.store(agreed, Ordering::Relaxed);
    }

    fn is_available(&self) -> bool {
        self.available.load(Ordering::Relaxed)
    }

    /// Files that are made in quick succession are small, and not worth setting up.
    fn is_in_a_rush(&self) -> bool {
        self.last_made.lock().replace(Instant::now()).is_some_and(|before| before.elapsed() < RUSH)
    }

    pub fn begin(&self, reply: &ReplyCreate, node: NodeId, opened: &Opened, flags: OFlags) -> Option<Arc<BackingId>> {
        let is_suitable =
            opened.is_new && flags & OFlags::ACCMODE == OFlags::WRONLY && !must_see_writes(&opened.handle);
        if !is_suitable || !self.is_available() || self.is_in_a_rush() {
            return self.join(&opened.handle);
        }
        let file = opened.handle.file().ok()?;
        // This fails on a stacked filesystem, and for a root that is only a container's.
        let backing = Arc::new(with_reserve(|| reply.open_backing(file)).ok()?.ok()?);
        self.nodes.lock().insert(node, (backing.clone(), vec![opened.handle.id]));
        opened.handle.is_passed_through.store(true, Ordering::SeqCst);
        Some(backing)
    }

    pub fn join(&self, handle: &Handle) -> Option<Arc<BackingId>> {
        let mut nodes = self.is_available().then(|| self.nodes.lock())?;
        let (backing, handles) = nodes.get_mut(&handle.node)?;
        handles.push(handle.id);
        handle.is_passed_through.store(true, Ordering::SeqCst);
        Some(backing.clone())
    }

    pub fn release(&self, node: NodeId, handle: HandleId) {
        let Some(mut nodes) = self.is_available().then(|| self.nodes.lock()) else { return };
        let Some((_, handles)) = nodes.get_mut(&node) else { return };
        handles.retain(|&other| other != handle);
        if handles.is_empty() {
            let last = nodes.remove(&node);
            // Older kernels want the capability for closing too.
            let _ = with_reserve(|| drop(last));
        }
    }
}
