//! A review for the terminal.

use std::io::{self, Write};

use super::groups::{Concern, Group};
use super::{Report, actor, course, grounds, heading, local_time};
use crate::access::Boundary;
use crate::access::text::inert;
use crate::journal::{Record, SessionInfo};
use crate::present::{self, layout};

/// How many groups are shown under one heading.
const MOST_GROUPS: usize = 40;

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

    fn paint(self, code: &str, text: &str) -> String {
        if self.colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text.into() }
    }

    /// Puts `text` after `lead`, shortened to fit.
    fn fit(self, lead: &str, text: &str) -> String {
        let line = lead.to_owned()
            + &self
                .width
                .map_or(text.into(), |width| layout::shorten(text, width.saturating_sub(layout::width(lead)).max(12)));
        self.width.map_or(line.clone(), |width| layout::shorten(&line, width))
    }

    fn wrapped(self, indent: usize, text: &str) -> Vec<String> {
        let lines =
            self.width.map_or_else(|| vec![text.into()], |width| layout::wrap(text, width.saturating_sub(indent), 3));
        lines.iter().map(|line| format!("{:indent$}{}", "", line.trim_end())).collect()
    }
}

pub fn print(out: &mut impl Write, report: &Report, style: Style) -> io::Result<()> {
    report
        .summary()
        .iter()
        .try_for_each(|(label, text)| writeln!(out, "{}", style.fit(&format!("{label:11}"), text)))?;
    let groups = report.groups.sorted();
    for section in groups.chunk_by(|a, b| a.concern() == b.concern()) {
        let colour = match section[0].concern() {
            Concern::Guard | Concern::Secret => "1;31",
            Concern::Blocked => "1;33",
            Concern::Approved => "1;32",
        };
        writeln!(out, "\n{}", style.paint(colour, heading(section[0].concern())))?;
        let (shown, rest) =
            section.split_at(if style.width.is_some() { section.len().min(MOST_GROUPS) } else { section.len() });
        // Groups with the same grounds stand together, and those are given once.
        let mut reasons: Vec<String> = Vec::new();
        for text in shown.iter().map(|group| grounds(&group.first)) {
            reasons.extend((!reasons.contains(&text)).then_some(text));
        }
        let mut ordered: Vec<(usize, &Group)> = shown
            .iter()
            .map(|group| (reasons.iter().position(|text| *text == grounds(&group.first)).unwrap_or(0), *group))
            .collect();
        ordered.sort_by_key(|(reason, _)| *reason);
        for alike in ordered.chunk_by(|a, b| a.0 == b.0) {
            style
                .wrapped(2, &reasons[alike[0].0])
                .iter()
                .try_for_each(|line| writeln!(out, "{}", style.paint("2", line)))?;
            alike.iter().try_for_each(|(_, group)| writeln!(out, "{}", row(report, group, style)))?;
        }
        if !rest.is_empty() {
            let accesses: u64 = rest.iter().map(|group| group.count).sum();
            writeln!(
                out,
                "{}",
                style.fit("  ", &format!("and {accesses} more in {} groups; filter, or pipe to a pager", rest.len()))
            )?;
        }
    }
    Ok(())
}

pub(super) fn row(report: &Report, group: &Group, style: Style) -> String {
    let actor = actor(&group.first);
    let actor = if style.width.is_some() { layout::pad(&actor, 12) } else { format!("{actor:12}") };
    style.fit(
        &format!("{:>7}× {:6} {actor} ", group.count, present::words(group.first.kind).name),
        &report.subject(group),
    )
}

/// One record as it comes, for `--follow`.
pub fn line(record: &Record, home: &Boundary, style: Style) -> String {
    let times = if record.count > 1 { format!(" ({}×)", record.count) } else { String::new() };
    let lead = format!("{} {:6} {}: ", &local_time(record.time)[11..], present::words(record.kind).name, actor(record));
    style.fit(&lead, &format!("{}{times} · {}", present::subject(record, home), present::fate(record)))
}

pub fn session_line(info: &SessionInfo, live: bool, blocked: u64, style: Style) -> String {
    style.fit(
        &format!("{}  {}  {blocked:>5} blocked  ", inert(&info.id), local_time(info.started)),
        &format!("{}  ({})", inert(&info.command), course(info, live)),
    )
}
