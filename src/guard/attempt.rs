//! One attempt at an operation. One that goes by a path is planned, authorized and performed. One that goes
//! through a handle was authorized when that was opened, unless the handle has a draft.

use std::ffi::OsStr;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::{self, OFlags, RenameFlags, StatVfs, XattrFlags};
use rustix::io::Errno;

use super::additions::Additions;
use super::draft::{Draft, Edit};
use super::editor::Editor;
use super::effects::{Create, Link, Make, Open, Probe, Rename, SetAttributes, SetXattr};
use super::entrance::Entrance;
use super::keeping::Keeping;
use super::lister::Lister;
use super::moves::Moves;
use super::performer::{Performer, change_through};
use super::plan::{Authorized, Plan};
use super::planner::Planner;
use super::request::{Attributes, Listing};
use super::stop::Stop;
use crate::access::{Access, Kind, Problem, Subject};
use crate::backing::ops::attributes::{self, NewAttributes};
use crate::backing::ops::entries::{self, Found, Making};
use crate::backing::ops::entry::Entry;
use crate::backing::ops::files::{self, Opened};
use crate::backing::ops::io::{self, Written};
use crate::backing::ops::{listing, locking, pretence, removal};
use crate::backing::{Backing, Child, Context, EXEC, Handle, HandleId, Lock, LockOwner, NodeId};
use crate::command::launch;
use crate::history::keeping::{APPEND, ATTRIBUTES};
use crate::inspect;
use crate::policy::Lane;
use crate::session::{Judge, Session};
use crate::sys::lock::RangeLock;

/// The name under which a file made with `O_TMPFILE` is judged.
const UNNAMED: &str = "#unnamed";
/// The kernel reports a last `close` after it has returned, so its locks may linger this long.
const CLOSE_LAG: Duration = Duration::from_millis(10);
/// The most that one `copy_file_range` moves, so that it holds a thread only so long.
const MOST_COPIED: u64 = 1 << 28;

/// After a question there is another attempt, which judges everything anew.
pub struct Attempt<'a> {
    pub(super) session: &'a Session,
    pub(super) backing: &'a Backing,
    pub(super) additions: &'a Additions,
    pub(super) entrance: &'a Entrance,
    pub(super) ids: (u32, u32),
    pub(super) judge: Judge<'a>,
    pub(super) context: Context,
    /// The caller is the helper that repeats the host's changes, for which nothing is really done.
    pub(super) is_pretence: bool,
    /// The caller is the helper that fills the kernel's caches, for which nothing is asked or logged.
    pub(super) is_warming: bool,
    /// See [`Keeping::moves`].
    pub(super) moves: u64,
}

