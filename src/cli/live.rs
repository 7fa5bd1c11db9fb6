//! Reaching the sessions that run.

use std::path::Path;

use anyhow::{Result, bail};

use super::output::say;
use crate::access::{Boundary, Problem};
use crate::control::{Client, Command, Status};
use crate::host::is_mounted;
use crate::host::places::Places;
use crate::sandbox::QUERY_SOCKET;

/// The connection to the enclosing session, if this process is in a sandbox.
pub fn enclosing() -> Result<Option<Client>, Problem> {
    let socket = Path::new(QUERY_SOCKET);
    socket.exists().then(|| Client::connect(socket)).transpose().map_err(|cause| {
        Problem::new("cannot reach the enclosing session", "try again, with fewer at once").because(cause)
    })
}

/// Fails inside a sandbox, where the guard's files are out of reach by design.
pub fn require_outside(command: &str) -> Result<()> {
    if Path::new(QUERY_SOCKET).exists() {
        bail!(Problem::new(
            format!("`{command}` is the user's, and does not work inside a guarded session"),
            "run it in another terminal"
        ));
    }
    Ok(())
}

/// The path in a workspace that `path` shows, if it lies on a mount of one. Else `path` itself.
pub fn behind_mount(places: &Places, path: Boundary) -> Boundary {
    let behind = |(_, status): (Client, Status)| {
        let rest = path.strip_prefix(status.mountpoint?).ok()?;
        Some(Boundary::from_entries(status.info.workspace.join(rest).components().collect()))
    };
    let is_on_mount = path.and_above().any(|above| is_mounted(&above).unwrap_or(false));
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
                _ => say(format_args!("{}: {}", socket.display(), Problem::from(error))),
            }
            None
        }
    };
    Client::sockets(places).into_iter().filter_map(reach).collect()
}
