//! Hands each of fuser's requests to the guard, and its result to the matching reply.
//!
//! Each handler holds a [`super::pace::Turn`] to its end. Dropping that decides how the worker waits for its next
//! request.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Instant, SystemTime};

use fuser::*;
use rustix::fs::{self, OFlags};
use tracing::span::EnteredSpan;

use super::caches;
use super::closes::{DeferredClose, DeferredCloses};
use super::pace::Pacer;
use super::replies::{self, Replier, errno};
use crate::backing::ops::attributes::{NewAttributes, Time};
use crate::backing::ops::entries::{self, NewEntry};
use crate::backing::ops::{files, io};
use crate::backing::reader::ReadRequestKind;
use crate::backing::{self, HandleId, Lock, NodeId};
use crate::guard::{Attempt, Guard, MountMode, ReplyValue, RequestClass, RequestInfo, Stop};
use crate::sys::features::Feature;
use crate::sys::lock::RangeLock;

/// The user or group of a request that names none.
const UNKNOWN_ID: u32 = u32::MAX - 1;

/// The filesystem as fuser sees it.
pub struct Adapter {
    guard: Arc<Guard>,
    pub replier: Arc<Replier>,
    /// Directories are opened with no request, and judged when they are listed.
    skips_opendir: bool,
    pub pacer: Pacer,
    /// Whether the kernel can expire entries. This is set when the kernel agrees on the filesystem.
    pub can_expire: Arc<OnceLock<bool>>,
}

/// A request that has just been read, inside its span.
struct TracedRequest {
    info: RequestInfo,
    span: EnteredSpan,
}

impl TracedRequest {
    fn new(operation: &'static str, class: RequestClass, request: &Request, node: INodeNo) -> Self {
        let id = request.request_id().0;
        let tid = request.pid();
        let name = tracing::field::Empty;
        let span = tracing::debug_span!("request", operation, id, tid, node = node.0, name).entered();
        let info = RequestInfo {
            id: backing::RequestId(id),
            class,
            node: NodeId(node.0),
            second_node: None,
            tid,
            uid: request.uid().unwrap_or(UNKNOWN_ID),
            gid: request.gid().unwrap_or(UNKNOWN_ID),
        };
        Self { info, span }
    }

    fn with_name(self, name: &OsStr) -> Self {
        self.span.record("name", tracing::field::debug(name));
        self
    }
}

fn open_flags(flags: i32) -> OFlags {
    OFlags::from_bits_retain(flags as u32)
}

fn handle_id(handle: FileHandle) -> HandleId {
    HandleId(handle.0)
}

fn time(time: TimeOrNow) -> Time {
    match time {
        TimeOrNow::SpecificTime(time) => Time::At(time),
        TimeOrNow::Now => Time::Now,
    }
}

/// The result of an attempt that was made on a worker and gets no second one. Any stop but a failure becomes `EIO`.
fn without_parking<T>(result: Result<T, Stop>) -> rustix::io::Result<T> {
    result.map_err(|stop| match stop {
        Stop::Fail(errno) => errno,
        Stop::Ask(_) | Stop::MustWait | Stop::Locked => rustix::io::Errno::IO,
    })
}

/// Replies to a write, once the pages that it has outdated are gone.
fn reply_to_write(
    guard: &Arc<Guard>,
    request: RequestInfo,
    offset: u64,
    result: rustix::io::Result<io::Written>,
    reply: ReplyWrite,
) {
    match result {
        Ok(written) if written.leaves_stale_pages => guard.submit_off_device(
            request,
            move |attempt| attempt.finish_write(request.node, offset, written),
            move |_| replies::written(reply, Ok(written.length)),
        ),
        _ => replies::written(reply, result.map(|written| written.length)),
    }
}

