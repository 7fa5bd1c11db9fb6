//! Refusals, in sentences that a model can act on.

use super::words;
use crate::access::Citation;
use crate::access::text::{excerpt, inert};
use crate::journal::{LogRecord, Resolution, SandboxLimits};
use crate::policy::Network;

const MAX_SENTENCES: usize = 10;

/// One line for each of the latest refusals. A hidden path stays unmentioned.
pub fn why(refusals: &[LogRecord]) -> Vec<String> {
    let told: Vec<&LogRecord> =
        refusals.iter().filter(|record| !record.hidden && record.resolution != Resolution::Cancelled).collect();
    let (earlier, latest) = told.split_at(told.len().saturating_sub(MAX_SENTENCES));
    let mut lines = Vec::new();
    if !earlier.is_empty() {
        lines.push(format!("pathward refused at least {} more before these.", earlier.len()));
    }
    lines.extend(latest.iter().map(|record| sentence(record)));
    lines
}

/// The limits of a sandbox with these settings.
pub fn limits_of(private_tmp: bool, network: Network) -> SandboxLimits {
    SandboxLimits { private_tmp, network: network != Network::Off, guarded_network: network == Network::Guarded }
}

/// A sentence on what a sandbox lacks. The guard never sees these failures, so it has no record of them.
pub fn limits(SandboxLimits { private_tmp, network, guarded_network }: SandboxLimits) -> String {
    let lacks = [
        (private_tmp, "/tmp is private, so the host's files there are missing (--read /tmp/NAME)"),
        (true, "the host's sockets, such as ssh-agent's or Docker's, refuse connections (--socket PATH)"),
        (true, "/dev has no GPU or other hardware (--device PATH)"),
        (!network, "there is no network (leave out --no-network)"),
        (guarded_network, "only TCP leaves, so UDP and ping fail, and names resolve to stand-in addresses"),
        (guarded_network, "a connection is also reset if its host does not exist or cannot be reached"),
    ];
    let lacks: Vec<&str> = lacks.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text).collect();
    format!("Under `pathward run`, unless the user has given the option named: {}.", lacks.join("; "))
}

/// Says what was refused, why, and whether trying again can help.
fn sentence(record: &LogRecord) -> String {
    let rule = inert(record.rule.as_ref().map_or("unknown", Citation::as_str));
    let cause = match record.resolution {
        Resolution::Policy | Resolution::SelfProtection if record.destination.is_some() => {
            "The call failed with EXDEV (\"Invalid cross-device link\").".into()
        }
        Resolution::Policy if !record.kind.is_file() => format!("The policy denies it, by the rule {rule}; do not look for another way."),
        Resolution::Policy => format!("The policy denies it, by the rule {rule}; every other tool gets the same answer."),
        Resolution::SelfProtection => "The guard protects itself, and nobody can approve this.".into(),
        Resolution::User => "The user was asked and said no; a retry is refused without a new question.".into(),
        _ if record.unlogged => "It needs approval, and nothing is approved while the log cannot be written; the user has not said no.".into(),
        Resolution::Timeout => "It needs the user's approval, and the question went unanswered; the user has not said no.".into(),
        _ => "It needs the user's approval, and nobody was there to ask; the user has not said no, and can grant it with `pathward allow`.".into(),
    };
    let label = if record.resolution == Resolution::User { "The user's reason" } else { "Reason" };
    let reason = record.reason.as_ref().map(|reason| format!(" {label}: {}", inert(reason))).unwrap_or_default();
    let call = super::named_subject(record).map(|call| format!("`{}`", excerpt(&call, 400)));
    let who = inert(record.process.name());
    let subject = call.unwrap_or_else(|| inert(&*record.exact_path()));
    format!("pathward did not let {who} {} {subject}. {cause}{reason}", words(record.kind).verb)
}
