//! How the guard reads the host's files for its own purposes, without entering its own mount.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::Boundary;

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

/// Reads a regular file of at most `limit` bytes. A FIFO in its place does not block.
pub fn read_small(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let path = Boundary::root().resolve(path)?;
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(reach(&path))?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file; name one, and not a directory or a pipe"));
    }
    let mut bytes = Vec::new();
    if file.take(limit as u64 + 1).read_to_end(&mut bytes)? > limit {
        return Err(io::Error::other(format!("it is larger than the limit of {} KiB; make it smaller", limit / 1024)));
    }
    Ok(bytes)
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

/// Replaces a file so that a crash leaves the old content or the new. A new file is private.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let path: PathBuf = reach(&Boundary::root().resolve(path)?).into();
    let directory = path.parent().unwrap_or(&path);
    make_private_dir(directory)?;
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    if let Some(old) = if_present(path.metadata())? {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    File::open(directory)?.sync_all()
}
