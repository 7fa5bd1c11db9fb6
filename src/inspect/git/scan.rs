//! Reads one repository's settings, to find the other files that they make git run or read.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::layout;
use crate::access::RealPath;
use crate::access::program::is_interpreter;
use crate::host::git_config::{self, GitConfigEntry};
use crate::host::places::xdg_variable;
use crate::host::{OnDisk, disk, file};
use crate::inspect::content::MAX_INSPECTED_BYTES;
use crate::policy::Inspection;

/// The most config files that are read for one repository.
const MAX_FILES: usize = 2000;
/// How deep includes and submodules are followed. git gives up on includes at the same depth.
const MAX_DEPTH: usize = 10;
/// The longest `.git` file or `commondir` that is read.
const MAX_LINK_BYTES: usize = 8192;

/// The keys of git-config(1) whose value is a command.
#[rustfmt::skip]
const COMMANDS: &[&str] = &[
    "alias.*", "alias.*.command", "pager.*", "core.fsmonitor", "core.sshcommand", "core.editor", "core.pager", "core.askpass",
    "core.gitproxy", "core.alternaterefscommand", "sequence.editor", "credential.helper", "credential.*.helper",
    "filter.*.clean", "filter.*.smudge", "filter.*.process", "diff.external", "diff.*.command", "diff.*.textconv",
    "merge.*.driver", "interactive.difffilter", "difftool.*.cmd", "difftool.*.path", "mergetool.*.cmd",
    "mergetool.*.path", "browser.*.cmd", "browser.*.path", "man.*.cmd", "man.*.path", "guitool.*.cmd", "gpg.program",
    "gpg.*.program", "gpg.*.defaultkeycommand", "gc.recentobjectshook", "uploadpack.packobjectshook",
    "remote.*.uploadpack", "remote.*.receivepack", "submodule.*.update", "trailer.*.cmd", "trailer.*.command",
    "hook.*.command", "tar.*.command", "imap.tunnel", "instaweb.httpd", "sendemail.tocmd", "sendemail.cccmd",
    "sendemail.headercmd", "sendemail.sendmailcmd", "sendemail.smtpserver",
];

/// The cause that is given for a git directory's own config.
pub const CONFIG_CAUSE: &str = "a git config";
/// The cause that is given for a git directory's own hooks.
pub const HOOK_CAUSE: &str = "a git hook";
/// The cause that is given for the hooks in a directory that a setting names.
pub const HOOKS_PATH_CAUSE: &str = "a hook under core.hooksPath";

/// A file or directory that git will run or take settings from.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub path: RealPath,
    /// Everything beneath the path is meant too.
    pub is_tree: bool,
    pub inspection: Inspection,
    /// What refers to the path, in a few words.
    pub cause: &'static str,
    /// The directory from which the path is found. This is `None` if the setting gives an absolute path.
    pub base: Option<RealPath>,
}

/// What git does with a path that is referred to.
#[derive(Clone, Copy, PartialEq)]
enum Usage {
    /// git reads settings from the file.
    Config,
    /// git runs the file.
    Program,
    /// git runs or copies the files beneath the directory.
    Tree,
}

/// A path that a scan has read, which tells whether the scan is still current.
struct Dependency {
    path: RealPath,
    /// If the path is a directory, a change to its entries outdates the scan too.
    with_entries: bool,
    /// The path's version when it was read, or `None` if it was missing.
    version: Option<PathVersion>,
}

/// As much of a path's attributes as shows a change that matters.
#[derive(PartialEq)]
enum PathVersion {
    /// A directory of which only the presence matters.
    Present {
        inode: u64,
    },
    Exact {
        inode: u64,
        size: u64,
        ctime: i64,
        ctime_nsec: i64,
    },
}

impl PathVersion {
    fn of(path: &RealPath, with_entries: bool) -> Option<Self> {
        let metadata = path.lstat().ok()?;
        let inode = metadata.ino();
        if metadata.is_dir() && !with_entries {
            return Some(Self::Present { inode });
        }
        Some(Self::Exact { inode, size: metadata.size(), ctime: metadata.ctime(), ctime_nsec: metadata.ctime_nsec() })
    }
}

fn path_in(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// All that one repository's settings refer to.
#[derive(Default)]
pub struct Scan {
    pub references: Vec<Reference>,
    /// The relative values of `core.hooksPath`, which count in each work tree that the repository has or gets.
    pub hook_directories: Vec<PathBuf>,
    /// The paths that all this was read from.
    dependencies: Vec<Dependency>,
    files_read: usize,
}

impl Scan {
    /// Reads the system's and the user's settings, and those of the repository at `top`, if there is one.
    pub fn of(top: &RealPath, home: &RealPath) -> Self {
        let mut scanner = Scanner { scan: Self::default(), home, global_entries: Vec::new() };
        let xdg = xdg_variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
        let named = ["GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL"].into_iter().filter_map(xdg_variable);
        for file in ["/etc/gitconfig".into(), xdg.join("git/config"), home.join(".gitconfig")].into_iter().chain(named)
        {
            let entries = scanner.read_config(top, &file, CONFIG_CAUSE, 0);
            scanner.global_entries.extend(entries);
        }
        let linked = scanner.follow_link(top, ".git");
        scanner.read_repository(&linked, Some(top), 0);
        if layout::is_git_dir(top) {
            scanner.read_repository(top, None, 0);
        }
        scanner.scan
    }

    /// Whether nothing that the scan has read has changed since.
    pub fn is_current(&self) -> bool {
        self.dependencies.iter().all(|known| PathVersion::of(&known.path, known.with_entries) == known.version)
    }
}

/// A scan in progress.
struct Scanner<'a> {
    scan: Scan,
    home: &'a RealPath,
    /// The entries of the system's and the user's config.
    global_entries: Vec<GitConfigEntry>,
}

