//! The life of a `run`: serving its sandbox, and passing signals and stops between the two.

use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::Signal;

use super::output::{Exit, say};
use super::parent::ParentProcess;
use super::setup;
use crate::access::{Problem, RealPath};
use crate::backing::Stat;
use crate::command::Programs;
use crate::control;
use crate::fuse::Server;
use crate::guard::{Guard, MountRoot};
use crate::network::{NamespaceSockets, NetworkGuard};
use crate::policy::{Lane, Network};
use crate::present;
use crate::prompt::{AskCommand, Relay, ShowInside};
use crate::sandbox::{GUARD_FAILED, KeeperRequest, Leftovers, MountPlan, Sandbox, SandboxReport};
use crate::session::Session;
use crate::sys::features::Feature;
use crate::sys::message_socket::close_after_exit;
use crate::sys::process::exit_now;
use crate::sys::signal::{self, Signals};
use crate::sys::wait::wait;
use crate::terminal::Terminal;

/// The signals that `run` catches in order to pass them on to the command.
pub const CAUGHT_SIGNALS: [Signal; 10] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::WINCH,
    Signal::TSTP,
    Signal::CONT,
];

/// How the command has ended.
struct CommandExit {
    status: i32,
    /// The processes that the command has left running, and that end with the sandbox.
    killed: Leftovers,
}

/// Serves the sandbox until the command and all else in it have ended, and gives the command's status.
/// `start_services` is called once the filesystem is being served.
pub fn serve(
    guard: &Arc<Guard>,
    sandbox: Sandbox,
    plan: &Arc<MountPlan>,
    signals: &Signals,
    parent: &mut ParentProcess,
    terminal: Option<Terminal>,
    start_services: impl FnOnce() -> Result<Option<AskCommand>>,
) -> Exit {
    let server = Server::on_device(guard, sandbox.receive_device()?).context("cannot start the filesystem")?;
    server.serve(|ended| {
        if let Err(error) = ended {
            say(format_args!("the filesystem has failed: {}", Problem::from(error)));
            exit_now(GUARD_FAILED);
        }
    })?;
    let _ask_command = start_services()?;
    let network_guard =
        if plan.network == Network::Guarded { Some(guard_network(&guard.session, &sandbox)?) } else { None };
    let descriptors = sandbox.receive_descriptors()?;
    control::serve_queries(guard.session.clone(), descriptors.query_socket.into())?;
    // Inside, a file has the view's device, and the inode number that the guard gives it.
    let view = Stat::cached_of(&descriptors.view).context("cannot look at the view")?;
    let nodes = guard.backing.nodes.clone();
    guard.session.agent.set_ids_inside(move |(device, inode)| (view.device, nodes.table.inode_number(device, inode)));
    let last_view = descriptors.view.try_clone()?;
    guard.start_sandbox_threads(descriptors.view.try_clone()?)?;
    setup::start_replay(guard, MountRoot::View(descriptors.view))?;
    // Root could make a file that it was handed set-id, which it must not do through the guard.
    let is_root = guard.ids.0 == 0;
    if !is_root && Feature::Handover.is_wanted() {
        guard.backing.handover.enable(sandbox.keeper().as_raw_pid());
    }
    bind_programs(&guard.session, &sandbox)?;
    let mut relay = match (terminal, descriptors.terminal) {
        (Some(terminal), Some(master)) => {
            let show_inside = show_tmp_file_inside(&guard.session, &sandbox, plan);
            Some(Relay::new(guard.session.clone(), terminal, master, show_inside)?)
        }
        _ => None,
    };

    sandbox.start_command();
    let exit = supervise(&sandbox, signals, parent, &mut relay);

    // A draft that is left may still need a question. A signal ends the wait for that.
    if let Ok(drafts_done) = guard.finish_drafts() {
        if let Some(relay) = &mut relay {
            relay.serve_until_readable(&[drafts_done.as_fd(), signals.as_fd()]);
        }
        wait(&mut [PollFd::new(&drafts_done, PollFlags::IN), PollFd::new(signals, PollFlags::IN)], None);
    }
    guard.begin_shutdown();
    drop(sandbox);
    if let Some(network_guard) = network_guard {
        network_guard.finish();
    }
    guard.stop_helpers();
    // Whoever lets go of the mount last has to free all that the kernel has cached of it, which takes long.
    close_after_exit(last_view);
    if let Some(relay) = &mut relay {
        relay.release();
    }
    let CommandExit { status, killed } = exit?;
    if killed.count > 0 {
        say(format_args!("ended {}; --wait waits for such processes", describe_leftovers(&killed)));
    }
    Ok(status)
}

/// Gives a function that shows a file of the host's `/tmp` in the sandbox's private one, and passes over other files.
fn show_tmp_file_inside(session: &Arc<Session>, sandbox: &Sandbox, plan: &Arc<MountPlan>) -> ShowInside {
    let plan = plan.clone();
    let ask_keeper = sandbox.keeper_client();
    let session = session.clone();
    Arc::new(move |file: &RealPath| {
        if !file.starts_with("/tmp") || !plan.replaces(file) {
            return;
        }
        if ask_keeper(KeeperRequest::MountTmpFile(file.clone())).is_err() {
            let fact = format!("cannot show {} inside, where /tmp is private", file.display());
            session.recorder.warn(Problem::new(fact, "copy it into the workspace"));
        }
    })
}

