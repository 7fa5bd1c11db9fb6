//! Subjects: the file accesses, calls and connections that get a verdict.

use std::sync::{Arc, LazyLock};

use super::call::Call;
use super::endpoint::{Connection, Host};
use super::kind::{Kind, Kinds, Level};
use super::path::RealPath;
use super::text::excerpt;

/// What an operation is about to do to one path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    pub kinds: Kinds,
    pub path: RealPath,
    pub is_dir: bool,
}

impl Access {
    pub fn new(kinds: impl Into<Kinds>, path: &RealPath, is_dir: bool) -> Self {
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
    File { kind: Kind, path: RealPath, is_dir: bool },
    Call(Arc<Call>),
    Connect(Arc<Connection>),
}

/// The placeholder for the path of a connection, which has none.
static NO_PATH: LazyLock<RealPath> = LazyLock::new(RealPath::root);

impl From<Connection> for Subject {
    fn from(connection: Connection) -> Self {
        Self::Connect(Arc::new(connection))
    }
}

impl From<Call> for Subject {
    fn from(call: Call) -> Self {
        Self::Call(Arc::new(call))
    }
}

impl Subject {
    pub fn file(kind: Kind, path: &RealPath, is_dir: bool) -> Self {
        Self::File { kind, path: path.clone(), is_dir }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::File { kind, .. } => *kind,
            Self::Call(call) => call.kind(),
            Self::Connect(_) => Kind::Connect,
        }
    }

    /// The file, or a call's program. For a connection it is the root, and means nothing.
    pub fn path(&self) -> &RealPath {
        match self {
            Self::File { path, .. } => path,
            Self::Call(call) => &call.program,
            Self::Connect(_) => &NO_PATH,
        }
    }

    pub fn call(&self) -> Option<&Call> {
        match self {
            Self::Call(call) => Some(call),
            _ => None,
        }
    }

    pub fn connection(&self) -> Option<&Connection> {
        match self {
            Self::Connect(connection) => Some(connection),
            _ => None,
        }
    }

    pub fn host(&self) -> Option<Host> {
        Some(self.connection()?.endpoint.host.clone())
    }

    pub fn port(&self) -> Option<u16> {
        Some(self.connection()?.endpoint.port)
    }

    /// The command line as it may be shown and stored. Any other subject has none.
    pub fn argv(&self) -> Vec<String> {
        self.call().map(Call::shown_argv).unwrap_or_default()
    }

    /// The name of the tool that is called, or that a command was given to.
    pub fn tool(&self) -> Option<String> {
        Some(excerpt(&self.call()?.tool.as_ref()?.label(), 200))
    }

    pub fn is_dir(&self) -> bool {
        matches!(self, Self::File { is_dir: true, .. })
    }

    pub fn level(&self) -> Level {
        self.kind().level()
    }
}
