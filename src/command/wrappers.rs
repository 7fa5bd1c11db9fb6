//! The commands that run another command, which their own name does not show.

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
        name => {
            let (_, with_value) = WRAPPERS.iter().find(|(wrapper, _)| *wrapper == name)?;
            Some(match (name, past_own_words(arguments, with_value)) {
                (_, []) => Payload::Unknown,
                ("watch", words) => Payload::Text(words.join(" ")),
                ("flock", [_lock, option, text]) if is_listed("-c --command", option) => Payload::Text(text.clone()),
                ("flock", [_, words @ ..]) | (_, words) => Payload::Words(words),
            })
        }
    }
}

/// Whether the wrapper runs its command with more arguments than its own words show.
pub fn adds_arguments(words: &[String]) -> bool {
    words[0].rsplit('/').next().is_some_and(|name| is_listed("xargs parallel rust-parallel rush", name))
}

/// What follows a wrapper's own options, numbers and assignments.
fn past_own_words<'a>(mut words: &'a [String], with_value: &str) -> &'a [String] {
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
