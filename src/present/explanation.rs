//! A verdict as `check` gives it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::access::call::ToolTarget;
use crate::access::text::inert;
use crate::access::{Endpoint, Host, Kind, Level, Location, RealPath, Subject};
use crate::policy::{Action, Lane, Network, Verdict};

/// A verdict with the rule behind it. The JSON form is the output of `check --json`.
#[derive(Serialize, Deserialize)]
pub struct Explanation {
    pub verdict: Action,
    pub kind: Kind,
    pub path: RealPath,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub argv: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Host>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    pub location: Location,
    pub gate: Option<String>,
    /// The deciding rule's pattern.
    pub rule: Option<String>,
    /// The one alternative of that pattern that matches, if it has braces, and else the pattern again.
    #[serde(default)]
    pub matched: Option<String>,
    pub file: Option<String>,
    pub line: Option<usize>,
    pub reason: Option<String>,
    pub hidden: bool,
    /// What else bears on the verdict.
    pub notes: Vec<String>,
}

fn notes_on(subject: &Subject, verdict: &Verdict) -> Vec<String> {
    let mut notes = Vec::new();
    if subject.call().and_then(|call| call.tool.as_ref()).is_some_and(|tool| matches!(tool.target, ToolTarget::File(_)))
    {
        notes.push("the file is judged too, when the tool opens it; `check read` and `check write` say how".into());
    }
    if subject.kind() == Kind::Write && verdict.is_inspected() {
        notes.push("the content is inspected, and a harmless change passes".into());
    }
    if let Some(party) = verdict.rule.as_ref().and_then(|rule| rule.by) {
        notes.push(format!("the rule holds only for {}; `--by` chooses whose access is judged", super::party(party)));
    }
    notes
}

impl Explanation {
    pub fn new(subject: &Subject, verdict: &Verdict) -> Self {
        let rule = verdict.rule.as_ref();
        let path = subject.path();
        Self {
            verdict: verdict.action,
            kind: subject.kind(),
            path: path.clone(),
            argv: subject.argv(),
            tool: subject.tool(),
            host: subject.host(),
            port: subject.port(),
            location: verdict.location,
            gate: rule.map(|rule| rule.gate.to_string()),
            rule: rule.map(|rule| rule.pattern.clone()),
            matched: rule.map(|rule| rule.pattern_for(path).into()),
            file: rule.map(|rule| rule.origin.source.to_string()),
            line: rule.and_then(|rule| rule.origin.line),
            reason: rule.and_then(|rule| rule.reason.clone()),
            hidden: verdict.is_hidden(),
            notes: notes_on(subject, verdict),
        }
    }

    /// If the rule asks, replaces the verdict and adds a note that `what` has settled the question already.
    pub fn settled(mut self, verdict: Action, what: &str) -> Self {
        if self.verdict == Action::Ask {
            self.verdict = verdict;
            self.notes.push(format!("the rule asks, and {what}"));
        }
        self
    }

    /// Takes into account that connections are judged only where the network is guarded.
    pub fn with_network(mut self, network: Network) -> Self {
        match network {
            Network::Guarded => {}
            Network::Open => {
                self.notes.push("this holds only under --guard-network; without it, any host can be reached".into())
            }
            Network::Off => {
                self.verdict = Action::Deny;
                self.notes.push("the network is off, whatever the rule says".into());
            }
        }
        self
    }

    /// Takes into account that nothing in a lane is judged.
    pub fn with_lanes(mut self, lanes: &[Lane]) -> Self {
        if let Some(lane) = Lane::holding(lanes, &self.path) {
            let policy_says = self.verdict;
            let sort = if lane.writable { "writable" } else { "read-only" };
            self.verdict = if lane.writable || self.kind.level() == Level::Read { Action::Allow } else { Action::Deny };
            let mut note = format!(
                "under `run` it lies in the {sort} lane {} ({}), which is not judged",
                lane.path.display(),
                lane.origin
            );
            if policy_says != self.verdict {
                note += &format!("; the rule, which says {}, does not reach into it", super::action(policy_says));
            }
            self.notes.push(note);
        }
        self
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let endpoint = Endpoint::of(&self.host, self.port).map(|endpoint| endpoint.to_string());
        let (sort, subject) = match endpoint.or_else(|| super::call(&self.argv, &self.tool)) {
            Some(call) => (super::words(self.kind).name, call),
            None => (super::location(self.location), inert(&*self.path)),
        };
        write!(f, "{} {sort} {subject}", super::action(self.verdict))?;
        match (self.matched.as_ref().or(self.rule.as_ref()), &self.gate, &self.file) {
            (Some(rule), Some(gate), Some(file)) => {
                let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
                write!(f, "\n  rule:   {} ({}{line}), in the {} gate", inert(rule), inert(file), inert(gate))?;
            }
            _ if self.verdict != Action::Allow => {}
            _ if self.location == Location::External && self.kind.is_file() => {
                write!(f, "\n  rule:   none matches, and it is infrastructure")?
            }
            _ => write!(f, "\n  rule:   none matches")?,
        }
        if let Some(reason) = &self.reason {
            write!(f, "\n  reason: {}", inert(reason))?;
        }
        if self.hidden {
            write!(f, "\n  note:   it is hidden, and seems not to exist")?;
        }
        for note in &self.notes {
            write!(f, "\n  note:   {}", inert(note))?;
        }
        Ok(())
    }
}
