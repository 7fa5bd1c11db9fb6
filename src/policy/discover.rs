//! What the presets need to know about this machine, offered to them as variables.

use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::rule::ANCESTORS;
use crate::access::Boundary;
use crate::host::places::{Places, WORKSPACE_POLICY};
use crate::host::{OnDisk, file, git_config, includes};

/// Found once, at the start: the guarded program may change the files that these came from.
#[derive(Clone, Debug)]
pub struct Facts {
    /// The directories above the workspace and, for a linked work tree, the main one.
    ancestors: Vec<Boundary>,
    pub git_dirs: Vec<Boundary>,
    pub search_path: Vec<Boundary>,
    command: Vec<Boundary>,
    pub added_dirs: Vec<Boundary>,
    transcripts: Vec<OsString>,
    pub git_includes: Vec<PathBuf>,
    pub ssh_includes: Vec<PathBuf>,
    /// The pathward binary.
    pub own_binary: Option<Boundary>,
    /// The workspace or the home is on a filesystem that ignores letter case.
    pub ignores_case: bool,
}

impl Facts {
    pub fn gather(places: &Places, workspace: &Boundary, command: Option<&OsStr>, arguments: &[OsString]) -> Self {
        let own_binary = std::env::current_exe().ok().map(Boundary::from_entries);
        let program = command.and_then(|command| find_program(command, &places.cwd));
        let interpreter = program.as_ref().and_then(|program| interpreter_of(program, &places.cwd));
        // A script in the workspace is the agent's to edit, so its first line opens nothing up.
        let interpreter =
            interpreter.filter(|_| program.as_ref().is_some_and(|program| !program.starts_with(workspace)));
        let installed = program.into_iter().chain(interpreter).map(|program| installation(program, places, workspace));
        let common = common_git_dir(workspace);
        let main_tree =
            common.as_ref().filter(|common| common.ends_with(".git")).and_then(|git| git.and_above().nth(1));
        let main_tree = main_tree.filter(|tree| !workspace.starts_with(tree));
        let ssh_configs = [places.home.join(".ssh/config"), includes::SSH_SYSTEM_CONFIG.into()];
        Self {
            ancestors: workspace.and_above().skip(1).chain(main_tree.clone()).collect(),
            git_dirs: [workspace.child(".git")]
                .into_iter()
                .chain(common.or_else(|| submodule_git_dir(workspace)))
                .collect(),
            added_dirs: added_dirs(command.unwrap_or_default(), arguments, places),
            transcripts: [workspace, &places.cwd].into_iter().chain(&main_tree).map(|path| dashed(path)).collect(),
            git_includes: includes::of_git(places),
            ssh_includes: ssh_configs.iter().flat_map(|config| includes::of_ssh(config, places)).collect(),
            search_path: search_path()
                .iter()
                .filter(|directory| directory.is_absolute())
                .filter_map(|directory| workspace.resolve(directory).ok())
                .collect(),
            command: installed.collect(),
            own_binary,
            ignores_case: [workspace, &places.home].into_iter().any(super::pattern::case::is_ignored_in),
        }
    }

    pub fn variable(&self, name: &str) -> Option<Vec<OsString>> {
        fn texts(paths: &[impl Deref<Target = Path>]) -> Vec<OsString> {
            paths.iter().map(|path| path.as_os_str().into()).collect()
        }
        Some(match name {
            ANCESTORS => texts(&self.ancestors),
            "PATHWARD_GIT_DIRS" => texts(&self.git_dirs),
            "PATHWARD_SEARCH_PATH" => texts(&self.search_path),
            "PATHWARD_COMMAND" => texts(&self.command),
            "PATHWARD_BINARY" => texts(self.own_binary.as_slice()),
            "PATHWARD_ADDED_DIRS" => texts(&self.added_dirs),
            "PATHWARD_GIT_INCLUDES" => texts(&self.git_includes),
            "PATHWARD_SSH_INCLUDES" => texts(&self.ssh_includes),
            "PATHWARD_PROJECT_NAMES" => self.transcripts.clone(),
            _ => return None,
        })
    }
}

/// The name under which Claude Code files a directory's conversations. It counts in UTF-16.
fn dashed(path: &Path) -> OsString {
    let plain = |unit: u16| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric).map_or('-', char::from);
    path.to_string_lossy().encode_utf16().map(plain).collect::<String>().into()
}

