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
use super::held::{HeldKeys, StrayKeys};
use super::input::{self, InputEvent, InputParser};
use super::{panel, paste};
use crate::access::RealPath;
use crate::session::{Answer, Channel, ChannelEvent, Session};
use crate::sys::schedule;
use crate::sys::wait::{Wakeup, is_readable, wait};
use crate::terminal::{Screen, Terminal};

/// How often to check whether the terminal can be used again, since nothing announces that.
const RECHECK: Duration = Duration::from_millis(200);
/// How many bytes of typing are kept for a program that does not read them.
const MAX_TYPED_BYTES: usize = 1 << 20;

/// How long the program's screen stays covered after a question, so that a late key is still held.
const UNCOVER_DELAY: Duration = Duration::from_millis(400);
/// How long the screen stays covered instead when the user has to be told that keys were dropped.
const UNCOVER_DELAY_WITH_NOTICE: Duration = Duration::from_millis(1500);
/// For how long keys are still dropped once a screen shows that the user has not seen before.
const TIME_TO_READ: Duration = Duration::from_millis(600);
/// How long a paste waits for its files, which may lie on a filesystem that is stuck.
const PASTED_FILES_TIMEOUT: Duration = Duration::from_secs(2);

/// Makes one of the host's files visible inside, if it lies in a directory of which the sandbox has its own.
pub type ShowInside = Arc<dyn Fn(&RealPath) + Send + Sync>;

/// The state while the program's screen is covered, which lasts from a question until shortly after the last one.
struct Covered {
    keys: HeldKeys,
    /// When the last question closed, or `None` while one is showing.
    closed_at: Option<Instant>,
}

impl Covered {
    /// When the program's screen is to come back, or `None` while a question is showing.
    fn ends_at(&self) -> Option<Instant> {
        let closed_at = self.closed_at?;
        let delay = if self.keys.outcome() == StrayKeys::Dropped { UNCOVER_DELAY_WITH_NOTICE } else { UNCOVER_DELAY };
        Some(closed_at + delay)
    }
}

/// The part of the relay that the session's threads see.
struct TerminalChannel {
    /// Wakes the relay when the open questions change.
    bell: Wakeup,
    /// A question has timed out, and the user has pressed no key since.
    is_away: AtomicBool,
    /// The terminal exists, and this job is in its foreground.
    is_reachable: AtomicBool,
}

impl Channel for TerminalChannel {
    fn is_attended(&self) -> bool {
        self.is_reachable.load(Ordering::Relaxed) && !self.is_away.load(Ordering::Relaxed)
    }

    fn notify(&self, event: ChannelEvent) {
        if event == ChannelEvent::TimedOut {
            self.is_away.store(true, Ordering::Relaxed);
        }
        self.bell.wake();
    }
}

/// What one wait has found ready.
struct Readiness {
    terminal: bool,
    program: bool,
    /// One of the caller's descriptors can be read.
    other: bool,
}

/// Connects the user's terminal with the pseudo-terminal in the sandbox, and asks the session's questions on it.
pub struct Relay {
    session: Arc<Session>,
    channel: Arc<TerminalChannel>,
    terminal: Terminal,
    /// The master side of the program's pseudo-terminal.
    master: OwnedFd,
    screen: Screen,
    dialog: Option<Dialog>,
    covered: Option<Covered>,
    /// When the program last drew, or `None` if a key has gone to it since.
    drawn_at: Option<Instant>,
    /// Until this time, the user cannot have read what the program has drawn behind a question.
    unread_until: Instant,
    parser: InputParser,
    show_inside: ShowInside,
    /// Input that is yet to be written to the program.
    to_program: VecDeque<u8>,
    /// Typing that the real terminal has shown already, and whose second echo is dropped.
    echoed: VecDeque<u8>,
    stdin_is_terminal: bool,
    /// No other program of a pipeline shares the terminal.
    owns_terminal: bool,
    has_hung_up: bool,
}

