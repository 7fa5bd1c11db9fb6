//! Which records a review is about.

use std::ffi::OsStr;

use jiff::Timestamp;

use crate::access::{Boundary, Kind};
use crate::journal::Record;
use crate::policy::pattern::matches_name;

/// A place to look in.
pub enum PathFilter {
    Beneath(Boundary),
    /// Any component of the path fits this pattern.
    Named(String),
}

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
    pub fn admits(&self, record: &Record) -> bool {
        let process = &record.process;
        let is_named = |wanted: &String| {
            let typed_as = process.command.split(' ').next().and_then(|word| word.rsplit('/').next());
            [process.name()].into_iter().chain(typed_as).any(|name| name.contains(wanted.as_str()))
                || *wanted == process.pid.to_string()
                || *wanted == process.exe
        };
        let is_there = |filter: &PathFilter| match filter {
            PathFilter::Beneath(top) => record.exact_path().starts_with(top),
            PathFilter::Named(pattern) => record.path.split('/').any(|name| matches_name(pattern, OsStr::new(name))),
        };
        self.since.is_none_or(|since| record.time >= since)
            && (self.kinds.is_empty() || self.kinds.contains(&record.kind))
            && self.path.as_ref().is_none_or(|filter| record.port.is_none() && is_there(filter))
            && self.process.as_ref().is_none_or(is_named)
            && (self.agent.is_none() || self.agent == record.agent)
    }
}

/// Reads a time ago, such as `10m` or `2 days`, or a date and time.
pub fn parse_since(text: &str) -> Result<Timestamp, String> {
    let ago = || jiff::ZonedDateTime::now().checked_sub(text.parse::<jiff::Span>().ok()?.abs()).ok();
    let local = || text.parse::<jiff::civil::DateTime>().ok()?.to_zoned_datetime(jiff::tz::TimeZone::system()).ok();
    let moment = text.parse().ok().or_else(|| ago().or_else(local).map(|zoned| zoned.timestamp()));
    moment.ok_or_else(|| "give a time ago, such as 10m or 2d, or a date, such as 2026-03-01 or 2026-03-01T14:30".into())
}
