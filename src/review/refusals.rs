//! The refused paths of a log, kept as hashes, since there may be millions.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

/// A deeper directory is taken to hold a refusal if its ancestor at this depth does.
const MOST_DEPTH: usize = 16;

#[derive(Default)]
pub struct Refusals {
    hasher: RandomState,
    paths: HashSet<u64>,
    /// The directories above them.
    directories: HashSet<u64>,
}

fn top_of(path: &Path) -> PathBuf {
    path.iter().take(MOST_DEPTH).collect()
}

impl Refusals {
    pub fn add(&mut self, path: &Path) {
        self.paths.insert(self.hasher.hash_one(path));
        for directory in top_of(path.parent().unwrap_or(path)).ancestors() {
            if !self.directories.insert(self.hasher.hash_one(directory)) {
                return;
            }
        }
    }

    pub fn has(&self, path: &Path) -> bool {
        self.paths.contains(&self.hasher.hash_one(path))
    }

    pub fn has_at_or_beneath(&self, directory: &Path) -> bool {
        self.has(directory) || self.directories.contains(&self.hasher.hash_one(top_of(directory).as_path()))
    }
}
