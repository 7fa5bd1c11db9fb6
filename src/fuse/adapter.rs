//! Each request, handed to the guard.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Instant, SystemTime};

use fuser::*;
use rustix::fs::{self, OFlags};
use tracing::span::EnteredSpan;

use super::caches;
use super::closes::{Close, Closes};
use super::pace::Pace;
use super::replies::{self, View, errno};
use crate::backing::ops::attributes::{NewAttributes, Time};
use crate::backing::ops::entries::{self, Making};
use crate::backing::ops::{files, io};
use crate::backing::reader::Wants;
use crate::backing::{self, HandleId, Lock, NodeId};
use crate::guard::{self, Attempt, Class, Entrance, Guard, Outcome, Stop};
use crate::sys::features::Feature;
use crate::sys::lock::RangeLock;

pub struct Adapter {
    guard: Arc<Guard>,
    view: Arc<View>,
    /// Directories are opened with no request, and judged when they are listed.
    skips_opendir: bool,
    pub pace: Pace,
    pub can_expire: Arc<OnceLock<bool>>,
    /// It is set once the kernel has agreed on the filesystem.
    pub device: Arc<OnceLock<OwnedFd>>,
}

/// A request that has just been read, inside its span.
struct Call {
    request: guard::Request,
    span: EnteredSpan,
}

impl Call {
    fn new(operation: &'static str, class: Class, request: &Request, node: INodeNo) -> Self {
        let (id, tid, name) = (request.request_id().0, request.pid(), tracing::field::Empty);
        let span = tracing::debug_span!("request", operation, id, tid, node = node.0, name).entered();
        let (uid, gid) = (request.uid().unwrap_or(u32::MAX - 1), request.gid().unwrap_or(u32::MAX - 1));
        let request =
            guard::Request { id: backing::RequestId(id), class, node: NodeId(node.0), second: None, tid, uid, gid };
        Self { request, span }
    }

    fn named(self, name: &OsStr) -> Self {
        self.span.record("name", tracing::field::debug(name));
        self
    }
}

fn open_flags(flags: i32) -> OFlags {
    OFlags::from_bits_retain(flags as u32)
}

/// An attempt that was made on a worker, and that cannot be parked.
fn settled<T>(result: Result<T, Stop>) -> rustix::io::Result<T> {
    result.map_err(|stop| if let Stop::Fail(errno) = stop { errno } else { rustix::io::Errno::IO })
}

/// Replies to a write, once the pages that it has outdated are gone.
fn conclude_write(
    guard: &Arc<Guard>,
    request: guard::Request,
    offset: u64,
    result: rustix::io::Result<io::Written>,
    reply: ReplyWrite,
) {
    match result {
        Ok(written) if written.leaves_stale_pages => guard.submit_aside(
            request,
            move |op| op.finish_write(request.node, offset, written),
            move |_| replies::written(reply, Ok(written.length)),
        ),
        _ => replies::written(reply, result.map(|written| written.length)),
    }
}

impl Adapter {
    pub fn new(guard: Arc<Guard>) -> Self {
        let owner = matches!(guard.entrance, Entrance::Sandbox).then_some(guard.ids);
        let (device, may_skip_flush) = (Arc::new(OnceLock::new()), Feature::NoFlush.is_wanted());
        let view = View { owner, may_skip_flush, passthrough: Default::default(), device: device.clone() };
        Self {
            pace: Pace::new(device.clone(), guard.session.requests.clone(), Closes::new(guard.backing.clone())),
            skips_opendir: owner.is_some() && Feature::NoOpenDir.is_wanted(),
            guard,
            view: Arc::new(view),
            can_expire: Arc::default(),
            device,
        }
    }

    /// `operation` gets the request's node.
    fn submit<T: Outcome>(
        &self,
        call: Call,
        operation: impl Fn(&Attempt, NodeId) -> Result<T, Stop> + Send + 'static,
        done: impl FnOnce(&View, rustix::io::Result<T>) + Send + 'static,
    ) {
        let (view, node) = (self.view.clone(), call.request.node);
        self.guard.submit(call.request, move |op| operation(op, node), move |result| done(&view, result));
    }

