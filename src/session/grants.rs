//! What earlier answers have settled. [`Grants`] is a state machine: it reads no disk, and is told the time.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::approvals::Approvals;
use super::grant::{Grant, GrantOrRefusal, Lifetime, NamedTarget, Revocation};
use super::need::Need;
use crate::access::{Actor, GateKey, Kind, Level, ProcessId, RealPath, Subject, Zone};
use crate::inspect::Digest;
use crate::policy::{Rule, RuleId};

/// How long a `once` lasts after its file was last used.
const ONCE_LINGER: Duration = Duration::from_secs(2);
/// How long a `once` waits for the retry of a client that gave up before the answer.
const RETRY_WINDOW: Duration = Duration::from_secs(600);
/// The pid under which a `once` waits for such a retry, since a new process often makes the retry.
const ANY_PROCESS: u32 = u32::MAX;
/// The most grants, and the most refusals, that are remembered. Past that, the guard asks again.
const MAX_REMEMBERED: usize = 100_000;

/// Keeps a `once` answer alive. Dropping the last lease starts the answer's final two seconds.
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

/// A `once` answer, for one process and one path.
struct Once {
    level: Level,
    gates: Vec<GateKey>,
    /// The one inspected change, call or endpoint that the answer is for.
    digest: Option<Digest>,
    name: NamedTarget,
    /// When the answer was last used. Each lease holds a reference to this value. No other lock is taken under this
    /// one.
    last_use: Arc<Mutex<Instant>>,
}

impl Once {
    fn is_alive(&self, now: Instant) -> bool {
        Arc::strong_count(&self.last_use) > 1 || now < *self.last_use.lock() + ONCE_LINGER
    }

    fn lease(&self, now: Instant) -> Lease {
        let lease = Lease(self.last_use.clone());
        lease.note_use(now);
        lease
    }
}

/// What the user has decided about one rule, for as long as one top-level command runs.
#[derive(Clone, PartialEq)]
pub enum CommandDecision {
    Allow(Level),
    /// The user has refused, perhaps with a reason.
    Refuse(Option<String>),
}

/// A `command` or `deny-command` answer.
struct CommandAnswer {
    /// The rule that the question has cited. The answer holds only where this one asks.
    cited: RuleId,
    /// All rules that asked about that question's path.
    rules: Vec<RuleId>,
    decision: CommandDecision,
    /// The digest of that question's subject.
    digest: Option<Digest>,
}

impl CommandAnswer {
    /// Whether the answer may hold for `need`. Allowing all that a command connects to is a wildcard, and so covers no
    /// private address other than the one in the question.
    fn applies_to(&self, need: &Need) -> bool {
        let is_private = need.subject.connection().is_some_and(|connection| connection.zone != Zone::Public);
        !is_private || self.digest == need.digest() || matches!(self.decision, CommandDecision::Refuse(_))
    }
}

/// Whether the session has created a path.
#[derive(Default)]
pub enum Ownership {
    /// The session has not created the file, or the host has changed it since.
    #[default]
    Foreign,
    Own,
    /// Nothing is at the path, and the session was allowed to create its directory although these rules asked.
    NewInOwnDirectory(Arc<[RuleId]>),
}

/// All that bears on an `ask`, besides the earlier answers.
pub struct AskContext<'a> {
    pub actor: &'a Actor,
    pub ownership: Ownership,
    /// The process that is starting a program, and its ancestors. The list is empty for any other subject.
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
    /// The subject is a command that was let through a moment ago.
    Approved,
    /// A `once` answer holds.
    Once(Lease),
    /// Grants, or answers for the top-level command, cover each rule that asks.
    Granted,
    /// The subject is granted only as a new entry of a directory that the session has made.
    GrantedIfNew,
    Yolo,
}

impl Settlement {
    pub fn allows(&self) -> bool {
        !matches!(self, Self::Open | Self::Refused(_))
    }
}

/// The remembered refusal of a file.
struct RefusedPath {
    level: Level,
    reason: Option<String>,
}

/// The remembered refusal of a command, a tool call or a connection.
struct RefusedName {
    program: RealPath,
    name: NamedTarget,
    reason: Option<String>,
}

/// All answers that are remembered.
#[derive(Default)]
pub struct Grants {
    session: Vec<Grant>,
    saved: Vec<Grant>,
    refused_paths: BTreeMap<RealPath, RefusedPath>,
    refused_names: BTreeMap<Digest, RefusedName>,
    pub approvals: Approvals,
    /// The `once` answers, by pid and path.
    once: HashMap<(u32, RealPath), Vec<Once>>,
    /// The answers that last as long as a top-level command, oldest first.
    commands: HashMap<ProcessId, Vec<CommandAnswer>>,
}

