//! Makes the mounts of a [`MountPlan`]. All mounting goes by descriptors, and follows no symlink on the way.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, OpenTreeFlags, UnmountFlags};

use super::binder::ProgramBinder;
use super::error::OrCannot;
use super::plan::source_of;
use super::tmp_files::TmpFiles;
use super::{MountPlan, QUERY_SOCKET, SHARED_FILES};
use crate::access::Problem;
use crate::host::OnDisk;
use crate::sys::fd_path;
use crate::sys::namespace::{attach, clone_mounts, open_beneath, restrict_mount};

const NOSUID_NODEV: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
/// Where the view is attached until it becomes the root. The directory exists, since the FUSE device is in it.
const STAGING_POINT: &str = "/dev";

fn new_filesystem(kind: &str, options: &[(&str, &str)], attributes: MountAttrFlags) -> Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in options {
        mount::fsconfig_set_string(&context, *key, *value)?;
    }
    mount::fsconfig_create(&context)?;
    mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
}

/// Makes a FUSE filesystem on `device`, not yet attached anywhere.
pub fn new_view(device: &OwnedFd) -> Result<OwnedFd> {
    let fd = device.as_raw_fd().to_string();
    let uid = rustix::process::geteuid().as_raw().to_string();
    let gid = rustix::process::getegid().as_raw().to_string();
    let options = [
        ("source", "pathward"),
        ("subtype", "pathward"),
        ("fd", &fd),
        ("rootmode", "40000"),
        ("user_id", &uid),
        ("group_id", &gid),
    ];
    new_filesystem("fuse", &options, NOSUID_NODEV)
}

/// Makes a `/proc` for the caller's PID namespace, not yet attached anywhere.
pub fn new_proc() -> std::result::Result<OwnedFd, Problem> {
    // The kernel wants access times kept as on the /proc that is there.
    let host = fs::statvfs("/proc").map_or(libc::ST_RELATIME as _, |found| found.f_flag.bits());
    let has = |flag: libc::c_ulong| host as libc::c_ulong & flag != 0;
    let mut attributes = NOSUID_NODEV | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    attributes.set(MountAttrFlags::MOUNT_ATTR_NOATIME, has(libc::ST_NOATIME));
    attributes.set(MountAttrFlags::MOUNT_ATTR_NODIRATIME, has(libc::ST_NODIRATIME));
    attributes.set(MountAttrFlags::MOUNT_ATTR_STRICTATIME, !has(libc::ST_NOATIME | libc::ST_RELATIME));
    new_filesystem("proc", &[], attributes).map_err(super::diagnosis::explain_proc)
}

/// Finds or makes a mount point in a directory of the sandbox's own. An earlier session may have left
/// a symlink or the wrong type of file in the private /tmp, which is then removed.
fn make_mount_point(root: &OwnedFd, path: &Path, is_dir: bool) -> Result<OwnedFd> {
    let has_right_type = |found: &OwnedFd| {
        fs::fstat(found).is_ok_and(|stat| fs::FileType::from_raw_mode(stat.st_mode).is_dir() == is_dir)
    };
    if let Some(found) = open_beneath(root, path).ok().filter(has_right_type) {
        return Ok(found);
    }
    let parent = path.parent().ok_or(Errno::INVAL)?;
    let name = path.file_name().ok_or(Errno::INVAL)?;
    let parent = make_mount_point(root, parent, true)?;
    if fs::fstatfs(&parent)?.f_type as u32 == libc::FUSE_SUPER_MAGIC as u32 {
        // The parent is in the guarded view, in which nothing is ever made as a placeholder.
        return Err(Errno::NOENT);
    }
    if fs::unlinkat(&parent, name, AtFlags::empty()).is_err() {
        let _ = fs::unlinkat(&parent, name, AtFlags::REMOVEDIR);
    }
    let made = if is_dir {
        fs::mkdirat(&parent, name, Mode::RWXU)
    } else {
        fs::mknodat(&parent, name, fs::FileType::RegularFile, Mode::RUSR, 0)
    };
    match made {
        Ok(()) | Err(Errno::EXIST) => open_beneath(root, path),
        Err(errno) => Err(errno),
    }
}

/// A mount that has been copied from its source, and is still to be attached at `path`.
struct Bind<'a> {
    path: &'a Path,
    tree: OwnedFd,
    is_dir: bool,
}

/// What the keeper has once the mounts are made.
pub struct Mounted {
    pub root: NewRoot,
    /// The listening socket at [`QUERY_SOCKET`].
    pub query: UnixListener,
    pub binder: ProgramBinder,
    /// The means to show files of the host's `/tmp`, if the sandbox has a private one.
    pub tmp_files: Option<TmpFiles>,
}

/// The root that is being put together.
pub struct NewRoot {
    host: OwnedFd,
    view: OwnedFd,
}

