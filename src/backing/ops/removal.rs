//! Taking names away: removing and renaming.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{self, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::entries::drop_attributes_of_others;
use super::entry::Parent;
use crate::access::Boundary;
use crate::backing::host::{has_moved, open_in};
use crate::backing::{Backing, Child, Node, Result, Stat};

/// The largest file that a rename is compared with.
const MOST_COMPARED: u64 = 1 << 20;

/// A file that is about to lose a name, with its directory.
pub struct Removal<'a> {
    backing: &'a Backing,
    child: &'a Child<'a>,
    parent: Parent<'a>,
    file: OwnedFd,
    stat: Stat,
}

impl<'a> Removal<'a> {
    pub fn prepare(backing: &'a Backing, child: &'a Child<'a>) -> Result<Self> {
        let parent = Parent::to_change(backing, child)?;
        let (file, stat) = open_entry(&parent, child)?;
        Ok(Self { backing, child, parent, file, stat })
    }

    pub fn kind(&self) -> FileType {
        self.stat.kind()
    }

    /// `take_away` removes the name, and says whether it has given the file one in the history instead.
    pub fn perform<E>(
        self,
        take_away: impl FnOnce(Doomed) -> std::result::Result<bool, E>,
    ) -> std::result::Result<(), E> {
        let Self { backing, child, parent, file, stat } = self;
        let _own = backing.coherence.own_change(|| Some(child.to_name()));
        let mut file = Some(file);
        let is_shelved = take_away(Doomed { directory: &parent.file, file: &mut file, stat: &stat })?;
        note_removed(backing, child, &stat, file.and_then(|file| pin_for(&parent, file)), is_shelved);
        Ok(())
    }
}

/// A file whose name in `directory` is to go.
pub struct Doomed<'a> {
    pub directory: &'a OwnedFd,
    /// On a network filesystem it must be closed first, as [`pin_for`] says.
    pub file: &'a mut Option<OwnedFd>,
    pub stat: &'a Stat,
}

/// Gets hold of what a name stands for, before it is taken away.
fn open_entry(parent: &Parent, child: &Child) -> Result<(OwnedFd, Stat)> {
    let file = open_in(&parent.file, child.name.as_encoded_bytes(), OFlags::PATH, Mode::empty())?;
    let stat = Stat::cached_of(&file)?;
    Ok((file, stat))
}

/// A network filesystem would keep a pinned file under a made-up name, in the way of `rmdir`.
fn pin_for(parent: &Parent, file: OwnedFd) -> Option<OwnedFd> {
    (!parent.node.is_remote).then_some(file)
}

fn note_removed(backing: &Backing, child: &Child, stat: &Stat, pin: Option<OwnedFd>, is_shelved: bool) {
    let Some(node) = backing.nodes.named(stat, &child.parent.node, child.name) else { return };
    // The pin comes first, so that the node is never removed without it.
    if let Some(pin) = pin.filter(|_| !node.has_several_names()) {
        node.set_pin(pin);
        backing.reaper.note_removal();
    }
    node.drop_name(&child.parent.node, child.name);
    if is_shelved {
        node.mark_shelved();
    }
    node.cache().note_own_change();
    if stat.has_other_names() {
        drop_attributes_of_others(backing, stat, node.id);
    }
}

/// What is at a path now.
pub fn kind_at(backing: &Backing, path: &Boundary) -> Result<Option<FileType>> {
    match backing.nodes.host.identify(path) {
        Ok(stat) => Ok(Some(stat.kind())),
        Err(errno) if has_moved(errno) => Ok(None),
        Err(errno) => Err(errno),
    }
}