    fn submit_empty(
        &self,
        call: Call,
        operation: impl Fn(&Attempt, NodeId) -> Result<(), Stop> + Send + 'static,
        reply: ReplyEmpty,
    ) {
        self.submit(call, operation, |_, result| replies::empty(reply, result));
    }

    fn make(&self, call: Call, name: &OsStr, what: Making<'static>, reply: ReplyEntry) {
        let (call, name) = (call.named(name), name.to_owned());
        self.submit(call, move |op, parent| op.make(parent, &name, what), |view, made| view.entry(reply, made));
    }

    fn remove(&self, call: Call, name: &OsStr, is_dir: bool, reply: ReplyEmpty) {
        let (call, name) = (call.named(name), name.to_owned());
        self.submit_empty(call, move |op, parent| op.remove(parent, &name, is_dir), reply);
    }

    fn open_node(&self, call: Call, flags: OFlags, reply: ReplyOpen) {
        let done = move |view: &View, opened: rustix::io::Result<files::Opened>| {
            view.opened(reply, flags, opened.as_ref().map_err(|errno| *errno));
        };
        self.submit(call, move |op, node| op.open(node, flags), done);
    }

    fn read_xattr(&self, call: Call, name: Option<&OsStr>, room: u32, reply: ReplyXattr) {
        let name = name.map(OsStr::to_owned);
        self.submit(
            call,
            move |op, node| op.read_xattr(node, name.as_deref()),
            move |_, value| replies::xattr(reply, room, value),
        );
    }

    fn write_xattr(&self, call: Call, name: &OsStr, value: Option<(Vec<u8>, i32)>, reply: ReplyEmpty) {
        let name = name.to_owned();
        let write = move |op: &Attempt, node| {
            let value =
                value.as_ref().map(|(bytes, flags)| (&bytes[..], fs::XattrFlags::from_bits_retain(*flags as u32)));
            op.write_xattr(node, &name, value)
        };
        self.submit_empty(call, write, reply);
    }

    fn lock(&self, call: Call, handle: FileHandle, lock: Lock, wait: bool, reply: ReplyEmpty) {
        let since = Instant::now();
        self.submit_empty(call, move |op, _| op.lock(HandleId(handle.0), lock, wait, since), reply);
    }

    fn sync(&self, call: Call, handle: FileHandle, data_only: bool, reply: ReplyEmpty) {
        self.submit_saving(call, handle, move |op, id| op.sync(id, data_only), reply);
    }

    /// Submits an operation that saves the handle's draft, if it has one.
    fn submit_saving(
        &self,
        call: Call,
        handle: FileHandle,
        operation: impl Fn(&Attempt, HandleId) -> Result<(), Stop> + Send + 'static,
        reply: ReplyEmpty,
    ) {
        let (guard, id) = (self.guard.clone(), HandleId(handle.0));
        self.submit(
            call,
            move |op, _| operation(op, id),
            move |_, result| {
                if result.is_err() {
                    guard.give_up_draft(id);
                }
                replies::empty(reply, result);
            },
        );
    }

    fn close(&self, request: &Request, call: Call, handle: FileHandle, reply: ReplyEmpty) {
        let (mut turn, id) = (self.pace.early_turn(request), HandleId(handle.0));
        self.view.passthrough.release(call.request.node, id);
        match self.guard.backing.handles.get(id) {
            Ok(handle) if handle.draft.get().is_some() => {
                let (guard, request) = (self.guard.clone(), call.request);
                let release =
                    move || guard.submit(request, move |op| op.release(id), |result| replies::empty(reply, result));
                self.guard.conclude_draft(request, handle, release);
            }
            Ok(handle) if handle.is_remote => self.submit_empty(call, move |op, _| op.release(id), reply),
            Ok(handle) if files::can_linger(&handle) => turn.postpone(Close { handle: id, reply }),
            _ => self.pace.closes.perform(Close { handle: id, reply }),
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
        let can_expire = caches::negotiate(config, &self.guard.entrance)?;
        self.can_expire.get_or_init(|| can_expire);
        Ok(())
    }

    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), Errno> {
        if self.guard.interrupt(backing::RequestId(request.0)) { Ok(()) } else { Err(Errno::EAGAIN) }
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let _turn = self.pace.early_turn(request);
        let (call, name) = (Call::new("lookup", Class::Lookup, request, parent).named(name), name.to_owned());
        self.submit(call, move |op, parent| op.lookup(parent, &name), |view, found| view.found(reply, found));
    }

