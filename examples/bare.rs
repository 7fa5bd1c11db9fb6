//! The benchmark's floor: a FUSE server that judges, watches and records nothing, and only passes each request on.
//!
//! Like the guard, it answers each open of a file and each write. The kernel may cache all else for ever, so it is
//! right only while nothing else changes the source. One thread serves, and polls if it may use several cores.
//!
//! usage: bare SOURCE MOUNTPOINT

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use fuser::*;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT};

const FOR_EVER: Duration = Duration::from_secs(1 << 20);
const SPIN: Duration = Duration::from_micros(100);

#[derive(Default)]
struct State {
    /// The parent and the name of each node. The root's number is 1, and the first in here is 2.
    places: Vec<(INodeNo, OsString)>,
    nodes: HashMap<(INodeNo, OsString), INodeNo>,
    files: FxHashMap<u64, File>,
    last_handle: u64,
    listings: FxHashMap<u64, Vec<OsString>>,
    buffer: Vec<u8>,
}

impl State {
    /// Paths count from the working directory, which is the source.
    fn path(&self, node: INodeNo) -> PathBuf {
        match node.0.checked_sub(2) {
            Some(at) => self.child(self.places[at as usize].0, &self.places[at as usize].1),
            None => ".".into(),
        }
    }

    fn child(&self, parent: INodeNo, name: &OsStr) -> PathBuf {
        let mut path = self.path(parent);
        path.push(name);
        path
    }

    fn enter(&mut self, parent: INodeNo, name: &OsStr, found: &Metadata) -> FileAttr {
        let node = self.nodes.entry((parent, name.into())).or_insert_with(|| {
            self.places.push((parent, name.into()));
            INodeNo(self.places.len() as u64 + 1)
        });
        attributes(*node, found)
    }

    fn look_up(&mut self, parent: INodeNo, name: &OsStr) -> io::Result<FileAttr> {
        let found = self.child(parent, name).symlink_metadata()?;
        Ok(self.enter(parent, name, &found))
    }

    fn attributes(&self, node: INodeNo, handle: Option<FileHandle>) -> io::Result<FileAttr> {
        let file = handle.and_then(|handle| self.files.get(&handle.0));
        Ok(attributes(node, &file.map_or_else(|| self.path(node).symlink_metadata(), File::metadata)?))
    }

    fn open(&mut self, path: &Path, flags: i32, mode: u32) -> io::Result<FileHandle> {
        let access = flags & libc::O_ACCMODE;
        let mut options = File::options();
        options.read(access != libc::O_WRONLY).write(access != libc::O_RDONLY).mode(mode);
        self.last_handle += 1;
        self.files.insert(self.last_handle, options.custom_flags(flags & (libc::O_CREAT | libc::O_TRUNC)).open(path)?);
        Ok(FileHandle(self.last_handle))
    }
}

#[rustfmt::skip]
fn attributes(ino: INodeNo, found: &Metadata) -> FileAttr {
    let time = |seconds: i64, nanos: i64| UNIX_EPOCH + Duration::new(seconds as u64, nanos as u32);
    let kind = FileType::from_std(found.file_type()).unwrap_or(FileType::RegularFile);
    FileAttr {
        ino, kind, size: found.size(), blocks: found.blocks(), perm: found.mode() as u16 & 0o7777, crtime: UNIX_EPOCH,
        atime: time(found.atime(), found.atime_nsec()), mtime: time(found.mtime(), found.mtime_nsec()),
        ctime: time(found.ctime(), found.ctime_nsec()), nlink: found.nlink() as u32, uid: found.uid(), gid: found.gid(),
        rdev: 0, blksize: found.blksize() as u32, flags: 0,
    }
}

fn timespec(time: Option<TimeOrNow>) -> Timespec {
    match time {
        Some(TimeOrNow::SpecificTime(time)) => {
            time.duration_since(UNIX_EPOCH).unwrap_or_default().try_into().unwrap_or_default()
        }
        Some(TimeOrNow::Now) => Timespec { tv_sec: 0, tv_nsec: UTIME_NOW },
        None => Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
    }
}

struct Bare {
    state: Mutex<State>,
    /// It is set if the server polls.
    device: Arc<OnceLock<OwnedFd>>,
}

