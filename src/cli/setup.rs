//! Starting a session, for `run` and `mount` alike.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};

use super::options::SessionArgs;
use crate::access::{Problem, RealPath};
use crate::backing::{Backing, BackingConfig};
use crate::control;
use crate::guard::{Guard, MountMode, MountRoot, WatchersInside};
use crate::host::{Agent, OnDisk, disk};
use crate::journal::{SessionInfo, SessionLog};
use crate::policy::{Lane, Policy, agent_criteria};
use crate::prompt::{AskCommand, attach_command, expect_approvers};
use crate::session::{EditDetector, Session, Upkeep};

/// What `run` and `mount` each decide about their guard.
pub struct Setup {
    pub policy: Arc<Policy>,
    pub info: SessionInfo,
    pub mount_mode: MountMode,
    pub lanes: Vec<Lane>,
    /// The paths in the view on which something else is mounted.
    pub mountpoints: Vec<RealPath>,
}

/// Opens a directory with `O_PATH`.
pub fn open_directory(path: &RealPath) -> Result<std::os::fd::OwnedFd> {
    rustix::fs::open(&**path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
        .with_context(|| format!("cannot open {}", path.display()))
}

/// Makes one of pathward's own directories, for the user alone.
pub fn make_state_dir(directory: &Path) -> Result<(), Problem> {
    disk::make_private_dir(directory).map_err(|cause| {
        Problem::new(format!("cannot make {}", directory.display()), "set XDG_STATE_HOME to a writable directory")
            .because(cause)
    })
}

impl Setup {
    /// Opens the log and builds the guard. Nothing is served yet.
    pub fn build(self, args: &SessionArgs) -> Result<Arc<Guard>> {
        crate::sys::process::raise_descriptor_limit();
        let sources = self.policy.sources();
        let workspace = self.policy.workspace();
        super::trace::start()?;
        let is_sandbox = matches!(self.mount_mode, MountMode::Sandbox);
        let top = if is_sandbox { RealPath::root() } else { workspace.clone() };
        let directory = open_directory(&top)?;
        let mountpoints = self.mountpoints;
        let config =
            BackingConfig { directory, top, workspace: workspace.clone(), mountpoints, hides_groups: is_sandbox };
        let backing = Backing::new(config).context("cannot look at the workspace")?;
        let log = match &sources.options.log {
            Some(log) => Some(sources.places.cwd.resolve(log).context("cannot find the place for --log")?),
            None => None,
        };
        let policies = sources.options.files.iter().filter_map(|file| sources.places.cwd.resolve(file).ok()).collect();
        let info = SessionInfo { policies, bare: sources.options.bare, history: Some(!args.no_history), ..self.info };
        make_state_dir(&sources.places.logs())?;
        let journal = SessionLog::create(&sources.places.logs(), info, log.as_deref())?;
        let agent = Agent::new(is_sandbox.then(|| agent_criteria(&self.policy)));
        let may_ask = !args.no_ask;
        let session = Session::new(self.policy, journal, self.lanes, agent, may_ask)?;
        Ok(Guard::new(session, backing, self.mount_mode))
    }
}

/// Starts the threads that serve the control socket, follow edits to the policy and run the ask command.
/// `tmp` is where the host keeps the sandbox's private `/tmp`. The ask command is used for as long as the result lives.
pub fn start_services(
    guard: &Guard,
    args: &SessionArgs,
    edits: EditDetector,
    tmp: Option<&Path>,
) -> Result<Option<AskCommand>> {
    let session = &guard.session;
    let socket = control::socket_of(&session.places, &session.recorder.journal.info().id);
    let listener =
        control::bind(&socket).with_context(|| format!("cannot make the control socket {}", socket.display()))?;
    let mountpoint = match &guard.mount_mode {
        MountMode::Mount { mountpoint, .. } => Some(mountpoint.clone()),
        MountMode::Sandbox => None,
    };
    let tmp = tmp.map(|tmp| RealPath::new_unchecked(tmp.into()));
    let coherence = guard.backing.coherence.clone();
    control::serve_control(session.clone(), listener, mountpoint, tmp, move || coherence.replayer.pause())?;
    expect_approvers(session);
    Upkeep { session: session.clone(), edits }.start()?;
    let Some(command) = &args.ask_command else { return Ok(None) };
    Ok(Some(attach_command(session, command.clone())?))
}

/// Starts passing the host's changes on to the file watchers inside.
pub fn start_replay(guard: &Guard, mount_root: MountRoot) -> Result<()> {
    let audience = WatchersInside { session: guard.session.clone(), root: mount_root };
    Ok(guard.backing.coherence.replayer.start(Box::new(audience))?)
}
