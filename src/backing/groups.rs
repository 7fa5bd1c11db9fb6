//! Groups and ACLs, which a sandbox cannot see and so cannot copy.
//!
//! Inside, every file shows the user's own group and has no ACL. A tool that copies a file's mode would
//! therefore give another group the access that was meant for the file's real group, or for a user whom
//! its ACL names. [`HiddenGroups`] keeps that from happening.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::SystemTime;

use parking_lot::Mutex;
use rustix::buffer::spare_capacity;
use rustix::fs::{self, AtFlags, FileType, Gid, XattrFlags};

use super::halt::Result;
use super::stat::Stat;
use crate::sys::fd_path;

const ACL: &str = "system.posix_acl_access";
/// The tag of the ACL entry for the file's own group.
const OWNING_GROUP: u16 = 4;
const GROUP_BITS: u32 = 0o070;
/// How many opened files are remembered as possible originals of a copy.
const MAX_ORIGINALS: usize = 256;

/// What a copy has to take over from its original.
#[derive(Clone)]
struct RealPermissions {
    kind: FileType,
    /// The original's real mode.
    mode: u32,
    /// The mode that the original shows inside.
    shown_mode: u32,
    group: u32,
    acl: Option<Vec<u8>>,
}

/// A file that a thread has opened, and may go on to copy.
struct Original {
    tid: u32,
    name: OsString,
    modified: SystemTime,
    permissions: RealPermissions,
}

/// Passes a file's real group and ACL on to the copies and replacements that are made of it inside.
pub struct HiddenGroups {
    /// The user's effective group, which every file shows inside.
    own: u32,
    /// The user's other groups.
    others: Vec<u32>,
    /// The files with another group or an ACL that were opened last.
    /// No other lock is taken while this is held.
    originals: Mutex<VecDeque<Original>>,
}

/// Whether a mode's group bits may overstate what the file's group may do. With an ACL, those bits are a mask. They can
/// overstate the group's access only if they give more than everyone has.
fn may_overstate(stat: &Stat) -> bool {
    let mode = stat.permissions();
    stat.kind() != FileType::Symlink && (mode >> 3) & !mode & 0o7 != 0
}

/// Gives the ACL that `read` puts into a buffer, or `None` if it fails, as it does for a file with no ACL.
fn read_acl(read: impl FnOnce(&mut Vec<u8>) -> rustix::io::Result<usize>) -> Option<Vec<u8>> {
    // 4096 bytes hold as many entries as ext4 can keep.
    let mut acl = Vec::with_capacity(4096);
    read(&mut acl).ok()?;
    Some(acl)
}

fn acl_of(file: &OwnedFd) -> Option<Vec<u8>> {
    read_acl(|acl| fs::getxattr(fd_path(file), ACL, spare_capacity(acl)))
}

/// The mode in which the group bits are what the file's own group may do.
fn shown_mode(mode: u32, acl: Option<&[u8]>) -> u32 {
    // After a version of four bytes, each entry has a tag, permissions and an id.
    let entries = acl.and_then(|acl| acl.get(4..)).unwrap_or_default().as_chunks::<8>().0;
    match entries.iter().find(|entry| entry[..2] == OWNING_GROUP.to_le_bytes()) {
        Some(entry) => mode & (!GROUP_BITS | (u32::from(entry[2]) << 3)),
        None => mode,
    }
}

/// Gives `stat` with the mode that is shown inside. The ACL is read only if it can matter, which spares most files a
/// system call.
fn with_shown_mode(mut stat: Stat, acl: impl FnOnce() -> Option<Vec<u8>>) -> Stat {
    if may_overstate(&stat) {
        stat.raw.stx_mode = shown_mode(stat.raw.stx_mode.into(), acl().as_deref()) as u16;
    }
    stat
}

impl RealPermissions {
    fn of(file: &OwnedFd, stat: &Stat) -> Self {
        let acl = acl_of(file);
        let mode = stat.permissions();
        let shown_mode = if may_overstate(stat) { shown_mode(mode, acl.as_deref()) } else { mode };
        Self { kind: stat.kind(), mode, shown_mode, group: stat.raw.stx_gid, acl }
    }

    /// Gives `file` the group. As with `cp -p`, that fails for a group that the user is not in.
    fn give_group_to(&self, file: &OwnedFd) -> Result<()> {
        fs::chownat(file, "", None, Some(Gid::from_raw_unchecked(self.group)), AtFlags::EMPTY_PATH)
    }

