//! The changes to a git config that run nothing and send nothing elsewhere. A key that is not listed asks.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::host::git_config::GitConfigEntry;

/// The keys that are harmless with any value.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "user.name", "user.email", "user.useconfigonly", "author.name", "author.email", "committer.name", "committer.email",
    "branch.*.merge", "branch.*.rebase", "branch.*.description", "branch.*.vscode-merge-base", "branch.*.gh-merge-base",
    "branch.autosetupmerge", "branch.autosetuprebase", "branch.sort",
    "remote.*.fetch", "remote.*.tagopt", "remote.*.prune", "remote.*.promisor", "remote.*.partialclonefilter",
    "remote.*.followremotehead", "remote.*.skipfetchall", "remote.*.gh-resolved",
    "submodule.active", "submodule.*.active", "submodule.*.branch", "submodule.*.shallow", "submodule.*.ignore",
    "core.repositoryformatversion", "core.filemode", "core.bare", "core.logallrefupdates", "core.ignorecase",
    "core.precomposeunicode", "core.symlinks", "core.autocrlf", "core.eol", "core.safecrlf", "core.longpaths",
    "core.quotepath", "core.abbrev", "core.whitespace", "core.untrackedcache", "core.preloadindex", "core.commitgraph",
    "core.sparsecheckout", "core.sparsecheckoutcone", "index.sparse", "index.version", "index.threads", "feature.manyfiles",
    "extensions.objectformat", "extensions.refstorage", "extensions.worktreeconfig", "extensions.relativeworktrees",
    "user.signingkey", "commit.gpgsign", "tag.gpgsign", "push.default", "push.followtags",
    "init.defaultbranch", "pull.rebase", "pull.ff", "push.autosetupremote", "fetch.prune", "merge.ff",
    "merge.conflictstyle", "rebase.autostash", "rebase.autosquash", "rerere.enabled", "gc.auto", "maintenance.auto",
    "diff.algorithm", "diff.renames", "log.date", "tag.sort", "advice.*", "color.*", "color.*.*",
    "lfs.repositoryformatversion", "lfs.*.access",
];
/// The keys that say where something is fetched from or pushed to.
const URLS: &[&str] = &["remote.*.url", "remote.*.pushurl", "submodule.*.url"];
/// The keys that name a remote, and for which git also takes a URL.
const REMOTE_NAMES: &[&str] = &["branch.*.remote", "branch.*.pushremote", "remote.pushdefault"];
/// The keys that, with the URLs, decide what a push does to a remote.
const PUSH_SETTINGS: &[&str] = &["remote.*.mirror", "remote.*.push"];

/// What the judgement needs to know of the disk. Each function takes a path as the config has it.
pub struct PathChecks<'a> {
    /// Whether `core.worktree` may name this directory.
    pub is_safe_worktree: &'a dyn Fn(&Path) -> bool,
    /// Whether a repository at this place would have its hooks guarded.
    pub is_safe_remote: &'a dyn Fn(&Path) -> bool,
}

/// Whether git would start no other program for this URL and, if it is a path, run no unguarded hook there.
fn is_plain_url(url: &[u8], path_checks: &PathChecks) -> bool {
    if url.is_empty() || url.starts_with(b"-") || url.iter().any(u8::is_ascii_control) {
        return false;
    }
    let text = String::from_utf8_lossy(url);
    let is_safe_path = |path: &[u8]| (path_checks.is_safe_remote)(Path::new(OsStr::from_bytes(path)));
    match text.split_once(':').filter(|(before, _)| !before.contains('/')) {
        None => is_safe_path(url),
        Some(("file", rest)) => rest.starts_with("///") && !rest.contains('%') && is_safe_path(&url["file://".len()..]),
        // A scheme that git does not know starts the program `git-remote-SCHEME`.
        Some((scheme, rest)) if rest.starts_with("//") => ["https", "http", "ssh", "git"].contains(&scheme),
        // `host:path` means ssh, but `helper::address` starts `git-remote-helper`.
        Some((_, rest)) => !rest.starts_with(':'),
    }
}

fn is_harmless(entry: &GitConfigEntry, path_checks: &PathChecks) -> bool {
    if entry.is_among(URLS) || entry.is_among(REMOTE_NAMES) {
        is_plain_url(entry.text(), path_checks)
    } else if entry.is_among(&["submodule.*.update"]) {
        [&b"checkout"[..], b"merge", b"rebase", b"none"].contains(&entry.text())
    } else if entry.is_among(&["core.fsmonitor"]) {
        entry.text() == b"false"
    } else if entry.is_among(&["core.worktree"]) {
        (path_checks.is_safe_worktree)(Path::new(OsStr::from_bytes(entry.text())))
    } else {
        entry.is_among(HARMLESS) || entry.is_among(PUSH_SETTINGS)
    }
}

/// The entries that give each remote and each submodule its address, by their section and subsection.
fn addresses(entries: &[GitConfigEntry]) -> BTreeMap<(&str, &Option<Vec<u8>>), Vec<&GitConfigEntry>> {
    let mut addresses = BTreeMap::<_, Vec<_>>::new();
    for entry in entries.iter().filter(|entry| entry.is_among(URLS) || entry.is_among(PUSH_SETTINGS)) {
        addresses.entry((&*entry.section, &entry.subsection)).or_default().push(entry);
    }
    addresses
}

/// Whether the change from `old` to `new` touches only harmless entries, and gives no remote a new address.
/// `original` is the file as the session first found it, so that removing a remote and adding it again is no way to
/// give it a new URL.
pub fn is_harmless_change(
    original: &[GitConfigEntry],
    old: &[GitConfigEntry],
    new: &[GitConfigEntry],
    path_checks: &PathChecks,
) -> bool {
    let may_do_harm = |entry: &&GitConfigEntry| !is_harmless(entry, path_checks);
    if !old.iter().filter(may_do_harm).eq(new.iter().filter(may_do_harm)) {
        return false;
    }
    let original = addresses(original);
    let old = addresses(old);
    addresses(new).into_iter().all(|(name, new)| match (original.get(&name), old.get(&name)) {
        (None, None) => true,
        // The session has added this remote. `git clone --mirror` sets the URL first, and the mirroring afterwards.
        (None, Some(old)) => urls(old).is_empty() || urls(old) == urls(&new),
        (Some(_), Some(old)) => *old == new,
        (Some(original), None) => *original == new,
    })
}

fn urls<'a>(entries: &[&'a GitConfigEntry]) -> Vec<&'a GitConfigEntry> {
    entries.iter().copied().filter(|entry| entry.is_among(URLS)).collect()
}
