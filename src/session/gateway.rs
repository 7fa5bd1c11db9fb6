//! The prompting gateway: parks requests, offers questions to the channels, applies the first answer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use rustix::io::Errno;

use super::grants::{Grant, Lease, Lifetime};
use super::judge::{Need, Request};
use super::question::{Also, Answer, Question};
use super::{Session, scope};
use crate::access::{Boundary, GateKey, Problem, is_temporary};
use crate::host::Task;
use crate::journal::{Outcome, Resolution, exact_bytes};
use crate::policy::{Action, Domain};

/// The most requests that may wait at once.
const MOST_WAITING: usize = 4096;
const MOST_REASON_CHARS: usize = 1000;

/// A way to reach a person. It reads the open questions from the session, and calls [`Session::answer`].
pub trait Channel: Send + Sync {
    /// Whether a question could be answered here now.
    fn is_attended(&self) -> bool;
    /// Must not block.
    fn notify(&self, event: Event);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// A question came or went.
    Changed,
    /// A question ran out of time, so the person is probably away.
    TimedOut,
}

/// Continues a parked operation, which then judges again, or fails it.
type Resume = Box<dyn FnOnce(Result<Vec<Lease>, Errno>) + Send>;

struct Waiter {
    /// The kernel's number for the request.
    id: u64,
    request: Box<Request>,
    resume: Resume,
    interrupted: bool,
}

struct Open {
    question: Question,
    deadline: Instant,
    /// Never empty, and all with the same needs.
    waiters: Vec<Waiter>,
}

impl Open {
    fn needs(&self) -> &[Need] {
        &self.waiters[0].request.needs
    }

    fn is_identical(&self, request: &Request) -> bool {
        let same =
            |(a, b): (&Need, &Need)| a.kind == b.kind && a.path.bytes() == b.path.bytes() && a.gates() == b.gates();
        self.needs().len() == request.needs.len()
            && self.needs().iter().zip(&request.needs).all(same)
            && self.question.agent == request.asker.agent
    }
}

pub(super) struct Gateway {
    may_ask: bool,
    channels: Vec<Arc<dyn Channel>>,
    open: BTreeMap<u64, Open>,
    last_id: u64,
}

impl Gateway {
    pub fn new(may_ask: bool) -> Self {
        Self { may_ask, channels: Vec::new(), open: BTreeMap::new(), last_id: 0 }
    }

    pub fn has_questions(&self) -> bool {
        !self.open.is_empty()
    }

    fn is_attended(&self) -> bool {
        self.may_ask && self.channels.iter().any(|channel| channel.is_attended())
    }

    fn tell(&self, event: Event) {
        self.channels.iter().for_each(|channel| channel.notify(event));
    }

    /// Takes out the questions that `settled` picks, with their waiters.
    fn close(&mut self, mut settled: impl FnMut(&Open) -> bool) -> Vec<Waiter> {
        let waiters: Vec<Waiter> =
            self.open.extract_if(.., |_, open| settled(open)).flat_map(|(_, open)| open.waiters).collect();
        if !waiters.is_empty() {
            self.tell(Event::Changed);
        }
        waiters
    }
}

impl Session {
    pub fn attach(&self, channel: Arc<dyn Channel>) {
        self.gateway.lock().channels.push(channel);
    }

    pub fn detach(&self, channel: &Arc<dyn Channel>) {
        self.gateway.lock().channels.retain(|other| !Arc::ptr_eq(other, channel));
    }

    /// The ids of the open questions, oldest first.
    pub fn question_ids(&self) -> Vec<u64> {
        self.gateway.lock().open.keys().copied().collect()
    }

    pub fn question(&self, id: u64) -> Option<Question> {
        self.gateway.lock().open.get(&id).map(|open| open.question.clone())
    }

