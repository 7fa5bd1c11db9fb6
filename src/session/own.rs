//! The files that the session was allowed to create, about which it is not asked again.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::access::Boundary;
use crate::host::OnDisk;

/// Past this many, the guard asks again.
const MOST_FILES: usize = 100_000;

/// Tells a file from one that the host later puts in its place.
type Identity = (u64, u64, Option<SystemTime>);

fn identity(path: &Boundary) -> Option<Identity> {
    path.lstat().ok().map(|found| (found.dev(), found.ino(), found.created().ok()))
}

#[derive(Default)]
pub struct OwnFiles(Mutex<BTreeMap<Boundary, Identity>>);

impl OwnFiles {
    /// Notes that the session has just created `path`.
    pub fn claim(&self, path: Boundary) {
        let identity = identity(&path);
        let mut files = self.0.lock();
        if let Some(identity) = identity.filter(|_| files.len() < MOST_FILES) {
            files.insert(path, identity);
        }
    }

    pub fn has(&self, path: &Boundary) -> bool {
        let claimed = self.0.lock().get(path).copied();
        claimed.is_some() && claimed == identity(path)
    }

    /// Follows a removal, or a rename. `to` is `None` where the file replaced one that was not the
    /// session's, so that saving over a file does not make it the session's own.
    pub fn follow(&self, from: &Boundary, to: Option<&Boundary>) {
        let mut files = self.0.lock();
        let onwards = files.range((Bound::Included(from), Bound::Unbounded)).map(|(path, _)| path);
        let paths: Vec<Boundary> = onwards.take_while(|path| path.starts_with(from)).cloned().collect();
        let moved: Vec<_> = paths.iter().filter_map(|path| files.remove_entry(path)).collect();
        for (path, identity) in moved {
            if let (Some(to), Ok(rest)) = (to, path.strip_prefix(from)) {
                files.insert(if path == *from { to.clone() } else { to.child(rest) }, identity);
            }
        }
    }
}
