//! Why an attempt has not finished.

use rustix::io::Errno;

use crate::backing::Halt;
use crate::session;

/// After all but a failure there is another attempt.
pub enum Stop {
    Fail(Errno),
    Ask(Box<session::Request>),
    /// It must run on a thread that may wait.
    Wait,
    /// A lock is in the way.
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
            Halt::MustWait => Self::Wait,
        }
    }
}

impl From<session::Stop> for Stop {
    fn from(stop: session::Stop) -> Self {
        match stop {
            session::Stop::Fail(errno) => Self::Fail(errno),
            session::Stop::Ask(request) => Self::Ask(request),
        }
    }
}
