//! One file operation: planning, authorizing and performing it, and parking it while it has to wait.

mod attempt;
mod audience;
mod draft;
mod editor;
mod effects;
mod history_recorder;
mod host_permission;
mod inspection_locks;
mod lister;
mod mount_mode;
mod moves;
mod offload;
mod performer;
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
pub use audience::{MountRoot, WatchersInside};
pub use mount_mode::MountMode;
pub use performer::must_see_writes;
pub use request::{Attributes, ListingPart, ReplyValue, RequestClass, RequestInfo};
pub use stop::Stop;

use crate::access::Problem;
use crate::backing::ops::files;
use crate::backing::{Backing, Handle, HandleId, RequestContext, RequestId};
use crate::host::Task;
use crate::session::{self, Lease, Session};
use crate::sys::schedule;
use crate::sys::thread::Impersonation;
use draft::Draft;
use editor::Editor;
use inspection_locks::InspectionLocks;
use offload::{Caller, Offload};
use warmer::Warmer;

/// The work of a request. It is called once for each attempt.
type Operation<T> = Box<dyn Fn(&Attempt) -> Result<T, Stop> + Send>;
/// Sends the reply to a request.
type OnDone<T> = Box<dyn FnOnce(Result<T, Errno>) + Send>;

/// A request on its way to its reply.
struct Job<T> {
    request: RequestInfo,
    span: Span,
    operation: Operation<T>,
    done: OnDone<T>,
}

/// Takes each request of the kernel's from its first attempt to its reply.
pub struct Guard {
    pub session: Arc<Session>,
    pub backing: Arc<Backing>,
    pub mount_mode: MountMode,
    /// The guard's own user and group.
    pub ids: (u32, u32),
    offload: Arc<Offload>,
    inspection_locks: InspectionLocks,
    warmer: Warmer,
}

impl Guard {
    pub fn new(session: Arc<Session>, backing: Backing, mount_mode: MountMode) -> Arc<Self> {
        let coherence = backing.coherence.clone();
        session.rulebook.on_change(move |is_reload| {
            coherence.invalidate_all_listings();
            if is_reload {
                coherence.request_sweep();
            }
        });
        let ids = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        Arc::new(Self {
            session,
            backing: Arc::new(backing),
            mount_mode,
            ids,
            offload: Arc::default(),
            inspection_locks: InspectionLocks::default(),
            warmer: Warmer::default(),
        })
    }

    /// Starts the threads that a sandbox needs besides the workers. `view` is the root of its mount.
    pub fn start_sandbox_threads(self: &Arc<Self>, view: OwnedFd) -> std::io::Result<()> {
        let guard = self.clone();
        let warm = move || guard.warmer.run(&guard.backing, &view, guard.session.rulebook.policy().workspace());
        let backing = self.backing.clone();
        let release_ended_cursors = move || {
            loop {
                for cursor in &backing.cursors.wait_for_expired() {
                    files::release(&backing, cursor.handle.id);
                }
            }
        };
        schedule::spawn("warm", warm)?;
        schedule::spawn("cursors", release_ended_cursors)?;
        Ok(())
    }

    /// Takes on the caller's ids until the result is dropped, if the mount serves other users. Gives `None` if the
    /// request runs with the guard's own ids.
    fn impersonate_caller(&self, request: &RequestInfo) -> Result<Option<Impersonation>, Errno> {
        if !self.mount_mode.impersonates() || !request.acts_as_caller() || (request.uid, request.gid) == self.ids {
            return Ok(None);
        }
        let groups = Task::read(request.tid).map(|task| task.groups()).unwrap_or_default();
        Impersonation::begin(request.uid, request.gid, &groups).map(Some)
    }

    /// If the request touches a filesystem with a server, gives that filesystem's device.
    pub fn remote_device(&self, request: &RequestInfo) -> Option<u64> {
        if !self.backing.nodes.table.has_had_remote() {
            return None;
        }
        let mut nodes = request.nodes().filter_map(|id| self.backing.nodes.get(id).ok());
        nodes.find(|node| node.is_remote).map(|node| node.device)
    }

    /// Runs an operation and gives `done` its result: now, after a question, or from another thread.
    /// The calling thread waits for none of that.
    pub fn submit<T: ReplyValue>(
        self: &Arc<Self>,
        request: RequestInfo,
        operation: impl Fn(&Attempt) -> Result<T, Stop> + Send + 'static,
        done: impl FnOnce(Result<T, Errno>) + Send + 'static,
    ) {
        self.start(Job { request, span: Span::current(), operation: Box::new(operation), done: Box::new(done) });
    }

