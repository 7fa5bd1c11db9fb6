//! `review --interactive`: walks through the blocked groups, and turns each decision into a rule.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

use super::calls::CallSubject;
use super::groups::Group;
use super::table::{Style, row};
use super::{Overview, explanation};
use crate::access::text::inert;
use crate::access::{RealPath, is_temporary};
use crate::host::OnDisk;
use crate::journal::{AccessOutcome, LogRecord, Resolution};
use crate::policy::edit::{self, NewRule};
use crate::policy::{Action, Gate, Policy, RuleRole, Verdict};
use crate::present;
use crate::session::scope;

const CANNOT_ALLOW: &str = "         Only a change to that rule can allow this.";

/// What the user has typed at a prompt.
enum UserInput {
    Allow,
    KeepBlocked,
    Skip,
    Quit,
    Widen,
    Narrow,
    Unknown,
}

/// What has come of one group.
enum Decision {
    /// These rules are to be saved. There is at least one.
    Save(Vec<NewRule>),
    Skip,
    Quit,
}

/// Asks about each blocked group, and saves each decision in `file` at once.
/// `load` gives the policy as it then stands, so that a group that an earlier decision covers is passed over.
pub fn walk(overview: &Overview, file: &Path, load: impl Fn() -> io::Result<Policy>) -> io::Result<()> {
    let mut out = io::stdout();
    if overview.groups.totals.blocked == 0 {
        return writeln!(out, "Nothing was blocked, so there is nothing to decide.");
    }
    writeln!(out, "Decisions are saved in {}, and hold wherever that policy does.", inert(file))?;
    let mut policy = load()?;
    for group in overview.groups.sorted().into_iter().filter(|group| group.first.result == AccessOutcome::Blocked) {
        let decision = if group.first.kind.is_file() {
            decide_on_files(overview, group, &policy)?
        } else {
            decide_on_call(overview, group, &policy)?
        };
        match decision {
            Decision::Save(drafts) => {
                save(file, &drafts)?;
                policy = load()?;
            }
            Decision::Skip => {}
            Decision::Quit => return writeln!(out),
        }
    }
    Ok(())
}

fn save(file: &Path, drafts: &[NewRule]) -> io::Result<()> {
    edit::save(file, drafts).map_err(io::Error::other)?;
    let verdict = if drafts[0].allow { "allow" } else { "deny" };
    writeln!(io::stdout(), "Saved: {verdict} {}", inert(drafts[0].patterns.join(", ")))
}

fn print_group(overview: &Overview, group: &Group) -> io::Result<()> {
    writeln!(io::stdout(), "\n{}\n         {}", row(overview, group, Style::for_stdout()), explanation(&group.first))
}

/// Prints `prompt`, and reads one line. The end of the input quits.
fn ask(prompt: &str) -> io::Result<UserInput> {
    let mut out = io::stdout();
    write!(out, "{prompt}")?;
    out.flush()?;
    let Some(line) = io::stdin().lines().next() else { return Ok(UserInput::Quit) };
    Ok(match line?.trim() {
        "a" | "allow" => UserInput::Allow,
        "k" | "keep" => UserInput::KeepBlocked,
        "s" | "skip" | "" => UserInput::Skip,
        "q" | "quit" => UserInput::Quit,
        "+" => UserInput::Widen,
        "-" => UserInput::Narrow,
        _ => UserInput::Unknown,
    })
}

/// Asks about a group of accesses to files, unless the policy has an answer by now.
fn decide_on_files(overview: &Overview, group: &Group, policy: &Policy) -> io::Result<Decision> {
    let record = &group.first;
    let path = &group.paths[0];
    let verdict = policy.judge(record.kind, path, record.directory);
    if record.was_question() && verdict.action != Action::Ask {
        return Ok(Decision::Skip);
    }
    print_group(overview, group)?;
    let Some(gates) = gates_to_answer(record, &verdict) else {
        writeln!(io::stdout(), "{CANNOT_ALLOW}")?;
        return Ok(Decision::Skip);
    };
    let is_guarded_by_name = gates.contains(&&Gate::path());
    let mut scopes = first_scopes(group, policy, is_guarded_by_name);
    let allow = loop {
        let shown: Vec<String> = scopes.iter().map(|scope| present::path(scope, &overview.home)).collect();
        let prompt = format!(
            "{} {}?\n[a] allow  [k] keep blocked  [s] skip  [+/-] scope  [q] quit, and Enter: ",
            present::level(record.kind.level()),
            shown.join(", ")
        );
        match ask(&prompt)? {
            UserInput::Allow => break true,
            UserInput::KeepBlocked => break false,
            UserInput::Skip => return Ok(Decision::Skip),
            UserInput::Quit => return Ok(Decision::Quit),
            UserInput::Widen => scopes = vec![scopes[0].resolve("..")?],
            UserInput::Narrow => scopes = vec![one_level_towards(path, &scopes[0])],
            UserInput::Unknown => writeln!(
                io::stdout(),
                "`a` and `k` save a rule that allows or denies the scope; `+` and `-` widen and narrow it."
            )?,
        }
    };
    // If the access was to a wide directory itself, such as a listing of the home, the rule covers nothing beneath it.
    let is_wide = |scope: &RealPath| scope::is_too_wide(scope, &overview.home, policy.workspace());
    let directory_only = record.directory && scopes.iter().all(|scope| group.paths.contains(scope) && is_wide(scope));
    let draft_for = |gate| NewRule {
        allow,
        gate,
        comment: None,
        level: record.kind.level(),
        patterns: scopes.iter().map(|scope| edit::pattern_for(scope, &overview.home)).collect(),
        directory_only,
    };
    let asking = [Gate::path(), Gate::external()].into_iter().filter(|gate| gates.contains(&gate));
    Ok(Decision::Save(asking.map(draft_for).collect()))
}

