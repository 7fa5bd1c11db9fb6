//! Init, the first process inside: it gives up all privileges, starts the command, and then runs the [`Supervisor`].

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::process::Command;

use landlock::{Ruleset, RulesetAttr, Scope};
use rustix::process::{self, DumpableBehavior, Signal};
use rustix::pty::{self, OpenptFlags};
use rustix::stdio;
use rustix::termios::{self, OptionalActions};
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet};

use super::error::OrCannot;
use super::launch::{Launch, TerminalSpec};
use super::messages::{InitMessage, SandboxReport};
use super::mounts::NewRoot;
use super::supervisor::Supervisor;
use crate::access::Problem;
use crate::access::text::inert;
use crate::host::OnDisk;
use crate::network::PROXY_VARIABLES;
use crate::policy::Network;
use crate::policy::pattern::matches_name;
use crate::sys::features::Feature;
use crate::sys::message_socket::MessageSocket;
use crate::sys::process::{close_extra_on_exec, exit_now, fork, release_descriptors_except};
use crate::sys::signal::{self, Signals};

/// Runs init. `proxies` are variables that the command gets in place of the user's.
pub fn run(launch: &Launch, link: &MessageSocket, root: NewRoot, query: UnixListener, proxies: &[(&str, String)]) -> ! {
    let terminal = or_exit(link, prepare(launch, link, root, query));
    let mut needed = vec![link.as_fd()];
    needed.extend(terminal.as_ref().map(AsFd::as_fd));
    or_exit(link, release_descriptors_except(&needed).or_cannot("let go of the keeper's files"));
    let signals = or_exit(link, Signals::catch(&[Signal::CHILD]).or_cannot("catch signals"));
    if !matches!(link.receive(), Some((InitMessage::Start, _))) {
        exit_now(0);
    }
    let terminal = terminal.as_ref();
    let status = match or_exit(link, fork().or_cannot("start the command")) {
        Some(command) => Supervisor { command, link, signals, terminal }.supervise(launch.waits_for_all),
        None => exec(launch, terminal, proxies),
    };
    exit_now(status)
}

/// Gives the value, or reports the failure to the guard and exits.
fn or_exit<T>(link: &MessageSocket, result: Result<T, Problem>) -> T {
    match result {
        Ok(value) => value,
        Err(problem) => {
            link.send(&SandboxReport::Failed(problem), &[]);
            exit_now(0)
        }
    }
}

/// Enters the sandbox for good and reports that it is ready. Gives the inner side of its terminal, if it has one.
fn prepare(
    launch: &Launch,
    link: &MessageSocket,
    root: NewRoot,
    query: UnixListener,
) -> Result<Option<OwnedFd>, Problem> {
    process::set_parent_process_death_signal(Some(Signal::KILL)).or_cannot("watch the keeper")?;
    let view = root.bare_view()?;
    root.enter()?;
    // In a session of its own, nothing inside can reach the user's terminal or signal the user's job.
    process::setsid().or_cannot("start a session")?;
    let terminal = launch.terminal.as_ref().map(replace_terminal).transpose().or_cannot("make a pseudo-terminal")?;
    let mut descriptors = vec![query.as_fd(), view.as_fd()];
    if let Some(terminal) = &terminal {
        descriptors.push(terminal.master.as_fd());
    }
    process::chdir(&*launch.plan.cwd)
        .or_cannot(format_args!("enter {} inside the sandbox", launch.plan.cwd.display()))?;
    drop_privileges(launch.plan.network).or_cannot("give up privileges")?;
    link.send(&SandboxReport::Ready, &descriptors);
    Ok(terminal.map(|terminal| terminal.inside))
}

/// The two sides of a pseudo-terminal.
struct Pty {
    master: OwnedFd,
    inside: OwnedFd,
}

/// Makes a pseudo-terminal the controlling one, and puts it on each standard stream that is a terminal.
fn replace_terminal(spec: &TerminalSpec) -> rustix::io::Result<Pty> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags)?;
    pty::unlockpt(&master)?;
    let inside = pty::ioctl_tiocgptpeer(&master, flags)?;
    termios::tcsetattr(&inside, OptionalActions::Now, &spec.modes)?;
    termios::tcsetwinsize(&inside, spec.size)?;
    process::ioctl_tiocsctty(&inside)?;
    if termios::isatty(stdio::stdin()) {
        stdio::dup2_stdin(&inside)?;
    }
    if termios::isatty(stdio::stdout()) {
        stdio::dup2_stdout(&inside)?;
    }
    if termios::isatty(stdio::stderr()) {
        stdio::dup2_stderr(&inside)?;
    }
    Ok(Pty { master, inside })
}

