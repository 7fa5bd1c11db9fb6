//! One attempt at an operation.
//!
//! An operation that goes by a path is planned, authorized and performed. An operation that goes through a handle was
//! authorized when the handle was opened, unless the handle has a draft.

use std::ffi::OsStr;
use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::{self, OFlags, RenameFlags, StatVfs, XattrFlags};
use rustix::io::Errno;

use super::draft::{Draft, Edit};
use super::editor::{EditResult, Editor, MoreWrites};
use super::effects::{CheckAccess, Create, HardLink, Make, OpenNode, Rename, SetAttributes, SetXattr};
use super::history_recorder::HistoryRecorder;
use super::inspection_locks::{InspectionLocks, LockMode};
use super::lister::Lister;
use super::mount_mode::MountMode;
use super::moves::MoveChecker;
use super::performer::{Performer, change_through_handle};
use super::plan::{Authorized, Plan};
use super::planner::Planner;
use super::request::{Attributes, ListingPart};
use super::stop::Stop;
use crate::access::{Access, Kind, Problem, Subject};
use crate::backing::ops::attributes::{self, NewAttributes};
use crate::backing::ops::entries::{self, LookupResult, NewEntry};
use crate::backing::ops::entry::Entry;
use crate::backing::ops::files::{self, Opened};
use crate::backing::ops::io::{self, Written};
use crate::backing::ops::{listing, locking, removal, replayed};
use crate::backing::{Backing, Child, EXEC, Handle, HandleId, Lock, LockOwner, NodeId, RequestContext};
use crate::command::launch;
use crate::history::keeping::{AT_END, ATTRIBUTES_ONLY};
use crate::inspect;
use crate::policy::Lane;
use crate::session::{Judge, Session};
use crate::sys::lock::RangeLock;

/// The name under which a file made with `O_TMPFILE` is judged.
const TMPFILE_NAME: &str = "#unnamed";
/// The kernel reports a last `close` after it has returned, so its locks may linger this long.
const CLOSE_LAG: Duration = Duration::from_millis(10);
/// The most that one `copy_file_range` moves, so that it holds a thread only so long.
const MAX_COPY_BYTES: u64 = 1 << 28;

/// The state of one attempt, with a method for each operation. After a question there is another attempt, which
/// judges everything anew.
pub struct Attempt<'a> {
    pub(super) session: &'a Session,
    pub(super) backing: &'a Backing,
    pub(super) inspection_locks: &'a InspectionLocks,
    pub(super) mount_mode: &'a MountMode,
    /// The guard's own user and group.
    pub(super) ids: (u32, u32),
    pub(super) judge: Judge<'a>,
    pub(super) context: RequestContext,
    /// The caller is the helper that repeats the host's changes, for which nothing is really done.
    pub(super) is_replay: bool,
    /// The caller is the helper that fills the kernel's caches, for which nothing is asked or logged.
    pub(super) is_warming: bool,
    /// See [`HistoryRecorder::directory_moves`].
    pub(super) directory_moves: u64,
}

