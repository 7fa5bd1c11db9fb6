//! Configs of `@gotgenes/pi-permission-system`, read as they are.

mod frontmatter;
mod gates;
mod permission;

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::builder::{Builder, Standing};
use super::protection;
use crate::access::Problem;
use crate::policy::calls::PiGate;
use crate::policy::origin::Origin;
use crate::policy::pi_files::PiFile;
use permission::{Permission, Text};

/// The gates in which a project's files have their say, if they can only tighten.
const PROJECT: Standing = Standing::Apart("project");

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
pub struct Config {
    file: File,
    permission: Permission,
    text: String,
    origin: Origin,
    warnings: Vec<String>,
    agent: Option<String>,
    is_trusted: bool,
}

impl Config {
    pub fn parse(text: &str, origin: Origin) -> Result<Self, Problem> {
        let file = serde_json::from_reader(json_comments::StripComments::new(text.as_bytes())).map_err(|error| {
            // A comment becomes spaces, line breaks included, so only the first line is certain.
            let origin = if text.contains("/*") { origin.clone() } else { origin.at(error.line()) };
            origin.fault(Problem::new(
                format!("this is not a pi-permission-system config: {error}"),
                "mend the JSON, or end the name in .toml",
            ))
        })?;
        Self::new(file, text, origin)
    }

    fn new(file: File, text: &str, origin: Origin) -> Result<Self, Problem> {
        let (mut warnings, empty) = (Vec::new(), Map::new());
        let map = file.permission.as_ref().unwrap_or(&empty);
        let permission = Permission::read(map, &Text { text, origin: &origin }, &mut warnings)?;
        Ok(Self { file, permission, text: text.into(), origin, warnings, agent: None, is_trusted: true })
    }

    fn of_companion(PiFile { path, text, agent, is_trusted }: &PiFile) -> Result<Self, Problem> {
        let origin = Origin::file(path);
        let config = match agent.as_ref().map(|_| frontmatter::permission_in(text)) {
            None => Self::parse(text, origin)?,
            Some(None) => Self::new(File::default(), text, origin)?,
            Some(Some(Value::Object(map))) => {
                Self::new(File { permission: Some(map), ..File::default() }, text, origin)?
            }
            Some(Some(_)) => {
                let advice = "write each tool on an indented line of its own, as in `bash: deny`";
                return Err(origin.fault(Problem::new("`permission` is not a block", advice)));
            }
        };
        Ok(Self { agent: agent.clone(), is_trusted: *is_trusted, ..config })
    }

    /// Takes in all that stands beside `permission`.
    fn add_settings(&self, builder: &mut Builder) -> Result<(), Problem> {
        let (file, text) = (&self.file, Text { text: &self.text, origin: &self.origin });
        for path in ["~/.pi/agent"].into_iter().chain(file.pi_infrastructure_read_paths.iter().map(String::as_str)) {
            let origin = text.at(&["piInfrastructureReadPaths", path]);
            let forms = gates::forms_of(builder, path, &origin)?;
            builder.add_infrastructure(path, origin, forms, false)?;
        }
        let settings = &mut builder.policy.settings;
        settings.yolo |= file.yolo_mode;
        let timeout = file.prompt_timeout_ms.as_u64().filter(|millis| (1..=u32::MAX.into()).contains(millis));
        settings.timeout = timeout.map_or(settings.timeout, Duration::from_millis);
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

/// The project's config, unless the user has passed it, and the agents' files.
pub struct Companions(Vec<Config>);

impl Companions {
    pub fn read(builder: &mut Builder) -> Result<Self, Problem> {
        let found = builder.policy.sources.pi_files.clone();
        let configs = found.files.iter().map(Config::of_companion).collect::<Result<Vec<_>, _>>()?;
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

    /// What `passed` and these come to for one agent. Under [`PROJECT`], the files that can only tighten count too.
    fn merged(&self, passed: &[&Config], agent: Option<&str>, standing: Standing) -> Permission {
        let counts = |config: &&Config| {
            (config.is_trusted || standing == PROJECT) && config.agent.as_deref().is_none_or(|name| Some(name) == agent)
        };
        let mut permission = Permission::default();
        passed
            .iter()
            .copied()
            .chain(self.0.iter().filter(counts))
            .for_each(|config| permission.merge(config.permission.clone()));
        permission
    }

    /// Adds the gates on files, and the settings, of configs that were passed one after the other.
    pub fn add_layer(&self, passed: &[Config], builder: &mut Builder) -> Result<(), Problem> {
        let (passed, agent): (Vec<&Config>, _) =
            (passed.iter().collect(), builder.policy.sources.options.agent.clone());
        let [trusted, all] = [Standing::Shared, PROJECT].map(|standing| {
            Permission(
                self.merged(&passed, agent.as_deref(), standing)
                    .0
                    .into_iter()
                    .filter(|one| one.is_of_files())
                    .collect(),
            )
        });
        gates::add_file_gates(builder, &trusted, &passed[0].origin, Standing::Shared)?;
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
    pub fn add_call_gates(&self, passed: &[&Config], builder: &mut Builder) {
        let Some(first) = passed.first() else { return };
        let with_rules = || self.0.iter().filter(|config| config.file.permission.is_some());
        let project = with_rules().any(|config| !config.is_trusted).then_some(PROJECT);
        for standing in [Standing::Shared].into_iter().chain(project) {
            let table = |agent| gates::table_of(&self.merged(passed, agent, standing), &first.origin, standing);
            let names = with_rules().filter_map(|config| config.agent.as_deref());
            let of_agents = names.map(|name| (name.into(), table(Some(name)))).collect();
            builder.policy.calls.pi.push(PiGate { general: table(None), of_agents });
        }
    }
}
