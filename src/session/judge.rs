//! Judges the accesses of one operation, and gives a pass, a refusal or a question.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::sync::Arc;

use arc_swap::Guard;
use rustix::io::Errno;

use super::answers::Answers;
use super::grants::{Lease, Ownership, Settlement};
use super::need::{ApprovalRequest, Need};
use super::recorder::Recorder;
use super::rules::{Rulebook, Rules};
use crate::access::{Access, Actor, Kind, Kinds, Party, RealPath, Subject, TopCommand};
use crate::host::Agent;
use crate::inspect::{InspectedFile, Inspector, ProposedChange, WriteProgress};
use crate::journal::Resolution;
use crate::policy::{Action, Policy, Rule, Verdict};

/// Permission for the accesses of one operation, with its conditions.
#[must_use]
#[derive(Default)]
pub struct Pass {
    /// The leases keep the `once` answers alive on which the pass rests.
    pub leases: Vec<Lease>,
    /// Whether the pass holds only for creating a file, and not for one that the host has put there meanwhile.
    pub only_if_new: bool,
    /// If set, the pass holds only for a draft of the file, each write to which is inspected. The value is the actor
    /// who has opened the file.
    pub draft_for: Option<Box<Actor>>,
    /// Whether a rule inspects one of the files.
    pub is_inspected: bool,
}

/// Why an operation does not go on.
pub enum NotAllowed {
    /// The operation fails with this error.
    Fail(Errno),
    /// The operation has to wait for an answer.
    Ask(Box<ApprovalRequest>),
}

impl From<Errno> for NotAllowed {
    fn from(errno: Errno) -> Self {
        Self::Fail(errno)
    }
}

