//! Unprivileged fanotify, which unlike inotify tells this process's own changes from others'.

use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::io::{Errno, Result};

use super::check;

const EVENTS: u64 = libc::FAN_CREATE
    | libc::FAN_DELETE
    | libc::FAN_MODIFY
    | libc::FAN_ATTRIB
    | libc::FAN_CLOSE_WRITE
    | libc::FAN_ONDIR
    | libc::FAN_EVENT_ON_CHILD;

/// What an event calls a directory: its filesystem's id and its file handle.
pub type DirectoryKey = Box<[u8]>;

/// A name in a directory. The name `.` is the directory itself.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub directory: &'a [u8],
    pub name: &'a OsStr,
}

pub struct Event<'a> {
    pub mask: u64,
    /// This process made the change.
    pub is_own: bool,
    /// Where it happened. For a rename this is the old name, if its directory is watched.
    pub at: Option<Place<'a>>,
    /// The new name of a rename, if its directory is watched.
    pub to: Option<Place<'a>>,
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
        let mark = |moves| check(unsafe { libc::fanotify_mark(group, how, EVENTS | moves, directory, c".".as_ptr()) });
        // Before Linux 5.17, a rename is reported as two events that nothing ties together.
        match mark(libc::FAN_RENAME) {
            Err(Errno::INVAL) => mark(libc::FAN_MOVE).map(drop),
            other => other.map(drop),
        }
    }

    /// Passes on one buffer of queued events, and says whether there were any.
    pub fn read(&self, buffer: &mut [u8], mut each: impl FnMut(Event)) -> bool {
        let Ok(length) = rustix::io::read(&self.0, &mut *buffer) else {
            return false;
        };
        let own = std::process::id();
        let mut rest = &buffer[..length];
        while let Some((record, after)) = word(rest, 0).and_then(|n| rest.split_at_checked(n as usize)) {
            if let Some(event) = parse(record, own) {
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

/// Reads a 24-byte `fanotify_event_metadata`, and each `fanotify_event_info_fid` behind it.
fn parse(record: &[u8], own_pid: u32) -> Option<Event<'_>> {
    let mask = u64::from_ne_bytes(*record.get(8..)?.first_chunk()?);
    let mut event = Event { mask, is_own: word(record, 20)? == own_pid, at: None, to: None };
    let mut rest = record.get(24..)?;
    while let Some(&[kind, _, low, high]) = rest.first_chunk() {
        let (info, after) = rest.split_at_checked(u16::from_ne_bytes([low, high]).into())?;
        let (directory, name) = info.get(4..)?.split_at_checked(16 + word(info, 12)? as usize)?;
        let place = Some(Place { directory, name: OsStr::from_bytes(name.split(|&byte| byte == 0).next()?) });
        if kind == libc::FAN_EVENT_INFO_TYPE_NEW_DFID_NAME {
            event.to = place;
        } else {
            event.at = place;
        }
        rest = after;
    }
    Some(event)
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
