//! Reports the changes in the host's directories.
//!
//! fanotify comes first. It tells the guard's own changes from others', and its watches do not count against
//! the limit that the user's editor needs. One group cannot mix a btrfs subvolume with anything else, so there
//! may be several. Where fanotify refuses a directory, as it does subvolumes before Linux 6.8, inotify takes over.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, epoll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::backing::halt::Result;
use crate::backing::nodes::{Name, Node, Watch};
use crate::helper::replay::FileEdits;
use crate::sys::fanotify::{self, DirectoryKey, Fanotify, key_of};
use crate::sys::fd_path;
use crate::sys::features::Feature;
use crate::sys::wait::wait;

/// How many fanotify groups are made at most.
const MAX_GROUPS: usize = 8;
/// One look reads at most this many events from a queue. The kernel's default limit for a queue is 16,384.
const MAX_READ: usize = 1 << 16;
/// How long the second half of a rename is waited for. That half never comes if the new directory is not watched.
const SECOND_HALF_TIMEOUT: Duration = Duration::from_millis(20);

/// What has happened to one name. The kernel merges events, so both `appeared` and `left` may be set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NameEvents {
    pub appeared: bool,
    pub left: bool,
    /// The name appeared or left by a rename whose other end is not watched.
    pub by_rename: bool,
    pub edits: FileEdits,
}

/// A change on the host, in a watched directory.
pub enum HostEvent {
    /// A queue has overflowed, so anything may have changed.
    Lost,
    /// Something has happened to one name. The name `.` stands for the directory itself.
    At { name: Name, is_dir: bool, what: NameEvents },
    /// A rename of which both names are in watched directories.
    Renamed { from: Name, to: Name, is_dir: bool },
}

/// How events identify a watched directory.
#[derive(Clone, PartialEq, Eq, Hash)]
enum WatchKey {
    Fanotify(DirectoryKey),
    /// A watch descriptor.
    Inotify(i32),
}

struct Inotify {
    instance: OwnedFd,
    /// How many more watches the guard allows itself.
    watches_left: u64,
}

/// An event of inotify's, or the two that make up a rename, in fanotify's form.
struct InotifyEvent {
    mask: u64,
    /// The number that the two halves of a rename have in common.
    cookie: u32,
    at: Vec<Name>,
    to: Vec<Name>,
}

#[derive(Default)]
struct State {
    groups: Vec<Fanotify>,
    /// Made when fanotify first refuses a directory.
    inotify: Option<Inotify>,
    /// The nodes of each directory that fanotify watches.
    by_handle: HashMap<DirectoryKey, Vec<Arc<Node>>>,
    /// The nodes of each directory that inotify watches.
    by_watch_descriptor: HashMap<i32, Vec<Arc<Node>>>,
    /// The watch of each node, by the node's address, since a node that is made anew has the id of the one before it.
    keys: HashMap<usize, WatchKey>,
    /// Room for fanotify's events.
    buffer: Vec<u8>,
}

/// The watches on the host's directories, and their queues of events. Its descriptor is readable while an event is
/// queued.
pub struct HostWatcher {
    /// An epoll instance over all queues of events.
    epoll: OwnedFd,
    uses_inotify: AtomicBool,
    /// No other lock is taken while this is held.
    state: Mutex<State>,
}

fn address(node: &Arc<Node>) -> usize {
    Arc::as_ptr(node).addr()
}

