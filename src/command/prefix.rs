//! How much of a command line an answer of `session` or `always` covers.

use super::options::{readings, words_through_subcommand};
use super::pattern::CommandPattern;
use crate::access::call::{self, CallOrigin};
use crate::access::{Call, Problem};

/// The first words of the commands that a grant covers, or the name of one tool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommandPrefix {
    /// The words, in a form that may be stored and shown. A word that had to be masked or cut matches nothing.
    pub words: Vec<String>,
    /// Whether any further words may follow.
    pub is_open_ended: bool,
}

/// Whether `word` is made of small letters and dashes, and starts with a letter.
pub fn looks_like_subcommand(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_lowercase()) && word.chars().all(|c| c.is_ascii_lowercase() || c == '-')
}

impl CommandPrefix {
    /// The prefix of a command line: the program and its subcommand, but at least `min_words` words.
    pub fn of_words(words: &[String], min_words: usize) -> Self {
        let guessed = if words.get(1).is_some_and(|word| looks_like_subcommand(word)) { 2 } else { 1 };
        let length = words_through_subcommand(words).unwrap_or(guessed).max(min_words);
        // A grant for `git *` must not come of asking about `git` alone.
        let is_open_ended = words.len() > 1 && length <= words.len();
        Self { words: call::shown(&words[..length.min(words.len())]), is_open_ended }
    }

    /// The prefix of a call, as [`Self::of_words`] gives it. A tool, and a command that hides what it runs, are granted
    /// exactly.
    pub fn of_call(call: &Call, min_words: usize) -> Self {
        let hides_what_it_runs = call.piece().is_some_and(|piece| piece.doubt.is_some());
        if hides_what_it_runs || matches!(call.origin, CallOrigin::Tool | CallOrigin::Unreadable) {
            Self { words: call::shown(&call.words), is_open_ended: false }
        } else {
            Self::of_words(&call.words, min_words)
        }
    }

    /// The prefix that pi-permission-system would grant. For a program whose subcommands it does not know, that is the
    /// name alone.
    pub fn of_call_in_pi(call: &Call) -> Self {
        if call.words[0] == "aws" {
            return Self::of_call(call, 3);
        }
        let mut prefix = Self::of_call(call, 1);
        if prefix.is_open_ended && words_through_subcommand(&call.words).is_none() {
            prefix.words.truncate(1);
        }
        prefix
    }

    /// The prefix that a user has typed, without its global options. A final `*` is implied.
    pub fn of_typed(text: &str) -> Result<Self, Problem> {
        let mut words = CommandPattern::parse(text, false)?.into_words();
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
        for (line, min_words, words, is_open_ended) in [
            ("git push origin main", 1, "git push", true),
            ("git push --force origin", 3, "git push --force", true),
            ("npm run build --fast", 1, "npm run build", true),
            ("gh pr", 1, "gh pr", false),
            ("terraform apply x", 1, "terraform apply", true),
            ("rm -r a", 1, "rm", true),
            ("git", 1, "git", false),
        ] {
            let prefix = CommandPrefix::of_words(&shlex::split(line).unwrap(), min_words);
            assert_eq!((prefix.words.join(" "), prefix.is_open_ended), (words.into(), is_open_ended), "{line}");
        }
    }
}
