//! Starting a session, and reaching those that run.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustix::fs::{Mode, OFlags};

use super::options::SessionArgs;
use super::say;
use crate::access::{Boundary, remedy};
use crate::backing::{Backing, Served};
use crate::control::{self, Client, Command, Status};
use crate::guard::{Door, Entrance, Guard, Inside};
use crate::host::places::Places;
use crate::host::{OnDisk, disk};
use crate::journal::{Journal, SessionInfo};
use crate::policy::{Lane, Policy};
use crate::prompt::{AskCommand, attach_command, expect_approvers};
use crate::sandbox::QUERY_SOCKET;
use crate::session::{Edits, Session};

/// What `run` and `mount` each decide about their guard.
pub struct Setup {
    pub policy: Arc<Policy>,
    pub info: SessionInfo,
    pub entrance: Entrance,
    pub lanes: Vec<Lane>,
    /// The paths in the view on which something else is mounted.
    pub mountpoints: Vec<Boundary>,
}

pub fn open_directory(path: &Boundary) -> Result<std::os::fd::OwnedFd> {
    rustix::fs::open(&**path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
        .with_context(|| format!("cannot open {}", path.display()))
}

pub fn make_state_dir(directory: &Path) -> Result<()> {
    disk::make_private_dir(directory)
        .with_context(|| format!("cannot make {}; set XDG_STATE_HOME to a writable directory", directory.display()))
}

impl Setup {
    /// Opens the log and builds the guard. Nothing is served yet.
    pub fn build(self, args: &SessionArgs) -> Result<Arc<Guard>> {
        crate::sys::process::raise_descriptor_limit();
        let (sources, workspace) = (self.policy.sources(), self.policy.workspace());
        super::trace::start()?;
        let is_sandbox = matches!(self.entrance, Entrance::Sandbox);
        let top = if is_sandbox { Boundary::root() } else { workspace.clone() };
        let (directory, mountpoints) = (open_directory(&top)?, self.mountpoints);
        let served = Served { directory, top, workspace: workspace.clone(), mountpoints, hides_groups: is_sandbox };
        let backing = Backing::new(served).context("cannot look at the workspace")?;
        let log = sources
            .options
            .log
            .as_ref()
            .map(|log| sources.places.cwd.resolve(log))
            .transpose()
            .context("cannot find the place for --log")?;
        let policies = sources.options.files.iter().filter_map(|file| sources.places.cwd.resolve(file).ok()).collect();
        let info = SessionInfo { policies, bare: sources.options.bare, ..self.info };
        make_state_dir(&sources.places.logs())?;
        let journal = Journal::create(&sources.places.logs(), info, log.as_deref())?;
        Ok(Guard::new(Session::new(self.policy, journal, self.lanes, !args.no_ask)?, backing, self.entrance))
    }
}

/// Starts the threads that ask, listen and follow edits.
pub fn attend(guard: &Guard, args: &SessionArgs, edits: Edits, tmp: Option<&Path>) -> Result<Option<AskCommand>> {
    let session = &guard.session;
    let socket = control::socket_of(session.places(), &session.journal().info().id);
    let listener =
        control::bind(&socket).with_context(|| format!("cannot make the control socket {}", socket.display()))?;
    let mountpoint =
        if let Entrance::Mount { mountpoint, .. } = &guard.entrance { Some(mountpoint.clone()) } else { None };
    let (tmp, coherence) = (tmp.map(|tmp| Boundary::from_entries(tmp.into())), guard.backing.coherence.clone());
    control::serve_owner(session.clone(), listener, mountpoint, tmp, move || coherence.replayer.pause())?;
    expect_approvers(session);
    session.start_upkeep(edits)?;
    Ok(args.ask_command.clone().map(|command| attach_command(session, command)).transpose()?)
}

/// Starts passing the host's changes on to the file watchers inside.
pub fn repeat_changes(guard: &Guard, door: Door) -> Result<()> {
    Ok(guard.backing.coherence.replayer.start(Box::new(Inside { session: guard.session.clone(), door }))?)
}

/// The connection to the enclosing session, if this process is in a sandbox.
pub fn enclosing() -> Result<Option<Client>> {
    let socket = Path::new(QUERY_SOCKET);
    socket
        .exists()
        .then(|| Client::connect(socket))
        .transpose()
        .context("cannot reach the enclosing session; try again, with fewer at once")
}

/// Fails inside a sandbox, where the guard's files are out of reach by design.
pub fn require_outside(command: &str) -> Result<()> {
    if Path::new(QUERY_SOCKET).exists() {
        bail!("`{command}` is the user's, and does not work inside a guarded session; run it in another terminal");
    }
    Ok(())
}

/// The path in a workspace that `path` shows, if it lies on a mount of one. Else `path` itself.
pub fn behind_mount(places: &Places, path: Boundary) -> Boundary {
    let behind = |(_, status): (Client, Status)| {
        let rest = path.strip_prefix(status.mountpoint?).ok()?;
        Some(Boundary::from_entries(status.info.workspace.join(rest).components().collect()))
    };
    let is_on_mount = path.and_above().any(|above| super::unmount::is_mounted(&above).unwrap_or(false));
    is_on_mount.then(|| sessions(places).into_iter().find_map(behind)).flatten().unwrap_or(path)
}

/// The live sessions. The socket of one that has died is removed on the way.
pub fn sessions(places: &Places) -> Vec<(Client, Status)> {
    let reach = |socket: std::path::PathBuf| match Client::connect(&socket)
        .and_then(|mut client| Ok((client.call(&Command::Status)?, client)))
    {
        Ok((status, client)) => Some((client, status)),
        Err(error) => {
            match error.kind() {
                std::io::ErrorKind::ConnectionRefused => drop(std::fs::remove_file(socket)),
                std::io::ErrorKind::NotFound => {}
                _ => say(format_args!("{}: {}", socket.display(), remedy::with_cause(&error))),
            }
            None
        }
    };
    Client::sockets(places).into_iter().filter_map(reach).collect()
}
