//! A path that the user pastes into the terminal is consent to read that one file.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::access::{Kind, Level, RealPath, Subject};
use crate::host::OnDisk;
use crate::policy::Action;
use crate::session::{Grant, Lifetime, Session};

/// A longer paste is text, and not a few files.
const MAX_BYTES: usize = 16 << 10;

/// The path that a word names, if the word is an absolute path, a path under `~`, or a `file://` URL.
fn path_in(word: &[u8]) -> Option<PathBuf> {
    let bytes = match word.strip_prefix(b"file://") {
        Some(encoded) => percent_encoding::percent_decode(encoded).collect(),
        None => word.to_vec(),
    };
    (bytes.starts_with(b"/") || bytes.starts_with(b"~/")).then(|| OsString::from_vec(bytes).into())
}

/// Each way to read a paste as nothing but paths: one to a line, or quoted as for a shell, as terminals
/// give a dropped file. A path within other text, such as a log, is no consent.
pub fn readings(text: &[u8]) -> Vec<Vec<PathBuf>> {
    let text = text.trim_ascii();
    if text.is_empty() || text.len() > MAX_BYTES {
        return Vec::new();
    }
    [paths_by_line(text), paths_by_shell_word(text)].into_iter().flatten().collect()
}

/// Gives `None` unless every line that is not empty is a path.
fn paths_by_line(text: &[u8]) -> Option<Vec<PathBuf>> {
    text.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty()).map(path_in).collect()
}

/// Gives `None` unless every word is a path.
fn paths_by_shell_word(text: &[u8]) -> Option<Vec<PathBuf>> {
    // A shell would take what follows a `#` for a comment. NUL, which no path has, stands in for it during the split.
    let words = shlex::bytes::split(&replace_byte(text, b'#', 0))?;
    words.iter().map(|word| path_in(&replace_byte(word, 0, b'#'))).collect()
}

fn replace_byte(text: &[u8], from: u8, to: u8) -> Vec<u8> {
    text.iter().map(|&byte| if byte == from { to } else { byte }).collect()
}

/// The regular file that a pasted path names, unless the path goes through a symlink that the program could change.
fn file_at(session: &Session, pasted: &Path) -> Option<RealPath> {
    let judge = session.judge_for(std::process::id());
    let mut links = Vec::new();
    let real = RealPath::root().resolve_noting_links(&session.places.absolute(pasted), &mut links).ok()?;
    if links.iter().any(|link| judge.would_pass(Subject::file(Kind::Write, link, false))) {
        return None;
    }
    real.lstat().is_ok_and(|found| found.is_file()).then_some(real)
}

/// Takes the first of `readings` that names only files, and grants reading each of them in the external gates.
/// Gives the files that no rule denies.
pub fn grant_reading(session: &Session, readings: &[Vec<PathBuf>]) -> Vec<RealPath> {
    let files_of = |paths: &Vec<PathBuf>| paths.iter().map(|path| file_at(session, path)).collect::<Option<Vec<_>>>();
    let mut not_denied = Vec::new();
    for file in readings.iter().find_map(files_of).unwrap_or_default() {
        let need = session.judge_for(0).need(Subject::file(Kind::Read, &file, false));
        let gates: Vec<_> = need.gates().into_iter().filter(|gate| gate.is_external).collect();
        if need.verdict.action == Action::Ask && !gates.is_empty() {
            let grant = Grant {
                scope: file.clone(),
                recursive: false,
                level: Level::Read,
                gates,
                call: Default::default(),
                patterns: Vec::new(),
            };
            // Only a grant that is saved can fail, and this one is not saved.
            let _ = session.grant(grant, Lifetime::Session);
        }
        if need.verdict.action != Action::Deny {
            not_denied.push(file);
        }
    }
    not_denied
}
