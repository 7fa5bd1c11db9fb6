//! How much of a command line an answer of `session` or `always` covers.

use super::options::{length_of_subcommand, readings};
use super::pattern::Pattern;
use crate::access::call::{self, Seen};
use crate::access::{Call, Problem};

/// The first words of the commands that a grant covers, or the name of one tool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prefix {
    /// They may be stored and shown. A word that had to be masked or cut matches nothing.
    pub words: Vec<String>,
    /// Any further words may follow.
    pub is_open_ended: bool,
}

pub fn looks_like_subcommand(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_lowercase()) && word.chars().all(|c| c.is_ascii_lowercase() || c == '-')
}

impl Prefix {
    /// The program and its subcommand, but no fewer than `fewest` words.
    pub fn of_words(words: &[String], fewest: usize) -> Self {
        let guessed = if words.get(1).is_some_and(|word| looks_like_subcommand(word)) { 2 } else { 1 };
        let length = length_of_subcommand(words).unwrap_or(guessed).max(fewest);
        // A grant for `git *` must not come of asking about `git` alone.
        let is_open_ended = words.len() > 1 && length <= words.len();
        Self { words: call::shown(&words[..length.min(words.len())]), is_open_ended }
    }

    /// As [`Self::of_words`]. A tool, and a command that hides what it runs, are granted exactly.
    pub fn of_call(call: &Call, fewest: usize) -> Self {
        let is_doubtful = call.piece().is_some_and(|piece| piece.doubt.is_some());
        if is_doubtful || matches!(call.seen, Seen::Tool | Seen::Unreadable) {
            Self { words: call::shown(&call.words), is_open_ended: false }
        } else {
            Self::of_words(&call.words, fewest)
        }
    }

    /// As pi-permission-system grants it: one word of any program that is not in its table.
    pub fn of_call_in_pi(call: &Call) -> Self {
        let mut prefix = Self::of_call(call, if call.words[0] == "aws" { 3 } else { 1 });
        if prefix.is_open_ended && call.words[0] != "aws" && length_of_subcommand(&call.words).is_none() {
            prefix.words.truncate(1);
        }
        prefix
    }

    /// The prefix that a user has typed, less its global options. A final `*` goes without saying.
    pub fn of_typed(text: &str) -> Result<Self, Problem> {
        let mut words = Pattern::parse(text, false)?.into_words();
        words.pop_if(|last| last == "*");
        let plain = readings(&words).and_then(|all| all.into_iter().next());
        let words = plain.ok_or_else(|| Problem::new("it names no program", "write it as in 'git push'"))?;
        Ok(Self { words, is_open_ended: true })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_covers_the_program_and_its_subcommand() {
        for (line, fewest, words, is_open_ended) in [
            ("git push origin main", 1, "git push", true),
            ("git push --force origin", 3, "git push --force", true),
            ("npm run build --fast", 1, "npm run build", true),
            ("gh pr", 1, "gh pr", false),
            ("terraform apply x", 1, "terraform apply", true),
            ("rm -r a", 1, "rm", true),
            ("git", 1, "git", false),
        ] {
            let prefix = Prefix::of_words(&shlex::split(line).unwrap(), fewest);
            assert_eq!((prefix.words.join(" "), prefix.is_open_ended), (words.into(), is_open_ended), "{line}");
        }
    }
}
