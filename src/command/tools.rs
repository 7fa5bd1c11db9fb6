//! Brings the tool calls that the agents' hooks report into one form.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::options::is_listed;
use super::shell;
use crate::access::call::{ShellPiece, ToolCall, ToolTarget};
use crate::access::secrets;
use crate::access::text::excerpt;

/// The most of a tool's input that a question shows.
const MAX_INPUT_CHARS: usize = 32 << 10;
const MAX_NAME_CHARS: usize = 1000;
const MAX_PATH_CHARS: usize = 8192;

/// The name that rules use for each sort of tool, and the names that the agents give it.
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
pub struct HookReport {
    /// The tool call. There is none for a command line that `check` was given.
    pub tool: Option<ToolCall>,
    /// The commands in the text of a shell tool.
    pub pieces: Vec<ShellPiece>,
}

/// The name that rules use for tools of this sort, or `name` itself if it is of no known sort.
pub fn common_name(name: &str) -> &str {
    COMMON_NAMES.iter().find(|(_, names)| is_listed(names, name)).map_or(name, |(common, _)| common)
}

/// Whether `name` is of the form `mcp__SERVER`. As in Claude Code's rules, that stands for all tools of the server.
pub fn is_mcp_server(name: &str) -> bool {
    name.to_ascii_lowercase().strip_prefix("mcp__").is_some_and(|rest| !rest.contains("__") && !rest.contains('*'))
}

/// The trimmed value of the first of `keys` that holds text which is not blank.
fn text_at<'a>(object: &'a Value, keys: &[&str]) -> Option<&'a str> {
    keys.iter().find_map(|key| object[key].as_str().map(str::trim).filter(|text| !text.is_empty()))
}

/// As [`text_at`], but cut to the length of a name.
fn name_at(object: &Value, keys: &[&str]) -> Option<String> {
    text_at(object, keys).map(|text| excerpt(text, MAX_NAME_CHARS))
}

/// The id that pairs the events before and after a tool call. Gemini CLI gives none, so a digest of the input stands in
/// for it.
pub fn tool_call_id(event: &Value) -> String {
    name_at(event, &["tool_use_id"]).unwrap_or_else(|| hex::encode(Sha256::digest(event["tool_input"].to_string())))
}

/// The text that a shell tool is to run, or `None` for any other tool. Codex may give it as a list of words.
pub fn shell_text(event: &Value, shell_tools: &ShellTools) -> Option<String> {
    let name = event["tool_name"].as_str()?;
    let input = &event["tool_input"];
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

/// The path that a tool is to read or change, if its input names one.
pub fn file_path_in(event: &Value) -> Option<&str> {
    text_at(&event["tool_input"], &["file_path", "filePath", "path", "notebook_path"])
}

/// Makes up the event for a call of the tool `name`, or of `skill:NAME`, with no other input.
pub fn event_for_name(name: &str, agent: Option<&str>) -> Value {
    let skill = name.strip_prefix("skill:");
    let tool = if skill.is_some() { "skill" } else { name };
    serde_json::json!({"tool_name": tool, "tool_input": {"name": skill}, "agent_type": agent})
}

impl HookReport {
    /// The report for a shell's text that belongs to no tool call.
    pub fn of_command(text: &str) -> Self {
        Self { tool: None, pieces: shell::pieces(text) }
    }

    /// Replaces the pieces with a single unparsed one if the report would take more than `max_bytes` of JSON.
    pub fn limited_to(mut self, max_bytes: usize) -> Self {
        if !serde_json::to_string(&self).is_ok_and(|json| json.len() <= max_bytes) {
            self.pieces =
                self.pieces.iter().take(1).map(|first| ShellPiece::unparsed(&first.text, shell::TOO_COMPLEX)).collect();
        }
        self
    }

    /// A call of a tool, or of `skill:NAME`, of which only the name is known.
    pub fn tool_call_named(name: &str, agent: Option<&str>) -> ToolCall {
        Self::of_event(&event_for_name(name, agent), &ShellTools::new()).tool.unwrap_or_default()
    }

    /// Reads an event that has `tool_name` and `tool_input`.
    pub fn of_event(event: &Value, shell_tools: &ShellTools) -> Self {
        let name = name_at(event, &["tool_name"]).unwrap_or_default();
        let input = &event["tool_input"];
        let text = shell_text(event, shell_tools);
        let common_name = if text.is_some() { "bash" } else { common_name(&name) };
        let shown = match &text {
            Some(text) => secrets::mask(text),
            None => format!("{:#}", secrets::mask_json(input)),
        };
        let tool = ToolCall {
            id: tool_call_id(event),
            agent: name_at(event, &["agent_type"]),
            input: excerpt(&shown, MAX_INPUT_CHARS),
            digest: hex::encode(Sha256::digest(text.clone().unwrap_or_else(|| input.to_string()))),
            target: target_of(event, &name, common_name),
            common_name: common_name.to_owned(),
            name,
        };
        Self { tool: Some(tool), pieces: text.as_deref().map(shell::pieces).unwrap_or_default() }
    }
}

/// What the call in `event` is about. `name` is the agent's name for the tool.
fn target_of(event: &Value, name: &str, common_name: &str) -> ToolTarget {
    let input = &event["tool_input"];
    match common_name {
        "bash" => ToolTarget::Shell,
        "skill" => {
            let skill = name_at(input, &["skill", "name"]).unwrap_or_default();
            ToolTarget::Skill(skill.trim_start_matches('/').into())
        }
        "mcp" => target_of_mcp_proxy(input),
        "read" | "write" | "edit" => match file_path_in(event) {
            Some(path) => ToolTarget::File(excerpt(path, MAX_PATH_CHARS)),
            None => ToolTarget::Other,
        },
        _ => match server_and_tool(name, event) {
            Some((server, tool)) => mcp_target(Some(server), tool, tool, McpUse::Call),
            None => ToolTarget::Other,
        },
    }
}

/// The names of the MCP server and of its tool, if the call is to one. Gemini CLI and opencode join the two with a
/// single `_`, so their hooks also give them separately.
fn server_and_tool<'a>(name: &'a str, event: &'a Value) -> Option<(&'a str, &'a str)> {
    let context = &event["mcp_context"];
    match (context["server_name"].as_str(), context["tool_name"].as_str()) {
        (Some(server), Some(tool)) => Some((server, tool)),
        _ => name.strip_prefix("mcp__")?.split_once("__"),
    }
}

