//! Kernel passthrough, for a guard that root has started: writes to a new file skip the guard.
//!
//! Passthrough is kept to new, write-only files, because small warm reads are faster from the page cache. The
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
use crate::sys::thread::with_reserved_capabilities;

/// The only flags that go with passthrough.
pub const FLAGS: FopenFlags = FopenFlags::FOPEN_NOFLUSH;

/// Files that are created less than this far apart belong to a burst.
const BURST_GAP: Duration = Duration::from_millis(1);

/// A node's file as it is registered with the kernel, and the handles that use it.
struct PassthroughFile {
    backing: Arc<BackingId>,
    handles: Vec<HandleId>,
}

/// The files that pass through. Neither lock is held while another is taken.
#[derive(Default)]
pub struct Passthrough {
    available: AtomicBool,
    nodes: Mutex<HashMap<NodeId, PassthroughFile>>,
    last_creation: Mutex<Option<Instant>>,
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

    /// Notes that a file is being created, and gives true if that is part of a burst. The files of a burst are small,
    /// and not worth setting up.
    fn note_creation_in_burst(&self) -> bool {
        self.last_creation.lock().replace(Instant::now()).is_some_and(|before| before.elapsed() < BURST_GAP)
    }

    /// Lets a file that has just been created pass through, if it is suitable. Gives the id for the reply if it does.
    pub fn begin(&self, reply: &ReplyCreate, node: NodeId, opened: &Opened, flags: OFlags) -> Option<Arc<BackingId>> {
        let is_suitable =
            opened.is_new && flags & OFlags::ACCMODE == OFlags::WRONLY && !must_see_writes(&opened.handle);
        if !is_suitable || !self.is_available() {
            return self.join(&opened.handle);
        }
        if self.note_creation_in_burst() {
            return self.join(&opened.handle);
        }
        let file = opened.handle.file().ok()?;
        // Registering fails on a stacked filesystem, and for a root that is only a container's.
        let backing = Arc::new(with_reserved_capabilities(|| reply.open_backing(file)).ok()?.ok()?);
        self.nodes.lock().insert(node, PassthroughFile { backing: backing.clone(), handles: vec![opened.handle.id] });
        opened.handle.is_passed_through.store(true, Ordering::SeqCst);
        Some(backing)
    }

    /// Lets a handle pass through if its file does already. Gives the id for the reply then.
    pub fn join(&self, handle: &Handle) -> Option<Arc<BackingId>> {
        if !self.is_available() {
            return None;
        }
        let mut nodes = self.nodes.lock();
        let PassthroughFile { backing, handles } = nodes.get_mut(&handle.node)?;
        handles.push(handle.id);
        handle.is_passed_through.store(true, Ordering::SeqCst);
        Some(backing.clone())
    }

    pub fn release(&self, node: NodeId, handle: HandleId) {
        if !self.is_available() {
            return;
        }
        let mut nodes = self.nodes.lock();
        let Some(PassthroughFile { handles, .. }) = nodes.get_mut(&node) else { return };
        handles.retain(|&other| other != handle);
        if handles.is_empty() {
            let last = nodes.remove(&node);
            // Older kernels want the capability for closing too.
            let _ = with_reserved_capabilities(|| drop(last));
        }
    }
}
