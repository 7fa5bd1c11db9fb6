//! Lists directories. Where the kernel opens them with no request, `list` is judged when a listing begins.

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::effects::OpenNode;
use super::performer::Performer;
use super::planner::Planner;
use super::request::ListingPart;
use super::stop::Stop;
use crate::access::{Kind, RealPath};
use crate::backing::ops::files;
use crate::backing::ops::listing::{self, Listed};
use crate::backing::{Backing, Cursor, Handle, NodeId, RequestContext, Target};
use crate::policy::Action;
use crate::session::Judge;

/// Judges and reads listings, and decides whether the kernel may keep them.
pub struct Lister<'a> {
    pub judge: &'a Judge<'a>,
    pub planner: Planner<'a>,
    pub performer: Performer<'a>,
    pub backing: &'a Backing,
    pub context: RequestContext,
    /// The caller is the helper that fills the kernel's caches, for which nothing is asked or logged.
    pub is_warming: bool,
}

impl Lister<'_> {
    /// Gives the entries from `offset` on, for a reply of `room` bytes, of a directory that was opened with no request.
    pub fn list(&self, directory: NodeId, offset: u64, room: usize) -> Result<ListingPart, Stop> {
        let Self { backing, judge, .. } = self;
        backing.coherence.begin_listing(directory);
        let (target, cursor) = self.cursor(directory, offset)?;
        let entries = self.read(&target, &cursor.handle, offset, room);
        let is_at_end = entries.as_ref().is_ok_and(Vec::is_empty);
        let is_free = self.is_free(&target);
        if is_at_end {
            let is_as_judged = cursor.path == target.path && cursor.edition == judge.edition();
            backing.coherence.end_listing(directory, cursor.may_be_kept && is_as_judged && is_free);
        }
        // A descriptor on another filesystem would keep the host from unmounting that.
        let keeps_cursor = !is_at_end || backing.nodes.table.is_on_workspace_device(&target.node);
        let ended = if keeps_cursor { backing.cursors.put(cursor, is_at_end) } else { Some(cursor) };
        if let Some(cursor) = ended {
            files::release(backing, cursor.handle.id);
        }
        Ok(ListingPart { entries: entries?, is_restricted: !is_free })
    }

    /// Reads on through a handle whose opening was judged.
    pub fn read(&self, target: &Target, handle: &Handle, offset: u64, room: usize) -> Result<Vec<Listed>, Stop> {
        let is_shown = |path: &RealPath, is_dir| !self.judge.session_policy().engine.is_hidden(path, is_dir);
        let is_free = self.performer.is_free_file();
        Ok(listing::list(self.backing, self.context, (target, handle), (offset, room), (&is_shown, &is_free))?)
    }

    /// Turns the warming helper away from a directory that is not free to all, before anything is asked or logged.
    pub fn refuse_warming_if_restricted(&self, target: &Target) -> Result<(), Errno> {
        if self.is_warming && !self.is_free(target) { Err(Errno::ACCESS) } else { Ok(()) }
    }

    /// Whether every caller may list the directory.
    fn is_free(&self, target: &Target) -> bool {
        let judge = self.judge;
        judge.allowed_to_all(&target.path, true).contains(Kind::List)
    }

    /// Gives the caller's cursor in a directory. A listing from the start gets a new one, which is judged.
    ///
    /// A thread that has listed a directory may still hold it open. So if the host has moved the directory, the thread
    /// gets one more listing with no question, unless a rule denies that.
    fn cursor(&self, directory: NodeId, offset: u64) -> Result<(Target, Cursor), Stop> {
        let backing = self.backing;
        let target = backing.target(directory)?;
        let is_denied = || self.judge.verdict(Kind::List, &target.path, true).action == Action::Deny;
        match backing.cursors.take(directory, self.context.tid) {
            Some(cursor) if offset != 0 => return Ok((target, cursor)),
            Some(cursor) if cursor.path != target.path && !is_denied() => {
                let cursor = Cursor { path: target.path.clone(), may_be_kept: false, ..cursor };
                return Ok((target, cursor));
            }
            Some(cursor) => files::release(backing, cursor.handle.id),
            None => {}
        }
        // The kernel makes no second attempt at a listing after `ESTALE`, so that attempt is made here.
        match self.open(target) {
            Err(Stop::Fail(Errno::STALE)) => {
                backing.coherence.note_moves(backing.nodes.relocate(&backing.nodes.get(directory)?))
            }
            other => return other,
        }
        let target = backing.target(directory)?;
        let is_gone = target.node.is_removed() || backing.nodes.host.cached_stat(&target.path).is_err();
        match self.open(target) {
            Err(Stop::Fail(Errno::STALE)) if is_gone => Err(Errno::NOENT.into()),
            other => other,
        }
    }

    fn open(&self, target: Target) -> Result<(Target, Cursor), Stop> {
        let Self { judge, context, .. } = self;
        self.refuse_warming_if_restricted(&target)?;
        let open = OpenNode { target: target.clone(), flags: OFlags::RDONLY | OFlags::DIRECTORY };
        let opened = self.performer.open_to_list(self.planner.open(open).authorize(judge)?)?;
        let cursor = Cursor {
            tid: context.tid,
            handle: opened.handle,
            path: target.path.clone(),
            edition: judge.edition(),
            may_be_kept: opened.keep_cache,
        };
        Ok((target, cursor))
    }
}
