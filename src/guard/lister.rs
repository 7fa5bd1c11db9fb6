//! Lists a directory that the kernel has opened without asking. `list` is judged where the listing begins.

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::attempt::Attempt;
use super::effects::Open;
use super::stop::Stop;
use crate::access::Kind;
use crate::backing::ops::files;
use crate::backing::ops::listing::Listed;
use crate::backing::{Cursor, NodeId, Target};
use crate::policy::Action;

pub struct Lister<'a>(pub &'a Attempt<'a>);

impl Lister<'_> {
    /// The entries from `offset` on, for a reply of `room` bytes.
    pub fn list(&self, directory: NodeId, offset: u64, room: usize) -> Result<Vec<Listed>, Stop> {
        let Attempt { backing, judge, .. } = self.0;
        backing.coherence.begin_listing(directory);
        let (target, cursor) = self.cursor(directory, offset)?;
        let listed = self.0.read_entries(&target, &cursor.handle, offset, room);
        let is_at_end = listed.as_ref().is_ok_and(Vec::is_empty);
        if is_at_end {
            let is_as_judged = cursor.path == target.path && cursor.edition == judge.edition();
            backing.coherence.end_listing(directory, cursor.may_be_kept && is_as_judged && self.is_free(&target));
        }
        // A descriptor on another filesystem would keep the host from unmounting that.
        let is_needed = !is_at_end || backing.nodes.table.is_on_workspace_device(&target.node);
        let ended = if is_needed { backing.cursors.put(cursor, is_at_end) } else { Some(cursor) };
        ended.inspect(|cursor| files::release(backing, cursor.handle.id));
        listed
    }

    fn is_free(&self, target: &Target) -> bool {
        let judge = &self.0.judge;
        target.allowed(judge.edition(), || judge.allowed_to_all(&target.path, true)).contains(Kind::List)
    }

    /// A thread that has listed a directory may hold it open, and so goes on listing it wherever the host moves it,
    /// unless a rule denies that.
    fn cursor(&self, directory: NodeId, offset: u64) -> Result<(Target, Cursor), Stop> {
        let backing = self.0.backing;
        let target = backing.target(directory)?;
        let is_denied = || self.0.judge.verdict(Kind::List, &target.path, true).action == Action::Deny;
        match backing.cursors.take(directory, self.0.context.tid) {
            Some(cursor) if offset != 0 || (cursor.path != target.path && !is_denied()) => return Ok((target, cursor)),
            Some(cursor) => files::release(backing, cursor.handle.id),
            None => {}
        }
        // The kernel makes no second attempt at a listing.
        match self.open(target) {
            Err(Stop::Fail(Errno::STALE)) => {
                backing.coherence.note_moves(backing.nodes.relocate(&backing.nodes.get(directory)?))
            }
            other => return other,
        }
        let target = backing.target(directory)?;
        let is_gone = target.node.is_removed() || backing.nodes.host.identify(&target.path).is_err();
        match self.open(target) {
            Err(Stop::Fail(Errno::STALE)) if is_gone => Err(Errno::NOENT.into()),
            other => other,
        }
    }

    fn open(&self, target: Target) -> Result<(Target, Cursor), Stop> {
        let Attempt { judge, context, is_warming, .. } = self.0;
        if *is_warming && !self.is_free(&target) {
            return Err(Errno::ACCESS.into());
        }
        let open = Open { target: target.clone(), flags: OFlags::RDONLY | OFlags::DIRECTORY };
        let opened = self.0.performer().open_to_list(self.0.planner().open(open).authorize(judge)?)?;
        let (tid, path, edition) = (context.tid, target.path.clone(), judge.edition());
        Ok((target, Cursor { tid, handle: opened.handle, path, edition, may_be_kept: opened.keep_cache }))
    }
}
