//! The thread that minds deadlines, writes out counts and follows edits to the policy.

use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::Session;
use super::edits::{Edited, Edits};
use crate::history::store::Store;
use crate::host::places::WORKSPACE_POLICY;
use crate::journal::SessionInfo;
use crate::sys::schedule;
use crate::sys::wait::wait;

const BUSY_TICK: Duration = Duration::from_millis(100);
const CALM_TICK: Duration = Duration::from_millis(500);

pub struct Upkeep {
    pub session: Arc<Session>,
    pub edits: Edits,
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
            let is_busy = self.has_questions() || self.edits.are_pending() || self.sleep() || self.has_questions();
            self.tick(if is_busy { BUSY_TICK } else { CALM_TICK });
        }
    }

    fn has_questions(&self) -> bool {
        !self.session.questions.ids().is_empty()
    }

    /// Sleeps until there is something to do, where that can be told without ticks. Says whether it may be an edit.
    fn sleep(&mut self) -> bool {
        let (alarm, mut may_be_edit) = (&self.session.alarm, false);
        let programs = Arc::clone(&self.session.rulebook.programs());
        alarm.set_idle(true);
        if !self.session.recorder.journal.has_repeats()
            && let Some([names, mounts]) = self.edits.alarms(&programs)
        {
            let mut sources = [PollFd::new(&alarm.bell, PollFlags::IN), names, mounts];
            wait(&mut sources, None);
            // A whole tick follows, during which repeats fold.
            alarm.bell.silence();
            may_be_edit = sources[1..].iter().any(|source| !source.revents().is_empty());
        }
        alarm.set_idle(false);
        may_be_edit
    }

    fn tick(&mut self, pause: Duration) {
        let Session { alarm, questions, answers, recorder, .. } = &*self.session;
        wait(&mut [PollFd::new(&alarm.bell, PollFlags::IN)], Some(pause));
        alarm.bell.silence();
        questions.end_waits();
        answers.drop_expired();
        self.session.rulebook.follow_programs();
        recorder.check(recorder.journal.flush());
        if let Some(edited) = self.edits.take() {
            self.follow(edited);
        }
    }

    fn follow(&self, Edited { policy, grants, workspace_file }: Edited) {
        let Session { rulebook, questions, answers, recorder, .. } = &*self.session;
        if policy {
            self.reload();
        }
        if workspace_file && rulebook.policy().sources().lag_behind() {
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
