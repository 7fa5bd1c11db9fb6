//! Needs: the subjects of an operation that need approval, each with its verdict.

use std::sync::Arc;

use crate::access::{Actor, GateKey, Party, Subject};
use crate::inspect::{ChangeReview, Digest, digest};
use crate::policy::{Policy, RuleId, Verdict};

/// A subject with its verdict. An operation keeps the needs that the policy does not simply allow.
#[derive(Clone, Debug)]
pub struct Need {
    pub subject: Subject,
    pub verdict: Verdict,
    /// The change in question, if a rule has inspected it.
    pub review: Option<Arc<ChangeReview>>,
    /// Whether the need arises from a side effect of the operation, such as losing a file that the history cannot keep.
    /// Judging the subject alone would not give this verdict.
    pub is_side_effect: bool,
}

impl Need {
    /// The need that a process of `party` has under one policy, with no regard to subagents.
    pub fn under(policy: &Policy, subject: Subject, party: Party) -> Self {
        Self::new(policy.verdict(&subject, || party), subject)
    }

    pub fn new(verdict: Verdict, subject: Subject) -> Self {
        Self { subject, verdict, review: None, is_side_effect: false }
    }

    /// A digest that tells apart needs with the same path: two inspected changes to a file, two calls of a program, or
    /// two endpoints. A file that was not inspected has none.
    pub fn digest(&self) -> Option<Digest> {
        match &self.subject {
            Subject::Call(call) if call.is_identified_by_words() => Some(digest(call.words.join("\0").as_bytes())),
            Subject::Call(_) => self.digest_of_tool_call(),
            Subject::Connect(connection) => Some(digest(format!("\0\0{}", connection.endpoint).as_bytes())),
            Subject::File { .. } => self.review.as_ref().map(|review| review.digest),
        }
    }

    /// The digest of the whole tool call that this need is a part of, if it is part of one.
    pub fn digest_of_tool_call(&self) -> Option<Digest> {
        let tool = self.subject.call()?.tool.as_ref()?;
        Some(digest(format!("\0{}\0{}", tool.label(), tool.digest).as_bytes()))
    }

    /// The rules that ask.
    pub fn rules(&self) -> Vec<RuleId> {
        self.verdict.asking.iter().map(|rule| rule.id()).collect()
    }

    /// The gates that ask.
    pub fn gates(&self) -> Vec<GateKey> {
        gates_of([self])
    }
}

/// The gates that ask about any of `needs`, each once.
pub fn gates_of<'a>(needs: impl IntoIterator<Item = &'a Need>) -> Vec<GateKey> {
    let mut gates = Vec::new();
    for rule in needs.into_iter().flat_map(|need| &need.verdict.asking) {
        if !gates.contains(&rule.gate_key()) {
            gates.push(rule.gate_key());
        }
    }
    gates
}

/// The needs of one operation that no earlier answer has settled.
pub struct ApprovalRequest {
    /// There is at least one need, and the question is about the first.
    pub(super) needs: Vec<Need>,
    pub(super) actor: Actor,
    /// The value of `Answers::epoch` before the operation was judged. If it has risen since, the verdicts may be stale.
    pub(super) epoch: u64,
}

impl ApprovalRequest {
    /// Whether one question can stand for both requests.
    pub(super) fn can_share_question_with(&self, other: &Self) -> bool {
        let same =
            |(a, b): (&Need, &Need)| a.subject == b.subject && a.digest() == b.digest() && a.gates() == b.gates();
        self.needs.len() == other.needs.len()
            && self.needs.iter().zip(&other.needs).all(same)
            && self.actor.subagent == other.actor.subagent
    }
}
