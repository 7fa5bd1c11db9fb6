//! `pathward check`

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::hook::fitting;
use super::live;
use super::options::PolicyArgs;
use super::output::{Exit, print};
use crate::access::{Actor, Boundary, Connection, HostPattern, Kind, Party, Problem, Subject, text};
use crate::command::tools::{self, Report, ShellTools};
use crate::command::typed::{self, Surroundings};
use crate::control::{Client, Query};
use crate::host::places::Places;
use crate::host::{AccessPath, OnDisk};
use crate::inspect::Inspector;
use crate::journal::to_json;
use crate::policy::{Action, Policy};
use crate::present::Explanation;
use crate::sandbox::Plan;
use crate::session::{self, Answers, Need};

#[derive(clap::Args)]
pub struct Args {
    #[arg(ignore_case = true)]
    kind: Kind,
    /// A path, whose links are followed as the kernel would; a shell's text; a tool's name, or skill:NAME; or HOST[:PORT]
    subject: PathBuf,
    /// What the tool is given
    #[arg(long, value_name = "JSON")]
    input: Option<String>,
    /// Whose access it is, for the rules that say `by`
    #[arg(long, value_name = "WHO", default_value = "children", ignore_case = true)]
    by: Party,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyArgs,
}

pub fn run(args: Args) -> Exit {
    let session = live::enclosing()?;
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
    Ok(i32::from(explanation.verdict != Action::Allow))
}

fn check_file(args: &Args, session: Option<Client>) -> Result<Explanation> {
    let places = Places::from_environment()?;
    let resolve = if args.kind == Kind::Delete { AccessPath::unfollowed } else { AccessPath::followed };
    let access = resolve(&places.absolute(&args.subject), &places.cwd)
        .with_context(|| format!("cannot resolve {}", args.subject.display()))?;
    let path = access.boundary();
    let is_dir = args.kind == Kind::List || args.subject.as_os_str().as_bytes().ends_with(b"/") || path.is_directory();
    let mut explanation = match session {
        Some(mut session) => {
            session.call(&Query::Check { kind: args.kind, path: path.clone(), directory: is_dir, by: args.by })?
        }
        None => explain(&args.policy.load()?, Subject::file(args.kind, path, is_dir), args.by)?,
    };
    if access.typed() != path.as_os_str() {
        explanation.notes.insert(0, format!("this is the real path of {}", access.typed().display()));
    }
    Ok(explanation)
}

/// No name is looked up, so the verdict is the one that comes before that.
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
    Ok(session::explain(&need, settlement, "a saved grant", &[]).beside_network(policy.settings.sandbox.network))
}

fn check_call(args: &Args, session: Option<Client>) -> Result<Explanation> {
    let explanation = match session {
        Some(mut session) => {
            let shell_tools: Option<ShellTools> = session.call(&Query::Gates)?;
            session.call_at_length(&Query::Explain(fitting(report_of(args, &shell_tools.unwrap_or_default())?)))?
        }
        None => {
            let policy = args.policy.load()?;
            let (sources, programs) = (policy.sources(), policy.find_programs());
            let around =
                Surroundings { programs: &programs, agent: Boundary::root(), git_configs: sources.git_configs() };
            let calls = typed::calls(fitting(report_of(args, &policy.calls.shell_tools)?), &around);
            let answers = Answers::load(&sources.places, policy.workspace())?;
            let needs = calls.into_iter().map(|call| Need::under(&policy, call.into(), args.by));
            let settle = |need: &Need| answers.settle(need, &Actor::default(), policy.settings.yolo);
            session::explain_calls(needs, settle, "a saved grant")
        }
    };
    explanation.context("there is nothing to judge")
}

/// What a hook would report.
fn report_of(args: &Args, shell_tools: &ShellTools) -> Result<Report> {
    let text = text::of_bytes(args.subject.as_os_str().as_bytes());
    match &args.input {
        _ if args.kind == Kind::Command => Ok(Report::of_command(&text)),
        Some(input) if !text.starts_with("skill:") => {
            let input: Value = serde_json::from_str(input).map_err(|cause| {
                Problem::new(format!("--input is not JSON: {cause}"), r#"write it as in '{"command": "ls"}'"#)
            })?;
            Ok(Report::of_event(&json!({"tool_name": text, "tool_input": input}), shell_tools))
        }
        _ => Ok(Report::of_event(&tools::event_of(&text, None), shell_tools)),
    }
}

fn explain(policy: &Policy, subject: Subject, party: Party) -> Result<Explanation> {
    let mut need = Need::under(policy, subject, party);
    Inspector::new(policy).adjust(policy, &need.subject, &mut need.verdict);
    let answers = Answers::load(&policy.sources().places, policy.workspace())?;
    let settlement = answers.settle(&need, &Actor::default(), policy.settings.yolo);
    let mut explanation = session::explain(&need, settlement, "a saved grant", &policy.settings.sandbox.lanes);
    if Plan::new(policy, &[], Vec::new()).replaces(need.subject.path()) {
        explanation.notes.push(
            "under `run` the host's file is out of sight, since the sandbox has its own /tmp, /dev and /proc".into(),
        );
    }
    Ok(explanation)
}
