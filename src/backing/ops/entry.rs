//! What the kernel is told about a file.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::backing::nodes::{IsFree, Name};
use crate::backing::{Backing, Child, Context, Node, NodeId, Result, Stat, Step, Target};
use crate::sys::filesystem::Filesystem;

/// A file's attributes, and for how long the kernel may rely on them and on its name.
pub struct Entry {
    pub id: NodeId,
    /// The file's `st_ino`.
    pub number: u64,
    pub stat: Stat,
    pub name_lasts: Duration,
    pub attributes_last: Duration,
}

impl Entry {
    /// An entry that stands for no node, and that the kernel must not keep.
    pub fn fleeting(id: NodeId, stat: Stat) -> Self {
        Self { id, number: id.0, stat, name_lasts: Duration::ZERO, attributes_last: Duration::ZERO }
    }
}

/// Prepares the attributes of a file that is open, and notes that the kernel gets them.
pub(super) fn describe(backing: &Backing, node: &Node, file: &OwnedFd, stat: Stat) -> Entry {
    let attributes_last = backing.coherence.report(node, &stat, true);
    let mut stat = backing.groups.as_ref().map_or(stat, |groups| groups.shown(file, stat));
    if node.is_shelved() && node.is_removed() {
        stat.raw.stx_nlink = stat.raw.stx_nlink.saturating_sub(1);
    }
    Entry { id: node.id, number: number(backing, &stat), stat, name_lasts: Duration::ZERO, attributes_last }
}

fn number(backing: &Backing, stat: &Stat) -> u64 {
    backing.nodes.table.number(stat.device, stat.raw.stx_ino)
}

/// A directory whose entries are being looked at or changed. It is watched from before the first look.
pub(super) struct Parent<'a> {
    backing: &'a Backing,
    pub node: &'a Arc<Node>,
    pub stat: Stat,
    pub file: OwnedFd,
    pub is_sealed: bool,
    /// The count of the host's changes in it, from before the first look.
    pub changes: u32,
}

impl<'a> Parent<'a> {
    /// Opens the directory by its path.
    pub fn reach(backing: &'a Backing, target: &'a Target) -> Result<Self> {
        Self::with(backing, target, || backing.nodes.reach(target, OFlags::PATH | OFlags::DIRECTORY))
    }

    pub fn with(
        backing: &'a Backing,
        target: &'a Target,
        open: impl FnOnce() -> Result<(OwnedFd, Stat)>,
    ) -> Result<Self> {
        backing.coherence.watch(target);
        let changes = target.node.directory().changes;
        let (file, stat) = open()?;
        let is_sealed = backing.nodes.host.filesystem(&file, &stat) == Filesystem::Sealed;
        Ok(Self { backing, node: &target.node, stat, file, is_sealed, changes })
    }

    /// Opens the directory in which `child` is about to change.
    pub fn to_change(backing: &'a Backing, child: &'a Child) -> Result<Self> {
        let parent = Self::reach(backing, &child.parent)?;
        if parent.is_sealed {
            return Err(Errno::ACCESS);
        }
        parent.node.cache().note_own_change();
        // The kernel does not hear of every such change, nor of one made where the directory is mounted a second time.
        backing.nodes.table.of_file(&parent.stat).for_each(|node| backing.coherence.take_back_listing(&node));
        Ok(parent)
    }

    /// The attributes of an entry. A filesystem that is mounted there is not asked, since it may be stuck.
    pub fn look_at(&self, name: &OsStr) -> Result<Stat> {
        let stat = Stat::cached_at(&self.file, name)?;
        if self.node.is_remote && stat.device == self.stat.device { Stat::at(&self.file, name) } else { Ok(stat) }
    }

    /// Whether an entry lies on a sealed filesystem. Such a filesystem shows only its top directory.
    pub fn is_sealed_off(&self, name: &OsStr, stat: &Stat) -> Result<bool> {
        if stat.device == self.stat.device {
            return Ok(self.is_sealed);
        }
        Ok(!stat.is_dir() && self.backing.nodes.host.filesystem_at(&self.file, name, stat)? == Filesystem::Sealed)
    }

    /// Must come before [`Self::enter`] where the entry may be a file that is open already.
    pub fn follow_growth(&self, context: Context, stat: &Stat) -> Step<()> {
        for node in self.backing.nodes.table.of_file(stat) {
            self.backing.coherence.follow_growth(context, &node, stat)?;
        }
        Ok(())
    }

    /// Finds or makes the node for an entry, counts one lookup of it, and prepares its attributes.
    pub fn enter(&self, name: &OsStr, mut stat: Stat, is_free: IsFree) -> Result<(Arc<Node>, Entry)> {
        let Backing { nodes, coherence, groups, .. } = self.backing;
        let is_mounted = stat.device != self.stat.device;
        let is_remote = match is_mounted {
            true => nodes.host.filesystem_at(&self.file, name, &stat)? == Filesystem::Remote,
            false => self.node.is_remote,
        };
        let name = Name::new(self.node, name);
        let (node, moved) = nodes.enter(name.clone(), &stat, is_remote, is_free);
        coherence.note_moves(moved);
        // What changed between the look and the start of the watch has raised no event.
        if node.is_dir() && coherence.watch_new(&node) {
            stat = self.look_at(&name.name).ok().filter(|fresh| node.is(fresh)).unwrap_or(stat);
        }
        let is_from_cache = is_mounted && is_remote;
        let number = number(self.backing, &stat);
        // The reply shows an alias's id as its number, so the kernel has to ask again.
        let attributes_last = coherence.report(&node, &stat, node.id.0 == number && !is_from_cache);
        let name_lasts = coherence.name_lasts(&name, node.kind, self.changes);
        let attributes_last =
            if self.node.directory().changes == self.changes { attributes_last } else { Duration::ZERO };
        if let Some(groups) = groups.as_ref().filter(|_| !is_from_cache) {
            stat = groups.shown_at(&self.file, Path::new(&*name.name), stat);
        }
        let entry = Entry { id: node.id, number, stat, name_lasts, attributes_last };
        Ok((node, entry))
    }
}
