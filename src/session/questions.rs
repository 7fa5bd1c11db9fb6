//! Asking: [`Gateway`] with the clock, the channels and the log around it.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use rustix::io::Errno;

use super::alarm::Alarm;
use super::answers::Answers;
use super::channel::{Channels, Event};
use super::gateway::{self, Gateway, MOST_WAITING, Parked};
use super::grant::{Grant, Lifetime};
use super::grants::{ForCommand, Lease, Settlement};
use super::need::Request;
use super::question::{Answer, Question};
use super::recorder::Recorder;
use super::rules::Rulebook;
use super::scope;
use crate::access::{Problem, is_temporary};
use crate::host::Task;
use crate::journal::Resolution;
use crate::policy::Action;

const MOST_REASON_CHARS: usize = 1000;

/// Has a parked operation judged again, or fails it. It must not block.
type Resume = Box<dyn FnOnce(Result<Vec<Lease>, Errno>) + Send>;
type Waiter = gateway::Waiter<Resume>;

pub struct Questions {
    /// Nothing is read or written under this lock. It is taken before those of `channels` and `answers`.
    gateway: Mutex<Gateway<Resume>>,
    pub channels: Channels,
    may_ask: AtomicBool,
    /// The kernel numbers its requests from 1, and the guard its other ones from the middle.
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
        let (gateway, channels) = (Mutex::new(Gateway::new()), Channels::default());
        Self {
            gateway,
            channels,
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
        self.may_ask.load(Ordering::SeqCst) && self.channels.are_attended()
    }

    /// Holds a request until it is answered. `resume` is called exactly once, on some thread.
    pub fn park(&self, id: u64, request: Box<Request>, resume: Resume) {
        let (policy, waiter) =
            (self.rulebook.policy(), Waiter { id, request: request.into(), resume, is_interrupted: false });
        // The offer looks at the disk, so it is made only if someone may see it, and outside the lock.
        let question = self.is_attended().then(|| {
            let offer = scope::offer(&waiter.request, &policy.sources().places, policy.workspace());
            Question::new(&waiter.request, offer, self.recorder.journal.info(), policy.settings.timeout)
        });
        let mut gateway = self.gateway.lock();
        if waiter.request.epoch != self.answers.epoch() {
            drop(gateway);
            return judge_again(vec![waiter]);
        }
        let Some(question) = question.filter(|_| self.is_attended()) else {
            drop(gateway);
            return self.fail(vec![waiter], Resolution::Unavailable, None);
        };
        let parked = gateway.park(waiter, question, Instant::now() + policy.settings.timeout);
        drop(gateway);
        match parked {
            Parked::Asked => {
                self.channels.tell(Event::Changed);
                self.alarm.bell.ring();
            }
            Parked::Joined => {}
            Parked::TooMany(waiter) => {
                let reason = format!("{MOST_WAITING} requests are waiting for an answer already.");
                self.fail(vec![waiter], Resolution::Unavailable, Some(reason));
            }
        }
    }

    /// Refuses a request for which there is no room to wait.
    pub fn turn_away(&self, request: &Request, reason: String) -> Errno {
        self.recorder.refuse(&request.needs[0], &request.actor, Resolution::Unavailable, Some(reason))
    }