impl Relay {
    pub fn new(
        session: Arc<Session>,
        terminal: Terminal,
        master: OwnedFd,
        show_inside: ShowInside,
    ) -> std::io::Result<Self> {
        io::ioctl_fionbio(&master, true)?;
        let channel =
            Arc::new(TerminalChannel { bell: Wakeup::new()?, is_away: false.into(), is_reachable: false.into() });
        session.questions.channels.attach(channel.clone());
        let screen = Screen::new(terminal.extent());
        let mut relay = Self {
            session,
            channel,
            terminal,
            master,
            screen,
            dialog: None,
            covered: None,
            drawn_at: None,
            unread_until: Instant::now(),
            parser: InputParser::default(),
            show_inside,
            to_program: VecDeque::new(),
            echoed: VecDeque::new(),
            stdin_is_terminal: isatty(stdio::stdin()),
            owns_terminal: Terminal::is_interactive(),
            has_hung_up: false,
        };
        relay.refresh();
        Ok(relay)
    }

    /// Relays until one of `others` can be read.
    pub fn serve_until_readable(&mut self, others: &[BorrowedFd]) {
        loop {
            self.refresh();
            let is_reachable = self.channel.is_reachable.load(Ordering::Relaxed);
            // A pager further down the pipeline switches off line editing, and its keys are then its own.
            let takes_lines = self.stdin_is_terminal
                && self.terminal.modes().is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON));
            let may_read =
                is_reachable && (self.terminal.is_raw() || takes_lines) && self.to_program.len() < MAX_TYPED_BYTES;
            // Even a key that is not the relay's to read shows that the user is back.
            let watches_terminal = may_read || (is_reachable && self.channel.is_away.load(Ordering::Relaxed));
            let must_recheck = !self.has_hung_up && (!is_reachable || (self.stdin_is_terminal && !may_read));
            let ready = self.wait(others, watches_terminal, self.timeout(must_recheck));

