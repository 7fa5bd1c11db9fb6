//! The rules of `[[command]]` and `[[tool]]`. In each gate the last match wins, and what no rule matches is allowed.

use std::sync::Arc;

use wildmatch::WildMatch;

use crate::access::call::ToolCall;
use crate::command::CommandPattern;
use crate::policy::gate::Gate;
use crate::policy::rule::{Action, Rule};

/// The two names under which the rules for one agent can apply to a call.
#[derive(Clone, Copy)]
pub struct AgentNames<'a> {
    /// The name that was given with `--agent`.
    pub from_option: Option<&'a str>,
    /// The name that the hook reports.
    pub from_hook: Option<&'a str>,
}

impl<'a> AgentNames<'a> {
    pub fn iter(self) -> impl Iterator<Item = &'a str> {
        self.from_option.into_iter().chain(self.from_hook)
    }

    /// Whether `rule` is for all agents, or for one of these.
    fn are_subject_to(self, rule: &Rule) -> bool {
        rule.agent.as_deref().is_none_or(|wanted| self.iter().any(|name| name == wanted))
    }
}

/// A rule with its compiled pattern.
type CompiledRule<P> = (P, Arc<Rule>);

/// The rules on commands or on tools, gate by gate. `P` is the type of their compiled patterns.
pub struct CallRules<P>(Vec<(Gate, Vec<CompiledRule<P>>)>);

impl<P> Default for CallRules<P> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<P> CallRules<P> {
    pub fn add(&mut self, pattern: P, rule: Rule) {
        match self.0.iter_mut().find(|(gate, _)| *gate == rule.gate) {
            Some((_, entries)) => entries.push((pattern, Arc::new(rule))),
            None => self.0.push((rule.gate.clone(), vec![(pattern, Arc::new(rule))])),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &CompiledRule<P>> {
        self.0.iter().flat_map(|(_, entries)| entries)
    }

    /// For each gate, the rules that apply to `agents`, the last one first.
    fn by_gate<'a>(
        &'a self,
        agents: AgentNames<'a>,
    ) -> impl Iterator<Item = impl Iterator<Item = &'a CompiledRule<P>>> {
        self.0.iter().map(move |(_, entries)| entries.iter().rev().filter(move |(_, rule)| agents.are_subject_to(rule)))
    }

    /// The rule that decides in each gate in which one matches.
    pub fn deciding_rules(&self, agents: AgentNames, matches: impl Fn(&P) -> bool) -> Vec<Arc<Rule>> {
        let found = self.by_gate(agents).filter_map(|mut entries| entries.find(|(pattern, _)| matches(pattern)));
        found.map(|(_, rule)| rule.clone()).collect()
    }
}

impl CallRules<WildMatch> {
    /// The deciding rules for a tool, which may be matched by its own name, its common name or its label.
    pub fn deciding_rules_for_tool(&self, tool: &ToolCall, agents: AgentNames) -> Vec<Arc<Rule>> {
        let names = [&tool.name, &tool.common_name, &tool.label()];
        self.deciding_rules(agents, |pattern| names.iter().any(|name| pattern.matches(name)))
    }
}

impl CallRules<CommandPattern> {
    /// The deciding rules for `program` when its arguments cannot be read. A gate in which the arguments could make a
    /// difference asks.
    pub fn deciding_rules_without_arguments(&self, program: &str, agents: AgentNames) -> Vec<Arc<Rule>> {
        let mut deciding = Vec::new();
        for last_first in self.by_gate(agents) {
            // The rules that may decide are those back to the last one that matches whatever the arguments are.
            let mut possible = Vec::new();
            let mut one_surely_matches = false;
            for (pattern, rule) in last_first.filter(|(pattern, _)| pattern.may_match(program)) {
                possible.push(rule);
                if pattern.takes_any_arguments() {
                    one_surely_matches = true;
                    break;
                }
            }
            let Some(strictest_rule) = possible.iter().max_by_key(|rule| rule.strictest()) else { continue };
            let action = strictest_rule.strictest();
            let is_certain = one_surely_matches && possible.iter().all(|rule| rule.strictest() == action);
            if is_certain || action == Action::Allow {
                deciding.push(Arc::clone(strictest_rule));
            } else {
                deciding.push(strictest_rule.for_unreadable_arguments().into());
            }
        }
        deciding
    }
}
