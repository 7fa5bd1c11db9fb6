//! The thread that minds deadlines, writes out counts and follows edits to the policy.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{Session, saved};
use crate::access::Boundary;
use crate::journal::SessionInfo;
use crate::policy::{Policy, PolicyError, Sources};

const BUSY_TICK: Duration = Duration::from_millis(100);
const IDLE_TICK: Duration = Duration::from_millis(500);

type Stamps = Vec<Option<(u64, u64, i64, i64)>>;

/// Notices when some files have changed and then come to rest.
///
/// Polling a few files costs microseconds, and works through links and on network filesystems.
pub struct Edits {
    files: Vec<PathBuf>,
    applied: Stamps,
    seen: Stamps,
    resting_since: std::time::Instant,
}

impl Edits {
    /// Must be made before the files are read, so that no edit falls in between.
    pub fn of(sources: &Sources) -> Self {
        let mut files = sources.watched_files();
        files.push(sources.places.grants(&sources.workspace));
        let applied = stamps(&files);
        Self { files, seen: applied.clone(), applied, resting_since: std::time::Instant::now() }
    }

    fn are_pending(&self) -> bool {
        self.seen != self.applied
    }

    /// Which files have changed. An editor may empty a file before it writes it, hence the rest.
    fn take(&mut self) -> Option<Vec<bool>> {
        let now = stamps(&self.files);
        if now != self.seen {
            (self.seen, self.resting_since) = (now, std::time::Instant::now());
        }
        (self.are_pending() && self.resting_since.elapsed() >= BUSY_TICK).then(|| {
            let before = std::mem::replace(&mut self.applied, self.seen.clone());
            before.iter().zip(&self.applied).map(|(before, after)| before != after).collect()
        })
    }
}

fn stamps(files: &[PathBuf]) -> Stamps {
    let found = files.iter().map(|file| Boundary::root().resolve(file).ok()?.metadata().ok());
    found.map(|found| found.map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))).collect()
}

impl Session {
    pub fn start_upkeep(self: &Arc<Self>, mut edits: Edits) -> std::io::Result<()> {
        let session = self.clone();
        let work = move || {
            let mut pruned = false;
            loop {
                let mut gateway = session.gateway.lock();
                let tick = if gateway.has_questions() || edits.are_pending() { BUSY_TICK } else { IDLE_TICK };
                session.stir.wait_for(&mut gateway, tick);
                drop(gateway);
                session.mind_questions();
                session.grants.lock().drop_expired();
                if let Err(error) = session.journal.flush() {
                    session.warn_of_log(&error);
                }
                if let Some([policies @ .., grants]) = edits.take().as_deref() {
                    session.follow_edits(policies.contains(&true), *grants);
                }
                if !std::mem::replace(&mut pruned, true) {
                    SessionInfo::prune(&session.places.logs(), session.policy().settings.keep_days);
                }
            }
        };
        std::thread::Builder::new().name("upkeep".into()).spawn(work).map(drop)
    }

    fn follow_edits(&self, policy: bool, grants: bool) {
        if policy && let Err(error) = self.reload() {
            self.warn(format_args!("{error}; the last good policy stays in force"));
        }
        if grants {
            match saved::load(&self.places, &self.workspace) {
                Ok(saved) => self.grants.lock().replace_saved(saved),
                Err(error) => self.warn(error),
            }
        }
        self.release_settled();
    }

    fn reload(&self) -> Result<(), PolicyError> {
        let _reloading = self.reloading.lock();
        let mut rules = self.rules.load().next_edition();
        let before = rules.base.clone();
        for policy in rules.subagents.iter_mut().map(|agent| &mut agent.policy).chain([&mut rules.base]) {
            let fresh: Policy = policy.sources().load()?;
            fresh.check_lanes(&self.lanes)?;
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