    /// Applies an answer, unless another came first.
    pub fn answer(&self, id: u64, answer: Answer) -> Result<(), Problem> {
        let mut gateway = self.gateway.lock();
        let (question, request) = gateway.get(id).ok_or_else(|| Problem::plain("that question is no longer open"))?;
        let (need, command) = (&request.needs[0], request.actor.command.as_ref().map(|command| command.id));
        let reason: Option<String> = answer.reason().map(|text| text.chars().take(MOST_REASON_CHARS).collect());
        let grant = question.grant_of(&answer)?;
        let for_command = match answer {
            Answer::Command => Some(ForCommand::Allow(need.subject.level())),
            Answer::DenyCommand { .. } => Some(ForCommand::Refuse(reason.clone())),
            _ => None,
        };
        // The answer is in force before the gateway takes another request, so nothing asks twice.
        self.answers.change(|grants| {
            if let Some(grant) = &grant {
                grants.add(grant.clone());
            } else if let Some((command, what)) = command.zip(for_command.as_ref()) {
                grants.answer_command(command, need, what);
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
        let is_meant = |waiter: &Waiter| {
            for_command.is_none() || waiter.request.actor.command.as_ref().map(|command| command.id) == command
        };
        let (meant, others): (Vec<_>, Vec<_>) = waiters.into_iter().partition(is_meant);
        match answer {
            Answer::Deny { .. } | Answer::DenyCommand { .. } => self.fail(meant, Resolution::User, reason),
            _ => self.approve(meant),
        }
        judge_again(others);
        self.release_settled();
        Ok(())
    }

    fn save(&self, grant: Grant, lifetime: Lifetime) {
        if !(grant.call.is_empty() && grant.scope.file_name().is_some_and(is_temporary))
            && let Err(problem) = self.answers.save(grant, lifetime)
        {
            self.recorder.warn(format_args!("{problem}; the grant lasts for this session only"));
        }
    }

    fn approve(&self, waiters: Vec<Waiter>) {
        for Waiter { request, resume, .. } in waiters {
            let Request { needs, actor, .. } = &*request;
            let logged = needs.iter().try_for_each(|need| self.recorder.approve(need, actor, Resolution::User));
            resume(logged.map(|()| needs.iter().map(|need| self.answers.allow_once(actor, need)).collect()));
        }
    }

    fn fail(&self, waiters: Vec<Waiter>, resolution: Resolution, reason: Option<String>) {
        if !waiters.is_empty() {
            self.channels.tell(if resolution == Resolution::Timeout { Event::TimedOut } else { Event::Changed });
        }
        for Waiter { request, resume, .. } in waiters {
            resume(Err(self.recorder.refuse(&request.needs[0], &request.actor, resolution, reason.clone())));
        }
    }

    /// Takes out the waiters whose request `is_over`, which is called with no lock held.
    fn release_where(&self, is_candidate: impl Fn(&Waiter) -> bool, is_over: impl Fn(&Request) -> bool) -> Vec<Waiter> {
        let gateway = self.gateway.lock();
        let candidates = gateway.waiters().filter(|waiter| is_candidate(waiter));
        let candidates: Vec<_> = candidates.map(|waiter| (waiter.id, waiter.request.clone())).collect();
        drop(gateway);
        let over: HashSet<u64> = candidates.iter().filter(|(_, request)| is_over(request)).map(|(id, _)| *id).collect();
        self.gateway.lock().release(|waiter| over.contains(&waiter.id))
    }

    /// Lets each request go on whose question a grant, a refusal or a new policy has made idle.
    pub(super) fn release_settled(&self) {
        let settled = self.release_where(|_| true, |request| self.is_settled(request));
        self.channels.tell(Event::Changed);
        judge_again(settled);
    }

    /// Whether judging the request again would end without a question.
    fn is_settled(&self, Request { needs, actor, .. }: &Request) -> bool {
        let (rules, mut is_open) = (self.rulebook.current(), false);
        for parked in needs {
            let mut need = parked.clone();
            if !need.is_apart {
                need.verdict = rules.verdict(&actor.memberships, &need.subject, || actor.party());
                // These have let the change pass.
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

    /// Refuses a question that a channel failed to put. That is no decision, so it is not remembered.
    /// Says whether the question was still open.
    pub fn decline(&self, id: u64, reason: &str) -> bool {
        let waiters = self.gateway.lock().close(id);
        let was_open = !waiters.is_empty();
        self.fail(waiters, Resolution::Unavailable, Some(reason.into()));
        was_open
    }

    /// Notes that the thread behind a request got a signal. Says whether the request is parked here.
    pub fn interrupt(&self, id: u64) -> bool {
        let is_parked = self.gateway.lock().interrupt(id);
        self.alarm.bell.ring();
        is_parked
    }

    /// Gives up a request whose caller has left.
    pub fn cancel(&self, id: u64) {
        let waiters = self.gateway.lock().release(|waiter| waiter.id == id);
        self.fail(waiters, Resolution::Cancelled, None);
    }

    /// Ends the waits that are over: by a signal, by the deadline, or for want of anyone to ask.
    pub(super) fn end_waits(&self) {
        // The kernel interrupts a request only once, so a later SIGKILL has to be looked for.
        let is_dying = |request: &Request| Task::read(request.actor.tid).is_none_or(|task| task.is_told_to_end());
        self.fail(self.release_where(|waiter| waiter.is_interrupted, is_dying), Resolution::Cancelled, None);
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

fn judge_again(waiters: Vec<Waiter>) {
    for waiter in waiters {
        (waiter.resume)(Ok(Vec::new()));
    }
}
