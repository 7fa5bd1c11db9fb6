//! The further files that git and ssh read because the user's own settings name them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::path::OnDisk;
use super::places::{Places, xdg_variable};
use super::{file, git_config};
use crate::access::RealPath;

const MAX_FILES: usize = 256;
const MAX_FILE_BYTES: usize = 1 << 20;
/// The keys whose value is a further config file.
const GIT_INCLUDES: [&str; 2] = ["include.path", "includeif.*.path"];
/// The other keys whose value is a place that everyday commands read.
const GIT_PLACES: [&str; 6] = [
    "core.excludesfile",
    "core.attributesfile",
    "core.hookspath",
    "commit.template",
    "init.templatedir",
    "gpg.*.allowedsignersfile",
];
pub const SSH_SYSTEM_CONFIG: &str = "/etc/ssh/ssh_config";

/// Starts with `files`, and adds what `named_in` finds in each, until nothing is new.
fn follow_includes(mut files: Vec<PathBuf>, mut named_in: impl FnMut(&Path, &[u8]) -> Vec<PathBuf>) -> Vec<PathBuf> {
    let mut next = 0;
    while let Some(path) = files.get(next).cloned() {
        next += 1;
        for named in named_in(&path, &file::read_small(&path, MAX_FILE_BYTES).unwrap_or_default()) {
            if !files.contains(&named) && files.len() < MAX_FILES {
                files.push(named);
            }
        }
    }
    files
}

/// The user's global git settings, and all that they name, under whatever condition.
pub fn of_git(places: &Places) -> Vec<PathBuf> {
    let config_home = xdg_variable("XDG_CONFIG_HOME").unwrap_or_else(|| places.home.join(".config"));
    let chosen = std::env::var_os("GIT_CONFIG_GLOBAL").map(PathBuf::from).filter(|path| path.is_absolute());
    let roots = [places.home.join(".gitconfig"), config_home.join("git/config")].into_iter().chain(chosen).collect();
    let mut not_followed = Vec::new();
    let mut files = follow_includes(roots, |file, bytes| {
        let mut included = Vec::new();
        for entry in git_config::read(bytes).unwrap_or_default().iter().filter(|entry| !entry.text().is_empty()) {
            let path = places.expand_home(Path::new(OsStr::from_bytes(entry.text())));
            if entry.is_among(&GIT_INCLUDES) {
                if let Some(directory) = file.parent() {
                    included.push(directory.join(&path));
                }
            } else if entry.is_among(&GIT_PLACES) && path.is_absolute() {
                not_followed.push(path);
            }
        }
        included
    });
    files.extend(not_followed);
    let is_narrow = |real: RealPath| !real.starts_with("/dev") && !places.home.starts_with(&real);
    files.retain(|path| RealPath::root().resolve(path).is_ok_and(is_narrow));
    files
}

/// What one of ssh's config files includes, and the directories that ssh lists to find that. A private key
/// is left out, even if a wildcard matches it.
pub fn of_ssh(config: &Path, places: &Places) -> Vec<PathBuf> {
    // A relative name counts from the first file's directory, however deep the include is.
    let base = config.parent().unwrap_or(config);
    let is_beneath_base = |directory: &Path| {
        let root = RealPath::root();
        let (Ok(directory), Ok(base)) = (root.resolve(directory), root.resolve(base)) else { return false };
        directory.starts_with(&base)
    };
    let mut not_followed = Vec::new();
    let mut files = follow_includes(vec![config.into()], |_, bytes| {
        let mut included = Vec::new();
        for word in String::from_utf8_lossy(bytes).lines().flat_map(included_by_line) {
            let named = base.join(places.expand_home(word.as_ref()));
            let has_wildcard = word.contains(['*', '?', '[']);
            if has_wildcard && let Some(directory) = named.parent() {
                not_followed.push(directory.into());
                let matches = glob::glob(&with_single_stars(&named.to_string_lossy())).into_iter().flatten().flatten();
                let matches = matches.filter(|path| is_plain_text_without_key(path));
                if is_beneath_base(directory) {
                    included.extend(matches);
                } else {
                    // An agent may have added to such a directory, so neither its includes nor its symlinks are followed.
                    let has_no_symlink =
                        |path: &PathBuf| RealPath::root().resolve(path).is_ok_and(|real| *real == **path);
                    not_followed.extend(matches.filter(has_no_symlink));
                }
            } else if !named.exists() || is_plain_text_without_key(&named) {
                included.push(named);
            }
        }
        included
    });
    files.extend(not_followed);
    files
}

/// ssh takes `**` as it takes `*`, whereas the `glob` crate would search a whole tree.
fn with_single_stars(pattern: &str) -> String {
    let mut chars: Vec<char> = pattern.chars().collect();
    chars.dedup_by(|next, previous| *next == '*' && *previous == '*');
    chars.into_iter().collect()
}

/// The words after `Include`, if that is the line's keyword.
fn included_by_line(line: &str) -> Vec<String> {
    let is_gap = |c: char| c.is_whitespace() || c == '=';
    match line.trim().split_once(is_gap) {
        Some((keyword, rest)) if keyword.eq_ignore_ascii_case("include") => {
            shlex::split(rest.trim_start_matches(is_gap)).unwrap_or_default()
        }
        _ => Vec::new(),
    }
}

fn is_plain_text_without_key(path: &Path) -> bool {
    let Ok(bytes) = file::read_small(path, MAX_FILE_BYTES) else { return false };
    let text = String::from_utf8_lossy(&bytes);
    !["\0", "PRIVATE KEY-----", "PuTTY-User-Key"].iter().any(|sign| text.contains(sign))
}
