//! Appends records to a session's log. Repeats of a record are counted, and written later as one line.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{AccessOutcome, LogRecord, Resolution, SessionInfo, to_json};
use crate::access::{Endpoint, Kind, Problem, RealPath};
use crate::host::disk;

/// The most that one session logs. Past it, refusals are only counted and nothing is approved.
const MAX_LOG_BYTES: u64 = 256 << 20;
/// How many distinct records are remembered, so that their repeats can be counted.
const MAX_DISTINCT_RECORDS: usize = 4096;
/// How many refusals the agent can ask about.
const MAX_RECENT: usize = 200;

/// How many accesses a session has logged, repeats included.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct LogTotals {
    pub blocked: u64,
    pub allowed: u64,
}

/// The fields in which a record must equal an earlier one to count as its repeat.
#[derive(PartialEq, Eq, Hash)]
struct RepeatKey {
    kind: Kind,
    path: RealPath,
    result: AccessOutcome,
    resolution: Resolution,
    rule: Option<String>,
    reason: Option<String>,
    agent: Option<String>,
    tool: Option<String>,
    command: String,
    argv: Vec<String>,
    endpoint: Option<Endpoint>,
}

impl RepeatKey {
    fn of(record: &LogRecord) -> Self {
        Self {
            kind: record.kind,
            path: record.exact_path(),
            result: record.result,
            resolution: record.resolution,
            rule: record.rule.clone().map(String::from),
            reason: record.reason.clone(),
            agent: record.agent.clone(),
            tool: record.tool.clone(),
            command: record.process.command.clone(),
            argv: record.argv.clone(),
            endpoint: record.endpoint(),
        }
    }
}

/// The log of the running session.
pub struct SessionLog {
    info: SessionInfo,
    info_file: File,
    /// This lock is held while the files are written. No other lock is taken under it.
    state: Mutex<State>,
}

struct State {
    /// The session's own log, and then the copy if there is one.
    sinks: Vec<File>,
    bytes_left: u64,
    /// One entry for each record that has been written. Its value stands for the repeats that have not been written
    /// yet.
    repeats_by_key: HashMap<RepeatKey, Option<LogRecord>>,
    /// The refusals that found no room, as one record.
    overflow: Option<LogRecord>,
    has_unwritten_repeats: bool,
    totals: LogTotals,
    /// The latest refusals, each with the running total of refusals at the time.
    recent: VecDeque<(u64, LogRecord)>,
}

impl SessionLog {
    /// Starts a session's log in the directory `logs`, and a copy at the end of `copy`.
    pub fn create(logs: &Path, info: SessionInfo, copy: Option<&Path>) -> Result<Self, Problem> {
        let open = |path: &Path, options: &mut std::fs::OpenOptions| {
            let named = |error| Problem::plain(format_args!("cannot open the log {}", path.display())).because(error);
            options.write(true).mode(0o600).open(disk::bypassing_mount(path)).map_err(named)
        };
        let mut sinks = Vec::new();
        if let Some(copy) = copy {
            let mut sink = open(copy, File::options().create(true).append(true))?;
            end_torn_line(copy, &mut sink)?;
            sinks.push(sink);
        }
        let log = open(&info.log_path(logs), File::options().create_new(true).append(true))?;
        // The lock only tells readers that the session lives, so a filesystem without locks will do.
        let _ = log.lock();
        sinks.insert(0, log);
        let info_file = open(&info.log_path(logs).with_extension("json"), File::options().create_new(true))?;
        info.store(&info_file)?;
        let state = State {
            sinks,
            bytes_left: MAX_LOG_BYTES,
            repeats_by_key: HashMap::new(),
            overflow: None,
            has_unwritten_repeats: false,
            totals: LogTotals::default(),
            recent: VecDeque::new(),
        };
        Ok(Self { info, info_file, state: Mutex::new(state) })
    }

    pub fn info(&self) -> &SessionInfo {
        &self.info
    }

    /// Logs a record before returning, unless it repeats one that is logged already.
    pub fn record(&self, record: LogRecord) -> io::Result<()> {
        let state = &mut *self.state.lock();
        let key = RepeatKey::of(&record);
        if record.result == AccessOutcome::Blocked {
            state.totals.blocked += 1;
            keep_latest(&mut state.recent, (state.totals.blocked, record.clone()), |(_, record)| record);
        }
        let allowed = record.result == AccessOutcome::Allowed;
        if state.bytes_left == 0 {
            if !allowed {
                let reason = Some("The log is full; this line counts all later refusals.".into());
                add_to_count(&mut state.overflow, LogRecord { reason, ..record });
            }
            return Err(io::Error::other(format!("it has reached its limit of {} MiB", MAX_LOG_BYTES >> 20)));
        }
        if let Some(repeats) = state.repeats_by_key.get_mut(&key) {
            add_to_count(repeats, record);
            state.has_unwritten_repeats = true;
        } else {
            if state.repeats_by_key.len() == MAX_DISTINCT_RECORDS {
                state.flush()?;
                state.repeats_by_key.clear();
            }
            state.append(&record)?;
            state.repeats_by_key.insert(key, None);
        }
        if allowed {
            state.totals.allowed += 1;
        }
        Ok(())
    }

    /// Whether some repeats have been counted and not yet written.
    pub fn has_repeats(&self) -> bool {
        self.state.lock().has_unwritten_repeats
    }

    /// Writes the counts of the repeats so far.
    pub fn flush(&self) -> io::Result<()> {
        self.state.lock().flush()
    }

