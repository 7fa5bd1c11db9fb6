//! Opening, creating and closing files.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::{self, Errno};

use super::entry::{Entry, Parent, describe};
use super::sqlite_index;
use crate::access::RealPath;
use crate::backing::host::{open_in, reopen, stale_if_moved};
use crate::backing::nodes::IsFree;
use crate::backing::retry::OpenFallback;
use crate::backing::sqlite::{self, SqliteRole};
use crate::backing::{
    Backing, Child, DRAFT, EXEC, HaltResult, Handle, HandleId, LockOwner, Node, RequestContext, Result, Stat, Target,
};
use crate::sys::{fd_path, thread::with_umask};

/// For how long after a change a directory is listed anew each time.
const QUIET_AFTER: Duration = Duration::from_secs(2);

/// A new handle, with what the reply to its open tells the kernel.
pub struct Opened {
    pub handle: Arc<Handle>,
    /// What the kernel has cached of the content is still right.
    pub keep_cache: bool,
    /// Each `close` must be reported, for the sake of locks or of late errors.
    pub wants_flush: bool,
    /// The file was made by this open, so the kernel has no other open of it.
    pub is_new: bool,
}

/// The flags that the host's descriptor takes over. `O_APPEND` is not among them, because flushes of
/// mapped pages may come through any handle. `O_NONBLOCK` keeps a FIFO that the host has put in the
/// file's place from holding up a worker.
fn host_flags(flags: OFlags) -> OFlags {
    let access = if flags & OFlags::ACCMODE == OFlags::ACCMODE { OFlags::RDWR } else { flags & OFlags::ACCMODE };
    access | (flags & (OFlags::NOATIME | OFlags::DIRECTORY)) | OFlags::NONBLOCK | OFlags::NOCTTY
}

/// Opens a directory for a listing that has come with no open. The kernel may keep that listing only if the watch
/// will report each change, and the directory has been quiet for a while, since one change tends to bring another.
pub fn open_to_list(backing: &Backing, tid: u32, target: &Target) -> Result<Opened> {
    let is_watched = backing.coherence.watch(target).is_active();
    let flags = OFlags::RDONLY | OFlags::DIRECTORY;
    let (file, stat) = backing.nodes.open_verified(target, flags)?;
    let name = target.path.file_name().unwrap_or_default();
    // A copy of a directory gets its hidden group or ACL only if the guard sees each listing of the original.
    let must_be_seen = match &backing.groups {
        Some(groups) => groups.note_opened(tid, &file, &stat, name),
        None => false,
    };
    let is_quiet = Stat::time(stat.raw.stx_ctime).elapsed().is_ok_and(|age| age > QUIET_AFTER);
    let keep_cache = is_watched && is_quiet && !must_be_seen && !backing.nodes.table.is_aliased(&target.node);
    let handle = backing.handles.add(&target.node, file, flags, SqliteRole::None);
    Ok(Opened { handle, keep_cache, wants_flush: false, is_new: false })
}

/// Gives a handle that a request is about to use.
pub fn handle(backing: &Backing, id: HandleId) -> Result<Arc<Handle>> {
    let handle = backing.handles.get(id)?;
    note_use(backing, &handle);
    Ok(handle)
}

/// Notes a request through a handle, which proves that the kernel has finished opening it.
fn note_use(backing: &Backing, handle: &Handle) {
    let stamp = handle.drops_pages_for.lock().take();
    if let Some(stamp) = stamp
        && let Ok(node) = backing.nodes.get(handle.node)
    {
        node.cache().note_pages_dropped(stamp);
    }
}

