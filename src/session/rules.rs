//! The policies in force: the session's, and the tighter ones of the subagents that have started.

use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;

use super::subagent::{DEPTH, FAN_OUT, Mark};
use crate::access::{Boundary, Kinds, Party, Problem, Subject};
use crate::command::Programs;
use crate::inspect::Inspector;
use crate::policy::load::links;
use crate::policy::{self, Action, Lane, Policy, Verdict};

const MOST_SUBAGENTS: usize = 64;
/// Each link that is learnt loads the policy again.
const MOST_LINKS: usize = 256;

#[derive(Clone)]
struct Subagent {
    name: String,
    policy: Arc<Policy>,
    mark: Mark,
    parent: Option<usize>,
}

/// The rules at one moment.
pub struct Rules {
    /// Tells these rules from all earlier and later ones.
    pub edition: u32,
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

    /// The numbers of the subagents that a thread belongs to, outermost first.
    pub fn memberships(&self, tid: u32) -> Vec<usize> {
        if self.subagents.is_empty() {
            return Vec::new();
        }
        let mark = Mark::of(tid);
        (0..self.subagents.len()).filter(|&number| mark.is_within(self.subagents[number].mark)).collect()
    }

    pub fn all_memberships(&self) -> Vec<usize> {
        (0..self.subagents.len()).collect()
    }

    /// The session's policy, then those of the subagents.
    pub fn policies<'a>(&'a self, memberships: &'a [usize]) -> impl Iterator<Item = &'a Policy> {
        [&*self.base].into_iter().chain(memberships.iter().map(|&number| &*self.subagents[number].policy))
    }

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
    pub fn allowed_to_all(&self, path: &Boundary, is_dir: bool) -> Kinds {
        let all = [&self.base].into_iter().chain(self.subagents.iter().map(|agent| &agent.policy));
        all.fold(Kinds::ALL, |kinds, policy| kinds & policy.engine.position(path, is_dir).allowed())
    }
}

pub struct Rulebook {
    rules: ArcSwap<Rules>,
    /// Held while `rules` is being replaced.
    changing: Mutex<()>,
    /// The lanes that are mounted, with which no later policy may conflict.
    pub lanes: Vec<Lane>,
    on_change: OnceLock<Box<dyn Fn(bool) + Send + Sync>>,
    programs: ArcSwap<Programs>,
    on_programs: OnceLock<OnPrograms>,
}

type OnPrograms = Box<dyn Fn(&Programs) + Send + Sync>;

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
            changing: Mutex::default(),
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

    /// Sets what to do once new rules are in force. It is told whether all were loaded again, or a subagent's added.
    pub fn on_change(&self, action: impl Fn(bool) + Send + Sync + 'static) {
        self.on_change.get_or_init(|| Box::new(action));
    }

    /// The programs that `[[command]]` rules name, for any agent.
    pub fn programs(&self) -> Guard<Arc<Programs>> {
        self.programs.load()
    }

    /// Sets what to do whenever the programs have been looked for again.
    pub fn on_programs(&self, action: impl Fn(&Programs) + Send + Sync + 'static) {
        self.on_programs.get_or_init(|| Box::new(action));
    }

    /// Looks for the programs again, if one may have been installed or replaced.
    pub(super) fn follow_programs(&self) {
        if self.programs().are_outdated() {
            let _changing = self.changing.lock();
            self.find_programs();
        }
    }

    fn find_programs(&self) {
        let programs = Arc::new(self.policy().find_programs());
        self.programs.store(programs.clone());
        if let Some(action) = self.on_programs.get() {
            action(&programs);
        }
    }

    /// Loads each policy again. If one is broken, all stay as they are.
    pub(super) fn reload(&self) -> Result<(), Problem> {
        self.reload_knowing(None)
    }

    /// Extends the rules that restrict a symlink in the workspace to its target, unless they cover that already.
    pub fn learn_link(&self, link: &Boundary) -> Result<(), Problem> {
        let rules = self.current();
        let mut all = [&rules.base].into_iter().chain(rules.subagents.iter().map(|agent| &agent.policy));
        let is_news = rules.base.sources().known_links.len() < MOST_LINKS
            && all.any(|policy| links::would_restrict_more(policy, link));
        if is_news { self.reload_knowing(Some(link)) } else { Ok(()) }
    }

    fn reload_knowing(&self, link: Option<&Boundary>) -> Result<(), Problem> {
        let _changing = self.changing.lock();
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
        self.on_change.get().inspect(|action| action(true));
        Ok(())
    }

    /// Gives the mark that puts process `pid` under the rules of `name` as well as its present ones.
    pub fn start_subagent(&self, pid: u32, name: &str) -> Result<Mark, Problem> {
        let _changing = self.changing.lock();
        let mut rules = self.current().next_edition();
        let above = rules.memberships(pid);
        let parent = above.last().copied();
        let siblings = || rules.subagents.iter().filter(|agent| agent.parent == parent);
        if let Some(known) = siblings().find(|agent| agent.name == name) {
            return Ok(known.mark);
        }
        let parent_mark = parent.map_or_else(Mark::top, |number| rules.subagents[number].mark);
        let mark = parent_mark.child(siblings().count() as u64, above.len() as u32 + 1);
        let Some(mark) = mark.filter(|_| rules.subagents.len() < MOST_SUBAGENTS) else {
            let limits =
                format!("a session takes {MOST_SUBAGENTS} agent names, {FAN_OUT} under one parent and {DEPTH} deep");
            return Err(Problem::new(limits, "reuse a name"));
        };
        let policy = policy::load(&rules.base.sources().for_agent(name))?;
        policy::check_lanes(&policy, &self.lanes)?;
        rules.subagents.push(Subagent { name: name.into(), policy: Arc::new(policy), mark, parent });
        self.rules.store(Arc::new(rules));
        self.on_change.get().inspect(|action| action(false));
        Ok(mark)
    }
}
