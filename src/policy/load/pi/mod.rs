//! Loads the configs of `@gotgenes/pi-permission-system` as they are.

pub mod frontmatter;
mod gates;
mod permission;

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::builder::{Builder, LayerMode};
use super::protection;
use crate::access::Problem;
use crate::policy::calls::PiGate;
use crate::policy::origin::Origin;
use crate::policy::pi_files::PiFile;
use permission::{ConfigText, Surfaces};

/// The mode of a project's files, unless the user has passed the project's config.
const PROJECT: LayerMode = LayerMode::TightenOnly("project");

/// The keys of a config that pathward reads.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct File {
    permission: Option<Map<String, Value>>,
    pi_infrastructure_read_paths: Vec<String>,
    yolo_mode: bool,
    shell_tools: Value,
    prompt_timeout_ms: Value,
    authorizer_chain: Value,
}

/// A config, or the frontmatter of an agent.
pub struct PiConfig {
    file: File,
    permission: Surfaces,
    text: String,
    origin: Origin,
    warnings: Vec<String>,
    /// The agent whose frontmatter this is.
    agent: Option<String>,
    /// Whether the config may loosen.
    is_trusted: bool,
}

impl PiConfig {
    pub fn parse(text: &str, origin: Origin) -> Result<Self, Problem> {
        let file = serde_json::from_reader(json_comments::StripComments::new(text.as_bytes())).map_err(|error| {
            // The line breaks in a block comment become spaces, which makes the parser's line numbers wrong.
            let origin = if text.contains("/*") { origin.clone() } else { origin.at(error.line()) };
            origin.fault(Problem::new(
                format!("this is not a pi-permission-system config: {error}"),
                "mend the JSON, or end the name in .toml",
            ))
        })?;
        Self::new(file, text, origin)
    }

    fn new(file: File, text: &str, origin: Origin) -> Result<Self, Problem> {
        let mut warnings = Vec::new();
        let empty = Map::new();
        let map = file.permission.as_ref().unwrap_or(&empty);
        let permission = Surfaces::read(map, &ConfigText { text, origin: &origin }, &mut warnings)?;
        Ok(Self { file, permission, text: text.into(), origin, warnings, agent: None, is_trusted: true })
    }

    /// Parses the project's config or an agent's file.
    fn of_related_file(related: &PiFile) -> Result<Self, Problem> {
        let origin = Origin::file(&related.path);
        let config = if related.agent.is_some() {
            Self::parse_frontmatter(&related.text, origin)?
        } else {
            Self::parse(&related.text, origin)?
        };
        Ok(Self { agent: related.agent.clone(), is_trusted: related.is_trusted, ..config })
    }

    fn parse_frontmatter(text: &str, origin: Origin) -> Result<Self, Problem> {
        let permission = match frontmatter::permission_in(text) {
            None => None,
            Some(Value::Object(map)) => Some(map),
            Some(_) => {
                let advice = "write each tool on an indented line of its own, as in `bash: deny`";
                return Err(origin.fault(Problem::new("`permission` is not a block", advice)));
            }
        };
        Self::new(File { permission, ..File::default() }, text, origin)
    }

    /// Applies the keys other than `permission`.
    fn add_settings(&self, builder: &mut Builder) -> Result<(), Problem> {
        let file = &self.file;
        let text = ConfigText { text: &self.text, origin: &self.origin };
        for path in ["~/.pi/agent"].into_iter().chain(file.pi_infrastructure_read_paths.iter().map(String::as_str)) {
            let origin = text.at(&["piInfrastructureReadPaths", path]);
            let forms = gates::forms_of(builder, path, &origin)?;
            builder.add_infrastructure(path, origin, forms, false)?;
        }
        let settings = &mut builder.policy.settings;
        settings.yolo |= file.yolo_mode;
        if let Some(millis) = file.prompt_timeout_ms.as_u64()
            && (1..=u32::MAX.into()).contains(&millis)
        {
            settings.timeout = Duration::from_millis(millis);
        }
        for (tool, details) in file.shell_tools.as_object().into_iter().flatten() {
            let key = details["commandArgument"].as_str().unwrap_or("command");
            builder.policy.calls.shell_tools.insert(tool.clone(), key.into());
        }
        if file.authorizer_chain.as_array().is_some_and(|chain| !chain.is_empty()) {
            builder.warn(&self.origin, "`authorizerChain` has no effect; a program can answer through --ask-command");
        }
        Ok(())
    }
}

