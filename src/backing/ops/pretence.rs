//! The answers to the helper that repeats the host's changes. Nothing here changes the host.
//!
//! Each lookup shows the helper the names as they were before the change, and the change then seems to
//! succeed. The kernel may keep none of these answers, so every other process asks again and gets the truth.

use std::ffi::OsStr;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::entries::{self, Found};
use super::entry::{Entry, describe};
use super::files::Opened;
use crate::backing::coherence::Refresh;
use crate::backing::coherence::replay::{Action, Change};
use crate::backing::nodes::{IsFree, Name};
use crate::backing::sqlite::Role;
use crate::backing::{Backing, Child, Context, Halt, Handle, HandleId, Node, NodeId, Result, Stat, Step};

const NOTHING: Found = Found::Nothing(Duration::ZERO);

fn current(backing: &Backing) -> Result<(Change, bool)> {
    let pretence = backing.coherence.replayer.pretence().ok_or(Errno::PERM)?;
    Ok((pretence.change.clone(), pretence.is_done))
}

/// Attributes for a file that is not there.
fn invented(backing: &Backing, kind: FileType) -> Result<Stat> {
    let mut stat = backing.nodes.host.identify(&backing.nodes.host.top)?.with_kind(kind);
    (stat.raw.stx_size, stat.raw.stx_nlink) = (0, 1);
    stat.raw.stx_mode |= 0o777;
    Ok(stat)
}

fn made_up(backing: &Backing, is_dir: bool) -> Result<Entry> {
    let kind = if is_dir { FileType::Directory } else { FileType::RegularFile };
    Ok(Entry::fleeting(backing.nodes.table.unused_id(), invented(backing, kind)?))
}

/// An entry for a node under a name that it no longer has. With `loses_link`, it counts that name.
fn as_before(backing: &Backing, context: Context, node: &Arc<Node>, loses_link: bool) -> Step<Option<Entry>> {
    let real = backing.nodes.with_file(&backing.nodes.target(node.clone()), |file| Stat::of(file));
    if let Ok(stat) = &real {
        backing.coherence.follow_growth(context, node, stat)?;
    }
    let mut stat = real.or_else(|_| invented(backing, node.kind))?;
    if real.is_ok() {
        stat.raw.stx_nlink += u32::from(loses_link);
    }
    backing.coherence.report(node, &stat, false);
    Ok(backing.nodes.table.count_lookup(node).then(|| Entry::fleeting(node.id, stat)))
}

/// An entry for the file that has lost `name`. It is the old node, for the sake of those who watch that very
/// file, unless a new file has taken its number and with it the node.
fn lost(backing: &Backing, context: Context, name: &Name, node: Option<&Arc<Node>>, change: &Change) -> Step<Entry> {
    let is_moved = name.is(&change.name.parent, &change.name.name) && matches!(change.action, Action::Rename { .. });
    if let Some(node) = node.filter(|node| node.is_dir() == change.is_dir && !backing.nodes.leads_to(name, node)) {
        if !(is_moved && node.is_dir()) {
            node.lose_name(name);
        }
        if let Some(entry) = as_before(backing, context, node, !is_moved)? {
            return Ok(entry);
        }
    }
    Ok(made_up(backing, change.is_dir)?)
}

pub fn lookup(backing: &Backing, context: Context, child: &Child, is_free: IsFree) -> Step<Found> {
    let (change, is_done) = current(backing)?;
    let is_asked = |name: &Name| name.is(&child.parent.node, child.name);
    let really = || match backing.nodes.child(&child.parent.node, child.name) {
        Some(_) => entries::lookup(backing, context, child, is_free),
        None => Ok(NOTHING),
    };
    if !change.names().any(is_asked) {
        return on_the_way(backing, context, child, &change, is_free);
    }
    if is_done {
        return really();
    }
    let found = match &change.action {
        Action::Create => NOTHING,
        Action::Edit(_) => match really() {
            Ok(Found::Nothing(_)) | Err(Halt::Fail(_)) => Found::Entry(made_up(backing, change.is_dir)?),
            other => other?,
        },
        Action::Rename { to, replaced: None } if is_asked(to) => NOTHING,
        Action::Rename { to, replaced } if is_asked(to) => {
            Found::Entry(lost(backing, context, to, replaced.as_ref(), &change)?)
        }
        _ => Found::Entry(lost(backing, context, &change.name, change.node.as_ref(), &change)?),
    };
    if let Some(mut pretence) = backing.coherence.replayer.pretence() {
        pretence.unseen_names.retain(|name| !is_asked(name));
    }
    Ok(found)
}

