//! Turns documents into rules and settings, one layer after another.

use std::ffi::OsString;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use super::anchors::Anchors;
use super::document::{Only, RuleEntry, Tmp};
use super::parsed::ParsedDocument;
use super::values::{SpannedText, Texts};
use super::{calls, devices, hosts};
use crate::access::{Citation, Kind, Kinds, Problem, RealPath};
use crate::host::OnDisk;
use crate::host::places::xdg_variable;
use crate::policy::engine::{Engine, Region};
use crate::policy::gate::{Domain, Gate};
use crate::policy::origin::{Origin, OriginSource};
use crate::policy::pattern::{self, Component, PatternError, PatternForm, ResolvedForm};
use crate::policy::rule::{ANCESTORS, Action, Reach, Rule, RuleRole, actions};
use crate::policy::sources::PolicySources;
use crate::policy::{Lane, Network, Policy, Settings, lint};

/// The most states that the compiled patterns may have.
const MAX_STATES: usize = 200_000;

/// Whether a layer may loosen what the earlier ones say.
#[derive(Clone, Copy, PartialEq)]
pub enum LayerMode<'a> {
    /// The layer's rules follow the earlier ones in the shared gates, and so can override them.
    Shared,
    /// The layer forms gates of its own under this name, and so can only tighten.
    TightenOnly(&'a str),
}

impl LayerMode<'_> {
    /// The gate that takes the rules that are written for `shared`.
    pub fn gate(self, shared: Gate) -> Gate {
        match self {
            Self::Shared => shared,
            Self::TightenOnly(name) => shared.for_layer(name),
        }
    }
}

fn role_of(pattern: &str) -> RuleRole {
    let is_of_ancestors =
        pattern.strip_prefix('$').is_some_and(|rest| rest.trim_start_matches('{').starts_with(ANCESTORS));
    if is_of_ancestors { RuleRole::Ancestors } else { RuleRole::Pattern }
}

/// What all rules of one entry have in common. Fails if the entry makes no sense.
fn rule_template(entry: &RuleEntry, gate: &Gate) -> Result<Rule, Problem> {
    entry.check()?;
    Ok(Rule {
        gate: gate.clone(),
        actions: if entry.hide { actions(Kinds::ALL, Action::Deny) } else { entry.actions() },
        reach: match entry.only {
            None => Reach::Tree,
            Some(Only::File) => Reach::File,
            Some(Only::Directory) => Reach::Directory,
        },
        hide: entry.hide,
        inspection: entry.inspection()?,
        frees_removal: entry.frees_removal(),
        only_for_credentials: entry.is_only_for_credentials(),
        by: entry.by,
        entry: entry.patterns.strings().map(String::from).collect(),
        reason: entry.reason.clone(),
        ..Rule::default()
    })
}

/// A policy to which layers are still being added.
pub struct Builder {
    pub policy: Policy,
    pub anchors: Anchors,
    /// The network that a preset has asked for, which no later layer may loosen. Presets come first, and a file's
    /// `network = true` must not undo `--preset strict`.
    loosest_network: Network,
}

impl Builder {
    pub fn new(sources: &PolicySources) -> Self {
        let mut engine = Engine::new(sources.facts.ignores_case);
        for gate in [Gate::protection(), Gate::path(), Gate::external()] {
            engine.add_gate(&gate);
        }
        engine.add_region(Region::Workspace, &ResolvedForm::exactly(sources.workspace.clone()));
        let policy = Policy {
            engine,
            calls: Default::default(),
            hosts: Default::default(),
            settings: Settings::default(),
            warnings: Vec::new(),
            presets: Vec::new(),
            included_presets: Vec::new(),
            infrastructure: Vec::new(),
            variable_patterns: Vec::new(),
            agent_programs: Vec::new(),
            sources: sources.clone(),
            allowed_paths_of_presets: LazyLock::new(Box::new(Vec::new)),
            allowed_paths: Vec::new(),
            maybe_in_wrong_gate: Vec::new(),
        };
        Self { policy, anchors: Anchors::new(sources.workspace.clone()), loosest_network: Network::Open }
    }

