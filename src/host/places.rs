//! Where things are: the home, the workspace and the guard's own files.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::OnDisk;
use crate::access::{Problem, RealPath};

/// The name of a workspace's own policy.
pub const WORKSPACE_POLICY: &str = ".pathward.toml";

/// The value of an XDG variable. A relative value is ignored, as the specification demands.
pub fn xdg_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

fn unusable(path: &Path, cause: std::io::Error) -> Problem {
    Problem::plain(format_args!("cannot use {}", path.display())).because(cause)
}

/// The directories of the user who runs pathward.
#[derive(Clone, Debug)]
pub struct Places {
    pub home: RealPath,
    pub cwd: RealPath,
    /// `$XDG_CONFIG_HOME/pathward`, with its links unresolved.
    pub config: PathBuf,
    /// `$XDG_STATE_HOME/pathward`, with its links unresolved.
    pub state: PathBuf,
}

impl Places {
    pub fn from_environment() -> Result<Self, Problem> {
        Self::with_cwd(std::env::current_dir())
    }

    /// Like [`Self::from_environment`], but falls back on `$PWD`. This is for the commands that must work after an
    /// agent has removed the current directory.
    pub fn from_environment_or_pwd() -> Result<Self, Problem> {
        let as_the_shell_knows_it = || Some(RealPath::root().resolve(std::env::var_os("PWD")?).ok()?.to_path_buf());
        Self::with_cwd(std::env::current_dir().or_else(|error| as_the_shell_knows_it().ok_or(error)))
    }

    fn with_cwd(cwd: std::io::Result<PathBuf>) -> Result<Self, Problem> {
        let typed_home = std::env::home_dir()
            .filter(|home| home.is_absolute())
            .ok_or_else(|| Problem::new("the home directory is unknown", "set HOME to an absolute path"))?;
        let base =
            |variable, default| xdg_variable(variable).unwrap_or_else(|| typed_home.join(default)).join("pathward");
        let cwd = cwd.map_err(|e| unusable("the current directory".as_ref(), e))?;
        Ok(Self {
            home: RealPath::root().resolve(&typed_home).map_err(|e| unusable(&typed_home, e))?,
            cwd: RealPath::new_unchecked(cwd),
            config: base("XDG_CONFIG_HOME", ".config"),
            state: base("XDG_STATE_HOME", ".local/state"),
        })
    }

    /// Completes a path from the command line or an answer, where no shell may have expanded `~`.
    /// Symlinks are not followed, since the policy may have to protect them.
    pub fn absolute(&self, typed: &Path) -> PathBuf {
        self.cwd.join(self.expand_home(typed)).components().collect()
    }

    /// Replaces a leading `~` with the home directory.
    pub fn expand_home(&self, path: &Path) -> PathBuf {
        match path.strip_prefix("~") {
            Ok(rest) => self.home.join(rest),
            Err(_) => path.into(),
        }
    }

    pub fn all_absolute(&self, typed: &[PathBuf]) -> Vec<PathBuf> {
        typed.iter().map(|path| self.absolute(path)).collect()
    }

    /// Whether a symlink lies directly in the home, or is root's and outside the home. No session can make such a link
    /// without a question.
    pub fn is_users_link(&self, link: &RealPath) -> bool {
        link.parent() == Some(&self.home)
            || (!link.starts_with(&self.home) && link.lstat().is_ok_and(|found| found.uid() == 0))
    }

    /// The real path of what was typed, unless it leads through a symlink that a session may have made.
    pub fn resolve_if_direct(&self, typed: &Path) -> Option<RealPath> {
        let mut links = Vec::new();
        let real = self.cwd.resolve_noting_links(&self.absolute(typed), &mut links).ok()?;
        links.iter().all(|link| self.is_users_link(link)).then_some(real)
    }

    /// The real path of what was typed.
    pub fn resolve(&self, typed: &Path) -> Result<RealPath, Problem> {
        self.cwd.resolve(self.absolute(typed)).map_err(|error| unusable(typed, error))
    }

    /// The named directory, else the enclosing git work tree, else the current directory.
    pub fn workspace(&self, named: Option<&Path>) -> Result<RealPath, Problem> {
        if let Some(named) = named {
            let workspace = self.resolve(named)?;
            if !workspace.is_directory() {
                return Err(Problem::new(
                    format!("the workspace {} is not a directory", named.display()),
                    "name one with --workspace",
                ));
            }
            return Ok(workspace);
        }
        // The home and the directories above it are never chosen.
        if self.home.starts_with(&self.cwd) {
            return Err(Problem::new(
                format!("{} would be the workspace, which leaves little outside it", self.cwd.display()),
                "change to a project's directory, or name one with --workspace",
            ));
        }
        Ok(self.work_tree_of(&self.cwd).unwrap_or_else(|| self.cwd.clone()))
    }

    /// The top of the git work tree that `directory` lies in. One that holds the home is more than a project, and does
    /// not count.
    pub fn work_tree_of(&self, directory: &RealPath) -> Option<RealPath> {
        let mut candidates = directory.with_ancestors().take_while(|top| !self.home.starts_with(top));
        candidates.find(|top| top.child(".git").lstat().is_ok())
    }

    /// Each directory that holds, or in a session with other XDG variables would hold, the guard's files.
    pub fn config_dirs(&self) -> [PathBuf; 2] {
        [self.config.clone(), self.home.join(".config/pathward")]
    }

    /// As [`Self::config_dirs`], for logs, sockets, grants and trust.
    pub fn state_dirs(&self) -> [PathBuf; 2] {
        [self.state.clone(), self.home.join(".local/state/pathward")]
    }

    /// The XDG base directories, in which each program has a directory of its own. The list has their usual places, and
    /// wherever variables have moved them.
    pub fn xdg_bases(&self) -> Vec<PathBuf> {
        let usual = [".config", ".cache", ".local/share", ".local/state"].map(|name| self.home.join(name));
        let variables = ["XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"];
        usual.into_iter().chain(variables.into_iter().filter_map(xdg_variable)).collect()
    }

    pub fn user_policy(&self) -> PathBuf {
        self.config.join("policy.toml")
    }

    pub fn logs(&self) -> PathBuf {
        self.state.join("logs")
    }

    pub fn history(&self) -> PathBuf {
        self.state.join("history")
    }

    pub fn sockets(&self) -> PathBuf {
        self.state.join("sessions")
    }

    /// The file of the grants that are saved for one workspace.
    pub fn grants(&self, workspace: &RealPath) -> PathBuf {
        self.workspace_state_dir(workspace).join("grants.json")
    }

    /// The file of the grants that are saved for all workspaces.
    pub fn shared_grants(&self) -> PathBuf {
        self.state.join("grants.json")
    }

    /// The copy of a workspace's policy that the user has trusted.
    pub fn trusted_copy(&self, workspace: &RealPath) -> PathBuf {
        self.workspace_state_dir(workspace).join("trusted.toml")
    }

    pub fn private_tmp(&self, workspace: &RealPath) -> PathBuf {
        self.workspace_state_dir(workspace).join("tmp")
    }

    /// The directory for what is kept about one workspace. Its name is a hash of the workspace's path.
    fn workspace_state_dir(&self, workspace: &RealPath) -> PathBuf {
        self.state.join("workspaces").join(hex::encode(&Sha256::digest(workspace.bytes())[..16]))
    }
}