/// The configs that apply along with those that the user has passed: the project's, and the agents' files.
pub struct RelatedConfigs(Vec<PiConfig>);

impl RelatedConfigs {
    /// Parses the related configs. It also adds their warnings, and the rules that ask before an agent's file that may
    /// loosen is changed.
    pub fn load(builder: &mut Builder) -> Result<Self, Problem> {
        let found = builder.policy.sources.pi_files.clone();
        let configs = found.files.iter().map(PiConfig::of_related_file).collect::<Result<Vec<_>, _>>()?;
        for directory in &found.trusted_directories {
            let reason = "These files give pi's agents their permissions.";
            let rule = protection::asking_before_changes(builder.policy.workspace(), directory, "agents", reason);
            builder.policy.engine.add(rule);
        }
        for config in &configs {
            builder.policy.warnings.extend(config.warnings.iter().cloned());
            if !config.is_trusted && config.agent.is_none() {
                builder.warn(&config.origin, "the file can only tighten until you pass it with --policy too");
            }
        }
        Ok(Self(configs))
    }

    /// Merges `passed` and then the related configs, for one agent. The files that can only tighten count only under
    /// [`PROJECT`].
    fn merged(&self, passed: &[&PiConfig], agent: Option<&str>, mode: LayerMode) -> Surfaces {
        let counts = |config: &&PiConfig| {
            (config.is_trusted || mode == PROJECT) && config.agent.as_deref().is_none_or(|name| Some(name) == agent)
        };
        let mut permission = Surfaces::default();
        for config in passed.iter().copied().chain(self.0.iter().filter(counts)) {
            permission.merge(config.permission.clone());
        }
        permission
    }

    /// As [`Self::merged`], with only the surfaces that bear on files.
    fn merged_for_files(&self, passed: &[&PiConfig], agent: Option<&str>, mode: LayerMode) -> Surfaces {
        let mut permission = self.merged(passed, agent, mode);
        permission.0.retain(|surface| surface.affects_file_gates());
        permission
    }

    /// Adds the gates on files, and the settings, of configs that were passed one after the other.
    pub fn add_layer(&self, passed: &[PiConfig], builder: &mut Builder) -> Result<(), Problem> {
        let passed: Vec<&PiConfig> = passed.iter().collect();
        let agent = builder.policy.sources.options.agent.as_deref();
        let trusted = self.merged_for_files(&passed, agent, LayerMode::Shared);
        let all = self.merged_for_files(&passed, agent, PROJECT);
        gates::add_file_gates(builder, &trusted, &passed[0].origin, LayerMode::Shared)?;
        if all != trusted {
            gates::add_file_gates(builder, &all, &passed[0].origin, PROJECT)?;
        }
        if passed.iter().all(|config| config.file.permission.is_none()) {
            builder.warn(&passed[0].origin, "there is no `permission` key, so everything asks");
        }
        for config in passed {
            builder.policy.warnings.extend(config.warnings.iter().cloned());
            config.add_settings(builder)?;
        }
        Ok(())
    }

    /// Adds the gates on tool calls, of all the configs that were passed.
    pub fn add_call_gates(&self, passed: &[&PiConfig], builder: &mut Builder) {
        let Some(first) = passed.first() else { return };
        let with_rules = || self.0.iter().filter(|config| config.file.permission.is_some());
        let mut modes = vec![LayerMode::Shared];
        if with_rules().any(|config| !config.is_trusted) {
            modes.push(PROJECT);
        }
        for mode in modes {
            let table = |agent| gates::table_of(&self.merged(passed, agent, mode), &first.origin, mode);
            let names = with_rules().filter_map(|config| config.agent.as_deref());
            let of_agents = names.map(|name| (name.into(), table(Some(name)))).collect();
            builder.policy.calls.pi.push(PiGate { general: table(None), of_agents });
        }
    }
}
