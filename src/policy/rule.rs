//! One rule: a pattern, and what is said of it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::gate::{Domain, Gate};
use super::inspection::Inspection;
use super::origin::{Origin, OriginSource};
use super::pattern::matcher::Matcher;
use super::pattern::{ResolvedForm, case};
use crate::access::{Citation, GateKey, Kind, Kinds, Party, RealPath};

/// The variable that stands for each directory above the workspace.
pub const ANCESTORS: &str = "PATHWARD_ANCESTORS";

/// What a rule says of an access. The actions are ordered from the loosest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Allow,
    Ask,
    Deny,
}

/// What a rule says of each kind, in the order of [`Kind::FILE_KINDS`].
pub type Actions = [Option<Action>; 5];

/// The [`Actions`] that say `action` of `kinds`, and nothing of the others.
pub fn actions(kinds: Kinds, action: Action) -> Actions {
    Kind::FILE_KINDS.map(|kind| kinds.contains(kind).then_some(action))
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
pub enum RuleRole {
    /// An ordinary pattern.
    #[default]
    Pattern,
    /// A pattern that is written for each directory above the workspace. Links in its anchor are not followed.
    Ancestors,
    /// The default of the external gate or the host gate, which has no pattern.
    Default,
}

/// Tells one entry of a policy, with all of its patterns, from the others. It stays the same when other
/// entries are edited.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleId {
    gate: GateKey,
    source: OriginSource,
    patterns: Arc<[String]>,
}

/// One pattern with what is said of it.
#[derive(Clone, Debug, Default)]
pub struct Rule {
    pub gate: Gate,
    /// The pattern as it was written.
    pub pattern: String,
    /// All patterns of the policy entry that the rule comes from.
    pub entry: Arc<[String]>,
    pub role: RuleRole,
    /// The forms of the pattern, with their anchors resolved. Only rules on paths have any.
    pub forms: Vec<ResolvedForm>,
    pub actions: Actions,
    pub reach: Reach,
    pub hide: bool,
    /// How a write that the rule asks about can pass without a question.
    pub inspection: Option<Inspection>,
    /// Whether removing a file inside the workspace passes without a question.
    pub frees_removal: bool,
    /// Whether the rule asks about reading only if the file holds a credential.
    pub only_for_credentials: bool,
    pub reason: Option<String>,
    /// The only agent that the rule applies to.
    pub agent: Option<String>,
    /// The only processes that the rule applies to.
    pub by: Option<Party>,
    pub origin: Origin,
}

impl Rule {
    /// A rule of the guard's own, which denies `kinds` at `path`.
    pub fn protecting(path: RealPath, reach: Reach, kinds: Kinds, reason: &str) -> Self {
        Self {
            gate: Gate::protection(),
            pattern: path.to_string_lossy().into(),
            forms: vec![ResolvedForm::exactly(path)],
            actions: actions(kinds, Action::Deny),
            reach,
            reason: Some(reason.into()),
            ..Self::default()
        }
    }

    /// The rule that asks before something is destroyed for good.
    pub fn asking_before_loss(reason: String) -> Self {
        Self {
            gate: Gate::history(),
            pattern: "history.ask_if_unsaved".into(),
            actions: actions(Kind::Write | Kind::Delete, Action::Ask),
            reason: Some(reason),
            origin: Origin::preset("careful"),
            ..Self::default()
        }
    }

    /// The asking rule that stands in for this rule on commands when a program's arguments cannot be read.
    pub fn for_unreadable_arguments(&self) -> Self {
        let reason = Some("The program's arguments cannot be read, so this rule may apply.".into());
        Self { actions: actions(Kinds::ALL, Action::Ask), reason, ..self.clone() }
    }

    /// What the rule says of one kind of access to a file, if anything.
    pub fn action(&self, kind: Kind) -> Option<Action> {
        *self.actions.get(kind as usize)?
    }

    /// The strictest of the rule's actions. A rule on commands, tools or hosts has only this one.
    pub fn strictest(&self) -> Action {
        self.actions.into_iter().flatten().max().unwrap_or(Action::Allow)
    }

    /// Whether the rule asks about or denies one of `kinds`.
    pub fn restricts(&self, kinds: Kinds) -> bool {
        kinds.iter().any(|kind| self.action(kind) > Some(Action::Allow))
    }

    /// Whether the rule allows one of `kinds`.
    pub fn allows(&self, kinds: Kinds) -> bool {
        kinds.iter().any(|kind| self.action(kind) == Some(Action::Allow))
    }

    pub fn allowed_kinds(&self) -> impl Iterator<Item = Kind> {
        Kind::FILE_KINDS.into_iter().filter(|&kind| self.action(kind) == Some(Action::Allow))
    }

    pub fn applies_to(&self, party: Party) -> bool {
        self.by.is_none_or(|by| by == party)
    }

    pub fn is_protection(&self) -> bool {
        self.gate.domain == Domain::Protection
    }

    /// The literal starts of the rule's forms, as absolute paths.
    pub fn anchors(&self) -> impl Iterator<Item = &RealPath> {
        self.forms.iter().filter_map(|form| form.anchor.as_ref())
    }

    /// The gate that a grant must name to answer this rule.
    pub fn gate_key(&self) -> GateKey {
        self.gate.key(self.agent.as_deref(), self.by)
    }

    pub fn id(&self) -> RuleId {
        let patterns = if self.entry.is_empty() { [self.pattern.clone()].into() } else { self.entry.clone() };
        RuleId { gate: self.gate_key(), source: self.origin.source.clone(), patterns }
    }

    /// The form that matches `path` or, if the rule covers trees, the nearest directory above it.
    pub fn matching_form(&self, path: &RealPath, ignoring_case: bool) -> Option<&ResolvedForm> {
        let mut matcher = Matcher::new();
        for form in &self.forms {
            let spelled = if ignoring_case { &case::fold_form(form) } else { form };
            matcher.insert(spelled.start(), &spelled.rest, ignoring_case, form);
        }
        let mut live = matcher.start();
        let mut found = matcher.matches(&live).next().copied();
        for name in path.iter().skip(1) {
            live = matcher.step(&live, name.as_encoded_bytes()).unwrap_or(live);
            let here = matcher.matches(&live).next().copied();
            found = if self.reach == Reach::Tree { here.or(found) } else { here };
        }
        found
    }

    /// The pattern or, if it has braces, the one alternative that matches `path`.
    pub fn pattern_for(&self, path: &RealPath) -> &str {
        if self.forms.iter().all(|form| form.text.is_none()) {
            return &self.pattern;
        }
        let form = self.matching_form(path, false).or_else(|| self.matching_form(path, true));
        form.and_then(|form| form.text.as_deref()).unwrap_or(&self.pattern)
    }

    /// All patterns of the rule's entry, or none if the one that is cited for `path` is the only one.
    pub fn entry_patterns_to_show(&self, path: &RealPath) -> &[String] {
        if *self.entry == [self.pattern_for(path)] { &[] } else { &self.entry }
    }

    /// How the log and questions refer to this rule, for an access to `path`.
    pub fn cite(&self, path: &RealPath) -> Citation {
        Citation::new(self.pattern_for(path), &self.origin, self.role == RuleRole::Default)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({})", self.pattern, self.origin)
    }
}
