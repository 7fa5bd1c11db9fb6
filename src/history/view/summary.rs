//! Writes the summary of a session's changes, and the list of its steps.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use super::changes::Changes;
use super::rows::{Row, Section, rows_of};
use super::style;
use super::totals::ChangeTotals;
use crate::access::text::inert;
use crate::history::reading::{Difference, Step};
use crate::present::{self, layout};

pub const NOT_COVERED: &str = "Not covered: package caches, the agent's own state, lanes, /tmp, and what `skip` names.";
/// The most steps whose commands a summary lists.
const MAX_STEPS: usize = 12;
/// If not all steps fit, each row contributes at most this many of its latest.
const MAX_STEPS_OF_A_ROW: usize = 4;
const LABEL_WIDTH: usize = 56;
const COMMAND_WIDTH: usize = 100;

pub(super) fn write(changes: &Changes, has_colour: bool, out: &mut impl Write) -> io::Result<()> {
    let session = &changes.session;
    let rows = rows_of(changes);
    writeln!(out, "Session {}: {}", inert(&session.id), layout::shorten(&inert(&session.command), COMMAND_WIDTH))?;
    if rows.is_empty() {
        let undone =
            if changes.model.outline.undos.is_empty() { "" } else { " `pathward redo` takes back the last undo." };
        writeln!(out, "Nothing differs from before.{undone}")?;
    } else {
        writeln!(out, "Files: {}", ChangeTotals::of(changes.shown()).by_kind())?;
        write_rows(changes, &rows, has_colour, out)?;
    }
    if changes.model.outline.is_full {
        writeln!(out, "\nThe history became full, and the session's later changes are missing.")?;
    }
    writeln!(out, "\n{NOT_COVERED}")
}

/// Writes the rows under their headings, and then the steps that they name.
pub fn write_rows(changes: &Changes, rows: &[Row], has_colour: bool, out: &mut impl Write) -> io::Result<()> {
    let paint = |style: &str, text: &str| {
        if has_colour && !text.is_empty() { style::paint(style, text) } else { text.into() }
    };
    let width = rows.iter().map(|row| layout::width(&row.label)).max().unwrap_or(0).min(LABEL_WIDTH);
    for section in rows.chunk_by(|a, b| a.section == b.section) {
        let heading_style = match section[0].section {
            Section::Deleted => style::BOLD_RED,
            Section::Sensitive => style::BOLD_YELLOW,
            _ => style::BOLD,
        };
        writeln!(out, "\n{}", paint(heading_style, section[0].section.heading()))?;
        for row in section {
            let padding = " ".repeat(width.saturating_sub(layout::width(&row.label)));
            let detail_style = if row.has_loss { style::RED } else { style::PLAIN };
            let notes = [paint(detail_style, &row.detail), paint(style::DIM, &row.step_list())];
            let notes: Vec<String> = notes.into_iter().filter(|note| !note.is_empty()).collect();
            writeln!(out, "  {}{padding}  {}", row.label, notes.join(" · "))?;
        }
    }
    let all: BTreeSet<u32> = rows.iter().flat_map(|row| &row.steps).copied().collect();
    let listed = if all.len() <= MAX_STEPS { all.clone() } else { steps_of_first_rows(rows) };
    if !listed.is_empty() {
        writeln!(out, "\n{}", paint(style::BOLD, "Steps"))?;
    }
    for step in listed.iter().filter_map(|&number| changes.model.outline.step(number)) {
        writeln!(out, "  {:>3}  {}", step.number, command_of(step))?;
    }
    if all.len() > listed.len() {
        writeln!(out, "       and {} more, which `pathward changes --steps` lists", all.len() - listed.len())?;
    }
    Ok(())
}

/// The steps to list when not all fit. Those of the first rows matter most.
fn steps_of_first_rows(rows: &[Row]) -> BTreeSet<u32> {
    let mut steps = BTreeSet::new();
    for row in rows {
        let room = MAX_STEPS.saturating_sub(steps.len()).min(MAX_STEPS_OF_A_ROW);
        steps.extend(row.steps.iter().rev().take(room));
    }
    steps
}

fn command_of(step: &Step) -> String {
    if step.command.is_empty() {
        "(a process that had ended)".into()
    } else {
        layout::shorten(&inert(&step.command), COMMAND_WIDTH)
    }
}

/// Writes a line for each step, with how many of the differences it has had a part in.
pub(super) fn write_steps(changes: &Changes, out: &mut impl Write) -> io::Result<()> {
    let mut by_step: BTreeMap<u32, Vec<&Difference>> = BTreeMap::new();
    for difference in changes.shown() {
        for step in difference.steps(&changes.model) {
            by_step.entry(step).or_default().push(difference);
        }
    }
    let outline = &changes.model.outline;
    for step in outline.steps.iter().filter(|step| changes.paths.is_empty() || by_step.contains_key(&step.number)) {
        let effect = match by_step.get(&step.number) {
            _ if outline.is_undone(step, &changes.paths) => "undone".into(),
            Some(differences) => present::count(ChangeTotals::of(differences.iter().copied()).files(), "file", "files"),
            None => "-".into(),
        };
        writeln!(out, "{:>4}  {}  {effect:>12}  {}", step.number, present::local_time(step.time), command_of(step))?;
    }
    Ok(())
}
