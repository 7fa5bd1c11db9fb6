//! The error type for messages to the user. It keeps what went wrong apart from what to do about it.

use std::fmt::{self, Display};
use std::io;

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::text::excerpt;

/// A fact may quote input of any length, and is cut to this many characters.
const MAX_FACT_CHARS: usize = 1000;

/// An error with optional advice, which is displayed as `FACT; ADVICE`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    fact: String,
    advice: Option<String>,
}

impl Problem {
    pub fn new(fact: impl Display, advice: impl Display) -> Self {
        Self::plain(fact).with_advice(advice)
    }

    /// A problem with no advice.
    pub fn plain(fact: impl Display) -> Self {
        Self { fact: excerpt(&fact.to_string(), MAX_FACT_CHARS), advice: None }
    }

    pub fn fact(&self) -> &str {
        &self.fact
    }

    pub fn with_advice(self, advice: impl Display) -> Self {
        Self { advice: Some(advice.to_string()), ..self }
    }

    /// Advises the candidate that is closest to what was `typed`, if one is close.
    pub fn suggesting<'a>(self, typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        let scored = candidates.into_iter().map(|candidate| (strsim::jaro_winkler(typed, candidate), candidate));
        match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((score, best)) if score > 0.75 => self.with_advice(format_args!("did you mean `{best}`?")),
            _ => self,
        }
    }

    /// Adds a cause, whose advice counts only if this problem has none.
    pub fn because(self, cause: impl Into<Self>) -> Self {
        let cause = cause.into();
        Self { fact: format!("{}: {}", self.fact, cause.fact), advice: self.advice.or(cause.advice) }
    }

    /// The problem that `error` wraps, or else the system's message with the likeliest fix.
    fn of_io_error(error: &io::Error) -> Self {
        if let Some(problem) = error.get_ref().and_then(|inner| inner.downcast_ref::<Self>()) {
            return problem.clone();
        }
        let Some(errno) = Errno::from_io_error(error) else { return Self::plain(error) };
        let text = error.to_string();
        let number = format!(" (os error {})", errno.raw_os_error());
        Self::new(text.trim_end_matches(&number), likeliest_fix(errno))
    }
}

fn likeliest_fix(errno: Errno) -> &'static str {
    match errno {
        Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG => "check the path",
        Errno::ISDIR => "name a file",
        Errno::LOOP => "mend the symlinks on the way, which go in a circle",
        Errno::ACCESS | Errno::PERM => "check the owners and permissions on the way",
        Errno::ROFS => "choose a place that can be written",
        Errno::NOSPC | Errno::DQUOT => "free some space",
        Errno::MFILE | Errno::NFILE => "raise `ulimit -n`",
        Errno::NOTCONN => "clear the dead mount with `pathward unmount`",
        _ => "`pathward doctor` checks this machine",
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.advice {
            Some(advice) => write!(f, "{}; {advice}", self.fact),
            None => f.write_str(&self.fact),
        }
    }
}

impl std::error::Error for Problem {}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Self::of_io_error(&error)
    }
}

impl From<Errno> for Problem {
    fn from(errno: Errno) -> Self {
        Self::of_io_error(&errno.into())
    }
}

/// Joins the facts of the whole chain of causes, and keeps the outermost advice.
impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Self {
        let links = error.chain().map(|link| {
            if let Some(problem) = link.downcast_ref::<Self>() {
                problem.clone()
            } else if let Some(error) = link.downcast_ref::<io::Error>() {
                Self::of_io_error(error)
            } else if let Some(&errno) = link.downcast_ref::<Errno>() {
                errno.into()
            } else {
                Self::plain(link)
            }
        });
        links.reduce(Self::because).unwrap_or_else(|| Self::plain(&error))
    }
}

#[cfg(test)]
mod tests {
    use anyhow::Context;

    use super::*;

    #[test]
    fn the_advice_comes_last_whatever_the_facts_hold() {
        let failed = Err::<(), _>(Errno::NOENT).context("cannot read a; b").unwrap_err();
        let problem = Problem::from(failed);
        assert_eq!(problem.to_string(), "cannot read a; b: No such file or directory; check the path");
        let outer = Problem::new("no log", "run first").because(io::Error::other(problem));
        assert_eq!(outer.to_string(), "no log: cannot read a; b: No such file or directory; run first");
    }
}
