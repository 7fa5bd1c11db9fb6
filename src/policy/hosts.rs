//! The gates on connections. In each the last rule that matches wins, and else its default.

use std::sync::Arc;

use super::gate::Gate;
use super::rule::{Action, Rule, actions};
use super::verdict::Verdict;
use crate::access::{Connection, GateKey, HostPattern, Kinds, Zone};

const NAMED_EXACTLY: &str = "which only a rule or a grant without a wildcard covers";

struct HostGate {
    gate: Gate,
    default: Option<Arc<Rule>>,
    rules: Vec<(HostPattern, Arc<Rule>)>,
}

#[derive(Default)]
pub struct Hosts(Vec<HostGate>);

impl Hosts {
    fn gate(&mut self, gate: &Gate) -> &mut HostGate {
        let at = self.0.iter().position(|known| known.gate == *gate).unwrap_or_else(|| {
            self.0.push(HostGate { gate: gate.clone(), default: None, rules: Vec::new() });
            self.0.len() - 1
        });
        &mut self.0[at]
    }

    pub(super) fn add(&mut self, pattern: HostPattern, rule: Rule) {
        self.gate(&rule.gate.clone()).rules.push((pattern, rule.into()));
    }

    pub(super) fn set_default(&mut self, rule: Rule) {
        let gate = self.gate(&rule.gate);
        gate.default = Some(rule.into());
    }

    /// The `[[host]]` rules, for all agents.
    pub fn entries(&self) -> impl Iterator<Item = (&HostPattern, &Rule)> {
        self.0.iter().flat_map(|gate| &gate.rules).map(|(pattern, rule)| (pattern, &**rule))
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.entries().map(|(_, rule)| rule)
    }

    pub fn defaults(&self) -> impl Iterator<Item = &Rule> {
        self.0.iter().filter_map(|gate| gate.default.as_deref())
    }

    /// Whether a rule could turn an allowed name down for its address.
    pub fn restricts_addresses(&self) -> bool {
        self.entries().any(|(pattern, rule)| pattern.is_of_addresses() && rule.strictest() != Action::Allow)
    }

    /// The strictest that a default says.
    pub fn default_action(&self) -> Action {
        self.defaults().map(Rule::strictest).max().unwrap_or(Action::Allow)
    }

    /// The gates that may ask.
    pub fn gate_keys(&self) -> impl Iterator<Item = GateKey> {
        self.rules().chain(self.defaults()).filter(|rule| rule.strictest() == Action::Ask).map(Rule::gate_key)
    }

    /// Takes what each gate says into `verdict`.
    pub(super) fn judge(&self, connection: &Connection, agent: Option<&str>, verdict: &mut Verdict) {
        for rule in self.0.iter().filter_map(|gate| gate.deciding(connection, agent)) {
            verdict.add(rule.strictest(), &rule);
        }
    }
}

impl HostGate {
    fn deciding(&self, connection: &Connection, agent: Option<&str>) -> Option<Arc<Rule>> {
        let holds = |(_, rule): &&(HostPattern, Arc<Rule>)| rule.agent.is_none() || rule.agent.as_deref() == agent;
        // A link-local address cannot even be asked about, unless a rule names it.
        let is_closed = connection.zone == Zone::LinkLocal && self.gate.is_shared;
        let decides = |(pattern, rule): &&(HostPattern, Arc<Rule>)| match rule.strictest() {
            Action::Allow => pattern.can_allow(connection),
            Action::Ask if is_closed => pattern.can_allow(connection),
            Action::Ask | Action::Deny => pattern.matches(connection),
        };
        if let Some((_, rule)) = self.rules.iter().filter(holds).rfind(decides) {
            return Some(rule.clone());
        }
        let default = self.default.as_ref()?;
        let (fewest, reason) = match (connection.zone, connection.resolved) {
            _ if !self.gate.is_shared => return Some(default.clone()),
            (Zone::Public, _) => return Some(default.clone()),
            (Zone::Private, None) => (Action::Ask, format!("It is this machine or its own network, {NAMED_EXACTLY}.")),
            (Zone::Private, Some(address)) => {
                (Action::Ask, format!("The name leads to the private address {address}, {NAMED_EXACTLY}."))
            }
            (Zone::LinkLocal, _) => {
                (Action::Deny, "It is a link-local address, which only a rule with that very address opens.".into())
            }
        };
        let actions = actions(Kinds::ALL, default.strictest().max(fewest));
        Some(Rule { actions, reason: Some(reason), ..Rule::clone(default) }.into())
    }
}