    /// Like [`Self::submit`], for an operation that waits for other requests and touches no filesystem.
    /// Such an operation always joins the local queue: in the queue of a filesystem with a server, it could stand in
    /// the way of the requests that it waits for.
    pub fn submit_off_device<T: ReplyValue>(
        self: &Arc<Self>,
        request: RequestInfo,
        operation: impl Fn(&Attempt) -> Result<T, Stop> + Send + 'static,
        done: impl FnOnce(Result<T, Errno>) + Send + 'static,
    ) {
        let job = Job { request, span: Span::current(), operation: Box::new(operation), done: Box::new(done) };
        self.offload(None, job);
    }

    /// Runs a job on this thread, unless a filesystem's server could hold it up.
    fn start<T: ReplyValue>(self: &Arc<Self>, job: Job<T>) {
        match self.remote_device(&job.request) {
            Some(device) => self.offload(Some(device), job),
            None => self.run(job, false),
        }
    }

    /// Makes one attempt at a job on this thread, and then replies or arranges for the next attempt.
    fn run<T: ReplyValue>(self: &Arc<Self>, job: Job<T>, may_wait: bool) {
        let request = job.request;
        let span = job.span.clone();
        let _entered = span.enter();
        match self.attempt(&request, may_wait, &job.operation) {
            Ok(value) => self.finish(job, Ok(value)),
            Err(Stop::Fail(errno)) => self.finish(job, Err(errno)),
            Err(Stop::MustWait) => self.offload(self.remote_device(&request), job),
            Err(Stop::Locked) => {
                let guard = self.clone();
                self.backing.locks.wait(request.id, Box::new(move |result| guard.resume_after_lock(job, result)));
            }
            Err(Stop::Ask(question)) => self.park(job, question),
        }
    }

    /// Keeps a job, on no thread, until its question is answered.
    fn park<T: ReplyValue>(self: &Arc<Self>, job: Job<T>, question: Box<session::ApprovalRequest>) {
        let request = job.request;
        self.note_parked(&request, true);
        let guard = self.clone();
        let resume = move |answer: Result<Vec<Lease>, Errno>| guard.resume_after_answer(job, answer);
        self.session.questions.park(request.id.0, question, Box::new(resume));
    }

    fn resume_after_answer<T: ReplyValue>(self: &Arc<Self>, mut job: Job<T>, answer: Result<Vec<Lease>, Errno>) {
        let request = job.request;
        let refusal = answer.as_ref().err().copied();
        // A `once` answer has to last until the next attempt, which may run on another thread.
        let leases = answer.unwrap_or_default();
        let done = job.done;
        let guard = self.clone();
        job.done = Box::new(move |result| {
            done(result);
            drop(leases);
            guard.note_parked(&request, false);
        });
        match refusal {
            Some(errno) => self.finish(job, Err(errno)),
            // The thread that has brought the answer must not be held up by the operation.
            None => self.offload(self.remote_device(&request), job),
        }
    }

    fn resume_after_lock<T: ReplyValue>(self: &Arc<Self>, job: Job<T>, result: Result<(), Errno>) {
        match result {
            Ok(()) => self.start(job),
            Err(errno) => self.finish(job, Err(errno)),
        }
    }

    /// Tells `coherence` that the kernel keeps the request's nodes locked for a question, or no longer does.
    fn note_parked(&self, request: &RequestInfo, is_parked: bool) {
        if !request.keeps_nodes_locked() {
            return;
        }
        for directory in request.nodes() {
            self.backing.coherence.note_parked(directory, is_parked);
        }
    }

    /// Makes one attempt on this thread. The request must touch no filesystem with a server, unless it `may_wait`.
    pub fn attempt<T>(
        &self,
        request: &RequestInfo,
        may_wait: bool,
        operation: impl FnOnce(&Attempt) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        let context = RequestContext { request: request.id, tid: request.tid, may_wait };
        let is_replay = self.backing.coherence.replayer.is_helper(request.tid);
        let is_warming = self.warmer.note_request(request.tid);
        if !is_replay {
            self.apply_host_changes(request, context)?;
        }
        let directory_moves =
            self.session.history.as_ref().map_or(0, |history| history.recorder.writer.directory_renames());
        let _impersonation = self.impersonate_caller(request)?;
        let judge = self.session.judge_for(request.tid);
        operation(&Attempt {
            session: &self.session,
            backing: &self.backing,
            inspection_locks: &self.inspection_locks,
            mount_mode: &self.mount_mode,
            ids: self.ids,
            judge,
            context,
            is_replay,
            is_warming,
            directory_moves,
        })
    }

