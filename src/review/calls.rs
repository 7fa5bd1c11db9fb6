//! The rules that would answer the logged questions about commands, tools and hosts.

use std::collections::{BTreeMap, BTreeSet};

use crate::access::secrets::MASK;
use crate::access::{Call, Connection, Endpoint, Kind, Level, Party, Zone};
use crate::command::tools::{Report, is_mcp_server};
use crate::command::{Pattern, Prefix, readings};
use crate::journal::{Outcome, Record, Resolution};
use crate::policy::edit::Draft;
use crate::policy::{Action, Gate, Policy, Rule, Verdict};
use crate::present;

/// How many different command lines, tools and endpoints are remembered, of each sort.
const MOST_KEPT: usize = 5000;

/// What a record is about, as rules see it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Wish {
    /// The words without global options, and how many of them the rule that asked has spelled out.
    Command(Vec<String>, usize),
    Tool(String),
    Host(Endpoint),
}

impl Wish {
    pub fn of(record: &Record) -> Self {
        if let Some(endpoint) = record.endpoint() {
            return Self::Host(endpoint);
        } else if record.kind == Kind::Tool {
            return Self::Tool(record.tool.clone().unwrap_or_default());
        }
        let cited = record.rule.as_ref().and_then(|rule| Pattern::parse(rule.as_str().rsplit_once(" (")?.0, true).ok());
        let all = readings(&record.argv).unwrap_or_default();
        let words =
            all.iter().find(|words| cited.as_ref().is_some_and(|pattern| pattern.matches(words))).or(all.first());
        Self::Command(words.unwrap_or(&record.argv).clone(), cited.map_or(1, |pattern| pattern.literal_words()))
    }

    pub fn verdict(&self, policy: &Policy) -> Verdict {
        let subject = match self {
            Self::Command(words, _) => Call::of_line(words.clone()).into(),
            Self::Tool(name) => Call::of_tool(Report::of_name(name, None).into(), policy.workspace().clone()).into(),
            // The name may have led to a private address, which no wildcard allows.
            Self::Host(endpoint) => {
                let connection = Connection::to(endpoint.clone());
                let zone = if connection.zone == Zone::Public { Zone::Private } else { connection.zone };
                Connection { zone, ..connection }.into()
            }
        };
        policy.verdict(&subject, Party::default)
    }

    /// The pattern for the tool or the endpoint, or for the program and its subcommand. It is for the exact words if more would
    /// overrule a denial or a narrower question, or cover one of `refused`. There is none if the log's words cannot be written as one.
    pub fn pattern(&self, policy: &Policy, refused: &BTreeSet<Self>) -> Option<String> {
        let is_plain = |word: &String| !word.contains(['*', '?', '…', '\0']) && !word.contains(MASK);
        let (words, fewest) = match self {
            Self::Tool(name) => {
                let is_name = !name.is_empty() && !name.contains([' ', ',', '|', '(']);
                return Some(name.clone()).filter(|name| is_plain(name) && is_name && !is_mcp_server(name));
            }
            Self::Host(endpoint) => return Some(endpoint.to_string()),
            Self::Command(words, fewest) => (words, *fewest),
        };
        let prefix = Prefix::of_words(words, fewest);
        let is_overruled = |rule: &Rule| {
            let Ok(pattern) = Pattern::parse(&rule.pattern, true) else { return false };
            let is_in_question = rule.strictest() == Action::Ask && pattern.matches(&prefix.words);
            rule.strictest() != Action::Allow && !is_in_question && pattern.may_begin_with(&prefix.words)
        };
        let overrules = policy.calls.command_rules().any(is_overruled);
        let covers =
            refused.iter().any(|other| matches!(other, Self::Command(words, _) if words.starts_with(&prefix.words)));
        let (words, rest) =
            if prefix.is_open_ended && !overrules && !covers { (&prefix.words, " *") } else { (words, "") };
        let text = shlex::try_join(words.iter().map(String::as_str)).ok()? + rest;
        (words.iter().all(is_plain) && Pattern::parse(&text, false).is_ok_and(|pattern| pattern.matches(words)))
            .then_some(text)
    }

    pub fn draft(&self, allow: bool, patterns: Vec<String>) -> Draft {
        let gate = match self {
            Self::Command(..) => Gate::command(),
            Self::Tool(_) => Gate::tool(),
            Self::Host(_) => Gate::host(),
        };
        Draft { allow, gate, level: Level::Change, patterns, directory_only: false, comment: None }
    }
}

/// Collects what `review --suggest` says of commands, tools and hosts.
#[derive(Default)]
pub struct CallLearner {
    wanted: BTreeMap<Wish, String>,
    refused: BTreeSet<Wish>,
    /// Each as it is shown, with the cause.
    pub left_out: BTreeMap<String, &'static str>,
}

impl CallLearner {
    pub fn add(&mut self, record: &Record, policy: &Policy) {
        let (wish, shown) = (Wish::of(record), present::named(record).unwrap_or_default());
        let is_blocked = record.result == Outcome::Blocked;
        let objection = match record.resolution {
            Resolution::User if is_blocked => "you refused it",
            _ if !record.was_question() || wish.verdict(policy).action == Action::Deny => "a rule denies it",
            _ if record.gates.iter().any(|gate| !gate.is_shared) => "only a change to the rule that asks can allow it",
            _ if self.wanted.len() == MOST_KEPT => "no policy can list so many",
            _ => return drop(self.wanted.insert(wish, shown)),
        };
        if self.refused.len() < MOST_KEPT {
            self.left_out.insert(shown, objection);
            self.refused.extend(is_blocked.then_some(wish));
        }
    }

    pub fn drafts(&mut self, policy: &Policy) -> Vec<Draft> {
        let (mut drafts, mut seen) = (Vec::<Draft>::new(), BTreeSet::new());
        for (wish, shown) in self.wanted.iter().filter(|(wish, _)| !self.refused.contains(wish)) {
            let Some(pattern) = wish.pattern(policy, &self.refused) else {
                self.left_out.insert(shown.clone(), "its words cannot be written as a pattern");
                continue;
            };
            let draft = wish.draft(true, vec![pattern]);
            match drafts.last_mut() {
                _ if !seen.insert(draft.patterns.clone()) => {}
                Some(last) if last.gate == draft.gate => last.patterns.extend(draft.patterns),
                _ if draft.gate == Gate::host() => drafts
                    .push(Draft { comment: Some("CAREFUL: the agent can send these all that it can read."), ..draft }),
                _ => drafts
                    .push(Draft { comment: Some("CAREFUL: this lets the agent do these with no question."), ..draft }),
            }
        }
        drafts
    }
}
