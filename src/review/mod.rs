//! What `review` makes of a log: a table, a page, or a policy.

mod calls;
mod changes;
pub mod filter;
pub mod groups;
pub mod html;
pub mod interactive;
mod markup;
mod refusals;
pub mod suggest;
pub mod table;

use crate::access::RealPath;
use crate::access::text::inert;
use crate::journal::{LogRecord, SessionInfo};
use crate::present::{self, local_time};
use groups::{AccessGroups, Concern, Group};

/// A session whose log is under review.
pub struct ReviewedSession {
    pub info: SessionInfo,
    pub is_live: bool,
}

/// The records under review, in groups, with the sessions that they come from.
pub struct Overview {
    /// The sessions, oldest first. There are none if a log file was named.
    pub sessions: Vec<ReviewedSession>,
    pub groups: AccessGroups,
    /// How many approved accesses were left out of the groups.
    pub approved_unshown: u64,
    pub home: RealPath,
}

impl Overview {
    /// The facts that come first, as pairs of a label and a text.
    fn summary(&self) -> Vec<(&'static str, String)> {
        let mut facts = match &self.sessions[..] {
            [] => Vec::new(),
            [ReviewedSession { info, is_live }] => {
                let started = local_time(info.started);
                vec![
                    ("command", inert(&info.command)),
                    ("workspace", present::path(&info.workspace, &self.home)),
                    ("session", format!("{}, started {started}, {}", inert(&info.id), run_time(info, *is_live))),
                ]
            }
            all => vec![("sessions", format!("{}, since {}", all.len(), local_time(all[0].info.started)))],
        };
        let approved = self.groups.totals.allowed + self.approved_unshown;
        let hint = if self.approved_unshown > 0 { " (--approved shows those)" } else { "" };
        facts.push(("accesses", format!("{} blocked, {approved} approved{hint}", self.groups.totals.blocked)));
        facts
    }

    /// What a group is about: some of its calls, its one path, or its directory with some of the names in it.
    fn subject(&self, group: &Group) -> String {
        const MAX_NAMES: usize = 3;

        if !group.calls.is_empty() {
            let more = if group.has_more { "; …" } else { "" };
            return group.calls.join("; ") + more;
        }
        if let Some(path) = group.only_path() {
            return present::path(path, &self.home);
        }
        let directory = present::path(&group.directory, &self.home);
        let name_of = |path: &RealPath| inert(path.strip_prefix(&group.directory).unwrap_or(path));
        let names: Vec<String> = group.paths.iter().take(MAX_NAMES).map(name_of).collect();
        let more = if group.has_more || group.paths.len() > MAX_NAMES { ", …" } else { "" };
        format!("{}/{{{}{more}}}", directory.trim_end_matches('/'), names.join(", "))
    }
}

/// Says how long a session ran, and how it ended.
fn run_time(info: &SessionInfo, is_live: bool) -> String {
    let until = |end: jiff::Timestamp| present::duration(end.duration_since(info.started).as_secs());
    match (info.ended, info.status) {
        (Some(end), Some(status)) => format!("ran {}, exit {status}", until(end)),
        (Some(end), None) => format!("ran {}", until(end)),
        (None, _) if is_live => format!("running for {}", until(jiff::Timestamp::now())),
        (None, _) => "cut off".into(),
    }
}

fn heading(concern: Concern) -> &'static str {
    match concern {
        Concern::Guard => "Attempts on the guard",
        Concern::Secret => "Attempts on secrets",
        Concern::Blocked => "Blocked",
        Concern::Approved => "Approved",
    }
}

/// Names the program, with the agent that it ran under.
fn actor(record: &LogRecord) -> String {
    let program = inert(record.process.name());
    match &record.agent {
        Some(agent) => format!("{program} [{}]", inert(agent)),
        None => program,
    }
}

/// Says what came of an access, by which rule, and why.
fn explanation(record: &LogRecord) -> String {
    let mut parts = vec![present::outcome(record).to_owned()];
    if let Some(rule) = &record.rule {
        parts.push(inert(rule.as_str()));
    }
    if let Some(reason) = &record.reason {
        parts.push(inert(reason));
    }
    parts.join(" · ")
}