    /// Holds a request until it is answered. `resume` is called exactly once, on some thread.
    pub fn park(&self, id: u64, request: Box<Request>, resume: Resume) {
        let mut question = self.phrase(&request);
        let waiter = Waiter { id, request, resume, interrupted: false };
        let mut gateway = self.gateway.lock();
        let waiting: usize = gateway.open.values().map(|open| open.waiters.len()).sum();
        // An answer may have come since the request was judged.
        if self.is_settled(&waiter.request) {
            drop(gateway);
            return (waiter.resume)(Ok(Vec::new()));
        } else if !gateway.is_attended() || waiting >= MOST_WAITING {
            drop(gateway);
            let reason = (waiting >= MOST_WAITING)
                .then(|| format!("{MOST_WAITING} requests are waiting for an answer already."));
            return self.fail(vec![waiter], Resolution::Unavailable, reason);
        } else if let Some(open) = gateway.open.values_mut().find(|open| open.is_identical(&waiter.request)) {
            return open.waiters.push(waiter);
        }
        gateway.last_id += 1;
        question.id = gateway.last_id;
        let deadline = Instant::now() + self.policy().settings.timeout;
        gateway.open.insert(question.id, Open { question, deadline, waiters: vec![waiter] });
        gateway.tell(Event::Changed);
        self.stir();
    }

    fn phrase(&self, Request { needs, asker }: &Request) -> Question {
        let (need, home) = (&needs[0], &self.places.home);
        let by_place = need.verdict.asking.iter().all(|rule| rule.gate.domain == Domain::External);
        let rule = need.verdict.rule.as_ref();
        let others = needs.iter().filter(|other| other.path != need.path);
        Question {
            id: 0,
            session: self.journal.info().id.clone(),
            workspace: self.workspace.clone(),
            kind: need.kind,
            path: need.path.to_string_lossy().into(),
            path_hex: exact_bytes(&need.path),
            location: need.verdict.location,
            scope: if by_place {
                scope::propose(&need.path, need.is_dir, home, &self.workspace)
            } else {
                need.path.clone()
            },
            // Only the nearest and the outermost: a list of all would grow with the square of the depth.
            scopes: need
                .path
                .and_above()
                .enumerate()
                .filter(|(at, scope)| *at < 8 || scope.components().count() <= 8)
                .map(|(_, scope)| scope)
                .collect(),
            level: need.kind.level(),
            process: asker.process.clone(),
            agent: asker.agent.clone(),
            rule: rule.map(|rule| rule.cite(&need.path)),
            reason: rule.and_then(|rule| rule.reason.clone()),
            also: others.map(|other| Also { kind: other.kind, path: other.path.clone() }).collect(),
            expires: Timestamp::now().saturating_add(self.policy().settings.timeout).unwrap_or(Timestamp::MAX),
        }
    }

    /// Whether judging the request again would end without a question.
    fn is_settled(&self, request: &Request) -> bool {
        let judge = self.judge_for(request.asker.tid);
        let grants = self.grants.lock();
        let now = |need: &Need| Need { verdict: judge.verdict(need.kind, &need.path, need.is_dir), ..need.clone() };
        let needs: Vec<Need> = request.needs.iter().map(now).collect();
        needs.iter().any(|need| need.verdict.action == Action::Deny || grants.refusal(need).is_some())
            || needs.iter().all(|need| grants.cover(need))
    }

    /// Lets each request go on whose question a grant, a refusal or a new policy has made idle.
    pub(super) fn release_settled(&self) {
        let waiters = self.gateway.lock().close(|open| self.is_settled(&open.waiters[0].request));
        waiters.into_iter().for_each(|waiter| (waiter.resume)(Ok(Vec::new())));
    }

    fn fail(&self, waiters: Vec<Waiter>, resolution: Resolution, reason: Option<String>) {
        for Waiter { request, resume, .. } in waiters {
            let errno = self.refuse(&request.needs[0], &request.asker, resolution, reason.clone());
            resume(Err(if resolution == Resolution::Cancelled { Errno::INTR } else { errno }));
        }
    }

    /// Applies an answer, unless another came first.
    pub fn answer(&self, id: u64, answer: Answer) -> Result<(), Problem> {
        let mut gateway = self.gateway.lock();
        let open = gateway.open.get(&id).ok_or_else(|| Problem::plain("that question is no longer open"))?;
        let need = open.needs()[0].clone();
        let grant = match &answer {
            Answer::Session { scope } | Answer::Always { scope } => Some(self.grant_for(open, scope.as_ref())?),
            Answer::Once | Answer::Deny { .. } => None,
        };
        let waiters = gateway.close(|open| open.question.id == id);
        if let Answer::Deny { reason } = answer {
            let reason = reason.map(|text| text.chars().take(MOST_REASON_CHARS).collect());
            self.grants.lock().remember_refusal(&need, reason.clone());
            drop(gateway);
            self.fail(waiters, Resolution::User, reason);
        } else {
            // The grant is in force before the gateway takes another request, so nothing asks twice.
            let grant = grant.map(|grant| self.put_in_force(grant, matches!(answer, Answer::Always { .. })));
            drop(gateway);
            if let Some(Err(error)) = grant {
                self.warn(format_args!("{error}; the grant lasts for this session only"));
            }
            waiters.into_iter().for_each(|waiter| self.approve(waiter));
        }
        self.release_settled();
        Ok(())
    }

