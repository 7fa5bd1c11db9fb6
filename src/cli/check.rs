//! `pathward check`: says which rule decides on an access, a command, a tool or a host.
//!
//! Inside a session, that session answers. Outside, the policy is loaded and the saved grants are read.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::hook::fit_into_query;
use super::live;
use super::options::PolicyArgs;
use super::output::{Exit, print};
use crate::access::{Actor, Connection, HostPattern, Kind, Party, Problem, RealPath, Subject, text};
use crate::command::tools::{self, HookReport, ShellTools};
use crate::command::typed::{self, CommandContext};
use crate::control::{Client, Query};
use crate::host::places::Places;
use crate::host::{AccessPath, OnDisk};
use crate::inspect::Inspector;
use crate::journal::to_json;
use crate::policy::{Action, Policy};
use crate::present::Explanation;
use crate::sandbox::MountPlan;
use crate::session::{self, Answers, Need};

#[derive(clap::Args)]
pub struct Args {
    #[arg(ignore_case = true)]
    kind: Kind,
    /// What to check, depending on KIND: a path (symlinks are followed as the kernel would), a shell command,
    /// a tool's name or skill:NAME, or HOST[:PORT]
    subject: PathBuf,
    /// The tool's input, for `check tool`
    #[arg(long, value_name = "JSON")]
    input: Option<String>,
    /// Who makes the access, for rules that have a `by` key
    #[arg(long, value_name = "WHO", default_value = "children", ignore_case = true)]
    by: Party,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyArgs,
}

pub fn run(args: Args) -> Exit {
    let session = live::enclosing_session()?;
    ensure!(
        session.is_none() || args.policy == PolicyArgs::default(),
        Problem::new("inside a guarded session, `check` asks that session's policy", "leave out the policy options")
    );
    ensure!(
        args.input.is_none() || args.kind == Kind::Tool,
        Problem::new("--input is for `check tool`", "leave it out")
    );
    let explanation = match args.kind {
        Kind::Connect => check_host(&args, session)?,
        kind if kind.is_call() => check_call(&args, session)?,
        _ => check_file(&args, session)?,
    };
    print(if args.json { to_json(&explanation) } else { explanation.to_string() })?;
    Ok(if explanation.verdict == Action::Allow { 0 } else { 1 })
}

fn check_file(args: &Args, session: Option<Client>) -> Result<Explanation> {
    let places = Places::from_environment()?;
    // A delete removes a symlink itself, and not its target.
    let resolve = if args.kind == Kind::Delete { AccessPath::unfollowed } else { AccessPath::followed };
    let access = resolve(&places.absolute(&args.subject), &places.cwd)
        .with_context(|| format!("cannot resolve {}", args.subject.display()))?;
    let path = access.boundary();
    let is_dir = args.kind == Kind::List || args.subject.as_os_str().as_bytes().ends_with(b"/") || path.is_directory();
    let mut explanation = match session {
        Some(mut session) => {
            session.call(&Query::Check { kind: args.kind, path: path.clone(), directory: is_dir, by: args.by })?
        }
        None => explain_file(&args.policy.load()?, Subject::file(args.kind, path, is_dir), args.by)?,
    };
    if access.typed() != path.as_os_str() {
        explanation.notes.insert(0, format!("this is the real path of {}", access.typed().display()));
    }
    Ok(explanation)
}

/// Judges a connection by its host alone. The name is not looked up, so its addresses are not judged.
fn check_host(args: &Args, session: Option<Client>) -> Result<Explanation> {
    let endpoint = HostPattern::of_url(&args.subject.to_string_lossy())?.endpoint(443);
    let endpoint =
        endpoint.ok_or_else(|| Problem::new("`check` takes one host", "write it as in `example.org:443`"))?;
    if let Some(mut session) = session {
        return Ok(session.call(&Query::Host(endpoint))?);
    }
    let policy = args.policy.load()?;
    let need = Need::under(&policy, Connection::to(endpoint).into(), args.by);
    let answers = Answers::load(&policy.sources().places, policy.workspace())?;
    let settlement = answers.settle(&need, &Actor::default(), policy.settings.yolo);
    Ok(session::explain(&need, settlement, "a saved grant", &[]).with_network(policy.settings.sandbox.network))
}

fn check_call(args: &Args, session: Option<Client>) -> Result<Explanation> {
    let explanation = match session {
        Some(mut session) => {
            let shell_tools: Option<ShellTools> = session.call(&Query::Gates)?;
            session
                .call_in_parts(&Query::Explain(fit_into_query(report_of(args, &shell_tools.unwrap_or_default())?)))?
        }
        None => {
            let policy = args.policy.load()?;
            let sources = policy.sources();
            let programs = policy.find_programs();
            let surroundings =
                CommandContext { programs: &programs, agent: RealPath::root(), git_configs: sources.git_configs() };
            let calls = typed::calls(fit_into_query(report_of(args, &policy.calls.shell_tools)?), &surroundings);
            let answers = Answers::load(&sources.places, policy.workspace())?;
            let needs = calls.into_iter().map(|call| Need::under(&policy, call.into(), args.by));
            let settle = |need: &Need| answers.settle(need, &Actor::default(), policy.settings.yolo);
            session::explain_calls(needs, settle, "a saved grant")
        }
    };
    explanation.context("there is nothing to judge")
}

/// What an agent's hook would report for the command or the tool call.
fn report_of(args: &Args, shell_tools: &ShellTools) -> Result<HookReport> {
    let text = text::escape_invalid_utf8(args.subject.as_os_str().as_bytes());
    match &args.input {
        _ if args.kind == Kind::Command => Ok(HookReport::of_command(&text)),
        Some(input) if !text.starts_with("skill:") => {
            let input: Value = serde_json::from_str(input).map_err(|cause| {
                Problem::new(format!("--input is not JSON: {cause}"), r#"write it as in '{"command": "ls"}'"#)
            })?;
            Ok(HookReport::of_event(&json!({"tool_name": text, "tool_input": input}), shell_tools))
        }
        _ => Ok(HookReport::of_event(&tools::event_for_name(&text, None), shell_tools)),
    }
}

/// Explains an access to a file, with no live session.
fn explain_file(policy: &Policy, subject: Subject, party: Party) -> Result<Explanation> {
    let mut need = Need::under(policy, subject, party);
    Inspector::new(policy).adjust(policy, &need.subject, &mut need.verdict);
    let answers = Answers::load(&policy.sources().places, policy.workspace())?;
    let settlement = answers.settle(&need, &Actor::default(), policy.settings.yolo);
    let mut explanation = session::explain(&need, settlement, "a saved grant", &policy.settings.sandbox.lanes);
    if MountPlan::new(policy, &[], Vec::new()).replaces(need.subject.path()) {
        explanation.notes.push(
            "under `run` the host's file is out of sight, since the sandbox has its own /tmp, /dev and /proc".into(),
        );
    }
    Ok(explanation)
}