/// The gates in which a new rule would allow the access: those that ask, and one that decides by its default.
/// Gives `None` if no new rule can allow the access.
fn gates_to_answer<'a>(record: &LogRecord, verdict: &'a Verdict) -> Option<Vec<&'a Gate>> {
    let mut gates: Vec<&Gate> = verdict.asking.iter().map(|rule| &rule.gate).collect();
    match &verdict.rule {
        Some(rule) if rule.role == RuleRole::Default => gates.push(&rule.gate),
        _ if verdict.action != Action::Ask => return None,
        _ => {}
    }
    let can_allow =
        record.resolution != Resolution::SelfProtection && !gates.is_empty() && gates.iter().all(|gate| gate.is_shared);
    can_allow.then_some(gates)
}

/// The scopes that are offered first: the group's directory where that is narrow enough, and else its paths one by one.
fn first_scopes(group: &Group, policy: &Policy, is_guarded_by_name: bool) -> Vec<RealPath> {
    let wants_directory = group.only_path().is_none_or(|path| path.file_name().is_some_and(is_temporary));
    let home = &policy.sources().places.home;
    if wants_directory && !is_guarded_by_name && !scope::is_too_wide(&group.directory, home, policy.workspace()) {
        vec![group.directory.clone()]
    } else {
        group.paths.clone()
    }
}

/// The entry of `scope` that is, or leads to, `path`. If `scope` is `path` already, it stays.
fn one_level_towards(path: &RealPath, scope: &RealPath) -> RealPath {
    path.with_ancestors().take_while(|above| above != scope).last().unwrap_or_else(|| path.clone())
}

/// Asks about a group of commands, tool calls or connections, unless the policy has an answer by now.
fn decide_on_call(overview: &Overview, group: &Group, policy: &Policy) -> io::Result<Decision> {
    let record = &group.first;
    let subject = CallSubject::of(record);
    let verdict = subject.verdict(policy);
    // If no rule speaks of the call now, the session had a further layer, such as a preset. A rule of the user's
    // comes after that layer, so it is still worth saving.
    let is_decided =
        verdict.action != Action::Ask && verdict.rule.as_ref().is_some_and(|rule| rule.role != RuleRole::Default);
    if record.was_question() && is_decided {
        return Ok(Decision::Skip);
    }
    print_group(overview, group)?;
    let can_allow = record.was_question() && record.gates.iter().all(|gate| gate.is_shared);
    let pattern = if can_allow { subject.pattern(policy, &BTreeSet::new()) } else { None };
    let Some(pattern) = pattern else {
        writeln!(io::stdout(), "{CANNOT_ALLOW}")?;
        return Ok(Decision::Skip);
    };
    let verb = present::words(record.kind).verb;
    let prompt = format!("{verb} {}?\n[a] allow  [k] keep blocked  [s] skip  [q] quit, and Enter: ", inert(&pattern));
    let allow = loop {
        match ask(&prompt)? {
            UserInput::Allow => break true,
            UserInput::KeepBlocked => break false,
            UserInput::Skip => return Ok(Decision::Skip),
            UserInput::Quit => return Ok(Decision::Quit),
            UserInput::Widen | UserInput::Narrow | UserInput::Unknown => {
                writeln!(io::stdout(), "`a` and `k` save a rule that allows or denies it.")?
            }
        }
    };
    Ok(Decision::Save(vec![subject.new_rule(allow, vec![pattern])]))
}
