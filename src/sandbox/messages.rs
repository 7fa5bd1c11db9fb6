//! The messages between the guard and its sandbox.

use serde::{Deserialize, Serialize};

use crate::access::Problem;

/// From the sandbox to the guard.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// A stage of the set-up is done, and its descriptors come along.
    Ready,
    Failed(Problem),
    /// The command was stopped by this signal, as by Ctrl-Z.
    Stopped(i32),
    /// The command has ended, with this status as a shell would give it.
    Exited(i32),
}

/// From the guard to the sandbox.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Start,
    Signal { number: i32, to_group: bool },
    End,
}
