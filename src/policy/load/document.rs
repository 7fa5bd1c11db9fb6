//! The TOML format, as typed. The JSON Schema is generated from these types.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use toml::Spanned;

use crate::access::text::excerpt;
use crate::access::{Kind, Party, Problem};
use crate::policy::Network;
use crate::policy::inspection::Inspection;
use crate::policy::origin::Origin;
use crate::policy::rule::{Action, Actions};

/// A pathward policy.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "pathward policy")]
pub struct Document {
    /// The version of this format.
    #[schemars(with = "Option<u32>", range(min = 1, max = 1))]
    pub version: Option<Spanned<u32>>,
    /// Built-in policies to load as well.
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

/// Verdicts by kind of access.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ByKind {
    all: Option<Word>,
    read: Option<Word>,
    list: Option<Word>,
    exec: Option<Word>,
    write: Option<Word>,
    delete: Option<Word>,
}

impl ByKind {
    /// Fills in each kind that is not named from the one that it follows.
    pub fn actions(self) -> Actions {
        let (read, write) = (self.read.or(self.all), self.write.or(self.all));
        [read, self.list.or(read), self.exec.or(read), write, self.delete.or(write)].map(|word| word.map(|w| w.0))
    }
}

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
    /// Opening a directory.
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
    /// With `write = "ask"`: let harmless changes pass, and show a diff of the others. `credentials` goes with
    /// `read = "ask"`, and lets a file that holds none be read.
    inspect: Option<Inspect>,
    /// With `inspect = "json"` or `"toml"`: the keys whose changes ask, such as `projects.*.mcpServers`.
    keys: Option<Texts>,
    /// Apply only under `--agent` with one of these names.
    pub agent: Option<Texts>,
    /// Apply only to the agent itself, or only to all other processes.
    pub by: Option<Party>,
    /// Shown in questions, in the log and to the agent.
    pub reason: Option<String>,
}

impl RuleEntry {
    pub fn actions(&self) -> Actions {
        let Self { all, read, list, exec, write, delete, .. } = *self;
        ByKind { all, read, list, exec, write, delete }.actions()
    }

