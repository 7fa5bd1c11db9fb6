//! A question and its answer, as every channel sees them.

use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::access::{Boundary, Citation, Kind, Level, Location, Process};
use crate::host::places::Places;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub id: u64,
    pub session: String,
    pub workspace: Boundary,
    pub kind: Kind,
    pub path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path_hex: Option<String>,
    pub location: Location,
    /// What `session` and `always` cover unless they name another scope.
    pub scope: Boundary,
    /// Each scope that an answer may name, from the path itself up to the root.
    pub scopes: Vec<Boundary>,
    pub level: Level,
    pub process: Process,
    pub agent: Option<String>,
    pub rule: Option<Citation>,
    pub reason: Option<String>,
    /// What else the same operation needs, such as the source of a rename.
    pub also: Vec<Also>,
    pub expires: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Also {
    pub kind: Kind,
    pub path: Boundary,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "answer", rename_all = "lowercase")]
pub enum Answer {
    Once,
    Session { scope: Option<Boundary> },
    Always { scope: Option<Boundary> },
    Deny { reason: Option<String> },
}

impl Answer {
    /// Reads `once`, `session [SCOPE]`, `always [SCOPE]` or `deny [REASON]`.
    pub fn parse(line: &str, places: &Places) -> Option<Self> {
        let (word, rest) = line.trim().split_once(char::is_whitespace).unwrap_or((line.trim(), ""));
        let rest = Some(rest.trim()).filter(|rest| !rest.is_empty());
        let scope = || match rest {
            None => Some(None),
            Some(path) if path.starts_with(['/', '~']) => places.resolve(Path::new(path)).ok().map(Some),
            Some(_) => None,
        };
        match word.to_lowercase().as_str() {
            "once" if rest.is_none() => Some(Self::Once),
            "session" => Some(Self::Session { scope: scope()? }),
            "always" => Some(Self::Always { scope: scope()? }),
            "deny" => Some(Self::Deny { reason: rest.map(Into::into) }),
            _ => None,
        }
    }
}
