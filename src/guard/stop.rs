//! Why an attempt has not finished.

use rustix::io::Errno;

use crate::backing::Halt;
use crate::session;

/// The reason that an attempt has stopped. Each reason but `Fail` leads to another attempt.
pub enum Stop {
    Fail(Errno),
    /// The operation needs the answer to a question.
    Ask(Box<session::ApprovalRequest>),
    /// The operation must run on a thread that may wait.
    MustWait,
    /// Someone else's `fcntl` or `flock` lock is in the way.
    Locked,
}

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Self {
        Self::Fail(errno)
    }
}

impl From<Halt> for Stop {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Fail(errno) => Self::Fail(errno),
            Halt::MustWait => Self::MustWait,
        }
    }
}

impl From<session::NotAllowed> for Stop {
    fn from(stop: session::NotAllowed) -> Self {
        match stop {
            session::NotAllowed::Fail(errno) => Self::Fail(errno),
            session::NotAllowed::Ask(request) => Self::Ask(request),
        }
    }
}