    pub fn inspection(&self) -> Result<Option<Inspection>, Problem> {
        let keys: Arc<[String]> = self.keys.iter().flat_map(|keys| &keys.0).map(|(key, _)| key.trim().into()).collect();
        let takes_keys = matches!(self.inspect, Some(Inspect::Json | Inspect::Toml));
        let asks = |kind: Kind| self.actions()[kind as usize] == Some(Action::Ask);
        if self.is_only_for_credentials() && !asks(Kind::Read) {
            return Err(Problem::new("this `inspect` is for a rule that asks about reading", r#"add `read = "ask"`"#));
        } else if self.inspect.is_some() && !self.is_only_for_credentials() && !asks(Kind::Write) {
            return Err(Problem::new("`inspect` is for a rule that asks about writing", r#"add `write = "ask"`"#));
        } else if takes_keys && (keys.is_empty() || keys.iter().any(|key| key.split('.').any(str::is_empty))) {
            return Err(Problem::new(
                "no key, or an empty one, is listed",
                r#"name those that ask, as in `keys = ["hooks"]`"#,
            ));
        } else if self.keys.is_some() && !takes_keys {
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

    pub fn is_only_for_credentials(&self) -> bool {
        matches!(self.inspect, Some(Inspect::Credentials))
    }

    /// A rule that inspects asks about removing a file of the workspace only if it says so.
    pub fn frees_removal(&self) -> bool {
        self.inspect.is_some() && !self.is_only_for_credentials() && self.delete.is_none()
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandEntry {
    /// Command lines, such as `git push *`. A `*` that stands alone is any further words, or none.
    #[serde(rename = "match")]
    pub patterns: Texts,
    /// The verdict on running it.
    #[schemars(required)]
    pub run: Option<Word>,
    /// Apply only to the agents with these names.
    pub agent: Option<Texts>,
    /// Shown in questions, in the log and to the agent.
    pub reason: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ToolEntry {
    /// Names of tools, such as `WebFetch`, `mcp__github__*` or `skill:deploy`.
    #[serde(rename = "match")]
    pub patterns: Texts,
    /// The verdict on using it.
    #[serde(rename = "use")]
    #[schemars(required)]
    pub verdict: Option<Word>,
    /// Apply only to the agents with these names.
    pub agent: Option<Texts>,
    /// Shown in questions, in the log and to the agent.
    pub reason: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HostEntry {
    /// Hosts, such as `example.org`, `*.example.org`, `localhost:5432` or `10.0.0.0/8`.
    #[serde(rename = "match")]
    pub patterns: Texts,
    /// The verdict on connecting to it.
    #[schemars(required)]
    pub connect: Option<Word>,
    /// Apply only under `--agent` with one of these names.
    pub agent: Option<Texts>,
    /// Shown in questions, in the log and to the agent.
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

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Prompt {
    /// Seconds until an unanswered question is denied.
    #[schemars(with = "Option<u32>", range(min = 1))]
    pub timeout: Option<Spanned<u32>>,
}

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

/// How `run` builds the sandbox. These take effect when a session starts.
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

impl<'de> Deserialize<'de> for Network {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::Boolean(true) => Ok(Self::Open),
            toml::Value::Boolean(false) => Ok(Self::Off),
            toml::Value::String(text) if text.trim().eq_ignore_ascii_case("guarded") => Ok(Self::Guarded),
            _ => Err(de::Error::custom(r#"`network` is true, false or "guarded""#)),
        }
    }
}

impl JsonSchema for Network {
    fn schema_name() -> Cow<'static, str> {
        "Network".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"enum": [true, false, "guarded"]})
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Tmp {
    Private,
    Guarded,
}

/// A verdict, in any letter case.
#[derive(Clone, Copy)]
pub struct Word(pub Action);

impl Word {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        match text.trim().to_lowercase().as_str() {
            "allow" => Ok(Self(Action::Allow)),
            "ask" => Ok(Self(Action::Ask)),
            "deny" => Ok(Self(Action::Deny)),
            other => {
                let fact = format!("`{}` is not a verdict; use `allow`, `ask` or `deny`", excerpt(text, 40));
                Err(Problem::plain(fact).suggesting(other, ["allow", "ask", "deny"]))
            }
        }
    }
}

impl<'de> Deserialize<'de> for Word {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)
            .map_err(|_| de::Error::custom(r#"a verdict is one of the strings "allow", "ask" and "deny""#))?;
        Self::parse(&text).map_err(de::Error::custom)
    }
}

impl JsonSchema for Word {
    fn schema_name() -> Cow<'static, str> {
        "Verdict".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [
            {"enum": ["allow", "ask", "deny"]},
            {"type": "string", "pattern": "^([Aa][Ll][Ll][Oo][Ww]|[Aa][Ss][Kk]|[Dd][Ee][Nn][Yy])$"},
        ]})
    }
}

/// One verdict for all kinds, or a table.
pub struct Fallback(pub ByKind);

impl<'de> Deserialize<'de> for Fallback {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = ByKind;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(r#"a verdict, or a table such as { read = "ask", write = "deny" }"#)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<ByKind, E> {
                Ok(ByKind { all: Some(Word::parse(text).map_err(E::custom)?), ..ByKind::default() })
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<ByKind, A::Error> {
                ByKind::deserialize(MapAccessDeserializer::new(map))
            }
        }
        deserializer.deserialize_any(Either).map(Self)
    }
}

impl JsonSchema for Fallback {
    fn schema_name() -> Cow<'static, str> {
        "Fallback".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [generator.subschema_for::<Word>(), generator.subschema_for::<ByKind>()]})
    }
}

/// One string or a list of them, each with the offset at which it stands.
#[derive(Default)]
pub struct Texts(pub Vec<(String, usize)>);

impl Texts {
    /// Each text of an optional key or, if the key is left out, one `None`.
    pub fn each_or_none(texts: &Option<Self>) -> Vec<Option<String>> {
        texts.as_ref().map_or(vec![None], |texts| texts.0.iter().map(|(text, _)| Some(text.clone())).collect())
    }
}

impl<'de> Deserialize<'de> for Texts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items(Vec<Spanned<String>>);
        impl<'de> Visitor<'de> for Items {
            type Value = Self;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string or a list of strings")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
                Ok(Self(vec![Spanned::new(0..0, text.into())]))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items)).map(Self)
            }
        }
        impl<'de> Deserialize<'de> for Items {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(Self(Vec::new()))
            }
        }
        let whole = Spanned::<Items>::deserialize(deserializer)?;
        let start = whole.span().start;
        let placed = |item: Spanned<String>| (item.get_ref().clone(), item.span().start.max(start));
        Ok(Self(whole.into_inner().0.into_iter().map(placed).collect()))
    }
}

