//! `pathward undo` and `pathward redo`: put files back as they were at a moment of a session.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::live;
use super::output::{Exit, confirm, print};
use super::session_history::{self, SessionChoice, SessionHistory};
use crate::access::text::inert;
use crate::access::{Problem, RealPath};
use crate::history::reading::Outline;
use crate::history::undo::{self, Goal, SkipReason, UndoPlan, UndoPlanner};
use crate::history::view::{self, ChangeTotals, Changes};
use crate::host::OnDisk;
use crate::present::{self, layout};

const MAX_SKIPS_SHOWN: usize = 40;
/// The progress is first shown once the work has taken this long, and is then updated at this interval.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// Put back only what is at or beneath these paths
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Take back only this step and the later ones [default: the whole session]
    #[arg(long, value_name = "STEP", conflicts_with = "last")]
    from: Option<u32>,
    /// Take back the last step that has not been undone
    #[arg(long)]
    last: bool,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(clap::Args)]
pub struct CommonArgs {
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
    /// Only show what would be done
    #[arg(long)]
    dry_run: bool,
    /// Also replace files that someone else has changed since; their version is kept for `pathward redo`
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    session: SessionChoice,
}

/// The moment to go back to.
struct RestorePoint {
    goal: Goal,
    /// The offset of that moment in the history's journal.
    offset: u64,
}

pub fn undo(args: Args) -> Exit {
    live::require_outside("undo")?;
    let history = SessionHistory::find(&args.common.session)?;
    let paths = session_history::real_paths(&history.places, &args.paths)?;
    let paths: Vec<RealPath> = paths.into_iter().map(|path| history.behind_mount(path)).collect();
    go_back(history, &args.common, paths.clone(), |history, outline| {
        let from = if args.last { last_step(history, outline, &paths)? } else { args.from };
        if args.last && from.is_none() {
            // No step is left to take back, so the point is the journal's end.
            return Ok(RestorePoint { goal: Goal::Undo(u32::MAX), offset: outline.length });
        }
        Ok(RestorePoint { goal: Goal::Undo(from.unwrap_or(1)), offset: Changes::start_of(outline, from)? })
    })
}

pub fn redo(args: CommonArgs) -> Exit {
    live::require_outside("redo")?;
    let history = SessionHistory::find(&args.session)?;
    go_back(history, &args, Vec::new(), |_, outline| match outline.undos.last() {
        Some(undo) => Ok(RestorePoint { goal: Goal::Redo, offset: undo.offset }),
        None => bail!(Problem::new("this session has no undo to take back", "--session chooses another")),
    })
}

/// The step for `--last`: the last one that is not undone and has changed something at `paths`. A change to git's
/// caches, as by `git status`, does not count. If no step has changed anything, it is the last that is not undone.
fn last_step(history: &SessionHistory, outline: &Outline, paths: &[RealPath]) -> Result<Option<u32>> {
    let not_undone = || outline.steps.iter().rev().filter(|step| !outline.is_undone(step, paths));
    for step in not_undone() {
        let mut changes = history.changes(Some(step.number))?;
        changes.narrow(paths);
        if changes.shown().any(|difference| !undo::is_git_cache_file(&difference.path)) {
            return Ok(Some(step.number));
        }
    }
    Ok(not_undone().next().map(|step| step.number))
}

/// Plans the way back, shows it, has it confirmed and carries it out. The exit status is 1 if something is skipped.
/// `choose_point` is called once the history is locked.
fn go_back(
    mut history: SessionHistory,
    args: &CommonArgs,
    paths: Vec<RealPath>,
    choose_point: impl Fn(&SessionHistory, &Outline) -> Result<RestorePoint>,
) -> Exit {
    if !history.folder.exists() {
        print(history.explain_absence())?;
        return Ok(0);
    }
    let _lock = history.folder.lock_for_undo()?;
    if !args.dry_run {
        history.end_step()?;
    }
    // Fail early if the history cannot be read.
    history.folder.session()?;
    let outline = Outline::read(&history.folder, history.is_live())?;
    let RestorePoint { goal, offset } = choose_point(&history, &outline)?;
    let mut changes = Changes::after(&history.store, outline, offset, &history.places.home, true)?;
    let mut planner = UndoPlanner::new(goal, paths, args.force);
    let UndoPlan { work, skipped } = planner.plan(&changes.model, std::mem::take(&mut changes.differences));
    changes.differences = work;
    changes.paths = planner.paths.clone();
    reject_unknown_path(&changes)?;

    let has_visible_changes = changes.shown().next().is_some();
    if has_visible_changes {
        show_plan(&changes, goal)?;
    }
    if args.dry_run {
        show_skips(&skipped, &|path| changes.label(path))?;
        if has_visible_changes {
            print("\nNothing was changed, since this is a dry run.")?;
        } else {
            print("There is nothing to put back.")?;
        }
        return Ok(status_for(&skipped));
    }
    if has_visible_changes && !args.yes {
        show_skips(&skipped, &|path| changes.label(path))?;
        confirm()?;
        // A live session may have gone on while the user was thinking.
        history.end_step()?;
    }

    let Changes { model, differences: work, session, home, .. } = changes;
    let files = ChangeTotals::of(&work).files();
    // An undo that has only the times of directories left to mend is not run, since it would hide the last real one
    // from `redo`. It is run if it is the first undo, or finishes an interrupted one.
    let is_first_or_unfinished = match model.outline.undos.last() {
        Some(last) => !last.is_done,
        None => !work.is_empty(),
    };
    let must_restore = has_visible_changes
        || goal == Goal::Redo
        || is_first_or_unfinished
        || work.iter().any(|difference| !difference.is_dir);
    let outcome = if must_restore {
        let restored = undo::restore(&history.store, model, planner, UndoPlan { work, skipped }, &mut progress());
        history.end_step()?;
        restored?
    } else {
        undo::UndoOutcome { skipped, kept_directories: Vec::new(), has_replaced_foreign_work: false }
    };

    let label = |path: &RealPath| view::label(path, &session.workspace, &home);
    show_skips(&outcome.skipped, &label)?;
    for directory in outcome.kept_directories.iter().take(MAX_SKIPS_SHOWN) {
        print(format_args!("{}/ stays, because it is not empty.", label(directory)))?;
    }
    if has_visible_changes {
        print(summary(goal, &outcome, files))?;
    } else if outcome.skipped.is_empty() {
        print("There is nothing to put back.")?;
    } else {
        print("\nNothing was put back.")?;
    }
    if std::env::current_dir().is_err() && history.places.cwd.is_directory() {
        print("Your shell is still in the directory that was removed. `cd \"$PWD\"` enters the new one.")?;
    }
    Ok(status_for(&outcome.skipped))
}

