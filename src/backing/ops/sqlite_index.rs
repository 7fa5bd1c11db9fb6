//! Decides when the index of an SQLite database is handed over. `handover.rs` does the rest.

use std::ffi::OsString;

use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::entry::Parent;
use crate::backing::nodes::{IsFree, Name};
use crate::backing::sqlite::{SqliteRole, database_of_index};
use crate::backing::{Backing, Child, HaltResult, RequestContext, Stat, Target};
use crate::host::Task;
use crate::sys::thread::with_umask;

/// The name of the database, if thread `tid` is about to use it in WAL mode and can share it with other sides.
/// SQLite locks the database and opens its log before it turns to the index.
fn shared_database(backing: &Backing, tid: u32, index: &Name, is_free: IsFree) -> Option<OsString> {
    if !backing.handover.is_enabled() {
        return None;
    }
    let database_name = database_of_index(&index.name)?.to_owned();
    let mut log_name = database_name.clone();
    log_name.push("-wal");
    let database = backing.nodes.child(&index.parent, &database_name)?;
    let log = backing.nodes.child(&index.parent, &log_name)?;
    if !log.has_handle(|handle| handle.sqlite == SqliteRole::Shared) {
        return None;
    }
    let pid = Task::read(tid)?.pid();
    let can_share = backing.locks.is_shared_by(database.id, pid) && is_free(&backing.nodes.path(index));
    can_share.then_some(database_name)
}

/// Must come before each lookup. For an index, it waits for any handover and makes the file if SQLite is about to.
///
/// Nothing can be mounted on a name while the kernel creates it. So the index is made here, as an empty file with the
/// database's mode, which SQLite takes for a new one.
pub(super) fn before_lookup(
    backing: &Backing,
    context: RequestContext,
    child: &Child,
    is_free: IsFree,
) -> HaltResult<()> {
    if database_of_index(child.name).is_none() {
        return Ok(());
    }
    let name = child.to_name();
    backing.handover.before_lookup(context, &name)?;
    if let Some(database) = shared_database(backing, context.tid, &name, is_free) {
        let parent = Parent::open_to_change(backing, child)?;
        let _own = backing.coherence.own_change(|| Some(name));
        let make = |mode: Mode| fs::mknodat(&parent.file, child.name, FileType::RegularFile, mode, 0);
        // SQLite itself reports why there is no index, if there is none.
        if let Ok(stat) = parent.stat_entry(&database) {
            let _ = with_umask(stat.permissions() & 0o777, 0, make);
        }
    }
    Ok(())
}

/// Must come before each open, and hands the file over if it is an index that can be shared. The call then fails with
/// `ESTALE`, and the kernel's second attempt gets the host's own file.
pub(super) fn before_open(
    backing: &Backing,
    context: RequestContext,
    target: &Target,
    stat: &Stat,
    flags: OFlags,
    is_free: IsFree,
) -> HaltResult<()> {
    let Some(name) = target.node.name() else { return Ok(()) };
    let is_possible = database_of_index(&name.name).is_some()
        && stat.is_file()
        && stat.raw.stx_nlink == 1
        && backing.retries.can_retry(context.tid)
        && !backing.locks.is_claimed(target.node.id)
        && shared_database(backing, context.tid, &name, is_free).is_some();
    if is_possible {
        context.ensure_may_wait()?;
        let writable = flags & OFlags::ACCMODE != OFlags::RDONLY;
        let is_mounted = backing.handover.begin(context.tid, &name, &target.path, stat, writable);
        if is_mounted {
            return Err(Errno::STALE.into());
        }
    }
    Ok(())
}
