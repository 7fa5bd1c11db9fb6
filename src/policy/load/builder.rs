//! Turns documents into rules and settings, one layer after another.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use super::anchors::Anchors;
use super::document::{Only, Parsed, RuleEntry, Texts, Tmp};
use super::{calls, devices, hosts};
use crate::access::{Boundary, Citation, Kind, Kinds, Problem};
use crate::host::OnDisk;
use crate::host::places::xdg_variable;
use crate::policy::engine::{Engine, Region};
use crate::policy::gate::{Domain, Gate};
use crate::policy::origin::{Origin, Source};
use crate::policy::pattern::{self, Form, PatternError, Place};
use crate::policy::rule::{ANCESTORS, Action, Reach, Role, Rule, actions};
use crate::policy::sources::Sources;
use crate::policy::{Lane, Network, Policy, SandboxSettings, Settings, lint};

/// The most states that the compiled patterns may have.
const MOST_STATES: usize = 200_000;

/// How far a document may go.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing<'a> {
    /// Its rules follow the earlier ones in the shared gates.
    Shared,
    /// It forms gates of its own, under this name, and so can only tighten.
    Apart(&'a str),
}

impl Standing<'_> {
    /// The gate that takes the rules that are written for `shared`.
    pub fn gate(self, shared: Gate) -> Gate {
        match self {
            Self::Shared => shared,
            Self::Apart(name) => shared.apart(name),
        }
    }
}

fn role_of(pattern: &str) -> Role {
    let is_of_ancestors =
        pattern.strip_prefix('$').is_some_and(|rest| rest.trim_start_matches('{').starts_with(ANCESTORS));
    if is_of_ancestors { Role::Ancestors } else { Role::Pattern }
}

pub struct Builder {
    pub policy: Policy,
    pub anchors: Anchors,
    /// What a preset has asked for. Presets come first, and a file's `network = true` must not undo `--preset strict`.
    loosest_network: Network,
}

impl Builder {
    pub fn new(sources: &Sources) -> Self {
        let mut engine = Engine::new(sources.facts.ignores_case);
        for gate in [Gate::protection(), Gate::path(), Gate::external()] {
            engine.gate(&gate);
        }
        engine.add_region(Region::Workspace, &Place::exactly(sources.workspace.clone()));
        let sandbox = SandboxSettings {
            lanes: vec![],
            sockets: vec![],
            devices: vec![],
            unset_env: vec![],
            private_tmp: true,
            network: Network::Open,
        };
        let policy = Policy {
            engine,
            calls: Default::default(),
            hosts: Default::default(),
            settings: Settings {
                timeout: Duration::from_secs(120),
                keep_days: 30,
                yolo: false,
                sandbox,
                history: Default::default(),
            },
            warnings: Vec::new(),
            presets: Vec::new(),
            parts: Vec::new(),
            infrastructure: Vec::new(),
            variable_patterns: Vec::new(),
            agent_programs: Vec::new(),
            sources: sources.clone(),
            preset_openings: LazyLock::new(Box::new(Vec::new)),
            openings: Vec::new(),
            in_vain: Vec::new(),
        };
        Self { policy, anchors: Anchors::new(sources.workspace.clone()), loosest_network: Network::Open }
    }

    pub fn warn(&mut self, origin: &Origin, message: impl std::fmt::Display) {
        if !origin.is_built_in() {
            self.policy.warnings.push(format!("{origin}: {message}"));
        }
    }

    pub fn parse_pattern(&self, text: &str, origin: &Origin) -> Result<Vec<Form>, PatternError> {
        let sources = &self.policy.sources;
        pattern::parse(text, &|name| match name {
            "~" => Some(vec![sources.places.home.as_os_str().into()]),
            _ => sources.facts.variable(name).or_else(|| Some(vec![self.environment(name, origin)?])),
        })
    }

