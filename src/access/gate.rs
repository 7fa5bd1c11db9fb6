//! The name under which grants and the log know a gate.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A gate as a grant must name it. The key is stored as its text, so the form of that text must never change.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct GateKey {
    text: Arc<str>,
    /// Whether the gate is about places outside the workspace, and not about names.
    pub is_external: bool,
    /// Whether the gate is one of those that the user's own rules go into.
    pub is_shared: bool,
}

impl GateKey {
    pub const PATH: &str = "path";
    pub const EXTERNAL: &str = "external";
    pub const COMMAND: &str = "command";
    pub const TOOL: &str = "tool";
    pub const HOST: &str = "host";

    pub fn new(text: Arc<str>, is_external: bool, is_shared: bool) -> Self {
        Self { text, is_external, is_shared }
    }
}

/// Decodes the stored form, which is `[LAYER:]GATE[@[AGENT][(by PARTY)]]`.
impl From<String> for GateKey {
    fn from(text: String) -> Self {
        let names_external_gate = |name: &str| name.rsplit(':').next() == Some(Self::EXTERNAL);
        let is_external =
            names_external_gate(&text) || text.rsplit_once('@').is_some_and(|(name, _)| names_external_gate(name));
        let is_shared = matches!(
            text.split('@').next(),
            Some(Self::PATH | Self::EXTERNAL | Self::COMMAND | Self::TOOL | Self::HOST)
        );
        Self { text: text.into(), is_external, is_shared }
    }
}

impl From<GateKey> for String {
    fn from(key: GateKey) -> Self {
        key.text.to_string()
    }
}

impl PartialEq for GateKey {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for GateKey {}

impl fmt::Display for GateKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}
