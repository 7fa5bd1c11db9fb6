//! The lines with which `run` ends.

use std::io::IsTerminal;

use super::output::say;
use crate::access::Process;
use crate::history::reading::{Difference, DifferenceKind};
use crate::history::store::Store;
use crate::history::undo::is_git_cache_file;
use crate::history::view::{ChangeTotals, Changes};
use crate::present;
use crate::session::Session;

/// Says what the session has changed and blocked, and gives how many accesses were blocked.
/// If the workspace `was_named` on the command line, the commands that are suggested name it too.
pub fn print(session: &Session, was_named: bool) -> u64 {
    let policy = session.rulebook.policy();
    let totals = session.recorder.journal.totals();
    let flag = if was_named {
        format!(" --workspace {}", Process::command_line([&**policy.workspace()]))
    } else {
        String::new()
    };
    if std::io::stderr().is_terminal() {
        if let Some(changed) = what_has_changed(session) {
            say(format_args!("{changed}; see `pathward changes{flag}`, or take it back with `pathward undo{flag}`"));
        }
        if totals.blocked == 0 && totals.allowed > 0 && policy.sources().options.yolo {
            say(format_args!(
                "--yolo allowed {}; see `pathward review --suggest`",
                present::count(totals.allowed, "access", "accesses")
            ));
        }
    }
    if totals.blocked > 0 {
        say(format_args!(
            "blocked {}; see `pathward review{flag}`",
            present::count(totals.blocked, "access", "accesses")
        ));
    }
    totals.blocked
}

/// Counts the changed and deleted files, or gives `None` if there are none. git's own files are counted only if nothing
/// else has changed.
fn what_has_changed(session: &Session) -> Option<String> {
    let folder = session.history.as_ref()?.recorder.writer.folder();
    if !folder.exists() {
        return None;
    }
    let changes = Changes::read(&Store::of(&session.places), folder, false, None, &session.places.home).ok()?;
    let is_in_git_dir = |difference: &&Difference| difference.path.is_in_dot_git();
    let (in_git_dir, others): (Vec<_>, Vec<_>) =
        changes.shown().filter(|difference| !is_git_cache_file(&difference.path)).partition(is_in_git_dir);
    let totals = [others, in_git_dir].into_iter().map(ChangeTotals::of).find(|totals| totals.files() > 0)?;
    let deleted = totals.by_kind.get(&DifferenceKind::Deleted).copied().unwrap_or(0);
    let lost =
        if totals.unsaved > 0 { format!(", of which {} could NOT be saved", totals.unsaved) } else { String::new() };
    Some(format!("{} changed and {deleted} deleted{lost}", present::count(totals.files() - deleted, "file", "files")))
}
