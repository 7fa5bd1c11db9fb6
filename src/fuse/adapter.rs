//! Each request, handed to the guard. Those on an open handle were judged when it was opened.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use fuser::*;
use rustix::fs::{self, OFlags};

use super::closes::{Close, Closes};
use super::pace::Pace;
use super::replies::{self, View, errno};
use crate::backing::{Changes, Entry, Handle, Making, Time};
use crate::guard::{Attempt, Caller, Entrance, Guard};
use crate::session::Stop;
use crate::sys::features::Feature;
use crate::sys::lock::RangeLock;

/// The most that one `copy_file_range` moves, so that it holds a worker only so long.
const MOST_COPIED: u64 = 1 << 28;

pub struct Adapter {
    guard: Arc<Guard>,
    view: Arc<View>,
    pub pace: Arc<Pace>,
    pub can_expire: Arc<AtomicBool>,
}

fn caller(request: &Request) -> Caller {
    let (uid, gid) = (request.uid().unwrap_or(u32::MAX - 1), request.gid().unwrap_or(u32::MAX - 1));
    Caller { request: request.request_id().0, tid: request.pid(), uid, gid }
}

fn open_flags(flags: i32) -> OFlags {
    OFlags::from_bits_retain(flags as u32)
}

impl Adapter {
    pub fn new(guard: Arc<Guard>) -> Self {
        let owner = matches!(guard.entrance, Entrance::Sandbox).then_some(guard.ids);
        Self {
            pace: Arc::new(Pace::new(guard.session.request_counter(), Closes::new(guard.backing.clone()))),
            guard,
            view: Arc::new(View {
                owner,
                may_skip_flush: Feature::NoFlush.is_wanted(),
                passthrough: Default::default(),
            }),
            can_expire: Arc::default(),
        }
    }

    /// Submits an operation that may have to wait for an answer.
    fn submit<T>(
        &self,
        request: &Request,
        directory: Option<INodeNo>,
        operation: impl Fn(&mut Attempt) -> Result<T, Stop> + Send + 'static,
        done: impl FnOnce(&View, rustix::io::Result<T>) + Send + 'static,
    ) {
        let view = self.view.clone();
        self.guard
            .submit(caller(request), [directory.map(|id| id.0), None], operation, move |result| done(&view, result));
    }

    fn make(&self, request: &Request, parent: INodeNo, name: &OsStr, what: Making<'static>, reply: ReplyEntry) {
        let name = name.to_owned();
        self.submit(
            request,
            Some(parent),
            move |op| op.make(parent.0, &name, what),
            |view, made| view.entry(reply, made),
        );
    }

    fn remove(&self, request: &Request, parent: INodeNo, name: &OsStr, is_dir: bool, reply: ReplyEmpty) {
        let name = name.to_owned();
        self.submit(
            request,
            Some(parent),
            move |op| op.remove(parent.0, &name, is_dir),
            |_, result| replies::empty(reply, result),
        );
    }

    fn open_node(&self, request: &Request, node: INodeNo, flags: OFlags, reply: ReplyOpen) {
        let backing = self.guard.backing.clone();
        self.submit(
            request,
            None,
            move |op| op.open(node.0, flags),
            move |view, opened| {
                view.opened(reply, node.0, flags, opened.as_ref().map_err(|errno| *errno));
                // Should this fail, it is tried again, and reported, when the handle is used.
                let _ = opened.and_then(|opened| backing.finish_opening(&opened.handle));
            },
        );
    }

    fn read_xattr(&self, request: &Request, node: INodeNo, name: Option<&OsStr>, room: u32, reply: ReplyXattr) {
        let name = name.map(OsStr::to_owned);
        let read = move |op: &mut Attempt| op.read_xattr(node.0, name.as_deref());
        self.submit(request, None, read, move |_, value| replies::xattr(reply, room, value));
    }

