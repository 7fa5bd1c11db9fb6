//! All patterns of a policy as one automaton, which takes a path a component at a time.
//!
//! The cost of a step depends on the name, not on the number of patterns, and two directories with
//! the same live states match the same things beneath them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::glob::Glob;
use super::{Component, case};

pub type StateId = u32;

/// The state at the root for the patterns that match names as they are spelled.
const EXACT_ROOT: StateId = 0;
/// The state at the root for the patterns that match names with their case folded.
const FOLDED_ROOT: StateId = 1;

/// The transitions of one state on components with wildcards. They are indexed by a literal prefix or suffix, so that a
/// name is tried against few of them, even with a thousand rules.
#[derive(Default)]
struct Globs {
    targets: FxHashMap<Glob, StateId>,
    indexes: Vec<AffixIndex>,
}

/// The end of a name at which a glob has literal text.
#[derive(Clone, Copy, PartialEq)]
enum Affix {
    Prefix,
    Suffix,
}

/// The globs that have `length` literal bytes at one end, by those bytes.
struct AffixIndex {
    affix: Affix,
    length: usize,
    globs: FxHashMap<Vec<u8>, Vec<(Glob, StateId)>>,
}

impl AffixIndex {
    /// The globs whose literal end fits `name`, each with the state that it leads to.
    fn candidates(&self, name: &[u8]) -> Option<&Vec<(Glob, StateId)>> {
        let suffix_start = name.len().checked_sub(self.length)?;
        self.globs.get(match self.affix {
            Affix::Prefix => &name[..self.length],
            Affix::Suffix => &name[suffix_start..],
        })
    }
}

impl Globs {
    /// The state that `glob` leads to. If there is none yet, it becomes `new`.
    fn get_or_insert(&mut self, glob: &Glob, new: StateId) -> StateId {
        if let Some(&target) = self.targets.get(glob) {
            return target;
        }
        let prefix = glob.prefix();
        let suffix = glob.suffix();
        let (affix, key) = if prefix.len() > suffix.len() { (Affix::Prefix, prefix) } else { (Affix::Suffix, suffix) };
        let at = match self.indexes.iter().position(|index| index.affix == affix && index.length == key.len()) {
            Some(at) => at,
            None => {
                self.indexes.push(AffixIndex { affix, length: key.len(), globs: FxHashMap::default() });
                self.indexes.len() - 1
            }
        };
        self.indexes[at].globs.entry(key).or_default().push((glob.clone(), new));
        self.targets.insert(glob.clone(), new);
        new
    }

    /// The states that the globs which match `name` lead to.
    fn matching(&self, name: &[u8]) -> impl Iterator<Item = StateId> {
        let candidates = self.indexes.iter().filter_map(|index| index.candidates(name)).flatten();
        candidates.filter(|(glob, _)| glob.matches(name)).map(|(_, target)| *target)
    }
}

struct State<T> {
    /// The transitions on literal names.
    names: FxHashMap<Box<[u8]>, StateId>,
    globs: Globs,
    /// The state for a `**` that comes next.
    any_depth: Option<StateId>,
    /// Whether this is the state of a `**`, which any name leads back to.
    repeats: bool,
    /// Whether the state takes names with their case folded.
    folds: bool,
    /// The values of the patterns that end here.
    values: Vec<T>,
}

impl<T> State<T> {
    fn new(repeats: bool, folds: bool) -> Self {
        Self {
            names: FxHashMap::default(),
            globs: Globs::default(),
            any_depth: None,
            repeats,
            folds,
            values: Vec::new(),
        }
    }
}

/// Maps patterns to values of type `T`. A caller keeps the "live" states: those that the path so far leads to.
pub struct Matcher<T>(Vec<State<T>>);

impl<T> Matcher<T> {
    pub fn new() -> Self {
        Self(vec![State::new(false, false), State::new(false, true)])
    }

    /// The number of states.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    fn state(&self, id: StateId) -> &State<T> {
        &self.0[id as usize]
    }

    /// Adds the pattern that is the absolute path `anchor` followed by `rest`. If it is `folded`, it is matched against
    /// names with their case folded.
    pub fn insert(&mut self, anchor: &Path, rest: &[Component], folded: bool, value: T) {
        let mut at = if folded { FOLDED_ROOT } else { EXACT_ROOT };
        for name in anchor.iter().skip(1) {
            at = self.after_name(at, name);
        }
        for component in rest {
            let new = self.0.len() as StateId;
            at = match component {
                Component::Name(name) => self.after_name(at, name),
                Component::AnyDepth => *self.0[at as usize].any_depth.get_or_insert(new),
                Component::Glob(glob) => self.0[at as usize].globs.get_or_insert(glob, new),
            };
            // A new transition on a wildcard leads to a state that does not exist yet.
            if at as usize == self.0.len() {
                self.0.push(State::new(*component == Component::AnyDepth, folded));
            }
        }
        self.0[at as usize].values.push(value);
    }

    /// The state that `name` leads to from `at`, which is added if it is new.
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
        [EXACT_ROOT, FOLDED_ROOT].into_iter().flat_map(|root| self.with_any_depth(root)).collect()
    }

    /// A state and that of the `**` after it, which is live at once because `**` may match nothing.
    fn with_any_depth(&self, id: StateId) -> impl Iterator<Item = StateId> {
        [id].into_iter().chain(self.state(id).any_depth)
    }

    /// The states that one name leads to from `live`. The name is given both as it is and with its case folded.
    fn successors<'a>(&self, live: &[StateId], exact: &'a [u8], folded: &'a [u8]) -> impl Iterator<Item = StateId> {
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
            self.successors(live, name, &folded).flat_map(|id| self.with_any_depth(id)).collect();
        let staying = live.iter().copied().filter(|&id| self.state(id).repeats);
        if next.is_empty() && staying.clone().count() == live.len() {
            return None;
        }
        next.extend(staying);
        next.sort_unstable();
        next.dedup();
        Some(next)
    }

    /// The values of the patterns that end in one of these states.
    pub fn matches(&self, live: &[StateId]) -> impl Iterator<Item = &T> {
        live.iter().flat_map(|&id| &self.state(id).values)
    }

    /// Those of `live` from which a longer path could still match.
    pub fn unfinished(&self, live: &[StateId]) -> impl Iterator<Item = StateId> {
        live.iter().copied().filter(|&id| {
            let state = self.state(id);
            state.repeats || !state.names.is_empty() || !state.globs.targets.is_empty()
        })
    }

    /// For each pattern that is partly matched in these states, a relative path that would complete it, and its value.
    ///
    /// Patterns that wait in a `**` are left out, since they are partly matched everywhere.
    pub fn completions(&self, live: &[StateId]) -> Vec<(PathBuf, &T)> {
        let begun = live.iter().filter(|&&id| !self.state(id).repeats);
        let mut pending: Vec<(PathBuf, StateId)> = begun.map(|&id| (PathBuf::new(), id)).collect();
        let mut found = Vec::new();
        while let Some((path, id)) = pending.pop() {
            let state = self.state(id);
            if !path.as_os_str().is_empty() {
                found.extend(state.values.iter().map(|value| (path.clone(), value)));
            }
            let joined = |name: &[u8]| path.join(OsStr::from_bytes(name));
            pending.extend(state.names.iter().map(|(name, &next)| (joined(name), next)));
            pending.extend(state.globs.targets.iter().map(|(glob, &next)| (joined(&glob.example()), next)));
            pending.extend(state.any_depth.map(|next| (path.clone(), next)));
        }
        found
    }
}
