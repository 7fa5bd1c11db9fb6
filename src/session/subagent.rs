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
/// How many differently named subagents one agent can have.
pub const MAX_CHILDREN: u64 = 16;
/// How deep subagents can nest.
pub const MAX_DEPTH: u32 = 3;

/// The hard limits that mark a subagent's processes, in the order of `RESOURCES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubagentMark([u64; 2]);

impl SubagentMark {
    /// Whether a process with this mark belongs to the subagent that has the mark `other`.
    pub(super) fn is_within(self, other: Self) -> bool {
        self.0[0] <= other.0[0] && self.0[1] <= other.0[1]
    }

    /// The mark of a thread. If its limits cannot be read they count as 0, so the thread belongs to every subagent.
    pub(super) fn of(tid: u32) -> Self {
        Self(RESOURCES.map(|resource| match hard_limit_of(tid, resource) {
            // The kernel takes the id 0 to mean the guard itself.
            Ok(limit) if tid != 0 => limit,
            _ => 0,
        }))
    }

    /// The mark of the session itself, within which all others lie.
    pub(super) fn top() -> Self {
        Self(Self::of(std::process::id()).0.map(|limit| limit.min(1 << 50)))
    }

    /// The mark of the child with the given index, at `depth` levels beneath the session. Returns `None` if there is no
    /// room for that child.
    pub(super) fn child(self, index: u64, depth: u32) -> Option<Self> {
        // Each step has room for all the steps of the levels beneath it.
        let step = (MAX_CHILDREN + 2).pow(MAX_DEPTH.checked_sub(depth)?);
        // From one sibling to the next, the first limit falls and the second rises, so neither is within the other.
        let steps_in_first = index + 1;
        let steps_in_second = MAX_CHILDREN.checked_sub(index).filter(|&steps| steps > 0)?;
        let [first, second] = self.0;
        Some(Self([first.checked_sub(steps_in_first * step)?, second.checked_sub(steps_in_second * step)?]))
    }

    /// Marks this process, for good.
    pub fn apply(self) -> rustix::io::Result<()> {
        for (resource, limit) in RESOURCES.into_iter().zip(self.0) {
            let before = getrlimit(resource);
            let lowered = |value: Option<u64>| Some(value.unwrap_or(limit).min(limit));
            setrlimit(resource, Rlimit { current: lowered(before.current), maximum: lowered(before.maximum) })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_is_within_those_of_its_ancestors_and_no_others() {
        let mut all = vec![(Vec::new(), SubagentMark([200_000; 2]))];
        for depth in 1..=MAX_DEPTH {
            for (path, mark) in all.clone().into_iter().filter(|(path, _)| path.len() as u32 == depth - 1) {
                for index in [0, 1, 7, MAX_CHILDREN - 2, MAX_CHILDREN - 1] {
                    all.push(([&path[..], &[index]].concat(), mark.child(index, depth).unwrap()));
                }
                assert_eq!(mark.child(MAX_CHILDREN, depth), None);
            }
        }
        for ((path, mark), (other_path, other)) in all.iter().flat_map(|a| all.iter().map(move |b| (a, b))) {
            assert_eq!(mark.is_within(*other), path.starts_with(other_path), "{path:?} in {other_path:?}");
        }
    }
}
