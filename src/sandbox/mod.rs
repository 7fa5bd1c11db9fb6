//! The sandbox of `run`: new namespaces whose root is the guard's view of the host.
//!
//! The guard forks a *keeper*, which makes the namespaces and the mounts, and outlives everything else to clean up.
//! The keeper forks *init*, the first process inside, which starts the command. Init ends when the command or the
//! guard does, and the kernel then kills all that is left.

mod binder;
pub mod diagnosis;
mod error;
mod init;
mod keeper;
mod launch;
mod messages;
mod mounts;
mod namespaces;
mod plan;
mod stdin;
mod supervisor;
mod tmp_files;
mod trial;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, waitpid};

pub use error::GUARD_FAILED;
pub use init::{enter_landlock_domain, exec_as_a_shell_would};
pub use launch::{Launch, TerminalSpec};
pub use messages::{KeeperRequest, Leftovers, SandboxReport};
pub use plan::{MountPlan, QUERY_SOCKET, SHARED_FILES};
pub use trial::try_setup;

use crate::access::Problem;
use crate::network::NamespaceSockets;
use crate::sys::message_socket::MessageSocket;
use error::OrCannot;
use messages::InitMessage;

/// The guard's end of a sandbox.
pub struct Sandbox {
    /// Carries the reports of the keeper and of init, and the messages to init.
    link: MessageSocket,
    keeper: Pid,
    /// Leads to the keeper alone. Its lock is held from a request until the reply, and no other is taken meanwhile.
    keeper_link: Arc<Mutex<MessageSocket>>,
}

/// What the guard needs from a sandbox whose mounts are in place.
pub struct SandboxDescriptors {
    /// The listening socket at [`QUERY_SOCKET`].
    pub query_socket: OwnedFd,
    /// The guarded view, with nothing mounted on it.
    pub view: OwnedFd,
    /// The master side of the command's pseudo-terminal, if it has one.
    pub terminal: Option<OwnedFd>,
}

/// What the sandbox has sent at the end of one stage of its set-up.
struct StageReport {
    descriptors: Vec<OwnedFd>,
    /// Why the stage has succeeded only in part, if so.
    fallback: Option<Problem>,
}

impl Sandbox {
    /// Forks the keeper. The caller must have no threads yet.
    pub fn start(launch: &Launch) -> Result<Self, Problem> {
        let (link, far) = MessageSocket::pair().or_cannot("make a socket pair")?;
        let (keeper_link, far_keeper_link) = MessageSocket::pair().or_cannot("make a socket pair")?;
        let guard = rustix::process::getpid();
        match crate::sys::process::fork().or_cannot("start a process")? {
            Some(keeper) => Ok(Self { link, keeper, keeper_link: Arc::new(keeper_link.into()) }),
            None => keeper::run(launch, far, far_keeper_link, guard),
        }
    }

    /// Waits for the next stage of the set-up.
    fn receive_stage(&self) -> Result<StageReport, Problem> {
        match self.link.receive() {
            Some((SandboxReport::Ready, descriptors)) => Ok(StageReport { descriptors, fallback: None }),
            Some((SandboxReport::NetworkReady(fallback), descriptors)) => Ok(StageReport { descriptors, fallback }),
            Some((SandboxReport::Failed(cause), _)) => Err(cause),
            _ => Err(Problem::new(
                "the sandbox ended while it was being set up",
                "`pathward doctor` checks this machine",
            )),
        }
    }

    /// Waits for the FUSE device. Nothing more happens in the sandbox until that is served.
    pub fn receive_device(&self) -> Result<OwnedFd, Problem> {
        let device = self.receive_stage()?.descriptors.pop();
        device.ok_or_else(|| Problem::new("the FUSE device did not arrive", "raise `ulimit -n`"))
    }

    /// Waits for the sockets of a guarded network, which come after the device and before the other descriptors.
    pub fn receive_network(&self) -> Result<NamespaceSockets, Problem> {
        let StageReport { descriptors, fallback } = self.receive_stage()?;
        Ok(NamespaceSockets { sockets: descriptors, fallback })
    }

    /// Waits until the mounts are in place, which is the last stage of the set-up.
    pub fn receive_descriptors(&self) -> Result<SandboxDescriptors, Problem> {
        let mut descriptors = self.receive_stage()?.descriptors.into_iter();
        let (Some(query_socket), Some(view)) = (descriptors.next(), descriptors.next()) else {
            return Err(Problem::new("the query socket did not arrive", "raise `ulimit -n`"));
        };
        Ok(SandboxDescriptors { query_socket, view, terminal: descriptors.next() })
    }

    /// The process that owns the sandbox's namespaces.
    pub fn keeper(&self) -> Pid {
        self.keeper
    }

    /// Gives a function that sends the keeper a request and waits for the reply, which may hold a descriptor.
    pub fn keeper_client(&self) -> impl Fn(KeeperRequest) -> Result<Option<OwnedFd>, Errno> + use<> {
        let keeper_link = self.keeper_link.clone();
        move |request| {
            let link = keeper_link.lock();
            link.send(&request, &[]);
            let (result, mut descriptors) = link.receive::<Result<(), i32>>().ok_or(Errno::PIPE)?;
            result.map_err(Errno::from_raw_os_error)?;
            Ok(descriptors.pop())
        }
    }

    /// Lets the command start.
    pub fn start_command(&self) {
        self.link.send(&InitMessage::Start, &[]);
    }

    /// Passes a signal to the command or, as a terminal would, to its process group.
    pub fn signal(&self, signal: Signal, to_group: bool) {
        self.link.send(&InitMessage::Signal { number: signal.as_raw(), to_group }, &[]);
    }

    /// Waits for the next report. `None` means that the sandbox has ended without one.
    pub fn receive_report(&self) -> Option<SandboxReport> {
        self.link.receive().map(|(report, _)| report)
    }
}

impl AsFd for Sandbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.link.as_fd()
    }
}

/// Ends the sandbox, and waits until all its processes are dead and have written their last pages.
impl Drop for Sandbox {
    fn drop(&mut self) {
        self.link.send(&InitMessage::End, &[]);
        self.link.hang_up();
        // A FUSE device that is still on its way must be closed, or the keeper waits on it for ever.
        while self.receive_report().is_some() {}
        while matches!(waitpid(Some(self.keeper), WaitOptions::empty()), Err(Errno::INTR)) {}
    }
}
