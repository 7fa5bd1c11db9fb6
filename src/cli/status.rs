//! `pathward status`: shows the live sessions, and where this workspace's files are kept.

use serde_json::json;

use super::live;
use super::options::WorkspaceArg;
use super::output::{Exit, print};
use crate::access::RealPath;
use crate::access::text::inert;
use crate::control::Status;
use crate::history::store::Store;
use crate::host::places::{Places, WORKSPACE_POLICY};
use crate::journal::to_json;
use crate::policy::read_policy;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    workspace: WorkspaceArg,
}

pub fn run(args: Args) -> Exit {
    live::require_outside("status")?;
    let places = Places::from_environment()?;
    // Live sessions are worth listing from anywhere, the home directory included.
    let workspace = match args.workspace.resolve() {
        Ok((_, workspace)) => Some(workspace),
        Err(error) if args.workspace.workspace.is_some() => return Err(error),
        Err(_) => None,
    };
    let sessions: Vec<Status> = live::sessions(&places).into_iter().map(|(_, status)| status).collect();
    let tmp = workspace.as_ref().map(|workspace| RealPath::new_unchecked(places.private_tmp(workspace)));
    let trust = workspace.as_ref().map(|workspace| trust_of(&places, workspace)).transpose()?;
    let policy = RealPath::new_unchecked(places.user_policy());
    let logs = RealPath::new_unchecked(places.logs());
    let history = RealPath::new_unchecked(places.history());
    let history_size = Store::of(&places).size();
    if args.json {
        print(to_json(&json!({
            "workspace": workspace,
            "tmp": tmp,
            "trust": trust,
            "policy": policy,
            "logs": logs,
            "history": history,
            "history_size": history_size,
            "sessions": sessions,
        })))?;
        return Ok(0);
    }

    let print_fact = |label: &str, text: &str| print(format_args!("{label:13}{text}"));
    if let (Some(workspace), Some(trust), Some(tmp)) = (&workspace, trust, &tmp) {
        print_fact("workspace", &shown(workspace))?;
        print_fact("its policy", trust)?;
        print_fact("its /tmp", &shown(tmp))?;
    }
    let absent = if policy.exists() { "" } else { " (none yet)" };
    print_fact("your policy", &(shown(&policy) + absent))?;
    print_fact("logs", &shown(&logs))?;
    let size = crate::present::size(history_size);
    print_fact("history", &format!("{} ({size}; `pathward forget` empties it)", shown(&history)))?;
    if sessions.is_empty() {
        print("\nNo session is running.")?;
    }
    for status in &sessions {
        print_session(status)?;
    }
    Ok(0)
}

fn shown(path: &RealPath) -> String {
    inert(&**path)
}

fn print_session(status: &Status) -> std::io::Result<()> {
    let Status { info, totals, .. } = status;
    print(format_args!("\nsession {} (pid {}): {}", inert(&info.id), info.pid, inert(&info.command)))?;
    let print_fact = |label: &str, text: &str| print(format_args!("  {label:11}{text}"));
    print_fact("workspace", &shown(&info.workspace))?;
    print_fact("presets", &status.presets.join(", "))?;
    let counts = format!("{} waiting, {} blocked, {} approved", status.waiting, totals.blocked, totals.allowed);
    print_fact("accesses", &counts)?;
    if let Some(mountpoint) = &status.mountpoint {
        print_fact("mounted at", &shown(mountpoint))?;
    }
    if let Some(tmp) = &status.tmp {
        print_fact("/tmp", &shown(tmp))?;
    }
    for lane in &status.lanes {
        print_fact("lane", &shown(lane))?;
    }
    for warning in &status.warnings {
        print_fact("warning", &inert(warning))?;
    }
    Ok(())
}

/// How the workspace's policy compares with its trusted copy, in one word.
fn trust_of(places: &Places, workspace: &RealPath) -> anyhow::Result<&'static str> {
    let own = read_policy(&workspace.child(WORKSPACE_POLICY))?;
    let trusted = read_policy(&places.trusted_copy(workspace))?;
    Ok(match (own, trusted) {
        (None, None) => "none",
        (Some(_), None) => "untrusted",
        (own, trusted) if own == trusted => "trusted",
        _ => "changed",
    })
}
