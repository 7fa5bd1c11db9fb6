//! Which logs and records `review` is about.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::options::WorkspaceArg;
use super::output::say;
use super::session_history::{check_unambiguous, keep_one_by_id};
use crate::access::{Kind, Problem};
use crate::host::places::Places;
use crate::journal::reader::LogReader;
use crate::journal::{AccessOutcome, LogRecord, SessionInfo};
use crate::policy::{PolicyOptions, PolicySources};
use crate::review::filter::{Filter, PathFilter, parse_since};
use crate::review::groups::AccessGroups;
use crate::review::{Overview, ReviewedSession};
use crate::sys::process::raise_descriptor_limit;

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Review the session whose id begins or ends with this [default: the workspace's latest]
    #[arg(long, value_name = "ID", conflicts_with_all = ["all", "log"])]
    session: Option<String>,
    /// Review all of the workspace's sessions
    #[arg(long, alias = "all-sessions", conflicts_with = "log")]
    all: bool,
    /// Review this log file, such as one from `run --log`
    #[arg(long, value_name = "FILE", conflicts_with = "sessions")]
    log: Option<PathBuf>,
    /// Only records since a time ago (10m, 2d) or a date; looks in all sessions unless --session names one
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    since: Option<jiff::Timestamp>,
    /// Only these kinds of access
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    kind: Vec<Kind>,
    /// Only paths at or beneath this one; a value with no slash, such as '*.key', is matched against each component
    #[arg(long)]
    path: Option<PathBuf>,
    /// Only programs with this in their name
    #[arg(long, value_name = "NAME")]
    process: Option<String>,
    /// Only accesses that were made under this agent
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Show the approved accesses too
    #[arg(long)]
    pub approved: bool,
}

/// Which of the workspace's sessions are meant if no filter chooses them.
#[derive(Clone, Copy, PartialEq)]
pub enum DefaultSessions {
    Latest,
    /// The latest session, and those that start after it. There need not be any yet.
    LatestAndLater,
    All,
}

/// The value of `--path` is a pattern for a name, unless it has a slash or can only mean a directory.
fn path_filter(path: &Path, places: &Places) -> Result<PathFilter> {
    match path.to_str() {
        Some(name) if !name.contains('/') && ![".", "..", "~"].contains(&name) => Ok(PathFilter::Named(name.into())),
        _ => Ok(PathFilter::Beneath(places.resolve(path)?)),
    }
}

/// The logs under review.
pub struct LogSelection<'a> {
    filters: &'a Filters,
    workspace: &'a WorkspaceArg,
    default_sessions: DefaultSessions,
    pub places: Places,
    filter: Filter,
    /// The sessions whose logs are open. There are none if a log file was named.
    pub sessions: Vec<SessionInfo>,
    /// A reader for each log, sorted by the start of its session.
    readers: BTreeMap<(jiff::Timestamp, PathBuf), LogReader>,
}

impl<'a> LogSelection<'a> {
    pub fn new(filters: &'a Filters, workspace: &'a WorkspaceArg, default_sessions: DefaultSessions) -> Result<Self> {
        let places = Places::from_environment()?;
        let path = match &filters.path {
            Some(path) => Some(path_filter(path, &places)?),
            None => None,
        };
        let filter = Filter {
            since: filters.since,
            kinds: filters.kind.clone(),
            path,
            process: filters.process.clone(),
            agent: filters.agent.clone(),
        };
        if filters.log.is_none() && filters.session.is_none() {
            let (_, found) = workspace.resolve_behind_mount()?;
            // A review changes nothing, so a hint is enough.
            check_unambiguous(&places, workspace, &found).unwrap_or_else(say);
        }
        let mut selection = Self {
            filters,
            workspace,
            default_sessions,
            places,
            filter,
            sessions: Vec::new(),
            readers: BTreeMap::new(),
        };
        match &filters.log {
            Some(log) => selection.open(Default::default(), log)?,
            None => selection.open_sessions()?,
        }
        Ok(selection)
    }

    fn open(&mut self, started: jiff::Timestamp, log: &Path) -> Result<()> {
        let reader = LogReader::open(log).with_context(|| format!("cannot read the log {}", log.display()))?;
        self.readers.insert((started, log.into()), reader);
        Ok(())
    }

    /// Opens the logs that are asked for and not open yet.
    pub fn open_sessions(&mut self) -> Result<()> {
        let filters = self.filters;
        let logs = self.places.logs();
        if filters.log.is_some() {
            return Ok(());
        }
        raise_descriptor_limit();
        let mut found = SessionInfo::list(&logs).with_context(|| format!("cannot list {}", logs.display()))?;
        found.retain(|info| info.log_path(&logs).exists());
        if let Some(id) = &filters.session {
            keep_one_by_id(&mut found, id)?;
        } else {
            let (_, workspace) = self.workspace.resolve_behind_mount()?;
            found.retain(|info| info.workspace == workspace);
            ensure!(
                !found.is_empty() || self.default_sessions != DefaultSessions::Latest,
                Problem::new(
                    format!("no session has run in {}", workspace.display()),
                    "start one with `pathward run`, or name another --workspace"
                )
            );
            let wants_all = filters.all || self.default_sessions == DefaultSessions::All || filters.since.is_some();
            // The first call takes the latest session. Later calls add those that have started since.
            if !wants_all && let Some(first) = self.sessions.first().or(found.last()) {
                let earliest = first.started;
                found.retain(|info| info.started >= earliest);
            }
        }
        for info in found {
            if self.sessions.iter().all(|known| known.id != info.id) {
                self.open(info.started, &info.log_path(&logs))?;
                self.sessions.push(info);
            }
        }
        Ok(())
    }

    /// Calls `action` for each record that has come since the last call and that the filters admit, with its line.
    pub fn read_new(&mut self, mut action: impl FnMut(LogRecord, &str) -> io::Result<()>) -> io::Result<()> {
        for reader in self.readers.values_mut() {
            reader.drain(|record, line| if self.filter.admits(&record) { action(record, line) } else { Ok(()) })?;
        }
        Ok(())
    }

    /// How many lines could not be read as records.
    pub fn unreadable(&self) -> u64 {
        self.readers.values().map(|reader| reader.unreadable).sum()
    }

    /// Reads the logs to their ends, and groups the records.
    pub fn overview(&mut self) -> io::Result<Overview> {
        let shows_approved = self.filters.approved;
        let mut groups = AccessGroups::default();
        let mut approved_unshown = 0;
        self.read_new(|record, _| {
            if shows_approved || record.result == AccessOutcome::Blocked {
                groups.add(record);
            } else {
                approved_unshown += record.count;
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

    /// The sources of the policy that the last reviewed session had, as far as its files still exist, and then `extra`.
    pub fn sources(&self, extra: Option<&Path>) -> Result<PolicySources> {
        let Some(info) = self.sessions.last() else {
            let mut sources = self.workspace.sources()?;
            sources.options.files.extend(extra.map(Into::into));
            return Ok(sources);
        };
        let files = info.policies.iter().map(|file| file.to_path_buf()).filter(|file| file.exists());
        let options = PolicyOptions {
            files: files.chain(extra.map(Into::into)).collect(),
            bare: info.bare,
            ..PolicyOptions::default()
        };
        Ok(PolicySources::gather(self.places.clone(), info.workspace.clone(), options)?)
    }
}
