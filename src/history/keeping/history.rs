//! The history of a running session: which paths it covers, and in which step a change falls.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard, RwLock};

use super::bulk::BulkDetector;
use super::recorder::ChangeRecorder;
use super::room::Room;
use super::steps::{Assignment, StepCall, Steps};
use crate::access::text::excerpt;
use crate::access::{Problem, RealPath, TopCommand, secrets};
use crate::history::record::{GUARD, HistoryRecord};
use crate::history::store::Store;
use crate::journal::SessionInfo;
use crate::policy::Policy;

/// The text of a call is cut to this length before it becomes a step's command.
const MAX_COMMAND_CHARS: usize = 2000;
/// Past this many places, what is moved to a place that the history does not cover is no longer followed.
const MAX_FOLLOWED: usize = 1_000_000;

/// The history that the guard writes.
pub struct History {
    pub recorder: ChangeRecorder,
    /// This lock is held while a step's record is written, so that no change of the step comes before that record.
    /// It therefore comes before `HistoryWriter::state`.
    steps: Mutex<Steps>,
    bulk: BulkDetector,
    /// The places that the policy leaves out of the history, but to which something covered has been moved.
    /// No other lock is taken under this one.
    followed: RwLock<BTreeSet<RealPath>>,
}

impl History {
    pub fn new(policy: &Policy, session: &SessionInfo, warn: impl Fn(Problem) + Send + Sync + 'static) -> Self {
        let store = Store::of(&policy.sources().places);
        let room = Room::new(store.clone(), store.history(&session.id), GUARD, Some(policy.settings.history.max_size));
        Self {
            recorder: ChangeRecorder::new(session.clone(), room, warn),
            steps: Mutex::default(),
            bulk: BulkDetector::default(),
            followed: RwLock::default(),
        }
    }

    /// Whether `path` lies at or beneath a followed place.
    pub fn follows(&self, path: &RealPath) -> bool {
        let followed = self.followed.read();
        !followed.is_empty() && path.with_ancestors().any(|top| followed.contains(&top))
    }

    /// Whether a followed place lies at or beneath `directory`.
    pub fn follows_beneath(&self, directory: &RealPath) -> bool {
        self.followed.read().range(directory..).next().is_some_and(|top| top.starts_with(directory))
    }

    /// Covers a place from now on, because something that was covered has been moved there.
    pub fn follow(&self, place: &RealPath) {
        let mut followed = self.followed.write();
        if followed.len() < MAX_FOLLOWED {
            followed.insert(place.clone());
        }
    }

    /// The number of components of `path` that lead to the top directory of its bulk, or 0 outside bulk.
    pub fn bulk_depth(&self, path: &RealPath, is_dir: bool, workspace: &RealPath) -> u16 {
        self.bulk.depth_of(path, is_dir, workspace)
    }

    /// The step of a change that thread `tid` is about to make. The change may begin a new step.
    /// `find_command` gives the thread's top-level command, and is called with `steps` unlocked.
    pub fn step_for(&self, tid: u32, find_command: impl FnOnce() -> Option<TopCommand>) -> u32 {
        let now = Instant::now();
        let mut steps = self.steps.lock();
        let command = match steps.cached_command(tid, now) {
            Some(command) => command,
            None => {
                let command = MutexGuard::unlocked(&mut steps, find_command).map(Arc::new);
                steps.cache_command(tid, command.clone(), now);
                command
            }
        };
        let assignment = steps.assign(command.as_deref(), now);
        let step = assignment.step();
        let writer = &self.recorder.writer;
        // If the journal cannot be written, recording the change itself reports that.
        let _ = match assignment {
            Assignment::Known(_) => Ok(()),
            Assignment::New(number, command) => {
                writer.begin_step(&HistoryRecord::Step { number, time: Timestamp::now(), command })
            }
            Assignment::Renamed(number, command) => writer.write_record(&HistoryRecord::Named { number, command }),
        };
        step
    }

    pub fn begin_call(&self, call: StepCall) {
        let text = excerpt(&secrets::mask(&call.text), MAX_COMMAND_CHARS);
        self.steps.lock().begin_call(StepCall { text, ..call }, Instant::now());
    }

    pub fn end_call(&self) {
        self.steps.lock().end_call();
    }

    /// Ends the current step, since an undo is about to change files or has just done so.
    pub fn end_step(&self) {
        self.steps.lock().end_step();
        self.recorder.writer.flush_all();
    }
}
