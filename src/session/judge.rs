//! From the accesses of one operation to a pass, a refusal or a question.

use std::sync::Arc;

use arc_swap::Guard;
use jiff::Timestamp;
use rustix::io::Errno;

use super::grants::Lease;
use super::{Rules, Session};
use crate::access::{Access, Boundary, GateKey, Kind, Kinds, Process};
use crate::host::OnDisk;
use crate::journal::{Outcome, Record, Resolution, exact_bytes};
use crate::policy::{Action, Policy, Rule, Verdict};

/// One access that the policy does not simply allow.
#[derive(Clone)]
pub(super) struct Need {
    pub kind: Kind,
    pub path: Boundary,
    pub is_dir: bool,
    pub verdict: Verdict,
}

impl Need {
    pub fn gates(&self) -> Vec<GateKey> {
        self.verdict.asking.iter().map(|rule| rule.gate_key()).collect()
    }
}

/// Who made a request.
#[derive(Clone)]
pub(super) struct Asker {
    pub tid: u32,
    pub process: Process,
    pub agent: Option<String>,
}

/// What an operation waits for. The first need is the one that the question is about.
pub struct Request {
    pub(super) needs: Vec<Need>,
    pub(super) asker: Asker,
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
    session: &'a Session,
    rules: Guard<Arc<Rules>>,
    tid: u32,
    /// The indices of the subagents that the thread belongs to, outermost first.
    memberships: Vec<usize>,
}

impl Session {
    pub fn judge_for(&self, tid: u32) -> Judge<'_> {
        let rules = self.rules.load();
        Judge { session: self, memberships: super::subagent::memberships(&rules.subagents, tid), rules, tid }
    }

    pub(super) fn record_of(&self, need: &Need, asker: &Asker, result: Outcome, resolution: Resolution) -> Record {
        let rule = need.verdict.rule.as_ref();
        Record {
            v: Record::VERSION,
            time: Timestamp::now(),
            session: self.journal.info().id.clone(),
            kind: need.kind,
            path: need.path.to_string_lossy().into(),
            path_hex: exact_bytes(&need.path),
            location: need.verdict.location,
            result,
            resolution,
            rule: rule.map(|rule| rule.cite(&need.path)),
            reason: rule.and_then(|rule| rule.reason.clone()),
            agent: asker.agent.clone(),
            process: asker.process.clone(),
            count: 1,
            gates: if need.verdict.action == Action::Ask { need.gates() } else { Vec::new() },
            directory: need.is_dir,
            hidden: need.verdict.is_hidden(),
            destination: None,
        }
    }

    /// Logs a record. What could not be logged must not be approved, hence the error.
    pub(super) fn log(&self, record: Record) -> Result<(), Errno> {
        let logged = self.journal.record(record);
        self.rouse();
        logged.map_err(|error| {
            self.warn_of_log(&error);
            Errno::ACCESS
        })
    }

    /// Logs a refusal, with the reason for it if that is not the rule's.
    pub(super) fn refuse(&self, need: &Need, asker: &Asker, resolution: Resolution, reason: Option<String>) -> Errno {
        let mut record = self.record_of(need, asker, Outcome::Blocked, resolution);
        if reason.is_some() || resolution == Resolution::User {
            record.reason = reason;
        }
        let _ = self.log(record);
        if need.verdict.is_hidden() { Errno::NOENT } else { Errno::ACCESS }
    }
}

