//! Groups and ACLs, which a sandbox cannot see and so cannot copy.
//!
//! Inside, every file shows the user's own group and has no ACL. A tool that copies a file's mode would
//! therefore give another group the access that was meant for the file's real group, or for a user whom
//! its ACL names. This type keeps that from happening.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::SystemTime;

use parking_lot::Mutex;
use rustix::buffer::spare_capacity;
use rustix::fs::{self, AtFlags, FileType, Gid, XattrFlags};

use super::stat::Stat;
use crate::sys::fd_path;

const ACL: &str = "system.posix_acl_access";
/// The tag of the ACL entry for the file's own group.
const OWNING_GROUP: u16 = 4;
const GROUP_BITS: u32 = 0o070;
/// How many opened files are remembered as possible originals of a copy.
const MOST_ORIGINALS: usize = 256;

/// What a copy has to take over from its original.
#[derive(Clone)]
struct Hidden {
    kind: FileType,
    /// The original's real mode, and the one that it shows inside.
    mode: u32,
    shown: u32,
    group: u32,
    acl: Option<Vec<u8>>,
}

/// A file that a thread has opened, and may go on to copy.
struct Original {
    tid: u32,
    name: OsString,
    modified: SystemTime,
    hidden: Hidden,
}

pub struct Groups {
    own: u32,
    others: Vec<u32>,
    /// The files with another group or an ACL that were opened last.
    /// No other lock is taken while this is held.
    originals: Mutex<VecDeque<Original>>,
}

/// With an ACL, a mode's group bits are a mask. They can overstate the group's access only if they give more
/// than everyone has.
fn may_overstate(stat: &Stat) -> bool {
    let mode = stat.permissions();
    stat.kind() != FileType::Symlink && (mode >> 3) & !mode & 0o7 != 0
}

fn read_acl(read: impl FnOnce(&mut Vec<u8>) -> rustix::io::Result<usize>) -> Option<Vec<u8>> {
    // That is room for as many entries as ext4 can keep.
    let mut acl = Vec::with_capacity(4096);
    read(&mut acl).ok().map(|_| acl)
}

fn acl_of(file: &OwnedFd) -> Option<Vec<u8>> {
    read_acl(|acl| fs::getxattr(fd_path(file), ACL, spare_capacity(acl)))
}

/// The mode in which the group bits are what the file's own group may do.
fn shown_mode(mode: u32, acl: Option<&[u8]>) -> u32 {
    // After a version of four bytes, each entry has a tag, permissions and an id.
    let entries = acl.and_then(|acl| acl.get(4..)).unwrap_or_default().as_chunks::<8>().0;
    match entries.iter().find(|entry| entry[..2] == OWNING_GROUP.to_le_bytes()) {
        Some(entry) => mode & (!GROUP_BITS | u32::from(entry[2]) << 3),
        None => mode,
    }
}

fn with_shown_mode(mut stat: Stat, acl: impl FnOnce() -> Option<Vec<u8>>) -> Stat {
    if may_overstate(&stat) {
        stat.raw.stx_mode = shown_mode(stat.raw.stx_mode.into(), acl().as_deref()) as u16;
    }
    stat
}

impl Hidden {
    fn of(file: &OwnedFd, stat: &Stat) -> Self {
        let acl = acl_of(file);
        let shown =
            if may_overstate(stat) { shown_mode(stat.permissions(), acl.as_deref()) } else { stat.permissions() };
        Self { kind: stat.kind(), mode: stat.permissions(), shown, group: stat.raw.stx_gid, acl }
    }

    fn give_group_to(&self, file: &OwnedFd) -> bool {
        fs::chownat(file, "", None, Some(Gid::from_raw_unchecked(self.group)), AtFlags::EMPTY_PATH).is_ok()
    }

    /// As with `cp -p`, a group that the user is not in cannot be kept.
    fn give_all_to(&self, file: &OwnedFd) -> bool {
        let set_acl = |acl: &Vec<u8>| fs::setxattr(fd_path(file), ACL, acl, XattrFlags::empty()).is_ok();
        self.give_group_to(file) && self.acl.as_ref().is_none_or(set_acl)
    }
}

impl Groups {
    pub fn of_this_process() -> Self {
        let (own, all) = (rustix::process::getegid().as_raw(), rustix::process::getgroups().unwrap_or_default());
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

    /// Notes that a thread has opened a file for reading, which it may go on to copy. Says whether that matters.
    pub fn note_opened(&self, tid: u32, (file, stat, name): (&OwnedFd, &Stat, &OsStr)) -> bool {
        let has_hidden = self.others.contains(&stat.raw.stx_gid) || (may_overstate(stat) && acl_of(file).is_some());
        if has_hidden {
            let (hidden, modified) = (Hidden::of(file, stat), Stat::time(stat.raw.stx_mtime));
            let mut originals = self.originals.lock();
            originals.truncate(MOST_ORIGINALS - 1);
            originals.push_front(Original { tid, name: name.into(), modified, hidden });
        }
        has_hidden
    }

    /// Must come before a file that the session has made gets `mode`, and gives the mode to set. The file is
    /// a copy if the thread has opened one with that mode, and with the same name or the very same time of
    /// modification. It then gets the original's group and ACL.
    pub fn complete_copy(&self, tid: u32, (file, stat, name): (&OwnedFd, &Stat, &OsStr), mode: u32) -> u32 {
        let is_original = |old: &&Original| {
            (old.tid, old.hidden.kind, old.hidden.shown) == (tid, stat.kind(), mode & 0o7777)
                && (old.name == name || old.modified == Stat::time(stat.raw.stx_mtime))
        };
        let found = self.originals.lock().iter().find(is_original).map(|old| old.hidden.clone());
        match found {
            Some(hidden) if hidden.give_all_to(file) => hidden.mode,
            _ => mode,
        }
    }

    /// Must come before a file that the session has made is renamed over another, whose group it then keeps.
    pub fn complete_replacement(&self, (new, new_stat): (&OwnedFd, &Stat), (old, old_stat): (&OwnedFd, &Stat)) {
        if new_stat.raw.stx_gid != self.own || (old_stat.raw.stx_gid == self.own && !may_overstate(old_stat)) {
            return;
        }
        let (replaced, mode) = (Hidden::of(old, old_stat), new_stat.permissions());
        let gained = (mode >> 3) & !(replaced.shown >> 3) & !mode & 0o7;
        if mode == replaced.shown {
            replaced.give_all_to(new);
        } else if gained == 0 {
            replaced.give_group_to(new);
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
