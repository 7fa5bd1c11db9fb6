//! Turns the guard's results into fuser's replies.

use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, UNIX_EPOCH};

use fuser::{
    FileAttr, FileHandle, FileType, FopenFlags, Generation, INodeNo, ReplyAttr, ReplyCreate, ReplyData,
    ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs, ReplyStatx, ReplyWrite, ReplyXattr, StatxAttr,
};
use rustix::fs::{self, OFlags};
use rustix::io::{Errno, Result};

use super::passthrough::{self, Passthrough};
use crate::backing::ops::entries::LookupResult;
use crate::backing::ops::entry::Entry;
use crate::backing::ops::files::Opened;
use crate::backing::ops::listing::Listed;
use crate::backing::{RequestId, Stat};
use crate::guard::{Attributes, ListingPart};

/// No id is ever given to a second file while the kernel knows the first.
const GENERATION: Generation = Generation(0);

/// Converts an error for a reply. `ENOSYS` becomes `EOPNOTSUPP`, since it would make the kernel stop sending that
/// request, and with it stop the policy.
pub fn errno(errno: Errno) -> fuser::Errno {
    let errno = if errno == Errno::NOSYS { Errno::OPNOTSUPP } else { errno };
    fuser::Errno::from_i32(errno.raw_os_error())
}

pub fn empty(reply: ReplyEmpty, result: Result<()>) {
    match result {
        Ok(()) => reply.ok(),
        Err(error) => reply.error(errno(error)),
    }
}

pub fn data(reply: ReplyData, result: std::result::Result<&[u8], &Errno>) {
    match result {
        Ok(bytes) => reply.data(bytes),
        Err(error) => reply.error(errno(*error)),
    }
}

pub fn written(reply: ReplyWrite, result: Result<usize>) {
    match result {
        Ok(length) => reply.written(length as u32),
        Err(error) => reply.error(errno(error)),
    }
}

pub fn statfs(reply: ReplyStatfs, result: Result<fs::StatVfs>) {
    match result {
        Ok(found) => reply.statfs(
            found.f_blocks,
            found.f_bfree,
            found.f_bavail,
            found.f_files,
            found.f_ffree,
            found.f_bsize as u32,
            found.f_namemax as u32,
            found.f_frsize as u32,
        ),
        Err(error) => reply.error(errno(error)),
    }
}

/// Replies with a value, for a caller with `room` bytes. A caller with none asks only for the size.
pub fn xattr(reply: ReplyXattr, room: u32, result: Result<Vec<u8>>) {
    match result {
        Ok(value) if room == 0 => reply.size(value.len() as u32),
        Ok(value) if value.len() > room as usize => reply.error(fuser::Errno::ERANGE),
        Ok(value) => reply.data(&value),
        Err(error) => reply.error(errno(error)),
    }
}

/// Sends the replies that depend on how files are shown to the kernel.
pub struct Replier {
    /// The user and group that every file seems to have. The kernel refuses to change a file whose ids are
    /// not mapped in the sandbox, before the host's permissions get a say.
    pub owner: Option<(u32, u32)>,
    /// An open may tell the kernel to send no `FLUSH` at each `close`.
    pub may_skip_flush: bool,
    pub passthrough: Passthrough,
    /// The FUSE device. It is set once the kernel has agreed on the filesystem.
    pub device: Arc<OnceLock<OwnedFd>>,
}

impl Replier {
    fn attributes(&self, number: u64, stat: &Stat) -> FileAttr {
        let raw = &stat.raw;
        let (uid, gid) = self.owner.unwrap_or((raw.stx_uid, raw.stx_gid));
        FileAttr {
            ino: INodeNo(number),
            size: raw.stx_size,
            blocks: raw.stx_blocks,
            atime: Stat::time(raw.stx_atime),
            mtime: Stat::time(raw.stx_mtime),
            ctime: Stat::time(raw.stx_ctime),
            crtime: UNIX_EPOCH,
            kind: match stat.kind() {
                fs::FileType::Directory => FileType::Directory,
                fs::FileType::Symlink => FileType::Symlink,
                fs::FileType::Fifo => FileType::NamedPipe,
                fs::FileType::Socket => FileType::Socket,
                fs::FileType::CharacterDevice => FileType::CharDevice,
                fs::FileType::BlockDevice => FileType::BlockDevice,
                fs::FileType::RegularFile | fs::FileType::Unknown => FileType::RegularFile,
            },
            perm: raw.stx_mode & 0o7777,
            nlink: raw.stx_nlink,
            uid,
            gid,
            rdev: fs::makedev(raw.stx_rdev_major, raw.stx_rdev_minor) as u32,
            blksize: raw.stx_blksize,
            flags: 0,
        }
    }

    pub fn entry(&self, reply: ReplyEntry, result: Result<Entry>) {
        match result {
            Ok(entry) => reply.entry_with_ttls(
                &entry.attribute_timeout,
                &entry.entry_timeout,
                &self.attributes(entry.id.0, &entry.stat),
                GENERATION,
            ),
            Err(error) => reply.error(errno(error)),
        }
    }

    pub fn found(&self, reply: ReplyEntry, result: Result<LookupResult>) {
        match result {
            Ok(LookupResult::Entry(entry)) => self.entry(reply, Ok(entry)),
            Ok(LookupResult::Missing(timeout)) => Self::missing(reply, timeout),
            Err(error) => reply.error(errno(error)),
        }
    }

