//! Shows what a session has changed: as a summary, as JSON, as a patch, or step by step.

mod changes;
mod git_format;
mod patch;
mod rows;
mod style;
mod summary;
mod totals;

use std::io::{self, Write};

use serde_json::json;

pub use changes::{Changes, ChangesFormat, ChangesRequest, label};
pub use patch::{FilePatch, Patches};
pub use rows::{Row, rows_of};
pub use summary::{NOT_COVERED, write_rows};
pub use totals::ChangeTotals;

use super::reading::DifferenceKind;
use crate::access::RealPath;
use crate::journal::to_json;

/// Writes the changes in the format of `request`. `may_read` says whether the reader may see a path's content, and may
/// learn of a path that the journal does not mention.
pub fn write(
    changes: &mut Changes,
    request: &ChangesRequest,
    may_read: &dyn Fn(&RealPath) -> bool,
    out: &mut impl Write,
) -> io::Result<()> {
    changes.narrow(&request.paths);
    match request.form {
        ChangesFormat::Summary => summary::write(changes, request.has_colour, out),
        ChangesFormat::Steps => summary::write_steps(changes, out),
        ChangesFormat::Diff => patch::write(changes, request, may_read, out),
        ChangesFormat::Json => write_json(changes, out),
    }
}

fn write_json(changes: &Changes, out: &mut impl Write) -> io::Result<()> {
    for kind in [DifferenceKind::Deleted, DifferenceKind::Modified, DifferenceKind::Renamed, DifferenceKind::Added] {
        for difference in changes.shown().filter(|difference| difference.kind == kind) {
            let old_path = if kind == DifferenceKind::Deleted { None } else { difference.old_path(&changes.model) };
            let line = json!({
                "v": 1,
                "path": difference.shown_path(&changes.model),
                "change": kind,
                "from": old_path,
                "steps": difference.steps(&changes.model),
                "saved": difference.is_saved,
                "directory": difference.is_dir,
                "changed_since": difference.is_foreign,
            });
            writeln!(out, "{}", to_json(&line))?;
        }
    }
    Ok(())
}
