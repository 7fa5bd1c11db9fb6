//! Unprivileged fanotify, which unlike inotify tells this process's own changes from others'.

use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::io::{Errno, Result};

use super::check;

/// The events that each watch asks for, apart from renames.
const EVENTS: u64 = libc::FAN_CREATE
    | libc::FAN_DELETE
    | libc::FAN_MODIFY
    | libc::FAN_ATTRIB
    | libc::FAN_CLOSE_WRITE
    | libc::FAN_ONDIR
    | libc::FAN_EVENT_ON_CHILD;

/// How an event identifies a directory: by its filesystem's id, followed by its file handle.
pub type DirectoryKey = Box<[u8]>;

/// A name in a directory. The name `.` is the directory itself.
#[derive(Clone, Copy)]
pub struct EventName<'a> {
    /// The bytes of the directory's [`DirectoryKey`].
    pub directory: &'a [u8],
    pub name: &'a OsStr,
}

/// One event, which borrows from the buffer that it was read into.
pub struct FanotifyEvent<'a> {
    pub mask: u64,
    /// This process made the change.
    pub is_own: bool,
    /// Where the event happened. For a rename this is the old name, if its directory is watched.
    pub at: Option<EventName<'a>>,
    /// The new name of a rename, if its directory is watched.
    pub to: Option<EventName<'a>>,
}

/// A fanotify group: a set of watches with one queue of events.
pub struct Fanotify(OwnedFd);

impl Fanotify {
    pub fn new() -> Result<Self> {
        let flags = libc::FAN_CLOEXEC | libc::FAN_NONBLOCK | libc::FAN_REPORT_DFID_NAME;
        // SAFETY: the call takes no pointer.
        let fd = check(unsafe { libc::fanotify_init(flags, 0) })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    pub fn watch(&self, directory: impl AsFd) -> Result<()> {
        self.mark(directory.as_fd(), libc::FAN_MARK_ADD)
    }

    pub fn unwatch(&self, directory: impl AsFd) -> Result<()> {
        self.mark(directory.as_fd(), libc::FAN_MARK_REMOVE)
    }

    fn mark(&self, directory: BorrowedFd, how: u32) -> Result<()> {
        let group = self.0.as_raw_fd();
        let directory = directory.as_raw_fd();
        let mark_with = |rename_events| {
            // SAFETY: the path is a valid C string.
            check(unsafe { libc::fanotify_mark(group, how, EVENTS | rename_events, directory, c".".as_ptr()) })
        };
        // Before Linux 5.17, a rename is reported as two events that nothing ties together.
        match mark_with(libc::FAN_RENAME) {
            Err(Errno::INVAL) => mark_with(libc::FAN_MOVE).map(drop),
            other => other.map(drop),
        }
    }

    /// Reads one buffer of queued events and passes them to `each`. Says whether there were any.
    pub fn read(&self, buffer: &mut [u8], mut each: impl FnMut(FanotifyEvent)) -> bool {
        let Ok(length) = rustix::io::read(&self.0, &mut *buffer) else {
            return false;
        };
        let own_pid = std::process::id();
        let mut rest = &buffer[..length];
        // Each record begins with its own length.
        while let Some(record_length) = u32_at(rest, 0)
            && let Some((record, after)) = rest.split_at_checked(record_length as usize)
        {
            if let Some(event) = parse(record, own_pid) {
                each(event);
            }
            rest = after;
        }
        true
    }
}

impl AsFd for Fanotify {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Reads a 24-byte `fanotify_event_metadata`, and each `fanotify_event_info_fid` behind it.
fn parse(record: &[u8], own_pid: u32) -> Option<FanotifyEvent<'_>> {
    // The metadata has the mask at offset 8, and the pid at offset 20.
    let mask = u64::from_ne_bytes(*record.get(8..)?.first_chunk()?);
    let mut event = FanotifyEvent { mask, is_own: u32_at(record, 20)? == own_pid, at: None, to: None };
    let mut rest = record.get(24..)?;
    // Each info record begins with its type, a byte of padding and its length in two bytes.
    while let Some(&[kind, _, low, high]) = rest.first_chunk() {
        let (info, after) = rest.split_at_checked(u16::from_ne_bytes([low, high]).into())?;
        // Then come 8 bytes of filesystem id, the handle's length and type in 4 bytes each, the handle, and the name.
        let (directory, name) = info.get(4..)?.split_at_checked(16 + u32_at(info, 12)? as usize)?;
        let event_name = Some(EventName { directory, name: OsStr::from_bytes(name.split(|&byte| byte == 0).next()?) });
        if kind == libc::FAN_EVENT_INFO_TYPE_NEW_DFID_NAME {
            event.to = event_name;
        } else {
            event.at = event_name;
        }
        rest = after;
    }
    Some(event)
}

/// The key under which events in `directory` will come.
pub fn key_of(directory: impl AsFd) -> Result<DirectoryKey> {
    const ROOM: usize = libc::MAX_HANDLE_SZ as usize;
    // This array is a `struct file_handle`: length, type and bytes.
    let mut handle = [0u32; 2 + ROOM / 4];
    let fd = directory.as_fd().as_raw_fd();
    let mut mount = 0i32;
    let mut encode = |flags: i32| {
        handle[0] = ROOM as u32;
        // SAFETY: the handle has the room that its first field states; all pointers outlive the call.
        check(unsafe {
            libc::syscall(libc::SYS_name_to_handle_at, fd, c"".as_ptr(), handle.as_mut_ptr(), &mut mount, flags)
        })
    };
    // Linux 6.5 brought AT_HANDLE_FID, without which overlayfs gives no handle.
    encode(libc::AT_EMPTY_PATH | libc::AT_HANDLE_FID).or_else(|_| encode(libc::AT_EMPTY_PATH))?;
    let filesystem = rustix::fs::fstatvfs(directory)?.f_fsid;
    // The key is laid out as in an event. See `parse`.
    let words = [filesystem as u32, (filesystem >> 32) as u32].into_iter().chain(handle);
    Ok(words.flat_map(u32::to_ne_bytes).take(16 + handle[0] as usize).collect())
}
