//! Where a rule or a setting was written.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::access::Problem;
use crate::access::text::excerpt;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Source {
    File(Arc<Path>),
    Flag(&'static str),
    Preset(&'static str),
    /// The guard's protection of itself.
    #[default]
    Protection,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Flag(flag) => f.write_str(flag),
            Self::Preset(name) => write!(f, "policies/{name}.toml"),
            Self::Protection => f.write_str("self-protection"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub source: Source,
    pub line: Option<usize>,
}

impl Origin {
    pub fn file(path: &Path) -> Self {
        Self { source: Source::File(path.into()), line: None }
    }

    pub fn flag(flag: &'static str) -> Self {
        Self { source: Source::Flag(flag), line: None }
    }

    pub fn preset(name: &'static str) -> Self {
        Self { source: Source::Preset(name), line: None }
    }

    /// Whether it is part of pathward, and not the user's to edit.
    pub fn is_built_in(&self) -> bool {
        matches!(self.source, Source::Preset(_) | Source::Protection)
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
        write!(f, "{}", self.source)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}