    fn give_group_and_acl_to(&self, file: &OwnedFd) -> Result<()> {
        self.give_group_to(file)?;
        match &self.acl {
            Some(acl) => fs::setxattr(fd_path(file), ACL, acl, XattrFlags::empty()),
            None => Ok(()),
        }
    }
}

impl HiddenGroups {
    pub fn of_this_process() -> Self {
        let own = rustix::process::getegid().as_raw();
        let all = rustix::process::getgroups().unwrap_or_default();
        let others = all.into_iter().map(Gid::as_raw).filter(|&group| group != own).collect();
        Self { own, others, originals: Mutex::default() }
    }

    /// The attributes of an open file, as they are shown inside.
    pub fn shown(&self, file: &OwnedFd, stat: Stat) -> Stat {
        with_shown_mode(stat, || acl_of(file))
    }

    /// The attributes of a directory's entry, as they are shown inside.
    pub fn shown_at(&self, directory: &OwnedFd, name: &Path, stat: Stat) -> Stat {
        with_shown_mode(stat, || read_acl(|acl| fs::lgetxattr(fd_path(directory).join(name), ACL, spare_capacity(acl))))
    }

    /// Notes that a thread has opened a file for reading, which it may go on to copy. Says whether the file has a group
    /// or an ACL that a copy would need.
    pub fn note_opened(&self, tid: u32, file: &OwnedFd, stat: &Stat, name: &OsStr) -> bool {
        let has_hidden = self.others.contains(&stat.raw.stx_gid) || (may_overstate(stat) && acl_of(file).is_some());
        if has_hidden {
            let permissions = RealPermissions::of(file, stat);
            let modified = Stat::time(stat.raw.stx_mtime);
            let mut originals = self.originals.lock();
            originals.truncate(MAX_ORIGINALS - 1);
            originals.push_front(Original { tid, name: name.into(), modified, permissions });
        }
        has_hidden
    }

    /// Gives a copy the group and the ACL of its original, and gives the mode to set in place of `mode`. This must come
    /// before a file that the session has made gets `mode`.
    ///
    /// The file counts as a copy if the thread has opened one with that mode, and with the same name or the very same
    /// time of modification.
    pub fn complete_copy(&self, tid: u32, file: &OwnedFd, stat: &Stat, name: &OsStr, mode: u32) -> u32 {
        let is_original = |old: &&Original| {
            old.tid == tid
                && old.permissions.kind == stat.kind()
                && old.permissions.shown_mode == mode & 0o7777
                && (old.name == name || old.modified == Stat::time(stat.raw.stx_mtime))
        };
        let found = self.originals.lock().iter().find(is_original).map(|old| old.permissions.clone());
        let Some(original) = found else { return mode };
        match original.give_group_and_acl_to(file) {
            Ok(()) => original.mode,
            Err(_) => mode,
        }
    }

    /// Gives `new` the group of `old`, unless that group would gain a right by it, and its ACL too if both show the
    /// same mode.
    ///
    /// This must come before a file that
    /// the session has made is renamed over another.
    pub fn complete_replacement(&self, new: &OwnedFd, new_stat: &Stat, old: &OwnedFd, old_stat: &Stat) {
        if new_stat.raw.stx_gid != self.own || (old_stat.raw.stx_gid == self.own && !may_overstate(old_stat)) {
            return;
        }
        let replaced = RealPermissions::of(old, old_stat);
        let mode = new_stat.permissions();
        // These are the rights that the old group would get, which neither it had nor everyone has.
        let gained = (mode >> 3) & !(replaced.shown_mode >> 3) & !mode & 0o7;
        if mode == replaced.shown_mode {
            let _ = replaced.give_group_and_acl_to(new);
        } else if gained == 0 {
            let _ = replaced.give_group_to(new);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_group_bits_show_the_groups_own_entry_within_the_mask() {
        let acl = |group: u8| [&[2, 0, 0, 0][..], &[2, 0, 6, 0, 1, 0, 0, 0], &[4, 0, group, 0, 0, 0, 0, 0]].concat();
        assert_eq!(shown_mode(0o660, Some(&acl(0))), 0o600);
        assert_eq!(shown_mode(0o660, Some(&acl(5))), 0o640);
        assert_eq!(shown_mode(0o660, None), 0o660);
    }
}