/// Opens a file or a directory.
pub fn open(
    backing: &Backing,
    context: RequestContext,
    target: &Target,
    flags: OFlags,
    is_free: IsFree,
) -> HaltResult<Opened> {
    let node = &target.node;
    let coherence = &backing.coherence;
    // Replaying the file's creation displaces its entry, and a program that had been started through that
    // entry would find its own path deleted. So an `execve` waits for the replay, and then starts again.
    if flags.contains(EXEC) && coherence.has_new_name(node) && backing.retries.can_retry(context.tid) {
        coherence.replayer.flush(context)?;
        return Err(Errno::STALE.into());
    }
    if node.is_dir() {
        coherence.watch(target);
    }
    let (file, stat) = open_on_host(backing, context, target, flags)?;
    // The old file can still be reached through its other names, or through a descriptor that is open.
    if coherence.may_have_stale_name(node) && backing.retries.can_retry(context.tid) {
        return Err(Errno::STALE.into());
    }
    sqlite_index::before_open(backing, context, target, &stat, flags, is_free)?;
    if flags.contains(EXEC) {
        fs::accessat(CWD, fd_path(&file), fs::Access::EXEC_OK, AtFlags::EACCESS)?;
    }
    let role = sqlite_role(backing, node, &target.path, flags, &file, &stat, is_free);
    // Only the draft is emptied if there is one, and the host's file stays as it is.
    let stat = if flags.contains(OFlags::TRUNC | DRAFT) {
        node.cache().note_kernel_only_change(0);
        stat
    } else if flags.contains(OFlags::TRUNC) {
        truncate(backing, node, &file, flags)?
    } else {
        let stat = coherence.prepare_open(context, node, &file, stat)?;
        confirm_size(backing, context, node, &stat, flags, role)?;
        stat
    };
    if flags & OFlags::ACCMODE != OFlags::WRONLY
        && let Some(groups) = &backing.groups
    {
        groups.note_opened(context.tid, &file, &stat, target.path.file_name().unwrap_or_default());
    }
    let is_first_open = !node.cache().may_have_pages() && !node.has_handle(|_| true);
    let mut opened = add_handle(backing, node, file, &stat, flags, role);
    let only_reads_through_cache = !opened.handle.writable && !opened.handle.is_direct;
    if is_first_open && stat.is_file() && only_reads_through_cache && !node.is_remote {
        let is_sent = coherence.send_content(node, &opened.handle, stat.version());
        opened.keep_cache |= is_sent;
    }
    if flags.contains(EXEC) && coherence.replayer.is_opening(node.id) {
        if let Err(halt) = context.ensure_may_wait() {
            abandon(backing, &opened.handle);
            return Err(halt);
        }
        coherence.replayer.wait_until_closed(node.id);
    }
    Ok(opened)
}

/// Opens the node's file by its path or, in a second attempt for which that fails, through a descriptor.
fn open_on_host(
    backing: &Backing,
    context: RequestContext,
    target: &Target,
    flags: OFlags,
) -> HaltResult<(OwnedFd, Stat)> {
    let file = match backing.nodes.open_verified(target, host_flags(flags)) {
        Err(Errno::STALE) => match backing.retries.fallback(context.tid, target.node.id) {
            OpenFallback::Retry => return Err(Errno::STALE.into()),
            OpenFallback::Found(file) => reopen(file, host_flags(flags))?,
            OpenFallback::OpenHandle => {
                let handle = target.node.any_handle().ok_or(Errno::NOENT)?;
                reopen(handle.file()?, host_flags(flags))?
            }
        },
        // The host has a lease on the file, whose break a plain open waits for.
        Err(Errno::AGAIN) if target.node.kind == FileType::RegularFile && !flags.contains(OFlags::NONBLOCK) => {
            context.ensure_may_wait()?;
            let (file, _) = backing.nodes.open_verified(target, OFlags::PATH)?;
            reopen(file, host_flags(flags) - OFlags::NONBLOCK)?
        }
        other => return Ok(other?),
    };
    let stat = Stat::of(&file)?;
    Ok((file, stat))
}

