//! The entries of package caches: which are the session's own, and what it has removed of the others.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Bound;

use super::content::{Content, Digest, Form, digest};
use crate::access::Boundary;

/// Past this many removed files, putting one back asks.
const MOST_REMOVED_FILES: usize = 1_000_000;
/// Past this many removed entries, no missing entry counts as new.
const MOST_VACATED: usize = 200_000;

/// Enough of a file's content to know it again. A whole cache is too large to be kept.
#[derive(Clone, Copy)]
pub struct Fingerprint {
    pub length: usize,
    digest: Digest,
    form: Form,
}

impl Fingerprint {
    pub fn of(content: &Content) -> Self {
        Self { length: content.bytes.len(), digest: digest(&content.bytes), form: content.form }
    }

    pub fn fits(&self, content: &Content) -> bool {
        content.bytes.len() == self.length && content.form.is_within(self.form) && digest(&content.bytes) == self.digest
    }

    pub fn form(&self) -> Form {
        self.form
    }
}

#[derive(Default)]
pub struct Caches {
    made: HashSet<Boundary>,
    /// The entries that the session has removed, and the directories that it has moved away, which may hold entries.
    vacated: BTreeSet<Boundary>,
    /// By the digest of their paths.
    removed_files: HashMap<Digest, Fingerprint>,
}

impl Caches {
    pub fn note_made(&mut self, entry: Boundary) {
        self.made.insert(entry);
    }

    pub fn has_made(&self, entry: &Boundary) -> bool {
        self.made.contains(entry)
    }

    pub fn note_vacated(&mut self, path: &Boundary) {
        if !self.made.remove(path) && self.vacated.len() < MOST_VACATED {
            self.vacated.insert(path.clone());
        }
    }

    /// Whether an entry from before the session may have been at or beneath `path`.
    pub fn was_occupied(&self, path: &Boundary) -> bool {
        let mut onwards = self.vacated.range((Bound::Included(path), Bound::Unbounded));
        self.vacated.len() == MOST_VACATED
            || onwards.next().is_some_and(|next| next.starts_with(path))
            || path.and_above().any(|above| self.vacated.contains(&above))
    }

    pub fn note_removed(&mut self, path: &Boundary, fingerprint: Fingerprint) {
        if self.removed_files.len() < MOST_REMOVED_FILES {
            self.removed_files.entry(digest(path.bytes())).or_insert(fingerprint);
        }
    }

    pub fn removed(&self, path: &Boundary) -> Option<Fingerprint> {
        self.removed_files.get(&digest(path.bytes())).copied()
    }
}
