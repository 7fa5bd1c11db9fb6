//! Where a rule or a setting was written.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::access::Problem;
use crate::access::text::excerpt;

/// The file, flag or preset in which something was written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum OriginSource {
    File(Arc<Path>),
    Flag(&'static str),
    Preset(&'static str),
    /// The guard's protection of itself.
    #[default]
    Protection,
}

impl fmt::Display for OriginSource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Flag(flag) => f.write_str(flag),
            Self::Preset(name) => write!(f, "policies/{name}.toml"),
            Self::Protection => f.write_str("self-protection"),
        }
    }
}

/// Where something was written, with the line if that is known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub source: OriginSource,
    pub line: Option<usize>,
}

impl Origin {
    pub fn file(path: &Path) -> Self {
        Self { source: OriginSource::File(path.into()), line: None }
    }

    pub fn flag(flag: &'static str) -> Self {
        Self { source: OriginSource::Flag(flag), line: None }
    }

    pub fn preset(name: &'static str) -> Self {
        Self { source: OriginSource::Preset(name), line: None }
    }

    /// Whether what is written here is part of pathward, and not the user's to edit.
    pub fn is_built_in(&self) -> bool {
        matches!(self.source, OriginSource::Preset(_) | OriginSource::Protection)
    }

    /// The same source, at `line`.
    pub fn at(&self, line: usize) -> Self {
        Self { line: Some(line), ..self.clone() }
    }

    /// Puts this origin in front of a problem with what is written here.
    pub fn fault(&self, problem: impl Into<Problem>) -> Problem {
        Problem::plain(self).because(problem)
    }

    /// The problem that `pattern`, which is written here, cannot be used.
    pub fn bad_pattern(&self, pattern: &str, cause: impl Into<Problem>) -> Problem {
        self.fault(Problem::plain(format_args!("cannot use `{}`", excerpt(pattern, 200))).because(cause))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.source)?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        Ok(())
    }
}
