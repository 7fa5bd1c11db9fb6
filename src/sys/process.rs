//! Processes: forking, exiting, limits, descriptors and peers.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};

use rustix::fs::{self, Dir, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};

use super::check;

/// Forks. The parent gets the child's id, and the child gets `None`. The call fails unless `/proc` shows that the
/// process has one thread.
pub fn fork() -> Result<Option<Pid>> {
    // A task directory has two links of its own and one for each thread.
    if fs::stat("/proc/self/task")?.st_nlink != 3 {
        return Err(Errno::BUSY);
    }
    // SAFETY: the process has one thread, so the child inherits no lock that another holds.
    check(unsafe { libc::fork() }).map(Pid::from_raw)
}

/// Ends the process at once, with no destructor run and no buffer flushed.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` takes no pointer and does not return.
    unsafe { libc::_exit(status) }
}

/// Lets go of every open file above descriptor 2, except those in `keep`. This function is meant for the child of a
/// fork.
///
/// No descriptor's number is freed: each then stands for an empty pipe. A value that owns one can therefore still use
/// and close it, and never reaches a file that is opened later.
pub fn release_descriptors_except(keep: &[BorrowedFd]) -> Result<()> {
    // An inherited descriptor may lie above the soft limit, where none can be replaced.
    let limit = getrlimit(Resource::Nofile);
    raise_descriptor_limit();
    let (empty, _) = pipe_with(PipeFlags::CLOEXEC)?;
    let mut listing = Dir::new(fs::open("/proc/self/fd", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)?;
    let own = [empty.as_raw_fd(), listing.fd()?.as_raw_fd()];
    while let Some(entry) = listing.read() {
        let Ok(fd) = entry?.file_name().to_string_lossy().parse::<RawFd>() else { continue };
        if fd > 2 && !own.contains(&fd) && keep.iter().all(|kept| kept.as_raw_fd() != fd) {
            // SAFETY: this takes no pointer, and `fd` stays open, so whatever owns it still does.
            check(unsafe { libc::dup3(empty.as_raw_fd(), fd, libc::O_CLOEXEC) })?;
        }
    }
    setrlimit(Resource::Nofile, limit)
}

/// Marks every descriptor above 2 to be closed by the next exec.
pub fn close_extra_on_exec() -> Result<()> {
    let flags = libc::CLOSE_RANGE_CLOEXEC;
    // SAFETY: this only sets a flag on descriptors; none is closed here.
    check(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, flags) }).map(drop)
}

/// Raises the soft descriptor limit to the hard one: each file open inside is one of the guard's.
pub fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // A limit that stays low costs only an earlier EMFILE.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// Reads a hard limit of another process or thread.
pub fn hard_limit_of(tid: u32, resource: Resource) -> Result<u64> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: no new limit is passed, and `limit` outlives the call.
    check(unsafe { libc::prlimit64(tid as i32, resource as _, std::ptr::null(), &mut limit) })?;
    Ok(limit.rlim_max)
}

/// Closes a descriptor and reports the result, which is where a network filesystem puts late errors.
pub fn close_checked(file: OwnedFd) -> Result<()> {
    // SAFETY: the descriptor is owned, and is given up here.
    check(unsafe { libc::close(file.into_raw_fd()) }).map(drop)
}

/// Gives the pid and the uid of the process at the other end of a socket. The pid is 0 if that process is not visible
/// in this pid namespace.
pub fn peer_of(socket: impl AsFd) -> Result<(u32, u32)> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let fd = socket.as_fd().as_raw_fd();
    let mut length = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: `peer` has the stated length, and both outlive the call.
    check(unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut length) })?;
    Ok((peer.pid as u32, peer.uid))
}
