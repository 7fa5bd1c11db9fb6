//! `pathward forget`: discards histories.

use std::io::IsTerminal;

use anyhow::bail;

use super::live;
use super::output::{Exit, confirm, print};
use super::session_history::{SessionChoice, SessionHistory, check_unambiguous};
use crate::access::Problem;
use crate::history::store::Store;
use crate::host::places::Places;
use crate::present;

#[derive(clap::Args)]
pub struct Args {
    /// Discard the histories of all workspaces, not only of this one
    #[arg(long, conflicts_with_all = ["session", "workspace"])]
    all: bool,
    /// Do not ask for confirmation on a terminal
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    session: SessionChoice,
}

pub fn run(args: Args) -> Exit {
    live::require_outside("forget")?;
    let store = Store::of(&Places::from_environment()?);
    let mut folders = store.all();
    if args.session.session.is_some() {
        let meant = SessionHistory::find(&args.session)?.folder;
        folders.retain(|folder| *folder == meant);
    } else if !args.all {
        let (places, workspace) = args.session.workspace.resolve_behind_mount()?;
        check_unambiguous(&places, &args.session.workspace, &workspace)?;
        folders.retain(|folder| folder.session().is_ok_and(|session| session.workspace == workspace));
    }
    let chosen = folders.len() as u64;
    let size_before = store.size();
    let sessions = |count: u64| present::count(count, "session", "sessions");
    if chosen > 0 && !args.yes && std::io::stdin().is_terminal() {
        print(format_args!("The changes of {} can then never be undone.", sessions(chosen)))?;
        confirm()?;
    }
    let mut in_use = 0;
    for folder in &folders {
        let is_discarded = folder.discard();
        if !is_discarded {
            in_use += 1;
        }
    }
    // With 0 days, this only removes what an interrupted discard has left behind.
    store.prune(0);
    let freed = present::size(size_before.saturating_sub(store.size()));
    print(format_args!("Discarded the history of {}, which took {freed}.", sessions(chosen - in_use)))?;
    if in_use > 0 {
        bail!(Problem::new(format!("the history of {} is in use", sessions(in_use)), "try again once that has ended"));
    }
    Ok(0)
}
