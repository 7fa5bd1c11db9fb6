//! Wrappers: the commands that run another command, such as `sudo`, `xargs` or `sh -c`.

use super::options::is_listed;

/// Each wrapper, with those of its options whose value could be taken for the command.
const WRAPPERS: [(&str, &str); 18] = [
    ("sudo", "-u -g -h -p -C -D -R -U --user --group --chdir"),
    ("doas", "-u -C"),
    ("env", "-u -C -a --unset --chdir"),
    ("xargs", "-I -a -d -E --arg-file --delimiter"),
    ("time", "-f -o --format --output"),
    ("timeout", "-s --signal"),
    ("exec", "-a"),
    ("stdbuf", "-i -o -e"),
    ("parallel", "-a -I"),
    ("rust-parallel", ""),
    ("rush", ""),
    ("nohup", ""),
    ("nice", ""),
    ("setsid", ""),
    ("watch", ""),
    ("flock", ""),
    ("command", ""),
    ("builtin", ""),
];
const SHELLS: &str = "bash sh dash zsh ksh";

/// What a wrapper is told to run, as far as its words show.
#[derive(Debug, PartialEq, Eq)]
pub enum Wrapped<'a> {
    /// The words do not show what is run.
    Unknown,
    /// A command line, which the wrapper starts as it is.
    Words(&'a [String]),
    /// Text that a shell parses and runs.
    Text(String),
}

/// What the command line `words` is told to run, or `None` if the command is not a wrapper.
pub fn wrapped_command(words: &[String]) -> Option<Wrapped<'_>> {
    let (first, arguments) = words.split_first()?;
    let command_after = |options: &str| {
        let start = arguments.iter().position(|word| is_listed(options, word))? + 1;
        arguments[start..].split(|word| word == ";" || word == "+").next().map(Wrapped::Words)
    };
    match first.rsplit('/').next()? {
        "eval" => Some(Wrapped::Text(arguments.join(" "))),
        "find" => command_after("-exec -execdir -ok -okdir"),
        "fd" => command_after("-x -X --exec --exec-batch"),
        // `command -v` only says where a program is.
        "command" if arguments.first().is_some_and(|option| option == "-v" || option == "-V") => Some(Wrapped::Unknown),
        name if is_listed(SHELLS, name) => wrapped_by_shell(arguments),
        name => {
            let (_, with_value) = WRAPPERS.iter().find(|(wrapper, _)| *wrapper == name)?;
            Some(match (name, skip_wrapper_options(arguments, with_value)) {
                (_, []) => Wrapped::Unknown,
                ("watch", words) => Wrapped::Text(words.join(" ")),
                ("flock", [_lock, option, text]) if is_listed("-c --command", option) => Wrapped::Text(text.clone()),
                ("flock", [_lock, words @ ..]) => Wrapped::Words(words),
                (_, words) => Wrapped::Words(words),
            })
        }
    }
}

/// Whether the wrapper runs its command with more arguments than its own words show.
pub fn adds_arguments(words: &[String]) -> bool {
    words[0].rsplit('/').next().is_some_and(|name| is_listed("xargs parallel rust-parallel rush", name))
}

/// Returns what follows a wrapper's own options, numbers and assignments. `with_value` lists the options that take the
/// next word.
fn skip_wrapper_options<'a>(mut words: &'a [String], with_value: &str) -> &'a [String] {
    while let [word, rest @ ..] = words {
        if is_listed(with_value, word) {
            words = rest.get(1..).unwrap_or_default();
        } else if word.starts_with(|c: char| c == '-' || c.is_ascii_digit()) || word.contains('=') {
            words = rest;
        } else {
            break;
        }
    }
    words
}

/// What a shell with these arguments runs. A shell that runs a script is not a wrapper, and gives `None`. A shell
/// without a script runs whatever comes on its input.
fn wrapped_by_shell(arguments: &[String]) -> Option<Wrapped<'_>> {
    let is_option = |at: usize| arguments[at].starts_with(['-', '+']);
    // `-o` and `-O` take the next word, as in `bash -o pipefail`.
    let is_value = |at: usize| at > 0 && is_option(at - 1) && arguments[at - 1].ends_with(['o', 'O']);
    let Some(operand) = (0..arguments.len()).find(|&at| !is_option(at) && !is_value(at)) else {
        return Some(Wrapped::Unknown);
    };
    let has_dash_c = arguments
        .iter()
        .take_while(|word| *word != "--")
        .any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains('c'));
    if has_dash_c {
        return Some(Wrapped::Text(arguments[operand].clone()));
    }
    let reads_input = arguments[..operand].iter().any(|word| word == "-s") || arguments[operand] == "/dev/stdin";
    reads_input.then_some(Wrapped::Unknown)
}