impl Scanner<'_> {
    /// Has the scan become outdated when `path` changes. This must come before the file is read, or a change in between
    /// would be missed.
    fn depend_on(&mut self, path: &RealPath, with_entries: bool) {
        let dependencies = &mut self.scan.dependencies;
        if !dependencies.iter().any(|known| known.path == *path && known.with_entries == with_entries) {
            dependencies.push(Dependency {
                path: path.clone(),
                with_entries,
                version: PathVersion::of(path, with_entries),
            });
        }
    }

    /// Adds references to what `named` leads to from `base`, and to each symlink on the way. Gives the real path,
    /// unless that cannot be resolved or lies in `/dev`.
    fn refer(&mut self, base: &RealPath, named: &Path, usage: Usage, cause: &'static str) -> Option<RealPath> {
        let named = layout::expand_home(named, self.home);
        let mut links = Vec::new();
        let real = base.resolve_noting_links(&named, &mut links).ok().filter(|real| !real.starts_with("/dev"))?;
        let base = named.is_relative().then(|| base.clone());
        for link in links {
            self.depend_on(&link, false);
            let inspection = Inspection::Content;
            self.scan.references.push(Reference { path: link, is_tree: false, inspection, cause, base: base.clone() });
        }
        let is_tree = usage == Usage::Tree;
        let inspection = if usage == Usage::Config { Inspection::GitConfig } else { Inspection::Content };
        self.depend_on(&real, is_tree);
        self.scan.references.push(Reference { path: real.clone(), is_tree, inspection, cause, base });
        Some(real)
    }

    /// The directory that the entry `name` is or, if the entry is a `.git` file or `commondir`, that it names.
    fn follow_link(&mut self, directory: &RealPath, name: &str) -> RealPath {
        let link = directory.child(name);
        self.depend_on(&link, false);
        let text = file::read_small(&link, MAX_LINK_BYTES).unwrap_or_default();
        let target = layout::link_text(&link, &text).and_then(|text| directory.resolve(text).ok());
        target.or_else(|| directory.resolve(name).ok()).unwrap_or(link)
    }

    /// The entries of a config and of all that it includes, under whatever condition.
    fn read_config(&mut self, base: &RealPath, named: &Path, cause: &'static str, depth: usize) -> Vec<GitConfigEntry> {
        let real = self.refer(base, named, Usage::Config, cause);
        self.scan.files_read += 1;
        if depth > MAX_DEPTH || self.scan.files_read > MAX_FILES {
            return Vec::new();
        }
        let Some(real) = real else { return Vec::new() };
        let mut entries = file::read_small(&real, MAX_INSPECTED_BYTES)
            .ok()
            .and_then(|bytes| git_config::read(&bytes))
            .unwrap_or_default();
        // An include counts from where the file was named, even if that is a symlink.
        let named = layout::expand_home(named, self.home);
        let directory = base.resolve(named.parent().unwrap_or(&named)).unwrap_or_else(|_| base.clone());
        let includes: Vec<PathBuf> = entries
            .iter()
            .filter(|entry| entry.is_among(&["include.path", "includeif.*.path"]) && !entry.text().is_empty())
            .map(|entry| path_in(entry.text()).into())
            .collect();
        for include in includes {
            entries.extend(self.read_config(&directory, &include, "a file that a git config includes", depth + 1));
        }
        entries
    }

    /// Reads the git directory `own`, with its submodules. `worktree` is the directory whose `.git` leads there.
    fn read_repository(&mut self, own: &RealPath, worktree: Option<&RealPath>, depth: usize) {
        let entries = self.read_git_dir(own);
        self.follow_settings(&entries, own, worktree);
        self.read_submodules(&own.child("modules"), depth + 1);
    }

    /// Adds references to a git directory's configs and hooks. Gives all entries that hold in the repository.
    fn read_git_dir(&mut self, own: &RealPath) -> Vec<GitConfigEntry> {
        let mut common = self.follow_link(own, "commondir");
        if !common.is_directory() {
            common = own.clone();
        }
        let mut entries = self.global_entries.clone();
        // A missing `.git` is no repository. Any other directory counts even while it is missing, since a link may be
        // made before the directory that it names.
        if !own.is_directory() && layout::is_named(own, ".git") {
            return entries;
        }
        let mut directories = vec![&common];
        if *own != common {
            // The directory's own files count again as soon as `commondir` is removed.
            directories.push(own);
        }
        for directory in directories {
            entries.extend(self.read_config(directory, "config".as_ref(), CONFIG_CAUSE, 0));
            self.read_hooks(directory, "hooks".as_ref(), HOOK_CAUSE);
        }
        entries.extend(self.read_config(own, "config.worktree".as_ref(), CONFIG_CAUSE, 0));
        entries
    }

    /// Adds references to the hooks, templates and programs that `entries` name.
    fn follow_settings(&mut self, entries: &[GitConfigEntry], own: &RealPath, worktree: Option<&RealPath>) {
        // git may resolve a relative path from any of `bases`, of which the likeliest comes first.
        let named_worktrees = entries.iter().filter(|entry| entry.is_among(&["core.worktree"]));
        let mut bases: Vec<RealPath> =
            named_worktrees.filter_map(|entry| own.resolve(path_in(entry.text())).ok()).collect();
        bases.extend(worktree.cloned());
        // The hooks of a push, and all hooks of a bare repository, run in the git directory.
        bases.push(own.clone());
        for entry in entries.iter().filter(|entry| !entry.text().is_empty()) {
            let value = path_in(entry.text());
            if entry.is_among(&["core.hookspath"]) {
                self.note_hook_directory(value);
                for base in &bases {
                    self.read_hooks(base, value, HOOKS_PATH_CAUSE);
                }
            } else if entry.is_among(&["init.templatedir"]) {
                self.refer(&bases[0], value, Usage::Tree, "a template under init.templateDir");
            } else if entry.is_among(COMMANDS) {
                self.read_command(&bases[0], entry.text());
            }
        }
    }

    /// Remembers a value of `core.hooksPath`, if it is relative and stays inside the work tree.
    fn note_hook_directory(&mut self, value: &Path) {
        let names: PathBuf = value.iter().filter(|name| *name != ".").collect();
        let stays_inside = value.is_relative() && !names.starts_with("~") && !names.iter().any(|name| name == "..");
        if stays_inside && !self.scan.hook_directories.contains(&names) {
            self.scan.hook_directories.push(names);
        }
    }

    /// Adds references to a directory of hooks, and to the targets of the symlinks in it.
    fn read_hooks(&mut self, base: &RealPath, named: &Path, cause: &'static str) {
        // A directory that holds the whole work tree has more in it than hooks, so only the hooks' names count there.
        if base.resolve(named).is_ok_and(|real| base.starts_with(real)) {
            for hook in layout::HOOKS {
                self.refer(base, &named.join(hook), Usage::Program, cause);
            }
        } else if let Some(directory) = self.refer(base, named, Usage::Tree, cause) {
            for name in entries_of(&directory, std::fs::FileType::is_symlink) {
                let is_tree = directory.resolve(&name).is_ok_and(|real| real.is_directory() && !base.starts_with(real));
                let usage = if is_tree { Usage::Tree } else { Usage::Program };
                self.refer(&directory, &name, usage, "the target of a git hook's symlink");
            }
        }
    }

    /// Notes the files that a line of shell names as a program, or as an interpreter's script.
    fn read_command(&mut self, base: &RealPath, line: &[u8]) {
        let line: Vec<u8> = line.iter().map(|&byte| if b"!;|&()".contains(&byte) { b' ' } else { byte }).collect();
        let words = shlex::bytes::split(&line).unwrap_or_default();
        let words: Vec<&[u8]> = words.iter().map(Vec::as_slice).filter(|word| !word.starts_with(b"-")).collect();
        for (at, word) in words.iter().enumerate() {
            let found = base.resolve(path_in(word)).and_then(|real| real.lstat()).ok().filter(|found| found.is_file());
            let is_program = word.contains(&b'/') && (at == 0 || found.is_some_and(|found| found.mode() & 0o111 != 0));
            let is_script =
                at > 0 && is_interpreter(path_in(words[at - 1])) && word.iter().any(|byte| b"./".contains(byte));
            if is_program || is_script {
                self.refer(base, path_in(word), Usage::Program, "a program that a git config names");
            }
        }
    }

    /// Reads the git directories beneath `directory`. A submodule's name may have slashes, so they lie at any depth.
    fn read_submodules(&mut self, directory: &RealPath, depth: usize) {
        self.depend_on(directory, true);
        if depth > MAX_DEPTH {
            return;
        }
        for name in entries_of(directory, std::fs::FileType::is_dir) {
            let inner = directory.child(name);
            if layout::is_git_dir(&inner) {
                self.read_repository(&inner, None, depth);
            } else {
                self.read_submodules(&inner, depth + 1);
            }
        }
    }
}

/// The names in a directory that are of some type.
fn entries_of(directory: &RealPath, is_wanted: fn(&std::fs::FileType) -> bool) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(disk::bypassing_mount(directory)).into_iter().flatten().flatten();
    let wanted = entries.filter(|entry| entry.file_type().is_ok_and(|kind| is_wanted(&kind)));
    wanted.map(|entry| entry.file_name().into()).collect()
}
