//! What earlier answers have settled. This is a state machine: it reads no disk, and is told the time.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::approvals::Approvals;
use super::grant::{Extent, Grant, Lifetime, Named, Standing};
use super::need::Need;
use crate::access::{Actor, Boundary, GateKey, Kind, Level, ProcessId, Subject, Zone};
use crate::inspect::Digest;
use crate::policy::{Rule, RuleId};

/// How long a `once` lasts after its file was last used.
const LINGER: Duration = Duration::from_secs(2);
/// How long a `once` waits for the retry of a client that gave up before the answer.
const RETRY: Duration = Duration::from_secs(600);
/// Stands for the process that makes such a retry, which is often a new one.
const ANY_PROCESS: u32 = u32::MAX;
/// The most grants, and the most refusals, that are remembered. Past that, the guard asks again.
const MOST_REMEMBERED: usize = 100_000;

/// Keeps a `once` answer alive, and starts its last two seconds when dropped.
pub struct Lease(Arc<Mutex<Instant>>);

impl Lease {
    fn note_use(&self, now: Instant) {
        let mut last_use = self.0.lock();
        *last_use = now.max(*last_use);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.note_use(Instant::now());
    }
}

struct Once {
    level: Level,
    gates: Vec<GateKey>,
    /// The one change that it is for, if that was inspected.
    digest: Option<Digest>,
    name: Named,
    /// Each lease holds a reference.
    last_use: Arc<Mutex<Instant>>,
}

impl Once {
    fn is_alive(&self, now: Instant) -> bool {
        Arc::strong_count(&self.last_use) > 1 || now < *self.last_use.lock() + LINGER
    }

    fn lease(&self, now: Instant) -> Lease {
        let lease = Lease(self.last_use.clone());
        lease.note_use(now);
        lease
    }
}

/// What the user has said of one rule, for as long as one top-level command runs.
#[derive(Clone, PartialEq)]
pub enum ForCommand {
    Allow(Level),
    Refuse(Option<String>),
}

struct CommandAnswer {
    /// The rule that the question has cited. The answer holds only where this one asks.
    cited: RuleId,
    /// All rules that asked about that question's path.
    rules: Vec<RuleId>,
    what: ForCommand,
    /// Tells the subject of that question from others.
    digest: Option<Digest>,
}

impl CommandAnswer {
    /// A yes to all that a command connects to is a wildcard, and so opens no other private address.
    fn reaches(&self, need: &Need) -> bool {
        let is_private = need.subject.connection().is_some_and(|connection| connection.zone != Zone::Public);
        !is_private || self.digest == need.digest() || matches!(self.what, ForCommand::Refuse(_))
    }
}

/// What the session has to do with the making of a path.
#[derive(Default)]
pub enum Ownership {
    #[default]
    Foreign,
    Own,
    /// Nothing is there, and the session was allowed to make its directory although these rules asked.
    Unmade(Arc<[RuleId]>),
}

/// All that bears on an `ask`, besides the earlier answers.
pub struct Circumstances<'a> {
    pub actor: &'a Actor,
    pub ownership: Ownership,
    /// The process that is starting a program, and its ancestors. It is empty for any other subject.
    pub ancestry: Vec<ProcessId>,
    pub yolo: bool,
}

/// What becomes of an `ask`.
#[must_use]
pub enum Settlement {
    /// Someone has to be asked.
    Open,
    /// The user has said no, with this reason.
    Refused(Option<String>),
    Own,
    /// It is a command that was let through a moment ago.
    Approved,
    Once(Lease),
    Granted,
    /// It is granted only as a new entry of a directory that the session has made.
    GrantedIfNew,
    Yolo,
}

impl Settlement {
    pub fn allows(&self) -> bool {
        !matches!(self, Self::Open | Self::Refused(_))
    }
}

struct RefusedName {
    program: Boundary,
    name: Named,
    reason: Option<String>,
}

#[derive(Default)]
pub struct Grants {
    session: Vec<Grant>,
    saved: Vec<Grant>,
    refusals: BTreeMap<Boundary, (Level, Option<String>)>,
    refused_names: BTreeMap<Digest, RefusedName>,
    pub approvals: Approvals,
    once: HashMap<(u32, Boundary), Vec<Once>>,
    commands: HashMap<ProcessId, Vec<CommandAnswer>>,
}

impl Grants {
    pub fn new(saved: Vec<Grant>) -> Self {
        Self { saved, ..Self::default() }
    }

