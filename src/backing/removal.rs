//! Taking names away: removing and renaming.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::host::{has_moved, open_in};
use super::node::Name;
use super::{Backing, Child, Result, Stat};
use crate::access::Boundary;
use crate::sys::filesystem::Filesystem;

/// The largest file that a rename is compared with.
const MOST_COMPARED: u64 = 1 << 20;

/// A file that is about to lose a name.
pub struct Doomed {
    directory: OwnedFd,
    stat: Stat,
    pin: Option<OwnedFd>,
}

impl Doomed {
    pub fn kind(&self) -> FileType {
        self.stat.kind()
    }
}

impl Backing {
    /// A network filesystem would keep a pinned file under a made-up name, in the way of `rmdir`.
    fn pin_for(&self, file: OwnedFd, stat: &Stat) -> Option<OwnedFd> {
        (self.host.filesystem(&file, stat) == Filesystem::Local).then_some(file)
    }

    fn note_removed(&self, child: &Child, stat: &Stat, pin: Option<OwnedFd>) {
        let Some(node) = self.nodes.named(stat, &child.parent.node, child.name) else { return };
        let mut state = node.state.lock();
        state.drop_name(&child.parent.node, child.name);
        state.reported = 0;
        if state.removed {
            state.rare().pin = pin;
            self.reaper.note_removal();
        }
        drop(state);
        if stat.has_other_names() {
            self.refresh_others(stat, node.id);
        }
    }

    pub fn prepare_removal(&self, child: &Child) -> Result<Doomed> {
        let directory = self.reach_parent(child)?;
        let (file, stat) = seize(&directory, child)?;
        Ok(Doomed { pin: self.pin_for(file, &stat), directory, stat })
    }

    pub fn remove(&self, child: &Child, Doomed { directory, stat, pin }: Doomed, is_dir: bool) -> Result<()> {
        fs::unlinkat(&directory, child.name, if is_dir { AtFlags::REMOVEDIR } else { AtFlags::empty() })?;
        self.note_removed(child, &stat, pin);
        Ok(())
    }

    /// What is at a path now.
    pub fn kind_at(&self, path: &Boundary) -> Result<Option<FileType>> {
        match self.host.stat(path) {
            Ok(stat) => Ok(Some(stat.kind())),
            Err(errno) if has_moved(errno) => Ok(None),
            Err(errno) => Err(errno),
        }
    }

    /// Renames, provided that both names still stand for the sorts of file that were judged.
    pub fn rename(
        &self,
        from: &Child,
        to: &Child,
        flags: RenameFlags,
        judged: (FileType, Option<FileType>),
    ) -> Result<()> {
        let (old_directory, new_directory) = (self.reach_parent(from)?, self.reach_parent(to)?);
        let moved = Stat::at(&old_directory, from.name)?;
        let displaced = seize(&new_directory, to).ok().map(|(file, stat)| (self.pin_for(file, &stat), stat));
        let exchange = flags.contains(RenameFlags::EXCHANGE);
        if moved.kind() != judged.0 || (exchange && displaced.as_ref().map(|(_, stat)| stat.kind()) != judged.1) {
            return Err(Errno::STALE);
        }
        let node_at = |stat, child: &Child| self.nodes.named(stat, &child.parent.node, child.name);
        let nodes = (node_at(&moved, from), displaced.as_ref().and_then(|(_, stat)| node_at(stat, to)));
        self.reaper.with_space(|| fs::renameat_with(&old_directory, from.name, &new_directory, to.name, flags))?;
        let identity = |stat: &Stat| (stat.device, stat.raw.stx_ino);
        match (displaced, nodes.1) {
            // Between two names of one file the host does nothing, but the kernel moves its entry.
            (Some((_, stat)), _) if identity(&stat) == identity(&moved) => {
                [from, to].iter().for_each(|child| self.notifier.name(&child.parent.node, child.name, true));
                self.hurry();
                return Ok(());
            }
            (Some(_), Some(node)) if exchange => {
                self.rename_node(&node, Some(to), Name::new(&from.parent.node, from.name));
            }
            (Some((pin, stat)), _) if !exchange => self.note_removed(to, &stat, pin),
            _ => {}
        }
        if let Some(node) = nodes.0 {
            self.rename_node(&node, Some(from), Name::new(&to.parent.node, to.name));
            node.note_own_change();
        }
        Ok(())
    }

    /// Carries out a rename over an identical small file by removing the source, so that the
    /// destination is never touched. False if the two differ, or the source is still being written.
    pub fn rename_by_discarding(&self, from: &Child, to: &Child) -> Result<bool> {
        let content = |child: &Child| {
            let file = self.host.open(&child.path, OFlags::RDONLY | OFlags::NONBLOCK).ok()?;
            let stat =
                Stat::of(&file).ok().filter(|stat| stat.raw.stx_size <= MOST_COMPARED && !stat.has_other_names())?;
            let mut bytes = Vec::new();
            std::fs::File::from(file).take(MOST_COMPARED + 1).read_to_end(&mut bytes).ok()?;
            Some((stat.raw.stx_mode, bytes))
        };
        let node = self.nodes.named(&self.host.stat(&from.path)?, &from.parent.node, from.name);
        let is_same = || content(from).is_some_and(|new| Some(new) == content(to));
        let Some(node) = node.filter(|node| node.comes_to_rest() && is_same()) else { return Ok(false) };
        fs::unlinkat(self.reach_parent(from)?, from.name, AtFlags::empty())?;
        // The kernel moves its entry. That node is now stale, and its next use finds the real one.
        self.rename_node(&node, Some(from), Name::new(&to.parent.node, to.name));
        self.notifier.attributes(&node);
        Ok(true)
    }
}

/// Gets hold of what a name stands for, before it is taken away.
fn seize(directory: &OwnedFd, child: &Child) -> Result<(OwnedFd, Stat)> {
    let file = open_in(directory, child.name.as_bytes(), OFlags::PATH, Mode::empty())?;
    let stat = Stat::of(&file)?;
    Ok((file, stat))
}
