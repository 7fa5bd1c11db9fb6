//! Resolves the anchors of patterns, which are their literal starts, to real paths. It also records the paths at which
//! a new symlink would redirect a rule that allows.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::access::{Problem, RealPath};
use crate::host::OnDisk;
use crate::policy::origin::Origin;
use crate::policy::pattern::{Component, PatternForm, ResolvedForm};
use crate::policy::rule::{Reach, Rule, RuleRole};

/// What is known of the anchors while one policy loads.
pub struct Anchors {
    workspace: RealPath,
    /// The real path of each directory that has been resolved. Most anchors share a few, so this saves system calls at
    /// each start.
    resolved_directories: FxHashMap<OsString, RealPath>,
    /// The real paths at which there is nothing. Most anchors lie beneath the directory of a tool that is not
    /// installed, and then need no look at the disk.
    missing: FxHashSet<OsString>,
    /// The names of anchors that lead through a symlink.
    linked: FxHashSet<RealPath>,
    /// The paths that no symlink may redirect.
    pub allowed_paths: Vec<PathBuf>,
}

impl Anchors {
    pub fn new(workspace: RealPath) -> Self {
        Self {
            workspace,
            resolved_directories: FxHashMap::default(),
            missing: FxHashSet::default(),
            linked: FxHashSet::default(),
            allowed_paths: Vec::new(),
        }
    }

    fn resolve_directory(&mut self, path: &Path) -> std::io::Result<RealPath> {
        if let Some(known) = self.resolved_directories.get(path.as_os_str()) {
            return Ok(known.clone());
        }
        let real = self.resolve_anchor(path)?.swap_remove(0);
        self.resolved_directories.insert(path.into(), real.clone());
        Ok(real)
    }

    /// The real path of `name` in the directory whose real path is `parent`.
    fn resolve_entry(&mut self, parent: &RealPath, name: &OsStr) -> std::io::Result<RealPath> {
        let path = parent.child(name);
        if !self.is_missing(parent)
            && !self.is_missing(&path)
            && let Ok(stat) = path.lstat()
        {
            return if stat.is_symlink() { parent.resolve(name) } else { Ok(path) };
        }
        self.missing.insert(path.as_os_str().into());
        Ok(path)
    }

    /// The real path of an anchor, and then the names under which a symlink leads there. The result is never empty.
    fn resolve_anchor(&mut self, path: &Path) -> std::io::Result<Vec<RealPath>> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Ok(vec![RealPath::root().resolve(path)?]);
        };
        let parent = self.resolve_directory(parent)?;
        let real = self.resolve_entry(&parent, name)?;
        let in_real_parent = parent.child(name);
        let is_behind_link = *in_real_parent != *path && !path.iter().any(|name| name == "..");
        let mut names = vec![real, in_real_parent];
        if is_behind_link {
            names.push(RealPath::new_unchecked(path.into()));
        }
        names.dedup();
        self.linked.extend(names[1..].iter().cloned());
        Ok(names)
    }

    /// Adds `forms` to `rule`, with their anchors resolved. An anchor that leads through a symlink gives one form for
    /// each of its names.
    pub fn resolve_forms(&mut self, rule: &mut Rule, forms: Vec<PatternForm>) -> Result<(), Problem> {
        for PatternForm { anchor, mut rest, text } in forms {
            // Where a match covers all beneath it anyway, a final `**` would only keep the matcher busy.
            if rule.reach == Reach::Tree && rest.len() > 1 && rest.last() == Some(&Component::AnyDepth) {
                rest.pop();
            }
            let Some(anchor) = anchor else {
                rule.forms.push(ResolvedForm { anchor: None, rest, text });
                continue;
            };
            for name in self.names_for_rule(anchor, rule)? {
                rule.forms.push(ResolvedForm { anchor: Some(name), rest: rest.clone(), text: text.clone() });
            }
        }
        Ok(())
    }

    /// The absolute paths that one anchor of `rule` stands for.
    fn names_for_rule(&mut self, anchor: PathBuf, rule: &Rule) -> Result<Vec<RealPath>, Problem> {
        let absolute = if anchor.is_absolute() { anchor } else { self.workspace.join(anchor).components().collect() };
        // Links above the workspace may be an earlier session's work, and are not followed.
        if rule.role == RuleRole::Ancestors {
            return Ok(vec![RealPath::new_unchecked(absolute)]);
        }
        match self.resolve_anchor(&absolute) {
            Ok(names) => Ok(names),
            // A loop of links leads to no file. It must not stop the session of a user who has not named it.
            Err(_) if rule.origin.is_built_in() => Ok(Vec::new()),
            Err(cause) => Err(rule.origin.bad_pattern(&rule.pattern, cause)),
        }
    }

    /// Whether resolving has found nothing at this real path.
    pub fn is_missing(&self, anchor: &RealPath) -> bool {
        self.missing.contains(anchor.as_os_str())
    }

    /// Whether an anchor is the name of a link, or lies behind one.
    pub fn is_linked(&self, anchor: &RealPath) -> bool {
        self.linked.contains(anchor)
    }

    /// Records that no symlink may be put on the way to the anchors of `rule`, which allows something.
    pub fn protect_anchors(&mut self, rule: &Rule) {
        if rule.reach != Reach::Directory && rule.role != RuleRole::Ancestors {
            for anchor in rule.anchors() {
                self.protect_anchor(anchor);
            }
        }
    }

    /// Adds `anchor` to the allowed paths, with each link on the way to it.
    fn protect_anchor(&mut self, anchor: &RealPath) {
        self.allowed_paths.push(anchor.to_path_buf());
        if self.linked.contains(anchor) {
            let mut links = Vec::new();
            let _ = RealPath::root().resolve_noting_links(anchor, &mut links);
            self.allowed_paths.extend(links.iter().map(|link| link.to_path_buf()));
        }
    }

    /// The real path of a lane or a socket. No symlink may be put on the way to it from now on.
    pub fn resolve_and_protect(&mut self, path: &Path, origin: &Origin) -> Result<RealPath, Problem> {
        let mut names =
            self.resolve_anchor(path).map_err(|cause| origin.bad_pattern(&path.to_string_lossy(), cause))?;
        for name in &names {
            self.protect_anchor(name);
        }
        Ok(names.swap_remove(0))
    }
}
