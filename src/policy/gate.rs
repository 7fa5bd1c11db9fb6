//! Gates: the lists of rules that each have their own say.

use std::sync::Arc;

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

    pub fn protection() -> Self {
        Self::new("self-protection", Domain::Protection)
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
