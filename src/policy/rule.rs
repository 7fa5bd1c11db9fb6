//! One rule: a pattern, and what is said of it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::gate::{Domain, Gate};
use super::inspection::Inspection;
use super::origin::{Origin, Source};
use super::pattern::matcher::Matcher;
use super::pattern::{Place, case};
use crate::access::{Boundary, Citation, GateKey, Kind, Kinds, Party};

/// The variable that stands for each directory above the workspace.
pub const ANCESTORS: &str = "PATHWARD_ANCESTORS";

/// Ordered from the loosest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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

/// How a rule came about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Pattern,
    /// A pattern that is written for each directory above the workspace.
    Ancestors,
    /// The external gate's default, which has no pattern.
    Default,
}

/// Tells one entry of a policy, with all of its patterns, from the others. It stays the same when other
/// entries are edited.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleId(GateKey, Source, Arc<[String]>);

/// One pattern with what is said of it.
#[derive(Clone, Debug, Default)]
pub struct Rule {
    pub gate: Gate,
    pub pattern: String,
    /// All patterns of the entry that it comes from.
    pub entry: Arc<[String]>,
    pub role: Role,
    pub places: Vec<Place>,
    pub actions: Actions,
    pub reach: Reach,
    pub hide: bool,
    /// How a write that it asks about can pass without a question.
    pub inspection: Option<Inspection>,
    /// Inside the workspace, it does not ask about removing.
    pub frees_removal: bool,
    /// It asks about reading only a file that holds a credential.
    pub only_for_credentials: bool,
    pub reason: Option<String>,
    pub agent: Option<String>,
    /// The only processes that it speaks of.
    pub by: Option<Party>,
    pub origin: Origin,
}

impl Rule {
    /// A rule of the guard's own, which denies `kinds` at `path`.
    pub fn protecting(path: Boundary, reach: Reach, kinds: Kinds, reason: &str) -> Self {
        Self {
            gate: Gate::protection(),
            pattern: path.to_string_lossy().into(),
            places: vec![Place::exactly(path)],
            actions: actions(kinds, Action::Deny),
            reach,
            reason: Some(reason.into()),
            ..Self::default()
        }
    }

    /// The rule that asks before something is destroyed for good.
    pub fn against_loss(reason: String) -> Self {
        Self {
            gate: Gate::history(),
            pattern: "history.ask_if_unsaved".into(),
            actions: actions(Kind::Write | Kind::Delete, Action::Ask),
            reason: Some(reason),
            origin: Origin::preset("careful"),
            ..Self::default()
        }
    }

    /// What stands for a rule on commands when a program's arguments cannot be read.
    pub fn for_unreadable(&self) -> Self {
        let reason = Some("The program's arguments cannot be read, so this rule may apply.".into());
        Self { actions: actions(Kinds::ALL, Action::Ask), reason, ..self.clone() }
    }

    /// What it says of one kind of access to a file.
    pub fn action(&self, kind: Kind) -> Option<Action> {
        *self.actions.get(kind as usize)?
    }

    /// All that a rule on commands, tools or hosts says.
    pub fn strictest(&self) -> Action {
        self.actions.into_iter().flatten().max().unwrap_or(Action::Allow)
    }

    /// Whether it asks about or denies one of `kinds`.
    pub fn restricts(&self, kinds: Kinds) -> bool {
        kinds.iter().any(|kind| self.action(kind) > Some(Action::Allow))
    }

    pub fn allows(&self, kinds: Kinds) -> bool {
        kinds.iter().any(|kind| self.action(kind) == Some(Action::Allow))
    }

    pub fn applies_to(&self, party: Party) -> bool {
        self.by.is_none_or(|by| by == party)
    }

    pub fn is_protection(&self) -> bool {
        self.gate.domain == Domain::Protection
    }

    pub fn anchors(&self) -> impl Iterator<Item = &Boundary> {
        self.places.iter().filter_map(|place| place.anchor.as_ref())
    }

    /// The gate that a grant must name to answer this rule.
    pub fn gate_key(&self) -> GateKey {
        self.gate.key(self.agent.as_deref(), self.by)
    }

    pub fn id(&self) -> RuleId {
        let patterns = if self.entry.is_empty() { [self.pattern.clone()].into() } else { self.entry.clone() };
        RuleId(self.gate_key(), self.origin.source.clone(), patterns)
    }

    /// The place that matches `path` or, if the rule covers trees, the nearest directory above it.
    pub fn place_of(&self, path: &Boundary, ignoring_case: bool) -> Option<&Place> {
        let mut matcher = Matcher::new();
        for place in &self.places {
            let spelled = if ignoring_case { &case::fold_place(place) } else { place };
            matcher.insert(spelled.start(), &spelled.rest, ignoring_case, place);
        }
        let mut live = matcher.start();
        let mut found = matcher.marks(&live).next().copied();
        for name in path.iter().skip(1) {
            live = matcher.step(&live, name.as_encoded_bytes()).unwrap_or(live);
            found = matcher.marks(&live).next().copied().or(found.filter(|_| self.reach == Reach::Tree));
        }
        found
    }

    /// The pattern or, if it has braces, the one alternative that matches `path`.
    pub fn pattern_for(&self, path: &Boundary) -> &str {
        if self.places.iter().all(|place| place.text.is_none()) {
            return &self.pattern;
        }
        let place = self.place_of(path, false).or_else(|| self.place_of(path, true));
        place.and_then(|place| place.text.as_deref()).unwrap_or(&self.pattern)
    }

    /// The patterns of its entry, unless the one that is cited for `path` is all there is.
    pub fn patterns_beyond(&self, path: &Boundary) -> &[String] {
        if *self.entry == [self.pattern_for(path)] { &[] } else { &self.entry }
    }

    pub fn cite(&self, path: &Boundary) -> Citation {
        Citation::new(self.pattern_for(path), &self.origin, self.role == Role::Default)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({})", self.pattern, self.origin)
    }
}
