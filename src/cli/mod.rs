//! The command line: one file a subcommand, and the only place that wires the parts together.

mod agent;
mod approve;
mod changes;
mod check;
mod doctor;
mod forget;
mod generate;
mod grants;
mod helper;
mod hook;
mod hooks;
mod init;
mod live;
mod mount;
mod options;
mod output;
mod parent;
mod review;
mod run;
mod run_summary;
mod selection;
mod session_history;
mod setup;
mod status;
mod supervision;
mod trace;
mod trust;
mod undo;
mod unmount;

use std::ffi::OsStr;
use std::io::Write;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

use crate::access::Problem;
use crate::access::text::excerpt;
use crate::sandbox::GUARD_FAILED;
use output::{Exit, MAX_CHARS, say};

/// The layout of `pathward --help`. The groups come before clap's own list, which scripts may read as it is.
const HELP_TEMPLATE: &str = "\
{about}

{usage-heading} {usage}

By purpose:
  Guard a program       run, status, mount, unmount
  Answer and grant      approve, allow, grants, revoke
  See and undo changes  changes, undo, redo, forget
  Shape the policy      review, check, init, trust, preset, schema
  Inform the agent      why, brief, hook
  Set up this machine   doctor, completions

{all-args}{after-help}";

/// A file access guard for coding agents: it asks, it blocks, and it undoes
#[derive(Parser)]
#[command(version, help_template = HELP_TEMPLATE, after_help = "Example:\n  pathward run -- claude\n  pathward review")]
struct Cli {
    #[command(subcommand)]
    command: CliCommand,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Run a command, and all that it starts, under the guard
    #[command(
        override_usage = "pathward run [OPTIONS] -- <CMD>...",
        after_help = "Example:\n  pathward run --read ~/code/shared-lib -- claude"
    )]
    Run(run::Args),
    /// Show the live sessions, and where this workspace's files are kept
    #[command(after_help = "Example:\n  pathward status --json")]
    Status(status::Args),
    /// Put the guard on one workspace, for programs that are started some other way
    #[command(
        after_help = "This is not confinement: a program can go around the mount.\n\nExample:\n  pathward mount ~/code/app /mnt/app"
    )]
    Mount(mount::Args),
    /// End a mount, or clear a dead one
    #[command(after_help = "Example:\n  pathward unmount /mnt/app")]
    Unmount(unmount::Args),
    /// Answer the questions of all live sessions
    #[command(
        after_help = "Without a terminal, each line of input answers one question.\n\nExample:\n  pathward approve"
    )]
    Approve,
    /// Grant a path, a command, a tool or a host, to live sessions or for good
    #[command(
        after_help = "Example:\n  pathward allow --write --always ~/notes\n  pathward allow --command 'git push'\n  pathward allow --host example.org:443 --everywhere"
    )]
    Allow(grants::AllowArgs),
    /// List the grants and remembered refusals of a workspace
    #[command(after_help = "Example:\n  pathward grants --json")]
    Grants(grants::ListArgs),
    /// Take back the grants and refusals of a path, a command, a tool or a host
    #[command(after_help = "Example:\n  pathward revoke ~/notes\n  pathward revoke --all")]
    Revoke(grants::RevokeArgs),
    /// Show what the latest session has changed
    #[command(after_help = "Example:\n  pathward changes\n  pathward changes --diff src")]
    Changes(changes::Args),
    /// Put back what the latest session has changed
    #[command(
        after_help = "Exits with 0 if all was put back, 1 if something was skipped, and 2 on an error.\n\nExample:\n  pathward undo\n  pathward undo --last src"
    )]
    Undo(undo::Args),
    /// Take back the last undo
    #[command(after_help = "Exits as `undo` does.\n\nExample:\n  pathward redo --yes")]
    Redo(undo::CommonArgs),
    /// Discard the workspace's histories, so that they can no longer be undone
    #[command(after_help = "Example:\n  pathward forget --all")]
    Forget(forget::Args),
    /// Show what was blocked, and turn it into policy
    #[command(after_help = "Example:\n  pathward review\n  pathward review --suggest > learned.toml")]
    Review(review::Args),
    /// Say which rule decides on an access, a command, a tool or a host, and how
    #[command(
        after_help = "Exits with 0 on allow, 1 on ask or deny, and 2 on an error.\n\nExample:\n  pathward check read ~/.ssh/id_ed25519\n  pathward check command 'git push -f'\n  pathward check tool skill:deploy\n  pathward check host example.org:443"
    )]
    Check(check::Args),
    /// Write a short policy that fits this project
    #[command(after_help = "Example:\n  pathward init")]
    Init(init::Args),
    /// Let the workspace's .pathward.toml loosen the policy, as it stands now
    #[command(after_help = "Example:\n  pathward trust --dry-run")]
    Trust(trust::Args),
    /// Print a built-in policy, which rules cite as policies/NAME.toml
    #[command(after_help = "Example:\n  pathward preset default")]
    Preset {
        #[arg(value_parser = options::preset_names(), ignore_case = true)]
        name: String,
    },
    /// Print the JSON Schema of policies, for editors
    #[command(after_help = "Example:\n  pathward schema > policy.schema.json")]
    Schema,
    /// Explain the latest refusals to the agent
    #[command(after_help = "Example:\n  pathward run -- sh -c 'cat .env; pathward why'")]
    Why(options::WorkspaceArg),
    /// Sum up the policy for a system prompt
    #[command(after_help = "Example:\n  pathward run -- claude --append-system-prompt \"$(pathward brief)\"")]
    Brief(options::PolicyArgs),
    /// Judge an agent's tool calls, and tell it of refusals; `run` sets this up
    #[command(after_help = "Example:\n  echo '{\"hook_event_name\":\"PostToolUse\"}' | pathward hook claude")]
    Hook(hook::Args),
    /// Check this machine and the policy, and print the fix for each fault
    #[command(after_help = "Example:\n  pathward doctor")]
    Doctor(doctor::Args),
    /// Print completions for a shell
    #[command(after_help = "Example:\n  echo 'source <(pathward completions bash)' >> ~/.bashrc")]
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a directory
    #[command(hide = true, after_help = "Example:\n  pathward manpages man1")]
    Manpages { directory: std::path::PathBuf },
    /// Serve the guard that has started this process
    #[command(hide = true)]
    Helper(helper::Args),
}

