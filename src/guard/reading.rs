//! Operations that look, list and open.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use rustix::fs::{self, OFlags};
use rustix::io::Errno;

use super::{Attempt, Entrance};
use crate::access::{Access, Boundary, Kind, Kinds};
use crate::backing::{Entry, Listed, Opened};
use crate::policy::Region;
use crate::session::Stop;

/// The flag by which the kernel marks the open of an `execve`.
const EXEC: OFlags = OFlags::from_bits_retain(0x20);

/// The accesses of opening a file. Access mode 3 and a truncating read both write.
pub(super) fn kinds_of_open(flags: OFlags) -> Kinds {
    let mode = flags & OFlags::ACCMODE;
    let reads = if flags.contains(EXEC) { Kind::Exec } else { Kind::Read };
    let made =
        [(reads, mode != OFlags::WRONLY), (Kind::Write, mode != OFlags::RDONLY || flags.contains(OFlags::TRUNC))];
    made.into_iter().filter(|(_, made)| *made).map(|(kind, _)| kind).collect()
}

impl Attempt<'_> {
    /// `Err` inside is for how long the name may be taken as missing.
    pub fn lookup(&self, parent: u64, name: &OsStr) -> Result<Result<Entry, Duration>, Errno> {
        let child = self.child(parent, name)?;
        let found = self.backing.lookup(self.tid, &child, &self.naming())?;
        if let Ok(entry) = &found
            && self.judge.base().engine.is_hidden(&child.path, entry.stat.is_dir())
        {
            self.backing.forget(entry.id, 1);
            self.judge.probe(&[Access { kinds: Kind::Read.into(), path: &child.path, is_dir: entry.stat.is_dir() }])?;
            return Err(Errno::NOENT);
        }
        Ok(found)
    }

    pub fn open(&mut self, node: u64, flags: OFlags) -> Result<Opened, Stop> {
        let target = self.backing.target(node)?;
        if self.backing.must_part(self.tid, &target, &self.naming()) {
            return Err(Errno::STALE.into());
        }
        let kinds = if target.node.is_dir() { Kind::List.into() } else { kinds_of_open(flags) };
        self.require_of(&target, kinds).inspect_err(|_| self.backing.end_retry(self.tid))?;
        let known =
            (target.node.is_dir() && !self.guard.impersonates()).then(|| self.backing.open_undisturbed(&target.node));
        let opened =
            known.flatten().map_or_else(|| self.backing.open(self.tid, &target, flags, flags.contains(EXEC)), Ok)?;
        Ok(self.hold(opened))
    }

    /// Lets `once` answers last for as long as the file stays open.
    pub(super) fn hold(&mut self, opened: Opened) -> Opened {
        if !self.leases.is_empty() {
            opened.handle.keepsake.get_or_init(|| Box::new(std::mem::take(&mut self.leases)));
        }
        opened
    }

    /// Reads on in a directory whose opening was judged.
    pub fn list(&self, node: u64, handle: u64, offset: u64, add: impl FnMut(Listed) -> bool) -> Result<(), Errno> {
        let shown = |path: &Boundary, is_dir| !self.judge.base().engine.is_hidden(path, is_dir);
        self.backing.list(
            &self.backing.target(node)?,
            &*self.backing.handle(handle)?,
            offset,
            shown,
            &self.naming(),
            add,
        )
    }

    /// On a mount, the kernel follows a link that leads out of it without asking again, so the
    /// link's target is judged here.
    pub fn read_link(&mut self, node: u64) -> Result<Vec<u8>, Stop> {
        let link = self.backing.target(node)?;
        let text = self.backing.read_link(&link)?;
        if let Entrance::Mount { mountpoint, .. } = &self.guard.entrance {
            let within = link.path.parent().and_then(|parent| parent.strip_prefix(self.judge.base().workspace()).ok());
            let directory = mountpoint.resolve(within.ok_or(Errno::STALE)?).map_err(|_| Errno::LOOP)?;
            // What cannot be resolved is a loop, in which the kernel will get nowhere either.
            if let Some(path) =
                directory.resolve(OsStr::from_bytes(&text)).ok().filter(|path| !path.starts_with(mountpoint))
            {
                let is_dir = path.is_directory();
                let is_system = self.judge.base().engine.position(&path, is_dir).is_in(Region::System);
                let kinds = if is_system { Kind::Read.into() } else { Kind::Read | Kind::Write };
                self.require(&[Access { kinds, path: &path, is_dir }])?;
            }
        }
        Ok(text)
    }

    pub fn access(&self, node: u64, mode: fs::Access) -> Result<(), Errno> {
        let target = self.backing.target(node)?;
        let is_dir = target.node.is_dir();
        let asked = [
            (fs::Access::READ_OK, Some(if is_dir { Kind::List } else { Kind::Read })),
            (fs::Access::WRITE_OK, Some(Kind::Write)),
            (fs::Access::EXEC_OK, (!is_dir).then_some(Kind::Exec)),
        ];
        let kinds = asked.into_iter().filter(|(bit, _)| mode.contains(*bit)).filter_map(|(_, kind)| kind).collect();
        self.judge.probe(&[Access { kinds, path: &target.path, is_dir }])?;
        self.backing.access(&target, mode)
    }

    /// An attribute's value or, with no name, the list of names.
    pub fn read_xattr(&mut self, node: u64, name: Option<&OsStr>) -> Result<Vec<u8>, Stop> {
        let target = self.backing.target(node)?;
        let value = self.backing.read_xattr(&target, name)?;
        // Probing for an attribute that is not there is as free as probing for a file.
        if name.is_some_and(|name| name.as_bytes().starts_with(b"user.")) {
            self.require_of(&target, Kind::Read)?;
        }
        Ok(value)
    }
}
