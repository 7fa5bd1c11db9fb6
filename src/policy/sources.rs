//! The inputs from which a policy is loaded.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::discover::HostFacts;
use super::load::read_policy;
use super::pi_files::PiFiles;
use crate::access::{HostPattern, Problem, RealPath};
use crate::host::places::{Places, WORKSPACE_POLICY};

/// What the command line says about the policy. Paths are absolute.
#[derive(Clone, Debug, Default)]
pub struct PolicyOptions {
    pub files: Vec<PathBuf>,
    pub presets: Vec<String>,
    pub agent: Option<String>,
    pub bare: bool,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub deny: Vec<String>,
    pub unguarded: Vec<PathBuf>,
    pub sockets: Vec<PathBuf>,
    pub devices: Vec<PathBuf>,
    pub hosts: Vec<HostPattern>,
    pub guard_network: bool,
    pub no_network: bool,
    pub yolo: bool,
    pub timeout: Option<Duration>,
    /// The guarded program, as it was typed.
    pub command: Option<OsString>,
    pub arguments: Vec<OsString>,
    pub ask_command: Option<String>,
    pub log: Option<PathBuf>,
}

/// All that a policy is loaded from, at the start and on each reload.
#[derive(Clone, Debug)]
pub struct PolicySources {
    pub places: Places,
    pub workspace: RealPath,
    pub options: PolicyOptions,
    pub(super) facts: HostFacts,
    pub(super) pi_files: PiFiles,
    /// The symlinks deep in the workspace that the session has come across, and that a rule restricts.
    pub known_links: Vec<RealPath>,
    /// The workspace's policy file as it was at the start. It is not read again, so that edits from inside change
    /// nothing.
    workspace_text_at_start: Option<String>,
    /// The trusted copy of that file as it was at the start. If the copy has changed since, `pathward trust` has read
    /// the workspace's file again.
    trusted_text_at_start: Option<String>,
}

impl PolicySources {
    /// Reads those inputs that stay fixed for the whole session.
    pub fn gather(places: Places, workspace: RealPath, options: PolicyOptions) -> Result<Self, Problem> {
        Ok(Self {
            facts: HostFacts::gather(
                &places,
                &workspace,
                options.command.as_deref(),
                &options.arguments,
                &options.write,
            ),
            pi_files: PiFiles::gather(&places, &options.files)?,
            known_links: Vec::new(),
            workspace_text_at_start: read_policy(&workspace.child(WORKSPACE_POLICY))?,
            trusted_text_at_start: read_policy(&places.trusted_copy(&workspace))?,
            places,
            workspace,
            options,
        })
    }

    /// The same sources, under another agent's name.
    pub fn for_agent(&self, name: &str) -> Self {
        let mut sources = self.clone();
        sources.options.agent = Some(name.into());
        sources
    }

    /// The workspace's `.git` and, for a linked work tree or a submodule, the git directory that it belongs to.
    pub fn git_dirs(&self) -> &[RealPath] {
        &self.facts.git_dirs
    }

    /// The workspace, and the directories that the presets treat as a part of it.
    pub fn work_dirs(&self) -> impl Iterator<Item = &RealPath> {
        [&self.workspace].into_iter().chain(&self.facts.git_dirs).chain(&self.facts.added_dirs)
    }

    /// The files in which git looks for its settings here. Later ones win.
    pub fn git_configs(&self) -> Vec<PathBuf> {
        let own = self.facts.git_dirs.iter().map(|directory| directory.join("config"));
        self.facts.git_includes.iter().cloned().chain(own).collect()
    }

    /// The config files of ssh, and the directories in which it looks for more.
    pub fn ssh_includes(&self) -> &[PathBuf] {
        &self.facts.ssh_includes
    }

    pub fn own_binary(&self) -> Option<&RealPath> {
        self.facts.own_binary.as_ref()
    }

    /// The files whose edits a live session follows.
    pub fn watched_files(&self) -> Vec<PathBuf> {
        let always = [self.places.user_policy(), self.places.trusted_copy(&self.workspace)];
        always.into_iter().chain(self.options.files.iter().cloned()).collect()
    }

    /// The workspace's policy file as it was when it was last read, which was at the start or by a later `pathward
    /// trust`. `trusted` is the trusted copy as it is now.
    pub(super) fn workspace_policy_text<'a>(&'a self, trusted: Option<&'a str>) -> Option<&'a str> {
        let is_trusted_anew = trusted.is_some() && trusted != self.trusted_text_at_start.as_deref();
        if is_trusted_anew { trusted } else { self.workspace_text_at_start.as_deref() }
    }

    /// Whether the workspace's policy file has been edited since it was last read.
    pub fn is_workspace_policy_stale(&self) -> bool {
        let read = |path: &Path| read_policy(path).ok().flatten();
        let trusted = read(&self.places.trusted_copy(&self.workspace));
        read(&self.workspace.child(WORKSPACE_POLICY)).as_deref() != self.workspace_policy_text(trusted.as_deref())
    }
}
