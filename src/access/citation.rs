//! A rule as questions and the log cite it.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// A rule's pattern with the place where it is written. A citation is stored as its text, `PATTERN (ORIGIN)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Citation {
    text: String,
    /// Whether no pattern matched, so that the external gate's default decided.
    pub is_default: bool,
}

impl Citation {
    /// What stands for the pattern of the external gate's default.
    pub const DEFAULT: &str = "default.external";

    pub fn new(pattern: &str, origin: impl Display, is_default: bool) -> Self {
        Self { text: format!("{pattern} ({origin})"), is_default }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

/// Decodes the stored form.
impl From<String> for Citation {
    fn from(text: String) -> Self {
        Self { is_default: text.starts_with(Self::DEFAULT), text }
    }
}

impl From<Citation> for String {
    fn from(citation: Citation) -> Self {
        citation.text
    }
}

impl Display for Citation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}