            self.channel.bell.reset();
            if ready.terminal {
                self.channel.is_away.store(false, Ordering::Relaxed);
                if may_read {
                    self.read_terminal();
                }
            }
            if let Some(dialog) = &mut self.dialog
                && let Some(answer) = dialog.tick(Instant::now())
            {
                self.answer(answer);
            }
            if let Ok(written) = io::write(&self.master, self.to_program.as_slices().0) {
                self.to_program.drain(..written);
            }
            if ready.program && self.covered.is_none() {
                self.pass_output();
            }
            if ready.other {
                return;
            }
        }
    }

    /// How long the relay may sleep if nothing happens. `None` means for ever.
    fn timeout(&self, must_recheck: bool) -> Option<Duration> {
        let now = Instant::now();
        if let Some(dialog) = &self.dialog {
            Some(dialog.time_to_next_change(now))
        } else if let Some(end) = self.covered.as_ref().and_then(Covered::ends_at) {
            Some(end.saturating_duration_since(now))
        } else {
            must_recheck.then_some(RECHECK)
        }
    }

    /// Waits for the session's bell, the program, `others` and, if `watches_terminal`, the user's keys.
    fn wait(&self, others: &[BorrowedFd], watches_terminal: bool, timeout: Option<Duration>) -> Readiness {
        let mut program_events = PollFlags::empty();
        program_events.set(PollFlags::IN, self.covered.is_none());
        program_events.set(PollFlags::OUT, !self.to_program.is_empty());
        let mut sources =
            vec![PollFd::new(&self.channel.bell, PollFlags::IN), PollFd::new(&self.master, program_events)];
        sources.extend(others.iter().map(|&other| PollFd::from_borrowed_fd(other, PollFlags::IN)));
        if watches_terminal {
            sources.push(PollFd::new(&self.terminal, PollFlags::IN));
        }
        wait(&mut sources, timeout);
        let is_ready = |source: &PollFd| !source.revents().is_empty();
        Readiness {
            terminal: watches_terminal && sources.last().is_some_and(is_ready),
            program: is_ready(&sources[1]),
            other: sources[2..2 + others.len()].iter().any(is_ready),
        }
    }

    /// Brings the terminal's mode and the question on it up to date.
    fn refresh(&mut self) {
        let is_reachable = !self.has_hung_up && self.terminal.is_foreground();
        self.channel.is_reachable.store(is_reachable, Ordering::Relaxed);
        let open = if is_reachable { self.session.questions.ids() } else { Vec::new() };
        self.close_dialog_unless_among(&open);
        let now = Instant::now();
        if self.dialog.is_none()
            && let Some(question) = open.first().and_then(|&id| self.session.questions.get(id))
        {
            self.dialog = Some(Dialog::new(question, now));
            self.cover(now);
        }
        self.update_cover(is_reachable, now);
        let panel = self.draw_panel(open.len());
        let is_raw = is_reachable && (self.owns_terminal || self.dialog.is_some() || self.program_wants_raw_keys());
        self.terminal.set_raw(is_raw);
        self.terminal.write(panel.as_bytes());
    }

    /// Closes the dialog if its question is not `open`. A key that was about to answer it becomes typing.
    fn close_dialog_unless_among(&mut self, open: &[u64]) {
        let Some(closed) = self.dialog.take_if(|dialog| !open.contains(&dialog.question.id)) else { return };
        if let Some(pending) = closed.pending
            && let Some(covered) = &mut self.covered
        {
            covered.keys.hold(&[pending.key]);
        }
    }

    /// Notes what has happened while the program's screen is covered, and uncovers the screen when it is time.
    fn update_cover(&mut self, is_reachable: bool, now: Instant) {
        let Some(covered) = &mut self.covered else { return };
        if is_readable(&self.master) {
            covered.keys.mark_screen_unseen();
        }
        if self.dialog.is_some() {
            covered.closed_at = None;
        } else if covered.closed_at.is_none() {
            covered.closed_at = Some(now);
        }
        // In a pipeline, other programs write to the terminal too, and that would be lost under the cover.
        let may_stay_covered = is_reachable && self.owns_terminal;
        if covered.ends_at().is_some_and(|end| now >= end || !may_stay_covered) {
            self.uncover(may_stay_covered);
        }
    }

    /// What to write to show the current panel, if there is one.
    fn draw_panel(&mut self, open_questions: usize) -> String {
        let extent = self.terminal.extent();
        let Some(covered) = &self.covered else { return String::new() };
        let stray_keys = covered.keys.outcome();
        let lines = match &self.dialog {
            Some(dialog) => panel::draw(dialog, open_questions - 1, stray_keys, &self.session.places.home, extent),
            None => panel::closing(stray_keys, extent),
        };
        self.screen.cover(&lines)
    }

    /// Whether the program has switched off line editing or echo on its own terminal.
    fn program_wants_raw_keys(&self) -> bool {
        let cooked = LocalModes::ICANON | LocalModes::ECHO;
        termios::tcgetattr(&self.master).is_ok_and(|modes| !modes.local_modes.contains(cooked))
    }

    /// Starts to hold keys for a new question. The bell rings unless the question directly follows another.
    fn cover(&mut self, now: Instant) {
        if self.covered.as_ref().is_none_or(|covered| covered.closed_at.is_some()) {
            self.terminal.ring_bell();
        }
        if self.covered.is_none() {
            // What the program printed just before belongs on the screen behind the question.
            self.pass_waiting_output(8);
            let mut keys = HeldKeys::new(self.drawn_at, now);
            if !self.owns_terminal {
                // The relay cannot follow what the program prints into a pipe.
                keys.mark_screen_unseen();
            }
            self.covered = Some(Covered { keys, closed_at: None });
        }
    }

    /// Brings back the program's screen, and passes on the keys that may go to the program.
    /// `had_closing_panel` says whether the panel has stayed for its delay, and so has told of any dropped keys.
    /// If it has not, all held keys are dropped.
    fn uncover(&mut self, had_closing_panel: bool) {
        let Some(Covered { mut keys, .. }) = self.covered.take() else { return };
        self.terminal.write(self.screen.uncover().as_bytes());
        if !had_closing_panel {
            keys.mark_screen_unseen();
            if keys.outcome() == StrayKeys::Dropped {
                self.terminal.write(format!("\r\npathward: {}\r\n", panel::DROPPED).as_bytes());
            }
        }
        let now = Instant::now();
        if keys.is_screen_unseen() {
            let skipped_delay = if had_closing_panel { Duration::ZERO } else { UNCOVER_DELAY };
            self.unread_until = now + TIME_TO_READ + skipped_delay;
        }
        let released = keys.release();
        for event in InputParser::default().split(&released, now) {
            self.note_program_input(&event);
        }
        self.to_program.extend(released);
    }

    /// Takes note of input that is about to reach the program.
    fn note_program_input(&mut self, event: &InputEvent) {
        match event {
            InputEvent::Paste(text) => self.grant_pasted_paths(text),
            InputEvent::Typing(_) => self.drawn_at = None,
            _ => {}
        }
    }

    /// Lets the program read the files that a paste names. A thread does the work, so that the wait can time out.
    fn grant_pasted_paths(&self, text: &[u8]) {
        let readings = paste::readings(text);
        if readings.is_empty() {
            return;
        }
        let session = self.session.clone();
        let show_inside = self.show_inside.clone();
        // Nothing is sent. The receiver wakes when the thread ends and drops the sender.
        let (sender, receiver) = mpsc::channel::<()>();
        let _ = schedule::spawn("paste", move || {
            let _sender = sender;
            for file in paste::grant_reading(&session, &readings) {
                show_inside(&file);
            }
        });
        let _ = receiver.recv_timeout(PASTED_FILES_TIMEOUT);
    }

    /// Handles the bytes of one read from the terminal.
    fn handle_input(&mut self, bytes: &[u8]) {
        let now = Instant::now();
        let events = self.parser.split(bytes, now);
        if self.covered.is_some() {
            for event in events {
                self.handle_while_covered(event, now);
            }
        } else if now < self.unread_until && events != [InputEvent::Cancel] {
            // The user cannot have read the screen yet, so keys only ring the bell.
            for event in events {
                match event {
                    InputEvent::Report(report) => self.to_program.extend(report),
                    InputEvent::Mouse => {}
                    _ => self.terminal.ring_bell(),
                }
            }
        } else {
            for event in &events {
                self.note_program_input(event);
            }
            self.to_program.extend(bytes);
        }
    }

    fn handle_while_covered(&mut self, event: InputEvent, now: Instant) {
        let Reaction { for_agent, answer } = match (event, &mut self.dialog) {
            (InputEvent::Report(report), _) => {
                self.to_program.extend(report);
                return;
            }
            (event, Some(dialog)) => dialog.handle_input(&event, now),
            (InputEvent::Typing(keys), None) => Reaction { for_agent: keys, answer: None },
            (InputEvent::Paste(text), None) => Reaction { for_agent: input::bracketed(&text), answer: None },
            (InputEvent::Cancel | InputEvent::Mouse, None) => return,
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
        let line_modes = modes.as_ref().filter(|modes| modes.local_modes.contains(LocalModes::ICANON));
        if !self.terminal.is_raw() && modes.is_some() && line_modes.is_none() {
            // Another program of the pipeline has switched off line editing meanwhile, so the keys are its own.
            return;
        }
        let mut buffer = [0; 4096];
        match (io::read(&self.terminal, &mut buffer), line_modes) {
            // With line editing, an empty read means Ctrl-D.
            (Ok(0), Some(modes)) => self.to_program.push_back(modes.special_codes[SpecialCodeIndex::VEOF]),
            (Err(Errno::AGAIN | Errno::INTR), _) => {}
            (Ok(0) | Err(_), _) => self.has_hung_up = true,
            (Ok(length), _) => {
                self.handle_input(&buffer[..length]);
                if line_modes.is_some() {
                    self.expect_echo(&buffer[..length]);
                }
            }
        }
    }

    /// Notes what the program's terminal will echo for `typed`, which the real terminal has echoed already.
    fn expect_echo(&mut self, typed: &[u8]) {
        for &byte in typed {
            if byte == b'\n' {
                self.echoed.push_back(b'\r');
            }
            self.echoed.push_back(byte);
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

    fn pass_waiting_output(&mut self, max_reads: usize) {
        for _ in 0..max_reads {
            if !self.pass_output() {
                return;
            }
        }
    }

    /// Passes one read of the program's output to the terminal, and says whether there was any.
    fn pass_output(&mut self) -> bool {
        let mut buffer = [0; 1 << 14];
        let Ok(length @ 1..) = io::read(&self.master, &mut buffer) else { return false };
        self.drawn_at = Some(Instant::now());
        let echo_length = buffer[..length].iter().zip(&self.echoed).take_while(|(a, b)| a == b).count();
        if echo_length < length {
            // Other output has come, so no more of the echo is expected.
            self.echoed.clear();
        } else {
            self.echoed.drain(..echo_length);
        }
        self.terminal.write(&self.screen.feed(&buffer[echo_length..length]));
        true
    }

    /// Passes the terminal's current size on to the program.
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
        self.channel.is_reachable.store(false, Ordering::Relaxed);
        self.dialog = None;
        self.uncover(false);
        self.pass_waiting_output(64);
        self.terminal.write(&self.screen.take_rest());
        self.terminal.set_raw(false);
    }
}
