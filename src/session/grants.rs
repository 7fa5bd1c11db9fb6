//! What earlier answers settled: grants, refusals and `once`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::judge::Need;
use super::{Session, saved};
use crate::access::{Boundary, GateKey, Kind, Level, Problem};
use crate::host::OnDisk;
use crate::policy::{Gate, Policy, Verdict};

/// How long a `once` lasts after its file was last used.
const LINGER: Duration = Duration::from_secs(2);
/// The most grants, and the most refusals, that are remembered. Past that, the guard asks again.
const MOST_REMEMBERED: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lifetime {
    Session,
    Always,
}

/// Turns `ask` into `allow`, in the gates that it names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub scope: Boundary,
    /// It covers all beneath the scope too.
    pub recursive: bool,
    pub level: Level,
    pub gates: Vec<GateKey>,
}

impl Grant {
    /// A grant for all beneath `scope`, in the gates that ask about `scope` itself.
    pub fn for_tree(policy: &Policy, scope: Boundary, level: Level) -> Self {
        let asking = level.kinds().iter().flat_map(|kind| policy.judge(kind, &scope, scope.is_directory()).asking);
        let mut gates: Vec<GateKey> = asking.map(|rule| rule.gate_key()).chain([Gate::external().key(None)]).collect();
        gates.sort_by_key(ToString::to_string);
        gates.dedup();
        Self { scope, recursive: true, level, gates }
    }

    /// Whether each gate that asks in `verdict` is answered by one of `grants`.
    pub fn answer<'a>(
        grants: impl Iterator<Item = &'a Self> + Clone,
        kind: Kind,
        path: &Boundary,
        verdict: &Verdict,
    ) -> bool {
        let reaching = grants.filter(|grant| grant.reaches(path, kind.level()));
        verdict
            .asking
            .iter()
            .map(|rule| rule.gate_key())
            .all(|gate| reaching.clone().any(|grant| grant.gates.contains(&gate)))
    }

    fn reaches(&self, path: &Boundary, level: Level) -> bool {
        level <= self.level && if self.recursive { path.starts_with(&self.scope) } else { *path == self.scope }
    }
}

/// A grant or a remembered refusal, as `grants` lists it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Standing {
    Grant {
        lifetime: Lifetime,
        #[serde(flatten)]
        grant: Grant,
    },
    Refusal {
        scope: Boundary,
        level: Level,
        reason: Option<String>,
    },
}

/// When the file of a `once` was last used. Each lease holds a reference.
type LastUse = Arc<Mutex<Instant>>;

/// Keeps a `once` answer alive, and starts its last two seconds when dropped.
#[derive(Clone)]
pub struct Lease(LastUse);

impl Drop for Lease {
    fn drop(&mut self) {
        *self.0.lock() = Instant::now();
    }
}

fn is_alive(last_use: &LastUse) -> bool {
    Arc::strong_count(last_use) > 1 || last_use.lock().elapsed() < LINGER
}

#[derive(Default)]
pub(super) struct Grants {
    session: Vec<Grant>,
    saved: Vec<Grant>,
    refusals: BTreeMap<Boundary, (Level, Option<String>)>,
    once: HashMap<(u32, Boundary), (Level, LastUse)>,
}

impl Grants {
    pub fn new(saved: Vec<Grant>) -> Self {
        Self { saved, ..Self::default() }
    }

    pub fn replace_saved(&mut self, saved: Vec<Grant>) {
        self.saved = saved;
    }

    pub fn cover(&self, need: &Need) -> bool {
        Grant::answer(self.session.iter().chain(&self.saved), need.kind, &need.path, &need.verdict)
    }

    pub fn add(&mut self, grant: Grant, lifetime: Lifetime) {
        self.refusals.retain(|path, (level, _)| !grant.reaches(path, *level));
        let list = if lifetime == Lifetime::Always { &mut self.saved } else { &mut self.session };
        if !list.contains(&grant) && list.len() < MOST_REMEMBERED {
            list.push(grant);
        }
    }

    /// The reason given, if the user has refused this. Refusing a read also refuses a change.
    pub fn refusal(&self, need: &Need) -> Option<Option<String>> {
        self.refusals.get(&need.path).filter(|(level, _)| *level <= need.kind.level()).map(|(_, reason)| reason.clone())
    }

    pub fn remember_refusal(&mut self, need: &Need, reason: Option<String>) {
        if self.refusals.len() < MOST_REMEMBERED {
            self.refusals.insert(need.path.clone(), (need.kind.level(), reason));
        }
    }

    pub fn lease(&mut self, pid: u32, need: &Need) -> Option<Lease> {
        let (level, last_use) = self.once.get(&(pid, need.path.clone()))?;
        (need.kind.level() <= *level && is_alive(last_use)).then(|| Lease(last_use.clone()))
    }

    pub fn allow_once(&mut self, pid: u32, need: &Need) -> Lease {
        self.lease(pid, need).unwrap_or_else(|| {
            let last_use = Arc::new(Mutex::new(Instant::now()));
            self.once.insert((pid, need.path.clone()), (need.kind.level(), last_use.clone()));
            Lease(last_use)
        })
    }

    pub fn drop_expired(&mut self) {
        self.once.retain(|_, (_, last_use)| is_alive(last_use));
    }
}

impl Session {
    pub fn is_granted(&self, kind: Kind, path: &Boundary, verdict: &Verdict) -> bool {
        self.own_files().has(path)
            || self.grants.lock().cover(&Need { kind, path: path.clone(), is_dir: false, verdict: verdict.clone() })
    }

    pub fn has_grant_beneath(&self, directory: &Boundary) -> bool {
        let grants = self.grants.lock();
        grants.session.iter().chain(&grants.saved).any(|grant| grant.scope.starts_with(directory))
    }

    pub fn standings(&self) -> Vec<Standing> {
        let grants = self.grants.lock();
        let lists = [(Lifetime::Always, &grants.saved), (Lifetime::Session, &grants.session)];
        let given = lists.into_iter().flat_map(|(lifetime, list)| {
            list.iter().map(move |grant| Standing::Grant { lifetime, grant: grant.clone() })
        });
        let refused = grants.refusals.iter().map(|(scope, (level, reason))| Standing::Refusal {
            scope: scope.clone(),
            level: *level,
            reason: reason.clone(),
        });
        given.chain(refused).collect()
    }

    /// Adds a grant, and lets the questions that it covers go on.
    pub fn grant(&self, grant: Grant, lifetime: Lifetime) -> Result<(), Problem> {
        if lifetime == Lifetime::Always {
            saved::add(&self.places, &self.workspace, grant.clone())?;
        }
        self.grants.lock().add(grant, lifetime);
        self.release_settled();
        Ok(())
    }

    /// Takes back each grant and refusal at or beneath `scope`, and says how many there were.
    pub fn revoke(&self, scope: &Boundary) -> Result<usize, Problem> {
        let saved = saved::remove(&self.places, &self.workspace, scope)?;
        let grants = &mut *self.grants.lock();
        let before = grants.session.len() + grants.refusals.len();
        grants.session.retain(|grant| !grant.scope.starts_with(scope));
        grants.saved.retain(|grant| !grant.scope.starts_with(scope));
        grants.refusals.retain(|path, _| !path.starts_with(scope));
        grants.once.retain(|(_, path), _| !path.starts_with(scope));
        Ok(saved + before - grants.session.len() - grants.refusals.len())
    }
}
