//! The helper that replays the host's changes through the mount, so that the kernel raises their events.
//!
//! The guard knows this process, and answers its requests without touching the host. The helper crosses no mount and
//! follows no symlink, so it cannot reach a real file.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, Timespec, Timestamps};
use rustix::io::{Errno, Result};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

use crate::access::RealPath;
use crate::sys::fd_path;

pub const JOB: &str = "replay";

/// What has happened to a file, other than to its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileEdits {
    pub written: bool,
    pub attributes: bool,
    /// A descriptor that was open for writing has been closed.
    pub closed: bool,
}

/// The call that raises the same event inside as the host's change did outside.
#[derive(Serialize, Deserialize)]
pub enum ReplayCall {
    Create,
    Remove,
    Rename { to: RealPath },
    Edit(FileEdits),
}

/// One change to replay. The order comes with a descriptor of the mount's root, from which its paths count.
#[derive(Serialize, Deserialize)]
pub struct ReplayOrder {
    pub path: RealPath,
    pub is_dir: bool,
    pub call: ReplayCall,
}

pub fn main() -> std::io::Result<()> {
    // On a mount that checks permissions by itself, root needs to pass them.
    crate::sys::thread::keep_only_capabilities(CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER)?;
    super::serve(|order: ReplayOrder, descriptors| {
        replay(descriptors.first().ok_or(Errno::BADF)?, &order)?;
        Ok(Vec::new())
    })
}

fn open(root: &OwnedFd, path: &Path) -> Result<OwnedFd> {
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    fs::openat2(root, path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty(), resolve)
}

/// Opens the directory above `path`, and gives it with the last name of the path.
fn open_parent<'a>(root: &OwnedFd, path: &'a Path) -> Result<(OwnedFd, &'a std::ffi::OsStr)> {
    let parent = path.parent().ok_or(Errno::INVAL)?;
    let name = path.file_name().ok_or(Errno::INVAL)?;
    Ok((open(root, parent)?, name))
}

fn replay(root: &OwnedFd, ReplayOrder { path, is_dir, call }: &ReplayOrder) -> Result<()> {
    if let ReplayCall::Edit(edits) = call {
        return replay_edits(&open(root, path)?, *edits);
    }
    let (directory, name) = open_parent(root, path)?;
    let mut final_path = path;
    match call {
        ReplayCall::Create if *is_dir => fs::mkdirat(directory, name, Mode::RWXU)?,
        ReplayCall::Create => fs::mknodat(directory, name, FileType::RegularFile, Mode::RUSR, 0)?,
        ReplayCall::Rename { to } => {
            let (new_directory, new_name) = open_parent(root, to)?;
            fs::renameat(directory, name, new_directory, new_name)?;
            final_path = to;
        }
        _ => fs::unlinkat(directory, name, if *is_dir { AtFlags::REMOVEDIR } else { AtFlags::empty() })?,
    }
    // The replay has displaced the kernel's entry for the name, which `getcwd` needs if a process is there.
    if *is_dir {
        let _ = open(root, final_path);
    }
    Ok(())
}

/// Raises `IN_MODIFY` by setting the time of modification alone, `IN_ATTRIB` by removing an extended attribute, and
/// `IN_CLOSE_WRITE` by opening the file for writing.
fn replay_edits(file: &OwnedFd, edits: FileEdits) -> Result<()> {
    if edits.written {
        let time = |tv_nsec| Timespec { tv_sec: 0, tv_nsec };
        let times = Timestamps { last_access: time(fs::UTIME_OMIT), last_modification: time(fs::UTIME_NOW) };
        fs::utimensat(CWD, fd_path(file), &times, AtFlags::empty())?;
    }
    if edits.attributes {
        fs::removexattr(fd_path(file), "user.pathward")?;
    }
    let kind = fs::statx(file, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, fs::StatxFlags::TYPE)?.stx_mode;
    if edits.closed && FileType::from_raw_mode(kind.into()).is_file() {
        fs::open(fd_path(file), OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    }
    Ok(())
}