impl Adapter {
    pub fn new(guard: Arc<Guard>) -> Self {
        let owner = matches!(guard.mount_mode, MountMode::Sandbox).then_some(guard.ids);
        let device = Arc::new(OnceLock::new());
        let may_skip_flush = Feature::NoFlush.is_wanted();
        let replier = Replier { owner, may_skip_flush, passthrough: Default::default(), device: device.clone() };
        Self {
            pacer: Pacer::new(device, guard.session.requests.clone(), DeferredCloses::new(guard.backing.clone())),
            skips_opendir: owner.is_some() && Feature::NoOpenDir.is_wanted(),
            guard,
            replier: Arc::new(replier),
            can_expire: Arc::default(),
        }
    }

    /// Hands a request to the guard. `operation` gets the request's node, and `done` sends the reply.
    fn submit<T: ReplyValue>(
        &self,
        traced: TracedRequest,
        operation: impl Fn(&Attempt, NodeId) -> Result<T, Stop> + Send + 'static,
        done: impl FnOnce(&Replier, rustix::io::Result<T>) + Send + 'static,
    ) {
        let replier = self.replier.clone();
        let node = traced.info.node;
        self.guard.submit(traced.info, move |attempt| operation(attempt, node), move |result| done(&replier, result));
    }

    /// Submits an operation whose reply carries no data.
    fn submit_empty(
        &self,
        traced: TracedRequest,
        operation: impl Fn(&Attempt, NodeId) -> Result<(), Stop> + Send + 'static,
        reply: ReplyEmpty,
    ) {
        self.submit(traced, operation, |_, result| replies::empty(reply, result));
    }

    fn make(&self, traced: TracedRequest, name: &OsStr, what: NewEntry<'static>, reply: ReplyEntry) {
        let traced = traced.with_name(name);
        let name = name.to_owned();
        let operation = move |attempt: &Attempt, parent| attempt.make(parent, &name, what);
        self.submit(traced, operation, |replier, made| replier.entry(reply, made));
    }

    fn remove(&self, traced: TracedRequest, name: &OsStr, is_dir: bool, reply: ReplyEmpty) {
        let traced = traced.with_name(name);
        let name = name.to_owned();
        self.submit_empty(traced, move |attempt, parent| attempt.remove(parent, &name, is_dir), reply);
    }

    fn open_node(&self, traced: TracedRequest, flags: OFlags, reply: ReplyOpen) {
        let done = move |replier: &Replier, opened: rustix::io::Result<files::Opened>| {
            replier.opened(reply, flags, opened.as_ref().map_err(|errno| *errno));
        };
        self.submit(traced, move |attempt, node| attempt.open(node, flags), done);
    }

    fn read_xattr(&self, traced: TracedRequest, name: Option<&OsStr>, room: u32, reply: ReplyXattr) {
        let name = name.map(OsStr::to_owned);
        self.submit(
            traced,
            move |attempt, node| attempt.read_xattr(node, name.as_deref()),
            move |_, value| replies::xattr(reply, room, value),
        );
    }

    fn write_xattr(&self, traced: TracedRequest, name: &OsStr, value: Option<(Vec<u8>, i32)>, reply: ReplyEmpty) {
        let name = name.to_owned();
        let write = move |attempt: &Attempt, node| {
            let value =
                value.as_ref().map(|(bytes, flags)| (&bytes[..], fs::XattrFlags::from_bits_retain(*flags as u32)));
            attempt.write_xattr(node, &name, value)
        };
        self.submit_empty(traced, write, reply);
    }

    fn lock(&self, traced: TracedRequest, handle: FileHandle, lock: Lock, wait: bool, reply: ReplyEmpty) {
        let since = Instant::now();
        self.submit_empty(traced, move |attempt, _| attempt.lock(handle_id(handle), lock, wait, since), reply);
    }

    fn sync(&self, traced: TracedRequest, handle: FileHandle, data_only: bool, reply: ReplyEmpty) {
        self.submit_saving(traced, handle, move |attempt, id| attempt.sync(id, data_only), reply);
    }

