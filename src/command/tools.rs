//! Tool calls as the agents' hooks give them, brought into one form.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::options::is_listed;
use super::shell;
use crate::access::call::{Piece, Target, ToolCall};
use crate::access::secrets;
use crate::access::text::excerpt;

/// The most of a tool's input that a question shows.
const MOST_INPUT_CHARS: usize = 32 << 10;
const MOST_NAME_CHARS: usize = 1000;

/// What the tools of one sort are called for all agents, and what each agent calls its own.
const COMMON_NAMES: [(&str, &str); 9] = [
    ("bash", "Bash shell shell_command exec_command run_shell_command Monitor"),
    ("read", "Read read_file"),
    ("write", "Write write_file"),
    ("edit", "Edit MultiEdit NotebookEdit apply_patch replace"),
    ("grep", "Grep grep_search"),
    ("find", "Glob glob"),
    ("ls", "LS list list_directory"),
    ("skill", "Skill activate_skill"),
    ("mcp", ""),
];

/// Further tools that run shell text, each with the key of its input that holds the text.
pub type ShellTools = BTreeMap<String, String>;

/// What a hook sends to be judged.
#[derive(Serialize, Deserialize)]
pub struct Report {
    /// There is none for a command line that `check` was given.
    pub tool: Option<ToolCall>,
    pub pieces: Vec<Piece>,
}

pub fn common_name(name: &str) -> &str {
    COMMON_NAMES.iter().find(|(_, names)| is_listed(names, name)).map_or(name, |(common, _)| common)
}

/// As in Claude Code's rules, `mcp__SERVER` stands for all tools of that server.
pub fn is_mcp_server(name: &str) -> bool {
    name.strip_prefix("mcp__").is_some_and(|rest| !rest.contains("__") && !rest.contains('*'))
}

/// The first of some keys that holds text.
fn text_at<'a>(object: &'a Value, keys: &[&str]) -> Option<&'a str> {
    keys.iter().find_map(|key| object[key].as_str().map(str::trim).filter(|text| !text.is_empty()))
}

fn name_at(object: &Value, keys: &[&str]) -> Option<String> {
    text_at(object, keys).map(|text| excerpt(text, MOST_NAME_CHARS))
}

/// The id that an agent gives a call in its events before and after. Gemini CLI gives only the input again.
pub fn id_of(event: &Value) -> String {
    name_at(event, &["tool_use_id"]).unwrap_or_else(|| hex::encode(Sha256::digest(event["tool_input"].to_string())))
}

/// The text that a shell tool is to run. Codex may give it as a list of words.
pub fn shell_text(event: &Value, shell_tools: &ShellTools) -> Option<String> {
    let (name, input) = (event["tool_name"].as_str()?, &event["tool_input"]);
    let given = match shell_tools.get(name) {
        Some(key) => &input[key],
        None if common_name(name) == "bash" => input.get("command").unwrap_or(&input["cmd"]),
        None => return None,
    };
    Some(match given {
        Value::Array(words) => shlex::try_join(words.iter().filter_map(Value::as_str)).unwrap_or_default(),
        text => text.as_str().unwrap_or_default().into(),
    })
}

pub fn file_of(event: &Value) -> Option<&str> {
    text_at(&event["tool_input"], &["file_path", "filePath", "path", "notebook_path"])
}

/// The event of a call of a tool, or of `skill:NAME`, with no other input.
pub fn event_of(name: &str, agent: Option<&str>) -> Value {
    let (tool, skill) = name.strip_prefix("skill:").map_or((name, None), |skill| ("skill", Some(skill)));
    serde_json::json!({"tool_name": tool, "tool_input": {"name": skill}, "agent_type": agent})
}

impl Report {
    pub fn of_command(text: &str) -> Self {
        Self { tool: None, pieces: shell::pieces(text) }
    }

    /// Gives up the pieces if they would take more than `most` bytes of JSON.
    pub fn within(mut self, most: usize) -> Self {
        if !serde_json::to_string(&self).is_ok_and(|json| json.len() <= most) {
            self.pieces =
                self.pieces.iter().take(1).map(|first| Piece::unparsed(&first.text, shell::TOO_INVOLVED)).collect();
        }
        self
    }