impl Judge<'_> {
    /// The session's policy, then those of the caller's subagents.
    pub fn policies(&self) -> impl Iterator<Item = &Policy> {
        let own = self.memberships.iter().map(|&index| &*self.rules.subagents[index].policy);
        [&*self.rules.base].into_iter().chain(own)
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
        let all = [&self.rules.base].into_iter().chain(self.rules.subagents.iter().map(|agent| &agent.policy));
        all.fold(Kinds::ALL, |kinds, policy| kinds & policy.engine.position(path, is_dir).allowed())
    }

    pub fn is_free(&self, path: &Boundary, is_dir: bool) -> bool {
        self.allowed_to_all(path, is_dir) == Kinds::ALL
    }

    pub fn verdict(&self, kind: Kind, path: &Boundary, is_dir: bool) -> Verdict {
        let mut verdict = self.base().judge(kind, path, is_dir);
        for own in self.policies().skip(1).map(|policy| policy.judge(kind, path, is_dir)) {
            own.rule.iter().for_each(|rule| verdict.add(own.action, rule));
            own.asking.iter().for_each(|rule| verdict.add(Action::Ask, rule));
        }
        verdict
    }

    pub fn agent(&self) -> Option<String> {
        self.policies().last()?.sources().options.agent.clone()
    }

    fn asker(&self) -> Asker {
        Asker { tid: self.tid, process: crate::host::describe(self.tid), agent: self.agent() }
    }

    /// The accesses that ask, or the logged refusal of one that is denied.
    fn needs(&self, accesses: &[Access]) -> Result<Vec<Need>, Errno> {
        let mut needs = Vec::new();
        for &Access { kinds, path, is_dir } in accesses {
            if self.policies().all(|policy| policy.engine.position(path, is_dir).allowed().contains(kinds)) {
                continue;
            }
            // Changes come first, so that a question names the weightier kind.
            for kind in kinds.iter().rev() {
                let need = Need { kind, path: path.clone(), is_dir, verdict: self.verdict(kind, path, is_dir) };
                match need.verdict.action {
                    Action::Allow => {}
                    Action::Ask => needs.push(need),
                    Action::Deny => return Err(self.deny(&need)),
                }
            }
        }
        Ok(needs)
    }

    fn deny(&self, need: &Need) -> Errno {
        let protected = need.verdict.rule.as_ref().is_some_and(|rule| rule.is_protection());
        self.session.refuse(
            need,
            &self.asker(),
            if protected { Resolution::SelfProtection } else { Resolution::Policy },
            None,
        )
    }

    /// Fails only on a `deny`: for `access(2)`, which never asks.
    pub fn probe(&self, accesses: &[Access]) -> Result<(), Errno> {
        self.needs(accesses).map(drop)
    }

    /// Lets the accesses pass, or says why not. The leases keep `once` answers alive.
    pub fn decide(&self, accesses: &[Access]) -> Result<Vec<Lease>, Stop> {
        let mut needs = self.needs(accesses)?;
        needs.retain(|need| !self.session.own_files().has(&need.path));
        if needs.is_empty() {
            return Ok(Vec::new());
        }
        let (session, asker) = (self.session, self.asker());
        let (mut leases, mut passed, mut open) = (Vec::new(), Vec::<(Need, Resolution)>::new(), Vec::new());
        for need in needs {
            let mut grants = session.grants.lock();
            if let Some(lease) = grants.lease(asker.process.pid, &need) {
                leases.push(lease);
            } else if let Some(reason) = grants.refusal(&need) {
                drop(grants);
                return Err(session.refuse(&need, &asker, Resolution::User, reason).into());
            } else if grants.cover(&need) {
                passed.push((need, Resolution::Grant));
            } else if self.base().settings.yolo {
                passed.push((need, Resolution::Yolo));
            } else {
                open.push(need);
            }
        }
        if !open.is_empty() {
            return Err(Stop::Ask(Box::new(Request { needs: open, asker })));
        }
        for (need, resolution) in passed {
            session.log(session.record_of(&need, &asker, Outcome::Allowed, resolution))?;
        }
        Ok(leases)
    }

    /// Logs that `rule` forbids a symlink at `path`.
    pub fn refuse_link(&self, path: &Boundary, rule: &Arc<Rule>) -> Errno {
        let mut verdict = Verdict::allow(self.verdict(Kind::Write, path, false).location);
        verdict.add(Action::Deny, rule);
        self.deny(&Need { kind: Kind::Write, path: path.clone(), is_dir: false, verdict })
    }

    /// Logs a rename or link that would have taken `path` out from under `verdict`, or put it there.
    pub fn refuse_move(&self, kind: Kind, path: &Boundary, to: &Boundary, mut verdict: Verdict) -> Errno {
        let protected = verdict.rule.as_ref().is_some_and(|rule| rule.is_protection());
        verdict.location = self.verdict(kind, path, false).location;
        let need = Need { kind, path: path.clone(), is_dir: path.is_directory(), verdict };
        let resolution = if protected { Resolution::SelfProtection } else { Resolution::Policy };
        let mut record = self.session.record_of(&need, &self.asker(), Outcome::Blocked, resolution);
        record.reason = Some(crate::present::LAUNDERING.into());
        record.destination = Some(to.clone());
        record.gates.clear();
        let _ = self.session.log(record);
        Errno::XDEV
    }
}
