//! From the accesses of one operation to a pass, a refusal or a question.

use std::cell::OnceCell;
use std::sync::Arc;

use arc_swap::Guard;
use rustix::io::Errno;

use super::answers::Answers;
use super::grants::{Lease, Ownership, Settlement};
use super::need::{Need, Request};
use super::recorder::Recorder;
use super::rules::{Rulebook, Rules};
use crate::access::{Access, Actor, Boundary, Kind, Kinds, Subject};
use crate::host::Agent;
use crate::journal::Resolution;
use crate::policy::{Action, Policy, Rule, Verdict};

/// Leave for the accesses of one operation.
#[must_use]
#[derive(Default)]
pub struct Pass {
    /// They keep `once` answers alive.
    pub leases: Vec<Lease>,
    /// It holds only for making a new name, and not for a file that the host has put there meanwhile.
    pub only_if_new: bool,
}

/// Why an operation does not go on.
pub enum Stop {
    Fail(Errno),
    Ask(Box<Request>),
}

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Self {
        Self::Fail(errno)
    }
}

/// The rules as they stand for one thread at one moment.
pub struct Judge<'a> {
    answers: &'a Answers,
    recorder: &'a Recorder,
    agent: &'a Agent,
    epoch: u64,
    rules: Guard<Arc<Rules>>,
    tid: u32,
    memberships: Vec<usize>,
    /// Most operations are allowed by the policy alone, and never need it.
    actor: OnceCell<Box<Actor>>,
}

impl<'a> Judge<'a> {
    pub(super) fn new(
        rulebook: &Rulebook,
        answers: &'a Answers,
        recorder: &'a Recorder,
        agent: &'a Agent,
        tid: u32,
    ) -> Self {
        let (epoch, rules) = (answers.epoch(), rulebook.current());
        Self {
            answers,
            recorder,
            agent,
            epoch,
            memberships: rules.memberships(tid),
            rules,
            tid,
            actor: OnceCell::new(),
        }
    }

    /// The session's policy, then those of the caller's subagents.
    pub fn policies(&self) -> impl Iterator<Item = &Policy> {
        self.rules.policies(&self.memberships)
    }

    /// The session's policy alone. What the kernel caches for all callers can depend on no more.
    pub fn base(&self) -> &Policy {
        &self.rules.base
    }

    /// Tells these rules from all earlier and later ones.
    pub fn edition(&self) -> u32 {
        self.rules.edition
    }

    /// The kinds in which no caller at all is restricted at `path`.
    pub fn allowed_to_all(&self, path: &Boundary, is_dir: bool) -> Kinds {
        self.rules.allowed_to_all(path, is_dir)
    }

    pub fn is_free(&self, path: &Boundary, is_dir: bool) -> bool {
        self.allowed_to_all(path, is_dir) == Kinds::ALL
    }

    pub fn need(&self, subject: Subject) -> Need {
        Need { verdict: self.rules.verdict(&self.memberships, &subject), subject }
    }

    pub fn verdict(&self, kind: Kind, path: &Boundary, is_dir: bool) -> Verdict {
        self.need(Subject::file(kind, path, is_dir)).verdict
    }

    fn actor(&self) -> &Actor {
        self.actor.get_or_init(|| {
            let (process, command) = self.agent.describe(self.tid);
            let subagent = self.policies().last().and_then(|policy| policy.sources().options.agent.clone());
            Box::new(Actor { tid: self.tid, process, subagent, memberships: self.memberships.clone(), command })
        })
    }

    /// What would become of a need that asks. Nothing is logged.
    pub fn settle(&self, need: &Need) -> Settlement {
        self.answers.settle(need, self.actor(), self.base().settings.yolo)
    }

    /// Whether a subject would pass with no question. Nothing is logged.
    pub fn would_pass(&self, subject: Subject) -> bool {
        let need = self.need(subject);
        match need.verdict.action {
            Action::Allow => true,
            Action::Ask => self.settle(&need).allows(),
            Action::Deny => false,
        }
    }

    pub fn owns(&self, path: &Boundary) -> bool {
        matches!(self.answers.own_files.ownership(path, &self.memberships), Ownership::Own)
    }

    /// Makes what the caller has just created the session's own, where that could spare a question.
    pub fn claim(&self, path: Boundary, is_dir: bool) {
        if !self.is_free(&path, is_dir) {
            let asking = if is_dir { self.verdict(Kind::Write, &path, true).asking } else { Vec::new() };
            self.answers.own_files.claim(path, self.memberships.clone(), asking.iter().map(|rule| rule.id()).collect());
        }
    }

    /// The subjects that ask, or the logged refusal of one that is denied.
    pub fn needs(&self, accesses: &[Access]) -> Result<Vec<Need>, Errno> {
        let mut needs = Vec::new();
        for access @ Access { kinds, path, is_dir } in accesses {
            if self.policies().all(|policy| policy.engine.position(path, *is_dir).allowed().contains(*kinds)) {
                continue;
            }
            for need in access.subjects().map(|subject| self.need(subject)) {
                match need.verdict.action {
                    Action::Allow => {}
                    Action::Ask => needs.push(need),
                    Action::Deny => return Err(self.recorder.deny(&need, self.actor())),
                }
            }
        }
        Ok(needs)
    }

    /// Lets the needs of one operation pass, or says why not. They share at most one question.
    pub fn decide(&self, needs: Vec<Need>) -> Result<Pass, Stop> {
        let (mut pass, mut approved, mut open) = (Pass::default(), Vec::new(), Vec::new());
        for need in needs {
            match self.settle(&need) {
                Settlement::Open => open.push(need),
                Settlement::Refused(reason) => {
                    return Err(self.recorder.refuse(&need, self.actor(), Resolution::User, reason).into());
                }
                Settlement::Own => {}
                Settlement::Once(lease) => pass.leases.push(lease),
                Settlement::Granted => approved.push((need, Resolution::Grant)),
                Settlement::GrantedIfNew => {
                    pass.only_if_new = true;
                    approved.push((need, Resolution::Grant));
                }
                Settlement::Yolo => approved.push((need, Resolution::Yolo)),
            }
        }
        if !open.is_empty() {
            return Err(Stop::Ask(Box::new(Request { needs: open, actor: self.actor().clone(), epoch: self.epoch })));
        }
        for (need, resolution) in approved {
            self.recorder.approve(&need, self.actor(), resolution)?;
        }
        Ok(pass)
    }

    /// Logs that `rule`, which is in no gate, forbids this change to `path`.
    pub fn forbid(&self, path: &Boundary, rule: &Arc<Rule>) -> Errno {
        let mut need = self.need(Subject::file(Kind::Write, path, false));
        need.verdict = Verdict::allow(need.verdict.location);
        need.verdict.add(Action::Deny, rule);
        self.recorder.deny(&need, self.actor())
    }

    /// Logs a rename or link that would have taken `subject` out from under `verdict`, or put it there.
    pub fn forbid_move(&self, subject: Subject, to: &Boundary, verdict: Verdict) -> Errno {
        let mut need = self.need(subject);
        need.verdict = Verdict { location: need.verdict.location, ..verdict };
        self.recorder.deny_move(&need, self.actor(), to)
    }
}
