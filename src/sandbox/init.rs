//! The first process inside: gives up all powers, starts the command, and leaves the rest to `family.rs`.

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

use super::error::Step;
use super::family::Family;
use super::launch::{Launch, TerminalSpec};
use super::messages::{Order, Report};
use super::mounts::Root;
use crate::access::Problem;
use crate::access::text::inert;
use crate::host::OnDisk;
use crate::network::PROXY_VARIABLES;
use crate::policy::Network;
use crate::policy::pattern::matches_name;
use crate::sys::features::Feature;
use crate::sys::link::Link;
use crate::sys::process::{close_extra_on_exec, exit_now, fork, keep_only};
use crate::sys::signal::{self, Signals};

/// `proxies` are variables that the command gets in place of the user's.
pub fn run(launch: &Launch, link: &Link, root: Root, query: UnixListener, proxies: &[(&str, String)]) -> ! {
    let fail = |error: Problem| -> ! {
        link.send(&Report::Failed(error), &[]);
        exit_now(0)
    };
    let terminal = prepare(launch, link, root, query).unwrap_or_else(|error| fail(error));
    let mut needed = vec![link.as_fd()];
    needed.extend(terminal.as_ref().map(AsFd::as_fd));
    keep_only(&needed).step("let go of the keeper's files").unwrap_or_else(|error| fail(error));
    let signals = Signals::catch(&[Signal::CHILD]).step("catch signals").unwrap_or_else(|error| fail(error));
    if !matches!(link.receive(), Some((Order::Start, _))) {
        exit_now(0);
    }
    exit_now(match fork().step("start the command").unwrap_or_else(|error| fail(error)) {
        Some(command) => Family { command, link, signals, terminal: terminal.as_ref() }.supervise(launch.waits_for_all),
        None => exec(launch, terminal.as_ref(), proxies),
    })
}

/// Enters the sandbox for good, and gives its terminal.
fn prepare(launch: &Launch, link: &Link, root: Root, query: UnixListener) -> Result<Option<OwnedFd>, Problem> {
    process::set_parent_process_death_signal(Some(Signal::KILL)).step("watch the keeper")?;
    let view = root.bare_view()?;
    root.enter()?;
    // In a session of its own, nothing inside can reach the user's terminal or signal the user's job.
    process::setsid().step("start a session")?;
    let terminal = launch.terminal.as_ref().map(replace_terminal).transpose().step("make a pseudo-terminal")?;
    let doors: Vec<_> =
        [query.as_fd(), view.as_fd()].into_iter().chain(terminal.as_ref().map(|(master, _)| master.as_fd())).collect();
    process::chdir(&*launch.plan.cwd).step(format_args!("enter {} inside the sandbox", launch.plan.cwd.display()))?;
    disarm(launch.plan.network).step("give up privileges")?;
    link.send(&Report::Ready, &doors);
    Ok(terminal.map(|(_, inside)| inside))
}

fn replace_terminal(spec: &TerminalSpec) -> rustix::io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags)?;
    pty::unlockpt(&master)?;
    let inside = pty::ioctl_tiocgptpeer(&master, flags)?;
    termios::tcsetattr(&inside, OptionalActions::Now, &spec.modes)?;
    termios::tcsetwinsize(&inside, spec.size)?;
    process::ioctl_tiocsctty(&inside)?;
    type Replace = fn(&OwnedFd) -> rustix::io::Result<()>;
    let streams: [(_, Replace); 3] = [
        (stdio::stdin(), |fd| stdio::dup2_stdin(fd)),
        (stdio::stdout(), |fd| stdio::dup2_stdout(fd)),
        (stdio::stderr(), |fd| stdio::dup2_stderr(fd)),
    ];
    streams.into_iter().filter(|(stream, _)| termios::isatty(stream)).try_for_each(|(_, replace)| replace(&inside))?;
    Ok((master, inside))
}

/// Leaves no capability to this process or any descendant, even one with user id 0.
fn disarm(network: Network) -> std::io::Result<()> {
    thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED)?;
    // The kernel refuses the first number past its last capability.
    (0..64)
        .take_while(|number| {
            thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << number)).is_ok()
        })
        .for_each(drop);
    thread::set_no_new_privs(true)?;
    crate::sys::thread::shed_capabilities(CapabilitySet::empty())?;
    // This process is a copy of the guard: its memory and descriptors must stay out of reach.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // A network namespace has abstract sockets of its own, and a domain would only hinder nested ones.
    if network == Network::Open {
        confine(Scope::AbstractUnixSocket)?;
    }
    Ok(close_extra_on_exec()?)
}

/// Enters a Landlock domain with one scope and no filesystem rules, which would break nested
/// sandboxes. Does nothing before Linux 6.12. No domain lets its processes trace those outside it.
pub fn confine(scope: Scope) -> std::io::Result<()> {
    if Feature::Landlock.is_wanted() {
        Ruleset::default()
            .scope(scope)
            .and_then(Ruleset::create)
            .and_then(|rules| rules.restrict_self())
            .map_err(std::io::Error::other)?;
    }
    Ok(())
}

fn exec(launch: &Launch, terminal: Option<&OwnedFd>, proxies: &[(&str, String)]) -> i32 {
    // A group of its own, with init as its parent in the same session, can be stopped by Ctrl-Z.
    let _ = process::setpgid(None, None);
    terminal.inspect(|terminal| termios::tcsetpgrp(terminal, process::getpid()).unwrap_or_default());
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
    if let Some(directory) = std::env::var_os("TMPDIR")
        .and_then(|path| launch.plan.cwd.resolve(path).ok())
        .filter(|path| launch.plan.replaces(path))
    {
        let _ = std::fs::create_dir_all(directory);
    }
    exec_as_a_shell_would(&mut command)
}

/// Replaces this process, or says why not and gives the status that a shell would.
pub fn exec_as_a_shell_would(command: &mut Command) -> i32 {
    let error = signal::unblock_in(command).exec();
    let (name, missing) = (inert(command.get_program()), error.kind() == std::io::ErrorKind::NotFound);
    let is_runnable = |found: std::fs::Metadata| found.is_file() && found.permissions().mode() & 0o111 != 0;
    let advice = match std::fs::metadata(command.get_program()).map(is_runnable) {
        _ if name.starts_with('-') => "pathward's own options go before `--`",
        _ if command.get_args().any(|word| word == "--") => {
            "an option takes one value, so repeat it for more, and quote patterns"
        }
        _ if missing && name.contains(' ') => "for a line of shell, use `sh -c`",
        _ if missing => "check the name, and PATH",
        Ok(false) => "it is not an executable file, which `chmod +x` may mend",
        _ => "`pathward check exec` says whether the policy allows it",
    };
    eprintln!("pathward: cannot run {name}: {}; {advice}", Problem::from(error).fact());
    if missing { 127 } else { 126 }
}
