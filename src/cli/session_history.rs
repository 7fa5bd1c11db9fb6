//! Finds the session whose history `changes`, `undo` and `redo` are about.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::live;
use super::options::WorkspaceArg;
use crate::access::text::inert;
use crate::access::{Problem, Process, RealPath};
use crate::control::{Client, ControlRequest, MountBypass, socket_of};
use crate::history::store::{HistoryDir, Store};
use crate::history::view::Changes;
use crate::host::places::Places;
use crate::host::{AccessPath, OnDisk, disk};
use crate::journal::SessionInfo;

#[derive(clap::Args, PartialEq)]
pub struct SessionChoice {
    /// Use the session whose id begins or ends with this [default: the workspace's latest]
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
    #[command(flatten)]
    pub workspace: WorkspaceArg,
}

/// Resolves the paths that the user has typed. A final symlink stands for itself, since the session may have made or
/// changed it.
pub fn real_paths(places: &Places, typed: &[PathBuf]) -> Result<Vec<RealPath>> {
    let real = |path: &PathBuf| {
        AccessPath::unfollowed(&places.absolute(path), &places.cwd).map(|path| path.boundary().clone())
    };
    typed.iter().map(|path| real(path).with_context(|| format!("cannot resolve {}", path.display()))).collect()
}

/// The workspace that the user means. The agent may have removed the workspace, or the `.git` by which it is found from
/// a directory in it. So with no `.git`, it is the nearest enclosing directory that has had a session.
fn workspace_meant(places: &Places, arg: &WorkspaceArg, sessions: &[SessionInfo]) -> Result<RealPath> {
    if let Some(named) = &arg.workspace {
        return Ok(live::behind_mount(places, places.resolve(named)?));
    }
    let found = live::behind_mount(places, places.workspace(None)?);
    if found.child(".git").lstat().is_ok() {
        return Ok(found);
    }
    let has_had_session = |directory: &RealPath| sessions.iter().any(|session| session.workspace == *directory);
    let enclosing = found.with_ancestors().find(has_had_session);
    Ok(enclosing.unwrap_or(found))
}

/// All sessions that have a log or a history, oldest first. A history can outlast its session's log.
fn all_sessions(places: &Places) -> Result<Vec<SessionInfo>> {
    let store = Store::of(places);
    let mut sessions = SessionInfo::list(&places.logs())?;
    let has_no_log = |folder: &&HistoryDir| sessions.iter().all(|known| store.history(&known.id) != **folder);
    let without_log: Vec<SessionInfo> =
        store.all().iter().filter(has_no_log).filter_map(|folder| folder.session().ok()).collect();
    sessions.extend(without_log);
    sessions.sort_by_key(|session| session.started);
    Ok(sessions)
}

/// Leaves the one session whose id begins or ends with `id`. Fails unless there is exactly one.
pub fn keep_one_by_id(sessions: &mut Vec<SessionInfo>, id: &str) -> Result<()> {
    sessions.retain(|session| session.id.starts_with(id) || session.id.ends_with(id));
    let fact = format!("{} sessions have an id like {id}", sessions.len());
    ensure!(sessions.len() == 1, Problem::new(fact, "give more of one from `pathward review --sessions`"));
    Ok(())
}

/// Fails if the user has named no workspace, and the latest session around the current directory had a smaller one than
/// `found`. They may well mean that session.
pub fn check_unambiguous(places: &Places, arg: &WorkspaceArg, found: &RealPath) -> Result<()> {
    if arg.workspace.is_some() || places.cwd == *found {
        return Ok(());
    }
    let mut workspaces = all_sessions(places)?.into_iter().map(|session| session.workspace);
    if let Some(latest) =
        workspaces.rfind(|workspace| workspace.starts_with(found) && places.cwd.starts_with(workspace))
        && latest != *found
    {
        let [part, whole] = [&latest, found].map(|directory| Process::command_line([&**directory]));
        bail!(Problem::new(
            format!("the latest session here ran in a part of {whole}"),
            format!("pass --workspace {part} for that session, or --workspace {whole} for those of the whole")
        ));
    }
    Ok(())
}

