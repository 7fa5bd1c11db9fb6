//! Appends records, folding repeats.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Outcome, Record, Resolution, SessionInfo, to_json};
use crate::access::{Boundary, Endpoint, Kind, Problem};
use crate::host::disk;

/// The most that one session logs. Past it, refusals are only counted and nothing is approved.
const MOST_BYTES: u64 = 256 << 20;
/// How many distinct records are remembered for folding.
const MOST_FOLDS: usize = 4096;
/// How many refusals the agent can ask about.
const MOST_RECENT: usize = 200;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub blocked: u64,
    pub allowed: u64,
}

#[derive(PartialEq, Eq, Hash)]
struct Sameness(Kind, Boundary, Outcome, Resolution, [Option<String>; 4], String, Vec<String>, Option<Endpoint>);

impl Sameness {
    fn of(record: &Record) -> Self {
        let texts =
            [record.rule.clone().map(String::from), record.reason.clone(), record.agent.clone(), record.tool.clone()];
        let (command, argv) = (record.process.command.clone(), record.argv.clone());
        Self(
            record.kind,
            record.exact_path(),
            record.result,
            record.resolution,
            texts,
            command,
            argv,
            record.endpoint(),
        )
    }
}

pub struct Journal {
    info: SessionInfo,
    info_file: File,
    state: Mutex<State>,
}

struct State {
    sinks: Vec<File>,
    room: u64,
    /// The records already written, each with the repeats that are not.
    folds: HashMap<Sameness, Option<Record>>,
    /// The refusals that found no room, as one record.
    overflow: Option<Record>,
    unflushed: bool,
    totals: Totals,
    /// The latest refusals, each with the running total of refusals at the time.
    recent: VecDeque<(u64, Record)>,
}

impl Journal {
    /// Starts a session's log in the directory `logs`, and a copy at the end of `copy`.
    pub fn create(logs: &Path, info: SessionInfo, copy: Option<&Path>) -> Result<Self, Problem> {
        let open = |path: &Path, options: &mut std::fs::OpenOptions| {
            let named = |error| Problem::plain(format_args!("cannot open the log {}", path.display())).because(error);
            options.write(true).mode(0o600).open(disk::reach(path)).map_err(named)
        };
        let mut sinks: Vec<File> = copy
            .map(|copy| open(copy, File::options().create(true).append(true)))
            .into_iter()
            .collect::<Result<_, _>>()?;
        if let (Some(copy), Some(sink)) = (copy, sinks.first_mut()) {
            end_torn_line(copy, sink)?;
        }
        let log = open(&info.log_in(logs), File::options().create_new(true).append(true))?;
        // The lock only tells readers that the session lives, so a filesystem without locks will do.
        let _ = log.lock();
        sinks.insert(0, log);
        let info_file = open(&info.log_in(logs).with_extension("json"), File::options().create_new(true))?;
        info.store(&info_file)?;
        let state = State {
            sinks,
            room: MOST_BYTES,
            folds: HashMap::new(),
            overflow: None,
            unflushed: false,
            totals: Totals::default(),
            recent: VecDeque::new(),
        };
        Ok(Self { info, info_file, state: Mutex::new(state) })
    }

    pub fn info(&self) -> &SessionInfo {
        &self.info
    }

    /// Logs a record before returning, unless it repeats one that is logged already.
    pub fn record(&self, record: Record) -> io::Result<()> {
        let state = &mut *self.state.lock();
        let sameness = Sameness::of(&record);
        if record.result == Outcome::Blocked {
            state.totals.blocked += 1;
            keep_latest(&mut state.recent, (state.totals.blocked, record.clone()), |(_, record)| record);
        }
        let allowed = record.result == Outcome::Allowed;
        if state.room == 0 {
            if !allowed {
                let reason = Some("The log is full; this line counts all later refusals.".into());
                fold(&mut state.overflow, Record { reason, ..record });
            }
            return Err(io::Error::other(format!("it has reached its limit of {} MiB", MOST_BYTES >> 20)));
        } else if let Some(repeats) = state.folds.get_mut(&sameness) {
            fold(repeats, record);
            state.unflushed = true;
        } else {
            if state.folds.len() == MOST_FOLDS {
                state.flush()?;
                state.folds.clear();
            }
            state.append(&record)?;
            state.folds.insert(sameness, None);
        }
        state.totals.allowed += u64::from(allowed);
        Ok(())
    }

    pub fn has_repeats(&self) -> bool {
        self.state.lock().unflushed
    }

    /// Writes the counts of the repeats so far.
    pub fn flush(&self) -> io::Result<()> {
        self.state.lock().flush()
    }

