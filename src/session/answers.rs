//! The session's answers so far: [`Grants`] with the clock, the disk and the session's own files around it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

use super::grant::{Grant, Standing};
use super::grants::{Circumstances, Grants, Lease, Settlement};
use super::need::Need;
use super::own::OwnFiles;
use super::saved;
use crate::access::{Actor, Boundary, Problem};
use crate::host::identify;
use crate::host::places::Places;

pub struct Answers {
    places: Places,
    workspace: Boundary,
    /// Nothing is read or written, and no other lock of the session is taken, under this one.
    grants: Mutex<Grants>,
    pub own_files: OwnFiles,
    /// Rises after each change that could settle a question.
    epoch: AtomicU64,
}

impl Answers {
    pub fn load(places: &Places, workspace: &Boundary) -> Result<Self, Problem> {
        let grants = Mutex::new(Grants::new(saved::load(places, workspace)?));
        Ok(Self {
            places: places.clone(),
            workspace: workspace.clone(),
            grants,
            own_files: OwnFiles::default(),
            epoch: 0.into(),
        })
    }

    pub fn settle(&self, need: &Need, actor: &Actor, yolo: bool) -> Settlement {
        let ownership = self.own_files.ownership(need.subject.path(), &actor.memberships);
        self.grants.lock().settle(need, Circumstances { actor, ownership, yolo }, Instant::now())
    }

    pub(super) fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::SeqCst)
    }

    pub(super) fn note_change(&self) {
        self.epoch.fetch_add(1, Ordering::SeqCst);
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Grants) -> T) -> T {
        let result = change(&mut self.grants.lock());
        self.note_change();
        result
    }

    pub(super) fn allow_once(&self, actor: &Actor, need: &Need) -> Lease {
        self.grants.lock().allow_once(actor.process.pid, need, Instant::now())
    }

    /// Puts a grant in force for this session and the later ones.
    pub(super) fn save(&self, grant: Grant) -> Result<(), Problem> {
        saved::add(&self.places, &self.workspace, grant.clone())?;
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

    /// Takes back each grant and refusal at or beneath `scope`, and says how many there were.
    pub fn revoke(&self, scope: &Boundary) -> Result<usize, Problem> {
        let saved = saved::remove(&self.places, &self.workspace, scope)?;
        self.own_files.revoke(scope);
        Ok(saved + self.grants.lock().revoke(scope))
    }

    pub(super) fn drop_expired(&self) {
        let mut ended = self.grants.lock().commands();
        ended.retain(|command| identify(command.pid) != Some(*command));
        self.grants.lock().drop_expired(&ended, Instant::now());
    }

    pub fn has_grant_beneath(&self, directory: &Boundary) -> bool {
        self.grants.lock().has_grant_beneath(directory)
    }

    pub fn standings(&self) -> Vec<Standing> {
        self.grants.lock().standings()
    }
}
