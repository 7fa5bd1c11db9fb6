//! How the guard reads the host's files for its own purposes, without entering its own mount.

use std::borrow::Cow;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::OnceLock;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use crate::access::RealPath;

/// The guard's own mount point, and a descriptor for the directory that the mount shows.
struct OwnMount {
    mountpoint: RealPath,
    served: OwnedFd,
}

/// Set once, under `pathward mount`. A request from the guard to its own mount could deadlock.
static OWN_MOUNT: OnceLock<OwnMount> = OnceLock::new();

/// From now on, reaches what lies under `mountpoint` through `served`, the directory it shows.
pub fn bypass_mount(mountpoint: RealPath, served: OwnedFd) {
    OWN_MOUNT.get_or_init(|| OwnMount { mountpoint, served });
}

/// A name for `path` that does not lead through the guard's own mount.
pub fn bypassing_mount(path: &Path) -> Cow<'_, Path> {
    if let Some(mount) = OWN_MOUNT.get()
        && let Ok(rest) = path.strip_prefix(&mount.mountpoint)
    {
        return Cow::Owned(crate::sys::fd_path(&mount.served).join(".").join(rest));
    }
    Cow::Borrowed(path)
}

/// The mount point that is bypassed, and the number of the descriptor that leads past it.
pub fn mount_bypass() -> Option<(RealPath, RawFd)> {
    OWN_MOUNT.get().map(|mount| (mount.mountpoint.clone(), mount.served.as_raw_fd()))
}

/// Opens an absolute path of any length, through no symlink.
pub fn open_without_links(path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let open = |directory: BorrowedFd, path: &Path, flags: OFlags| {
        openat2(directory, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
    };
    let (start, rest) = if let Some(mount) = OWN_MOUNT.get()
        && let Ok(rest) = path.strip_prefix(&mount.mountpoint)
    {
        (mount.served.as_fd(), Path::new(".").join(rest))
    } else {
        (CWD, path.into())
    };
    match open(start, &rest, flags) {
        // A path that is longer than `PATH_MAX` is opened one name at a time.
        Err(Errno::NAMETOOLONG) => {
            let top = if rest.is_absolute() { "/" } else { "." };
            let mut reached = open(start, top.as_ref(), OFlags::PATH)?;
            for name in rest.iter().skip(1) {
                reached = open(reached.as_fd(), name.as_ref(), OFlags::PATH)?;
            }
            open(reached.as_fd(), ".".as_ref(), flags)
        }
        opened => opened,
    }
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
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(bypassing_mount(path))
}
