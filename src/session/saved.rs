//! The grants that `always` keeps for a workspace, and those that `everywhere` keeps for all.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::grant::{Extent, Grant, Lifetime};
use crate::access::{Boundary, Problem};
use crate::host::places::Places;
use crate::host::{disk, file};

const MOST_BYTES: usize = 16 << 20;
const LIFETIMES: [Lifetime; 2] = [Lifetime::Everywhere, Lifetime::Always];

#[derive(Serialize, Deserialize)]
struct Stored {
    v: u32,
    workspace: Boundary,
    grants: Vec<Grant>,
}

fn unusable(path: &Path, cause: io::Error) -> Problem {
    Problem::new(format!("cannot use the saved grants in {}", path.display()), "mend or remove the file").because(cause)
}

fn read(path: &Path) -> io::Result<Vec<Grant>> {
    let Some(json) = disk::if_present(file::read_small(path, MOST_BYTES))? else {
        return Ok(Vec::new());
    };
    match serde_json::from_slice(&json)? {
        Stored { v: 1, grants, .. } => Ok(grants),
        Stored { v, .. } => Err(io::Error::other(format!("a newer pathward wrote it, in version {v}"))),
    }
}

/// The file for grants of that lifetime, and the workspace that it names.
fn place_of(places: &Places, workspace: &Boundary, lifetime: Lifetime) -> (PathBuf, Boundary) {
    match lifetime {
        Lifetime::Everywhere => (places.shared_grants(), Boundary::root()),
        _ => (places.grants(workspace), workspace.clone()),
    }
}

/// The saved grants that hold in a workspace, each with its lifetime.
pub fn list(places: &Places, workspace: &Boundary) -> Result<Vec<(Lifetime, Grant)>, Problem> {
    let mut all = Vec::new();
    for lifetime in LIFETIMES {
        let (path, _) = place_of(places, workspace, lifetime);
        all.extend(read(&path).map_err(|cause| unusable(&path, cause))?.into_iter().map(|grant| (lifetime, grant)));
    }
    Ok(all)
}

pub fn load(places: &Places, workspace: &Boundary) -> Result<Vec<Grant>, Problem> {
    Ok(list(places, workspace)?.into_iter().map(|(_, grant)| grant).collect())
}

/// Changes the file under a lock, so that sessions at once lose none of each other's grants.
fn update((path, workspace): (PathBuf, Boundary), change: impl FnOnce(&mut Vec<Grant>)) -> Result<usize, Problem> {
    let attempt = || {
        let directory = path.parent().unwrap_or(&path);
        disk::make_private_dir(directory)?;
        let lock = File::open(disk::reach(directory))?;
        lock.lock()?;
        let mut grants = read(&path)?;
        let before = grants.len();
        change(&mut grants);
        let changed = before.abs_diff(grants.len());
        if changed > 0 {
            file::replace(&path, &serde_json::to_vec_pretty(&Stored { v: 1, workspace, grants })?)?;
        }
        Ok(changed)
    };
    attempt().map_err(|cause| unusable(&path, cause))
}

pub fn add(places: &Places, workspace: &Boundary, grant: Grant, lifetime: Lifetime) -> Result<(), Problem> {
    if lifetime == Lifetime::Everywhere && grant.call.host.is_none() {
        return Err(Problem::new("only a host can be granted for every workspace", "write a rule in your policy"));
    }
    let add = |grants: &mut Vec<Grant>| grants.extend((!grants.contains(&grant)).then_some(grant));
    update(place_of(places, workspace, lifetime), add).map(drop)
}

/// Removes the grants within `extent` that hold in a workspace, and says how many there were.
pub fn remove(places: &Places, workspace: &Boundary, extent: &Extent) -> Result<usize, Problem> {
    let remove = |grants: &mut Vec<Grant>| grants.retain(|grant| !extent.has(&grant.scope, &grant.call));
    LIFETIMES.into_iter().map(|lifetime| update(place_of(places, workspace, lifetime), remove)).sum()
}