fn status_for(skipped: &[(RealPath, SkipReason)]) -> i32 {
    if skipped.is_empty() { 0 } else { 1 }
}

/// Fails if a named path is neither on the disk nor in the history, as after a typing mistake.
fn reject_unknown_path(changes: &Changes) -> Result<()> {
    let missing: Vec<&RealPath> = changes.paths.iter().filter(|path| path.lstat().is_err()).collect();
    if let Some(missing) = changes.model.first_unknown(&missing) {
        let fact = format!("there is no {}, and these steps have changed none", changes.label(missing));
        bail!(Problem::new(fact, "`pathward changes` lists the paths"));
    }
    Ok(())
}

/// The last line of an undo or a redo that had `files` to put back.
fn summary(goal: Goal, outcome: &undo::UndoOutcome, files: u64) -> String {
    let (state, way_back) = match goal {
        Goal::Undo(_) => ("as before", " `pathward redo` takes this back."),
        Goal::Redo if outcome.has_replaced_foreign_work => {
            ("back", " Another `pathward redo` brings back what was replaced.")
        }
        Goal::Redo => ("back", ""),
    };
    if outcome.skipped.is_empty() {
        format!("\nDone: {} {state}.{way_back}", present::count(files, "file is", "files are"))
    } else {
        format!("\nWhat was skipped stays as it is.{way_back}")
    }
}

fn show_plan(changes: &Changes, goal: Goal) -> Result<()> {
    let mut out = std::io::stdout().lock();
    let session = inert(&changes.session.id);
    let since = match goal {
        Goal::Undo(1) => format!("the session {session}"),
        Goal::Undo(from) => format!("the session {session}, from step {from} on"),
        Goal::Redo => "the last undo".into(),
    };
    let has_colour = out.is_terminal() && layout::wants_colour();
    let totals = ChangeTotals::of(changes.shown()).by_kind();
    let mut meaning = String::from("What is listed as deleted comes back, and what is listed as added is removed.");
    if changes.paths.iter().any(|path| path.is_in_dot_git()) {
        meaning += "\nA git directory only goes back whole, so its commits and branches go back too.";
    }
    let heading = writeln!(out, "To be taken back, the changes of {since}: {totals}\n{meaning}");
    match heading.and_then(|()| view::write_rows(changes, &view::rows_of(changes), has_colour, &mut out)) {
        // A reader that has seen enough is no reason to leave the work undone.
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        other => Ok(other?),
    }
}

fn show_skips(skipped: &[(RealPath, SkipReason)], label: &dyn Fn(&RealPath) -> String) -> std::io::Result<()> {
    if !skipped.is_empty() {
        print("\nSkipped")?;
    }
    for (path, skip) in skipped.iter().take(MAX_SKIPS_SHOWN) {
        print(format_args!("  {}: {}", label(path), inert(skip.to_string())))?;
    }
    if skipped.len() > MAX_SKIPS_SHOWN {
        print(format_args!("  and {} more", skipped.len() - MAX_SKIPS_SHOWN))?;
    }
    if skipped.iter().any(|(_, skip)| skip.yields_to_force()) {
        print("--force replaces what someone else has changed, and keeps their version.")?;
    }
    Ok(())
}

/// Gives a function that takes the index of the current path and the number of all. It shows a count on the terminal's
/// last line while long work goes on, and wipes the count at the end.
fn progress() -> impl FnMut(usize, usize) {
    let is_terminal = std::io::stderr().is_terminal();
    let mut updated_at = Instant::now();
    let mut is_shown = false;
    move |done, total| {
        if is_shown && done + 1 == total {
            let _ = write!(std::io::stderr(), "\r\x1b[K");
        } else if is_terminal && updated_at.elapsed() > PROGRESS_INTERVAL && done + 1 < total {
            updated_at = Instant::now();
            is_shown = true;
            let _ = write!(std::io::stderr(), "\r{done} of {total} paths ({}%)\x1b[K", done * 100 / total);
        }
    }
}