    /// The one place that says whether an `ask` has its answer already.
    pub fn settle(
        &self,
        need: &Need,
        Circumstances { actor, ownership, ancestry, yolo }: Circumstances,
        now: Instant,
    ) -> Settlement {
        let level = need.subject.level();
        // Making an empty file asks nothing, so having made it says nothing of what may be written into it.
        let inspects = |rule: &Rule| rule.inspection.is_some() && need.subject.kind() == Kind::Write;
        // A token that the agent has saved in this session is no more its children's than an old one.
        let binds_owner = |rule: &Rule| inspects(rule) || rule.by.is_some();
        let is_own = matches!(ownership, Ownership::Own);
        let mut asking = need.verdict.asking.iter().filter(|rule| !is_own || binds_owner(rule)).peekable();
        if is_own && asking.peek().is_none() {
            return Settlement::Own;
        }
        if let Some(once) =
            self.once_for(actor.process.pid, need, now).or_else(|| self.once_for(ANY_PROCESS, need, now))
        {
            return Settlement::Once(once.lease(now));
        }
        if self.approvals.cover(need, (actor, &ancestry), now) {
            return Settlement::Approved;
        }
        if let Some(reason) = self.refusal_of(need) {
            return Settlement::Refused(reason.clone());
        }
        let mut unanswered = Vec::new();
        for rule in asking.filter(|rule| !self.is_granted(rule, &need.subject)) {
            match self.said_of(rule, need, actor) {
                Some(ForCommand::Allow(allowed)) if level <= *allowed => {}
                Some(ForCommand::Refuse(reason)) => return Settlement::Refused(reason.clone()),
                _ => unanswered.push(rule),
            }
        }
        match ownership {
            _ if unanswered.is_empty() => Settlement::Granted,
            _ if yolo => Settlement::Yolo,
            Ownership::Unmade(rules) if unanswered.iter().all(|rule| !inspects(rule) && rules.contains(&rule.id())) => {
                Settlement::GrantedIfNew
            }
            _ => Settlement::Open,
        }
    }

    /// The reason of the remembered refusal, if there is one.
    fn refusal_of(&self, need: &Need) -> Option<&Option<String>> {
        if !need.subject.kind().is_file() {
            let mut digests = need.digest().into_iter().chain(need.digest_of_tool_call());
            return digests.find_map(|digest| Some(&self.refused_names.get(&digest)?.reason));
        }
        // Refusing a read also refuses a change.
        let (refused, reason) = self.refusals.get(need.subject.path())?;
        (*refused <= need.subject.level()).then_some(reason)
    }

    fn once_for(&self, pid: u32, need: &Need, now: Instant) -> Option<&Once> {
        let digest = need.digest();
        let answers = |once: &&Once| {
            need.subject.level() <= once.level
                && digest == once.digest
                && need.gates().iter().all(|gate| once.gates.contains(gate))
        };
        self.once.get(&(pid, need.subject.path().clone()))?.iter().filter(answers).find(|once| once.is_alive(now))
    }

    fn is_granted(&self, rule: &Rule, subject: &Subject) -> bool {
        self.session.iter().chain(&self.saved).any(|grant| grant.covers(subject) && grant.answers(rule))
    }

    fn said_of(&self, rule: &Rule, need: &Need, actor: &Actor) -> Option<&ForCommand> {
        let answers = self.commands.get(&actor.command.as_ref()?.id)?;
        let (id, asking) = (rule.id(), need.rules());
        let holds = |answer: &&CommandAnswer| {
            answer.rules.contains(&id) && asking.contains(&answer.cited) && answer.reaches(need)
        };
        Some(&answers.iter().rfind(holds)?.what)
    }

    pub fn add(&mut self, grant: Grant) {
        self.refusals.retain(|path, (level, _)| !grant.reaches(path, *level));
        self.refused_names.retain(|_, refused| !grant.call.includes(&refused.name));
        if !self.session.contains(&grant) && self.session.len() < MOST_REMEMBERED {
            self.session.push(grant);
        }
    }

    /// Notes that a grant of this session has been saved for the later ones.
    pub fn note_saved(&mut self, grant: Grant) {
        self.session.retain(|other| *other != grant);
        if !self.saved.contains(&grant) {
            self.saved.push(grant);
        }
    }

    pub fn replace_saved(&mut self, saved: Vec<Grant>) {
        self.saved = saved;
    }

    /// Remembers the refusal of a question about the first of `needs`.
    pub fn refuse(&mut self, needs: &[Need], reason: Option<String>) {
        let (need, path) = (&needs[0], needs[0].subject.path().clone());
        // A no to several commands in one text says nothing of each of them alone.
        let digest = need.digest_of_tool_call().filter(|_| needs.len() > 1).or_else(|| need.digest());
        match digest.filter(|_| !need.subject.kind().is_file()) {
            _ if self.refusals.len() + self.refused_names.len() >= MOST_REMEMBERED => {}
            Some(digest) => {
                self.refused_names
                    .insert(digest, RefusedName { program: path, name: Named::of(&need.subject), reason });
            }
            None => drop(self.refusals.insert(path, (need.subject.level(), reason))),
        }
    }