impl Grants {
    pub fn new(saved: Vec<Grant>) -> Self {
        Self { saved, ..Self::default() }
    }

    /// Says whether an `ask` has its answer already. No other place decides that.
    pub fn settle(
        &self,
        need: &Need,
        AskContext { actor, ownership, ancestry, yolo }: AskContext,
        now: Instant,
    ) -> Settlement {
        let level = need.subject.level();
        // Making an empty file asks nothing, so having made it says nothing of what may be written into it.
        let inspects = |rule: &Rule| rule.inspection.is_some() && need.subject.kind() == Kind::Write;
        // A rule with `by` also holds for own files: a token that the agent has saved in this session must be kept from
        // its children just like an old one.
        let binds_owner = |rule: &Rule| inspects(rule) || rule.by.is_some();
        let is_own = matches!(ownership, Ownership::Own);
        let mut asking = need.verdict.asking.iter().filter(|rule| !is_own || binds_owner(rule)).peekable();
        if is_own && asking.peek().is_none() {
            return Settlement::Own;
        }
        if let Some(once) =
            self.find_once(actor.process.pid, need, now).or_else(|| self.find_once(ANY_PROCESS, need, now))
        {
            return Settlement::Once(once.lease(now));
        }
        if self.approvals.cover(need, actor, &ancestry, now) {
            return Settlement::Approved;
        }
        if let Some(refused) = self.remembered_refusal(need) {
            return refused;
        }
        let mut unanswered = Vec::new();
        for rule in asking.filter(|rule| !self.is_granted(rule, &need.subject)) {
            match self.command_decision(rule, need, actor) {
                Some(CommandDecision::Allow(allowed)) if level <= *allowed => {}
                Some(CommandDecision::Refuse(reason)) => return Settlement::Refused(reason.clone()),
                _ => unanswered.push(rule),
            }
        }
        if unanswered.is_empty() {
            Settlement::Granted
        } else if yolo {
            Settlement::Yolo
        } else if let Ownership::NewInOwnDirectory(rules) = ownership
            && unanswered.iter().all(|rule| !inspects(rule) && rules.contains(&rule.id()))
        {
            Settlement::GrantedIfNew
        } else {
            Settlement::Open
        }
    }

    /// [`Settlement::Refused`] with the user's reason, if an earlier refusal covers `need`.
    fn remembered_refusal(&self, need: &Need) -> Option<Settlement> {
        if !need.subject.kind().is_file() {
            let mut digests = [need.digest(), need.digest_of_tool_call()].into_iter().flatten();
            let refused = digests.find_map(|digest| self.refused_names.get(&digest))?;
            return Some(Settlement::Refused(refused.reason.clone()));
        }
        // Refusing a read also refuses a change.
        let refused = self.refused_paths.get(need.subject.path())?;
        (refused.level <= need.subject.level()).then(|| Settlement::Refused(refused.reason.clone()))
    }

