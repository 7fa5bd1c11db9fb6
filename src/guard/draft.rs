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
const BUFFER_UNIT: usize = 512;

/// One change to a file's content.
#[derive(Clone, Copy)]
pub enum Edit<'a> {
    /// With no offset, the write appends.
    Write {
        offset: Option<u64>,
        data: &'a [u8],
    },
    Resize(u64),
}

impl Edit<'_> {
    /// The length of a file of `length` bytes after this edit.
    pub fn length_after(self, length: usize) -> u64 {
        match self {
            Self::Write { offset, data } => {
                offset.unwrap_or(length as u64).saturating_add(data.len() as u64).max(length as u64)
            }
            Self::Resize(size) => size,
        }
    }

    pub fn is_full_buffer(self) -> bool {
        matches!(self, Self::Write { data, .. } if data.len().is_multiple_of(BUFFER_UNIT))
    }

    /// Edits `bytes`. The caller must have checked that [`Self::length_after`] is small.
    pub fn apply(self, bytes: &mut Vec<u8>) {
        let length = bytes.len();
        bytes.resize(self.length_after(length) as usize, 0);
        if let Self::Write { offset, data } = self {
            let start = offset.map_or(length, |offset| offset as usize);
            bytes[start..][..data.len()].copy_from_slice(data);
        }
    }
}

/// What the open that begins a draft does to its file.
#[derive(Clone, Copy, PartialEq)]
pub enum DraftStart {
    Existing,
    Truncated,
    Created,
}

/// How far a draft's content has come on its way to the host's file.
pub enum State {
    /// The draft holds nothing that the host's file lacks.
    Saved,
    /// This content has not been judged, because more seemed to be coming.
    Unjudged(Vec<u8>),
    /// This content may be saved, and will be at the next `close` or `fsync`.
    Authorized(Authorized<Save>),
    /// The file has outgrown inspection, and the user has allowed writing it directly.
    Direct,
}

/// The private copy of one handle, which keeps it in a mutex. That mutex is taken after the inspection lock, and before
/// any lock of `backing`.
pub struct Draft {
    pub state: State,
    /// Who has opened the file, or `None` if the file came to be inspected only after the open. Its closes may then go
    /// unreported, so each write is judged and saved at once.
    pub opener: Option<Actor>,
    /// The open has created the file, and `Editor::save` has not saved to it yet.
    pub has_created_file: bool,
    /// The last edit is waiting for an answer, or was refused. What came before it is then not saved either.
    pub is_blocked: bool,
    /// The handle's last descriptor is closed, so nothing more is coming.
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

    /// Gives a handle that has just been opened its draft.
    pub fn begin(handle: &Handle, opener: Actor, start: DraftStart) {
        let state = match start {
            DraftStart::Existing => State::Saved,
            DraftStart::Truncated | DraftStart::Created => State::Unjudged(Vec::new()),
        };
        let has_created_file = start == DraftStart::Created;
        let draft = Self { state, opener: Some(opener), has_created_file, is_blocked: false, is_closed: false };
        handle.draft.get_or_init(|| Box::new(Mutex::new(draft)));
    }

    /// Sends all further writes of an open handle through a draft, because its file has come to be inspected.
    pub fn begin_after_open(handle: &Handle) {
        let draft =
            Self { state: State::Saved, opener: None, has_created_file: false, is_blocked: false, is_closed: false };
        handle.draft.get_or_init(|| Box::new(Mutex::new(draft)));
        if let Some(mut draft) = Self::of(handle).map(Mutex::lock)
            && matches!(draft.state, State::Direct)
        {
            draft.state = State::Saved;
        }
    }

    /// The whole content of the draft, if the host's file does not have it yet.
    pub fn unsaved(&self) -> Option<&[u8]> {
        match &self.state {
            State::Unjudged(bytes) => Some(bytes),
            State::Authorized(save) => Some(&save.effect().bytes),
            State::Saved | State::Direct => None,
        }
    }

    pub fn unsaved_size(handle: &Handle) -> Option<u64> {
        Some(Self::of(handle)?.lock().unsaved()?.len() as u64)
    }

    /// The content as the handle sees it. Gives `None` if that is the host's file, and it is too large or cannot be
    /// read.
    pub fn content(&self, handle: &Handle) -> Option<Arc<[u8]>> {
        match self.unsaved() {
            Some(bytes) => Some(bytes.into()),
            None => Self::saved_content(handle),
        }
    }

    /// The content of the host's file, unless that is too large or cannot be read.
    pub fn saved_content(handle: &Handle) -> Option<Arc<[u8]>> {
        // The handle itself may be open for writing only.
        let file = File::open(crate::sys::fd_path(handle.file().ok()?)).ok()?;
        Some(Content::of(file).ok()?.bytes)
    }
}
