//! A change that has to be asked about, as its question shows it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use similar::TextDiff;

use super::content::{Content, ContentForm, Digest, digest};
use crate::access::RealPath;
use crate::access::text::inert;

/// The most of a diff that a question holds.
const MAX_DIFF_BYTES: usize = 128 << 10;
/// The start of the last line of a diff that has been cut.
const CUT_NOTICE: &str = "\\ The diff is cut here:";
/// After this long, the diff is finished coarsely.
const DIFF_TIMEOUT: Duration = Duration::from_millis(200);

/// A change to an inspected file that needs the user's approval.
#[derive(Debug)]
pub struct ChangeReview {
    /// The digest tells this change from any other to the same file. An answer of `once` holds for this change alone.
    pub digest: Digest,
    /// What the file would hold, if that is known.
    pub new: Option<Content>,
    /// What the diff compares `new` with.
    base: DiffBase,
}

/// The old side of a question's diff.
#[derive(Debug)]
enum DiffBase {
    /// No diff may be shown.
    Hidden,
    /// There is no old file, so the diff shows a new one.
    NoFile,
    Content(Content),
}

impl ChangeReview {
    /// A change whose result is not known. `description` tells it from other such changes.
    pub fn of_unknown(description: &str) -> Self {
        Self { digest: digest(format!("unknown {description}").as_bytes()), new: None, base: DiffBase::Hidden }
    }

    pub fn without_diff(new: &Content) -> Self {
        Self {
            digest: digest(&[&[new.form as u8], &*new.bytes].concat()),
            new: Some(new.clone()),
            base: DiffBase::Hidden,
        }
    }

    pub fn with_diff(old: Option<Content>, new: &Content) -> Self {
        Self { base: old.map_or(DiffBase::NoFile, DiffBase::Content), ..Self::without_diff(new) }
    }

    /// A unified diff, in which nothing but line breaks and tabs can act on a terminal. Gives `None` if none may be
    /// shown.
    pub fn diff(&self, path: &RealPath) -> Option<String> {
        let old = match &self.base {
            DiffBase::Hidden => return None,
            DiffBase::NoFile => None,
            DiffBase::Content(old) => Some(old),
        };
        let new = self.new.as_ref()?;
        let name = inert(&**path);
        let modes = match old.map(|old| old.form) {
            None => format!("new file mode {}\n", mode_text(new.form)),
            Some(form) if form != new.form => {
                format!("old mode {}\nnew mode {}\n", mode_text(form), mode_text(new.form))
            }
            Some(_) => String::new(),
        };
        let before = old.map(inert_text).unwrap_or_default();
        let after = inert_text(new);
        let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(&before, &after);
        Some(format!("{modes}--- {name}\n+++ {name}\n{}", diff.unified_diff()))
    }
}

/// Cuts a diff that is too long for a question, and says so in its last line.
pub fn shorten_diff(mut diff: String) -> String {
    if diff.len() > MAX_DIFF_BYTES {
        let rest = diff.split_off(diff.floor_char_boundary(MAX_DIFF_BYTES));
        diff += &format!("\n{CUT_NOTICE} {} more bytes are not shown.\n", rest.len());
    }
    diff
}

/// Whether a diff has been cut for being too long.
pub fn is_diff_cut(diff: &str) -> bool {
    diff.lines().next_back().is_some_and(|last| last.starts_with(CUT_NOTICE))
}

fn mode_text(form: ContentForm) -> &'static str {
    match form {
        ContentForm::Plain => "100644",
        ContentForm::Executable => "100755 (executable)",
        ContentForm::Symlink => "120000 (symlink)",
    }
}

/// The content as text, in which nothing but line breaks and tabs can act on a terminal.
fn inert_text(content: &Content) -> String {
    let line = |line: &[u8]| {
        let parts: Vec<_> = line.split(|&byte| byte == b'\t').map(|part| inert(OsStr::from_bytes(part))).collect();
        parts.join("\t")
    };
    content.bytes.split(|&byte| byte == b'\n').map(line).collect::<Vec<_>>().join("\n")
}
