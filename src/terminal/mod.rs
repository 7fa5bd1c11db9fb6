//! The user's terminal, and the screen that the guarded program has drawn on it.

mod screen;

use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{self, Mode, OFlags};
use rustix::stdio;
use rustix::termios::{self, OptionalActions, Termios, Winsize, isatty};

pub use screen::Screen;

pub struct Terminal {
    file: std::fs::File,
    /// The modes to go back to, while they are changed.
    saved: Option<Termios>,
}

impl Terminal {
    /// The terminal of a standard stream, else the controlling one.
    pub fn find() -> Option<Self> {
        let open =
            |path: &std::ffi::CStr| fs::open(path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty());
        let file = match [stdio::stdin(), stdio::stdout(), stdio::stderr()].into_iter().find(|&stream| isatty(stream)) {
            Some(stream) if fs::fcntl_getfl(stream).is_ok_and(|flags| flags.contains(OFlags::RDWR)) => {
                rustix::io::fcntl_dupfd_cloexec(stream, 3)
            }
            Some(stream) => termios::ttyname(stream, Vec::new())
                .and_then(|name| open(&name))
                .or_else(|_| rustix::io::fcntl_dupfd_cloexec(stream, 3)),
            None => open(c"/dev/tty"),
        };
        Some(Self { file: file.ok()?.into(), saved: None })
    }

    /// Whether input and output are both a terminal, so that no other program of a pipeline shares it.
    pub fn is_interactive() -> bool {
        isatty(stdio::stdin()) && isatty(stdio::stdout())
    }

    pub fn modes(&self) -> rustix::io::Result<Termios> {
        termios::tcgetattr(&self.file)
    }

    pub fn size(&self) -> Winsize {
        termios::tcgetwinsize(&self.file).unwrap_or(Winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 })
    }

    /// Rows and columns, with the usual ones standing in where the terminal reports none.
    pub fn extent(&self) -> (u16, u16) {
        let size = self.size();
        (if size.ws_row == 0 { 24 } else { size.ws_row }, if size.ws_col == 0 { 80 } else { size.ws_col })
    }

    /// Whether this process may read from the terminal and change its modes.
    pub fn is_foreground(&self) -> bool {
        termios::tcgetpgrp(&self.file).ok().is_none_or(|group| group == rustix::process::getpgrp())
    }

    pub fn is_raw(&self) -> bool {
        self.saved.is_some()
    }

    /// Switches to raw mode, or back to the modes from before. Nothing that was typed is dropped.
    pub fn set_raw(&mut self, raw: bool) {
        let modes = match (raw, self.is_raw()) {
            (true, false) => {
                self.saved = self.modes().ok();
                self.saved.clone().map(|mut modes| {
                    modes.make_raw();
                    modes
                })
            }
            (false, true) => self.saved.take(),
            _ => None,
        };
        modes.inspect(|modes| termios::tcsetattr(&self.file, OptionalActions::Now, modes).unwrap_or_default());
    }

    /// A terminal that is gone shows at the next read, so failures are not reported here.
    pub fn write(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match self.file.write(bytes) {
                Ok(written) => bytes = &bytes[written..],
                // Another program may have left the shared description non-blocking.
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                    std::thread::sleep(std::time::Duration::from_millis(1))
                }
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                Err(_) => return,
            }
        }
    }
}

impl AsFd for Terminal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.set_raw(false);
    }
}
