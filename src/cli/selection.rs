//! Which logs and records `review` is about.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::options::{PolicyArgs, WorkspaceArg};
use crate::access::{Kind, Problem};
use crate::host::places::Places;
use crate::journal::reader::Reader;
use crate::journal::{Outcome, Record, SessionInfo};
use crate::policy::{Options, Sources};
use crate::review::filter::{Filter, PathFilter, parse_since};
use crate::review::groups::Groups;
use crate::review::{Overview, ReviewedSession};
use crate::sys::process::raise_descriptor_limit;

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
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
    pub approved: bool,
}

/// Which of the workspace's sessions are meant, unless a filter says.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Latest,
    LatestAndLater,
    All,
}

/// The logs under review.
pub struct Selection<'a> {
    filters: &'a Filters,
    workspace: &'a WorkspaceArg,
    scope: Scope,
    pub places: Places,
    filter: Filter,
    pub sessions: Vec<SessionInfo>,
    readers: BTreeMap<(jiff::Timestamp, PathBuf), Reader>,
}

impl<'a> Selection<'a> {
    pub fn new(filters: &'a Filters, workspace: &'a WorkspaceArg, scope: Scope) -> Result<Self> {
        let places = Places::from_environment()?;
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
        let mut selection =
            Self { filters, workspace, scope, places, filter, sessions: Vec::new(), readers: BTreeMap::new() };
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
    pub fn open_sessions(&mut self) -> Result<()> {
        let (filters, logs) = (self.filters, self.places.logs());
        if filters.log.is_some() {
            return Ok(());
        }
        raise_descriptor_limit();
        let mut found = SessionInfo::list(&logs).with_context(|| format!("cannot list {}", logs.display()))?;
        found.retain(|info| info.log_in(&logs).exists());
        if let Some(id) = &filters.session {
            found.retain(|info| info.id.starts_with(id) || info.id.ends_with(id));
            ensure!(
                found.len() == 1,
                Problem::new(
                    format!("{} sessions have an id like {id}", found.len()),
                    "give more of one from `pathward review --sessions`"
                )
            );
        } else {
            let (_, workspace) = self.workspace.of_sessions()?;
            found.retain(|info| info.workspace == workspace);
            ensure!(
                !found.is_empty() || self.scope != Scope::Latest,
                Problem::new(
                    format!("no session has run in {}", workspace.display()),
                    "start one with `pathward run`, or name another --workspace"
                )
            );
            let all = filters.all || self.scope == Scope::All || filters.since.is_some();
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
    pub fn each(&mut self, mut action: impl FnMut(Record, &str) -> io::Result<()>) -> io::Result<()> {
        let filter = &self.filter;
        self.readers.values_mut().try_for_each(|reader| {
            reader.drain(|record, line| if filter.admits(&record) { action(record, line) } else { Ok(()) })
        })
    }

    /// How many lines were no record.
    pub fn unreadable(&self) -> u64 {
        self.readers.values().map(|reader| reader.unreadable).sum()
    }

    pub fn report(&mut self) -> io::Result<Overview> {
        let (mut groups, mut approved_unshown, approved) = (Groups::default(), 0, self.filters.approved);
        self.each(|record, _| {
            match approved || record.result == Outcome::Blocked {
                true => groups.add(record),
                false => approved_unshown += record.count,
            }
            Ok(())
        })?;
        let sessions = self
            .sessions
            .iter()
            .map(|info| ReviewedSession { info: info.clone(), is_live: info.is_live(&self.places.logs()) })
            .collect();
        Ok(Overview { sessions, groups, approved_unshown, home: self.places.home.clone() })
    }

    /// The policy that the reviewed session had, as far as its files still say, with one more file.
    pub fn sources(&self, extra: Option<&Path>) -> Result<Sources> {
        let Some(info) = self.sessions.last() else {
            let mut sources = PolicyArgs { workspace: self.workspace.clone(), ..PolicyArgs::default() }.sources()?;
            sources.options.files.extend(extra.map(Into::into));
            return Ok(sources);
        };
        let files = info.policies.iter().map(|file| file.to_path_buf()).filter(|file| file.exists());
        let options =
            Options { files: files.chain(extra.map(Into::into)).collect(), bare: info.bare, ..Options::default() };
        Ok(Sources::gather(self.places.clone(), info.workspace.clone(), options)?)
    }
}
