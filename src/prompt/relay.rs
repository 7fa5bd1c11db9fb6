//! The terminal that `run` was started on: passes bytes to and from the sandbox's own, and puts
//! questions over the program's screen.
//!
//! While a question shows, the program's output is left unread, so it cannot draw over it. Answers are
//! read from the real terminal, which nothing inside can write to.

use std::collections::VecDeque;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::{self, Errno};
use rustix::stdio;
use rustix::termios::{self, LocalModes, SpecialCodeIndex, isatty};

use super::dialog::Dialog;
use super::panel;
use crate::session::{Answer, Channel, Event, Session};
use crate::sys::wait::{Bell, wait};
use crate::terminal::{Screen, Terminal};

/// How often to look whether the terminal can be used again. Nothing announces that.
const RECHECK: Duration = Duration::from_millis(200);
/// The most typing that is kept for a program that does not read it.
const MOST_TYPED: usize = 1 << 20;

struct Presence {
    bell: Bell,
    away: AtomicBool,
    /// The terminal exists, and this job is in its foreground.
    reachable: AtomicBool,
}

impl Channel for Presence {
    fn is_attended(&self) -> bool {
        self.reachable.load(Ordering::Relaxed) && !self.away.load(Ordering::Relaxed)
    }

    fn notify(&self, event: Event) {
        self.away.fetch_or(event == Event::TimedOut, Ordering::Relaxed);
        self.bell.ring();
    }
}

pub struct Relay {
    session: Arc<Session>,
    presence: Arc<Presence>,
    terminal: Terminal,
    master: OwnedFd,
    screen: Screen,
    dialog: Option<Dialog>,
    typed: VecDeque<u8>,
    /// Typing that the real terminal has shown already, and whose second echo is dropped.
    echoed: VecDeque<u8>,
    reads_terminal: bool,
    owns_terminal: bool,
    hung_up: bool,
}

impl Relay {
    pub fn new(session: Arc<Session>, terminal: Terminal, master: OwnedFd) -> std::io::Result<Self> {
        io::ioctl_fionbio(&master, true)?;
        let bell = Bell::new()?;
        let presence = Arc::new(Presence { bell, away: false.into(), reachable: false.into() });
        session.questions.channels.attach(presence.clone());
        let (screen, reads_terminal) = (Screen::new(terminal.extent()), isatty(stdio::stdin()));
        let owns_terminal = Terminal::is_interactive();
        let (typed, echoed) = Default::default();
        let mut relay = Self {
            session,
            presence,
            terminal,
            master,
            screen,
            dialog: None,
            typed,
            echoed,
            reads_terminal,
            owns_terminal,
            hung_up: false,
        };
        relay.refresh();
        Ok(relay)
    }

    /// Relays until one of `others` can be read.
    pub fn serve_until_readable(&mut self, others: &[BorrowedFd]) {
        loop {
            self.refresh();
            let reachable = self.presence.reachable.load(Ordering::Relaxed);
            // A pager further down the pipeline switches off line editing, and its keys are then its own.
            let takes_lines = self.reads_terminal
                && self.terminal.modes().is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON));
            let reads = reachable && (self.terminal.is_raw() || takes_lines) && self.typed.len() < MOST_TYPED;
            let listens = reads || (reachable && self.presence.away.load(Ordering::Relaxed));
            let mut flow = PollFlags::empty();
            flow.set(PollFlags::IN, self.dialog.is_none());
            flow.set(PollFlags::OUT, !self.typed.is_empty());

            let mut sources = vec![PollFd::new(&self.presence.bell, PollFlags::IN), PollFd::new(&self.master, flow)];
            sources.extend(others.iter().map(|&other| PollFd::from_borrowed_fd(other, PollFlags::IN)));
            sources.extend(listens.then(|| PollFd::new(&self.terminal, PollFlags::IN)));
            let recheck = (!self.hung_up && (!reachable || (self.reads_terminal && !reads))).then_some(RECHECK);
            wait(&mut sources, self.dialog.as_ref().map(|dialog| dialog.patience(Instant::now())).or(recheck));
            let ready: Vec<bool> = sources.iter().map(|source| !source.revents().is_empty()).collect();