    /// Adds a warning, unless it is about a preset, which the user cannot mend.
    pub fn warn(&mut self, origin: &Origin, message: impl std::fmt::Display) {
        if !origin.is_built_in() {
            self.policy.warnings.push(format!("{origin}: {message}"));
        }
    }

    /// Parses a pattern with the values of the home, of pathward's own variables and of the environment.
    pub fn parse_pattern(&self, text: &str, origin: &Origin) -> Result<Vec<PatternForm>, PatternError> {
        pattern::parse(text, &|name| self.variable(name, origin))
    }

    fn variable(&self, name: &str, origin: &Origin) -> Option<Vec<OsString>> {
        let sources = &self.policy.sources;
        if name == "~" {
            return Some(vec![sources.places.home.as_os_str().into()]);
        }
        if let Some(values) = sources.facts.variable(name) {
            return Some(values);
        }
        Some(vec![self.environment_variable(name, origin)?])
    }

    fn environment_variable(&self, name: &str, origin: &Origin) -> Option<OsString> {
        if name.starts_with("XDG_") {
            return xdg_variable(name).map(Into::into);
        }
        let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
        if origin.is_built_in() {
            // A preset's variables name directories. Left relative, a bare name would match at any depth.
            Some(self.policy.sources.places.cwd.join(value).into())
        } else {
            Some(value)
        }
    }

    /// Records a user's pattern if it has a variable, so that `pathward trust` can show it.
    fn record_if_variable(&mut self, text: &str, origin: &Origin) {
        if origin.is_built_in() {
            return;
        }
        // Parsing with nothing set but the home finds each variable, except one with a default, which has braces.
        let only_home = |name: &str| (name == "~").then(|| vec!["/".into()]);
        if text.contains("${") || matches!(pattern::parse(text, &only_home), Err(PatternError::Unset(_))) {
            self.policy.variable_patterns.push((text.into(), origin.clone()));
        }
    }

    /// Parses a pattern. An unset variable is an error, unless the pattern `only_loosens`. Such a pattern is dropped
    /// with a warning.
    fn forms(&mut self, text: &str, origin: &Origin, only_loosens: bool) -> Result<Vec<PatternForm>, Problem> {
        match self.parse_pattern(text, origin) {
            Err(PatternError::Unset(name)) if only_loosens => {
                self.warn(origin, format_args!("`{text}` is left out, because ${name} is unset or empty"));
                Ok(Vec::new())
            }
            other => other.map_err(|cause| origin.bad_pattern(text, cause)),
        }
    }

    /// Adds a rule on paths, whose pattern has these `forms`.
    pub fn add_rule(&mut self, mut rule: Rule, forms: Vec<PatternForm>) -> Result<(), Problem> {
        self.anchors.resolve_forms(&mut rule, forms)?;
        // git would take a hidden file of the workspace for deleted, so a preset only denies it there.
        if rule.origin.is_built_in() && rule.anchors().any(|anchor| anchor.starts_with(self.policy.workspace())) {
            rule.hide = false;
        }
        // A preset's rule that inspects allows only removing, which no symlink can widen.
        if rule.allows(Kinds::ALL) && !(rule.origin.is_built_in() && rule.inspection.is_some()) {
            self.anchors.protect_anchors(&rule);
        }
        let origin = rule.origin.clone();
        // The rule of another agent is left out only here, so that it is still checked and its anchors protected.
        if rule.agent.is_none() || rule.agent == self.policy.sources.options.agent {
            if !rule.forms.is_empty() && lint::allows_in_wrong_gate(&self.policy, &rule) {
                self.policy.maybe_in_wrong_gate.push(rule.clone());
            }
            self.policy.engine.add(rule);
        }
        self.check_size(origin)
    }

