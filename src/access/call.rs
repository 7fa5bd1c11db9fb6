//! Calls, which are judged as files are: a command line, or a call of one of the agent's tools.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::kind::Kind;
use super::path::RealPath;
use super::secrets;
use super::text::excerpt;

/// The most of a command line that questions and the log hold as `argv`.
const MAX_SHOWN_BYTES: usize = 4096;

/// One command line or one tool call. A command line that can be read in several ways makes several of these.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// The file of the command's program or, for a tool, of the agent.
    pub program: RealPath,
    /// The program's name and its arguments, as they were given. A tool has none.
    pub argv: Vec<String>,
    /// What grants go by: `argv` without the program's global options, or the tool's name alone.
    pub words: Vec<String>,
    pub origin: CallOrigin,
    /// The tool call itself or, for a command, the tool call whose text holds the command.
    pub tool: Option<Arc<ToolCall>>,
}

/// How the guard has learnt of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CallOrigin {
    /// A process is starting the program.
    Starting,
    /// A process is starting the program, but its arguments cannot be read. `argv` has only the name.
    Unreadable,
    /// The command stands in the text that a shell tool is given.
    Typed(Arc<ShellPiece>),
    /// The command is another reading of a typed one, or what an alias in that stands for.
    Implied(Arc<ShellPiece>),
    /// A hook has reported the tool call itself.
    Tool,
}

/// One command in a shell's text, or one construct such as a loop.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShellPiece {
    /// The text as it was typed, without leading assignments, redirections and comments.
    pub text: String,
    /// The words without their quotes. A construct has none.
    pub words: Vec<String>,
    /// Those of the words whose value only the shell will know.
    pub computed: Vec<String>,
    /// Whether a wrapper such as `xargs` adds arguments to `words`.
    #[serde(default)]
    pub gets_more_words: bool,
    /// Why the text does not show all that it runs, if that is so.
    pub doubt: Option<String>,
    pub role: PieceRole,
}

impl ShellPiece {
    /// The piece that stands for a whole text that is not parsed.
    pub fn unparsed(text: &str, why: &str) -> Self {
        Self { text: excerpt(text, 200), doubt: Some(why.into()), role: PieceRole::Unparsed, ..Self::default() }
    }
}

/// How a piece comes to run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PieceRole {
    /// The shell runs the piece.
    #[default]
    Own,
    /// A wrapper such as `timeout` or `sh -c` is told to run the piece.
    Wrapped,
    /// The piece stands for a whole text that was not parsed.
    Unparsed,
}

/// A tool call, as the agent's hook reports it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolCall {
    /// The agent's own id for the call, if it gives one.
    pub id: String,
    /// What this agent calls the tool.
    pub name: String,
    /// What tools of its sort are called for all agents, such as `bash` or `skill`, or else the name again.
    pub common_name: String,
    pub target: ToolTarget,
    /// The named agent on whose behalf the call is made.
    pub agent: Option<String>,
    /// The input for people, with obvious secrets masked.
    pub input: String,
    /// A digest of the whole input.
    pub digest: String,
}

/// What a tool call is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolTarget {
    #[default]
    Other,
    Shell,
    File(String),
    Skill(String),
    Mcp {
        /// `mcp__SERVER__TOOL`, if the call is to one tool of a known server.
        name: Option<String>,
        /// What the `mcp` rules of a pi-permission-system config are tried on, in order.
        values: Vec<String>,
    },
}

impl ToolCall {
    /// The name that says the most: `skill:NAME`, `mcp__SERVER__TOOL`, or the tool's own.
    pub fn label(&self) -> String {
        match &self.target {
            ToolTarget::Skill(name) => format!("skill:{name}"),
            ToolTarget::Mcp { name: Some(name), .. } => name.clone(),
            _ => self.name.clone(),
        }
    }
}

impl Call {
    /// The call of a tool by the agent whose program is `agent`.
    pub fn of_tool(tool: Arc<ToolCall>, agent: RealPath) -> Self {
        Self { program: agent, argv: Vec::new(), words: vec![tool.label()], origin: CallOrigin::Tool, tool: Some(tool) }
    }

    /// A hypothetical command line, for trying rules on. `words` must be without global options already.
    pub fn hypothetical(words: Vec<String>) -> Self {
        Self { program: RealPath::root(), argv: words.clone(), words, origin: CallOrigin::Starting, tool: None }
    }

    pub fn kind(&self) -> Kind {
        if self.origin == CallOrigin::Tool { Kind::Tool } else { Kind::Command }
    }

    /// Whether a process is starting the program now, as opposed to a hook reporting it.
    pub fn is_starting(&self) -> bool {
        matches!(self.origin, CallOrigin::Starting | CallOrigin::Unreadable)
    }

    pub fn piece(&self) -> Option<&ShellPiece> {
        match &self.origin {
            CallOrigin::Typed(piece) | CallOrigin::Implied(piece) => Some(piece),
            _ => None,
        }
    }

    /// Whether `words` tells this call from every other. That is not so for a tool, whose words leave out the input,
    /// nor for a text that was not parsed.
    pub fn is_identified_by_words(&self) -> bool {
        self.origin != CallOrigin::Tool && self.piece().is_none_or(|piece| piece.role != PieceRole::Unparsed)
    }

    pub fn agent(&self) -> Option<&str> {
        self.tool.as_ref()?.agent.as_deref()
    }

    pub fn shown_argv(&self) -> Vec<String> {
        shown(&self.argv)
    }
}

/// Words as they may be shown and stored: with obvious secrets masked, and cut short with `…` if they are many.
pub fn shown(words: &[String]) -> Vec<String> {
    let mut kept = Vec::new();
    let mut room = MAX_SHOWN_BYTES;
    for word in secrets::mask_words(words) {
        if word.len() >= room {
            kept.push(format!("{}…", &word[..word.floor_char_boundary(room)]));
            break;
        }
        room -= word.len() + 1;
        kept.push(word);
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shown_words_hold_no_secret_and_have_a_bounded_size() {
        let words = ["npm", "--token", "two words", "--otp=1"].map(String::from);
        assert_eq!(shown(&words), ["npm", "--token", "***", "--otp=1"]);
        let many = shown(&vec!["é".repeat(100); 100]);
        assert!(many.concat().len() <= MAX_SHOWN_BYTES && many.last().unwrap().ends_with('…'));
    }
}
