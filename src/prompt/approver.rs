//! `approve`: the questions of all live sessions, in a terminal of their own.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use super::dialog::Dialog;
use super::held::StrayKeys;
use super::input::{InputEvent, InputParser};
use super::{panel, presence};
use crate::access::text::inert;
use crate::access::{Problem, RealPath};
use crate::control::{Client, ControlRequest, Notice};
use crate::host::places::Places;
use crate::journal::LogRecord;
use crate::present::{self, layout};
use crate::session::{Answer, Question};
use crate::sys::wait::wait;
use crate::terminal::Terminal;

/// How often to look for new sessions.
const SCAN_INTERVAL: Duration = Duration::from_millis(200);
/// How many of the latest refusals are kept.
const MAX_REFUSALS: usize = 12;

/// The connections to the live sessions, and what those have reported so far.
struct WatchedSessions<'a> {
    places: &'a Places,
    /// The socket of the one session to watch, or `None` to watch all.
    only: Option<PathBuf>,
    /// The connections, by the path of their socket.
    clients: BTreeMap<PathBuf, Client>,
    /// The open questions, oldest first, each with the socket of its session.
    questions: Vec<(PathBuf, Question)>,
    refusals: VecDeque<LogRecord>,
    /// A question has timed out, so its session asks nothing here until it gets `watch` again.
    is_away: bool,
}

impl<'a> WatchedSessions<'a> {
    fn new(places: &'a Places, only: Option<PathBuf>) -> Self {
        Self {
            places,
            only,
            clients: BTreeMap::new(),
            questions: Vec::new(),
            refusals: VecDeque::new(),
            is_away: false,
        }
    }

    /// Waits until a session reports something, one of `others` can be read, or `timeout` is over.
    /// Gives, for each of `others`, whether it can be read.
    fn wait(&mut self, others: &[BorrowedFd], timeout: Duration) -> Vec<bool> {
        self.connect_to_new_sessions();
        let all = others.iter().copied().chain(self.clients.values().map(AsFd::as_fd));
        let mut sources: Vec<PollFd> = all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        wait(&mut sources, Some(timeout.min(SCAN_INTERVAL)));
        let mut ready: Vec<bool> = sources.iter().map(|source| !source.revents().is_empty()).collect();
        let ready_clients = ready.split_off(others.len());
        self.receive(ready_clients);
        self.apply_notices();
        ready
    }

    fn connect_to_new_sessions(&mut self) {
        let sockets = match &self.only {
            Some(only) => vec![only.clone()],
            None => Client::sockets(self.places),
        };
        for socket in sockets {
            if self.clients.contains_key(&socket) {
                continue;
            }
            let Ok(client) = Client::connect(&socket) else { continue };
            if client.post(&ControlRequest::Watch).is_ok() {
                self.clients.insert(socket, client);
            }
        }
    }

    /// Reads from each client that is `ready`, and forgets the sessions that have ended, with their questions.
    fn receive(&mut self, ready: Vec<bool>) {
        let mut ready = ready.into_iter();
        self.clients.retain(|_, client| {
            let is_ready = ready.next() == Some(true);
            if is_ready { client.receive().is_ok() } else { true }
        });
        self.questions.retain(|(socket, _)| self.clients.contains_key(socket));
    }

    fn apply_notices(&mut self) {
        for (socket, client) in &mut self.clients {
            for notice in client.take_notices() {
                match notice {
                    Notice::Question(question) => self.questions.push((socket.clone(), *question)),
                    Notice::Closed { id } => {
                        self.questions.retain(|(from, question)| from != socket || question.id != id)
                    }
                    Notice::Refusal(record) => self.refusals.push_back(*record),
                    Notice::Away => self.is_away = true,
                }
            }
        }
        self.refusals.drain(..self.refusals.len().saturating_sub(MAX_REFUSALS));
    }

    /// Tells the sessions that the user is back, if a question has timed out.
    fn note_presence(&mut self) {
        if self.is_away {
            self.is_away = false;
            for client in self.clients.values() {
                let _ = client.post(&ControlRequest::Watch);
            }
        }
    }

    fn is_open(&self, question: &Question) -> bool {
        self.questions.iter().any(|(_, open)| is_same_question(open, question))
    }

    fn answer(&mut self, question: &Question, answer: Answer) -> io::Result<()> {
        let open = self.questions.iter().find(|(_, open)| is_same_question(open, question));
        let Some(client) = open.and_then(|(socket, _)| self.clients.get_mut(socket)) else {
            return Err(io::Error::other("that question is no longer open"));
        };
        let answered = client.call::<()>(&ControlRequest::Answer { id: question.id, answer });
        // After a failure, the question stays only if its session still lists it. A session can end before it
        // replies, and its question must not take the next answer too.
        if answered.is_ok() || !still_lists(client, question) {
            self.questions.retain(|(_, open)| !is_same_question(open, question));
        }
        answered
    }

