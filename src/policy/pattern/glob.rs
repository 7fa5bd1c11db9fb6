//! Wildcards within one name.

use std::ops::RangeInclusive;

/// One literal byte or one wildcard of a [`Glob`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Token {
    Byte(u8),
    /// `*`
    Star,
    /// `?`
    AnyChar,
    /// `[a-z]`, or with `negated` `[!a-z]`
    Class {
        negated: bool,
        ranges: Vec<RangeInclusive<char>>,
    },
}

/// A pattern for one component of a path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Glob(pub Vec<Token>);

impl Glob {
    /// Whether the glob matches all of `name`.
    pub fn matches(&self, name: &[u8]) -> bool {
        let mut token_at = 0;
        let mut name_at = 0;
        // `retry` has the positions from which the latest star takes one more character after a mismatch. No earlier
        // star ever needs to take more, so the time is at worst quadratic.
        let mut retry = None;
        while name_at < name.len() {
            let (character, width) = first_character(&name[name_at..]);
            let bytes_taken = match self.0.get(token_at) {
                Some(Token::Star) => {
                    retry = Some((token_at, name_at + width));
                    Some(0)
                }
                Some(Token::Byte(byte)) => (*byte == name[name_at]).then_some(1),
                Some(Token::AnyChar) => Some(width),
                Some(Token::Class { negated, ranges }) => {
                    let listed = character.is_some_and(|c| ranges.iter().any(|range| range.contains(&c)));
                    (listed != *negated).then_some(width)
                }
                None => None,
            };
            if let Some(bytes_taken) = bytes_taken {
                token_at += 1;
                name_at += bytes_taken;
            } else if let Some(positions) = retry {
                (token_at, name_at) = positions;
            } else {
                return false;
            }
        }
        self.0[token_at..].iter().all(|token| *token == Token::Star)
    }

    /// The bytes that each matching name starts with.
    pub fn prefix(&self) -> Vec<u8> {
        self.0.iter().map_while(Token::byte).collect()
    }

    /// The bytes that each matching name ends with.
    pub fn suffix(&self) -> Vec<u8> {
        let mut suffix: Vec<u8> = self.0.iter().rev().map_while(Token::byte).collect();
        suffix.reverse();
        suffix
    }

    /// A name that matches, and that looks as much like the pattern as it can.
    pub fn example(&self) -> Vec<u8> {
        let bytes = |token: &Token| match token {
            Token::Byte(byte) => vec![*byte],
            Token::Star => b"*".into(),
            Token::Class { negated: false, ranges } => ranges[0].start().to_string().into(),
            Token::AnyChar | Token::Class { .. } => b"?".into(),
        };
        self.0.iter().flat_map(bytes).collect()
    }
}

impl Token {
    pub fn byte(&self) -> Option<u8> {
        match self {
            Self::Byte(byte) => Some(*byte),
            _ => None,
        }
    }
}

/// The first character of `bytes`, which must not be empty, and its width in bytes. A byte that is not UTF-8 gives no
/// character and a width of one.
fn first_character(bytes: &[u8]) -> (Option<char>, usize) {
    if bytes[0].is_ascii() {
        return (Some(bytes[0].into()), 1);
    }
    let chunk = bytes[..bytes.len().min(4)].utf8_chunks().next();
    let character = chunk.and_then(|chunk| chunk.valid().chars().next());
    (character, character.map_or(1, char::len_utf8))
}
