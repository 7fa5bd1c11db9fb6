//! The gates on connections. In each gate the last rule that matches wins. With no match, the gate's default does.

use std::sync::Arc;

use super::gate::Gate;
use super::rule::{Action, Rule, actions};
use super::verdict::Verdict;
use crate::access::{Connection, GateKey, HostPattern, Kinds, Zone};

/// The end of the reason that is given for a private address.
const NEEDS_EXACT_RULE: &str = "which only a rule or a grant without a wildcard covers";

struct HostGate {
    gate: Gate,
    default: Option<Arc<Rule>>,
    rules: Vec<(HostPattern, Arc<Rule>)>,
}

/// The shared gate on hosts, and one more for each layer that can only tighten.
#[derive(Default)]
pub struct HostGates(Vec<HostGate>);

impl HostGates {
    /// The rules of `gate`, which is added if it is new.
    fn gate(&mut self, gate: &Gate) -> &mut HostGate {
        let index = match self.0.iter().position(|known| known.gate == *gate) {
            Some(index) => index,
            None => {
                self.0.push(HostGate { gate: gate.clone(), default: None, rules: Vec::new() });
                self.0.len() - 1
            }
        };
        &mut self.0[index]
    }

    pub(super) fn add(&mut self, pattern: HostPattern, rule: Rule) {
        let gate = self.gate(&rule.gate);
        gate.rules.push((pattern, rule.into()));
    }

    pub(super) fn set_default(&mut self, rule: Rule) {
        let gate = self.gate(&rule.gate);
        gate.default = Some(rule.into());
    }

    /// The `[[host]]` rules for all agents, each with its pattern.
    pub fn entries(&self) -> impl Iterator<Item = (&HostPattern, &Rule)> {
        self.0.iter().flat_map(|gate| &gate.rules).map(|(pattern, rule)| (pattern, &**rule))
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.entries().map(|(_, rule)| rule)
    }

    pub fn defaults(&self) -> impl Iterator<Item = &Rule> {
        self.0.iter().filter_map(|gate| gate.default.as_deref())
    }

    /// Whether a rule could refuse an allowed name because of the address that it leads to.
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

    /// Adds what each gate says to `verdict`.
    pub(super) fn judge(&self, connection: &Connection, agent: Option<&str>, verdict: &mut Verdict) {
        for rule in self.0.iter().filter_map(|gate| gate.deciding_rule(connection, agent)) {
            verdict.add(rule.strictest(), &rule);
        }
    }
}

impl HostGate {
    fn deciding_rule(&self, connection: &Connection, agent: Option<&str>) -> Option<Arc<Rule>> {
        // A link-local address cannot even be asked about, unless a rule names it.
        let must_be_named = connection.zone == Zone::LinkLocal && self.gate.is_shared;
        for (pattern, rule) in self.rules.iter().rev() {
            if rule.agent.is_some() && rule.agent.as_deref() != agent {
                continue;
            }
            let matches = match rule.strictest() {
                Action::Allow => pattern.can_allow(connection),
                Action::Ask if must_be_named => pattern.can_allow(connection),
                Action::Ask | Action::Deny => pattern.matches(connection),
            };
            if matches {
                return Some(rule.clone());
            }
        }
        self.default_rule(connection)
    }

    /// The gate's default for `connection`. Whatever the policy says, the shared gate at least asks about a private
    /// address, and denies a link-local one.
    fn default_rule(&self, connection: &Connection) -> Option<Arc<Rule>> {
        let default = self.default.as_ref()?;
        if !self.gate.is_shared {
            return Some(default.clone());
        }
        let (at_least, reason) = match (connection.zone, connection.resolved) {
            (Zone::Public, _) => return Some(default.clone()),
            (Zone::Private, None) => {
                (Action::Ask, format!("It is this machine or its own network, {NEEDS_EXACT_RULE}."))
            }
            (Zone::Private, Some(address)) => {
                (Action::Ask, format!("The name leads to the private address {address}, {NEEDS_EXACT_RULE}."))
            }
            (Zone::LinkLocal, _) => {
                (Action::Deny, "It is a link-local address, which only a rule with that very address opens.".into())
            }
        };
        let actions = actions(Kinds::ALL, default.strictest().max(at_least));
        Some(Rule { actions, reason: Some(reason), ..Rule::clone(default) }.into())
    }
}