/// The exit statuses with which a subcommand says that it has not done its work.
struct ErrorStatuses {
    /// The status after an error.
    failure: i32,
    /// The status after a wrong command line.
    misuse: i32,
}

impl ErrorStatuses {
    fn of(subcommand: &OsStr) -> Self {
        match subcommand.to_str() {
            // The lower statuses are those of the guarded command.
            Some("run") => Self { failure: GUARD_FAILED, misuse: GUARD_FAILED },
            // `check` keeps 1 for a refusal, and the other two keep it for a skip.
            Some("check" | "undo" | "redo") => Self { failure: 2, misuse: 2 },
            _ => Self { failure: 1, misuse: 2 },
        }
    }
}

/// Runs the subcommand that the process's arguments name, and gives the exit status.
pub fn main() -> i32 {
    let subcommand = std::env::args_os().nth(1).unwrap_or_default();
    let statuses = ErrorStatuses::of(&subcommand);
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            print_usage_error(&error, &subcommand);
            return if error.use_stderr() { statuses.misuse } else { 0 };
        }
    };
    match dispatch(cli.command) {
        Ok(status) => status,
        // A reader that has gone is no failure, except for the subcommands whose status 0 is an answer.
        Err(error) if is_broken_pipe(&error) && statuses.failure == 1 => 0,
        Err(error) => {
            say(Problem::from(error));
            statuses.failure
        }
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|cause| cause.kind() == std::io::ErrorKind::BrokenPipe)
}

/// Prints clap's complaint with an example. clap reports `--help` and `--version` as errors too, and they get none.
fn print_usage_error(error: &clap::Error, subcommand: &OsStr) {
    let is_help = matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand);
    let text = error.to_string();
    if !is_help && text.len() > MAX_CHARS {
        let _ = write!(std::io::stderr(), "{}", excerpt(&text, MAX_CHARS));
    } else {
        let _ = error.print();
    }
    if error.use_stderr() && !is_help {
        show_example(subcommand);
    }
}

/// Shows the example from a subcommand's help or, if there is no such subcommand, the general one.
fn show_example(subcommand: &OsStr) {
    let all = Cli::command();
    let help = all.find_subcommand(subcommand).unwrap_or(&all).get_after_help().map(ToString::to_string);
    if let Some((_, example)) = help.as_ref().and_then(|help| help.split_once("Example:")) {
        let _ = writeln!(std::io::stderr(), "\nExample:{example}");
    }
}

fn dispatch(command: CliCommand) -> Exit {
    match command {
        CliCommand::Run(args) => run::run(args),
        CliCommand::Mount(args) => mount::run(args),
        CliCommand::Unmount(args) => unmount::run(args),
        CliCommand::Check(args) => check::run(args),
        CliCommand::Approve => approve::run(),
        CliCommand::Allow(args) => grants::allow(args),
        CliCommand::Grants(args) => grants::list(args),
        CliCommand::Revoke(args) => grants::revoke(args),
        CliCommand::Review(args) => review::run(args),
        CliCommand::Changes(args) => changes::run(args),
        CliCommand::Undo(args) => undo::undo(args),
        CliCommand::Redo(args) => undo::redo(args),
        CliCommand::Forget(args) => forget::run(args),
        CliCommand::Why(args) => agent::why(args),
        CliCommand::Brief(args) => agent::brief(args),
        CliCommand::Hook(args) => hook::run(args),
        CliCommand::Init(args) => init::run(args),
        CliCommand::Trust(args) => trust::run(args),
        CliCommand::Status(args) => status::run(args),
        CliCommand::Doctor(args) => doctor::run(args),
        CliCommand::Completions { shell } => generate::completions(shell, Cli::command()),
        CliCommand::Preset { name } => generate::preset(&name),
        CliCommand::Helper(args) => helper::run(args),
        CliCommand::Schema => generate::schema(),
        CliCommand::Manpages { directory } => generate::manpages(&directory, Cli::command()),
    }
}
