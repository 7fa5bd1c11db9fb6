//! Every sentence about an access, for the prompt, the log, review and the agent alike.

mod brief;
mod explanation;
pub mod layout;
mod why;

pub use brief::{brief, call_rule_effect, file_rule_effect};
pub use explanation::Explanation;
pub use why::{limits, limits_of, why};

use crate::access::text::inert;
use crate::access::{Kind, Kinds, Level, Location, Party, Process, RealPath, TopCommand};
use crate::journal::{AccessOutcome, LogRecord, Resolution};
use crate::policy::Action;

/// The reason for refusing a rename or link that would change a file's verdict.
pub const MOVE_REFUSAL_REASON: &str =
    "Moving or linking it would change which rules guard it. A copy is judged file by file.";

/// How much of a command is shown where an answer names it.
const MAX_COMMAND_COLUMNS: usize = 60;

/// The words for one kind of access.
pub struct Words {
    /// The kind's name in policies and on the command line.
    pub name: &'static str,
    /// What follows "wants to".
    pub verb: &'static str,
}

pub fn words(kind: Kind) -> Words {
    let (name, verb) = match kind {
        Kind::Read => ("read", "read"),
        Kind::List => ("list", "list the contents of"),
        Kind::Exec => ("exec", "run"),
        Kind::Write => ("write", "create or change"),
        Kind::Delete => ("delete", "delete or move"),
        Kind::Command => ("command", "run"),
        Kind::Tool => ("tool", "use the tool"),
        Kind::Connect => ("host", "connect to"),
    };
    Words { name, verb }
}

/// Names the kinds, leaving out those that go without saying in a policy.
pub fn kinds(kinds: Kinds) -> String {
    if kinds == Kinds::ALL {
        return "all access".into();
    }
    let has_all_reading = kinds.contains(Level::Read.kinds());
    let is_implied = |kind: Kind| has_all_reading && matches!(kind, Kind::List | Kind::Exec);
    let named = kinds.iter().filter(|&kind| !is_implied(kind));
    named.map(|kind| words(kind).name).collect::<Vec<_>>().join(", ")
}

pub fn level(level: Level) -> &'static str {
    match level {
        Level::Read => "read",
        Level::Change => "read and change",
    }
}

/// How far the answers `command` and `deny-command` would reach.
pub fn for_command(level: Level, command: &TopCommand) -> String {
    let what = if level == Level::Read { " (c: only reading)" } else { "" };
    format!(
        "all that this rule asks{what}, until this ends: {}",
        layout::shorten(&inert(&command.line), MAX_COMMAND_COLUMNS)
    )
}

pub fn party(party: Party) -> &'static str {
    match party {
        Party::Agent => "the agent itself",
        Party::Children => "the commands that the agent runs",
    }
}

pub fn action(action: Action) -> &'static str {
    match action {
        Action::Allow => "allow",
        Action::Ask => "ask",
        Action::Deny => "deny",
    }
}

pub fn location(location: Location) -> &'static str {
    match location {
        Location::Inside => "inside",
        Location::External => "external",
    }
}

/// What became of an access, in a few words.
pub fn outcome(record: &LogRecord) -> &'static str {
    match (record.resolution, record.result) {
        (Resolution::Policy, _) if record.hidden => "hidden by policy",
        (Resolution::Policy, _) if record.destination.is_some() => "move or link refused",
        (Resolution::Policy, _) => "denied by policy",
        (Resolution::SelfProtection, _) => "self-protection",
        (Resolution::User, AccessOutcome::Blocked) => "denied by you",
        (Resolution::User, AccessOutcome::Allowed) => "approved by you",
        (Resolution::Grant, _) => "covered by a grant",
        (Resolution::Yolo, _) => "allowed by --yolo",
        (Resolution::Unavailable, _) if record.unlogged => "the log could not be written",
        (Resolution::Unavailable, _) => "nobody to ask",
        (Resolution::Timeout, _) => "no answer in time",
        (Resolution::Cancelled, _) => "ended while waiting",
    }
}

/// A path for people: safe to print, and starting with `~` where it can.
pub fn path(path: &RealPath, home: &RealPath) -> String {
    match path.strip_prefix(home) {
        Ok(rest) if home.parent().is_some() && rest.as_os_str().is_empty() => "~".into(),
        Ok(rest) if home.parent().is_some() => format!("~/{}", inert(rest)),
        _ => inert(&**path),
    }
}

/// A command line or else a tool's name, safe to print. `None` for a file, which has neither.
pub fn call(argv: &[String], tool: &Option<String>) -> Option<String> {
    match argv {
        [] => tool.as_ref().map(inert),
        // A construct of the shell, such as a loop, stands as one word.
        [text] => Some(inert(text)),
        words => Some(inert(Process::command_line(words))),
    }
}

/// The endpoint, the command line or the tool that a record is about. `None` for a file.
pub fn named_subject(record: &LogRecord) -> Option<String> {
    record.endpoint().map(|endpoint| endpoint.to_string()).or_else(|| call(&record.argv, &record.tool))
}

/// What a record is about, safe to print: its endpoint, command line or tool, or else its path.
pub fn subject(record: &LogRecord, home: &RealPath) -> String {
    named_subject(record).unwrap_or_else(|| path(&record.exact_path(), home))
}

/// A number with its noun, as in "1 file" and "2 files".
pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

pub fn duration(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}

pub fn local_time(time: jiff::Timestamp) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}