    fn forget(&self, request: &Request, node: INodeNo, lookups: u64) {
        let _turn = self.pace.early_turn(request);
        let _call = Call::new("forget", Class::Handle, request, node);
        entries::forget(&self.guard.backing, NodeId(node.0), lookups);
    }

    fn batch_forget(&self, request: &Request, nodes: &[Forget]) {
        let _turn = self.pace.turn(request);
        let _call = Call::new("batch_forget", Class::Handle, request, INodeNo(0));
        for node in nodes {
            entries::forget(&self.guard.backing, NodeId(node.ino().0), node.nlookup());
        }
    }

    fn getattr(&self, request: &Request, node: INodeNo, handle: Option<FileHandle>, reply: ReplyAttr) {
        let _turn = self.pace.early_turn(request);
        let (call, handle) = (Call::new("getattr", Class::Attributes, request, node), handle.map(|id| HandleId(id.0)));
        // The kernel names a handle at the start of a read.
        let reading = handle.and_then(|id| io::begin_read(&self.guard.backing, id, call.request.tid, Wants::Attributes));
        self.submit(call, move |op, node| op.attributes(node, handle), |view, found| {
            view.attr(reply, found);
            drop(reading);
        });
    }

    fn statx(&self, request: &Request, node: INodeNo, handle: Option<FileHandle>, _: u32, _: StatxMask, reply: ReplyStatx) {
        let _turn = self.pace.early_turn(request);
        let (call, handle) = (Call::new("statx", Class::Attributes, request, node), handle.map(|id| HandleId(id.0)));
        self.submit(call, move |op, node| op.attributes(node, handle), |view, found| view.statx(reply, found));
    }

    fn setattr(
        &self, request: &Request, node: INodeNo, mode: Option<u32>, uid: Option<u32>, gid: Option<u32>,
        size: Option<u64>, accessed: Option<TimeOrNow>, modified: Option<TimeOrNow>, _: Option<SystemTime>,
        handle: Option<FileHandle>, _: Option<SystemTime>, _: Option<SystemTime>, _: Option<SystemTime>,
        _: Option<BsdFileFlags>, _: bool, reply: ReplyAttr,
    ) {
        let _turn = self.pace.turn(request);
        let (call, handle) = (Call::new("setattr", Class::Change, request, node), handle.map(|id| HandleId(id.0)));
        let time = |time| if let TimeOrNow::SpecificTime(time) = time { Time::At(time) } else { Time::Now };
        let new = NewAttributes { mode, uid, gid, size, accessed: accessed.map(time), modified: modified.map(time) };
        self.submit(call, move |op, node| op.change(node, handle, new), |view, changed| view.attr(reply, changed));
    }

    fn readlink(&self, request: &Request, node: INodeNo, reply: ReplyData) {
        let _turn = self.pace.turn(request);
        let call = Call::new("readlink", Class::ReadLink, request, node);
        self.submit(call, |op, node| op.read_link(node), |_, text| replies::data(reply, text.as_deref()));
    }

    fn mknod(
        &self, request: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, device: u32, _: Owner,
        reply: ReplyEntry,
    ) {
        let _turn = self.pace.turn(request);
        self.make(Call::new("mknod", Class::Name, request, parent), name, Making::Special { mode, umask, device }, reply);
    }

    fn mkdir(&self, request: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, _: Owner, reply: ReplyEntry) {
        let _turn = self.pace.turn(request);
        self.make(Call::new("mkdir", Class::Name, request, parent), name, Making::Directory { mode, umask }, reply);
    }

    fn symlink(&self, request: &Request, parent: INodeNo, name: &OsStr, text: &Path, _: Owner, reply: ReplyEntry) {
        let _turn = self.pace.turn(request);
        let (call, name, text) = (Call::new("symlink", Class::Name, request, parent).named(name), name.to_owned(), text.to_owned());
        self.submit(call, move |op, parent| op.make(parent, &name, Making::Symlink(&text)), |view, made| view.entry(reply, made));
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let _turn = self.pace.early_turn(request);
        self.remove(Call::new("unlink", Class::Name, request, parent), name, false, reply);
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let _turn = self.pace.early_turn(request);
        self.remove(Call::new("rmdir", Class::Name, request, parent), name, true, reply);
    }

