//! What is judged.

use super::kind::{Kind, Kinds, Level};
use super::path::Boundary;

/// What an operation is about to do to one path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    pub kinds: Kinds,
    pub path: Boundary,
    pub is_dir: bool,
}

impl Access {
    pub fn new(kinds: impl Into<Kinds>, path: &Boundary, is_dir: bool) -> Self {
        Self { kinds: kinds.into(), path: path.clone(), is_dir }
    }

    /// One subject for each kind. Changes come first, so that a question names the weightier kind.
    pub fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.kinds.iter().rev().map(|kind| Subject::file(kind, &self.path, self.is_dir))
    }
}

/// One thing that gets a verdict. Grants, questions and the log know it only through these methods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    File { kind: Kind, path: Boundary, is_dir: bool },
}

impl Subject {
    pub fn file(kind: Kind, path: &Boundary, is_dir: bool) -> Self {
        Self::File { kind, path: path.clone(), is_dir }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::File { kind, .. } => *kind,
        }
    }

    pub fn path(&self) -> &Boundary {
        match self {
            Self::File { path, .. } => path,
        }
    }

    pub fn is_dir(&self) -> bool {
        matches!(self, Self::File { is_dir: true, .. })
    }

    pub fn level(&self) -> Level {
        self.kind().level()
    }
}
