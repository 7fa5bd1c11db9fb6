//! The life of a `run`: serving its sandbox, and passing signals and stops between the two.

use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::Signal;

use super::front::Front;
use super::output::{Exit, say};
use super::setup;
use crate::access::{Boundary, Problem};
use crate::backing::Stat;
use crate::command::Programs;
use crate::control;
use crate::fuse::Server;
use crate::guard::{Door, Guard};
use crate::network::{Checkpoint, Wired};
use crate::policy::{Lane, Network};
use crate::present;
use crate::prompt::{AskCommand, Relay};
use crate::sandbox::{Errand, GUARD_FAILED, Leftovers, Plan, Report, Sandbox};
use crate::session::Session;
use crate::sys::features::Feature;
use crate::sys::link::leave_to_kernel;
use crate::sys::process::exit_now;
use crate::sys::signal::{self, Signals};
use crate::sys::wait::wait;
use crate::terminal::Terminal;

pub const CAUGHT: [Signal; 10] = [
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

/// Serves the sandbox until the command and all else in it have ended.
pub fn serve(
    guard: &Arc<Guard>,
    (sandbox, plan): (Sandbox, &Arc<Plan>),
    (signals, front): (&Signals, &mut Front),
    terminal: Option<Terminal>,
    attend: impl FnOnce() -> Result<Option<AskCommand>>,
) -> Exit {
    let server = Server::on_device(guard, sandbox.device()?).context("cannot start the filesystem")?;
    server.serve(|ended| {
        if let Err(error) = ended {
            say(format_args!("the filesystem has failed: {}", Problem::from(error)));
            exit_now(GUARD_FAILED);
        }
    })?;
    let _asking = attend()?;
    let checkpoint = (plan.network == Network::Guarded).then(|| guard_network(&guard.session, &sandbox)).transpose()?;
    let doors = sandbox.doors()?;
    control::serve_queries(guard.session.clone(), doors.query_socket.into())?;
    let (view, nodes) = (Stat::cached_of(&doors.view).context("cannot look at the view")?, guard.backing.nodes.clone());
    guard.session.agent.set_ids_inside(move |(device, inode)| (view.device, nodes.table.number(device, inode)));
    let last_view = doors.view.try_clone()?;
    guard.tend(doors.view.try_clone()?)?;
    setup::repeat_changes(guard, Door::View(doors.view))?;
    // Root could make a file that it was handed set-id, which it must not do through the guard.
    if guard.ids.0 != 0 && Feature::Handover.is_wanted() {
        guard.backing.handover.enable(sandbox.keeper().as_raw_pid());
    }
    bind_programs(&guard.session, &sandbox)?;
    let (plan, have_done, session) = (plan.clone(), sandbox.errands(), guard.session.clone());
    let carry_in = move |file: &Boundary| {
        if file.starts_with("/tmp") && plan.replaces(file) && have_done(Errand::Carry(file.clone())).is_err() {
            let fact = format!("cannot show {} inside, where /tmp is private", file.display());
            session.recorder.warn(Problem::new(fact, "copy it into the workspace"));
        }
    };
    let mut relay = terminal
        .zip(doors.terminal)
        .map(|(terminal, master)| Relay::new(guard.session.clone(), terminal, master, Arc::new(carry_in)))
        .transpose()?;
    sandbox.release();
    let ending = supervise(&sandbox, signals, front, &mut relay);
    if let Ok(drafts) = guard.conclude_drafts() {
        relay.iter_mut().for_each(|relay| relay.serve_until_readable(&[drafts.as_fd(), signals.as_fd()]));
        wait(&mut [PollFd::new(&drafts, PollFlags::IN), PollFd::new(signals, PollFlags::IN)], None);
    }
    guard.wind_down();
    drop(sandbox);
    checkpoint.into_iter().for_each(Checkpoint::finish);
    guard.dismiss_helpers();
    // Whoever lets go of the mount last has to free all that the kernel has cached of it, which takes long.
    leave_to_kernel(last_view);
    relay.iter_mut().for_each(Relay::release);
    let (status, killed) = ending?;
    if killed.count > 0 {
        say(format_args!("ended {}; --wait waits for such processes", name_all(&killed)));
    }
    Ok(status)
}

fn guard_network(session: &Arc<Session>, sandbox: &Sandbox) -> Result<Checkpoint> {
    let Wired { sockets, fallback } = sandbox.network()?;
    if let Some(cause) = fallback {
        let fact = "only programs that honour proxy variables can reach the network";
        session.recorder.warn(Problem::plain(fact).because(cause));
    }
    let have_done = sandbox.errands();
    let make_socket = Arc::new(move |is_v6| Ok(have_done(Errand::Socket { is_v6 })?.ok_or(Errno::MFILE)?));
    let keeper = sandbox.keeper().as_raw_pid().cast_unsigned();
    Checkpoint::start(session.clone(), sockets, keeper, make_socket).context("cannot guard the network")
}

/// Takes the programs that rules name out of their lanes, now and whenever they change.
fn bind_programs(session: &Session, sandbox: &Sandbox) -> Result<(), Problem> {
    let (have_done, lanes) = (sandbox.errands(), session.rulebook.lanes.clone());
    let bind_all = Arc::new(move |programs: &Programs| {
        let in_lanes = programs.files().filter(|file| Lane::holding(&lanes, file).is_some());
        let failures = in_lanes.filter_map(|file| match have_done(Errand::Bind(file.clone())) {
            // The file has gone meanwhile, or the sandbox has.
            Ok(_) | Err(Errno::NOENT | Errno::PIPE) => None,
            Err(errno) => {
                Some(Problem::plain(format_args!("cannot guard the program {}", file.display())).because(errno))
            }
        });
        failures.collect::<Vec<_>>()
    });
    let (bind_later, recorder) = (bind_all.clone(), session.recorder.clone());
    session
        .rulebook
        .on_programs(move |programs| bind_later(programs).into_iter().for_each(|problem| recorder.warn(problem)));
    bind_all(&session.rulebook.programs()).pop().map_or(Ok(()), Err)
}

fn name_all(Leftovers { count, lines }: &Leftovers) -> String {
    let lines: Vec<String> = lines.iter().map(|line| format!("`{line}`")).collect();
    let some = if *count > lines.len() as u64 { "such as " } else { "" };
    format!(
        "{} that the command left running: {some}{}",
        present::count(*count, "process", "processes"),
        lines.join(", ")
    )
}

/// Gives the command's status, and the processes that end with it.
fn supervise(
    sandbox: &Sandbox,
    signals: &Signals,
    front: &mut Front,
    relay: &mut Option<Relay>,
) -> Result<(i32, Leftovers)> {
    loop {
        let mut sources = [PollFd::new(sandbox, PollFlags::IN), PollFd::new(signals, PollFlags::IN)];
        relay.iter_mut().for_each(|relay| relay.serve_until_readable(&[sandbox.as_fd(), signals.as_fd()]));
        wait(&mut sources, None);
        while let Some(received) = signals.take() {
            match (received.signal, relay.as_mut()) {
                _ if front.is_echo(&received) => {}
                (Signal::WINCH, Some(relay)) => relay.resize(),
                (Signal::CONT, _) => sandbox.signal(Signal::CONT, true),
                (signal, _) => sandbox.signal(signal, received.from_terminal || signal == Signal::TSTP),
            }
        }
        if sources[0].revents().is_empty() {
            continue;
        }
        match sandbox.report() {
            Some(Report::Exited(status, killed)) => return Ok((status, killed)),
            Some(Report::Waiting(running)) => {
                relay.iter_mut().for_each(Relay::release);
                say(format_args!("waiting for {}", name_all(&running)));
                relay.iter_mut().for_each(Relay::resume);
            }
            Some(Report::Stopped(by)) if relay.is_some() || by != libc::SIGSTOP => {
                relay.iter_mut().for_each(Relay::release);
                signal::suspend(relay.is_some());
                relay.iter_mut().for_each(Relay::resume);
                sandbox.signal(Signal::CONT, true);
            }
            // With no terminal, whoever stopped the command from inside will continue it from there.
            Some(Report::Stopped(_) | Report::Ready | Report::Wired(_)) => {}
            Some(Report::Failed(cause)) => return Err(anyhow!(cause)),
            None => bail!(Problem::new(
                "the sandbox was killed",
                "if not by you, look for the out-of-memory killer in `dmesg`"
            )),
        }
    }
}
