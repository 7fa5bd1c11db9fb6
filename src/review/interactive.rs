//! Walks through the blocked groups, and turns each decision into a rule.

use std::collections::BTreeSet;
use std::io::{self, BufRead, Write};
use std::ops::ControlFlow;
use std::path::Path;

use super::calls::Wish;
use super::groups::Group;
use super::table::{Style, row};
use super::{Report, grounds};
use crate::access::text::inert;
use crate::access::{Boundary, is_temporary};
use crate::host::OnDisk;
use crate::journal::{Outcome, Resolution};
use crate::policy::edit::{self, Draft};
use crate::policy::{Action, Gate, Policy, Role};
use crate::present;
use crate::session::scope;

/// Saves each decision in `file` at once. `load` gives the policy as it then stands.
pub fn walk(report: &Report, file: &Path, load: impl Fn() -> io::Result<Policy>) -> io::Result<()> {
    let (mut out, mut lines) = (io::stdout(), io::stdin().lock().lines());
    if report.groups.totals.blocked == 0 {
        return writeln!(out, "Nothing was blocked, so there is nothing to decide.");
    }
    writeln!(out, "Decisions are saved in {}, and hold wherever that policy does.", inert(file))?;
    let mut policy = load()?;
    for group in report.groups.sorted().into_iter().filter(|group| group.first.result == Outcome::Blocked) {
        let (record, path) = (&group.first, &group.paths[0]);
        if !record.kind.is_file() {
            match decide_call(report, group, &policy, &mut lines)? {
                ControlFlow::Break(()) => return writeln!(out),
                ControlFlow::Continue(None) => {}
                ControlFlow::Continue(Some(draft)) => policy = save(file, &[draft]).and_then(|()| load())?,
            }
            continue;
        }
        let verdict = policy.judge(record.kind, path, record.directory);
        if record.was_question() && verdict.action != Action::Ask {
            continue;
        }
        writeln!(out, "\n{}\n         {}", row(report, group, Style::for_stdout()), grounds(record))?;
        let by_default = verdict.rule.as_ref().is_some_and(|rule| rule.role == Role::Default);
        let gates: Vec<&Gate> =
            verdict.asking.iter().chain(verdict.rule.iter().filter(|_| by_default)).map(|rule| &rule.gate).collect();
        if record.resolution == Resolution::SelfProtection
            || (verdict.action != Action::Ask && !by_default)
            || gates.is_empty()
            || gates.iter().any(|gate| !gate.is_shared)
        {
            writeln!(out, "         Only a change to that rule can allow this.")?;
            continue;
        }
        let by_name = gates.contains(&&Gate::path());
        let mut scopes = scopes_of(group, &policy, by_name);
        let allow = loop {
            let shown: Vec<String> = scopes.iter().map(|scope| present::path(scope, &report.home)).collect();
            write!(
                out,
                "{} {}?\n[a] allow  [k] keep blocked  [s] skip  [+/-] scope  [q] quit, and Enter: ",
                present::level(record.kind.level()),
                shown.join(", ")
            )?;
            out.flush()?;
            match lines.next().transpose()?.unwrap_or_else(|| "q".into()).trim() {
                "a" | "allow" => break Some(true),
                "k" | "keep" => break Some(false),
                "s" | "skip" | "" => break None,
                "q" | "quit" => return writeln!(out),
                "+" => scopes = vec![scopes[0].resolve("..")?],
                "-" => {
                    scopes = vec![
                        path.and_above().take_while(|above| *above != scopes[0]).last().unwrap_or_else(|| path.clone()),
                    ]
                }
                _ => writeln!(
                    out,
                    "`a` and `k` save a rule that allows or denies the scope; `+` and `-` widen and narrow it."
                )?,
            }
        };
        let Some(allow) = allow else { continue };
        let is_wide = |scope: &Boundary| scope::is_too_wide(scope, &report.home, policy.workspace());
        let draft = |gate| Draft {
            allow,
            gate,
            comment: None,
            level: record.kind.level(),
            patterns: scopes.iter().map(|scope| edit::pattern_for(scope, &report.home)).collect(),
            directory_only: record.directory
                && scopes.iter().all(|scope| group.paths.contains(scope) && is_wide(scope)),
        };
        let asking = [Gate::path(), Gate::external()].into_iter().filter(|gate| gates.contains(&gate));
        save(file, &asking.map(draft).collect::<Vec<_>>())?;
        policy = load()?;
    }
    Ok(())
}

fn save(file: &Path, drafts: &[Draft]) -> io::Result<()> {
    edit::save(file, drafts).map_err(io::Error::other)?;
    let verdict = if drafts[0].allow { "allow" } else { "deny" };
    writeln!(io::stdout(), "Saved: {verdict} {}", inert(drafts[0].patterns.join(", ")))
}

/// Gives the rule that the user has chosen for a command, a tool or a host, if any, or breaks if they quit.
fn decide_call(
    report: &Report,
    group: &Group,
    policy: &Policy,
    lines: &mut impl Iterator<Item = io::Result<String>>,
) -> io::Result<ControlFlow<(), Option<Draft>>> {
    let (mut out, record, wish) = (io::stdout(), &group.first, Wish::of(&group.first));
    let verdict = wish.verdict(policy);
    // If no rule speaks of it now, the session had one more, such as a preset, which a rule of the user's follows.
    let is_decided =
        verdict.action != Action::Ask && verdict.rule.as_ref().is_some_and(|rule| rule.role != Role::Default);
    if record.was_question() && is_decided {
        return Ok(ControlFlow::Continue(None));
    }
    writeln!(out, "\n{}\n         {}", row(report, group, Style::for_stdout()), grounds(record))?;
    let can_allow = record.was_question() && record.gates.iter().all(|gate| gate.is_shared);
    let Some(pattern) = wish.pattern(policy, &BTreeSet::new()).filter(|_| can_allow) else {
        writeln!(out, "         Only a change to that rule can allow this.")?;
        return Ok(ControlFlow::Continue(None));
    };
    let allow = loop {
        let verb = present::words(record.kind).verb;
        write!(out, "{verb} {}?\n[a] allow  [k] keep blocked  [s] skip  [q] quit, and Enter: ", inert(&pattern))?;
        out.flush()?;
        match lines.next().transpose()?.unwrap_or_else(|| "q".into()).trim() {
            "a" | "allow" => break Some(true),
            "k" | "keep" => break Some(false),
            "s" | "skip" | "" => break None,
            "q" | "quit" => return Ok(ControlFlow::Break(())),
            _ => writeln!(out, "`a` and `k` save a rule that allows or denies it.")?,
        }
    };
    Ok(ControlFlow::Continue(allow.map(|allow| wish.draft(allow, vec![pattern]))))
}

/// The group's directory where that is narrow enough, and else its paths one by one.
fn scopes_of(group: &Group, policy: &Policy, by_name: bool) -> Vec<Boundary> {
    let wants_directory = group.only_path().is_none_or(|path| path.file_name().is_some_and(is_temporary));
    match wants_directory
        && !by_name
        && !scope::is_too_wide(&group.directory, &policy.sources().places.home, policy.workspace())
    {
        true => vec![group.directory.clone()],
        false => group.paths.clone(),
    }
}
