//! The user's terminal, and the screen that the guarded program has drawn on it.

mod screen;

use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{self, Mode, OFlags};
use rustix::stdio;
use rustix::termios::{self, OptionalActions, Termios, Winsize, isatty};

pub use screen::Screen;

/// The user's real terminal. Dropping it restores the modes that it had.
pub struct Terminal {
    file: std::fs::File,
    /// The modes to go back to. This is set only while the terminal is in raw mode.
    saved: Option<Termios>,
}

impl Terminal {
    /// Opens the terminal of the first standard stream that has one, or else the controlling terminal.
    pub fn find() -> Option<Self> {
        let open =
            |path: &std::ffi::CStr| fs::open(path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty());
        let file = match [stdio::stdin(), stdio::stdout(), stdio::stderr()].into_iter().find(|&stream| isatty(stream)) {
            Some(stream) if fs::fcntl_getfl(stream).is_ok_and(|flags| flags.contains(OFlags::RDWR)) => {
                rustix::io::fcntl_dupfd_cloexec(stream, 3)
            }
            // The stream is open in one direction only, so its terminal is opened again by name if possible.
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

    /// The numbers of rows and columns. A terminal that reports none is taken to have 24 and 80.
    pub fn extent(&self) -> (u16, u16) {
        let size = self.size();
        let rows = if size.ws_row == 0 { 24 } else { size.ws_row };
        let columns = if size.ws_col == 0 { 80 } else { size.ws_col };
        (rows, columns)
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
        if raw && !self.is_raw() {
            self.saved = self.modes().ok();
            if let Some(mut modes) = self.saved.clone() {
                modes.make_raw();
                self.set_modes(&modes);
            }
        } else if !raw && let Some(modes) = self.saved.take() {
            self.set_modes(&modes);
        }
    }

    fn set_modes(&self, modes: &Termios) {
        let _ = termios::tcsetattr(&self.file, OptionalActions::Now, modes);
    }

    pub fn ring_bell(&mut self) {
        self.write(b"\x07");
    }

    /// Writes all of `bytes`. Failures are not reported, since the next read shows that the terminal is gone.
    pub fn write(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match self.file.write(bytes) {
                Ok(written) => bytes = &bytes[written..],
                // Another program may have left the shared open file description non-blocking.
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
