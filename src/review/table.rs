//! A review for the terminal.

use std::io::{self, Write};

use super::groups::{Concern, Group};
use super::{Overview, actor, explanation, heading, local_time, run_time};
use crate::access::RealPath;
use crate::access::text::inert;
use crate::journal::{LogRecord, SessionInfo};
use crate::present::{self, layout};

/// How many groups are shown under one heading, on a terminal.
const MAX_GROUPS: usize = 40;

const BOLD_RED: &str = "1;31";
const BOLD_GREEN: &str = "1;32";
const BOLD_YELLOW: &str = "1;33";
const DIM: &str = "2";

/// The width and the colours that the output can use.
#[derive(Clone, Copy)]
pub struct Style {
    /// `None` where the output is not for a terminal, and nothing is cut.
    width: Option<usize>,
    colour: bool,
}

impl Style {
    pub fn for_stdout() -> Self {
        let terminal = rustix::termios::tcgetwinsize(io::stdout()).ok();
        let columns = std::env::var("COLUMNS").ok().and_then(|text| text.parse().ok());
        Self {
            width: columns.or(terminal.map(|size| usize::from(size.ws_col))).filter(|&width| width > 0),
            colour: terminal.is_some() && layout::wants_colour(),
        }
    }

    /// Styles `text` with the SGR parameters `code`, if there are colours.
    fn paint(self, code: &str, text: &str) -> String {
        if self.colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text.into() }
    }

    /// Puts `text` after `lead`, shortened to fit.
    fn fit(self, lead: &str, text: &str) -> String {
        let Some(width) = self.width else { return format!("{lead}{text}") };
        let room = width.saturating_sub(layout::width(lead)).max(12);
        layout::shorten(&format!("{lead}{}", layout::shorten(text, room)), width)
    }

    /// Breaks `text` into at most about three indented lines.
    fn wrap(self, indent: usize, text: &str) -> Vec<String> {
        let lines = match self.width {
            Some(width) => layout::wrap(text, width.saturating_sub(indent), 3),
            None => vec![text.into()],
        };
        lines.iter().map(|line| format!("{:indent$}{}", "", line.trim_end())).collect()
    }
}

/// Prints the summary, and then the groups under a heading for each concern.
pub fn print(out: &mut impl Write, overview: &Overview, style: Style) -> io::Result<()> {
    for (label, text) in overview.summary() {
        writeln!(out, "{}", style.fit(&format!("{label:11}"), &text))?;
    }
    for section in overview.groups.sorted().chunk_by(|a, b| a.concern() == b.concern()) {
        print_section(out, overview, section, style)?;
    }
    Ok(())
}

/// Prints the groups of one concern. There must be at least one.
fn print_section(out: &mut impl Write, overview: &Overview, groups: &[&Group], style: Style) -> io::Result<()> {
    let concern = groups[0].concern();
    let colour = match concern {
        Concern::Guard | Concern::Secret => BOLD_RED,
        Concern::Blocked => BOLD_YELLOW,
        Concern::Approved => BOLD_GREEN,
    };
    writeln!(out, "\n{}", style.paint(colour, heading(concern)))?;
    let shown_count = if style.width.is_some() { groups.len().min(MAX_GROUPS) } else { groups.len() };
    let (shown, rest) = groups.split_at(shown_count);
    for (explanation, alike) in by_explanation(shown) {
        for line in style.wrap(2, &explanation) {
            writeln!(out, "{}", style.paint(DIM, &line))?;
        }
        for group in alike {
            writeln!(out, "{}", row(overview, group, style))?;
        }
    }
    if !rest.is_empty() {
        let accesses: u64 = rest.iter().map(|group| group.count).sum();
        let note = format!("and {accesses} more in {} groups; filter, or pipe to a pager", rest.len());
        writeln!(out, "{}", style.fit("  ", &note))?;
    }
    Ok(())
}

/// Puts together the groups that have the same explanation, so that it is printed once. The explanations come in the
/// order in which they first appear.
fn by_explanation<'a>(groups: &[&'a Group]) -> Vec<(String, Vec<&'a Group>)> {
    let mut sets: Vec<(String, Vec<&Group>)> = Vec::new();
    for &group in groups {
        let text = explanation(&group.first);
        match sets.iter_mut().find(|(known, _)| *known == text) {
            Some((_, alike)) => alike.push(group),
            None => sets.push((text, vec![group])),
        }
    }
    sets
}

/// The line for one group.
pub(super) fn row(overview: &Overview, group: &Group, style: Style) -> String {
    let actor = actor(&group.first);
    let actor = if style.width.is_some() { layout::pad(&actor, 12) } else { format!("{actor:12}") };
    let lead = format!("{:>7}× {:6} {actor} ", group.count, present::words(group.first.kind).name);
    style.fit(&lead, &overview.subject(group))
}

/// The line for one record as it comes, for `--follow`.
pub fn record_line(record: &LogRecord, home: &RealPath, style: Style) -> String {
    let times = if record.count > 1 { format!(" ({}×)", record.count) } else { String::new() };
    let time_of_day = &local_time(record.time)["YYYY-MM-DD ".len()..];
    let lead = format!("{time_of_day} {:6} {}: ", present::words(record.kind).name, actor(record));
    style.fit(&lead, &format!("{}{times} · {}", present::subject(record, home), present::outcome(record)))
}

/// The line for one session, for `--sessions`.
pub fn session_line(info: &SessionInfo, is_live: bool, blocked: u64, style: Style) -> String {
    style.fit(
        &format!("{}  {}  {blocked:>5} blocked  ", inert(&info.id), local_time(info.started)),
        &format!("{}  ({})", inert(&info.command), run_time(info, is_live)),
    )
}
