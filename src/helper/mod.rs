//! Small processes that use the guard's own mount on its behalf.
//!
//! A thread of the guard must never use that mount. If the guard were killed, the thread would wait for ever for a
//! reply from its own process, which therefore could not end. A helper is started when it is first needed, and carries
//! out one order at a time.

pub mod bind;
pub mod replay;
pub mod warm;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sys::message_socket::MessageSocket;

/// What a helper answers: success, or the number of an error.
type Reply = Result<(), i32>;

/// The guard's end of one helper.
pub struct Helper {
    job: &'static str,
    /// The socket to the helper, if that runs. The lock is held for a whole call, and `pid` changes only under it. No
    /// other lock is taken by the thread that holds it.
    socket: Mutex<Option<MessageSocket>>,
    /// The helper's process, or 0. The process is reaped only after this is cleared, so the number is never another's.
    pid: AtomicU32,
}

impl Helper {
    /// `job` is the argument of the hidden command `pathward helper`.
    pub fn new(job: &'static str) -> Self {
        Self { job, socket: Mutex::default(), pid: 0.into() }
    }

    /// Whether the thread `tid` is the helper.
    pub fn is(&self, tid: u32) -> bool {
        tid != 0 && tid == self.pid.load(Ordering::SeqCst)
    }

    /// Starts the helper's process, and gives the guard's end of the socket to it.
    fn start(&self) -> io::Result<MessageSocket> {
        let (guard_end, helper_end) = MessageSocket::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("pathward").args(["helper", self.job]).env_clear().current_dir("/").process_group(0);
        let child = command.stdin(OwnedFd::from(helper_end)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        self.pid.store(child.id(), Ordering::SeqCst);
        Ok(guard_end)
    }

    /// Has the helper carry out one order, and gives the descriptors that it sends back.
    pub fn call(&self, order: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<Vec<OwnedFd>> {
        let mut slot = self.socket.lock();
        let socket = match slot.take() {
            Some(socket) => socket,
            None => self.start()?,
        };
        socket.send(order, descriptors);
        let Some((reply, descriptors)) = socket.receive::<Reply>() else {
            self.stop();
            return Err(io::Error::other("the helper has ended"));
        };
        *slot = Some(socket);
        reply.map(|()| descriptors).map_err(io::Error::from_raw_os_error)
    }

    /// Ends the helper, if it runs. The next call starts another.
    fn stop(&self) {
        if let Some(pid) = Pid::from_raw(self.pid.load(Ordering::SeqCst) as i32) {
            let _ = kill_process(pid, Signal::KILL);
            self.pid.store(0, Ordering::SeqCst);
            let _ = waitpid(Some(pid), WaitOptions::empty());
        }
    }

    /// Ends the helper when the guard ends. A busy helper is left alone, and ends by itself when it finds the guard
    /// gone.
    pub fn dismiss(&self) {
        if let Some(mut socket) = self.socket.try_lock() {
            *socket = None;
            self.stop();
        }
    }
}

/// The helper's end: carries out the orders that arrive on standard input, until the guard has gone.
fn serve<T: DeserializeOwned>(
    mut carry_out: impl FnMut(T, &[OwnedFd]) -> Result<Vec<OwnedFd>, Errno>,
) -> io::Result<()> {
    let socket = MessageSocket::from(io::stdin().as_fd().try_clone_to_owned()?);
    while let Some((order, descriptors)) = socket.receive() {
        let result = carry_out(order, &descriptors);
        drop(descriptors);
        match result {
            Ok(to_send) => socket.send(&Reply::Ok(()), &to_send.iter().map(AsFd::as_fd).collect::<Vec<_>>()),
            Err(errno) => socket.send(&Reply::Err(errno.raw_os_error()), &[]),
        }
    }
    Ok(())
}
