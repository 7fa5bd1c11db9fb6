//! What the host's own permissions would refuse, so that nobody is asked about it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, accessat};
use rustix::io::Errno;

use crate::access::{Access, Kind};
use crate::host::{OnDisk, disk};

/// What the host demands of an operation, in terms of the first accesses of its plan.
#[derive(Clone, Copy)]
pub enum Permission {
    Unknown,
    /// Leave to use the file in those ways.
    OfFile,
    /// Leave to write the directories of so many names.
    OfDirectories(usize),
    Ownership,
}

impl Permission {
    /// Passes unless the host is sure to refuse. The operation itself has the last word.
    pub fn check(self, accesses: &[Access]) -> Result<(), Errno> {
        let Some(first) = accesses.first() else { return Ok(()) };
        match self {
            Self::Unknown => Ok(()),
            Self::OfFile => probe(&first.path, first.kinds.iter().map(mode_for).collect()),
            Self::OfDirectories(count) => {
                let mut directories = accesses.iter().take(count).filter_map(|access| access.path.parent());
                directories.try_for_each(|directory| probe(directory, fs::Access::WRITE_OK))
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

fn probe(path: &Path, mode: fs::Access) -> Result<(), Errno> {
    match accessat(CWD, &*disk::reach(path), mode, AtFlags::EACCESS) {
        Err(errno @ (Errno::ACCESS | Errno::ROFS)) => Err(errno),
        _ => Ok(()),
    }
}