    /// Fails if the patterns have grown too large with what was written at `origin`.
    fn check_size(&self, origin: Origin) -> Result<(), Problem> {
        if self.policy.engine.size() > MAX_STATES {
            return Err(origin.fault(Problem::new(
                format!("the policy has more than {MAX_STATES} pattern components"),
                "fold rules together with wildcards",
            )));
        }
        Ok(())
    }

    /// Adds one pattern of `infrastructure`. With `is_system`, what it matches also counts as the system's files.
    pub fn add_infrastructure(
        &mut self,
        text: &str,
        origin: Origin,
        forms: Vec<PatternForm>,
        is_system: bool,
    ) -> Result<(), Problem> {
        let mut rule = Rule { pattern: text.into(), role: role_of(text), origin: origin.clone(), ..Rule::default() };
        self.anchors.resolve_forms(&mut rule, forms)?;
        self.anchors.protect_anchors(&rule);
        for form in &rule.forms {
            self.policy.engine.add_region(Region::Infrastructure, form);
            if is_system {
                self.policy.engine.add_region(Region::System, form);
            }
        }
        self.policy.infrastructure.push(rule);
        self.check_size(origin)
    }

    /// Adds the rules and the settings of one policy file or preset.
    pub fn add_document(&mut self, parsed: &ParsedDocument, mode: LayerMode) -> Result<(), Problem> {
        let document = &parsed.document;
        let path = mode.gate(Gate::path());
        let external = mode.gate(Gate::external());
        calls::add_command_rules(&mut self.policy, parsed, &mode.gate(Gate::command()))?;
        calls::add_tool_rules(&mut self.policy, parsed, &mode.gate(Gate::tool()))?;
        hosts::add_rules(&mut self.policy, parsed, &mode.gate(Gate::host()))?;
        if let Some(fallback) = &document.default.external {
            self.policy.engine.set_default(Rule {
                gate: external.clone(),
                pattern: Citation::DEFAULT.into(),
                role: RuleRole::Default,
                actions: fallback.get_ref().0.actions(),
                origin: parsed.at(fallback.span().start),
                ..Rule::default()
            });
        }
        for (gate, entries) in [(path, &document.path), (external, &document.external)] {
            for entry in entries {
                self.add_entry(parsed, entry.get_ref(), entry.span().start, &gate)?;
            }
        }
        let sandbox = &mut self.policy.settings.sandbox;
        sandbox.unset_env.extend(document.sandbox.unset_env.strings().map(String::from));
        match mode {
            LayerMode::Shared => self.add_settings(parsed),
            // These two settings count, but only where they tighten.
            LayerMode::TightenOnly(_) => {
                sandbox.network = sandbox.network.max(document.sandbox.network.unwrap_or(Network::Open));
                self.policy.settings.history.asks_if_unsaved |= document.history.ask_if_unsaved == Some(true);
                Ok(())
            }
        }
    }

    /// Adds one rule for each pattern and agent of a `[[path]]` or `[[external]]` entry that stands at `offset`.
    fn add_entry(
        &mut self,
        parsed: &ParsedDocument,
        entry: &RuleEntry,
        offset: usize,
        gate: &Gate,
    ) -> Result<(), Problem> {
        let template = rule_template(entry, gate).map_err(|problem| parsed.at(offset).fault(problem))?;
        let agents = Texts::each_or_none(&entry.agent);
        for SpannedText { text, offset } in entry.patterns.iter() {
            for agent in &agents {
                let rule = Rule {
                    pattern: text.clone(),
                    origin: parsed.at(*offset),
                    role: role_of(text),
                    agent: agent.clone(),
                    ..template.clone()
                };
                let only_loosens = !rule.restricts(Kinds::ALL);
                let forms = self.forms(text, &rule.origin, only_loosens)?;
                let may_loosen = gate.is_shared && rule.actions.iter().flatten().any(|action| *action != Action::Deny);
                if may_loosen {
                    self.record_if_variable(text, &rule.origin);
                }
                if gate.domain == Domain::External && self.are_all_in_workspace(&forms) {
                    let cause = Problem::new(
                        "it lies in the workspace, where an [[external]] rule never applies",
                        "make it a [[path]] rule",
                    );
                    return Err(rule.origin.bad_pattern(text, cause));
                }
                self.add_rule(rule, forms)?;
            }
        }
        Ok(())
    }

