//! Turns documents into rules and settings, one layer after another.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::discover::ANCESTORS;
use super::document::{Only, Parsed, RuleEntry, Texts, Tmp};
use super::engine::{Engine, Region};
use super::error::PolicyError;
use super::layers::Sources;
use super::pattern::{self, Form, PatternError};
use super::rule::{Action, Domain, Gate, Origin, Place, Reach, Rule, actions};
use super::{Lane, Policy, SandboxSettings, Settings, protection};
use crate::access::{Boundary, Kind, Kinds, disk};

/// The most states that the compiled patterns may have.
const MOST_STATES: usize = 200_000;

/// How far a document may go.
#[derive(Clone, Copy)]
pub enum Standing<'a> {
    /// Its rules follow the earlier ones in the shared gates.
    Shared,
    /// It forms gates of its own, under this name, and so can only tighten.
    Apart(&'a str),
}

pub struct Builder {
    pub policy: Policy,
    /// Directories that are already resolved; most anchors share a few.
    resolved: FxHashMap<OsString, Boundary>,
    /// The names of anchors that lead through a symlink.
    linked: FxHashSet<Boundary>,
}

impl Builder {
    pub fn new(sources: &Sources) -> Self {
        let mut engine = Engine::new();
        for gate in [protection::gate(), Gate::path(), Gate::external()] {
            engine.gate(&gate);
        }
        engine.add_region(Region::Workspace, &Place { anchor: Some(sources.workspace.clone()), rest: Vec::new() });
        let sandbox =
            SandboxSettings { lanes: vec![], sockets: vec![], unset_env: vec![], private_tmp: true, network: true };
        let policy = Policy {
            engine,
            settings: Settings { timeout: Duration::from_secs(120), keep_days: 30, yolo: false, sandbox },
            warnings: Vec::new(),
            presets: Vec::new(),
            infrastructure: Vec::new(),
            sources: sources.clone(),
            openings: Default::default(),
            typed_openings: Vec::new(),
        };
        Self { policy, resolved: FxHashMap::default(), linked: FxHashSet::default() }
    }

    pub fn warn(&mut self, origin: &Origin, message: impl std::fmt::Display) {
        if !origin.built_in {
            self.policy.warnings.push(format!("{origin}: {message}"));
        }
    }

    pub fn parse_pattern(&self, text: &str) -> Result<Vec<Form>, PatternError> {
        let sources = &self.policy.sources;
        pattern::parse(text, &|name| match name {
            "~" => Some(vec![sources.places.home.as_os_str().into()]),
            _ => sources
                .facts
                .variable(name)
                .or_else(|| Some(vec![std::env::var_os(name).filter(|value| !value.is_empty())?])),
        })
    }

    /// Reads a pattern. One that only loosens is dropped, with a warning, if a variable is unset.
    fn forms(&mut self, text: &str, origin: &Origin, only_loosens: bool) -> Result<Vec<Form>, PolicyError> {
        match self.parse_pattern(text) {
            Err(PatternError::Unset(name)) if only_loosens => {
                self.warn(origin, format_args!("`{text}` is left out, because ${name} is unset or empty"));
                Ok(Vec::new())
            }
            other => other.map_err(|cause| PolicyError::pattern(origin, text, cause)),
        }
    }

    fn directory(&mut self, path: &Path) -> std::io::Result<Boundary> {
        if let Some(known) = self.resolved.get(path.as_os_str()) {
            return Ok(known.clone());
        }
        let real = self.names_of(path)?.swap_remove(0);
        self.resolved.insert(path.into(), real.clone());
        Ok(real)
    }