    fn rename(
        &self, request: &Request, parent: INodeNo, name: &OsStr, new_parent: INodeNo, new_name: &OsStr,
        flags: RenameFlags, _: Option<Owner>, reply: ReplyEmpty,
    ) {
        let _turn = self.pace.turn(request);
        let (mut call, new_parent) = (Call::new("rename", Class::Name, request, parent).named(name), NodeId(new_parent.0));
        call.request.second = Some(new_parent);
        let (name, new_name, flags) = (name.to_owned(), new_name.to_owned(), fs::RenameFlags::from_bits_retain(flags.bits()));
        self.submit_empty(call, move |op, parent| op.rename((parent, &name), (new_parent, &new_name), flags), reply);
    }

    fn link(&self, request: &Request, node: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let _turn = self.pace.turn(request);
        let (mut call, name, node) = (Call::new("link", Class::Name, request, parent).named(name), name.to_owned(), NodeId(node.0));
        call.request.second = Some(node);
        self.submit(call, move |op, parent| op.link(node, parent, &name), |view, made| view.entry(reply, made));
    }

    fn open(&self, request: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let _turn = self.pace.early_turn(request);
        self.open_node(Call::new("open", Class::Open, request, node), open_flags(flags.0), reply);
    }

    fn opendir(&self, request: &Request, node: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let _turn = self.pace.early_turn(request);
        // The kernel then never asks again.
        if self.skips_opendir {
            return reply.error(Errno::ENOSYS);
        }
        self.open_node(Call::new("opendir", Class::Open, request, node), OFlags::RDONLY | OFlags::DIRECTORY, reply);
    }

    fn create(
        &self, request: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, flags: i32, _: bool, _: Owner,
        reply: ReplyCreate,
    ) {
        let _turn = self.pace.turn(request);
        let (call, name, flags) = (Call::new("create", Class::Create, request, parent).named(name), name.to_owned(), open_flags(flags));
        let create = move |op: &Attempt, parent| op.create(parent, &name, flags, (mode, umask));
        self.submit(call, create, move |view, created| view.created(reply, flags, created));
    }

    fn tmpfile(
        &self, request: &Request, parent: INodeNo, mode: u32, umask: u32, flags: i32, _: bool, _: Owner,
        reply: ReplyCreate,
    ) {
        let _turn = self.pace.turn(request);
        let (call, flags) = (Call::new("tmpfile", Class::Open, request, parent), open_flags(flags));
        let create = move |op: &Attempt, parent| op.create_unnamed(parent, flags, (mode, umask));
        self.submit(call, create, move |view, created| view.created(reply, flags, created));
    }

    fn read(
        &self, request: &Request, node: INodeNo, handle: FileHandle, offset: u64, size: u32, _: OpenFlags,
        _: Option<LockOwner>, reply: ReplyData,
    ) {
        let _turn = self.pace.early_turn(request);
        let (call, handle, size) = (Call::new("read", Class::Handle, request, node), HandleId(handle.0), size as usize);
        let reading = io::begin_read(&self.guard.backing, handle, call.request.tid, Wants::Data);
        if self.guard.remote_device(&call.request).is_some() {
            let read = move |op: &Attempt, _| {
                let mut buffer = vec![0; size];
                let length = op.read(handle, offset, &mut buffer)?;
                buffer.truncate(length);
                Ok(buffer)
            };
            return self.submit(call, read, |_, bytes| {
                replies::data(reply, bytes.as_deref());
                drop(reading);
            });
        }
        thread_local! {
            static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
        }
        BUFFER.with_borrow_mut(|buffer| {
            buffer.resize(buffer.len().max(size), 0);
            let read = settled(self.guard.attempt(&call.request, false, |op| op.read(handle, offset, &mut buffer[..size])));
            replies::data(reply, read.as_ref().map(|&length| &buffer[..length]));
        });
    }

