//! What all gates together say of one access.

use std::sync::Arc;

use super::rule::{Action, Rule};
use crate::access::Location;

/// What the policy says of one kind of access to one path.
#[must_use]
#[derive(Clone, Debug)]
pub struct Verdict {
    pub action: Action,
    pub location: Location,
    /// The deciding rule, or `None` if no rule applies.
    pub rule: Option<Arc<Rule>>,
    /// Each rule that asks: one for each gate, and more under subagents. All of them need an answer.
    pub asking: Vec<Arc<Rule>>,
}

impl Verdict {
    pub fn allow(location: Location) -> Self {
        Self { action: Action::Allow, location, rule: None, asking: Vec::new() }
    }

    /// Adds what one more gate says. The strictest action wins. Among equals the first rule stays the deciding one,
    /// unless the later one hides.
    pub fn add(&mut self, action: Action, rule: &Arc<Rule>) {
        if action == Action::Ask && !self.asking.iter().any(|known| known.id() == rule.id()) {
            self.asking.push(rule.clone());
        }
        if action > self.action || self.rule.is_none() || rule.hide {
            self.action = action;
            self.rule = Some(rule.clone());
        }
    }

    /// Removes some of the rules that ask. If the verdict was to ask and none is left, it allows.
    pub fn drop_asking(&mut self, is_dropped: impl Fn(&Rule) -> bool) {
        self.asking.retain(|rule| !is_dropped(rule));
        if self.action == Action::Ask {
            self.rule = self.asking.first().cloned();
            self.action = if self.asking.is_empty() { Action::Allow } else { Action::Ask };
        }
    }

    /// Whether the verdict is to ask, and one of the asking rules may let a change pass after inspecting it.
    pub fn is_inspected(&self) -> bool {
        self.action == Action::Ask && self.asking.iter().any(|rule| rule.inspection.is_some())
    }

    /// Whether the deciding rule is one of the guard's self-protection.
    pub fn is_protection(&self) -> bool {
        self.rule.as_ref().is_some_and(|rule| rule.is_protection())
    }

    pub fn is_hidden(&self) -> bool {
        self.rule.as_ref().is_some_and(|rule| rule.hide)
    }

    /// Whether a file would be less guarded under `other` than it is under this verdict.
    pub fn is_loosened_by(&self, other: &Self) -> bool {
        let still_asks = |rule: &Arc<Rule>| other.asking.iter().any(|theirs| theirs.gate == rule.gate);
        other.action < self.action
            || (self.is_protection() && !other.is_protection())
            || (other.action == Action::Ask && !self.asking.iter().all(still_asks))
    }
}