    fn environment(&self, name: &str, origin: &Origin) -> Option<OsString> {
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

    fn note_variable(&mut self, text: &str, origin: &Origin) {
        let home = |name: &str| (name == "~").then(|| vec!["/".into()]);
        let has_default = text.contains("${");
        if !origin.is_built_in() && (has_default || matches!(pattern::parse(text, &home), Err(PatternError::Unset(_))))
        {
            self.policy.variable_patterns.push((text.into(), origin.clone()));
        }
    }

    /// Reads a pattern. One that only loosens is dropped, with a warning, if a variable is unset.
    fn forms(&mut self, text: &str, origin: &Origin, only_loosens: bool) -> Result<Vec<Form>, Problem> {
        match self.parse_pattern(text, origin) {
            Err(PatternError::Unset(name)) if only_loosens => {
                self.warn(origin, format_args!("`{text}` is left out, because ${name} is unset or empty"));
                Ok(Vec::new())
            }
            other => other.map_err(|cause| origin.bad_pattern(text, cause)),
        }
    }

    pub fn add_rule(&mut self, mut rule: Rule, forms: Vec<Form>) -> Result<(), Problem> {
        self.anchors.locate(&mut rule, forms)?;
        // git would take a hidden file of the workspace for deleted, so a preset only denies it there.
        if rule.origin.is_built_in() && rule.anchors().any(|anchor| anchor.starts_with(self.policy.workspace())) {
            rule.hide = false;
        }
        // A preset's rule that inspects allows only removing, which no symlink can widen.
        if rule.allows(Kinds::ALL) && !(rule.origin.is_built_in() && rule.inspection.is_some()) {
            self.anchors.opens(&rule);
        }
        let origin = rule.origin.clone();
        // The rules of other agents are still checked, and their anchors still kept.
        if rule.agent.is_none() || rule.agent == self.policy.sources.options.agent {
            if !rule.places.is_empty() && lint::lifts_nothing(&self.policy, &rule) {
                self.policy.in_vain.push(rule.clone());
            }
            self.policy.engine.add(rule);
        }
        self.check_size(origin)
    }

    fn check_size(&self, origin: Origin) -> Result<(), Problem> {
        match self.policy.engine.size() > MOST_STATES {
            true => Err(origin.fault(Problem::new(
                format!("the policy has more than {MOST_STATES} pattern components"),
                "fold rules together with wildcards",
            ))),
            false => Ok(()),
        }
    }

    pub fn add_infrastructure(
        &mut self,
        text: &str,
        origin: Origin,
        forms: Vec<Form>,
        system: bool,
    ) -> Result<(), Problem> {
        let mut rule = Rule { pattern: text.into(), role: role_of(text), origin: origin.clone(), ..Rule::default() };
        self.anchors.locate(&mut rule, forms)?;
        self.anchors.opens(&rule);
        for place in &rule.places {
            self.policy.engine.add_region(Region::Infrastructure, place);
            if system {
                self.policy.engine.add_region(Region::System, place);
            }
        }
        self.policy.infrastructure.push(rule);
        self.check_size(origin)
    }

    pub fn add_document(&mut self, parsed: &Parsed, standing: Standing) -> Result<(), Problem> {
        let document = &parsed.document;
        let (path, external) = (standing.gate(Gate::path()), standing.gate(Gate::external()));
        calls::add_rules(&mut self.policy, parsed, (standing.gate(Gate::command()), standing.gate(Gate::tool())))?;
        hosts::add_rules(&mut self.policy, parsed, &standing.gate(Gate::host()))?;
        if let Some(fallback) = &document.default.external {
            self.policy.engine.set_fallback(Rule {
                gate: external.clone(),
                pattern: Citation::DEFAULT.into(),
                role: Role::Default,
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
        sandbox.unset_env.extend(document.sandbox.unset_env.0.iter().map(|(name, _)| name.clone()));
        match standing {
            Standing::Shared => self.add_settings(parsed),
            Standing::Apart(_) => {
                sandbox.network = sandbox.network.max(document.sandbox.network.unwrap_or(Network::Open));
                self.policy.settings.history.asks_if_unsaved |= document.history.ask_if_unsaved == Some(true);
                Ok(())
            }
        }
    }

    fn add_entry(&mut self, parsed: &Parsed, entry: &RuleEntry, offset: usize, gate: &Gate) -> Result<(), Problem> {
        let fault = |message: Problem| Err(parsed.at(offset).fault(message));
        let silent = entry.actions() == [None; 5];
        if entry.patterns.0.is_empty() || entry.agent.as_ref().is_some_and(|names| names.0.is_empty()) {
            return fault(Problem::new("an empty list matches nothing", "fill it, or remove the rule"));
        } else if silent && !entry.hide {
            return fault(Problem::new("the rule says nothing", r#"add a verdict, such as `all = "deny"`"#));
        } else if entry.hide && entry.by.is_some() {
            return fault(Problem::new(
                "a path is hidden from all processes or from none",
                r#"leave out `by`, or use `all = "deny"`"#,
            ));
        } else if entry.hide && entry.actions().iter().flatten().any(|&action| action != Action::Deny) {
            return fault(Problem::new(
                "`hide` denies everything, so the rule cannot also allow or ask",
                "make it two rules",
            ));
        }
        let template = Rule {
            gate: gate.clone(),
            actions: if entry.hide { actions(Kinds::ALL, Action::Deny) } else { entry.actions() },
            reach: match entry.only {
                None => Reach::Tree,
                Some(Only::File) => Reach::File,
                Some(Only::Directory) => Reach::Directory,
            },
            hide: entry.hide,
            inspection: entry.inspection().map_err(|problem| parsed.at(offset).fault(problem))?,
            frees_removal: entry.frees_removal(),
            only_for_credentials: entry.is_only_for_credentials(),
            by: entry.by,
            entry: entry.patterns.0.iter().map(|(text, _)| text.clone()).collect(),
            reason: entry.reason.clone(),
            ..Rule::default()
        };
        let agents = Texts::each_or_none(&entry.agent);
        for (text, offset) in &entry.patterns.0 {
            for agent in &agents {
                let rule = Rule {
                    pattern: text.clone(),
                    origin: parsed.at(*offset),
                    role: role_of(text),
                    agent: agent.clone(),
                    ..template.clone()
                };
                let forms = self.forms(text, &rule.origin, !rule.restricts(Kinds::ALL))?;
                if gate.is_shared && rule.actions.iter().flatten().any(|action| *action != Action::Deny) {
                    self.note_variable(text, &rule.origin);
                }
                if gate.domain == Domain::External && self.only_names_the_inside(&forms) {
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

    fn only_names_the_inside(&self, forms: &[Form]) -> bool {
        let workspace = self.policy.workspace();
        let inside = |anchor: &PathBuf| {
            anchor.is_relative() && workspace.resolve(anchor).is_ok_and(|real| real.starts_with(workspace))
        };
        !forms.is_empty() && forms.iter().all(|form| form.anchor.as_ref().is_some_and(inside))
    }

    /// Takes in all of a document that could loosen, apart from its rules.
    fn add_settings(&mut self, parsed: &Parsed) -> Result<(), Problem> {
        let document = &parsed.document;
        for (text, offset) in &document.infrastructure.0 {
            let origin = parsed.at(*offset);
            let forms = self.forms(text, &origin, true)?;
            self.note_variable(text, &origin);
            let system = origin.source == Source::Preset("system");
            self.add_infrastructure(text, origin, forms, system)?;
        }
        for (texts, writable) in [(&document.sandbox.unguarded_read, false), (&document.sandbox.unguarded_write, true)]
        {
            for (path, origin) in self.plain_paths(parsed, texts)? {
                self.add_lane(&path, writable, origin)?;
            }
        }
        for (path, origin) in self.plain_paths(parsed, &document.sandbox.sockets)? {
            self.add_socket(&path, &origin)?;
        }
        for (path, origin) in self.plain_paths(parsed, &document.sandbox.devices)? {
            self.add_device(&path, &origin)?;
        }
        for (path, origin) in self.plain_paths(parsed, &document.agent_programs)? {
            let real =
                Boundary::root().resolve(&path).map_err(|cause| origin.bad_pattern(&path.to_string_lossy(), cause))?;
            self.policy.agent_programs.push(real);
        }
        self.add_history(parsed)?;
        let settings = &mut self.policy.settings;
        if let Some(timeout) = &document.prompt.timeout {
            if *timeout.get_ref() == 0 {
                return Err(parsed
                    .at(timeout.span().start)
                    .fault(Problem::new("the timeout must be at least 1 second", "--no-ask refuses at once")));
            }
            settings.timeout = Duration::from_secs((*timeout.get_ref()).into());
        }
        settings.keep_days = document.log.keep_days.unwrap_or(settings.keep_days);
        if let Some(network) = document.sandbox.network {
            settings.sandbox.network = network.max(self.loosest_network);
            if parsed.origin.is_built_in() {
                self.loosest_network = settings.sandbox.network;
            }
        }
        settings.sandbox.private_tmp =
            document.sandbox.tmp.map_or(settings.sandbox.private_tmp, |tmp| tmp == Tmp::Private);
        Ok(())
    }

    fn add_history(&mut self, parsed: &Parsed) -> Result<(), Problem> {
        let given = &parsed.document.history;
        for (text, offset) in &given.skip.0 {
            let mut rule = Rule { pattern: text.clone(), origin: parsed.at(*offset), ..Rule::default() };
            let forms = self.forms(text, &rule.origin, true)?;
            // A link that a session has made must not lead a later one to leave out something else.
            rule.role = Role::Ancestors;
            self.anchors.locate(&mut rule, forms)?;
            rule.places.iter().for_each(|place| self.policy.engine.add_region(Region::Unkept, place));
            self.policy.settings.history.skip.push(text.clone());
            self.check_size(rule.origin)?;
        }
        let history = &mut self.policy.settings.history;
        history.keep_days = given.keep_days.unwrap_or(history.keep_days);
        history.max_size = given.max_size.map_or(history.max_size, |size| size.0);
        history.asks_if_unsaved |= given.ask_if_unsaved == Some(true);
        Ok(())
    }

    fn plain_paths(&mut self, parsed: &Parsed, texts: &Texts) -> Result<Vec<(PathBuf, Origin)>, Problem> {
        let mut paths = Vec::new();
        for (text, offset) in &texts.0 {
            let origin = parsed.at(*offset);
            self.note_variable(text, &origin);
            for form in self.forms(text, &origin, true)? {
                let path = match (form.anchor, &form.rest[..]) {
                    (Some(anchor), []) => anchor,
                    (None, [pattern::Part::Deep, pattern::Part::Name(name)]) if !text.starts_with('*') => name.into(),
                    _ => {
                        return Err(origin
                            .bad_pattern(text, Problem::new("this key takes plain paths", "leave out the wildcards")));
                    }
                };
                paths.push((self.policy.workspace().join(path), origin.clone()));
            }
        }
        Ok(paths)
    }

    pub fn add_lane(&mut self, path: &Path, writable: bool, origin: Origin) -> Result<(), Problem> {
        let path = self.anchors.keep_path(path, &origin)?;
        match path.lstat() {
            Ok(found) if !found.is_dir() => {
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
        let real = Boundary::root().resolve(path).map_err(|cause| refuse(cause.into()))?;
        match devices::check(&real).map_err(refuse)? {
            true => self.policy.settings.sandbox.devices.push(real),
            false => {
                self.warn(origin, format_args!("the device {} is left out, because it does not exist", path.display()))
            }
        }
        Ok(())
    }

    pub fn add_socket(&mut self, path: &Path, origin: &Origin) -> Result<(), Problem> {
        use std::os::unix::fs::FileTypeExt;
        let path = self.anchors.keep_path(path, origin)?;
        let refuse = |cause: Problem| Err(origin.bad_pattern(&path.to_string_lossy(), cause));
        if self.policy.judge(Kind::Read, &path, false).rule.is_some_and(|rule| rule.is_protection()) {
            return refuse(Problem::new("the guard's own sockets cannot be let in", "take it off the list"));
        }
        match path.lstat() {
            Ok(found) if !found.file_type().is_socket() => {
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
