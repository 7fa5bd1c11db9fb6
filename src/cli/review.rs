//! `pathward review`

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::options::{PolicyArgs, WorkspaceArg, absolute};
use super::{Exit, live, print, say};
use crate::access::Kind;
use crate::access::places::Places;
use crate::journal::groups::Groups;
use crate::journal::reader::Reader;
use crate::journal::{Outcome, Record, SessionInfo, inert_json};
use crate::policy::{Options, Sources};
use crate::review::filter::{Filter, PathFilter, parse_since};
use crate::review::suggest::Learner;
use crate::review::table::{self, Style};
use crate::review::{Report, html, interactive};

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

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
struct Filters {
    /// This session, in place of the workspace's latest
    #[arg(long, value_name = "ID", conflicts_with_all = ["all", "log"])]
    session: Option<String>,
    /// All of the workspace's sessions
    #[arg(long, alias = "all-sessions", conflicts_with = "log")]
    all: bool,
    /// A log file, such as one from `run --log`
    #[arg(long, value_name = "FILE", conflicts_with = "sessions")]
    log: Option<PathBuf>,
    /// Only since a time ago (10m, 2d) or a date, in all sessions unless one is named
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    since: Option<jiff::Timestamp>,
    /// Only these kinds of access
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    kind: Vec<Kind>,
    /// Only at or beneath this path or, with no slash, under a name such as '*.key'
    #[arg(long)]
    path: Option<PathBuf>,
    /// Only programs with this in their name
    #[arg(long, value_name = "NAME")]
    process: Option<String>,
    /// Only under this agent
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Show the approved accesses too
    #[arg(long)]
    approved: bool,
}

/// The logs under review.
struct Selection<'a> {
    args: &'a Args,
    places: Places,
    filter: Filter,
    sessions: Vec<SessionInfo>,
    readers: BTreeMap<(jiff::Timestamp, PathBuf), Reader>,
}

pub fn run(args: Args) -> Exit {
    live::require_outside("review")?;
    let mut selection = Selection::new(&args)?;
    let (home, style) = (selection.places.home.clone(), Style::for_stdout());
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    if args.sessions {
        list_sessions(&mut selection, &mut out, style)?;
    } else if args.json || args.follow {
        loop {
            selection.each(|record, line| {
                match (args.filters.approved || record.result == Outcome::Blocked, args.json) {
                    (false, _) => Ok(()),
                    (true, true) => writeln!(out, "{}", inert_json(line)),
                    (true, false) => writeln!(out, "{}", table::line(&record, &home, style)),
                }
            })?;
            out.flush()?;
            if !args.follow || is_closed_after(Duration::from_millis(200)) {
                break;
            }
            selection.open_sessions()?;
        }
    } else if args.suggest {
        let policy = selection.sources(None)?.load()?;
        let mut learner = Learner::new(&policy);
        selection.each(|record, _| {
            learner.add(&record);
            Ok(())
        })?;
        out.write_all(learner.finish()?.as_bytes())?;
    } else if let Some(file) = &args.html {
        std::fs::write(file, html::page(&selection.report()?))
            .with_context(|| format!("cannot write {}", file.display()))?;
        print(format_args!("Wrote {}.", crate::access::text::inert(file)))?;
    } else if args.interactive {
        let named = args.save_to.as_ref().map(|file| absolute(&selection.places, file));
        let (report, file) = (selection.report()?, named.clone().unwrap_or_else(|| selection.places.user_policy()));
        let load =
            || selection.sources(named.as_deref().filter(|file| file.exists())).and_then(|sources| Ok(sources.load()?));
        interactive::walk(&report, &file, || load().map_err(io::Error::other))?;
    } else {
        table::print(&mut out, &selection.report()?, style)?;
    }
    out.flush()?;
    match selection.readers.values().map(|reader| reader.unreadable).sum() {
        0 => {}
        lines => say(format_args!(
            "passed over {} that this version cannot read as records",
            crate::present::count(lines, "line", "lines")
        )),
    }
    Ok(0)
}

/// Waits, and says whether the reader of stdout has gone meanwhile.
fn is_closed_after(pause: Duration) -> bool {
    let mut stdout =
        [rustix::event::PollFd::from_borrowed_fd(rustix::stdio::stdout(), rustix::event::PollFlags::empty())];
    rustix::event::poll(&mut stdout, pause.try_into().ok().as_ref()) == Ok(1)
}

