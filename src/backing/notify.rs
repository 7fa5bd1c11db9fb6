//! Tells the kernel to drop what it has cached.
//!
//! Dropping a name takes its directory's lock, which a parked request may hold for minutes. Names
//! therefore go through threads of their own, one directory at a time, and more are started when
//! those are stuck.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::Node;
use crate::access::Boundary;

const MOST_THREADS: usize = 64;

/// The kernel's caches. It may have dropped the thing already, so failures mean nothing.
pub trait Kernel: Send + Sync {
    /// Never blocks.
    fn drop_attributes(&self, node: u64);
    fn drop_content(&self, node: u64);
    /// Also detaches whatever is mounted on or under the name.
    fn drop_name(&self, directory: u64, name: &OsStr);
    /// Has the name looked up again on its next use.
    fn expire_name(&self, directory: u64, name: &OsStr);
}

#[derive(Default)]
struct Queue {
    /// For each directory, its names and whether each should only expire.
    pending: HashMap<u64, (Arc<Node>, HashMap<OsString, bool>)>,
    busy: HashSet<u64>,
    threads: usize,
    /// A name was sent since the last look.
    progressed: bool,
}

impl Queue {
    fn ready(&self) -> Option<u64> {
        let is_parked = |node: &Node| node.state.lock().rare.as_ref().is_some_and(|rare| rare.parked > 0);
        self.pending.iter().find(|(id, (node, _))| !self.busy.contains(id) && !is_parked(node)).map(|(id, _)| *id)
    }
}

struct Line {
    kernel: Box<dyn Kernel>,
    can_expire: bool,
    queue: Mutex<Queue>,
}

pub struct Notifier {
    line: OnceLock<Arc<Line>>,
    mountpoints: Vec<Boundary>,
}

impl Notifier {
    pub fn new(mountpoints: Vec<Boundary>) -> Self {
        Self { line: OnceLock::new(), mountpoints }
    }

    pub fn connect(&self, kernel: Box<dyn Kernel>, can_expire: bool) {
        self.line.get_or_init(|| Arc::new(Line { kernel, can_expire, queue: Mutex::default() }));
    }

    pub fn can_expire(&self) -> bool {
        self.line.get().is_some_and(|line| line.can_expire)
    }

    /// Whether dropping the name at `path` would detach a mount.
    pub fn holds_mount(&self, path: &Boundary) -> bool {
        self.mountpoints.iter().any(|mountpoint| mountpoint.starts_with(path))
    }

    pub fn attributes(&self, node: &Node) {
        self.line.get().inspect(|line| line.kernel.drop_attributes(node.id));
    }

    pub fn content(&self, node: &Node) {
        self.line.get().inspect(|line| line.kernel.drop_content(node.id));
    }

    /// Queues a name. With `gently` it only expires, where the kernel can do that.
    pub fn name(&self, directory: &Arc<Node>, name: &OsStr, gently: bool) {
        let Some(line) = self.line.get() else { return };
        let mut queue = line.queue.lock();
        let (_, names) = queue.pending.entry(directory.id).or_insert_with(|| (directory.clone(), HashMap::new()));
        names.insert(name.into(), gently && line.can_expire);
    }

    /// Sees that the queue is being worked on, and says whether anything is left in it.
    pub fn pump(&self) -> bool {
        let Some(line) = self.line.get() else { return false };
        let mut queue = line.queue.lock();
        let stalled = !std::mem::take(&mut queue.progressed) || queue.threads == 0;
        if stalled && queue.threads < MOST_THREADS && queue.ready().is_some() {
            let line = line.clone();
            queue.threads +=
                usize::from(std::thread::Builder::new().name("notify".into()).spawn(move || line.drain()).is_ok());
        }
        !queue.pending.is_empty()
    }
}

impl Line {
    fn drain(&self) {
        let mut queue = self.queue.lock();
        while let Some((directory, (_, names))) = queue.ready().and_then(|id| queue.pending.remove_entry(&id)) {
            queue.busy.insert(directory);
            drop(queue);
            for (name, gently) in names {
                if gently {
                    self.kernel.expire_name(directory, &name)
                } else {
                    self.kernel.drop_name(directory, &name)
                }
                self.queue.lock().progressed = true;
            }
            queue = self.queue.lock();
            queue.busy.remove(&directory);
        }
        queue.threads -= 1;
    }
}