    /// Submits an operation that saves the handle's draft, if it has one.
    fn submit_saving(
        &self,
        traced: TracedRequest,
        handle: FileHandle,
        operation: impl Fn(&Attempt, HandleId) -> Result<(), Stop> + Send + 'static,
        reply: ReplyEmpty,
    ) {
        let guard = self.guard.clone();
        let id = handle_id(handle);
        self.submit(
            traced,
            move |attempt, _| operation(attempt, id),
            move |_, result| {
                if result.is_err() {
                    guard.block_draft(id);
                }
                replies::empty(reply, result);
            },
        );
    }

    /// Handles the last close of a file or a directory.
    fn close(&self, request: &Request, traced: TracedRequest, handle: FileHandle, reply: ReplyEmpty) {
        let mut turn = self.pacer.turn_before_closes(request);
        let id = handle_id(handle);
        self.replier.passthrough.release(traced.info.node, id);
        match self.guard.backing.handles.get(id) {
            Ok(handle) if handle.draft.get().is_some() => {
                let guard = self.guard.clone();
                let request = traced.info;
                let release = move || {
                    guard.submit(request, move |attempt| attempt.release(id), |result| replies::empty(reply, result));
                };
                self.guard.finish_draft(request, handle, release);
            }
            Ok(handle) if handle.is_remote => self.submit_empty(traced, move |attempt, _| attempt.release(id), reply),
            Ok(handle) if files::can_defer_release(&handle) => turn.defer_close(DeferredClose { handle: id, reply }),
            _ => self.pacer.closes.perform(DeferredClose { handle: id, reply }),
        }
    }
}

