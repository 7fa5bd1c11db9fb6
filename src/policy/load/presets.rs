//! The policies that are built into the binary.

use super::document::Parsed;
use crate::access::Problem;
use crate::policy::origin::Origin;

pub struct Preset {
    pub name: &'static str,
    pub text: &'static str,
    /// It loads by itself when the guarded command has its name.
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
        ALL.iter().find(|preset| preset.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names: Vec<&str> = ALL.iter().map(|preset| preset.name).collect();
            let message = Problem::plain(format_args!("there is no preset `{name}`, only {}", names.join(", ")))
                .suggesting(name, names);
            origin.fault(message)
        })
    }

    pub(super) fn parse(&self) -> Result<Parsed, Problem> {
        Parsed::new(self.text, Origin::preset(self.name))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_preset_parses() {
        super::ALL.iter().for_each(|preset| assert!(preset.parse().is_ok(), "{}", preset.name));
    }
}
