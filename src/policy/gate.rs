//! Gates. A gate is a list of rules that gives a verdict of its own, and the strictest verdict of all gates wins.

use std::fmt;
use std::sync::Arc;

use crate::access::{GateKey, Party};

/// Where a gate applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Domain {
    Everywhere,
    /// Outside the workspace, except for reading infrastructure.
    External,
    /// Everywhere, except for reading the system's files.
    BeyondSystem,
    /// Everywhere, whatever the policy says. This is for the guard's own files.
    Protection,
}

/// The identity of a gate. Saved grants hold its name, which therefore never changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Gate {
    name: Arc<str>,
    pub domain: Domain,
    /// Whether every layer that may loosen adds its rules to this gate.
    pub is_shared: bool,
}

impl Gate {
    fn unshared(name: &str, domain: Domain) -> Self {
        Self { name: name.into(), domain, is_shared: false }
    }

    pub fn path() -> Self {
        Self { name: GateKey::PATH.into(), domain: Domain::Everywhere, is_shared: true }
    }

    pub fn external() -> Self {
        Self { name: GateKey::EXTERNAL.into(), domain: Domain::External, is_shared: true }
    }

    pub fn command() -> Self {
        Self { name: GateKey::COMMAND.into(), domain: Domain::Everywhere, is_shared: true }
    }

    pub fn tool() -> Self {
        Self { name: GateKey::TOOL.into(), domain: Domain::Everywhere, is_shared: true }
    }

    pub fn host() -> Self {
        Self { name: GateKey::HOST.into(), domain: Domain::Everywhere, is_shared: true }
    }

    /// The gate that asks about a shell's text that does not show what it runs.
    pub fn shell() -> Self {
        Self::unshared("shell", Domain::Everywhere)
    }

    pub fn protection() -> Self {
        Self::unshared("self-protection", Domain::Protection)
    }

    /// The gate that asks before the workspace's own policy is changed.
    pub fn workspace_policy() -> Self {
        Self::unshared("workspace-policy", Domain::Everywhere)
    }

    /// The gate that asks about what the history cannot keep.
    pub fn history() -> Self {
        Self::unshared("history", Domain::Everywhere)
    }

    /// The gate for one surface of a pi-permission-system config.
    pub fn pi(surface: &str) -> Self {
        Self::unshared(&format!("pi:{surface}"), Domain::BeyondSystem)
    }

    /// Whether the gate was made by [`Self::pi`], or derived from such a gate.
    pub fn is_from_pi_config(&self) -> bool {
        self.domain == Domain::BeyondSystem
    }

    /// The separate gate that takes this gate's place in a layer that can only tighten.
    pub fn for_layer(&self, layer: &str) -> Self {
        Self::unshared(&format!("{layer}:{self}"), self.domain)
    }

    /// The separate gate that carries a rule of this gate over to the target of a link that `pattern` matches.
    pub fn for_link_target(&self, pattern: &str) -> Self {
        Self::unshared(&format!("{self}:link:{pattern}"), self.domain)
    }

    /// What a grant must name to answer this gate. Rules for one agent, or for one party, need grants of their own.
    pub fn key(&self, agent: Option<&str>, by: Option<Party>) -> GateKey {
        let text = match (agent, by) {
            (None, None) => self.name.clone(),
            (Some(agent), None) => format!("{self}@{agent}").into(),
            (_, Some(party)) => format!("{self}@{}(by {})", agent.unwrap_or_default(), party.name()).into(),
        };
        GateKey::new(text, self.domain == Domain::External, self.is_shared)
    }
}

impl Default for Gate {
    fn default() -> Self {
        Self::path()
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_key_says_what_its_gate_did() {
        let gates = [
            Gate::path(),
            Gate::external(),
            Gate::command(),
            Gate::tool(),
            Gate::host(),
            Gate::pi("read"),
            Gate::workspace_policy(),
        ];
        for gate in
            gates.iter().flat_map(|gate| [gate.clone(), gate.for_layer("/a@b/p.toml"), gate.for_layer("careful")])
        {
            for key in [gate.key(None, None), gate.key(Some("reviewer"), None), gate.key(None, Some(Party::Children))] {
                let stored = GateKey::from(key.to_string());
                assert_eq!((stored.is_external, stored.is_shared), (key.is_external, key.is_shared), "{key}");
            }
        }
    }
}