impl NewRoot {
    /// Attaches the view and all that goes on top of it, except `/proc`.
    pub fn build(plan: &MountPlan, view: OwnedFd) -> std::result::Result<Mounted, Problem> {
        let host = fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).or_cannot("open /")?;
        let root = Self { host, view };

        // The host's mounts are copied first, since attaching the view covers the host's /dev.
        let mut devices = Vec::new();
        for name in ["null", "zero", "full", "random", "urandom", "tty"] {
            devices.push((name, root.copy_from_host(&Path::new("/dev").join(name), READ_ONLY)?));
        }
        let mut binds = root.copy_sys_and_tmp(plan)?;
        let from_host = root.copy_lanes_sockets_and_devices(plan)?;
        open_beneath(&root.host, STAGING_POINT.as_ref())
            .and_then(|target| attach(&root.view, target))
            .or_cannot("attach the guarded view")?;

        // All that comes from the view is taken while nothing covers it. The binds are attached in this order.
        binds.extend(root.copy_carried(plan)?.into_iter().rev());
        binds.extend(from_host);
        binds.extend(root.copy_reowned(plan)?);
        let tmp_files = if plan.private_tmp.is_some() { TmpFiles::new(&root.view).ok() } else { None };
        let binder = ProgramBinder::new(&root.view, &plan.lanes);

