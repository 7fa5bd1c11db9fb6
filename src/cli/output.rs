//! What commands print, and how they end.

use std::io::Write;

use rustix::stdio;

use crate::access::Problem;
use crate::access::text::{excerpt, inert};

/// A message may quote input of any length, and is cut to this many characters.
pub const MAX_CHARS: usize = 2000;

/// What a subcommand gives: its exit status, or the error that has stopped it.
pub type Exit = anyhow::Result<i32>;

/// Tells the user something on stderr, as one line of inert text.
pub fn say(message: impl std::fmt::Display) {
    let line = format!("pathward: {}\n", inert(excerpt(&message.to_string(), MAX_CHARS)));
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// Prints a line on stdout. A reader that has gone is no failure, so the command still ends with its own status.
pub fn print(line: impl std::fmt::Display) -> std::io::Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

/// Puts a question on stdout, and says whether the next line of stdin is a yes.
pub fn ask_yes_or_no(question: &str) -> std::io::Result<bool> {
    write!(std::io::stdout(), "{question} [y/N] ")?;
    std::io::stdout().flush()?;
    let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// Asks whether to go ahead with what has just been described, and fails unless the answer is a yes.
pub fn confirm() -> anyhow::Result<()> {
    anyhow::ensure!(ask_yes_or_no("\nGo ahead?")?, Problem::new("nothing was changed", "answer `y`, or pass --yes"));
    Ok(())
}

/// Points stdin, stdout and stderr at `/dev/null`, so that their readers do not wait for this process to end.
pub fn detach_standard_streams() {
    if let Ok(null) = std::fs::File::options().read(true).write(true).open("/dev/null") {
        let _ = stdio::dup2_stdin(&null);
        let _ = stdio::dup2_stdout(&null);
        let _ = stdio::dup2_stderr(&null);
    }
}
