//! The policy in a few lines, for a system prompt. The same policy always gives the same bytes.

use std::fmt::Write;

use crate::access::text::inert;
use crate::access::{Kind, Kinds};
use crate::policy::{Action, Domain, Network, Policy, Rule};

/// How many patterns a line names.
const MOST_PATTERNS: usize = 12;

pub fn brief(policy: &Policy) -> String {
    let mut text = format!(
        "pathward guards file access here, whichever program makes it. The workspace is {}; all in it is allowed unless listed below.\n",
        inert(&**policy.workspace())
    );
    for (_, fallback) in policy.engine.gates().iter().filter(|(_, fallback)| fallback.iter().any(Option::is_some)) {
        let says = |kind: Kind| fallback[kind as usize].as_ref()?.action(kind);
        let place = if fallback.iter().flatten().any(|rule| rule.gate.domain == Domain::External) {
            "Outside the workspace"
        } else {
            "Everywhere"
        };
        let line = format!("{place}, unless listed below: {}.\n", verdicts(says));
        if !text.contains(&line) {
            text += &line;
        }
    }
    text += match policy.presets.contains(&"default") {
        true => {
            "System files and toolchains can be read, and package caches written. A settings file asks if it holds a credential.\n"
        }
        false => "System files can be read.\n",
    };
    // The presets' lists of these files are long, and a model needs only the idea.
    let is_of_code =
        |rule: &Rule| rule.origin.is_built_in() && (rule.inspection.is_some() || rule.pattern.contains("hooks/"));
    if policy.engine.rules().iter().any(|rule| is_of_code(rule)) {
        text += "Changing a file that runs code later asks the user, unless the change is harmless. These are git's hooks and settings, agents' and editors' settings, and the code in package caches.\n";
    }
    if policy.engine.rules().iter().any(|rule| rule.origin.is_built_in() && rule.by.is_some()) {
        text += "Commands must ask for the agent's own token and state.\n";
    }
    text += "Later lines are exceptions to earlier ones:\n";
    let reveals =
        |rule: &Rule| rule.hide || policy.examples(rule).iter().any(|path| policy.engine.is_hidden(path, false));
    let worth_saying = |rule: &&Rule| {
        !rule.is_protection()
            && !reveals(rule)
            && !is_of_code(rule)
            && !policy.is_of_toolchain(rule)
            && !(rule.origin.is_built_in() && (rule.only_for_credentials || rule.by.is_some()))
            && (!rule.origin.is_built_in() || rule.restricts(Kinds::ALL) || rule.pattern.starts_with(".env"))
    };
    let rules: Vec<&Rule> = policy.engine.rules().iter().map(|rule| &**rule).filter(worth_saying).collect();
    for alike in rules.chunk_by(|a, b| (&a.gate, a.actions, a.by, &a.reason) == (&b.gate, b.actions, b.by, &b.reason)) {
        text += &line(alike, &says(alike[0]));
    }
    let readable = policy.infrastructure.iter().filter(|rule| !rule.origin.is_built_in() && !reveals(rule));
    readable.for_each(|rule| writeln!(text, "- {}: read is allowed.", inert(&rule.pattern)).unwrap_or_default());
    text += &calls(policy);
    let sandbox = &policy.settings.sandbox;
    if sandbox.network == Network::Guarded {
        text += &hosts(policy);
    }
    let _ = writeln!(text, "{}", super::limits(super::limits_of(sandbox.private_tmp, sandbox.network)));
    text + "A refusal shows as \"Permission denied\". `pathward why` gives the reason, and `pathward check read PATH` tests a path beforehand.\n"
}

/// The rules on commands and on tools, if there are any.
fn calls(policy: &Policy) -> String {
    let holds = |rule: &&Rule| rule.agent.is_none() || rule.agent == policy.sources().options.agent;
    let commands: Vec<&Rule> = policy.calls.command_rules().filter(holds).collect();
    let tools: Vec<&Rule> = policy.calls.tool_rules().filter(holds).collect();
    let mut text = String::new();
    for (heading, rules) in
        [("Commands, typed or in a script (`pathward check command 'TEXT'` tests one):", commands), ("Tools:", tools)]
    {
        if !rules.is_empty() {
            let _ = writeln!(text, "{heading}");
        }
        for alike in rules.chunk_by(|a, b| (&a.gate, a.actions, &a.reason) == (&b.gate, b.actions, &b.reason)) {
            text += &line(alike, says_of_call(alike[0]));
        }
    }
    if policy.calls.has_pi_config() {
        text += "Each tool call is also judged by the user's pi-permission-system config.\n";
        // A denied skill or tool is withheld, and must not come back into the prompt here.
        let is_of_shell = |rule: &&Rule| rule.pattern.starts_with("bash: ");
        let of_shell: Vec<&Rule> = policy.calls.pi_rules().filter(is_of_shell).collect();
        for alike in of_shell.chunk_by(|a, b| (a.actions, &a.reason) == (b.actions, &b.reason)) {
            text += &line(alike, says_of_call(alike[0]));
        }
    }
    text
}

fn hosts(policy: &Policy) -> String {
    let mut text = format!(
        "Connections are judged by host, and a refused one is reset (`pathward check host NAME:PORT` tests one). \
         Each {}, unless listed here:\n",
        phrase(policy.hosts.default_action())
    );
    let holds = |rule: &&Rule| rule.agent.is_none() || rule.agent == policy.sources().options.agent;
    let rules: Vec<&Rule> = policy.hosts.rules().filter(holds).collect();
    for alike in rules.chunk_by(|a, b| (&a.gate, a.actions, &a.reason) == (&b.gate, b.actions, &b.reason)) {
        text += &line(alike, says_of_call(alike[0]));
    }
    text
}

/// One line for rules that all say the same.
fn line(alike: &[&Rule], says: &str) -> String {
    let most = if alike[0].origin.is_built_in() { 3 } else { MOST_PATTERNS };
    let patterns: Vec<String> = alike.iter().take(most).map(|rule| plain(&rule.pattern)).collect();
    let more = if alike.len() > most { ", and more" } else { "" };
    let reason = alike[0].reason.as_ref().map(|reason| format!(" {}", inert(reason))).unwrap_or_default();
    format!("- {}{more}: {says}.{reason}\n", patterns.join(", "))
}

pub fn says_of_call(rule: &Rule) -> &'static str {
    phrase(rule.strictest())
}

fn phrase(action: Action) -> &'static str {
    match action {
        Action::Allow => "is allowed",
        Action::Ask => "asks the user",
        Action::Deny => "is denied",
    }
}

/// What a rule says, with its conditions.
pub fn says(rule: &Rule) -> String {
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
fn verdicts(says: impl Fn(Kind) -> Option<Action>) -> String {
    let phrases = [Action::Allow, Action::Ask, Action::Deny].map(|action| {
        let kinds: Kinds = Kind::ALL.into_iter().filter(|&kind| says(kind) == Some(action)).collect();
        (kinds != Kinds::default()).then(|| format!("{} {}", super::kinds(kinds).replace(", ", "/"), phrase(action)))
    });
    phrases.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// A pattern with each `${VARIABLE:-default}` replaced by the default.
fn plain(pattern: &str) -> String {
    let mut text = pattern.replace("$PATHWARD_GIT_DIRS", ".git");
    while let Some((before, rest)) = text.split_once("${")
        && let Some((_, rest)) = rest.split_once(":-")
    {
        text = format!("{before}{}", rest.replacen('}', "", 1));
    }
    inert(text)
}
