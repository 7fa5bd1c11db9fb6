//! Subagents: process trees under an agent's rules on top of the session's.
//!
//! A tree is marked by two hard resource limits, on file locks and real-time CPU time, set so high
//! that they limit nothing. Every descendant inherits them, daemon or not, and nobody inside can
//! raise them. A process belongs to each subagent whose two limits it is within, so lowering them
//! can only add rules. Siblings are given pairs of which neither is within the other.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use crate::sys::process::hard_limit_of;

const RESOURCES: [Resource; 2] = [Resource::Locks, Resource::Rttime];
/// How many differently named subagents one agent can have, and how deep they can nest.
pub const FAN_OUT: u64 = 16;
pub const DEPTH: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark([u64; 2]);

impl Mark {
    pub(super) fn is_within(self, other: Self) -> bool {
        self.0[0] <= other.0[0] && self.0[1] <= other.0[1]
    }

    /// A thread that cannot be looked at counts as belonging to every subagent.
    pub(super) fn of(tid: u32) -> Self {
        Self(RESOURCES.map(|resource| hard_limit_of(tid, resource).ok().filter(|_| tid != 0).unwrap_or(0)))
    }

    /// The mark of the session itself, within which all others lie.
    pub(super) fn top() -> Self {
        Self(Self::of(std::process::id()).0.map(|limit| limit.min(1 << 50)))
    }

    /// The mark of the child with the given index, at `depth` levels beneath the session.
    pub(super) fn child(self, index: u64, depth: u32) -> Option<Self> {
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