    /// Applies the host's pending changes before an open, a create or a listing. A call that may have come through the
    /// old name of a moved directory gets `ESTALE`, once, so that the kernel looks its path up again.
    fn apply_host_changes(&self, request: &RequestInfo, context: RequestContext) -> Result<(), Stop> {
        let Backing { coherence, nodes, retries, .. } = &*self.backing;
        match request.class {
            RequestClass::Open => {
                retries.begin_open(request.tid);
                coherence.catch_up(context, true)?;
            }
            RequestClass::Create => coherence.catch_up(context, false)?,
            RequestClass::Listing => return Ok(coherence.catch_up(context, false)?),
            RequestClass::Name => {}
            _ => return Ok(()),
        }
        let is_moved = |id| nodes.get(id).is_ok_and(|node| coherence.is_beneath_recent_move(&node));
        if !coherence.has_recent_moves() || !request.nodes().any(is_moved) {
            return Ok(());
        }
        // `getcwd` gives the new path only once the move has been repeated inside.
        if request.class == RequestClass::Open {
            coherence.replayer.flush(context)?;
        }
        if retries.can_retry(request.tid) { Err(Errno::STALE.into()) } else { Ok(()) }
    }

    /// Sends a job's reply.
    fn finish<T>(&self, Job { request, done, .. }: Job<T>, result: Result<T, Errno>) {
        let Backing { coherence, nodes, retries, handover, .. } = &*self.backing;
        let failure = result.as_ref().err().copied();
        if let Some(errno) = failure {
            tracing::debug!(%errno);
        }
        // The path may be stale because the host has moved a directory, which the kernel's second attempt should find.
        if failure == Some(Errno::STALE) && !coherence.replayer.is_helper(request.tid) {
            for node in request.nodes().filter_map(|id| nodes.get(id).ok()) {
                coherence.note_moves(nodes.relocate(&node));
            }
        }
        // The kernel makes no second attempt at a listing.
        let retried_failure = if request.class == RequestClass::Listing { None } else { failure };
        retries.note_result(request.tid, request.stage(), retried_failure);
        done(result);
        if request.class == RequestClass::Lookup {
            handover.after_lookup(request.id);
        }
    }

    /// Moves a job to a thread that may wait. Whichever comes first, its result or its abandonment, is the reply.
    fn offload<T: ReplyValue>(self: &Arc<Self>, device: Option<u64>, mut job: Job<T>) {
        let reply = Arc::new(Mutex::new(Some(job.done)));
        let own_reply = reply.clone();
        let backing = self.backing.clone();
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
    pub fn finish_draft(
        self: &Arc<Self>,
        request: RequestInfo,
        handle: Arc<Handle>,
        then: impl FnOnce() + Send + 'static,
    ) {
        if let Some(draft) = Draft::of(&handle) {
            draft.lock().is_closed = true;
        }
        let guard = self.clone();
        let handle_to_save = handle.clone();
        let after_saving = move |result: Result<(), Errno>| {
            if let Err(errno) = result {
                Editor::block(&handle);
                // A refusal is in the log already. Any other failure needs a warning, since no caller is left to tell.
                if ![Errno::ACCESS, Errno::INTR].contains(&errno) {
                    guard.session.recorder.warn(Problem::plain("an inspected file could not be saved").because(errno));
                }
            }
            guard.submit(request, move |op| op.discard_draft(&handle), |_| then());
        };
        self.submit(request, move |op| op.save_last_draft(&handle_to_save), after_saving);
    }

    /// Notes that a handle's draft could not be saved, so that the last close does not ask about it again.
    pub fn block_draft(&self, handle: HandleId) {
        if let Ok(handle) = self.backing.handles.get(handle) {
            Editor::block(&handle);
        }
    }

    /// Finishes each draft that is left when the command has ended, since the kernel reports last closes late.
    /// The pipe that is returned reaches its end once all are finished.
    pub fn finish_drafts(self: &Arc<Self>) -> std::io::Result<std::io::PipeReader> {
        let (reader, writer) = std::io::pipe()?;
        let handles: Vec<_> = self.backing.handles.all().filter(|handle| Draft::of(handle).is_some()).collect();
        for handle in handles {
            // The kernel has sent no request, so the id is one that it will not use.
            let id = RequestId(u64::MAX - handle.id.0);
            let (uid, gid) = self.ids;
            let class = RequestClass::Handle;
            let request = RequestInfo { id, class, node: handle.node, second_node: None, tid: 0, uid, gid };
            let writer = writer.try_clone()?;
            self.finish_draft(request, handle, || drop(writer));
        }
        Ok(reader)
    }

    /// Handles a signal to a caller that waits for a lock or an answer. Gives false if its request is not waiting, or
    /// not yet.
    pub fn interrupt(&self, request: RequestId) -> bool {
        self.backing.locks.interrupt(request) || self.session.questions.interrupt(request.0)
    }

    /// Ends all waits, since the session is about to end.
    pub fn begin_shutdown(&self) {
        self.session.questions.stop();
        self.offload.begin_shutdown();
    }

    /// Ends the helper processes, once nothing is left inside.
    pub fn stop_helpers(&self) {
        self.backing.coherence.replayer.dismiss_helper();
        self.backing.handover.dismiss_helper();
        self.warmer.stop_helper();
    }
}
