//! How a question looks.

use std::cell::Cell;
use std::time::Instant;

use jiff::Timestamp;

use super::dialog::Dialog;
use super::held::Fate;
use crate::access::text::inert;
use crate::access::{Boundary, Kind, Location};
use crate::inspect;
use crate::present::{self, layout};
use crate::session::Question;

const LABEL: usize = 7;
/// A command line of more bytes may not fit among the facts.
const LONG_LINE: usize = 140;
const FEWEST_DIFF_ROWS: usize = 6;
pub const DROPPED: &str = "what you typed was dropped, since it could have answered something that you did not see";

/// Each fact of a question: a label, its text, and how many lines it may take.
pub fn facts(question: &Question, home: &Boundary) -> Vec<(&'static str, String, usize)> {
    let process = &question.process;
    let agent = question.agent.as_ref().map(|agent| format!(" (agent {})", inert(agent))).unwrap_or_default();
    let path = question.scopes.first().map_or_else(|| inert(&question.path), |path| inert(&**path));
    let parents = if process.parents.is_empty() {
        String::new()
    } else {
        format!("  ← {}", inert(process.parents.join(" ← ")))
    };
    let endpoint = question.endpoint().map(|endpoint| endpoint.to_string());
    let named = endpoint.or_else(|| present::call(&question.argv, &question.tool));
    let place = match &question.tool {
        Some(tool) if question.kind == Kind::Command => format!("through {}, in", inert(tool)),
        _ if question.kind.is_call() => "in".into(),
        _ if question.kind == Kind::Connect => "from".into(),
        _ if question.location == Location::Inside => "inside".into(),
        _ => "outside".into(),
    };
    let mut facts = vec![
        ("", format!("{}{agent} wants to {}", inert(process.name()), present::words(question.kind).verb), 1),
        ("", named.unwrap_or(path), 4),
        ("where", format!("{place} the workspace {}", present::path(&question.workspace, home)), 1),
        ("who", format!("{}{parents}", inert(process.line())), 2),
    ];
    for also in question.also.iter().take(2) {
        let subject = present::call(&also.argv, &also.tool).unwrap_or_else(|| present::path(&also.path, home));
        facts.push(("also", format!("{} {subject}", present::words(also.kind).verb), 1));
    }
    facts.extend(
        (question.also.len() > 2).then(|| ("also", format!("{} more of the same sort", question.also.len() - 2), 1)),
    );
    facts.extend(question.rule.as_ref().map(|rule| ("rule", inert(rule.as_str()), 1)));
    facts.extend(question.reason.as_ref().map(|reason| ("why", inert(reason), 2)));
    facts
}

/// What takes too much room to stand among the facts: a diff, a tool's input, or a long command line.
pub fn details(question: &Question) -> Option<String> {
    let long_line = || Some(present::call(&question.argv, &None)?).filter(|line| line.len() > LONG_LINE);
    let others = question.also.iter().skip(2).filter_map(|also| present::call(&also.argv, &also.tool));
    let others: String = others.map(|line| format!("also: {line}\n")).collect();
    let text = question.diff.clone().or_else(|| question.input.clone()).or_else(long_line);
    Some(others + &text.unwrap_or_default()).filter(|text| !text.is_empty())
}

/// What the answers that outlast the question would cover, with its scope number `choice`. Each line has a label.
pub fn offers(question: &Question, choice: usize, home: &Boundary) -> Vec<(&'static str, String)> {
    let mut offers = Vec::new();
    if let Some(command) = &question.command {
        offers.push(("c, x", present::for_command(question.kind.level(), command)));
        if !question.patterns.is_empty() {
            offers.push(("", format!("the whole rule is for {}", inert(question.patterns.join(" ")))));
        }
    }
    match question.grants.get(choice) {
        Some(grant) => {
            offers.extend(grant.caution().map(|caution| ("mind", caution.into())));
            offers.push(("scope", grant.describe(home)));
        }
        // An older guard does not say what it would grant.
        None => offers.push(("scope", present::path(question.scopes.get(choice).unwrap_or(&question.scope), home))),
    }
    offers
}

/// The panel for the moment after a question, until the program's screen comes back.
pub fn closing(typing: Fate, (_, columns): (u16, u16)) -> Vec<String> {
    let text = if typing == Fate::Dropped { DROPPED } else { "that question is settled" };
    let lines = layout::wrap(&format!("pathward: {text}"), usize::from(columns).saturating_sub(1), 3);
    lines.iter().map(|line| format!("\x1b[7m{line}\x1b[0m")).collect()
}

