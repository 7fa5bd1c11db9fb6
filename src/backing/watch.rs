//! Watches the host's directories, so that the kernel may cache for long and still follow the host.
//!
//! A directory is watched before anything in it is looked at. Where that fails, whatever is in it is
//! cached only briefly.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::fs::{FileType, OFlags};

use super::host::Filesystem;
use super::node::{Name, path_of};
use super::{Backing, Node, Stat, Target};
use crate::access::Boundary;
use crate::sys::fanotify::{self, DirectoryKey, Event, Fanotify};
use crate::sys::features::Feature;

/// How long the kernel may cache what is not watched.
pub const SHORT: Duration = Duration::from_millis(60);
/// How long it may cache what is, which bounds the effect of a change that raises no event.
const LONG: Duration = Duration::from_secs(600);
/// Closing a fanotify group takes milliseconds, which a very short command need not pay.
const WARM_UP: Duration = Duration::from_millis(30);
/// The pause between two looks at the events. Most are the guard's own, and come in bursts.
const BATCH: Duration = Duration::from_millis(15);
/// The most missing names that are cached for long. Each must be remembered, to be dropped in a sweep.
const MOST_ABSENT: usize = 50_000;
/// Past this many nodes, the kernel is asked to let go of the files that nobody uses.
const MOST_NODES: usize = 2_000_000;

#[derive(Default, PartialEq, Eq)]
pub enum Watch {
    #[default]
    Untried,
    Failed,
    Active(DirectoryKey),
}

type Changes = HashSet<(u64, OsString, bool)>;

pub struct Watcher {
    started: Instant,
    fanotify: OnceLock<Option<Fanotify>>,
    directories: Mutex<HashMap<DirectoryKey, Vec<u64>>>,
    absent: Mutex<VecDeque<(Instant, u64, Box<OsStr>)>>,
    sweep_wanted: AtomicBool,
    bell: OwnedFd,
}

impl Watcher {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self {
            started: Instant::now(),
            fanotify: OnceLock::new(),
            directories: Mutex::default(),
            absent: Mutex::default(),
            sweep_wanted: AtomicBool::new(false),
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        })
    }

    fn ring(&self) {
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    fn group(&self) -> Option<&Fanotify> {
        self.fanotify.get()?.as_ref()
    }
}

fn lasts_in(directory: &Node) -> Option<Duration> {
    match directory.state.lock().rare.as_ref()?.watch {
        Watch::Untried => None,
        Watch::Failed => Some(SHORT),
        Watch::Active(_) => Some(LONG),
    }
}

impl Backing {
    /// Watches a directory if it can, and says for how long its names may be cached.
    pub(super) fn trust(&self, directory: &Target) -> Duration {
        lasts_in(&directory.node).unwrap_or_else(|| {
            let Some(group) = self.watcher.group() else { return SHORT };
            let watch = self.start_watch(group, directory).map_or(Watch::Failed, Watch::Active);
            directory.node.state.lock().rare().watch = watch;
            lasts_in(&directory.node).unwrap_or(SHORT)
        })
    }

    fn start_watch(&self, group: &Fanotify, directory: &Target) -> Option<DirectoryKey> {
        let (file, stat) = self.reach(directory, OFlags::PATH).ok()?;
        let key = fanotify::key_of(&file).ok().filter(|_| self.host.filesystem(&file, &stat) == Filesystem::Local)?;
        let mut directories = self.watcher.directories.lock();
        group.watch(&file).ok()?;
        directories.entry(key.clone()).or_default().push(directory.node.id);
        Some(key)
    }

    pub(super) fn unwatch(&self, node: &Arc<Node>) {
        let mut state = node.state.lock();
        let (watch, removed) = (state.rare.as_mut().map(|rare| std::mem::take(&mut rare.watch)), state.removed);
        drop(state);
        let (Some(Watch::Active(key)), Some(group)) = (watch, self.watcher.group()) else { return };
        let target = Target { path: path_of(node, None, &self.host.top), node: node.clone() };
        // The watch of a removed directory ends with it.
        let directory = if removed { None } else { self.reach(&target, OFlags::PATH).ok() };
        let mut directories = self.watcher.directories.lock();
        let users = directories.entry(key.clone()).or_default();
        // A node that was made anew meanwhile has the same id, and its own place in the list.
        if let Some(at) = users.iter().position(|&id| id == node.id) {
            users.swap_remove(at);
        }
        if users.is_empty() {
            directories.remove(&key);
            let _ = directory.map(|(file, _)| group.unwatch(file));
        }
    }

