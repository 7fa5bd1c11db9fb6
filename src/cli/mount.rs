//! `pathward mount`: guards one workspace at a mount point, with no sandbox.

use std::io::{IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::Signal;

use super::options::{self, RuleArgs, SessionArgs};
use super::output::{Exit, detach_standard_streams, say};
use super::setup::{self, Setup};
use super::{approve, live, unmount};
use crate::access::{Problem, Process, RealPath};
use crate::control;
use crate::fuse::Server;
use crate::guard::{Guard, MountMode, MountRoot};
use crate::host::places::Places;
use crate::host::{OnDisk, disk, is_mounted};
use crate::journal::SessionInfo;
use crate::policy::{Network, PolicySources};
use crate::prompt::AskCommand;
use crate::sandbox::diagnosis;
use crate::session::EditDetector;
use crate::sys::process::{close_extra_on_exec, exit_now, fork, release_descriptors_except};
use crate::sys::signal::Signals;
use crate::terminal::Terminal;

/// Set once the kernel has ended the mount.
static UNMOUNTED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub struct Args {
    /// The directory to guard
    workspace: PathBuf,
    /// Where to mount the guarded view [default: over the workspace itself]
    mountpoint: Option<PathBuf>,
    /// Stay in the foreground, and ask on this terminal
    #[arg(long)]
    foreground: bool,
    /// Let other users use the mount; if root mounts it, each user acts with their own ids
    #[arg(long)]
    allow_other: bool,
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    session: SessionArgs,
}

/// A guard whose mount is being served. The fields are dropped in this order.
struct RunningMount {
    _ask_command: Option<AskCommand>,
    signals: Signals,
    guard: Arc<Guard>,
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
    let sources = PolicySources::gather(places, workspace, options)?;
    close_extra_on_exec()?;
    if args.foreground {
        let mounted = start(&args, &sources, &mountpoint)?;
        let asks_here = !args.session.no_ask && Terminal::is_interactive();
        serve(mounted, &mountpoint, asks_here)
    } else {
        start_in_background(&args, &sources, &mountpoint)
    }
}

/// Forks the guard, and returns once it has reported whether the mount is ready.
fn start_in_background(args: &Args, sources: &PolicySources, mountpoint: &RealPath) -> Exit {
    let (mut status_reader, mut status_writer) = std::io::pipe()?;
    let is_child = fork()?.is_none();
    if is_child {
        release_descriptors_except(&[status_writer.as_fd()]).context("cannot let go of inherited files")?;
        let _ = rustix::process::setsid();
        let mounted = match start(args, sources, mountpoint) {
            Ok(mounted) => Some(mounted),
            Err(error) => {
                say(Problem::from(error));
                None
            }
        };
        detach_standard_streams();
        let _ = status_writer.write_all(&[u8::from(mounted.is_none())]);
        let Some(mounted) = mounted else { exit_now(1) };
        exit_now(serve(mounted, mountpoint, false).unwrap_or(1));
    }
    drop(status_writer);
    let mut status = [1];
    status_reader.read_exact(&mut status).map_err(|cause| {
        Problem::new("the guard ended before the mount was ready", "try --foreground, to see why").because(cause)
    })?;
    if status == [0] && args.session.relies_on_approve() && std::io::stderr().is_terminal() {
        say("mounted; what would ask is refused, unless `pathward approve` runs in another terminal");
    }
    Ok(status[0].into())
}

/// Builds the guard, mounts it and starts its threads.
fn start(args: &Args, sources: &PolicySources, mountpoint: &RealPath) -> Result<RunningMount> {
    crate::sys::panic::exit_on_panic(1);
    let signals = Signals::catch(&approve::ENDING_SIGNALS)?;
    let edits = EditDetector::of(sources);
    let policy = Arc::new(options::load(sources)?);
    if !policy.calls.is_empty() {
        say("a mount sees no tool calls, and only the programs in the workspace; `pathward run` enforces all rules");
    }
    if policy.settings.sandbox.network == Network::Guarded {
        say("a mount does not guard the network; `pathward run` does");
    }
    let command = Process::command_line(["pathward".as_ref(), "mount".as_ref(), mountpoint.as_os_str()]);
    let mount_mode = MountMode::Mount {
        mountpoint: mountpoint.clone(),
        impersonate: args.allow_other && rustix::process::geteuid().is_root(),
    };
    let info = SessionInfo::begin(sources.workspace.clone(), command);
    let served = setup::open_directory(&sources.workspace)?;
    let guard = Setup { policy, info, mount_mode, lanes: Vec::new(), mountpoints: Vec::new() }.build(&args.session)?;
    std::env::set_current_dir("/")?;
    disk::bypass_mount(mountpoint.clone(), served);
    let server = match Server::mounted(&guard, mountpoint, args.allow_other) {
        Ok(server) => server,
        Err(error) => {
            guard.session.finish(Some(1));
            diagnosis::check_device()?;
            bail!(diagnosis::explain_mount(mountpoint, &error.to_string(), args.allow_other));
        }
    };
    let mount_root = MountRoot::at(mountpoint).context("cannot look at the new mount")?;
    let ask_command = setup::start_services(&guard, &args.session, edits, None)?;
    server.serve(|_| {
        UNMOUNTED.store(true, Ordering::SeqCst);
        let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::TERM);
    })?;
    setup::start_replay(&guard, mount_root)?;
    Ok(RunningMount { _ask_command: ask_command, signals, guard })
}

/// Waits for a signal, which the end of the mount sends too, and cleans up.
/// If `asks_here`, the session's questions are asked on this terminal meanwhile, and quitting there ends the wait too.
fn serve(mounted: RunningMount, mountpoint: &RealPath, asks_here: bool) -> Exit {
    let RunningMount { guard, signals, .. } = &mounted;
    let session = &guard.session;
    let socket = control::socket_of(&session.places, &session.recorder.journal.info().id);
    if asks_here {
        crate::prompt::approve(&session.places, Some(socket.clone()), signals.as_fd())?;
    } else {
        let _ = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(signals, PollFlags::IN)], None));
    }
    session.finish(None);
    guard.stop_helpers();
    // After an unmount, the mount point may be another guard's by now.
    let detached = if UNMOUNTED.load(Ordering::SeqCst) { Ok(()) } else { unmount::detach(mountpoint, true) };
    let _ = std::fs::remove_file(disk::bypassing_mount(&socket));
    detached?;
    Ok(0)
}
