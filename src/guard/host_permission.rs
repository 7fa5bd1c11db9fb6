//! Predicts what the host's own permissions would refuse, so that nobody is asked about it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, accessat};
use rustix::io::Errno;

use crate::access::{Access, Kind};
use crate::host::{OnDisk, disk};

/// What the host demands of an operation, in terms of the first accesses of its plan.
#[derive(Clone, Copy)]
pub enum HostPermission {
    /// Nothing is checked beforehand.
    Unknown,
    /// The file of the first access must permit that access's kinds.
    FileAccess,
    /// The directories that hold the paths of this many accesses must be writable.
    WritableParents(usize),
    /// The user must own the file of the first access, or be root.
    Ownership,
}

impl HostPermission {
    /// Passes unless the host is sure to refuse. The operation itself has the last word.
    pub fn check(self, accesses: &[Access]) -> Result<(), Errno> {
        let Some(first) = accesses.first() else { return Ok(()) };
        match self {
            Self::Unknown => Ok(()),
            Self::FileAccess => check_access(&first.path, first.kinds.iter().map(mode_for).collect()),
            Self::WritableParents(count) => {
                for directory in accesses.iter().take(count).filter_map(|access| access.path.parent()) {
                    check_access(directory, fs::Access::WRITE_OK)?;
                }
                Ok(())
            }
            Self::Ownership => {
                let user = rustix::process::geteuid();
                let is_foreign = !user.is_root() && first.path.lstat().is_ok_and(|found| found.uid() != user.as_raw());
                if is_foreign { Err(Errno::PERM) } else { Ok(()) }
            }
        }
    }
}

fn mode_for(kind: Kind) -> fs::Access {
    match kind {
        Kind::Read | Kind::List => fs::Access::READ_OK,
        Kind::Exec | Kind::Command | Kind::Tool | Kind::Connect => fs::Access::EXEC_OK,
        Kind::Write | Kind::Delete => fs::Access::WRITE_OK,
    }
}

/// Fails only if the host denies the access or is read-only. Any other error is left for the operation to meet.
fn check_access(path: &Path, mode: fs::Access) -> Result<(), Errno> {
    match accessat(CWD, &*disk::bypassing_mount(path), mode, AtFlags::EACCESS) {
        Err(errno @ (Errno::ACCESS | Errno::ROFS)) => Err(errno),
        _ => Ok(()),
    }
}
