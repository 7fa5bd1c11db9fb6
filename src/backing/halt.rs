//! How an operation ends early: with an error, or because it would have to wait on a thread that must not.

use rustix::io::Errno;

use super::ids::RequestId;

pub type Result<T> = rustix::io::Result<T>;

/// Why an operation that may have to wait has not finished.
#[derive(Debug, PartialEq, Eq)]
pub enum Halt {
    Fail(Errno),
    /// The operation has changed nothing yet, and must run again on a thread that may wait.
    MustWait,
}

impl From<Errno> for Halt {
    fn from(errno: Errno) -> Self {
        Self::Fail(errno)
    }
}

/// The result of an operation that may have to wait.
pub type HaltResult<T> = std::result::Result<T, Halt>;

/// For whom an operation runs, and on what sort of thread.
#[derive(Clone, Copy)]
pub struct RequestContext {
    pub request: RequestId,
    /// The thread that made the request.
    pub tid: u32,
    /// False on the workers that read the kernel's requests, since whatever a worker waited for could itself need a
    /// worker.
    pub may_wait: bool,
}

impl RequestContext {
    /// Fails with [`Halt::MustWait`] unless this thread may wait. An operation calls this before it waits.
    pub fn ensure_may_wait(self) -> HaltResult<()> {
        if self.may_wait { Ok(()) } else { Err(Halt::MustWait) }
    }
}
