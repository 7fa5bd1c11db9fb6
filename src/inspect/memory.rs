//! The content that inspected files had when the session first touched them, and the content that was approved.

use std::collections::{HashMap, HashSet};

use super::content::Content;
use crate::access::RealPath;

/// Past this many bytes nothing more is remembered, and the guard asks again.
const MAX_BYTES: usize = 128 << 20;
/// What is counted for each entry besides its content.
const OVERHEAD: usize = 512;

/// The versions of one file that may be written again with no question.
#[derive(Clone, Default)]
pub struct KnownVersions {
    /// What the file held when the session first touched it. This is `None` if it was missing or could not be read.
    pub original: Option<Content>,
    pub approved: Vec<Content>,
}

/// The known versions of each inspected file that the session has touched.
#[derive(Default)]
pub struct ContentMemory {
    files: HashMap<RealPath, KnownVersions>,
    /// Those of `files` whose last change has not been approved.
    pub contested: HashSet<RealPath>,
    /// How much memory `files` takes.
    bytes: usize,
}

impl ContentMemory {
    pub fn get(&self, path: &RealPath) -> Option<KnownVersions> {
        self.files.get(path).cloned()
    }

    /// Counts one more entry with this content, if there is room for it. Gives whether there was.
    fn try_reserve(&mut self, content: Option<&Content>) -> bool {
        let total = self.bytes + OVERHEAD + content.map_or(0, |content| content.bytes.len());
        if total > MAX_BYTES {
            return false;
        }
        self.bytes = total;
        true
    }

    /// Notes what is at `path`, unless the session has touched that before.
    pub fn note_original(&mut self, path: &RealPath, original: Option<Content>) {
        if self.files.contains_key(path) {
            return;
        }
        if self.try_reserve(original.as_ref()) {
            self.files.insert(path.clone(), KnownVersions { original, approved: Vec::new() });
        }
    }

    pub fn note_approved(&mut self, path: &RealPath, content: &Content) {
        if self.files.get(path).is_some_and(|known| known.approved.contains(content)) {
            return;
        }
        if self.try_reserve(Some(content)) {
            self.files.entry(path.clone()).or_default().approved.push(content.clone());
        }
    }
}
