//! Reading and writing through a handle.

use std::io::IoSlice;
use std::os::unix::fs::FileExt;

use rustix::fs::{self, FallocateFlags, OFlags};
use rustix::io::{self, ReadWriteFlags};

use super::removal::{Removal, Unlinking};
use crate::backing::reader::{PendingRead, ReadRequestKind};
use crate::backing::{Backing, Handle, HandleId, Node, NodeId, Result, Stat, Target};

/// What a write has achieved. A disk can fill up in the middle of one.
#[derive(Clone, Copy)]
pub struct Written {
    pub length: usize,
    /// The error that has ended the write after `length` bytes.
    pub failure: Option<io::Errno>,
    /// The kernel may have pages that this write has outdated, and [`finish_write`] must come before the reply.
    pub leaves_stale_pages: bool,
    was_direct: bool,
}

impl Written {
    /// A write that has gone into a draft.
    pub fn to_draft(length: usize) -> Self {
        Self { length, failure: None, leaves_stale_pages: false, was_direct: true }
    }
}

/// Notes a request with which a read through the cache begins, or goes on. The result must be kept until the reply has
/// been sent. It is `None` for a handle that is unknown or bypasses the cache.
pub fn begin_read(backing: &Backing, id: HandleId, tid: u32, kind: ReadRequestKind) -> Option<PendingRead> {
    let handle = backing.handles.get(id).ok()?;
    if handle.is_direct {
        return None;
    }
    Some(handle.read_tracker.begin(tid, kind))
}

/// Writes at `offset` or, with `O_APPEND`, at wherever the host's file ends by now. `open_flags` are those of
/// the descriptor. They are `None` for mapped pages, which come through any handle.
pub fn write(
    backing: &Backing,
    tid: u32,
    handle: &Handle,
    (offset, data): (u64, &[u8]),
    open_flags: Option<OFlags>,
) -> Result<Written> {
    let file = handle.file()?;
    let node = backing.nodes.get(handle.node)?;
    let _own = backing.coherence.own_change(|| node.name());
    let flags = write_flags(handle, open_flags.unwrap_or(OFlags::empty()));
    let size_before = node.cache().smallest_size();
    let mut length = 0;
    let mut failure = None;
    while length < data.len() && failure.is_none() {
        let write = || io::pwritev2(file, &[IoSlice::new(&data[length..])], offset + length as u64, flags);
        match backing.space.retry_if_full(write) {
            Ok(0) => break,
            Ok(written) => length += written,
            Err(errno) => failure = Some(errno),
        }
    }
    let end = offset + length as u64;
    let leaves_stale_pages = if length == 0 {
        false
    } else if handle.is_direct && node.has_handle(|other| !other.is_direct) {
        // `finish_write` notes the new size, once the other handles' readers are out of the way.
        true
    } else {
        node.cache().note_own_write(end);
        let is_cached_append = !handle.is_direct && open_flags.is_some() && end > size_before;
        is_cached_append && backing.coherence.may_overtake_reader(&node, handle.id, tid)
    };
    Ok(Written { length, failure, leaves_stale_pages, was_direct: handle.is_direct })
}

/// Drops the pages that a write at `offset` has outdated. The call waits.
pub fn finish_write(backing: &Backing, node: NodeId, offset: u64, written: Written) -> Result<()> {
    let node = backing.nodes.get(node)?;
    if written.was_direct {
        backing.coherence.finish_direct_write(&node, offset, offset + written.length as u64);
    } else {
        backing.coherence.finish_cached_append(&node, offset);
    }
    Ok(())
}

/// The flags for `pwritev2` that stand for the flags with which the descriptor inside is open.
fn write_flags(handle: &Handle, open_flags: OFlags) -> ReadWriteFlags {
    // The kernel follows a cached write with the sync that its flags ask for, and a direct one with none.
    let syncs = |flag: i32| handle.is_direct && (open_flags.bits() as i32 & flag) == flag;
    let mut flags = ReadWriteFlags::empty();
    flags.set(ReadWriteFlags::APPEND, open_flags.contains(OFlags::APPEND));
    flags.set(ReadWriteFlags::DSYNC, syncs(libc::O_DSYNC));
    flags.set(ReadWriteFlags::SYNC, syncs(libc::O_SYNC));
    flags
}

