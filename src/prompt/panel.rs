//! Lays a question out as the lines of a panel.

use std::cell::Cell;
use std::time::Instant;

use jiff::Timestamp;

use super::dialog::Dialog;
use super::held::StrayKeys;
use crate::access::text::inert;
use crate::access::{Kind, Location, RealPath};
use crate::inspect;
use crate::present::{self, layout};
use crate::session::Question;

const LABEL_WIDTH: usize = 7;
/// A command line of more bytes may not fit among the facts, so the details give it in full.
const LONG_LINE: usize = 140;
/// How many of the operation's other accesses are listed among the facts.
const MAX_ALSO: usize = 2;
/// How many rows the details get even on a small terminal.
const MIN_DETAIL_ROWS: usize = 6;
/// The title and the first two lines of facts stay, however small the terminal is.
const MIN_HEAD_ROWS: usize = 3;
pub const DROPPED: &str = "what you typed was dropped, since it could have answered something that you did not see";

const PLAIN: &str = "";
const RESET: &str = "\x1b[0m";
const BOLD: &str = "\x1b[1m";
const DIM: &str = "\x1b[2m";
const REVERSE: &str = "\x1b[7m";
const RED: &str = "\x1b[31m";
const GREEN: &str = "\x1b[32m";
const YELLOW: &str = "\x1b[33m";
const CYAN: &str = "\x1b[36m";

/// One thing that a question tells the user.
pub struct Fact {
    /// The label is empty in the headline, and for a fact that continues the one before it.
    pub label: &'static str,
    pub text: String,
    /// How many lines the text may take in the panel.
    max_lines: usize,
}

/// Who wants what, and which rule asks about it.
pub fn facts(question: &Question, home: &RealPath) -> Vec<Fact> {
    let process = &question.process;
    let agent = question.agent.as_ref().map(|agent| format!(" (agent {})", inert(agent))).unwrap_or_default();
    let wants = format!("{}{agent} wants to {}", inert(process.name()), present::words(question.kind).verb);
    let place = format!("{} the workspace {}", preposition(question), present::path(&question.workspace, home));
    let mut who = inert(process.line());
    if !process.parents.is_empty() {
        who += &format!("  ← {}", inert(process.parents.join(" ← ")));
    }
    let mut facts = vec![
        Fact { label: "", text: wants, max_lines: 1 },
        Fact { label: "", text: subject(question), max_lines: 4 },
        Fact { label: "where", text: place, max_lines: 1 },
        Fact { label: "who", text: who, max_lines: 2 },
    ];
    for also in question.also.iter().take(MAX_ALSO) {
        let subject = present::call(&also.argv, &also.tool).unwrap_or_else(|| present::path(&also.path, home));
        let text = format!("{} {subject}", present::words(also.kind).verb);
        facts.push(Fact { label: "also", text, max_lines: 1 });
    }
    if question.also.len() > MAX_ALSO {
        let text = format!("{} more of the same sort", question.also.len() - MAX_ALSO);
        facts.push(Fact { label: "also", text, max_lines: 1 });
    }
    if let Some(rule) = &question.rule {
        facts.push(Fact { label: "rule", text: inert(rule.as_str()), max_lines: 1 });
    }
    if let Some(reason) = &question.reason {
        facts.push(Fact { label: "why", text: inert(reason), max_lines: 2 });
    }
    facts
}

/// The endpoint, the call or the path that a question is about.
fn subject(question: &Question) -> String {
    if let Some(endpoint) = question.endpoint() {
        endpoint.to_string()
    } else if let Some(call) = present::call(&question.argv, &question.tool) {
        call
    } else if let Some(exact_path) = question.scopes.first() {
        inert(&**exact_path)
    } else {
        inert(&question.path)
    }
}

/// The words that go before "the workspace".
fn preposition(question: &Question) -> String {
    match &question.tool {
        Some(tool) if question.kind == Kind::Command => format!("through {}, in", inert(tool)),
        _ if question.kind.is_call() => "in".into(),
        _ if question.kind == Kind::Connect => "from".into(),
        _ if question.location == Location::Inside => "inside".into(),
        _ => "outside".into(),
    }
}

/// What takes too much room to stand among the facts: further calls, and a diff, a tool's input or a long command line.
pub fn details(question: &Question) -> Option<String> {
    let other_calls = question.also.iter().skip(MAX_ALSO).filter_map(|also| present::call(&also.argv, &also.tool));
    let mut text: String = other_calls.map(|line| format!("also: {line}\n")).collect();
    if let Some(diff) = &question.diff {
        text += diff;
    } else if let Some(input) = &question.input {
        text += input;
    } else if let Some(line) = present::call(&question.argv, &None)
        && line.len() > LONG_LINE
    {
        text += &line;
    }
    if text.is_empty() { None } else { Some(text) }
}

