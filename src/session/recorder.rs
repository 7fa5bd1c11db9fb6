//! What a session tells its user: the log, and warnings.

use std::io::Write;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use rustix::io::Errno;

use super::alarm::Alarm;
use super::need::Need;
use crate::access::text::inert;
use crate::access::{Actor, Problem, RealPath};
use crate::journal::{AccessOutcome, LogRecord, Resolution, SessionLog, exact_bytes};
use crate::present;

/// How many warnings `status` can show.
const MAX_WARNINGS: usize = 20;

/// Writes the log's records, and prints warnings.
pub struct Recorder {
    pub journal: SessionLog,
    /// The latest warnings. No other lock is taken under this one.
    warnings: Mutex<Vec<String>>,
    alarm: Arc<Alarm>,
}

impl Recorder {
    pub(super) fn new(journal: SessionLog, alarm: Arc<Alarm>) -> Self {
        Self { journal, warnings: Mutex::default(), alarm }
    }

    fn record_of(
        &self,
        Need { subject, verdict, .. }: &Need,
        actor: &Actor,
        result: AccessOutcome,
        resolution: Resolution,
    ) -> LogRecord {
        let rule = verdict.rule.as_ref();
        let path = subject.path();
        LogRecord {
            v: LogRecord::VERSION,
            time: Timestamp::now(),
            session: self.journal.info().id.clone(),
            kind: subject.kind(),
            path: path.to_string_lossy().into(),
            path_hex: exact_bytes(path),
            argv: subject.argv(),
            tool: subject.tool(),
            host: subject.host(),
            port: subject.port(),
            location: verdict.location,
            result,
            resolution,
            rule: rule.map(|rule| rule.cite(path)),
            reason: rule.and_then(|rule| rule.reason.clone()),
            agent: actor.subagent.clone(),
            process: actor.process.clone(),
            count: 1,
            gates: Vec::new(),
            directory: subject.is_dir(),
            // What a preset hides is no secret, so the model may be told of it.
            hidden: rule.is_some_and(|rule| rule.hide && !rule.origin.is_built_in()),
            destination: None,
            unlogged: false,
        }
    }

    fn record_of_question(
        &self,
        need: &Need,
        actor: &Actor,
        result: AccessOutcome,
        resolution: Resolution,
    ) -> LogRecord {
        LogRecord { gates: need.gates(), ..self.record_of(need, actor, result, resolution) }
    }

    fn record_of_denial(&self, need: &Need, actor: &Actor) -> LogRecord {
        let resolution = if need.verdict.is_protection() { Resolution::SelfProtection } else { Resolution::Policy };
        self.record_of(need, actor, AccessOutcome::Blocked, resolution)
    }

    /// Logs a record, and returns whether that worked. A refusal is counted in any case.
    fn log(&self, record: LogRecord) -> bool {
        let logged = self.journal.record(record);
        self.alarm.wake_if_idle();
        self.warn_if_failed(logged)
    }

    /// Warns if the log could not be written. Returns true if it was written.
    pub(super) fn warn_if_failed(&self, logged: std::io::Result<()>) -> bool {
        let Err(error) = logged else { return true };
        let advice = "until it can, all that needs approval is refused";
        self.warn(Problem::new("the log cannot be written", advice).because(error));
        false
    }

    /// Logs an approval. One that cannot be logged becomes a refusal.
    pub(super) fn approve(&self, need: &Need, actor: &Actor, resolution: Resolution) -> Result<(), Errno> {
        let record = self.record_of_question(need, actor, AccessOutcome::Allowed, resolution);
        if self.log(record.clone()) {
            return Ok(());
        }
        self.log(LogRecord {
            result: AccessOutcome::Blocked,
            resolution: Resolution::Unavailable,
            unlogged: true,
            ..record
        });
        Err(Errno::ACCESS)
    }

    /// Logs that a question did not get a yes, and returns the error for the caller. `reason` replaces the rule's
    /// reason. A refusal by the user never carries the rule's reason.
    pub(super) fn refuse(&self, need: &Need, actor: &Actor, resolution: Resolution, reason: Option<String>) -> Errno {
        let mut record = self.record_of_question(need, actor, AccessOutcome::Blocked, resolution);
        if reason.is_some() || resolution == Resolution::User {
            record.reason = reason;
        }
        self.log(record);
        if resolution == Resolution::Cancelled { Errno::INTR } else { Errno::ACCESS }
    }

    /// Logs that a rule denies `need`, and returns the error for the caller.
    pub(super) fn deny(&self, need: &Need, actor: &Actor) -> Errno {
        self.log(self.record_of_denial(need, actor));
        if need.verdict.is_hidden() { Errno::NOENT } else { Errno::ACCESS }
    }

    /// Logs a rename or link that would have changed the verdict on a file, and returns the error for the caller.
    pub(super) fn deny_move(&self, need: &Need, actor: &Actor, to: &RealPath) -> Errno {
        let denial = self.record_of_denial(need, actor);
        self.log(LogRecord {
            reason: Some(present::MOVE_REFUSAL_REASON.into()),
            destination: Some(to.clone()),
            ..denial
        });
        Errno::XDEV
    }

    /// Prints a warning and keeps it for `status`, unless it repeats the last one.
    pub fn warn(&self, message: impl std::fmt::Display) {
        let message = inert(message.to_string());
        let mut warnings = self.warnings.lock();
        if warnings.last() == Some(&message) {
            return;
        }
        let stale = warnings.len().saturating_sub(MAX_WARNINGS - 1);
        warnings.drain(..stale);
        warnings.push(message.clone());
        drop(warnings);
        // The terminal may be in raw mode.
        let end = if rustix::termios::isatty(std::io::stderr()) { "\r\n" } else { "\n" };
        let _ = std::io::stderr().write_all(format!("pathward: {message}{end}").as_bytes());
    }

    pub fn warnings(&self) -> Vec<String> {
        self.warnings.lock().clone()
    }
}