/// Makes sure that the kernel has the file's size. Only a reply can lower that. So where it may be wrong, the open
/// fails with `ESTALE` once, and the lookup of the kernel's second attempt sets it.
fn confirm_size(
    backing: &Backing,
    context: RequestContext,
    node: &Node,
    stat: &Stat,
    flags: OFlags,
    role: SqliteRole,
) -> Result<()> {
    let uses_cache = flags & OFlags::ACCMODE != OFlags::WRONLY && role != SqliteRole::Shared;
    if !stat.is_file() || node.cache().has_size(stat.raw.stx_size) {
        return Ok(());
    }
    if backing.retries.is_second_open_of(context.tid, node.id) {
        node.cache().confirm_size(stat.version());
    } else if uses_cache && backing.retries.can_retry(context.tid) {
        return Err(Errno::STALE);
    }
    Ok(())
}

/// What a file that has just been opened is to SQLite.
fn sqlite_role(
    backing: &Backing,
    node: &Node,
    path: &RealPath,
    flags: OFlags,
    file: &OwnedFd,
    stat: &Stat,
    is_free: IsFree,
) -> SqliteRole {
    // Only the index leaves the guard's sight, so rules about the database and its log are no obstacle.
    let can_share = || {
        backing.handover.is_enabled()
            && !node.is_remote
            && !flags.contains(DRAFT)
            && is_free(&sqlite::index_beside(path))
    };
    if !stat.is_file() {
        return SqliteRole::None;
    }
    SqliteRole::of(path.file_name().unwrap_or_default(), flags, file, stat.raw.stx_size, can_share)
}

/// Empties a file for `O_TRUNC`, which Linux honours even in an open for reading. Gives the new attributes.
fn truncate(backing: &Backing, node: &Node, file: &OwnedFd, flags: OFlags) -> Result<Stat> {
    let _own = backing.coherence.own_change(|| node.name());
    if flags & OFlags::ACCMODE == OFlags::RDONLY {
        reopen(file, OFlags::WRONLY | OFlags::TRUNC)?;
    } else {
        fs::ftruncate(file, 0)?;
    }
    node.cache().note_own_truncation(0);
    Stat::of(file)
}

/// Makes the handle for a file that is open on the host, and decides what the reply tells the kernel.
fn add_handle(backing: &Backing, node: &Node, file: OwnedFd, stat: &Stat, flags: OFlags, role: SqliteRole) -> Opened {
    let handle = backing.handles.add(node, file, flags, role);
    let version = stat.version();
    let mut cache = node.cache();
    // An open that bypasses the cache leaves the pages to those that use them.
    let keep_cache = if handle.is_direct { true } else { cache.open_cached(version) };
    // Nothing of a shared database may stay cached.
    if role == SqliteRole::Shared && cache.take_kept_attributes() {
        backing.coherence.drop_attributes(node);
    }
    drop(cache);
    if !keep_cache && version.is_settled {
        *handle.drops_pages_for.lock() = Some(version.stamp);
    }
    // A file that is made only to be written is not one that programs lock.
    let may_be_locked = handle.writable && !flags.contains(OFlags::WRONLY | OFlags::EXCL);
    let wants_flush = may_be_locked
        || flags.contains(DRAFT)
        || (handle.writable && handle.is_remote)
        || backing.locks.has_any(node.id);
    Opened { handle, keep_cache, wants_flush, is_new: false }
}

