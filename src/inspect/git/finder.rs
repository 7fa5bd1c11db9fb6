//! Finds out whether git will run a file, by the repositories around it. Nothing is looked at before the first change.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};

use super::layout::{self, is_named};
use super::scan::{CONFIG_CAUSE, HOOK_CAUSE, HOOKS_PATH_CAUSE, Reference, Scan};
use crate::access::RealPath;
use crate::host::{OnDisk, disk};
use crate::policy::Inspection;
use crate::sys::filesystem::has_server;

/// After a check, the scans count as current for this many times as long as the check took. That bounds the share of
/// time that checks take during a burst of changes. It is safe because a change of the agent's within that time could
/// as well have come before the user's edit of the settings.
const FRESH_TIME_FACTOR: u32 = 50;
const MIN_FRESH_TIME: Duration = Duration::from_millis(2);
const MAX_FRESH_TIME: Duration = Duration::from_secs(1);

/// How much of the workspace is searched for repositories.
#[derive(Clone, Copy)]
enum Search {
    /// The search that any change in the workspace starts.
    Quick,
    /// The search that a change to a file with a hook's name starts.
    Thorough,
}

impl Search {
    /// The most names that the search looks at.
    fn max_names(self) -> usize {
        match self {
            Self::Quick => 10_000,
            Self::Thorough => 1_000_000,
        }
    }

    /// How long to wait before the next such search, after one that took `duration`.
    fn pause_after(self, duration: Duration) -> Duration {
        match self {
            Self::Quick => Duration::from_secs(10),
            Self::Thorough => duration * 10,
        }
    }
}

/// Why a file is guarded.
pub struct GuardReason {
    pub inspection: Inspection,
    pub cause: &'static str,
}

/// The references of all known repositories.
#[derive(Default)]
struct Index {
    /// The references by the bytes of their paths, so that the directories above a path can be looked up with no
    /// allocation.
    by_path: FxHashMap<Vec<u8>, Vec<Reference>>,
    /// The relative values of `core.hooksPath`.
    hook_directories: Vec<PathBuf>,
}

impl Index {
    /// An index of `scans`. It also keeps what a setting has referred to earlier in the session, since that setting can
    /// be put back with no question.
    fn updated<'a>(&'a self, scans: impl Iterator<Item = &'a Scan> + Clone) -> Self {
        let mut index = Self { hook_directories: self.hook_directories.clone(), ..Self::default() };
        let earlier = self.references().filter(|reference| ![CONFIG_CAUSE, HOOK_CAUSE].contains(&reference.cause));
        for reference in scans.clone().flat_map(|scan| &scan.references).chain(earlier) {
            let known = index.by_path.entry(reference.path.bytes().into()).or_default();
            if !known.contains(reference) {
                known.push(reference.clone());
            }
        }
        index.hook_directories.extend(scans.flat_map(|scan| scan.hook_directories.iter().cloned()));
        index.hook_directories.sort();
        index.hook_directories.dedup();
        index
    }

    /// The reference to `path`, or to a tree that holds it. Of several, this gives one that lets the least pass.
    fn find(&self, path: &RealPath) -> Option<&Reference> {
        let bytes = path.bytes();
        let references_to = |path: &[u8]| self.by_path.get(path).into_iter().flatten();
        // git never runs a sample hook, so no tree covers one.
        let slashes = (1..bytes.len()).filter(|&index| bytes[index] == b'/' && !bytes.ends_with(b".sample"));
        let trees = slashes.flat_map(|slash| references_to(&bytes[..slash])).filter(|reference| reference.is_tree);
        references_to(bytes).chain(trees).min_by_key(|reference| reference.inspection != Inspection::Content)
    }

    fn references(&self) -> impl Iterator<Item = &Reference> {
        self.by_path.values().flatten()
    }
}

struct State {
    /// The scan of each known repository, by its top: that of its work tree, or its git directory if it is bare.
    scans: BTreeMap<RealPath, Scan>,
    index: Arc<Index>,
    /// The directories that have been checked for being a top since the last refresh. This saves several calls of
    /// `lstat` for each directory above each changed file.
    checked_directories: FxHashSet<Vec<u8>>,
    /// Until then, the scans are taken to be current.
    fresh_until: Instant,
    next_quick_search: Instant,
    next_thorough_search: Instant,
}

