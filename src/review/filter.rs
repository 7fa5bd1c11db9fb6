//! Which records a review is about.

use std::ffi::OsStr;

use jiff::Timestamp;

use crate::access::{Kind, Process, RealPath};
use crate::journal::LogRecord;
use crate::policy::pattern::matches_name;

/// What `--path` asks of a record's path.
pub enum PathFilter {
    /// The path is this one, or lies beneath it.
    Beneath(RealPath),
    /// Any component of the path fits this pattern.
    Named(String),
}

impl PathFilter {
    fn admits(&self, record: &LogRecord) -> bool {
        // The path of a connection means nothing.
        if record.port.is_some() {
            return false;
        }
        match self {
            Self::Beneath(top) => record.exact_path().starts_with(top),
            Self::Named(pattern) => record.path.split('/').any(|name| matches_name(pattern, OsStr::new(name))),
        }
    }
}

/// The conditions that a record must all meet. A field that is empty or `None` admits any record.
#[derive(Default)]
pub struct Filter {
    pub since: Option<Timestamp>,
    pub kinds: Vec<Kind>,
    pub path: Option<PathFilter>,
    /// A part of the name of the program, its whole path, or its process id.
    pub process: Option<String>,
    pub agent: Option<String>,
}

impl Filter {
    pub fn admits(&self, record: &LogRecord) -> bool {
        self.since.is_none_or(|since| record.time >= since)
            && (self.kinds.is_empty() || self.kinds.contains(&record.kind))
            && self.path.as_ref().is_none_or(|filter| filter.admits(record))
            && self.process.as_ref().is_none_or(|wanted| process_matches(&record.process, wanted))
            && (self.agent.is_none() || self.agent == record.agent)
    }
}

fn process_matches(process: &Process, wanted: &str) -> bool {
    let name_as_typed = process.command.split(' ').next().and_then(|word| word.rsplit('/').next());
    process.name().contains(wanted)
        || name_as_typed.is_some_and(|name| name.contains(wanted))
        || wanted == process.pid.to_string()
        || wanted == process.exe
}

/// Reads a time ago, such as `10m` or `2 days`, or a date and time.
pub fn parse_since(text: &str) -> Result<Timestamp, String> {
    let moment = text.parse().ok().or_else(|| parse_time_ago(text)).or_else(|| parse_local_time(text));
    moment.ok_or_else(|| "give a time ago, such as 10m or 2d, or a date, such as 2026-03-01 or 2026-03-01T14:30".into())
}

fn parse_time_ago(text: &str) -> Option<Timestamp> {
    let span: jiff::Span = text.parse().ok()?;
    Some(jiff::ZonedDateTime::now().checked_sub(span.abs()).ok()?.timestamp())
}

fn parse_local_time(text: &str) -> Option<Timestamp> {
    let time: jiff::civil::DateTime = text.parse().ok()?;
    Some(time.to_zoned_datetime(jiff::tz::TimeZone::system()).ok()?.timestamp())
}
