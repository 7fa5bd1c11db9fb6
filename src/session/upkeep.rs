//! The upkeep thread. It ends waits that are over, writes the counts of repeated records, and applies edits to the
//! policy.

use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::Session;
use super::edits::{EditDetector, EditedFiles};
use crate::history::store::Store;
use crate::host::places::WORKSPACE_POLICY;
use crate::journal::SessionInfo;
use crate::sys::schedule;
use crate::sys::wait::wait;

/// The pause between ticks while a question is open or an edit is under way.
const BUSY_TICK: Duration = Duration::from_millis(100);
/// The pause between ticks at other times.
const CALM_TICK: Duration = Duration::from_millis(500);

/// What the upkeep thread works on.
pub struct Upkeep {
    pub session: Arc<Session>,
    pub edits: EditDetector,
}

impl Upkeep {
    pub fn start(self) -> std::io::Result<()> {
        schedule::spawn("upkeep", || self.run()).map(drop)
    }

    fn run(mut self) {
        self.tick(CALM_TICK);
        SessionInfo::prune(&self.session.places.logs(), self.session.rulebook.policy().settings.keep_days);
        Store::of(&self.session.places).prune(self.session.rulebook.policy().settings.history.keep_days);
        loop {
            let pause = if self.has_questions() || self.edits.are_pending() {
                BUSY_TICK
            } else {
                let may_be_edit = self.sleep_while_idle();
                if may_be_edit || self.has_questions() { BUSY_TICK } else { CALM_TICK }
            };
            self.tick(pause);
        }
    }

    fn has_questions(&self) -> bool {
        !self.session.questions.ids().is_empty()
    }

    /// Sleeps until the bell rings or a watched file may have changed, and returns whether it was a file. Returns at
    /// once if repeats are yet to be logged, or if the files cannot be watched.
    fn sleep_while_idle(&mut self) -> bool {
        let alarm = &self.session.alarm;
        let mut may_be_edit = false;
        let programs = Arc::clone(&self.session.rulebook.programs());
        alarm.set_idle(true);
        if !self.session.recorder.journal.has_repeats()
            && let Some([inotify, mount_table]) = self.edits.arm_watches(&programs)
        {
            let mut sources = [PollFd::new(&alarm.bell, PollFlags::IN), inotify, mount_table];
            wait(&mut sources, None);
            // Resetting the bell lets a whole tick pass next, during which repeated records are counted together.
            alarm.bell.reset();
            may_be_edit = sources[1..].iter().any(|source| !source.revents().is_empty());
        }
        alarm.set_idle(false);
        may_be_edit
    }

    /// Waits for `pause` or for the bell, and then does one round of upkeep.
    fn tick(&mut self, pause: Duration) {
        let Session { alarm, questions, answers, recorder, .. } = &*self.session;
        wait(&mut [PollFd::new(&alarm.bell, PollFlags::IN)], Some(pause));
        alarm.bell.reset();
        questions.end_waits();
        answers.drop_expired();
        self.session.rulebook.refresh_programs();
        recorder.warn_if_failed(recorder.journal.flush());
        if let Some(edited) = self.edits.take() {
            self.apply_edits(edited);
        }
    }

    fn apply_edits(&self, EditedFiles { policy, grants, workspace_file }: EditedFiles) {
        let Session { rulebook, questions, answers, recorder, .. } = &*self.session;
        if policy {
            self.reload();
        }
        if workspace_file && rulebook.policy().sources().is_workspace_policy_stale() {
            recorder.warn(format_args!(
                "{WORKSPACE_POLICY} has changed; that takes effect in the next session, or after `pathward trust`"
            ));
        }
        if grants && let Err(problem) = answers.reload_saved() {
            recorder.warn(problem);
        }
        answers.note_change();
        questions.release_settled();
    }

    fn reload(&self) {
        let Session { rulebook, recorder, .. } = &*self.session;
        let before = rulebook.policy();
        if let Err(problem) = rulebook.reload() {
            return recorder.warn(format_args!("{problem}; the last good policy stays in force"));
        }
        let after = rulebook.policy();
        for warning in after.warnings.iter().filter(|warning| !before.warnings.contains(warning)) {
            recorder.warn(warning);
        }
        if after.settings.sandbox != before.settings.sandbox {
            recorder.warn("the new rules are in force; the changes to [sandbox] take effect in the next session");
        }
    }
}
