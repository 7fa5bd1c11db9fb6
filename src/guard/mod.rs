//! One file operation: which accesses it makes, and judging, parking and performing it.

mod changing;
mod moving;
mod reading;

use std::sync::Arc;

use crossbeam_utils::sync::ShardedLock;
use rustix::io::Errno;

use crate::access::{Access, Boundary, Kinds, Task};
use crate::backing::{Backing, Child, Target};
use crate::session::{Judge, Lease, Session, Stop};
use crate::sys::thread::Impersonation;

/// How the filesystem is reached, which decides what it has to mind.
pub enum Entrance {
    /// It is the root of a sandbox, in which only the user's own ids exist.
    Sandbox,
    /// It shows the workspace at this mount point, and links can lead out of it.
    Mount { mountpoint: Boundary, impersonate: bool },
}

/// The thread behind a request.
#[derive(Clone, Copy)]
pub struct Caller {
    pub request: u64,
    pub tid: u32,
    pub uid: u32,
    pub gid: u32,
}

pub struct Guard {
    pub session: Arc<Session>,
    pub backing: Arc<Backing>,
    pub entrance: Entrance,
    /// The guard's own user and group.
    pub ids: (u32, u32),
    /// Shared by whatever adds a name, and exclusive while a directory is inspected and then moved.
    /// Otherwise a file could be slipped in between the two.
    additions: ShardedLock<()>,
}

/// One attempt at an operation. After a question there is another, which judges everything anew.
pub struct Attempt<'a> {
    guard: &'a Guard,
    backing: &'a Backing,
    judge: Judge<'a>,
    tid: u32,
    leases: Vec<Lease>,
}

impl Guard {
    pub fn new(session: Arc<Session>, backing: Arc<Backing>, entrance: Entrance) -> Arc<Self> {
        let swept = backing.clone();
        session.on_reload(move || swept.sweep());
        let ids = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        Arc::new(Self { session, backing, entrance, ids, additions: ShardedLock::new(()) })
    }

    /// An attempt that cannot be parked: for lookups, listings and `access(2)`.
    pub fn attempt(&self, tid: u32) -> Attempt<'_> {
        Attempt { guard: self, backing: &self.backing, judge: self.session.judge_for(tid), tid, leases: Vec::new() }
    }

    /// Whether the mount serves other users, each with their own permissions.
    pub fn impersonates(&self) -> bool {
        matches!(self.entrance, Entrance::Mount { impersonate: true, .. })
    }

    /// Takes on the caller's ids, where the mount serves other users.
    pub fn act_as(&self, caller: Caller) -> Result<Option<Impersonation>, Errno> {
        if !self.impersonates() || (caller.uid, caller.gid) == self.ids {
            return Ok(None);
        }
        let groups = Task::read(caller.tid).map(|task| task.groups()).unwrap_or_default();
        Impersonation::begin(caller.uid, caller.gid, &groups).map(Some)
    }

    /// Runs an operation and gives `done` its result, now or after a question. No thread waits
    /// meanwhile. The kernel keeps the directories `locked` while the request is open.
    pub fn submit<T>(
        self: &Arc<Self>,
        caller: Caller,
        locked: [Option<u64>; 2],
        operation: impl Fn(&mut Attempt) -> Result<T, Stop> + Send + 'static,
        done: impl FnOnce(Result<T, Errno>) + Send + 'static,
    ) {
        let attempted =
            self.act_as(caller).map_err(Stop::Fail).and_then(|_ids| operation(&mut self.attempt(caller.tid)));
        let request = match attempted {
            Ok(value) => return done(Ok(value)),
            Err(Stop::Fail(errno)) => return done(Err(errno)),
            Err(Stop::Ask(request)) => request,
        };
        let directories: Vec<Target> =
            locked.into_iter().flatten().filter_map(|id| self.backing.target(id).ok()).collect();
        directories.iter().for_each(|directory| directory.node.note_parked(true));
        let guard = self.clone();
        let resume = move |answer: Result<Vec<Lease>, Errno>| {
            match answer {
                Ok(_leases) => guard.submit(caller, locked, operation, done),
                Err(errno) => done(Err(errno)),
            }
            directories.iter().for_each(|directory| directory.node.note_parked(false));
        };
        self.session.park(caller.request, request, Box::new(resume));
    }

    /// Handles a signal to a waiting caller. False if its request is not waiting, or not yet.
    pub fn interrupt(&self, request: u64) -> bool {
        self.backing.interrupt_lock(request) || self.session.interrupt(request)
    }
}

impl Attempt<'_> {
    /// Goes on only if all of the accesses may be made. They share at most one question.
    fn require(&mut self, accesses: &[Access]) -> Result<(), Stop> {
        self.leases.extend(self.judge.decide(accesses)?);
        Ok(())
    }

    fn require_of(&mut self, target: &Target, kinds: impl Into<Kinds>) -> Result<(), Stop> {
        let access = Access { kinds: kinds.into(), path: &target.path, is_dir: target.node.is_dir() };
        let allowed = target.allowed(self.judge.edition(), || self.judge.allowed_to_all(access.path, access.is_dir));
        if allowed.contains(access.kinds) || target.node.is_unnamed() {
            return Ok(());
        }
        self.require(&[access])
    }

    fn child<'n>(&self, parent: u64, name: &'n std::ffi::OsStr) -> Result<Child<'n>, Errno> {
        Ok(self.backing.target(parent)?.child(name))
    }

    /// Names of one file share a node only where nothing is restricted, so that an open, which
    /// carries no name, is judged alike whichever of them was used.
    fn naming(&self) -> impl Fn(&Boundary) -> bool {
        |path| self.judge.is_free(path, false)
    }
}
