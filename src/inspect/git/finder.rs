//! Finds out whether git will run a file, by the repositories around it. Nothing is looked at before the first change.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};

use super::layout::{self, is_named};
use super::scan::{CONFIG, HOOK, Reference, Scan};
use crate::access::Boundary;
use crate::host::{OnDisk, disk};
use crate::policy::Inspection;
use crate::sys::filesystem::has_server;

/// For how long what was read of the repositories counts as current, at least and at most. In between, it is
/// fifty times as long as the last check took. A change that comes sooner could as well have come before the user's.
const FRESH: (Duration, Duration) = (Duration::from_millis(2), Duration::from_secs(1));
/// The most names that a search for repositories looks at: at any change, and at one to a file with a hook's name.
const MOST_SEARCHED: [usize; 2] = [10_000, 1_000_000];
/// The least time between two searches of the shorter sort.
const SEARCH_PAUSE: Duration = Duration::from_secs(10);

/// Why a file is guarded.
pub struct Finding {
    pub inspection: Inspection,
    pub cause: &'static str,
}

/// The references of all known repositories.
#[derive(Default)]
struct Index {
    by_path: FxHashMap<Vec<u8>, Vec<Reference>>,
    hook_directories: Vec<PathBuf>,
}

impl Index {
    /// What a setting has referred to stays for the whole session, since the setting can be put back with no question.
    fn updated<'a>(&'a self, scans: impl Iterator<Item = &'a Scan> + Clone) -> Self {
        let mut index = Self { hook_directories: self.hook_directories.clone(), ..Self::default() };
        let earlier = self.references().filter(|reference| ![CONFIG, HOOK].contains(&reference.cause));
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

    /// If several refer to the file, one that lets the least pass.
    fn find(&self, path: &Boundary) -> Option<&Reference> {
        let bytes = path.bytes();
        let at = |end: usize| self.by_path.get(&bytes[..end]).into_iter().flatten();
        let ends = (1..bytes.len()).filter(|&end| bytes[end] == b'/' && !bytes.ends_with(b".sample"));
        let trees = ends.flat_map(at).filter(|reference| reference.is_tree);
        at(bytes.len()).chain(trees).min_by_key(|reference| reference.inspection != Inspection::Content)
    }

    fn references(&self) -> impl Iterator<Item = &Reference> {
        self.by_path.values().flatten()
    }
}

struct State {
    /// By the top of each work tree or bare repository.
    scans: BTreeMap<Boundary, Scan>,
    index: Arc<Index>,
    /// The directories that are known not to be the top of any other.
    looked_at: FxHashSet<Vec<u8>>,
    fresh_until: Instant,
    /// For each sort of search.
    next_search: [Instant; 2],
}

pub struct Finder {
    workspace: Boundary,
    home: Boundary,
    /// The settings of repositories are read under this lock. No other lock is taken under it.
    state: Mutex<State>,
}

fn is_top(directory: &Boundary) -> bool {
    directory.child(".git").lstat().is_ok() || (!is_named(directory, ".git") && layout::is_git_dir(directory))
}

/// This waits for no filesystem's server.
fn device_of(path: &Boundary) -> Option<u64> {
    let flags = AtFlags::STATX_DONT_SYNC | AtFlags::NO_AUTOMOUNT | AtFlags::SYMLINK_NOFOLLOW;
    let found = statx(CWD, &*disk::reach(path), flags, StatxFlags::TYPE).ok()?;
    Some(makedev(found.stx_dev_major, found.stx_dev_minor))
}

impl Finder {
    pub fn new(workspace: Boundary, home: Boundary) -> Self {
        let (scans, index, looked_at) = Default::default();
        let state = State { scans, index, looked_at, fresh_until: Instant::now(), next_search: [Instant::now(); 2] };
        Self { workspace, home, state: Mutex::new(state) }
    }

    /// Has the next question look at the disk again.
    pub fn note_change(&self) {
        self.state.lock().fresh_until = Instant::now();
    }

    fn refresh(&self, state: &mut State) {
        let (start, mut has_changed) = (Instant::now(), false);
        state.looked_at.clear();
        for (top, scan) in &mut state.scans {
            if !scan.is_current() {
                (*scan, has_changed) = (Scan::of(top, &self.home), true);
            }
        }
        if has_changed || !state.scans.contains_key(&self.workspace) {
            state.scans.retain(|top, _| *top == self.workspace || is_top(top));
            // The user's own settings count even where the workspace is no repository yet.
            self.add(state, [self.workspace.clone()]);
        }
        state.fresh_until = Instant::now() + (start.elapsed() * 50).clamp(FRESH.0, FRESH.1);
    }

    fn add(&self, state: &mut State, tops: impl IntoIterator<Item = Boundary>) {
        for top in tops {
            state.scans.entry(top).or_insert_with_key(|top| Scan::of(top, &self.home));
        }
        state.index = Arc::new(state.index.updated(state.scans.values()));
    }