    /// A call of a tool, or of `skill:NAME`, of which only the name is known.
    pub fn of_name(name: &str, agent: Option<&str>) -> ToolCall {
        Self::of_event(&event_of(name, agent), &ShellTools::new()).tool.unwrap_or_default()
    }

    /// Reads an event that has `tool_name` and `tool_input`.
    pub fn of_event(event: &Value, shell_tools: &ShellTools) -> Self {
        let (name, input) = (name_at(event, &["tool_name"]).unwrap_or_default(), &event["tool_input"]);
        let text = shell_text(event, shell_tools);
        let common_name = if text.is_some() { "bash" } else { common_name(&name) }.to_owned();
        let target = match &*common_name {
            "bash" => Target::Shell,
            "skill" => {
                Target::Skill(name_at(input, &["skill", "name"]).unwrap_or_default().trim_start_matches('/').into())
            }
            "mcp" => target_through_proxy(input),
            "read" | "write" | "edit" => file_of(event).map_or(Target::Other, |path| Target::File(excerpt(path, 8192))),
            _ => server_and_tool(&name, event)
                .map_or(Target::Other, |(server, tool)| mcp_target(Some(server), tool, tool, true)),
        };
        let shown = text.as_deref().map_or_else(|| format!("{:#}", secrets::mask_json(input)), secrets::mask);
        let tool = ToolCall {
            id: id_of(event),
            agent: name_at(event, &["agent_type"]),
            input: excerpt(&shown, MOST_INPUT_CHARS),
            digest: hex::encode(Sha256::digest(text.clone().unwrap_or_else(|| input.to_string()))),
            name,
            common_name,
            target,
        };
        Self { tool: Some(tool), pieces: text.as_deref().map(shell::pieces).unwrap_or_default() }
    }
}

/// Gemini CLI and opencode join the two with a single `_`, so their hooks give them apart.
fn server_and_tool<'a>(name: &'a str, event: &'a Value) -> Option<(&'a str, &'a str)> {
    let context = &event["mcp_context"];
    context["server_name"]
        .as_str()
        .zip(context["tool_name"].as_str())
        .or_else(|| name.strip_prefix("mcp__")?.split_once("__"))
}

fn mcp_target(server: Option<&str>, tool: &str, typed: &str, is_call: bool) -> Target {
    let mut values =
        server.map_or(Vec::new(), |server| vec![format!("{server}_{tool}"), format!("{server}:{tool}"), server.into()]);
    values.extend([tool, typed, if is_call { "mcp_call" } else { "mcp_describe" }, "mcp"].map(String::from));
    Target::Mcp { name: server.filter(|_| is_call).map(|server| format!("mcp__{server}__{tool}")), values }
}

/// pi's `mcp` tool reaches all servers. The first of its keys that is given says what it does.
fn target_through_proxy(input: &Value) -> Target {
    let (field, server) = (|key| name_at(input, &[key]), name_at(input, &["server"]));
    let of_tool = |typed: &str, is_call| {
        let halves = typed.split_once(':').map(|(server, tool)| (server.trim(), tool.trim()));
        let (implied, tool) = halves.filter(|(server, tool)| !server.is_empty() && !tool.is_empty()).unzip();
        mcp_target(server.as_deref().or(implied), tool.unwrap_or(typed), typed, is_call)
    };
    let of_server = server.iter().flat_map(|server| [format!("mcp_server_{server}"), server.clone()]);
    let mut values: Vec<String> = match (field("tool"), field("connect"), field("describe"), field("search")) {
        (Some(tool), ..) => return of_tool(&tool, true),
        (_, Some(server), ..) => vec![format!("mcp_connect_{server}"), server, "mcp_connect".into()],
        (_, _, Some(tool), _) => return of_tool(&tool, false),
        (.., Some(query)) => of_server.chain([query, "mcp_search".into()]).collect(),
        _ if server.is_some() => of_server.chain(["mcp_list".into()]).collect(),
        _ => vec!["mcp_status".into()],
    };
    values.push("mcp".into());
    Target::Mcp { name: None, values }
}
