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

pub use changes::{Changes, Form, Wish, label};
pub use patch::{FilePatch, Patches};
pub use rows::{Row, rows_of};
pub use summary::{NOT_COVERED, write_rows};
pub use totals::Totals;

use super::reading::Kind;
use crate::access::Boundary;
use crate::journal::to_json;

/// Writes the changes in the format of `request`. `may_read` says whether the reader may see a path's content, and may
/// learn of a path that the journal does not mention.
pub fn write(
    changes: &mut Changes,
    request: &Wish,
    may_read: &dyn Fn(&Boundary) -> bool,
    out: &mut impl Write,
) -> io::Result<()> {
    changes.narrow(&request.paths);
    match request.form {
        Form::Summary => summary::write(changes, request.has_colour, out),
        Form::Steps => summary::write_steps(changes, out),
        Form::Diff => patch::write(changes, request, may_read, out),
        Form::Json => write_json(changes, out),
    }
}

fn write_json(changes: &Changes, out: &mut impl Write) -> io::Result<()> {
    for kind in [Kind::Deleted, Kind::Modified, Kind::Renamed, Kind::Added] {
        for difference in changes.shown().filter(|difference| difference.kind == kind) {
            let old_path = if kind == Kind::Deleted { None } else { difference.old_path(&changes.model) };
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
