//! `pathward hook`: what an agent runs before and after each tool call.

use std::io::Write;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::live;
use super::output::{Exit, print, say};
use crate::access::Problem;
use crate::access::text::excerpt;
use crate::command::tools::{self, Report, ShellTools};
use crate::control::{Client, MOST_QUERY_BYTES, Query};
use crate::history::keeping::Call;

/// The status with which a hook stops a call, in all the agents.
const BLOCKED: i32 = 2;
/// What Claude Code answers to a call of a tool, or of a skill, that its settings withhold.
const SIGNS_OF_WITHHELD: [&str; 2] = ["No such tool available", "skillOverrides"];

#[derive(clap::Args)]
pub struct Args {
    agent: Agent,
    /// Judge a tool call that is about to begin, whose `tool_name` and `tool_input` come as JSON on stdin
    #[arg(long)]
    call: bool,
    /// The `tool_use_id` of the call that has ended, where no event gives it
    #[arg(long, value_name = "ID", conflicts_with = "call", allow_hyphen_values = true)]
    ended: Option<String>,
    /// Say why the call on stdin found no tool, if that was withheld
    #[arg(long, conflicts_with_all = ["call", "ended"])]
    missed: bool,
    /// Print those of the `names` in the JSON on stdin that are not to be offered to the model
    #[arg(long, conflicts_with_all = ["call", "ended", "missed"])]
    withheld: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Agent {
    /// Reads a hook event as JSON, and prints a decision or additional context as JSON
    Claude,
    /// The same, for Codex
    Codex,
    /// The same, for Gemini CLI
    Gemini,
    /// Prints plain text, and exits with 2 to stop a call
    Opencode,
    /// The same, for pi
    Pi,
}

impl Agent {
    fn sends_events(self) -> bool {
        matches!(self, Self::Claude | Self::Codex | Self::Gemini)
    }
}

/// Says nothing where there is nothing new, or no session, so that it can stay in an agent's settings.
pub fn run(args: Args) -> Exit {
    let has_event = args.call || args.missed || args.withheld || args.agent.sends_events();
    let read = if has_event { serde_json::from_reader(std::io::stdin().lock()) } else { Ok(Value::Null) };
    let name = read.as_ref().ok().and_then(|event| event["hook_event_name"].as_str());
    // An event that cannot be read may be one that comes before a call.
    if args.call || matches!(name, Some("PreToolUse" | "BeforeTool")) || (read.is_err() && args.agent.sends_events()) {
        return before(args.agent, read).or_else(|error| {
            say(Problem::plain("the call cannot be judged, and so does not run").because(error));
            Ok(BLOCKED)
        });
    }
    let is_batch = name == Some("PostToolBatch");
    let (event, Some(mut session)) = (read.unwrap_or_default(), live::enclosing()?) else { return Ok(0) };
    if args.withheld {
        let (names, agent) =
            (serde_json::from_value(event["names"].clone())?, event["agent_type"].as_str().map(Into::into));
        print(session.call_at_length::<Value>(&Query::Withheld { names, agent })?)?;
        return Ok(0);
    }
    let sentences: Vec<String> = if args.missed {
        missed(&mut session, &event)?
    } else if is_batch {
        missed_in_batch(&mut session, &event)?
    } else {
        session.call::<Value>(&Query::Returned { id: args.ended.unwrap_or_else(|| tools::id_of(&event)) })?;
        session.call(&Query::Why { new: true })?
    };
    if !sentences.is_empty() {
        print(addition(args.agent, &event, sentences.join("\n")))?;
    }
    Ok(0)
}

fn before(agent: Agent, read: serde_json::Result<Value>) -> Exit {
    let Some(mut session) = live::enclosing()? else { return Ok(0) };
    let gates: Option<ShellTools> = session.call(&Query::Gates)?;
    let event = if gates.is_some() { read.context("it is not JSON")? } else { read.unwrap_or_default() };
    let refusal: Vec<String> = match &gates {
        Some(shell_tools) => session.call_at_length(&Query::Judge(fitting(Report::of_event(&event, shell_tools))))?,
        None => Vec::new(),
    };
    if refusal.is_empty() {
        session.call::<Value>(&Query::Call(step_of(&event, &gates.unwrap_or_default())))?;
        return Ok(0);
    }
    let reason = refusal.join("\n");
    match agent {
        Agent::Claude | Agent::Codex => {
            let decision = json!({"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason});
            print(json!({"hookSpecificOutput": decision}))?;
        }
        Agent::Gemini => print(json!({"decision": "deny", "reason": reason}))?,
        Agent::Opencode | Agent::Pi => writeln!(std::io::stderr(), "{reason}")?,
    }
    Ok(if agent.sends_events() { 0 } else { BLOCKED })
}

/// Leaves room for the query around the report.
pub fn fitting(report: Report) -> Report {
    report.within(MOST_QUERY_BYTES - 100)
}

fn missed(session: &mut Client, call: &Value) -> Result<Vec<String>> {
    Ok(session.call_at_length(&Query::Missed(fitting(Report::of_event(call, &ShellTools::new()))))?)
}

/// Claude Code runs no other hook for a call of something that it has withheld.
fn missed_in_batch(session: &mut Client, event: &Value) -> Result<Vec<String>> {
    let mut sentences = Vec::new();
    for call in event["tool_calls"].as_array().into_iter().flatten() {
        let response = excerpt(&call["tool_response"].to_string(), 1000);
        if SIGNS_OF_WITHHELD.iter().any(|sign| response.contains(sign)) {
            sentences.extend(missed(session, call)?);
        }
    }
    Ok(sentences)
}

/// What makes the agent add `text` to a tool's result.
fn addition(agent: Agent, event: &Value, text: String) -> String {
    let error = &event["tool_response"]["error"];
    match agent {
        Agent::Opencode | Agent::Pi => text,
        // Gemini drops the context of a tool that has failed, so the error itself is replaced.
        Agent::Gemini if error.is_object() => {
            let error = error["message"].as_str().unwrap_or_default();
            json!({"decision": "deny", "reason": format!("{error}\n{text}")}).to_string()
        }
        _ => {
            let name = event["hook_event_name"].as_str().unwrap_or("PostToolUse");
            json!({"hookSpecificOutput": {"hookEventName": name, "additionalContext": text}}).to_string()
        }
    }
}

/// In the history, a shell's call goes by its command, and any other by the tool and the file that it names.
fn step_of(event: &Value, shell_tools: &ShellTools) -> Call {
    let command = tools::shell_text(event, shell_tools);
    let (tool, is_shell) = (event["tool_name"].as_str().unwrap_or("a tool"), command.is_some());
    let text = command.unwrap_or_else(|| format!("{tool} {}", tools::file_of(event).unwrap_or_default()));
    Call { text: excerpt(text.trim_end(), 4000), is_shell }
}
