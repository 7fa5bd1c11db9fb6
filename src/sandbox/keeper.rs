//! The keeper: makes the namespaces and the mounts, waits for init, and cleans up after the guard.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::termios::{OptionalActions, tcsetattr};

use super::error::{GUARD_FAILED, Step};
use super::launch::Launch;
use super::messages::{Errand, Report};
use super::mounts::Root;
use super::namespaces::Entered;
use super::stdin::Input;
use super::{init, namespaces};
use crate::access::Problem;
use crate::network::{Wired, Wiring, proxy_environment};
use crate::sys::link::Link;
use crate::sys::process::{exit_now, fork, keep_only};
use crate::sys::signal::{self, Signals};
use crate::sys::wait::is_readable;

/// Leaves the alternate screen, shows the cursor, and ends mouse reports and bracketed paste.
const TERMINAL_RESET: &[u8] =
    b"\x1b7\x1b[r\x1b[?1049l\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\x1b[0m";

pub fn run(launch: &Launch, link: Link, orders: Link, guard: Pid) -> ! {
    let mut needed = vec![link.as_fd(), orders.as_fd()];
    needed.extend(launch.terminal.as_ref().map(|terminal| terminal.real));
    let alone = keep_only(&needed).step("let go of the guard's files");
    let sockets = launch
        .control_socket
        .parent()
        .and_then(|directory| fs::open(directory, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok());
    let orphaned = alone.and_then(|()| keep(launch, &link, orders, guard)).unwrap_or_else(|error| {
        link.send(&Report::Failed(error), &[]);
        false
    });
    if let Some((directory, name)) = sockets.zip(launch.control_socket.file_name()) {
        let _ = fs::unlinkat(directory, name, AtFlags::empty());
    }
    if let Some(terminal) = launch.terminal.as_ref().filter(|_| orphaned) {
        let _ = tcsetattr(terminal.real, OptionalActions::Now, &terminal.modes);
        let _ = rustix::io::write(terminal.real, TERMINAL_RESET);
    }
    exit_now(0)
}

/// Says whether the guard died first. The files that are to be mounted come through `orders`.
fn keep(launch: &Launch, link: &Link, orders: Link, guard: Pid) -> Result<bool, Problem> {
    // Out of the guard's process group, so that what kills the whole job leaves someone to clean up.
    process::setpgid(None, None).step("leave the process group")?;
    signal::block(&[Signal::TTOU]);
    signal::restore_default(Signal::CHILD);
    let signals = Signals::catch(&[Signal::CHILD, Signal::TERM]).step("catch signals")?;
    let Entered { device, view, wiring } = namespaces::enter(launch.plan.network)?;
    link.send(&Report::Ready, &[device.as_fd()]);
    drop(device);
    process::set_parent_process_death_signal(Some(Signal::TERM)).step("watch the guard")?;
    let mut input = Input::protect()?;
    let (root, query, binder, mut carrier) = Root::build(launch.plan, view)?;
    let proxies = wiring.map(|wiring| hand_over_network(wiring, link)).transpose()?.unwrap_or_default();
    // A working directory in the old root would keep a copy of each of the host's mounts alive.
    process::chdir("/").step("leave the working directory")?;
    // Mounted before this fork, the view gets requests with the thread ids that the guard sees.
    let Some(init) = fork().step("start a process")? else { init::run(launch, link, root, query, &proxies) };
    drop((root, query));
    let (mut is_orphan, mut orders) = (false, Some(orders));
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
        sources.extend(orders.as_ref().map(AsFd::as_fd));
        input.serve_until_readable(&sources);
        if let Some(link) = orders.as_ref().filter(|&link| is_readable(link)) {
            let done = link.receive().map(|(errand, _)| match errand {
                Errand::Bind(file) => binder.bind(&file).map(|()| None),
                Errand::Carry(file) => match (&mut carrier, file.strip_prefix("/tmp")) {
                    (Some(carrier), Ok(path)) => carrier.carry(path).map(|()| None),
                    _ => Err(Errno::INVAL),
                },
                Errand::Socket { is_v6 } => new_socket(is_v6).map(Some),
            });
            match done {
                Some(Ok(made)) => link.send(&Ok::<(), i32>(()), made.as_ref().map(AsFd::as_fd).as_slice()),
                Some(Err(errno)) => link.send(&Err::<(), i32>(errno.raw_os_error()), &[]),
                None => orders = None,
            }
        }
        // A guard that is killed stays the parent for as long as a stuck filesystem holds one of its threads.
        while let Some(received) = signals.take() {
            is_orphan |= received.signal == Signal::TERM && received.sender == Some(guard);
        }
    };
    input.finish();
    if let Some(carrier) = carrier {
        carrier.clear();
    }
    Ok(status == Some(GUARD_FAILED) || is_orphan || process::getppid() != Some(guard))
}

/// Gives the variables that the command needs in order to find the guard, if any.
fn hand_over_network(wiring: Wiring, link: &Link) -> Result<Vec<(&'static str, String)>, Problem> {
    let Wired { sockets, fallback } = wiring.finish().step("set up the guarded network")?;
    let proxies = fallback.as_ref().map(|_| proxy_environment()).unwrap_or_default();
    link.send(&Report::Wired(fallback), &sockets.iter().map(AsFd::as_fd).collect::<Vec<_>>());
    Ok(proxies)
}

fn new_socket(is_v6: bool) -> Result<OwnedFd, Errno> {
    let family = if is_v6 { AddressFamily::INET6 } else { AddressFamily::INET };
    socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
}
