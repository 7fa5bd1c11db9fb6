//! Patterns, gates, file formats and layers: an access in, a verdict out.

mod anchors;
mod builder;
mod case;
mod discover;
pub mod document;
pub mod edit;
mod engine;
mod error;
mod flags;
mod glob;
mod lanes;
mod layers;
pub mod lint;
mod matcher;
pub mod pattern;
mod pi;
pub mod presets;
mod protection;
mod rule;
#[cfg(test)]
mod tests;
mod text;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use discover::program_paths;
pub use engine::{Engine, Region};
pub use error::PolicyError;
pub use flags::Options;
pub use lanes::Lane;
pub use layers::Sources;
pub use rule::{Action, Domain, Gate, Reach, Rule, Verdict};
pub use text::read_policy;

use crate::access::{Boundary, Kind};

/// What a policy says apart from its rules.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub timeout: Duration,
    pub keep_days: u32,
    pub yolo: bool,
    pub sandbox: SandboxSettings,
}

/// The settings that are fixed when a sandbox starts.
#[derive(Clone, Debug, PartialEq)]
pub struct SandboxSettings {
    pub lanes: Vec<Lane>,
    pub sockets: Vec<Boundary>,
    pub unset_env: Vec<String>,
    pub private_tmp: bool,
    pub network: bool,
}

/// All layers, loaded and compiled.
pub struct Policy {
    pub engine: Engine,
    pub settings: Settings,
    /// What the user should hear about this policy, once.
    pub warnings: Vec<String>,
    /// The presets that are in force.
    pub presets: Vec<&'static str>,
    /// The patterns that can be read outside the workspace as infrastructure.
    pub infrastructure: Vec<Rule>,
    sources: Sources,
    /// The paths that a symlink must not lead, because that would widen a later session.
    openings: OnceLock<Vec<PathBuf>>,
    typed_openings: Vec<PathBuf>,
    /// The rules that seemed, when they were added, to allow in the wrong gate.
    in_vain: Vec<Rule>,
}

impl Policy {
    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    pub fn workspace(&self) -> &Boundary {
        &self.sources.workspace
    }

    /// The verdict on one access. Enforcement and `check` both come down to this.
    pub fn judge(&self, kind: Kind, path: &Boundary, is_dir: bool) -> Verdict {
        self.engine.verdict(&self.engine.position(path, is_dir), kind)
    }

    /// The rule that forbids a symlink at `path`, if the link would redirect an allowing rule or a lane.
    pub fn forbids_link_at(&self, path: &Boundary) -> Option<Arc<Rule>> {
        self.openings().any(|opening| self.is_beneath(opening, path)).then(|| Arc::new(protection::link_rule(path)))
    }

    fn opening_beneath(&self, directory: &Boundary) -> Option<&PathBuf> {
        self.openings().find(|opening| self.is_beneath(opening, directory) && !self.is_beneath(directory, opening))
    }

    fn is_beneath(&self, path: &Path, top: &Path) -> bool {
        let fold = |path: &Path| case::fold_path(&Boundary::from_entries(path.into()));
        path.starts_with(top) || (self.engine.ignores_case() && fold(path).starts_with(fold(top)))
    }

    /// A later session may run another agent, so the presets that are not in force count too.
    fn openings(&self) -> impl Iterator<Item = &PathBuf> {
        self.typed_openings.iter().chain(self.openings.get_or_init(|| self.sources.openings_of_presets()))
    }
}
