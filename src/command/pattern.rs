//! The pattern of a `[[command]]` rule.

use wildmatch::WildMatch;

use super::{git, options};
use crate::access::Problem;

const OPERATORS: [&str; 7] = ["|", "||", "&&", ";", "&", ">", ">>"];

#[derive(Clone, Debug)]
enum Part {
    /// A `*` that stands alone: any number of words, or none.
    AnyWords,
    Word(WildMatch),
}

/// A list of words, of which the first is a program's name.
#[derive(Clone, Debug)]
pub struct Pattern {
    words: Vec<String>,
    parts: Vec<Part>,
}

fn has_wildcard(word: &str) -> bool {
    word.contains(['*', '?'])
}

/// Whether it is like `git push:*`. In `npm run test:*` the same ending means what it says.
fn is_of_claude(words: &[String]) -> bool {
    let takes_scripts = options::is_listed("make just task rake yarn pnpm bun mvn gradle", &words[0]);
    words.len() <= 2 && !takes_scripts && words.last().is_some_and(|last| last.ends_with(":*"))
}

impl Pattern {
    /// In a rule that `restricts`, a last word that ends in `*` covers further words too, as its author will expect.
    pub fn parse(text: &str, restricts: bool) -> Result<Self, Problem> {
        let mut words = shlex::split(text).ok_or_else(|| Problem::new("a quote is not closed", "close it"))?;
        if words.is_empty() {
            return Err(Problem::new("it is empty", "name a program, as in `git push *`"));
        } else if text.trim().starts_with("Bash(") || is_of_claude(&words) {
            let plain = text.trim().trim_start_matches("Bash(").trim_end_matches(')').replace(":*", " *");
            return Err(Problem::new("this is the form of Claude Code's rules", format_args!("write `{plain}`")));
        } else if let Some(operator) = text.split_whitespace().find(|word| OPERATORS.contains(word)) {
            let fact = format!("a pattern is one command, and `{operator}` is the shell's");
            return Err(Problem::new(fact, "write a pattern for each program, or quote it if it is an argument"));
        } else if words[0].contains('=') {
            return Err(Problem::new("a pattern begins with the program's name", "leave out the variable"));
        }
        let mut parts = Vec::new();
        words[0] = words[0].rsplit('/').next().unwrap_or_default().into();
        words = git::undashed(words);
        options::spell_out(&mut words);
        for word in &words {
            parts.push(if word == "*" { Part::AnyWords } else { Part::Word(WildMatch::new(word)) });
        }
        if restricts && words.last().is_some_and(|last| last.ends_with('*')) {
            parts.push(Part::AnyWords);
        }
        Ok(Self { words, parts })
    }

    pub(super) fn into_words(self) -> Vec<String> {
        self.words
    }

    /// The pattern for the program's name. A lone `*` names no program.
    pub fn program(&self) -> Option<&str> {
        Some(self.words[0].as_str()).filter(|word| *word != "*")
    }

    /// Whether some command line of the program `name` matches.
    pub fn may_match(&self, name: &str) -> bool {
        match &self.parts[0] {
            Part::AnyWords => true,
            Part::Word(word) => word.matches(name),
        }
    }

    /// Whether the arguments make no difference.
    pub fn takes_any_arguments(&self) -> bool {
        self.is_open_ended() && self.parts[1..].iter().all(|part| matches!(part, Part::AnyWords))
    }

    pub fn is_open_ended(&self) -> bool {
        matches!(self.parts.last(), Some(Part::AnyWords))
    }

    /// How many words it has before the first wildcard.
    pub fn literal_words(&self) -> usize {
        self.words.iter().take_while(|word| !has_wildcard(word)).count()
    }

    /// Whether some command line that begins with `words` matches.
    pub fn may_begin_with(&self, words: &[String]) -> bool {
        let fixed = self.parts.iter().map_while(|part| if let Part::Word(word) = part { Some(word) } else { None });
        fixed.zip(words).all(|(wanted, word)| wanted.matches(word))
    }

    pub fn matches(&self, words: &[String]) -> bool {
        // After a mismatch, the latest `*` takes one more word.
        let (mut part, mut word, mut retry) = (0, 0, None);
        while word < words.len() {
            match (self.parts.get(part), retry) {
                (Some(Part::AnyWords), _) if part + 1 == self.parts.len() => return true,
                (Some(Part::AnyWords), _) => {
                    part += 1;
                    retry = Some((part, word));
                }
                (Some(Part::Word(wanted)), _) if wanted.matches(&words[word]) => (part, word) = (part + 1, word + 1),
                (_, Some((after_star, taken))) => {
                    (part, word) = (after_star, taken + 1);
                    retry = Some((part, word));
                }
                (_, None) => return false,
            }
        }
        self.parts[part..].iter().all(|part| matches!(part, Part::AnyWords))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, restricts: bool, line: &str) -> bool {
        Pattern::parse(pattern, restricts).unwrap().matches(&shlex::split(line).unwrap())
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
