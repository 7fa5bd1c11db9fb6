//! Reading directories.

use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, Dir, FileType, OFlags, RawDir, RawDirEntry, SeekFrom};
use rustix::io::{Errno, fcntl_dupfd_cloexec};

use super::entry::{Entry, Parent};
use crate::access::RealPath;
use crate::backing::host::reopen;
use crate::backing::nodes::IsFree;
use crate::backing::{Backing, Halt, HaltResult, Handle, NodeId, RequestContext, Result, Stat, Target};
use crate::sys::filesystem::Filesystem;

/// The size of `struct fuse_direntplus`, without its name.
const ENTRY_BYTES: usize = 152;

/// One entry of a listing.
pub struct Listed {
    pub name: OsString,
    /// The offset at which the listing goes on after this entry. The offsets are the host's own, so a directory that
    /// changes meanwhile lists as it would there.
    pub next: u64,
    pub entry: Entry,
}

/// Says whether a path, which is a directory or not, appears in listings.
pub type IsShown<'a> = &'a dyn Fn(&RealPath, bool) -> bool;

/// The entries from `offset` on, as many as fit into a reply of `room` bytes. One lookup is counted for each that has a
/// node.
pub fn list(
    backing: &Backing,
    context: RequestContext,
    (target, handle): (&Target, &Handle),
    (offset, mut room): (u64, usize),
    (is_shown, is_free): (IsShown, IsFree),
) -> HaltResult<Vec<Listed>> {
    let mut listed: Vec<Listed> = Vec::new();
    let file = handle.file()?;
    let parent = Parent::open_with(backing, target, || Ok((fcntl_dupfd_cloexec(file, 0)?, Stat::of(file)?)))?;
    fs::seek(file, SeekFrom::Start(offset))?;
    let mut buffer = [MaybeUninit::uninit(); 8192];
    let mut entries = RawDir::new(file, &mut buffer);
    while let Some(found) = entries.next() {
        let found = match found {
            Ok(found) => found,
            Err(errno) => return end_early(listed, errno.into()),
        };
        let name = OsStr::from_bytes(found.file_name().to_bytes());
        let size = ENTRY_BYTES + name.len().next_multiple_of(8);
        if size > room {
            return Ok(listed);
        }
        match entry_for(backing, context, &parent, &target.path, &found, is_shown, is_free) {
            Ok(Some(entry)) => {
                listed.push(Listed { name: name.into(), next: found.next_entry_cookie(), entry });
                room -= size;
            }
            Ok(None) => {}
            Err(halt) => return end_early(listed, halt),
        }
    }
    Ok(listed)
}

/// The result of a listing that `halt` has cut short. Any entries so far are given, since their lookups have been
/// counted and have to reach the kernel. `ENOENT` means that the directory is removed, and so is empty.
fn end_early(listed: Vec<Listed>, halt: Halt) -> HaltResult<Vec<Listed>> {
    if listed.is_empty() && halt != Halt::Fail(Errno::NOENT) { Err(halt) } else { Ok(listed) }
}

/// The entry for a name in `parent`, whose path is `path`. `None` leaves the name out of the listing.
fn entry_for(
    backing: &Backing,
    context: RequestContext,
    parent: &Parent,
    path: &RealPath,
    found: &RawDirEntry,
    is_shown: IsShown,
    is_free: IsFree,
) -> HaltResult<Option<Entry>> {
    let name = OsStr::from_bytes(found.file_name().to_bytes());
    let table = &backing.nodes.table;
    if name == "." || name == ".." {
        return Ok(Some(Entry::uncached(NodeId(table.inode_number(parent.stat.device, found.ino())), parent.stat)));
    }
    let looked = parent.stat_entry(name);
    let is_dir = looked.map_or(found.file_type() == FileType::Directory, |stat| stat.is_dir());
    if parent.is_pseudo || looked.is_err_and(|errno| errno == Errno::NOENT) || !is_shown(&path.child(name), is_dir) {
        return Ok(None);
    }
    if let Ok(stat) = looked
        && parent.is_hidden_as_pseudo(name, &stat) == Ok(false)
    {
        parent.follow_growth(context, &stat)?;
        if let Ok((_, entry)) = parent.record_lookup(name, stat, is_free) {
            return Ok(Some(entry));
        }
    }
    // A name can be listed without the right to look at it.
    Ok(Some(Entry::uncached(table.unused_id(), parent.stat.with_kind(found.file_type()))))
}

/// The names in a directory, each with its sort, for the guard's own use. The call fails on a filesystem with a server,
/// which might be stuck, unless the caller is working on that `device` anyway.
pub fn names_in(backing: &Backing, path: &RealPath, device: u64) -> Result<Vec<(OsString, FileType)>> {
    let host = &backing.nodes.host;
    let directory = host.open(path, OFlags::PATH | OFlags::DIRECTORY)?;
    let stat = Stat::cached_of(&directory)?;
    if stat.device != device && host.filesystem(&directory, &stat) == Filesystem::Remote {
        return Err(Errno::XDEV);
    }
    let mut names = Vec::new();
    for entry in Dir::new(reopen(&directory, OFlags::RDONLY | OFlags::DIRECTORY)?)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." {
            let kind = match entry.file_type() {
                FileType::Unknown => Stat::cached_at(&directory, name)?.kind(),
                known => known,
            };
            names.push((name.into(), kind));
        }
    }
    Ok(names)
}

/// Syncs a directory's entries. If it cannot be opened any more, all of its filesystem is synced through one above it.
pub fn sync(backing: &Backing, target: &Target) -> Result<()> {
    if let Some(handle) = target.node.any_handle() {
        return handle.sync(false);
    }
    let open =
        |target: &Target| backing.nodes.open_verified(target, OFlags::RDONLY | OFlags::DIRECTORY).map(|(file, _)| file);
    let errno = match open(target).and_then(fs::fsync) {
        Err(errno @ (Errno::ACCESS | Errno::STALE)) => errno,
        other => return other,
    };
    let mut above = target.node.ancestors().take_while(|above| above.device == target.node.device);
    let reached = above.find_map(|above| open(&backing.nodes.target(above)).ok());
    fs::syncfs(reached.ok_or(errno)?)
}