pub fn allocate(backing: &Backing, handle: &Handle, offset: u64, length: u64, mode: u32) -> Result<()> {
    let file = handle.file()?;
    let node = backing.nodes.get(handle.node)?;
    let mode = FallocateFlags::from_bits_retain(mode);
    let _own = backing.coherence.own_change(|| node.name());
    backing.space.retry_if_full(|| fs::fallocate(file, mode, offset, length))?;
    let end = if mode.contains(FallocateFlags::KEEP_SIZE) { 0 } else { offset.saturating_add(length) };
    node.cache().note_own_write(end);
    Ok(())
}

/// Copies a range between two files, each given as a handle and an offset. Gives the number of bytes copied.
pub fn copy(
    backing: &Backing,
    (source, mut from): (&Handle, u64),
    (sink, mut to): (&Handle, u64),
    length: usize,
) -> Result<usize> {
    let node = backing.nodes.get(sink.node)?;
    let source = source.file()?;
    let sink = sink.file()?;
    let _own = backing.coherence.own_change(|| node.name());
    let copied =
        backing.space.retry_if_full(|| fs::copy_file_range(source, Some(&mut from), sink, Some(&mut to), length))?;
    // The call has moved `to` to the end of what it has written.
    node.cache().note_own_write(if copied > 0 { to } else { 0 });
    Ok(copied)
}

/// Notes that the kernel's idea of a file's size and pages is that of a draft, which ends at `end`.
pub fn note_draft_change(backing: &Backing, node: &Node, end: u64) {
    node.cache().note_kernel_only_change(end);
    backing.coherence.drop_attributes(node);
}

/// Gives a file all new content, in place. That takes one write, in space that is reserved first. A shorter text is
/// filled up with line breaks until the file is cut, so that no reader finds the old end behind it.
pub fn replace_content(backing: &Backing, handle: &Handle, bytes: &[u8]) -> Result<()> {
    let file = handle.file()?;
    let node = backing.nodes.get(handle.node)?;
    let _own = backing.coherence.own_change(|| node.name());
    if !bytes.is_empty() {
        let mut filled = bytes.to_vec();
        filled.resize(bytes.len().max(Stat::of(file)?.raw.stx_size as usize), b'\n');
        match backing.space.retry_if_full(|| fs::fallocate(file, FallocateFlags::KEEP_SIZE, 0, filled.len() as u64)) {
            Ok(()) | Err(io::Errno::OPNOTSUPP) => {}
            Err(errno) => return Err(errno),
        }
        let written = std::fs::File::from(io::fcntl_dupfd_cloexec(file, 0)?).write_all_at(&filled, 0);
        written.map_err(|error| io::Errno::from_io_error(&error).unwrap_or(io::Errno::IO))?;
    }
    fs::ftruncate(file, bytes.len() as u64)?;
    // The kernel has not seen this write, so its size and pages are as doubtful as after a write to a draft.
    note_draft_change(backing, &node, bytes.len() as u64);
    Ok(())
}

/// Removes the file of a handle if it is empty, and nobody else has it open.
pub fn remove_if_unused(backing: &Backing, target: &Target, handle: &Handle) -> Result<()> {
    let is_unused =
        Stat::of(handle.file()?)?.raw.stx_size == 0 && !target.node.has_handle(|other| other.id != handle.id);
    if !is_unused {
        return Ok(());
    }
    let Some(name) = target.node.name() else { return Ok(()) };
    if !backing.nodes.leads_to(&name, &target.node) {
        return Ok(());
    }
    let unlink = |unlinking: Unlinking| -> Result<bool> {
        fs::unlinkat(unlinking.directory, &*name.name, fs::AtFlags::empty())?;
        // The file gets no name in the history.
        Ok(false)
    };
    let child = backing.nodes.target(name.parent.clone()).child(&name.name);
    Removal::prepare(backing, &child)?.perform(unlink)?;
    backing.coherence.expire_name(&name);
    backing.coherence.drop_attributes(&target.node);
    Ok(())
}
