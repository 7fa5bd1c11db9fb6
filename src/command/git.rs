//! The several ways in which git comes to run one of its commands.

use std::path::PathBuf;

use super::options::{is_listed, readings};
use crate::access::text;
use crate::host::{file, git_config};

/// How often one alias may lead to another.
const MOST_STEPS: usize = 8;
/// git carries these out by starting more of its own commands, and none that the caller could choose. `git stash`
/// runs `git reset --hard`, for one, and must not meet a rule about that halfway.
const SELF_CONTAINED: &str = "add am bisect checkout cherry-pick clone commit describe diff fetch fetch-pack fsck gc \
    log ls-remote maintenance merge pull push rebase receive-pack remote remote-http remote-https repack reset \
    restore revert send-pack stash status submodule submodule--helper switch upload-pack worktree";

/// The command line with `git-push` written as `git push`.
pub fn undashed(mut argv: Vec<String>) -> Vec<String> {
    if let Some(subcommand) = argv.first().and_then(|name| name.strip_prefix("git-")).map(String::from) {
        argv.splice(..1, ["git".into(), subcommand]);
    }
    argv
}

/// Whether each git command that this command line starts itself is a part of it.
pub fn is_self_contained(argv: Vec<String>) -> bool {
    let is_one = |words: &Vec<String>| match &words[..] {
        [git, name, rest @ ..] if git == "git" && is_listed(SELF_CONTAINED, name) => {
            // `git bisect run` and `git submodule foreach` run whatever they are given.
            let can_run_any = name == "bisect" || name.starts_with("submodule");
            !(can_run_any && rest.iter().any(|word| word == "run" || word == "foreach"))
        }
        _ => false,
    };
    readings(&undashed(argv)).is_some_and(|all| all.iter().all(is_one))
}

/// The aliases in git's settings. They serve only to judge a typed command early: when git follows one, it starts
/// itself again with the real command, which meets the rules in any case.
pub struct Aliases(Vec<(String, String)>);

impl Aliases {
    /// Later files win.
    pub fn read(files: &[PathBuf]) -> Self {
        let texts = files.iter().filter_map(|path| file::read_small(path, 1 << 20).ok());
        let entries = texts.filter_map(|text| git_config::read(&text)).flatten();
        let aliases = entries.filter(|entry| entry.is_among(&["alias.*"]));
        Self(aliases.map(|entry| (entry.key.clone(), text::of_bytes(entry.text()))).collect())
    }

    fn meaning<'a>(&'a self, name: &str, argv: &'a [String]) -> Option<&'a str> {
        let given = argv.iter().filter_map(|word| word.strip_prefix("alias.")?.split_once('='));
        let stored = self.0.iter().map(|(name, meaning)| (name.as_str(), meaning.as_str()));
        stored.chain(given).rfind(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, meaning)| meaning)
    }

    /// What `words`, which are a reading of `argv`, come to. An alias for a shell command is left to `execve`.
    pub fn expand(&self, argv: &[String], words: &[String]) -> Option<Vec<String>> {
        let mut expanded: Option<Vec<String>> = None;
        for _ in 0..MOST_STEPS {
            let current = expanded.as_deref().unwrap_or(words);
            let meaning = current.get(1).and_then(|name| self.meaning(name, argv));
            let Some(start) = meaning.filter(|meaning| !meaning.starts_with('!')).and_then(shlex::split) else { break };
            expanded = readings(&[&current[..1], &start, &current[2..]].concat())?.into_iter().next();
        }
        expanded
    }
}
