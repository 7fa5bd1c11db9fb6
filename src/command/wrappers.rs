//! The commands that run another command, which their own name does not show.

use super::options::is_listed;

const WRAPPERS: &str = "sudo doas env xargs time timeout nohup nice parallel rust-parallel rush setsid stdbuf watch \
    flock command exec builtin";
const SHELLS: &str = "bash sh dash zsh ksh";

/// What a wrapper is told to run, as far as its words show.
#[derive(Debug, PartialEq, Eq)]
pub enum Payload<'a> {
    Unknown,
    Words(&'a [String]),
    /// Text for a shell.
    Text(String),
}

/// `None` if the command is no wrapper.
pub fn payload(words: &[String]) -> Option<Payload<'_>> {
    let (first, arguments) = words.split_first()?;
    let after = |options: &str| {
        let start = arguments.iter().position(|word| is_listed(options, word))? + 1;
        arguments[start..].split(|word| word == ";" || word == "+").next().map(Payload::Words)
    };
    match first.rsplit('/').next()? {
        "eval" => Some(Payload::Text(arguments.join(" "))),
        "find" => after("-exec -execdir -ok -okdir"),
        "fd" => after("-x -X --exec --exec-batch"),
        // This only says where a program is.
        "command" if arguments.first().is_some_and(|option| option == "-v" || option == "-V") => Some(Payload::Unknown),
        name if is_listed(SHELLS, name) => payload_of_shell(arguments),
        name if is_listed(WRAPPERS, name) => {
            let is_own =
                |word: &String| word.starts_with(|c: char| c == '-' || c.is_ascii_digit()) || word.contains('=');
            Some(
                arguments
                    .iter()
                    .position(|word| !is_own(word))
                    .map_or(Payload::Unknown, |at| Payload::Words(&arguments[at..])),
            )
        }
        _ => None,
    }
}

/// A shell that runs a script is no wrapper. One without a script runs whatever comes on its input.
fn payload_of_shell(arguments: &[String]) -> Option<Payload<'_>> {
    let has_option = |letter: char| {
        let mut options = arguments.iter().take_while(|word| *word != "--");
        options.any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains(letter))
    };
    let is_value =
        |at: usize| at > 0 && arguments[at - 1].starts_with(['-', '+']) && arguments[at - 1].ends_with(['o', 'O']);
    let operand = (0..arguments.len()).find(|&at| !arguments[at].starts_with(['-', '+']) && !is_value(at));
    match operand {
        Some(at) if has_option('c') => Some(Payload::Text(arguments[at].clone())),
        Some(at) if !arguments[..at].iter().any(|word| word == "-s") && arguments[at] != "/dev/stdin" => None,
        _ => Some(Payload::Unknown),
    }
}
