//! The parts of the HTML page that show what a session has changed.

use std::fmt::Write;

use super::markup::escape;
use crate::history::reading::Step;
use crate::history::view::{self, ChangeTotals, Changes, FilePatch, NOT_COVERED, Patches, Row, rows_of};
use crate::present;

/// How many lines of one file's diff are shown.
const MAX_LINES: usize = 2000;
/// How many lines of all diffs together are shown.
const MAX_LINES_IN_ALL: usize = 50_000;
/// With no more files than this, the short diffs are expanded from the start.
const FEW_FILES: usize = 8;
/// A diff is short if it has no more lines than this.
const SHORT_DIFF_LINES: usize = 60;
/// How many of the last steps that changed a path are named.
const MAX_STEPS: usize = 3;

/// The table of changed paths, with its heading.
pub fn table(changes: &mut Changes) -> String {
    let rows = rows_of(changes);
    let totals = ChangeTotals::of(changes.shown());
    if rows.is_empty() {
        return format!("<h2>Changes</h2><p>Nothing differs from before the session.</p><small>{NOT_COVERED}</small>");
    }
    let mut html = format!(
        "<h2>Changes</h2><p>{}. <code>pathward undo</code> takes them back.</p><table class=\"changes\">",
        totals.by_kind()
    );
    for section in rows.chunk_by(|a, b| a.section == b.section) {
        let _ = write!(
            html,
            "<tr class=\"{:?}\"><th colspan=\"3\" class=\"tag\">{}</th></tr>",
            section[0].section,
            section[0].section.heading()
        );
        for row in section {
            html += &row_html(changes, row);
        }
    }
    html + &format!("</table><small>{NOT_COVERED}</small>")
}

fn row_html(changes: &Changes, row: &Row) -> String {
    let last_numbers = row.steps.iter().skip(row.steps.len().saturating_sub(MAX_STEPS));
    let steps: String = last_numbers.filter_map(|&number| changes.model.outline.step(number)).map(step_html).collect();
    let class = if row.has_loss { "tag Deleted" } else { "" };
    format!(
        "<tr><td class=\"path\">{}</td><td class=\"{class}\">{}</td><td>{steps}</td></tr>\n",
        escape(&row.label),
        escape(&row.detail),
    )
}

fn step_html(step: &Step) -> String {
    let command = escape(present::layout::shorten(&step.command, 160));
    format!("<small>{} <span class=\"path\">{command}</span></small>", step.number)
}

/// The diffs, with their heading. The text is empty if there are none.
pub fn diffs(changes: &mut Changes) -> String {
    let workspace = changes.session.workspace.clone();
    let home = changes.home.clone();
    let mut patches = Vec::new();
    let mut lines_left = MAX_LINES_IN_ALL;
    let mut unshown = 0;
    let _ = Patches { changes, is_for_reader: true, may_read: &|_| true }.for_each(|patch| {
        // One more line goes to the file's name.
        let lines = patch.inert_lines().take(MAX_LINES).count() + 1;
        if lines <= lines_left {
            lines_left -= lines;
            patches.push(patch);
        } else {
            unshown += 1;
        }
        Ok(())
    });
    let mut html = String::new();
    for patch in &patches {
        let label = escape(view::label(&patch.path, &workspace, &home));
        html += &match patch.text {
            Err(cause) => format!("<p><span class=\"path\">{label}</span> <b>{cause}</b></p>"),
            Ok(_) => diff_html(&label, patch, patches.len() <= FEW_FILES),
        };
    }
    if unshown > 0 {
        let _ = write!(html, "<p><code>pathward changes --diff</code> shows {unshown} more.</p>");
    }
    if html.is_empty() { html } else { format!("<h2>Diffs</h2>{html}") }
}

/// One file's diff. If `may_expand`, a short one is expanded from the start.
fn diff_html(label: &str, patch: &FilePatch, may_expand: bool) -> String {
    let mut body = String::new();
    let mut added: usize = 0;
    let mut removed: usize = 0;
    let mut length = 0;
    // A header reaches from a `diff` line to the first hunk.
    let mut is_in_header = true;
    for line in patch.inert_lines() {
        if line.starts_with("diff ") {
            is_in_header = true;
        } else if line.starts_with("@@") {
            is_in_header = false;
        }
        // The label names the file already.
        if is_in_header && ["diff ", "--- ", "+++ "].iter().any(|start| line.starts_with(start)) {
            continue;
        }
        let class = match line.chars().next() {
            Some('+') if !is_in_header => {
                added += 1;
                "plus"
            }
            Some('-') if !is_in_header => {
                removed += 1;
                "minus"
            }
            Some(' ') => "",
            _ => "note",
        };
        length += 1;
        if length <= MAX_LINES {
            // `escape` would spell out the tabs.
            let text = line.split('\t').map(escape).collect::<Vec<_>>().join("\t");
            let _ = write!(body, "<span class=\"{class}\">{text}</span>");
        }
    }
    if length > MAX_LINES {
        let _ = write!(body, "<span class=\"note\">and {} more lines</span>", length - MAX_LINES);
    }
    let open = if may_expand && length <= SHORT_DIFF_LINES { " open" } else { "" };
    let summary = format!("<span class=\"path\">{label}</span> <b>+{added} −{removed}</b>");
    format!("<details{open}><summary>{summary}</summary><pre>{body}</pre></details>\n")
}
