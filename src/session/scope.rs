//! Chooses the scope that a question offers first for a `session` or `always` answer.

use super::grant::NamedTarget;
use super::need::{ApprovalRequest, Need, gates_of};
use crate::access::{Call, Kind, Level, Process, RealPath};
use crate::command::{CommandPattern, CommandPrefix};
use crate::host::OnDisk;
use crate::host::places::Places;

/// Directories of the home that hold the files of many unrelated programs.
const SHARED_DIRECTORIES: [&str; 5] = [".config", ".cache", ".local", ".local/share", ".local/state"];
/// Directories of the home whose files have nothing to do with each other.
const DOCUMENT_DIRECTORIES: [&str; 3] = ["Downloads", "Documents", "Desktop"];

/// What `session` and `always` would grant.
pub struct Offer {
    pub scope: RealPath,
    pub level: Level,
    /// Whether a grant for the path itself also covers all beneath it or, for a command, any further words.
    pub covers_contents: bool,
    pub call: NamedTarget,
    /// The patterns of the `[[command]]` rules that ask. Allowing `git push` does not answer a separate rule about
    /// `--force`.
    pub patterns: Vec<String>,
}

/// The offer for a command or a tool. For a command it is the program and its subcommand, or more words if a rule that
/// asks is about more.
fn offer_for_call(call: &Call, need: &Need) -> Offer {
    let asking = || need.verdict.asking.iter();
    let literal_words = asking()
        .filter_map(|rule| CommandPattern::parse(&rule.pattern, true).ok())
        .map(|pattern| pattern.literal_word_count());
    let prefix = if asking().all(|rule| rule.gate.is_from_pi_config()) {
        CommandPrefix::of_call_in_pi(call)
    } else {
        CommandPrefix::of_call(call, literal_words.max().unwrap_or(1))
    };
    let name = match call.kind() {
        Kind::Tool => NamedTarget::of(&need.subject),
        _ => NamedTarget { argv: prefix.words, ..NamedTarget::default() },
    };
    let own_rules = asking().filter(|rule| call.kind() == Kind::Command && !rule.gate.is_from_pi_config());
    Offer {
        scope: call.program.clone(),
        level: Level::Change,
        covers_contents: prefix.is_open_ended,
        call: name,
        patterns: own_rules.map(|rule| rule.pattern.clone()).collect(),
    }
}

/// Whether a directory is too much to open up by default: the home directory or one above it, one that many
/// programs share, a top-level directory, or an ancestor of the workspace.
pub fn is_too_wide(directory: &RealPath, home: &RealPath, workspace: &RealPath) -> bool {
    directory.components().count() <= 2
        || home.starts_with(directory)
        || workspace.starts_with(directory)
        || SHARED_DIRECTORIES.iter().any(|shared| *directory == home.child(shared))
}

/// Whether `directory` is the top of a git work tree, or a bare repository.
pub fn is_repository(directory: &RealPath) -> bool {
    let has = |name| directory.child(name).lstat().is_ok();
    has(".git") || (!directory.ends_with(".git") && has("HEAD") && has("objects") && has("refs"))
}

/// The directory of the one program that keeps `path`, such as `~/.ccache` or `~/.cache/ccache`.
fn tool_directory(path: &RealPath, is_dir: bool, places: &Places) -> Option<RealPath> {
    let xdg_bases: Vec<RealPath> =
        places.xdg_bases().iter().filter_map(|base| places.home.resolve(base).ok()).collect();
    let is_of_tool = |directory: &RealPath| {
        let is_dotted =
            directory.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".") && name != ".local");
        let parent = directory.parent();
        !xdg_bases.contains(directory)
            && (xdg_bases.iter().any(|base| parent == Some(base)) || (is_dotted && parent == Some(&places.home)))
    };
    enclosing_directories(path, is_dir).find(is_of_tool)
}

/// The directories above `path`, nearest first. If `path` is a directory, it comes first itself.
fn enclosing_directories(path: &RealPath, is_dir: bool) -> impl Iterator<Item = RealPath> {
    path.with_ancestors().skip(if is_dir { 0 } else { 1 })
}

/// Whether the caller, or a program that started it, has the directory's name.
fn is_named_like(process: &Process, directory: &RealPath) -> bool {
    let name = directory.file_name().unwrap_or_default().to_string_lossy();
    process
        .parents
        .iter()
        .chain([&process.name])
        .any(|program| program.eq_ignore_ascii_case(name.trim_start_matches('.')))
}

/// The offer for a request. docs/asking.md has the table of cases, in this order.
pub(super) fn offer(
    ApprovalRequest { needs, actor, .. }: &ApprovalRequest,
    places: &Places,
    workspace: &RealPath,
) -> Offer {
    let subject = &needs[0].subject;
    if let Some(call) = subject.call() {
        return offer_for_call(call, &needs[0]);
    }
    let path = subject.path();
    let is_dir = subject.is_dir();
    let path_alone = Offer {
        scope: path.clone(),
        level: subject.level(),
        covers_contents: false,
        call: NamedTarget::of(subject),
        patterns: Vec::new(),
    };
    if subject.connection().is_some() {
        return path_alone;
    }
    // A grant in a gate that goes by names would answer that gate's other rules too, for all that it covers.
    if gates_of(needs.iter().filter(|need| need.subject.path() == path)).iter().any(|gate| !gate.is_external) {
        return path_alone;
    }
    let is_narrow = |directory: &RealPath| !is_too_wide(directory, &places.home, workspace);
    let path_alone = Offer { covers_contents: is_dir && is_narrow(path), ..path_alone };
    if let Some(scope) = tool_directory(path, is_dir, places).filter(is_narrow) {
        // A tool reads its settings or its cache first, and then writes there.
        let level = if is_named_like(&actor.process, &scope) { Level::Change } else { path_alone.level };
        return Offer { scope, level, ..path_alone };
    }
    let is_parent = |name: &&str| places.home.resolve(name).is_ok_and(|real| path.parent() == Some(&real));
    if !is_dir && DOCUMENT_DIRECTORIES.iter().any(is_parent) {
        return path_alone;
    }
    let directories = || enclosing_directories(path, is_dir);
    match directories().find(is_repository).or_else(|| directories().next()).filter(is_narrow) {
        Some(scope) => Offer { scope, ..path_alone },
        None => path_alone,
    }
}
