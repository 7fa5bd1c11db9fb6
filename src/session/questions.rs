//! Asks questions and applies their answers. [`Questions`] connects the [`Gateway`] to the clock, the channels and the
//! log.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use rustix::io::Errno;

use super::alarm::Alarm;
use super::answers::Answers;
use super::channel::{ChannelEvent, Channels};
use super::gateway::{self, Gateway, MAX_WAITING, ParkOutcome};
use super::grant::{Grant, Lifetime};
use super::grants::{CommandDecision, Lease, Settlement};
use super::need::ApprovalRequest;
use super::question::{Answer, Question};
use super::recorder::Recorder;
use super::rules::Rulebook;
use super::scope;
use crate::access::{Problem, is_temporary};
use crate::host::Task;
use crate::journal::Resolution;
use crate::policy::Action;

/// The user's reason for a refusal is cut to this length.
const MAX_REASON_CHARS: usize = 1000;

/// Continues a parked operation. Given `Ok`, it has the operation judged again, while the leases keep its `once`
/// answers alive. Given `Err`, it fails the operation. The closure must not block.
type Resume = Box<dyn FnOnce(Result<Vec<Lease>, Errno>) + Send>;
type Waiter = gateway::Waiter<Resume>;

/// The open questions of a session, and the requests that wait for them.
pub struct Questions {
    /// No I/O is done under this lock. It is taken before the locks of `channels` and `answers`.
    gateway: Mutex<Gateway<Resume>>,
    pub channels: Channels,
    may_ask: AtomicBool,
    /// The next id for a request that is not the kernel's. The kernel counts from 1, so these ids start in the middle
    /// of the range.
    next_id: AtomicU64,
    rulebook: Arc<Rulebook>,
    answers: Arc<Answers>,
    recorder: Arc<Recorder>,
    alarm: Arc<Alarm>,
}

impl Questions {
    pub(super) fn new(
        may_ask: bool,
        rulebook: Arc<Rulebook>,
        answers: Arc<Answers>,
        recorder: Arc<Recorder>,
        alarm: Arc<Alarm>,
    ) -> Self {
        Self {
            gateway: Mutex::new(Gateway::new()),
            channels: Channels::default(),
            may_ask: may_ask.into(),
            next_id: (u64::MAX / 2).into(),
            rulebook,
            answers,
            recorder,
            alarm,
        }
    }

    /// The ids of the open questions, oldest first.
    pub fn ids(&self) -> Vec<u64> {
        self.gateway.lock().ids()
    }

    pub fn get(&self, id: u64) -> Option<Question> {
        self.gateway.lock().get(id).map(|(question, _)| question.clone())
    }

    /// A number under which to park a request that is not the kernel's.
    pub fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    fn is_attended(&self) -> bool {
        self.may_ask.load(Ordering::SeqCst) && self.channels.any_is_attended()
    }

    /// Holds a request until it is answered. `resume` is called exactly once, on some thread.
    pub fn park(&self, id: u64, request: Box<ApprovalRequest>, resume: Resume) {
        let policy = self.rulebook.policy();
        let waiter = Waiter { id, request: request.into(), resume, is_interrupted: false };
        // The offer looks at the disk, so it is made only if someone may see it, and outside the lock.
        let question = self.is_attended().then(|| {
            let offer = scope::offer(&waiter.request, &policy.sources().places, policy.workspace());
            Question::new(&waiter.request, offer, self.recorder.journal.info(), policy.settings.timeout)
        });
        let mut gateway = self.gateway.lock();
        // An answer or a rule has changed since the request was judged, and may have settled it.
        if waiter.request.epoch != self.answers.epoch() {
            drop(gateway);
            return judge_again(vec![waiter]);
        }
        let question = match question {
            // The last channel may have left while the question was being built.
            Some(question) if self.is_attended() => question,
            _ => {
                drop(gateway);
                return self.fail(vec![waiter], Resolution::Unavailable, None);
            }
        };
        let parked = gateway.park(waiter, question, Instant::now() + policy.settings.timeout);
        drop(gateway);
        match parked {
            ParkOutcome::Asked => {
                self.channels.notify_all(ChannelEvent::Changed);
                self.alarm.bell.wake();
            }
            ParkOutcome::Joined => {}
            ParkOutcome::TooMany(waiter) => {
                let reason = format!("{MAX_WAITING} requests are waiting for an answer already.");
                self.fail(vec![waiter], Resolution::Unavailable, Some(reason));
            }
        }
    }

