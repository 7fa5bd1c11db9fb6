//! Unprivileged fanotify, which unlike inotify tells this process's own changes from others'.

use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::io::Result;

use super::check;

const NAME_EVENTS: u64 = libc::FAN_CREATE | libc::FAN_DELETE | libc::FAN_MOVE;
const EVENTS: u64 = NAME_EVENTS
    | libc::FAN_MODIFY
    | libc::FAN_ATTRIB
    | libc::FAN_CLOSE_WRITE
    | libc::FAN_ONDIR
    | libc::FAN_EVENT_ON_CHILD;

/// What an event calls a directory: its filesystem's id and its file handle.
pub type DirectoryKey = Box<[u8]>;

/// A change that another process made.
pub enum Event<'a> {
    /// Events were lost.
    Overflow,
    Change {
        directory: &'a [u8],
        /// `.` for the directory itself.
        name: &'a OsStr,
        /// The name was made, removed or moved, as opposed to its file being changed.
        renamed: bool,
    },
}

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
        let (group, directory) = (self.0.as_raw_fd(), directory.as_raw_fd());
        // SAFETY: the path is a valid C string.
        check(unsafe { libc::fanotify_mark(group, how, EVENTS, directory, c".".as_ptr()) }).map(drop)
    }

    /// Passes on one buffer of queued events, and says whether there were any.
    pub fn read(&self, buffer: &mut [u8], mut each: impl FnMut(Event)) -> bool {
        let Ok(length) = rustix::io::read(&self.0, &mut *buffer) else {
            return false;
        };
        let own = std::process::id();
        let mut rest = &buffer[..length];
        while let Some((record, after)) = word(rest, 0).and_then(|n| rest.split_at_checked(n as usize)) {
            if word(record, 20) != Some(own)
                && let Some(event) = parse(record)
            {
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

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Reads a 24-byte `fanotify_event_metadata` and the `fanotify_event_info_fid` behind it.
fn parse(record: &[u8]) -> Option<Event<'_>> {
    let mask = u64::from_ne_bytes(*record.get(8..)?.first_chunk()?);
    if mask & libc::FAN_Q_OVERFLOW != 0 {
        return Some(Event::Overflow);
    }
    let info = record.get(28..)?;
    let (directory, name) = info.split_at_checked(16 + word(info, 8)? as usize)?;
    let name = OsStr::from_bytes(name.split(|&byte| byte == 0).next()?);
    Some(Event::Change { directory, name, renamed: mask & NAME_EVENTS != 0 })
}

/// The key under which events in `directory` will come.
pub fn key_of(directory: impl AsFd) -> Result<DirectoryKey> {
    const ROOM: usize = libc::MAX_HANDLE_SZ as usize;
    // A `struct file_handle`: length, type, bytes.
    let mut handle = [0u32; 2 + ROOM / 4];
    let (fd, mut mount) = (directory.as_fd().as_raw_fd(), 0i32);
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
    let words = [filesystem as u32, (filesystem >> 32) as u32].into_iter().chain(handle);
    Ok(words.flat_map(u32::to_ne_bytes).take(16 + handle[0] as usize).collect())
}
