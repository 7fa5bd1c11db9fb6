//! One line of the log.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fmt::Write;
use std::os::unix::ffi::OsStringExt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::access::text::is_unsafe_to_print;
use crate::access::{Citation, Endpoint, GateKey, Host, Kind, Location, Process, RealPath};

/// Whether an access was let through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AccessOutcome {
    Blocked,
    Allowed,
}

/// What settled an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resolution {
    SelfProtection,
    Policy,
    User,
    Grant,
    Yolo,
    Unavailable,
    Timeout,
    Cancelled,
}

/// One line of the log. docs/log.md describes the fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogRecord {
    pub v: u32,
    pub time: Timestamp,
    pub session: String,
    pub kind: Kind,
    /// Bytes that are not UTF-8 are replaced here, and kept in `path_hex`.
    pub path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path_hex: Option<String>,
    /// The words of a command. `path` is then its program, or else the agent's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub argv: Vec<String>,
    /// The tool that was called, or that the command was given to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// Where a connection was to go. `path` then means nothing.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "host_if_valid")]
    pub host: Option<Host>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    pub location: Location,
    pub result: AccessOutcome,
    pub resolution: Resolution,
    pub rule: Option<Citation>,
    pub reason: Option<String>,
    pub agent: Option<String>,
    #[serde(default)]
    pub process: Process,
    /// How many accesses this line stands for.
    #[serde(default = "default_count")]
    pub count: u64,
    /// The gates that asked, if there was a question.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gates: Vec<GateKey>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub directory: bool,
    /// Whether the agent was told that the path does not exist.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hidden: bool,
    /// Whether the access was refused only because its approval could not be logged.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unlogged: bool,
    /// Where a refused rename or link was to put the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destination: Option<RealPath>,
}

fn default_count() -> u64 {
    1
}

/// The value of `path_hex` for a path: its bytes in hexadecimal if it is not UTF-8, and else `None`.
pub fn exact_bytes(path: &RealPath) -> Option<String> {
    path.to_str().is_none().then(|| hex::encode(path.bytes()))
}

/// Reads the `host` field, and takes anything that is no host for `None`. Log collectors add a `host` of their own to
/// each record, in any form.
fn host_if_valid<'de, D: serde::Deserializer<'de>>(field: D) -> Result<Option<Host>, D::Error> {
    Ok(serde_json::from_value(Deserialize::deserialize(field)?).ok())
}

impl LogRecord {
    pub const VERSION: u32 = 1;

    /// The path with its exact bytes.
    pub fn exact_path(&self) -> RealPath {
        let bytes = self.path_hex.as_ref().and_then(|digits| hex::decode(digits).ok());
        let path = match bytes {
            Some(bytes) => OsString::from_vec(bytes),
            None => self.path.clone().into(),
        };
        RealPath::new_unchecked(path.into())
    }

    pub fn endpoint(&self) -> Option<Endpoint> {
        Endpoint::of(&self.host, self.port)
    }

    /// Whether both are about one access, command line, tool or endpoint.
    pub fn has_subject_of(&self, other: &Self) -> bool {
        (self.kind, &self.argv, &self.tool, self.endpoint()) == (other.kind, &other.argv, &other.tool, other.endpoint())
            && (self.kind.is_call() || self.path == other.path)
    }

    /// Whether a rule said `ask`, whatever came of it.
    pub fn was_question(&self) -> bool {
        !matches!(self.resolution, Resolution::Policy | Resolution::SelfProtection)
    }
}

/// One line of JSON in which nothing can act on a terminal or reorder the text.
pub fn to_json(value: &impl Serialize) -> String {
    inert_json(&serde_json::to_string(value).unwrap_or_else(|_| "null".into())).into()
}

/// Escapes the characters that could act on a terminal or reorder text, and that JSON itself leaves unescaped. Plain
/// ASCII, which is nearly every line of a log, is returned without a copy.
pub fn inert_json(json: &str) -> Cow<'_, str> {
    if json.bytes().all(|byte| byte < 0x7f) {
        return json.into();
    }
    let mut inert = String::with_capacity(json.len());
    for c in json.chars() {
        if c >= '\x7f' && is_unsafe_to_print(c) {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(inert, "\\u{unit:04x}");
            }
        } else {
            inert.push(c);
        }
    }
    inert.into()
}