/// What the agent does with a tool of an MCP server.
#[derive(Clone, Copy)]
enum McpUse {
    Call,
    Describe,
}

/// The target for one tool of an MCP server. `typed` is the tool's name as the model wrote it, which may include the
/// server's.
fn mcp_target(server: Option<&str>, tool: &str, typed: &str, usage: McpUse) -> ToolTarget {
    let mut values = match server {
        Some(server) => vec![format!("{server}_{tool}"), format!("{server}:{tool}"), server.into()],
        None => Vec::new(),
    };
    let (operation, name) = match usage {
        McpUse::Call => ("mcp_call", server.map(|server| format!("mcp__{server}__{tool}"))),
        McpUse::Describe => ("mcp_describe", None),
    };
    values.extend([tool, typed, operation, "mcp"].map(String::from));
    ToolTarget::Mcp { name, values }
}

/// The target of a call of pi's `mcp` tool, which reaches all servers. The first of the keys `tool`, `connect`,
/// `describe` and `search` that is given says what the call does.
fn target_of_mcp_proxy(input: &Value) -> ToolTarget {
    let field = |key| name_at(input, &[key]);
    let server = field("server");
    let server_values = server.iter().flat_map(|server| [format!("mcp_server_{server}"), server.clone()]);
    let mut values: Vec<String> = if let Some(tool) = field("tool") {
        return target_of_proxied_tool(server.as_deref(), &tool, McpUse::Call);
    } else if let Some(server) = field("connect") {
        vec![format!("mcp_connect_{server}"), server, "mcp_connect".into()]
    } else if let Some(tool) = field("describe") {
        return target_of_proxied_tool(server.as_deref(), &tool, McpUse::Describe);
    } else if let Some(query) = field("search") {
        server_values.chain([query, "mcp_search".into()]).collect()
    } else if server.is_some() {
        server_values.chain(["mcp_list".into()]).collect()
    } else {
        vec!["mcp_status".into()]
    };
    values.push("mcp".into());
    ToolTarget::Mcp { name: None, values }
}

/// The target for a tool that pi's `mcp` tool names as `TOOL` or `SERVER:TOOL`. The call's own `server` key wins.
fn target_of_proxied_tool(server: Option<&str>, typed: &str, usage: McpUse) -> ToolTarget {
    match typed.split_once(':').map(|(prefix, tool)| (prefix.trim(), tool.trim())) {
        Some((prefix, tool)) if !prefix.is_empty() && !tool.is_empty() => {
            mcp_target(server.or(Some(prefix)), tool, typed, usage)
        }
        _ => mcp_target(server, typed, typed, usage),
    }
}
