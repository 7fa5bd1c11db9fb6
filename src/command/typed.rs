//! The calls that are judged for one report of a hook.

use std::cell::LazyCell;
use std::path::PathBuf;
use std::sync::Arc;

use super::git::{self, Aliases};
use super::options::MOST_WORDS;
use super::programs::Programs;
use super::readings;
use super::shell::TOO_INVOLVED;
use super::tools::Report;
use crate::access::call::{Piece, PieceRole, Seen, ToolCall};
use crate::access::{Boundary, Call};

const MOST_CALLS: usize = 4096;

/// What is known of the place where a command will run.
pub struct Surroundings<'a> {
    pub programs: &'a Programs,
    /// The agent's own program, which stands for a tool, and for a command whose file is not known.
    pub agent: Boundary,
    pub git_configs: Vec<PathBuf>,
}

/// The commands come first, so that a question about both names the command.
pub fn calls(report: Report, around: &Surroundings) -> Vec<Call> {
    let tool = report.tool.map(Arc::new);
    let stand_in = report.pieces.first().map(|first| Piece::unparsed(&first.text, TOO_INVOLVED));
    let mut calls = commands(report.pieces, &tool, around)
        .or_else(|| commands(stand_in.into_iter().collect(), &tool, around))
        .unwrap_or_default();
    calls.extend(tool.map(|tool| Call::of_tool(tool, around.agent.clone())));
    calls
}

/// `None` if they are too many.
fn commands(pieces: Vec<Piece>, tool: &Option<Arc<ToolCall>>, around: &Surroundings) -> Option<Vec<Call>> {
    let aliases = LazyCell::new(|| Aliases::read(&around.git_configs));
    let (mut calls, mut room) = (Vec::new(), MOST_WORDS);
    for piece in pieces.into_iter().map(Arc::new) {
        for (at, (argv, words)) in lines_of(&piece, |argv, words| aliases.expand(argv, words))?.into_iter().enumerate()
        {
            room = room.checked_sub(argv.len()).filter(|_| calls.len() < MOST_CALLS)?;
            let is_typed = at == 0 && piece.role != PieceRole::Wrapped;
            let seen = if is_typed { Seen::Typed(piece.clone()) } else { Seen::Implied(piece.clone()) };
            let is_named = !argv[0].contains('/') && around.programs.is_named(&argv[0]);
            let program = if is_named { around.programs.on_path(&argv[0]) } else { None };
            calls.push(Call {
                program: program.unwrap_or_else(|| around.agent.clone()),
                argv,
                words,
                seen,
                tool: tool.clone(),
            });
        }
    }
    Some(calls)
}

/// A command line as it is given, and one reading of it.
type Line = (Vec<String>, Vec<String>);

/// `None` if there are too many. A construct goes by its text.
fn lines_of(piece: &Piece, expand_alias: impl Fn(&[String], &[String]) -> Option<Vec<String>>) -> Option<Vec<Line>> {
    let Some((first, arguments)) = piece.words.split_first() else {
        return Some(vec![(vec![piece.text.clone()], vec![piece.text.clone()])]);
    };
    let argv = [&[first.rsplit('/').next().unwrap_or_default().to_owned()], arguments].concat();
    let undashed = git::undashed(argv.clone());
    let mut lines = Vec::new();
    if undashed != argv {
        lines.push((argv.clone(), argv));
    }
    for words in readings(&undashed)? {
        let expanded = if words[0] == "git" { expand_alias(&undashed, &words) } else { None };
        lines.push((undashed.clone(), words));
        lines.extend(expanded.map(|words| (words.clone(), words)));
    }
    Some(lines)
}
