//! The commands that have been let through, so that the guard does not ask again when it next meets them.
//!
//! It may meet one command three times: in a hook, at `execve`, and when an interpreter reads the script.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::need::Need;
use crate::access::call::Seen;
use crate::access::{Actor, Call, ProcessId};
use crate::policy::RuleId;

/// How long a typed command may take to start, if its tool call does not end sooner.
const LIFETIME: Duration = Duration::from_secs(600);
/// A tool call may return before what it has put in the background has started.
const LINGER: Duration = Duration::from_secs(2);
const MOST_KEPT: usize = 4096;

enum Holder {
    /// A tool call. The first top-level command that makes use of the approval becomes the only one that can.
    ToolCall { id: String, until: Instant, command: Option<ProcessId> },
    /// A process, with its descendants.
    Process(ProcessId),
}

struct Approval {
    words: Vec<String>,
    /// The shell computes the words after these.
    is_open_ended: bool,
    rules: Vec<RuleId>,
    holder: Holder,
}

impl Approval {
    /// `ancestry` begins with the process that is starting `call`.
    fn covers(&self, call: &Call, need: &Need, (actor, ancestry): (&Actor, &[ProcessId]), now: Instant) -> bool {
        let is_held = match &self.holder {
            Holder::Process(process) if call.seen == Seen::Unreadable => ancestry.first() == Some(process),
            Holder::Process(process) => ancestry.contains(process),
            Holder::ToolCall { until, command, .. } => {
                let is_theirs = command.is_none() || *command == actor.command.as_ref().map(|top| top.id);
                call.seen == Seen::Starting && now < *until && is_theirs
            }
        };
        let is_same = if self.is_open_ended { call.words.starts_with(&self.words) } else { call.words == self.words };
        is_held && is_same && need.rules().iter().all(|rule| self.rules.contains(rule))
    }
}

#[derive(Default)]
pub struct Approvals(VecDeque<Approval>);

impl Approvals {
    pub fn cover(&self, need: &Need, caller: (&Actor, &[ProcessId]), now: Instant) -> bool {
        need.subject.call().is_some_and(|call| self.0.iter().any(|approval| approval.covers(call, need, caller, now)))
    }

    /// Notes that a call that asks is let through.
    pub fn note(&mut self, need: &Need, caller @ (actor, ancestry): (&Actor, &[ProcessId]), now: Instant) {
        let Some(call) = need.subject.call() else { return };
        let (mut words, mut is_open_ended) = (call.words.clone(), false);
        let holder = match (call.piece(), &call.tool, ancestry.first()) {
            (Some(piece), Some(tool), _) => {
                is_open_ended = piece.gets_more_words;
                if let Some(at) = words.iter().position(|word| piece.computed.contains(word)) {
                    words.truncate(at);
                    is_open_ended = true;
                }
                Holder::ToolCall { id: tool.id.clone(), until: now + LIFETIME, command: None }
            }
            (None, None, Some(process)) => {
                let used = self.0.iter_mut().find(|approval| approval.covers(call, need, caller, now));
                match used.map(|approval| &mut approval.holder) {
                    Some(Holder::Process(_)) => return,
                    Some(Holder::ToolCall { command, .. }) => *command = actor.command.as_ref().map(|top| top.id),
                    None => {}
                }
                Holder::Process(*process)
            }
            _ => return,
        };
        self.0.drain(..self.0.len().saturating_sub(MOST_KEPT - 1));
        self.0.push_back(Approval { words, is_open_ended, rules: need.rules(), holder });
    }

    pub fn end_tool_call(&mut self, ended: &str, now: Instant) {
        for approval in &mut self.0 {
            if let Holder::ToolCall { id, until, .. } = &mut approval.holder
                && id == ended
            {
                *until = (now + LINGER).min(*until);
            }
        }
    }

    pub fn processes(&self) -> impl Iterator<Item = ProcessId> {
        self.0
            .iter()
            .filter_map(|approval| if let Holder::Process(process) = approval.holder { Some(process) } else { None })
    }

    pub fn drop_expired(&mut self, ended: &[ProcessId], now: Instant) {
        self.0.retain(|approval| match &approval.holder {
            Holder::ToolCall { until, .. } => now < *until,
            Holder::Process(process) => !ended.contains(process),
        });
    }
}