/// Creates and opens a file. The host may have been quicker, and then its file is opened, unless it `must_be_new`.
pub fn create(
    backing: &Backing,
    child: &Child,
    flags: OFlags,
    must_be_new: bool,
    (mode, umask): (u32, u32),
    is_free: IsFree,
) -> Result<(Entry, Opened)> {
    let parent = Parent::open_to_change(backing, child)?;
    let _own = backing.coherence.own_change(|| Some(child.to_name()));
    let open = |extra, mode| {
        let name = child.name.as_encoded_bytes();
        backing.space.retry_if_full(|| open_in(&parent.file, name, host_flags(flags) | extra, mode))
    };
    let (file, is_new) = match with_umask(mode, umask, |mode| open(OFlags::CREATE | OFlags::EXCL, mode)) {
        Err(Errno::EXIST) if !must_be_new => {
            let opened = open(OFlags::empty(), Mode::empty());
            (opened.map_err(stale_if_moved)?, false)
        }
        created => (created?, true),
    };
    let mut stat = Stat::of(&file)?;
    if !stat.is_file() {
        return Err(Errno::STALE);
    }
    if !is_new && flags.contains(OFlags::TRUNC) {
        fs::ftruncate(reopen(&file, OFlags::WRONLY)?, 0)?;
        stat = Stat::of(&file)?;
    }
    let (node, entry) = parent.record_lookup(child.name, stat, is_free)?;
    if is_new {
        node.mark_new();
    }
    let role = match sqlite_role(backing, &node, &child.path, flags, &file, &stat, is_free) {
        SqliteRole::Shared if is_new && !sqlite::could_have_made(child.name, mode) => SqliteRole::None,
        role => role,
    };
    let attribute_timeout = if role == SqliteRole::Shared { Duration::ZERO } else { entry.attribute_timeout };
    let opened = add_handle(backing, &node, file, &stat, flags, role);
    Ok((Entry { attribute_timeout, ..entry }, Opened { is_new, ..opened }))
}

/// Creates a file with no name, which is judged as `child` until it is linked.
pub fn create_unnamed(
    backing: &Backing,
    child: &Child,
    flags: OFlags,
    (mode, umask): (u32, u32),
) -> Result<(Entry, Opened)> {
    let parent = Parent::open_to_change(backing, child)?;
    let wanted = host_flags(flags) | OFlags::TMPFILE | (flags & OFlags::EXCL);
    let file =
        with_umask(mode, umask, |mode| backing.space.retry_if_full(|| open_in(&parent.file, b".", wanted, mode)))?;
    let stat = Stat::of(&file)?;
    let pin = io::fcntl_dupfd_cloexec(&file, 0)?;
    // The node is made with the name and loses it at once, as a removed file is judged by its last name.
    let node = backing.nodes.table.create(&stat, parent.node.is_remote, child.to_name());
    node.drop_name(parent.node, child.name);
    node.set_pin(pin);
    node.mark_unnamed();
    node.mark_new();
    let entry = Entry { attribute_timeout: Duration::ZERO, ..describe(backing, &node, &file, stat) };
    Ok((entry, add_handle(backing, &node, file, &stat, flags, SqliteRole::None)))
}

/// Handles one `close` of a descriptor, which ends the locks of the process `owner`.
pub fn flush(backing: &Backing, handle: &Handle, owner: LockOwner) -> Result<()> {
    backing.locks.release(handle, Some(owner), true);
    // A network filesystem reports late errors at each close, so a copy of the descriptor is closed.
    if handle.is_remote && handle.writable {
        crate::sys::process::close_checked(io::fcntl_dupfd_cloexec(handle.file()?, 0)?)?;
    }
    Ok(())
}

/// Whether a handle's release can wait a moment: it holds no lock, no answer and no unsent data.
pub fn can_defer_release(handle: &Handle) -> bool {
    !handle.is_remote
        && handle.attachment.get().is_none()
        && handle.draft.get().is_none()
        && !handle.has_locked.load(Ordering::Relaxed)
}

/// Handles the last `close` of a handle.
pub fn release(backing: &Backing, id: HandleId) {
    let Some(handle) = backing.handles.remove(id) else { return };
    note_use(backing, &handle);
    let mut is_still_open = false;
    if let Ok(node) = backing.nodes.get(handle.node) {
        node.remove_handle(id);
        is_still_open = node.has_handle(|_| true);
    }
    backing.locks.release(&handle, None, is_still_open);
}

/// Takes back an open whose reply the kernel has not got, and so has not dropped any pages for.
pub fn abandon(backing: &Backing, handle: &Handle) {
    *handle.drops_pages_for.lock() = None;
    release(backing, handle.id);
}
