//! Taking names away: removing and renaming.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{self, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::entries::drop_attributes_of_others;
use super::entry::Parent;
use crate::access::RealPath;
use crate::backing::host::{has_moved, open_in};
use crate::backing::{Backing, Child, Node, Result, Stat};

/// The largest file that a rename is compared with.
const MAX_COMPARED: u64 = 1 << 20;

/// A removal that is ready to be judged: it holds the file that is about to lose a name, and its directory.
pub struct Removal<'a> {
    backing: &'a Backing,
    child: &'a Child<'a>,
    parent: Parent<'a>,
    file: OwnedFd,
    stat: Stat,
}

impl<'a> Removal<'a> {
    pub fn prepare(backing: &'a Backing, child: &'a Child<'a>) -> Result<Self> {
        let parent = Parent::open_to_change(backing, child)?;
        let (file, stat) = open_entry(&parent, child)?;
        Ok(Self { backing, child, parent, file, stat })
    }

    pub fn kind(&self) -> FileType {
        self.stat.kind()
    }

    /// Carries out the removal. `take_away` removes the name, and says whether it has given the file one in the history
    /// instead.
    pub fn perform<E>(
        self,
        take_away: impl FnOnce(Unlinking) -> std::result::Result<bool, E>,
    ) -> std::result::Result<(), E> {
        let Self { backing, child, parent, file, stat } = self;
        let _own = backing.coherence.own_change(|| Some(child.to_name()));
        let mut file = Some(file);
        let is_in_history = take_away(Unlinking { directory: &parent.file, file: &mut file, stat: &stat })?;
        let pin = file.and_then(|file| pin_for(&parent, file));
        note_removed(backing, child, &stat, pin, is_in_history);
        Ok(())
    }
}

/// A file whose name in `directory` is to go.
pub struct Unlinking<'a> {
    pub directory: &'a OwnedFd,
    /// The file, opened with `O_PATH`. On a network filesystem it must be closed first, as [`pin_for`] says.
    pub file: &'a mut Option<OwnedFd>,
    pub stat: &'a Stat,
}

/// Gets hold of what a name stands for, before it is taken away.
fn open_entry(parent: &Parent, child: &Child) -> Result<(OwnedFd, Stat)> {
    let file = open_in(&parent.file, child.name.as_encoded_bytes(), OFlags::PATH, Mode::empty())?;
    let stat = Stat::cached_of(&file)?;
    Ok((file, stat))
}

/// Keeps `file` as a pin for its node, except on a network filesystem, where it is closed. Such a filesystem would keep
/// an open file under a made-up name, in the way of `rmdir`.
fn pin_for(parent: &Parent, file: OwnedFd) -> Option<OwnedFd> {
    (!parent.node.is_remote).then_some(file)
}

/// Updates the node of a file that has lost the name `child`.
fn note_removed(backing: &Backing, child: &Child, stat: &Stat, pin: Option<OwnedFd>, is_in_history: bool) {
    let Some(node) = backing.nodes.find_by_name(stat, &child.parent.node, child.name) else { return };
    // The pin comes first, so that the node is never removed without it.
    if let Some(pin) = pin
        && !node.has_several_names()
    {
        node.set_pin(pin);
        backing.space.note_removal();
    }
    node.drop_name(&child.parent.node, child.name);
    if is_in_history {
        node.mark_in_history();
    }
    node.cache().note_own_change();
    if stat.has_other_names() {
        drop_attributes_of_others(backing, stat, node.id);
    }
}

/// The sort of file that is at a path now, or `None` if there is none.
pub fn kind_at(backing: &Backing, path: &RealPath) -> Result<Option<FileType>> {
    match backing.nodes.host.cached_stat(path) {
        Ok(stat) => Ok(Some(stat.kind())),
        Err(errno) if has_moved(errno) => Ok(None),
        Err(errno) => Err(errno),
    }
}