impl Bare {
    /// Carries out a request, which `handle` answers, and then polls for the next.
    fn serve(&self, handle: impl FnOnce(&mut State)) {
        handle(&mut self.state.lock());
        let start = Instant::now();
        let is_idle = |device| poll(&mut [PollFd::new(device, PollFlags::IN)], Some(&Timespec::default())) == Ok(0);
        while self.device.get().is_some_and(is_idle) && start.elapsed() < SPIN {}
    }

    fn make(&self, parent: INodeNo, name: &OsStr, reply: ReplyEntry, make: impl FnOnce(PathBuf) -> io::Result<()>) {
        self.serve(|state| match make(state.child(parent, name)).and_then(|()| state.look_up(parent, name)) {
            Ok(made) => reply.entry(&FOR_EVER, &made, Generation(0)),
            Err(error) => reply.error(error.into()),
        });
    }

    fn remove(&self, parent: INodeNo, name: &OsStr, reply: ReplyEmpty, remove: fn(PathBuf) -> io::Result<()>) {
        self.serve(|state| match remove(state.child(parent, name)) {
            Ok(()) => {
                reply.ok();
                state.nodes.remove(&(parent, name.into()));
            }
            Err(error) => reply.error(error.into()),
        });
    }
}

#[rustfmt::skip]
impl Filesystem for Bare {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let wanted = InitFlags::FUSE_ATOMIC_O_TRUNC | InitFlags::FUSE_DO_READDIRPLUS | InitFlags::FUSE_PARALLEL_DIROPS
            | InitFlags::FUSE_HANDLE_KILLPRIV_V2 | InitFlags::FUSE_CACHE_SYMLINKS;
        let _ = (config.set_max_write(1 << 20), config.set_max_background(256));
        config.add_capabilities(wanted).map_err(|missing| io::Error::other(format!("the kernel lacks {missing:?}")))
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.make(parent, name, reply, |_| Ok(()));
    }

    fn forget(&self, _: &Request, _: INodeNo, _: u64) {
        self.serve(|_| {});
    }

    fn getattr(&self, _: &Request, node: INodeNo, handle: Option<FileHandle>, reply: ReplyAttr) {
        self.serve(|state| match state.attributes(node, handle) {
            Ok(found) => reply.attr(&FOR_EVER, &found),
            Err(error) => reply.error(error.into()),
        });
    }

    fn setattr(
        &self, _: &Request, node: INodeNo, mode: Option<u32>, _: Option<u32>, _: Option<u32>, size: Option<u64>,
        accessed: Option<TimeOrNow>, modified: Option<TimeOrNow>, _: Option<SystemTime>, handle: Option<FileHandle>,
        _: Option<SystemTime>, _: Option<SystemTime>, _: Option<SystemTime>, _: Option<BsdFileFlags>, _: bool,
        reply: ReplyAttr,
    ) {
        let set = |state: &State| {
            let path = state.path(node);
            if let Some(mode) = mode {
                rustix::fs::chmod(&path, mode.into())?;
            }
            if let Some(size) = size {
                File::options().write(true).open(&path)?.set_len(size)?;
            }
            if accessed.or(modified).is_some() {
                let times = Timestamps { last_access: timespec(accessed), last_modification: timespec(modified) };
                rustix::fs::utimensat(CWD, &path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
            }
            state.attributes(node, handle)
        };
        self.serve(|state| match set(state) {
            Ok(found) => reply.attr(&FOR_EVER, &found),
            Err(error) => reply.error(error.into()),
        });
    }

    fn readlink(&self, _: &Request, node: INodeNo, reply: ReplyData) {
        self.serve(|state| match state.path(node).read_link() {
            Ok(text) => reply.data(text.as_os_str().as_bytes()),
            Err(error) => reply.error(error.into()),
        });
    }

    fn mkdir(&self, _: &Request, parent: INodeNo, name: &OsStr, mode: u32, _: u32, _: Owner, reply: ReplyEntry) {
        self.make(parent, name, reply, |path| fs::DirBuilder::new().mode(mode).create(path));
    }

    fn symlink(&self, _: &Request, parent: INodeNo, name: &OsStr, text: &Path, _: Owner, reply: ReplyEntry) {
        self.make(parent, name, reply, |path| std::os::unix::fs::symlink(text, path));
    }

    fn link(&self, _: &Request, node: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let source = self.state.lock().path(node);
        self.make(parent, name, reply, |path| fs::hard_link(source, path));
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(parent, name, reply, fs::remove_file);
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(parent, name, reply, fs::remove_dir);
    }

    fn rename(
        &self, _: &Request, parent: INodeNo, name: &OsStr, new_parent: INodeNo, new_name: &OsStr, _: RenameFlags,
        _: Option<Owner>, reply: ReplyEmpty,
    ) {
        self.serve(|state| {
            if let Err(error) = fs::rename(state.child(parent, name), state.child(new_parent, new_name)) {
                return reply.error(error.into());
            }
            reply.ok();
            if let Some(node) = state.nodes.remove(&(parent, name.into())) {
                state.places[node.0 as usize - 2] = (new_parent, new_name.into());
                state.nodes.insert((new_parent, new_name.into()), node);
            }
        });
    }

    fn open(&self, _: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        self.serve(|state| match state.open(&state.path(node), flags.0, 0) {
            Ok(handle) => reply.opened(handle, FopenFlags::FOPEN_KEEP_CACHE | FopenFlags::FOPEN_NOFLUSH),
            Err(error) => reply.error(error.into()),
        });
    }

    fn create(
        &self, _: &Request, parent: INodeNo, name: &OsStr, mode: u32, _: u32, flags: i32, _: bool, _: Owner,
        reply: ReplyCreate,
    ) {
        self.serve(|state| {
            let handle = state.open(&state.child(parent, name), flags, mode);
            match handle.and_then(|handle| Ok((handle, state.files[&handle.0].metadata()?))) {
                Ok((handle, made)) => {
                    let made = state.enter(parent, name, &made);
                    reply.created(&FOR_EVER, &made, Generation(0), handle, FopenFlags::FOPEN_NOFLUSH);
                }
                Err(error) => reply.error(error.into()),
            }
        });
    }

    fn read(
        &self, _: &Request, _: INodeNo, handle: FileHandle, offset: u64, size: u32, _: OpenFlags, _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        self.serve(|State { files, buffer, .. }| {
            buffer.resize(buffer.len().max(size as usize), 0);
            match files[&handle.0].read_at(&mut buffer[..size as usize], offset) {
                Ok(length) => reply.data(&buffer[..length]),
                Err(error) => reply.error(error.into()),
            }
        });
    }

    fn write(
        &self, _: &Request, _: INodeNo, handle: FileHandle, offset: u64, data: &[u8], _: WriteFlags, _: OpenFlags,
        _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        self.serve(|state| match state.files[&handle.0].write_all_at(data, offset) {
            Ok(()) => reply.written(data.len() as u32),
            Err(error) => reply.error(error.into()),
        });
    }

    fn release(
        &self, _: &Request, _: INodeNo, handle: FileHandle, _: OpenFlags, _: Option<LockOwner>, _: bool,
        reply: ReplyEmpty,
    ) {
        self.serve(|state| {
            state.files.remove(&handle.0);
            reply.ok();
        });
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.error(Errno::ENOSYS);
    }

    fn readdirplus(&self, _: &Request, node: INodeNo, _: FileHandle, offset: u64, mut reply: ReplyDirectoryPlus) {
        self.serve(|state| {
            let names = state.listings.remove(&node.0).filter(|_| offset != 0).unwrap_or_else(|| {
                state.path(node).read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name()).collect()
            });
            for (name, next) in names.iter().zip(1..).skip(offset as usize) {
                let Ok(found) = state.look_up(node, name) else { continue };
                if reply.add(found.ino, next, name, &FOR_EVER, &found, Generation(0)) {
                    break;
                }
            }
            reply.ok();
            state.listings.insert(node.0, names);
        });
    }
}

fn main() -> io::Result<()> {
    let [_, source, mountpoint] = &std::env::args_os().collect::<Vec<_>>()[..] else {
        return Err(io::Error::other("usage: bare SOURCE MOUNTPOINT"));
    };
    let device = Arc::new(OnceLock::new());
    let session =
        Session::new(Bare { state: Mutex::default(), device: device.clone() }, mountpoint, &Config::default())?;
    std::env::set_current_dir(source)?;
    if std::thread::available_parallelism()?.get() > 1 {
        let _ = device.set(session.as_fd().try_clone_to_owned()?);
    }
    session.run()
}
