//! What `check` says: the verdict, and what earlier answers make of it.

use std::cmp::Reverse;

use super::grants::Settlement;
use super::need::Need;
use crate::policy::{Action, Lane};
use crate::present::Explanation;

/// Explains one need, given what earlier answers make of it. `grant_label` is what the explanation calls a grant that
/// answers the question, such as "a saved grant".
pub fn explain(
    Need { subject, verdict, .. }: &Need,
    settlement: Settlement,
    grant_label: &str,
    lanes: &[Lane],
) -> Explanation {
    let plain = Explanation::new(subject, verdict);
    let settled = match settlement {
        Settlement::Open => plain,
        Settlement::Refused(None) => plain.settled(Action::Deny, "the user has refused it"),
        Settlement::Refused(Some(reason)) => plain.settled(Action::Deny, &format!("the user has refused it: {reason}")),
        Settlement::Own => plain.settled(Action::Allow, "the session has made this file itself"),
        Settlement::GrantedIfNew => plain.settled(Action::Allow, "the session has made its directory itself"),
        Settlement::Approved | Settlement::Once(_) | Settlement::Granted => {
            plain.settled(Action::Allow, &format!("{grant_label} answers it"))
        }
        Settlement::Yolo => plain.settled(Action::Allow, "yolo mode answers it"),
    };
    if subject.kind().is_file() { settled.with_lanes(lanes) } else { settled }
}

/// Explains the strictest of the calls that one shell text or one tool call makes. Among equally strict calls, the
/// first that a rule matches is chosen. Returns `None` if there is no call.
pub fn explain_calls(
    needs: impl Iterator<Item = Need>,
    settle: impl Fn(&Need) -> Settlement,
    grant_label: &str,
) -> Option<Explanation> {
    let all = needs.map(|need| explain(&need, settle(&need), grant_label, &[]));
    all.min_by_key(|explanation| (Reverse(explanation.verdict), explanation.rule.is_none()))
}