    /// The real path of an anchor, then the names under which a symlink leads there.
    fn names_of(&mut self, path: &Path) -> std::io::Result<Vec<Boundary>> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Ok(vec![Boundary::root().resolve(path)?]);
        };
        let parent = self.directory(parent)?;
        let mut names = vec![parent.resolve(name)?, parent.child(name)];
        if *names[1] != *path && !path.iter().any(|name| name == "..") {
            names.push(Boundary::from_entries(path.into()));
        }
        names.dedup();
        self.linked.extend(names[1..].iter().cloned());
        Ok(names)
    }

    /// Gives `rule` the places of `forms`, with their anchors resolved.
    pub fn locate(&mut self, rule: &mut Rule, forms: Vec<Form>) -> Result<(), PolicyError> {
        // Links above the workspace may be an earlier session's work, and are not followed.
        let settled = rule.pattern.strip_prefix('$').is_some_and(|name| name.starts_with(ANCESTORS));
        for Form { anchor, rest } in forms {
            let Some(anchor) = anchor else {
                rule.places.push(Place { anchor: None, rest });
                continue;
            };
            let typed =
                if anchor.is_absolute() { anchor } else { self.policy.workspace().join(anchor).components().collect() };
            let names = match settled {
                true => vec![Boundary::from_entries(typed)],
                false => {
                    self.names_of(&typed).map_err(|cause| PolicyError::pattern(&rule.origin, &rule.pattern, cause))?
                }
            };
            rule.places.extend(names.into_iter().map(|name| Place { anchor: Some(name), rest: rest.clone() }));
        }
        Ok(())
    }

    /// Notes that no symlink may be put on the way to the rule's anchors.
    fn opens(&mut self, rule: &Rule) {
        if rule.reach != Reach::Directory && !rule.pattern.contains(ANCESTORS) {
            rule.anchors().for_each(|anchor| self.open_way_to(anchor));
        }
    }

    fn open_way_to(&mut self, anchor: &Boundary) {
        self.policy.typed_openings.push(anchor.to_path_buf());
        if self.linked.contains(anchor) {
            let mut links = Vec::new();
            let _ = Boundary::root().trace(anchor, &mut links);
            self.policy.typed_openings.extend(links.iter().map(|link| link.to_path_buf()));
        }
    }

    pub fn add_rule(&mut self, mut rule: Rule, forms: Vec<Form>) -> Result<(), PolicyError> {
        self.locate(&mut rule, forms)?;
        if rule.allows(Kinds::ALL) {
            self.opens(&rule);
        }
        let origin = rule.origin.clone();
        // The rules of other agents are still checked, and their anchors still kept.
        if rule.agent.is_none() || rule.agent == self.policy.sources.options.agent {
            self.policy.engine.add(rule);
        }
        self.check_size(origin)
    }

    fn check_size(&self, origin: Origin) -> Result<(), PolicyError> {
        match self.policy.engine.size() > MOST_STATES {
            true => Err(PolicyError::new(
                origin,
                format!(
                    "the policy has more than {MOST_STATES} pattern components; fold rules together with wildcards"
                ),
            )),
            false => Ok(()),
        }
    }

    pub fn add_infrastructure(
        &mut self,
        text: &str,
        origin: Origin,
        forms: Vec<Form>,
        system: bool,
    ) -> Result<(), PolicyError> {
        let mut rule = Rule { pattern: text.into(), origin: origin.clone(), ..Rule::default() };
        self.locate(&mut rule, forms)?;
        self.opens(&rule);
        for place in &rule.places {
            self.policy.engine.add_region(Region::Infrastructure, place);
            if system {
                self.policy.engine.add_region(Region::System, place);
            }
        }
        self.policy.infrastructure.push(rule);
        self.check_size(origin)
    }

    pub fn add_document(&mut self, parsed: &Parsed, standing: Standing) -> Result<(), PolicyError> {
        let document = &parsed.document;
        let (path, external) = match standing {
            Standing::Shared => (Gate::path(), Gate::external()),
            Standing::Apart(name) => (
                Gate::new(&format!("{name}:path"), Domain::Everywhere),
                Gate::new(&format!("{name}:external"), Domain::External),
            ),
        };
        if let Some(fallback) = &document.default.external {
            self.policy.engine.set_fallback(Rule {
                gate: external.clone(),
                pattern: "default.external".into(),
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
                sandbox.network &= document.sandbox.network != Some(false);
                Ok(())
            }
        }
    }

    fn add_entry(&mut self, parsed: &Parsed, entry: &RuleEntry, offset: usize, gate: &Gate) -> Result<(), PolicyError> {
        let fault = |message| Err(PolicyError::new(parsed.at(offset), message));
        let silent = entry.actions() == [None; 5];
        if entry.patterns.0.is_empty() || entry.agent.as_ref().is_some_and(|names| names.0.is_empty()) {
            return fault("an empty list matches nothing; fill it, or remove the rule");
        } else if silent && !entry.hide {
            return fault(r#"the rule says nothing; add a verdict, such as `all = "deny"`"#);
        } else if entry.hide && entry.actions().iter().flatten().any(|&action| action != Action::Deny) {
            return fault("`hide` denies everything, so the rule cannot also allow or ask; make it two rules");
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
            reason: entry.reason.clone(),
            ..Rule::default()
        };
        let agents =
            entry.agent.as_ref().map_or(vec![None], |names| names.0.iter().map(|name| Some(name.0.clone())).collect());
        for (text, offset) in &entry.patterns.0 {
            for agent in &agents {
                let rule = Rule {
                    pattern: text.clone(),
                    origin: parsed.at(*offset),
                    agent: agent.clone(),
                    ..template.clone()
                };
                let forms = self.forms(text, &rule.origin, !rule.restricts(Kinds::ALL))?;
                if gate.domain == Domain::External && self.only_names_the_inside(&forms) {
                    let cause =
                        "it lies in the workspace, where an [[external]] rule never applies; make it a [[path]] rule";
                    return Err(PolicyError::pattern(&rule.origin, text, cause));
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
    fn add_settings(&mut self, parsed: &Parsed) -> Result<(), PolicyError> {
        let document = &parsed.document;
        for (text, offset) in &document.infrastructure.0 {
            let origin = parsed.at(*offset);
            let forms = self.forms(text, &origin, true)?;
            let system = origin.built_in && self.policy.presets == ["system"];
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
        let settings = &mut self.policy.settings;
        if let Some(timeout) = &document.prompt.timeout {
            if *timeout.get_ref() == 0 {
                return Err(PolicyError::new(
                    parsed.at(timeout.span().start),
                    "the timeout must be at least 1 second; --no-ask refuses at once",
                ));
            }
            settings.timeout = Duration::from_secs((*timeout.get_ref()).into());
        }
        settings.keep_days = document.log.keep_days.unwrap_or(settings.keep_days);
        settings.sandbox.network = document.sandbox.network.unwrap_or(settings.sandbox.network);
        settings.sandbox.private_tmp =
            document.sandbox.tmp.map_or(settings.sandbox.private_tmp, |tmp| tmp == Tmp::Private);
        Ok(())
    }

    fn plain_paths(&mut self, parsed: &Parsed, texts: &Texts) -> Result<Vec<(PathBuf, Origin)>, PolicyError> {
        let mut paths = Vec::new();
        for (text, offset) in &texts.0 {
            let origin = parsed.at(*offset);
            for form in self.forms(text, &origin, true)? {
                let path = match (form.anchor, &form.rest[..]) {
                    (Some(anchor), []) => anchor,
                    (None, [pattern::Part::Deep, pattern::Part::Name(name)]) if !text.starts_with('*') => name.into(),
                    _ => {
                        return Err(PolicyError::pattern(
                            &origin,
                            text,
                            "a lane or socket is one path; leave out the wildcards",
                        ));
                    }
                };
                paths.push((self.policy.workspace().join(path), origin.clone()));
            }
        }
        Ok(paths)
    }

    fn keep_path(&mut self, path: &Path, origin: &Origin) -> Result<Boundary, PolicyError> {
        let mut names =
            self.names_of(path).map_err(|cause| PolicyError::pattern(origin, &path.to_string_lossy(), cause))?;
        names.iter().for_each(|name| self.open_way_to(name));
        Ok(names.swap_remove(0))
    }

    pub fn add_lane(&mut self, path: &Path, writable: bool, origin: Origin) -> Result<(), PolicyError> {
        let path = self.keep_path(path, &origin)?;
        match path.metadata() {
            Ok(found) if !found.is_dir() => {
                return Err(PolicyError::pattern(&origin, &path.to_string_lossy(), "a lane must be a directory"));
            }
            Ok(_) => self.policy.settings.sandbox.lanes.push(Lane { path, writable, origin }),
            Err(cause) => self.warn(&origin, format_args!("the lane {} is left out: {cause}", path.display())),
        }
        Ok(())
    }

    pub fn add_socket(&mut self, path: &Path, origin: &Origin) -> Result<(), PolicyError> {
        use std::os::unix::fs::FileTypeExt;
        let path = self.keep_path(path, origin)?;
        let refuse = |cause| Err(PolicyError::pattern(origin, &path.to_string_lossy(), cause));
        if self.policy.judge(Kind::Read, &path, false).rule.is_some_and(|rule| rule.is_protection()) {
            return refuse("the guard's own sockets cannot be let in");
        }
        match path.metadata() {
            Ok(found) if !found.file_type().is_socket() => return refuse("it is not a socket"),
            Ok(_) => self.policy.settings.sandbox.sockets.push(path),
            Err(cause) => self.warn(origin, format_args!("the socket {} is left out: {cause}", path.display())),
        }
        Ok(())
    }

    /// Extends each rule that restricts a link in the workspace's top directory to the link's target.
    /// The links may be a stranger's, so the copies only restrict, and stand in a gate of their own.
    pub fn follow_top_links(&mut self) -> Result<(), PolicyError> {
        let workspace = self.policy.workspace().clone();
        let engine = &mut self.policy.engine;
        let top = engine.winners(&engine.position(&workspace, true));
        let entries = std::fs::read_dir(disk::reach(&workspace)).map_err(|cause| {
            PolicyError::new(
                Origin::built_in(&workspace.to_string_lossy()),
                format!("cannot list the workspace: {cause}; make it readable"),
            )
        })?;
        let mut copies = Vec::new();
        for entry in entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
            let link = workspace.child(entry.file_name());
            let Ok(target) = workspace.resolve(&link) else { continue };
            // A rule for the whole workspace does not match the link by its name.
            for index in engine.winners(&engine.position(&link, false)).into_iter().filter(|index| !top.contains(index))
            {
                let rule = &engine.rules()[index];
                let decides = |kind| {
                    engine.verdict(&engine.position(&link, false), kind).action
                        >= rule.action(kind).unwrap_or(Action::Allow)
                };
                let actions =
                    Kind::ALL.map(|kind| rule.action(kind).filter(|&action| action != Action::Allow && decides(kind)));
                if actions != [None; 5] && rule.reach != Reach::File && !rule.is_protection() {
                    let gate = Gate::new(&format!("{}:link:{}", rule.gate.name, rule.pattern), rule.gate.domain);
                    copies.push(Rule {
                        gate,
                        actions,
                        places: vec![Place { anchor: Some(target.clone()), rest: Vec::new() }],
                        ..Rule::clone(rule)
                    });
                }
            }
        }
        copies.into_iter().for_each(|rule| engine.add(rule));
        Ok(())
    }
}
