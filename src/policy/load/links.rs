//! Carries the rules on a symlink over to its target. Only real paths are judged, so without this a key that is a link
//! into `~/dotfiles` would be as open as that directory.

use std::collections::{BTreeMap, VecDeque};

use super::anchors::Anchors;
use crate::access::{Kind, Kinds, Problem, RealPath};
use crate::host::{OnDisk, disk};
use crate::policy::engine::Region;
use crate::policy::origin::{Origin, OriginSource};
use crate::policy::pattern::{Component, ResolvedForm};
use crate::policy::rule::{Action, Rule, RuleRole};
use crate::policy::{Inspection, Lane, Policy};

/// How many levels of a guarded directory are searched for links.
const MAX_DEPTH: usize = 3;
/// How many entries beneath one directory are looked at.
const MAX_ENTRIES: usize = 2000;

/// Looks for the links that matter, and adds to `policy` what follows for their targets. All links are judged before
/// anything is added, so that no link's result depends on another's.
pub(super) fn follow_links(policy: &mut Policy, anchors: &Anchors) -> Result<(), Problem> {
    let workspace = policy.workspace().clone();
    std::fs::read_dir(disk::bypassing_mount(&workspace)).map_err(|cause| {
        Origin::file(&workspace).fault(Problem::new(format!("cannot list the workspace: {cause}"), "make it readable"))
    })?;
    let mut restrictions = Vec::new();
    for link in links_in(&workspace, 1, usize::MAX) {
        restrictions.extend(restrictions_behind(policy, &link));
    }
    let mut readable = Vec::new();
    for (directory, depth) in directories_to_search(policy, anchors) {
        for link in links_in(&directory, depth, MAX_ENTRIES) {
            restrictions.extend(narrow_restrictions_behind(policy, &link));
            if link.parent() == Some(&directory) {
                readable.extend(readable_target(policy, &link));
            }
        }
    }
    let restricting_rules =
        policy.engine.rules().iter().filter(|rule| rule.restricts(Kinds::ALL) && !rule.is_protection());
    for link in restricting_rules.flat_map(|rule| rule.anchors()).filter(|anchor| anchors.is_linked(anchor)) {
        readable.extend(readable_target(policy, link));
    }
    for link in &policy.sources.known_links {
        restrictions.extend(narrow_restrictions_behind(policy, link));
    }
    for rule in restrictions {
        policy.engine.add(rule);
    }
    for target in readable {
        policy.engine.add_region(Region::Infrastructure, &ResolvedForm::exactly(target));
    }
    Ok(())
}

/// Whether the policy would restrict more if it knew of this link.
pub fn would_restrict_more(policy: &Policy, link: &RealPath) -> bool {
    !policy.sources.known_links.contains(link) && !narrow_restrictions_behind(policy, link).is_empty()
}

/// The anchors of restrictions and of infrastructure, each with the depth to which it is searched for links. Those in
/// the workspace are left out, unless it holds the home.
fn directories_to_search(policy: &Policy, anchors: &Anchors) -> BTreeMap<RealPath, usize> {
    let is_guarding = |rule: &&Rule| {
        rule.restricts(Kinds::ALL) && !rule.is_protection() && rule.inspection != Some(Inspection::Unpacked)
    };
    let guarding = policy.engine.rules().iter().map(|rule| &**rule).filter(is_guarding);
    let infrastructure =
        policy.infrastructure.iter().filter(|rule| rule.origin.source != OriginSource::Preset("system"));
    let rules_with_depth = infrastructure.map(|rule| (rule, 1)).chain(guarding.map(|rule| (rule, MAX_DEPTH)));
    let workspace = policy.workspace();
    let workspace_holds_home = policy.sources.places.home.starts_with(workspace);

    let mut directories = BTreeMap::new();
    for (rule, depth) in rules_with_depth.filter(|(rule, _)| rule.role != RuleRole::Ancestors) {
        for form in &rule.forms {
            let Some(anchor) = &form.anchor else { continue };
            if anchors.is_missing(anchor) || (anchor.starts_with(workspace) && !workspace_holds_home) {
                continue;
            }
            let known_depth = directories.entry(anchor.clone()).or_insert(1);
            // One level is enough for a pattern such as `~/.*_history`, which does not guard all of its anchor. It is
            // also enough for a rule with `by`, since nobody links an agent's state into their dotfiles.
            if form.rest.iter().all(Component::matches_any_name) && rule.by.is_none() {
                *known_depth = depth.max(*known_depth);
            }
        }
    }
    directories.retain(|directory, _| directory.is_directory() && !is_system_path(policy, directory));
    directories
}

/// The links within `depth` levels of `top`, nearest first, among at most `max_entries` entries.
fn links_in(top: &RealPath, depth: usize, max_entries: usize) -> Vec<RealPath> {
    let mut links = Vec::new();
    let mut entries_left = max_entries;
    let mut queue = VecDeque::from([(top.clone(), 1)]);
    while entries_left > 0
        && let Some((directory, level)) = queue.pop_front()
    {
        let Ok(entries) = std::fs::read_dir(disk::bypassing_mount(&directory)) else { continue };
        for entry in entries.flatten().take(entries_left) {
            entries_left -= 1;
            let Ok(file_type) = entry.file_type() else { continue };
            if file_type.is_symlink() {
                links.push(directory.child(entry.file_name()));
            } else if file_type.is_dir() && level < depth {
                queue.push_back((directory.child(entry.file_name()), level + 1));
            }
        }
    }
    links
}