        let (dev, query) = root.build_dev(plan, devices).or_cannot("set up /dev")?;
        for Bind { path, tree, is_dir } in binds {
            make_mount_point(&root.view, path, is_dir)
                .and_then(|target| attach(&tree, target))
                .or_cannot(format_args!("mount {}", path.display()))?;
        }
        root.cover_resolver_files(plan)?;
        restrict_mount(&dev, READ_ONLY, false).or_cannot("make /dev read-only")?;
        Ok(Mounted { root, query, binder, tmp_files })
    }

    fn copy_from_host(&self, path: &Path, restrictions: MountAttrFlags) -> std::result::Result<OwnedFd, Problem> {
        open_beneath(&self.host, path)
            .and_then(|source| clone_mounts(source, restrictions))
            .or_cannot(format_args!("take {} from the host", path.display()))
    }

    fn copy_sys_and_tmp<'a>(&self, plan: &'a MountPlan) -> std::result::Result<Vec<Bind<'a>>, Problem> {
        let path = Path::new("/sys");
        let mut binds = vec![Bind { path, tree: self.copy_from_host(path, NOSUID_NODEV | READ_ONLY)?, is_dir: true }];
        if let Some(directory) = &plan.private_tmp {
            let real = std::fs::canonicalize(directory).or_cannot("find the private /tmp")?;
            binds.push(Bind { path: "/tmp".as_ref(), tree: self.copy_from_host(&real, NOSUID_NODEV)?, is_dir: true });
        }
        Ok(binds)
    }

    fn copy_lanes_sockets_and_devices<'a>(&self, plan: &'a MountPlan) -> std::result::Result<Vec<Bind<'a>>, Problem> {
        let mut binds = Vec::new();
        for lane in &plan.lanes {
            let restrictions = if lane.writable { NOSUID_NODEV } else { NOSUID_NODEV | READ_ONLY };
            let tree = self.copy_from_host(&lane.path, restrictions)?;
            binds.push(Bind { path: &lane.path, tree, is_dir: true });
        }
        for socket in &plan.sockets {
            let tree = self.copy_from_host(&source_of(socket), NOSUID_NODEV | READ_ONLY)?;
            binds.push(Bind { path: socket, tree, is_dir: false });
        }
        for device in &plan.devices {
            let tree = self.copy_from_host(device, READ_ONLY)?;
            binds.push(Bind { path: device, tree, is_dir: device.is_directory() });
        }
        Ok(binds)
    }

    fn copy_carried<'a>(&self, plan: &'a MountPlan) -> std::result::Result<Vec<Bind<'a>>, Problem> {
        let mut binds = Vec::new();
        for entry in &plan.carried {
            // An entry that the policy hides has nothing to carry in.
            let Ok(source) = open_beneath(&self.view, entry) else { continue };
            let is_dir = fs::fstat(&source).is_ok_and(|stat| fs::FileType::from_raw_mode(stat.st_mode).is_dir());
            let tree = clone_mounts(source, NOSUID_NODEV).or_cannot(format_args!("carry {} in", entry.display()))?;
            binds.push(Bind { path: entry, tree, is_dir });
        }
        Ok(binds)
    }

    fn copy_reowned<'a>(&self, plan: &'a MountPlan) -> std::result::Result<Vec<Bind<'a>>, Problem> {
        let mut binds = Vec::new();
        for file in &plan.reowned {
            let Ok(source) = open_beneath(&self.view, file) else { continue };
            let tree =
                clone_mounts(source, NOSUID_NODEV | READ_ONLY).or_cannot(format_args!("show {}", file.display()))?;
            binds.push(Bind { path: file, tree, is_dir: false });
        }
        Ok(binds)
    }

    fn cover_resolver_files(&self, plan: &MountPlan) -> std::result::Result<(), Problem> {
        for (path, name) in &plan.covered {
            // Where the host has no such file, lookups go to the guard by themselves.
            let Ok(target) = open_beneath(&self.view, path) else { continue };
            open_beneath(&self.view, &Path::new(SHARED_FILES).join(name))
                .and_then(|source| attach(&clone_mounts(source, NOSUID_NODEV | READ_ONLY)?, target))
                .or_cannot(format_args!("cover {}", path.display()))?;
        }
        Ok(())
    }

    /// A copy of the view with nothing mounted on it.
    pub fn bare_view(&self) -> std::result::Result<OwnedFd, Problem> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
        mount::open_tree(&self.view, "", flags).or_cannot("copy the guarded view")
    }

    /// Mounts and fills a new `/dev`. Gives its mount, which is still writable, and the query socket.
    fn build_dev(&self, plan: &MountPlan, devices: Vec<(&str, OwnedFd)>) -> std::io::Result<(OwnedFd, UnixListener)> {
        let dev = new_filesystem("tmpfs", &[("mode", "755")], NOSUID_NODEV)?;
        attach(&dev, open_beneath(&self.view, "/dev".as_ref())?)?;
        let mount_at = |name: &str, tree: OwnedFd, is_dir| {
            attach(&tree, make_mount_point(&self.view, &Path::new("/dev").join(name), is_dir)?)
        };
        for (name, device) in devices {
            mount_at(name, device, false)?;
        }
        mount_at("shm", new_filesystem("tmpfs", &[("mode", "1777")], NOSUID_NODEV)?, true)?;
        mount_at(
            "pts",
            new_filesystem("devpts", &[("ptmxmode", "666"), ("mode", "620")], MountAttrFlags::MOUNT_ATTR_NOSUID)?,
            true,
        )?;
        let links =
            [("ptmx", "pts/ptmx"), ("fd", "/proc/self/fd"), ("stdin", "fd/0"), ("stdout", "fd/1"), ("stderr", "fd/2")];
        for (name, text) in links {
            fs::symlinkat(text, &dev, name)?;
        }
        let shared = make_mount_point(&self.view, SHARED_FILES.as_ref(), true)?;
        for (name, content) in &plan.files {
            let path = fd_path(&shared).join(name);
            if let Some(directory) = path.parent() {
                std::fs::create_dir_all(directory)?;
            }
            std::fs::write(path, content)?;
        }
        let query = UnixListener::bind(fd_path(&shared).join(Path::new(QUERY_SOCKET).file_name().unwrap_or_default()))?;
        Ok((dev, query))
    }

    /// Covers what `/proc` gives to user id 0 whatever its capabilities. Other users do without, because
    /// these mounts keep a nested sandbox from mounting a fresh `/proc`.
    fn cover_proc(&self, proc: &OwnedFd) -> std::io::Result<()> {
        for entry in std::fs::read_dir(fd_path(proc))? {
            let entry = entry?;
            let name = entry.file_name();
            let found = entry.metadata()?;
            if found.is_symlink() || name == "1" {
                continue;
            }
            let is_readable_by_all = found.mode() & 0o004 != 0;
            let is_writable_by_root = found.mode() & 0o200 != 0;
            // What only root may read is hidden, and what root may write is made read-only.
            let source = if found.is_file() && !is_readable_by_all {
                open_beneath(&self.view, "/dev/null".as_ref())?
            } else if found.is_dir() || is_writable_by_root {
                open_beneath(proc, name.as_ref())?
            } else {
                continue;
            };
            attach(&clone_mounts(source, READ_ONLY)?, open_beneath(proc, name.as_ref())?)?;
        }
        Ok(())
    }

    /// Mounts `/proc` and makes the view the root. Must be called in the new PID namespace.
    pub fn enter(self) -> std::result::Result<(), Problem> {
        let proc = new_proc()?;
        open_beneath(&self.view, "/proc".as_ref()).and_then(|target| attach(&proc, target)).or_cannot("mount /proc")?;
        if rustix::process::geteuid().is_root() {
            self.cover_proc(&proc).or_cannot("make /proc read-only")?;
        }
        rustix::process::fchdir(&self.view)
            .and_then(|()| rustix::process::pivot_root(".", "."))
            .and_then(|()| mount::unmount(".", UnmountFlags::DETACH))
            .or_cannot("make the guarded view the root")?;
        fs::openat(CWD, "/", OFlags::PATH, Mode::empty())
            .and_then(rustix::process::fchdir)
            .or_cannot("enter the new root")
    }
}
