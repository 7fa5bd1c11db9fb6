//! From a node to its file on the host.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, fcntl_dupfd_cloexec};

use super::host::has_moved;
use super::node::{Name, Node};
use super::{Backing, Child, Result, Stat, Target};
use crate::sys::fd_path;
use crate::sys::filesystem::Filesystem;

impl Backing {
    pub fn target(&self, id: u64) -> Result<Target> {
        let node = self.nodes.get(id)?;
        // Of several names, the host may have removed some.
        while let Some(first) = {
            let state = node.state.lock();
            state.name.clone().filter(|_| !state.other_names().is_empty())
        } {
            if self.leads_to(&first, &node) {
                break;
            }
            node.state.lock().drop_name(&first.parent, &first.name);
        }
        Ok(Target::new(node, &self.host.top))
    }

    pub(super) fn leads_to(&self, name: &Name, node: &Node) -> bool {
        self.host.stat(&name.path(&self.host.top)).map_or_else(|errno| !has_moved(errno), |stat| node.is(&stat))
    }

    /// Opens a node's file with `flags`, by the judged path, and makes sure that it is that file.
    pub(super) fn reach(&self, target: &Target, flags: OFlags) -> Result<(OwnedFd, Stat)> {
        let state = target.node.state.lock();
        let held = state.rare.as_ref().filter(|_| state.removed).and_then(|rare| {
            let file = rare.pin.as_ref().or_else(|| rare.handles.iter().find_map(|handle| handle.file().ok()))?;
            Some(fcntl_dupfd_cloexec(file, 0))
        });
        drop(state);
        let opened = held.map_or_else(|| self.host.open(&target.path, flags), |held| reopen(held?, flags));
        let found = opened.and_then(|file| Ok((Stat::of(&file)?, file)));
        match found {
            Ok((stat, file)) if target.node.is(&stat) => Ok((file, stat)),
            Err(errno) if !has_moved(errno) => Err(errno),
            _ => Err(Errno::STALE),
        }
    }

    /// Runs `action` on a node's file, for calls that may come through a descriptor and so get no second
    /// attempt: a file that is open inside is still reached after the host has taken its name.
    pub(super) fn with_file<T>(&self, target: &Target, action: impl FnOnce(&OwnedFd, Stat) -> Result<T>) -> Result<T> {
        match target.node.any_handle() {
            Some(handle) => action(handle.file()?, Stat::of(handle.file()?)?),
            None => self.reach(target, OFlags::PATH).and_then(|(file, stat)| action(&file, stat)),
        }
    }

    /// The directory in which something is about to change.
    pub(super) fn reach_parent(&self, child: &Child) -> Result<OwnedFd> {
        let (directory, stat) = self.reach(&child.parent, OFlags::PATH | OFlags::DIRECTORY)?;
        if self.host.filesystem(&directory, &stat) == Filesystem::Sealed {
            return Err(Errno::ACCESS);
        }
        child.parent.node.note_own_change();
        Ok(directory)
    }
}

/// Opens the file behind a descriptor anew.
pub(super) fn reopen(file: impl AsFd, flags: OFlags) -> Result<OwnedFd> {
    fs::open(fd_path(&file), flags | OFlags::CLOEXEC, Mode::empty())
}
