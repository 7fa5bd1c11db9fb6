//! What the presets need to know about this machine, offered to them as variables.

use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::rule::ANCESTORS;
use crate::access::RealPath;
use crate::host::places::{Places, WORKSPACE_POLICY};
use crate::host::{OnDisk, file, git_config, includes};

/// The facts about this machine. They are found once, at the start, because the guarded program may change the files
/// that they come from.
#[derive(Clone, Debug)]
pub struct HostFacts {
    /// The directories above the workspace and, for a linked work tree, the main work tree.
    ancestors: Vec<RealPath>,
    /// The workspace's `.git`, and the git directory that a linked work tree or a submodule belongs to.
    pub git_dirs: Vec<RealPath>,
    /// The real paths of the absolute directories in `PATH`.
    pub search_path: Vec<RealPath>,
    /// The installations of the guarded command and of its interpreter.
    command: Vec<RealPath>,
    /// The further directories that the agent's command line gives it to work in.
    pub added_dirs: Vec<RealPath>,
    /// Those directories, and the git work tree around the workspace if `--write` opens a part of it.
    other_projects: Vec<RealPath>,
    /// Those other projects that have neither the workspace nor another project among their dependencies.
    unnested_projects: Vec<RealPath>,
    /// The names under which Claude Code files this project's conversations.
    project_names: Vec<OsString>,
    pub git_includes: Vec<PathBuf>,
    pub ssh_includes: Vec<PathBuf>,
    /// The pathward binary.
    pub own_binary: Option<RealPath>,
    /// Whether the workspace or the home is on a filesystem that ignores letter case.
    pub ignores_case: bool,
}

impl HostFacts {
    pub fn gather(
        places: &Places,
        workspace: &RealPath,
        command: Option<&OsStr>,
        arguments: &[OsString],
        writable: &[PathBuf],
    ) -> Self {
        let added_dirs = added_dirs(command.unwrap_or_default(), arguments, places);
        let mut other_projects = added_dirs.clone();
        other_projects.extend(opened_work_tree(writable, places, workspace));
        let own_binary = std::env::current_exe().ok().map(RealPath::new_unchecked);
        let installations = command.map(|command| installations_of(command, places, workspace)).unwrap_or_default();
        let common = common_git_dir(workspace);
        let main_tree = common.as_ref().and_then(|common| main_work_tree(common, workspace));
        let linked_git_dir = common.or_else(|| submodule_git_dir(workspace));
        let ssh_configs = [places.home.join(".ssh/config"), includes::SSH_SYSTEM_CONFIG.into()];
        Self {
            ancestors: workspace.with_ancestors().skip(1).chain(main_tree.clone()).collect(),
            git_dirs: [workspace.child(".git")].into_iter().chain(linked_git_dir).collect(),
            added_dirs,
            unnested_projects: unnested(&other_projects, workspace),
            other_projects,
            project_names: [workspace, &places.cwd]
                .into_iter()
                .chain(&main_tree)
                .map(|path| claude_project_name(path))
                .collect(),
            git_includes: includes::of_git(places),
            ssh_includes: ssh_configs.iter().flat_map(|config| includes::of_ssh(config, places)).collect(),
            search_path: search_path()
                .iter()
                .filter(|directory| directory.is_absolute())
                .filter_map(|directory| workspace.resolve(directory).ok())
                .collect(),
            command: installations,
            own_binary,
            ignores_case: [workspace, &places.home].into_iter().any(super::pattern::case::is_ignored_in),
        }
    }

    /// The values of one of pathward's own variables, or `None` if `name` is not one of them.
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
            "PATHWARD_OTHER_PROJECTS" => texts(&self.other_projects),
            "PATHWARD_UNNESTED_PROJECTS" => texts(&self.unnested_projects),
            "PATHWARD_GIT_INCLUDES" => texts(&self.git_includes),
            "PATHWARD_SSH_INCLUDES" => texts(&self.ssh_includes),
            "PATHWARD_PROJECT_NAMES" => self.project_names.clone(),
            _ => return None,
        })
    }
}

/// The name under which Claude Code files a directory's conversations. Each UTF-16 unit that is not an ASCII letter or
/// digit becomes a dash.
fn claude_project_name(path: &Path) -> OsString {
    let plain = |unit: u16| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric).map_or('-', char::from);
    path.to_string_lossy().encode_utf16().map(plain).collect::<String>().into()
}