impl Attempt<'_> {
    fn planner(&self) -> Planner<'_> {
        let Self { judge, backing, mount_mode, ids, .. } = self;
        let move_checker = MoveChecker { judge, answers: &self.session.answers, backing };
        Planner { judge, move_checker, backing, mount_mode, ids: *ids }
    }

    fn performer(&self) -> Performer<'_> {
        Performer {
            judge: &self.judge,
            own_files: &self.session.answers.own_files,
            backing: self.backing,
            context: self.context,
            inspection_locks: self.inspection_locks,
            history_recorder: self.history_recorder(),
        }
    }

    fn history_recorder(&self) -> HistoryRecorder<'_> {
        HistoryRecorder {
            history: self.session.history.as_ref(),
            judge: &self.judge,
            backing: self.backing,
            context: self.context,
            directory_moves: self.directory_moves,
            impersonates: self.mount_mode.impersonates(),
            may_ask: self.context.tid != 0,
        }
    }

    fn editor(&self) -> Editor<'_> {
        let Self { judge, backing, inspection_locks, .. } = self;
        Editor { judge, planner: self.planner(), performer: self.performer(), backing, inspection_locks }
    }

    fn lister(&self) -> Lister<'_> {
        Lister {
            judge: &self.judge,
            planner: self.planner(),
            performer: self.performer(),
            backing: self.backing,
            context: self.context,
            is_warming: self.is_warming,
        }
    }

    /// Changes the host's file through a handle, while no file can come to be inspected.
    /// Gives `None`, and changes nothing, if the handle's writes must go through a draft.
    fn change_unless_drafted<T>(
        &self,
        handle: &Handle,
        change: impl FnOnce() -> Result<T, Stop>,
    ) -> Result<Option<T>, Stop> {
        let node = self.backing.nodes.get(handle.node)?;
        self.inspection_locks.with_lock(&node, LockMode::Shared, || {
            if Draft::is_active(handle) {
                return Ok(None);
            }
            change().map(Some)
        })
    }

    /// Makes an edit through a handle. Gives the result of `change` if the edit was made on the host's file, and
    /// `None` if the handle's draft has taken it.
    fn edit<T>(&self, handle: &Handle, edit: Edit, change: impl Fn() -> Result<T, Stop>) -> Result<Option<T>, Stop> {
        loop {
            if let Some(done) = self.change_unless_drafted(handle, &change)? {
                return Ok(Some(done));
            }
            match self.editor().edit(handle, edit)? {
                EditResult::Applied => return Ok(None),
                // The draft has given way to direct writes, so the next round changes the host's file.
                EditResult::TooLarge => {}
            }
        }
    }

    fn child<'n>(&self, parent: NodeId, name: &'n OsStr) -> Result<Child<'n>, Errno> {
        Ok(self.backing.target(parent)?.child(name))
    }

    /// Plans and performs the adding of a name, while no directory that holds it can be inspected or moved.
    fn while_adding_name<T>(
        &self,
        directory: NodeId,
        name: &OsStr,
        add: impl FnOnce() -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        // Some names turn their directory into a git directory, whose files are inspected from then on.
        let mode = LockMode::exclusive_if(inspect::is_git_dir_marker(name));
        self.inspection_locks.with_lock(&*self.backing.nodes.get(directory)?, mode, add)
    }

    // Operations that only look, and so need no authorization

    pub fn lookup(&self, parent: NodeId, name: &OsStr) -> Result<LookupResult, Stop> {
        let child = self.child(parent, name)?;
        let look_up = if self.is_replay { replayed::lookup } else { entries::lookup };
        let found = look_up(self.backing, self.context, &child, &self.performer().is_free_file())?;
        if let LookupResult::Entry(entry) = &found
            && self.judge.session_policy().engine.is_hidden(&child.path, entry.stat.is_dir())
        {
            entries::forget(self.backing, entry.id, 1);
            if !self.is_replay && !self.is_warming {
                // If a rule denies reading the hidden name, this logs the denial and fails with its error.
                self.judge.needs(&[Access::new(Kind::Read, &child.path, entry.stat.is_dir())])?;
            }
            return Err(Errno::NOENT.into());
        }
        Ok(found)
    }

    pub fn attributes(&self, node: NodeId, handle: Option<HandleId>) -> Result<Attributes, Stop> {
        if self.is_replay {
            return Ok(Attributes(replayed::attributes(self.backing, self.context, node)?));
        }
        let handle = handle.and_then(|id| self.handle(id).ok());
        if let Some(handle) = &handle
            && let Some(size) = Draft::unsaved_size(handle)
        {
            return Ok(Attributes(attributes::of_draft(self.backing, handle, size)?));
        }
        Ok(Attributes(attributes::get(self.backing, self.context, node, handle.as_deref())?))
    }

    pub fn statfs(&self, node: NodeId) -> Result<StatVfs, Stop> {
        Ok(attributes::statfs(self.backing, &self.backing.target(node)?)?)
    }

    // Operations by path

    pub fn open(&self, node: NodeId, flags: OFlags) -> Result<Opened, Stop> {
        if self.is_replay {
            return Ok(replayed::open(node));
        }
        let generation = self.inspection_locks.generation();
        let target = self.backing.target(node)?;
        self.lister().refuse_warming_if_restricted(&target)?;
        // `ESTALE` has the kernel look the name up again, which gives the name a node of its own.
        if self.backing.nodes.is_wrongly_shared(&target.node, &self.performer().is_free_file())
            && !self.backing.retries.is_second_open(self.context.tid)
        {
            return Err(Errno::STALE.into());
        }
        let file = target.node.clone();
        let truncates = flags.contains(OFlags::TRUNC);
        let open = self.authorize_open(OpenNode { target, flags })?;
        self.editor().save_other_drafts(&file, None, |draft| draft.is_closed && !truncates)?;
        let opened = self.performer().open(open)?;
        if truncates {
            Editor::drop_other_drafts(&file, &opened.handle);
        }
        if opened.handle.writable {
            // The file may have come to be inspected since the open was judged.
            let locks = self.inspection_locks;
            let has_raced = locks.with_lock(&file, LockMode::Shared, || locks.generation() != generation);
            if has_raced && self.judge.inspects(&self.backing.nodes.target(file).path, false) {
                Draft::begin_after_open(&opened.handle);
            }
        }
        Ok(opened)
    }

    /// Authorizes an open, and the command that it may start. The command gets a question of its own, after the one
    /// about the file.
    fn authorize_open(&self, open: OpenNode) -> Result<Authorized<OpenNode>, Stop> {
        let programs = self.session.rulebook.programs();
        let path = &open.target.path;
        let only_reads = !open.flags.intersects(OFlags::ACCMODE | OFlags::TRUNC);
        let may_start_command = only_reads && !programs.is_empty();
        let is_named_by_rule = may_start_command && programs.has_file(path);
        let executes = may_start_command && open.flags.contains(EXEC);
        if !(is_named_by_rule || executes) || open.target.node.is_dir() {
            return self.planner().open(open).authorize(&self.judge);
        }
        self.context.ensure_may_wait()?;
        let find_calls = if executes { launch::calls_of_exec } else { launch::calls_of_script_read };
        let calls: Vec<Subject> = find_calls(&programs, path, self.context.tid).into_iter().map(Into::into).collect();
        let needs = self.judge.needs_of_named(&calls)?;
        // A program in a lane comes through the guard only for its command line.
        let is_in_lane = is_named_by_rule && Lane::holding(&self.session.rulebook.lanes, path).is_some();
        let plan = if is_in_lane { Plan::new(Vec::new(), Ok(open)) } else { self.planner().open(open) };
        let authorized = plan.authorize(&self.judge)?;
        let _pass = self.judge.decide(needs, &[])?;
        Ok(authorized)
    }

    pub fn create(
        &self,
        parent: NodeId,
        name: &OsStr,
        flags: OFlags,
        mode: u32,
        umask: u32,
    ) -> Result<(Entry, Opened), Stop> {
        self.while_adding_name(parent, name, || {
            let plan = self.planner().create(Create { child: self.child(parent, name)?, flags, mode, umask });
            self.performer().create(plan.authorize(&self.judge)?)
        })
    }

    /// Creates a file with `O_TMPFILE`.
    pub fn create_unnamed(
        &self,
        parent: NodeId,
        flags: OFlags,
        mode: u32,
        umask: u32,
    ) -> Result<(Entry, Opened), Stop> {
        let plan =
            self.planner().create(Create { child: self.child(parent, TMPFILE_NAME.as_ref())?, flags, mode, umask });
        self.performer().create_unnamed(plan.authorize(&self.judge)?)
    }

    pub fn make(&self, parent: NodeId, name: &OsStr, what: NewEntry) -> Result<Entry, Stop> {
        if self.is_replay {
            return Ok(replayed::make(self.backing, parent, name)?);
        }
        self.while_adding_name(parent, name, || {
            let plan = self.planner().make(Make { child: self.child(parent, name)?, what });
            self.performer().make(plan.authorize(&self.judge)?)
        })
    }

    pub fn remove(&self, parent: NodeId, name: &OsStr, is_dir: bool) -> Result<(), Stop> {
        if self.is_replay {
            return Ok(replayed::change_name(self.backing, parent, name)?);
        }
        let child = self.child(parent, name)?;
        let plan = self.planner().remove(&child, is_dir);
        self.performer().remove(plan.authorize(&self.judge)?)
    }

    pub fn set_attributes(
        &self,
        node: NodeId,
        handle: Option<HandleId>,
        changes: NewAttributes,
    ) -> Result<Attributes, Stop> {
        if self.is_replay {
            return Ok(Attributes(replayed::set_attributes(self.backing, self.context, node)?));
        }
        let handle = handle.map(|id| self.handle(id)).transpose()?;
        let set = |changes| {
            let set = SetAttributes { target: self.backing.target(node)?, handle: handle.clone(), changes };
            self.performer().set_attributes(self.planner().set_attributes(set).authorize(&self.judge)?)
        };
        if let Some(size) = changes.size
            && let Some(writer) = handle.as_deref().filter(|handle| handle.writable)
        {
            let entry = match self.edit(writer, Edit::Resize(size), || set(changes))? {
                Some(entry) => entry,
                None => attributes::of_draft(self.backing, writer, size)?,
            };
            return Ok(Attributes(entry));
        }
        // An inspection depends only on a file's content and mode.
        if changes.size.is_none() && changes.mode.is_none() {
            return set(changes).map(Attributes);
        }
        let target = self.backing.target(node)?;
        let mode = LockMode::exclusive_if(changes.size.is_some() && self.judge.inspects(&target.path, false));
        self.inspection_locks.with_lock(&target.node, mode, || set(changes)).map(Attributes)
    }

    /// Sets an extended attribute or, with no value, removes it.
    pub fn write_xattr(&self, node: NodeId, name: &OsStr, value: Option<(&[u8], XattrFlags)>) -> Result<(), Stop> {
        if self.is_replay {
            return Ok(());
        }
        let plan = self.planner().set_xattr(SetXattr { target: self.backing.target(node)?, name, value });
        self.performer().set_xattr(plan.authorize(&self.judge)?)
    }

    /// Gives an extended attribute's value or, with no name, the list of names.
    pub fn read_xattr(&self, node: NodeId, name: Option<&OsStr>) -> Result<Vec<u8>, Stop> {
        let plan = self.planner().read_xattr(&self.backing.target(node)?, name)?;
        Ok(self.performer().reveal(plan.authorize(&self.judge)?))
    }

    pub fn read_link(&self, node: NodeId) -> Result<Vec<u8>, Stop> {
        if matches!(self.mount_mode, MountMode::Mount { .. }) {
            // The link's target is looked at, and may lie on a filesystem that is stuck.
            self.context.ensure_may_wait()?;
        }
        let link = self.backing.target(node)?;
        if self.judge.guards_link(&link.path) {
            self.context.ensure_may_wait()?;
            self.session.rulebook.learn_link(&link.path).map_err(|problem| {
                self.session.recorder.warn(Problem::plain("a guarded symlink cannot be followed").because(problem));
                Errno::ACCESS
            })?;
        }
        let plan = self.planner().read_link(&link)?;
        Ok(self.performer().reveal(plan.authorize(&self.judge)?))
    }

    pub fn access(&self, node: NodeId, mode: fs::Access) -> Result<(), Stop> {
        let plan = self.planner().check_access(CheckAccess { target: self.backing.target(node)?, mode });
        self.performer().check_access(plan.authorize(&self.judge)?)
    }

    pub fn link(&self, node: NodeId, parent: NodeId, name: &OsStr) -> Result<Entry, Stop> {
        let child = self.child(parent, name)?;
        let mode = LockMode::exclusive_if(inspect::is_git_dir_marker(name) || self.judge.inspects(&child.path, false));
        self.inspection_locks.with_lock(&child.parent.node, mode, || {
            let plan =
                self.planner().link(HardLink { source: self.backing.target(node)?, child: self.child(parent, name)? });
            self.performer().link(plan.authorize(&self.judge)?)
        })
    }

    pub fn rename(
        &self,
        (parent, name): (NodeId, &OsStr),
        (new_parent, new_name): (NodeId, &OsStr),
        flags: RenameFlags,
    ) -> Result<(), Stop> {
        if self.is_replay {
            return Ok(replayed::change_name(self.backing, parent, name)?);
        }
        let from = self.child(parent, name)?;
        let to = self.child(new_parent, new_name)?;
        let from_type = removal::kind_at(self.backing, &from.path)?.ok_or(Errno::NOENT)?;
        let to_type = removal::kind_at(self.backing, &to.path)?;
        if flags.contains(RenameFlags::EXCHANGE) && to_type.is_none() {
            return Err(Errno::NOENT.into());
        }
        let directory = from.parent.node.clone();
        let rename = Rename { from, to, flags, from_type, to_type };
        let generation = self.inspection_locks.generation();
        let mode = LockMode::exclusive_if(inspect::is_git_dir_marker(new_name) || self.planner().must_inspect(&rename));
        self.inspection_locks.with_lock(&directory, mode, || {
            // The new name may have come to be inspected meanwhile. The next attempt then takes the exclusive lock.
            if mode == LockMode::Shared && generation != self.inspection_locks.generation() {
                return Err(Stop::MustWait);
            }
            let plan = self.planner().rename(rename);
            self.performer().rename(plan.authorize(&self.judge)?)
        })
    }

    // Operations through a handle

    /// Gives a directory's entries from `offset` on, for a reply of `room` bytes. With a handle, the listing was
    /// judged at the open. With none, it is judged here.
    pub fn list(&self, node: NodeId, handle: Option<HandleId>, offset: u64, room: usize) -> Result<ListingPart, Stop> {
        let Some(handle) = handle else { return self.lister().list(node, offset, room) };
        let entries = self.lister().read(&self.backing.target(node)?, &*self.handle(handle)?, offset, room)?;
        Ok(ListingPart { entries, is_restricted: false })
    }

    /// Syncs a directory for which no open has come.
    pub fn sync_directory(&self, node: NodeId) -> Result<(), Stop> {
        Ok(listing::sync(self.backing, &self.backing.target(node)?)?)
    }

    pub fn handle(&self, id: HandleId) -> Result<Arc<Handle>, Errno> {
        files::handle(self.backing, id)
    }

    pub fn read(&self, handle: HandleId, offset: u64, buffer: &mut [u8]) -> Result<usize, Stop> {
        let handle = self.handle(handle)?;
        if let Some(draft) = Draft::of(&handle).map(Mutex::lock)
            && let Some(unsaved) = draft.unsaved()
        {
            let mut rest = unsaved.get(offset as usize..).unwrap_or_default();
            return Ok(rest.read(buffer).unwrap_or(0));
        }
        Ok(handle.read(offset, buffer)?)
    }

    /// Writes to the host's file, or to the handle's draft. `flags` are those of the caller's descriptor. They are
    /// `None` for mapped pages, which come through any handle and with no caller.
    pub fn write(&self, handle: HandleId, offset: u64, data: &[u8], flags: Option<OFlags>) -> Result<Written, Stop> {
        let handle = self.handle(handle)?;
        let is_mapped = flags.is_none();
        let is_append = flags.is_some_and(|flags| flags.contains(OFlags::APPEND));
        let recorder = HistoryRecorder { may_ask: !is_mapped, ..self.history_recorder() };
        let write_to_host = || {
            let write = || io::write(self.backing, self.context.tid, &handle, (offset, data), flags);
            let changed_from = if is_append { AT_END } else { offset };
            recorder.record_write(&handle, changed_from, || Ok(change_through_handle(&handle, write)?))
        };
        let written_to_host = if is_mapped {
            self.change_unless_drafted(&handle, write_to_host)?
        } else {
            let offset = if is_append { None } else { Some(offset) };
            self.edit(&handle, Edit::Write { offset, data }, write_to_host)?
        };
        let Some(written) = written_to_host else {
            if is_mapped && let Err(stop) = self.editor().check_mapped_pages(&handle, offset, data) {
                self.warn_of_lost_pages(handle.node, Errno::ACCESS);
                return Err(stop);
            }
            io::note_draft_change(self.backing, &*self.backing.nodes.get(handle.node)?, offset + data.len() as u64);
            return Ok(Written::to_draft(data.len()));
        };
        match written.failure {
            // The kernel would take a short write of mapped pages for a whole one.
            Some(errno) if is_mapped => {
                self.warn_of_lost_pages(handle.node, errno);
                Err(errno.into())
            }
            Some(errno) if written.length == 0 => recorder.retry_if_space_freed(Err(errno.into())),
            _ => Ok(written),
        }
    }

    /// Warns the user, since a program that unmaps pages without `msync` or `fsync` never learns that they were lost.
    fn warn_of_lost_pages(&self, node: NodeId, errno: Errno) {
        if let Ok(target) = self.backing.target(node) {
            let what = format!("what was written to {} through a mapping could not be saved", target.path.display());
            self.session.recorder.warn(Problem::new(what, "that file is incomplete").because(errno));
        }
    }

    /// Drops the pages that a write has outdated, if the write `leaves_stale_pages`.
    pub fn finish_write(&self, node: NodeId, offset: u64, written: Written) -> Result<(), Stop> {
        self.context.ensure_may_wait()?;
        Ok(io::finish_write(self.backing, node, offset, written)?)
    }

    pub fn allocate(&self, handle: HandleId, offset: u64, length: u64, mode: u32) -> Result<(), Stop> {
        let handle = self.handle(handle)?;
        let allocate =
            || Ok(change_through_handle(&handle, || io::allocate(self.backing, &handle, offset, length, mode))?);
        // Only a plain allocation, with or without `KEEP_SIZE`, leaves the file's content as it is.
        let keeps_content = mode & !fs::FallocateFlags::KEEP_SIZE.bits() == 0;
        let changed_from = if keeps_content { ATTRIBUTES_ONLY } else { offset };
        let recorder = self.history_recorder();
        let allocated = self.change_unless_drafted(&handle, || recorder.record_write(&handle, changed_from, allocate));
        recorder.retry_if_space_freed(allocated)?.ok_or(Errno::OPNOTSUPP.into())
    }

    /// Gives the number of bytes copied. If either handle has a draft, this fails with `EOPNOTSUPP`, and the kernel
    /// falls back to reading and writing.
    pub fn copy_range(
        &self,
        (from, from_offset): (HandleId, u64),
        (to, to_offset): (HandleId, u64),
        length: u64,
    ) -> Result<usize, Stop> {
        let from = self.handle(from)?;
        let to = self.handle(to)?;
        if Draft::is_active(&from) {
            return Err(Errno::OPNOTSUPP.into());
        }
        let length = length.min(MAX_COPY_BYTES) as usize;
        let copy = || {
            let copy = || io::copy(self.backing, (&from, from_offset), (&to, to_offset), length);
            Ok(change_through_handle(&to, copy)?)
        };
        let recorder = self.history_recorder();
        let copied = self.change_unless_drafted(&to, || recorder.record_write(&to, to_offset, copy));
        recorder.retry_if_space_freed(copied)?.ok_or(Errno::OPNOTSUPP.into())
    }

    /// Handles each `close` of a descriptor, which need not be the last.
    pub fn flush(&self, handle: HandleId, owner: LockOwner) -> Result<(), Stop> {
        if self.is_replay {
            return Ok(());
        }
        let handle = self.handle(handle)?;
        // The draft is saved before the owner's locks are released. The locks are released even if the save fails.
        let saved = if Draft::is_active(&handle) { self.editor().save(&handle, MoreWrites::Possible) } else { Ok(()) };
        files::flush(self.backing, &handle, owner)?;
        saved
    }

    pub fn sync(&self, handle: HandleId, data_only: bool) -> Result<(), Stop> {
        let handle = self.handle(handle)?;
        if Draft::is_active(&handle) {
            self.editor().save(&handle, MoreWrites::NotExpected)?;
        }
        Ok(handle.sync(data_only)?)
    }

    /// Saves a draft at its last close. The kernel names no caller for that, so the save is judged for the file's
    /// opener.
    pub fn save_last_draft(&self, handle: &Handle) -> Result<(), Stop> {
        let Some(opener) = Draft::of(handle).and_then(|draft| draft.lock().opener.clone()) else { return Ok(()) };
        Attempt { judge: self.session.judge_as(opener), ..*self }.editor().save(handle, MoreWrites::NotExpected)
    }

    pub fn discard_draft(&self, handle: &Handle) -> Result<(), Stop> {
        self.editor().discard(handle)
    }

    pub fn release(&self, handle: HandleId) -> Result<(), Stop> {
        files::release(self.backing, handle);
        Ok(())
    }

    /// Gives a lock that stands in the way of `range`, and the process that holds it if that is known.
    pub fn test_lock(
        &self,
        handle: HandleId,
        owner: LockOwner,
        range: RangeLock,
    ) -> Result<Option<(RangeLock, u32)>, Stop> {
        Ok(self.backing.locks.conflict(&*self.handle(handle)?, owner, range)?)
    }

    /// Takes or releases a lock. `since` is when the request came: even a caller that does not `wait` is held for up
    /// to [`CLOSE_LAG`], if the lock in its way may belong to a file that is closed already.
    pub fn lock(&self, handle: HandleId, lock: Lock, wait: bool, since: Instant) -> Result<(), Stop> {
        let handle = self.handle(handle)?;
        let may_come_free = || since.elapsed() < CLOSE_LAG && locking::may_be_closing(self.backing, &handle);
        match locking::lock(self.backing, self.context, &handle, lock).map_err(Stop::from) {
            Err(Stop::Fail(Errno::AGAIN)) if wait || may_come_free() => Err(Stop::Locked),
            other => other,
        }
    }
}
