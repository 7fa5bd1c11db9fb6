//! The answers to the helper that replays the host's changes. Nothing here changes the host.
//!
//! Each lookup shows the helper the names as they were before the change, and the change then seems to succeed. The
//! kernel may keep none of these answers, so every other process asks again and gets the truth.

use std::ffi::OsStr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::MappedMutexGuard;
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::entries::{self, LookupResult};
use super::entry::{Entry, describe};
use super::files::Opened;
use crate::backing::coherence::Refresh;
use crate::backing::coherence::replay::{ChangeKind, HostChange, Replay};
use crate::backing::nodes::{IsFree, Name};
use crate::backing::sqlite::SqliteRole;
use crate::backing::{Backing, Child, Halt, HaltResult, Handle, HandleId, Node, NodeId, RequestContext, Result, Stat};

/// A missing name that the kernel must not remember.
const MISSING: LookupResult = LookupResult::Missing(Duration::ZERO);

/// Locks the replay that is under way. With none, the helper may do nothing, and the call fails with `EPERM`.
fn current_replay(backing: &Backing) -> Result<MappedMutexGuard<'_, Replay>> {
    backing.coherence.replayer.current().ok_or(Errno::PERM)
}

/// Attributes for a file that is not there.
fn made_up_stat(backing: &Backing, kind: FileType) -> Result<Stat> {
    let mut stat = backing.nodes.host.cached_stat(&backing.nodes.host.top)?.with_kind(kind);
    stat.raw.stx_size = 0;
    stat.raw.stx_nlink = 1;
    stat.raw.stx_mode |= 0o777;
    Ok(stat)
}

/// An entry for a file that is not there, and has no node.
fn made_up_entry(backing: &Backing, is_dir: bool) -> Result<Entry> {
    let kind = if is_dir { FileType::Directory } else { FileType::RegularFile };
    Ok(Entry::uncached(backing.nodes.table.unused_id(), made_up_stat(backing, kind)?))
}

/// An entry for a node under a name that it no longer has, or `None` if the node has been forgotten. With `loses_link`,
/// the count of links includes that name.
fn entry_as_before(
    backing: &Backing,
    context: RequestContext,
    node: &Arc<Node>,
    loses_link: bool,
) -> HaltResult<Option<Entry>> {
    let real = backing.nodes.with_file(&backing.nodes.target(node.clone()), |file| Stat::of(file));
    let stat = match real {
        Ok(mut stat) => {
            backing.coherence.follow_growth(context, node, &stat)?;
            stat.raw.stx_nlink += u32::from(loses_link);
            stat
        }
        Err(_) => made_up_stat(backing, node.kind)?,
    };
    backing.coherence.report_attributes(node, &stat, false);
    let is_counted = backing.nodes.table.count_lookup(node);
    Ok(is_counted.then(|| Entry::uncached(node.id, stat)))
}

/// An entry for the file that has lost `name`. The entry is of the old node, for the sake of those who watch that very
/// file. It is made up if there is no such node, or a new file has taken its number and with it the node.
fn entry_for_lost_name(
    backing: &Backing,
    context: RequestContext,
    name: &Name,
    old_node: Option<&Arc<Node>>,
    change: &HostChange,
) -> HaltResult<Entry> {
    let is_moved = name.is(&change.name.parent, &change.name.name) && matches!(change.kind, ChangeKind::Rename { .. });
    if let Some(node) = old_node
        && node.is_dir() == change.is_dir
        && !backing.nodes.leads_to(name, node)
    {
        if !(is_moved && node.is_dir()) {
            node.lose_name(name);
        }
        if let Some(entry) = entry_as_before(backing, context, node, !is_moved)? {
            return Ok(entry);
        }
    }
    Ok(made_up_entry(backing, change.is_dir)?)
}

/// Answers a lookup by the helper. Until the change is done, the names that it concerns look as they did before it.
pub fn lookup(backing: &Backing, context: RequestContext, child: &Child, is_free: IsFree) -> HaltResult<LookupResult> {
    let replay = current_replay(backing)?;
    let change = replay.change.clone();
    let is_done = replay.is_done;
    drop(replay);

    let is_asked = |name: &Name| name.is(&child.parent.node, child.name);
    if !change.names().any(is_asked) {
        return lookup_ancestor(backing, context, child, &change, is_free);
    }
    if is_done {
        return lookup_if_known(backing, context, child, is_free);
    }
    let found = match &change.kind {
        ChangeKind::Create => MISSING,
        ChangeKind::Edit(_) => match lookup_if_known(backing, context, child, is_free) {
            Ok(LookupResult::Missing(_)) | Err(Halt::Fail(_)) => {
                LookupResult::Entry(made_up_entry(backing, change.is_dir)?)
            }
            other => other?,
        },
        ChangeKind::Rename { to, replaced: None } if is_asked(to) => MISSING,
        ChangeKind::Rename { to, replaced } if is_asked(to) => {
            LookupResult::Entry(entry_for_lost_name(backing, context, to, replaced.as_ref(), &change)?)
        }
        ChangeKind::Rename { .. } | ChangeKind::Remove => {
            LookupResult::Entry(entry_for_lost_name(backing, context, &change.name, change.node.as_ref(), &change)?)
        }
    };
    if let Ok(mut replay) = current_replay(backing) {
        replay.unseen_names.retain(|name| !is_asked(name));
    }
    Ok(found)
}