impl JsonSchema for Texts {
    fn schema_name() -> Cow<'static, str> {
        "Strings".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "array"], "items": {"type": "string"}})
    }
}

/// A document with what is needed to say where each part of it stands.
pub struct Parsed {
    pub document: Document,
    pub origin: Origin,
    line_ends: Vec<usize>,
}

impl Parsed {
    pub fn new(text: &str, origin: Origin) -> Result<Self, Problem> {
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        let mut parsed = Self { document: Document::default(), origin, line_ends };
        let too_new = |version: i64, at: Origin| {
            at.fault(Problem::new(
                format!("this pathward reads policies of version 1, not {version}"),
                "upgrade it, or write `version = 1`",
            ))
        };
        parsed.document = toml::from_str(text).map_err(|error| {
            let version = text.parse::<toml::Table>().ok().and_then(|table| table.get("version")?.as_integer());
            match version {
                Some(version @ 2..) => too_new(version, parsed.origin.clone()),
                _ => parsed.at(error.span().map_or(0, |span| span.start)).fault(explain(error.message())),
            }
        })?;
        match &parsed.document.version {
            Some(version) if *version.get_ref() != 1 => {
                Err(too_new((*version.get_ref()).into(), parsed.at(version.span().start)))
            }
            _ => Ok(parsed),
        }
    }

    pub fn at(&self, offset: usize) -> Origin {
        self.origin.at(self.line_ends.partition_point(|&end| end < offset) + 1)
    }
}

/// Rewords the parser's message, and adds the likeliest fix.
fn explain(message: &str) -> Problem {
    let reworded = message.trim().replace(" field ", " key ").replace(" variant ", " value ");
    let problem = Problem::plain(reworded.replace("expected u32", "expected a whole number"));
    let mut quoted = message.split('`').skip(1).step_by(2);
    let is_top_key =
        |key: &str| ["version", "presets", "tighten_only", "infrastructure", "agent_programs"].contains(&key);
    if message.starts_with("unknown field") && quoted.clone().next().is_some_and(is_top_key) {
        problem.with_advice("that key belongs above the first table")
    } else if message.ends_with("expected u32") {
        problem.with_advice("write it without quotes or a unit")
    } else if message.starts_with("unknown ") {
        problem.suggesting(&quoted.next().unwrap_or_default().to_lowercase(), quoted)
    } else if message.contains("invalid type: map, expected a sequence") {
        problem.with_advice("a rule starts with two brackets, as in `[[path]]` or `[[host]]`")
    } else if message.contains("escape") {
        problem.with_advice("write a pattern that has a backslash in single quotes")
    } else {
        problem
    }
}

/// The JSON Schema of the format.
pub fn schema() -> String {
    format!("{:#}\n", schemars::schema_for!(Document).as_value())
}