    /// The index, with each repository in it that holds `directory`.
    fn index_for(&self, directory: &Path) -> Arc<Index> {
        let mut state = self.state.lock();
        if Instant::now() >= state.fresh_until {
            self.refresh(&mut state);
        }
        let is_new = |above: &&Path| !state.looked_at.contains(above.as_os_str().as_encoded_bytes());
        let new: Vec<Boundary> =
            directory.ancestors().take_while(is_new).map(|above| Boundary::from_entries(above.into())).collect();
        if new.is_empty() {
            return state.index.clone();
        }
        let unknown: Vec<&Boundary> = new.iter().filter(|above| !state.scans.contains_key(*above)).collect();
        drop(state);
        // A repository on another filesystem with a server is left out, since each refresh would wait for that.
        let is_at_hand =
            |top: &&Boundary| device_of(top) == device_of(&self.workspace) || !device_of(top).is_some_and(has_server);
        let tops: Vec<Boundary> =
            unknown.into_iter().filter(|above| is_top(above)).filter(is_at_hand).cloned().collect();
        let mut state = self.state.lock();
        if !tops.is_empty() {
            self.add(&mut state, tops);
        }
        state.looked_at.extend(new.iter().map(|above| above.bytes().into()));
        state.index.clone()
    }

    /// Looks through the workspace, from the top down, for repositories that may refer to files outside their own trees.
    fn search(&self, is_thorough: bool) {
        let (start, sort) = (Instant::now(), usize::from(is_thorough));
        if start < self.state.lock().next_search[sort] {
            return;
        }
        let (device, mut tops) = (device_of(&self.workspace), Vec::new());
        let (mut open, mut left) = (VecDeque::from([self.workspace.clone()]), MOST_SEARCHED[sort]);
        while let Some(directory) = open.pop_front().filter(|_| left > 0) {
            let mut may_be_top = false;
            for entry in std::fs::read_dir(disk::reach(&directory)).into_iter().flatten().flatten().take(left) {
                let name = entry.file_name();
                (left, may_be_top) = (left - 1, may_be_top || name == ".git" || layout::is_marker(&name));
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) && name != ".git" && name != "node_modules" {
                    open.extend(Some(directory.child(name)).filter(|inner| device_of(inner) == device));
                }
            }
            tops.extend(Some(directory).filter(|directory| may_be_top && is_top(directory)));
        }
        let mut state = self.state.lock();
        self.add(&mut state, tops);
        state.next_search[sort] = Instant::now() + if is_thorough { start.elapsed() * 10 } else { SEARCH_PAUSE };
    }

    pub fn find(&self, path: &Boundary) -> Option<Finding> {
        let directory = path.parent()?;
        let is_git_dir =
            |path: Option<&Path>| path.is_some_and(|path| layout::is_git_dir(&Boundary::from_entries(path.into())));
        let is_hook = layout::is_hook(path);
        if path.starts_with(&self.workspace) {
            self.search(false);
        }
        let mut index = self.index_for(directory);
        if is_hook && is_named(directory, "hooks") && is_git_dir(directory.parent()) {
            return Some(Finding { inspection: Inspection::Content, cause: HOOK });
        } else if is_hook && index.hook_directories.iter().any(|names| directory.ends_with(names)) {
            return Some(Finding { inspection: Inspection::Content, cause: "a hook under core.hooksPath" });
        } else if is_hook && index.find(path).is_none() && !path.iter().any(|name| name == "node_modules") {
            self.search(true);
            index = self.index_for(directory);
        }
        match index.find(path) {
            Some(Reference { inspection, cause, .. }) => Some(Finding { inspection: inspection.clone(), cause }),
            None if is_named(path, "config") && is_git_dir(Some(directory)) => {
                Some(Finding { inspection: Inspection::GitConfig, cause: CONFIG })
            }
            None => None,
        }
    }

    /// Examples of the guarded names beneath `path`.
    pub fn beneath(&self, path: &Boundary) -> Vec<Boundary> {
        let Some(directory) = path.and_above().nth(1) else { return Vec::new() };
        let index = self.index_for(&directory);
        let held = index.references().filter(|reference| reference.path.starts_with(path));
        let example = |reference: &Reference| {
            if reference.is_tree { reference.path.child(layout::HOOKS[0]) } else { reference.path.clone() }
        };
        let mut names: Vec<Boundary> = held.map(example).filter(|name| name != path).collect();
        if is_named(path, "hooks") && layout::is_git_dir(&directory) {
            names.push(path.child(layout::HOOKS[0]));
        }
        for hooks in &index.hook_directories {
            let starts = hooks.ancestors().filter(|start| !start.as_os_str().is_empty() && path.ends_with(start));
            names.extend(
                starts.filter_map(|start| Some(path.child(hooks.strip_prefix(start).ok()?.join(layout::HOOKS[0])))),
            );
        }
        names
    }

    /// A file outside `directory` that a repository in it refers to by a relative path. After a move, that path
    /// would lead elsewhere.
    pub fn left_behind_by(&self, directory: &Boundary) -> Option<Boundary> {
        let index = self.index_for(directory);
        let starts_there =
            |reference: &&Reference| reference.base.as_ref().is_some_and(|base| base.starts_with(directory));
        let left = index.references().filter(starts_there).find(|reference| !reference.path.starts_with(directory))?;
        Some(left.path.clone())
    }
}
