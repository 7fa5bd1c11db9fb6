//! The content that inspected files had when the session first touched them, and the content that was approved.

use std::collections::{HashMap, HashSet};

use super::content::Content;
use crate::access::Boundary;

/// Past this, nothing more is remembered, and the guard asks again.
const MOST_BYTES: usize = 128 << 20;
/// What is counted for each entry besides its content.
const OVERHEAD: usize = 512;

#[derive(Clone, Default)]
pub struct Known {
    pub original: Option<Content>,
    pub approved: Vec<Content>,
}

#[derive(Default)]
pub struct Memory {
    files: HashMap<Boundary, Known>,
    /// Those of the files whose last change has not been approved.
    pub contested: HashSet<Boundary>,
    bytes: usize,
}

impl Memory {
    pub fn get(&self, path: &Boundary) -> Option<Known> {
        self.files.get(path).cloned()
    }

    fn has_room_for(&mut self, content: Option<&Content>) -> bool {
        let total = self.bytes + OVERHEAD + content.map_or(0, |content| content.bytes.len());
        self.bytes = if total <= MOST_BYTES { total } else { self.bytes };
        total <= MOST_BYTES
    }

    /// Notes what is at `path`, unless the session has touched that before.
    pub fn note_original(&mut self, path: &Boundary, original: Option<Content>) {
        if !self.files.contains_key(path) && self.has_room_for(original.as_ref()) {
            self.files.insert(path.clone(), Known { original, approved: Vec::new() });
        }
    }

    pub fn note_approved(&mut self, path: &Boundary, content: &Content) {
        let is_new = self.files.get(path).is_none_or(|known| !known.approved.contains(content));
        if is_new && self.has_room_for(Some(content)) {
            self.files.entry(path.clone()).or_default().approved.push(content.clone());
        }
    }
}
