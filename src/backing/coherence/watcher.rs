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
use crate::helper::replay::Edits;
use crate::sys::fanotify::{self, DirectoryKey, Fanotify, key_of};
use crate::sys::fd_path;
use crate::sys::features::Feature;
use crate::sys::wait::wait;

const MOST_GROUPS: usize = 8;
/// One look reads at most this many events from a queue. The kernel's default limit for a queue is 16,384.
const MOST_READ: usize = 1 << 16;
/// How long the second half of a rename is waited for. It never comes if the new directory is not watched.
const SECOND_HALF: Duration = Duration::from_millis(20);

/// What has happened to one name. The kernel merges events, so both `appeared` and `left` may be set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Happened {
    pub appeared: bool,
    pub left: bool,
    /// It appeared or left by a rename whose other end is not watched.
    pub by_rename: bool,
    pub edits: Edits,
}

pub enum Event {
    Lost,
    /// The name `.` stands for the directory itself.
    At {
        name: Name,
        is_dir: bool,
        what: Happened,
    },
    Renamed {
        from: Name,
        to: Name,
        is_dir: bool,
    },
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Fanotify(DirectoryKey),
    Inotify(i32),
}

#[derive(Default)]
struct State {
    groups: Vec<Fanotify>,
    /// The instance, and how many more watches it may take.
    inotify: Option<(OwnedFd, u64)>,
    by_handle: HashMap<DirectoryKey, Vec<Arc<Node>>>,
    by_number: HashMap<i32, Vec<Arc<Node>>>,
    /// By the node's address, since a node that is made anew has the id of the one before it.
    keys: HashMap<usize, Key>,
    buffer: Vec<u8>,
}

pub struct Watcher {
    /// An epoll instance over all queues of events.
    ready: OwnedFd,
    uses_inotify: AtomicBool,
    /// No other lock is taken while this is held.
    state: Mutex<State>,
}

fn address(node: &Arc<Node>) -> usize {
    Arc::as_ptr(node).addr()
}

impl Watcher {
    pub fn new() -> Result<Self> {
        Ok(Self {
            ready: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            uses_inotify: false.into(),
            state: Mutex::default(),
        })
    }

    fn listen_to(&self, queue: impl AsFd) -> Result<()> {
        epoll::add(&self.ready, queue, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
    }

    pub fn has_events(&self) -> bool {
        let mut ready = [MaybeUninit::uninit()];
        !epoll::wait(&self.ready, &mut ready, Some(&Timespec::default())).is_ok_and(|(ready, _)| ready.is_empty())
    }

    pub fn uses_inotify(&self) -> bool {
        self.uses_inotify.load(Ordering::SeqCst)
    }

    /// Whether the node's watch is on the directory `file`, and not on an earlier one with the same number.
    pub fn watches(&self, node: &Arc<Node>, file: &OwnedFd) -> bool {
        let state = self.state.lock();
        match (state.keys.get(&address(node)), &state.inotify) {
            (Some(Key::Fanotify(handle)), _) => key_of(file).as_ref() == Ok(handle),
            (Some(Key::Inotify(number)), Some((instance, _))) => add_watch(instance, file) == Ok(*number),
            _ => false,
        }
    }

    /// Starts to watch the directory `file`, whose node is `node`.
    pub fn watch(&self, node: &Arc<Node>, file: &OwnedFd) -> Watch {
        let handle = key_of(file);
        let mut state = self.state.lock();
        let key = match state.keys.get(&address(node)) {
            Some(key) => key.clone(),
            None => {
                let marked = handle.and_then(|handle| self.mark(&mut state, file).map(|()| Key::Fanotify(handle)));
                let Ok(key) = marked.or_else(|_| self.add_inotify_watch(&mut state, file)) else {
                    return Watch::Failed;
                };
                state.keys.insert(address(node), key.clone());
                state.nodes_of(&key).push(node.clone());
                key
            }
        };
        if matches!(key, Key::Fanotify(_)) { Watch::Fanotify } else { Watch::Inotify }
    }

    fn mark(&self, state: &mut State, directory: &OwnedFd) -> Result<()> {
        for group in &state.groups {
            match group.watch(directory) {
                Err(Errno::XDEV) => {}
                other => return other,
            }
        }
        if state.groups.len() == MOST_GROUPS || !Feature::Fanotify.is_wanted() {
            return Err(Errno::XDEV);
        }
        let group = Fanotify::new()?;
        group.watch(directory)?;
        self.listen_to(&group)?;
        state.groups.push(group);
        Ok(())
    }

    fn add_inotify_watch(&self, state: &mut State, directory: &OwnedFd) -> Result<Key> {
        if state.inotify.is_none() {
            let instance = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
            self.listen_to(&instance)?;
            self.uses_inotify.store(true, Ordering::SeqCst);
            // The user's editor and the watchers inside draw on the same limit.
            let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
            state.inotify = Some((instance, limit.trim().parse().unwrap_or(0) / 4));
        }
        let Some((instance, room @ 1..)) = &mut state.inotify else { return Err(Errno::NOSPC) };
        let number = add_watch(instance, directory)?;
        *room -= 1;
        Ok(Key::Inotify(number))
    }

    /// Stops watching for a node. fanotify needs the directory for that, and ends a removed one's watch by itself.
    pub fn unwatch(&self, node: &Arc<Node>, directory: Option<OwnedFd>) {
        let state = &mut *self.state.lock();
        let Some(key) = state.keys.remove(&address(node)) else { return };
        let users = state.nodes_of(&key);
        users.retain(|user| !Arc::ptr_eq(user, node));
        let was_last = users.is_empty();
        match (key, &mut state.inotify) {
            (Key::Fanotify(handle), _) if was_last => {
                state.by_handle.remove(&handle);
                if let Some(directory) = directory.filter(|directory| key_of(directory) == Ok(handle)) {
                    state.groups.iter().find(|group| group.unwatch(&directory).is_ok());
                }
            }
            (Key::Inotify(number), Some((instance, room))) => {
                *room += 1;
                if was_last {
                    state.by_number.remove(&number);
                    let _ = inotify::remove_watch(instance, number);
                }
            }
            _ => {}
        }
    }

    /// Takes the queued events. fanotify's reports of the guard's own changes are left out, unless `with_own`.
    pub fn read(&self, with_own: bool) -> Vec<Event> {
        let state = &mut *self.state.lock();
        let mut events = Vec::new();
        state.buffer.resize(1 << 16, 0);
        for group in &state.groups {
            let mut count = 0;
            let names = |place: Option<fanotify::Place>| match place {
                Some(place) => names_in(state.by_handle.get(place.directory), place.name),
                None => Vec::new(),
            };
            while count < MOST_READ
                && group.read(&mut state.buffer, |event| {
                    count += 1;
                    if with_own || !event.is_own {
                        translate(event.mask, names(event.at), names(event.to), &mut events);
                    }
                })
            {}
        }
        state.read_inotify(&mut events);
        events
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ready.as_fd()
    }
}

impl State {
    fn nodes_of(&mut self, key: &Key) -> &mut Vec<Arc<Node>> {
        match key {
            Key::Fanotify(handle) => self.by_handle.entry(handle.clone()).or_default(),
            Key::Inotify(number) => self.by_number.entry(*number).or_default(),
        }
    }