impl State {
    /// The earliest time for the next search of this sort.
    fn next_search(&mut self, search: Search) -> &mut Instant {
        match search {
            Search::Quick => &mut self.next_quick_search,
            Search::Thorough => &mut self.next_thorough_search,
        }
    }
}

/// Knows the repositories that the session has come across, and the files that their settings refer to.
pub struct GitFileFinder {
    workspace: RealPath,
    home: RealPath,
    /// The settings of repositories are read under this lock. No other lock is taken under it.
    state: Mutex<State>,
}

/// Whether `directory` is the top of a work tree, or a bare repository.
fn is_top(directory: &RealPath) -> bool {
    directory.child(".git").lstat().is_ok() || (!is_named(directory, ".git") && layout::is_git_dir(directory))
}

/// The device that `path` lies on. Finding it waits for no filesystem's server.
fn device_of(path: &RealPath) -> Option<u64> {
    let flags = AtFlags::STATX_DONT_SYNC | AtFlags::NO_AUTOMOUNT | AtFlags::SYMLINK_NOFOLLOW;
    let found = statx(CWD, &*disk::bypassing_mount(path), flags, StatxFlags::TYPE).ok()?;
    Some(makedev(found.stx_dev_major, found.stx_dev_minor))
}

impl GitFileFinder {
    pub fn new(workspace: RealPath, home: RealPath) -> Self {
        let now = Instant::now();
        let state = State {
            scans: BTreeMap::new(),
            index: Arc::default(),
            checked_directories: FxHashSet::default(),
            fresh_until: now,
            next_quick_search: now,
            next_thorough_search: now,
        };
        Self { workspace, home, state: Mutex::new(state) }
    }

    /// Has the next lookup check the scans against the disk.
    pub fn note_change(&self) {
        self.state.lock().fresh_until = Instant::now();
    }

    /// Scans each repository again whose settings have changed.
    fn refresh(&self, state: &mut State) {
        let start = Instant::now();
        let mut has_changed = false;
        state.checked_directories.clear();
        for (top, scan) in &mut state.scans {
            if !scan.is_current() {
                *scan = Scan::of(top, &self.home);
                has_changed = true;
            }
        }
        if has_changed || !state.scans.contains_key(&self.workspace) {
            state.scans.retain(|top, _| *top == self.workspace || is_top(top));
            // The user's own settings count even where the workspace is no repository yet.
            self.add(state, [self.workspace.clone()]);
        }
        state.fresh_until =
            Instant::now() + (start.elapsed() * FRESH_TIME_FACTOR).clamp(MIN_FRESH_TIME, MAX_FRESH_TIME);
    }

    /// Scans those of `tops` that are new, and builds the index again.
    fn add(&self, state: &mut State, tops: impl IntoIterator<Item = RealPath>) {
        for top in tops {
            state.scans.entry(top).or_insert_with_key(|top| Scan::of(top, &self.home));
        }
        state.index = Arc::new(state.index.updated(state.scans.values()));
    }

    /// The index, once it includes each repository that holds `directory`.
    fn index_for(&self, directory: &Path) -> Arc<Index> {
        let mut state = self.state.lock();
        if Instant::now() >= state.fresh_until {
            self.refresh(&mut state);
        }
        let unchecked: Vec<RealPath> = directory
            .ancestors()
            .take_while(|above| !state.checked_directories.contains(above.as_os_str().as_encoded_bytes()))
            .map(|above| RealPath::new_unchecked(above.into()))
            .collect();
        if unchecked.is_empty() {
            return state.index.clone();
        }
        let unscanned: Vec<&RealPath> = unchecked.iter().filter(|above| !state.scans.contains_key(*above)).collect();
        drop(state);

        let tops: Vec<RealPath> =
            unscanned.into_iter().filter(|above| is_top(above) && self.may_scan(above)).cloned().collect();

        let mut state = self.state.lock();
        if !tops.is_empty() {
            self.add(&mut state, tops);
        }
        state.checked_directories.extend(unchecked.iter().map(|above| above.bytes().into()));
        state.index.clone()
    }

    /// Whether the repository at `top` may be scanned. One on another filesystem with a server may not, since each
    /// refresh would wait for that server.
    fn may_scan(&self, top: &RealPath) -> bool {
        device_of(top) == device_of(&self.workspace) || !device_of(top).is_some_and(has_server)
    }

