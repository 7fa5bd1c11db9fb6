//! The tables of the TOML format. The published JSON Schema is generated from these types, so their doc comments are
//! read by users.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::values::{ByKind, Fallback, Texts, Word};
use crate::access::{Kind, Party, Problem};
use crate::policy::Network;
use crate::policy::inspection::Inspection;
use crate::policy::rule::{Action, Actions};

/// A pathward policy.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "pathward policy")]
pub struct Document {
    /// The version of this format.
    #[schemars(with = "Option<u32>", range(min = 1, max = 1))]
    pub version: Option<Spanned<u32>>,
    /// Built-in policies to load as well, such as `claude` or `strict`.
    pub presets: Texts,
    /// Give this file gates of its own, so that it can only tighten the other layers.
    pub tighten_only: bool,
    /// Paths that can be read, listed and run without passing the external gate.
    pub infrastructure: Texts,
    /// Directories whose programs count as the agent itself, like those of its installation.
    pub agent_programs: Texts,
    /// What happens where no rule matches.
    pub default: Defaults,
    /// Rules that apply everywhere. The last one that matches and names the kind wins.
    #[schemars(with = "Vec<RuleEntry>")]
    pub path: Vec<Spanned<RuleEntry>>,
    /// Rules that apply outside the workspace.
    #[schemars(with = "Vec<RuleEntry>")]
    pub external: Vec<Spanned<RuleEntry>>,
    /// Rules on command lines, whichever program starts them. The last one that matches wins.
    #[schemars(with = "Vec<CommandEntry>")]
    pub command: Vec<Spanned<CommandEntry>>,
    /// Rules on the agent's tools, MCP calls and skills. The last one that matches wins.
    #[schemars(with = "Vec<ToolEntry>")]
    pub tool: Vec<Spanned<ToolEntry>>,
    /// Rules on connections, where the network is guarded. The last one that matches wins.
    #[schemars(with = "Vec<HostEntry>")]
    pub host: Vec<Spanned<HostEntry>>,
    pub prompt: Prompt,
    pub sandbox: Sandbox,
    pub log: Log,
    pub history: History,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Defaults {
    /// The verdict outside the workspace: one for all kinds, or a table of kinds.
    #[schemars(with = "Option<Fallback>")]
    pub external: Option<Spanned<Fallback>>,
    /// The verdict on a host, where the network is guarded.
    #[schemars(with = "Option<Word>")]
    pub host: Option<Spanned<Word>>,
}

/// A rule on paths.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RuleEntry {
    /// Patterns, as in .gitignore. What matches a directory covers all beneath it.
    #[serde(rename = "match")]
    pub patterns: Texts,
    /// The verdict for each kind that the rule does not name.
    all: Option<Word>,
    /// Opening for reading; also `list` and `exec` unless they are named.
    read: Option<Word>,
    /// Reading the names in a directory.
    list: Option<Word>,
    /// Running a program.
    exec: Option<Word>,
    /// Creating and changing; also `delete` unless it is named.
    write: Option<Word>,
    /// Removing, and moving away.
    delete: Option<Word>,
    /// Make the paths seem not to exist.
    #[serde(default)]
    pub hide: bool,
    /// Cover only a file of that name, or only the directory itself and nothing in it.
    pub only: Option<Only>,
    /// With `write = "ask"`, let harmless changes pass and show a diff of the others. With `read = "ask"`, the value
    /// `credentials` lets a file be read while it holds no credential.
    inspect: Option<Inspect>,
    /// With `inspect = "json"` or `"toml"`: the keys whose changes ask, such as `projects.*.mcpServers`.
    keys: Option<Texts>,
    /// Apply only under `--agent` with one of these names.
    pub agent: Option<Texts>,
    /// Apply only to the agent itself, or only to all other processes.
    pub by: Option<Party>,
    /// Why the rule exists. It is shown in questions, in the log and to the agent.
    pub reason: Option<String>,
}

impl RuleEntry {
    pub fn actions(&self) -> Actions {
        let Self { all, read, list, exec, write, delete, .. } = *self;
        ByKind { all, read, list, exec, write, delete }.actions()
    }