/// The directories that the user has given the agent to work in, on its command line. One that holds the home
/// is too much to open up with no question, and so is one with a policy, whose rules are not in force here.
fn added_dirs(command: &OsStr, arguments: &[OsString], places: &Places) -> Vec<Boundary> {
    let takes_many = Path::new(command).ends_with("claude");
    let (mut named, mut is_value) = (Vec::new(), false);
    for word in arguments.iter().map(|word| word.as_bytes()).take_while(|word| word != b"--") {
        let mut parts = word.splitn(2, |&byte| byte == b'=');
        if parts.next().is_some_and(|option| option == b"--add-dir" || option == b"--include-directories") {
            let value = parts.next();
            is_value = value.is_none();
            named.extend(value);
        } else if is_value && !word.starts_with(b"-") {
            named.push(word);
            is_value = takes_many;
        } else {
            is_value = false;
        }
    }
    if Path::new(command).ends_with("gemini") {
        named = named.into_iter().flat_map(|list| list.split(|&byte| byte == b',')).collect();
    }
    let named = named.into_iter().filter(|name| !name.is_empty());
    let real = named.filter_map(|name| places.resolve_if_direct(Path::new(OsStr::from_bytes(name))));
    let has_own_policy = |directory: &Boundary| directory.child(WORKSPACE_POLICY).lstat().is_ok();
    real.filter(|directory| {
        directory.is_directory() && !places.home.starts_with(directory) && !has_own_policy(directory)
    })
    .collect()
}

fn search_path() -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into())).collect()
}

/// Each path at which a shell would look for `command`, in order.
pub fn candidates(command: &OsStr, cwd: &Path) -> Vec<PathBuf> {
    if command.as_bytes().contains(&b'/') {
        return vec![cwd.join(command)];
    }
    search_path().into_iter().map(|directory| cwd.join(directory).join(command)).collect()
}

/// The links on the way to the file that running `command` would start, and then that file.
pub fn program_paths(command: &OsStr, cwd: &Boundary) -> Vec<Boundary> {
    let runs = |path: &PathBuf| rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok() && path.is_file();
    let mut paths = Vec::new();
    let program = candidates(command, cwd).into_iter().find(runs).and_then(|path| cwd.trace(&path, &mut paths).ok());
    program.map(|program| [paths, vec![program]].concat()).unwrap_or_default()
}

pub(super) fn find_program(command: &OsStr, cwd: &Boundary) -> Option<Boundary> {
    program_paths(command, cwd).pop()
}

pub(super) fn interpreter_of(script: &Boundary, cwd: &Boundary) -> Option<Boundary> {
    let mut head = [0; 256];
    let length = std::io::Read::read(&mut std::fs::File::open(script).ok()?, &mut head).ok()?;
    let line = head[..length].strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let mut words = line.split(u8::is_ascii_whitespace);
    let name = words.find(|word| !word.is_empty() && !word.ends_with(b"/env") && !word.starts_with(b"-"))?;
    find_program(OsStr::from_bytes(name), cwd)
}

/// The directory that a program was installed as, or the program alone if it has none of its own.
fn installation(program: Boundary, places: &Places, workspace: &Boundary) -> Boundary {
    let modules = program.and_above().filter(|directory| directory.ends_with("node_modules")).last();
    let prefix = || {
        let prefix = program.and_above().nth(2).filter(|_| program.parent().is_some_and(|bin| bin.ends_with("bin")))?;
        let shared = places.home.child(".local").starts_with(&prefix) || workspace.starts_with(&prefix);
        (!shared && prefix.child("lib").is_directory()).then_some(prefix)
    };
    modules.or_else(prefix).unwrap_or(program)
}

/// The repository of a linked worktree. The `.git` file is the agent's to write, so it counts only
/// if the directory that it names points back, and the repository is taken from where that lies.
fn common_git_dir(workspace: &Boundary) -> Option<Boundary> {
    let own = pointer(workspace, ".git", b"gitdir:")?;
    let common = own.and_above().nth(2)?;
    let genuine = pointer(&own, "gitdir", b"")? == workspace.child(".git")
        && own.parent()?.ends_with("worktrees")
        && common.child("objects").is_directory()
        && common.child("HEAD").lstat().is_ok();
    genuine.then_some(common)
}

/// The git directory of a submodule. As above, it counts only if it points back.
fn submodule_git_dir(workspace: &Boundary) -> Option<Boundary> {
    let own = pointer(workspace, ".git", b"gitdir:")?;
    let entries = git_config::read(&file::read_small(&own.child("config"), 1 << 20).ok()?)?;
    let work_tree = entries.iter().rfind(|entry| entry.is_among(&["core.worktree"]))?;
    let genuine = own.resolve(OsStr::from_bytes(work_tree.text())).ok()? == *workspace
        && own.and_above().any(|above| above.ends_with("modules"))
        && own.child("objects").is_directory();
    genuine.then_some(own)
}

/// The place that a file in the directory `from` names after `prefix`.
fn pointer(from: &Boundary, file: &str, prefix: &[u8]) -> Option<Boundary> {
    let text = file::read_small(&from.child(file), 8192).ok()?;
    from.resolve(OsStr::from_bytes(text.strip_prefix(prefix)?.trim_ascii())).ok()
}
