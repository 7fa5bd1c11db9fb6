//! One file operation: planning, authorizing and performing it, and parking it while it has to wait.

mod additions;
mod attempt;
mod audience;
mod draft;
mod editor;
mod effects;
mod entrance;
mod keeping;
mod lister;
mod moves;
mod offload;
mod performer;
mod permission;
mod plan;
mod planner;
mod request;
mod stop;
mod warmer;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;
use tracing::Span;

pub use attempt::Attempt;
pub use audience::{Door, Inside};
pub use entrance::Entrance;
pub use performer::must_see_writes;
pub use request::{Attributes, Class, Listing, Outcome, Request};
pub use stop::Stop;

use crate::access::Problem;
use crate::backing::ops::files;
use crate::backing::{Backing, Context, Handle, HandleId, RequestId};
use crate::host::Task;
use crate::session::{Lease, Session};
use crate::sys::schedule;
use crate::sys::thread::Impersonation;
use additions::Additions;
use draft::Draft;
use editor::Editor;
use offload::{Caller, Offload};
use warmer::Warmer;

type Operation<T> = Box<dyn Fn(&Attempt) -> Result<T, Stop> + Send>;
type Done<T> = Box<dyn FnOnce(Result<T, Errno>) + Send>;

/// A request on its way to its reply.
struct Job<T> {
    request: Request,
    span: Span,
    operation: Operation<T>,
    done: Done<T>,
}

pub struct Guard {
    pub session: Arc<Session>,
    pub backing: Arc<Backing>,
    pub entrance: Entrance,
    /// The guard's own user and group.
    pub ids: (u32, u32),
    offload: Arc<Offload>,
    additions: Additions,
    warmer: Warmer,
}

impl Guard {
    pub fn new(session: Arc<Session>, backing: Backing, entrance: Entrance) -> Arc<Self> {
        let coherence = backing.coherence.clone();
        session.rulebook.on_change(move |is_reload| {
            coherence.take_back_all_listings();
            if is_reload {
                coherence.sweep();
            }
        });
        let ids = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let (offload, additions, warmer) = Default::default();
        Arc::new(Self { session, backing: Arc::new(backing), entrance, ids, offload, additions, warmer })
    }

    /// Starts the threads that a sandbox needs besides the workers. `view` is the root of its mount.
    pub fn tend(self: &Arc<Self>, view: OwnedFd) -> std::io::Result<()> {
        let (guard, backing) = (self.clone(), self.backing.clone());
        let warm = move || guard.warmer.run(&guard.backing, &view, guard.session.rulebook.policy().workspace());
        let end_cursors = move || {
            loop {
                backing.cursors.ended().iter().for_each(|cursor| files::release(&backing, cursor.handle.id));
            }
        };
        schedule::spawn("warm", warm)?;
        schedule::spawn("cursors", end_cursors).map(drop)
    }

    /// Takes on the caller's ids, where the mount serves other users.
    fn act_as(&self, request: &Request) -> Result<Option<Impersonation>, Errno> {
        if !self.entrance.impersonates() || !request.acts_as_caller() || (request.uid, request.gid) == self.ids {
            return Ok(None);
        }
        let groups = Task::read(request.tid).map(|task| task.groups()).unwrap_or_default();
        Impersonation::begin(request.uid, request.gid, &groups).map(Some)
    }

    /// The device of a filesystem with a server that the request touches.
    pub fn remote_device(&self, request: &Request) -> Option<u64> {
        if !self.backing.nodes.table.has_had_remote() {
            return None;
        }
        let mut nodes = request.nodes().filter_map(|id| self.backing.nodes.get(id).ok());
        nodes.find(|node| node.is_remote).map(|node| node.device)
    }

    /// Runs an operation and gives `done` its result: now, after a question, or from another thread.
    /// The calling thread waits for none of that.
    pub fn submit<T: Outcome>(
        self: &Arc<Self>,
        request: Request,
        operation: impl Fn(&Attempt) -> Result<T, Stop> + Send + 'static,
        done: impl FnOnce(Result<T, Errno>) + Send + 'static,
    ) {
        self.start(Job { request, span: Span::current(), operation: Box::new(operation), done: Box::new(done) });
    }

    /// Like [`Self::submit`], for an operation that waits for other requests and touches no filesystem.
    /// In the queue of a filesystem with a server, it could stand in the way of those that it waits for.
    pub fn submit_aside<T: Outcome>(
        self: &Arc<Self>,
        request: Request,
        operation: impl Fn(&Attempt) -> Result<T, Stop> + Send + 'static,
        done: impl FnOnce(Result<T, Errno>) + Send + 'static,
    ) {
        let job = Job { request, span: Span::current(), operation: Box::new(operation), done: Box::new(done) };
        self.offload(None, job);
    }

