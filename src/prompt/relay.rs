//! The terminal that `run` was started on: passes bytes to and from the sandbox's own, and puts
//! questions over the program's screen.
//!
//! While a question shows, the program's output is left unread, so it cannot draw over it. Answers are
//! read from the real terminal, which nothing inside can write to. Other keys are held meanwhile.

use std::collections::VecDeque;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::{self, Errno};
use rustix::stdio;
use rustix::termios::{self, LocalModes, SpecialCodeIndex, isatty};

use super::dialog::{Dialog, Reaction};
use super::held::{Fate, HeldKeys};
use super::input::{self, Input};
use super::{panel, paste};
use crate::access::Boundary;
use crate::session::{Answer, Channel, Event, Session};
use crate::sys::schedule;
use crate::sys::wait::{Bell, is_readable, wait};
use crate::terminal::{Screen, Terminal};

/// How often to look whether the terminal can be used again. Nothing announces that.
const RECHECK: Duration = Duration::from_millis(200);
/// The most typing that is kept for a program that does not read it.
const MOST_TYPED: usize = 1 << 20;

/// How long the program's screen stays covered after a question, so that a late key is still held.
const AFTERMATH: Duration = Duration::from_millis(400);
/// The same, when the user has to be told that keys were dropped.
const NOTICE: Duration = Duration::from_millis(1500);
/// For how long keys are still dropped once a screen shows that the user has not seen before.
const FIRST_LOOK: Duration = Duration::from_millis(600);
/// How long a paste waits for its files, which may lie on a filesystem that is stuck.
const PASTE_PATIENCE: Duration = Duration::from_secs(2);

/// Makes one of the host's files visible inside, if it lies where the sandbox has its own.
pub type CarryIn = Arc<dyn Fn(&Boundary) + Send + Sync>;

/// The time for which the program's screen is covered.
struct Covered {
    keys: HeldKeys,
    /// When the last question went, unless one is showing.
    closed: Option<Instant>,
}

impl Covered {
    fn end(&self) -> Option<Instant> {
        Some(self.closed? + if self.keys.fate() == Fate::Dropped { NOTICE } else { AFTERMATH })
    }
}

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
    covered: Option<Covered>,
    /// When the program last drew, unless a key has gone to it since.
    drawn: Option<Instant>,
    /// Until then, the user cannot have read what the program has drawn behind a question.
    unread_until: Instant,
    input: Input,
    carry_in: CarryIn,
    typed: VecDeque<u8>,
    /// Typing that the real terminal has shown already, and whose second echo is dropped.
    echoed: VecDeque<u8>,
    reads_terminal: bool,
    owns_terminal: bool,
    hung_up: bool,
}

