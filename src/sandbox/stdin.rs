//! Replaces standard input by one that cannot be reopened for writing through `/proc/self/fd/0`.

use std::io::stdin;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{self, FileType, Mode, OFlags, SeekFrom};
use rustix::io::{self, Errno, ioctl_fionread};
use rustix::mount::MountAttrFlags;
use rustix::pipe::{self, PipeFlags, SpliceFlags};

use super::error::OrCannot;
use crate::access::Problem;
use crate::sys::fd_path;
use crate::sys::namespace::clone_mounts;

const PAGE: usize = 4096;

/// What was put on descriptor 0 in place of the real input.
pub enum ProtectedStdin {
    Unchanged,
    /// The same file, seen through a read-only mount.
    File {
        real: OwnedFd,
    },
    /// A pipe of one page. Input is consumed from a real pipe only once it has been read inside, so what the command
    /// leaves is still there for whoever reads next.
    Relayed {
        real: OwnedFd,
        /// The real input is a pipe too.
        is_pipe: bool,
        /// The writing end, until the input has ended.
        writer: Option<OwnedFd>,
        /// How many bytes have been passed on, and are not yet known to have been read inside.
        unconfirmed: usize,
    },
}

impl ProtectedStdin {
    /// Must be called in the new mount namespace, while the host's files are still in view.
    pub fn protect() -> Result<Self, Problem> {
        let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        if streams.into_iter().any(leads_out_of_sandbox) {
            return Err(Problem::new(
                "a standard stream is a directory or a bare path, which would lead out of the sandbox",
                "redirect it",
            ));
        }
        let file_type = type_of(stdin().as_fd()).or_cannot("look at standard input")?;
        if file_type == FileType::Socket || rustix::termios::isatty(stdin()) {
            return Ok(Self::Unchanged);
        }
        let real = io::fcntl_dupfd_cloexec(stdin(), 3).or_cannot("copy standard input")?;
        let (inside, input) = match reopen_read_only(&real, file_type) {
            Some(reopened) => (reopened, Self::File { real }),
            None => {
                let (inside, writer) = pipe::pipe_with(PipeFlags::CLOEXEC).or_cannot("make a pipe")?;
                pipe::fcntl_setpipe_size(&writer, PAGE)
                    .and_then(|_| io::ioctl_fionbio(&writer, true))
                    .or_cannot("size a pipe")?;
                (
                    inside,
                    Self::Relayed { real, is_pipe: file_type == FileType::Fifo, writer: Some(writer), unconfirmed: 0 },
                )
            }
        };
        rustix::stdio::dup2_stdin(inside).or_cannot("replace standard input")?;
        Ok(input)
    }

    /// Passes input on until one of `others` can be read.
    pub fn serve_until_readable(&mut self, others: &[BorrowedFd]) {
        loop {
            let mut sources: Vec<PollFd> =
                others.iter().map(|&other| PollFd::from_borrowed_fd(other, PollFlags::IN)).collect();
            if let Self::Relayed { real, writer: Some(writer), unconfirmed, .. } = &*self {
                // A pipe of one page is writable only once it is empty.
                sources.push(if *unconfirmed > 0 {
                    PollFd::new(writer, PollFlags::OUT)
                } else {
                    PollFd::new(real, PollFlags::IN)
                });
            }
            if poll(&mut sources, None).is_err() {
                return;
            }
            if sources[..others.len()].iter().any(|other| !other.revents().is_empty()) {
                return;
            }
            self.relay();
        }
    }

    /// Consumes what has been read inside, if anything was passed on, and else passes the next page on.
    fn relay(&mut self) {
        let Self::Relayed { real, is_pipe, writer, unconfirmed } = self else { return };
        let Some(sink) = writer.as_ref() else { return };
        if *unconfirmed > 0 {
            consume(real, *is_pipe, *unconfirmed);
            *unconfirmed = 0;
            return;
        }
        let passed = if *is_pipe {
            pipe::tee(&real, sink, PAGE, SpliceFlags::NONBLOCK)
        } else {
            let mut page = [0; PAGE];
            io::read(&real, &mut page).and_then(|length| io::write(sink, &page[..length]))
        };
        match passed {
            Ok(length @ 1..) => *unconfirmed = length,
            // Something inside may have filled the pipe, so the next try comes after a pause.
            Err(Errno::AGAIN) => std::thread::sleep(std::time::Duration::from_millis(1)),
            Ok(0) | Err(_) => *writer = None,
        }
    }

    /// Leaves the real input where the command stopped reading.
    pub fn finish(self) {
        match self {
            Self::Unchanged => {}
            Self::File { real } => {
                if let Ok(offset) = fs::tell(stdin()) {
                    let _ = fs::seek(real, SeekFrom::Start(offset));
                }
            }
            Self::Relayed { real, is_pipe, unconfirmed, .. } => {
                let unread = ioctl_fionread(stdin()).unwrap_or(0) as usize;
                consume(&real, is_pipe, unconfirmed.saturating_sub(unread));
            }
        }
    }
}

fn type_of(fd: BorrowedFd) -> io::Result<FileType> {
    fs::fstat(fd).map(|stat| FileType::from_raw_mode(stat.st_mode))
}

/// Whether a descriptor is a directory or a bare path, through which the host's files could be reached.
fn leads_out_of_sandbox(fd: BorrowedFd) -> bool {
    type_of(fd) == Ok(FileType::Directory) || fs::fcntl_getfl(fd).is_ok_and(|flags| flags.contains(OFlags::PATH))
}

/// Removes from a real pipe what has been read inside.
fn consume(real: &OwnedFd, is_pipe: bool, length: usize) {
    if is_pipe && length > 0 && ioctl_fionread(real).is_ok_and(|waiting| waiting > 0) {
        let _ = io::read(real, &mut [0; PAGE][..length]);
    }
}

/// Opens the same file at the same offset through a read-only mount, if it is a regular file or `/dev/null` and still
/// has its name.
fn reopen_read_only(real: &OwnedFd, file_type: FileType) -> Option<OwnedFd> {
    let identity = |fd: &OwnedFd| fs::fstat(fd).ok().map(|stat| (stat.st_dev, stat.st_ino));
    // A read-only mount does not stop writes to a device, and only /dev/null takes them harmlessly.
    let null_device = fs::makedev(1, 3);
    if file_type != FileType::RegularFile && fs::fstat(real).ok()?.st_rdev != null_device {
        return None;
    }
    let path = std::fs::read_link(fd_path(real)).ok()?;
    let named = fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mount = clone_mounts(named, MountAttrFlags::MOUNT_ATTR_RDONLY).ok()?;
    if identity(&mount) != identity(real) {
        return None;
    }
    let reopened = fs::open(fd_path(&mount), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    fs::seek(&reopened, SeekFrom::Start(fs::tell(real).ok()?)).ok()?;
    Some(reopened)
}