    fn refusal_line(&self, record: &LogRecord) -> String {
        let time = record.time.to_zoned_datetime(jiff::tz::TimeZone::system());
        let who = inert(record.process.name());
        let kind = present::words(record.kind).name;
        format!(
            "{}  {who}: {kind} {}  ({})",
            time.strftime("%H:%M:%S"),
            present::subject(record, &self.places.home),
            present::outcome(record)
        )
    }
}

/// A question's id is unique only within its session.
fn is_same_question(one: &Question, other: &Question) -> bool {
    one.session == other.session && one.id == other.id
}

/// Asks a session whether `question` is still open there.
fn still_lists(client: &mut Client, question: &Question) -> bool {
    client
        .call::<Vec<Question>>(&ControlRequest::Questions)
        .is_ok_and(|all| all.iter().any(|open| open.id == question.id))
}

/// Puts questions to the user until they quit or `stop` can be read. The questions are those of all live sessions or,
/// with `only`, of the session with that socket.
pub fn approve(places: &Places, only: Option<PathBuf>, stop: BorrowedFd) -> io::Result<()> {
    let _announcement = if only.is_none() { presence::announce(places) } else { None };
    let sessions = WatchedSessions::new(places, only);
    if Terminal::is_interactive()
        && let Some(terminal) = Terminal::find()
    {
        ask_on_screen(sessions, terminal, stop);
        Ok(())
    } else {
        ask_by_lines(sessions, stop)
    }
}

/// Takes over the whole terminal, and shows the oldest question under the recent refusals.
fn ask_on_screen(mut sessions: WatchedSessions, mut terminal: Terminal, stop: BorrowedFd) {
    terminal.set_raw(true);
    // Switch to the alternate screen, and hide the cursor.
    terminal.write(b"\x1b[?1049h\x1b[?25l");
    let mut dialog: Option<Dialog> = None;
    let mut shown = String::new();
    let mut parser = InputParser::default();
    loop {
        if dialog.as_ref().is_some_and(|dialog| !sessions.is_open(&dialog.question)) {
            dialog = None;
        }
        if dialog.is_none()
            && let Some((_, question)) = sessions.questions.first()
        {
            dialog = Some(Dialog::new(question.clone(), Instant::now()));
            terminal.ring_bell();
        }
        let screen = draw_screen(&sessions, dialog.as_ref(), terminal.extent());
        if screen != shown {
            terminal.write(screen.as_bytes());
            shown = screen;
        }

        let timeout = dialog.as_ref().map_or(SCAN_INTERVAL, |dialog| dialog.time_to_next_change(Instant::now()));
        let ready = sessions.wait(&[stop, terminal.as_fd()], timeout);
        let must_stop = ready[0];
        let has_input = ready[1];
        let mut buffer = [0; 4096];
        let mut input: &[u8] = &[];
        if has_input {
            let Ok(length @ 1..) = rustix::io::read(&terminal, &mut buffer) else { break };
            input = &buffer[..length];
        }
        if must_stop || is_quit(input, dialog.as_ref()) {
            break;
        }
        if !input.is_empty() {
            sessions.note_presence();
        }

        let now = Instant::now();
        let events = parser.split(input, now);
        if let Some(dialog) = &mut dialog
            && let Some(answer) = answer_from(dialog, &events, now)
        {
            // This fails if another channel has answered first, which is fine.
            let _ = sessions.answer(&dialog.question, answer);
        }
    }
    // Leave the alternate screen, and show the cursor.
    terminal.write(b"\x1b[?1049l\x1b[?25h");
}

/// Whether `input` ends `approve`. `q`, Ctrl-D and Ctrl-C do, except that Ctrl-C denies a question that shows, and
/// that nothing quits while a reason is being typed.
fn is_quit(input: &[u8], dialog: Option<&Dialog>) -> bool {
    match dialog {
        Some(dialog) => dialog.reason.is_none() && matches!(input, b"q" | b"\x04"),
        None => matches!(input, b"q" | b"\x03" | b"\x04"),
    }
}

/// Passes `events` to the dialog up to the first that answers it. With no such event, a pending key may answer.
fn answer_from(dialog: &mut Dialog, events: &[InputEvent], now: Instant) -> Option<Answer> {
    for event in events {
        if let Some(answer) = dialog.handle_input(event, now).answer {
            return Some(answer);
        }
    }
    dialog.tick(now)
}

