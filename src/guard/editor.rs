//! Plans, authorizes and performs what is done to a [`Draft`].

use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;

use super::additions::Additions;
use super::draft::{Draft, Edit, State};
use super::effects::Save;
use super::performer::Performer;
use super::plan::Authorized;
use super::planner::Planner;
use super::stop::Stop;
use crate::access::Kind;
use crate::backing::ops::io;
use crate::backing::{Backing, Handle, Node, Target};
use crate::inspect::{MOST_BYTES, Progress};
use crate::policy::{Reach, Rule};
use crate::session::Judge;

/// Each method takes the lock of `additions` for itself alone, and then that of the draft.
pub struct Editor<'a> {
    pub judge: &'a Judge<'a>,
    pub planner: Planner<'a>,
    pub performer: Performer<'a>,
    pub backing: &'a Backing,
    pub additions: &'a Additions,
}

impl Editor<'_> {
    fn with_draft<T>(
        &self,
        handle: &Handle,
        work: impl FnOnce(&Target, &mut Draft) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        let draft = Draft::of(handle).ok_or(Errno::BADF)?;
        self.additions.holding(&*self.backing.nodes.get(handle.node)?, true, || {
            work(&self.backing.target(handle.node)?, &mut draft.lock())
        })
    }

    fn authorize(&self, target: &Target, handle: &Handle, bytes: Arc<[u8]>) -> Result<Authorized<Save>, Stop> {
        self.planner.save(target, handle, Save { bytes, path: target.path.clone() }).authorize(self.judge)
    }

    /// Makes an edit. False if the file is too large for a draft, and the caller may change the host's file itself.
    pub fn edit(&self, handle: &Handle, edit: Edit) -> Result<bool, Stop> {
        self.save_others(&*self.backing.nodes.get(handle.node)?, Some(handle), |_| true)?;
        self.with_draft(handle, |target, draft| {
            draft.is_blocked = true;
            let length = self.edit_draft(target, handle, draft, edit)?;
            draft.is_blocked = false;
            // The kernel takes the end of the write for the size, whatever the host has.
            io::note_private_change(self.backing, &target.node, length.unwrap_or(0));
            Ok(length.is_some())
        })
    }

    /// Gives the new length.
    fn edit_draft(&self, target: &Target, handle: &Handle, draft: &mut Draft, edit: Edit) -> Result<Option<u64>, Stop> {
        let fits = |length: usize| edit.end(length) <= MOST_BYTES as u64;
        if let State::Held(bytes) = &mut draft.state
            && edit.is_full_buffer()
            && fits(bytes.len())
        {
            edit.apply(bytes);
            return Ok(Some(bytes.len() as u64));
        }
        let Some(before) = draft.content(handle).filter(|before| fits(before.len())) else {
            let so_far = draft.unsaved().map(|bytes| Save { bytes: bytes.into(), path: target.path.clone() });
            self.performer.save_and_go_direct(handle, self.planner.outgrow(target, so_far).authorize(self.judge)?)?;
            draft.state = State::Direct;
            return Ok(None);
        };
        let mut bytes = before.to_vec();
        edit.apply(&mut bytes);
        let (length, may_hold) = (bytes.len() as u64, draft.opener.is_some());
        if may_hold && (edit.is_full_buffer() || self.judge.progress(&target.path, &bytes) != Progress::Whole) {
            draft.state = State::Held(bytes);
            return Ok(Some(length));
        }
        let save = self.authorize(target, handle, bytes.into())?;
        match draft.state {
            State::Saved | State::Direct => self.performer.save(handle, save)?,
            // The file is being written anew, and stays whole if a later part is refused.
            State::Held(_) | State::Cleared(_) => draft.state = State::Cleared(save),
        }
        Ok(Some(length))
    }

    /// Mapped pages come with no caller who could wait for an answer, so they must change nothing.
    pub fn check_mapped_pages(&self, handle: &Handle, offset: u64, data: &[u8]) -> Result<(), Stop> {
        self.with_draft(handle, |target, draft| {
            let content = draft.content(handle);
            if content.is_some_and(|bytes| bytes.get(offset as usize..).is_some_and(|rest| rest.starts_with(data))) {
                return Ok(());
            }
            io::note_private_change(self.backing, &target.node, 0);
            let reason = "An inspected file cannot be changed through a mapping.";
            let rule = Rule::protecting(target.path.clone(), Reach::Itself, Kind::Write.into(), reason);
            Err(self.judge.forbid(&target.path, &Arc::new(rule)).into())
        })
    }

    /// Saves what the handle has written. A `close` need not be the last, since a shell closes a duplicate
    /// before it writes. So the start of known content is left alone, unless it `is_final`.
    pub fn save(&self, handle: &Handle, is_final: bool) -> Result<(), Stop> {
        self.with_draft(handle, |target, draft| {
            if let State::Cleared(save) = &draft.state
                && save.effect().path != target.path
            {
                draft.state = State::Held(save.effect().bytes.to_vec());
            }
            if let State::Held(bytes) = &draft.state {
                let may_go_on = || bytes.is_empty() || self.judge.progress(&target.path, bytes) == Progress::Repeating;
                if draft.is_blocked || (!is_final && may_go_on()) {
                    return Ok(());
                }
                draft.state = State::Cleared(self.authorize(target, handle, bytes[..].into())?);
            }
            if !draft.is_blocked
                && matches!(draft.state, State::Cleared(_))
                && let State::Cleared(save) = std::mem::replace(&mut draft.state, State::Saved)
            {
                self.performer.save(handle, save)?;
                draft.is_of_new_file = false;
            }
            Ok(())
        })
    }

    /// Saves what other handles have written to a file, so that nobody builds on content that is out of date.
    /// What has not been judged yet is left alone, unless its draft `is_due`.
    pub fn save_others(&self, node: &Node, own: Option<&Handle>, is_due: impl Fn(&Draft) -> bool) -> Result<(), Stop> {
        for other in node.handles_with_drafts().iter().filter(|other| own.is_none_or(|own| own.id != other.id)) {
            let is_ready = |draft: &Draft| matches!(draft.state, State::Cleared(_)) || is_due(draft);
            if Draft::of(other).is_some_and(|draft| is_ready(&draft.lock())) {
                self.save(other, true)?;
            }
        }
        Ok(())
    }

    /// Drops what other handles hold of a file that `own` has just emptied.
    pub fn drop_others(node: &Node, own: &Handle) {
        for other in node.handles_with_drafts().iter().filter(|other| other.id != own.id) {
            if let Some(mut draft) =
                Draft::of(other).map(Mutex::lock).filter(|draft| matches!(draft.state, State::Held(_)))
            {
                draft.state = State::Saved;
            }
        }
    }

    /// Notes that saving was refused, so that the last `close` does not ask about it again.
    pub fn give_up(handle: &Handle) {
        if let Some(draft) = Draft::of(handle) {
            draft.lock().is_blocked = true;
        }
    }

    /// After the last `close`, drops what was refused, with the empty file that the open has made for it.
    pub fn discard(&self, handle: &Handle) -> Result<(), Stop> {
        self.with_draft(handle, |target, draft| {
            draft.state = State::Saved;
            if std::mem::take(&mut draft.is_of_new_file) && draft.is_blocked {
                io::remove_if_unused(self.backing, target, handle)?;
            }
            Ok(())
        })
    }
}
