//! Operations that make, change and remove.

use std::ffi::OsStr;

use rustix::fs::{FileType, Mode, OFlags, XattrFlags};
use rustix::io::Errno;

use super::reading::kinds_of_open;
use super::{Attempt, Attributes, Entrance, Stop};
use crate::access::{Access, Boundary, Kind};
use crate::backing::ops::attributes::{self, NewAttributes};
use crate::backing::ops::entries::{self, Making};
use crate::backing::ops::entry::Entry;
use crate::backing::ops::files::{self, Opened};
use crate::backing::ops::pretence;
use crate::backing::ops::removal::Removal;
use crate::backing::{Child, HandleId, NodeId};

/// The name under which a file made with `O_TMPFILE` is judged.
const UNNAMED: &str = "#unnamed";
const SET_ID: u32 = Mode::SUID.bits() | Mode::SGID.bits();

pub(super) fn write(path: &Boundary, is_dir: bool) -> Access<'_> {
    Access { kinds: Kind::Write.into(), path, is_dir }
}

/// A rule that is written through a symlink loses its file when the link goes, so taking the link
/// away needs all that the rule restricts.
pub(super) fn uncover(path: &Boundary) -> Access<'_> {
    Access { kinds: Kind::Read | Kind::Write, path, is_dir: false }
}

impl Attempt<'_> {
    /// The mode bits that a file must not get: a sandbox of root's must leave no set-id program behind.
    fn forbidden_bits(&self) -> u32 {
        if matches!(self.guard.entrance, Entrance::Sandbox) && self.guard.ids.0 == 0 { SET_ID } else { 0 }
    }

    /// Makes a new file the session's own, where that could spare a question.
    pub(super) fn claim(&self, child: Child, is_dir: bool) {
        if !self.judge.is_free(&child.path, is_dir) {
            self.guard.session.own_files().claim(child.path);
        }
    }

    fn require_new_file(&mut self, child: &Child, flags: OFlags) -> Result<(), Stop> {
        self.require(&[Access { kinds: kinds_of_open(flags | OFlags::TRUNC), path: &child.path, is_dir: false }])
    }

    pub fn create(
        &mut self,
        parent: NodeId,
        name: &OsStr,
        flags: OFlags,
        (mode, umask): (u32, u32),
    ) -> Result<(Entry, Opened), Stop> {
        let additions = self.additions_in(parent)?;
        let _adding = additions.read();
        let child = self.child(parent, name)?;
        self.require_new_file(&child, flags)?;
        let (entry, opened) =
            files::create(self.backing, &child, flags, (mode & !self.forbidden_bits(), umask), &self.is_free())?;
        if opened.is_new {
            self.claim(child, false);
        }
        Ok((entry, self.hold(opened)))
    }

    pub fn create_unnamed(
        &mut self,
        parent: NodeId,
        flags: OFlags,
        (mode, umask): (u32, u32),
    ) -> Result<(Entry, Opened), Stop> {
        let child = self.child(parent, UNNAMED.as_ref())?;
        self.require_new_file(&child, flags)?;
        Ok(files::create_unnamed(self.backing, &child, flags, (mode & !self.forbidden_bits(), umask))?)
    }

    pub fn make(&mut self, parent: NodeId, name: &OsStr, mut what: Making) -> Result<Entry, Stop> {
        if self.is_pretence {
            return Ok(pretence::make(self.backing, parent, name)?);
        }
        let additions = self.additions_in(parent)?;
        let _adding = additions.read();
        let child = self.child(parent, name)?;
        let is_dir = matches!(what, Making::Directory { .. });
        if let Making::Special { mode, .. } = &mut what {
            *mode &= !self.forbidden_bits();
        }
        let led_to = if matches!(what, Making::Symlink(_)) { self.names_behind_link(&child.path)? } else { Vec::new() };
        let accesses: Vec<Access> =
            [write(&child.path, is_dir)].into_iter().chain(led_to.iter().map(|path| write(path, false))).collect();
        self.require(&accesses)?;
        let entry = entries::make(self.backing, &child, what, &self.is_free())?;
        self.claim(child, is_dir);
        Ok(entry)
    }

    /// The restricted names that a symlink at `path` would redirect, and so in effect write.
    pub(super) fn names_behind_link(&self, path: &Boundary) -> Result<Vec<Boundary>, Errno> {
        if let Some(rule) = self.judge.base().forbids_link_at(path) {
            return Err(self.judge.refuse_link(path, &rule));
        }
        Ok(self.restricted_beneath(path))
    }

    pub(super) fn restricted_beneath(&self, path: &Boundary) -> Vec<Boundary> {
        self.judge.policies().flat_map(|policy| policy.engine.restricted_beneath(path)).collect()
    }

    pub fn remove(&mut self, parent: NodeId, name: &OsStr, is_dir: bool) -> Result<(), Stop> {
        if self.is_pretence {
            return Ok(pretence::change_name(self.backing, parent, name)?);
        }
        let child = self.child(parent, name)?;
        let removal = Access { kinds: Kind::Delete.into(), path: &child.path, is_dir };
        // The host's errors must not tell more than a denial would.
        self.judge.probe(&[removal])?;
        let prepared = Removal::prepare(self.backing, &child)?;
        if prepared.kind() == FileType::Symlink {
            let cut_off = self.restricted_beneath(&child.path);
            self.require(&[removal].into_iter().chain(cut_off.iter().map(uncover)).collect::<Vec<_>>())?;
        } else {
            self.require(&[removal])?;
        }
        prepared.perform(is_dir)?;
        if !self.judge.is_free(&child.path, is_dir) {
            self.guard.session.own_files().follow(&child.path, None);
        }
        Ok(())
    }

    pub fn change(
        &mut self,
        node: NodeId,
        handle: Option<HandleId>,
        mut changes: NewAttributes,
    ) -> Result<Attributes, Stop> {
        if self.is_pretence {
            return Ok(Attributes(pretence::set_attributes(self.backing, self.context, node)?));
        }
        let target = self.backing.target(node)?;
        // In a sandbox each file shows the user's group, so "keep the group" must not change it.
        if matches!(self.guard.entrance, Entrance::Sandbox) {
            changes.gid.take_if(|gid| *gid == self.guard.ids.1);
        }
        // The kernel names a handle only to truncate through it, and that was judged at the open.
        let handle = handle.map(|id| self.handle(id)).transpose()?.filter(|handle| handle.writable);
        let NewAttributes { mode, uid, gid, size, accessed, modified } = changes;
        let truncates_only = handle.is_some() && size.is_some() && mode.or(uid).or(gid).is_none();
        if !truncates_only && (mode.or(uid).or(gid).is_some() || size.is_some() || accessed.or(modified).is_some()) {
            self.require_of(&target, Kind::Write)?;
        }
        if !target.node.is_dir() && mode.unwrap_or(0) & self.forbidden_bits() != 0 {
            return Err(Errno::PERM.into());
        }
        Ok(Attributes(attributes::set(self.backing, self.context.tid, &target, handle.as_deref(), changes)?))
    }

    pub fn write_xattr(&mut self, node: NodeId, name: &OsStr, value: Option<(&[u8], XattrFlags)>) -> Result<(), Stop> {
        if self.is_pretence {
            return Ok(());
        }
        let target = self.backing.target(node)?;
        self.require_of(&target, Kind::Write)?;
        Ok(attributes::write_xattr(self.backing, &target, name, value)?)
    }
}