/// What the answers that outlast the question would cover. `choice` is the index of the chosen scope.
pub fn offers(question: &Question, choice: usize, home: &RealPath) -> Vec<Fact> {
    let mut offers = Vec::new();
    if let Some(command) = &question.command {
        offers.push(Fact { label: "c, x", text: present::for_command(question.kind.level(), command), max_lines: 5 });
        if !question.patterns.is_empty() {
            let text = format!("the whole rule is for {}", inert(question.patterns.join(" ")));
            offers.push(Fact { label: "", text, max_lines: 1 });
        }
    }
    let grant = question.grants.get(choice);
    if let Some(caution) = grant.and_then(|grant| grant.caution()) {
        offers.push(Fact { label: "mind", text: caution.into(), max_lines: 4 });
    }
    let scope = match grant {
        Some(grant) => grant.describe(home),
        // An older guard does not say what it would grant.
        None => present::path(question.scopes.get(choice).unwrap_or(&question.scope), home),
    };
    offers.push(Fact { label: "scope", text: scope, max_lines: 1 });
    offers
}

/// The panel for the moment after a question, until the program's screen comes back.
pub fn closing(stray_keys: StrayKeys, (_, columns): (u16, u16)) -> Vec<String> {
    let text = if stray_keys == StrayKeys::Dropped { DROPPED } else { "that question is settled" };
    let lines = layout::wrap(&format!("pathward: {text}"), usize::from(columns).saturating_sub(1), 3);
    lines.iter().map(|line| format!("{REVERSE}{line}{RESET}")).collect()
}

/// The border of the panel.
struct Frame {
    /// How many columns of text fit inside.
    width: usize,
    has_colour: bool,
}

impl Frame {
    fn border(&self, text: &str) -> String {
        if self.has_colour { format!("{YELLOW}{text}{RESET}") } else { text.into() }
    }

    fn top(&self, title: &str) -> String {
        let title = layout::shorten(title, self.width);
        let filler = "─".repeat((self.width + 1).saturating_sub(layout::width(&title)));
        self.border(&format!("╭─{title}{filler}"))
    }

    fn line(&self, style: &str, text: &str) -> String {
        format!("{} {style}{}{RESET}", self.border("│"), layout::shorten(text, self.width))
    }

    /// The lines of a fact, whose text stands `indent` columns in.
    fn fact(&self, style: &str, indent: usize, fact: &Fact) -> Vec<String> {
        let mut lines = Vec::new();
        for (at, part) in layout::wrap(&fact.text, self.width - indent, fact.max_lines).iter().enumerate() {
            let label = if at == 0 { fact.label } else { "" };
            lines.push(self.line(style, &format!("{label:indent$}{part}")));
        }
        lines
    }

    fn bottom(&self) -> String {
        self.border(&format!("╰{}", "─".repeat(self.width + 2)))
    }
}

/// The lines of the panel, for a terminal with that many rows and columns. `queued` questions wait behind this one.
pub fn draw(
    dialog: &Dialog,
    queued: usize,
    stray_keys: StrayKeys,
    home: &RealPath,
    (rows, columns): (u16, u16),
) -> Vec<String> {
    let rows = usize::from(rows);
    let width = usize::from(columns).saturating_sub(4).max(LABEL_WIDTH + 4);
    let frame = Frame { width, has_colour: layout::wants_colour() };
    let question = &dialog.question;

    let mut lines = head_lines(question, queued, home, &frame);
    let details = details(question);
    let mut offers = offers(question, dialog.scope, home);
    let mut controls = control_lines(dialog, &offers, stray_keys, &frame);
    let detail_rows = if details.is_some() { MIN_DETAIL_ROWS } else { 0 };
    if lines.len() + detail_rows + controls.len() > rows {
        // On a small terminal, each offer gets one line.
        offers.iter_mut().for_each(|offer| offer.max_lines = 1);
        controls = control_lines(dialog, &offers, stray_keys, &frame);
    }
    if let Some(details) = details {
        // If that is not enough, the last of the facts give way to the details.
        lines.truncate(rows.saturating_sub(controls.len() + MIN_DETAIL_ROWS).max(MIN_HEAD_ROWS));
        let height = rows.saturating_sub(lines.len() + controls.len());
        for (style, text) in page_of(&details, question.diff.is_some(), &dialog.page, height, width) {
            lines.push(frame.line(if frame.has_colour { style } else { PLAIN }, &text));
        }
    }
    lines.truncate(rows.saturating_sub(controls.len()).max(MIN_HEAD_ROWS));
    lines.extend(controls);
    lines
}