/// Starts the thread that judges and carries the sandbox's connections.
fn guard_network(session: &Arc<Session>, sandbox: &Sandbox) -> Result<NetworkGuard> {
    let NamespaceSockets { sockets, fallback } = sandbox.receive_network()?;
    if let Some(cause) = fallback {
        let fact = "only programs that honour proxy variables can reach the network";
        session.recorder.warn(Problem::plain(fact).because(cause));
    }
    let ask_keeper = sandbox.keeper_client();
    let make_socket = Arc::new(move |is_v6| Ok(ask_keeper(KeeperRequest::Socket { is_v6 })?.ok_or(Errno::MFILE)?));
    let keeper = sandbox.keeper().as_raw_pid().cast_unsigned();
    NetworkGuard::start(session.clone(), sockets, keeper, make_socket).context("cannot guard the network")
}

/// Shows the programs that rules name through the guarded view even where they lie in a lane, so that their starts
/// are judged. A failure now is an error. One after the programs have changed is only a warning.
fn bind_programs(session: &Session, sandbox: &Sandbox) -> Result<(), Problem> {
    let ask_keeper = sandbox.keeper_client();
    let lanes = session.rulebook.lanes.clone();
    let bind_all = Arc::new(move |programs: &Programs| {
        let mut failures = Vec::new();
        for file in programs.files().filter(|file| Lane::holding(&lanes, file).is_some()) {
            match ask_keeper(KeeperRequest::Bind(file.clone())) {
                Ok(_) => {}
                // The file has gone meanwhile, or the sandbox has.
                Err(Errno::NOENT | Errno::PIPE) => {}
                Err(errno) => {
                    let problem = Problem::plain(format_args!("cannot guard the program {}", file.display()));
                    failures.push(problem.because(errno));
                }
            }
        }
        failures
    });
    let bind_later = bind_all.clone();
    let recorder = session.recorder.clone();
    session.rulebook.on_programs(move |programs| {
        for failure in bind_later(programs) {
            recorder.warn(failure);
        }
    });
    match bind_all(&session.rulebook.programs()).pop() {
        Some(failure) => Err(failure),
        None => Ok(()),
    }
}

fn describe_leftovers(Leftovers { count, lines }: &Leftovers) -> String {
    let lines: Vec<String> = lines.iter().map(|line| format!("`{line}`")).collect();
    let such_as = if *count > lines.len() as u64 { "such as " } else { "" };
    let processes = present::count(*count, "process", "processes");
    format!("{processes} that the command left running: {such_as}{}", lines.join(", "))
}

/// Relays the terminal, passes signals on and follows the sandbox's reports, until the command has ended.
fn supervise(
    sandbox: &Sandbox,
    signals: &Signals,
    parent: &mut ParentProcess,
    relay: &mut Option<Relay>,
) -> Result<CommandExit> {
    loop {
        if let Some(relay) = relay {
            relay.serve_until_readable(&[sandbox.as_fd(), signals.as_fd()]);
        }
        let mut sources = [PollFd::new(sandbox, PollFlags::IN), PollFd::new(signals, PollFlags::IN)];
        wait(&mut sources, None);
        pass_on_signals(sandbox, signals, parent, relay);
        let has_report = !sources[0].revents().is_empty();
        if !has_report {
            continue;
        }
        let has_terminal = relay.is_some();
        match sandbox.receive_report() {
            Some(SandboxReport::Exited(status, killed)) => return Ok(CommandExit { status, killed }),
            Some(SandboxReport::Waiting(running)) => {
                with_terminal_released(relay, || say(format_args!("waiting for {}", describe_leftovers(&running))));
            }
            // With no terminal, whoever stopped the command from inside will continue it from there.
            Some(SandboxReport::Stopped(libc::SIGSTOP)) if !has_terminal => {}
            Some(SandboxReport::Stopped(_)) => {
                with_terminal_released(relay, || signal::suspend(has_terminal));
                sandbox.signal(Signal::CONT, true);
            }
            Some(SandboxReport::Ready | SandboxReport::NetworkReady(_)) => {}
            Some(SandboxReport::Failed(cause)) => return Err(anyhow!(cause)),
            None => bail!(Problem::new(
                "the sandbox was killed",
                "if not by you, look for the out-of-memory killer in `dmesg`"
            )),
        }
    }
}

/// Passes each signal that has arrived on to the command.
fn pass_on_signals(sandbox: &Sandbox, signals: &Signals, parent: &mut ParentProcess, relay: &mut Option<Relay>) {
    while let Some(received) = signals.take() {
        if parent.is_duplicate(&received) {
            continue;
        }
        if received.signal == Signal::WINCH
            && let Some(relay) = relay
        {
            relay.resize();
        } else {
            let to_group = received.from_terminal || matches!(received.signal, Signal::TSTP | Signal::CONT);
            sandbox.signal(received.signal, to_group);
        }
    }
}

/// Gives the terminal back for the time of `action`.
fn with_terminal_released(relay: &mut Option<Relay>, action: impl FnOnce()) {
    if let Some(relay) = relay {
        relay.release();
    }
    action();
    if let Some(relay) = relay {
        relay.resume();
    }
}
