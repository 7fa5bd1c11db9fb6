//! How git finds a repository on the disk.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::access::RealPath;
use crate::host::OnDisk;

/// The hooks that githooks(5) names.
#[rustfmt::skip]
pub const HOOKS: [&str; 28] = [
    "pre-commit", "pre-merge-commit", "prepare-commit-msg", "commit-msg", "post-commit", "applypatch-msg",
    "pre-applypatch", "post-applypatch", "pre-rebase", "post-rewrite", "post-checkout", "post-merge", "post-index-change",
    "pre-push", "pre-receive", "update", "proc-receive", "post-receive", "post-update", "push-to-checkout",
    "reference-transaction", "pre-auto-gc", "sendemail-validate", "fsmonitor-watchman", "p4-changelist",
    "p4-prepare-changelist", "p4-post-changelist", "p4-pre-submit",
];
/// git reads the config and the hooks of a directory only if it has both of these. It needs no `HEAD` there,
/// since `commondir` can lead to it.
const MARKERS: [&str; 2] = ["objects", "refs"];

/// Whether `path` ends in `name`. Letter case is ignored, as some filesystems ignore it.
pub fn is_named(path: &Path, name: &str) -> bool {
    path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name))
}

/// Whether `path` has the name of a hook, wherever it lies.
pub fn is_hook(path: &Path) -> bool {
    path.file_name().is_some_and(|name| HOOKS.iter().any(|hook| name.eq_ignore_ascii_case(hook)))
}

/// Whether `name` is `objects` or `refs`, which together make a directory a git directory.
pub fn is_git_dir_marker(name: &OsStr) -> bool {
    MARKERS.iter().any(|marker| name.eq_ignore_ascii_case(marker))
}

pub fn is_git_dir(directory: &RealPath) -> bool {
    MARKERS.iter().all(|marker| directory.child(marker).lstat().is_ok())
}

/// The directory that would become a git directory if `path` were made.
pub fn git_dir_completed_by(path: &RealPath) -> Option<RealPath> {
    if !path.file_name().is_some_and(is_git_dir_marker) {
        return None;
    }
    let directory = path.with_ancestors().nth(1)?;
    let other = MARKERS.into_iter().find(|marker| !is_named(path, marker))?;
    (directory.child(other).lstat().is_ok() && path.lstat().is_err()).then_some(directory)
}

/// Replaces a leading `~` in a path from a config, as git does.
pub fn expand_home(named: &Path, home: &RealPath) -> PathBuf {
    match named.strip_prefix("~") {
        Ok(rest) => home.join(rest),
        Err(_) => named.into(),
    }
}

/// The path that a file named `.git` or `commondir` holds. A relative one counts from the file's own directory.
pub fn link_text<'a>(file: &Path, content: &'a [u8]) -> Option<&'a Path> {
    let mut text = if is_named(file, ".git") { content.strip_prefix(b"gitdir: ")? } else { content };
    while let [rest @ .., b'\n' | b'\r'] = text {
        text = rest;
    }
    (!text.is_empty() && !text.contains(&0)).then(|| Path::new(OsStr::from_bytes(text)))
}
