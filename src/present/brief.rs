//! The policy in a few lines, for a system prompt. The same policy always gives the same bytes.

use std::fmt::Write;

use crate::access::text::inert;
use crate::access::{Kind, Kinds};
use crate::policy::{Action, Domain, Network, Policy, Rule};

/// How many patterns a line names.
const MAX_PATTERNS: usize = 12;

/// How many patterns a line names if the rules are built in.
const MAX_BUILT_IN_PATTERNS: usize = 3;

/// The text of `pathward brief`.
pub fn brief(policy: &Policy) -> String {
    let mut text = format!(
        "pathward guards file access here, whichever program makes it. The workspace is {}; all in it is allowed unless listed below.\n",
        inert(&**policy.workspace())
    );
    add_gate_defaults(policy, &mut text);
    text += &preset_summary(policy);
    text += "Later lines are exceptions to earlier ones:\n";
    text += &file_rules(policy);
    text += &call_rules(policy);
    let sandbox = &policy.settings.sandbox;
    if sandbox.network == Network::Guarded {
        text += &host_rules(policy);
    }
    let _ = writeln!(text, "{}", super::limits(super::limits_of(sandbox.private_tmp, sandbox.network)));
    text + "A refusal shows as \"Permission denied\". `pathward why` gives the reason, and `pathward check read PATH` tests a path beforehand.\n"
}

/// Adds a line for what each gate says where none of its patterns matches. No line is added twice.
fn add_gate_defaults(policy: &Policy, text: &mut String) {
    for (_, fallback) in policy.engine.gates().iter().filter(|(_, fallback)| fallback.iter().any(Option::is_some)) {
        let action_for = |kind: Kind| fallback[kind as usize].as_ref()?.action(kind);
        let place = if fallback.iter().flatten().any(|rule| rule.gate.domain == Domain::External) {
            "Outside the workspace"
        } else {
            "Everywhere"
        };
        let line = format!("{place}, unless listed below: {}.\n", verdicts(action_for));
        if !text.contains(&line) {
            *text += &line;
        }
    }
}

/// Sums up the presets' rules. Their lists of files are long, and a model needs only the idea.
fn preset_summary(policy: &Policy) -> String {
    let mut text = String::new();
    if policy.presets.contains(&"default") {
        text += "System files and toolchains can be read, and package caches written. A settings file asks if it holds a credential.\n";
    } else {
        text += "System files can be read.\n";
    }
    if policy.engine.rules().iter().any(|rule| guards_code(rule)) {
        text += "Changing a file that runs code later asks the user, unless the change is harmless. These are git's hooks and settings, agents' and editors' settings, and the code in package caches.\n";
    }
    if policy.engine.rules().iter().any(|rule| rule.origin.is_built_in() && rule.by.is_some()) {
        text += "Commands must ask for the agent's own token and state.\n";
    }
    text
}

/// Whether `rule` is a built-in rule on files that run code later.
fn guards_code(rule: &Rule) -> bool {
    rule.origin.is_built_in() && (rule.inspection.is_some() || rule.pattern.contains("hooks/"))
}

/// Whether listing `rule` would tell the model of a hidden path.
fn reveals_hidden_path(policy: &Policy, rule: &Rule) -> bool {
    rule.hide || policy.examples(rule).iter().any(|path| policy.engine.is_hidden(path, false))
}

/// Whether a rule on files gets a line. Of the built-in rules, those are left out that the summary covers, and
/// those that only allow, other than for `.env` files.
fn is_worth_listing(policy: &Policy, rule: &Rule) -> bool {
    if rule.is_protection()
        || reveals_hidden_path(policy, rule)
        || guards_code(rule)
        || policy.is_from_toolchain_preset(rule)
    {
        return false;
    }
    if !rule.origin.is_built_in() {
        return true;
    }
    let is_in_summary = rule.only_for_credentials || rule.by.is_some();
    !is_in_summary && (rule.restricts(Kinds::ALL) || rule.pattern.starts_with(".env"))
}

/// The rules on files, and then the places that the user has made readable as infrastructure.
fn file_rules(policy: &Policy) -> String {
    let mut text = String::new();
    let rules: Vec<&Rule> =
        policy.engine.rules().iter().map(|rule| &**rule).filter(|rule| is_worth_listing(policy, rule)).collect();
    for alike in rules.chunk_by(|a, b| (&a.gate, a.actions, a.by, &a.reason) == (&b.gate, b.actions, b.by, &b.reason)) {
        text += &line(alike, &file_rule_effect(alike[0]));
    }
    for rule in policy.infrastructure.iter() {
        if !rule.origin.is_built_in() && !reveals_hidden_path(policy, rule) {
            let _ = writeln!(text, "- {}: read is allowed.", inert(&rule.pattern));
        }
    }
    text
}