    /// The live `once` answer of process `pid` that covers `need`.
    fn find_once(&self, pid: u32, need: &Need, now: Instant) -> Option<&Once> {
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

    /// The user's latest decision about `rule` for the actor's top-level command.
    fn command_decision(&self, rule: &Rule, need: &Need, actor: &Actor) -> Option<&CommandDecision> {
        let answers = self.commands.get(&actor.command.as_ref()?.id)?;
        let id = rule.id();
        let asking = need.rules();
        let holds = |answer: &&CommandAnswer| {
            answer.rules.contains(&id) && asking.contains(&answer.cited) && answer.applies_to(need)
        };
        Some(&answers.iter().rfind(holds)?.decision)
    }

    /// Adds a grant for this session, and forgets the refusals that it covers.
    pub fn add(&mut self, grant: Grant) {
        self.refused_paths.retain(|path, refused| !grant.covers_path(path, refused.level));
        self.refused_names.retain(|_, refused| !grant.call.includes(&refused.name));
        if !self.session.contains(&grant) && self.session.len() < MAX_REMEMBERED {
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
        if self.refused_paths.len() + self.refused_names.len() >= MAX_REMEMBERED {
            return;
        }
        let need = &needs[0];
        let path = need.subject.path().clone();
        // Refusing several commands in one text says nothing of each of them alone, so the whole tool call is refused.
        let digest = if needs.len() > 1 { need.digest_of_tool_call().or_else(|| need.digest()) } else { need.digest() };
        if let Some(digest) = digest
            && !need.subject.kind().is_file()
        {
            self.refused_names
                .insert(digest, RefusedName { program: path, name: NamedTarget::of(&need.subject), reason });
        } else {
            self.refused_paths.insert(path, RefusedPath { level: need.subject.level(), reason });
        }
    }

    /// Remembers a `once` answer for process `pid`, and gives a lease on it.
    pub fn allow_once(&mut self, pid: u32, need: &Need, now: Instant) -> Lease {
        if let Some(once) = self.find_once(pid, need, now) {
            return once.lease(now);
        }
        let once = Once {
            level: need.subject.level(),
            gates: need.gates(),
            digest: need.digest(),
            name: NamedTarget::of(&need.subject),
            last_use: Arc::new(Mutex::new(now)),
        };
        let lease = once.lease(now);
        self.once.entry((pid, need.subject.path().clone())).or_default().push(once);
        lease
    }

    /// Keeps a `once` about a connection for whichever process next makes it.
    pub fn allow_retry(&mut self, need: &Need, now: Instant) {
        self.allow_once(ANY_PROCESS, need, now).note_use(now + RETRY_WINDOW);
    }

    /// Hands the `once` that [`Self::allow_retry`] has kept to process `pid` alone.
    pub fn claim_retry(&mut self, pid: u32, need: &Need, now: Instant) -> Lease {
        if let Some(kept) = self.once.get_mut(&(ANY_PROCESS, need.subject.path().clone())) {
            kept.retain(|once| once.digest != need.digest());
        }
        self.allow_once(pid, need, now)
    }

    /// Remembers an answer for whatever the rule that decides `need` would ask of one command.
    pub fn answer_command(&mut self, command: ProcessId, need: &Need, decision: &CommandDecision) {
        if let Some(cited) = &need.verdict.rule {
            let answer = CommandAnswer {
                cited: cited.id(),
                rules: need.rules(),
                decision: decision.clone(),
                digest: need.digest(),
            };
            self.commands.entry(command).or_default().push(answer);
        }
    }

    /// The processes whose end also ends an answer or an approval.
    pub fn watched_processes(&self) -> Vec<ProcessId> {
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

    /// Takes back each answer within `revocation`, and also each that lasts as long as a process, since those have no
    /// scope.
    ///
    /// Returns how many were taken back. The count leaves out saved grants, and any `once` that is not for a
    /// connection.
    pub fn revoke(&mut self, revocation: &Revocation) -> usize {
        let count = |grants: &Self| grants.session.len() + grants.refused_paths.len() + grants.refused_names.len();
        let before = count(self) + self.commands.len();
        self.commands = HashMap::new();
        let no_call = NamedTarget::default();
        self.approvals = Approvals::default();
        let connections = self.revoke_once(revocation);
        self.session.retain(|grant| !revocation.covers(&grant.scope, &grant.call));
        self.saved.retain(|grant| !revocation.covers(&grant.scope, &grant.call));
        self.refused_paths.retain(|path, _| !revocation.covers(path, &no_call));
        self.refused_names.retain(|_, refused| !revocation.covers(&refused.program, &refused.name));
        before - count(self) + connections
    }

    /// Takes back the `once` answers within `revocation`. Returns how many endpoints had a `once` and no grant.
    fn revoke_once(&mut self, revocation: &Revocation) -> usize {
        let mut endpoints = BTreeSet::new();
        for ((_, path), answers) in &mut self.once {
            for once in answers.extract_if(.., |once| revocation.covers(path, &once.name)) {
                let is_granted = self.session.iter().chain(&self.saved).any(|grant| grant.call.includes(&once.name));
                if let Some(digest) = once.digest
                    && once.name.host.is_some()
                    && !is_granted
                {
                    endpoints.insert(digest);
                }
            }
        }
        endpoints.len()
    }

    /// Whether the scope of some grant for files lies at or beneath `directory`.
    pub fn has_grant_beneath(&self, directory: &RealPath) -> bool {
        self.session.iter().chain(&self.saved).any(|grant| grant.call.is_empty() && grant.scope.starts_with(directory))
    }

    /// All grants and refusals, as `pathward grants` lists them.
    pub fn grants_and_refusals(&self) -> Vec<GrantOrRefusal> {
        let mut all = Vec::new();
        for (lifetime, list) in [(Lifetime::Always, &self.saved), (Lifetime::Session, &self.session)] {
            all.extend(list.iter().map(|grant| GrantOrRefusal::Grant { lifetime, grant: grant.clone() }));
        }
        for (scope, RefusedPath { level, reason }) in &self.refused_paths {
            all.push(GrantOrRefusal::Refusal {
                scope: scope.clone(),
                level: *level,
                reason: reason.clone(),
                call: NamedTarget::default(),
            });
        }
        for RefusedName { program, name, reason } in self.refused_names.values() {
            all.push(GrantOrRefusal::Refusal {
                scope: program.clone(),
                level: Level::Change,
                reason: reason.clone(),
                call: name.clone(),
            });
        }
        all
    }
}
