//! The sandbox of `run`: new namespaces whose root is the guard's view of the host.
//!
//! The guard forks a *keeper*, which makes the namespaces and the mounts and outlives everything to
//! clean up. The keeper forks *init*, the first process inside, which starts the command. When init
//! ends the kernel kills all that is left, and init ends when the command or the guard does.

mod binder;
mod carrier;
pub mod diagnosis;
mod error;
mod family;
mod init;
mod keeper;
mod launch;
mod messages;
mod mounts;
mod namespaces;
mod plan;
mod rehearsal;
mod stdin;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, waitpid};

pub use error::GUARD_FAILED;
pub use init::{confine, exec_as_a_shell_would};
pub use launch::{Launch, TerminalSpec};
pub use messages::{Errand, Leftovers, Report};
pub use plan::{Plan, QUERY_SOCKET, SHARED_FILES};
pub use rehearsal::rehearse;

use crate::access::Problem;
use crate::network::Wired;
use crate::sys::link::Link;
use error::Step;
use messages::Order;

/// The guard's end of a sandbox.
pub struct Sandbox {
    link: Link,
    keeper: Pid,
    /// It leads to the keeper alone, and is held from an order until its reply.
    orders: Arc<Mutex<Link>>,
}

/// What the guard needs from a sandbox whose mounts are in place.
pub struct Doors {
    pub query_socket: OwnedFd,
    /// The guarded view, with nothing mounted on it.
    pub view: OwnedFd,
    pub terminal: Option<OwnedFd>,
}

impl Sandbox {
    /// Forks the keeper. The caller must have no threads yet.
    pub fn start(launch: &Launch) -> Result<Self, Problem> {
        let (link, far) = Link::pair().step("make a socket pair")?;
        let (orders, far_orders) = Link::pair().step("make a socket pair")?;
        let guard = rustix::process::getpid();
        match crate::sys::process::fork().step("start a process")? {
            Some(keeper) => Ok(Self { link, keeper, orders: Arc::new(orders.into()) }),
            None => keeper::run(launch, far, far_orders, guard),
        }
    }

    /// The descriptors of the next stage of the set-up, and what it could do only in part.
    fn expect(&self) -> Result<(Vec<OwnedFd>, Option<Problem>), Problem> {
        match self.link.receive() {
            Some((Report::Ready, descriptors)) => Ok((descriptors, None)),
            Some((Report::Wired(fallback), sockets)) => Ok((sockets, fallback)),
            Some((Report::Failed(cause), _)) => Err(cause),
            _ => Err(Problem::new(
                "the sandbox ended while it was being set up",
                "`pathward doctor` checks this machine",
            )),
        }
    }

    /// Waits for the FUSE device. Nothing more happens in the sandbox until that is served.
    pub fn device(&self) -> Result<OwnedFd, Problem> {
        self.expect()?.0.pop().ok_or_else(|| Problem::new("the FUSE device did not arrive", "raise `ulimit -n`"))
    }

    /// Waits for a guarded network, which comes before the doors.
    pub fn network(&self) -> Result<Wired, Problem> {
        self.expect().map(|(sockets, fallback)| Wired { sockets, fallback })
    }

    pub fn doors(&self) -> Result<Doors, Problem> {
        let mut descriptors = self.expect()?.0.into_iter();
        let (Some(query_socket), Some(view)) = (descriptors.next(), descriptors.next()) else {
            return Err(Problem::new("the query socket did not arrive", "raise `ulimit -n`"));
        };
        Ok(Doors { query_socket, view, terminal: descriptors.next() })
    }

    /// The process that owns the sandbox's namespaces.
    pub fn keeper(&self) -> Pid {
        self.keeper
    }

    /// Gives a function that has the keeper do something, waits for that, and gives what it has made.
    pub fn errands(&self) -> impl Fn(Errand) -> Result<Option<OwnedFd>, Errno> + use<> {
        let orders = self.orders.clone();
        move |errand| {
            let link = orders.lock();
            link.send(&errand, &[]);
            let (done, mut made) = link.receive::<Result<(), i32>>().ok_or(Errno::PIPE)?;
            done.map(|()| made.pop()).map_err(Errno::from_raw_os_error)
        }
    }

    /// Lets the command start.
    pub fn release(&self) {
        self.link.send(&Order::Start, &[]);
    }

    /// Passes a signal to the command or, as a terminal would, to its process group.
    pub fn signal(&self, signal: Signal, to_group: bool) {
        self.link.send(&Order::Signal { number: signal.as_raw(), to_group }, &[]);
    }

    /// The next report. `None` means that the sandbox has ended without one.
    pub fn report(&self) -> Option<Report> {
        self.link.receive().map(|(report, _)| report)
    }
}

impl AsFd for Sandbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.link.as_fd()
    }
}

/// Ends the sandbox, and waits until all in it is dead and has written its last pages.
impl Drop for Sandbox {
    fn drop(&mut self) {
        self.link.send(&Order::End, &[]);
        self.link.hang_up();
        // A FUSE device that is still on its way must be closed, or the keeper waits on it for ever.
        while self.report().is_some() {}
        while matches!(waitpid(Some(self.keeper), WaitOptions::empty()), Err(Errno::INTR)) {}
    }
}