/// The rules on commands and on tools, if there are any.
fn call_rules(policy: &Policy) -> String {
    let is_for_this_agent = |rule: &&Rule| rule.agent.is_none() || rule.agent == policy.sources().options.agent;
    let commands: Vec<&Rule> = policy.calls.command_rules().filter(is_for_this_agent).collect();
    let tools: Vec<&Rule> = policy.calls.tool_rules().filter(is_for_this_agent).collect();
    let mut text = String::new();
    for (heading, rules) in
        [("Commands, typed or in a script (`pathward check command 'TEXT'` tests one):", commands), ("Tools:", tools)]
    {
        if !rules.is_empty() {
            let _ = writeln!(text, "{heading}");
        }
        for alike in rules.chunk_by(|a, b| (&a.gate, a.actions, &a.reason) == (&b.gate, b.actions, &b.reason)) {
            text += &line(alike, call_rule_effect(alike[0]));
        }
    }
    if policy.calls.has_pi_config() {
        text += "Each tool call is also judged by the user's pi-permission-system config.\n";
        // A denied skill or tool is withheld, and must not come back into the prompt here.
        let is_of_shell = |rule: &&Rule| rule.pattern.starts_with("bash: ");
        let of_shell: Vec<&Rule> = policy.calls.pi_rules().filter(is_of_shell).collect();
        for alike in of_shell.chunk_by(|a, b| (a.actions, &a.reason) == (b.actions, &b.reason)) {
            text += &line(alike, call_rule_effect(alike[0]));
        }
    }
    text
}

/// The default for connections, and the rules on hosts.
fn host_rules(policy: &Policy) -> String {
    let mut text = format!(
        "Connections are judged by host, and a refused one is reset (`pathward check host NAME:PORT` tests one). \
         Each {}, unless listed here:\n",
        phrase(policy.hosts.default_action())
    );
    let is_for_this_agent = |rule: &&Rule| rule.agent.is_none() || rule.agent == policy.sources().options.agent;
    let rules: Vec<&Rule> = policy.hosts.rules().filter(is_for_this_agent).collect();
    for alike in rules.chunk_by(|a, b| (&a.gate, a.actions, &a.reason) == (&b.gate, b.actions, &b.reason)) {
        text += &line(alike, call_rule_effect(alike[0]));
    }
    text
}

/// One line for rules that all say the same.
fn line(alike: &[&Rule], says: &str) -> String {
    let max_patterns = if alike[0].origin.is_built_in() { MAX_BUILT_IN_PATTERNS } else { MAX_PATTERNS };
    let patterns: Vec<String> =
        alike.iter().take(max_patterns).map(|rule| with_variable_defaults(&rule.pattern)).collect();
    let more = if alike.len() > max_patterns { ", and more" } else { "" };
    let reason = alike[0].reason.as_ref().map(|reason| format!(" {}", inert(reason))).unwrap_or_default();
    format!("- {}{more}: {says}.{reason}\n", patterns.join(", "))
}

/// What a rule on commands, tools or hosts says, as in "asks the user".
pub fn call_rule_effect(rule: &Rule) -> &'static str {
    phrase(rule.strictest())
}

fn phrase(action: Action) -> &'static str {
    match action {
        Action::Allow => "is allowed",
        Action::Ask => "asks the user",
        Action::Deny => "is denied",
    }
}

/// What a rule on files says, with its conditions.
pub fn file_rule_effect(rule: &Rule) -> String {
    let mut text = verdicts(|kind| rule.action(kind));
    if rule.only_for_credentials {
        text += " if the file holds a credential";
    }
    if let Some(party) = rule.by {
        let _ = write!(text, ", for {}", super::party(party));
    }
    text
}

/// What is said of each kind, as in "read is allowed; write is denied".
fn verdicts(action_for: impl Fn(Kind) -> Option<Action>) -> String {
    let mut phrases = Vec::new();
    for action in [Action::Allow, Action::Ask, Action::Deny] {
        let kinds: Kinds = Kind::FILE_KINDS.into_iter().filter(|&kind| action_for(kind) == Some(action)).collect();
        if kinds != Kinds::default() {
            phrases.push(format!("{} {}", super::kinds(kinds).replace(", ", "/"), phrase(action)));
        }
    }
    phrases.join("; ")
}

/// A pattern with each `${VARIABLE:-default}` replaced by the default.
fn with_variable_defaults(pattern: &str) -> String {
    let mut text = pattern.replace("$PATHWARD_GIT_DIRS", ".git");
    while let Some((before, rest)) = text.split_once("${")
        && let Some((_, rest)) = rest.split_once(":-")
    {
        text = format!("{before}{}", rest.replacen('}', "", 1));
    }
    inert(text)
}
