//! Names that a program makes up for a moment, and that no rule or saved grant should hold.

use std::ffi::OsStr;

pub fn is_temporary(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let lower = name.to_lowercase();
    // `mkstemp` and its like put six or more random letters and digits after a prefix.
    let random_after = |prefix: &str| {
        name.strip_prefix(prefix).is_some_and(|tail| {
            tail.len() >= 6
                && tail.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
                && (prefix != "sed" || (tail.len() == 6 && !tail.bytes().all(|byte| byte.is_ascii_lowercase())))
        })
    };
    [".tmp", ".temp", ".swp", ".swx", ".part", "~"].iter().any(|end| lower.ends_with(end))
        || [".#", "#", ".tmp", "tmp.", "tmp_", "tmp-", ".goutputstream-"].iter().any(|start| lower.starts_with(start))
        || [".tmp.", ".tmp-", ".tmp_"].iter().any(|middle| lower.contains(middle))
        || ["config.lock", "index.lock", "HEAD.lock", ".gitconfig.lock", "4913"].contains(&&*name)
        || ["sed", "tmp"].into_iter().any(random_after)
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
