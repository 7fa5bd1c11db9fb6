//! The kinds of subject, and sets of the five that are accesses to files.

use std::ops::{BitAnd, BitOr};

use serde::{Deserialize, Serialize};

/// What a subject does. The comments on the variants are shown by `--help`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Open a file for reading
    Read,
    /// Open a directory
    List,
    /// Run a program
    Exec,
    /// Create or change something
    Write,
    /// Remove something, or move it away
    Delete,
    /// Run a command line
    Command,
    /// Call one of the agent's tools
    Tool,
    /// Connect to a host; `host` means the same
    #[value(alias = "host")]
    Connect,
}

impl Kind {
    /// The kinds of access to a file.
    pub const FILE_KINDS: [Self; 5] = [Self::Read, Self::List, Self::Exec, Self::Write, Self::Delete];

    /// The level of grant that this kind needs.
    pub fn level(self) -> Level {
        match self {
            Self::Read | Self::List | Self::Exec => Level::Read,
            Self::Write | Self::Delete | Self::Command | Self::Tool | Self::Connect => Level::Change,
        }
    }

    pub fn is_file(self) -> bool {
        Self::FILE_KINDS.contains(&self)
    }

    pub fn is_call(self) -> bool {
        matches!(self, Self::Command | Self::Tool)
    }
}

/// How much a grant gives. `Change` includes `Read`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Read,
    Change,
}

impl Level {
    /// The kinds of file access that a grant of this level covers.
    pub fn kinds(self) -> Kinds {
        Kind::FILE_KINDS.into_iter().filter(|kind| kind.level() <= self).collect()
    }
}

/// A set of the kinds of file access, with one bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Kinds(u8);

impl Kinds {
    pub const ALL: Self = Self(0b11111);

    pub fn contains(self, other: impl Into<Self>) -> bool {
        other.into().0 & !self.0 == 0
    }

    pub fn iter(self) -> impl DoubleEndedIterator<Item = Kind> {
        Kind::FILE_KINDS.into_iter().filter(move |&kind| self.contains(kind))
    }
}

impl From<Kind> for Kinds {
    fn from(kind: Kind) -> Self {
        Self(1 << kind as u8)
    }
}

impl BitOr for Kind {
    type Output = Kinds;

    fn bitor(self, other: Self) -> Kinds {
        [self, other].into_iter().collect()
    }
}

impl BitAnd for Kinds {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl FromIterator<Kind> for Kinds {
    fn from_iter<I: IntoIterator<Item = Kind>>(kinds: I) -> Self {
        Self(kinds.into_iter().fold(0, |bits, kind| bits | Self::from(kind).0))
    }
}
