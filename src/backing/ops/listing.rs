//! Reading directories.

use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering;

use rustix::fs::{self, Dir, FileType, OFlags, RawDir, RawDirEntry, SeekFrom};
use rustix::io::{Errno, fcntl_dupfd_cloexec};

use super::entry::{Entry, Parent};
use crate::access::Boundary;
use crate::backing::host::reopen;
use crate::backing::nodes::IsFree;
use crate::backing::{Backing, Context, Halt, Handle, NodeId, Result, Stat, Step, Target};
use crate::sys::filesystem::Filesystem;

/// The size of `struct fuse_direntplus`, without its name.
const ENTRY_BYTES: usize = 152;

/// One entry of a listing.
pub struct Listed {
    pub name: OsString,
    /// Where the listing goes on after it. These are the host's own offsets, so a directory that
    /// changes meanwhile lists as it would there.
    pub next: u64,
    pub entry: Entry,
}

/// Says whether a path, which is a directory or not, appears in listings.
pub type IsShown<'a> = &'a dyn Fn(&Boundary, bool) -> bool;

/// The entries from `offset` on, as many as fit into a reply of `room` bytes.
pub fn list(
    backing: &Backing,
    context: Context,
    (target, handle): (&Target, &Handle),
    (offset, mut room): (u64, usize),
    (is_shown, is_free): (IsShown, IsFree),
) -> Step<Vec<Listed>> {
    let mut listed: Vec<Listed> = Vec::new();
    // The kernel takes only an empty reply for the end.
    if offset != 0 && handle.end.swap(0, Ordering::Relaxed) == offset {
        return Ok(listed);
    }
    let file = handle.file()?;
    let parent = Parent::with(backing, target, || Ok((fcntl_dupfd_cloexec(file, 0)?, Stat::of(file)?)))?;
    fs::seek(file, SeekFrom::Start(offset))?;
    let mut buffer = [MaybeUninit::uninit(); 8192];
    let mut entries = RawDir::new(file, &mut buffer);
    while let Some(found) = entries.next() {
        let next = found.map_err(Halt::from).and_then(|found| {
            let name = OsStr::from_bytes(found.file_name().to_bytes());
            let Some(left) = room.checked_sub(ENTRY_BYTES + name.len().next_multiple_of(8)) else { return Ok(false) };
            if let Some(entry) = entry_for(backing, context, (&parent, &target.path), &found, (is_shown, is_free))? {
                listed.push(Listed { name: name.into(), next: found.next_entry_cookie(), entry });
                room = left;
            }
            Ok(true)
        });
        match next {
            Ok(true) => {}
            Err(halt) if listed.is_empty() && halt != Halt::Fail(Errno::NOENT) => return Err(halt),
            // The lookups that were counted so far have to reach the kernel.
            Ok(false) | Err(_) => return Ok(listed),
        }
    }
    handle.end.store(listed.last().map_or(0, |last| last.next), Ordering::Relaxed);
    Ok(listed)
}

/// `None` leaves the name out.
fn entry_for(
    backing: &Backing,
    context: Context,
    (parent, path): (&Parent, &Boundary),
    found: &RawDirEntry,
    (is_shown, is_free): (IsShown, IsFree),
) -> Step<Option<Entry>> {
    let (name, table) = (OsStr::from_bytes(found.file_name().to_bytes()), &backing.nodes.table);
    if name == "." || name == ".." {
        return Ok(Some(Entry::fleeting(NodeId(table.number(parent.stat.device, found.ino())), parent.stat)));
    }
    let looked = parent.look_at(name);
    let is_dir = looked.map_or(found.file_type() == FileType::Directory, |stat| stat.is_dir());
    if parent.is_sealed || looked.is_err_and(|errno| errno == Errno::NOENT) || !is_shown(&path.child(name), is_dir) {
        return Ok(None);
    }
    if let Ok(stat) = looked
        && parent.is_sealed_off(name, &stat) == Ok(false)
    {
        parent.follow_growth(context, &stat)?;
        if let Ok((_, entry)) = parent.enter(name, stat, is_free) {
            return Ok(Some(entry));
        }
    }
    // A name can be listed without the right to look at it.
    Ok(Some(Entry::fleeting(table.unused_id(), parent.stat.with_kind(found.file_type()))))
}

/// The names in a directory, each with its sort, for the guard's own use. It fails on a filesystem with
/// a server, which might be stuck, unless the caller is working on that `device` anyway.
pub fn names_in(backing: &Backing, path: &Boundary, device: u64) -> Result<Vec<(OsString, FileType)>> {
    let host = &backing.nodes.host;
    let place = host.open(path, OFlags::PATH | OFlags::DIRECTORY)?;
    let stat = Stat::cached_of(&place)?;
    if stat.device != device && host.filesystem(&place, &stat) == Filesystem::Remote {
        return Err(Errno::XDEV);
    }
    let mut names = Vec::new();
    for entry in Dir::new(reopen(&place, OFlags::RDONLY | OFlags::DIRECTORY)?)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." {
            let is_known = entry.file_type() != FileType::Unknown;
            names.push((name.into(), if is_known { entry.file_type() } else { Stat::cached_at(&place, name)?.kind() }));
        }
    }
    Ok(names)
}

/// Syncs a directory's entries. If it cannot be opened any more, all of its filesystem is synced through one above it.
pub fn sync(backing: &Backing, target: &Target) -> Result<()> {
    let open = |target: &Target| backing.nodes.reach(target, OFlags::RDONLY | OFlags::DIRECTORY).map(|(file, _)| file);
    if let Some(handle) = target.node.any_handle() {
        return handle.sync(false);
    }
    open(target).and_then(fs::fsync).or_else(|errno| {
        let mut above = target.node.ancestors().take_while(|above| above.device == target.node.device);
        let reached = above.find_map(|above| open(&backing.nodes.target(above)).ok());
        fs::syncfs(reached.filter(|_| matches!(errno, Errno::ACCESS | Errno::STALE)).ok_or(errno)?)
    })
}
