//! What an operation waits for.

use std::sync::Arc;

use crate::access::{Actor, GateKey, Party, Subject};
use crate::inspect::{Digest, Review, digest};
use crate::policy::{Policy, RuleId, Verdict};

/// One subject that the policy does not simply allow.
#[derive(Clone, Debug)]
pub struct Need {
    pub subject: Subject,
    pub verdict: Verdict,
    /// The change in question, if a rule has inspected it.
    pub review: Option<Arc<Review>>,
    /// The operation has brought it about, and judging the subject alone would not.
    pub is_apart: bool,
}

impl Need {
    pub fn under(policy: &Policy, subject: Subject, party: Party) -> Self {
        Self::new(policy.verdict(&subject, || party), subject)
    }

    pub fn new(verdict: Verdict, subject: Subject) -> Self {
        Self { subject, verdict, review: None, is_apart: false }
    }

    /// Tells one inspected change from another to the same file, one call from another of the same program, and one
    /// endpoint from another.
    pub fn digest(&self) -> Option<Digest> {
        match &self.subject {
            Subject::Call(call) if call.is_told_by_words() => Some(digest(call.words.join("\0").as_bytes())),
            Subject::Call(_) => self.digest_of_tool_call(),
            Subject::Connect(connection) => Some(digest(format!("\0\0{}", connection.endpoint).as_bytes())),
            Subject::File { .. } => self.review.as_ref().map(|review| review.digest),
        }
    }

    /// Tells the whole tool call that it is a part of from any other.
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

/// The needs of one operation that nothing has settled. The first is the one that the question is about.
pub struct Request {
    pub(super) needs: Vec<Need>,
    pub(super) actor: Actor,
    /// The count of changes to rules and answers before it was judged.
    pub(super) epoch: u64,
}

impl Request {
    /// Whether one question does for both.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let same =
            |(a, b): (&Need, &Need)| a.subject == b.subject && a.digest() == b.digest() && a.gates() == b.gates();
        self.needs.len() == other.needs.len()
            && self.needs.iter().zip(&other.needs).all(same)
            && self.actor.subagent == other.actor.subagent
    }
}