/// Judges the operations of one thread, under the rules that were in force when the judge was made.
pub struct Judge<'a> {
    answers: &'a Answers,
    recorder: &'a Recorder,
    agent: &'a Agent,
    /// The value of `Answers::epoch` just before `rules` was loaded.
    epoch: u64,
    rules: Guard<Arc<Rules>>,
    tid: u32,
    /// The indexes of the subagents that the thread belongs to, outermost first.
    memberships: Vec<usize>,
    /// The caller, described on first use. That takes several reads of `/proc`, which are saved for the many operations
    /// that the policy alone allows.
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
        // The epoch is read first, so that a change of rules between these two lines makes the epoch stale.
        let epoch = answers.epoch();
        let rules = rulebook.current();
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

    pub(super) fn for_actor(self, actor: Actor) -> Self {
        Self { memberships: actor.memberships.clone(), actor: Box::new(actor).into(), ..self }
    }

    /// The judge for a hook, which is judged as the agent that has started it. `agent` is the name that the hook
    /// reports.
    pub fn for_hook(self, agent: Option<&str>) -> Self {
        let process = self.agent.describe_hook(self.tid);
        let subagent = agent.map(Into::into).or_else(|| self.subagent());
        let actor = Actor { tid: self.tid, process, subagent, memberships: self.memberships.clone(), command: None };
        self.for_actor(actor)
    }

    /// The judge for a process that could not be found. Such a process may belong to any subagent, so the rules of all
    /// subagents hold for it.
    pub fn for_unknown_process(self) -> Self {
        let memberships = self.rules.all_memberships();
        self.for_actor(Actor { memberships, ..Actor::default() })
    }

    /// The name of the innermost agent whose rules the caller is under.
    fn subagent(&self) -> Option<String> {
        self.policies().last()?.sources().options.agent.clone()
    }

    pub fn inspector(&self) -> &Inspector {
        &self.rules.inspector
    }

    /// Whether git's settings may refer to `path` and so guard it. [`Self::allowed_to_all`] does not take that into
    /// account.
    pub fn may_be_guarded(&self, path: &RealPath) -> bool {
        self.inspector().may_guard(self.session_policy(), path)
    }

    /// Whether a rule inspects what is written at `path`.
    pub fn inspects(&self, path: &RealPath, is_dir: bool) -> bool {
        let may_ask = !self.allowed_to_all(path, is_dir).contains(Kind::Write) || self.may_be_guarded(path);
        may_ask && self.verdict(Kind::Write, path, is_dir).is_inspected()
    }

    /// Calls `work` with what the inspector needs to know about `path`.
    fn with_inspected_file<T>(&self, path: &RealPath, work: impl FnOnce(&InspectedFile) -> T) -> T {
        let may_read = |path: &RealPath| self.would_pass(Subject::file(Kind::Read, path, false));
        work(&InspectedFile { policy: self.session_policy(), path, may_read: &may_read })
    }

    /// Whether `bytes`, the start of a file that is being written, are enough to be judged yet.
    pub fn progress(&self, path: &RealPath, bytes: &[u8]) -> WriteProgress {
        let asking = self.verdict(Kind::Write, path, false).asking;
        let Some(inspection) = asking.iter().find_map(|rule| rule.inspection.as_ref()) else {
            return WriteProgress::Whole;
        };
        self.with_inspected_file(path, |case| self.inspector().progress(case, inspection, bytes))
    }

    /// The session's policy, then those of the caller's subagents.
    pub fn policies(&self) -> impl Iterator<Item = &Policy> {
        self.rules.policies(&self.memberships)
    }

    /// The session's policy without those of subagents. What the kernel caches for all callers may depend on this
    /// policy alone.
    pub fn session_policy(&self) -> &Policy {
        &self.rules.base
    }

    /// A number that tells these rules from all earlier and later ones.
    pub fn edition(&self) -> u32 {
        self.rules.edition
    }

    /// The kinds in which no caller at all is restricted at `path`.
    pub fn allowed_to_all(&self, path: &RealPath, is_dir: bool) -> Kinds {
        self.rules.allowed_to_all(path, is_dir)
    }

    /// Whether every caller is allowed every kind of access at `path`.
    pub fn is_free(&self, path: &RealPath, is_dir: bool) -> bool {
        self.allowed_to_all(path, is_dir) == Kinds::ALL
    }

    /// Whether a symlink in the workspace is restricted by its name, or is on the way to a name that is.
    pub fn guards_link(&self, path: &RealPath) -> bool {
        let is_restricted = || {
            self.allowed_to_all(path, false) != self.allowed_to_all(self.session_policy().workspace(), true)
                || !self.session_policy().engine.restricted_beneath(path).is_empty()
        };
        path.starts_with(self.session_policy().workspace()) && is_restricted()
    }

    /// Gives `subject` its verdict for this caller.
    pub fn need(&self, subject: Subject) -> Need {
        Need::new(self.rules.verdict(&self.memberships, &subject, || self.actor().party()), subject)
    }

    /// The need that the caller would have if it belonged to `party`.
    pub fn need_as(&self, party: Party, subject: Subject) -> Need {
        Need::new(self.rules.verdict(&self.memberships, &subject, || party), subject)
    }

    pub fn verdict(&self, kind: Kind, path: &RealPath, is_dir: bool) -> Verdict {
        self.need(Subject::file(kind, path, is_dir)).verdict
    }

    /// The caller. The first call reads `/proc`.
    pub fn actor(&self) -> &Actor {
        self.actor.get_or_init(|| {
            let (process, command) = self.agent.describe(self.tid);
            let subagent = self.subagent();
            Box::new(Actor { tid: self.tid, process, subagent, memberships: self.memberships.clone(), command })
        })
    }

    /// The caller's top-level command. There is none if the process has ended, or for a write of mapped pages, for
    /// which the kernel names no caller.
    pub fn top_command(&self) -> Option<TopCommand> {
        self.actor().command.clone()
    }

    /// What would become of a need that asks. Nothing is logged.
    pub fn settle(&self, need: &Need) -> Settlement {
        self.answers.settle(need, self.actor(), self.session_policy().settings.yolo)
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

    /// Whether `path` is one of the session's own files, for this caller.
    pub fn owns(&self, path: &RealPath) -> bool {
        matches!(self.answers.own_files.ownership(path, &self.memberships), Ownership::Own)
    }

    /// Makes what the caller has just created the session's own, where that could spare a question.
    pub fn claim(&self, path: RealPath, is_dir: bool) {
        if self.is_free(&path, is_dir) {
            return;
        }
        self.inspector().note_made(self.session_policy(), &path, is_dir, false);
        // A new file holds no credential yet, so only the patterns can say whether reading it may come to ask.
        let may_ask =
            self.session_policy().judge(Kind::Read, &path, is_dir).asking.iter().any(|rule| rule.only_for_credentials);
        if may_ask || Kind::FILE_KINDS.into_iter().any(|kind| self.verdict(kind, &path, is_dir).action != Action::Allow)
        {
            let asking = if is_dir { self.verdict(Kind::Write, &path, true).asking } else { Vec::new() };
            self.answers.own_files.claim(path, self.memberships.clone(), asking.iter().map(|rule| rule.id()).collect());
        }
    }

    /// The needs of `accesses` that ask. If a rule denies one, the refusal is logged and its error returned.
    pub fn needs(&self, accesses: &[Access]) -> Result<Vec<Need>, Errno> {
        let mut needs = Vec::new();
        for access in accesses {
            if self.is_plainly_allowed(access) {
                continue;
            }
            for subject in access.subjects() {
                let need = self.need(subject);
                match need.verdict.action {
                    Action::Allow => {}
                    Action::Ask => needs.push(need),
                    Action::Deny => return Err(self.recorder.deny(&need, self.actor())),
                }
            }
        }
        Ok(needs)
    }

    /// Whether each of the caller's policies allows `access` outright. Nearly every request ends with this check,
    /// which saves building a subject and a verdict for each kind.
    fn is_plainly_allowed(&self, Access { kinds, path, is_dir }: &Access) -> bool {
        self.policies().all(|policy| policy.engine.position(path, *is_dir).allowed().contains(*kinds))
            && !(kinds.contains(Kind::Write) && self.may_be_guarded(path))
    }

    /// Like [`Self::needs`], for commands, tool calls and connections. Of several needs with the same digest and gates,
    /// only the first is kept.
    pub fn needs_of_named(&self, subjects: &[Subject]) -> Result<Vec<Need>, Errno> {
        let mut needs = Vec::new();
        let mut seen = HashSet::new();
        for subject in subjects {
            let need = self.need(subject.clone());
            match need.verdict.action {
                Action::Allow => {}
                Action::Ask => {
                    let gates: Vec<String> = need.gates().iter().map(ToString::to_string).collect();
                    let is_new = seen.insert((need.digest(), gates));
                    if is_new {
                        needs.push(need);
                    }
                }
                Action::Deny => return Err(self.recorder.deny(&need, self.actor())),
            }
        }
        Ok(needs)
    }

    /// The needs of the files that come into force when `directory` becomes a git directory.
    pub fn needs_of_new_git_dir(&self, directory: &RealPath) -> Vec<Need> {
        let found = self.with_inspected_file(directory, |case| self.inspector().review_new_git_dir(case));
        found
            .into_iter()
            .map(|(path, rule, review)| Need { review: Some(review.into()), ..self.need_of_side_effect(&rule, &path) })
            .collect()
    }

    /// The need of changing a file in place, if that would change it in a package cache too.
    pub fn need_of_linked(&self, path: &RealPath) -> Option<Need> {
        Some(self.need_of_side_effect(&self.inspector().rule_for_linked(self.session_policy(), path)?, path))
    }

    /// The need of destroying a file that the history cannot keep.
    pub fn need_of_loss(&self, kind: Kind, path: &RealPath, reason: String) -> Need {
        let need = self.need_of_side_effect(&Arc::new(Rule::asking_before_loss(reason)), path);
        Need { subject: Subject::file(kind, path, false), ..need }
    }

    /// The need of writing a file that `rule` asks about, although no verdict says so.
    fn need_of_side_effect(&self, rule: &Arc<Rule>, path: &RealPath) -> Need {
        let mut verdict = Verdict::allow(self.session_policy().judge(Kind::Write, path, false).location);
        verdict.add(Action::Ask, rule);
        Need { is_side_effect: true, ..Need::new(verdict, Subject::file(Kind::Write, path, false)) }
    }

    /// Inspects `change` for a need to write. The rules that let the change pass are removed from the need, and the
    /// need gets the review of the others.
    fn inspect(&self, need: &mut Need, change: &ProposedChange, case: &InspectedFile, pass: &mut Pass) {
        let is_opening = matches!(change, ProposedChange::Open | ProposedChange::NewFile);
        let is_granted = is_opening && matches!(self.settle(need), Settlement::Granted);
        let is_drafted = is_opening
            && !is_granted
            && (matches!(change, ProposedChange::NewFile) || Inspector::can_follow_writes(case));
        if is_drafted {
            pass.draft_for = Some(self.actor().clone().into());
        }
        if is_granted {
            self.inspector().note_touched(case.path);
        } else if (is_drafted && matches!(change, ProposedChange::Open)) || Inspector::changes_nothing(case, change) {
            // The other rules that ask wait for the content too, so that there is one question.
            self.inspector().note_touched(case.path);
            need.verdict.drop_asking(|_| true);
        } else {
            for rule in need.verdict.asking.clone() {
                let Some(inspection) = &rule.inspection else { continue };
                match self.inspector().review(case, inspection, change) {
                    Some(review) => {
                        self.inspector().note_contested(case.path);
                        need.review = Some(review.into());
                    }
                    None => need.verdict.drop_asking(|other| other.id() == rule.id()),
                }
            }
        }
    }

    /// Lets the needs of one operation pass, or says why not. The needs share at most one question. `changes` says what
    /// would be written at which path.
    pub fn decide(&self, mut needs: Vec<Need>, changes: &[(RealPath, ProposedChange)]) -> Result<Pass, NotAllowed> {
        let mut pass = Pass::default();
        self.inspect_all(&mut needs, changes, &mut pass);
        needs.retain(|need| need.verdict.action == Action::Ask);

        let mut to_log = Vec::new();
        let mut open = Vec::new();
        for need in needs.iter().cloned() {
            match self.settle(&need) {
                Settlement::Open => open.push(need),
                Settlement::Refused(reason) => {
                    return Err(self.recorder.refuse(&need, self.actor(), Resolution::User, reason).into());
                }
                Settlement::Own | Settlement::Approved => {}
                Settlement::Once(_) if need.subject.connection().is_some() => {
                    pass.leases.push(self.answers.claim_retry(self.actor(), &need))
                }
                Settlement::Once(lease) => pass.leases.push(lease),
                Settlement::Granted => to_log.push((need, Resolution::Grant)),
                Settlement::GrantedIfNew => {
                    pass.only_if_new = true;
                    to_log.push((need, Resolution::Grant));
                }
                Settlement::Yolo => to_log.push((need, Resolution::Yolo)),
            }
        }
        if !open.is_empty() {
            return Err(NotAllowed::Ask(Box::new(ApprovalRequest {
                needs: open,
                actor: self.actor().clone(),
                epoch: self.epoch,
            })));
        }

        for (need, resolution) in to_log {
            self.recorder.approve(&need, self.actor(), resolution)?;
        }
        self.remember_approvals(&needs);
        Ok(pass)
    }

    /// Inspects each need that a rule wants inspected and that has no review yet.
    fn inspect_all(&self, needs: &mut [Need], changes: &[(RealPath, ProposedChange)], pass: &mut Pass) {
        for need in needs.iter_mut().filter(|need| need.verdict.is_inspected() && need.review.is_none()) {
            let path = need.subject.path().clone();
            let unknown = ProposedChange::Unknown(String::new());
            let change = changes.iter().find(|(at, _)| *at == path).map_or(&unknown, |(_, change)| change);
            pass.is_inspected = true;
            self.with_inspected_file(&path, |case| match need.subject.kind() {
                Kind::Write => self.inspect(need, change, case, pass),
                Kind::Delete if self.inspector().is_spare_copy(case) => {
                    need.verdict.drop_asking(|rule| rule.inspection.is_some())
                }
                _ => {}
            });
        }
    }

    /// Remembers the inspected changes and the commands that have just passed, so that they do not ask again.
    fn remember_approvals(&self, needs: &[Need]) {
        for need in needs {
            if let Some(review) = &need.review {
                self.inspector().note_approved(need.subject.path(), review);
            } else if need.subject.call().is_some() {
                self.answers.note_approved(need, self.actor());
            }
        }
    }

    /// Logs that `rule`, which is in no gate, forbids this change to `path`. Returns the error for the caller.
    pub fn forbid(&self, path: &RealPath, rule: &Arc<Rule>) -> Errno {
        let mut need = self.need(Subject::file(Kind::Write, path, false));
        need.verdict = Verdict::allow(need.verdict.location);
        need.verdict.add(Action::Deny, rule);
        self.recorder.deny(&need, self.actor())
    }

    /// Logs the refusal of a rename or link that would have taken `subject` out from under `verdict`, or put it there.
    /// Returns the error for the caller.
    pub fn forbid_move(&self, subject: Subject, to: &RealPath, verdict: Verdict) -> Errno {
        let mut need = self.need(subject);
        need.verdict = Verdict { location: need.verdict.location, ..verdict };
        self.recorder.deny_move(&need, self.actor(), to)
    }
}