/// Looks a name up on the host if the kernel may know it already. Any other name seems to be missing.
fn lookup_if_known(
    backing: &Backing,
    context: RequestContext,
    child: &Child,
    is_free: IsFree,
) -> HaltResult<LookupResult> {
    match backing.nodes.child(&child.parent.node, child.name) {
        Some(_) => entries::lookup(backing, context, child, is_free),
        None => Ok(MISSING),
    }
}

/// Looks up a directory above the change. If the host has removed that too, as `rm -r` does, it looks as it did before.
fn lookup_ancestor(
    backing: &Backing,
    context: RequestContext,
    child: &Child,
    change: &HostChange,
    is_free: IsFree,
) -> HaltResult<LookupResult> {
    let real = entries::lookup(backing, context, child, is_free);
    if !matches!(real, Ok(LookupResult::Missing(_)) | Err(Halt::Fail(Errno::STALE))) {
        return real;
    }
    let mut above = change.names().flat_map(|name| name.parent.self_and_ancestors());
    match above.find(|node| node.name().is_some_and(|name| name.is(&child.parent.node, child.name))) {
        Some(node) => Ok(entry_as_before(backing, context, &node, false)?.map_or(MISSING, LookupResult::Entry)),
        None => real,
    }
}

/// Lets a change of the name seem to succeed. If the kernel had a real entry cached and so skipped the lookup,
/// it would apply the change to a real file. The call then fails with `ESTALE`.
pub fn change_name(backing: &Backing, parent: NodeId, name: &OsStr) -> Result<()> {
    let mut replay = current_replay(backing)?;
    if replay.change.name.parent.id != parent || *replay.change.name.name != *name || replay.is_done {
        return Err(Errno::PERM);
    }
    if !replay.unseen_names.is_empty() {
        return Err(Errno::STALE);
    }
    replay.is_done = true;
    Ok(())
}

/// Lets the creation of a name seem to succeed.
pub fn make(backing: &Backing, parent: NodeId, name: &OsStr) -> Result<Entry> {
    change_name(backing, parent, name)?;
    let is_dir = current_replay(backing)?.change.is_dir;
    made_up_entry(backing, is_dir)
}

/// The attributes of what the helper has reached, which may be made up or gone.
pub fn attributes(backing: &Backing, context: RequestContext, id: NodeId) -> HaltResult<Entry> {
    let Ok(node) = backing.nodes.get(id) else {
        let is_dir = current_replay(backing)?.change.is_dir;
        return Ok(Entry::uncached(id, made_up_entry(backing, is_dir)?.stat));
    };
    match super::attributes::get(backing, context, id, None) {
        Err(Halt::Fail(_)) if node.is_dir() => Ok(Entry::uncached(id, made_up_stat(backing, node.kind)?)),
        other => other,
    }
}

/// Lets a `setattr` seem to succeed, and gives the present attributes. The kernel applies that reply however old it is
/// by then, so nobody may refresh the file until the helper's call has returned.
pub fn set_attributes(backing: &Backing, context: RequestContext, id: NodeId) -> HaltResult<Entry> {
    let Ok(node) = backing.nodes.get(id) else { return attributes(backing, context, id) };
    context.ensure_may_wait()?;
    // The helper's call may be in its second attempt, and still hold the refresh of its first.
    current_replay(backing)?.refresh = None;
    let refresh = Refresh::begin(&node);
    let entry = backing.nodes.with_file(&backing.nodes.target(node.clone()), |file| {
        let stat = Stat::of(file)?;
        let stat = if stat.is_file() { backing.coherence.raise_size(&refresh, &node, stat) } else { stat };
        Ok::<_, Errno>(describe(backing, &node, file, stat))
    })?;
    current_replay(backing)?.refresh = Some(refresh);
    Ok(entry)
}

/// Lets an open seem to succeed, with a handle that is in no table and has no file.
pub fn open(id: NodeId) -> Opened {
    let handle = Arc::new(Handle::new(HandleId(0), id, OFlags::WRONLY, false, SqliteRole::None));
    Opened { handle, keep_cache: true, wants_flush: false, is_new: false }
}