    /// The bits of an inotify mask mean the same as fanotify's. Only its renames come in two halves.
    fn read_inotify(&self, events: &mut Vec<Event>) {
        let Some((instance, _)) = &self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 16384];
        let mut reader = inotify::Reader::new(instance, &mut buffer);
        let mut found: Vec<(u64, u32, Vec<Name>, Vec<Name>)> = Vec::new();
        while found.len() < MOST_READ {
            // The host may be just between the two halves of a rename.
            let is_halfway = found.last().is_some_and(|(mask, ..)| mask & libc::FAN_MOVED_FROM != 0);
            if is_halfway && reader.is_buffer_empty() {
                wait(&mut [PollFd::new(instance, PollFlags::IN)], Some(SECOND_HALF));
            }
            let Ok(event) = reader.next() else { break };
            let name = OsStr::from_bytes(event.file_name().map_or(b".", |name| name.to_bytes()));
            let names = names_in(self.by_number.get(&event.wd()), name);
            match found.last_mut() {
                Some((mask, cookie, _, to))
                    if event.events().contains(ReadFlags::MOVED_TO) && *cookie == event.cookie() =>
                {
                    *mask = *mask & libc::FAN_ONDIR | libc::FAN_RENAME;
                    *to = names;
                }
                _ => found.push((event.events().bits().into(), event.cookie(), names, Vec::new())),
            }
        }
        for (mask, _, at, to) in found {
            translate(mask, at, to, events);
        }
    }
}

/// Gives the number of the watch, which is the same each time for one directory.
fn add_watch(instance: &OwnedFd, directory: &OwnedFd) -> Result<i32> {
    let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
    inotify::add_watch(
        instance,
        fd_path(directory),
        names | WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::CLOSE_WRITE,
    )
}

/// One directory has several nodes if it is mounted in several places.
fn names_in(directories: Option<&Vec<Arc<Node>>>, name: &OsStr) -> Vec<Name> {
    directories.into_iter().flatten().map(|directory| Name::new(directory, name)).collect()
}

fn translate(mask: u64, mut at: Vec<Name>, mut to: Vec<Name>, events: &mut Vec<Event>) {
    let has = |bits: u64| mask & bits != 0;
    let is_dir = has(libc::FAN_ONDIR);
    let what = Happened {
        appeared: has(libc::FAN_CREATE | libc::FAN_MOVED_TO),
        left: has(libc::FAN_DELETE | libc::FAN_MOVED_FROM | libc::FAN_RENAME),
        by_rename: has(libc::FAN_MOVE | libc::FAN_RENAME),
        edits: Edits {
            written: has(libc::FAN_MODIFY),
            attributes: has(libc::FAN_ATTRIB),
            closed: has(libc::FAN_CLOSE_WRITE),
        },
    };
    if has(libc::FAN_Q_OVERFLOW) {
        events.push(Event::Lost);
    } else if at.len() == 1 && to.len() == 1 {
        events.push(Event::Renamed { from: at.remove(0), to: to.remove(0), is_dir });
    } else if what != Happened::default() {
        let arrival = Happened { appeared: true, by_rename: true, ..Happened::default() };
        events.extend(at.into_iter().map(|name| Event::At { name, is_dir, what }));
        events.extend(to.into_iter().map(|name| Event::At { name, is_dir, what: arrival }));
    }
}
