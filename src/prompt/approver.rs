//! `approve`: the questions of all live sessions, in a terminal of their own.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use super::dialog::Dialog;
use super::held::Fate;
use super::input::Input;
use super::{panel, presence};
use crate::access::Problem;
use crate::access::text::inert;
use crate::control::{Client, Command, Notice};
use crate::host::places::Places;
use crate::journal::Record;
use crate::present::{self, layout};
use crate::session::{Answer, Question};
use crate::sys::wait::wait;
use crate::terminal::Terminal;

/// How often to look for new sessions.
const SCAN: Duration = Duration::from_millis(200);
const MOST_REFUSALS: usize = 12;

/// What the sessions have said so far.
struct Desk<'a> {
    places: &'a Places,
    only: Option<PathBuf>,
    clients: BTreeMap<PathBuf, Client>,
    questions: Vec<(PathBuf, Question)>,
    refusals: VecDeque<Record>,
    away: bool,
}

impl Desk<'_> {
    /// Waits for news, and says which of `others` can be read.
    fn wait(&mut self, others: &[BorrowedFd], timeout: Duration) -> Vec<bool> {
        for socket in self.only.clone().map_or_else(|| Client::sockets(self.places), |only| vec![only]) {
            if !self.clients.contains_key(&socket)
                && let Ok(client) =
                    Client::connect(&socket).and_then(|client| client.post(&Command::Watch).map(|()| client))
            {
                self.clients.insert(socket, client);
            }
        }
        let all = others.iter().copied().chain(self.clients.values().map(AsFd::as_fd));
        let mut sources: Vec<PollFd> = all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        wait(&mut sources, Some(timeout.min(SCAN)));
        let mut ready: Vec<bool> = sources.iter().map(|source| !source.revents().is_empty()).collect();
        let mut news = ready.split_off(others.len()).into_iter();
        self.clients.retain(|_, client| news.next() != Some(true) || client.receive().is_ok());
        self.questions.retain(|(socket, _)| self.clients.contains_key(socket));
        for (socket, client) in &mut self.clients {
            for notice in client.take_notices() {
                match notice {
                    Notice::Question(question) => self.questions.push((socket.clone(), *question)),
                    Notice::Closed { id } => {
                        self.questions.retain(|(from, question)| (from, question.id) != (socket, id))
                    }
                    Notice::Refusal(record) => self.refusals.push_back(*record),
                    Notice::Away => self.away = true,
                }
            }
        }
        self.refusals.drain(..self.refusals.len().saturating_sub(MOST_REFUSALS));
        ready
    }

    fn note_presence(&mut self) {
        if std::mem::take(&mut self.away) {
            self.clients.values().for_each(|client| drop(client.post(&Command::Watch)));
        }
    }

    fn is_open(&self, question: &Question) -> bool {
        self.questions.iter().any(|(_, open)| (&open.session, open.id) == (&question.session, question.id))
    }

    fn answer(&mut self, question: &Question, answer: Answer) -> io::Result<()> {
        let at =
            self.questions.iter().position(|(_, open)| (&open.session, open.id) == (&question.session, question.id));
        let client = at
            .and_then(|at| self.clients.get_mut(&self.questions[at].0))
            .ok_or_else(|| io::Error::other("that question is no longer open"))?;
        let answered = client.call::<()>(&Command::Answer { id: question.id, answer });
        // A session can end before it replies, and its question must not take the next answer too.
        let is_listed = |open: Vec<Question>| open.iter().any(|open| open.id == question.id);
        if answered.is_ok() || !client.call(&Command::Questions).is_ok_and(is_listed) {
            self.questions.retain(|(_, open)| (&open.session, open.id) != (&question.session, question.id));
        }
        answered
    }

    fn refusal_line(&self, record: &Record) -> String {
        let time = record.time.to_zoned_datetime(jiff::tz::TimeZone::system());
        let (who, kind) = (inert(record.process.name()), present::words(record.kind).name);
        format!(
            "{}  {who}: {kind} {}  ({})",
            time.strftime("%H:%M:%S"),
            present::subject(record, &self.places.home),
            present::fate(record)
        )
    }
}

/// Serves until the user leaves or `stop` can be read. With `only`, it minds that one socket.
pub fn approve(places: &Places, only: Option<PathBuf>, stop: BorrowedFd) -> io::Result<()> {
    let _announced = only.is_none().then(|| presence::announce(places));
    let desk =
        Desk { places, only, clients: BTreeMap::new(), questions: Vec::new(), refusals: VecDeque::new(), away: false };

    match Terminal::find().filter(|_| Terminal::is_interactive()) {
        Some(terminal) => {
            on_screen(desk, terminal, stop);
            Ok(())
        }
        None => by_lines(desk, stop),
    }
}

