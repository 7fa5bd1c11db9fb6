//! The thread that minds deadlines, writes out counts and follows edits to the policy.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::edits::{Edited, Edits};
use super::{Session, saved};
use crate::access::Problem;
use crate::host::places::WORKSPACE_POLICY;
use crate::journal::SessionInfo;
use crate::policy::{self, Policy};
use crate::sys::wait::wait;

const BUSY_TICK: Duration = Duration::from_millis(100);
const CALM_TICK: Duration = Duration::from_millis(500);

impl Session {
    pub fn start_upkeep(self: &Arc<Self>, mut edits: Edits) -> std::io::Result<()> {
        let session = self.clone();
        let work = move || {
            session.tick(&mut edits, CALM_TICK);
            SessionInfo::prune(&session.places.logs(), session.policy().settings.keep_days);
            loop {
                let has_questions = || session.gateway.lock().has_questions();
                let busy = has_questions() || edits.are_pending() || session.doze(&mut edits) || has_questions();
                session.tick(&mut edits, if busy { BUSY_TICK } else { CALM_TICK });
            }
        };
        std::thread::Builder::new().name("upkeep".into()).spawn(work).map(drop)
    }

    /// Has the upkeep thread look at the questions now.
    pub(super) fn stir(&self) {
        self.bell.ring();
    }

    /// Has the upkeep thread take up its ticks again.
    pub(super) fn rouse(&self) {
        if self.dozing.swap(false, SeqCst) {
            self.stir();
        }
    }

    /// Sleeps until there is something to do, where that can be told without ticks. Says whether it may be an edit.
    fn doze(&self, edits: &mut Edits) -> bool {
        self.dozing.store(true, SeqCst);
        let alarms = (!self.journal.has_repeats()).then(|| edits.alarms()).flatten();
        let alarmed = alarms.is_some_and(|[names, mounts]| {
            let mut sources = [PollFd::new(&self.bell, PollFlags::IN), names, mounts];
            wait(&mut sources, None);
            // A whole tick follows, during which repeats fold.
            self.bell.silence();
            sources[1..].iter().any(|source| !source.revents().is_empty())
        });
        self.dozing.store(false, SeqCst);
        alarmed
    }

    fn tick(&self, edits: &mut Edits, pause: Duration) {
        wait(&mut [PollFd::new(&self.bell, PollFlags::IN)], Some(pause));
        self.bell.silence();
        self.mind_questions();
        self.grants.lock().drop_expired();
        if let Err(error) = self.journal.flush() {
            self.warn_of_log(&error);
        }
        edits.take().into_iter().for_each(|edited| self.follow(edited));
    }

    fn follow(&self, Edited { policy, grants, workspace_file }: Edited) {
        if policy && let Err(error) = self.reload() {
            self.warn(format_args!("{error}; the last good policy stays in force"));
        }
        if workspace_file && self.policy().sources().lag_behind() {
            self.warn(format_args!(
                "{WORKSPACE_POLICY} has changed; that takes effect in the next session, or after `pathward trust`"
            ));
        }
        if grants {
            match saved::load(&self.places, &self.workspace) {
                Ok(saved) => self.grants.lock().replace_saved(saved),
                Err(error) => self.warn(error),
            }
        }
        self.release_settled();
    }

    fn reload(&self) -> Result<(), Problem> {
        let _reloading = self.reloading.lock();
        let mut rules = self.rules.load().next_edition();
        let before = rules.base.clone();
        for policy in rules.subagents.iter_mut().map(|agent| &mut agent.policy).chain([&mut rules.base]) {
            let fresh: Policy = policy::load(policy.sources())?;
            policy::check_lanes(&fresh, &self.lanes)?;
            *policy = Arc::new(fresh);
        }
        let after = rules.base.clone();
        self.rules.store(Arc::new(rules));
        self.on_reload.get().inspect(|action| action());
        after
            .warnings
            .iter()
            .filter(|warning| !before.warnings.contains(warning))
            .for_each(|warning| self.warn(warning));
        if after.settings.sandbox != before.settings.sandbox {
            self.warn("the new rules are in force; the changes to [sandbox] take effect in the next session");
        }
        Ok(())
    }
}
