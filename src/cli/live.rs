//! Finds the live sessions, and connects to them.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Result, bail};

use super::output::say;
use crate::access::{Problem, RealPath};
use crate::control::{Client, ControlRequest, Status};
use crate::host::is_mounted;
use crate::host::places::Places;
use crate::sandbox::QUERY_SOCKET;

/// Whether this process is in a session's sandbox. The query socket normally shows that. An agent's own sandbox in
/// there may have replaced `/dev`, and the socket with it, but then `/etc` is still served by the guard.
fn is_inside() -> bool {
    let is_fuse = |found: rustix::fs::StatFs| found.f_type as u32 == libc::FUSE_SUPER_MAGIC as u32;
    Path::new(QUERY_SOCKET).exists()
        || (std::env::var_os("PATHWARD_SESSION").is_some() && rustix::fs::statfs("/etc").is_ok_and(is_fuse))
}

/// The connection to the enclosing session, if this process is in a sandbox.
pub fn enclosing_session() -> Result<Option<Client>, Problem> {
    let explain = |cause: std::io::Error| match cause.kind() {
        ErrorKind::NotFound | ErrorKind::PermissionDenied => Problem::new(
            "the agent's own sandbox keeps this command from the guard's socket",
            "the agent's hook adds the reason for each refusal to a tool result; or run this outside that sandbox",
        ),
        _ => Problem::new("cannot reach the enclosing session", "try again, with fewer at once").because(cause),
    };
    if !is_inside() {
        return Ok(None);
    }
    Client::connect(Path::new(QUERY_SOCKET)).map(Some).map_err(explain)
}

/// Fails inside a sandbox, where the guard's files are out of reach by design.
pub fn require_outside(command: &str) -> Result<()> {
    if is_inside() {
        bail!(Problem::new(
            format!("`{command}` is the user's, and does not work inside a guarded session"),
            "run it in another terminal"
        ));
    }
    Ok(())
}

/// The path in a workspace that `path` shows, if it lies on a mount of one, and else `path` itself.
pub fn behind_mount(places: &Places, path: RealPath) -> RealPath {
    let is_on_mount = path.with_ancestors().any(|above| is_mounted(&above).unwrap_or(false));
    if !is_on_mount {
        return path;
    }
    for (_, status) in sessions(places) {
        if let Some(mountpoint) = &status.mountpoint
            && let Some(behind) = rebase(&path, mountpoint, &status.info.workspace)
        {
            return behind;
        }
    }
    path
}

/// The path in `workspace` that corresponds to `path`, or `None` if that is not at or beneath `mountpoint`.
pub fn rebase(path: &RealPath, mountpoint: &RealPath, workspace: &RealPath) -> Option<RealPath> {
    let rest = path.strip_prefix(mountpoint).ok()?;
    // Collecting the components drops the trailing slash that joining an empty rest leaves.
    Some(RealPath::new_unchecked(workspace.join(rest).components().collect()))
}

/// A connection to each live session, with its status. The socket of a session that has died is removed on the way.
pub fn sessions(places: &Places) -> Vec<(Client, Status)> {
    let mut sessions = Vec::new();
    for socket in Client::sockets(places) {
        match connect(&socket) {
            Ok(session) => sessions.push(session),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                let _ = std::fs::remove_file(socket);
            }
            // The session has just ended.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => say(format_args!("{}: {}", socket.display(), Problem::from(error))),
        }
    }
    sessions
}

fn connect(socket: &Path) -> std::io::Result<(Client, Status)> {
    let mut client = Client::connect(socket)?;
    let status = client.call(&ControlRequest::Status)?;
    Ok((client, status))
}
