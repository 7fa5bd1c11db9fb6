//! Operations that look, list and open.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, OFlags, StatVfs};
use rustix::io::Errno;

use super::{Attempt, Attributes, Entrance, Stop};
use crate::access::{Access, Boundary, Kind, Kinds};
use crate::backing::ops::entries::{self, Found};
use crate::backing::ops::files::{self, Opened};
use crate::backing::ops::listing::{self, Listed};
use crate::backing::ops::{attributes, pretence};
use crate::backing::{EXEC, HandleId, NodeId};
use crate::host::OnDisk;
use crate::policy::Region;

/// The accesses of opening a file. Access mode 3 and a truncating read both write.
pub(super) fn kinds_of_open(flags: OFlags) -> Kinds {
    let mode = flags & OFlags::ACCMODE;
    let reads = if flags.contains(EXEC) { Kind::Exec } else { Kind::Read };
    let made =
        [(reads, mode != OFlags::WRONLY), (Kind::Write, mode != OFlags::RDONLY || flags.contains(OFlags::TRUNC))];
    made.into_iter().filter(|(_, made)| *made).map(|(kind, _)| kind).collect()
}

impl Attempt<'_> {
    pub fn lookup(&self, parent: NodeId, name: &OsStr) -> Result<Found, Stop> {
        let child = self.child(parent, name)?;
        let look_up = if self.is_pretence { pretence::lookup } else { entries::lookup };
        let found = look_up(self.backing, self.context, &child, &self.is_free())?;
        if let Found::Entry(entry) = &found
            && self.judge.base().engine.is_hidden(&child.path, entry.stat.is_dir())
        {
            entries::forget(self.backing, entry.id, 1);
            if !self.is_pretence {
                let is_dir = entry.stat.is_dir();
                self.judge.probe(&[Access { kinds: Kind::Read.into(), path: &child.path, is_dir }])?;
            }
            return Err(Errno::NOENT.into());
        }
        Ok(found)
    }

    pub fn attributes(&self, node: NodeId, handle: Option<HandleId>) -> Result<Attributes, Stop> {
        if self.is_pretence {
            return Ok(Attributes(pretence::attributes(self.backing, self.context, node)?));
        }
        let handle = handle.and_then(|id| self.handle(id).ok());
        Ok(Attributes(attributes::get(self.backing, self.context, node, handle.as_deref())?))
    }

    pub fn space(&self, node: NodeId) -> Result<StatVfs, Stop> {
        Ok(attributes::space(self.backing, &self.backing.target(node)?)?)
    }

    pub fn open(&mut self, node: NodeId, flags: OFlags) -> Result<Opened, Stop> {
        if self.is_pretence {
            return Ok(pretence::open(node));
        }
        let target = self.backing.target(node)?;
        // The lookup of a second attempt gives the name a node of its own.
        if self.backing.nodes.is_wrongly_shared(&target.node, &self.is_free())
            && !self.backing.retries.is_second_open(self.context.tid)
        {
            return Err(Errno::STALE.into());
        }
        self.require_of(&target, if target.node.is_dir() { Kind::List.into() } else { kinds_of_open(flags) })?;
        if target.node.is_dir()
            && !self.guard.impersonates()
            && let Some(opened) = files::open_undisturbed(self.backing, &target.node)
        {
            return Ok(self.hold(opened));
        }
        let opened = files::open(self.backing, self.context, &target, flags, &self.is_free())?;
        Ok(self.hold(opened))
    }

    /// Lets `once` answers last for as long as the file stays open.
    pub(super) fn hold(&mut self, opened: Opened) -> Opened {
        if !self.leases.is_empty() {
            opened.handle.attachment.get_or_init(|| Box::new(std::mem::take(&mut self.leases)));
        }
        opened
    }

    /// Reads on in a directory whose opening was judged, for a reply of `room` bytes.
    pub fn list(&self, node: NodeId, handle: HandleId, offset: u64, room: usize) -> Result<Vec<Listed>, Stop> {
        let (target, handle) = (self.backing.target(node)?, self.handle(handle)?);
        let is_shown = |path: &Boundary, is_dir| !self.judge.base().engine.is_hidden(path, is_dir);
        Ok(listing::list(self.backing, self.context, (&target, &handle), (offset, room), (&is_shown, &self.is_free()))?)
    }

    /// On a mount, the kernel follows a link that leads out of it without asking again, so the
    /// link's target is judged here.
    pub fn read_link(&mut self, node: NodeId) -> Result<Vec<u8>, Stop> {
        let link = self.backing.target(node)?;
        let text = entries::read_link(self.backing, &link)?;
        if let Entrance::Mount { mountpoint, .. } = &self.guard.entrance {
            // The target may lie on a filesystem that is stuck.
            self.context.allow_waiting()?;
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

    pub fn access(&self, node: NodeId, mode: fs::Access) -> Result<(), Stop> {
        let target = self.backing.target(node)?;
        let is_dir = target.node.is_dir();
        let asked = [
            (fs::Access::READ_OK, Some(if is_dir { Kind::List } else { Kind::Read })),
            (fs::Access::WRITE_OK, Some(Kind::Write)),
            (fs::Access::EXEC_OK, (!is_dir).then_some(Kind::Exec)),
        ];
        let kinds = asked.into_iter().filter(|(bit, _)| mode.contains(*bit)).filter_map(|(_, kind)| kind).collect();
        self.judge.probe(&[Access { kinds, path: &target.path, is_dir }])?;
        Ok(attributes::access(self.backing, &target, mode)?)
    }

    /// An attribute's value or, with no name, the list of names.
    pub fn read_xattr(&mut self, node: NodeId, name: Option<&OsStr>) -> Result<Vec<u8>, Stop> {
        let target = self.backing.target(node)?;
        let value = attributes::read_xattr(self.backing, &target, name)?;
        // Probing for an attribute that is not there is as free as probing for a file.
        if name.is_some_and(|name| name.as_bytes().starts_with(b"user.")) {
            self.require_of(&target, Kind::Read)?;
        }
        Ok(value)
    }
}