impl Relay {
    pub fn new(session: Arc<Session>, terminal: Terminal, master: OwnedFd, carry_in: CarryIn) -> std::io::Result<Self> {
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
            covered: None,
            drawn: None,
            unread_until: Instant::now(),
            input: Input::default(),
            carry_in,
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
            flow.set(PollFlags::IN, self.covered.is_none());
            flow.set(PollFlags::OUT, !self.typed.is_empty());

            let mut sources = vec![PollFd::new(&self.presence.bell, PollFlags::IN), PollFd::new(&self.master, flow)];
            sources.extend(others.iter().map(|&other| PollFd::from_borrowed_fd(other, PollFlags::IN)));
            sources.extend(listens.then(|| PollFd::new(&self.terminal, PollFlags::IN)));
            let recheck = (!self.hung_up && (!reachable || (self.reads_terminal && !reads))).then_some(RECHECK);
            let now = Instant::now();
            let uncovering = self.covered.as_ref().and_then(Covered::end).map(|end| end.saturating_duration_since(now));
            wait(&mut sources, self.dialog.as_ref().map(|dialog| dialog.patience(now)).or(uncovering).or(recheck));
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
            if ready[1] && self.covered.is_none() {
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
        if let Some(closed) = self.dialog.take_if(|dialog| !open.contains(&dialog.question.id))
            && let (Some((key, _)), Some(covered)) = (closed.pending, &mut self.covered)
        {
            covered.keys.hold(&[key]);
        }
        let now = Instant::now();
        if self.dialog.is_none()
            && let Some(question) = open.first().and_then(|&id| self.session.questions.get(id))
        {
            self.dialog = Some(Dialog::new(question, now));
            self.cover(now);
        }
        if let Some(covered) = &mut self.covered {
            if is_readable(&self.master) {
                covered.keys.note_drawing();
            }
            covered.closed = if self.dialog.is_some() { None } else { covered.closed.or(Some(now)) };
            // In a pipeline, others write to the terminal too, and that would be lost under the cover.
            if covered.end().is_some_and(|end| now >= end || !reachable || !self.owns_terminal) {
                self.uncover(reachable && self.owns_terminal);
            }
        }
        let (extent, home) = (self.terminal.extent(), &self.session.places.home);
        let drawn = match (&self.covered, &self.dialog) {
            (Some(Covered { keys, .. }), Some(dialog)) => {
                self.screen.cover(&panel::draw(dialog, open.len() - 1, keys.fate(), home, extent))
            }
            (Some(Covered { keys, .. }), None) => self.screen.cover(&panel::closing(keys.fate(), extent)),
            (None, _) => String::new(),
        };
        let cooked = LocalModes::ICANON | LocalModes::ECHO;
        let wants_keys = || termios::tcgetattr(&self.master).is_ok_and(|modes| !modes.local_modes.contains(cooked));
        let raw = reachable && (self.owns_terminal || self.dialog.is_some() || wants_keys());
        self.terminal.set_raw(raw);
        self.terminal.write(drawn.as_bytes());
    }

    fn cover(&mut self, now: Instant) {
        if self.covered.as_ref().is_none_or(|covered| covered.closed.is_some()) {
            self.terminal.write(b"\x07");
        }
        if self.covered.is_none() {
            // What the program printed just before belongs on the screen behind the question.
            self.pass_waiting_output(8);
            let mut keys = HeldKeys::new(self.drawn, now);
            if !self.owns_terminal {
                // What it prints into a pipe cannot be followed.
                keys.note_drawing();
            }
            self.covered = Some(Covered { keys, closed: None });
        }
    }

    /// Brings back the program's screen. `was_announced` says whether the panel has told of dropped keys.
    fn uncover(&mut self, was_announced: bool) {
        let Some(Covered { mut keys, .. }) = self.covered.take() else { return };
        self.terminal.write(self.screen.uncover().as_bytes());
        if !was_announced {
            keys.note_drawing();
            if keys.fate() == Fate::Dropped {
                self.terminal.write(format!("\r\npathward: {}\r\n", panel::DROPPED).as_bytes());
            }
        }
        let now = Instant::now();
        if keys.is_screen_unseen() {
            self.unread_until = now + FIRST_LOOK + if was_announced { Duration::ZERO } else { AFTERMATH };
        }
        let released = keys.release();
        for event in Input::default().split(&released, now) {
            self.pass_on(&event);
        }
        self.typed.extend(released);
    }

    /// Takes note of input that reaches the program.
    fn pass_on(&mut self, event: &input::Event) {
        match event {
            input::Event::Paste(text) => self.take_pasted_paths(text),
            input::Event::Typing(_) => self.drawn = None,
            _ => {}
        }
    }

    fn take_pasted_paths(&self, text: &[u8]) {
        let readings = paste::readings(text);
        if readings.is_empty() {
            return;
        }
        let (session, carry_in, (running, ended)) =
            (self.session.clone(), self.carry_in.clone(), mpsc::channel::<()>());
        let _ = schedule::spawn("paste", move || {
            let _running = running;
            for file in paste::consent(&session, &readings) {
                carry_in(&file);
            }
        });
        let _ = ended.recv_timeout(PASTE_PATIENCE);
    }

    /// Takes what one read from the terminal gave.
    fn take_input(&mut self, bytes: &[u8]) {
        let now = Instant::now();
        let events = self.input.split(bytes, now);
        if self.covered.is_some() {
            for event in events {
                self.take_while_covered(event, now);
            }
        } else if now < self.unread_until && events != [input::Event::Cancel] {
            for event in events {
                match event {
                    input::Event::Report(report) => self.typed.extend(report),
                    input::Event::Mouse => {}
                    _ => self.terminal.write(b"\x07"),
                }
            }
        } else {
            for event in &events {
                self.pass_on(event);
            }
            self.typed.extend(bytes);
        }
    }

    fn take_while_covered(&mut self, event: input::Event, now: Instant) {
        let Reaction { for_agent, answer } = match (event, &mut self.dialog) {
            (input::Event::Report(report), _) => return self.typed.extend(report),
            (event, Some(dialog)) => dialog.input(&event, now),
            (input::Event::Typing(keys), None) => Reaction { for_agent: keys, answer: None },
            (input::Event::Paste(text), None) => Reaction { for_agent: input::bracketed(&text), answer: None },
            (input::Event::Cancel | input::Event::Mouse, None) => return,
        };
        if let Some(covered) = &mut self.covered {
            covered.keys.hold(&for_agent);
        }
        if let Some(answer) = answer {
            self.answer(answer);
        }
    }

    fn read_terminal(&mut self) {
        let modes = self.terminal.modes().ok();
        let by_line = modes.as_ref().filter(|modes| modes.local_modes.contains(LocalModes::ICANON));
        if !self.terminal.is_raw() && modes.is_some() && by_line.is_none() {
            return;
        }
        let mut buffer = [0; 4096];
        match (io::read(&self.terminal, &mut buffer), by_line) {
            (Ok(0), Some(modes)) => self.typed.push_back(modes.special_codes[SpecialCodeIndex::VEOF]),
            (Err(Errno::AGAIN | Errno::INTR), _) => {}
            (Ok(0) | Err(_), _) => self.hung_up = true,
            (Ok(length), _) => {
                self.take_input(&buffer[..length]);
                for byte in buffer[..length].iter().filter(|_| by_line.is_some()) {
                    self.echoed.extend(if *byte == b'\n' { b"\r\n" } else { std::slice::from_ref(byte) });
                }
            }
        }
    }

    fn answer(&mut self, answer: Answer) {
        let Some(dialog) = self.dialog.take() else { return };
        if !self.owns_terminal {
            self.uncover(false);
        }
        // Another channel may have been first, and then this answer is simply late.
        let _ = self.session.questions.answer(dialog.question.id, answer);
    }

    fn pass_waiting_output(&mut self, most_reads: usize) {
        for _ in 0..most_reads {
            if !self.pass_output() {
                return;
            }
        }
    }

    /// Says whether there was any.
    fn pass_output(&mut self) -> bool {
        let mut buffer = [0; 1 << 14];
        let Ok(length @ 1..) = io::read(&self.master, &mut buffer) else { return false };
        self.drawn = Some(Instant::now());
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
        self.dialog = None;
        self.uncover(false);
        self.pass_waiting_output(64);
        self.terminal.write(&self.screen.take_rest());
        self.terminal.set_raw(false);
    }
}
