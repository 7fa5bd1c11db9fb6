//! `pathward hook`: what an agent runs before and after each tool call.

use std::io::Write;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::live;
use super::output::{Exit, print, say};
use crate::access::Problem;
use crate::access::text::excerpt;
use crate::command::tools::{self, HookReport, ShellTools};
use crate::control::{Client, MAX_QUERY_BYTES, Query};
use crate::history::keeping::StepCall;

/// The status with which a hook stops a call, in all the agents.
const BLOCKED: i32 = 2;
/// What Claude Code answers to a call of a tool, or of a skill, that its settings withhold.
const SIGNS_OF_WITHHELD: [&str; 2] = ["No such tool available", "skillOverrides"];

#[derive(clap::Args)]
pub struct Args {
    agent: AgentKind,
    /// Judge a tool call before it begins; its `tool_name` and `tool_input` come as JSON on stdin
    #[arg(long)]
    call: bool,
    /// Report that the call with this `tool_use_id` has ended; for agents that send no event on stdin
    #[arg(long, value_name = "ID", conflicts_with = "call", allow_hyphen_values = true)]
    ended: Option<String>,
    /// Explain that the tool of the call on stdin is missing because the policy withholds it, if that is so
    #[arg(long, conflicts_with_all = ["call", "ended"])]
    missed: bool,
    /// Read the `names` of tools as JSON on stdin, and print those that the policy withholds from the model
    #[arg(long, conflicts_with_all = ["call", "ended", "missed"])]
    withheld: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum AgentKind {
    /// Reads a hook event as JSON, and prints a decision or additional context as JSON
    Claude,
    /// Like claude, for Codex
    Codex,
    /// Like claude, for Gemini CLI
    Gemini,
    /// Prints plain text, and exits with 2 to stop a call
    Opencode,
    /// Like opencode, for pi
    Pi,
}

impl AgentKind {
    /// Whether the agent runs the hook itself, with an event on stdin. The others run it through a script in `hooks/`.
    fn sends_events(self) -> bool {
        matches!(self, Self::Claude | Self::Codex | Self::Gemini)
    }
}

/// Prints nothing if there is no new refusal or no session, so that the hook can stay in an agent's settings.
pub fn run(args: Args) -> Exit {
    let has_event = args.call || args.missed || args.withheld || args.agent.sends_events();
    let parsed = if has_event { serde_json::from_reader(std::io::stdin().lock()) } else { Ok(Value::Null) };
    let is_before_call = match &parsed {
        Ok(event) => matches!(event["hook_event_name"].as_str(), Some("PreToolUse" | "BeforeTool")),
        // An event that cannot be read may be one that comes before a call.
        Err(_) => args.agent.sends_events(),
    };
    if !args.call && !is_before_call {
        return inform_agent(args, &parsed.unwrap_or_default());
    }
    match judge_call(args.agent, parsed) {
        Ok(status) => Ok(status),
        Err(error) => {
            say(Problem::plain("the call cannot be judged, and so does not run").because(error));
            Ok(BLOCKED)
        }
    }
}

/// Handles all but the event before a call: prints what is withheld, or the refusals that the agent has yet to hear of.
fn inform_agent(args: Args, event: &Value) -> Exit {
    let Some(mut session) = live::enclosing_session()? else { return Ok(0) };
    if args.withheld {
        let names = serde_json::from_value(event["names"].clone())?;
        let agent = event["agent_type"].as_str().map(Into::into);
        print(session.call_in_parts::<Value>(&Query::Withheld { names, agent })?)?;
        return Ok(0);
    }
    let sentences: Vec<String> = if args.missed {
        explain_missed(&mut session, event)?
    } else if event["hook_event_name"] == "PostToolBatch" {
        explain_missed_in_batch(&mut session, event)?
    } else {
        let id = args.ended.unwrap_or_else(|| tools::tool_call_id(event));
        session.call::<Value>(&Query::Returned { id })?;
        session.call(&Query::Why { new: true })?
    };
    if !sentences.is_empty() {
        print(output_that_adds(args.agent, event, sentences.join("\n")))?;
    }
    Ok(0)
}

/// Has the session judge a call that is about to begin. A call that may run begins a step of the history.
fn judge_call(agent: AgentKind, parsed: serde_json::Result<Value>) -> Exit {
    let Some(mut session) = live::enclosing_session()? else { return Ok(0) };
    // The reply is `None` if the policy has no rule on commands or tools. Then even an unreadable call may run.
    let shell_tools: Option<ShellTools> = session.call(&Query::Gates)?;
    let event = if shell_tools.is_some() { parsed.context("it is not JSON")? } else { parsed.unwrap_or_default() };
    let refusal: Vec<String> = match &shell_tools {
        Some(shell_tools) => {
            session.call_in_parts(&Query::Judge(fit_into_query(HookReport::of_event(&event, shell_tools))))?
        }
        None => Vec::new(),
    };
    if refusal.is_empty() {
        session.call::<Value>(&Query::Call(step_of(&event, &shell_tools.unwrap_or_default())))?;
        return Ok(0);
    }
    let reason = refusal.join("\n");
    match agent {
        AgentKind::Claude | AgentKind::Codex => {
            let decision = json!({"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason});
            print(json!({"hookSpecificOutput": decision}))?;
        }
        AgentKind::Gemini => print(json!({"decision": "deny", "reason": reason}))?,
        AgentKind::Opencode | AgentKind::Pi => writeln!(std::io::stderr(), "{reason}")?,
    }
    Ok(if agent.sends_events() { 0 } else { BLOCKED })
}

/// Cuts a report down if it is too long for a query, with room left for the rest of the query.
pub fn fit_into_query(report: HookReport) -> HookReport {
    report.limited_to(MAX_QUERY_BYTES - 100)
}

/// The sentences that explain a call of a withheld tool. There are none if the policy does not withhold the tool.
fn explain_missed(session: &mut Client, call: &Value) -> Result<Vec<String>> {
    Ok(session.call_in_parts(&Query::Missed(fit_into_query(HookReport::of_event(call, &ShellTools::new()))))?)
}

/// Explains each call in a batch that was of a withheld tool or skill. Claude Code runs no other hook for those.
fn explain_missed_in_batch(session: &mut Client, event: &Value) -> Result<Vec<String>> {
    let mut sentences = Vec::new();
    for call in event["tool_calls"].as_array().into_iter().flatten() {
        let response = excerpt(&call["tool_response"].to_string(), 1000);
        if SIGNS_OF_WITHHELD.iter().any(|sign| response.contains(sign)) {
            sentences.extend(explain_missed(session, call)?);
        }
    }
    Ok(sentences)
}

/// What the hook must print so that the agent adds `text` to a tool's result.
fn output_that_adds(agent: AgentKind, event: &Value, text: String) -> String {
    let error = &event["tool_response"]["error"];
    match agent {
        AgentKind::Opencode | AgentKind::Pi => text,
        // Gemini drops the context of a tool that has failed, so the error itself is replaced.
        AgentKind::Gemini if error.is_object() => {
            let error = error["message"].as_str().unwrap_or_default();
            json!({"decision": "deny", "reason": format!("{error}\n{text}")}).to_string()
        }
        _ => {
            let name = event["hook_event_name"].as_str().unwrap_or("PostToolUse");
            json!({"hookSpecificOutput": {"hookEventName": name, "additionalContext": text}}).to_string()
        }
    }
}

/// How the history names the step of a call: by the command for a shell, and else by the tool and the file it names.
fn step_of(event: &Value, shell_tools: &ShellTools) -> StepCall {
    let command = tools::shell_text(event, shell_tools);
    let is_shell = command.is_some();
    let tool = event["tool_name"].as_str().unwrap_or("a tool");
    let text = command.unwrap_or_else(|| format!("{tool} {}", tools::file_path_in(event).unwrap_or_default()));
    StepCall { text: excerpt(text.trim_end(), 4000), is_shell }
}