    /// Writes all that is pending, and stores the session's end time and exit status.
    pub fn finish(&self, status: Option<i32>) -> io::Result<()> {
        let state = &mut *self.state.lock();
        state.flush()?;
        if let Some(overflow) = state.overflow.take() {
            state.append(&overflow)?;
        }
        SessionInfo { ended: Some(jiff::Timestamp::now()), status, ..self.info.clone() }.store(&self.info_file)
    }

    pub fn totals(&self) -> LogTotals {
        self.state.lock().totals
    }

    /// The latest distinct refusals, oldest first.
    pub fn recent_refusals(&self) -> Vec<LogRecord> {
        self.refusals_since(&mut 0)
    }

    /// The latest distinct refusals that came after the first `seen`. Sets `seen` to the number of all refusals so far.
    pub fn refusals_since(&self, seen: &mut u64) -> Vec<LogRecord> {
        let state = self.state.lock();
        let newer = state.recent.iter().filter(|(number, _)| *number > *seen);
        let refusals = newer.map(|(_, record)| record.clone()).collect();
        *seen = state.totals.blocked;
        refusals
    }
}

/// Adds `item` to a short list of the latest records, in place of any with the same subject. `record` gives an item's
/// record.
pub fn keep_latest<T>(list: &mut VecDeque<T>, item: T, record: impl Fn(&T) -> &LogRecord) {
    let new = record(&item);
    list.retain(|known| !record(known).has_subject_of(new));
    list.drain(..list.len().saturating_sub(MAX_RECENT - 1));
    list.push_back(item);
}

/// Makes `record` the pending one, with the count of the earlier pending one added.
fn add_to_count(pending: &mut Option<LogRecord>, record: LogRecord) {
    let count = record.count + pending.as_ref().map_or(0, |earlier| earlier.count);
    *pending = Some(LogRecord { count, ..record });
}

/// Ends the file's last line if a crash has torn it, so that the next record starts on a line of its own.
fn end_torn_line(path: &Path, sink: &mut File) -> io::Result<()> {
    let length = sink.metadata()?.len();
    let mut last = [b'\n'];
    if length > 0
        && let Ok(file) = File::open(disk::bypassing_mount(path))
    {
        file.read_exact_at(&mut last, length - 1)?;
    }
    if last == [b'\n'] { Ok(()) } else { sink.write_all(b"\n") }
}

impl State {
    fn append(&mut self, record: &LogRecord) -> io::Result<()> {
        let line = to_json(record) + "\n";
        self.bytes_left = self.bytes_left.saturating_sub(line.len() as u64);
        let mut first_error = None;
        // An approval that one sink misses is refused, so the session's own log takes it last.
        for sink in self.sinks.iter_mut().rev() {
            let Err(error) = append_whole(sink, line.as_bytes()) else { continue };
            if record.result == AccessOutcome::Allowed {
                return Err(error);
            }
            // A refusal goes to every sink that takes it.
            first_error.get_or_insert(error);
        }
        match first_error {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.has_unwritten_repeats {
            return Ok(());
        }
        self.has_unwritten_repeats = false;
        let mut repeats: Vec<LogRecord> = self.repeats_by_key.values_mut().filter_map(Option::take).collect();
        repeats.sort_by_key(|record| record.time);
        let written = repeats.iter().try_for_each(|record| self.append(record));
        // After a failure the next record must be written again. Otherwise the repeats of an approval would go on
        // passing, with no write that could fail.
        if written.is_err() {
            self.repeats_by_key.clear();
        }
        written
    }
}

/// Appends a line with one `write`, so that sessions that share a file never mix their lines. A partly written line is
/// taken back.
fn append_whole(sink: &mut File, line: &[u8]) -> io::Result<()> {
    let written = sink.write(line)?;
    if written < line.len() {
        let end = sink.stream_position()?;
        sink.set_len(end.saturating_sub(written as u64))?;
        return Err(io::ErrorKind::StorageFull.into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::reader::LogReader;

    fn record(path: &str, result: &str) -> LogRecord {
        let json = serde_json::json!({"v": 1, "time": "2026-01-01T00:00:00Z", "session": "s", "kind": "read",
            "path": path, "location": "external", "result": result, "resolution": "user"});
        serde_json::from_value(json).unwrap()
    }

    fn logged(journal: &SessionLog, logs: &Path) -> Vec<(String, u64)> {
        journal.finish(Some(0)).unwrap();
        let mut found = Vec::new();
        LogReader::open(&journal.info.log_path(logs))
            .unwrap()
            .drain(|record, _| {
                found.push((record.path, record.count));
                Ok(())
            })
            .unwrap();
        found
    }

    fn start(logs: &Path) -> SessionLog {
        SessionLog::create(logs, SessionInfo::begin(RealPath::root(), "true".into()), None).unwrap()
    }

    #[test]
    fn a_storm_of_one_refusal_is_two_lines() {
        let logs = tempfile::tempdir().unwrap();
        let journal = start(logs.path());
        for _ in 0..1000 {
            journal.record(record("/a", "blocked")).unwrap();
        }
        assert_eq!(logged(&journal, logs.path()), [("/a".into(), 1), ("/a".into(), 999)]);
    }

    #[test]
    fn a_full_log_counts_refusals_and_approves_nothing() {
        let logs = tempfile::tempdir().unwrap();
        let journal = start(logs.path());
        journal.state.lock().bytes_left = 1;
        journal.record(record("/first", "allowed")).unwrap();
        for (path, result) in [("/b", "allowed"), ("/c", "blocked"), ("/d", "blocked")] {
            assert!(journal.record(record(path, result)).unwrap_err().to_string().contains("limit"));
        }
        assert_eq!(logged(&journal, logs.path()), [("/first".into(), 1), ("/d".into(), 2)]);
    }
}
