//! When the index of an SQLite database is handed over. `handover.rs` does the rest.

use std::ffi::OsString;

use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::entry::Parent;
use crate::backing::nodes::{IsFree, Name};
use crate::backing::sqlite::{Role, database_of_index};
use crate::backing::{Backing, Child, Context, Stat, Step, Target};
use crate::host::Task;
use crate::sys::thread::with_umask;

/// The name of the database, if thread `tid` is about to use it in WAL mode and can share it with other sides.
/// SQLite locks the database and opens its log before it turns to the index.
fn shared_database(backing: &Backing, tid: u32, index: &Name, is_free: IsFree) -> Option<OsString> {
    let name = database_of_index(&index.name).filter(|_| backing.handover.is_enabled())?.to_owned();
    let mut log = name.clone();
    log.push("-wal");
    let (database, log) = (backing.nodes.child(&index.parent, &name)?, backing.nodes.child(&index.parent, &log)?);
    let is_shared = log.has_handle(|handle| handle.sqlite == Role::Shared)
        && backing.locks.is_shared_by(database.id, Task::read(tid)?.pid())
        && is_free(&backing.nodes.path(index));
    is_shared.then_some(name)
}

/// Nothing can be mounted on a name while the kernel creates it. So an index that SQLite is about to create
/// is made here, as an empty file with the database's mode, which SQLite takes for a new one.
pub(super) fn before_lookup(backing: &Backing, context: Context, child: &Child, is_free: IsFree) -> Step<()> {
    if database_of_index(child.name).is_none() {
        return Ok(());
    }
    let name = child.to_name();
    backing.handover.before_lookup(context, &name)?;
    if let Some(database) = shared_database(backing, context.tid, &name, is_free) {
        let parent = Parent::to_change(backing, child)?;
        let _own = backing.coherence.own_change(|| Some(name));
        let make = |mode: Mode| fs::mknodat(&parent.file, child.name, FileType::RegularFile, mode, 0);
        // SQLite itself reports why there is no index, if there is none.
        let _ = parent.look_at(&database).and_then(|stat| with_umask(stat.permissions() & 0o777, 0, make));
    }
    Ok(())
}

/// Fails with `ESTALE` if the kernel's second attempt at this open will get the host's own file.
pub(super) fn before_open(
    backing: &Backing,
    context: Context,
    (target, stat): (&Target, &Stat),
    flags: OFlags,
    is_free: IsFree,
) -> Step<()> {
    let Some(name) = target.node.name().filter(|name| database_of_index(&name.name).is_some()) else { return Ok(()) };
    let is_possible = stat.is_file()
        && stat.raw.stx_nlink == 1
        && backing.retries.can_send_back(context.tid)
        && !backing.locks.is_claimed(target.node.id)
        && shared_database(backing, context.tid, &name, is_free).is_some();
    if is_possible {
        context.allow_waiting()?;
        let writable = flags & OFlags::ACCMODE != OFlags::RDONLY;
        if backing.handover.begin(context.tid, &name, (&target.path, stat), writable) {
            return Err(Errno::STALE.into());
        }
    }
    Ok(())
}