    /// Refuses a question that a channel failed to put. That is no decision, so it is not remembered.
    /// Says whether the question was still open.
    pub fn decline(&self, id: u64, reason: &str) -> bool {
        let waiters = self.gateway.lock().close(|open| open.question.id == id);
        let was_open = !waiters.is_empty();
        self.fail(waiters, Resolution::Unavailable, Some(reason.into()));
        was_open
    }

    fn grant_for(&self, open: &Open, chosen: Option<&Boundary>) -> Result<Grant, Problem> {
        let (need, scope) = (&open.needs()[0], chosen.unwrap_or(&open.question.scope));
        if !need.path.starts_with(scope) {
            return Err(Problem::new(
                format!("the scope {} does not hold the path in question", scope.display()),
                "name that, or a directory above it",
            ));
        }
        let alone =
            *scope == need.path && (!need.is_dir || scope::is_too_wide(scope, &self.places.home, &self.workspace));
        let mut gates: Vec<GateKey> =
            open.needs().iter().filter(|other| other.path == need.path).flat_map(Need::gates).collect();
        gates.sort_by_key(ToString::to_string);
        gates.dedup();
        Ok(Grant { scope: scope.clone(), recursive: !alone, level: open.question.level, gates })
    }

    fn put_in_force(&self, grant: Grant, always: bool) -> Result<(), Problem> {
        let saving = always && !grant.scope.file_name().is_some_and(is_temporary);
        let saved = if saving { super::saved::add(&self.places, &self.workspace, grant.clone()) } else { Ok(()) };
        self.grants.lock().add(grant, if saving && saved.is_ok() { Lifetime::Always } else { Lifetime::Session });
        saved
    }

    fn approve(&self, Waiter { request, resume, .. }: Waiter) {
        let Request { needs, asker } = *request;
        let logged = needs
            .iter()
            .try_for_each(|need| self.log(self.record_of(need, &asker, Outcome::Allowed, Resolution::User)));
        resume(
            logged.map(|()| needs.iter().map(|need| self.grants.lock().allow_once(asker.process.pid, need)).collect()),
        );
    }

    /// Notes that the thread behind a request got a signal. Says whether the request is parked here.
    pub fn interrupt(&self, id: u64) -> bool {
        let mut gateway = self.gateway.lock();
        let found = gateway.open.values_mut().flat_map(|open| &mut open.waiters).find(|waiter| waiter.id == id);
        self.stir();
        found.map(|waiter| waiter.interrupted = true).is_some()
    }

    /// Ends the waits that are over: by a signal, by the deadline, or for want of anyone to ask.
    pub(super) fn mind_questions(&self) {
        let mut gateway = self.gateway.lock();
        // The kernel interrupts a request only once, so a later SIGKILL has to be looked for.
        let is_dying = |waiter: &mut Waiter| {
            waiter.interrupted && Task::read(waiter.request.asker.tid).is_none_or(|task| task.is_told_to_end())
        };
        let dying: Vec<Waiter> = gateway
            .open
            .values_mut()
            .flat_map(|open| open.waiters.extract_if(.., is_dying).collect::<Vec<_>>())
            .collect();
        if gateway.open.extract_if(.., |_, open| open.waiters.is_empty()).count() > 0 {
            gateway.tell(Event::Changed);
        }
        let late = gateway.close(|open| open.deadline <= Instant::now());
        if !late.is_empty() {
            gateway.tell(Event::TimedOut);
        }
        let attended = gateway.is_attended();
        let stranded = gateway.close(|_| !attended);
        drop(gateway);
        self.fail(dying, Resolution::Cancelled, None);
        self.fail(late, Resolution::Timeout, None);
        self.fail(stranded, Resolution::Unavailable, None);
    }

    /// Refuses what still waits, and all that would ask from now on.
    pub fn stop_asking(&self) {
        let mut gateway = self.gateway.lock();
        gateway.may_ask = false;
        let waiters = gateway.close(|_| true);
        drop(gateway);
        self.fail(waiters, Resolution::Cancelled, None);
    }
}
