//! Subagents: process trees under an agent's rules on top of the session's.
//!
//! A tree is marked by two hard resource limits, on file locks and real-time CPU time, set so high
//! that they limit nothing. Every descendant inherits them, daemon or not, and nobody inside can
//! raise them. A process belongs to each subagent whose two limits it is within, so lowering them
//! can only add rules. Siblings are given pairs of which neither is within the other.

use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use super::Session;
use crate::access::Problem;
use crate::policy::{self, Policy};
use crate::sys::process::hard_limit_of;

const RESOURCES: [Resource; 2] = [Resource::Locks, Resource::Rttime];
/// How many differently named subagents one agent can have, and how deep they can nest.
const FAN_OUT: u64 = 16;
const DEPTH: u32 = 3;
const MOST_SUBAGENTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark([u64; 2]);

impl Mark {
    fn is_within(self, other: Self) -> bool {
        self.0[0] <= other.0[0] && self.0[1] <= other.0[1]
    }

    /// A thread that cannot be looked at counts as belonging to every subagent.
    fn of(tid: u32) -> Self {
        Self(RESOURCES.map(|resource| hard_limit_of(tid, resource).ok().filter(|_| tid != 0).unwrap_or(0)))
    }

    /// The mark of the child with the given index, at `depth` levels beneath the session.
    fn child(self, index: u64, depth: u32) -> Option<Self> {
        // Each step has room for all the steps of the levels beneath it.
        let step = (FAN_OUT + 2).pow(DEPTH.checked_sub(depth)?);
        let [a, b] = self.0;
        Some(Self([
            a.checked_sub((index + 1) * step)?,
            b.checked_sub(FAN_OUT.checked_sub(index).filter(|&n| n > 0)? * step)?,
        ]))
    }

    /// Marks this process, for good.
    pub fn apply(self) -> rustix::io::Result<()> {
        RESOURCES.into_iter().zip(self.0).try_for_each(|(resource, limit)| {
            let before = getrlimit(resource);
            let lowered = |value: Option<u64>| Some(value.unwrap_or(limit).min(limit));
            setrlimit(resource, Rlimit { current: lowered(before.current), maximum: lowered(before.maximum) })
        })
    }
}

#[derive(Clone)]
pub(super) struct Subagent {
    pub name: String,
    pub policy: Arc<Policy>,
    mark: Mark,
    parent: Option<usize>,
}

pub(super) fn memberships(subagents: &[Subagent], tid: u32) -> Vec<usize> {
    if subagents.is_empty() {
        return Vec::new();
    }
    let mark = Mark::of(tid);
    (0..subagents.len()).filter(|&index| mark.is_within(subagents[index].mark)).collect()
}

impl Session {
    /// Gives the mark that puts process `pid` under the rules of `name` as well as its present ones.
    pub fn start_subagent(&self, pid: u32, name: &str) -> Result<Mark, Problem> {
        let _reloading = self.reloading.lock();
        let mut rules = self.rules.load().next_edition();
        let above = memberships(&rules.subagents, pid);
        let parent = above.last().copied();
        let siblings = || rules.subagents.iter().filter(|agent| agent.parent == parent);
        if let Some(known) = siblings().find(|agent| agent.name == name) {
            return Ok(known.mark);
        }
        let top = Mark(Mark::of(std::process::id()).0.map(|limit| limit.min(1 << 50)));
        let mark = parent
            .map_or(top, |index| rules.subagents[index].mark)
            .child(siblings().count() as u64, above.len() as u32 + 1);
        let mark = mark.filter(|_| rules.subagents.len() < MOST_SUBAGENTS).ok_or_else(|| {
            Problem::new(
                format!("a session takes {MOST_SUBAGENTS} agent names, {FAN_OUT} under one parent and {DEPTH} deep"),
                "reuse a name",
            )
        })?;
        let policy = policy::load(&rules.base.sources().for_agent(name))?;
        policy::check_lanes(&policy, &self.lanes)?;
        rules.subagents.push(Subagent { name: name.into(), policy: Arc::new(policy), mark, parent });
        self.rules.store(Arc::new(rules));
        Ok(mark)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_is_within_those_of_its_ancestors_and_no_others() {
        let mut all = vec![(Vec::new(), Mark([200_000; 2]))];
        for depth in 1..=DEPTH {
            for (path, mark) in all.clone().into_iter().filter(|(path, _)| path.len() as u32 == depth - 1) {
                for index in [0, 1, 7, FAN_OUT - 2, FAN_OUT - 1] {
                    all.push(([&path[..], &[index]].concat(), mark.child(index, depth).unwrap()));
                }
                assert_eq!(mark.child(FAN_OUT, depth), None);
            }
        }
        for ((path, mark), (other_path, other)) in all.iter().flat_map(|a| all.iter().map(move |b| (a, b))) {
            assert_eq!(mark.is_within(*other), path.starts_with(other_path), "{path:?} in {other_path:?}");
        }
    }
}