    fn write(
        &self, request: &Request, node: INodeNo, handle: FileHandle, offset: u64, data: &[u8], how: WriteFlags,
        flags: OpenFlags, _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        let _turn = self.pace.turn(request);
        let (call, handle) = (Call::new("write", Class::Write, request, node), HandleId(handle.0));
        let flags = (!how.contains(WriteFlags::FUSE_WRITE_CACHE)).then(|| open_flags(flags.0));
        if self.guard.remote_device(&call.request).is_none() {
            // The data is copied only for a write that has to wait.
            let written = self.guard.attempt(&call.request, false, |op| op.write(handle, offset, data, flags));
            if !matches!(written, Err(Stop::Ask(_) | Stop::Wait)) {
                return conclude_write(&self.guard, call.request, offset, settled(written), reply);
            }
        }
        let (guard, request, data) = (self.guard.clone(), call.request, data.to_vec());
        let done = move |_: &View, written| conclude_write(&guard, request, offset, written, reply);
        self.submit(call, move |op, _| op.write(handle, offset, &data, flags), done);
    }

    fn flush(&self, request: &Request, node: INodeNo, handle: FileHandle, owner: LockOwner, reply: ReplyEmpty) {
        let _turn = self.pace.turn(request);
        let call = Call::new("flush", Class::Handle, request, node);
        self.submit_saving(call, handle, move |op, id| op.flush(id, backing::LockOwner(owner.0)), reply);
    }

    fn release(
        &self, request: &Request, node: INodeNo, handle: FileHandle, _: OpenFlags, _: Option<LockOwner>, _: bool,
        reply: ReplyEmpty,
    ) {
        self.close(request, Call::new("release", Class::Handle, request, node), handle, reply);
    }

    fn releasedir(&self, request: &Request, node: INodeNo, handle: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        self.close(request, Call::new("releasedir", Class::Handle, request, node), handle, reply);
    }

    fn fsync(&self, request: &Request, node: INodeNo, handle: FileHandle, data_only: bool, reply: ReplyEmpty) {
        let _turn = self.pace.slow_turn(request);
        self.sync(Call::new("fsync", Class::Handle, request, node), handle, data_only, reply);
    }

    fn fsyncdir(&self, request: &Request, node: INodeNo, handle: FileHandle, data_only: bool, reply: ReplyEmpty) {
        let _turn = self.pace.slow_turn(request);
        let call = Call::new("fsyncdir", Class::Handle, request, node);
        match self.skips_opendir {
            true => self.submit_empty(call, |op, node| op.sync_directory(node), reply),
            false => self.sync(call, handle, data_only, reply),
        }
    }

    fn readdirplus(&self, request: &Request, node: INodeNo, handle: FileHandle, offset: u64, reply: ReplyDirectoryPlus) {
        let _turn = self.pace.early_turn(request);
        let (class, handle) = if self.skips_opendir { (Class::Listing, None) } else { (Class::Handle, Some(HandleId(handle.0))) };
        let (call, room) = (Call::new("readdirplus", class, request, node), reply.remaining_capacity());
        let list = move |op: &Attempt, node| op.list(node, handle, offset, room);
        let id = call.request.id;
        self.submit(call, list, move |view, listed| view.listed(id, reply, listed));
    }

    fn statfs(&self, request: &Request, node: INodeNo, reply: ReplyStatfs) {
        let _turn = self.pace.turn(request);
        self.submit(Call::new("statfs", Class::Query, request, node), |op, node| op.space(node), |_, space| match space {
            Ok(s) => reply.statfs(
                s.f_blocks, s.f_bfree, s.f_bavail, s.f_files, s.f_ffree, s.f_bsize as u32, s.f_namemax as u32, s.f_frsize as u32,
            ),
            Err(error) => reply.error(errno(error)),
        });
    }

    fn getxattr(&self, request: &Request, node: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        let _turn = self.pace.turn(request);
        self.read_xattr(Call::new("getxattr", Class::Read, request, node).named(name), Some(name), room, reply);
    }

    fn listxattr(&self, request: &Request, node: INodeNo, room: u32, reply: ReplyXattr) {
        let _turn = self.pace.turn(request);
        self.read_xattr(Call::new("listxattr", Class::Read, request, node), None, room, reply);
    }

    fn setxattr(&self, request: &Request, node: INodeNo, name: &OsStr, value: &[u8], flags: i32, _: u32, reply: ReplyEmpty) {
        let _turn = self.pace.turn(request);
        self.write_xattr(Call::new("setxattr", Class::Change, request, node).named(name), name, Some((value.into(), flags)), reply);
    }