    /// Logs the refusal of a request for which there is no room to wait, and returns its error.
    pub fn refuse_without_asking(&self, request: &ApprovalRequest, reason: String) -> Errno {
        self.recorder.refuse(&request.needs[0], &request.actor, Resolution::Unavailable, Some(reason))
    }

    /// Applies an answer, unless another came first.
    pub fn answer(&self, id: u64, answer: Answer) -> Result<(), Problem> {
        let mut gateway = self.gateway.lock();
        let (question, request) = gateway.get(id).ok_or_else(|| Problem::plain("that question is no longer open"))?;
        let need = &request.needs[0];
        let command = request.actor.command.as_ref().map(|command| command.id);
        let reason: Option<String> = answer.reason().map(|text| text.chars().take(MAX_REASON_CHARS).collect());
        let grant = question.grant_of(&answer)?;
        let command_decision = match answer {
            Answer::Command => Some(CommandDecision::Allow(need.subject.level())),
            Answer::DenyCommand { .. } => Some(CommandDecision::Refuse(reason.clone())),
            _ => None,
        };
        // The answer is in force before the gateway takes another request, so nothing asks twice.
        self.answers.change(|grants| {
            if let Some(grant) = &grant {
                grants.add(grant.clone());
            } else if let (Some(command), Some(decision)) = (command, &command_decision) {
                grants.answer_command(command, need, decision);
            } else if matches!(answer, Answer::Deny { .. }) {
                grants.refuse(&request.needs, reason.clone());
            } else if answer == Answer::Once && need.subject.connection().is_some() {
                grants.allow_retry(need, Instant::now());
            }
        });
        let waiters = gateway.close(id);
        drop(gateway);

        match (&answer, grant) {
            (Answer::Always { .. }, Some(grant)) => self.save(grant, Lifetime::Always),
            (Answer::Everywhere { .. }, Some(grant)) => self.save(grant, Lifetime::Everywhere),
            _ => {}
        }
        // An answer for a command holds only for that command's requests. Others that share the question ask again.
        let is_answered = |waiter: &Waiter| {
            command_decision.is_none() || waiter.request.actor.command.as_ref().map(|command| command.id) == command
        };
        let (answered, others): (Vec<_>, Vec<_>) = waiters.into_iter().partition(is_answered);
        match answer {
            Answer::Deny { .. } | Answer::DenyCommand { .. } => self.fail(answered, Resolution::User, reason),
            _ => self.approve(answered),
        }
        judge_again(others);
        self.release_settled();
        Ok(())
    }

    /// Saves a grant for later sessions, unless it is for a temporary name.
    fn save(&self, grant: Grant, lifetime: Lifetime) {
        if grant.call.is_empty() && grant.scope.file_name().is_some_and(is_temporary) {
            return;
        }
        if let Err(problem) = self.answers.save(grant, lifetime) {
            self.recorder.warn(format_args!("{problem}; the grant lasts for this session only"));
        }
    }

    /// Logs the user's approval for each waiter, and resumes it with a `once` for each of its needs.
    fn approve(&self, waiters: Vec<Waiter>) {
        for Waiter { request, resume, .. } in waiters {
            let ApprovalRequest { needs, actor, .. } = &*request;
            let logged = needs.iter().try_for_each(|need| self.recorder.approve(need, actor, Resolution::User));
            match logged {
                Ok(()) => resume(Ok(needs.iter().map(|need| self.answers.allow_once(actor, need)).collect())),
                Err(errno) => resume(Err(errno)),
            }
        }
    }

    /// Logs a refusal for each waiter, and fails its operation.
    fn fail(&self, waiters: Vec<Waiter>, resolution: Resolution, reason: Option<String>) {
        if !waiters.is_empty() {
            let event = if resolution == Resolution::Timeout { ChannelEvent::TimedOut } else { ChannelEvent::Changed };
            self.channels.notify_all(event);
        }
        for Waiter { request, resume, .. } in waiters {
            let errno = self.recorder.refuse(&request.needs[0], &request.actor, resolution, reason.clone());
            resume(Err(errno));
        }
    }

