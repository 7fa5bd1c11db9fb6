//! Reading directories.

use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rustix::fs::{self, Dir, FileType, OFlags, RawDir, SeekFrom};
use rustix::io::Errno;

use super::{Backing, Entry, Handle, Naming, Result, Stat, Target};
use crate::access::Boundary;
use crate::sys::filesystem::Filesystem;

/// One entry of a listing.
pub struct Listed<'a> {
    pub name: &'a OsStr,
    /// Where the listing goes on after it. These are the host's own offsets, so a directory that
    /// changes meanwhile lists as it would there.
    pub next: u64,
    pub entry: Entry,
}

impl Backing {
    /// Passes entries from `offset` on to `add` until it says that one did not fit.
    pub fn list(
        &self,
        target: &Target,
        handle: &Handle,
        offset: u64,
        shown: impl Fn(&Boundary, bool) -> bool,
        naming: Naming,
        mut add: impl FnMut(Listed) -> bool,
    ) -> Result<()> {
        // The kernel takes only an empty reply for the end.
        if offset != 0 && handle.end.swap(0, Ordering::Relaxed) == offset {
            return Ok(());
        }
        let (lasts, directory, own) = (self.trust(target), handle.file()?, Stat::of(handle.file()?)?);
        let sealed = self.host.filesystem(directory, &own) == Filesystem::Sealed;
        fs::seek(directory, SeekFrom::Start(offset))?;
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut entries = RawDir::new(directory, &mut buffer);
        let mut reached = None;
        while let Some(found) = entries.next() {
            let found = match found {
                Ok(found) => found,
                // The lookups that were counted so far have to reach the kernel.
                Err(errno) if reached.is_some() || errno == Errno::NOENT => return Ok(()),
                Err(errno) => return Err(errno),
            };
            let name = OsStr::from_bytes(found.file_name().to_bytes());
            let uncounted = |id: u64, kind: FileType| {
                let mut stat = own;
                stat.raw.stx_mode = kind.as_raw_mode() as u16;
                Entry { id, number: id, stat, name_lasts: Duration::ZERO, attributes_last: Duration::ZERO }
            };
            let (entry, counted) = if name == "." || name == ".." {
                (uncounted(self.nodes.number(own.device, found.ino()), FileType::Directory), false)
            } else {
                let (path, stat) = (target.path.child(name), Stat::at(directory, name));
                let is_dir = stat.map_or(found.file_type() == FileType::Directory, |stat| stat.is_dir());
                match stat {
                    _ if sealed || !shown(&path, is_dir) => continue,
                    Err(Errno::NOENT) => continue,
                    // Another filesystem is entered by a lookup, which also checks what sort it is.
                    Ok(stat)
                        if stat.device != own.device
                            && !is_dir
                            && self
                                .host
                                .known_filesystem(stat.device)
                                .is_none_or(|sort| sort == Filesystem::Sealed) =>
                    {
                        (uncounted(self.nodes.unused_id(), stat.kind()), false)
                    }
                    Ok(stat) => (self.enter(&target.node, name, &path, stat, lasts, naming).1, true),
                    // A name can be listed without the right to look at it. Its id lasts no time at all.
                    Err(_) => (uncounted(self.nodes.unused_id(), found.file_type()), false),
                }
            };
            let id = entry.id;
            if !add(Listed { name, next: found.next_entry_cookie(), entry }) {
                self.forget(id, counted.into());
                return Ok(());
            }
            reached = Some(found.next_entry_cookie());
        }
        handle.end.store(reached.unwrap_or(0), Ordering::Relaxed);
        Ok(())
    }

    /// The names in a directory, each with its sort, for the guard's own use.
    pub fn names_in(&self, path: &Boundary) -> Result<Vec<(OsString, FileType)>> {
        let directory = self.host.open(path, OFlags::RDONLY | OFlags::DIRECTORY)?;
        let mut names = Vec::new();
        for entry in Dir::read_from(&directory)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." {
                let kind = if entry.file_type() == FileType::Unknown {
                    Stat::at(&directory, name)?.kind()
                } else {
                    entry.file_type()
                };
                names.push((name.into(), kind));
            }
        }
        Ok(names)
    }
}
