//! What the kernel is told about a file, and the directory through which its name is looked at or changed.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::backing::nodes::{IsFree, Name};
use crate::backing::{Backing, Child, HaltResult, Node, NodeId, RequestContext, Result, Stat, Target};
use crate::sys::filesystem::Filesystem;

/// A file's attributes, and for how long the kernel may rely on them and on its name.
pub struct Entry {
    pub id: NodeId,
    /// The file's `st_ino`.
    pub inode_number: u64,
    pub stat: Stat,
    pub entry_timeout: Duration,
    pub attribute_timeout: Duration,
}

impl Entry {
    /// An entry whose name and attributes the kernel must not keep. It may stand for no node.
    pub fn uncached(id: NodeId, stat: Stat) -> Self {
        Self { id, inode_number: id.0, stat, entry_timeout: Duration::ZERO, attribute_timeout: Duration::ZERO }
    }
}

/// Prepares the attributes of a file that is open, and notes that the kernel gets them.
pub(super) fn describe(backing: &Backing, node: &Node, file: &OwnedFd, mut stat: Stat) -> Entry {
    let attribute_timeout = backing.coherence.report_attributes(node, &stat, true);
    if let Some(groups) = &backing.groups {
        stat = groups.shown(file, stat);
    }
    // The file's name in the history does not count as a link inside.
    if node.is_in_history() && node.is_removed() {
        stat.raw.stx_nlink = stat.raw.stx_nlink.saturating_sub(1);
    }
    Entry {
        id: node.id,
        inode_number: inode_number(backing, &stat),
        stat,
        entry_timeout: Duration::ZERO,
        attribute_timeout,
    }
}

/// The `st_ino` that the file shows inside.
fn inode_number(backing: &Backing, stat: &Stat) -> u64 {
    backing.nodes.table.inode_number(stat.device, stat.raw.stx_ino)
}

/// A directory whose entries are being looked at or changed. It is watched from before the first look.
pub(super) struct Parent<'a> {
    backing: &'a Backing,
    pub node: &'a Arc<Node>,
    pub stat: Stat,
    pub file: OwnedFd,
    /// The directory is on a pseudo-filesystem, and so is shown as empty.
    pub is_pseudo: bool,
    /// The count of the host's changes in the directory, from before the first look.
    pub changes: u32,
}

impl<'a> Parent<'a> {
    /// Opens the directory by its path.
    pub fn open(backing: &'a Backing, target: &'a Target) -> Result<Self> {
        Self::open_with(backing, target, || backing.nodes.open_verified(target, OFlags::PATH | OFlags::DIRECTORY))
    }

    /// Watches the directory, and then gets its descriptor and attributes from `open`.
    pub fn open_with(
        backing: &'a Backing,
        target: &'a Target,
        open: impl FnOnce() -> Result<(OwnedFd, Stat)>,
    ) -> Result<Self> {
        backing.coherence.watch(target);
        let changes = target.node.directory().changes;
        let (file, stat) = open()?;
        let is_pseudo = backing.nodes.host.filesystem(&file, &stat) == Filesystem::Pseudo;
        Ok(Self { backing, node: &target.node, stat, file, is_pseudo, changes })
    }

    /// Opens the directory in which `child` is about to change.
    pub fn open_to_change(backing: &'a Backing, child: &'a Child) -> Result<Self> {
        let parent = Self::open(backing, &child.parent)?;
        if parent.is_pseudo {
            return Err(Errno::ACCESS);
        }
        parent.node.cache().note_own_change();
        // The kernel does not hear of every such change, nor of one made where the directory is mounted a second time.
        for node in backing.nodes.table.nodes_of_file(&parent.stat) {
            backing.coherence.invalidate_listing(&node);
        }
        Ok(parent)
    }

    /// The attributes of an entry. A filesystem that is mounted there is not asked, since it may be stuck.
    pub fn stat_entry(&self, name: &OsStr) -> Result<Stat> {
        let stat = Stat::cached_at(&self.file, name)?;
        if self.node.is_remote && stat.device == self.stat.device { Stat::at(&self.file, name) } else { Ok(stat) }
    }

    /// Whether an entry is hidden because it lies on a pseudo-filesystem. Such a filesystem shows only its top
    /// directory.
    pub fn is_hidden_as_pseudo(&self, name: &OsStr, stat: &Stat) -> Result<bool> {
        if stat.device == self.stat.device {
            return Ok(self.is_pseudo);
        }
        Ok(!stat.is_dir() && self.backing.nodes.host.filesystem_at(&self.file, name, stat)? == Filesystem::Pseudo)
    }

    /// Must come before [`Self::record_lookup`] where the entry may be a file that is open already.
    pub fn follow_growth(&self, context: RequestContext, stat: &Stat) -> HaltResult<()> {
        for node in self.backing.nodes.table.nodes_of_file(stat) {
            self.backing.coherence.follow_growth(context, &node, stat)?;
        }
        Ok(())
    }

    /// Finds or makes the node for an entry, counts one lookup of it, and prepares its attributes.
    pub fn record_lookup(&self, name: &OsStr, mut stat: Stat, is_free: IsFree) -> Result<(Arc<Node>, Entry)> {
        let Backing { nodes, coherence, groups, .. } = self.backing;
        let is_mountpoint = stat.device != self.stat.device;
        let is_remote = if is_mountpoint {
            nodes.host.filesystem_at(&self.file, name, &stat)? == Filesystem::Remote
        } else {
            self.node.is_remote
        };
        let name = Name::new(self.node, name);
        let (node, moved) = nodes.record_lookup(name.clone(), &stat, is_remote, is_free);
        coherence.note_moves(moved);
        if node.is_dir() {
            let is_watch_new = coherence.watch_new(&node);
            // What changed between the look and the start of the watch has raised no event.
            if is_watch_new
                && let Ok(fresh) = self.stat_entry(&name.name)
                && node.is(&fresh)
            {
                stat = fresh;
            }
        }
        // The server of a filesystem that is mounted here was not asked, so the attributes may be old.
        let is_from_cache = is_mountpoint && is_remote;
        let number = inode_number(self.backing, &stat);
        // The reply shows an alias's id as its number, so the kernel has to ask again.
        let is_alias = node.id.0 != number;
        let mut attribute_timeout = coherence.report_attributes(&node, &stat, !is_alias && !is_from_cache);
        let entry_timeout = coherence.entry_timeout(&name, node.kind, self.changes);
        if self.node.directory().changes != self.changes {
            attribute_timeout = Duration::ZERO;
        }
        if !is_from_cache && let Some(groups) = groups {
            stat = groups.shown_at(&self.file, Path::new(&*name.name), stat);
        }
        let entry = Entry { id: node.id, inode_number: number, stat, entry_timeout, attribute_timeout };
        Ok((node, entry))
    }
}
