//! Self-protection: the rules that keep a session from changing the guard.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::access::{Boundary, Kind, Kinds};
use crate::host::OnDisk;
use crate::host::places::WORKSPACE_POLICY;
use crate::policy::discover::candidates;
use crate::policy::gate::Gate;
use crate::policy::pattern::Place;
use crate::policy::rule::{Action, Reach, Rule, actions};
use crate::policy::sources::Sources;

/// Denies changes to each of the guard's files, and to each link on the way to one.
pub fn rules(sources: &Sources) -> Vec<Rule> {
    let (places, options) = (&sources.places, &sources.options);
    let change = Kind::Write | Kind::Delete;
    let mut rules = Vec::new();
    let mut protect = |path: &Path, kinds: Kinds, reason: &str| {
        let mut links = Vec::new();
        // A path that cannot be resolved is a loop of links, and those are protected.
        let real = places.cwd.trace(path, &mut links).ok();
        rules.extend(real.map(|real| Rule::protecting(real, Reach::Tree, kinds, reason)));
        rules.extend(links.into_iter().map(|link| Rule::protecting(link, Reach::Itself, change, reason)));
    };
    for config in places.config_dirs() {
        protect(&config, change, "This is pathward's policy.");
        protect(&config.join("policy.toml"), change, "This is pathward's policy.");
    }
    for file in &options.files {
        protect(file, change, "This is a policy of the session.");
    }
    // The logs name hidden paths, and other workspaces keep their /tmp here.
    for state in places.state_dirs() {
        protect(&state, Kinds::ALL, "This holds pathward's logs, grants, trust and sockets.");
    }
    if let Some(log) = &options.log {
        protect(log, change, "This is the session's log.");
    }
    if let Some(binary) = &sources.facts.own_binary {
        let name = std::env::args_os().next().unwrap_or_default();
        let is_binary = |path: &PathBuf| places.cwd.resolve(path).is_ok_and(|real| real == *binary);
        let started_as = candidates(&name, &places.cwd).into_iter().find(is_binary);
        protect(started_as.as_deref().unwrap_or(binary), change, "This is the pathward binary.");
    }
    for program in options.ask_command.iter().flat_map(|command| programs_in(command, &places.home)) {
        protect(&program, change, "This program answers the session's questions.");
    }
    rules
}

/// The files that a shell command could run: each place where a command word is looked for, up to
/// where it is found, and each argument that is a file.
fn programs_in(command: &str, home: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut command_follows = true;
    let spaced = command.replace([';', '|', '&', '\n', '(', ')', '`'], " ; ");
    let words = |text: &str| shlex::split(text).unwrap_or_else(|| text.split_whitespace().map(Into::into).collect());
    let mut redirected = false;
    for word in words(&spaced) {
        let is_command = std::mem::replace(&mut command_follows, false);
        let is_output = std::mem::replace(&mut redirected, word.ends_with('>'));
        if [";", "exec", "env", "then", "else", "do", "if"].contains(&&*word) || (is_command && word.contains('=')) {
            command_follows = true;
            continue;
        }
        let path = expand(&word, home);
        if is_command && !word.is_empty() {
            let all = candidates(path.as_os_str(), Path::new("/"));
            let end = all.iter().position(|path| path.is_file()).map_or(all.len(), |at| at + 1);
            found.extend(all.into_iter().take(end).filter(|path| !path.is_dir()));
        } else if !is_output {
            // A wrapper such as `timeout` or `sh -c` runs its arguments.
            let places = [Path::new("/").join(&path)].into_iter().chain(candidates(path.as_os_str(), Path::new("/")));
            found.extend(places.filter(|path| path.is_file()));
            if word.len() < command.len() && word.contains(' ') {
                found.extend(programs_in(&word, home));
            }
        }
    }
    found
}

/// Expands a leading `~` or variable, as the shell that runs the command will.
fn expand(word: &str, home: &Path) -> PathBuf {
    let (first, rest) = word.split_once('/').unwrap_or((word, ""));
    let variable = first.strip_prefix('$').and_then(|name| std::env::var_os(name.trim_matches(['{', '}'])));
    match variable.as_deref().or((first == "~").then_some(home.as_os_str())) {
        Some(value) => [value, OsStr::new(rest)].iter().collect::<PathBuf>().components().collect(),
        None => word.into(),
    }
}

pub fn workspace_policy_rule(workspace: &Boundary) -> Rule {
    let reason = "This is the workspace's pathward policy.";
    asking_before_changes(workspace, WORKSPACE_POLICY.as_ref(), WORKSPACE_POLICY, reason)
}

/// Asks before rules that a later session will read are changed, in a gate that no other rule can overrule.
pub fn asking_before_changes(workspace: &Boundary, path: &Path, pattern: &str, reason: &str) -> Rule {
    let places = [workspace.resolve(path).ok(), Some(Boundary::from_entries(workspace.join(path)))];
    Rule {
        gate: Gate::workspace_policy(),
        pattern: pattern.into(),
        places: places.into_iter().flatten().map(Place::exactly).collect(),
        actions: actions(Kind::Write | Kind::Delete, Action::Ask),
        reason: Some(reason.into()),
        ..Rule::default()
    }
}
