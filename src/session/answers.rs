//! The session's answers so far. [`Answers`] connects [`Grants`] to the clock, the disk and the session's own files.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

use super::grant::{Grant, GrantOrRefusal, Lifetime, Revocation};
use super::grants::{AskContext, Grants, Lease, Ownership, Settlement};
use super::need::Need;
use super::own::OwnFiles;
use super::saved;
use crate::access::{Actor, Call, Problem, ProcessId, RealPath};
use crate::host::places::Places;
use crate::host::{ancestry, identify};

/// All that can settle an `ask` without a question.
pub struct Answers {
    places: Places,
    workspace: RealPath,
    /// This lock is taken after `Questions::gateway`. No I/O is done under it, and the only lock that is taken under it
    /// is that of a `once` answer's last use.
    grants: Mutex<Grants>,
    pub own_files: OwnFiles,
    /// A counter that rises after each change that could settle a question.
    epoch: AtomicU64,
    /// The callback for each such change, and for each answer that is taken back.
    observer: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Answers {
    /// Starts with the saved grants that hold in `workspace`.
    pub fn load(places: &Places, workspace: &RealPath) -> Result<Self, Problem> {
        let grants = Mutex::new(Grants::new(saved::load(places, workspace)?));
        Ok(Self {
            places: places.clone(),
            workspace: workspace.clone(),
            grants,
            own_files: OwnFiles::default(),
            epoch: 0.into(),
            observer: OnceLock::new(),
        })
    }

    /// Says whether `need` has its answer already.
    pub fn settle(&self, need: &Need, actor: &Actor, yolo: bool) -> Settlement {
        let ownership = if need.subject.kind().is_file() {
            self.own_files.ownership(need.subject.path(), &actor.memberships)
        } else {
            Ownership::Foreign
        };
        let context = AskContext { actor, ownership, ancestry: ancestry_for(need, actor), yolo };
        self.grants.lock().settle(need, context, Instant::now())
    }

    /// Notes that a command is let through, so that it asks no second time on its way.
    pub(super) fn note_approved(&self, need: &Need, actor: &Actor) {
        let ancestry = ancestry_for(need, actor);
        self.grants.lock().approvals.note(need, actor, &ancestry, Instant::now());
    }

    pub fn end_tool_call(&self, id: &str) {
        self.grants.lock().approvals.end_tool_call(id, Instant::now());
    }

    pub(super) fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::SeqCst)
    }

    /// Raises the epoch and calls the observer.
    pub(super) fn note_change(&self) {
        self.epoch.fetch_add(1, Ordering::SeqCst);
        if let Some(observer) = self.observer.get() {
            observer();
        }
    }

    /// `observer` is called after each change to the answers or the rules, and must not block.
    pub fn on_change(&self, observer: impl Fn() + Send + Sync + 'static) {
        self.observer.get_or_init(|| Box::new(observer));
    }

    /// Changes the grants under their lock, and then announces the change.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Grants) -> T) -> T {
        let result = change(&mut self.grants.lock());
        self.note_change();
        result
    }

    pub(super) fn allow_once(&self, actor: &Actor, need: &Need) -> Lease {
        self.grants.lock().allow_once(actor.process.pid, need, Instant::now())
    }

    pub(super) fn claim_retry(&self, actor: &Actor, need: &Need) -> Lease {
        self.grants.lock().claim_retry(actor.process.pid, need, Instant::now())
    }

    /// Puts a grant in force for this session and the later ones.
    pub(super) fn save(&self, grant: Grant, lifetime: Lifetime) -> Result<(), Problem> {
        saved::add(&self.places, &self.workspace, grant.clone(), lifetime)?;
        self.change(|grants| {
            grants.add(grant.clone());
            grants.note_saved(grant);
        });
        Ok(())
    }

    pub(super) fn reload_saved(&self) -> Result<(), Problem> {
        let saved = saved::load(&self.places, &self.workspace)?;
        self.change(|grants| grants.replace_saved(saved));
        Ok(())
    }

    /// Takes back each grant and refusal within `revocation`, and says how many there were.
    pub fn revoke(&self, revocation: &Revocation) -> Result<usize, Problem> {
        let saved = saved::remove(&self.places, &self.workspace, revocation)?;
        if let Revocation::Beneath(scope) = revocation {
            self.own_files.revoke(scope);
        }
        Ok(saved + self.change(|grants| grants.revoke(revocation)))
    }

    /// Forgets the answers whose time is up or whose process has ended. `/proc` is read with no lock held.
    pub(super) fn drop_expired(&self) {
        let mut ended = self.grants.lock().watched_processes();
        ended.retain(|command| identify(command.pid) != Some(*command));
        self.grants.lock().drop_expired(&ended, Instant::now());
    }

    pub fn has_grant_beneath(&self, directory: &RealPath) -> bool {
        self.grants.lock().has_grant_beneath(directory)
    }

    pub fn grants_and_refusals(&self) -> Vec<GrantOrRefusal> {
        self.grants.lock().grants_and_refusals()
    }
}

/// The actor's ancestry if `need` is about starting a program. No other need uses it, so `/proc` is not read for them.
fn ancestry_for(need: &Need, actor: &Actor) -> Vec<ProcessId> {
    if need.subject.call().is_some_and(Call::is_starting) { ancestry(actor.tid) } else { Vec::new() }
}