/// The lines of the panel, for a terminal of `extent`, with `more` questions behind this one.
/// `typing` is what becomes of the keys that were no answer.
pub fn draw(dialog: &Dialog, more: usize, typing: Fate, home: &Boundary, (rows, columns): (u16, u16)) -> Vec<String> {
    let room = usize::from(columns).saturating_sub(4).max(LABEL + 4);
    let colour = layout::wants_colour();
    let frame = |text: &str| if colour { format!("\x1b[33m{text}\x1b[0m") } else { text.into() };
    let line = |style: &str, text: &str| format!("{} {style}{}\x1b[0m", frame("│"), layout::shorten(text, room));
    let question = &dialog.question;

    let left = present::duration(question.expires.duration_since(Timestamp::now()).as_secs());
    let queue = if more > 0 { format!("{more} more waiting · ") } else { String::new() };
    let title = layout::shorten(&format!(" pathward asks · {queue}{left} left "), room);
    let mut lines = vec![frame(&format!("╭─{title}{}", "─".repeat((room + 1).saturating_sub(layout::width(&title)))))];
    for (label, text, most) in facts(question, home) {
        let (style, indent) = if label.is_empty() { ("\x1b[1m", 0) } else { ("", LABEL) };
        for (at, part) in layout::wrap(&text, room - indent, most).iter().enumerate() {
            lines.push(line(style, &format!("{:indent$}{part}", if at == 0 { label } else { "" })));
        }
    }
    let mut controls = Vec::new();
    for (label, text) in offers(question, dialog.scope, home) {
        controls.push(line("", &format!("{label:LABEL$}{}", layout::shorten(&text, room - LABEL))));
    }
    if dialog.strayed && dialog.reason.is_none() {
        let note = match typing {
            Fate::Nothing => "what you typed was not taken as an answer",
            Fate::Held => "what you typed was not taken as an answer, and is held for the program",
            Fate::Dropped => "what you typed was not taken as an answer, and is dropped",
        };
        controls.push(line("\x1b[2m", note));
    }
    controls.extend(match (&dialog.reason, dialog.pending) {
        (Some(reason), _) => {
            vec![line("\x1b[1m", &format!("reason: {}▏ (Enter denies)", inert(&*String::from_utf8_lossy(reason))))]
        }
        (_, Some((pressed, _))) => dialog
            .keys()
            .iter()
            .filter(|(key, _)| *key == pressed)
            .map(|(_, meaning)| line("\x1b[7m", meaning))
            .collect(),
        _ if !dialog.is_armed(Instant::now()) => vec![line("\x1b[2m", "keys count after half a second without typing")],
        _ => {
            // A line breaks only between two keys.
            let legend_of = |(key, meaning)| format!("[{}] {meaning}", char::from(key)).replace(' ', "_");
            let keys: Vec<String> = dialog.keys().into_iter().map(legend_of).collect();
            let legend = layout::wrap(&(keys.join("  ") + "  [+/-]_scope"), room, 3);
            legend.iter().map(|part| line("\x1b[1m", part.replace('_', " ").trim())).collect()
        }
    });
    controls.push(frame(&format!("╰{}", "─".repeat(room + 2))));
    if let Some(details) = details(question) {
        // On a small terminal, the last of the facts give way to these.
        lines.truncate(usize::from(rows).saturating_sub(controls.len() + FEWEST_DIFF_ROWS).max(3));
        let height = usize::from(rows).saturating_sub(lines.len() + controls.len());
        for (style, text) in page_of(&details, question.diff.is_some(), &dialog.page, (height, room)) {
            lines.push(line(if colour { style } else { "" }, &text));
        }
    }
    lines.truncate(usize::from(rows).saturating_sub(controls.len()).max(3));
    lines.extend(controls);
    lines
}

/// One page of the details, each row with its style. Long lines are wrapped, so that nothing of them is hidden.
fn page_of(
    text: &str,
    is_diff: bool,
    page: &Cell<usize>,
    (height, room): (usize, usize),
) -> Vec<(&'static str, String)> {
    let mut rows = Vec::new();
    for line in text.lines() {
        let style = match line.chars().next() {
            _ if !is_diff => "",
            Some('+') => "\x1b[32m",
            Some('-') => "\x1b[31m",
            Some(' ') => "",
            _ => "\x1b[36m",
        };
        let parts = layout::wrap(&inert(line.replace('\t', "    ")), room - 2, line.len() * 8);
        rows.extend(
            parts.iter().enumerate().map(|(at, part)| (style, format!("{}{part}", if at == 0 { "" } else { "↳ " }))),
        );
    }
    if rows.len() <= height {
        return rows;
    }
    let pages: Vec<_> = rows.chunks(height.max(2) - 1).collect();
    page.update(|page| page.min(pages.len() - 1));
    let mut shown = pages[page.get()].to_vec();
    let what = if is_diff { "diff" } else { "call" };
    let cut = if is_diff && inspect::is_cut(text) { ", and cut short" } else { "" };
    shown.resize(pages[0].len(), ("", String::new()));
    shown.push((
        "\x1b[7m",
        format!(" page {} of {} of the {what}{cut} · PgDn/PgUp or ]/[ turn it ", page.get() + 1, pages.len()),
    ));
    shown
}
