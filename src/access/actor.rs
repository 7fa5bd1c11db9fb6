//! Who makes a request: the process, its top-level command, and whether it is the agent.

use serde::{Deserialize, Serialize};

use super::process::Process;

/// The caller behind a request.
#[derive(Clone, Debug, Default)]
pub struct Actor {
    pub tid: u32,
    pub process: Process,
    /// The name of the agent whose rules the caller is under, from `--agent`.
    pub subagent: Option<String>,
    /// The indexes of the subagents that the caller belongs to, outermost first.
    pub memberships: Vec<usize>,
    /// The caller's top-level command, or `None` if the process has ended already.
    pub command: Option<TopCommand>,
}

impl Actor {
    /// The caller's party. A process that cannot be shown to be the agent counts as one of its children.
    pub fn party(&self) -> Party {
        if self.command.as_ref().is_some_and(|command| command.is_agent) { Party::Agent } else { Party::Children }
    }
}

/// The two sorts of process that a rule can tell apart.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Party {
    /// The guarded command, and the programs of its installation that it starts
    Agent,
    /// All other processes, such as the commands that the agent runs
    #[default]
    Children,
}

impl Party {
    pub const BOTH: [Self; 2] = [Self::Agent, Self::Children];

    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Children => "children",
        }
    }
}

/// A top-level command: a process that the agent has started, with its descendants. Each of the agent's own processes
/// counts as a command of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopCommand {
    #[serde(flatten)]
    pub id: ProcessId,
    /// The command line, as people would type it.
    pub line: String,
    pub is_agent: bool,
}

/// Identifies a process, even after its pid has been reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: u32,
    /// When the process started, in clock ticks since boot.
    pub started: u64,
}