/// The top of the panel: the title and the facts.
fn head_lines(question: &Question, queued: usize, home: &RealPath, frame: &Frame) -> Vec<String> {
    let time_left = present::duration(question.expires.duration_since(Timestamp::now()).as_secs());
    let queue = if queued > 0 { format!("{queued} more waiting · ") } else { String::new() };
    let mut lines = vec![frame.top(&format!(" pathward asks · {queue}{time_left} left "))];
    for fact in facts(question, home) {
        let (style, indent) = if fact.label.is_empty() { (BOLD, 0) } else { (PLAIN, LABEL_WIDTH) };
        lines.extend(frame.fact(style, indent, &fact));
    }
    lines
}

/// The bottom of the panel: what the answers would cover, and how to give one.
fn control_lines(dialog: &Dialog, offers: &[Fact], stray_keys: StrayKeys, frame: &Frame) -> Vec<String> {
    let mut lines = Vec::new();
    for offer in offers {
        lines.extend(frame.fact(PLAIN, LABEL_WIDTH, offer));
    }
    if dialog.has_stray_keys && dialog.reason.is_none() {
        let note = match stray_keys {
            StrayKeys::Nothing => "what you typed was not taken as an answer",
            StrayKeys::Held => "what you typed was not taken as an answer, and is held for the program",
            StrayKeys::Dropped => "what you typed was not taken as an answer, and is dropped",
        };
        lines.push(frame.line(DIM, note));
    }
    if let Some(reason) = &dialog.reason {
        let reason = inert(&*String::from_utf8_lossy(reason));
        lines.push(frame.line(BOLD, &format!("reason: {reason}▏ (Enter denies)")));
    } else if let Some(pending) = dialog.pending {
        if let Some((_, meaning)) = dialog.keys().iter().find(|(key, _)| *key == pending.key) {
            lines.push(frame.line(REVERSE, meaning));
        }
    } else if dialog.is_armed(Instant::now()) {
        lines.extend(legend(dialog, frame.width).iter().map(|text| frame.line(BOLD, text)));
    } else {
        lines.push(frame.line(DIM, "keys count after half a second without typing"));
    }
    lines.push(frame.bottom());
    lines
}

/// The keys and their meanings, wrapped to `width`.
fn legend(dialog: &Dialog, width: usize) -> Vec<String> {
    // Underscores stand in for the spaces within an entry, so that a line breaks only between two entries.
    let entry = |(key, meaning)| format!("[{}] {meaning}", char::from(key)).replace(' ', "_");
    let entries: Vec<String> = dialog.keys().into_iter().map(entry).collect();
    let lines = layout::wrap(&(entries.join("  ") + "  [+/-]_scope"), width, entries.len() + 1);
    lines.iter().map(|line| line.replace('_', " ").trim().to_owned()).collect()
}

/// One page of the details, as pairs of a style and a row. A `page` past the end is set to the last one.
fn page_of(text: &str, is_diff: bool, page: &Cell<usize>, height: usize, width: usize) -> Vec<(&'static str, String)> {
    let rows = detail_rows(text, is_diff, width);
    if rows.len() <= height {
        return rows;
    }
    // The last row of each page says which page it is.
    let pages: Vec<_> = rows.chunks(height.max(2) - 1).collect();
    page.update(|page| page.min(pages.len() - 1));
    let mut shown = pages[page.get()].to_vec();
    shown.resize(pages[0].len(), (PLAIN, String::new()));
    let what = if is_diff { "diff" } else { "call" };
    let cut = if is_diff && inspect::is_diff_cut(text) { ", and cut short" } else { "" };
    let footer = format!(" page {} of {} of the {what}{cut} · PgDn/PgUp or ]/[ turn it ", page.get() + 1, pages.len());
    shown.push((REVERSE, footer));
    shown
}

/// All of the details, as pairs of a style and a row. Long lines are wrapped, so that nothing of them is hidden.
fn detail_rows(text: &str, is_diff: bool, width: usize) -> Vec<(&'static str, String)> {
    let mut rows = Vec::new();
    for line in text.lines() {
        let style = match line.chars().next() {
            _ if !is_diff => PLAIN,
            Some('+') => GREEN,
            Some('-') => RED,
            Some(' ') => PLAIN,
            _ => CYAN,
        };
        // This is more rows than the line can need, even with its control characters spelled out.
        let max_rows = line.len() * 8;
        for (at, part) in layout::wrap(&inert(line.replace('\t', "    ")), width - 2, max_rows).iter().enumerate() {
            let continuation = if at == 0 { "" } else { "↳ " };
            rows.push((style, format!("{continuation}{part}")));
        }
    }
    rows
}
