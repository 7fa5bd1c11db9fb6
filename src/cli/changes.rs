//! `pathward changes`: shows what a session has changed.

use std::io::{BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::bail;

use super::live;
use super::options::WorkspaceArg;
use super::output::{Exit, print, say};
use super::session_history::{self, SessionChoice, SessionHistory};
use crate::access::Problem;
use crate::control::Query;
use crate::history::view::{self, ChangesFormat, ChangesRequest, NOT_COVERED};
use crate::host::places::Places;
use crate::present::layout;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("form").args(["diff", "steps", "json"]))]
pub struct Args {
    /// Show only the changes at or beneath these paths
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Show the changed content as a diff; when piped, the output is a patch for `git apply`
    #[arg(long)]
    diff: bool,
    /// List the steps, each with its command
    #[arg(long)]
    steps: bool,
    /// Print one JSON object for each path
    #[arg(long)]
    json: bool,
    /// Show only the changes from this step on [default: the whole session]
    #[arg(long, value_name = "STEP")]
    from: Option<u32>,
    #[command(flatten)]
    session: SessionChoice,
}

impl Args {
    fn form(&self) -> ChangesFormat {
        if self.diff {
            ChangesFormat::Diff
        } else if self.steps {
            ChangesFormat::Steps
        } else if self.json {
            ChangesFormat::Json
        } else {
            ChangesFormat::Summary
        }
    }
}

pub fn run(args: Args) -> Exit {
    let form = args.form();
    let places = Places::from_environment_or_pwd()?;
    let is_for_terminal = std::io::stdout().is_terminal();
    let has_colour = is_for_terminal && layout::wants_colour();
    let paths = session_history::real_paths(&places, &args.paths)?;
    let request = ChangesRequest { form, paths, from: args.from, is_for_terminal, has_colour };
    let mut out = BufWriter::with_capacity(1 << 16, std::io::stdout().lock());
    if let Some(mut session) = live::enclosing_session()? {
        if args.session != (SessionChoice { session: None, workspace: WorkspaceArg::default() }) {
            bail!(Problem::new(
                "inside a guarded session, `changes` shows that session's own",
                "leave out --session and --workspace"
            ));
        }
        session.extend_timeout()?;
        let output_as_hex: String = session.call(&Query::Changes(request))?;
        out.write_all(&hex::decode(output_as_hex)?)?;
    } else {
        let history = SessionHistory::find(&args.session)?;
        if history.folder.exists() {
            let paths = request.paths.into_iter().map(|path| history.behind_mount(path)).collect();
            let mut changes = history.changes(args.from)?;
            view::write(&mut changes, &ChangesRequest { paths, ..request }, &|_| true, &mut out)?;
        } else if form == ChangesFormat::Summary {
            print(format_args!("{}\n{NOT_COVERED}", history.explain_absence()))?;
        } else if is_for_terminal {
            say(history.explain_absence());
        }
    }
    out.flush()?;
    Ok(0)
}
