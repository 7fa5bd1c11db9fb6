//! `pathward mount`

use std::io::{IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::Signal;
use rustix::stdio;

use super::options::{self, RuleArgs, SessionArgs};
use super::output::{Exit, say};
use super::setup::{self, Setup};
use super::{approve, live, unmount};
use crate::access::{Boundary, Problem, Process};
use crate::control;
use crate::fuse::Server;
use crate::guard::{Door, Entrance, Guard};
use crate::host::places::Places;
use crate::host::{OnDisk, disk, is_mounted};
use crate::journal::SessionInfo;
use crate::policy::{Network, Sources};
use crate::prompt::AskCommand;
use crate::sandbox::diagnosis;
use crate::session::Edits;
use crate::sys::process::{close_extra_on_exec, exit_now, fork, keep_only};
use crate::sys::signal::Signals;
use crate::terminal::Terminal;

static UNMOUNTED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub struct Args {
    /// The directory to guard
    workspace: PathBuf,
    /// Where to show it [default: in place]
    mountpoint: Option<PathBuf>,
    /// Stay in the foreground, and ask on this terminal
    #[arg(long)]
    foreground: bool,
    /// Let other users in; under root, each acts with their own ids
    #[arg(long)]
    allow_other: bool,
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    session: SessionArgs,
}

pub fn run(args: Args) -> Exit {
    live::require_outside("mount")?;
    let places = Places::from_environment()?;
    let mountpoint = places.resolve(args.mountpoint.as_ref().unwrap_or(&args.workspace))?;
    ensure!(
        !is_mounted(&mountpoint)?,
        Problem::new(
            format!("{} is mounted already", mountpoint.display()),
            format!("end that with `pathward unmount {}`", mountpoint.display())
        )
    );
    let workspace = places.workspace(Some(&args.workspace))?;
    ensure!(
        mountpoint.is_directory(),
        Problem::new(format!("the mount point {} is not a directory", mountpoint.display()), "make it first")
    );
    ensure!(
        mountpoint == workspace || !mountpoint.overlaps(&workspace),
        Problem::new(
            "the mount point and the workspace lie one inside the other",
            "choose another, or none to mount in place"
        )
    );
    if mountpoint == workspace && places.cwd.starts_with(&workspace) {
        say("a process that is in the workspace already stays unguarded; in this shell, run `cd \"$PWD\"`");
    }
    let options = args.session.add_to(args.rules.options(&places), &places);
    let sources = Sources::gather(places, workspace, options)?;
    close_extra_on_exec()?;
    if args.foreground {
        let (guard, signals, _asking) = start(&args, &sources, &mountpoint)?;
        return serve(&guard, &signals, &mountpoint, !args.session.no_ask && Terminal::is_interactive());
    }

    let (mut outcome, mut report) = std::io::pipe()?;
    if fork()?.is_none() {
        keep_only(&[report.as_fd()]).context("cannot let go of inherited files")?;
        let _ = rustix::process::setsid();
        let started = start(&args, &sources, &mountpoint).map_err(|error| say(Problem::from(error)));
        if let Ok(null) = std::fs::File::options().read(true).write(true).open("/dev/null") {
            let _ = stdio::dup2_stdin(&null).and(stdio::dup2_stdout(&null)).and(stdio::dup2_stderr(&null));
        }
        let _ = report.write_all(&[u8::from(started.is_err())]);
        let served =
            started.ok().and_then(|(guard, signals, _asking)| serve(&guard, &signals, &mountpoint, false).ok());
        exit_now(served.unwrap_or(1));
    }
    drop(report);
    let mut status = [1];
    outcome.read_exact(&mut status).map_err(|cause| {
        Problem::new("the guard ended before the mount was ready", "try --foreground, to see why").because(cause)
    })?;
    if status == [0] && args.session.relies_on_approve() && std::io::stderr().is_terminal() {
        say("mounted; what would ask is refused, unless `pathward approve` runs in another terminal");
    }
    Ok(status[0].into())
}

fn start(args: &Args, sources: &Sources, mountpoint: &Boundary) -> Result<(Arc<Guard>, Signals, Option<AskCommand>)> {
    crate::sys::panic::exit_on_panic(1);
    let signals = Signals::catch(&approve::ENDING)?;
    let edits = Edits::of(sources);
    let policy = Arc::new(options::load(sources)?);
    if !policy.calls.is_empty() {
        say("a mount sees no tool calls, and only the programs in the workspace; `pathward run` enforces all rules");
    }
    if policy.settings.sandbox.network == Network::Guarded {
        say("a mount does not guard the network; `pathward run` does");
    }
    let command = Process::command_line(["pathward".as_ref(), "mount".as_ref(), mountpoint.as_os_str()]);
    let entrance = Entrance::Mount {
        mountpoint: mountpoint.clone(),
        impersonate: args.allow_other && rustix::process::geteuid().is_root(),
    };
    let info = SessionInfo::begin(sources.workspace.clone(), command);
    let served = setup::open_directory(&sources.workspace)?;
    let guard = Setup { policy, info, entrance, lanes: Vec::new(), mountpoints: Vec::new() }.build(&args.session)?;
    std::env::set_current_dir("/")?;
    disk::avoid(mountpoint.clone(), served);
    let server = Server::mounted(&guard, mountpoint, args.allow_other).or_else(|error| {
        guard.session.finish(Some(1));
        diagnosis::check_device()?;
        bail!(diagnosis::explain_mount(mountpoint, &error.to_string(), args.allow_other))
    })?;
    let door = Door::at(mountpoint).context("cannot look at the new mount")?;
    let asking = setup::attend(&guard, &args.session, edits, None)?;
    server.serve(|_| {
        UNMOUNTED.store(true, Ordering::SeqCst);
        let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::TERM);
    })?;
    setup::repeat_changes(&guard, door)?;
    Ok((guard, signals, asking))
}

/// Waits for a signal, which the end of the mount sends too, and cleans up.
fn serve(guard: &Guard, signals: &Signals, mountpoint: &Boundary, asks_here: bool) -> Exit {
    let session = &guard.session;
    let socket = control::socket_of(&session.places, &session.recorder.journal.info().id);
    match asks_here {
        true => crate::prompt::approve(&session.places, Some(socket.clone()), signals.as_fd())?,
        false => drop(rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(signals, PollFlags::IN)], None))),
    }
    session.finish(None);
    guard.dismiss_helpers();
    // After an unmount, the mount point may be another guard's by now.
    let detached = if UNMOUNTED.load(Ordering::SeqCst) { Ok(()) } else { unmount::detach(mountpoint, true) };
    let _ = std::fs::remove_file(disk::reach(&socket));
    detached.map(|()| 0)
}
