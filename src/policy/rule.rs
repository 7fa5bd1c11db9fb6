//! Rules, and the verdicts that they give.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::discover::ANCESTORS;
use super::pattern::Part;
use crate::access::{Boundary, Kind, Kinds, Location};

/// Ordered from the loosest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Allow,
    Ask,
    Deny,
}

/// What a rule says of each kind, in the order of [`Kind::ALL`].
pub type Actions = [Option<Action>; 5];

/// Says `action` of `kinds`, and nothing of the others.
pub fn actions(kinds: Kinds, action: Action) -> Actions {
    Kind::ALL.map(|kind| kinds.contains(kind).then_some(action))
}

/// What a rule covers when its pattern matches a path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    /// The path and all beneath it.
    #[default]
    Tree,
    /// The path alone.
    Itself,
    /// The path alone, unless it is a directory.
    File,
    /// The path alone, if it is a directory.
    Directory,
}

/// Where something was written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// A file's path, a preset or a flag.
    pub source: Arc<str>,
    pub line: Option<usize>,
    /// It is part of pathward, and not the user's to edit.
    pub built_in: bool,
}

impl Origin {
    pub fn built_in(source: &str) -> Self {
        Self { source: source.into(), line: None, built_in: true }
    }

    /// A file of the user's, or a flag.
    pub fn of(source: impl AsRef<Path>) -> Self {
        Self { source: source.as_ref().to_string_lossy().into(), line: None, built_in: false }
    }

    pub fn at(&self, line: usize) -> Self {
        Self { line: Some(line), ..self.clone() }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.source)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

/// Where a gate applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Domain {
    #[default]
    Everywhere,
    /// Outside the workspace, except for reading infrastructure.
    External,
    /// Everywhere, except for reading the system's files.
    BeyondSystem,
    /// Everywhere and before all else: the guard's own files.
    Protection,
}

/// The identity of a gate. Saved grants hold its name, which therefore never changes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gate {
    pub name: Arc<str>,
    pub domain: Domain,
}

impl Gate {
    pub const PATH: &str = "path";
    pub const EXTERNAL: &str = "external";

    pub fn new(name: &str, domain: Domain) -> Self {
        Self { name: name.into(), domain }
    }

    pub fn path() -> Self {
        Self::new(Self::PATH, Domain::Everywhere)
    }

    pub fn external() -> Self {
        Self::new(Self::EXTERNAL, Domain::External)
    }

    /// This gate's twin for a layer that can only tighten.
    pub fn apart(&self, layer: &str) -> Self {
        Self::new(&format!("{layer}:{}", self.name), self.domain)
    }

    /// The shared gate that a [`Rule::grant_key`] stands for, if it is one of the two.
    pub fn shared(key: &str) -> Option<Self> {
        let name = key.split_once('@').map_or(key, |(name, _agent)| name);
        [Self::path(), Self::external()].into_iter().find(|gate| *gate.name == *name)
    }

    /// Whether a [`Rule::grant_key`] stands for an external gate, shared or apart.
    pub fn is_external(key: &str) -> bool {
        let is_it = |name: &str| name.rsplit(':').next() == Some(Self::EXTERNAL);
        is_it(key) || key.rsplit_once('@').is_some_and(|(name, _agent)| is_it(name))
    }
}

/// A place that a pattern matches: a real directory, or none if it floats, and what must follow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub anchor: Option<Boundary>,
    pub rest: Vec<Part>,
}

/// One pattern with what is said of it.
#[derive(Clone, Debug, Default)]
pub struct Rule {
    pub gate: Gate,
    pub pattern: String,
    pub places: Vec<Place>,
    pub actions: Actions,
    pub reach: Reach,
    pub hide: bool,
    pub reason: Option<String>,
    pub agent: Option<String>,
    pub origin: Origin,
}

impl Rule {
    /// What stands for the pattern of the external gate's fallback.
    pub const DEFAULT: &str = "default.external";

    /// Whether it is written for each directory above the workspace.
    pub fn is_of_ancestors(&self) -> bool {
        self.pattern.strip_prefix('$').is_some_and(|rest| rest.trim_start_matches('{').starts_with(ANCESTORS))
    }

    pub fn action(&self, kind: Kind) -> Option<Action> {
        self.actions[kind as usize]
    }

    /// Whether it asks about or denies one of `kinds`.
    pub fn restricts(&self, kinds: Kinds) -> bool {
        kinds.iter().any(|kind| self.action(kind) > Some(Action::Allow))
    }

    pub fn allows(&self, kinds: Kinds) -> bool {
        kinds.iter().any(|kind| self.action(kind) == Some(Action::Allow))
    }

    pub fn is_protection(&self) -> bool {
        self.gate.domain == Domain::Protection
    }

    pub fn anchors(&self) -> impl Iterator<Item = &Boundary> {
        self.places.iter().filter_map(|place| place.anchor.as_ref())
    }

    /// The gate that a grant must name to answer this rule. An agent's rules are granted apart.
    pub fn grant_key(&self) -> String {
        match &self.agent {
            Some(agent) => format!("{}@{agent}", self.gate.name),
            None => self.gate.name.to_string(),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({})", self.pattern, self.origin)
    }
}

/// What the policy says of one kind of access to one path.
#[must_use]
#[derive(Clone, Debug)]
pub struct Verdict {
    pub action: Action,
    pub location: Location,
    /// The deciding rule, unless no rule spoke.
    pub rule: Option<Arc<Rule>>,
    /// The rule of each gate that asks. A grant has to answer them all.
    pub asking: Vec<Arc<Rule>>,
}

impl Verdict {
    pub fn allow(location: Location) -> Self {
        Self { action: Action::Allow, location, rule: None, asking: Vec::new() }
    }

    /// Takes in what one more gate says. The strictest wins, and among equals the first, unless
    /// the later one hides.
    pub fn add(&mut self, action: Action, rule: &Arc<Rule>) {
        if action == Action::Ask && !self.asking.iter().any(|known| known.grant_key() == rule.grant_key()) {
            self.asking.push(rule.clone());
        }
        if action > self.action || self.rule.is_none() || rule.hide {
            (self.action, self.rule) = (action, Some(rule.clone()));
        }
    }

    pub fn is_hidden(&self) -> bool {
        self.rule.as_ref().is_some_and(|rule| rule.hide)
    }

    /// Whether a file would be less guarded under `other` than it is under this verdict.
    pub fn is_loosened_by(&self, other: &Self) -> bool {
        let still_asks = |rule: &Arc<Rule>| other.asking.iter().any(|theirs| theirs.gate == rule.gate);
        let is_protected = |verdict: &Self| verdict.rule.as_ref().is_some_and(|rule| rule.is_protection());
        other.action < self.action
            || (is_protected(self) && !is_protected(other))
            || (other.action == Action::Ask && !self.asking.iter().all(still_asks))
    }
}
