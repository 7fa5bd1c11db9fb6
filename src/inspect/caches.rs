//! The entries of package caches: which ones the session has made, and what it has removed of the others.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Bound;

use super::content::{Content, ContentForm, Digest, digest};
use crate::access::RealPath;

/// Past this many removed files, putting one back asks.
const MAX_REMOVED_FILES: usize = 1_000_000;
/// Past this many removed entries, no missing entry counts as new.
const MAX_VACATED: usize = 200_000;

/// Enough of a file's content to recognise it. A whole cache is too large to be kept in memory.
#[derive(Clone, Copy)]
pub struct Fingerprint {
    pub length: usize,
    digest: Digest,
    form: ContentForm,
}

impl Fingerprint {
    pub fn of(content: &Content) -> Self {
        Self { length: content.bytes.len(), digest: digest(&content.bytes), form: content.form }
    }

    /// Whether `content` has the same bytes, in a form that can do no more.
    pub fn matches(&self, content: &Content) -> bool {
        content.bytes.len() == self.length
            && content.form.is_covered_by(self.form)
            && digest(&content.bytes) == self.digest
    }

    pub fn form(&self) -> ContentForm {
        self.form
    }
}

/// What the session has done to package caches.
#[derive(Default)]
pub struct PackageCaches {
    /// The entries that the session has made.
    made: HashSet<RealPath>,
    /// The entries that the session has removed, and the directories that it has moved away, which may hold entries.
    vacated: BTreeSet<RealPath>,
    /// The files that the session has removed from old entries, by the digests of their paths, which bounds each key's
    /// size.
    removed_files: HashMap<Digest, Fingerprint>,
}

impl PackageCaches {
    pub fn note_made(&mut self, entry: RealPath) {
        self.made.insert(entry);
    }

    pub fn has_made(&self, entry: &RealPath) -> bool {
        self.made.contains(entry)
    }

    /// Notes that `path` has been removed or moved away. An entry that the session itself has made is just forgotten.
    pub fn note_vacated(&mut self, path: &RealPath) {
        let was_made = self.made.remove(path);
        if !was_made && self.vacated.len() < MAX_VACATED {
            self.vacated.insert(path.clone());
        }
    }

    /// Whether an entry from before the session may have been at or beneath `path`.
    pub fn was_occupied(&self, path: &RealPath) -> bool {
        let mut onwards = self.vacated.range((Bound::Included(path), Bound::Unbounded));
        self.vacated.len() == MAX_VACATED
            || onwards.next().is_some_and(|next| next.starts_with(path))
            || path.with_ancestors().any(|above| self.vacated.contains(&above))
    }

    pub fn note_removed(&mut self, path: &RealPath, fingerprint: Fingerprint) {
        if self.removed_files.len() < MAX_REMOVED_FILES {
            self.removed_files.entry(digest(path.bytes())).or_insert(fingerprint);
        }
    }

    /// The file that was at `path` before the session first removed one there.
    pub fn removed(&self, path: &RealPath) -> Option<Fingerprint> {
        self.removed_files.get(&digest(path.bytes())).copied()
    }
}
