//! A path that the user pastes into the terminal is consent to read that one file.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::access::{Boundary, Kind, Level, Subject};
use crate::host::OnDisk;
use crate::policy::Action;
use crate::session::{Grant, Lifetime, Session};

/// A longer paste is text, and not a few files.
const MOST_BYTES: usize = 16 << 10;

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
    if text.is_empty() || text.len() > MOST_BYTES {
        return Vec::new();
    }
    let lines = text.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty()).map(path_in).collect();
    // A shell would leave out what follows a `#`, so that is split as a byte which no path has.
    let swap =
        |text: &[u8], from, to| -> Vec<u8> { text.iter().map(|&byte| if byte == from { to } else { byte }).collect() };
    let words = shlex::bytes::split(&swap(text, b'#', 0));
    let words = words.and_then(|words| words.iter().map(|word| path_in(&swap(word, 0, b'#'))).collect());
    [lines, words].into_iter().flatten().collect()
}

/// The regular file that a pasted path names, unless the guarded program could have redirected it.
fn file_at(session: &Session, pasted: &Path) -> Option<Boundary> {
    let (judge, mut links) = (session.judge_for(std::process::id()), Vec::new());
    let real = Boundary::root().trace(&session.places.absolute(pasted), &mut links).ok()?;
    let is_redirectable = links.iter().any(|link| judge.would_pass(Subject::file(Kind::Write, link, false)));
    (!is_redirectable && real.lstat().is_ok_and(|found| found.is_file())).then_some(real)
}

/// Answers the external gates for the files of the first reading that names only files.
/// Gives those that no rule denies.
pub fn consent(session: &Session, readings: &[Vec<PathBuf>]) -> Vec<Boundary> {
    let files_of = |paths: &Vec<PathBuf>| paths.iter().map(|path| file_at(session, path)).collect::<Option<Vec<_>>>();
    let mut files = readings.iter().find_map(files_of).unwrap_or_default();
    files.retain(|file| {
        let need = session.judge_for(0).need(Subject::file(Kind::Read, file, false));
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
            // Only a grant that is saved can fail.
            let _ = session.grant(grant, Lifetime::Session);
        }
        need.verdict.action != Action::Deny
    });
    files
}