            self.presence.bell.silence();
            if listens && ready[ready.len() - 1] {
                self.presence.away.store(false, Ordering::Relaxed);
                if reads {
                    self.read_terminal();
                }
            }
            if let Some(answer) = self.dialog.as_mut().and_then(|dialog| dialog.tick(Instant::now())) {
                self.answer(answer);
            }
            if let Ok(written) = io::write(&self.master, self.typed.as_slices().0) {
                self.typed.drain(..written);
            }
            if ready[1] && self.dialog.is_none() {
                self.pass_output();
            }
            if ready[2..2 + others.len()].contains(&true) {
                return;
            }
        }
    }

    /// Brings the terminal's mode and the question on it up to date.
    fn refresh(&mut self) {
        let reachable = !self.hung_up && self.terminal.is_foreground();
        self.presence.reachable.store(reachable, Ordering::Relaxed);
        let open = if reachable { self.session.questions.ids() } else { Vec::new() };
        if let Some(settled) = self.dialog.take_if(|dialog| !open.contains(&dialog.question.id)) {
            self.typed.extend(settled.withdraw());
        }
        if self.dialog.is_none() {
            self.dialog = open
                .first()
                .and_then(|&id| self.session.questions.get(id))
                .map(|question| Dialog::new(question, Instant::now()));
            if self.dialog.is_some() && !self.screen.is_covered() {
                // What the program printed just before belongs on the screen behind the question.
                (0..8).take_while(|_| self.pass_output()).for_each(drop);
                self.terminal.write(b"\x07");
            }
        }
        let drawn = match &self.dialog {
            Some(dialog) => self.screen.cover(&panel::draw(
                dialog,
                open.len() - 1,
                &self.session.places.home,
                self.terminal.extent(),
            )),
            None => self.screen.uncover(),
        };
        let cooked = LocalModes::ICANON | LocalModes::ECHO;
        let wants_keys = || termios::tcgetattr(&self.master).is_ok_and(|modes| !modes.local_modes.contains(cooked));
        let raw = reachable && (self.owns_terminal || self.dialog.is_some() || wants_keys());
        self.terminal.set_raw(raw);
        self.terminal.write(drawn.as_bytes());
    }

    fn read_terminal(&mut self) {
        let modes = self.terminal.modes().ok();
        let by_line = modes.as_ref().filter(|modes| modes.local_modes.contains(LocalModes::ICANON));
        if !self.terminal.is_raw() && modes.is_some() && by_line.is_none() {
            return;
        }
        let mut buffer = [0; 4096];
        match (io::read(&self.terminal, &mut buffer), by_line, &mut self.dialog) {
            (Ok(0), Some(modes), _) => self.typed.push_back(modes.special_codes[SpecialCodeIndex::VEOF]),
            (Err(Errno::AGAIN | Errno::INTR), ..) => {}
            (Ok(0) | Err(_), ..) => self.hung_up = true,
            (Ok(length), _, Some(dialog)) => {
                let reaction = dialog.input(&buffer[..length], Instant::now());
                self.typed.extend(reaction.for_agent);
                reaction.answer.into_iter().for_each(|answer| self.answer(answer));
            }
            (Ok(length), _, None) => {
                self.typed.extend(&buffer[..length]);
                if by_line.is_some() {
                    self.echoed.extend(
                        buffer[..length]
                            .iter()
                            .flat_map(|byte| if *byte == b'\n' { b"\r\n" } else { std::slice::from_ref(byte) }),
                    );
                }
            }
        }
    }

    fn answer(&mut self, answer: Answer) {
        // Another channel may have been first, and then this answer is simply late.
        self.dialog
            .as_ref()
            .inspect(|dialog| self.session.questions.answer(dialog.question.id, answer).unwrap_or_default());
    }

    /// Says whether there was any.
    fn pass_output(&mut self) -> bool {
        let mut buffer = [0; 1 << 14];
        let Ok(length @ 1..) = io::read(&self.master, &mut buffer) else { return false };
        let echo = buffer[..length].iter().zip(&self.echoed).take_while(|(a, b)| a == b).count();
        self.echoed.drain(..if echo < length { self.echoed.len() } else { echo });
        self.terminal.write(&self.screen.feed(&buffer[echo..length]));
        true
    }

    pub fn resize(&mut self) {
        self.screen.resize(self.terminal.extent());
        let _ = termios::tcsetwinsize(&self.master, self.terminal.size());
    }

    /// Takes the terminal again after a stop, before the program goes on.
    pub fn resume(&mut self) {
        self.resize();
        self.refresh();
    }

    /// Shows the program's last output and gives the terminal back, before the guard stops or ends.
    pub fn release(&mut self) {
        self.presence.reachable.store(false, Ordering::Relaxed);
        self.typed.extend(self.dialog.take().map(Dialog::withdraw).unwrap_or_default());
        self.terminal.write(self.screen.uncover().as_bytes());
        (0..64).take_while(|_| self.pass_output()).for_each(drop);
        self.terminal.write(&self.screen.take_rest());
        self.terminal.set_raw(false);
    }
}
