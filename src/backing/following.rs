//! The thread that follows the host's changes, and has the kernel drop what they make stale.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{FileType, OFlags};

use super::node::Name;
use super::watch::Watch;
use super::{Backing, Node};
use crate::access::Boundary;
use crate::sys::fanotify::{self, Fanotify};
use crate::sys::wait::wait;

/// The pause between two looks at the events. Most are the guard's own, and come in bursts.
const BATCH: Duration = Duration::from_millis(15);
/// Past this many nodes, the kernel is asked to let go of the files that nobody uses.
const MOST_NODES: usize = 2_000_000;

/// Each is a directory, a name in it, and whether that name was made, removed or moved.
type Changes = HashSet<(u64, OsString, bool)>;

impl Backing {
    /// Has the kernel drop all that it has cached about names and attributes.
    pub fn sweep(&self) {
        self.watcher.sweep_wanted.store(true, Ordering::Relaxed);
        self.watcher.bell.ring();
    }

    /// Sends the queued names without waiting for the next event.
    pub(super) fn hurry(&self) {
        self.watcher.bell.ring();
    }

    pub(super) fn follow_host(&self) {
        let (group, bell) = (self.watcher.start(), self.watcher.bell.as_fd());
        let mounts = File::open("/proc/self/mountinfo").ok();
        let (mut buffer, mut echoes, mut trimmed) = (vec![0; 1 << 16], Changes::new(), Instant::now());
        loop {
            let busy = self.notifier.pump() || !echoes.is_empty();
            std::thread::sleep(BATCH);
            let mut sources = [
                PollFd::from_borrowed_fd(mounts.as_ref().map_or(bell, File::as_fd), PollFlags::PRI),
                PollFd::from_borrowed_fd(group.map_or(bell, Fanotify::as_fd), PollFlags::IN),
                PollFd::from_borrowed_fd(bell, PollFlags::IN),
            ];
            wait(&mut sources, busy.then_some(Duration::ZERO));
            self.watcher.bell.silence();
            let remounted = sources[0].revents().contains(PollFlags::PRI);
            if remounted {
                self.host.forget_filesystems();
            }
            let mut changes = Changes::new();
            let note = |directory, name: &OsStr, renamed| {
                changes.insert((directory, name.into(), renamed));
            };
            let lost = !self.watcher.read(&mut buffer, note) || remounted;
            // A reply that was on its way may restore what was just dropped, so each change is applied twice.
            let mut dropped = HashSet::new();
            changes
                .union(&echoes)
                .for_each(|(directory, name, renamed)| self.apply(*directory, name, *renamed, &mut dropped));
            echoes = changes;
            if self.watcher.sweep_wanted.swap(false, Ordering::Relaxed) || lost {
                self.sweep_now(true);
            } else if trimmed.elapsed() > Duration::from_secs(5) && self.nodes.len() > MOST_NODES {
                self.sweep_now(false);
                trimmed = Instant::now();
            }
        }
    }

    /// Drops what the kernel knows of one name that the host has touched.
    ///
    /// The kernel discards attributes that are on their way when it is told to drop them. Twice in a row,
    /// that leaves an open file with its old size, and a mapping of it short. So `dropped` holds the
    /// files whose attributes went in this round, and each goes only once.
    fn apply(&self, directory: u64, name: &OsStr, renamed: bool, dropped: &mut HashSet<u64>) {
        let Ok(directory) = self.nodes.get(directory) else { return };
        if renamed || name == "." {
            self.notifier.attributes(&directory);
        }
        if name == "." {
            return;
        }
        let path = Name::new(&directory, name).path(&self.host.top);
        let stat = self.host.stat(&path).ok();
        let mut is_current = false;
        for node in stat.iter().flat_map(|stat| self.nodes.of_file(stat)) {
            if dropped.insert(node.id) {
                self.notifier.attributes(&node);
            }
            is_current |= node.state.lock().has_name(&directory, name);
            if renamed && node.kind == FileType::Symlink {
                self.notifier.content(&node);
            } else if renamed && self.has_lost_watch(&node, &path) {
                self.unwatch(&node);
                self.sweep();
            }
            // A process inside may be in a directory that the host has moved.
            if let Some(stat) = stat.filter(|_| renamed && node.is_dir() && !is_current) {
                self.follow_move(&node, &stat, Name::new(&directory, name));
            }
        }
        if renamed {
            self.refresh_name(
                &directory,
                name,
                &path,
                is_current && stat.is_some_and(|stat| stat.is_dir()),
                is_current,
            );
        }
    }

    /// Whether the host has made another directory with this one's name and number.
    fn has_lost_watch(&self, node: &Node, path: &Boundary) -> bool {
        let key = node.is_dir().then(|| self.host.open(path, OFlags::PATH).and_then(fanotify::key_of).ok()).flatten();
        let state = node.state.lock();
        matches!((state.rare.as_ref().map(|rare| &rare.watch), key), (Some(Watch::Active(old)), Some(new)) if *old != new)
    }

    /// Dropping a name outright frees its node, but detaches mounts and fails `getcwd` beneath it.
    fn refresh_name(&self, directory: &Arc<Node>, name: &OsStr, path: &Boundary, is_live_dir: bool, gently: bool) {
        if self.notifier.can_expire() || !(is_live_dir || self.notifier.holds_mount(path)) {
            self.notifier.name(directory, name, gently || self.notifier.holds_mount(path));
        }
    }

    /// With `gently`, names only expire. Without, those of files are dropped so that their nodes are freed.
    fn sweep_now(&self, gently: bool) {
        self.watcher.note_disturbance();
        self.absent.take().for_each(|(directory, name)| self.apply(directory, &name, true, &mut HashSet::new()));
        for node in self.nodes.all() {
            self.notifier.attributes(&node);
            let mut state = node.state.lock();
            let (names, is_open): (Vec<Name>, _) =
                (state.names().cloned().collect(), state.rare.as_ref().is_some_and(|rare| !rare.handles.is_empty()));
            if node.is_dir() {
                state.cached = 0;
            }
            drop(state);
            for name in names {
                match self.notifier.can_expire() && (gently || is_open || node.is_dir()) {
                    true => self.notifier.name(&name.parent, &name.name, true),
                    false => {
                        let is_live_dir = node.is_dir() && self.leads_to(&name, &node);
                        self.refresh_name(&name.parent, &name.name, &name.path(&self.host.top), is_live_dir, false);
                    }
                }
            }
        }
    }
}
