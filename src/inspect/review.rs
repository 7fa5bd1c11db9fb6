//! A change that has to be asked about, as its question shows it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use similar::TextDiff;

use super::content::{Content, Digest, Form, digest};
use crate::access::Boundary;
use crate::access::text::inert;

/// The most of a diff that a question holds.
const MOST_DIFF_BYTES: usize = 128 << 10;
const CUT: &str = "\\ The diff is cut here:";
/// After this long, the diff is finished coarsely.
const PATIENCE: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub struct Review {
    /// Tells this change from any other to the same file. An answer of `once` holds for this one alone.
    pub digest: Digest,
    /// What the file would hold, if that is known.
    pub new: Option<Content>,
    /// What it holds now, if the two may be shown.
    shown_old: Option<Option<Content>>,
}

impl Review {
    pub fn of_unknown(description: &str) -> Self {
        Self { digest: digest(format!("unknown {description}").as_bytes()), new: None, shown_old: None }
    }

    pub fn without_diff(new: &Content) -> Self {
        Self { digest: digest(&[&[new.form as u8], &*new.bytes].concat()), new: Some(new.clone()), shown_old: None }
    }

    pub fn with_diff(old: Option<Content>, new: &Content) -> Self {
        Self { shown_old: Some(old), ..Self::without_diff(new) }
    }

    /// A unified diff, in which nothing but line breaks and tabs can act on a terminal.
    pub fn diff(&self, path: &Boundary) -> Option<String> {
        let (old, new, name) = (self.shown_old.as_ref()?, self.new.as_ref()?, inert(&**path));
        let modes = match old.as_ref().map(|old| old.form) {
            None => format!("new file mode {}\n", mode(new.form)),
            Some(form) if form != new.form => format!("old mode {}\nnew mode {}\n", mode(form), mode(new.form)),
            Some(_) => String::new(),
        };
        let (before, after) = (old.as_ref().map(text).unwrap_or_default(), text(new));
        let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(&before, &after);
        Some(format!("{modes}--- {name}\n+++ {name}\n{}", diff.unified_diff()))
    }
}

/// Cuts a diff that is too long for a question, and says so in its last line.
pub fn shorten(mut diff: String) -> String {
    if diff.len() > MOST_DIFF_BYTES {
        let rest = diff.split_off(diff.floor_char_boundary(MOST_DIFF_BYTES));
        diff += &format!("\n{CUT} {} more bytes are not shown.\n", rest.len());
    }
    diff
}

pub fn is_cut(diff: &str) -> bool {
    diff.lines().next_back().is_some_and(|last| last.starts_with(CUT))
}

fn mode(form: Form) -> &'static str {
    match form {
        Form::Plain => "100644",
        Form::Executable => "100755 (executable)",
        Form::Symlink => "120000 (symlink)",
    }
}

fn text(content: &Content) -> String {
    let line = |line: &[u8]| {
        let parts: Vec<_> = line.split(|&byte| byte == b'\t').map(|part| inert(OsStr::from_bytes(part))).collect();
        parts.join("\t")
    };
    content.bytes.split(|&byte| byte == b'\n').map(line).collect::<Vec<_>>().join("\n")
}
