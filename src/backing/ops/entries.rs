//! Names in directories: looking them up and making them.

use std::path::Path;
use std::time::Duration;

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::entry::{Entry, Parent};
use super::sqlite_index;
use crate::backing::host::open_in;
use crate::backing::nodes::IsFree;
use crate::backing::{Backing, Child, HaltResult, NodeId, RequestContext, Result, Stat, Target};
use crate::sys::{fd_path, thread::with_umask};

/// Something to make, other than an open file.
#[derive(Clone, Copy)]
pub enum NewEntry<'a> {
    Directory { mode: u32, umask: u32 },
    Special { mode: u32, umask: u32, device: u32 },
    Symlink(&'a Path),
}

/// What a lookup has found.
#[allow(clippy::large_enum_variant, reason = "it is only passed on, and a box would cost each lookup an allocation")]
pub enum LookupResult {
    Entry(Entry),
    /// There is no such name, which the kernel may remember for this long.
    Missing(Duration),
}

/// Looks a name up. If it exists, one lookup of its node is counted.
pub fn lookup(backing: &Backing, context: RequestContext, child: &Child, is_free: IsFree) -> HaltResult<LookupResult> {
    sqlite_index::before_lookup(backing, context, child, is_free)?;
    let parent = Parent::open(backing, &child.parent).map_err(|errno| match errno {
        // After any failure but `ENOMEM` to confirm a name, the kernel may detach the mounts beneath it.
        Errno::MFILE | Errno::NFILE if backing.coherence.replayer.holds_mount(&child.path) => Errno::NOMEM,
        other => other,
    })?;
    // A second attempt at an open keeps the file. That is opened before it is looked at, so that descriptor and
    // attributes are of the same one.
    let held = if backing.retries.wants_file(context.tid) {
        open_in(&parent.file, child.name.as_encoded_bytes(), OFlags::PATH, Mode::empty()).ok()
    } else {
        None
    };
    let looked = match &held {
        Some(file) if !parent.node.is_remote => Stat::cached_of(file),
        _ => parent.stat_entry(child.name),
    };
    let stat = match looked {
        Ok(stat) if !parent.is_hidden_as_pseudo(child.name, &stat)? => stat,
        Ok(_) | Err(Errno::NOENT) => {
            backing.retries.found_nothing(context.tid);
            return Ok(LookupResult::Missing(
                backing.coherence.negative_entry_timeout(&child.to_name(), parent.changes),
            ));
        }
        Err(errno) => return Err(errno.into()),
    };
    parent.follow_growth(context, &stat)?;
    let (node, entry) = parent.record_lookup(child.name, stat, is_free)?;
    if node.is_dir() && backing.coherence.has_just_moved(node.id) {
        backing.retries.found_moved_directory(context.tid);
    }
    if let Some(file) = held {
        backing.retries.hold_file(context.tid, node.id, file);
    }
    Ok(LookupResult::Entry(entry))
}

/// Takes back lookups, which the kernel has made or which never reached it.
pub fn forget(backing: &Backing, id: NodeId, lookups: u64) {
    for node in backing.nodes.forget(id, lookups) {
        if node.is_dir() {
            backing.coherence.unwatch(&node);
        }
        // The last close of a removed file gives its space back.
        drop(node.take_pin());
    }
}

/// Makes a directory, a special file or a symlink, and counts one lookup of it.
pub fn make(backing: &Backing, child: &Child, what: NewEntry, is_free: IsFree) -> Result<Entry> {
    let parent = Parent::open_to_change(backing, child)?;
    let _own = backing.coherence.own_change(|| Some(child.to_name()));
    backing.space.retry_if_full(|| match what {
        NewEntry::Directory { mode, umask } => {
            with_umask(mode, umask, |mode| fs::mkdirat(&parent.file, child.name, mode))
        }
        NewEntry::Special { mode, umask, device } => with_umask(mode, umask, |bits| {
            fs::mknodat(&parent.file, child.name, FileType::from_raw_mode(mode), bits, device.into())
        }),
        NewEntry::Symlink(text) => fs::symlinkat(text, &parent.file, child.name),
    })?;
    let (node, entry) = parent.record_lookup(child.name, parent.stat_entry(child.name)?, is_free)?;
    node.mark_new();
    Ok(entry)
}

/// Gives the file `source` the further name `child`, and counts one lookup of that.
pub fn link(backing: &Backing, source: &Target, child: &Child, is_free: IsFree) -> Result<Entry> {
    let parent = Parent::open_to_change(backing, child)?;
    let (file, _) = backing.nodes.open_verified(source, OFlags::PATH)?;
    let _own = backing.coherence.own_change(|| Some(child.to_name()));
    let link = || fs::linkat(CWD, fd_path(&file), &parent.file, child.name, AtFlags::SYMLINK_FOLLOW);
    backing.space.retry_if_full(link)?;
    if source.node.is_unnamed() {
        backing.nodes.rename(&source.node, None, child.to_name());
    }
    let stat = Stat::of(&file)?;
    let (_, entry) = parent.record_lookup(child.name, stat, is_free)?;
    drop_attributes_of_others(backing, &stat, entry.id);
    Ok(entry)
}

/// Has the kernel fetch attributes again for the file's other nodes, which it takes for other files.
pub(super) fn drop_attributes_of_others(backing: &Backing, stat: &Stat, except: NodeId) {
    for node in backing.nodes.table.nodes_of_file(stat).filter(|node| node.id != except) {
        backing.coherence.drop_attributes(&node);
    }
}

pub fn read_link(backing: &Backing, target: &Target) -> Result<Vec<u8>> {
    let (link, _) = backing.nodes.open_verified(target, OFlags::PATH)?;
    Ok(fs::readlinkat(link, "", Vec::new())?.into_bytes())
}
