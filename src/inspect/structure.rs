//! Whether a change is harmless by what the file says, for the formats that the guard can read.

use std::path::Path;

use super::content::{Content, ContentForm};
use super::git::harmless::{self, PathChecks};
use super::git::layout;
use super::keys;
use crate::access::{Kind, RealPath};
use crate::host::{OnDisk, git_config};
use crate::policy::{Inspection, Lane, Policy};

/// What a change amounts to, by the meaning of the file's content.
#[derive(Debug, PartialEq, Eq)]
pub enum Assessment {
    Harmless,
    NeedsQuestion,
    /// The new content does not parse.
    Unparsable,
}

impl Assessment {
    fn harmless_if(is_harmless: bool) -> Self {
        if is_harmless { Self::Harmless } else { Self::NeedsQuestion }
    }
}

/// One file's content: as the session first found it, as it is, and as it would be.
pub struct Versions<'a> {
    pub original: Option<&'a Content>,
    pub old: Option<&'a Content>,
    pub new: &'a Content,
}

fn bytes_of(content: Option<&Content>) -> &[u8] {
    content.map_or(&[], |content| &content.bytes)
}

/// Judges the change of the file at `path` from `versions.old` to `versions.new`.
pub fn assess(policy: &Policy, inspection: &Inspection, path: &RealPath, versions: &Versions) -> Assessment {
    let Versions { original, old, new } = *versions;
    if new.form == ContentForm::Symlink || old.is_some_and(|old| old.form == ContentForm::Symlink) {
        return Assessment::NeedsQuestion;
    }
    let old = bytes_of(old);
    let new = &*new.bytes;
    match inspection {
        Inspection::Content | Inspection::Unpacked => Assessment::NeedsQuestion,
        Inspection::Json(listed) => assess_keys(listed, keys::json, old, new),
        Inspection::Toml(listed) => assess_keys(listed, keys::toml, old, new),
        Inspection::GitConfig => assess_git_config(policy, path, bytes_of(original), old, new),
        Inspection::GitLink => Assessment::harmless_if(is_harmless_link(policy, path, new)),
    }
}

/// A change is harmless if both versions parse, and the `listed` keys are the same in both.
fn assess_keys(listed: &[String], parse: fn(&[u8]) -> Option<serde_json::Value>, old: &[u8], new: &[u8]) -> Assessment {
    let Some(new) = parse(new) else { return Assessment::Unparsable };
    Assessment::harmless_if(parse(old).is_some_and(|old| keys::are_unchanged(listed, &old, &new)))
}

/// Whether the guard sees what is written at `path`. It does not in a lane, or in the private `/tmp`, which the host
/// has among the guard's own files.
fn is_judged(policy: &Policy, path: &RealPath) -> bool {
    Lane::holding(&policy.settings.sandbox.lanes, path).is_none_or(|lane| !lane.writable)
        && !policy.judge(Kind::Read, path, true).is_protection()
        && !["/proc", "/dev"].iter().any(|special| path.starts_with(special))
}

fn assess_git_config(policy: &Policy, path: &RealPath, original: &[u8], old: &[u8], new: &[u8]) -> Assessment {
    let Some(new) = git_config::read_exactly(new) else { return Assessment::Unparsable };
    let Some(git_dir) = path.with_ancestors().nth(1) else { return Assessment::Unparsable };
    let Some(old) = git_config::read_exactly(old) else { return Assessment::NeedsQuestion };
    let original = git_config::read(original).unwrap_or_default();
    let location = ConfigLocation::new(policy, git_dir);
    let path_checks = PathChecks {
        is_safe_worktree: &|named| location.is_safe_worktree(named),
        is_safe_remote: &|named| location.is_safe_remote(named),
    };
    Assessment::harmless_if(harmless::is_harmless_change(&original, &old, &new, &path_checks))
}

