//! Fills the kernel's caches with the workspace's names and attributes, while the session has nothing else to do.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::access::RealPath;
use crate::backing::{Backing, Node, PROBED_NAMES};
use crate::helper::Helper;
use crate::helper::warm::{self, WarmOrder};
use crate::host::file;

/// Warming ends when the guard knows this many files, or when it has listed this many directories.
const MAX_FILES: usize = 100_000;
const MAX_DIRECTORIES: usize = 10_000;
/// A directory that takes more room than this on the disk is skipped, since its listing could not be paused in time.
const MAX_DIRECTORY_BYTES: u64 = 256 << 10;
/// How long the session must have made no request before the next directory is listed.
const QUIET: Duration = Duration::from_millis(200);

/// Has a helper process list the workspace through the mount, one directory at a time.
pub struct Warmer {
    helper: Helper,
    /// A request that is not the helper's has come since the warmer last looked.
    has_seen_request: AtomicBool,
}

/// A directory that is still to be listed.
struct QueuedDirectory {
    path: RealPath,
    /// The `.gitignore` files above the directory, the nearest last. `None` means that git ignores the directory.
    ignores: Option<Vec<Arc<Gitignore>>>,
}

impl Default for Warmer {
    fn default() -> Self {
        Self { helper: Helper::new(warm::JOB), has_seen_request: true.into() }
    }
}

impl Warmer {
    /// Gives true if a request is the helper's. Any other request makes the helper pause.
    pub fn note_request(&self, tid: u32) -> bool {
        let is_own = self.helper.is(tid);
        if !is_own {
            self.has_seen_request.store(true, Ordering::Relaxed);
        }
        is_own
    }

    pub fn stop_helper(&self) {
        self.helper.dismiss();
    }

    /// Lists what git does not ignore first, and the upper directories before the lower. `view` is the mount's root.
    pub fn run(&self, backing: &Backing, view: &OwnedFd, workspace: &RealPath) {
        let mut tracked = VecDeque::from([QueuedDirectory { path: workspace.clone(), ignores: Some(Vec::new()) }]);
        let mut ignored = VecDeque::new();
        for _ in 0..MAX_DIRECTORIES {
            let Some(next) = tracked.pop_front().or_else(|| ignored.pop_front()) else { break };
            let Some(directory) = self.list(backing, view, &next) else { continue };
            if backing.nodes.table.len() >= MAX_FILES {
                break;
            }
            let ignores =
                next.ignores.map(|above| above.into_iter().chain(read_gitignore(&next.path)).collect::<Vec<_>>());
            for name in backing.nodes.subdirectories(&directory) {
                let path = next.path.child(&*name);
                match ignores.clone() {
                    Some(ignores) if !is_ignored(&path, &ignores) => {
                        tracked.push_back(QueuedDirectory { path, ignores: Some(ignores) });
                    }
                    _ => ignored.push_back(QueuedDirectory { path, ignores: None }),
                }
            }
        }
        self.helper.dismiss();
    }

    /// Waits for a quiet moment and lists a directory. Gives its node, unless it cannot be listed or the kernel could
    /// not keep what it would learn.
    fn list(&self, backing: &Backing, view: &OwnedFd, next: &QueuedDirectory) -> Option<Arc<Node>> {
        while self.has_seen_request.swap(false, Ordering::Relaxed) {
            std::thread::sleep(QUIET);
        }
        let stat = backing.nodes.host.cached_stat(&next.path).ok()?;
        if stat.raw.stx_size > MAX_DIRECTORY_BYTES || !backing.is_local(&next.path, &stat) {
            return None;
        }
        let is_tracked = next.ignores.is_some();
        let probes = if is_tracked { PROBED_NAMES.into_iter().map(Into::into).collect() } else { Vec::new() };
        self.helper.call(&WarmOrder { directory: next.path.clone(), probes }, &[view.as_fd()]).ok()?;
        backing.nodes.table.nodes_of_file(&stat).find(|node| node.is_watched_directory())
    }
}

fn read_gitignore(directory: &RealPath) -> Option<Arc<Gitignore>> {
    let bytes = file::read_small(&directory.child(".gitignore"), 1 << 20).ok()?;
    let mut rules = GitignoreBuilder::new(directory);
    for line in String::from_utf8_lossy(&bytes).lines() {
        let _ = rules.add_line(None, line);
    }
    rules.build().ok().map(Arc::new)
}

fn is_ignored(directory: &RealPath, ignores: &[Arc<Gitignore>]) -> bool {
    let nearest = ignores.iter().rev().map(|rules| rules.matched(directory, true)).find(|found| !found.is_none());
    directory.ends_with(".git") || nearest.is_some_and(|found| found.is_ignore())
}