    fn write_xattr(
        &self,
        request: &Request,
        node: INodeNo,
        name: &OsStr,
        value: Option<(Vec<u8>, i32)>,
        reply: ReplyEmpty,
    ) {
        let name = name.to_owned();
        let write = move |op: &mut Attempt| {
            let value =
                value.as_ref().map(|(bytes, flags)| (&bytes[..], fs::XattrFlags::from_bits_retain(*flags as u32)));
            op.write_xattr(node.0, &name, value)
        };
        self.submit(request, None, write, |_, result| replies::empty(reply, result));
    }

    fn attributes(&self, node: INodeNo, handle: Option<FileHandle>) -> rustix::io::Result<Entry> {
        let handle = handle.and_then(|id| self.guard.backing.handle(id.0).ok());
        self.guard.backing.attributes(node.0, handle.as_deref())
    }

    /// Writes through a handle as the caller, so that set-id bits and quotas go as on the host.
    fn write_with<T>(
        &self,
        request: &Request,
        handle: FileHandle,
        write: impl FnOnce(&Handle) -> rustix::io::Result<T>,
    ) -> rustix::io::Result<T> {
        let _ids = self.guard.act_as(caller(request))?;
        write(&*self.guard.backing.handle(handle.0)?)
    }

    fn lock(
        &self,
        request: &Request,
        handle: FileHandle,
        owner: Option<(u64, u32)>,
        wish: (RangeLock, bool),
        reply: ReplyEmpty,
    ) {
        match self.guard.backing.handle(handle.0) {
            Ok(handle) => self
                .guard
                .backing
                .lock(request.request_id().0, (handle, owner), wish, |result| replies::empty(reply, result)),
            Err(error) => reply.error(errno(error)),
        }
    }
}