    fn removexattr(&self, request: &Request, node: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let _turn = self.pace.turn(request);
        self.write_xattr(Call::new("removexattr", Class::Change, request, node).named(name), name, None, reply);
    }

    fn access(&self, request: &Request, node: INodeNo, mask: AccessFlags, reply: ReplyEmpty) {
        let _turn = self.pace.turn(request);
        let mode = fs::Access::from_bits_truncate(mask.bits() as _);
        self.submit_empty(Call::new("access", Class::Query, request, node), move |op, node| op.access(node, mode), reply);
    }

    fn getlk(
        &self, request: &Request, node: INodeNo, handle: FileHandle, owner: LockOwner, start: u64, end: u64, kind: i32,
        _: u32, reply: ReplyLock,
    ) {
        let _turn = self.pace.turn(request);
        let (owner, range) = (backing::LockOwner(owner.0), RangeLock { kind, start, end });
        let test = move |op: &Attempt, _| op.test_lock(HandleId(handle.0), owner, range);
        self.submit(Call::new("getlk", Class::Handle, request, node), test, move |_, found| match found {
            Ok(Some((found, pid))) => reply.locked(found.start, found.end, found.kind, pid),
            Ok(None) => reply.locked(start, end, libc::F_UNLCK, 0),
            Err(error) => reply.error(errno(error)),
        });
    }

    fn setlk(
        &self, request: &Request, node: INodeNo, handle: FileHandle, owner: LockOwner, start: u64, end: u64, kind: i32,
        pid: u32, wait: bool, reply: ReplyEmpty,
    ) {
        let _turn = self.pace.turn(request);
        let lock = Lock::Range { owner: backing::LockOwner(owner.0), pid, range: RangeLock { kind, start, end } };
        self.lock(Call::new("setlk", Class::Handle, request, node), handle, lock, wait, reply);
    }

    fn flock(
        &self, request: &Request, node: INodeNo, handle: FileHandle, _: LockOwner, kind: i32, _: u32, wait: bool,
        reply: ReplyEmpty,
    ) {
        let _turn = self.pace.turn(request);
        self.lock(Call::new("flock", Class::Handle, request, node), handle, Lock::Whole(kind), wait, reply);
    }

    /// An ioctl on the host's file could change it unjudged, as `chattr` and reflinks do.
    fn ioctl(&self, request: &Request, node: INodeNo, _: FileHandle, _: IoctlFlags, _: u32, _: &[u8], _: u32, reply: ReplyIoctl) {
        let _turn = self.pace.turn(request);
        let _call = Call::new("ioctl", Class::Handle, request, node);
        reply.error(Errno::ENOTTY);
    }

    fn fallocate(&self, request: &Request, node: INodeNo, handle: FileHandle, offset: u64, length: u64, mode: i32, reply: ReplyEmpty) {
        let _turn = self.pace.turn(request);
        let call = Call::new("fallocate", Class::Write, request, node);
        self.submit_empty(call, move |op, _| op.allocate(HandleId(handle.0), offset, length, mode as u32), reply);
    }

    fn lseek(&self, request: &Request, node: INodeNo, handle: FileHandle, offset: i64, whence: i32, reply: ReplyLseek) {
        let _turn = self.pace.turn(request);
        let seek = move |op: &Attempt, _| Ok(op.handle(HandleId(handle.0))?.seek(offset, whence)?);
        self.submit(Call::new("lseek", Class::Handle, request, node), seek, |_, found| match found {
            Ok(found) => reply.offset(found as i64),
            Err(error) => reply.error(errno(error)),
        });
    }

    fn copy_file_range(
        &self, request: &Request, from_node: INodeNo, source: FileHandle, from: u64, node: INodeNo, handle: FileHandle,
        to: u64, length: u64, _: CopyFileRangeFlags, reply: ReplyWrite,
    ) {
        let _turn = self.pace.slow_turn(request);
        let mut call = Call::new("copy_file_range", Class::Write, request, node);
        call.request.second = Some(NodeId(from_node.0));
        let copy = move |op: &Attempt, _| op.copy((HandleId(source.0), from), (HandleId(handle.0), to), length);
        self.submit(call, copy, |_, copied| replies::written(reply, copied));
    }
}