    /// Whether there are forms, and each is written relative to the workspace and stays inside it.
    fn are_all_in_workspace(&self, forms: &[PatternForm]) -> bool {
        let workspace = self.policy.workspace();
        let inside = |anchor: &PathBuf| {
            anchor.is_relative() && workspace.resolve(anchor).is_ok_and(|real| real.starts_with(workspace))
        };
        !forms.is_empty() && forms.iter().all(|form| form.anchor.as_ref().is_some_and(inside))
    }

    /// Applies all of a document that could loosen, apart from its rules.
    fn add_settings(&mut self, parsed: &ParsedDocument) -> Result<(), Problem> {
        let document = &parsed.document;
        for SpannedText { text, offset } in document.infrastructure.iter() {
            let origin = parsed.at(*offset);
            let forms = self.forms(text, &origin, true)?;
            self.record_if_variable(text, &origin);
            let is_system = origin.source == OriginSource::Preset("system");
            self.add_infrastructure(text, origin, forms, is_system)?;
        }
        self.add_sandbox(parsed)?;
        for (path, origin) in self.plain_paths(parsed, &document.agent_programs)? {
            let real =
                RealPath::root().resolve(&path).map_err(|cause| origin.bad_pattern(&path.to_string_lossy(), cause))?;
            self.policy.agent_programs.push(real);
        }
        self.add_history(parsed)?;
        let settings = &mut self.policy.settings;
        if let Some(timeout) = &document.prompt.timeout {
            if *timeout.get_ref() == 0 {
                let problem = Problem::new("the timeout must be at least 1 second", "--no-ask refuses at once");
                return Err(parsed.at(timeout.span().start).fault(problem));
            }
            settings.timeout = Duration::from_secs((*timeout.get_ref()).into());
        }
        settings.keep_days = document.log.keep_days.unwrap_or(settings.keep_days);
        Ok(())
    }

    /// Applies the `[sandbox]` table of a document that may loosen.
    fn add_sandbox(&mut self, parsed: &ParsedDocument) -> Result<(), Problem> {
        let given = &parsed.document.sandbox;
        for (texts, writable) in [(&given.unguarded_read, false), (&given.unguarded_write, true)] {
            for (path, origin) in self.plain_paths(parsed, texts)? {
                self.add_lane(&path, writable, origin)?;
            }
        }
        for (path, origin) in self.plain_paths(parsed, &given.sockets)? {
            self.add_socket(&path, &origin)?;
        }
        for (path, origin) in self.plain_paths(parsed, &given.devices)? {
            self.add_device(&path, &origin)?;
        }
        let sandbox = &mut self.policy.settings.sandbox;
        if let Some(network) = given.network {
            sandbox.network = network.max(self.loosest_network);
            if parsed.origin.is_built_in() {
                self.loosest_network = sandbox.network;
            }
        }
        if let Some(tmp) = given.tmp {
            sandbox.private_tmp = tmp == Tmp::Private;
        }
        Ok(())
    }

    /// Applies the `[history]` table of a document that may loosen.
    fn add_history(&mut self, parsed: &ParsedDocument) -> Result<(), Problem> {
        let given = &parsed.document.history;
        for SpannedText { text, offset } in given.skip.iter() {
            let mut rule = Rule { pattern: text.clone(), origin: parsed.at(*offset), ..Rule::default() };
            let forms = self.forms(text, &rule.origin, true)?;
            // With this role no link is followed. A link that one session makes must not lead a later session to leave
            // something else out of its history.
            rule.role = RuleRole::Ancestors;
            self.anchors.resolve_forms(&mut rule, forms)?;
            for form in &rule.forms {
                self.policy.engine.add_region(Region::NotInHistory, form);
            }
            self.policy.settings.history.skip.push(text.clone());
            self.check_size(rule.origin)?;
        }
        let history = &mut self.policy.settings.history;
        history.keep_days = given.keep_days.unwrap_or(history.keep_days);
        history.max_size = given.max_size.map_or(history.max_size, |size| size.0);
        history.asks_if_unsaved |= given.ask_if_unsaved == Some(true);
        Ok(())
    }