fn list_sessions(selection: &mut Selection, out: &mut impl Write, style: Style) -> Result<()> {
    let mut blocked: BTreeMap<String, u64> = BTreeMap::new();
    selection.each(|record, _| {
        *blocked.entry(record.session).or_default() += if record.result == Outcome::Blocked { record.count } else { 0 };
        Ok(())
    })?;
    for info in &selection.sessions {
        let (live, blocked) = (info.is_live(&selection.places.logs()), blocked.get(&info.id).copied().unwrap_or(0));
        let mut object = serde_json::to_value(info)?;
        (object["live"], object["blocked"]) = (live.into(), blocked.into());
        writeln!(
            out,
            "{}",
            if selection.args.json {
                crate::journal::to_json(&object)
            } else {
                table::session_line(info, live, blocked, style)
            }
        )?;
    }
    Ok(())
}

impl<'a> Selection<'a> {
    fn new(args: &'a Args) -> Result<Self> {
        let (places, filters) = (Places::from_environment()?, &args.filters);
        let path = filters.path.as_deref().map(|path| {
            match path.to_str().filter(|text| !text.contains('/') && ![".", "..", "~"].contains(text)) {
                Some(name) => Ok(PathFilter::Named(name.into())),
                None => places.resolve(path).map(PathFilter::Beneath),
            }
        });
        let filter = Filter {
            since: filters.since,
            kinds: filters.kind.clone(),
            path: path.transpose()?,
            process: filters.process.clone(),
            agent: filters.agent.clone(),
        };
        let mut selection = Self { args, places, filter, sessions: Vec::new(), readers: BTreeMap::new() };
        match &filters.log {
            Some(log) => selection.open(Default::default(), log)?,
            None => selection.open_sessions()?,
        }
        Ok(selection)
    }

    fn open(&mut self, started: jiff::Timestamp, log: &Path) -> Result<()> {
        let reader = Reader::open(log).with_context(|| format!("cannot read the log {}", log.display()))?;
        self.readers.insert((started, log.into()), reader);
        Ok(())
    }

    /// Opens the logs that are asked for and not open yet.
    fn open_sessions(&mut self) -> Result<()> {
        let (args, logs) = (self.args, self.places.logs());
        if args.filters.log.is_some() {
            return Ok(());
        }
        crate::sys::process::raise_descriptor_limit();
        let mut found = SessionInfo::list(&logs).with_context(|| format!("cannot list {}", logs.display()))?;
        found.retain(|info| info.log_in(&logs).exists());
        if let Some(id) = &args.filters.session {
            found.retain(|info| info.id.starts_with(id) || info.id.ends_with(id));
            ensure!(
                found.len() == 1,
                "{} sessions have an id like {id}; `pathward review --sessions` lists them",
                found.len()
            );
        } else {
            let (_, workspace) = args.workspace.resolve()?;
            found.retain(|info| info.workspace == workspace);
            ensure!(
                !found.is_empty() || args.follow || args.sessions,
                "no session has run in {}; start one with `pathward run`, or name another --workspace",
                workspace.display()
            );
            let all = args.filters.all || args.sessions || args.filters.since.is_some();
            let first = self.sessions.first().or(found.last()).map(|info| info.started);
            found.retain(|info| all || Some(info.started) >= first);
        }
        for info in found {
            if self.sessions.iter().all(|known| known.id != info.id) {
                self.open(info.started, &info.log_in(&logs))?;
                self.sessions.push(info);
            }
        }
        Ok(())
    }

    /// Passes on the records that have come since the last call, and that the filters admit.
    fn each(&mut self, mut action: impl FnMut(Record, &str) -> io::Result<()>) -> io::Result<()> {
        let filter = &self.filter;
        self.readers.values_mut().try_for_each(|reader| {
            reader.drain(|record, line| if filter.admits(&record) { action(record, line) } else { Ok(()) })
        })
    }

    fn report(&mut self) -> io::Result<Report> {
        let (mut groups, mut approved_unshown, approved) = (Groups::default(), 0, self.args.filters.approved);
        self.each(|record, _| {
            match approved || record.result == Outcome::Blocked {
                true => groups.add(record),
                false => approved_unshown += record.count,
            }
            Ok(())
        })?;
        let sessions = self.sessions.iter().map(|info| (info.clone(), info.is_live(&self.places.logs()))).collect();
        Ok(Report { sessions, groups, approved_unshown, home: self.places.home.clone() })
    }

    /// The policy that the reviewed session had, as far as its files still say, with one more file.
    fn sources(&self, extra: Option<&Path>) -> Result<Sources> {
        let Some(info) = self.sessions.last() else {
            let mut sources =
                PolicyArgs { workspace: self.args.workspace.clone(), ..PolicyArgs::default() }.sources()?;
            sources.options.files.extend(extra.map(Into::into));
            return Ok(sources);
        };
        let files = info.policies.iter().map(|file| file.to_path_buf()).filter(|file| file.exists());
        let options =
            Options { files: files.chain(extra.map(Into::into)).collect(), bare: info.bare, ..Options::default() };
        Ok(Sources::gather(self.places.clone(), info.workspace.clone(), options)?)
    }
}
