//! A process, as people and the log know it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};

/// A process, described for people. Only `pid` and `exe` come from the kernel; the process could forge the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: u32,
    pub exe: String,
    /// What people call the program. Older records have none.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The arguments, quoted as for a shell, with obvious secrets masked.
    pub command: String,
    /// The command with `name` in place of the path at which the program is installed, if that is shorter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub short_command: Option<String>,
    /// The names of the process's ancestors, nearest first, up to the guard.
    pub parents: Vec<String>,
}

impl Process {
    /// Joins arguments into one line from which their bytes can be recovered, less the secrets.
    pub fn command_line(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
        let quoted: Vec<String> = words.into_iter().map(|word| quote(word.as_ref().as_bytes())).collect();
        super::secrets::mask(&quoted.join(" "))
    }

    /// What people call the program. If `name` is empty, the executable's file name stands in.
    pub fn name(&self) -> &str {
        let file = self.exe.rsplit('/').next().unwrap_or_default();
        [&self.name, file].into_iter().find(|name| !name.is_empty()).unwrap_or("a process")
    }

    /// The command as people would type it.
    pub fn line(&self) -> &str {
        self.short_command.as_deref().unwrap_or(&self.command)
    }
}

/// Quotes one word for a shell. Bytes that are not UTF-8 need the `$'…'` form.
fn quote(word: &[u8]) -> String {
    let plain = |c: char| c.is_alphanumeric() || "_-./:=,@%+".contains(c);
    match std::str::from_utf8(word) {
        Ok(text) if !text.is_empty() && text.chars().all(plain) => text.into(),
        Ok(text) => format!("'{}'", text.replace('\'', r"'\''")),
        Err(_) => format!("$'{}'", word.escape_ascii()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_line_keeps_its_words_apart_and_its_bytes() {
        let words: [&[u8]; 4] = [b"sh", b"-c", b"it's here", b"a\xff"];
        assert_eq!(Process::command_line(words.map(OsStr::from_bytes)), r"sh -c 'it'\''s here' $'a\xff'");
    }
}