    fn start<T: Outcome>(self: &Arc<Self>, job: Job<T>) {
        match self.remote_device(&job.request) {
            Some(device) => self.offload(Some(device), job),
            None => self.run(job, false),
        }
    }

    fn run<T: Outcome>(self: &Arc<Self>, job: Job<T>, may_wait: bool) {
        let (request, span) = (job.request, job.span.clone());
        let _entered = span.enter();
        match self.attempt(&request, may_wait, &job.operation) {
            Ok(value) => self.finish(job, Ok(value)),
            Err(Stop::Fail(errno)) => self.finish(job, Err(errno)),
            Err(Stop::Wait) => self.offload(self.remote_device(&request), job),
            Err(Stop::Locked) => {
                let guard = self.clone();
                self.backing.locks.wait(request.id, Box::new(move |result| guard.resume(job, result)));
            }
            Err(Stop::Ask(question)) => {
                self.note_parked(&request, true);
                let guard = self.clone();
                let resume = move |answer: Result<Vec<Lease>, Errno>| {
                    let mut job = job;
                    let (leases, result) =
                        answer.map_or_else(|errno| (Vec::new(), Err(errno)), |leases| (leases, Ok(())));
                    // A `once` answer has to last until the next attempt, which may run on another thread.
                    let (done, parked) = (job.done, guard.clone());
                    job.done = Box::new(move |result| {
                        done(result);
                        drop(leases);
                        parked.note_parked(&request, false);
                    });
                    // Whoever has answered must not be held up by the operation.
                    match result {
                        Ok(()) => guard.offload(guard.remote_device(&request), job),
                        Err(errno) => guard.finish(job, Err(errno)),
                    }
                };
                self.session.questions.park(request.id.0, question, Box::new(resume));
            }
        }
    }

    fn resume<T: Outcome>(self: &Arc<Self>, job: Job<T>, result: Result<(), Errno>) {
        match result {
            Ok(()) => self.start(job),
            Err(errno) => self.finish(job, Err(errno)),
        }
    }

    fn note_parked(&self, request: &Request, is_parked: bool) {
        for directory in request.locked() {
            self.backing.coherence.note_parked(directory, is_parked);
        }
    }

    /// Makes one attempt on this thread. The request must touch no filesystem with a server, unless it `may_wait`.
    pub fn attempt<T>(
        &self,
        request: &Request,
        may_wait: bool,
        operation: impl FnOnce(&Attempt) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        let context = Context { request: request.id, tid: request.tid, may_wait };
        let is_pretence = self.backing.coherence.replayer.is_helper(request.tid);
        let is_warming = self.warmer.note_request(request.tid);
        if !is_pretence {
            self.follow_host(request, context)?;
        }
        let moves = self.session.history.as_ref().map_or(0, |history| history.keeper.scribe.moves());
        let _ids = self.act_as(request)?;
        let judge = self.session.judge_for(request.tid);
        let Self { session, backing, additions, entrance, ids, .. } = self;
        operation(&Attempt {
            session,
            backing,
            additions,
            entrance,
            ids: *ids,
            judge,
            context,
            is_pretence,
            is_warming,
            moves,
        })
    }

    /// Applies the host's changes before an open. A call that may have come through the old name of a moved
    /// directory is sent back, once, to look its path up again.
    fn follow_host(&self, request: &Request, context: Context) -> Result<(), Stop> {
        let Backing { coherence, nodes, retries, .. } = &*self.backing;
        match request.class {
            Class::Open => {
                retries.begin_open(request.tid);
                coherence.catch_up(context, true)?;
            }
            Class::Create => coherence.catch_up(context, false)?,
            Class::Listing => return Ok(coherence.catch_up(context, false)?),
            Class::Name => {}
            _ => return Ok(()),
        }
        let is_moved = |id| nodes.get(id).is_ok_and(|node| coherence.is_beneath_recent_move(&node));
        if !coherence.has_recent_moves() || !request.nodes().any(is_moved) {
            return Ok(());
        }
        // `getcwd` gives the new path only once the move has been repeated inside.
        if request.class == Class::Open {
            coherence.replayer.flush(context)?;
        }
        if retries.can_send_back(request.tid) { Err(Errno::STALE.into()) } else { Ok(()) }
    }