impl HostWatcher {
    pub fn new() -> Result<Self> {
        Ok(Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            uses_inotify: false.into(),
            state: Mutex::default(),
        })
    }

    fn listen_to(&self, queue: impl AsFd) -> Result<()> {
        epoll::add(&self.epoll, queue, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
    }

    /// Whether an event is queued. If that cannot be told, the answer is yes.
    pub fn has_events(&self) -> bool {
        let mut buffer = [MaybeUninit::uninit()];
        match epoll::wait(&self.epoll, &mut buffer, Some(&Timespec::default())) {
            Ok((readable, _)) => !readable.is_empty(),
            Err(_) => true,
        }
    }

    pub fn uses_inotify(&self) -> bool {
        self.uses_inotify.load(Ordering::SeqCst)
    }

    /// Whether the node's watch is on the directory `file`, and not on an earlier one with the same number.
    pub fn watches(&self, node: &Arc<Node>, file: &OwnedFd) -> bool {
        let state = self.state.lock();
        match (state.keys.get(&address(node)), &state.inotify) {
            (Some(WatchKey::Fanotify(handle)), _) => key_of(file).as_ref() == Ok(handle),
            (Some(WatchKey::Inotify(watch_descriptor)), Some(inotify)) => {
                add_watch(&inotify.instance, file) == Ok(*watch_descriptor)
            }
            _ => false,
        }
    }

    /// Starts to watch the directory `file`, whose node is `node`, and says what watches it.
    pub fn watch(&self, node: &Arc<Node>, file: &OwnedFd) -> Watch {
        let handle = key_of(file);
        let mut state = self.state.lock();
        let key = match state.keys.get(&address(node)) {
            Some(key) => key.clone(),
            None => {
                let Ok(key) = self.add_any_watch(&mut state, file, handle) else { return Watch::Failed };
                state.keys.insert(address(node), key.clone());
                state.nodes_of(&key).push(node.clone());
                key
            }
        };
        if matches!(key, WatchKey::Fanotify(_)) { Watch::Fanotify } else { Watch::Inotify }
    }

    /// Watches a directory with fanotify, if it has a file `handle` and is accepted, and else with inotify.
    fn add_any_watch(&self, state: &mut State, directory: &OwnedFd, handle: Result<DirectoryKey>) -> Result<WatchKey> {
        if let Ok(handle) = handle
            && self.add_fanotify_watch(state, directory).is_ok()
        {
            return Ok(WatchKey::Fanotify(handle));
        }
        self.add_inotify_watch(state, directory)
    }

    /// Adds a directory to the first group that takes its filesystem, or to a new group.
    fn add_fanotify_watch(&self, state: &mut State, directory: &OwnedFd) -> Result<()> {
        for group in &state.groups {
            match group.watch(directory) {
                Err(Errno::XDEV) => {}
                other => return other,
            }
        }
        if state.groups.len() == MAX_GROUPS || !Feature::Fanotify.is_wanted() {
            return Err(Errno::XDEV);
        }
        let group = Fanotify::new()?;
        group.watch(directory)?;
        self.listen_to(&group)?;
        state.groups.push(group);
        Ok(())
    }

    fn add_inotify_watch(&self, state: &mut State, directory: &OwnedFd) -> Result<WatchKey> {
        if state.inotify.is_none() {
            let instance = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
            self.listen_to(&instance)?;
            self.uses_inotify.store(true, Ordering::SeqCst);
            // The guard takes a quarter of the limit, since the user's editor and the watchers inside draw on it too.
            let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
            state.inotify = Some(Inotify { instance, watches_left: limit.trim().parse().unwrap_or(0) / 4 });
        }
        let Some(inotify) = &mut state.inotify else { return Err(Errno::NOSPC) };
        if inotify.watches_left == 0 {
            return Err(Errno::NOSPC);
        }
        let watch_descriptor = add_watch(&inotify.instance, directory)?;
        inotify.watches_left -= 1;
        Ok(WatchKey::Inotify(watch_descriptor))
    }

    /// Stops watching for a node. fanotify needs the directory for that, and ends a removed one's watch by itself.
    pub fn unwatch(&self, node: &Arc<Node>, directory: Option<OwnedFd>) {
        let state = &mut *self.state.lock();
        let Some(key) = state.keys.remove(&address(node)) else { return };
        let users = state.nodes_of(&key);
        users.retain(|user| !Arc::ptr_eq(user, node));
        let was_last = users.is_empty();
        match (key, &mut state.inotify) {
            (WatchKey::Fanotify(handle), _) if was_last => {
                state.by_handle.remove(&handle);
                if let Some(directory) = directory
                    && key_of(&directory) == Ok(handle)
                {
                    // Only one of the groups has the watch.
                    for group in &state.groups {
                        if group.unwatch(&directory).is_ok() {
                            break;
                        }
                    }
                }
            }
            (WatchKey::Inotify(watch_descriptor), Some(Inotify { instance, watches_left })) => {
                *watches_left += 1;
                if was_last {
                    state.by_watch_descriptor.remove(&watch_descriptor);
                    let _ = inotify::remove_watch(instance, watch_descriptor);
                }
            }
            _ => {}
        }
    }

    /// Takes the queued events. fanotify's reports of the guard's own changes are left out, unless `with_own`.
    pub fn read(&self, with_own: bool) -> Vec<HostEvent> {
        let state = &mut *self.state.lock();
        let mut events = Vec::new();
        state.read_fanotify(with_own, &mut events);
        state.read_inotify(&mut events);
        events
    }
}

impl AsFd for HostWatcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl State {
    fn nodes_of(&mut self, key: &WatchKey) -> &mut Vec<Arc<Node>> {
        match key {
            WatchKey::Fanotify(handle) => self.by_handle.entry(handle.clone()).or_default(),
            WatchKey::Inotify(watch_descriptor) => self.by_watch_descriptor.entry(*watch_descriptor).or_default(),
        }
    }

