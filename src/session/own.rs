//! The files that the session was allowed to create, about which it is not asked again.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::io;
use std::ops::Bound;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use super::grants::Ownership;
use crate::access::Boundary;
use crate::host::OnDisk;
use crate::policy::RuleId;

/// Past this many, the guard asks again.
const MOST_FILES: usize = 100_000;

/// Tells a file from one that the host later puts in its place.
type Identity = (u64, u64, Option<SystemTime>);
/// Changes with each write, whatever times the writer sets. A directory has none, since the host may add to it.
type Stamp = Option<(u64, i64, i64)>;

fn identity(found: &Metadata) -> Identity {
    (found.dev(), found.ino(), found.created().ok())
}

fn stamp(found: &Metadata) -> Stamp {
    (!found.is_dir()).then(|| (found.size(), found.ctime(), found.ctime_nsec()))
}

struct State {
    /// The file as the session has left it.
    stamp: Stamp,
    /// How many changes the session is making to it just now.
    changes: u32,
    is_lost: bool,
}

pub struct OwnFile {
    identity: Identity,
    /// The subagents that its maker belonged to.
    memberships: Vec<usize>,
    /// The rules that asked about making it.
    rules: Arc<[RuleId]>,
    /// Held while the file is looked at, so that no look falls between a change and its stamp.
    state: Mutex<State>,
}

impl OwnFile {
    fn verify(&self, state: &mut State, look: impl Fn() -> io::Result<Metadata>) -> bool {
        let Some(found) = look().ok().filter(|found| identity(found) == self.identity) else { return false };
        state.is_lost |= state.changes == 0 && stamp(&found) != state.stamp;
        !state.is_lost
    }

    fn is_at(&self, path: &Boundary) -> bool {
        self.verify(&mut self.state.lock(), || path.lstat())
    }

    /// Makes a change of the session's own. Any change that does not come this way ends the ownership.
    pub fn change<T>(&self, look: impl Fn() -> io::Result<Metadata>, change: impl FnOnce() -> T) -> T {
        let mut state = self.state.lock();
        let is_own = self.verify(&mut state, &look);
        state.changes += u32::from(is_own);
        drop(state);
        let result = change();
        if is_own {
            let mut state = self.state.lock();
            state.changes -= 1;
            if let Some(found) = look().ok().filter(|found| identity(found) == self.identity) {
                state.stamp = stamp(&found);
            }
        }
        result
    }
}

#[derive(Default)]
pub struct OwnFiles(Mutex<BTreeMap<Boundary, Arc<OwnFile>>>);

impl OwnFiles {
    /// Notes that a process in `memberships` has just created `path`, although `rules` ask about that.
    pub fn claim(&self, path: Boundary, memberships: Vec<usize>, rules: Arc<[RuleId]>) {
        let Ok(found) = path.lstat() else { return };
        let state = Mutex::new(State { stamp: stamp(&found), changes: 0, is_lost: false });
        let mut files = self.0.lock();
        if files.len() < MOST_FILES {
            files.insert(path, Arc::new(OwnFile { identity: identity(&found), memberships, rules, state }));
        }
    }

    /// What was claimed at `path`, whether or not that is still there.
    pub fn get(&self, path: &Boundary) -> Option<Arc<OwnFile>> {
        self.0.lock().get(path).cloned()
    }

    /// A file is not the own of a subagent whose rules its maker was not under.
    pub fn ownership(&self, path: &Boundary, memberships: &[usize]) -> Ownership {
        let own = |path: &Boundary| {
            let file = self.get(path)?;
            (memberships.iter().all(|number| file.memberships.contains(number)) && file.is_at(path)).then_some(file)
        };
        if own(path).is_some() {
            return Ownership::Own;
        }
        match path.and_above().nth(1).as_ref().and_then(own) {
            Some(directory) if path.lstat().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) => {
                Ownership::Unmade(directory.rules.clone())
            }
            _ => Ownership::Foreign,
        }
    }

    /// Ends the right to make things in the session's own directories at or beneath `scope`.
    pub fn revoke(&self, scope: &Boundary) {
        let opens_directory = |file: &OwnFile| !file.rules.is_empty();
        self.0.lock().retain(|path, file| !(path.starts_with(scope) && opens_directory(file)));
    }

    /// Follows a removal, or a rename. `to` is `None` where the file replaced one that was not the
    /// session's, so that saving over a file does not make it the session's own.
    pub fn follow(&self, from: &Boundary, to: Option<&Boundary>) {
        let mut files = self.0.lock();
        let onwards = files.range((Bound::Included(from), Bound::Unbounded)).map(|(path, _)| path);
        let paths: Vec<Boundary> = onwards.take_while(|path| path.starts_with(from)).cloned().collect();
        let moved: Vec<_> = paths.iter().filter_map(|path| files.remove_entry(path)).collect();
        for (path, file) in moved {
            if let (Some(to), Ok(rest)) = (to, path.strip_prefix(from)) {
                files.insert(if path == *from { to.clone() } else { to.child(rest) }, file);
            }
        }
    }
}
