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

use crate::access::text::inert;
use crate::access::{Boundary, Citation};
use crate::journal::{Record, SessionInfo};
use crate::present::{self, local_time};
use groups::{Concern, Group, Groups};

/// The records under review, and what is known around them.
pub struct Report {
    /// Each session, and whether it is still running.
    pub sessions: Vec<(SessionInfo, bool)>,
    pub groups: Groups,
    /// Approved accesses that were left out.
    pub approved_unshown: u64,
    pub home: Boundary,
}

impl Report {
    /// The facts that come first, each with its label.
    fn summary(&self) -> Vec<(&'static str, String)> {
        let mut facts = match &self.sessions[..] {
            [] => Vec::new(),
            [(info, live)] => vec![
                ("command", inert(&info.command)),
                ("workspace", present::path(&info.workspace, &self.home)),
                (
                    "session",
                    format!("{}, started {}, {}", inert(&info.id), local_time(info.started), course(info, *live)),
                ),
            ],
            all => vec![("sessions", format!("{}, since {}", all.len(), local_time(all[0].0.started)))],
        };
        let approved = self.groups.totals.allowed + self.approved_unshown;
        let hint = if self.approved_unshown > 0 { " (--approved shows those)" } else { "" };
        facts.push(("accesses", format!("{} blocked, {approved} approved{hint}", self.groups.totals.blocked)));
        facts
    }

    /// The one path of a group, or its directory and some of the names in it. A group of calls gives some of them.
    fn subject(&self, group: &Group) -> String {
        if !group.calls.is_empty() {
            return group.calls.join("; ") + if group.has_more { "; …" } else { "" };
        }
        let shown = |path| present::path(path, &self.home);
        group.only_path().map(shown).unwrap_or_else(|| {
            let names =
                group.paths.iter().take(3).map(|path| inert(path.strip_prefix(&group.directory).unwrap_or(path)));
            let more = if group.has_more || group.paths.len() > 3 { ", …" } else { "" };
            format!(
                "{}/{{{}{more}}}",
                shown(&group.directory).trim_end_matches('/'),
                names.collect::<Vec<_>>().join(", ")
            )
        })
    }
}

/// How long a session ran, and how it ended.
fn course(info: &SessionInfo, live: bool) -> String {
    let until = |end: jiff::Timestamp| present::duration(end.duration_since(info.started).as_secs());
    match (info.ended, info.status) {
        (Some(end), Some(status)) => format!("ran {}, exit {status}", until(end)),
        (Some(end), None) => format!("ran {}", until(end)),
        (None, _) if live => format!("running for {}", until(jiff::Timestamp::now())),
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

/// The program, with the agent that it ran under.
fn actor(record: &Record) -> String {
    inert(record.process.name())
        + &record.agent.as_ref().map(|agent| format!(" [{}]", inert(agent))).unwrap_or_default()
}

/// What came of an access, by which rule, and why.
fn grounds(record: &Record) -> String {
    let texts = [record.rule.as_ref().map(Citation::as_str), record.reason.as_deref()].into_iter().flatten().map(inert);
    [present::fate(record).to_owned()].into_iter().chain(texts).collect::<Vec<_>>().join(" · ")
}
