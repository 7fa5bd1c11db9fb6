//! The rules of `[[command]]` and `[[tool]]`. In each gate the last match wins, and no match allows.

use std::sync::Arc;

use wildmatch::WildMatch;

use crate::access::call::ToolCall;
use crate::command::Pattern;
use crate::policy::gate::Gate;
use crate::policy::rule::{Action, Rule};

type Entry<P> = (P, Arc<Rule>);

/// The rules of one sort, gate by gate, each with its compiled pattern.
pub struct Rules<P>(Vec<(Gate, Vec<Entry<P>>)>);

impl<P> Default for Rules<P> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<P> Rules<P> {
    pub fn add(&mut self, pattern: P, rule: Rule) {
        match self.0.iter_mut().find(|(gate, _)| *gate == rule.gate) {
            Some((_, entries)) => entries.push((pattern, Arc::new(rule))),
            None => self.0.push((rule.gate.clone(), vec![(pattern, Arc::new(rule))])),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Entry<P>> {
        self.0.iter().flat_map(|(_, entries)| entries)
    }

    /// The entries of each gate that hold for `agents`, the last one first.
    fn by_gate<'a>(&'a self, agents: [Option<&'a str>; 2]) -> impl Iterator<Item = impl Iterator<Item = &'a Entry<P>>> {
        let holds = move |(_, rule): &&Entry<P>| rule.agent.is_none() || agents.contains(&rule.agent.as_deref());
        self.0.iter().map(move |(_, entries)| entries.iter().rev().filter(holds))
    }

    /// The rule that decides in each gate in which one matches.
    pub fn deciding(&self, agents: [Option<&str>; 2], matches: impl Fn(&P) -> bool) -> Vec<Arc<Rule>> {
        let found = self.by_gate(agents).filter_map(|mut entries| entries.find(|(pattern, _)| matches(pattern)));
        found.map(|(_, rule)| rule.clone()).collect()
    }
}

impl Rules<WildMatch> {
    pub fn deciding_on_tool(&self, tool: &ToolCall, agents: [Option<&str>; 2]) -> Vec<Arc<Rule>> {
        let names = [&tool.name, &tool.common_name, &tool.label()];
        self.deciding(agents, |pattern| names.iter().any(|name| pattern.matches(name)))
    }
}

impl Rules<Pattern> {
    /// A gate in which the arguments could make a difference asks.
    pub fn deciding_on_unreadable(&self, program: &str, agents: [Option<&str>; 2]) -> Vec<Arc<Rule>> {
        let mut speakers = Vec::new();
        for entries in self.by_gate(agents) {
            let (mut possible, mut is_covered) = (Vec::new(), false);
            for (pattern, rule) in entries.filter(|(pattern, _)| pattern.may_match(program)) {
                possible.push(rule);
                is_covered = pattern.takes_any_arguments();
                if is_covered {
                    break;
                }
            }
            let Some(strictest) = possible.iter().max_by_key(|rule| rule.strictest()) else { continue };
            let all_agree = is_covered && possible.iter().all(|rule| rule.strictest() == strictest.strictest());
            if all_agree || strictest.strictest() == Action::Allow {
                speakers.push(Arc::clone(strictest));
            } else {
                speakers.push(strictest.for_unreadable().into());
            }
        }
        speakers
    }
}
