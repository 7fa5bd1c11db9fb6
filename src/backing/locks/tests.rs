//! Tests of locks, on real files with no mount.

use std::fs::File;
use std::sync::mpsc;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::*;
use crate::backing::ids::HandleId;
use crate::backing::sqlite::SqliteRole;

const NODE: NodeId = NodeId(7);

fn open(file: &tempfile::NamedTempFile, id: u64, role: SqliteRole) -> Handle {
    let handle = Handle::new(HandleId(id), NODE, OFlags::RDWR, false, role);
    handle.set_file(file.reopen().unwrap().into());
    handle
}

fn write_lock(owner: u32, start: u64, end: u64) -> Lock {
    Lock::Range { owner: LockOwner(owner.into()), pid: owner, range: RangeLock { kind: libc::F_WRLCK, start, end } }
}

fn host_can_lock(file: &File, byte: u64) -> bool {
    RangeLock { kind: libc::F_WRLCK, start: byte, end: byte }.conflict(file).unwrap().is_none()
}

#[test]
fn a_range_belongs_to_its_owner_through_any_handle() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let locks = Locks::default();
    let one = open(&file, 1, SqliteRole::None);
    let two = open(&file, 2, SqliteRole::None);
    assert_eq!(locks.apply(&one, write_lock(1, 0, 9)), Ok(()));
    assert_eq!(locks.apply(&two, write_lock(1, 0, 9)), Ok(()));
    assert_eq!(locks.apply(&one, write_lock(2, 5, 5)), Err(Errno::AGAIN));
    assert_eq!([9, 10].map(|byte| host_can_lock(file.as_file(), byte)), [false, true]);
    locks.release(&one, Some(LockOwner(1)), true);
    assert!(host_can_lock(file.as_file(), 9) && !locks.has_any(NODE));
}

#[test]
fn an_index_that_was_not_handed_over_is_claimed_until_it_is_closed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let locks = Locks::default();
    let index = open(&file, 1, SqliteRole::Index);
    locks.apply(&index, write_lock(1, 120, 120)).unwrap();
    locks.release(&index, Some(LockOwner(1)), true);
    assert!(locks.is_claimed(NODE) && !host_can_lock(file.as_file(), 128));
    locks.release(&index, None, false);
    assert!(!locks.is_claimed(NODE) && host_can_lock(file.as_file(), 128));
}

#[test]
fn only_a_process_that_bypasses_the_cache_shares_a_database() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let locks = Locks::default();
    locks.apply(&open(&file, 1, SqliteRole::Shared), write_lock(1, 0, 0)).unwrap();
    locks.apply(&open(&file, 2, SqliteRole::None), write_lock(2, 1, 1)).unwrap();
    assert_eq!([1, 2, 3].map(|pid| locks.is_shared_by(NODE, pid)), [true, false, false]);
}

#[test]
fn a_waiter_is_resumed_exactly_once() {
    let locks = Locks::default();
    let (sender, results) = mpsc::channel();
    locks.wait(RequestId(1), Box::new(move |result| sender.send(result).unwrap()));
    let expected = if locks.interrupt(RequestId(1)) { Err(Errno::INTR) } else { Ok(()) };
    assert_eq!(results.iter().collect::<Vec<_>>(), [expected]);
    assert!(!locks.interrupt(RequestId(1)));
}