/// Renames, provided that the names still stand for the sorts of file that were judged. The sort under `to` matters
/// only for an exchange. `displaces_to_history` says that the history has kept the file that is replaced.
pub fn rename(
    backing: &Backing,
    (from, to): (&Child, &Child),
    flags: RenameFlags,
    (judged_from, judged_to): (FileType, Option<FileType>),
    displaces_to_history: bool,
) -> Result<()> {
    let old_parent = Parent::open_to_change(backing, from)?;
    let new_parent = Parent::open_to_change(backing, to)?;
    let (moved_file, moved) = open_entry(&old_parent, from)?;
    let displaced = open_entry(&new_parent, to).ok();
    let displaced_kind = displaced.as_ref().map(|(_, stat)| stat.kind());
    let is_exchange = flags.contains(RenameFlags::EXCHANGE);
    if moved.kind() != judged_from || (is_exchange && displaced_kind != judged_to) {
        return Err(Errno::STALE);
    }
    let node_at = |stat, child: &Child| backing.nodes.find_by_name(stat, &child.parent.node, child.name);
    let moved_node = node_at(&moved, from);
    let displaced_node = displaced.as_ref().and_then(|(_, stat)| node_at(stat, to));
    let _own = [from, to].map(|child| backing.coherence.own_change(|| Some(child.to_name())));
    if let Some(groups) = &backing.groups
        && let Some((file, stat)) = &displaced
        && let Some(node) = &moved_node
        && flags.is_empty()
        && node.is_new()
        && moved.is_file()
        && stat.is_file()
    {
        groups.complete_replacement(&moved_file, &moved, file, stat);
    }
    // On a network filesystem, neither file may be open during the rename. See `pin_for`.
    drop(moved_file);
    let displaced = displaced.map(|(file, stat)| (pin_for(&new_parent, file), stat));
    backing.space.retry_if_full(|| fs::renameat_with(&old_parent.file, from.name, &new_parent.file, to.name, flags))?;

    match (displaced, displaced_node) {
        // Between two names of one file the host does nothing, but the kernel moves its entry.
        (Some((_, stat)), _) if stat.is_same_file(&moved) => {
            backing.coherence.expire_name(&from.to_name());
            backing.coherence.expire_name(&to.to_name());
            return Ok(());
        }
        (Some(_), Some(node)) if is_exchange => {
            backing.nodes.rename(&node, Some(to), from.to_name());
            backing.coherence.invalidate_listing(&node);
        }
        (Some((pin, stat)), _) if !is_exchange => note_removed(backing, to, &stat, pin, displaces_to_history),
        _ => {}
    }
    if let Some(node) = moved_node {
        backing.nodes.rename(&node, Some(from), to.to_name());
        node.cache().note_own_change();
        backing.coherence.invalidate_listing(&node);
    }
    Ok(())
}

/// Whether `from` is a small file that nobody is writing, with the mode and the content of `to`.
pub fn is_finished_copy(backing: &Backing, from: &Child, to: &Child) -> bool {
    let Ok(node) = node_of(backing, from) else { return false };
    let is_closed = wait_for_close(|| !node.has_handle(|handle| handle.writable));
    if !is_closed {
        return false;
    }
    let Some(new) = mode_and_content(backing, from) else { return false };
    mode_and_content(backing, to) == Some(new)
}

/// The mode and the content of a file, unless it is large, has other names or cannot be read.
fn mode_and_content(backing: &Backing, child: &Child) -> Option<(u16, Vec<u8>)> {
    let file = backing.nodes.host.open(&child.path, OFlags::RDONLY | OFlags::NONBLOCK).ok()?;
    let stat = Stat::of(&file).ok()?;
    if stat.raw.stx_size > MAX_COMPARED || stat.has_other_names() {
        return None;
    }
    let mut bytes = Vec::new();
    std::fs::File::from(file).take(MAX_COMPARED + 1).read_to_end(&mut bytes).ok()?;
    Some((stat.raw.stx_mode, bytes))
}

/// The node of the file that is under a name now. The call fails with `ESTALE` if the kernel knows another there.
fn node_of(backing: &Backing, child: &Child) -> Result<Arc<Node>> {
    let stat = backing.nodes.host.cached_stat(&child.path)?;
    backing.nodes.find_by_name(&stat, &child.parent.node, child.name).ok_or(Errno::STALE)
}

/// Carries out a rename over an identical file by removing the source, so that the destination is never touched.
/// `take_away` is as for [`Removal::perform`].
pub fn rename_by_discarding<E: From<Errno>>(
    backing: &Backing,
    (from, to): (&Child, &Child),
    take_away: impl FnOnce(Unlinking) -> std::result::Result<bool, E>,
) -> std::result::Result<(), E> {
    let node = node_of(backing, from)?;
    let parent = Parent::open_to_change(backing, from)?;
    let _own = backing.coherence.own_change(|| Some(from.to_name()));
    let (file, stat) = open_entry(&parent, from)?;
    take_away(Unlinking { directory: &parent.file, file: &mut Some(file), stat: &stat })?;
    // The kernel moves its entry. That node is now stale, and its next use finds the real one.
    backing.nodes.rename(&node, Some(from), to.to_name());
    backing.coherence.drop_attributes(&node);
    Ok(())
}

/// Waits up to 20 ms for `is_closed` to hold, and says whether it does. The kernel reports a close a moment late.
pub fn wait_for_close(is_closed: impl Fn() -> bool) -> bool {
    for _ in 0..20 {
        if is_closed() {
            return true;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    false
}