    /// A directory's attributes change with its content, and a file's can change through any of its names.
    pub(super) fn attributes_last(&self, node: &Node, stat: &Stat) -> Duration {
        let parent = || {
            let state = node.state.lock();
            state.name.as_ref().filter(|_| !state.removed).map(|name| name.parent.clone())
        };
        match stat.is_dir() {
            true => lasts_in(node),
            false if stat.raw.stx_nlink != 1 => None,
            false => parent().filter(|parent| parent.device == node.device).and_then(|parent| lasts_in(&parent)),
        }
        .unwrap_or(SHORT)
    }

    /// Remembers that the kernel is told of a missing name, and says for how long it may rely on that.
    pub(super) fn note_absent(&self, directory: &Node, name: &OsStr, lasts: Duration) -> Duration {
        if lasts == SHORT {
            return SHORT;
        }
        let mut absent = self.watcher.absent.lock();
        while absent.pop_front_if(|(since, ..)| since.elapsed() > LONG / 5).is_some() {}
        if absent.len() == MOST_ABSENT {
            return SHORT;
        }
        absent.push_back((Instant::now(), directory.id, name.into()));
        LONG / 10
    }

    /// Has the kernel drop all that it has cached about names and attributes.
    pub fn sweep(&self) {
        self.watcher.sweep_wanted.store(true, Ordering::Relaxed);
        self.watcher.ring();
    }

    /// Sends the queued names without waiting for the next event.
    pub(super) fn hurry(&self) {
        self.watcher.ring();
    }

    pub(super) fn watch(&self) {
        std::thread::sleep(WARM_UP.saturating_sub(self.watcher.started.elapsed()));
        let group =
            self.watcher.fanotify.get_or_init(|| Fanotify::new().ok().filter(|_| Feature::Watch.is_wanted())).as_ref();
        let mounts = File::open("/proc/self/mountinfo").ok();
        let (mut buffer, mut echoes, mut trimmed) = (vec![0; 1 << 16], Changes::new(), Instant::now());
        loop {
            let busy = self.notifier.pump() || !echoes.is_empty();
            std::thread::sleep(BATCH);
            let bell = self.watcher.bell.as_fd();
            let mut sources = [
                PollFd::from_borrowed_fd(mounts.as_ref().map_or(bell, File::as_fd), PollFlags::PRI),
                PollFd::from_borrowed_fd(group.map_or(bell, Fanotify::as_fd), PollFlags::IN),
                PollFd::from_borrowed_fd(bell, PollFlags::IN),
            ];
            let _ = poll(&mut sources, busy.then_some(&Default::default()));
            let _ = rustix::io::read(bell, &mut [0; 8]);
            let mut lost = sources[0].revents().contains(PollFlags::PRI);
            if lost {
                self.host.forget_filesystems();
            }
            let mut changes = Changes::new();
            let mut note = |event: Event| match event {
                Event::Overflow => lost = true,
                Event::Change { directory, name, renamed } => {
                    let directories = self.watcher.directories.lock();
                    changes
                        .extend(directories.get(directory).into_iter().flatten().map(|&id| (id, name.into(), renamed)));
                }
            };
            (0..32).take_while(|_| group.is_some_and(|group| group.read(&mut buffer, &mut note))).for_each(drop);
            // A reply that was on its way may restore what was just dropped, so each change is applied twice.
            changes.union(&echoes).for_each(|(directory, name, renamed)| self.apply(*directory, name, *renamed));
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
    fn apply(&self, directory: u64, name: &OsStr, renamed: bool) {
        let Ok(directory) = self.nodes.get(directory) else { return };
        if renamed || name == "." {
            self.notifier.attributes(&directory);
        }
        if name == "." {
            return;
        }
        let path = path_of(&directory, Some(name), &self.host.top);
        let stat = self.host.stat(&path).ok();
        let mut is_current = false;
        for node in stat.iter().flat_map(|stat| self.nodes.of_file(stat)) {
            self.notifier.attributes(&node);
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
        let absent = std::mem::take(&mut *self.watcher.absent.lock());
        absent.into_iter().for_each(|(_, directory, name)| self.apply(directory, &name, true));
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