    /// Takes out the waiters for which both tests hold. `is_candidate` is called under the gateway's lock. `is_over` is
    /// called with no lock held, so it may do I/O.
    fn release_where(
        &self,
        is_candidate: impl Fn(&Waiter) -> bool,
        is_over: impl Fn(&ApprovalRequest) -> bool,
    ) -> Vec<Waiter> {
        let gateway = self.gateway.lock();
        let candidates = gateway.waiters().filter(|waiter| is_candidate(waiter));
        let candidates: Vec<_> = candidates.map(|waiter| (waiter.id, waiter.request.clone())).collect();
        drop(gateway);
        let over: HashSet<u64> = candidates.iter().filter(|(_, request)| is_over(request)).map(|(id, _)| *id).collect();
        self.gateway.lock().release(|waiter| over.contains(&waiter.id))
    }

    /// Resumes each request that needs no question any more, because of a grant, a refusal or a new policy.
    pub(super) fn release_settled(&self) {
        let settled = self.release_where(|_| true, |request| self.is_settled(request));
        self.channels.notify_all(ChannelEvent::Changed);
        judge_again(settled);
    }

    /// Whether judging the request again would end without a question.
    fn is_settled(&self, ApprovalRequest { needs, actor, .. }: &ApprovalRequest) -> bool {
        let rules = self.rulebook.current();
        let mut is_open = false;
        for parked in needs {
            let mut need = parked.clone();
            if !need.is_side_effect {
                need.verdict = rules.verdict(&actor.memberships, &need.subject, || actor.party());
                // An inspecting rule that the parked need lacks has let the change pass already.
                need.verdict.drop_asking(|rule| rule.inspection.is_some() && !parked.rules().contains(&rule.id()));
            }
            match (need.verdict.action, self.answers.settle(&need, actor, rules.base.settings.yolo)) {
                (Action::Deny, _) | (Action::Ask, Settlement::Refused(_)) => return true,
                (Action::Ask, Settlement::Open) => is_open = true,
                _ => {}
            }
        }
        !is_open
    }

    /// Refuses a question that a channel failed to ask. The user has decided nothing, so the refusal is not remembered.
    /// Returns whether the question was still open.
    pub fn decline(&self, id: u64, reason: &str) -> bool {
        let waiters = self.gateway.lock().close(id);
        let was_open = !waiters.is_empty();
        self.fail(waiters, Resolution::Unavailable, Some(reason.into()));
        was_open
    }

    /// Notes that the thread behind a request got a signal. Says whether the request is parked here.
    pub fn interrupt(&self, id: u64) -> bool {
        let is_parked = self.gateway.lock().interrupt(id);
        self.alarm.bell.wake();
        is_parked
    }

    /// Gives up a request whose caller has left.
    pub fn cancel(&self, id: u64) {
        let waiters = self.gateway.lock().release(|waiter| waiter.id == id);
        self.fail(waiters, Resolution::Cancelled, None);
    }

    /// Ends the waits that are over: because of a signal, because of the deadline, or because nobody is left to ask.
    pub(super) fn end_waits(&self) {
        // The kernel interrupts a request only once, so a later SIGKILL has to be looked for.
        let is_dying =
            |request: &ApprovalRequest| Task::read(request.actor.tid).is_none_or(|task| task.is_told_to_end());
        let dying = self.release_where(|waiter| waiter.is_interrupted, is_dying);
        self.fail(dying, Resolution::Cancelled, None);
        let late = self.gateway.lock().expire(Instant::now());
        self.fail(late, Resolution::Timeout, None);
        let mut gateway = self.gateway.lock();
        let stranded = if self.is_attended() { Vec::new() } else { gateway.release(|_| true) };
        drop(gateway);
        self.fail(stranded, Resolution::Unavailable, None);
    }

    /// Refuses what still waits, and all that would ask from now on.
    pub fn stop(&self) {
        let mut gateway = self.gateway.lock();
        self.may_ask.store(false, Ordering::SeqCst);
        let waiters = gateway.release(|_| true);
        drop(gateway);
        self.fail(waiters, Resolution::Cancelled, None);
    }
}

/// Resumes the waiters with no answer, so that their operations are judged anew.
fn judge_again(waiters: Vec<Waiter>) {
    for waiter in waiters {
        (waiter.resume)(Ok(Vec::new()));
    }
}
