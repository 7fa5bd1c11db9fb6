//! The refused paths of a log, kept as hashes, since there may be millions.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

/// How many components of a directory are recorded, which bounds the memory that one path takes.
/// A deeper directory is taken to hold a refusal if its ancestor at this depth does.
const MAX_DEPTH: usize = 16;

/// A set of paths that can also say whether a directory holds one of them.
#[derive(Default)]
pub struct RefusedPaths {
    hasher: RandomState,
    paths: HashSet<u64>,
    /// The hashes of all directories above the paths.
    directories: HashSet<u64>,
}

fn cut_to_depth(path: &Path) -> PathBuf {
    path.iter().take(MAX_DEPTH).collect()
}

impl RefusedPaths {
    pub fn add(&mut self, path: &Path) {
        self.paths.insert(self.hasher.hash_one(path));
        for directory in cut_to_depth(path.parent().unwrap_or(path)).ancestors() {
            let is_new = self.directories.insert(self.hasher.hash_one(directory));
            if !is_new {
                // The directories above a known one are known too.
                return;
            }
        }
    }

    pub fn has(&self, path: &Path) -> bool {
        self.paths.contains(&self.hasher.hash_one(path))
    }

    pub fn has_at_or_beneath(&self, directory: &Path) -> bool {
        self.has(directory) || self.directories.contains(&self.hasher.hash_one(cut_to_depth(directory).as_path()))
    }
}
