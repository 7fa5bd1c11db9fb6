//! The commands that have been let through, so that the guard does not ask again when it next meets them.
//!
//! The guard may meet one command three times: in a hook, at `execve`, and when an interpreter reads the script.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::need::Need;
use crate::access::call::CallOrigin;
use crate::access::{Actor, Call, ProcessId};
use crate::policy::RuleId;

/// How long a typed command may take to start, if its tool call does not end sooner.
const TIME_TO_START: Duration = Duration::from_secs(600);
/// How long an approval outlasts its tool call, which may return before a background command has started.
const LINGER_AFTER_TOOL_CALL: Duration = Duration::from_secs(2);
/// Past this many approvals, the oldest is forgotten.
const MAX_APPROVALS: usize = 4096;

/// Who may make use of an approval.
enum ApprovalHolder {
    /// A tool call. The first top-level command that makes use of the approval becomes the only one that can.
    ToolCall { id: String, until: Instant, command: Option<ProcessId> },
    /// A process, with its descendants.
    Process(ProcessId),
}

/// One command that has been let through.
struct Approval {
    words: Vec<String>,
    /// Whether any words may follow `words`, because the shell or a wrapper supplies them.
    is_open_ended: bool,
    /// The rules that asked about the command.
    rules: Vec<RuleId>,
    holder: ApprovalHolder,
}

impl Approval {
    /// Whether this approval answers `need`, which is about `call`. `ancestry` begins with the process that is starting
    /// the call.
    fn covers(&self, call: &Call, need: &Need, actor: &Actor, ancestry: &[ProcessId], now: Instant) -> bool {
        let is_held = match &self.holder {
            ApprovalHolder::Process(process) if call.origin == CallOrigin::Unreadable => {
                ancestry.first() == Some(process)
            }
            ApprovalHolder::Process(process) => ancestry.contains(process),
            ApprovalHolder::ToolCall { until, command, .. } => {
                let is_theirs = command.is_none() || *command == actor.command.as_ref().map(|top| top.id);
                call.origin == CallOrigin::Starting && now < *until && is_theirs
            }
        };
        let is_same = if self.is_open_ended { call.words.starts_with(&self.words) } else { call.words == self.words };
        is_held && is_same && need.rules().iter().all(|rule| self.rules.contains(rule))
    }
}

/// The approvals, oldest first.
#[derive(Default)]
pub struct Approvals(VecDeque<Approval>);

impl Approvals {
    /// Whether some approval answers `need`.
    pub fn cover(&self, need: &Need, actor: &Actor, ancestry: &[ProcessId], now: Instant) -> bool {
        let Some(call) = need.subject.call() else { return false };
        self.0.iter().any(|approval| approval.covers(call, need, actor, ancestry, now))
    }

    /// Notes that a call that asks is let through.
    pub fn note(&mut self, need: &Need, actor: &Actor, ancestry: &[ProcessId], now: Instant) {
        let Some(call) = need.subject.call() else { return };
        let mut words = call.words.clone();
        let mut is_open_ended = false;
        let holder = match (call.piece(), &call.tool, ancestry.first()) {
            // A hook has reported a typed command, which is yet to start.
            (Some(piece), Some(tool), _) => {
                is_open_ended = piece.gets_more_words;
                if let Some(at) = words.iter().position(|word| piece.computed.contains(word)) {
                    words.truncate(at);
                    is_open_ended = true;
                }
                ApprovalHolder::ToolCall { id: tool.id.clone(), until: now + TIME_TO_START, command: None }
            }
            // A process is starting the command.
            (None, None, Some(process)) => {
                let used = self.0.iter_mut().find(|approval| approval.covers(call, need, actor, ancestry, now));
                match used.map(|approval| &mut approval.holder) {
                    Some(ApprovalHolder::Process(_)) => return,
                    Some(ApprovalHolder::ToolCall { command, .. }) => {
                        *command = actor.command.as_ref().map(|top| top.id)
                    }
                    None => {}
                }
                ApprovalHolder::Process(*process)
            }
            _ => return,
        };
        self.0.drain(..self.0.len().saturating_sub(MAX_APPROVALS - 1));
        self.0.push_back(Approval { words, is_open_ended, rules: need.rules(), holder });
    }

    /// Lets the approvals of the tool call with the id `ended` expire soon.
    pub fn end_tool_call(&mut self, ended: &str, now: Instant) {
        for approval in &mut self.0 {
            if let ApprovalHolder::ToolCall { id, until, .. } = &mut approval.holder
                && id == ended
            {
                *until = (now + LINGER_AFTER_TOOL_CALL).min(*until);
            }
        }
    }

    /// The processes that hold an approval.
    pub fn processes(&self) -> impl Iterator<Item = ProcessId> {
        self.0.iter().filter_map(|approval| match approval.holder {
            ApprovalHolder::Process(process) => Some(process),
            ApprovalHolder::ToolCall { .. } => None,
        })
    }

    pub fn drop_expired(&mut self, ended: &[ProcessId], now: Instant) {
        self.0.retain(|approval| match &approval.holder {
            ApprovalHolder::ToolCall { until, .. } => now < *until,
            ApprovalHolder::Process(process) => !ended.contains(process),
        });
    }
}
