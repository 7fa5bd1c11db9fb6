//! Writes to an inspected file. They go to a private copy, the draft, and reach the host only once the
//! content as a whole has been authorized.

use std::fs::File;
use std::sync::Arc;

use parking_lot::Mutex;

use super::effects::Save;
use super::plan::Authorized;
use crate::access::Actor;
use crate::backing::Handle;
use crate::inspect::Content;

/// A write of a multiple of this many bytes is a full buffer, so more is probably to come.
const BLOCK: usize = 512;

/// One change to a file's content.
#[derive(Clone, Copy)]
pub enum Edit<'a> {
    /// With no offset, it appends.
    Write(Option<u64>, &'a [u8]),
    Resize(u64),
}

impl Edit<'_> {
    /// The length of a file of `length` bytes after this edit.
    pub fn end(self, length: usize) -> u64 {
        match self {
            Self::Write(offset, data) => {
                offset.unwrap_or(length as u64).saturating_add(data.len() as u64).max(length as u64)
            }
            Self::Resize(size) => size,
        }
    }

    pub fn is_full_buffer(self) -> bool {
        matches!(self, Self::Write(_, data) if data.len().is_multiple_of(BLOCK))
    }

    /// The caller has checked that [`Self::end`] is small.
    pub fn apply(self, bytes: &mut Vec<u8>) {
        let length = bytes.len();
        bytes.resize(self.end(length) as usize, 0);
        if let Self::Write(offset, data) = self {
            bytes[offset.map_or(length, |offset| offset as usize)..][..data.len()].copy_from_slice(data);
        }
    }
}

pub enum State {
    /// The host's file is all there is.
    Saved,
    /// This content has not been judged, because more seemed to be coming.
    Held(Vec<u8>),
    /// This content may be saved, and is at the next `close` or `fsync`.
    Cleared(Authorized<Save>),
    /// The file has outgrown inspection, and the user has allowed writing it directly.
    Direct,
}

pub struct Draft {
    pub state: State,
    /// Who has opened the file. There is none if it came to be inspected only afterwards. Its closes may then
    /// go unreported, so each write is judged and saved at once.
    pub opener: Option<Actor>,
    /// The open has made the file.
    pub is_of_new_file: bool,
    /// The last edit is waiting for an answer, or was refused. What came before it is then not saved either.
    pub is_blocked: bool,
    /// Its last descriptor is closed, so nothing more is coming.
    pub is_closed: bool,
}

impl Draft {
    pub fn of(handle: &Handle) -> Option<&Mutex<Self>> {
        handle.draft.get()?.downcast_ref()
    }

    /// Whether the handle's writes have to go through its draft.
    pub fn is_active(handle: &Handle) -> bool {
        Self::of(handle).is_some_and(|draft| !matches!(draft.lock().state, State::Direct))
    }

    pub fn begin(handle: &Handle, opener: Actor, is_emptied: bool, is_of_new_file: bool) {
        let state = if is_emptied || is_of_new_file { State::Held(Vec::new()) } else { State::Saved };
        let draft = Self { state, opener: Some(opener), is_of_new_file, is_blocked: false, is_closed: false };
        handle.draft.get_or_init(|| Box::new(Mutex::new(draft)));
    }

    /// Has each further write through a handle that is open already inspected.
    pub fn impose(handle: &Handle) {
        let draft =
            Self { state: State::Saved, opener: None, is_of_new_file: false, is_blocked: false, is_closed: false };
        handle.draft.get_or_init(|| Box::new(Mutex::new(draft)));
        if let Some(mut draft) = Self::of(handle).map(Mutex::lock)
            && matches!(draft.state, State::Direct)
        {
            draft.state = State::Saved;
        }
    }

    /// What the handle has written and the host has not got.
    pub fn unsaved(&self) -> Option<&[u8]> {
        match &self.state {
            State::Held(bytes) => Some(bytes),
            State::Cleared(save) => Some(&save.effect().bytes),
            State::Saved | State::Direct => None,
        }
    }

    pub fn unsaved_size(handle: &Handle) -> Option<u64> {
        Some(Self::of(handle)?.lock().unsaved()?.len() as u64)
    }

    /// The content as the handle sees it. There is none if the host's file is too large, or cannot be read.
    pub fn content(&self, handle: &Handle) -> Option<Arc<[u8]>> {
        match self.unsaved() {
            Some(bytes) => Some(bytes.into()),
            None => Self::saved_content(handle),
        }
    }

    pub fn saved_content(handle: &Handle) -> Option<Arc<[u8]>> {
        Some(Content::of(File::open(crate::sys::fd_path(handle.file().ok()?)).ok()?).ok()?.bytes)
    }
}
