//! The policies in force: the session's, and the tighter ones of the subagents that have started.

use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;

use super::subagent::{MAX_CHILDREN, MAX_DEPTH, SubagentMark};
use crate::access::{Kinds, Party, Problem, RealPath, Subject};
use crate::command::Programs;
use crate::inspect::Inspector;
use crate::policy::load::links;
use crate::policy::{self, Action, Lane, Policy, Verdict};

const MAX_SUBAGENTS: usize = 64;
/// The most symlinks that a session learns, since each one loads the policy again.
const MAX_LINKS: usize = 256;

/// A subagent that has been started, with the rules that it adds.
#[derive(Clone)]
struct Subagent {
    name: String,
    policy: Arc<Policy>,
    mark: SubagentMark,
    /// The index of the subagent that started this one, or `None` if the session's own agent did.
    parent: Option<usize>,
}

/// The rules at one moment.
pub struct Rules {
    /// A number that tells these rules from all earlier and later ones.
    pub edition: u32,
    /// The session's own policy.
    pub base: Arc<Policy>,
    pub inspector: Arc<Inspector>,
    subagents: Vec<Subagent>,
}

impl Rules {
    /// A copy, to be changed and then put in force.
    fn next_edition(&self) -> Self {
        Self {
            edition: self.edition.wrapping_add(1),
            base: self.base.clone(),
            inspector: self.inspector.clone(),
            subagents: self.subagents.clone(),
        }
    }

    /// The indexes of the subagents that a thread belongs to, outermost first.
    pub fn memberships(&self, tid: u32) -> Vec<usize> {
        if self.subagents.is_empty() {
            return Vec::new();
        }
        let mark = SubagentMark::of(tid);
        (0..self.subagents.len()).filter(|&index| mark.is_within(self.subagents[index].mark)).collect()
    }

    pub fn all_memberships(&self) -> Vec<usize> {
        (0..self.subagents.len()).collect()
    }

    /// The session's policy, then those of the subagents.
    pub fn policies<'a>(&'a self, memberships: &'a [usize]) -> impl Iterator<Item = &'a Policy> {
        [&*self.base].into_iter().chain(memberships.iter().map(|&index| &*self.subagents[index].policy))
    }

    /// The verdict of the session's policy, tightened by those of the subagents in `memberships`. `party` is called
    /// only if a rule depends on it.
    pub fn verdict(&self, memberships: &[usize], subject: &Subject, party: impl Fn() -> Party) -> Verdict {
        let mut verdict = self.base.verdict(subject, &party);
        for own in self.policies(memberships).skip(1).map(|policy| policy.verdict(subject, &party)) {
            if let Some(rule) = &own.rule {
                verdict.add(own.action, rule);
            }
            for rule in &own.asking {
                verdict.add(Action::Ask, rule);
            }
        }
        self.inspector.adjust(&self.base, subject, &mut verdict);
        verdict
    }

    /// The kinds in which no caller at all is restricted at `path`.
    pub fn allowed_to_all(&self, path: &RealPath, is_dir: bool) -> Kinds {
        let all = [&self.base].into_iter().chain(self.subagents.iter().map(|agent| &agent.policy));
        all.fold(Kinds::ALL, |kinds, policy| kinds & policy.engine.position(path, is_dir).allowed())
    }
}

/// Holds the rules in force. Readers take no lock, and a change replaces the rules as a whole.
pub struct Rulebook {
    rules: ArcSwap<Rules>,
    /// This lock is held while `rules` or `programs` is being replaced, and while the callbacks run. So it comes before
    /// any lock that a callback takes.
    update_lock: Mutex<()>,
    /// The lanes that are mounted, with which no later policy may conflict.
    pub lanes: Vec<Lane>,
    on_change: OnceLock<Box<dyn Fn(bool) + Send + Sync>>,
    programs: ArcSwap<Programs>,
    on_programs: OnceLock<ProgramsCallback>,
}

type ProgramsCallback = Box<dyn Fn(&Programs) + Send + Sync>;

impl Rulebook {
    pub(super) fn new(base: Arc<Policy>, lanes: Vec<Lane>) -> Self {
        let programs = ArcSwap::from_pointee(base.find_programs());
        let rules = ArcSwap::from_pointee(Rules {
            edition: 0,
            inspector: Arc::new(Inspector::new(&base)),
            base,
            subagents: Vec::new(),
        });
        Self {
            rules,
            update_lock: Mutex::default(),
            lanes,
            on_change: OnceLock::new(),
            programs,
            on_programs: OnceLock::new(),
        }
    }

