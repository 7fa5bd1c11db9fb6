//! The grants that `always` keeps for a workspace.

use std::fs::File;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::grant::{Extent, Grant};
use crate::access::{Boundary, Problem};
use crate::host::places::Places;
use crate::host::{disk, file};

const MOST_BYTES: usize = 16 << 20;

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

pub fn load(places: &Places, workspace: &Boundary) -> Result<Vec<Grant>, Problem> {
    let path = places.grants(workspace);
    read(&path).map_err(|cause| unusable(&path, cause))
}

/// Changes the file under a lock, so that sessions at once lose none of each other's grants.
fn update(places: &Places, workspace: &Boundary, change: impl FnOnce(&mut Vec<Grant>)) -> Result<usize, Problem> {
    let path = places.grants(workspace);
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
            file::replace(&path, &serde_json::to_vec_pretty(&Stored { v: 1, workspace: workspace.clone(), grants })?)?;
        }
        Ok(changed)
    };
    attempt().map_err(|cause| unusable(&path, cause))
}

pub fn add(places: &Places, workspace: &Boundary, grant: Grant) -> Result<(), Problem> {
    update(places, workspace, |grants| grants.extend((!grants.contains(&grant)).then_some(grant))).map(drop)
}

/// Removes the grants within `extent`, and says how many there were.
pub fn remove(places: &Places, workspace: &Boundary, extent: &Extent) -> Result<usize, Problem> {
    update(places, workspace, |grants| grants.retain(|grant| !extent.has(&grant.scope, &grant.call)))
}
