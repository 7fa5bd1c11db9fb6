//! Fills the kernel's caches with the workspace's names and attributes, while the session has nothing else to do.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::access::Boundary;
use crate::backing::{Backing, Node, PROBED_NAMES};
use crate::helper::Helper;
use crate::helper::warm::{self, Order};
use crate::host::file;

/// It ends when the guard knows this many files, or when it has listed this many directories.
const MOST_FILES: usize = 100_000;
const MOST_DIRECTORIES: usize = 10_000;
/// A directory that takes more room than this on the disk has so many entries that it would not stop in time.
const MOST_DIRECTORY_BYTES: u64 = 256 << 10;
/// How long the session must have made no request.
const QUIET: Duration = Duration::from_millis(200);

pub struct Warmer {
    helper: Helper,
    is_disturbed: AtomicBool,
}

/// A directory that is still to be listed.
struct Pending {
    path: Boundary,
    /// The `.gitignore` files above it, the nearest last. It has none if it is ignored itself.
    ignores: Option<Vec<Arc<Gitignore>>>,
}

impl Default for Warmer {
    fn default() -> Self {
        Self { helper: Helper::new(warm::JOB), is_disturbed: true.into() }
    }
}

impl Warmer {
    /// Says whether a request is the helper's. Any other makes the helper pause.
    pub fn note_request(&self, tid: u32) -> bool {
        let is_own = self.helper.is(tid);
        if !is_own {
            self.is_disturbed.store(true, Ordering::Relaxed);
        }
        is_own
    }

    pub fn dismiss_helper(&self) {
        self.helper.dismiss();
    }

    /// Takes what git does not ignore first, and the upper directories before the lower. `view` is the mount's root.
    pub fn run(&self, backing: &Backing, view: &OwnedFd, workspace: &Boundary) {
        let mut tracked = VecDeque::from([Pending { path: workspace.clone(), ignores: Some(Vec::new()) }]);
        let mut ignored = VecDeque::new();
        for _ in 0..MOST_DIRECTORIES {
            let Some(next) = tracked.pop_front().or_else(|| ignored.pop_front()) else { break };
            let Some(directory) = self.list(backing, view, &next) else { continue };
            if backing.nodes.table.len() >= MOST_FILES {
                break;
            }
            let ignores = next.ignores.map(|above| above.into_iter().chain(ignores_in(&next.path)).collect::<Vec<_>>());
            for name in backing.nodes.subdirectories(&directory) {
                let path = next.path.child(&*name);
                let ignores = ignores.clone().filter(|ignores| !is_ignored(&path, ignores));
                if ignores.is_some() { &mut tracked } else { &mut ignored }.push_back(Pending { path, ignores });
            }
        }
        self.helper.dismiss();
    }

    /// Gives the directory's node, unless it cannot be listed or the kernel could not keep what it would learn.
    fn list(&self, backing: &Backing, view: &OwnedFd, next: &Pending) -> Option<Arc<Node>> {
        while self.is_disturbed.swap(false, Ordering::Relaxed) {
            std::thread::sleep(QUIET);
        }
        let stat = backing.nodes.host.identify(&next.path).ok()?;
        if stat.raw.stx_size > MOST_DIRECTORY_BYTES || !backing.is_local(&next.path, &stat) {
            return None;
        }
        let probes = next.ignores.iter().flat_map(|_| PROBED_NAMES).map(Into::into).collect();
        self.helper.call(&Order { directory: next.path.clone(), probes }, &[view.as_fd()]).ok()?;
        backing.nodes.table.of_file(&stat).find(|node| node.is_watched_directory())
    }
}

fn ignores_in(directory: &Boundary) -> Option<Arc<Gitignore>> {
    let (bytes, mut rules) =
        (file::read_small(&directory.child(".gitignore"), 1 << 20).ok()?, GitignoreBuilder::new(directory));
    for line in String::from_utf8_lossy(&bytes).lines() {
        let _ = rules.add_line(None, line);
    }
    rules.build().ok().map(Arc::new)
}

fn is_ignored(directory: &Boundary, ignores: &[Arc<Gitignore>]) -> bool {
    let nearest = ignores.iter().rev().map(|rules| rules.matched(directory, true)).find(|found| !found.is_none());
    directory.ends_with(".git") || nearest.is_some_and(|found| found.is_ignore())
}
