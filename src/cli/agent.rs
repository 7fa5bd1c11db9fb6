//! `pathward why` and `brief`: what the agent is told.

use std::collections::VecDeque;
use std::io::Write;

use super::live;
use super::options::{PolicyArgs, WorkspaceArg};
use super::output::{Exit, print};
use crate::access::Problem;
use crate::control::{Client, Command, Query, socket_of};
use crate::host::places::Places;
use crate::journal::reader::Reader;
use crate::journal::{Outcome, SessionInfo, keep_latest};
use crate::present;

pub fn why(args: WorkspaceArg) -> Exit {
    let (mut lines, limits): (Vec<String>, Option<String>) = match live::enclosing()? {
        Some(mut session) => (session.call(&Query::Why { new: false })?, session.call(&Query::Limits)?),
        None => {
            let (places, latest) = latest_session(&args)?;
            (why_from_outside(&places, &latest)?, latest.limits.map(present::limits))
        }
    };
    if lines.is_empty() {
        lines.push("pathward has refused nothing in this session.".into());
    }
    lines.extend(limits);
    print(lines.join("\n"))?;
    Ok(0)
}

fn latest_session(args: &WorkspaceArg) -> anyhow::Result<(Places, SessionInfo)> {
    let (places, workspace) = args.of_sessions()?;
    let latest = SessionInfo::list(&places.logs())?.into_iter().rfind(|info| info.workspace == workspace);
    let latest = latest.ok_or_else(|| {
        Problem::new(format!("no session has run in {}", workspace.display()), "start one with `pathward run`")
    })?;
    Ok((places, latest))
}

/// Outside a sandbox, as under `mount`, the workspace's latest session tells the same, or else its log.
fn why_from_outside(places: &Places, latest: &SessionInfo) -> anyhow::Result<Vec<String>> {
    if let Ok(mut session) = Client::connect(&socket_of(places, &latest.id))
        && let Ok(sentences) = session.call(&Command::Why)
    {
        return Ok(sentences);
    }
    let mut refusals = VecDeque::new();
    Reader::open(&latest.log_in(&places.logs()))?.drain(|record, _| {
        if record.result == Outcome::Blocked {
            keep_latest(&mut refusals, record, |known| known);
        }
        Ok(())
    })?;
    Ok(present::why(refusals.make_contiguous()))
}

pub fn brief(args: PolicyArgs) -> Exit {
    let text: String = match live::enclosing()? {
        Some(mut session) => session.call(&Query::Brief)?,
        None => present::brief(&args.load()?),
    };
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(0)
}
