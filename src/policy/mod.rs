//! The policy: its patterns, gates, file formats and layers. It takes an access and gives a verdict.

mod agent_criteria;
mod calls;
mod compiled;
mod discover;
pub mod edit;
mod engine;
mod gate;
mod hosts;
mod inspection;
mod lane;
pub mod lint;
pub mod load;
mod origin;
pub mod pattern;
mod pi_files;
mod rule;
mod sources;
#[cfg(test)]
mod tests;
mod verdict;

pub use agent_criteria::agent_criteria;
pub use calls::CallGates;
pub use compiled::{HistorySettings, Network, Policy, SandboxSettings, Settings};
pub use discover::program_paths;
pub use engine::{Engine, Region};
pub use gate::{Domain, Gate};
pub use inspection::Inspection;
pub use lane::Lane;
pub use load::{check_lanes, load, load_trusting, read_policy};
pub use origin::Origin;
pub use pi_files::pi_configs;
pub use rule::{Action, Reach, Rule, RuleId, RuleRole, actions};
pub use sources::{PolicyOptions, PolicySources};
pub use verdict::Verdict;