#[rustfmt::skip]
impl Filesystem for Adapter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> std::io::Result<()> {
        // A mount that serves other users leaves root's credentials out of their writes.
        if self.guard.ids.0 == 0 && matches!(self.guard.entrance, Entrance::Sandbox) {
            self.view.passthrough.negotiate(config);
        }
        self.can_expire.store(super::negotiate(config, &self.guard.entrance)?, Ordering::Relaxed);
        Ok(())
    }

    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), Errno> {
        if self.guard.interrupt(request.0) { Ok(()) } else { Err(Errno::EAGAIN) }
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let _turn = self.pace.early_turn();
        match self.guard.attempt(request.pid()).lookup(parent.0, name) {
            Ok(Ok(entry)) => self.view.entry(reply, Ok(entry)),
            Ok(Err(lasts)) => View::absent(reply, lasts),
            Err(error) => reply.error(errno(error)),
        }
    }

    fn forget(&self, _: &Request, node: INodeNo, lookups: u64) {
        let _turn = self.pace.early_turn();
        self.guard.backing.forget(node.0, lookups);
    }

    fn batch_forget(&self, _: &Request, nodes: &[Forget]) {
        let _turn = self.pace.turn();
        nodes.iter().for_each(|node| self.guard.backing.forget(node.ino().0, node.nlookup()));
    }

    fn getattr(&self, _: &Request, node: INodeNo, handle: Option<FileHandle>, reply: ReplyAttr) {
        let _turn = self.pace.early_turn();
        self.view.attr(reply, self.attributes(node, handle));
    }

    fn statx(&self, _: &Request, node: INodeNo, handle: Option<FileHandle>, _: u32, _: StatxMask, reply: ReplyStatx) {
        let _turn = self.pace.early_turn();
        self.view.statx(reply, self.attributes(node, handle));
    }

    fn setattr(
        &self, request: &Request, node: INodeNo, mode: Option<u32>, uid: Option<u32>, gid: Option<u32>,
        size: Option<u64>, accessed: Option<TimeOrNow>, modified: Option<TimeOrNow>, _: Option<SystemTime>,
        handle: Option<FileHandle>, _: Option<SystemTime>, _: Option<SystemTime>, _: Option<SystemTime>,
        _: Option<BsdFileFlags>, _: bool, reply: ReplyAttr,
    ) {
        let _turn = self.pace.turn();
        let time = |time| if let TimeOrNow::SpecificTime(time) = time { Time::At(time) } else { Time::Now };
        let changes = Changes { mode, uid, gid, size, accessed: accessed.map(time), modified: modified.map(time) };
        let change = move |op: &mut Attempt| op.change(node.0, handle.map(|id| id.0), changes);
        self.submit(request, Some(node), change, |view, entry| view.attr(reply, entry));
    }

    fn readlink(&self, request: &Request, node: INodeNo, reply: ReplyData) {
        let _turn = self.pace.turn();
        self.submit(request, None, move |op| op.read_link(node.0), |_, text| match text {
            Ok(text) => reply.data(&text),
            Err(error) => reply.error(errno(error)),
        });
    }

    fn mknod(
        &self, request: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, device: u32, _: Owner,
        reply: ReplyEntry,
    ) {
        let _turn = self.pace.turn();
        self.make(request, parent, name, Making::Special { mode, umask, device }, reply);
    }

    fn mkdir(&self, request: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, _: Owner, reply: ReplyEntry) {
        let _turn = self.pace.turn();
        self.make(request, parent, name, Making::Directory { mode, umask }, reply);
    }

    fn symlink(&self, request: &Request, parent: INodeNo, name: &OsStr, text: &Path, _: Owner, reply: ReplyEntry) {
        let _turn = self.pace.turn();
        let (name, text) = (name.to_owned(), text.to_owned());
        let make = move |op: &mut Attempt| op.make(parent.0, &name, Making::Symlink(&text));
        self.submit(request, Some(parent), make, |view, made| view.entry(reply, made));
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let _turn = self.pace.early_turn();
        self.remove(request, parent, name, false, reply);
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let _turn = self.pace.early_turn();
        self.remove(request, parent, name, true, reply);
    }

    fn rename(
        &self, request: &Request, parent: INodeNo, name: &OsStr, new_parent: INodeNo, new_name: &OsStr,
        flags: RenameFlags, _: Option<Owner>, reply: ReplyEmpty,
    ) {
        let _turn = self.pace.turn();
        let (name, new_name, flags) = (name.to_owned(), new_name.to_owned(), fs::RenameFlags::from_bits_retain(flags.bits()));
        let rename = move |op: &mut Attempt| op.rename((parent.0, &name), (new_parent.0, &new_name), flags);
        self.guard.submit(caller(request), [Some(parent.0), Some(new_parent.0)], rename, |result| replies::empty(reply, result));
    }

    fn link(&self, request: &Request, node: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let _turn = self.pace.turn();
        let name = name.to_owned();
        self.submit(request, Some(parent), move |op| op.link(node.0, parent.0, &name), |view, made| view.entry(reply, made));
    }

    fn open(&self, request: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let _turn = self.pace.early_turn();
        self.open_node(request, node, open_flags(flags.0), reply);
    }

    fn opendir(&self, request: &Request, node: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let _turn = self.pace.early_turn();
        self.open_node(request, node, OFlags::RDONLY | OFlags::DIRECTORY, reply);
    }

    fn create(
        &self, request: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, flags: i32, _: bool, _: Owner,
        reply: ReplyCreate,
    ) {
        let _turn = self.pace.turn();
        let (name, flags) = (name.to_owned(), open_flags(flags));
        let create = move |op: &mut Attempt| op.create(parent.0, &name, flags, (mode, umask));
        self.submit(request, Some(parent), create, move |view, created| view.created(reply, flags, created));
    }

    fn tmpfile(
        &self, request: &Request, parent: INodeNo, mode: u32, umask: u32, flags: i32, _: bool, _: Owner,
        reply: ReplyCreate,
    ) {
        let _turn = self.pace.turn();
        let flags = open_flags(flags);
        let create = move |op: &mut Attempt| op.create_unnamed(parent.0, flags, (mode, umask));
        self.submit(request, None, create, move |view, created| view.created(reply, flags, created));
    }

    fn read(
        &self, _: &Request, _: INodeNo, handle: FileHandle, offset: u64, size: u32, _: OpenFlags, _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let _turn = self.pace.early_turn();
        thread_local! {
            static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
        }
        BUFFER.with_borrow_mut(|buffer| {
            buffer.resize(buffer.len().max(size as usize), 0);
            match self.guard.backing.handle(handle.0).and_then(|handle| handle.read(offset, &mut buffer[..size as usize])) {
                Ok(length) => reply.data(&buffer[..length]),
                Err(error) => reply.error(errno(error)),
            }
        });
    }

    fn write(
        &self, request: &Request, _: INodeNo, handle: FileHandle, offset: u64, data: &[u8], how: WriteFlags,
        flags: OpenFlags, _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        let _turn = self.pace.turn();
        // A flush of mapped pages comes through any handle, whose flags are not its own.
        let flags = if how.contains(WriteFlags::FUSE_WRITE_CACHE) { OFlags::empty() } else { open_flags(flags.0) };
        let write = |handle: &Handle| self.guard.backing.write(handle, offset, data, flags);
        replies::written(reply, self.write_with(request, handle, write));
    }

    fn flush(&self, _: &Request, _: INodeNo, handle: FileHandle, owner: LockOwner, reply: ReplyEmpty) {
        let _turn = self.pace.turn();
        let backing = &self.guard.backing;
        replies::empty(reply, backing.handle(handle.0).and_then(|handle| backing.flush(&handle, owner.0)));
    }

    fn release(
        &self, _: &Request, node: INodeNo, handle: FileHandle, _: OpenFlags, _: Option<LockOwner>, _: bool,
        reply: ReplyEmpty,
    ) {
        let mut turn = self.pace.early_turn();
        self.view.passthrough.release(node.0, handle.0);
        let close = Close { handle: handle.0, reply };
        if self.guard.backing.can_linger(handle.0) { turn.postpone(close) } else { self.pace.closes.perform(close) }
    }

    fn releasedir(&self, request: &Request, node: INodeNo, handle: FileHandle, flags: OpenFlags, reply: ReplyEmpty) {
        self.release(request, node, handle, flags, None, false, reply);
    }

    fn fsync(&self, _: &Request, _: INodeNo, handle: FileHandle, data_only: bool, reply: ReplyEmpty) {
        let _turn = self.pace.slow_turn();
        replies::empty(reply, self.guard.backing.handle(handle.0).and_then(|handle| handle.sync(data_only)));
    }

    fn fsyncdir(&self, request: &Request, node: INodeNo, handle: FileHandle, data_only: bool, reply: ReplyEmpty) {
        self.fsync(request, node, handle, data_only, reply);
    }

    fn readdirplus(&self, request: &Request, node: INodeNo, handle: FileHandle, offset: u64, mut reply: ReplyDirectoryPlus) {
        let _turn = self.pace.early_turn();
        match self.guard.attempt(request.pid()).list(node.0, handle.0, offset, |entry| self.view.listed(&mut reply, entry)) {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(errno(error)),
        }
    }

    fn statfs(&self, _: &Request, node: INodeNo, reply: ReplyStatfs) {
        let _turn = self.pace.turn();
        match self.guard.backing.target(node.0).and_then(|target| self.guard.backing.space(&target)) {
            Ok(s) => reply.statfs(
                s.f_blocks, s.f_bfree, s.f_bavail, s.f_files, s.f_ffree, s.f_bsize as u32, s.f_namemax as u32, s.f_frsize as u32,
            ),
            Err(error) => reply.error(errno(error)),
        }
    }

    fn getxattr(&self, request: &Request, node: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        let _turn = self.pace.turn();
        self.read_xattr(request, node, Some(name), room, reply);
    }

    fn listxattr(&self, request: &Request, node: INodeNo, room: u32, reply: ReplyXattr) {
        let _turn = self.pace.turn();
        self.read_xattr(request, node, None, room, reply);
    }

    fn setxattr(&self, request: &Request, node: INodeNo, name: &OsStr, value: &[u8], flags: i32, _: u32, reply: ReplyEmpty) {
        let _turn = self.pace.turn();
        self.write_xattr(request, node, name, Some((value.into(), flags)), reply);
    }

    fn removexattr(&self, request: &Request, node: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let _turn = self.pace.turn();
        self.write_xattr(request, node, name, None, reply);
    }

    fn access(&self, request: &Request, node: INodeNo, mask: AccessFlags, reply: ReplyEmpty) {
        let _turn = self.pace.turn();
        let mode = fs::Access::from_bits_truncate(mask.bits() as _);
        replies::empty(reply, self.guard.attempt(request.pid()).access(node.0, mode));
    }

    fn getlk(
        &self, _: &Request, _: INodeNo, handle: FileHandle, owner: LockOwner, start: u64, end: u64, kind: i32, _: u32,
        reply: ReplyLock,
    ) {
        let _turn = self.pace.turn();
        let backing = &self.guard.backing;
        match backing.handle(handle.0).and_then(|handle| backing.test_lock(&handle, owner.0, RangeLock { kind, start, end })) {
            Ok(Some((found, pid))) => reply.locked(found.start, found.end, found.kind, pid),
            Ok(None) => reply.locked(start, end, libc::F_UNLCK, 0),
            Err(error) => reply.error(errno(error)),
        }
    }

    fn setlk(
        &self, request: &Request, _: INodeNo, handle: FileHandle, owner: LockOwner, start: u64, end: u64, kind: i32,
        pid: u32, wait: bool, reply: ReplyEmpty,
    ) {
        let _turn = self.pace.turn();
        self.lock(request, handle, Some((owner.0, pid)), (RangeLock { kind, start, end }, wait), reply);
    }

    fn flock(
        &self, request: &Request, _: INodeNo, handle: FileHandle, _: LockOwner, kind: i32, _: u32, wait: bool,
        reply: ReplyEmpty,
    ) {
        let _turn = self.pace.turn();
        self.lock(request, handle, None, (RangeLock::whole(kind), wait), reply);
    }

    /// An ioctl on the host's file could change it unjudged, as `chattr` and reflinks do.
    fn ioctl(&self, _: &Request, _: INodeNo, _: FileHandle, _: IoctlFlags, _: u32, _: &[u8], _: u32, reply: ReplyIoctl) {
        let _turn = self.pace.turn();
        reply.error(Errno::ENOTTY);
    }

    fn fallocate(&self, request: &Request, _: INodeNo, handle: FileHandle, offset: u64, length: u64, mode: i32, reply: ReplyEmpty) {
        let _turn = self.pace.turn();
        let allocate = |handle: &Handle| self.guard.backing.allocate(handle, offset, length, mode as u32);
        replies::empty(reply, self.write_with(request, handle, allocate));
    }

    fn lseek(&self, _: &Request, _: INodeNo, handle: FileHandle, offset: i64, whence: i32, reply: ReplyLseek) {
        let _turn = self.pace.turn();
        match self.guard.backing.handle(handle.0).and_then(|handle| handle.seek(offset, whence)) {
            Ok(found) => reply.offset(found as i64),
            Err(error) => reply.error(errno(error)),
        }
    }

    fn copy_file_range(
        &self, request: &Request, _: INodeNo, source: FileHandle, from: u64, _: INodeNo, handle: FileHandle, to: u64,
        length: u64, _: CopyFileRangeFlags, reply: ReplyWrite,
    ) {
        let _turn = self.pace.slow_turn();
        let copied = self.write_with(request, handle, |handle| {
            let source = self.guard.backing.handle(source.0)?;
            self.guard.backing.copy((&source, from), (handle, to), length.min(MOST_COPIED) as usize)
        });
        replies::written(reply, copied);
    }
}
