//! How the guard reads the host's files for its own purposes, without entering its own mount.

use std::borrow::Cow;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::OnceLock;

use crate::access::Boundary;

static DETOUR: OnceLock<(Boundary, OwnedFd)> = OnceLock::new();

/// From now on, reaches what lies under `mountpoint` through `served`, the directory it shows.
pub fn avoid(mountpoint: Boundary, served: OwnedFd) {
    DETOUR.get_or_init(|| (mountpoint, served));
}

/// A name for `path` that this process can use.
pub fn reach(path: &Path) -> Cow<'_, Path> {
    let detour = DETOUR.get().and_then(|(mountpoint, served)| {
        let rest = path.strip_prefix(mountpoint).ok()?;
        Some(crate::sys::fd_path(served).join(".").join(rest))
    });
    detour.map_or(Cow::Borrowed(path), Cow::Owned)
}

/// Turns "no such file" into `None`, and leaves every other failure a failure.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Makes a directory, and its parents, for the user alone.
pub fn make_private_dir(path: &Path) -> io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(reach(path))
}
