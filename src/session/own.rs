//! Own files: the files that the session was allowed to create, about which it is not asked again.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::io;
use std::ops::Bound;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use super::grants::Ownership;
use crate::access::RealPath;
use crate::host::OnDisk;
use crate::policy::RuleId;

/// The most own files that are remembered. For further ones, the guard asks again.
const MAX_OWN_FILES: usize = 100_000;

/// Tells a file from one that the host later puts in its place.
#[derive(PartialEq)]
struct FileIdentity {
    device: u64,
    inode: u64,
    created: Option<SystemTime>,
}

impl FileIdentity {
    fn of(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino(), created: metadata.created().ok() }
    }
}

/// The attributes that change with each write, whatever times the writer sets.
#[derive(PartialEq)]
struct WriteStamp {
    size: u64,
    ctime: i64,
    ctime_nsec: i64,
}

impl WriteStamp {
    /// A directory has no stamp, since it stays the session's own when the host adds to it.
    fn of(metadata: &Metadata) -> Option<Self> {
        if metadata.is_dir() {
            return None;
        }
        Some(Self { size: metadata.size(), ctime: metadata.ctime(), ctime_nsec: metadata.ctime_nsec() })
    }
}

struct State {
    /// The file as the session has left it.
    stamp: Option<WriteStamp>,
    /// How many changes the session is making to the file just now.
    changes_under_way: u32,
    /// Whether someone else has written the file, which ends the ownership for good.
    is_lost: bool,
}

/// A file or directory that the session has created.
pub struct OwnFile {
    identity: FileIdentity,
    /// The subagents that the file's creator belonged to.
    memberships: Vec<usize>,
    /// For a directory, the rules that asked about creating it. A file has none.
    rules: Arc<[RuleId]>,
    /// This lock is held during each `stat` of the file, so that none falls between a change and its new stamp. No
    /// other lock of the session is taken under it.
    state: Mutex<State>,
}

impl OwnFile {
    /// Whether the file that `stat` finds is this one, and nobody else has written it. A foreign write is remembered.
    fn verify(&self, state: &mut State, stat: impl Fn() -> io::Result<Metadata>) -> bool {
        let Ok(metadata) = stat() else { return false };
        if FileIdentity::of(&metadata) != self.identity {
            return false;
        }
        if state.changes_under_way == 0 && WriteStamp::of(&metadata) != state.stamp {
            state.is_lost = true;
        }
        !state.is_lost
    }

    /// Whether this file is at `path`, and is still the session's own.
    fn is_at(&self, path: &RealPath) -> bool {
        self.verify(&mut self.state.lock(), || path.lstat())
    }

    /// Runs `change`, a change that the session makes to the file, and then takes a new stamp with `stat`. Any change
    /// that does not go through this method ends the ownership.
    pub fn change<T>(&self, stat: impl Fn() -> io::Result<Metadata>, change: impl FnOnce() -> T) -> T {
        let mut state = self.state.lock();
        let is_own = self.verify(&mut state, &stat);
        if is_own {
            state.changes_under_way += 1;
        }
        drop(state);
        let result = change();
        if is_own {
            let mut state = self.state.lock();
            state.changes_under_way -= 1;
            if let Ok(metadata) = stat()
                && FileIdentity::of(&metadata) == self.identity
            {
                state.stamp = WriteStamp::of(&metadata);
            }
        }
        result
    }
}

/// The session's own files, by path. No other lock is taken under this one.
#[derive(Default)]
pub struct OwnFiles(Mutex<BTreeMap<RealPath, Arc<OwnFile>>>);

impl OwnFiles {
    /// Notes that a process in `memberships` has just created `path`, although `rules` ask about that.
    pub fn claim(&self, path: RealPath, memberships: Vec<usize>, rules: Arc<[RuleId]>) {
        let Ok(metadata) = path.lstat() else { return };
        let state = Mutex::new(State { stamp: WriteStamp::of(&metadata), changes_under_way: 0, is_lost: false });
        let mut files = self.0.lock();
        if files.len() < MAX_OWN_FILES {
            files.insert(path, Arc::new(OwnFile { identity: FileIdentity::of(&metadata), memberships, rules, state }));
        }
    }

    /// What was claimed at `path`, whether or not that is still there.
    pub fn get(&self, path: &RealPath) -> Option<Arc<OwnFile>> {
        self.0.lock().get(path).cloned()
    }

    /// Whether `path` is an own file for a caller in `memberships`. A subagent owns a file only if the file's creator
    /// was under that subagent's rules too.
    pub fn ownership(&self, path: &RealPath, memberships: &[usize]) -> Ownership {
        let own = |path: &RealPath| {
            let file = self.get(path)?;
            (memberships.iter().all(|number| file.memberships.contains(number)) && file.is_at(path)).then_some(file)
        };
        if own(path).is_some() {
            return Ownership::Own;
        }
        match path.with_ancestors().nth(1).as_ref().and_then(own) {
            Some(directory) if path.lstat().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) => {
                Ownership::NewInOwnDirectory(directory.rules.clone())
            }
            _ => Ownership::Foreign,
        }
    }

    /// Ends the right to make things in the session's own directories at or beneath `scope`.
    pub fn revoke(&self, scope: &RealPath) {
        let opens_directory = |file: &OwnFile| !file.rules.is_empty();
        self.0.lock().retain(|path, file| !(path.starts_with(scope) && opens_directory(file)));
    }

    /// Follows a rename of `from` and of all beneath it. If `to` is `None`, those files are forgotten. That is for a
    /// removal, and for a rename onto a file that was not the session's, since saving over a file must not make it the
    /// session's own.
    pub fn follow_rename(&self, from: &RealPath, to: Option<&RealPath>) {
        let mut files = self.0.lock();
        let onwards = files.range((Bound::Included(from), Bound::Unbounded)).map(|(path, _)| path);
        let paths: Vec<RealPath> = onwards.take_while(|path| path.starts_with(from)).cloned().collect();
        let moved: Vec<_> = paths.iter().filter_map(|path| files.remove_entry(path)).collect();
        for (path, file) in moved {
            if let (Some(to), Ok(rest)) = (to, path.strip_prefix(from)) {
                let new_path = if path == *from { to.clone() } else { to.child(rest) };
                files.insert(new_path, file);
            }
        }
    }
}
