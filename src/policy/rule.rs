//! One rule: a pattern, and what is said of it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::gate::{Domain, Gate};
use super::origin::Origin;
use super::pattern::Place;
use crate::access::{Boundary, Kind, Kinds};

/// The variable that stands for each directory above the workspace.
pub const ANCESTORS: &str = "PATHWARD_ANCESTORS";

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

    /// A rule of the guard's own, which denies `kinds` at `path`.
    pub fn protecting(path: Boundary, reach: Reach, kinds: Kinds, reason: &str) -> Self {
        Self {
            gate: Gate::protection(),
            pattern: path.to_string_lossy().into(),
            places: vec![Place { anchor: Some(path), rest: Vec::new() }],
            actions: actions(kinds, Action::Deny),
            reach,
            reason: Some(reason.into()),
            origin: Origin::built_in("self-protection"),
            ..Self::default()
        }
    }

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
