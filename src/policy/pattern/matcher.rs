//! All patterns of a policy as one automaton, which takes a path a component at a time.
//!
//! The cost of a step depends on the name, not on the number of patterns, and two directories with
//! the same live states match the same things beneath them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::glob::Glob;
use super::{Part, case};

pub type StateId = u32;

/// Wildcards, filed under a literal end of theirs so that a name is tried against few.
#[derive(Default)]
struct Globs {
    targets: FxHashMap<Glob, StateId>,
    /// For each end (`true` is the front) and length, the wildcards with that literal text.
    shelves: Vec<(bool, usize, Shelf)>,
}

type Shelf = FxHashMap<Vec<u8>, Vec<(Glob, StateId)>>;

impl Globs {
    fn add(&mut self, glob: &Glob, target: StateId) {
        let (prefix, suffix) = (glob.prefix(), glob.suffix());
        let (front, key) = if prefix.len() > suffix.len() { (true, prefix) } else { (false, suffix) };
        let found = self.shelves.iter().position(|shelf| (shelf.0, shelf.1) == (front, key.len()));
        let index = found.unwrap_or_else(|| {
            self.shelves.push((front, key.len(), Shelf::default()));
            self.shelves.len() - 1
        });
        self.shelves[index].2.entry(key).or_default().push((glob.clone(), target));
        self.targets.insert(glob.clone(), target);
    }

    fn matching(&self, name: &[u8]) -> impl Iterator<Item = StateId> {
        let candidates = self.shelves.iter().filter_map(|(front, length, shelf)| {
            let spare = name.len().checked_sub(*length)?;
            shelf.get(if *front { &name[..*length] } else { &name[spare..] })
        });
        candidates.flatten().filter(|(glob, _)| glob.matches(name)).map(|(_, target)| *target)
    }
}

struct State<T> {
    names: FxHashMap<Box<[u8]>, StateId>,
    globs: Globs,
    /// The state for a `**` that comes next.
    deep: Option<StateId>,
    /// This is the state of a `**`, which any name leads back to.
    repeats: bool,
    /// It takes names with their case folded.
    folds: bool,
    marks: Vec<T>,
}

impl<T> State<T> {
    fn new(repeats: bool, folds: bool) -> Self {
        Self { names: FxHashMap::default(), globs: Globs::default(), deep: None, repeats, folds, marks: Vec::new() }
    }
}

/// Maps patterns to marks of type `T`. The first two states are the roots, for exact and for folded names.
pub struct Matcher<T>(Vec<State<T>>);

impl<T> Matcher<T> {
    pub fn new() -> Self {
        Self(vec![State::new(false, false), State::new(false, true)])
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    fn state(&self, id: StateId) -> &State<T> {
        &self.0[id as usize]
    }

    /// Adds the pattern that is the absolute path `anchor` followed by `rest`.
    pub fn insert(&mut self, anchor: &Path, rest: &[Part], folded: bool, mark: T) {
        let mut at = anchor.iter().skip(1).fold(folded.into(), |at, name| self.after_name(at, name));
        for part in rest {
            let new = self.0.len() as StateId;
            let state = &mut self.0[at as usize];
            at = match part {
                Part::Name(name) => self.after_name(at, name),
                Part::Deep => *state.deep.get_or_insert(new),
                Part::Glob(glob) => state.globs.targets.get(glob).copied().unwrap_or_else(|| {
                    state.globs.add(glob, new);
                    new
                }),
            };
            if at as usize == self.0.len() {
                self.0.push(State::new(*part == Part::Deep, folded));
            }
        }
        self.0[at as usize].marks.push(mark);
    }

    fn after_name(&mut self, at: StateId, name: &OsStr) -> StateId {
        if let Some(&next) = self.state(at).names.get(name.as_bytes()) {
            return next;
        }
        let new = self.0.len() as StateId;
        self.0[at as usize].names.insert(name.as_bytes().into(), new);
        self.0.push(State::new(false, self.state(at).folds));
        new
    }

    /// The states that are live at the root.
    pub fn start(&self) -> Vec<StateId> {
        [0, 1].into_iter().flat_map(|root| [root].into_iter().chain(self.state(root).deep)).collect()
    }

    fn entered<'a>(&self, live: &[StateId], exact: &'a [u8], folded: &'a [u8]) -> impl Iterator<Item = StateId> {
        live.iter().flat_map(move |&id| {
            let state = self.state(id);
            let name = if state.folds { folded } else { exact };
            state.names.get(name).copied().into_iter().chain(state.globs.matching(name))
        })
    }

    /// The states that are live after `name`, or `None` if they are the same as before.
    pub fn step(&self, live: &[StateId], name: &[u8]) -> Option<Vec<StateId>> {
        let folded = if live.iter().any(|&id| self.state(id).folds) { case::fold(name) } else { Vec::new() };
        let mut next: Vec<StateId> =
            self.entered(live, name, &folded).flat_map(|id| [id].into_iter().chain(self.state(id).deep)).collect();
        let staying = live.iter().copied().filter(|&id| self.state(id).repeats);
        if next.is_empty() && staying.clone().count() == live.len() {
            return None;
        }
        next.extend(staying);
        next.sort_unstable();
        next.dedup();
        Some(next)
    }

    /// The marks of the patterns that end in one of these states.
    pub fn marks(&self, live: &[StateId]) -> impl Iterator<Item = &T> {
        live.iter().flat_map(|&id| &self.state(id).marks)
    }

    /// Those of `live` from which a longer path could still match.
    pub fn unfinished(&self, live: &[StateId]) -> impl Iterator<Item = StateId> {
        live.iter().copied().filter(|&id| {
            let state = self.state(id);
            state.repeats || !state.names.is_empty() || !state.globs.targets.is_empty()
        })
    }

    /// For each pattern that is under way in these states, a relative path that would complete it.
    ///
    /// Patterns that wait in a `**` are left out, since they are under way everywhere.
    pub fn completions(&self, live: &[StateId]) -> Vec<(PathBuf, &T)> {
        let begun = live.iter().filter(|&&id| !self.state(id).repeats);
        let mut open: Vec<(PathBuf, StateId)> = begun.map(|&id| (PathBuf::new(), id)).collect();
        let mut found = Vec::new();
        while let Some((path, id)) = open.pop() {
            let state = self.state(id);
            if !path.as_os_str().is_empty() {
                found.extend(state.marks.iter().map(|mark| (path.clone(), mark)));
            }
            let with = |name: &[u8]| path.join(OsStr::from_bytes(name));
            open.extend(state.names.iter().map(|(name, &next)| (with(name), next)));
            open.extend(state.globs.targets.iter().map(|(glob, &next)| (with(&glob.example()), next)));
            open.extend(state.deep.map(|next| (path.clone(), next)));
        }
        found
    }
}
