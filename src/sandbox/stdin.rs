//! Standard input that cannot be reopened for writing through `/proc/self/fd/0`.

use std::io::stdin;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{self, FileType, Mode, OFlags, SeekFrom};
use rustix::io::{self, Errno, ioctl_fionread};
use rustix::mount::MountAttrFlags;
use rustix::pipe::{self, PipeFlags, SpliceFlags};

use super::error::Step;
use crate::access::Problem;
use crate::sys::fd_path;
use crate::sys::namespace::copy_of;

const PAGE: usize = 4096;

/// What was put on descriptor 0 in place of the real input.
pub enum Input {
    Unchanged,
    /// The same file, seen through a read-only mount.
    File {
        real: OwnedFd,
    },
    /// A pipe of one page. Input is taken from a real pipe only once it has been read inside, so
    /// what the command leaves is still there for whoever reads next.
    Relayed {
        real: OwnedFd,
        is_pipe: bool,
        into: Option<OwnedFd>,
        lent: usize,
    },
}

impl Input {
    /// Must be called in the new mount namespace, while the host's files are still in view.
    pub fn protect() -> Result<Self, Problem> {
        let sort = |fd: BorrowedFd| fs::fstat(fd).map(|stat| FileType::from_raw_mode(stat.st_mode));
        let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        if streams.into_iter().any(|fd| {
            sort(fd) == Ok(FileType::Directory) || fs::fcntl_getfl(fd).is_ok_and(|flags| flags.contains(OFlags::PATH))
        }) {
            return Err(Problem::new(
                "a standard stream is a directory or a bare path, which would lead out of the sandbox",
                "redirect it",
            ));
        }
        let sort = sort(stdin().as_fd()).step("look at standard input")?;
        if sort == FileType::Socket || rustix::termios::isatty(stdin()) {
            return Ok(Self::Unchanged);
        }
        let real = io::fcntl_dupfd_cloexec(stdin(), 3).step("copy standard input")?;
        let (inside, input) = match read_only_twin(&real, sort) {
            Some(twin) => (twin, Self::File { real }),
            None => {
                let (inside, into) = pipe::pipe_with(PipeFlags::CLOEXEC).step("make a pipe")?;
                pipe::fcntl_setpipe_size(&into, PAGE)
                    .and_then(|_| io::ioctl_fionbio(&into, true))
                    .step("size a pipe")?;
                (inside, Self::Relayed { real, is_pipe: sort == FileType::Fifo, into: Some(into), lent: 0 })
            }
        };
        rustix::stdio::dup2_stdin(inside).step("replace standard input")?;
        Ok(input)
    }

    /// Passes input on until one of `others` can be read.
    pub fn serve_until_readable(&mut self, others: &[BorrowedFd]) {
        loop {
            let mut sources: Vec<PollFd> =
                others.iter().map(|&other| PollFd::from_borrowed_fd(other, PollFlags::IN)).collect();
            if let Self::Relayed { real, into: Some(into), lent, .. } = &*self {
                sources.push(if *lent > 0 {
                    PollFd::new(into, PollFlags::OUT)
                } else {
                    PollFd::new(real, PollFlags::IN)
                });
            }
            if poll(&mut sources, None).is_err()
                || sources[..others.len()].iter().any(|other| !other.revents().is_empty())
            {
                return;
            }
            self.relay();
        }
    }

    fn relay(&mut self) {
        let Self::Relayed { real, is_pipe, into: open @ Some(_), lent } = self else { return };
        let mut page = [0; PAGE];
        if *lent > 0 {
            return take(real, *is_pipe, std::mem::take(lent));
        }
        let passed = open.as_ref().map(|into| match is_pipe {
            true => pipe::tee(&real, into, PAGE, SpliceFlags::NONBLOCK),
            false => io::read(&real, &mut page).and_then(|length| io::write(into, &page[..length])),
        });
        match passed {
            Some(Ok(length @ 1..)) => *lent = length,
            // Something inside may have filled the pipe; it is then awaited like lent input.
            Some(Err(Errno::AGAIN)) => std::thread::sleep(std::time::Duration::from_millis(1)),
            _ => *open = None,
        }
    }

    /// Leaves the real input where the command stopped reading.
    pub fn finish(self) {
        match self {
            Self::Unchanged => {}
            Self::File { real } => drop(fs::tell(stdin()).and_then(|offset| fs::seek(real, SeekFrom::Start(offset)))),
            Self::Relayed { real, is_pipe, lent, .. } => {
                take(&real, is_pipe, lent.saturating_sub(ioctl_fionread(stdin()).unwrap_or(0) as usize))
            }
        }
    }
}

/// Removes from a real pipe what has been read inside.
fn take(real: &OwnedFd, is_pipe: bool, length: usize) {
    if is_pipe && length > 0 && ioctl_fionread(real).is_ok_and(|waiting| waiting > 0) {
        let _ = io::read(real, &mut [0; PAGE][..length]);
    }
}

fn read_only_twin(real: &OwnedFd, sort: FileType) -> Option<OwnedFd> {
    let identity = |fd: &OwnedFd| fs::fstat(fd).ok().map(|stat| (stat.st_dev, stat.st_ino));
    // A read-only mount does not stop writes to a device, and only /dev/null takes them harmlessly.
    if sort != FileType::RegularFile && fs::fstat(real).ok()?.st_rdev != fs::makedev(1, 3) {
        return None;
    }
    let named =
        fs::open(std::fs::read_link(fd_path(real)).ok()?, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mount =
        copy_of(named, MountAttrFlags::MOUNT_ATTR_RDONLY).ok().filter(|mount| identity(mount) == identity(real))?;
    let twin = fs::open(fd_path(&mount), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    fs::seek(&twin, SeekFrom::Start(fs::tell(real).ok()?)).ok()?;
    Some(twin)
}