    /// Adds the workspace's repositories, since any of them may refer to files outside its own tree. This does nothing
    /// during the pause after the last such search.
    fn search_if_due(&self, search: Search) {
        let start = Instant::now();
        let due = *self.state.lock().next_search(search);
        if start < due {
            return;
        }
        let tops = self.tops_in_workspace(search.max_names());
        let mut state = self.state.lock();
        self.add(&mut state, tops);
        *state.next_search(search) = Instant::now() + search.pause_after(start.elapsed());
    }

    /// The repositories among the workspace's first `max_names` names, from the top down and on its own filesystem.
    fn tops_in_workspace(&self, max_names: usize) -> Vec<RealPath> {
        let device = device_of(&self.workspace);
        let mut tops = Vec::new();
        let mut waiting = VecDeque::from([self.workspace.clone()]);
        let mut names_left = max_names;
        while names_left > 0
            && let Some(directory) = waiting.pop_front()
        {
            let mut may_be_top = false;
            for entry in
                std::fs::read_dir(disk::bypassing_mount(&directory)).into_iter().flatten().flatten().take(names_left)
            {
                names_left -= 1;
                let name = entry.file_name();
                if name == ".git" || layout::is_git_dir_marker(&name) {
                    may_be_top = true;
                }
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) && name != ".git" && name != "node_modules" {
                    let subdirectory = directory.child(name);
                    if device_of(&subdirectory) == device {
                        waiting.push_back(subdirectory);
                    }
                }
            }
            if may_be_top && is_top(&directory) {
                tops.push(directory);
            }
        }
        tops
    }

    /// Why git would run `path` or take settings from it. Gives `None` if git would do neither.
    pub fn find(&self, path: &RealPath) -> Option<GuardReason> {
        let directory = path.parent()?;
        let is_git_dir = |path: &Path| layout::is_git_dir(&RealPath::new_unchecked(path.into()));
        if path.starts_with(&self.workspace) {
            self.search_if_due(Search::Quick);
        }
        let mut index = self.index_for(directory);
        if layout::is_hook(path) {
            if is_named(directory, "hooks") && directory.parent().is_some_and(is_git_dir) {
                return Some(GuardReason { inspection: Inspection::Content, cause: HOOK_CAUSE });
            }
            if index.hook_directories.iter().any(|names| directory.ends_with(names)) {
                return Some(GuardReason { inspection: Inspection::Content, cause: HOOKS_PATH_CAUSE });
            }
            if index.find(path).is_none() && !path.iter().any(|name| name == "node_modules") {
                self.search_if_due(Search::Thorough);
                index = self.index_for(directory);
            }
        }
        match index.find(path) {
            Some(Reference { inspection, cause, .. }) => Some(GuardReason { inspection: inspection.clone(), cause }),
            None if is_named(path, "config") && is_git_dir(directory) => {
                Some(GuardReason { inspection: Inspection::GitConfig, cause: CONFIG_CAUSE })
            }
            None => None,
        }
    }

    /// Examples of the guarded names beneath `path`.
    pub fn beneath(&self, path: &RealPath) -> Vec<RealPath> {
        let Some(directory) = path.with_ancestors().nth(1) else { return Vec::new() };
        let index = self.index_for(&directory);
        let held = index.references().filter(|reference| reference.path.starts_with(path));
        let example = |reference: &Reference| {
            if reference.is_tree { reference.path.child(layout::HOOKS[0]) } else { reference.path.clone() }
        };
        let mut names: Vec<RealPath> = held.map(example).filter(|name| name != path).collect();
        if is_named(path, "hooks") && layout::is_git_dir(&directory) {
            names.push(path.child(layout::HOOKS[0]));
        }
        for hooks in &index.hook_directories {
            // `path` may end with the first few names of a relative `core.hooksPath`.
            for start in hooks.ancestors().filter(|start| !start.as_os_str().is_empty() && path.ends_with(start)) {
                if let Ok(rest) = hooks.strip_prefix(start) {
                    names.push(path.child(rest.join(layout::HOOKS[0])));
                }
            }
        }
        names
    }

    /// A file outside `directory` that a repository in it refers to by a relative path. After a move, that path
    /// would lead elsewhere.
    pub fn left_behind_by(&self, directory: &RealPath) -> Option<RealPath> {
        let index = self.index_for(directory);
        let starts_there =
            |reference: &&Reference| reference.base.as_ref().is_some_and(|base| base.starts_with(directory));
        let left = index.references().filter(starts_there).find(|reference| !reference.path.starts_with(directory))?;
        Some(left.path.clone())
    }
}
