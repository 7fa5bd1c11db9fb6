//! What people call a program, as opposed to the file that the kernel runs.

use std::ffi::{OsStr, OsString};
use std::path::Path;

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "zsh", "ksh", "fish", "busybox"];
const INTERPRETERS: [&str; 6] = ["node", "nodejs", "bun", "python", "perl", "ruby"];

/// A program that is running, or is about to.
pub struct Program<'a> {
    pub exe: &'a Path,
    pub words: &'a [OsString],
}

/// Whether a file name is a version number, such as `2.1.358` or `v20.1`.
fn is_version(name: &str) -> bool {
    name.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit()) && name.contains('.')
}

/// The last name of a path, without `.exe` and without the " (deleted)" that `/proc` adds.
fn file_name(path: &(impl AsRef<OsStr> + ?Sized)) -> String {
    let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
    name.trim_end_matches(" (deleted)").trim_end_matches(".exe").into()
}

/// Whether the file runs whatever it is given, as a shell or `python` does, and so says nothing of what a process is.
pub fn is_interpreter(exe: &Path) -> bool {
    is_shell(exe) || is_among(exe, &INTERPRETERS)
}

pub fn is_shell(exe: &Path) -> bool {
    is_among(exe, &SHELLS)
}

/// Whether the file has one of `names`, perhaps followed by a version as in `python3.11`.
fn is_among(exe: &Path, names: &[&str]) -> bool {
    names.contains(&file_name(exe).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

impl Program<'_> {
    /// The position among the words of the script that an interpreter runs.
    fn script_position(&self) -> Option<usize> {
        let is_option = |word: &OsString| word.as_encoded_bytes().starts_with(b"-");
        let at = 1 + self.words.iter().skip(1).position(|word| !is_option(word))?;
        let introduces_code = |option: &OsString| {
            let option = option.to_string_lossy();
            ["--eval", "--print"].contains(&&*option) || (!option.starts_with("--") && option.contains(['c', 'e', 'p']))
        };
        let is_file = self.words[at].as_encoded_bytes().iter().any(|byte| b"/.".contains(byte));
        (is_interpreter(self.exe) && is_file && !self.words[1..at].iter().any(introduces_code)).then_some(at)
    }

    /// The script that an interpreter runs.
    pub fn script(&self) -> Option<&Path> {
        self.script_position().map(|at| Path::new(&self.words[at]))
    }

    /// What people call the program: its script's package or file, an interpreter's title, or else the executable.
    pub fn name(&self) -> String {
        if let Some(script) = self.script() {
            // An installed package's entry point is often `cli.js` or the like.
            let package = script.iter().skip_while(|name| *name != "node_modules").skip(1);
            let mut names = package.filter(|name| !name.as_encoded_bytes().starts_with(b"@") && *name != ".bin");
            return file_name(names.next().unwrap_or(script.as_os_str()));
        }
        if is_interpreter(self.exe)
            && let Some(first) = self.words.first().map(|first| first.to_string_lossy())
            && let Some(title) = first.split(' ').next().filter(|title| !title.is_empty())
        {
            return file_name(title).trim_start_matches('-').into();
        }
        let mut names = self.exe.iter().rev().map(file_name);
        names.find(|name| !is_version(name) && name != "versions").unwrap_or_default()
    }

    /// The model's own text, if this is the shell in which Claude Code runs it between a prologue and an epilogue.
    pub fn wrapped_command(&self) -> Option<String> {
        let code = self.words.last()?.to_str()?;
        if !is_interpreter(self.exe) || !code.contains("&& pwd -P >|") {
            return None;
        }
        let words = shlex::split(code)?;
        let eval = words.iter().rposition(|word| word == "eval")?;
        words.get(eval + 1).cloned()
    }

    /// The leading words that [`Self::name`] can replace, if the program or script is given by an absolute path. A
    /// relative path is not replaced, since it says where the program is.
    pub fn install_words(&self) -> Option<&[OsString]> {
        let at = self.script_position().unwrap_or(0);
        Path::new(self.words.get(at)?).is_absolute().then(|| &self.words[..=at])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrapped_command_is_found_only_in_its_wrapper() {
        let wrapped = |code: &str| {
            Program { exe: "/bin/bash".as_ref(), words: &["bash", "-c", code].map(Into::into) }.wrapped_command()
        };
        assert_eq!(wrapped("eval a && eval 'rm -r a' < /dev/null && pwd -P >| /tmp/cwd").unwrap(), "rm -r a");
        assert_eq!(wrapped("eval 'ls'; rm -r a"), None);
    }

    #[test]
    fn programs_have_the_names_that_people_type() {
        for (exe, line, name) in [
            ("/l/node_modules/@a/claude-code/bin/claude.exe", "claude", "claude"),
            ("/h/.local/share/claude/versions/2.1.358", "claude", "claude"),
            ("/usr/bin/node", "node --no-warnings /h/.local/bin/gemini -p x", "gemini"),
            ("/usr/bin/node", "node /l/node_modules/@openai/codex/bin/codex.js", "codex"),
            ("/usr/bin/python3.11", "python3 -c open('a.txt')", "python3"),
            ("/usr/bin/dash", "sh -ec ./x", "sh"),
            ("/usr/bin/dash", "/bin/sh ./deploy.sh", "deploy.sh"),
            ("/usr/bin/cat (deleted)", "ls x.py", "cat"),
        ] {
            let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
            assert_eq!(Program { exe: exe.as_ref(), words: &words }.name(), name, "{line}");
        }
    }
}