    pub fn allow_once(&mut self, pid: u32, need: &Need, now: Instant) -> Lease {
        if let Some(once) = self.once_for(pid, need, now) {
            return once.lease(now);
        }
        let once = Once {
            level: need.subject.level(),
            gates: need.gates(),
            digest: need.digest(),
            name: Named::of(&need.subject),
            last_use: Arc::new(Mutex::new(now)),
        };
        let lease = once.lease(now);
        self.once.entry((pid, need.subject.path().clone())).or_default().push(once);
        lease
    }

    /// Keeps a `once` about a connection for whichever process next makes it.
    pub fn allow_retry(&mut self, need: &Need, now: Instant) {
        self.allow_once(ANY_PROCESS, need, now).note_use(now + RETRY);
    }

    /// Makes such a `once` that of one process alone.
    pub fn claim_retry(&mut self, pid: u32, need: &Need, now: Instant) -> Lease {
        if let Some(kept) = self.once.get_mut(&(ANY_PROCESS, need.subject.path().clone())) {
            kept.retain(|once| once.digest != need.digest());
        }
        self.allow_once(pid, need, now)
    }

    /// Remembers an answer for whatever the rule that decides `need` would ask of one command.
    pub fn answer_command(&mut self, command: ProcessId, need: &Need, what: &ForCommand) {
        if let Some(cited) = &need.verdict.rule {
            let answer =
                CommandAnswer { cited: cited.id(), rules: need.rules(), what: what.clone(), digest: need.digest() };
            self.commands.entry(command).or_default().push(answer);
        }
    }

    /// The processes with which something ends.
    pub fn commands(&self) -> Vec<ProcessId> {
        self.commands.keys().copied().chain(self.approvals.processes()).collect()
    }

    pub fn drop_expired(&mut self, ended_commands: &[ProcessId], now: Instant) {
        self.commands.retain(|command, _| !ended_commands.contains(command));
        self.approvals.drop_expired(ended_commands, now);
        self.once.retain(|_, answers| {
            answers.retain(|once| once.is_alive(now));
            !answers.is_empty()
        });
    }

    /// Takes back each answer within `extent`, and each that lasts as long as a process, since those have no scope.
    /// Says how many there were, not counting the saved grants, or a `once` other than for a connection.
    pub fn revoke(&mut self, extent: &Extent) -> usize {
        let count = |grants: &Self| grants.session.len() + grants.refusals.len() + grants.refused_names.len();
        let (before, no_call) = (count(self) + std::mem::take(&mut self.commands).len(), Named::default());
        self.approvals = Approvals::default();
        let connections = self.revoke_once(extent);
        self.session.retain(|grant| !extent.has(&grant.scope, &grant.call));
        self.saved.retain(|grant| !extent.has(&grant.scope, &grant.call));
        self.refusals.retain(|path, _| !extent.has(path, &no_call));
        self.refused_names.retain(|_, refused| !extent.has(&refused.program, &refused.name));
        before - count(self) + connections
    }

    /// Says how many endpoints had only a `once`.
    fn revoke_once(&mut self, extent: &Extent) -> usize {
        let mut endpoints = BTreeSet::new();
        for ((_, path), answers) in &mut self.once {
            for once in answers.extract_if(.., |once| extent.has(path, &once.name)) {
                let is_granted = self.session.iter().chain(&self.saved).any(|grant| grant.call.includes(&once.name));
                endpoints.extend(once.digest.filter(|_| once.name.host.is_some() && !is_granted));
            }
        }
        endpoints.len()
    }

    pub fn has_grant_beneath(&self, directory: &Boundary) -> bool {
        self.session.iter().chain(&self.saved).any(|grant| grant.call.is_empty() && grant.scope.starts_with(directory))
    }

    pub fn standings(&self) -> Vec<Standing> {
        let mut all = Vec::new();
        for (lifetime, list) in [(Lifetime::Always, &self.saved), (Lifetime::Session, &self.session)] {
            all.extend(list.iter().map(|grant| Standing::Grant { lifetime, grant: grant.clone() }));
        }
        for (scope, (level, reason)) in &self.refusals {
            all.push(Standing::Refusal {
                scope: scope.clone(),
                level: *level,
                reason: reason.clone(),
                call: Named::default(),
            });
        }
        for RefusedName { program, name, reason } in self.refused_names.values() {
            let (scope, reason, call) = (program.clone(), reason.clone(), name.clone());
            all.push(Standing::Refusal { scope, level: Level::Change, reason, call });
        }
        all
    }
}
