//! The rules that would answer the logged questions about commands, tools and hosts.

use std::collections::{BTreeMap, BTreeSet};

use crate::access::secrets::MASK;
use crate::access::{Call, Connection, Endpoint, Kind, Level, Party, Zone};
use crate::command::tools::{HookReport, is_mcp_server};
use crate::command::{CommandPattern, CommandPrefix, readings};
use crate::journal::{AccessOutcome, LogRecord, Resolution};
use crate::policy::edit::NewRule;
use crate::policy::{Action, Gate, Policy, Rule, Verdict};
use crate::present;

/// How many different subjects are remembered as wanted, and how many as refused.
const MAX_KEPT: usize = 5000;

/// The command, tool or host that a record is about, as rules see it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum CallSubject {
    Command {
        /// The command line without its global options.
        words: Vec<String>,
        /// How many of the words the rule that asked has spelled out. A suggested pattern has no fewer.
        min_words: usize,
    },
    Tool(String),
    Host(Endpoint),
}

impl CallSubject {
    pub fn of(record: &LogRecord) -> Self {
        if let Some(endpoint) = record.endpoint() {
            return Self::Host(endpoint);
        }
        if record.kind == Kind::Tool {
            return Self::Tool(record.tool.clone().unwrap_or_default());
        }
        // Of the ways to leave out the global options, the one that the cited rule has matched is preferred.
        let cited = cited_pattern(record);
        let all = readings(&record.argv).unwrap_or_default();
        let matched = all.iter().find(|words| cited.as_ref().is_some_and(|pattern| pattern.matches(words)));
        let words = matched.or(all.first()).unwrap_or(&record.argv).clone();
        Self::Command { words, min_words: cited.map_or(1, |pattern| pattern.literal_word_count()) }
    }

    pub fn verdict(&self, policy: &Policy) -> Verdict {
        let subject = match self {
            Self::Command { words, .. } => Call::hypothetical(words.clone()).into(),
            Self::Tool(name) => {
                Call::of_tool(HookReport::tool_call_named(name, None).into(), policy.workspace().clone()).into()
            }
            // The name may have led to a private address, which no wildcard allows.
            Self::Host(endpoint) => {
                let connection = Connection::to(endpoint.clone());
                let zone = if connection.zone == Zone::Public { Zone::Private } else { connection.zone };
                Connection { zone, ..connection }.into()
            }
        };
        policy.verdict(&subject, Party::default)
    }

    /// The pattern for a rule that allows this subject and none of `refused`.
    /// Gives `None` if the words in the log cannot be written as a pattern.
    pub fn pattern(&self, policy: &Policy, refused: &BTreeSet<Self>) -> Option<String> {
        match self {
            Self::Command { words, min_words } => command_pattern(words, *min_words, policy, refused),
            Self::Tool(name) => {
                let is_one_name = !name.is_empty() && !name.contains([' ', ',', '|', '(']);
                (is_literal(name) && is_one_name && !is_mcp_server(name)).then(|| name.clone())
            }
            Self::Host(endpoint) => Some(endpoint.to_string()),
        }
    }

    /// A rule in this subject's gate that allows `patterns`, or else denies them.
    pub fn new_rule(&self, allow: bool, patterns: Vec<String>) -> NewRule {
        let gate = match self {
            Self::Command { .. } => Gate::command(),
            Self::Tool(_) => Gate::tool(),
            Self::Host(_) => Gate::host(),
        };
        NewRule { allow, gate, level: Level::Change, patterns, directory_only: false, comment: None }
    }
}

/// The pattern of the rule that a record cites as `PATTERN (FILE:LINE)`.
fn cited_pattern(record: &LogRecord) -> Option<CommandPattern> {
    let (pattern, _origin) = record.rule.as_ref()?.as_str().rsplit_once(" (")?;
    CommandPattern::parse(pattern, true).ok()
}

/// Whether a word from the log stands for itself in a pattern: it has no wildcard, and was neither cut nor masked.
fn is_literal(word: &str) -> bool {
    !word.contains(['*', '?', '…', '\0']) && !word.contains(MASK)
}

