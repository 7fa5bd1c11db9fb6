//! The pattern of a `[[command]]` rule.

use wildmatch::WildMatch;

use super::{git, options};
use crate::access::Problem;

const SHELL_OPERATORS: [&str; 7] = ["|", "||", "&&", ";", "&", ">", ">>"];

/// What one word of a pattern matches.
#[derive(Clone, Debug)]
enum WordPattern {
    /// A `*` that stands alone: any number of words, or none.
    AnyWords,
    /// Exactly one word, in which `*` and `?` are wildcards.
    Word(WildMatch),
}

/// A pattern for command lines: a list of words, of which the first is a program's name.
#[derive(Clone, Debug)]
pub struct CommandPattern {
    /// The words of the pattern, with the program and its subcommand in their usual spelling. There is at least one.
    words: Vec<String>,
    matchers: Vec<WordPattern>,
}

fn has_wildcard(word: &str) -> bool {
    word.contains(['*', '?'])
}

/// Whether the pattern ends in Claude Code's wildcard, as `git push:*` does. In `npm run test:*` or `make test:*`, the
/// colon is part of a script's name.
fn has_claude_wildcard(words: &[String]) -> bool {
    let takes_scripts = options::is_listed("make just task rake yarn pnpm bun mvn gradle", &words[0]);
    words.len() <= 2 && !takes_scripts && words.last().is_some_and(|last| last.ends_with(":*"))
}

/// Refuses a pattern that could never match what its author meant. `words` is `text`, split as by a shell.
fn check_for_mistakes(text: &str, words: &[String]) -> Result<(), Problem> {
    if words.is_empty() {
        return Err(Problem::new("it is empty", "name a program, as in `git push *`"));
    }
    if text.trim().starts_with("Bash(") || has_claude_wildcard(words) {
        let plain = text.trim().trim_start_matches("Bash(").trim_end_matches(')').replace(":*", " *");
        return Err(Problem::new("this is the form of Claude Code's rules", format_args!("write `{plain}`")));
    }
    if let Some(operator) = text.split_whitespace().find(|word| SHELL_OPERATORS.contains(word)) {
        let fact = format!("a pattern is one command, and `{operator}` is the shell's");
        return Err(Problem::new(fact, "write a pattern for each program, or quote it if it is an argument"));
    }
    if words[0].contains('=') {
        return Err(Problem::new("a pattern begins with the program's name", "leave out the variable"));
    }
    Ok(())
}

impl CommandPattern {
    /// Parses a pattern. `restricts` says that its rule asks or denies. A last word that ends in `*` then covers
    /// further words too, as its author will expect.
    pub fn parse(text: &str, restricts: bool) -> Result<Self, Problem> {
        let mut words = shlex::split(text).ok_or_else(|| Problem::new("a quote is not closed", "close it"))?;
        check_for_mistakes(text, &words)?;
        words[0] = words[0].rsplit('/').next().unwrap_or_default().into();
        words = git::undashed(words);
        options::expand_npm_subcommand(&mut words);
        let mut matchers = Vec::new();
        for word in &words {
            matchers.push(if word == "*" { WordPattern::AnyWords } else { WordPattern::Word(WildMatch::new(word)) });
        }
        if restricts && words.last().is_some_and(|last| last.ends_with('*')) {
            matchers.push(WordPattern::AnyWords);
        }
        Ok(Self { words, matchers })
    }

    pub(super) fn into_words(self) -> Vec<String> {
        self.words
    }

    /// The pattern for the program's name, or `None` if that is a lone `*`, which names no program.
    pub fn program(&self) -> Option<&str> {
        let first = self.words[0].as_str();
        (first != "*").then_some(first)
    }

    /// Whether some command line of the program `name` matches.
    pub fn may_match(&self, name: &str) -> bool {
        match &self.matchers[0] {
            WordPattern::AnyWords => true,
            WordPattern::Word(word) => word.matches(name),
        }
    }

    /// Whether the pattern matches its program whatever the arguments are.
    pub fn takes_any_arguments(&self) -> bool {
        self.is_open_ended() && self.matchers[1..].iter().all(|matcher| matches!(matcher, WordPattern::AnyWords))
    }

    /// Whether any further words may follow those that the pattern spells out.
    pub fn is_open_ended(&self) -> bool {
        matches!(self.matchers.last(), Some(WordPattern::AnyWords))
    }

    /// How many words the pattern has before its first wildcard.
    pub fn literal_word_count(&self) -> usize {
        self.words.iter().take_while(|word| !has_wildcard(word)).count()
    }

    /// Whether some command line that begins with `words` matches.
    pub fn may_begin_with(&self, words: &[String]) -> bool {
        let before_first_star = self.matchers.iter().map_while(|matcher| match matcher {
            WordPattern::Word(wanted) => Some(wanted),
            WordPattern::AnyWords => None,
        });
        before_first_star.zip(words).all(|(wanted, word)| wanted.matches(word))
    }

    /// Whether the pattern matches the whole command line `words`.
    pub fn matches(&self, words: &[String]) -> bool {
        let mut matcher_at = 0;
        let mut word_at = 0;
        // `after_star` has both positions just after the latest `*`. After a mismatch, that `*` takes one more word.
        let mut after_star = None;
        while word_at < words.len() {
            match self.matchers.get(matcher_at) {
                Some(WordPattern::AnyWords) => {
                    matcher_at += 1;
                    if matcher_at == self.matchers.len() {
                        return true;
                    }
                    after_star = Some((matcher_at, word_at));
                }
                Some(WordPattern::Word(wanted)) if wanted.matches(&words[word_at]) => {
                    matcher_at += 1;
                    word_at += 1;
                }
                _ => {
                    let Some((matcher_after_star, word_after_star)) = after_star else { return false };
                    matcher_at = matcher_after_star;
                    word_at = word_after_star + 1;
                    after_star = Some((matcher_at, word_at));
                }
            }
        }
        self.matchers[matcher_at..].iter().all(|matcher| matches!(matcher, WordPattern::AnyWords))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, restricts: bool, line: &str) -> bool {
        CommandPattern::parse(pattern, restricts).unwrap().matches(&shlex::split(line).unwrap())
    }

    #[test]
    fn a_lone_star_is_any_words_and_any_other_stays_within_one() {
        for (pattern, line, expected) in [
            ("git push *", "git push", true),
            ("git push *", "git push -f origin", true),
            ("git push *", "git pushed", false),
            ("git push *", "git 'push origin'", false),
            ("git push", "git push origin", false),
            ("git push * --force *", "git push --force", true),
            ("git push * --force *", "git push a b --force c", true),
            ("git push * --force *", "git push --force-with-lease", false),
            ("git * a * b", "git a a b b", true),
            ("/usr/bin/git   'push'  *", "git push", true),
            ("mkfs.* *", "mkfs.ext4 disk", true),
            ("git-push *", "git push origin", true),
            ("npm i *", "npm install x", true),
            ("*", "anything at all", true),
        ] {
            assert_eq!(matches(pattern, false, line), expected, "{pattern} on {line}");
        }
    }

    #[test]
    fn a_final_star_within_a_word_widens_only_a_restriction() {
        assert!(matches("git push*", true, "git push origin"));
        assert!(!matches("git push origin topic-*", false, "git push origin topic-1 --force"));
    }
}