/// What to write to redraw every row of the terminal.
fn draw_screen(sessions: &WatchedSessions, dialog: Option<&Dialog>, (rows, columns): (u16, u16)) -> String {
    let count = present::count(sessions.clients.len() as u64, "live session", "live sessions");
    let title = if sessions.only.is_some() { "mount · guarding".into() } else { format!("approve · {count}") };
    let state = if sessions.is_away { "a question timed out; press a key to be asked again" } else { "q quits" };
    let heading = if sessions.refusals.is_empty() { "No refusals so far." } else { "Recent refusals" };
    let mut lines = vec![format!("pathward {title} · {state}"), String::new(), heading.into()];
    lines.extend(sessions.refusals.iter().rev().map(|record| format!("  {}", sessions.refusal_line(record))));
    for line in &mut lines {
        *line = layout::shorten(line, usize::from(columns) - 1);
    }
    let panel = match dialog {
        Some(dialog) => {
            let queued = sessions.questions.len() - 1;
            panel::draw(dialog, queued, StrayKeys::Nothing, &sessions.places.home, (rows, columns))
        }
        None => Vec::new(),
    };
    lines.resize(usize::from(rows).saturating_sub(panel.len()), String::new());
    (1..).zip(lines.iter().chain(&panel)).map(|(row, line)| format!("\x1b[{row};1H\x1b[2K{line}")).collect()
}

/// Without a terminal, prints each question, and takes the next line of stdin as its answer.
fn ask_by_lines(mut sessions: WatchedSessions, stop: BorrowedFd) -> io::Result<()> {
    let mut out = io::stdout();
    let mut input = Vec::new();
    let mut input_has_ended = false;
    let mut asked: Option<Question> = None;
    loop {
        if asked.as_ref().is_some_and(|question| !sessions.is_open(question)) {
            asked = None;
            writeln!(out, "That question was settled elsewhere.")?;
        }
        for record in std::mem::take(&mut sessions.refusals) {
            writeln!(out, "refused: {}", sessions.refusal_line(&record))?;
        }
        if asked.is_none()
            && let Some((_, question)) = sessions.questions.first()
        {
            print_question(&mut out, question, &sessions.places.home)?;
            asked = Some(question.clone());
        }

        let line_end = input.iter().position(|&byte| byte == b'\n');
        if let Some(end) = line_end
            && let Some(question) = asked.take()
        {
            let line: Vec<u8> = input.drain(..=end).collect();
            if let Err(error) = answer_with_line(&mut sessions, &question, &line) {
                writeln!(out, "{}", inert(error.to_string()))?;
            }
            continue;
        }
        if input_has_ended && line_end.is_none() {
            return Ok(());
        }

        sessions.note_presence();
        let stdin = rustix::stdio::stdin();
        // No more is read while a whole line waits for its question.
        let sources: &[BorrowedFd] = if line_end.is_none() { &[stop, stdin] } else { &[stop] };
        let ready = sessions.wait(sources, SCAN_INTERVAL);
        let must_stop = ready[0];
        let has_input = ready.get(1) == Some(&true);
        if must_stop {
            return Ok(());
        }
        if has_input {
            let mut buffer = [0; 4096];
            let length = rustix::io::read(stdin, &mut buffer)?;
            input.extend(&buffer[..length]);
            input_has_ended = length == 0;
            if input_has_ended && !input.is_empty() {
                // A last line counts even without its line break.
                input.push(b'\n');
            }
        }
    }
}

fn print_question(out: &mut impl Write, question: &Question, home: &RealPath) -> io::Result<()> {
    for fact in panel::facts(question, home) {
        writeln!(out, "{:7}{}", fact.label, fact.text)?;
    }
    for line in panel::details(question).unwrap_or_default().lines() {
        writeln!(out, "{:7}{}", "", inert(line.replace('\t', "    ")))?;
    }
    for offer in panel::offers(question, question.default_choice(), home) {
        writeln!(out, "{:7}{}", offer.label, offer.text)?;
    }
    let everywhere = if question.host.is_some() { " everywhere [SCOPE]," } else { "" };
    writeln!(out, "once, session [SCOPE], always [SCOPE],{everywhere} command, deny [REASON] or deny-command [REASON]?")
}

fn answer_with_line(sessions: &mut WatchedSessions, question: &Question, line: &[u8]) -> io::Result<()> {
    let Some(answer) = Answer::parse(&String::from_utf8_lossy(line), sessions.places) else {
        return Err(io::Error::other(Problem::new(
            "that is not an answer",
            "give one of those words, and a scope as an absolute path or a host",
        )));
    };
    sessions.answer(question, answer)
}
