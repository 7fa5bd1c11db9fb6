//! Plans, authorizes and performs what is done to a [`Draft`].

use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;

use super::draft::{Draft, Edit, State};
use super::effects::Save;
use super::inspection_locks::{InspectionLocks, LockMode};
use super::performer::Performer;
use super::plan::Authorized;
use super::planner::Planner;
use super::stop::Stop;
use crate::access::Kind;
use crate::backing::ops::io;
use crate::backing::{Backing, Handle, Node, Target};
use crate::inspect::{MAX_INSPECTED_BYTES, WriteProgress};
use crate::policy::{Reach, Rule};
use crate::session::Judge;

/// What has become of an edit.
pub enum EditResult {
    Applied,
    /// The file is too large for a draft, so the edit was not made. The caller may now change the host's file itself.
    TooLarge,
}

/// Whether a save should expect the handle to be written again.
#[derive(Clone, Copy, PartialEq)]
pub enum MoreWrites {
    /// A `close` need not be the last, since a shell closes a duplicate before it writes. So a draft that is empty, or
    /// only the start of known content, is not saved yet.
    Possible,
    /// The draft is judged as it stands.
    NotExpected,
}

/// Edits and saves drafts. To do so it takes the exclusive inspection lock, and then the draft's lock.
pub struct Editor<'a> {
    pub judge: &'a Judge<'a>,
    pub planner: Planner<'a>,
    pub performer: Performer<'a>,
    pub backing: &'a Backing,
    pub inspection_locks: &'a InspectionLocks,
}

