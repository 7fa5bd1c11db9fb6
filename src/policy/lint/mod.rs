//! Rules that do not do what their author probably meant.

pub mod loosening;

use std::collections::{BTreeSet, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::Policy;
use super::gate::{Domain, Gate};
use super::load::document::Parsed;
use super::load::presets;
use super::pattern::{Part, Place};
use super::rule::{Action, Reach, Rule};
use crate::access::{Boundary, Call, Citation, Connection, HostPattern, Kind, Kinds, Level, Party};
use crate::command::tools::Report;
use crate::host::places::WORKSPACE_POLICY;
use crate::host::{OnDisk, disk};

/// The name of the gates of a workspace's file that is not trusted.
pub const UNTRUSTED: &str = "workspace";

/// Says what a file with gates of its own tries to loosen, in vain.
pub fn ignored_loosenings(policy: &Policy, parsed: &Parsed, name: &str) -> Option<String> {
    let (document, sandbox, history) = (&parsed.document, &parsed.document.sandbox, &parsed.document.history);
    let overruled = |rule: &Rule| {
        let allowed = Kind::ALL.into_iter().filter(|&kind| rule.action(kind) == Some(Action::Allow));
        let examples = policy.examples(rule);
        allowed
            .into_iter()
            .any(|kind| examples.iter().any(|path| policy.judge(kind, path, false).action != Action::Allow))
    };
    let mut own_rules = policy.engine.rules().iter().filter(|rule| rule.origin.source == parsed.origin.source);
    let is_agent = |(name, _): &(String, usize)| {
        presets::ALL.iter().any(|p| p.is_agent && p.name == name && !policy.presets.contains(&p.name))
    };
    let ignored = [
        ("rules that allow", own_rules.any(|rule| overruled(rule)) || allows_calls_in_vain(policy, parsed)),
        (
            Citation::DEFAULT,
            document.default.external.as_ref().is_some_and(|f| f.get_ref().0.actions().contains(&Some(Action::Allow))),
        ),
        ("hosts that are allowed", allows_hosts_in_vain(policy, parsed)),
        ("presets", document.presets.0.iter().any(is_agent)),
        ("infrastructure", !document.infrastructure.0.is_empty()),
        ("lanes", !sandbox.unguarded_read.0.is_empty() || !sandbox.unguarded_write.0.is_empty()),
        ("sockets", !sandbox.sockets.0.is_empty()),
        ("devices", !sandbox.devices.0.is_empty()),
        ("tmp", sandbox.tmp.is_some()),
        ("timeout", document.prompt.timeout.is_some()),
        ("history", history.keep_days.is_some() || history.max_size.is_some() || !history.skip.0.is_empty()),
        ("keep_days", document.log.keep_days.is_some()),
    ];
    let ignored: Vec<&str> = ignored.into_iter().filter(|(_, found)| *found).map(|(what, _)| what).collect();
    let remedy = if name == UNTRUSTED { "until you run `pathward trust`" } else { "because it sets `tighten_only`" };
    (!ignored.is_empty()).then(|| {
        format!("{}: the file can only tighten {remedy}; without effect: {}", parsed.origin, ignored.join(", "))
    })
}

/// Whether a file allows a command or a tool that another layer restricts.
fn allows_calls_in_vain(policy: &Policy, parsed: &Parsed) -> bool {
    let is_allowing = |rule: &&Rule| rule.origin.source == parsed.origin.source && rule.allows(Kinds::ALL);
    let commands = policy
        .calls
        .command_rules()
        .filter(is_allowing)
        .map(|rule| Call::of_line(shlex::split(&rule.pattern).unwrap_or_default()));
    let tools = policy
        .calls
        .tool_rules()
        .filter(is_allowing)
        .map(|rule| Call::of_tool(Report::of_name(&rule.pattern, None).into(), Boundary::root()));
    commands.chain(tools).any(|call| policy.verdict(&call.into(), Party::default).action != Action::Allow)
}

/// Whether a file allows a host that another layer restricts.
fn allows_hosts_in_vain(policy: &Policy, parsed: &Parsed) -> bool {
    let is_restricted = |pattern: &HostPattern| {
        policy.verdict(&Connection::to(pattern.example()).into(), Party::default).action != Action::Allow
    };
    let mut own = policy.hosts.entries().filter(|(_, rule)| rule.origin.source == parsed.origin.source);
    own.any(|(pattern, rule)| rule.allows(Kinds::ALL) && is_restricted(pattern))
}

/// Why a path that is to be allowed may be mistyped. One that is to be written may be meant to be new.
pub fn doubt_about(path: &Path, level: Level) -> Option<String> {
    let advice = match path.as_os_str().as_bytes().iter().any(|byte| b"*?[{".contains(byte)) {
        _ if !matches!(disk::if_present(disk::reach(path).symlink_metadata()), Ok(None)) => return None,
        true => "this takes a path, and patterns belong in a policy",
        false if level == Level::Read => "check the name, unless it is made later",
        false => return None,
    };
    Some(format!("{} does not exist; {advice}", path.display()))
}

/// Whether a rule of the path gate allows what only the external gate stops.
pub fn lifts_nothing(policy: &Policy, rule: &Rule) -> bool {
    let stopped_outside = |path: &Boundary, kind| {
        let verdict = policy.judge(kind, path, false);
        let mut speakers = verdict.rule.iter().chain(&verdict.asking);
        verdict.action != Action::Allow && speakers.all(|rule| rule.gate.domain == Domain::External)
    };
    let mut allowed = Kind::ALL.into_iter().filter(|&kind| rule.action(kind) == Some(Action::Allow)).peekable();
    let is_candidate = !rule.origin.is_built_in() && rule.gate == Gate::path() && allowed.peek().is_some();
    is_candidate && allowed.all(|kind| policy.examples(rule).iter().all(|path| stopped_outside(path, kind)))
}

/// A file or directory whose very name the rule spells out, and that it does not match.
fn missed_namesake(policy: &Policy, rule: &Rule) -> Option<Boundary> {
    let special = rule.pattern.rfind(['[', '{'])?;
    let end = rule.pattern[special..].find('/').map_or(rule.pattern.len(), |at| special + at);
    let places = &policy.sources.places;
    [policy.workspace(), &places.cwd].into_iter().find_map(|base| {
        let literal = |text: &str| {
            text.strip_prefix("~/").map_or_else(|| base.resolve(text), |rest| places.home.resolve(rest)).ok()
        };
        let (namesake, whole) = (literal(&rule.pattern[..end])?, literal(&rule.pattern)?);
        (namesake.lstat().is_ok() && rule.place_of(&whole, false).is_none()).then_some(namesake)
    })
}

/// What a restriction that matches nothing was probably meant to be.
fn slip(policy: &Policy, rule @ Rule { pattern, origin, .. }: &Rule) -> Option<String> {
    if let Some(name) = missed_namesake(policy, rule) {
        return Some(format!(
            "{origin}: `{pattern}` does not match {}, because brackets and braces are wildcards; write `\\[` or `\\{{` for the character",
            name.display()
        ));
    }
    let mut in_braces =
        pattern.split('{').skip(1).filter_map(|rest| rest.split('}').next()).flat_map(|list| list.split(','));
    if in_braces.any(|alternative| alternative.trim() != alternative) {
        return Some(format!(
            "{origin}: in `{pattern}`, a space between the braces is part of a name; remove it, or write `[ ]` if the name has one"
        ));
    }
    let is_there = |top: &Boundary, name: &str| top.child(name).lstat().is_ok();
    let first = pattern.strip_prefix('/').and_then(|rest| rest.split('/').next());
    if first.is_some_and(|name| !is_there(&Boundary::root(), name) && is_there(policy.workspace(), name)) {
        return Some(format!(
            "{origin}: `{pattern}` starts at the filesystem's root; `.{pattern}` is the one in the workspace"
        ));
    }
    (pattern.contains(", ") && !pattern.contains('{') && !is_there(policy.workspace(), pattern))
        .then(|| format!("{origin}: `{pattern}` is one name; for several, write a list, as in `[\"a\", \"b\"]`"))
}

/// Finds rules that miss or overshoot their aim, a misnamed file, and an unknown agent.
pub fn surprises(policy: &Policy) -> Vec<String> {
    let own = || policy.engine.rules().iter().filter(|rule| !rule.origin.is_built_in());
    let mut found = overshooting(policy);
    found.extend(own().filter(|rule| rule.restricts(Kinds::ALL)).filter_map(|rule| slip(policy, rule)));
    for rule in policy.in_vain.iter().filter(|rule| lifts_nothing(policy, rule)) {
        found.push(format!(
            "{}: `{}` lies outside the workspace, where it takes an [[external]] rule to allow",
            rule.origin, rule.pattern
        ));
    }
    let [right, wrong] = [WORKSPACE_POLICY, &WORKSPACE_POLICY[1..]].map(|name| policy.workspace().child(name));
    if wrong.lstat().is_ok()
        && right.lstat().is_err()
        && !policy.sources.options.files.iter().any(|file| *file == *wrong)
    {
        found.push(format!("{} is not read; name it {WORKSPACE_POLICY}, or pass it with --policy", wrong.display()));
    }
    if let Some(agent) = &policy.sources.options.agent
        && own().all(|rule| rule.agent.is_none())
        && !policy.calls.knows_agent(agent)
        && policy.hosts.rules().all(|rule| rule.agent.as_ref() != Some(agent))
    {
        found.push(format!("--agent: no rule has `agent = \"{agent}\"`, so the name only labels the log"));
    }
    found
}

/// Finds floating rules that cover the whole workspace by a name above it.
fn overshooting(policy: &Policy) -> Vec<String> {
    let engine = &policy.engine;
    let by_name = |rule: &&Rule| {
        let named = |place: &Place| place.anchor.is_none() && matches!(place.rest.last(), Some(Part::Name(_)));
        !rule.origin.is_built_in() && rule.gate.domain == Domain::Everywhere && rule.places.iter().all(named)
    };
    let covering = engine.winners(&engine.position(policy.workspace(), true));
    (covering.into_iter().map(|index| &*engine.rules()[index]).filter(by_name))
        .map(|Rule { origin, pattern, .. }| {
            format!("{origin}: `{pattern}` matches a directory that holds the workspace, and so covers all of it; `./{pattern}` means only the one inside")
        })
        .collect()
}

/// The user's rules that later rules of the same gate leave nothing of, each with one of those.
pub fn shadowed(policy: &Policy) -> Vec<(&Rule, &Rule)> {
    let (engine, rules) = (&policy.engine, policy.engine.rules());
    let shadow = |index: usize, rule: &Rule| {
        let mut later = None;
        let mut examples = policy.examples(rule);
        if rule.places.iter().any(|place| place.anchor.is_none()) {
            examples.extend(rule.places.iter().map(|place| place.example(&Boundary::root().child("*"))));
        }
        for path in examples {
            let winners: HashSet<usize> =
                [false, true].into_iter().flat_map(|is_dir| engine.winners(&engine.position(&path, is_dir))).collect();
            let rival =
                |&&other: &&usize| other > index && rules[other].gate == rule.gate && rules[other].agent.is_none();
            later = Some(&*rules[*winners.iter().filter(rival).max().filter(|_| !winners.contains(&index))?]);
        }
        later.filter(|later| later.origin != rule.origin && (later.reach == Reach::Tree || rule.reach != Reach::Tree))
    };
    let own = rules.iter().enumerate().filter(|(_, rule)| !rule.origin.is_built_in());
    own.filter_map(|(index, rule)| Some((&**rule, shadow(index, rule)?))).collect()
}

/// The agents that the rules of a policy's text name.
pub fn agents_in(text: &str) -> BTreeSet<String> {
    let document = Parsed::new(text, Default::default()).map(|parsed| parsed.document).unwrap_or_default();
    let entries = document.path.into_iter().chain(document.external);
    entries.filter_map(|entry| entry.into_inner().agent).flat_map(|names| names.0).map(|(name, _)| name).collect()
}