/// Looks up a directory above the change. The host may have removed that too, as `rm -r` does.
fn on_the_way(backing: &Backing, context: Context, child: &Child, change: &Change, is_free: IsFree) -> Step<Found> {
    let real = entries::lookup(backing, context, child, is_free);
    if !matches!(real, Ok(Found::Nothing(_)) | Err(Halt::Fail(Errno::STALE))) {
        return real;
    }
    let mut above = change.names().flat_map(|name| [name.parent.clone()].into_iter().chain(name.parent.ancestors()));
    match above.find(|node| node.name().is_some_and(|name| name.is(&child.parent.node, child.name))) {
        Some(node) => Ok(as_before(backing, context, &node, false)?.map_or(NOTHING, Found::Entry)),
        None => real,
    }
}

/// Lets a change of the name seem to succeed. If the kernel had a real entry cached and so skipped the lookup,
/// it would apply the change to a real file. It is then sent back.
pub fn change_name(backing: &Backing, parent: NodeId, name: &OsStr) -> Result<()> {
    let mut pretence = backing.coherence.replayer.pretence().ok_or(Errno::PERM)?;
    if pretence.change.name.parent.id != parent || *pretence.change.name.name != *name || pretence.is_done {
        return Err(Errno::PERM);
    }
    if !pretence.unseen_names.is_empty() {
        return Err(Errno::STALE);
    }
    pretence.is_done = true;
    Ok(())
}

pub fn make(backing: &Backing, parent: NodeId, name: &OsStr) -> Result<Entry> {
    change_name(backing, parent, name)?;
    made_up(backing, current(backing)?.0.is_dir)
}

/// The attributes of what the helper has reached, which may be made up or gone.
pub fn attributes(backing: &Backing, context: Context, id: NodeId) -> Step<Entry> {
    let Ok(node) = backing.nodes.get(id) else {
        return Ok(Entry::fleeting(id, made_up(backing, current(backing)?.0.is_dir)?.stat));
    };
    match super::attributes::get(backing, context, id, None) {
        Err(Halt::Fail(_)) if node.is_dir() => Ok(Entry::fleeting(id, invented(backing, node.kind)?)),
        other => other,
    }
}

/// The kernel applies the reply to a `setattr` however old it is by then. So nobody may refresh the file
/// until the helper's call has returned.
pub fn set_attributes(backing: &Backing, context: Context, id: NodeId) -> Step<Entry> {
    let Ok(node) = backing.nodes.get(id) else { return attributes(backing, context, id) };
    context.allow_waiting()?;
    // The helper's call may be in its second attempt.
    backing.coherence.replayer.pretence().ok_or(Errno::PERM)?.refresh = None;
    let refresh = Refresh::begin(&node);
    let entry = backing.nodes.with_file(&backing.nodes.target(node.clone()), |file| {
        let stat = Stat::of(file)?;
        let stat = if stat.is_file() { backing.coherence.grow(&refresh, &node, stat) } else { stat };
        Ok::<_, Errno>(describe(backing, &node, file, stat))
    })?;
    backing.coherence.replayer.pretence().ok_or(Errno::PERM)?.refresh = Some(refresh);
    Ok(entry)
}

/// A handle that is in no table, and has no file.
pub fn open(id: NodeId) -> Opened {
    let handle = Arc::new(Handle::new(HandleId(0), id, OFlags::WRONLY, false, Role::None));
    Opened { handle, keep_cache: true, wants_flush: false, is_new: false }
}
