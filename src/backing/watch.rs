//! Watches the host's directories, so that the kernel may cache for long and still follow the host.
//!
//! A directory is watched before anything in it is looked at. Where that fails, whatever is in it is
//! cached only briefly.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::OFlags;

use super::{Backing, Node, Stat, Target};
use crate::sys::fanotify::{self, DirectoryKey, Event, Fanotify};
use crate::sys::features::Feature;
use crate::sys::filesystem::Filesystem;
use crate::sys::wait::{Bell, is_readable};

/// How long the kernel may cache what is not watched.
pub const SHORT: Duration = Duration::from_millis(60);
/// How long it may cache what is, which bounds the effect of a change that raises no event.
const LONG: Duration = Duration::from_secs(600);
/// Closing a fanotify group takes milliseconds, which a very short command need not pay.
const WARM_UP: Duration = Duration::from_millis(30);

#[derive(Default, PartialEq, Eq)]
pub enum Watch {
    #[default]
    Untried,
    Failed,
    Active(DirectoryKey),
}

pub struct Watcher {
    started: Instant,
    fanotify: OnceLock<Option<Fanotify>>,
    directories: Mutex<HashMap<DirectoryKey, Vec<u64>>>,
    /// Counts the changes after which a directory might list or open differently, unknown to the kernel.
    disturbances: AtomicU64,
    /// Events have left the queue, and are not counted yet.
    reading: AtomicBool,
    pub sweep_wanted: AtomicBool,
    pub bell: Bell,
}

impl Watcher {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self {
            started: Instant::now(),
            fanotify: OnceLock::new(),
            directories: Mutex::default(),
            disturbances: AtomicU64::new(1),
            reading: AtomicBool::new(false),
            sweep_wanted: AtomicBool::new(false),
            bell: Bell::new()?,
        })
    }

    /// Waits out the warm-up, and makes the group if the kernel allows.
    pub fn start(&self) -> Option<&Fanotify> {
        std::thread::sleep(WARM_UP.saturating_sub(self.started.elapsed()));
        self.fanotify.get_or_init(|| Fanotify::new().ok().filter(|_| Feature::Watch.is_wanted())).as_ref()
    }

    fn group(&self) -> Option<&Fanotify> {
        self.fanotify.get()?.as_ref()
    }

    /// Passes on the queued changes, each with its directory's node. False if some were lost.
    pub fn read(&self, buffer: &mut [u8], mut each: impl FnMut(u64, &OsStr, bool)) -> bool {
        let mut complete = true;
        let mut note = |event: Event| match event {
            Event::Overflow => {
                self.note_disturbance();
                complete = false;
            }
            Event::Change { directory, name, renamed } => {
                if renamed || name == "." {
                    self.note_disturbance();
                }
                self.directories.lock().get(directory).into_iter().flatten().for_each(|&id| each(id, name, renamed));
            }
        };
        self.reading.store(true, SeqCst);
        (0..32).take_while(|_| self.group().is_some_and(|group| group.read(buffer, &mut note))).for_each(drop);
        self.reading.store(false, SeqCst);
        complete
    }

    pub fn note_disturbance(&self) {
        self.disturbances.fetch_add(1, SeqCst);
    }

    /// Never 0.
    pub fn disturbances(&self) -> u64 {
        self.disturbances.load(SeqCst)
    }

    /// An event is in the queue, being read or counted, and is looked for in that order.
    pub fn is_undisturbed_since(&self, disturbances: u64) -> bool {
        disturbances == self.disturbances()
            && self.group().is_some_and(|group| !is_readable(group))
            && !self.reading.load(SeqCst)
            && disturbances == self.disturbances()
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
        let target = Target::new(node.clone(), &self.host.top);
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
}