    /// The absolute paths in a key that takes variables and braces but no wildcards, each with where it is written.
    fn plain_paths(&mut self, parsed: &ParsedDocument, texts: &Texts) -> Result<Vec<(PathBuf, Origin)>, Problem> {
        let mut paths = Vec::new();
        for SpannedText { text, offset } in texts.iter() {
            let origin = parsed.at(*offset);
            self.record_if_variable(text, &origin);
            for form in self.forms(text, &origin, true)? {
                let path = match (form.anchor, &form.rest[..]) {
                    (Some(anchor), []) => anchor,
                    // A bare name parses as a floating pattern, but here it means the one in the workspace.
                    (None, [Component::AnyDepth, Component::Name(name)]) if !text.starts_with('*') => name.into(),
                    _ => {
                        let cause = Problem::new("this key takes plain paths", "leave out the wildcards");
                        return Err(origin.bad_pattern(text, cause));
                    }
                };
                paths.push((self.policy.workspace().join(path), origin.clone()));
            }
        }
        Ok(paths)
    }

    /// Adds a lane that is asked for, or leaves it out with a warning if it is missing. Conflicts with rules are found
    /// once all layers are loaded.
    pub fn add_lane(&mut self, path: &Path, writable: bool, origin: Origin) -> Result<(), Problem> {
        let path = self.anchors.resolve_and_protect(path, &origin)?;
        match path.lstat() {
            Ok(stat) if !stat.is_dir() => {
                return Err(origin.bad_pattern(
                    &path.to_string_lossy(),
                    Problem::new("a lane must be a directory", "name the one that holds it"),
                ));
            }
            Ok(_) => self.policy.settings.sandbox.lanes.push(Lane { path, writable, origin }),
            Err(cause) => self.warn(
                &origin,
                format_args!(
                    "the lane {} is left out: {}; make it before the session starts",
                    path.display(),
                    Problem::from(cause).fact()
                ),
            ),
        }
        Ok(())
    }

    pub fn add_device(&mut self, path: &Path, origin: &Origin) -> Result<(), Problem> {
        let refuse = |cause: Problem| origin.bad_pattern(&path.to_string_lossy(), cause);
        let real = RealPath::root().resolve(path).map_err(|cause| refuse(cause.into()))?;
        let exists = devices::check(&real).map_err(refuse)?;
        if exists {
            self.policy.settings.sandbox.devices.push(real);
        } else {
            let name = path.to_string_lossy();
            let hint =
                if name.contains(['*', '?', '[', '{']) { "; the option takes no wildcards or braces" } else { "" };
            self.warn(origin, format_args!("the device {name} is left out, because it does not exist{hint}"));
        }
        Ok(())
    }

    pub fn add_socket(&mut self, path: &Path, origin: &Origin) -> Result<(), Problem> {
        let path = self.anchors.resolve_and_protect(path, origin)?;
        let refuse = |cause: Problem| Err(origin.bad_pattern(&path.to_string_lossy(), cause));
        if self.policy.judge(Kind::Read, &path, false).is_protection() {
            return refuse(Problem::new("the guard's own sockets cannot be let in", "take it off the list"));
        }
        match path.lstat() {
            Ok(stat) if !stat.file_type().is_socket() => {
                return refuse(Problem::new("it is not a socket", "for a file, write a rule that allows it"));
            }
            Ok(_) => self.policy.settings.sandbox.sockets.push(path),
            Err(cause) => self.warn(
                origin,
                format_args!(
                    "the socket {} is left out: {}; start its server first",
                    path.display(),
                    Problem::from(cause).fact()
                ),
            ),
        }
        Ok(())
    }
}