fn on_screen(mut desk: Desk, mut terminal: Terminal, stop: BorrowedFd) {
    terminal.set_raw(true);
    terminal.write(b"\x1b[?1049h\x1b[?25l");
    let (mut dialog, mut shown) = (None::<Dialog>, String::new());
    let mut splitter = Input::default();
    loop {
        dialog.take_if(|dialog| !desk.is_open(&dialog.question));
        if let Some((_, question)) = desk.questions.first().filter(|_| dialog.is_none()) {
            dialog = Some(Dialog::new(question.clone(), Instant::now()));
            terminal.write(b"\x07");
        }
        let picture = picture(&desk, dialog.as_ref(), terminal.extent());
        if picture != shown {
            terminal.write(picture.as_bytes());
            shown = picture;
        }
        let ready = desk
            .wait(&[stop, terminal.as_fd()], dialog.as_ref().map_or(SCAN, |dialog| dialog.patience(Instant::now())));
        let mut buffer = [0; 4096];
        let input = match ready[1].then(|| rustix::io::read(&terminal, &mut buffer)) {
            _ if ready[0] => break,
            None => &[][..],
            Some(Ok(length @ 1..)) => &buffer[..length],
            Some(_) => break,
        };
        let quits = match &dialog {
            Some(dialog) => dialog.reason.is_none() && matches!(input, b"q" | b"\x04"),
            None => matches!(input, b"q" | b"\x03" | b"\x04"),
        };
        if quits {
            break;
        } else if !input.is_empty() {
            desk.note_presence();
        }
        let (now, events) = (Instant::now(), splitter.split(input, Instant::now()));
        if let Some(dialog) = &mut dialog
            && let Some(answer) =
                events.iter().find_map(|event| dialog.input(event, now).answer).or_else(|| dialog.tick(now))
        {
            // Another channel may have been first.
            let _ = desk.answer(&dialog.question, answer);
        }
    }
    terminal.write(b"\x1b[?1049l\x1b[?25h");
}

fn picture(desk: &Desk, dialog: Option<&Dialog>, (rows, columns): (u16, u16)) -> String {
    let sessions = present::count(desk.clients.len() as u64, "live session", "live sessions");
    let title = if desk.only.is_some() { "mount · guarding".into() } else { format!("approve · {sessions}") };
    let state = if desk.away { "a question timed out; press a key to be asked again" } else { "q quits" };
    let mut lines = vec![format!("pathward {title} · {state}"), String::new()];
    lines.push(if desk.refusals.is_empty() { "No refusals so far." } else { "Recent refusals" }.into());
    lines.extend(desk.refusals.iter().rev().map(|record| format!("  {}", desk.refusal_line(record))));
    lines.iter_mut().for_each(|line| *line = layout::shorten(line, usize::from(columns) - 1));
    let panel = dialog
        .map(|dialog| panel::draw(dialog, desk.questions.len() - 1, Fate::Nothing, &desk.places.home, (rows, columns)))
        .unwrap_or_default();
    lines.resize(usize::from(rows).saturating_sub(panel.len()), String::new());
    (1..).zip(lines.iter().chain(&panel)).map(|(row, line)| format!("\x1b[{row};1H\x1b[2K{line}")).collect()
}

/// Without a terminal, each question is printed and the next line of input answers it.
fn by_lines(mut desk: Desk, stop: BorrowedFd) -> io::Result<()> {
    let (mut out, mut input, mut asked, mut ended) = (io::stdout(), Vec::new(), None::<Question>, false);
    loop {
        if asked.take_if(|question| !desk.is_open(question)).is_some() {
            writeln!(out, "That question was settled elsewhere.")?;
        }
        std::mem::take(&mut desk.refusals)
            .iter()
            .try_for_each(|record| writeln!(out, "refused: {}", desk.refusal_line(record)))?;
        if let Some((_, question)) = desk.questions.first().filter(|_| asked.is_none()) {
            panel::facts(question, &desk.places.home)
                .iter()
                .try_for_each(|(label, text, _)| writeln!(out, "{label:7}{text}"))?;
            for line in panel::details(question).unwrap_or_default().lines() {
                writeln!(out, "{:7}{}", "", inert(line.replace('\t', "    ")))?;
            }
            for (label, text) in panel::offers(question, question.default_choice(), &desk.places.home) {
                writeln!(out, "{label:7}{text}")?;
            }
            let everywhere = if question.host.is_some() { " everywhere [SCOPE]," } else { "" };
            writeln!(
                out,
                "once, session [SCOPE], always [SCOPE],{everywhere} command, deny [REASON] or deny-command [REASON]?"
            )?;
            asked = Some(question.clone());
        }
        let line_end = input.iter().position(|&byte| byte == b'\n');
        if let Some((question, end)) = asked.as_ref().zip(line_end) {
            let line: Vec<u8> = input.drain(..=end).collect();
            let answer = Answer::parse(&String::from_utf8_lossy(&line), desk.places).ok_or_else(|| {
                io::Error::other(Problem::new(
                    "that is not an answer",
                    "give one of those words, and a scope as an absolute path or a host",
                ))
            });
            if let Err(error) = answer.and_then(|answer| desk.answer(question, answer)) {
                writeln!(out, "{}", inert(error.to_string()))?;
            }
            asked = None;
            continue;
        } else if ended && line_end.is_none() {
            return Ok(());
        }
        desk.note_presence();
        let sources = [stop, rustix::stdio::stdin()];
        match desk.wait(&sources[..if line_end.is_none() { 2 } else { 1 }], SCAN)[..] {
            [true, ..] => return Ok(()),
            [_, true] => {
                let mut buffer = [0; 4096];
                let length = rustix::io::read(sources[1], &mut buffer)?;
                ended = length == 0;
                input.extend(if ended && !input.is_empty() { b"\n" } else { &buffer[..length] });
            }
            _ => {}
        }
    }
}
