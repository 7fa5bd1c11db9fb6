//! Where a rule or a setting was written.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::access::Problem;
use crate::access::text::excerpt;

/// Where something was written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// A file's path, a preset or a flag.
    pub source: Arc<str>,
    pub line: Option<usize>,
    /// It is part of pathward, and not the user's to edit.
    pub built_in: bool,
}

impl Origin {
    pub fn built_in(source: &str) -> Self {
        Self { source: source.into(), line: None, built_in: true }
    }

    /// A file of the user's, or a flag.
    pub fn of(source: impl AsRef<Path>) -> Self {
        Self { source: source.as_ref().to_string_lossy().into(), line: None, built_in: false }
    }

    pub fn at(&self, line: usize) -> Self {
        Self { line: Some(line), ..self.clone() }
    }

    /// Says that `problem` is with what is written here.
    pub fn fault(&self, problem: impl Into<Problem>) -> Problem {
        Problem::plain(self).because(problem)
    }

    pub fn bad_pattern(&self, pattern: &str, cause: impl Into<Problem>) -> Problem {
        self.fault(Problem::plain(format_args!("cannot use `{}`", excerpt(pattern, 200))).because(cause))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.source)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}
