//! The programs that `[[command]]` rules name, and where their files are.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use wildmatch::WildMatch;

use crate::access::{Boundary, text};
use crate::host::{OnDisk, disk};

/// These are searched whatever `PATH` says, since a command can set its own.
const SYSTEM_DIRECTORIES: [&str; 6] = ["usr/local/sbin", "usr/local/bin", "usr/sbin", "usr/bin", "sbin", "bin"];
/// Where git keeps its own programs, from the directory above its `bin`.
const GIT_CORE: [&str; 2] = ["lib/git-core", "libexec/git-core"];

#[derive(Default)]
pub struct Programs {
    patterns: Vec<WildMatch>,
    search_path: Vec<Boundary>,
    /// Each file that was found, with the names under which it was.
    files: BTreeMap<Boundary, BTreeSet<String>>,
    /// The directories in which a change could replace one of the files, or add one, as they were.
    directories: BTreeMap<Boundary, Option<Stamp>>,
}

/// Changes whenever a name in a directory does.
type Stamp = (u64, i64, i64);

fn stamp_of(directory: &Boundary) -> Option<Stamp> {
    directory.lstat().ok().map(|found| (found.ino(), found.ctime(), found.ctime_nsec()))
}

pub(super) fn file_name(path: &Path) -> String {
    text::of_bytes(path.file_name().unwrap_or_default().as_encoded_bytes())
}

/// The names that a file has by itself: `npm-cli.js` is also `npm`, and `git-push` is also `git`.
fn own_names(name: String) -> Vec<String> {
    let script = [".js", ".cjs", ".mjs"].iter().find_map(|ending| name.strip_suffix(ending));
    let other = script.map(|stem| stem.trim_end_matches("-cli")).or(name.starts_with("git-").then_some("git"));
    other.map(String::from).into_iter().chain([name]).collect()
}

/// `python3` and `python3.11` are one program if they are one file.
fn without_version(name: &str) -> &str {
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-')
}

fn executable_at(directory: &Boundary, name: &str) -> Option<Boundary> {
    let file = directory.resolve(name).ok()?;
    file.lstat().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0).then_some(file)
}

impl Programs {
    /// Looks for the programs whose names fit `patterns`.
    pub fn find(patterns: &BTreeSet<String>, search_path: &[Boundary]) -> Self {
        if patterns.is_empty() {
            return Self::default();
        }
        let system = SYSTEM_DIRECTORIES.iter().filter_map(|name| Boundary::root().resolve(name).ok());
        let mut programs = Self {
            patterns: patterns.iter().map(|pattern| WildMatch::new(pattern)).collect(),
            search_path: search_path.iter().cloned().chain(system).collect(),
            ..Self::default()
        };
        let has_wildcards = patterns.iter().any(|pattern| pattern.contains(['*', '?']));
        for directory in BTreeSet::from_iter(programs.search_path.clone()) {
            if has_wildcards {
                programs.search_all_of(&directory);
            } else {
                programs.search(&directory, patterns.iter().cloned());
            }
        }
        if patterns.iter().any(|pattern| pattern.starts_with("git")) || programs.is_named("git") {
            let gits = programs.search_path.iter().filter_map(|directory| executable_at(directory, "git"));
            let prefixes: BTreeSet<Boundary> = gits.filter_map(|git| git.and_above().nth(2)).collect();
            for core in prefixes.iter().flat_map(|prefix| GIT_CORE.map(|name| prefix.resolve(name))).flatten() {
                programs.search_all_of(&core);
            }
        }
        programs
    }

    fn search_all_of(&mut self, directory: &Boundary) {
        self.note(directory.clone());
        let entries = std::fs::read_dir(disk::reach(directory)).into_iter().flatten().flatten();
        self.search(directory, entries.filter_map(|entry| entry.file_name().into_string().ok()));
    }

    fn search(&mut self, directory: &Boundary, names: impl Iterator<Item = String>) {
        self.note(directory.clone());
        for name in names {
            if own_names(name.clone()).iter().any(|name| self.is_named(name))
                && let Some(file) = executable_at(directory, &name)
            {
                file.and_above().nth(1).into_iter().for_each(|holder| self.note(holder));
                let is_named = self.is_named(&name);
                self.files.entry(file).or_default().extend(is_named.then_some(name));
            }
        }
    }

    fn note(&mut self, directory: Boundary) {
        self.directories.entry(directory).or_insert_with_key(stamp_of);
    }

    pub fn directories(&self) -> impl Iterator<Item = &Boundary> {
        self.directories.keys()
    }

    /// Whether a program may have been installed or replaced since they were found.
    pub fn are_outdated(&self) -> bool {
        self.directories.iter().any(|(directory, stamp)| stamp_of(directory) != *stamp)
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    pub fn files(&self) -> impl Iterator<Item = &Boundary> {
        self.files.keys()
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches(name))
    }

    /// Whether a rule names the file, whichever path leads to it.
    pub fn has_file(&self, file: &Boundary) -> bool {
        self.files.contains_key(file) || own_names(file_name(file)).iter().any(|name| self.is_named(name))
    }

    /// The names that rules know `file` by, when it is started by the name `invoked` and with `called` as `argv[0]`.
    pub(super) fn names_of(&self, file: &Boundary, invoked: &str, called: &str) -> BTreeSet<String> {
        let mut names = BTreeSet::from_iter(own_names(file_name(file)));
        names.insert(invoked.into());
        let found_as = self.files.get(file).into_iter().flatten().cloned();
        // One file may be many programs, as rustup and busybox are. It then goes by `argv[0]`.
        if self.search_path.iter().any(|directory| executable_at(directory, called).as_ref() == Some(file)) {
            names.insert(called.into());
            names.extend(found_as.filter(|name| without_version(name) == without_version(called)));
        } else {
            names.extend(found_as);
        }
        names.retain(|name| self.is_named(name));
        names
    }

    /// The file that a shell would start for `name`.
    pub fn on_path(&self, name: &str) -> Option<Boundary> {
        self.search_path.iter().find_map(|directory| executable_at(directory, name))
    }
}
