//! The several ways in which git comes to run one of its commands.

use std::path::PathBuf;

use super::options::{is_listed, readings};
use crate::access::text;
use crate::host::{file, git_config};

/// The longest chain of aliases that is followed.
const MAX_ALIAS_DEPTH: usize = 8;
/// The subcommands that git carries out by starting more of its own commands, and none that the caller could choose.
/// For example, `git stash` runs `git reset --hard`, and a rule about that must not stop it halfway.
const SELF_CONTAINED: &str = "add am bisect checkout cherry-pick clone commit describe diff fetch fetch-pack fsck gc \
    log ls-remote maintenance merge pull push rebase receive-pack remote remote-http remote-https repack reset \
    restore revert send-pack stash status submodule submodule--helper switch upload-pack worktree";

/// Returns the command line with `git-push` written as `git push`.
pub fn undashed(mut argv: Vec<String>) -> Vec<String> {
    if let Some(subcommand) = argv.first().and_then(|name| name.strip_prefix("git-")).map(String::from) {
        argv.splice(..1, ["git".into(), subcommand]);
    }
    argv
}

/// Whether every git command that `argv` starts is only a step of it, and so need not be judged again.
pub fn is_self_contained(argv: Vec<String>) -> bool {
    let is_self_contained_reading = |words: &Vec<String>| match &words[..] {
        [git, name, rest @ ..] if git == "git" && is_listed(SELF_CONTAINED, name) => {
            // `git bisect run` and `git submodule foreach` run whatever they are given.
            let can_run_any = name == "bisect" || name.starts_with("submodule");
            !(can_run_any && rest.iter().any(|word| word == "run" || word == "foreach"))
        }
        _ => false,
    };
    readings(&undashed(argv)).is_some_and(|all| all.iter().all(is_self_contained_reading))
}

/// The aliases in git's settings. They serve only to judge a typed command early: when git follows an alias, it starts
/// itself again with the real command, which is judged in any case.
pub struct Aliases(Vec<Alias>);

struct Alias {
    name: String,
    definition: String,
}

impl Aliases {
    /// Reads the aliases from git's config `files`. Later files win.
    pub fn read(files: &[PathBuf]) -> Self {
        let texts = files.iter().filter_map(|path| file::read_small(path, 1 << 20).ok());
        let entries = texts.filter_map(|text| git_config::read(&text)).flatten();
        let aliases = entries.filter(|entry| entry.is_among(&["alias.*"]));
        Self(
            aliases
                .map(|entry| Alias { name: entry.key.clone(), definition: text::escape_invalid_utf8(entry.text()) })
                .collect(),
        )
    }

    /// Looks the alias `name` up. A `-c alias.NAME=...` in `argv` wins over the config files.
    fn definition<'a>(&'a self, name: &str, argv: &'a [String]) -> Option<&'a str> {
        let from_files = self.0.iter().map(|alias| (alias.name.as_str(), alias.definition.as_str()));
        let from_argv = argv.iter().filter_map(|word| word.strip_prefix("alias.")?.split_once('='));
        let (_, definition) = from_files.chain(from_argv).rfind(|(known, _)| known.eq_ignore_ascii_case(name))?;
        Some(definition)
    }

    /// Expands the subcommand in `words`, which are a reading of `argv`. Returns `None` if the subcommand is no alias,
    /// or if the result has too many readings. An alias for a shell command is left to be judged at `execve`.
    pub fn expand(&self, argv: &[String], words: &[String]) -> Option<Vec<String>> {
        let mut expanded: Option<Vec<String>> = None;
        for _ in 0..MAX_ALIAS_DEPTH {
            let current = expanded.as_deref().unwrap_or(words);
            let Some(definition) = current.get(1).and_then(|name| self.definition(name, argv)) else { break };
            if definition.starts_with('!') {
                break;
            }
            let Some(replacement) = shlex::split(definition) else { break };
            let line = [&current[..1], &replacement, &current[2..]].concat();
            expanded = readings(&line)?.into_iter().next();
        }
        expanded
    }
}