fn holds_home_or_workspace(policy: &Policy, path: &RealPath) -> bool {
    policy.sources.places.home.starts_with(path) || policy.workspace().starts_with(path)
}

fn is_system_path(policy: &Policy, path: &RealPath) -> bool {
    let position = policy.engine.position(path, false);
    (position.is_in(Region::System) && !position.is_in(Region::Workspace))
        || ["/dev", "/proc", "/sys"].iter().any(|top| path.starts_with(top))
}

/// For each rule that restricts `link` or a name behind it, a copy for the path that this leads to. A stranger may have
/// made the link, so the copies only restrict, and each stands in a gate of its own.
fn restrictions_behind(policy: &Policy, link: &RealPath) -> Vec<Rule> {
    let engine = &policy.engine;
    // A rule that covers the whole workspace does not match the link by its name.
    let covering_workspace = engine.winners(&engine.position(policy.workspace(), true));
    let mut copies = Vec::new();
    for name in [link.clone()].into_iter().chain(engine.restricted_beneath(link)) {
        let position = engine.position(&name, false);
        for index in engine.winners(&position).into_iter().filter(|index| !covering_workspace.contains(index)) {
            let rule = &engine.rules()[index];
            let still_restricts = |kind, action| {
                action != Action::Allow && engine.verdict(&position, kind, rule.by.unwrap_or_default()).action >= action
            };
            let actions =
                Kind::FILE_KINDS.map(|kind| rule.action(kind).filter(|&action| still_restricts(kind, action)));
            // The inspector follows the links among git's own files itself.
            let is_for_git = matches!(rule.inspection, Some(Inspection::GitConfig | Inspection::GitLink));
            if actions == [None; 5] || is_for_git || rule.is_protection() {
                continue;
            }
            let Ok(target) = RealPath::root().resolve(&name) else { continue };
            let gate = rule.gate.for_link_target(&rule.pattern);
            let is_rule_or_its_copy =
                |other: &Rule| other.id() == rule.id() || (other.gate == gate && other.origin == rule.origin);
            if !engine.winning_rules(&target, false).any(is_rule_or_its_copy) {
                copies.push(Rule { gate, actions, forms: vec![ResolvedForm::exactly(target)], ..Rule::clone(rule) });
            }
        }
    }
    copies
}

/// As [`restrictions_behind`], but without the targets that cannot be what a rule is meant for. For example, a
/// browser's profile has links to the system's libraries and to sockets.
fn narrow_restrictions_behind(policy: &Policy, link: &RealPath) -> Vec<Rule> {
    let is_file_or_directory = |path: &RealPath| path.lstat().is_ok_and(|stat| stat.is_file() || stat.is_dir());
    let is_narrow = |target: &RealPath| {
        !holds_home_or_workspace(policy, target)
            && !is_system_path(policy, target)
            && Lane::holding(&policy.settings.sandbox.lanes, target).is_none()
            && (is_file_or_directory(target) || target.starts_with(policy.workspace()))
    };
    let mut copies = restrictions_behind(policy, link);
    copies.retain(|copy| copy.anchors().all(is_narrow));
    copies
}

/// The target of `link`, if it is to become readable because the link can be read with no question. Whoever can make or
/// redirect the link chooses what is opened up, so no link on the way may be an agent's or a stranger's to write.
fn readable_target(policy: &Policy, link: &RealPath) -> Option<RealPath> {
    // A rule about credentials is disregarded here, because it goes on applying to the target.
    let verdict_on = |kind, path| {
        let mut verdict = policy.judge(kind, path, false);
        verdict.drop_asking(|rule| rule.only_for_credentials);
        verdict
    };
    if verdict_on(Kind::Read, link).action != Action::Allow || verdict_on(Kind::Write, link).action == Action::Allow {
        return None;
    }
    let mut links_on_way = Vec::new();
    let target = RealPath::root().resolve_noting_links(link, &mut links_on_way).ok()?;
    let at_target = verdict_on(Kind::Read, &target);
    let has_own_rule = at_target.rule.is_some_and(|rule| rule.role != RuleRole::Default);
    if at_target.action == Action::Allow || has_own_rule || holds_home_or_workspace(policy, &target) {
        return None;
    }
    let is_the_users = |step: &RealPath| {
        !is_in_project(policy, step) && (step.parent() == link.parent() || policy.sources.places.is_users_link(step))
    };
    links_on_way.iter().all(is_the_users).then_some(target)
}

/// Whether `path` lies in the workspace or in a git repository. A repository at the home or above it does not count.
fn is_in_project(policy: &Policy, path: &RealPath) -> bool {
    let mut directories =
        path.with_ancestors().skip(1).take_while(|directory| *directory != policy.sources.places.home);
    path.starts_with(policy.workspace()) || directories.any(|directory| directory.child(".git").lstat().is_ok())
}