impl Attempt<'_> {
    pub(super) fn planner(&self) -> Planner<'_> {
        let Self { judge, backing, entrance, ids, .. } = self;
        Planner { judge, moves: Moves { judge, answers: &self.session.answers, backing }, backing, entrance, ids: *ids }
    }

    pub(super) fn performer(&self) -> Performer<'_> {
        let Self { session, judge, backing, context, additions, .. } = self;
        let own_files = &session.answers.own_files;
        Performer { judge, own_files, backing, context: *context, additions, keeping: self.keeping() }
    }

    fn keeping(&self) -> Keeping<'_> {
        let Self { session, judge, backing, context, moves, entrance, .. } = self;
        let (history, impersonates) = (session.history.as_ref(), entrance.impersonates());
        Keeping { history, judge, backing, context: *context, moves: *moves, impersonates, may_ask: context.tid != 0 }
    }

    fn editor(&self) -> Editor<'_> {
        let Self { judge, backing, additions, .. } = self;
        Editor { judge, planner: self.planner(), performer: self.performer(), backing, additions }
    }

    fn lister(&self) -> Lister<'_> {
        let Self { judge, backing, context, is_warming, .. } = self;
        let (planner, performer) = (self.planner(), self.performer());
        Lister { judge, planner, performer, backing, context: *context, is_warming: *is_warming }
    }

    /// Changes the host's file through a handle, unless that has a draft. No file comes to be inspected meanwhile.
    fn directly<T>(&self, handle: &Handle, change: impl FnOnce() -> Result<T, Stop>) -> Result<Option<T>, Stop> {
        let node = self.backing.nodes.get(handle.node)?;
        self.additions.holding(&node, false, || (!Draft::is_active(handle)).then(change).transpose())
    }

    /// Makes an edit through a handle: with `change` on the host's file, or else in the handle's draft.
    fn edit<T>(&self, handle: &Handle, edit: Edit, change: impl Fn() -> Result<T, Stop>) -> Result<Option<T>, Stop> {
        loop {
            if let Some(done) = self.directly(handle, &change)? {
                return Ok(Some(done));
            } else if self.editor().edit(handle, edit)? {
                return Ok(None);
            }
        }
    }

    fn child<'n>(&self, parent: NodeId, name: &'n OsStr) -> Result<Child<'n>, Errno> {
        Ok(self.backing.target(parent)?.child(name))
    }

    /// Plans and performs the adding of a name, while no directory that holds it can be inspected or moved.
    fn adding_to<T>(&self, directory: NodeId, name: &OsStr, add: impl FnOnce() -> Result<T, Stop>) -> Result<T, Stop> {
        // Some names make a git directory, whose files are inspected then.
        self.additions.holding(&*self.backing.nodes.get(directory)?, inspect::is_marker(name), add)
    }

    // Looking, which is free

    pub fn lookup(&self, parent: NodeId, name: &OsStr) -> Result<Found, Stop> {
        let child = self.child(parent, name)?;
        let look_up = if self.is_pretence { pretence::lookup } else { entries::lookup };
        let found = look_up(self.backing, self.context, &child, &self.performer().is_free())?;
        if let Found::Entry(entry) = &found
            && self.judge.base().engine.is_hidden(&child.path, entry.stat.is_dir())
        {
            entries::forget(self.backing, entry.id, 1);
            if !self.is_pretence && !self.is_warming {
                self.judge.needs(&[Access::new(Kind::Read, &child.path, entry.stat.is_dir())])?;
            }
            return Err(Errno::NOENT.into());
        }
        Ok(found)
    }

    pub fn attributes(&self, node: NodeId, handle: Option<HandleId>) -> Result<Attributes, Stop> {
        if self.is_pretence {
            return Ok(Attributes(pretence::attributes(self.backing, self.context, node)?));
        }
        let handle = handle.and_then(|id| self.handle(id).ok());
        match handle.as_deref().and_then(|handle| Some((handle, Draft::unsaved_size(handle)?))) {
            Some((handle, size)) => Ok(Attributes(attributes::of_draft(self.backing, handle, size)?)),
            None => Ok(Attributes(attributes::get(self.backing, self.context, node, handle.as_deref())?)),
        }
    }

    pub fn space(&self, node: NodeId) -> Result<StatVfs, Stop> {
        Ok(attributes::space(self.backing, &self.backing.target(node)?)?)
    }

    // Operations by path

    pub fn open(&self, node: NodeId, flags: OFlags) -> Result<Opened, Stop> {
        if self.is_pretence {
            return Ok(pretence::open(node));
        }
        let impositions = self.additions.impositions.load(Ordering::SeqCst);
        let target = self.backing.target(node)?;
        self.lister().admit(&target)?;
        // The lookup of a second attempt gives the name a node of its own.
        if self.backing.nodes.is_wrongly_shared(&target.node, &self.performer().is_free())
            && !self.backing.retries.is_second_open(self.context.tid)
        {
            return Err(Errno::STALE.into());
        }
        let (file, empties) = (target.node.clone(), flags.contains(OFlags::TRUNC));
        let open = self.authorize_open(Open { target, flags })?;
        self.editor().save_others(&file, None, |draft| draft.is_closed && !empties)?;
        let opened = self.performer().open(open)?;
        if empties {
            Editor::drop_others(&file, &opened.handle);
        }
        let has_raced = || self.additions.impositions.load(Ordering::SeqCst) != impositions;
        if opened.handle.writable
            && self.additions.holding(&file, false, has_raced)
            && self.judge.inspects(&self.backing.nodes.target(file).path, false)
        {
            Draft::impose(&opened.handle);
        }
        Ok(opened)
    }

    /// An open may also start a command. That gets a question of its own, after the one about the file.
    fn authorize_open(&self, open: Open) -> Result<Authorized<Open>, Stop> {
        let (programs, path) = (self.session.rulebook.programs(), &open.target.path);
        let only_reads = !programs.is_empty() && !open.flags.intersects(OFlags::ACCMODE | OFlags::TRUNC);
        let (is_named, executes) = (only_reads && programs.has_file(path), only_reads && open.flags.contains(EXEC));
        if !(is_named || executes) || open.target.node.is_dir() {
            return self.planner().open(open).authorize(&self.judge);
        }
        self.context.allow_waiting()?;
        let find_calls = if executes { launch::executing } else { launch::interpreting };
        let calls: Vec<Subject> = find_calls(&programs, path, self.context.tid).into_iter().map(Into::into).collect();
        let needs = self.judge.needs_of_named(&calls)?;
        // A program in a lane comes through the guard only for its command line.
        let is_in_lane = is_named && Lane::holding(&self.session.rulebook.lanes, path).is_some();
        let plan = if is_in_lane { Plan::new(Vec::new(), Ok(open)) } else { self.planner().open(open) };
        let authorized = plan.authorize(&self.judge)?;
        self.judge.decide(needs, &[]).map(|_| authorized).map_err(Stop::from)
    }

    /// `mode` comes with the umask.
    pub fn create(
        &self,
        parent: NodeId,
        name: &OsStr,
        flags: OFlags,
        mode: (u32, u32),
    ) -> Result<(Entry, Opened), Stop> {
        self.adding_to(parent, name, || {
            let plan = self.planner().create(Create { child: self.child(parent, name)?, flags, mode });
            self.performer().create(plan.authorize(&self.judge)?)
        })
    }

    pub fn create_unnamed(&self, parent: NodeId, flags: OFlags, mode: (u32, u32)) -> Result<(Entry, Opened), Stop> {
        let plan = self.planner().create(Create { child: self.child(parent, UNNAMED.as_ref())?, flags, mode });
        self.performer().create_unnamed(plan.authorize(&self.judge)?)
    }

    pub fn make(&self, parent: NodeId, name: &OsStr, what: Making) -> Result<Entry, Stop> {
        if self.is_pretence {
            return Ok(pretence::make(self.backing, parent, name)?);
        }
        self.adding_to(parent, name, || {
            let plan = self.planner().make(Make { child: self.child(parent, name)?, what });
            self.performer().make(plan.authorize(&self.judge)?)
        })
    }

    pub fn remove(&self, parent: NodeId, name: &OsStr, is_dir: bool) -> Result<(), Stop> {
        if self.is_pretence {
            return Ok(pretence::change_name(self.backing, parent, name)?);
        }
        let child = self.child(parent, name)?;
        let plan = self.planner().remove(&child, is_dir);
        self.performer().remove(plan.authorize(&self.judge)?)
    }

    pub fn change(&self, node: NodeId, handle: Option<HandleId>, changes: NewAttributes) -> Result<Attributes, Stop> {
        if self.is_pretence {
            return Ok(Attributes(pretence::set_attributes(self.backing, self.context, node)?));
        }
        let handle = handle.map(|id| self.handle(id)).transpose()?;
        let set = |changes| {
            let set = SetAttributes { target: self.backing.target(node)?, handle: handle.clone(), changes };
            self.performer().set_attributes(self.planner().set_attributes(set).authorize(&self.judge)?)
        };
        let entry = match (changes.size, handle.as_deref().filter(|handle| handle.writable)) {
            (Some(size), Some(writer)) => match self.edit(writer, Edit::Resize(size), || set(changes))? {
                Some(entry) => entry,
                None => attributes::of_draft(self.backing, writer, size)?,
            },
            (None, _) if changes.mode.is_none() => set(changes)?,
            (size, _) => {
                let target = self.backing.target(node)?;
                let is_exclusive = size.is_some() && self.judge.inspects(&target.path, false);
                self.additions.holding(&target.node, is_exclusive, || set(changes))?
            }
        };
        Ok(Attributes(entry))
    }

    pub fn write_xattr(&self, node: NodeId, name: &OsStr, value: Option<(&[u8], XattrFlags)>) -> Result<(), Stop> {
        if self.is_pretence {
            return Ok(());
        }
        let plan = self.planner().set_xattr(SetXattr { target: self.backing.target(node)?, name, value });
        self.performer().set_xattr(plan.authorize(&self.judge)?)
    }

    /// An attribute's value or, with no name, the list of names.
    pub fn read_xattr(&self, node: NodeId, name: Option<&OsStr>) -> Result<Vec<u8>, Stop> {
        let plan = self.planner().read_xattr(&self.backing.target(node)?, name)?;
        Ok(self.performer().reveal(plan.authorize(&self.judge)?))
    }

    pub fn read_link(&self, node: NodeId) -> Result<Vec<u8>, Stop> {
        if matches!(self.entrance, Entrance::Mount { .. }) {
            // The link's target is looked at, and may lie on a filesystem that is stuck.
            self.context.allow_waiting()?;
        }
        let link = self.backing.target(node)?;
        if self.judge.guards_link(&link.path) {
            self.context.allow_waiting()?;
            self.session.rulebook.learn_link(&link.path).map_err(|problem| {
                self.session.recorder.warn(Problem::plain("a guarded symlink cannot be followed").because(problem));
                Errno::ACCESS
            })?;
        }
        let plan = self.planner().read_link(&link)?;
        Ok(self.performer().reveal(plan.authorize(&self.judge)?))
    }

    pub fn access(&self, node: NodeId, mode: fs::Access) -> Result<(), Stop> {
        let plan = self.planner().probe(Probe { target: self.backing.target(node)?, mode });
        self.performer().probe(plan.authorize(&self.judge)?)
    }

    pub fn link(&self, node: NodeId, parent: NodeId, name: &OsStr) -> Result<Entry, Stop> {
        let child = self.child(parent, name)?;
        let is_exclusive = inspect::is_marker(name) || self.judge.inspects(&child.path, false);
        self.additions.holding(&child.parent.node, is_exclusive, || {
            let plan =
                self.planner().link(Link { source: self.backing.target(node)?, child: self.child(parent, name)? });
            self.performer().link(plan.authorize(&self.judge)?)
        })
    }

    pub fn rename(&self, from: (NodeId, &OsStr), to: (NodeId, &OsStr), flags: RenameFlags) -> Result<(), Stop> {
        if self.is_pretence {
            return Ok(pretence::change_name(self.backing, from.0, from.1)?);
        }
        let (from, to) = (self.child(from.0, from.1)?, self.child(to.0, to.1)?);
        let sort_of = |child: &Child| removal::kind_at(self.backing, &child.path);
        let sorts = (sort_of(&from)?.ok_or(Errno::NOENT)?, sort_of(&to)?);
        if flags.contains(RenameFlags::EXCHANGE) && sorts.1.is_none() {
            return Err(Errno::NOENT.into());
        }
        let (node, is_marker) = (from.parent.node.clone(), inspect::is_marker(to.name));
        let rename = Rename { from, to, flags, sorts };
        let impositions = self.additions.impositions.load(Ordering::SeqCst);
        let is_exclusive = is_marker || self.planner().inspects(&rename);
        self.additions.holding(&node, is_exclusive, || {
            // The new name may have come to be inspected meanwhile, which takes the lock for itself alone.
            if !is_exclusive && impositions != self.additions.impositions.load(Ordering::SeqCst) {
                return Err(Stop::Wait);
            }
            let plan = self.planner().rename(rename);
            self.performer().rename(plan.authorize(&self.judge)?)
        })
    }

    // Operations through a handle

    /// Reads on in a directory, for a reply of `room` bytes. If there is a handle, its opening was judged.
    pub fn list(&self, node: NodeId, handle: Option<HandleId>, offset: u64, room: usize) -> Result<Listing, Stop> {
        let Some(handle) = handle else { return self.lister().list(node, offset, room) };
        let entries = self.lister().read(&self.backing.target(node)?, &*self.handle(handle)?, offset, room)?;
        Ok(Listing { entries, is_restricted: false })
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
            return Ok(unsaved.get(offset as usize..).unwrap_or_default().read(buffer).unwrap_or(0));
        }
        Ok(handle.read(offset, buffer)?)
    }

    /// `flags` are those of the descriptor. They are `None` for mapped pages, which come through any handle.
    pub fn write(&self, handle: HandleId, offset: u64, data: &[u8], flags: Option<OFlags>) -> Result<Written, Stop> {
        let handle = self.handle(handle)?;
        let is_append = flags.is_some_and(|flags| flags.contains(OFlags::APPEND));
        let keeping = Keeping { may_ask: flags.is_some(), ..self.keeping() };
        let write = || {
            let write = || io::write(self.backing, self.context.tid, &handle, (offset, data), flags);
            keeping.writing(&handle, if is_append { APPEND } else { offset }, || Ok(change_through(&handle, write)?))
        };
        let direct = match flags {
            Some(_) => self.edit(&handle, Edit::Write((!is_append).then_some(offset), data), write)?,
            None => self.directly(&handle, write)?,
        };
        let Some(written) = direct else {
            if flags.is_none() {
                let checked = self.editor().check_mapped_pages(&handle, offset, data);
                checked.inspect_err(|_| self.warn_of_lost_pages(handle.node, Errno::ACCESS))?;
            }
            io::note_private_change(self.backing, &*self.backing.nodes.get(handle.node)?, offset + data.len() as u64);
            return Ok(Written::privately(data.len()));
        };
        match written.failure {
            // The kernel would take a short write of mapped pages for a whole one.
            Some(errno) if flags.is_none() => {
                self.warn_of_lost_pages(handle.node, errno);
                Err(errno.into())
            }
            Some(errno) if written.length == 0 => keeping.with_room(Err(errno.into())),
            _ => Ok(written),
        }
    }

    /// A program that unmaps pages without `msync` or `fsync` never learns that they could not be saved.
    fn warn_of_lost_pages(&self, node: NodeId, errno: Errno) {
        if let Ok(target) = self.backing.target(node) {
            let what = format!("what was written to {} through a mapping could not be saved", target.path.display());
            self.session.recorder.warn(Problem::new(what, "that file is incomplete").because(errno));
        }
    }

    /// Drops the pages that a write has outdated, if it `leaves_stale_pages`.
    pub fn finish_write(&self, node: NodeId, offset: u64, written: Written) -> Result<(), Stop> {
        self.context.allow_waiting()?;
        Ok(io::finish_write(self.backing, node, offset, written)?)
    }

    pub fn allocate(&self, handle: HandleId, offset: u64, length: u64, mode: u32) -> Result<(), Stop> {
        let handle = self.handle(handle)?;
        let allocate = || Ok(change_through(&handle, || io::allocate(self.backing, &handle, offset, length, mode))?);
        // Only these modes leave what the file holds as it is.
        let reach = if mode & !fs::FallocateFlags::KEEP_SIZE.bits() == 0 { ATTRIBUTES } else { offset };
        let allocated = self.directly(&handle, || self.keeping().writing(&handle, reach, allocate));
        self.keeping().with_room(allocated)?.ok_or(Errno::OPNOTSUPP.into())
    }

    /// Each end is a handle and an offset.
    pub fn copy(&self, source: (HandleId, u64), sink: (HandleId, u64), length: u64) -> Result<usize, Stop> {
        let (from, to) = (self.handle(source.0)?, self.handle(sink.0)?);
        let length = length.min(MOST_COPIED) as usize;
        let copy = || Ok(change_through(&to, || io::copy(self.backing, (&from, source.1), (&to, sink.1), length))?);
        // For a draft, the kernel falls back to reading and writing.
        let copied = if Draft::is_active(&from) {
            None
        } else {
            self.keeping().with_room(self.directly(&to, || self.keeping().writing(&to, sink.1, copy)))?
        };
        copied.ok_or(Errno::OPNOTSUPP.into())
    }

    pub fn flush(&self, handle: HandleId, owner: LockOwner) -> Result<(), Stop> {
        if self.is_pretence {
            return Ok(());
        }
        let handle = self.handle(handle)?;
        // The content is saved before the locks go. They go even if it is refused.
        let saved = if Draft::is_active(&handle) { self.editor().save(&handle, false) } else { Ok(()) };
        files::flush(self.backing, &handle, owner)?;
        saved
    }

    pub fn sync(&self, handle: HandleId, data_only: bool) -> Result<(), Stop> {
        let handle = self.handle(handle)?;
        if Draft::is_active(&handle) {
            self.editor().save(&handle, true)?;
        }
        Ok(handle.sync(data_only)?)
    }

    /// The kernel names no caller for a last close, so this is judged for whoever has opened the file.
    pub fn save_last_draft(&self, handle: &Handle) -> Result<(), Stop> {
        let Some(opener) = Draft::of(handle).and_then(|draft| draft.lock().opener.clone()) else { return Ok(()) };
        Attempt { judge: self.session.judge_as(opener), ..*self }.editor().save(handle, true)
    }

    pub fn discard_draft(&self, handle: &Handle) -> Result<(), Stop> {
        self.editor().discard(handle)
    }

    pub fn release(&self, handle: HandleId) -> Result<(), Stop> {
        files::release(self.backing, handle);
        Ok(())
    }

    /// A lock that stands in the way of `range`, and the process that holds it if that is known.
    pub fn test_lock(
        &self,
        handle: HandleId,
        owner: LockOwner,
        range: RangeLock,
    ) -> Result<Option<(RangeLock, u32)>, Stop> {
        Ok(self.backing.locks.conflict(&*self.handle(handle)?, owner, range)?)
    }

    /// `since` is when the request came.
    pub fn lock(&self, handle: HandleId, lock: Lock, wait: bool, since: Instant) -> Result<(), Stop> {
        let handle = self.handle(handle)?;
        let may_come_free = || since.elapsed() < CLOSE_LAG && locking::may_be_closing(self.backing, &handle);
        match locking::lock(self.backing, self.context, &handle, lock).map_err(Stop::from) {
            Err(Stop::Fail(Errno::AGAIN)) if wait || may_come_free() => Err(Stop::Locked),
            other => other,
        }
    }
}
