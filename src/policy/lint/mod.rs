//! Finds rules that do not do what their author probably meant.

pub mod loosening;
pub(super) mod untrusted;

use std::collections::{BTreeSet, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::Policy;
use super::gate::{Domain, Gate};
use super::load::parsed::ParsedDocument;
use super::origin::Origin;
use super::pattern::{Component, ResolvedForm};
use super::rule::{Action, Reach, Rule};
use crate::access::{Kind, Kinds, Level, RealPath};
use crate::host::places::WORKSPACE_POLICY;
use crate::host::{OnDisk, disk};

/// A warning if a path that is to be allowed does not exist, and so may be mistyped. A plain path that is to be
/// written gets none, since it may be meant to be new.
pub fn missing_path_warning(path: &Path, level: Level) -> Option<String> {
    let is_missing = matches!(disk::if_present(disk::bypassing_mount(path).symlink_metadata()), Ok(None));
    if !is_missing {
        return None;
    }
    let has_wildcard = path.as_os_str().as_bytes().iter().any(|byte| b"*?[{".contains(byte));
    let advice = if has_wildcard {
        "this takes a path, and patterns belong in a policy"
    } else if level == Level::Read {
        "check the name, unless it is made later"
    } else {
        return None;
    };
    Some(format!("{} does not exist; {advice}", path.display()))
}

/// Whether a user's rule in the path gate allows only what the external gate alone stops, and so has no effect.
pub fn allows_in_wrong_gate(policy: &Policy, rule: &Rule) -> bool {
    if rule.origin.is_built_in() || rule.gate != Gate::path() || !rule.allows(Kinds::ALL) {
        return false;
    }
    let is_stopped_only_as_external = |path: &RealPath, kind: Kind| {
        let verdict = policy.judge(kind, path, false);
        let mut stopping = verdict.rule.iter().chain(&verdict.asking);
        verdict.action != Action::Allow && stopping.all(|rule| rule.gate.domain == Domain::External)
    };
    let examples = policy.examples(rule);
    rule.allowed_kinds().all(|kind| examples.iter().all(|path| is_stopped_only_as_external(path, kind)))
}

/// Warnings about rules that match more or less than they seem to, a misnamed policy file, and an unknown agent.
pub fn likely_mistakes(policy: &Policy) -> Vec<String> {
    let mut warnings = rules_covering_workspace(policy);
    for rule in policy.engine.rules() {
        if !rule.origin.is_built_in() && rule.restricts(Kinds::ALL) {
            warnings.extend(mistyped_pattern(policy, rule));
        }
    }
    for rule in policy.maybe_in_wrong_gate.iter().filter(|rule| allows_in_wrong_gate(policy, rule)) {
        warnings.push(format!(
            "{}: `{}` lies outside the workspace, where it takes an [[external]] rule to allow",
            rule.origin, rule.pattern
        ));
    }
    warnings.extend(misnamed_policy_file(policy));
    warnings.extend(unknown_agent(policy));
    warnings
}

/// A warning for each floating rule that covers the whole workspace, by matching the name of a directory above it.
fn rules_covering_workspace(policy: &Policy) -> Vec<String> {
    let is_floating_name =
        |form: &ResolvedForm| form.anchor.is_none() && matches!(form.rest.last(), Some(Component::Name(_)));
    let mut warnings = Vec::new();
    for rule in policy.engine.winning_rules(policy.workspace(), true) {
        let Rule { origin, pattern, .. } = rule;
        if !origin.is_built_in() && rule.gate.domain == Domain::Everywhere && rule.forms.iter().all(is_floating_name) {
            warnings.push(format!(
                "{origin}: `{pattern}` matches a directory that holds the workspace, and so covers all of it; \
                `./{pattern}` means only the one inside"
            ));
        }
    }
    warnings
}

/// A warning that says what a restriction which seems to match nothing was probably meant to be.
fn mistyped_pattern(policy: &Policy, rule: &Rule) -> Option<String> {
    let Rule { pattern, origin, .. } = rule;
    if let Some(name) = unmatched_literal_path(policy, rule) {
        return Some(format!(
            "{origin}: `{pattern}` does not match {}, because brackets and braces are wildcards; \
            write `\\[` or `\\{{` for the character",
            name.display()
        ));
    }
    let mut in_braces =
        pattern.split('{').skip(1).filter_map(|rest| rest.split('}').next()).flat_map(|list| list.split(','));
    if in_braces.any(|alternative| alternative.trim() != alternative) {
        return Some(format!(
            "{origin}: in `{pattern}`, a space between the braces is part of a name; \
            remove it, or write `[ ]` if the name has one"
        ));
    }
    let exists_in = |directory: &RealPath, name: &str| directory.child(name).lstat().is_ok();
    let top_name = pattern.strip_prefix('/').and_then(|rest| rest.split('/').next());
    if top_name.is_some_and(|name| !exists_in(&RealPath::root(), name) && exists_in(policy.workspace(), name)) {
        return Some(format!(
            "{origin}: `{pattern}` starts at the filesystem's root; `.{pattern}` is the one in the workspace"
        ));
    }
    if pattern.contains(", ") && !pattern.contains('{') && !exists_in(policy.workspace(), pattern) {
        return Some(format!("{origin}: `{pattern}` is one name; for several, write a list, as in `[\"a\", \"b\"]`"));
    }
    None
}

/// An existing path with brackets or braces in its name, such as `app/[id]`, that the rule's pattern spells out
/// letter for letter and yet does not match.
fn unmatched_literal_path(policy: &Policy, rule: &Rule) -> Option<RealPath> {
    let last_bracket = rule.pattern.rfind(['[', '{'])?;
    let end_of_name = rule.pattern[last_bracket..].find('/').map_or(rule.pattern.len(), |slash| last_bracket + slash);
    let places = &policy.sources.places;
    [policy.workspace(), &places.cwd].into_iter().find_map(|base| {
        let resolve_literally = |text: &str| match text.strip_prefix("~/") {
            Some(rest) => places.home.resolve(rest).ok(),
            None => base.resolve(text).ok(),
        };
        let with_brackets = resolve_literally(&rule.pattern[..end_of_name])?;
        let whole = resolve_literally(&rule.pattern)?;
        (with_brackets.lstat().is_ok() && rule.matching_form(&whole, false).is_none()).then_some(with_brackets)
    })
}

/// A warning if the workspace has a policy file only under a name without the leading dot.
fn misnamed_policy_file(policy: &Policy) -> Option<String> {
    let right = policy.workspace().child(WORKSPACE_POLICY);
    let wrong = policy.workspace().child(&WORKSPACE_POLICY[1..]);
    let is_passed = policy.sources.options.files.iter().any(|file| *file == *wrong);
    let is_misnamed = wrong.lstat().is_ok() && right.lstat().is_err() && !is_passed;
    is_misnamed
        .then(|| format!("{} is not read; name it {WORKSPACE_POLICY}, or pass it with --policy", wrong.display()))
}

/// A warning if no rule is for the agent that `--agent` names.
fn unknown_agent(policy: &Policy) -> Option<String> {
    let agent = policy.sources.options.agent.as_ref()?;
    // The engine holds no rules of other agents.
    let is_known = policy.engine.rules().iter().any(|rule| !rule.origin.is_built_in() && rule.agent.is_some())
        || policy.calls.knows_agent(agent)
        || policy.hosts.rules().any(|rule| rule.agent.as_ref() == Some(agent));
    (!is_known).then(|| format!("--agent: no rule has `agent = \"{agent}\"`, so the name only labels the log"))
}

/// The user's rules that later rules of the same gate override entirely. Each is paired with one of those later rules.
pub fn shadowed(policy: &Policy) -> Vec<(&Rule, &Rule)> {
    let own = policy.engine.rules().iter().enumerate().filter(|(_, rule)| !rule.origin.is_built_in());
    own.filter_map(|(index, rule)| Some((&**rule, shadowing_rule(policy, index, rule)?))).collect()
}

/// A later rule that overrides `rule`, which has this `index`, if `rule` wins on none of its example paths.
fn shadowing_rule<'a>(policy: &'a Policy, index: usize, rule: &Rule) -> Option<&'a Rule> {
    let engine = &policy.engine;
    let rules = engine.rules();
    let mut examples = policy.examples(rule);
    // A floating pattern is tried outside the workspace too.
    if rule.forms.iter().any(|form| form.anchor.is_none()) {
        examples.extend(rule.forms.iter().map(|form| form.example(&RealPath::root().child("*"))));
    }
    let is_rival = |&other: &usize| other > index && rules[other].gate == rule.gate && rules[other].agent.is_none();
    let mut last_rival = None;
    for path in examples {
        let winners: HashSet<usize> =
            [false, true].into_iter().flat_map(|is_dir| engine.winners(&engine.position(&path, is_dir))).collect();
        if winners.contains(&index) {
            return None;
        }
        last_rival = Some(winners.into_iter().filter(is_rival).max()?);
    }
    let later = &*rules[last_rival?];
    let reaches_as_far = later.reach == Reach::Tree || rule.reach != Reach::Tree;
    (later.origin != rule.origin && reaches_as_far).then_some(later)
}

/// The agents that the rules on paths in a policy's text name. A text that does not parse names none.
pub fn agents_in(text: &str) -> BTreeSet<String> {
    let Ok(ParsedDocument { document, .. }) = ParsedDocument::new(text, Origin::default()) else {
        return BTreeSet::new();
    };
    let entries = document.path.iter().chain(&document.external);
    entries
        .filter_map(|entry| entry.get_ref().agent.as_ref())
        .flat_map(|names| names.strings())
        .map(String::from)
        .collect()
}