    fn finish<T>(&self, Job { request, done, .. }: Job<T>, result: Result<T, Errno>) {
        let Backing { coherence, nodes, retries, handover, .. } = &*self.backing;
        let failure = result.as_ref().err().copied();
        if let Some(errno) = failure {
            tracing::debug!(%errno);
        }
        // The path may be stale because the host has moved a directory, which the second attempt should find.
        if failure == Some(Errno::STALE) && !coherence.replayer.is_helper(request.tid) {
            for node in request.nodes().filter_map(|id| nodes.get(id).ok()) {
                coherence.note_moves(nodes.relocate(&node));
            }
        }
        // The kernel makes no second attempt at a listing.
        retries.conclude(request.tid, request.stage(), failure.filter(|_| request.class != Class::Listing));
        done(result);
        if request.class == Class::Lookup {
            handover.after_lookup(request.id);
        }
    }

    /// Moves a job to a thread that may wait. Whichever comes first, its result or its abandonment, is the reply.
    fn offload<T: Outcome>(self: &Arc<Self>, device: Option<u64>, mut job: Job<T>) {
        let reply = Arc::new(Mutex::new(Some(job.done)));
        let (own_reply, backing) = (reply.clone(), self.backing.clone());
        job.done = Box::new(move |result| {
            let done = own_reply.lock().take();
            match (done, result) {
                (Some(done), result) => done(result),
                (None, Ok(late)) => late.discard(&backing),
                (None, Err(_)) => {}
            }
        });
        let abandon = move || {
            let done = reply.lock().take();
            if let Some(done) = done {
                done(Err(Errno::INTR));
            }
        };
        let guard = self.clone();
        let caller = Caller { tid: job.request.tid, may_repeat: job.request.changes_nothing() };
        self.offload.run(device, caller, Box::new(move || guard.run(job, true)), Box::new(abandon));
    }

    /// Saves or drops what a handle has left in its draft at its last close, and then calls `then`.
    pub fn conclude_draft(
        self: &Arc<Self>,
        request: Request,
        handle: Arc<Handle>,
        then: impl FnOnce() + Send + 'static,
    ) {
        if let Some(draft) = Draft::of(&handle) {
            draft.lock().is_closed = true;
        }
        let (guard, saved) = (self.clone(), handle.clone());
        let discard = move |result: Result<(), Errno>| {
            if let Err(errno) = result {
                Editor::give_up(&handle);
                // A refusal is in the log. Of any other failure, no caller is left to hear.
                if ![Errno::ACCESS, Errno::INTR].contains(&errno) {
                    guard.session.recorder.warn(Problem::plain("an inspected file could not be saved").because(errno));
                }
            }
            guard.submit(request, move |op| op.discard_draft(&handle), |_| then());
        };
        self.submit(request, move |op| op.save_last_draft(&saved), discard);
    }

    /// Notes that a handle's draft could not be saved.
    pub fn give_up_draft(&self, handle: HandleId) {
        if let Ok(handle) = self.backing.handles.get(handle) {
            Editor::give_up(&handle);
        }
    }

    /// Concludes each draft that is left when the command has ended, since the kernel reports last closes late.
    /// The pipe that is returned comes to its end once all are done.
    pub fn conclude_drafts(self: &Arc<Self>) -> std::io::Result<std::io::PipeReader> {
        let (ended, running) = std::io::pipe()?;
        for handle in self.backing.handles.all().filter(|handle| Draft::of(handle).is_some()).collect::<Vec<_>>() {
            let (id, (uid, gid), running) = (RequestId(u64::MAX - handle.id.0), self.ids, running.try_clone()?);
            let request = Request { id, class: Class::Handle, node: handle.node, second: None, tid: 0, uid, gid };
            self.conclude_draft(request, handle, || drop(running));
        }
        Ok(ended)
    }

    /// Handles a signal to a waiting caller. False if its request is not waiting, or not yet.
    pub fn interrupt(&self, request: RequestId) -> bool {
        self.backing.locks.interrupt(request) || self.session.questions.interrupt(request.0)
    }

    /// Ends all waits, since the session is about to end.
    pub fn wind_down(&self) {
        self.session.questions.stop();
        self.offload.wind_down();
    }

    /// Ends the helper processes, once nothing is left inside.
    pub fn dismiss_helpers(&self) {
        self.backing.coherence.replayer.dismiss_helper();
        self.backing.handover.dismiss_helper();
        self.warmer.dismiss_helper();
    }
}