/// Where a git config lies, which decides what the paths in it mean.
struct ConfigLocation<'a> {
    policy: &'a Policy,
    /// The directory that holds the config.
    git_dir: RealPath,
    /// The directory that holds the outermost `.git` above the config or, if there is none, the workspace.
    top: RealPath,
    /// The repository lies in no `.git` and outside the workspace, like the one in which an agent keeps its
    /// checkpoints.
    lies_apart: bool,
}

impl<'a> ConfigLocation<'a> {
    fn new(policy: &'a Policy, git_dir: RealPath) -> Self {
        let outermost = git_dir.with_ancestors().filter(|above| layout::is_named(above, ".git")).last();
        let lies_apart = outermost.is_none() && !git_dir.starts_with(policy.workspace());
        let top = outermost
            .and_then(|outermost| outermost.with_ancestors().nth(1))
            .unwrap_or_else(|| policy.workspace().clone());
        Self { policy, git_dir, top, lies_apart }
    }

    /// Whether `core.worktree` may have this value. Only two sorts of repository need to name their work tree: an
    /// agent's checkpoints name the workspace, and a submodule names a directory in the outer work tree.
    fn is_safe_worktree(&self, named: &Path) -> bool {
        let workspace = self.policy.workspace();
        let Ok(real) = self.git_dir.resolve(named) else { return false };
        if real == *workspace {
            return self.lies_apart;
        }
        let is_submodule = self.git_dir.iter().any(|name| name == "modules");
        let is_inside = [&self.top, workspace].into_iter().any(|top| real.starts_with(top) && real != *top);
        is_submodule && is_inside && !real.iter().any(|name| name.eq_ignore_ascii_case(".git"))
    }

    /// Whether the guard sees what is written to a remote at this path, from whichever directory git resolves it.
    fn is_safe_remote(&self, named: &Path) -> bool {
        let named = layout::expand_home(named, &self.policy.sources().places.home);
        [&self.top, &self.git_dir]
            .iter()
            .all(|base| base.resolve(&named).is_ok_and(|real| is_judged(self.policy, &real)))
    }
}

/// Whether the `.git` file or `commondir` at `path` leads into a `.git` of the workspace's, or to a place there in
/// which nothing runs. Whatever becomes a git directory later is inspected when it does.
fn is_harmless_link(policy: &Policy, path: &RealPath, content: &[u8]) -> bool {
    let resolve = |text| path.with_ancestors().nth(1)?.resolve(text).ok();
    let Some(target) = layout::link_text(path, content).and_then(resolve) else { return false };
    if !is_judged(policy, &target) {
        return false;
    }
    if policy.sources().git_dirs().iter().any(|own| target.starts_with(own)) {
        return true;
    }
    if let Some(git_dir) = target.with_ancestors().find(|above| layout::is_named(above, ".git")) {
        // Outside the workspace, a repository may still link to its own submodules and work trees.
        let is_links_own = git_dir.parent().is_some_and(|top| path.starts_with(top));
        if git_dir.starts_with(policy.workspace()) || is_links_own {
            return true;
        }
    }
    // A work tree of a bare repository leads there through a directory under `worktrees`.
    if target.parent().is_some_and(|parent| parent.ends_with("worktrees"))
        && let Some(common) = target.with_ancestors().nth(2)
        && layout::is_git_dir(&common)
    {
        return is_harmless_link(policy, &common.child("commondir"), b".");
    }
    target.starts_with(policy.workspace()) && runs_nothing(policy, &target)
}

/// Whether a directory has no hook, and either no config or a harmless one.
fn runs_nothing(policy: &Policy, git_dir: &RealPath) -> bool {
    let config = git_dir.child("config");
    let is_config_harmless = match Content::at(&config) {
        Some(content) if content.form == ContentForm::Symlink => false,
        Some(content) => assess_git_config(policy, &config, &[], &[], &content.bytes) == Assessment::Harmless,
        None => config.lstat().is_err(),
    };
    is_config_harmless && layout::HOOKS.iter().all(|hook| git_dir.child("hooks").child(hook).lstat().is_err())
}