/// The directories that the user has given the agent to work in, on its command line. A directory that holds the home
/// is left out, as too much to open up with no question. So is one with a policy of its own, whose rules are not in
/// force here.
fn added_dirs(command: &OsStr, arguments: &[OsString], places: &Places) -> Vec<RealPath> {
    let has_own_policy = |directory: &RealPath| directory.child(WORKSPACE_POLICY).lstat().is_ok();
    added_dir_arguments(command, arguments)
        .into_iter()
        .filter(|name| !name.is_empty())
        .filter_map(|name| places.resolve_if_direct(Path::new(OsStr::from_bytes(name))))
        .filter(|directory| {
            directory.is_directory() && !places.home.starts_with(directory) && !has_own_policy(directory)
        })
        .collect()
}

/// The git work tree that the workspace is a part of, if `writable` opens more of it than its `.git`.
fn opened_work_tree(writable: &[PathBuf], places: &Places, workspace: &RealPath) -> Option<RealPath> {
    let top = places.work_tree_of(workspace).filter(|top| top != workspace)?;
    let mut real_paths = writable.iter().filter_map(|path| places.cwd.resolve(path).ok());
    let is_opened = real_paths.any(|path| path.overlaps(&top) && !path.is_in_dot_git());
    is_opened.then_some(top)
}

/// Those of `projects` that have neither the workspace nor one of the others among their dependencies.
fn unnested(projects: &[RealPath], workspace: &RealPath) -> Vec<RealPath> {
    let holds_dependencies = |name: &OsStr| name == "node_modules" || name == "site-packages" || name == "vendor";
    let depends_on = |outer: &RealPath, inner: &RealPath| {
        inner.strip_prefix(outer).is_ok_and(|between| between.iter().any(holds_dependencies))
    };
    let is_nested = |outer: &RealPath| projects.iter().chain([workspace]).any(|inner| depends_on(outer, inner));
    projects.iter().filter(|project| !is_nested(project)).cloned().collect()
}

/// The values of `--add-dir` and `--include-directories` among the `arguments` of `command`.
fn added_dir_arguments<'a>(command: &OsStr, arguments: &'a [OsString]) -> Vec<&'a [u8]> {
    // Claude Code takes several words after one option, and Gemini CLI takes a list with commas.
    let takes_several_words = Path::new(command).ends_with("claude");
    let takes_commas = Path::new(command).ends_with("gemini");
    let mut values = Vec::new();
    let mut expects_value = false;
    for word in arguments.iter().map(|word| word.as_bytes()).take_while(|word| word != b"--") {
        let mut halves = word.splitn(2, |&byte| byte == b'=');
        let option = halves.next().unwrap_or_default();
        if option == b"--add-dir" || option == b"--include-directories" {
            let value = halves.next();
            expects_value = value.is_none();
            values.extend(value);
        } else if expects_value && !word.starts_with(b"-") {
            values.push(word);
            expects_value = takes_several_words;
        } else {
            expects_value = false;
        }
    }
    if takes_commas {
        values = values.into_iter().flat_map(|list| list.split(|&byte| byte == b',')).collect();
    }
    values
}

fn search_path() -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into())).collect()
}

/// Each path at which a shell would look for `command`, in order.
pub fn lookup_paths(command: &OsStr, cwd: &Path) -> Vec<PathBuf> {
    if command.as_bytes().contains(&b'/') {
        return vec![cwd.join(command)];
    }
    search_path().into_iter().map(|directory| cwd.join(directory).join(command)).collect()
}

/// The links on the way to the file that running `command` would start, and then that file. The result is empty if
/// there is no such file.
pub fn program_paths(command: &OsStr, cwd: &RealPath) -> Vec<RealPath> {
    let is_executable =
        |path: &PathBuf| rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok() && path.is_file();
    let Some(found) = lookup_paths(command, cwd).into_iter().find(is_executable) else { return Vec::new() };
    let mut paths = Vec::new();
    let Ok(program) = cwd.resolve_noting_links(&found, &mut paths) else { return Vec::new() };
    paths.push(program);
    paths
}

/// The real path of the file that running `command` would start.
pub(super) fn find_program(command: &OsStr, cwd: &RealPath) -> Option<RealPath> {
    program_paths(command, cwd).pop()
}

