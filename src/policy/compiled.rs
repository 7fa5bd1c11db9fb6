//! A policy that is ready to judge.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::calls::CallGates;
use super::engine::{Engine, Region};
use super::gate::{Domain, Gate};
use super::hosts::HostGates;
use super::lane::Lane;
use super::origin::{Origin, OriginSource};
use super::pattern::case;
use super::rule::{Reach, Rule};
use super::sources::PolicySources;
use super::verdict::Verdict;
use crate::access::{Kind, Location, Party, RealPath, Subject};
use crate::command::Programs;

/// What a policy says apart from its rules.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub timeout: Duration,
    /// For how many days the logs of ended sessions are kept.
    pub keep_days: u32,
    pub yolo: bool,
    pub sandbox: SandboxSettings,
    pub history: HistorySettings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(120),
            keep_days: 30,
            yolo: false,
            sandbox: SandboxSettings::default(),
            history: HistorySettings::default(),
        }
    }
}

/// What a policy says of the history.
#[derive(Clone, Debug, PartialEq)]
pub struct HistorySettings {
    pub keep_days: u32,
    /// The most bytes that the histories of all sessions may take together.
    pub max_size: u64,
    /// The patterns of the paths that the history leaves out.
    pub skip: Vec<String>,
    /// Whether to ask before content is destroyed that the history cannot keep.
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
    pub sockets: Vec<RealPath>,
    pub devices: Vec<RealPath>,
    pub unset_env: Vec<String>,
    pub private_tmp: bool,
    pub network: Network,
}

impl Default for SandboxSettings {
    fn default() -> Self {
        Self {
            lanes: Vec::new(),
            sockets: Vec::new(),
            devices: Vec::new(),
            unset_env: Vec::new(),
            private_tmp: true,
            network: Network::Open,
        }
    }
}

/// What a sandbox can reach. The variants are ordered from the loosest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Network {
    Open,
    Guarded,
    Off,
}

/// All layers, loaded and compiled.
pub struct Policy {
    /// The gates on paths.
    pub engine: Engine,
    pub calls: CallGates,
    pub hosts: HostGates,
    pub settings: Settings,
    /// What the user should hear about this policy, once.
    pub warnings: Vec<String>,
    /// The presets that are in force.
    pub presets: Vec<&'static str>,
    /// The presets that are in force because another preset names them.
    pub(super) included_presets: Vec<&'static str>,
    /// The patterns that can be read outside the workspace as infrastructure.
    pub infrastructure: Vec<Rule>,
    /// The patterns in the user's files that may loosen, and whose meaning depends on a variable.
    pub variable_patterns: Vec<(String, Origin)>,
    /// Where the agent keeps copies of its own programs, besides its installation.
    pub agent_programs: Vec<RealPath>,
    pub(super) sources: PolicySources,
    /// The anchors of allowing rules, infrastructure, lanes and sockets. No symlink may be made at or above one,
    /// because it would redirect the anchor and so widen a later session.
    pub(super) allowed_paths: Vec<PathBuf>,
    /// The allowed paths of all presets, in force or not. Loading every preset would slow each start, so these are
    /// worked out when they are first needed.
    pub(super) allowed_paths_of_presets: LazyLock<Vec<PathBuf>, Box<dyn FnOnce() -> Vec<PathBuf> + Send>>,
    /// The `[[path]]` rules that, when they were added, allowed only what the external gate stops.
    pub(super) maybe_in_wrong_gate: Vec<Rule>,
}

impl Policy {
    pub fn sources(&self) -> &PolicySources {
        &self.sources
    }

    pub fn workspace(&self) -> &RealPath {
        &self.sources.workspace
    }

    /// The verdict on an access by a command that the agent runs.
    pub fn judge(&self, kind: Kind, path: &RealPath, is_dir: bool) -> Verdict {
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

    /// The rule of `gate` that decides `kind` for the file at `path`.
    pub fn deciding_rule(&self, gate: &Gate, kind: Kind, path: &RealPath) -> Option<&Rule> {
        self.engine.winning_rules(path, false).rfind(|rule| rule.gate == *gate && rule.action(kind).is_some())
    }

    /// Whether the history keeps changes to `path`. It leaves out what `history.skip` names. Outside the workspace, it
    /// also leaves out what the presets let anyone write, which is caches and the agent's state.
    pub fn keeps_history_of(&self, path: &RealPath) -> bool {
        if !self.settings.history.skip.is_empty() && self.engine.position(path, true).is_in(Region::NotInHistory) {
            return false;
        }
        if self.sources.work_dirs().any(|directory| path.starts_with(directory)) {
            return true;
        }
        let lets_anyone_write = |rule: &Rule| {
            rule.gate.domain == Domain::External && rule.origin.is_built_in() && rule.allows(Kind::Write.into())
        };
        let is_cache = |is_dir| self.engine.winning_rules(path, is_dir).any(lets_anyone_write);
        !is_cache(false) && !is_cache(true)
    }

    /// Whether a rule comes from one of the toolchain presets that the default preset includes.
    pub fn is_from_toolchain_preset(&self, rule: &Rule) -> bool {
        matches!(rule.origin.source, OriginSource::Preset(name) if self.included_presets.contains(&name))
    }

    /// One matching path for each form of `rule`.
    pub fn examples(&self, rule: &Rule) -> Vec<RealPath> {
        let base = if rule.gate.domain == Domain::External { &RealPath::root() } else { self.workspace() };
        rule.forms.iter().map(|form| form.example(base)).collect()
    }

    /// The rule that forbids a symlink at `path`, if the link would redirect an allowing rule or a lane.
    pub fn forbids_link_at(&self, path: &RealPath) -> Option<Arc<Rule>> {
        let reason = "A symlink here would redirect a lane or a rule that allows.";
        let redirects = self.allowed_paths().any(|allowed_path| self.is_at_or_beneath(allowed_path, path));
        redirects.then(|| Arc::new(Rule::protecting(path.clone(), Reach::Itself, Kind::Write.into(), reason)))
    }

    /// One of the allowed paths that lies strictly beneath `directory`.
    pub(super) fn allowed_path_beneath(&self, directory: &RealPath) -> Option<&PathBuf> {
        self.allowed_paths().find(|allowed_path| {
            self.is_at_or_beneath(allowed_path, directory) && !self.is_at_or_beneath(directory, allowed_path)
        })
    }

    /// Whether `path` is `top` or lies beneath it, in any letter case if the filesystem ignores that.
    fn is_at_or_beneath(&self, path: &Path, top: &Path) -> bool {
        let fold = |path: &Path| case::fold_path(&RealPath::new_unchecked(path.into()));
        path.starts_with(top) || (self.engine.ignores_case() && fold(path).starts_with(fold(top)))
    }

    /// The paths that no symlink may redirect. A later session may run another agent, so the presets that are not in
    /// force count too.
    fn allowed_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.allowed_paths.iter().chain(&*self.allowed_paths_of_presets)
    }
}
