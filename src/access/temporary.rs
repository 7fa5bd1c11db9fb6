//! Names that a program makes up for a moment, and that no rule or saved grant should hold.

use std::ffi::OsStr;

const SUFFIXES: [&str; 6] = [".tmp", ".temp", ".swp", ".swx", ".part", "~"];
const PREFIXES: [&str; 7] = [".#", "#", ".tmp", "tmp.", "tmp_", "tmp-", ".goutputstream-"];
const INFIXES: [&str; 3] = [".tmp.", ".tmp-", ".tmp_"];
/// git's lock files, and the file with which vim tests whether it can write to a directory.
const WHOLE_NAMES: [&str; 5] = ["config.lock", "index.lock", "HEAD.lock", ".gitconfig.lock", "4913"];

/// Whether a file name looks like one that a program has made up for a moment.
pub fn is_temporary(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let lower = name.to_lowercase();
    SUFFIXES.iter().any(|suffix| lower.ends_with(suffix))
        || PREFIXES.iter().any(|prefix| lower.starts_with(prefix))
        || INFIXES.iter().any(|infix| lower.contains(infix))
        || WHOLE_NAMES.contains(&&*name)
        || name.strip_prefix("sed").is_some_and(is_random_tail_of_sed)
        || name.strip_prefix("tmp").is_some_and(is_random_tail)
}

/// `mkstemp` and its like put six or more random letters and digits after a prefix.
fn is_random_tail(tail: &str) -> bool {
    tail.len() >= 6 && tail.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// `sed -i` uses exactly six. A tail in lower case alone is more likely a word, as in "sediments".
fn is_random_tail_of_sed(tail: &str) -> bool {
    is_random_tail(tail) && tail.len() == 6 && !tail.bytes().all(|byte| byte.is_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    #[test]
    fn made_up_names_are_told_from_real_ones() {
        for name in ["sedA1b2C3", "x.json.tmp.12.99", ".notes.swp", "tmpk3j_9ad1", "config.lock", "a~"] {
            assert!(super::is_temporary(name.as_ref()), "{name}");
        }
        for name in ["sediments", "Cargo.lock", "template.txt", "tmp", "notes.txt"] {
            assert!(!super::is_temporary(name.as_ref()), "{name}");
        }
    }
}
