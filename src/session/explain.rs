//! What `check` says: the verdict, and what earlier answers make of it.

use super::grants::Settlement;
use super::need::Need;
use crate::policy::{Action, Lane};
use crate::present::Explanation;

/// `grant` is what to call a grant that answers the question.
pub fn explain(
    Need { subject, verdict, .. }: &Need,
    settlement: Settlement,
    grant: &str,
    lanes: &[Lane],
) -> Explanation {
    let plain = Explanation::new(subject.kind(), subject.path(), verdict);
    let settled = match settlement {
        Settlement::Open => plain,
        Settlement::Refused(None) => plain.settled(Action::Deny, "the user has refused it"),
        Settlement::Refused(Some(reason)) => plain.settled(Action::Deny, &format!("the user has refused it: {reason}")),
        Settlement::Own => plain.settled(Action::Allow, "the session has made this file itself"),
        Settlement::GrantedIfNew => plain.settled(Action::Allow, "the session has made its directory itself"),
        Settlement::Once(_) | Settlement::Granted => plain.settled(Action::Allow, &format!("{grant} answers it")),
        Settlement::Yolo => plain.settled(Action::Allow, "yolo mode answers it"),
    };
    settled.beside_lanes(lanes)
}