/// Renames, provided that both names still stand for the sorts of file that were judged.
pub fn rename(
    backing: &Backing,
    (from, to): (&Child, &Child),
    flags: RenameFlags,
    judged: (FileType, Option<FileType>),
    displaces_to_history: bool,
) -> Result<()> {
    let (old_parent, new_parent) = (Parent::to_change(backing, from)?, Parent::to_change(backing, to)?);
    let (moved_file, moved) = open_entry(&old_parent, from)?;
    let displaced = open_entry(&new_parent, to).ok();
    let is_exchange = flags.contains(RenameFlags::EXCHANGE);
    if moved.kind() != judged.0 || (is_exchange && displaced.as_ref().map(|(_, stat)| stat.kind()) != judged.1) {
        return Err(Errno::STALE);
    }
    let node_at = |stat, child: &Child| backing.nodes.named(stat, &child.parent.node, child.name);
    let (moved_node, displaced_node) =
        (node_at(&moved, from), displaced.as_ref().and_then(|(_, stat)| node_at(stat, to)));
    let _own = [from, to].map(|child| backing.coherence.own_change(|| Some(child.to_name())));
    if let (Some(groups), Some((file, stat)), Some(node)) = (&backing.groups, &displaced, &moved_node)
        && flags.is_empty()
        && node.is_new()
        && moved.is_file()
        && stat.is_file()
    {
        groups.complete_replacement((&moved_file, &moved), (file, stat));
    }
    drop(moved_file);
    let displaced = displaced.map(|(file, stat)| (pin_for(&new_parent, file), stat));
    backing.reaper.with_space(|| fs::renameat_with(&old_parent.file, from.name, &new_parent.file, to.name, flags))?;
    match (displaced, displaced_node) {
        // Between two names of one file the host does nothing, but the kernel moves its entry.
        (Some((_, stat)), _) if stat.is_same_file(&moved) => {
            backing.coherence.expire_name(&from.to_name());
            backing.coherence.expire_name(&to.to_name());
            return Ok(());
        }
        (Some(_), Some(node)) if is_exchange => {
            backing.nodes.rename(&node, Some(to), from.to_name());
            backing.coherence.take_back_listing(&node);
        }
        (Some((pin, stat)), _) if !is_exchange => note_removed(backing, to, &stat, pin, displaces_to_history),
        _ => {}
    }
    if let Some(node) = moved_node {
        backing.nodes.rename(&node, Some(from), to.to_name());
        node.cache().note_own_change();
        backing.coherence.take_back_listing(&node);
    }
    Ok(())
}

/// Whether `from` is a small file that nobody is writing, with the mode and the content of `to`.
pub fn is_finished_copy(backing: &Backing, from: &Child, to: &Child) -> bool {
    let host = &backing.nodes.host;
    let content = |child: &Child| {
        let file = host.open(&child.path, OFlags::RDONLY | OFlags::NONBLOCK).ok()?;
        let stat = Stat::of(&file).ok().filter(|stat| stat.raw.stx_size <= MOST_COMPARED && !stat.has_other_names())?;
        let mut bytes = Vec::new();
        std::fs::File::from(file).take(MOST_COMPARED + 1).read_to_end(&mut bytes).ok()?;
        Some((stat.raw.stx_mode, bytes))
    };
    node_of(backing, from).is_ok_and(|node| soon(|| !node.has_handle(|handle| handle.writable)))
        && content(from).is_some_and(|new| Some(new) == content(to))
}

fn node_of(backing: &Backing, child: &Child) -> Result<Arc<Node>> {
    backing.nodes.named(&backing.nodes.host.identify(&child.path)?, &child.parent.node, child.name).ok_or(Errno::STALE)
}

/// Carries out a rename over an identical file by removing the source, so that the destination is never touched.
pub fn rename_by_discarding<E: From<Errno>>(
    backing: &Backing,
    (from, to): (&Child, &Child),
    take_away: impl FnOnce(Doomed) -> std::result::Result<bool, E>,
) -> std::result::Result<(), E> {
    let (node, parent) = (node_of(backing, from)?, Parent::to_change(backing, from)?);
    let (_own, (file, stat)) = (backing.coherence.own_change(|| Some(from.to_name())), open_entry(&parent, from)?);
    take_away(Doomed { directory: &parent.file, file: &mut Some(file), stat: &stat })?;
    // The kernel moves its entry. That node is now stale, and its next use finds the real one.
    backing.nodes.rename(&node, Some(from), to.to_name());
    backing.coherence.drop_attributes(&node);
    Ok(())
}

/// Whether a file `is_closed` within 20 ms, since the kernel reports a close a moment late.
pub fn soon(is_closed: impl Fn() -> bool) -> bool {
    for _ in 0..20 {
        if is_closed() {
            return true;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    false
}
