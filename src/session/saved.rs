//! The grants that `always` keeps for a workspace, and those that `everywhere` keeps for all.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::grant::{Grant, Lifetime, Revocation};
use crate::access::{Problem, RealPath};
use crate::host::places::Places;
use crate::host::{disk, file};

const MAX_FILE_BYTES: usize = 16 << 20;
/// The lifetimes of saved grants. Each has a file of its own.
const LIFETIMES: [Lifetime; 2] = [Lifetime::Everywhere, Lifetime::Always];

/// The content of a `grants.json`.
#[derive(Serialize, Deserialize)]
struct GrantsFile {
    v: u32,
    workspace: RealPath,
    grants: Vec<Grant>,
}

fn unusable(path: &Path, cause: io::Error) -> Problem {
    Problem::new(format!("cannot use the saved grants in {}", path.display()), "mend or remove the file").because(cause)
}

/// The grants in a file. A missing file has none.
fn read(path: &Path) -> io::Result<Vec<Grant>> {
    let Some(json) = disk::if_present(file::read_small(path, MAX_FILE_BYTES))? else {
        return Ok(Vec::new());
    };
    match serde_json::from_slice(&json)? {
        GrantsFile { v: 1, grants, .. } => Ok(grants),
        GrantsFile { v, .. } => Err(io::Error::other(format!("a newer pathward wrote it, in version {v}"))),
    }
}

/// The file that holds the grants of that lifetime.
fn file_of(places: &Places, workspace: &RealPath, lifetime: Lifetime) -> PathBuf {
    match lifetime {
        Lifetime::Everywhere => places.shared_grants(),
        _ => places.grants(workspace),
    }
}

/// The saved grants that hold in a workspace, each with its lifetime.
pub fn list(places: &Places, workspace: &RealPath) -> Result<Vec<(Lifetime, Grant)>, Problem> {
    let mut all = Vec::new();
    for lifetime in LIFETIMES {
        let path = file_of(places, workspace, lifetime);
        let grants = read(&path).map_err(|cause| unusable(&path, cause))?;
        all.extend(grants.into_iter().map(|grant| (lifetime, grant)));
    }
    Ok(all)
}

/// The saved grants that hold in a workspace.
pub fn load(places: &Places, workspace: &RealPath) -> Result<Vec<Grant>, Problem> {
    Ok(list(places, workspace)?.into_iter().map(|(_, grant)| grant).collect())
}

/// Changes the grants of one lifetime, and returns how many were added or removed. The file's directory is locked
/// meanwhile, so that concurrent sessions lose none of each other's grants.
fn update(
    places: &Places,
    workspace: &RealPath,
    lifetime: Lifetime,
    change: impl FnOnce(&mut Vec<Grant>),
) -> Result<usize, Problem> {
    let path = file_of(places, workspace, lifetime);
    // The file for all workspaces names the root as its workspace.
    let workspace = if lifetime == Lifetime::Everywhere { RealPath::root() } else { workspace.clone() };
    let attempt = || {
        let directory = path.parent().unwrap_or(&path);
        disk::make_private_dir(directory)?;
        let lock = File::open(disk::bypassing_mount(directory))?;
        lock.lock()?;
        let mut grants = read(&path)?;
        let before = grants.len();
        change(&mut grants);
        let changed = before.abs_diff(grants.len());
        if changed > 0 {
            file::replace(&path, &serde_json::to_vec_pretty(&GrantsFile { v: 1, workspace, grants })?)?;
        }
        Ok(changed)
    };
    attempt().map_err(|cause| unusable(&path, cause))
}

/// Saves a grant, unless it is saved already.
pub fn add(places: &Places, workspace: &RealPath, grant: Grant, lifetime: Lifetime) -> Result<(), Problem> {
    if lifetime == Lifetime::Everywhere && grant.call.host.is_none() {
        return Err(Problem::new("only a host can be granted for every workspace", "write a rule in your policy"));
    }
    update(places, workspace, lifetime, |grants| {
        if !grants.contains(&grant) {
            grants.push(grant);
        }
    })?;
    Ok(())
}

/// Removes the grants within `revocation` that hold in a workspace, and says how many there were.
pub fn remove(places: &Places, workspace: &RealPath, revocation: &Revocation) -> Result<usize, Problem> {
    let remove = |grants: &mut Vec<Grant>| grants.retain(|grant| !revocation.covers(&grant.scope, &grant.call));
    let mut removed = 0;
    for lifetime in LIFETIMES {
        removed += update(places, workspace, lifetime, remove)?;
    }
    Ok(removed)
}