    /// How the rule inspects changes, if it does. Fails if `inspect` and `keys` do not fit the rest of the entry.
    pub fn inspection(&self) -> Result<Option<Inspection>, Problem> {
        let keys: Arc<[String]> = self.keys.iter().flat_map(Texts::strings).map(|key| key.trim().into()).collect();
        let takes_keys = matches!(self.inspect, Some(Inspect::Json | Inspect::Toml));
        let asks = |kind: Kind| self.actions()[kind as usize] == Some(Action::Ask);
        if self.is_only_for_credentials() && !asks(Kind::Read) {
            return Err(Problem::new("this `inspect` is for a rule that asks about reading", r#"add `read = "ask"`"#));
        }
        if self.inspects_changes() && !asks(Kind::Write) {
            return Err(Problem::new("`inspect` is for a rule that asks about writing", r#"add `write = "ask"`"#));
        }
        if takes_keys && (keys.is_empty() || keys.iter().any(|key| key.split('.').any(str::is_empty))) {
            return Err(Problem::new(
                "no key, or an empty one, is listed",
                r#"name those that ask, as in `keys = ["hooks"]`"#,
            ));
        }
        if self.keys.is_some() && !takes_keys {
            return Err(Problem::new("`keys` has no effect here", r#"add `inspect = "json"` or `"toml"`"#));
        }
        Ok(match self.inspect {
            None | Some(Inspect::Credentials) => None,
            Some(Inspect::Content) => Some(Inspection::Content),
            Some(Inspect::GitConfig) => Some(Inspection::GitConfig),
            Some(Inspect::GitLink) => Some(Inspection::GitLink),
            Some(Inspect::Json) => Some(Inspection::Json(keys)),
            Some(Inspect::Toml) => Some(Inspection::Toml(keys)),
            Some(Inspect::Unpacked) => Some(Inspection::Unpacked),
        })
    }

    fn inspects_changes(&self) -> bool {
        self.inspect.is_some() && !self.is_only_for_credentials()
    }

    pub fn is_only_for_credentials(&self) -> bool {
        matches!(self.inspect, Some(Inspect::Credentials))
    }

    /// Whether removing a file of the workspace passes with no question. It does under a rule that inspects changes,
    /// unless the rule names `delete`.
    pub fn frees_removal(&self) -> bool {
        self.inspects_changes() && self.delete.is_none()
    }

    /// Fails if the entry could have no effect, or contradicts itself.
    pub fn check(&self) -> Result<(), Problem> {
        if self.patterns.is_empty() || self.agent.as_ref().is_some_and(Texts::is_empty) {
            return Err(Problem::new("an empty list matches nothing", "fill it, or remove the rule"));
        }
        if self.actions() == [None; 5] && !self.hide {
            return Err(Problem::new("the rule says nothing", r#"add a verdict, such as `all = "deny"`"#));
        }
        if self.hide && self.by.is_some() {
            return Err(Problem::new(
                "a path is hidden from all processes or from none",
                r#"leave out `by`, or use `all = "deny"`"#,
            ));
        }
        if self.hide && self.actions().iter().flatten().any(|&action| action != Action::Deny) {
            return Err(Problem::new(
                "`hide` denies everything, so the rule cannot also allow or ask",
                "make it two rules",
            ));
        }
        Ok(())
    }
}

/// A rule on command lines.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandEntry {
    /// Command lines, such as `git push *`. A `*` that stands alone matches any number of words, or none.
    #[serde(rename = "match")]
    pub patterns: Texts,
    /// The verdict on running a matching command.
    #[schemars(required)]
    pub run: Option<Word>,
    /// Apply only to the agents with these names.
    pub agent: Option<Texts>,
    /// Why the rule exists. It is shown in questions, in the log and to the agent.
    pub reason: Option<String>,
}

/// A rule on the agent's tools, MCP calls and skills.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ToolEntry {
    /// Names of tools, such as `WebFetch`, `mcp__github__*` or `skill:deploy`.
    #[serde(rename = "match")]
    pub patterns: Texts,
    /// The verdict on using a matching tool.
    #[serde(rename = "use")]
    #[schemars(required)]
    pub verdict: Option<Word>,
    /// Apply only to the agents with these names.
    pub agent: Option<Texts>,
    /// Why the rule exists. It is shown in questions, in the log and to the agent.
    pub reason: Option<String>,
}

/// A rule on connections.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HostEntry {
    /// Hosts, such as `example.org`, `*.example.org`, `localhost:5432` or `10.0.0.0/8`.
    #[serde(rename = "match")]
    pub patterns: Texts,
    /// The verdict on connecting to a matching host.
    #[schemars(required)]
    pub connect: Option<Word>,
    /// Apply only under `--agent` with one of these names.
    pub agent: Option<Texts>,
    /// Why the rule exists. It is shown in questions, in the log and to the agent.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Inspect {
    Content,
    Credentials,
    GitConfig,
    GitLink,
    Json,
    Toml,
    Unpacked,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Only {
    File,
    Directory,
}

/// How questions are asked.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Prompt {
    /// Seconds until an unanswered question is denied.
    #[schemars(with = "Option<u32>", range(min = 1))]
    pub timeout: Option<Spanned<u32>>,
}

/// How long logs are kept.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    /// Days for which the logs of ended sessions are kept; 0 keeps them for ever.
    pub keep_days: Option<u32>,
}

/// What is kept for `pathward undo`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct History {
    /// Days for which the histories of ended sessions are kept; 0 keeps them until room is needed.
    pub keep_days: Option<u32>,
    /// The most that all sessions' histories may take together, such as "4GiB".
    #[schemars(with = "Option<String>")]
    pub max_size: Option<bytesize::ByteSize>,
    /// Patterns of paths whose changes are not kept.
    pub skip: Texts,
    /// Ask before a file is deleted or overwritten whose content cannot be kept.
    pub ask_if_unsaved: Option<bool>,
}

/// How `run` builds the sandbox. A change takes effect with the next session.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sandbox {
    /// Directories that are mounted read-only at native speed, and not judged.
    pub unguarded_read: Texts,
    /// Directories that are mounted writable at native speed, and not judged.
    pub unguarded_write: Texts,
    /// Sockets of the host that can be connected to.
    pub sockets: Texts,
    /// Devices of the host, or directories of them, that can be opened.
    pub devices: Texts,
    /// Environment variables to remove; `*` matches any text.
    pub unset_env: Texts,
    /// Whether /tmp is the workspace's own, or the host's under the policy.
    pub tmp: Option<Tmp>,
    /// With "guarded", each connection is judged by its host. With false, only a loopback interface of the
    /// sandbox's own is left.
    pub network: Option<Network>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Tmp {
    Private,
    Guarded,
}

/// The JSON Schema of the format.
pub fn schema() -> String {
    format!("{:#}\n", schemars::schema_for!(Document).as_value())
}