impl Filesystem for Adapter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> std::io::Result<()> {
        // Passthrough writes with root's credentials, which a mount that serves other users must not do.
        if self.guard.ids.0 == 0 && matches!(self.guard.mount_mode, MountMode::Sandbox) {
            self.replier.passthrough.negotiate(config);
        }
        let can_expire = caches::negotiate(config, &self.guard.mount_mode)?;
        self.can_expire.get_or_init(|| can_expire);
        Ok(())
    }

    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), Errno> {
        if self.guard.interrupt(backing::RequestId(request.0)) { Ok(()) } else { Err(Errno::EAGAIN) }
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let _turn = self.pacer.turn_before_closes(request);
        let traced = TracedRequest::new("lookup", RequestClass::Lookup, request, parent).with_name(name);
        let name = name.to_owned();
        let operation = move |attempt: &Attempt, parent| attempt.lookup(parent, &name);
        self.submit(traced, operation, |replier, found| replier.found(reply, found));
    }

    fn forget(&self, request: &Request, node: INodeNo, lookups: u64) {
        let _turn = self.pacer.turn_before_closes(request);
        let _traced = TracedRequest::new("forget", RequestClass::Handle, request, node);
        entries::forget(&self.guard.backing, NodeId(node.0), lookups);
    }

    fn batch_forget(&self, request: &Request, nodes: &[Forget]) {
        let _turn = self.pacer.turn(request);
        let _traced = TracedRequest::new("batch_forget", RequestClass::Handle, request, INodeNo(0));
        for node in nodes {
            entries::forget(&self.guard.backing, NodeId(node.ino().0), node.nlookup());
        }
    }

    fn getattr(&self, request: &Request, node: INodeNo, handle: Option<FileHandle>, reply: ReplyAttr) {
        let _turn = self.pacer.turn_before_closes(request);
        let traced = TracedRequest::new("getattr", RequestClass::Attributes, request, node);
        let handle = handle.map(handle_id);
        // The kernel names a handle at the start of a read.
        let reading =
            handle.and_then(|id| io::begin_read(&self.guard.backing, id, traced.info.tid, ReadRequestKind::Attributes));
        let operation = move |attempt: &Attempt, node| attempt.attributes(node, handle);
        self.submit(traced, operation, |replier, found| {
            replier.attr(reply, found);
            drop(reading);
        });
    }

    fn statx(
        &self,
        request: &Request,
        node: INodeNo,
        handle: Option<FileHandle>,
        _: u32,
        _: StatxMask,
        reply: ReplyStatx,
    ) {
        let _turn = self.pacer.turn_before_closes(request);
        let traced = TracedRequest::new("statx", RequestClass::Attributes, request, node);
        let handle = handle.map(handle_id);
        let operation = move |attempt: &Attempt, node| attempt.attributes(node, handle);
        self.submit(traced, operation, |replier, found| replier.statx(reply, found));
    }

    fn setattr(
        &self,
        request: &Request,
        node: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        accessed: Option<TimeOrNow>,
        modified: Option<TimeOrNow>,
        _: Option<SystemTime>,
        handle: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        let _turn = self.pacer.turn(request);
        let traced = TracedRequest::new("setattr", RequestClass::Change, request, node);
        let handle = handle.map(handle_id);
        let new = NewAttributes { mode, uid, gid, size, accessed: accessed.map(time), modified: modified.map(time) };
        let operation = move |attempt: &Attempt, node| attempt.set_attributes(node, handle, new);
        self.submit(traced, operation, |replier, changed| replier.attr(reply, changed));
    }

    fn readlink(&self, request: &Request, node: INodeNo, reply: ReplyData) {
        let _turn = self.pacer.turn(request);
        let traced = TracedRequest::new("readlink", RequestClass::ReadLink, request, node);
        self.submit(traced, |attempt, node| attempt.read_link(node), |_, text| replies::data(reply, text.as_deref()));
    }

    fn mknod(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        device: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let _turn = self.pacer.turn(request);
        let traced = TracedRequest::new("mknod", RequestClass::Name, request, parent);
        self.make(traced, name, NewEntry::Special { mode, umask, device }, reply);
    }

    fn mkdir(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let _turn = self.pacer.turn(request);
        let traced = TracedRequest::new("mkdir", RequestClass::Name, request, parent);
        self.make(traced, name, NewEntry::Directory { mode, umask }, reply);
    }

    fn symlink(&self, request: &Request, parent: INodeNo, name: &OsStr, text: &Path, _: Owner, reply: ReplyEntry) {
        let _turn = self.pacer.turn(request);
        let traced = TracedRequest::new("symlink", RequestClass::Name, request, parent).with_name(name);
        let name = name.to_owned();
        let text = text.to_owned();
        let operation = move |attempt: &Attempt, parent| attempt.make(parent, &name, NewEntry::Symlink(&text));
        self.submit(traced, operation, |replier, made| replier.entry(reply, made));
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let _turn = self.pacer.turn_before_closes(request);
        let traced = TracedRequest::new("unlink", RequestClass::Name, request, parent);
        self.remove(traced, name, false, reply);
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let _turn = self.pacer.turn_before_closes(request);
        let traced = TracedRequest::new("rmdir", RequestClass::Name, request, parent);
        self.remove(traced, name, true, reply);
    }

    fn rename(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let _turn = self.pacer.turn(request);
        let mut traced = TracedRequest::new("rename", RequestClass::Name, request, parent).with_name(name);
        let new_parent = NodeId(new_parent.0);
        traced.info.second_node = Some(new_parent);
        let name = name.to_owned();
        let new_name = new_name.to_owned();
        let flags = fs::RenameFlags::from_bits_retain(flags.bits());
        let rename = move |attempt: &Attempt, parent| attempt.rename((parent, &name), (new_parent, &new_name), flags);
        self.submit_empty(traced, rename, reply);
    }

    fn link(&self, request: &Request, node: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let _turn = self.pacer.turn(request);
        let mut traced = TracedRequest::new("link", RequestClass::Name, request, parent).with_name(name);
        let name = name.to_owned();
        let node = NodeId(node.0);
        traced.info.second_node = Some(node);
        let operation = move |attempt: &Attempt, parent| attempt.link(node, parent, &name);
        self.submit(traced, operation, |replier, made| replier.entry(reply, made));
    }

    fn open(&self, request: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let _turn = self.pacer.turn_before_closes(request);
        let traced = TracedRequest::new("open", RequestClass::Open, request, node);
        self.open_node(traced, open_flags(flags.0), reply);
    }

    fn opendir(&self, request: &Request, node: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let _turn = self.pacer.turn_before_closes(request);
        // After `ENOSYS`, the kernel opens each directory with no request.
        if self.skips_opendir {
            return reply.error(Errno::ENOSYS);
        }
        let traced = TracedRequest::new("opendir", RequestClass::Open, request, node);
        self.open_node(traced, OFlags::RDONLY | OFlags::DIRECTORY, reply);
    }

    fn create(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let _turn = self.pacer.turn(request);
        let traced = TracedRequest::new("create", RequestClass::Create, request, parent).with_name(name);
        let name = name.to_owned();
        let flags = open_flags(flags);
        let create = move |attempt: &Attempt, parent| attempt.create(parent, &name, flags, mode, umask);
        self.submit(traced, create, move |replier, created| replier.created(reply, flags, created));
    }

    fn tmpfile(
        &self,
        request: &Request,
        parent: INodeNo,
        mode: u32,
        umask: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let _turn = self.pacer.turn(request);
        let traced = TracedRequest::new("tmpfile", RequestClass::Open, request, parent);
        let flags = open_flags(flags);
        let create = move |attempt: &Attempt, parent| attempt.create_unnamed(parent, flags, mode, umask);
        self.submit(traced, create, move |replier, created| replier.created(reply, flags, created));
    }

    fn read(
        &self,
        request: &Request,
        node: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let _turn = self.pacer.turn_before_closes(request);
        let traced = TracedRequest::new("read", RequestClass::Handle, request, node);
        let handle = handle_id(handle);
        let size = size as usize;
        let reading = io::begin_read(&self.guard.backing, handle, traced.info.tid, ReadRequestKind::Data);
        if self.guard.remote_device(&traced.info).is_some() {
            let read = move |attempt: &Attempt, _| {
                let mut buffer = vec![0; size];
                let length = attempt.read(handle, offset, &mut buffer)?;
                buffer.truncate(length);
                Ok(buffer)
            };
            return self.submit(traced, read, |_, bytes| {
                replies::data(reply, bytes.as_deref());
                drop(reading);
            });
        }
        thread_local! {
            // One buffer for each worker saves allocating and zeroing up to a megabyte for each read.
            static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
        }
        BUFFER.with_borrow_mut(|buffer| {
            buffer.resize(buffer.len().max(size), 0);
            let read = |attempt: &Attempt| attempt.read(handle, offset, &mut buffer[..size]);
            let length = without_parking(self.guard.attempt(&traced.info, false, read));
            replies::data(reply, length.as_ref().map(|&length| &buffer[..length]));
        });
    }

    fn write(
        &self,
        request: &Request,
        node: INodeNo,
        handle: FileHandle,
        offset: u64,
        data: &[u8],
        how: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let _turn = self.pacer.turn(request);
        let traced = TracedRequest::new("write", RequestClass::Write, request, node);
        let handle = handle_id(handle);
        let is_mapped = how.contains(WriteFlags::FUSE_WRITE_CACHE);
        let flags = if is_mapped { None } else { Some(open_flags(flags.0)) };
        if self.guard.remote_device(&traced.info).is_none() {
            // A first attempt on the borrowed data saves copying it, which only a write that has to wait needs.
            let written = self.guard.attempt(&traced.info, false, |attempt| attempt.write(handle, offset, data, flags));
            if !matches!(written, Err(Stop::Ask(_) | Stop::MustWait)) {
                return reply_to_write(&self.guard, traced.info, offset, without_parking(written), reply);
            }
        }
        let guard = self.guard.clone();
        let request = traced.info;
        let data = data.to_vec();
        let done = move |_: &Replier, written| reply_to_write(&guard, request, offset, written, reply);
        self.submit(traced, move |attempt, _| attempt.write(handle, offset, &data, flags), done);
    }

    fn flush(&self, request: &Request, node: INodeNo, handle: FileHandle, owner: LockOwner, reply: ReplyEmpty) {
        let _turn = self.pacer.turn(request);
        let traced = TracedRequest::new("flush", RequestClass::Handle, request, node);
        self.submit_saving(traced, handle, move |attempt, id| attempt.flush(id, backing::LockOwner(owner.0)), reply);
    }

    fn release(
        &self,
        request: &Request,
        node: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        let traced = TracedRequest::new("release", RequestClass::Handle, request, node);
        self.close(request, traced, handle, reply);
    }

    fn releasedir(&self, request: &Request, node: INodeNo, handle: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        let traced = TracedRequest::new("releasedir", RequestClass::Handle, request, node);
        self.close(request, traced, handle, reply);
    }

    fn fsync(&self, request: &Request, node: INodeNo, handle: FileHandle, data_only: bool, reply: ReplyEmpty) {
        let _turn = self.pacer.slow_turn(request);
        let traced = TracedRequest::new("fsync", RequestClass::Handle, request, node);
        self.sync(traced, handle, data_only, reply);
    }

    fn fsyncdir(&self, request: &Request, node: INodeNo, handle: FileHandle, data_only: bool, reply: ReplyEmpty) {
        let _turn = self.pacer.slow_turn(request);
        let traced = TracedRequest::new("fsyncdir", RequestClass::Handle, request, node);
        if self.skips_opendir {
            self.submit_empty(traced, |attempt, node| attempt.sync_directory(node), reply);
        } else {
            self.sync(traced, handle, data_only, reply);
        }
    }

    fn readdirplus(
        &self,
        request: &Request,
        node: INodeNo,
        handle: FileHandle,
        offset: u64,
        reply: ReplyDirectoryPlus,
    ) {
        let _turn = self.pacer.turn_before_closes(request);
        let class = if self.skips_opendir { RequestClass::Listing } else { RequestClass::Handle };
        let handle = if self.skips_opendir { None } else { Some(handle_id(handle)) };
        let traced = TracedRequest::new("readdirplus", class, request, node);
        let room = reply.remaining_capacity();
        let list = move |attempt: &Attempt, node| attempt.list(node, handle, offset, room);
        let id = traced.info.id;
        self.submit(traced, list, move |replier, listed| replier.listed(id, reply, listed));
    }

    fn statfs(&self, request: &Request, node: INodeNo, reply: ReplyStatfs) {
        let _turn = self.pacer.turn(request);
        let traced = TracedRequest::new("statfs", RequestClass::Query, request, node);
        self.submit(traced, |attempt, node| attempt.statfs(node), |_, found| replies::statfs(reply, found));
    }

    fn getxattr(&self, request: &Request, node: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        let _turn = self.pacer.turn(request);
        let traced = TracedRequest::new("getxattr", RequestClass::Read, request, node).with_name(name);
        self.read_xattr(traced, Some(name), room, reply);
    }

    fn listxattr(&self, request: &Request, node: INodeNo, room: u32, reply: ReplyXattr) {
        let _turn = self.pacer.turn(request);
        let traced = TracedRequest::new("listxattr", RequestClass::Read, request, node);
        self.read_xattr(traced, None, room, reply);
    }

    fn setxattr(
        &self,
        request: &Request,
        node: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        let _turn = self.pacer.turn(request);
        let traced = TracedRequest::new("setxattr", RequestClass::Change, request, node).with_name(name);
        self.write_xattr(traced, name, Some((value.into(), flags)), reply);
    }

    fn removexattr(&self, request: &Request, node: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let _turn = self.pacer.turn(request);
        let traced = TracedRequest::new("removexattr", RequestClass::Change, request, node).with_name(name);
        self.write_xattr(traced, name, None, reply);
    }

    fn access(&self, request: &Request, node: INodeNo, mask: AccessFlags, reply: ReplyEmpty) {
        let _turn = self.pacer.turn(request);
        let mode = fs::Access::from_bits_truncate(mask.bits() as _);
        let traced = TracedRequest::new("access", RequestClass::Query, request, node);
        self.submit_empty(traced, move |attempt, node| attempt.access(node, mode), reply);
    }

    fn getlk(
        &self,
        request: &Request,
        node: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        start: u64,
        end: u64,
        kind: i32,
        _: u32,
        reply: ReplyLock,
    ) {
        let _turn = self.pacer.turn(request);
        let owner = backing::LockOwner(owner.0);
        let range = RangeLock { kind, start, end };
        let test = move |attempt: &Attempt, _| attempt.test_lock(handle_id(handle), owner, range);
        let traced = TracedRequest::new("getlk", RequestClass::Handle, request, node);
        self.submit(traced, test, move |_, found| match found {
            Ok(Some((found, pid))) => reply.locked(found.start, found.end, found.kind, pid),
            Ok(None) => reply.locked(start, end, libc::F_UNLCK, 0),
            Err(error) => reply.error(errno(error)),
        });
    }

    fn setlk(
        &self,
        request: &Request,
        node: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        start: u64,
        end: u64,
        kind: i32,
        pid: u32,
        wait: bool,
        reply: ReplyEmpty,
    ) {
        let _turn = self.pacer.turn(request);
        let lock = Lock::Range { owner: backing::LockOwner(owner.0), pid, range: RangeLock { kind, start, end } };
        let traced = TracedRequest::new("setlk", RequestClass::Handle, request, node);
        self.lock(traced, handle, lock, wait, reply);
    }

    fn flock(
        &self,
        request: &Request,
        node: INodeNo,
        handle: FileHandle,
        _: LockOwner,
        kind: i32,
        _: u32,
        wait: bool,
        reply: ReplyEmpty,
    ) {
        let _turn = self.pacer.turn(request);
        let traced = TracedRequest::new("flock", RequestClass::Handle, request, node);
        self.lock(traced, handle, Lock::Whole(kind), wait, reply);
    }

    /// Refuses each ioctl, since one on the host's file could change it unjudged, as `chattr` and reflinks do.
    fn ioctl(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        _: IoctlFlags,
        _: u32,
        _: &[u8],
        _: u32,
        reply: ReplyIoctl,
    ) {
        let _turn = self.pacer.turn(request);
        let _traced = TracedRequest::new("ioctl", RequestClass::Handle, request, node);
        reply.error(Errno::ENOTTY);
    }

    fn fallocate(
        &self,
        request: &Request,
        node: INodeNo,
        handle: FileHandle,
        offset: u64,
        length: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        let _turn = self.pacer.turn(request);
        let traced = TracedRequest::new("fallocate", RequestClass::Write, request, node);
        let allocate = move |attempt: &Attempt, _| attempt.allocate(handle_id(handle), offset, length, mode as u32);
        self.submit_empty(traced, allocate, reply);
    }

    fn lseek(&self, request: &Request, node: INodeNo, handle: FileHandle, offset: i64, whence: i32, reply: ReplyLseek) {
        let _turn = self.pacer.turn(request);
        let seek = move |attempt: &Attempt, _| Ok(attempt.handle(handle_id(handle))?.seek(offset, whence)?);
        let traced = TracedRequest::new("lseek", RequestClass::Handle, request, node);
        self.submit(traced, seek, |_, found| match found {
            Ok(found) => reply.offset(found as i64),
            Err(error) => reply.error(errno(error)),
        });
    }

    fn copy_file_range(
        &self,
        request: &Request,
        from_node: INodeNo,
        source: FileHandle,
        from: u64,
        node: INodeNo,
        handle: FileHandle,
        to: u64,
        length: u64,
        _: CopyFileRangeFlags,
        reply: ReplyWrite,
    ) {
        let _turn = self.pacer.slow_turn(request);
        let mut traced = TracedRequest::new("copy_file_range", RequestClass::Write, request, node);
        traced.info.second_node = Some(NodeId(from_node.0));
        let copy =
            move |attempt: &Attempt, _| attempt.copy_range((handle_id(source), from), (handle_id(handle), to), length);
        self.submit(traced, copy, |_, copied| replies::written(reply, copied));
    }
}