/// Leaves no capability to this process or any descendant, even one with user id 0.
fn drop_privileges(network: Network) -> std::io::Result<()> {
    thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED)?;
    for number in 0..64 {
        let removed = thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << number));
        // The kernel refuses the first number past its last capability.
        if removed.is_err() {
            break;
        }
    }
    thread::set_no_new_privs(true)?;
    crate::sys::thread::drop_capabilities(CapabilitySet::empty())?;
    // This process is a copy of the guard: its memory and descriptors must stay out of reach.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // A network namespace has abstract sockets of its own, and a Landlock domain would only hinder nested ones.
    if network == Network::Open {
        enter_landlock_domain(Scope::AbstractUnixSocket)?;
    }
    Ok(close_extra_on_exec()?)
}

/// Enters a Landlock domain with one scope. It has no filesystem rules, since those would break nested sandboxes.
/// No domain lets its processes trace those outside it. Before Linux 6.12 this does nothing.
pub fn enter_landlock_domain(scope: Scope) -> std::io::Result<()> {
    if Feature::Landlock.is_wanted() {
        Ruleset::default()
            .scope(scope)
            .and_then(Ruleset::create)
            .and_then(|rules| rules.restrict_self())
            .map_err(std::io::Error::other)?;
    }
    Ok(())
}

/// Replaces this process by the command, or gives the status to exit with.
fn exec(launch: &Launch, terminal: Option<&OwnedFd>, proxies: &[(&str, String)]) -> i32 {
    // A group of its own, with init as its parent in the same session, can be stopped by Ctrl-Z.
    let _ = process::setpgid(None, None);
    if let Some(terminal) = terminal {
        let _ = termios::tcsetpgrp(terminal, process::getpid());
    }
    let mut command = Command::new(&launch.command[0]);
    let is_unset = |name: &std::ffi::OsString| launch.unset_env.iter().any(|pattern| matches_name(pattern, name));
    for name in std::env::vars_os().map(|(name, _)| name).filter(is_unset) {
        command.env_remove(name);
    }
    if launch.plan.network == Network::Guarded {
        for name in PROXY_VARIABLES {
            command.env_remove(name).env_remove(name.to_lowercase());
        }
        command.envs(proxies.iter().cloned());
    }
    command.args(&launch.command[1..]).envs(launch.environment.iter().cloned()).env("PATHWARD_SESSION", launch.session);
    // Programs expect their temporary directory to exist, and the host's may be out of sight.
    if let Some(path) = std::env::var_os("TMPDIR")
        && let Ok(directory) = launch.plan.cwd.resolve(path)
        && launch.plan.replaces(&directory)
    {
        let _ = std::fs::create_dir_all(directory);
    }
    exec_as_a_shell_would(&mut command)
}

/// Replaces this process, or says why not and gives the status that a shell would.
pub fn exec_as_a_shell_would(command: &mut Command) -> i32 {
    let error = signal::unblock_in(command).exec();
    let name = inert(command.get_program());
    let is_missing = error.kind() == std::io::ErrorKind::NotFound;
    let is_runnable = |found: std::fs::Metadata| found.is_file() && found.permissions().mode() & 0o111 != 0;
    let is_not_runnable = std::fs::metadata(command.get_program()).is_ok_and(|found| !is_runnable(found));
    let advice = if name.starts_with('-') {
        "pathward's own options go before `--`"
    } else if command.get_args().any(|word| word == "--") {
        "an option takes one value, so repeat it for more, and quote patterns"
    } else if is_missing && name.contains(' ') {
        "for a line of shell, use `sh -c`"
    } else if is_missing {
        "check the name, and PATH"
    } else if is_not_runnable {
        "it is not an executable file, which `chmod +x` may mend"
    } else {
        "`pathward check exec` says whether the policy allows it"
    };
    eprintln!("pathward: cannot run {name}: {}; {advice}", Problem::from(error).fact());
    if is_missing { 127 } else { 126 }
}
