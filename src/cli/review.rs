//! `pathward review`

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags};

use super::live;
use super::options::WorkspaceArg;
use super::output::{Exit, print, say};
use super::past::Past;
use super::selection::{Filters, Scope, Selection};
use crate::access::text::inert;
use crate::history::view::Changes;
use crate::journal::{Outcome, inert_json, to_json};
use crate::review::suggest::Suggester;
use crate::review::table::{self, Style};
use crate::review::{html, interactive};
use crate::sys::wait::wait;
use crate::{policy, present};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("view").args(["html", "suggest", "interactive", "sessions"]))]
pub struct Args {
    /// Print the log's records, one a line
    #[arg(long, conflicts_with_all = ["html", "suggest", "interactive"])]
    json: bool,
    /// Write one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print a policy under which there would have been no questions
    #[arg(long)]
    suggest: bool,
    /// Decide on each group, and save the decisions as rules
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
    let scope = match args {
        Args { sessions: true, .. } => Scope::All,
        Args { follow: true, .. } => Scope::LatestAndLater,
        _ => Scope::Latest,
    };
    let mut selection = Selection::new(&args.filters, &args.workspace, scope)?;
    let (home, style) = (selection.places.home.clone(), Style::for_stdout());
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    if args.sessions {
        list_sessions(&mut selection, &mut out, style, args.json)?;
    } else if args.json || args.follow {
        loop {
            selection.each(|record, line| {
                match (args.filters.approved || record.result == Outcome::Blocked, args.json) {
                    (false, _) => Ok(()),
                    (true, true) => writeln!(out, "{}", inert_json(line)),
                    (true, false) => writeln!(out, "{}", table::record_line(&record, &home, style)),
                }
            })?;
            out.flush()?;
            if !args.follow || is_closed_after(Duration::from_millis(200)) {
                break;
            }
            selection.open_sessions()?;
        }
    } else if args.suggest {
        let policy = policy::load(&selection.sources(None)?)?;
        let mut suggester = Suggester::new(&policy);
        selection.each(|record, _| {
            suggester.add(&record);
            Ok(())
        })?;
        out.write_all(suggester.finish()?.as_bytes())?;
    } else if let Some(file) = &args.html {
        std::fs::write(file, html::page(&selection.report()?, changes_of(&selection)?))
            .with_context(|| format!("cannot write {}", file.display()))?;
        print(format_args!("Wrote {}.", inert(file)))?;
    } else if args.interactive {
        let named = args.save_to.as_ref().map(|file| selection.places.absolute(file));
        let (report, file) = (selection.report()?, named.clone().unwrap_or_else(|| selection.places.user_policy()));
        let load = || {
            selection
                .sources(named.as_deref().filter(|file| file.exists()))
                .and_then(|sources| Ok(policy::load(&sources)?))
        };
        interactive::walk(&report, &file, || load().map_err(io::Error::other))?;
    } else {
        table::print(&mut out, &selection.report()?, style)?;
    }
    out.flush()?;
    match selection.unreadable() {
        0 => {}
        lines => say(format_args!(
            "passed over {} that this version cannot read as records",
            present::count(lines, "line", "lines")
        )),
    }
    Ok(0)
}

/// What the session has changed, if the review is of one alone.
fn changes_of(selection: &Selection) -> Result<Option<Changes>> {
    let [session] = &selection.sessions[..] else { return Ok(None) };
    let past = Past::of(selection.places.clone(), session.clone())?;
    let read = || Changes::read(&past.store, &past.folder, past.is_live(), None, &past.places.home);
    Ok(past.folder.exists().then(read).transpose()?)
}

/// Waits, and says whether the reader of stdout has gone meanwhile.
fn is_closed_after(pause: Duration) -> bool {
    let mut stdout = [PollFd::from_borrowed_fd(rustix::stdio::stdout(), PollFlags::empty())];
    wait(&mut stdout, Some(pause));
    !stdout[0].revents().is_empty()
}

fn list_sessions(selection: &mut Selection, out: &mut impl Write, style: Style, json: bool) -> Result<()> {
    let mut blocked: BTreeMap<String, u64> = BTreeMap::new();
    selection.each(|record, _| {
        *blocked.entry(record.session).or_default() += if record.result == Outcome::Blocked { record.count } else { 0 };
        Ok(())
    })?;
    for info in &selection.sessions {
        let (live, blocked) = (info.is_live(&selection.places.logs()), blocked.get(&info.id).copied().unwrap_or(0));
        let mut object = serde_json::to_value(info)?;
        (object["live"], object["blocked"]) = (live.into(), blocked.into());
        writeln!(out, "{}", if json { to_json(&object) } else { table::session_line(info, live, blocked, style) })?;
    }
    Ok(())
}