/// The program that the `#!` line of `script` names, directly or through `env`.
pub(super) fn interpreter_of(script: &RealPath, cwd: &RealPath) -> Option<RealPath> {
    let mut head = [0; 256];
    let length = std::io::Read::read(&mut std::fs::File::open(script).ok()?, &mut head).ok()?;
    let line = head[..length].strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let mut words = line.split(u8::is_ascii_whitespace);
    let name = words.find(|word| !word.is_empty() && !word.ends_with(b"/env") && !word.starts_with(b"-"))?;
    find_program(OsStr::from_bytes(name), cwd)
}

/// The installation of the program `command` and, if that is a script, of its interpreter.
fn installations_of(command: &OsStr, places: &Places, workspace: &RealPath) -> Vec<RealPath> {
    let Some(program) = find_program(command, &places.cwd) else { return Vec::new() };
    // The agent can edit a script in the workspace, so its first line must not open anything up.
    let interpreter = if program.starts_with(workspace) { None } else { interpreter_of(&program, &places.cwd) };
    [program].into_iter().chain(interpreter).map(|program| installation(program, places, workspace)).collect()
}

/// The directory that a program was installed as, or the program alone if it has none of its own.
fn installation(program: RealPath, places: &Places, workspace: &RealPath) -> RealPath {
    let outermost_modules = program.with_ancestors().filter(|directory| directory.ends_with("node_modules")).last();
    outermost_modules.or_else(|| own_prefix(&program, places, workspace)).unwrap_or(program)
}

/// `PREFIX`, if `program` lies in `PREFIX/bin` and there is a `PREFIX/lib`. A prefix that holds `~/.local` or the
/// workspace is not the program's own.
fn own_prefix(program: &RealPath, places: &Places, workspace: &RealPath) -> Option<RealPath> {
    if !program.parent()?.ends_with("bin") {
        return None;
    }
    let prefix = program.with_ancestors().nth(2)?;
    let is_shared = places.home.child(".local").starts_with(&prefix) || workspace.starts_with(&prefix);
    (!is_shared && prefix.child("lib").is_directory()).then_some(prefix)
}

/// The main work tree of the repository whose git directory is `common`, unless it is bare or holds the workspace.
fn main_work_tree(common: &RealPath, workspace: &RealPath) -> Option<RealPath> {
    if !common.ends_with(".git") {
        return None;
    }
    common.with_ancestors().nth(1).filter(|tree| !workspace.starts_with(tree))
}

/// The repository's git directory, if the workspace is a linked work tree. The agent can write the `.git` file, so that
/// file counts only if the directory that it names points back. The repository is then taken from where that directory
/// lies.
fn common_git_dir(workspace: &RealPath) -> Option<RealPath> {
    let own = read_path_file(workspace, ".git", b"gitdir:")?;
    let common = own.with_ancestors().nth(2)?;
    let is_genuine = read_path_file(&own, "gitdir", b"")? == workspace.child(".git")
        && own.parent()?.ends_with("worktrees")
        && common.child("objects").is_directory()
        && common.child("HEAD").lstat().is_ok();
    is_genuine.then_some(common)
}

/// The git directory of the workspace, if that is a submodule. As in [`common_git_dir`], the directory counts only if
/// it points back.
fn submodule_git_dir(workspace: &RealPath) -> Option<RealPath> {
    let own = read_path_file(workspace, ".git", b"gitdir:")?;
    let entries = git_config::read(&file::read_small(&own.child("config"), 1 << 20).ok()?)?;
    let work_tree = entries.iter().rfind(|entry| entry.is_among(&["core.worktree"]))?;
    let is_genuine = own.resolve(OsStr::from_bytes(work_tree.text())).ok()? == *workspace
        && own.with_ancestors().any(|above| above.ends_with("modules"))
        && own.child("objects").is_directory();
    is_genuine.then_some(own)
}

/// Reads `file` in the directory `from`, and resolves the path that it holds after `prefix`.
fn read_path_file(from: &RealPath, file: &str, prefix: &[u8]) -> Option<RealPath> {
    let text = file::read_small(&from.child(file), 8192).ok()?;
    from.resolve(OsStr::from_bytes(text.strip_prefix(prefix)?.trim_ascii())).ok()
}