/// One session, with the place of its history.
pub struct SessionHistory {
    pub places: Places,
    pub store: Store,
    pub session: SessionInfo,
    /// The folder does not exist if the session has kept nothing.
    pub folder: HistoryDir,
    /// The connection to the session's guard, if that still runs.
    guard: Option<Client>,
    /// Where the workspace is mounted, if the session is a live `mount`.
    mountpoint: Option<RealPath>,
}

impl SessionHistory {
    /// Finds the session that `args` names, or else the workspace's latest.
    pub fn find(args: &SessionChoice) -> Result<Self> {
        let places = Places::from_environment_or_pwd()?;
        let mut sessions = all_sessions(&places)?;
        if let Some(id) = &args.session {
            keep_one_by_id(&mut sessions, id)?;
        } else {
            let workspace = workspace_meant(&places, &args.workspace, &sessions)?;
            check_unambiguous(&places, &args.workspace, &workspace)?;
            sessions.retain(|session| session.workspace == workspace);
            let advice = "start one with `pathward run`, or name another --workspace";
            ensure!(
                !sessions.is_empty(),
                Problem::new(format!("no session has run in {}", workspace.display()), advice)
            );
        }
        let latest = sessions.swap_remove(sessions.len() - 1);
        Self::of(places, latest)
    }

    /// Gives the history of `session`. A guard that still runs is first asked to write all that it knows.
    pub fn of(places: Places, session: SessionInfo) -> Result<Self> {
        let store = Store::of(&places);
        let is_live = session.is_live(&places.logs());
        let mut guard = if is_live { Client::connect(&socket_of(&places, &session.id)).ok() } else { None };
        let bypass: Option<MountBypass> = match &mut guard {
            Some(guard) => guard.call(&ControlRequest::History { ends_step: false })?,
            None => None,
        };
        // Where the mount covers the workspace itself, the real files are reached through the guard's descriptor.
        if let Some(bypass) = &bypass
            && bypass.mountpoint == session.workspace
        {
            let beneath = std::fs::File::open(format!("/proc/{}/fd/{}", session.pid, bypass.descriptor));
            disk::bypass_mount(
                bypass.mountpoint.clone(),
                beneath.context("cannot reach the files beneath the mount")?.into(),
            );
        }
        Ok(Self {
            folder: store.history(&session.id),
            store,
            places,
            session,
            guard,
            mountpoint: bypass.map(|bypass| bypass.mountpoint),
        })
    }

    pub fn is_live(&self) -> bool {
        self.session.is_live(&self.places.logs())
    }

    /// Reads what has changed from the step `from` on or, with `None`, in the whole session.
    pub fn changes(&self, from: Option<u32>) -> Result<Changes, Problem> {
        Changes::read(&self.store, &self.folder, self.is_live(), from, &self.places.home)
    }

    /// Has a running guard end the current step, so that it keeps each file anew before the next change.
    pub fn end_step(&mut self) -> Result<()> {
        if let Some(guard) = &mut self.guard {
            guard.call::<Option<MountBypass>>(&ControlRequest::History { ends_step: true })?;
        }
        Ok(())
    }

    /// The path in the workspace that `path` shows, if it lies on this session's mount, and else `path` itself.
    pub fn behind_mount(&self, path: RealPath) -> RealPath {
        let Some(mountpoint) = &self.mountpoint else { return path };
        live::rebase(&path, mountpoint, &self.session.workspace).unwrap_or(path)
    }

    /// Says why there is no history, and names the last session that has one.
    pub fn explain_absence(&self) -> String {
        let cause = match self.session.history {
            Some(true) => "has changed nothing, or its history has been discarded",
            _ => "has kept no history",
        };
        let mut earlier = self.store.all().into_iter().rev().filter_map(|folder| folder.session().ok());
        let hint = earlier
            .find(|other| other.workspace == self.session.workspace)
            .map(|other| format!(" The last one with changes is {}, which --session chooses.", inert(other.id)));
        format!("The session {} {cause}.{}", inert(&self.session.id), hint.unwrap_or_default())
    }
}
