//! Turns the report of a hook into the calls that are judged.

use std::cell::LazyCell;
use std::path::PathBuf;
use std::sync::Arc;

use super::git::{self, Aliases};
use super::options::MAX_WORDS;
use super::programs::Programs;
use super::readings;
use super::shell::TOO_COMPLEX;
use super::tools::HookReport;
use crate::access::call::{CallOrigin, PieceRole, ShellPiece, ToolCall};
use crate::access::{Call, RealPath};

/// A text that gives more calls than this counts as unparsed.
const MAX_CALLS: usize = 4096;

/// What is known of the place where a command will run.
pub struct CommandContext<'a> {
    pub programs: &'a Programs,
    /// The agent's own program, which stands for a tool, and for a command whose file is not known.
    pub agent: RealPath,
    /// The files in which git's aliases are looked up.
    pub git_configs: Vec<PathBuf>,
}

/// The calls that are judged for `report`. The commands come before the tool call, so that a question about both names
/// the command.
pub fn calls(report: HookReport, context: &CommandContext) -> Vec<Call> {
    let tool = report.tool.map(Arc::new);
    let if_too_many: Vec<ShellPiece> =
        report.pieces.iter().take(1).map(|first| ShellPiece::unparsed(&first.text, TOO_COMPLEX)).collect();
    let mut calls = match command_calls(report.pieces, &tool, context) {
        Some(calls) => calls,
        None => command_calls(if_too_many, &tool, context).unwrap_or_default(),
    };
    if let Some(tool) = tool {
        calls.push(Call::of_tool(tool, context.agent.clone()));
    }
    calls
}

/// One call for each reading of each piece, or `None` if that makes too many calls or words.
fn command_calls(pieces: Vec<ShellPiece>, tool: &Option<Arc<ToolCall>>, context: &CommandContext) -> Option<Vec<Call>> {
    // git's config files are read only if the text has a git command.
    let aliases = LazyCell::new(|| Aliases::read(&context.git_configs));
    let mut calls = Vec::new();
    let mut words_left = MAX_WORDS;
    for piece in pieces.into_iter().map(Arc::new) {
        let lines = command_lines(&piece, |argv, words| aliases.expand(argv, words))?;
        for (index, CommandLine { argv, words }) in lines.into_iter().enumerate() {
            words_left = words_left.checked_sub(argv.len())?;
            if calls.len() >= MAX_CALLS {
                return None;
            }
            let is_typed = index == 0 && piece.role != PieceRole::Wrapped;
            let origin = if is_typed { CallOrigin::Typed(piece.clone()) } else { CallOrigin::Implied(piece.clone()) };
            let is_named = !argv[0].contains('/') && context.programs.is_named(&argv[0]);
            let file = if is_named { context.programs.on_path(&argv[0]) } else { None };
            let program = file.unwrap_or_else(|| context.agent.clone());
            calls.push(Call { program, argv, words, origin, tool: tool.clone() });
        }
    }
    Some(calls)
}

/// A command line, with one of its readings.
struct CommandLine {
    /// The words as they are given.
    argv: Vec<String>,
    /// The words without the global options.
    words: Vec<String>,
}

impl CommandLine {
    /// A line that is read just as it is given.
    fn verbatim(words: Vec<String>) -> Self {
        Self { argv: words.clone(), words }
    }
}

/// The command lines that `piece` may stand for, or `None` if there are too many. A construct such as a loop has no
/// words, so its whole text counts as one.
fn command_lines(
    piece: &ShellPiece,
    expand_alias: impl Fn(&[String], &[String]) -> Option<Vec<String>>,
) -> Option<Vec<CommandLine>> {
    let Some((first, arguments)) = piece.words.split_first() else {
        return Some(vec![CommandLine::verbatim(vec![piece.text.clone()])]);
    };
    let program = first.rsplit('/').next().unwrap_or_default().to_owned();
    let argv = [&[program], arguments].concat();
    let undashed = git::undashed(argv.clone());
    let mut lines = Vec::new();
    if undashed != argv {
        lines.push(CommandLine::verbatim(argv));
    }
    for words in readings(&undashed)? {
        let expanded = if words[0] == "git" { expand_alias(&undashed, &words) } else { None };
        lines.push(CommandLine { argv: undashed.clone(), words });
        if let Some(expanded) = expanded {
            lines.push(CommandLine::verbatim(expanded));
        }
    }
    Some(lines)
}