    pub fn finish(&self, status: Option<i32>) -> io::Result<()> {
        let state = &mut *self.state.lock();
        state.flush()?;
        state.overflow.take().map_or(Ok(()), |rest| state.append(&rest))?;
        SessionInfo { ended: Some(jiff::Timestamp::now()), status, ..self.info.clone() }.store(&self.info_file)
    }

    pub fn totals(&self) -> Totals {
        self.state.lock().totals
    }

    /// The latest distinct refusals that came after the first `seen`, and the new value for `seen`.
    pub fn refusals_after(&self, seen: u64) -> (Vec<Record>, u64) {
        let state = self.state.lock();
        let newer = state.recent.iter().filter(|(number, _)| *number > seen);
        (newer.map(|(_, record)| record.clone()).collect(), state.totals.blocked)
    }
}

/// Adds to a short list of the latest records, in which each access stands once.
pub fn keep_latest<T>(list: &mut VecDeque<T>, item: T, record: impl Fn(&T) -> &Record) {
    let new = record(&item);
    list.retain(|known| !record(known).has_subject_of(new));
    list.drain(..list.len().saturating_sub(MOST_RECENT - 1));
    list.push_back(item);
}

fn fold(pending: &mut Option<Record>, record: Record) {
    let count = record.count + pending.as_ref().map_or(0, |earlier| earlier.count);
    *pending = Some(Record { count, ..record });
}

/// Keeps a line that a crash tore from swallowing the next one.
fn end_torn_line(path: &Path, sink: &mut File) -> io::Result<()> {
    let (length, mut last) = (sink.metadata()?.len(), [b'\n']);
    if length > 0
        && let Ok(file) = File::open(disk::reach(path))
    {
        file.read_exact_at(&mut last, length - 1)?;
    }
    if last == [b'\n'] { Ok(()) } else { sink.write_all(b"\n") }
}

impl State {
    fn append(&mut self, record: &Record) -> io::Result<()> {
        let line = to_json(record) + "\n";
        self.room = self.room.saturating_sub(line.len() as u64);
        // An approval that one sink misses is refused, so the session's own log takes it last.
        // A refusal goes wherever it can.
        let mut results = self.sinks.iter_mut().rev().map(|sink| append_whole(sink, line.as_bytes()));
        match record.result {
            Outcome::Allowed => results.try_for_each(|result| result),
            Outcome::Blocked => results.collect::<Vec<_>>().into_iter().collect(),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        if !std::mem::take(&mut self.unflushed) {
            return Ok(());
        }
        let mut repeats: Vec<Record> = self.folds.values_mut().filter_map(Option::take).collect();
        repeats.sort_by_key(|record| record.time);
        let written = repeats.iter().try_for_each(|record| self.append(record));
        // Otherwise the repeats of an approval would go on passing, with no write that could fail.
        if written.is_err() {
            self.folds.clear();
        }
        written
    }
}

/// One `write` for each line, so that sessions that share a file never mix theirs.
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
    use crate::journal::reader::Reader;

    fn record(path: &str, result: &str) -> Record {
        let json = serde_json::json!({"v": 1, "time": "2026-01-01T00:00:00Z", "session": "s", "kind": "read",
            "path": path, "location": "external", "result": result, "resolution": "user"});
        serde_json::from_value(json).unwrap()
    }

    fn logged(journal: &Journal, logs: &Path) -> Vec<(String, u64)> {
        journal.finish(Some(0)).unwrap();
        let mut found = Vec::new();
        Reader::open(&journal.info.log_in(logs))
            .unwrap()
            .drain(|record, _| {
                found.push((record.path, record.count));
                Ok(())
            })
            .unwrap();
        found
    }

    fn start(logs: &Path) -> Journal {
        Journal::create(logs, SessionInfo::begin(Boundary::root(), "true".into()), None).unwrap()
    }

    #[test]
    fn a_storm_of_one_refusal_is_two_lines() {
        let logs = tempfile::tempdir().unwrap();
        let journal = start(logs.path());
        (0..1000).for_each(|_| journal.record(record("/a", "blocked")).unwrap());
        assert_eq!(logged(&journal, logs.path()), [("/a".into(), 1), ("/a".into(), 999)]);
    }

    #[test]
    fn a_full_log_counts_refusals_and_approves_nothing() {
        let logs = tempfile::tempdir().unwrap();
        let journal = start(logs.path());
        journal.state.lock().room = 1;
        journal.record(record("/first", "allowed")).unwrap();
        for (path, result) in [("/b", "allowed"), ("/c", "blocked"), ("/d", "blocked")] {
            assert!(journal.record(record(path, result)).unwrap_err().to_string().contains("limit"));
        }
        assert_eq!(logged(&journal, logs.path()), [("/first".into(), 1), ("/d".into(), 2)]);
    }
}
