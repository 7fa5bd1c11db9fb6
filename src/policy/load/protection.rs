//! Self-protection: the rules that keep a session from changing the guard.

use std::path::{Path, PathBuf};

use crate::access::{Kind, Kinds, RealPath};
use crate::host::OnDisk;
use crate::host::places::WORKSPACE_POLICY;
use crate::policy::discover::lookup_paths;
use crate::policy::gate::Gate;
use crate::policy::pattern::ResolvedForm;
use crate::policy::rule::{Action, Reach, Rule, actions};
use crate::policy::sources::PolicySources;

/// The rules that deny changes to each of the guard's files, and to each link on the way to one.
pub fn rules(sources: &PolicySources) -> Vec<Rule> {
    let PolicySources { places, options, .. } = sources;
    let changes = Kind::Write | Kind::Delete;
    let mut rules = Vec::new();
    let mut protect = |path: &Path, kinds: Kinds, reason: &str| {
        let mut links = Vec::new();
        // A path that cannot be resolved is a loop of links, and those are protected.
        if let Ok(real) = places.cwd.resolve_noting_links(path, &mut links) {
            rules.push(Rule::protecting(real, Reach::Tree, kinds, reason));
        }
        rules.extend(links.into_iter().map(|link| Rule::protecting(link, Reach::Itself, changes, reason)));
    };
    for config in places.config_dirs() {
        protect(&config, changes, "This is pathward's policy.");
        protect(&config.join("policy.toml"), changes, "This is pathward's policy.");
    }
    for file in &options.files {
        protect(file, changes, "This is a policy of the session.");
    }
    // The state may not even be read: the logs name hidden paths, and other workspaces keep their /tmp there.
    for state in places.state_dirs() {
        protect(&state, Kinds::ALL, "This holds pathward's logs, grants, trust and sockets.");
    }
    if let Some(log) = &options.log {
        protect(log, changes, "This is the session's log.");
    }
    if let Some(binary) = &sources.facts.own_binary {
        let name = std::env::args_os().next().unwrap_or_default();
        let is_binary = |path: &PathBuf| places.cwd.resolve(path).is_ok_and(|real| real == *binary);
        let started_as = lookup_paths(&name, &places.cwd).into_iter().find(is_binary);
        protect(started_as.as_deref().unwrap_or(binary), changes, "This is the pathward binary.");
    }
    for program in options.ask_command.iter().flat_map(|command| programs_in(command, &places.home)) {
        protect(&program, changes, "This program answers the session's questions.");
    }
    rules
}

/// The files that a shell command could run: each path at which a program is looked for, up to where it is found, and
/// each argument that is a file.
fn programs_in(command: &str, home: &Path) -> Vec<PathBuf> {
    const BEFORE_A_PROGRAM: [&str; 7] = [";", "exec", "env", "then", "else", "do", "if"];
    let root = Path::new("/");
    let spaced = command.replace([';', '|', '&', '\n', '(', ')', '`'], " ; ");
    let words = shlex::split(&spaced).unwrap_or_else(|| spaced.split_whitespace().map(Into::into).collect());
    let mut found = Vec::new();
    let mut next_is_program = true;
    let mut next_is_output = false;
    for word in words {
        let is_program = next_is_program;
        let is_output = next_is_output;
        let is_assignment = is_program && word.contains('=');
        next_is_program = is_assignment || BEFORE_A_PROGRAM.contains(&&*word);
        next_is_output = word.ends_with('>');
        if next_is_program {
            continue;
        }
        let path = expand(&word, home);
        if is_program && !word.is_empty() {
            let searched = lookup_paths(path.as_os_str(), root);
            let end = searched.iter().position(|path| path.is_file()).map_or(searched.len(), |at| at + 1);
            found.extend(searched.into_iter().take(end).filter(|path| !path.is_dir()));
        } else if !is_output {
            // A wrapper such as `timeout` or `sh -c` runs its arguments.
            let paths = [root.join(&path)].into_iter().chain(lookup_paths(path.as_os_str(), root));
            found.extend(paths.filter(|path| path.is_file()));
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
    let value = match first.strip_prefix('$') {
        Some(name) => std::env::var_os(name.trim_matches(['{', '}'])),
        None if first == "~" => Some(home.into()),
        None => None,
    };
    match value {
        Some(value) => Path::new(&value).join(rest).components().collect(),
        None => word.into(),
    }
}

/// The rule that asks before the workspace's own policy file is changed.
pub fn workspace_policy_rule(workspace: &RealPath) -> Rule {
    let reason = "This is the workspace's pathward policy.";
    asking_before_changes(workspace, WORKSPACE_POLICY.as_ref(), WORKSPACE_POLICY, reason)
}

/// A rule that asks before `path`, from which a later session will read rules, is changed. It stands in a gate in which
/// no other rule can overrule it.
pub fn asking_before_changes(workspace: &RealPath, path: &Path, pattern: &str, reason: &str) -> Rule {
    let real_and_literal = [workspace.resolve(path).ok(), Some(RealPath::new_unchecked(workspace.join(path)))];
    Rule {
        gate: Gate::workspace_policy(),
        pattern: pattern.into(),
        forms: real_and_literal.into_iter().flatten().map(ResolvedForm::exactly).collect(),
        actions: actions(Kind::Write | Kind::Delete, Action::Ask),
        reason: Some(reason.into()),
        ..Rule::default()
    }
}
