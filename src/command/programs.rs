//! The programs that `[[command]]` rules name, and where their files are.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use wildmatch::WildMatch;

use crate::access::{RealPath, text};
use crate::host::{OnDisk, disk};

/// The directories that are searched whatever `PATH` says, since a command can set its own `PATH`.
const SYSTEM_DIRECTORIES: [&str; 6] = ["usr/local/sbin", "usr/local/bin", "usr/sbin", "usr/bin", "sbin", "bin"];
/// Where git keeps its own programs, relative to the directory above its `bin`.
const GIT_CORE: [&str; 2] = ["lib/git-core", "libexec/git-core"];

/// The result of one search for the programs that rules name.
#[derive(Default)]
pub struct Programs {
    /// The patterns for the programs' names.
    patterns: Vec<WildMatch>,
    search_path: Vec<RealPath>,
    /// The real path of each program that was found, with the names under which it was found.
    files: BTreeMap<RealPath, BTreeSet<String>>,
    /// The directories in which a change could replace one of the files or add one, each with its version at the time
    /// of the search. A missing directory has no version.
    directories: BTreeMap<RealPath, Option<DirectoryVersion>>,
}

/// A value that changes whenever a name in a directory does.
#[derive(PartialEq)]
struct DirectoryVersion {
    inode: u64,
    ctime: i64,
    ctime_nsec: i64,
}

fn version_of(directory: &RealPath) -> Option<DirectoryVersion> {
    let stat = directory.lstat().ok()?;
    Some(DirectoryVersion { inode: stat.ino(), ctime: stat.ctime(), ctime_nsec: stat.ctime_nsec() })
}

/// The last component of `path` as text, which is empty if there is none.
pub(super) fn file_name(path: &Path) -> String {
    text::escape_invalid_utf8(path.file_name().unwrap_or_default().as_encoded_bytes())
}

/// The names that follow from a file's name alone: `npm-cli.js` is also `npm`, and `git-push` is also `git`.
fn own_names(name: String) -> Vec<String> {
    if let Some(stem) = [".js", ".cjs", ".mjs"].iter().find_map(|ending| name.strip_suffix(ending)) {
        vec![stem.trim_end_matches("-cli").into(), name]
    } else if name.starts_with("git-") {
        vec!["git".into(), name]
    } else {
        vec![name]
    }
}

/// Cuts a version number off a name, since `python3` and `python3.11` are one program if they are one file.
fn without_version(name: &str) -> &str {
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-')
}

/// The real path of `name` in `directory`, if that is an executable file.
fn executable_at(directory: &RealPath, name: &str) -> Option<RealPath> {
    let file = directory.resolve(name).ok()?;
    file.lstat().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0).then_some(file)
}

impl Programs {
    /// Looks for the programs whose names fit `patterns`.
    pub fn find(patterns: &BTreeSet<String>, search_path: &[RealPath]) -> Self {
        if patterns.is_empty() {
            return Self::default();
        }
        let system = SYSTEM_DIRECTORIES.iter().filter_map(|name| RealPath::root().resolve(name).ok());
        let mut programs = Self {
            patterns: patterns.iter().map(|pattern| WildMatch::new(pattern)).collect(),
            search_path: search_path.iter().cloned().chain(system).collect(),
            ..Self::default()
        };
        let has_wildcards = patterns.iter().any(|pattern| pattern.contains(['*', '?']));
        for directory in BTreeSet::from_iter(programs.search_path.clone()) {
            if has_wildcards {
                programs.search_every_entry(&directory);
            } else {
                programs.search(&directory, patterns.iter().cloned());
            }
        }
        if patterns.iter().any(|pattern| pattern.starts_with("git")) || programs.is_named("git") {
            programs.search_git_core();
        }
        programs
    }

    /// Searches the `git-core` directory of each git on the search path.
    fn search_git_core(&mut self) {
        let gits = self.search_path.iter().filter_map(|directory| executable_at(directory, "git"));
        let prefixes: BTreeSet<RealPath> = gits.filter_map(|git| git.with_ancestors().nth(2)).collect();
        for core in prefixes.iter().flat_map(|prefix| GIT_CORE.map(|name| prefix.resolve(name))).flatten() {
            self.search_every_entry(&core);
        }
    }

    fn search_every_entry(&mut self, directory: &RealPath) {
        self.record_version(directory.clone());
        let entries = std::fs::read_dir(disk::bypassing_mount(directory)).into_iter().flatten().flatten();
        self.search(directory, entries.filter_map(|entry| entry.file_name().into_string().ok()));
    }

    /// Records those of `names` that a rule names and that are executable files in `directory`.
    fn search(&mut self, directory: &RealPath, names: impl Iterator<Item = String>) {
        self.record_version(directory.clone());
        for name in names {
            if !own_names(name.clone()).iter().any(|name| self.is_named(name)) {
                continue;
            }
            let Some(file) = executable_at(directory, &name) else { continue };
            if let Some(parent) = file.with_ancestors().nth(1) {
                self.record_version(parent);
            }
            let is_named = self.is_named(&name);
            let found_as = self.files.entry(file).or_default();
            if is_named {
                found_as.insert(name);
            }
        }
    }

    fn record_version(&mut self, directory: RealPath) {
        self.directories.entry(directory).or_insert_with_key(version_of);
    }

    /// The directories in which a change could make this search outdated.
    pub fn directories(&self) -> impl Iterator<Item = &RealPath> {
        self.directories.keys()
    }

    /// Whether a program may have been installed or replaced since the search.
    pub fn are_outdated(&self) -> bool {
        self.directories.iter().any(|(directory, version)| version_of(directory) != *version)
    }

    /// Whether no rule names a program.
    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    pub fn files(&self) -> impl Iterator<Item = &RealPath> {
        self.files.keys()
    }

    /// Whether a rule names the program `name`.
    pub fn is_named(&self, name: &str) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches(name))
    }

    /// Whether a rule names the file, whichever path leads to it.
    pub fn has_file(&self, file: &RealPath) -> bool {
        self.files.contains_key(file) || own_names(file_name(file)).iter().any(|name| self.is_named(name))
    }

    /// The names by which rules know `file`. `exec_name` is the last component of the path that was executed, and
    /// `argv0` that of `argv[0]`.
    pub(super) fn names_of(&self, file: &RealPath, exec_name: &str, argv0: &str) -> BTreeSet<String> {
        let mut names = BTreeSet::from_iter(own_names(file_name(file)));
        names.insert(exec_name.into());
        let found_as = self.files.get(file).into_iter().flatten().cloned();
        // One file may be many programs, as rustup and busybox are. It then goes by `argv[0]`.
        if self.search_path.iter().any(|directory| executable_at(directory, argv0).as_ref() == Some(file)) {
            names.insert(argv0.into());
            names.extend(found_as.filter(|name| without_version(name) == without_version(argv0)));
        } else {
            names.extend(found_as);
        }
        names.retain(|name| self.is_named(name));
        names
    }

    /// The file that a shell would start for `name`.
    pub fn on_path(&self, name: &str) -> Option<RealPath> {
        self.search_path.iter().find_map(|directory| executable_at(directory, name))
    }
}
