//! The messages between the guard and its sandbox.

use serde::{Deserialize, Serialize};

use crate::access::text::excerpt;
use crate::access::{Problem, RealPath};

/// A message from the keeper or from init to the guard.
#[derive(Serialize, Deserialize)]
pub enum SandboxReport {
    /// A stage of the set-up is done, and its descriptors come along.
    Ready,
    /// The guarded network is set up, and its sockets come along. A problem says why it relies on proxy variables.
    NetworkReady(Option<Problem>),
    Failed(Problem),
    /// The command was stopped by this signal, as by Ctrl-Z.
    Stopped(i32),
    /// The command has ended, and the sandbox lasts for as long as these processes do.
    Waiting(Leftovers),
    /// The command has ended, with this status as a shell would give it, and these processes are being killed.
    Exited(i32, Leftovers),
}

/// The processes that the command has left running.
#[derive(Default, Serialize, Deserialize)]
pub struct Leftovers {
    pub count: u64,
    /// The first few of their command lines, each once.
    pub lines: Vec<String>,
}

impl Leftovers {
    const MAX_LINES: usize = 5;
    const MAX_CHARS: usize = 60;

    /// Summarises the command lines of the processes.
    pub(super) fn among(commands: Vec<String>) -> Self {
        let mut lines = Vec::new();
        for line in commands.iter().map(|line| excerpt(line, Self::MAX_CHARS)) {
            if !lines.contains(&line) && lines.len() < Self::MAX_LINES {
                lines.push(line);
            }
        }
        Self { count: commands.len() as u64, lines }
    }
}

/// A message from the guard to init.
#[derive(Serialize, Deserialize)]
pub enum InitMessage {
    Start,
    Signal { number: i32, to_group: bool },
    End,
}

/// A request from the guard to the keeper, which replies with the number of an error, if any.
#[derive(Serialize, Deserialize)]
pub enum KeeperRequest {
    /// Shows a file of the host's `/tmp` in the private one.
    MountTmpFile(RealPath),
    /// Shows a program in a lane through the guarded view.
    Bind(RealPath),
    /// Makes a TCP socket in the sandbox's network, which comes with the reply.
    Socket { is_v6: bool },
}
