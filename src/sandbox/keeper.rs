//! The keeper: the process that makes the namespaces and the mounts, waits for init, and cleans up after the guard.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::termios::{OptionalActions, tcsetattr};

use super::binder::ProgramBinder;
use super::error::{GUARD_FAILED, OrCannot};
use super::launch::Launch;
use super::messages::{KeeperRequest, SandboxReport};
use super::mounts::{Mounted, NewRoot};
use super::namespaces::Namespaces;
use super::stdin::ProtectedStdin;
use super::tmp_files::TmpFiles;
use super::{init, namespaces};
use crate::access::Problem;
use crate::network::{NamespaceSetup, NamespaceSockets, proxy_environment};
use crate::sys::message_socket::MessageSocket;
use crate::sys::process::{exit_now, fork, release_descriptors_except};
use crate::sys::signal::{self, Signals};
use crate::sys::wait::is_readable;

/// Leaves the alternate screen, shows the cursor, and ends mouse reports and bracketed paste.
const TERMINAL_RESET: &[u8] =
    b"\x1b7\x1b[r\x1b[?1049l\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\x1b[0m";

/// Runs the keeper. `requests` brings the guard's [`KeeperRequest`]s, and `link` is shared with init.
pub fn run(launch: &Launch, link: MessageSocket, requests: MessageSocket, guard: Pid) -> ! {
    let mut needed = vec![link.as_fd(), requests.as_fd()];
    needed.extend(launch.terminal.as_ref().map(|terminal| terminal.real));
    let closed_others = release_descriptors_except(&needed).or_cannot("let go of the guard's files");
    // The directory is opened now, since the host's files will be out of view at the end.
    let socket_directory = launch
        .control_socket
        .parent()
        .and_then(|directory| fs::open(directory, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok());
    let has_guard_died = match closed_others.and_then(|()| run_sandbox(launch, &link, requests, guard)) {
        Ok(has_guard_died) => has_guard_died,
        Err(problem) => {
            link.send(&SandboxReport::Failed(problem), &[]);
            false
        }
    };
    if let Some(directory) = socket_directory
        && let Some(name) = launch.control_socket.file_name()
    {
        let _ = fs::unlinkat(directory, name, AtFlags::empty());
    }
    if has_guard_died && let Some(terminal) = &launch.terminal {
        let _ = tcsetattr(terminal.real, OptionalActions::Now, &terminal.modes);
        let _ = rustix::io::write(terminal.real, TERMINAL_RESET);
    }
    exit_now(0)
}

/// Sets the sandbox up, and serves the guard's requests until init has ended. Gives true if the guard has died first.
fn run_sandbox(launch: &Launch, link: &MessageSocket, requests: MessageSocket, guard: Pid) -> Result<bool, Problem> {
    // The keeper leaves the guard's process group, so that what kills the whole job leaves someone to clean up.
    process::setpgid(None, None).or_cannot("leave the process group")?;
    signal::block(&[Signal::TTOU]);
    signal::restore_default(Signal::CHILD);
    let signals = Signals::catch(&[Signal::CHILD, Signal::TERM]).or_cannot("catch signals")?;
    let Namespaces { device, view, network_setup } = namespaces::enter(launch.plan.network)?;
    link.send(&SandboxReport::Ready, &[device.as_fd()]);
    drop(device);
    process::set_parent_process_death_signal(Some(Signal::TERM)).or_cannot("watch the guard")?;
    let mut input = ProtectedStdin::protect()?;
    let Mounted { root, query, binder, mut tmp_files } = NewRoot::build(launch.plan, view)?;
    let proxies = match network_setup {
        Some(setup) => hand_over_network(setup, link)?,
        None => Vec::new(),
    };
    // A working directory in the old root would keep a copy of each of the host's mounts alive.
    process::chdir("/").or_cannot("leave the working directory")?;
    // Mounted before this fork, the view gets requests with the thread ids that the guard sees.
    let Some(init) = fork().or_cannot("start a process")? else { init::run(launch, link, root, query, &proxies) };
    drop((root, query));
    let mut is_orphan = false;
    // The link becomes `None` once the guard has closed its end.
    let mut requests = Some(requests);
    let status = loop {
        if let Ok(Some((_, status))) = process::waitpid(Some(init), WaitOptions::NOHANG) {
            break status.exit_status();
        }
        if is_orphan || process::getppid() != Some(guard) {
            // Ending the connection by force frees a request that the dying guard is itself stuck behind.
            let _ = process::kill_process(init, Signal::KILL);
            let _ = unmount("/", UnmountFlags::FORCE | UnmountFlags::DETACH);
        }
        let mut sources = vec![signals.as_fd()];
        sources.extend(requests.as_ref().map(AsFd::as_fd));
        input.serve_until_readable(&sources);
        if let Some(link) = &requests
            && is_readable(link)
        {
            let request = link.receive().map(|(request, _)| request);
            match request {
                Some(request) => reply(link, perform(request, &binder, tmp_files.as_mut())),
                None => requests = None,
            }
        }
        // A guard that is killed stays the parent for as long as a stuck filesystem holds one of its threads.
        while let Some(received) = signals.take() {
            is_orphan |= received.signal == Signal::TERM && received.sender == Some(guard);
        }
    };
    input.finish();
    if let Some(tmp_files) = tmp_files {
        tmp_files.clear();
    }
    Ok(status == Some(GUARD_FAILED) || is_orphan || process::getppid() != Some(guard))
}

/// Does what the guard has asked for, and gives the descriptor that goes with the reply, if any.
fn perform(
    request: KeeperRequest,
    binder: &ProgramBinder,
    tmp_files: Option<&mut TmpFiles>,
) -> Result<Option<OwnedFd>, Errno> {
    match request {
        KeeperRequest::Bind(file) => binder.bind(&file).map(|()| None),
        KeeperRequest::MountTmpFile(file) => {
            let path = file.strip_prefix("/tmp").map_err(|_| Errno::INVAL)?;
            tmp_files.ok_or(Errno::INVAL)?.mount(path).map(|()| None)
        }
        KeeperRequest::Socket { is_v6 } => new_socket(is_v6).map(Some),
    }
}

fn reply(link: &MessageSocket, result: Result<Option<OwnedFd>, Errno>) {
    match result {
        Ok(descriptor) => link.send(&Ok::<(), i32>(()), descriptor.as_ref().map(AsFd::as_fd).as_slice()),
        Err(errno) => link.send(&Err::<(), i32>(errno.raw_os_error()), &[]),
    }
}

/// Sends the network's sockets to the guard. Gives the variables that the command needs to find the guard, if any.
fn hand_over_network(
    network_setup: NamespaceSetup,
    link: &MessageSocket,
) -> Result<Vec<(&'static str, String)>, Problem> {
    let NamespaceSockets { sockets, fallback } = network_setup.finish().or_cannot("set up the guarded network")?;
    let proxies = if fallback.is_some() { proxy_environment() } else { Vec::new() };
    link.send(&SandboxReport::NetworkReady(fallback), &sockets.iter().map(AsFd::as_fd).collect::<Vec<_>>());
    Ok(proxies)
}

fn new_socket(is_v6: bool) -> Result<OwnedFd, Errno> {
    let family = if is_v6 { AddressFamily::INET6 } else { AddressFamily::INET };
    socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
}
