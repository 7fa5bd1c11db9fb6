//! `pathward review`: shows what the logs hold, and turns it into policy.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags};

use super::live;
use super::options::WorkspaceArg;
use super::output::{Exit, print, say};
use super::selection::{DefaultSessions, Filters, LogSelection};
use super::session_history::SessionHistory;
use crate::access::text::inert;
use crate::history::view::Changes;
use crate::journal::{AccessOutcome, inert_json, to_json};
use crate::review::suggest::Suggester;
use crate::review::table::{self, Style};
use crate::review::{html, interactive};
use crate::sys::wait::wait;
use crate::{policy, present};

/// How often `--follow` looks for new records.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("view").args(["html", "suggest", "interactive", "sessions"]))]
pub struct Args {
    /// Print the log's records as JSON, one per line
    #[arg(long, conflicts_with_all = ["html", "suggest", "interactive"])]
    json: bool,
    /// Write the review to this file, as a self-contained HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print a policy under which there would have been no questions
    #[arg(long)]
    suggest: bool,
    /// Go through the blocked accesses group by group, and save your decisions as rules
    #[arg(long, short)]
    interactive: bool,
    /// Where --interactive saves its rules [default: your own policy]
    #[arg(long, value_name = "FILE", requires = "interactive")]
    save_to: Option<PathBuf>,
    /// List the workspace's sessions
    #[arg(long)]
    sessions: bool,
    /// Keep printing records as they come, from later sessions too
    #[arg(long, short, conflicts_with = "view")]
    follow: bool,
    #[command(flatten)]
    workspace: WorkspaceArg,
    #[command(flatten)]
    filters: Filters,
}

pub fn run(args: Args) -> Exit {
    live::require_outside("review")?;
    let default_sessions = if args.sessions {
        DefaultSessions::All
    } else if args.follow {
        DefaultSessions::LatestAndLater
    } else {
        DefaultSessions::Latest
    };
    let mut selection = LogSelection::new(&args.filters, &args.workspace, default_sessions)?;
    let style = Style::for_stdout();
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    if args.sessions {
        list_sessions(&mut selection, &mut out, style, args.json)?;
    } else if args.json || args.follow {
        print_records(&mut selection, &mut out, style, &args)?;
    } else if args.suggest {
        out.write_all(suggest_policy(&mut selection)?.as_bytes())?;
    } else if let Some(file) = &args.html {
        let page = html::page(&selection.overview()?, changes_of(&selection)?);
        std::fs::write(file, page).with_context(|| format!("cannot write {}", file.display()))?;
        print(format_args!("Wrote {}.", inert(file)))?;
    } else if args.interactive {
        decide_interactively(&mut selection, args.save_to.as_deref())?;
    } else {
        table::print(&mut out, &selection.overview()?, style)?;
    }
    out.flush()?;
    let unreadable = selection.unreadable();
    if unreadable > 0 {
        let lines = present::count(unreadable, "line", "lines");
        say(format_args!("passed over {lines} that this version cannot read as records"));
    }
    Ok(0)
}

/// Prints each record on a line. With `--follow`, it goes on until the reader of stdout has gone.
fn print_records(selection: &mut LogSelection, out: &mut impl Write, style: Style, args: &Args) -> Result<()> {
    let home = selection.places.home.clone();
    loop {
        selection.read_new(|record, line| {
            if record.result != AccessOutcome::Blocked && !args.filters.approved {
                Ok(())
            } else if args.json {
                writeln!(out, "{}", inert_json(line))
            } else {
                writeln!(out, "{}", table::record_line(&record, &home, style))
            }
        })?;
        out.flush()?;
        if !args.follow {
            return Ok(());
        }
        let is_closed = wait_for_stdout_to_close(FOLLOW_INTERVAL);
        if is_closed {
            return Ok(());
        }
        selection.open_sessions()?;
    }
}

fn suggest_policy(selection: &mut LogSelection) -> Result<String> {
    let policy = policy::load(&selection.sources(None)?)?;
    let mut suggester = Suggester::new(&policy);
    selection.read_new(|record, _| {
        suggester.add(&record);
        Ok(())
    })?;
    Ok(suggester.finish()?)
}

/// Saves the decisions in `save_to`, or else in the user's own policy.
fn decide_interactively(selection: &mut LogSelection, save_to: Option<&Path>) -> Result<()> {
    let save_to = save_to.map(|file| selection.places.absolute(file));
    let overview = selection.overview()?;
    let file = save_to.clone().unwrap_or_else(|| selection.places.user_policy());
    let load = || -> Result<policy::Policy> {
        // The file may not exist until the first decision is saved.
        let sources = selection.sources(save_to.as_deref().filter(|file| file.exists()))?;
        Ok(policy::load(&sources)?)
    };
    Ok(interactive::walk(&overview, &file, || load().map_err(io::Error::other))?)
}

/// What the session has changed, if the review is of one session alone and that has a history.
fn changes_of(selection: &LogSelection) -> Result<Option<Changes>> {
    let [session] = &selection.sessions[..] else { return Ok(None) };
    let history = SessionHistory::of(selection.places.clone(), session.clone())?;
    if !history.folder.exists() {
        return Ok(None);
    }
    Ok(Some(history.changes(None)?))
}

/// Waits for at most `timeout`, and says whether the reader of stdout has gone.
fn wait_for_stdout_to_close(timeout: Duration) -> bool {
    let mut stdout = [PollFd::from_borrowed_fd(rustix::stdio::stdout(), PollFlags::empty())];
    wait(&mut stdout, Some(timeout));
    !stdout[0].revents().is_empty()
}

fn list_sessions(selection: &mut LogSelection, out: &mut impl Write, style: Style, json: bool) -> Result<()> {
    let mut blocked_by_session: BTreeMap<String, u64> = BTreeMap::new();
    selection.read_new(|record, _| {
        if record.result == AccessOutcome::Blocked {
            *blocked_by_session.entry(record.session).or_default() += record.count;
        }
        Ok(())
    })?;
    for info in &selection.sessions {
        let is_live = info.is_live(&selection.places.logs());
        let blocked = blocked_by_session.get(&info.id).copied().unwrap_or(0);
        if json {
            let mut object = serde_json::to_value(info)?;
            object["live"] = is_live.into();
            object["blocked"] = blocked.into();
            writeln!(out, "{}", to_json(&object))?;
        } else {
            writeln!(out, "{}", table::session_line(info, is_live, blocked, style))?;
        }
    }
    Ok(())
}
