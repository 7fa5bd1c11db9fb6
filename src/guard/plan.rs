//! The plan of an operation, and the only way to have it authorized.

use std::sync::Arc;

use rustix::io::Errno;

use super::host_permission::HostPermission;
use super::stop::Stop;
use crate::access::{Access, RealPath, Subject};
use crate::inspect::ProposedChange;
use crate::policy::{Rule, Verdict};
use crate::session::{Judge, Need, Pass};

/// Why an operation cannot be done, even if its accesses are allowed.
pub enum PlanObstacle {
    /// The operation fails with this error, and nothing is logged.
    Host(Errno),
    /// A rule of the guard's own forbids what would be put at this path.
    Forbidden(RealPath, Arc<Rule>),
    /// The file at this path would become set-id under root.
    SetId(RealPath, Arc<Rule>),
    /// Moving `subject` to `to` would take it out from under `verdict`, or put it there.
    Laundering { subject: Subject, to: RealPath, verdict: Box<Verdict> },
}

/// What an operation would touch, and its effect `E` on the disk.
#[must_use]
pub struct Plan<E> {
    accesses: Vec<Access>,
    effect: Result<E, PlanObstacle>,
    /// What would be written where, for the rules that inspect.
    changes: Vec<(RealPath, ProposedChange)>,
    /// What the operation needs because of its effect on other files than those that it names.
    extra_needs: Vec<Need>,
    may_ask: bool,
    host_permission: HostPermission,
}

/// An effect that may be performed. Only [`Plan::authorize`] makes one.
#[must_use]
pub struct Authorized<E> {
    effect: E,
    pass: Pass,
}

impl<E> Plan<E> {
    pub fn new(accesses: Vec<Access>, effect: Result<E, PlanObstacle>) -> Self {
        Self {
            accesses,
            effect,
            changes: Vec::new(),
            extra_needs: Vec::new(),
            may_ask: true,
            host_permission: HostPermission::Unknown,
        }
    }

    /// Says what would be written at `path`. A plan with no accesses is not inspected, and so keeps no change.
    pub fn with_change(mut self, path: &RealPath, change: ProposedChange) -> Self {
        if !self.accesses.is_empty() {
            self.changes.push((path.clone(), change));
        }
        self
    }

    pub fn with_extra_needs(self, extra_needs: impl IntoIterator<Item = Need>) -> Self {
        Self { extra_needs: extra_needs.into_iter().collect(), ..self }
    }

    /// Says what the host's own permissions demand, which is checked before a question is asked.
    pub fn with_host_permission(self, host_permission: HostPermission) -> Self {
        Self { host_permission, ..self }
    }

    /// Makes a plan that only a denial stops, for an operation that reveals no more than whether there is one.
    pub fn without_asking(self) -> Self {
        Self { may_ask: false, ..self }
    }

    /// Judges the plan. Denials come first, so that an obstacle tells nothing of a denied path. Questions come last, so
    /// that nobody is asked about what cannot be done.
    pub fn authorize(self, judge: &Judge) -> Result<Authorized<E>, Stop> {
        let mut needs = judge.needs(&self.accesses)?;
        let effect = self.effect.map_err(|reason| match reason {
            PlanObstacle::Host(errno) => errno,
            PlanObstacle::Forbidden(path, rule) => judge.forbid(&path, &rule),
            PlanObstacle::SetId(path, rule) => {
                judge.forbid(&path, &rule);
                Errno::PERM
            }
            PlanObstacle::Laundering { subject, to, verdict } => judge.forbid_move(subject, &to, *verdict),
        })?;
        if !needs.is_empty() {
            self.host_permission.check(&self.accesses)?;
        }
        needs.extend(self.extra_needs);
        let pass = if self.may_ask { judge.decide(needs, &self.changes)? } else { Pass::default() };
        Ok(Authorized { effect, pass })
    }
}

impl<E> Authorized<E> {
    pub fn effect(&self) -> &E {
        &self.effect
    }

    pub fn into_parts(self) -> (E, Pass) {
        (self.effect, self.pass)
    }
}
