//! Reading and replacing the guard's own small files as a whole.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::disk::{bypassing_mount, if_present, make_private_dir};
use super::path::OnDisk;
use crate::access::{Problem, RealPath};

/// Reads a regular file of at most `limit` bytes. A FIFO in its place does not block.
pub fn read_small(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let path = RealPath::root().resolve(path)?;
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(bypassing_mount(&path))?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other(Problem::new(
            "it is not a regular file",
            "name one, and not a directory or a pipe",
        )));
    }
    let mut bytes = Vec::new();
    if file.take(limit as u64 + 1).read_to_end(&mut bytes)? > limit {
        return Err(io::Error::other(Problem::new(
            format!("it is larger than the limit of {} KiB", limit / 1024),
            "make it smaller",
        )));
    }
    Ok(bytes)
}

/// Replaces a file so that a crash leaves the old content or the new. A new file is private.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let path: PathBuf = bypassing_mount(&RealPath::root().resolve(path)?).into();
    let directory = path.parent().unwrap_or(&path);
    make_private_dir(directory)?;
    let mut temporary = tempfile::NamedTempFile::new_in(directory)?;
    if let Some(old) = if_present(path.metadata())? {
        temporary.as_file().set_permissions(old.permissions())?;
    }
    temporary.write_all(content)?;
    temporary.as_file().sync_all()?;
    temporary.persist(&path)?;
    File::open(directory)?.sync_all()
}
