//! A policy that is ready to judge.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::calls::Calls;
use super::engine::{Engine, Region};
use super::gate::{Domain, Gate};
use super::hosts::Hosts;
use super::lane::Lane;
use super::origin::{Origin, Source};
use super::pattern::case;
use super::rule::{Reach, Rule};
use super::sources::Sources;
use super::verdict::Verdict;
use crate::access::{Boundary, Kind, Location, Party, Subject};
use crate::command::Programs;

/// What a policy says apart from its rules.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub timeout: Duration,
    pub keep_days: u32,
    pub yolo: bool,
    pub sandbox: SandboxSettings,
    pub history: HistorySettings,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HistorySettings {
    pub keep_days: u32,
    /// In bytes, for all sessions together.
    pub max_size: u64,
    /// The patterns of the paths that it leaves out.
    pub skip: Vec<String>,
    pub asks_if_unsaved: bool,
}

impl Default for HistorySettings {
    fn default() -> Self {
        Self { keep_days: 7, max_size: 4 << 30, skip: Vec::new(), asks_if_unsaved: false }
    }
}

/// The settings that are fixed when a sandbox starts.
#[derive(Clone, Debug, PartialEq)]
pub struct SandboxSettings {
    pub lanes: Vec<Lane>,
    pub sockets: Vec<Boundary>,
    pub devices: Vec<Boundary>,
    pub unset_env: Vec<String>,
    pub private_tmp: bool,
    pub network: Network,
}

/// What a sandbox can reach. It is ordered from the loosest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Network {
    Open,
    Guarded,
    Off,
}

/// All layers, loaded and compiled.
pub struct Policy {
    pub engine: Engine,
    pub calls: Calls,
    pub hosts: Hosts,
    pub settings: Settings,
    /// What the user should hear about this policy, once.
    pub warnings: Vec<String>,
    /// The presets that are in force.
    pub presets: Vec<&'static str>,
    /// The presets that are in force as a part of another.
    pub(super) parts: Vec<&'static str>,
    /// The patterns that can be read outside the workspace as infrastructure.
    pub infrastructure: Vec<Rule>,
    /// The patterns of the user's files that may loosen, and whose places depend on a variable.
    pub variable_patterns: Vec<(String, Origin)>,
    /// Where the agent keeps copies of its own programs, besides its installation.
    pub agent_programs: Vec<Boundary>,
    pub(super) sources: Sources,
    /// The paths that a symlink must not lead, because that would widen a later session.
    pub(super) openings: Vec<PathBuf>,
    /// The same for all presets, in force or not. They are worked out when the first symlink is made.
    pub(super) preset_openings: LazyLock<Vec<PathBuf>, Box<dyn FnOnce() -> Vec<PathBuf> + Send>>,
    /// The rules that seemed, when they were added, to allow in the wrong gate.
    pub(super) in_vain: Vec<Rule>,
}

impl Policy {
    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    pub fn workspace(&self) -> &Boundary {
        &self.sources.workspace
    }

    /// The verdict on an access by a command that the agent runs.
    pub fn judge(&self, kind: Kind, path: &Boundary, is_dir: bool) -> Verdict {
        self.engine.verdict(&self.engine.position(path, is_dir), kind, Party::Children)
    }

    /// The verdict on one access. Enforcement and `check` both come down to this. `party` is called only where
    /// a rule tells the parties apart, since finding out takes time.
    pub fn verdict(&self, subject: &Subject, party: impl FnOnce() -> Party) -> Verdict {
        if let Some(connection) = subject.connection() {
            let mut verdict = Verdict::allow(Location::External);
            self.hosts.judge(connection, self.sources.options.agent.as_deref(), &mut verdict);
            return verdict;
        }
        let position = self.engine.position(subject.path(), subject.is_dir());
        if let Some(call) = subject.call() {
            let mut verdict = Verdict::allow(position.location());
            self.calls.judge(call, &self.sources, &mut verdict);
            return verdict;
        }
        let party = if position.tells_parties_apart() { party() } else { Party::Children };
        self.engine.verdict(&position, subject.kind(), party)
    }

    /// Looks for the programs that `[[command]]` rules name.
    pub fn find_programs(&self) -> Programs {
        Programs::find(&self.calls.program_names(), &self.sources.facts.search_path)
    }

    /// The rule of `gate` that has the last word on a file.
    pub fn deciding(&self, gate: &Gate, kind: Kind, path: &Boundary) -> Option<&Rule> {
        let winners = self.engine.winners(&self.engine.position(path, false));
        winners
            .into_iter()
            .map(|index| &*self.engine.rules()[index])
            .rfind(|rule| rule.gate == *gate && rule.action(kind).is_some())
    }

    /// Outside the workspace, the history leaves out what the presets let anyone write: caches and the agent's state.
    pub fn keeps_history_of(&self, path: &Boundary) -> bool {
        if !self.settings.history.skip.is_empty() && self.engine.position(path, true).is_in(Region::Unkept) {
            return false;
        }
        let is_freed_by_preset = |rule: &Rule| rule.origin.is_built_in() && rule.allows(Kind::Write.into());
        let is_cache = |is_dir| {
            let position = self.engine.position(path, is_dir);
            let rules = self.engine.winners(&position).into_iter().map(|index| &*self.engine.rules()[index]);
            rules.filter(|rule| rule.gate.domain == Domain::External).any(is_freed_by_preset)
        };
        self.sources.work_places().any(|place| path.starts_with(place)) || !(is_cache(false) || is_cache(true))
    }

    /// Whether a rule comes from one of the parts of the default preset.
    pub fn is_of_toolchain(&self, rule: &Rule) -> bool {
        matches!(rule.origin.source, Source::Preset(name) if self.parts.contains(&name))
    }

    /// One path for each place that `rule` matches.
    pub fn examples(&self, rule: &Rule) -> Vec<Boundary> {
        let base = if rule.gate.domain == Domain::External { &Boundary::root() } else { self.workspace() };
        rule.places.iter().map(|place| place.example(base)).collect()
    }

    /// The rule that forbids a symlink at `path`, if the link would redirect an allowing rule or a lane.
    pub fn forbids_link_at(&self, path: &Boundary) -> Option<Arc<Rule>> {
        let reason = "A symlink here would redirect a lane or a rule that allows.";
        let redirects = self.openings().any(|opening| self.is_beneath(opening, path));
        redirects.then(|| Arc::new(Rule::protecting(path.clone(), Reach::Itself, Kind::Write.into(), reason)))
    }

    pub(super) fn opening_beneath(&self, directory: &Boundary) -> Option<&PathBuf> {
        self.openings().find(|opening| self.is_beneath(opening, directory) && !self.is_beneath(directory, opening))
    }

    fn is_beneath(&self, path: &Path, top: &Path) -> bool {
        let fold = |path: &Path| case::fold_path(&Boundary::from_entries(path.into()));
        path.starts_with(top) || (self.engine.ignores_case() && fold(path).starts_with(fold(top)))
    }

    /// A later session may run another agent, so the presets that are not in force count too.
    fn openings(&self) -> impl Iterator<Item = &PathBuf> {
        self.openings.iter().chain(&*self.preset_openings)
    }
}