impl Editor<'_> {
    fn with_draft<T>(
        &self,
        handle: &Handle,
        work: impl FnOnce(&Target, &mut Draft) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        let draft = Draft::of(handle).ok_or(Errno::BADF)?;
        self.inspection_locks.with_lock(&*self.backing.nodes.get(handle.node)?, LockMode::Exclusive, || {
            work(&self.backing.target(handle.node)?, &mut draft.lock())
        })
    }

    fn authorize(&self, target: &Target, handle: &Handle, bytes: Arc<[u8]>) -> Result<Authorized<Save>, Stop> {
        self.planner.save(target, handle, Save { bytes, path: target.path.clone() }).authorize(self.judge)
    }

    /// Makes an edit in the handle's draft, after saving the drafts that other handles have of the file.
    pub fn edit(&self, handle: &Handle, edit: Edit) -> Result<EditResult, Stop> {
        self.save_other_drafts(&*self.backing.nodes.get(handle.node)?, Some(handle), |_| true)?;
        self.with_draft(handle, |target, draft| {
            // The draft stays blocked if the edit stops at a question or a refusal.
            draft.is_blocked = true;
            let length = self.edit_draft(target, handle, draft, edit)?;
            draft.is_blocked = false;
            // The kernel takes the end of the write for the size, whatever the host has.
            io::note_draft_change(self.backing, &target.node, length.unwrap_or(0));
            Ok(if length.is_some() { EditResult::Applied } else { EditResult::TooLarge })
        })
    }

    /// Gives the new length, or `None` if the file is too large and the draft has given way to direct writes.
    fn edit_draft(&self, target: &Target, handle: &Handle, draft: &mut Draft, edit: Edit) -> Result<Option<u64>, Stop> {
        let fits = |length: usize| edit.length_after(length) <= MAX_INSPECTED_BYTES as u64;
        // Editing in place avoids copying the whole draft for each buffer of a long write.
        if let State::Unjudged(bytes) = &mut draft.state
            && edit.is_full_buffer()
            && fits(bytes.len())
        {
            edit.apply(bytes);
            return Ok(Some(bytes.len() as u64));
        }
        let Some(before) = draft.content(handle).filter(|before| fits(before.len())) else {
            let so_far = draft.unsaved().map(|bytes| Save { bytes: bytes.into(), path: target.path.clone() });
            let authorized = self.planner.write_directly(target, so_far).authorize(self.judge)?;
            self.performer.save_before_direct_writes(handle, authorized)?;
            draft.state = State::Direct;
            return Ok(None);
        };
        let mut bytes = before.to_vec();
        edit.apply(&mut bytes);
        let length = bytes.len() as u64;
        let may_judge_later = draft.opener.is_some();
        if may_judge_later
            && (edit.is_full_buffer() || self.judge.progress(&target.path, &bytes) != WriteProgress::Whole)
        {
            draft.state = State::Unjudged(bytes);
            return Ok(Some(length));
        }
        let save = self.authorize(target, handle, bytes.into())?;
        match draft.state {
            State::Saved | State::Direct => self.performer.save(handle, save)?,
            // The file is being written anew, and stays whole if a later part is refused.
            State::Unjudged(_) | State::Authorized(_) => draft.state = State::Authorized(save),
        }
        Ok(Some(length))
    }

    /// Refuses mapped pages that differ from the draft, since they come with no caller who could wait for an answer.
    pub fn check_mapped_pages(&self, handle: &Handle, offset: u64, data: &[u8]) -> Result<(), Stop> {
        self.with_draft(handle, |target, draft| {
            let content = draft.content(handle);
            if content.is_some_and(|bytes| bytes.get(offset as usize..).is_some_and(|rest| rest.starts_with(data))) {
                return Ok(());
            }
            io::note_draft_change(self.backing, &target.node, 0);
            let reason = "An inspected file cannot be changed through a mapping.";
            let rule = Rule::protecting(target.path.clone(), Reach::Itself, Kind::Write.into(), reason);
            Err(self.judge.forbid(&target.path, &Arc::new(rule)).into())
        })
    }

    /// Saves what the handle has written, unless its draft is blocked.
    pub fn save(&self, handle: &Handle, more_writes: MoreWrites) -> Result<(), Stop> {
        self.with_draft(handle, |target, draft| {
            // An authorization holds only for the path at which it was given.
            if let State::Authorized(save) = &draft.state
                && save.effect().path != target.path
            {
                draft.state = State::Unjudged(save.effect().bytes.to_vec());
            }
            if draft.is_blocked {
                return Ok(());
            }
            if let State::Unjudged(bytes) = &draft.state {
                let looks_unfinished =
                    || bytes.is_empty() || self.judge.progress(&target.path, bytes) == WriteProgress::StartOfKnown;
                if more_writes == MoreWrites::Possible && looks_unfinished() {
                    return Ok(());
                }
                draft.state = State::Authorized(self.authorize(target, handle, bytes[..].into())?);
            }
            match std::mem::replace(&mut draft.state, State::Saved) {
                State::Authorized(save) => {
                    self.performer.save(handle, save)?;
                    draft.has_created_file = false;
                }
                nothing_to_save => draft.state = nothing_to_save,
            }
            Ok(())
        })
    }

    /// Saves what other handles have written to a file, so that nobody builds on content that is out of date.
    /// A draft that has not been judged yet is saved only if it `is_due`.
    pub fn save_other_drafts(
        &self,
        node: &Node,
        own: Option<&Handle>,
        is_due: impl Fn(&Draft) -> bool,
    ) -> Result<(), Stop> {
        for other in node.handles_with_drafts().iter().filter(|other| own.is_none_or(|own| own.id != other.id)) {
            let is_ready = |draft: &Draft| matches!(draft.state, State::Authorized(_)) || is_due(draft);
            if Draft::of(other).is_some_and(|draft| is_ready(&draft.lock())) {
                self.save(other, MoreWrites::NotExpected)?;
            }
        }
        Ok(())
    }

    /// Drops the unjudged drafts that other handles have of a file that `own` has just truncated.
    pub fn drop_other_drafts(node: &Node, own: &Handle) {
        for other in node.handles_with_drafts().iter().filter(|other| other.id != own.id) {
            if let Some(mut draft) = Draft::of(other).map(Mutex::lock)
                && matches!(draft.state, State::Unjudged(_))
            {
                draft.state = State::Saved;
            }
        }
    }

    /// Notes that saving was refused, so that the last `close` does not ask about it again.
    pub fn block(handle: &Handle) {
        if let Some(draft) = Draft::of(handle) {
            draft.lock().is_blocked = true;
        }
    }

    /// After the last `close`, drops what was refused, with the empty file that the open has made for it.
    pub fn discard(&self, handle: &Handle) -> Result<(), Stop> {
        self.with_draft(handle, |target, draft| {
            draft.state = State::Saved;
            let has_created_file = std::mem::take(&mut draft.has_created_file);
            if has_created_file && draft.is_blocked {
                io::remove_if_unused(self.backing, target, handle)?;
            }
            Ok(())
        })
    }
}
