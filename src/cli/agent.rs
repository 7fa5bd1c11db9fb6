//! `pathward why` and `brief`: what the agent is told.

use std::collections::VecDeque;
use std::io::Write;

use super::live;
use super::options::{PolicyArgs, WorkspaceArg};
use super::output::{Exit, print};
use crate::access::{Problem, RealPath};
use crate::control::{Client, ControlRequest, Query, socket_of};
use crate::host::places::Places;
use crate::journal::reader::LogReader;
use crate::journal::{AccessOutcome, SessionInfo, keep_latest};
use crate::present;

pub fn why(args: WorkspaceArg) -> Exit {
    let mut lines: Vec<String>;
    let limits: Option<String>;
    if let Some(mut session) = live::enclosing_session()? {
        lines = session.call(&Query::Why { new: false })?;
        limits = session.call(&Query::Limits)?;
    } else {
        let (places, workspace) = args.resolve_behind_mount()?;
        let latest = latest_session(&places, &workspace)?;
        lines = why_from_outside(&places, &latest)?;
        limits = latest.limits.map(present::limits);
    }
    if lines.is_empty() {
        lines.push("pathward has refused nothing in this session.".into());
    }
    lines.extend(limits);
    print(lines.join("\n"))?;
    Ok(0)
}

fn latest_session(places: &Places, workspace: &RealPath) -> anyhow::Result<SessionInfo> {
    let latest = SessionInfo::list(&places.logs())?.into_iter().rfind(|info| info.workspace == *workspace);
    let latest = latest.ok_or_else(|| {
        Problem::new(format!("no session has run in {}", workspace.display()), "start one with `pathward run`")
    })?;
    Ok(latest)
}

/// The sentences of `why` for a caller outside any sandbox, as under `mount`. They come from the session if it still
/// runs, and else from its log.
fn why_from_outside(places: &Places, latest: &SessionInfo) -> anyhow::Result<Vec<String>> {
    if let Ok(mut session) = Client::connect(&socket_of(places, &latest.id))
        && let Ok(sentences) = session.call(&ControlRequest::Why)
    {
        return Ok(sentences);
    }
    let mut refusals = VecDeque::new();
    LogReader::open(&latest.log_path(&places.logs()))?.drain(|record, _| {
        if record.result == AccessOutcome::Blocked {
            keep_latest(&mut refusals, record, |known| known);
        }
        Ok(())
    })?;
    Ok(present::why(refusals.make_contiguous()))
}

pub fn brief(args: PolicyArgs) -> Exit {
    let text: String = match live::enclosing_session()? {
        Some(mut session) => session.call(&Query::Brief)?,
        None => present::brief(&args.load()?),
    };
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(0)
}
