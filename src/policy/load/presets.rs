//! The policies that are built into the binary.

use super::parsed::ParsedDocument;
use crate::access::Problem;
use crate::policy::origin::Origin;

/// One of the files in `policies/`.
pub struct Preset {
    pub name: &'static str,
    pub text: &'static str,
    /// Whether the preset is for an agent, and so loads by itself when the guarded command has its name.
    pub is_agent: bool,
}

macro_rules! preset {
    ($name:literal, $is_agent:literal) => {
        Preset { name: $name, text: include_str!(concat!("../../../policies/", $name, ".toml")), is_agent: $is_agent }
    };
}

pub static ALL: &[Preset] = &[
    preset!("system", false),
    preset!("default", false),
    preset!("claude", true),
    preset!("codex", true),
    preset!("gemini", true),
    preset!("opencode", true),
    preset!("pi", true),
    preset!("aider", true),
    preset!("readonly", false),
    preset!("careful", false),
    preset!("strict", false),
    preset!("toolchains/c", false),
    preset!("toolchains/conda", false),
    preset!("toolchains/dotnet", false),
    preset!("toolchains/editors", false),
    preset!("toolchains/go", false),
    preset!("toolchains/java", false),
    preset!("toolchains/javascript", false),
    preset!("toolchains/python", false),
    preset!("toolchains/ruby", false),
    preset!("toolchains/rust", false),
];

impl Preset {
    /// Finds the preset that was asked for at `origin`.
    pub fn named(name: &str, origin: &Origin) -> Result<&'static Self, Problem> {
        if let Some(preset) = ALL.iter().find(|preset| preset.name.eq_ignore_ascii_case(name)) {
            return Ok(preset);
        }
        let names: Vec<&str> = ALL.iter().map(|preset| preset.name).collect();
        let problem = Problem::plain(format_args!("there is no preset `{name}`, only {}", names.join(", ")));
        Err(origin.fault(problem.suggesting(name, names)))
    }

    pub(super) fn parse(&self) -> Result<ParsedDocument, Problem> {
        ParsedDocument::new(self.text, Origin::preset(self.name))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_preset_parses() {
        for preset in super::ALL {
            assert!(preset.parse().is_ok(), "{}", preset.name);
        }
    }
}