    fn read_fanotify(&mut self, with_own: bool, events: &mut Vec<HostEvent>) {
        self.buffer.resize(1 << 16, 0);
        let names = |reported: Option<fanotify::EventName>| match reported {
            Some(reported) => names_in(self.by_handle.get(reported.directory), reported.name),
            None => Vec::new(),
        };
        for group in &self.groups {
            let mut count = 0;
            while count < MAX_READ {
                let had_events = group.read(&mut self.buffer, |event| {
                    count += 1;
                    if with_own || !event.is_own {
                        translate(event.mask, names(event.at), names(event.to), events);
                    }
                });
                if !had_events {
                    break;
                }
            }
        }
    }

    /// Reads inotify's events as if they were fanotify's. The bits of their masks mean the same, but inotify's renames
    /// come in two halves, which are joined here.
    fn read_inotify(&self, events: &mut Vec<HostEvent>) {
        let Some(Inotify { instance, .. }) = &self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 16384];
        let mut reader = inotify::Reader::new(instance, &mut buffer);
        let mut found: Vec<InotifyEvent> = Vec::new();
        while found.len() < MAX_READ {
            // The host may be just between the two halves of a rename.
            let is_halfway = found.last().is_some_and(|last| last.mask & libc::FAN_MOVED_FROM != 0);
            if is_halfway && reader.is_buffer_empty() {
                wait(&mut [PollFd::new(instance, PollFlags::IN)], Some(SECOND_HALF_TIMEOUT));
            }
            let Ok(event) = reader.next() else { break };
            let name = OsStr::from_bytes(event.file_name().map_or(b".", |name| name.to_bytes()));
            let names = names_in(self.by_watch_descriptor.get(&event.wd()), name);
            if event.events().contains(ReadFlags::MOVED_TO)
                && let Some(first_half) = found.last_mut()
                && first_half.cookie == event.cookie()
            {
                first_half.mask = (first_half.mask & libc::FAN_ONDIR) | libc::FAN_RENAME;
                first_half.to = names;
            } else {
                let mask = event.events().bits().into();
                found.push(InotifyEvent { mask, cookie: event.cookie(), at: names, to: Vec::new() });
            }
        }
        for InotifyEvent { mask, at, to, .. } in found {
            translate(mask, at, to, events);
        }
    }
}

/// Has inotify watch a directory. Gives the watch descriptor, which is the same each time for one directory.
fn add_watch(instance: &OwnedFd, directory: &OwnedFd) -> Result<i32> {
    let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
    let edits = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::CLOSE_WRITE;
    inotify::add_watch(instance, fd_path(directory), names | edits)
}

/// Gives the name in each node of one directory. A directory has several nodes if it is mounted in several places.
fn names_in(directories: Option<&Vec<Arc<Node>>>, name: &OsStr) -> Vec<Name> {
    directories.into_iter().flatten().map(|directory| Name::new(directory, name)).collect()
}

/// Adds what one of the kernel's events means to `events`. `at` is its name in each node of its directory, and `to` the
/// same for the new name of a rename.
fn translate(mask: u64, mut at: Vec<Name>, mut to: Vec<Name>, events: &mut Vec<HostEvent>) {
    let has = |bits: u64| mask & bits != 0;
    let is_dir = has(libc::FAN_ONDIR);
    let what = NameEvents {
        appeared: has(libc::FAN_CREATE | libc::FAN_MOVED_TO),
        left: has(libc::FAN_DELETE | libc::FAN_MOVED_FROM | libc::FAN_RENAME),
        by_rename: has(libc::FAN_MOVE | libc::FAN_RENAME),
        edits: FileEdits {
            written: has(libc::FAN_MODIFY),
            attributes: has(libc::FAN_ATTRIB),
            closed: has(libc::FAN_CLOSE_WRITE),
        },
    };
    if has(libc::FAN_Q_OVERFLOW) {
        events.push(HostEvent::Lost);
    } else if at.len() == 1 && to.len() == 1 {
        events.push(HostEvent::Renamed { from: at.remove(0), to: to.remove(0), is_dir });
    } else if what != NameEvents::default() {
        let arrival = NameEvents { appeared: true, by_rename: true, ..NameEvents::default() };
        events.extend(at.into_iter().map(|name| HostEvent::At { name, is_dir, what }));
        events.extend(to.into_iter().map(|name| HostEvent::At { name, is_dir, what: arrival }));
    }
}
