//! What can be wrong with a pattern.

use crate::access::Problem;

/// Why a pattern is refused. The conversion to [`Problem`] explains each variant.
#[derive(Debug, PartialEq, Eq)]
pub enum PatternError {
    Empty,
    Space,
    Negation,
    Backslash,
    Unclosed(char),
    EmptyClass,
    ParentAfterWildcard,
    Nul,
    OtherHome,
    Unset(String),
    TooLarge,
}

impl From<PatternError> for Problem {
    fn from(error: PatternError) -> Self {
        match error {
            PatternError::Empty => Self::new("it is empty", "`.` is the workspace and `**` is everything"),
            PatternError::Space => {
                Self::new("it starts or ends with a space", "remove it, or write `[ ]` if the name has one")
            }
            PatternError::Negation => Self::new(
                "`!` does not negate",
                "put a later rule with the other verdict, or write `\\!` for the character",
            ),
            PatternError::Backslash => Self::new("`\\` escapes only punctuation", "separate directories with `/`"),
            PatternError::Unclosed(text) => Self::new(
                format!("`{text}` is never closed"),
                format!("close it, or write `\\{text}` for the character"),
            ),
            PatternError::EmptyClass => {
                Self::new("the brackets can match nothing", "write ranges from low to high, and no `/` inside")
            }
            PatternError::ParentAfterWildcard => Self::new(
                "`..` after a wildcard can never match, since real paths are judged",
                "name the directory itself",
            ),
            PatternError::Nul => Self::new("no path holds a NUL character", "remove it"),
            PatternError::OtherHome => {
                Self::new("only `~` and `~/...` expand", "write the other home's full path, or `\\~` for the character")
            }
            PatternError::Unset(text) => Self::new(
                format!("`${text}` is unset or empty"),
                format!("set it, give a default as in `${{{text}:-~/dir}}`, or write `\\$` for the character"),
            ),
            PatternError::TooLarge => Self::new("it is too long or has too many alternatives", "split it"),
        }
    }
}
