//! Reading and writing through a handle.

use std::io::IoSlice;

use rustix::fs::{self, FallocateFlags, OFlags};
use rustix::io::{self, ReadWriteFlags};

use crate::backing::{Backing, Handle, Result};

/// What a write has achieved. A disk can fill up in the middle of one.
pub struct Written {
    pub length: usize,
    pub failure: Option<io::Errno>,
    /// The kernel still has pages that this write has outdated. They must be dropped before the reply.
    pub leaves_stale_pages: bool,
}

pub fn read(tid: u32, handle: &Handle, offset: u64, buffer: &mut [u8]) -> Result<usize> {
    handle.note_reader(tid);
    handle.read(offset, buffer)
}

/// Writes at `offset` or, with `O_APPEND`, at wherever the host's file ends by now.
pub fn write(backing: &Backing, handle: &Handle, offset: u64, data: &[u8], open_flags: OFlags) -> Result<Written> {
    let (file, node) = (handle.file()?, backing.nodes.get(handle.node)?);
    let _own = backing.coherence.own_change(|| node.name());
    let flags = write_flags(handle, open_flags);
    let (mut length, mut failure) = (0, None);
    while length < data.len() && failure.is_none() {
        let write = || io::pwritev2(file, &[IoSlice::new(&data[length..])], offset + length as u64, flags);
        match backing.reaper.with_space(write) {
            Ok(0) => break,
            Ok(written) => length += written,
            Err(errno) => failure = Some(errno),
        }
    }
    let leaves_stale_pages = length > 0 && handle.is_direct && node.has_handle(|other| !other.is_direct);
    if length > 0 && !leaves_stale_pages {
        node.cache().note_own_write(offset + length as u64);
    }
    Ok(Written { length, failure, leaves_stale_pages })
}

fn write_flags(handle: &Handle, open: OFlags) -> ReadWriteFlags {
    // The kernel follows a cached write with the sync that its flags ask for, and a direct one with none.
    let syncs = |flag: i32| handle.is_direct && open.bits() as i32 & flag == flag;
    let mut flags = ReadWriteFlags::empty();
    flags.set(ReadWriteFlags::APPEND, open.contains(OFlags::APPEND));
    flags.set(ReadWriteFlags::DSYNC, syncs(libc::O_DSYNC));
    flags.set(ReadWriteFlags::SYNC, syncs(libc::O_SYNC));
    flags
}

pub fn allocate(backing: &Backing, handle: &Handle, offset: u64, length: u64, mode: u32) -> Result<()> {
    let (file, node, mode) = (handle.file()?, backing.nodes.get(handle.node)?, FallocateFlags::from_bits_retain(mode));
    let _own = backing.coherence.own_change(|| node.name());
    backing.reaper.with_space(|| fs::fallocate(file, mode, offset, length))?;
    node.cache().note_own_write(if mode.contains(FallocateFlags::KEEP_SIZE) {
        0
    } else {
        offset.saturating_add(length)
    });
    Ok(())
}

/// Each end is a handle and an offset.
pub fn copy(
    backing: &Backing,
    (source, mut from): (&Handle, u64),
    (sink, mut to): (&Handle, u64),
    length: usize,
) -> Result<usize> {
    let (node, source, sink) = (backing.nodes.get(sink.node)?, source.file()?, sink.file()?);
    let _own = backing.coherence.own_change(|| node.name());
    let copied =
        backing.reaper.with_space(|| fs::copy_file_range(source, Some(&mut from), sink, Some(&mut to), length))?;
    node.cache().note_own_write(if copied > 0 { to } else { 0 });
    Ok(copied)
}