/// The pattern for the program and its subcommand, with any further words. The pattern is for exactly `words` instead
/// if the wider one would overrule a denial or a narrower question, or would cover one of `refused`.
fn command_pattern(
    words: &[String],
    min_words: usize,
    policy: &Policy,
    refused: &BTreeSet<CallSubject>,
) -> Option<String> {
    let prefix = CommandPrefix::of_words(words, min_words);
    let overrules_a_rule = policy.calls.command_rules().any(|rule| would_overrule(&prefix, rule));
    let covers_a_refusal = refused
        .iter()
        .any(|other| matches!(other, CallSubject::Command { words, .. } if words.starts_with(&prefix.words)));
    let may_widen = prefix.is_open_ended && !overrules_a_rule && !covers_a_refusal;

    let words = if may_widen { &prefix.words[..] } else { words };
    let mut text = shlex::try_join(words.iter().map(String::as_str)).ok()?;
    if may_widen {
        text += " *";
    }
    let is_faithful = words.iter().all(|word| is_literal(word))
        && CommandPattern::parse(&text, false).is_ok_and(|pattern| pattern.matches(words));
    is_faithful.then_some(text)
}

/// Whether allowing all that begins with `prefix` would lift a restriction of `rule`. A rule that asks about the prefix
/// itself does not count, since that is the question to be answered.
fn would_overrule(prefix: &CommandPrefix, rule: &Rule) -> bool {
    let Ok(pattern) = CommandPattern::parse(&rule.pattern, true) else { return false };
    let asks_about_prefix = rule.strictest() == Action::Ask && pattern.matches(&prefix.words);
    rule.strictest() != Action::Allow && !asks_about_prefix && pattern.may_begin_with(&prefix.words)
}

/// Collects what `review --suggest` says of commands, tools and hosts.
#[derive(Default)]
pub struct CallSuggester {
    /// The subjects that need a rule, each with the text by which it is shown.
    wanted: BTreeMap<CallSubject, String>,
    /// The subjects that were blocked, and that no suggestion may cover.
    refused: BTreeSet<CallSubject>,
    /// The text of each subject that gets no rule, with the cause.
    pub left_out: BTreeMap<String, &'static str>,
}

impl CallSuggester {
    pub fn add(&mut self, record: &LogRecord, policy: &Policy) {
        let subject = CallSubject::of(record);
        let shown = present::named_subject(record).unwrap_or_default();
        let Some(objection) = self.objection_to(&subject, record, policy) else {
            self.wanted.insert(subject, shown);
            return;
        };
        if self.refused.len() < MAX_KEPT {
            self.left_out.insert(shown, objection);
            if record.result == AccessOutcome::Blocked {
                self.refused.insert(subject);
            }
        }
    }

    /// Why no rule is suggested for the subject of `record`, or `None` if one is.
    fn objection_to(&self, subject: &CallSubject, record: &LogRecord, policy: &Policy) -> Option<&'static str> {
        if record.resolution == Resolution::User && record.result == AccessOutcome::Blocked {
            Some("you refused it")
        } else if !record.was_question() || subject.verdict(policy).action == Action::Deny {
            Some("a rule denies it")
        } else if record.gates.iter().any(|gate| !gate.is_shared) {
            Some("only a change to the rule that asks can allow it")
        } else if self.wanted.len() == MAX_KEPT {
            Some("no policy can list so many")
        } else {
            None
        }
    }

    /// The rules to suggest, one for each gate. A subject that has no pattern is added to `left_out`.
    pub fn new_rules(&mut self, policy: &Policy) -> Vec<NewRule> {
        let mut new_rules: Vec<NewRule> = Vec::new();
        let mut seen_patterns = BTreeSet::new();
        for (subject, shown) in self.wanted.iter().filter(|(subject, _)| !self.refused.contains(subject)) {
            let Some(pattern) = subject.pattern(policy, &self.refused) else {
                self.left_out.insert(shown.clone(), "its words cannot be written as a pattern");
                continue;
            };
            let is_new = seen_patterns.insert(pattern.clone());
            if !is_new {
                continue;
            }
            let new_rule = subject.new_rule(true, vec![pattern]);
            // The subjects are sorted, so those of one gate come in a row.
            if let Some(last) = new_rules.last_mut()
                && last.gate == new_rule.gate
            {
                last.patterns.extend(new_rule.patterns);
                continue;
            }
            let warning = if new_rule.gate == Gate::host() {
                "CAREFUL: the agent can send these all that it can read."
            } else {
                "CAREFUL: this lets the agent do these with no question."
            };
            new_rules.push(NewRule { comment: Some(warning), ..new_rule });
        }
        new_rules
    }
}