    /// An entry with the id 0 is one that the kernel remembers as missing.
    fn missing(reply: ReplyEntry, timeout: Duration) {
        let time = UNIX_EPOCH;
        #[rustfmt::skip]
        let nothing = FileAttr {
            ino: INodeNo(0), size: 0, blocks: 0, atime: time, mtime: time, ctime: time, crtime: time,
            kind: FileType::RegularFile, perm: 0, nlink: 0, uid: 0, gid: 0, rdev: 0, blksize: 0, flags: 0,
        };
        reply.entry(&timeout, &nothing, GENERATION);
    }

    pub fn attr(&self, reply: ReplyAttr, result: Result<Attributes>) {
        match result {
            Ok(Attributes(entry)) => {
                reply.attr(&entry.attribute_timeout, &self.attributes(entry.inode_number, &entry.stat))
            }
            Err(error) => reply.error(errno(error)),
        }
    }

    pub fn statx(&self, reply: ReplyStatx, result: Result<Attributes>) {
        match result {
            Ok(Attributes(entry)) => {
                let attributes = StatxAttr {
                    btime: entry.stat.birth_time(),
                    ..self.attributes(entry.inode_number, &entry.stat).into()
                };
                reply.statx(&entry.attribute_timeout, &attributes);
            }
            Err(error) => reply.error(errno(error)),
        }
    }

    /// Replies to `READDIRPLUS`. The entries must have been chosen to fit.
    pub fn listed(&self, request: RequestId, mut reply: ReplyDirectoryPlus, result: Result<ListingPart>) {
        let listed = match result {
            Ok(ListingPart { entries, is_restricted: true }) if entries.is_empty() => {
                return self.end_without_completing(request, reply);
            }
            Ok(listing) => listing.entries,
            Err(error) => return reply.error(errno(error)),
        };
        for Listed { name, next, entry } in listed {
            let attributes = self.attributes(entry.id.0, &entry.stat);
            let Entry { attribute_timeout, entry_timeout, .. } = &entry;
            let _ = reply.add_with_ttls(
                attributes.ino,
                next,
                name,
                attribute_timeout,
                entry_timeout,
                &attributes,
                GENERATION,
            );
        }
        reply.ok();
    }

    /// Ends a listing without letting the kernel keep it. An empty reply would tell the kernel that its copy is
    /// complete, and fit for any caller. A reply that is too short to hold an entry only ends the listing. fuser cannot
    /// send such a reply, so it is written here.
    fn end_without_completing(&self, request: RequestId, reply: ReplyDirectoryPlus) {
        // A `fuse_out_header` of 16 bytes (length, error and request id), and then 8 bytes of filler.
        let length = 24u32;
        let error = 0i32;
        let filler = [0; 8];
        let message = [&length.to_ne_bytes()[..], &error.to_ne_bytes(), &request.0.to_ne_bytes(), &filler].concat();
        if let Some(device) = self.device.get() {
            let _ = rustix::io::write(device, &message);
        }
        // The kernel ignores this second reply, unless the first has failed.
        reply.error(fuser::Errno::EIO);
    }

    fn open_flags(&self, opened: &Opened, flags: OFlags) -> FopenFlags {
        let mut open = FopenFlags::empty();
        open.set(FopenFlags::FOPEN_KEEP_CACHE, opened.keep_cache);
        open.set(FopenFlags::FOPEN_CACHE_DIR, flags.contains(OFlags::DIRECTORY));
        open.set(FopenFlags::FOPEN_NOFLUSH, self.may_skip_flush && !opened.wants_flush);
        open.set(FopenFlags::FOPEN_DIRECT_IO, opened.handle.is_direct);
        open
    }

    pub fn opened(&self, reply: ReplyOpen, flags: OFlags, result: Result<&Opened>) {
        match result {
            Ok(opened) => {
                let handle = FileHandle(opened.handle.id.0);
                let open = self.open_flags(opened, flags);
                match self.passthrough.join(&opened.handle) {
                    Some(backing) => reply.opened_passthrough(handle, open & passthrough::FLAGS, &backing),
                    None => reply.opened(handle, open),
                }
            }
            Err(error) => reply.error(errno(error)),
        }
    }

    pub fn created(&self, reply: ReplyCreate, flags: OFlags, result: Result<(Entry, Opened)>) {
        match result {
            Ok((entry, opened)) => {
                let attributes = self.attributes(entry.id.0, &entry.stat);
                let open = self.open_flags(&opened, flags - OFlags::DIRECTORY);
                let handle = FileHandle(opened.handle.id.0);
                if let Some(backing) = self.passthrough.begin(&reply, entry.id, &opened, flags) {
                    return reply.created_passthrough(
                        &entry.attribute_timeout.min(entry.entry_timeout),
                        &attributes,
                        GENERATION,
                        handle,
                        open & passthrough::FLAGS,
                        &backing,
                    );
                }
                reply.created_with_ttls(
                    &entry.attribute_timeout,
                    &entry.entry_timeout,
                    &attributes,
                    GENERATION,
                    handle,
                    open,
                );
            }
            Err(error) => reply.error(errno(error)),
        }
    }
}