    pub(super) fn current(&self) -> Guard<Arc<Rules>> {
        self.rules.load()
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.current().base.clone()
    }

    /// Sets the callback for when new rules are in force. Its argument is true if all policies were loaded again, and
    /// false if only a subagent's was added.
    pub fn on_change(&self, action: impl Fn(bool) + Send + Sync + 'static) {
        self.on_change.get_or_init(|| Box::new(action));
    }

    /// The programs that `[[command]]` rules name, for any agent.
    pub fn programs(&self) -> Guard<Arc<Programs>> {
        self.programs.load()
    }

    /// Sets the callback for whenever the programs have been looked for again.
    pub fn on_programs(&self, action: impl Fn(&Programs) + Send + Sync + 'static) {
        self.on_programs.get_or_init(|| Box::new(action));
    }

    /// Looks for the programs again, if one may have been installed or replaced.
    pub(super) fn refresh_programs(&self) {
        if self.programs().are_outdated() {
            let _updating = self.update_lock.lock();
            self.find_programs();
        }
    }

    /// Looks for the programs and calls the callback. The caller must hold `update_lock`.
    fn find_programs(&self) {
        let programs = Arc::new(self.policy().find_programs());
        self.programs.store(programs.clone());
        if let Some(action) = self.on_programs.get() {
            action(&programs);
        }
    }

    /// Loads each policy again. If one is broken, all stay as they are.
    pub(super) fn reload(&self) -> Result<(), Problem> {
        self.reload_with_link(None)
    }

    /// Extends the rules that restrict a symlink in the workspace to its target, unless they cover that already.
    pub fn learn_link(&self, link: &RealPath) -> Result<(), Problem> {
        let rules = self.current();
        let mut all = [&rules.base].into_iter().chain(rules.subagents.iter().map(|agent| &agent.policy));
        if rules.base.sources().known_links.len() >= MAX_LINKS {
            return Ok(());
        }
        let adds_restriction = all.any(|policy| links::would_restrict_more(policy, link));
        if adds_restriction { self.reload_with_link(Some(link)) } else { Ok(()) }
    }

    /// Loads each policy again, after adding `link` to its known symlinks.
    fn reload_with_link(&self, link: Option<&RealPath>) -> Result<(), Problem> {
        let _updating = self.update_lock.lock();
        let mut rules = self.current().next_edition();
        for policy in rules.subagents.iter_mut().map(|agent| &mut agent.policy).chain([&mut rules.base]) {
            let mut sources = policy.sources().clone();
            sources.known_links.extend(link.cloned());
            let fresh = policy::load(&sources)?;
            policy::check_lanes(&fresh, &self.lanes)?;
            *policy = Arc::new(fresh);
        }
        self.rules.store(Arc::new(rules));
        self.find_programs();
        self.announce_change(true);
        Ok(())
    }

    fn announce_change(&self, is_reload: bool) {
        if let Some(action) = self.on_change.get() {
            action(is_reload);
        }
    }

    /// Gives the mark that puts process `pid` under the rules of `name` as well as its present ones.
    pub fn start_subagent(&self, pid: u32, name: &str) -> Result<SubagentMark, Problem> {
        let _updating = self.update_lock.lock();
        let mut rules = self.current().next_edition();
        let enclosing = rules.memberships(pid);
        let parent = enclosing.last().copied();
        let siblings = || rules.subagents.iter().filter(|agent| agent.parent == parent);
        if let Some(known) = siblings().find(|agent| agent.name == name) {
            return Ok(known.mark);
        }
        let parent_mark = match parent {
            Some(index) => rules.subagents[index].mark,
            None => SubagentMark::top(),
        };
        let mark = if rules.subagents.len() < MAX_SUBAGENTS {
            parent_mark.child(siblings().count() as u64, enclosing.len() as u32 + 1)
        } else {
            None
        };
        let Some(mark) = mark else {
            let limits = format!(
                "a session takes {MAX_SUBAGENTS} agent names, {MAX_CHILDREN} under one parent and {MAX_DEPTH} deep"
            );
            return Err(Problem::new(limits, "reuse a name"));
        };
        let policy = policy::load(&rules.base.sources().for_agent(name))?;
        policy::check_lanes(&policy, &self.lanes)?;
        rules.subagents.push(Subagent { name: name.into(), policy: Arc::new(policy), mark, parent });
        self.rules.store(Arc::new(rules));
        self.announce_change(false);
        Ok(mark)
    }
}
