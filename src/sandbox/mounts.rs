//! Carries out a plan. All mounting goes by descriptors, and follows no symlink on the way.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, OpenTreeFlags, UnmountFlags};

use super::binder::Binder;
use super::carrier::Carrier;
use super::error::Step;
use super::plan::source_of;
use super::{Plan, QUERY_SOCKET, SHARED_FILES};
use crate::access::Problem;
use crate::host::OnDisk;
use crate::sys::fd_path;
use crate::sys::namespace::{attach, copy_of, place, restrict_mount};

const INERT: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
/// Where the view is attached until it becomes the root. It exists, since the FUSE device is in it.
const STAGE: &str = "/dev";

fn new_filesystem(kind: &str, options: &[(&str, &str)], attributes: MountAttrFlags) -> Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    options.iter().try_for_each(|(key, value)| mount::fsconfig_set_string(&context, *key, *value))?;
    mount::fsconfig_create(&context)?;
    mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
}

/// Makes a FUSE filesystem on `device`, not yet attached anywhere.
pub fn new_view(device: &OwnedFd) -> Result<OwnedFd> {
    let numbers = [device.as_raw_fd() as u32, rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw()];
    let [fd, uid, gid] = numbers.map(|number| number.to_string());
    let options = [
        ("source", "pathward"),
        ("subtype", "pathward"),
        ("fd", &fd),
        ("rootmode", "40000"),
        ("user_id", &uid),
        ("group_id", &gid),
    ];
    new_filesystem("fuse", &options, INERT)
}

pub fn new_proc() -> std::result::Result<OwnedFd, Problem> {
    // The kernel wants access times kept as on the /proc that is there.
    let host = fs::statvfs("/proc").map_or(libc::ST_RELATIME as _, |found| found.f_flag.bits());
    let has = |flag: libc::c_ulong| host as libc::c_ulong & flag != 0;
    let mut attributes = INERT | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    attributes.set(MountAttrFlags::MOUNT_ATTR_NOATIME, has(libc::ST_NOATIME));
    attributes.set(MountAttrFlags::MOUNT_ATTR_NODIRATIME, has(libc::ST_NODIRATIME));
    attributes.set(MountAttrFlags::MOUNT_ATTR_STRICTATIME, !has(libc::ST_NOATIME | libc::ST_RELATIME));
    new_filesystem("proc", &[], attributes).map_err(super::diagnosis::explain_proc)
}

/// Finds or makes a mount point in a directory of the sandbox's own. An earlier session may have left
/// a symlink or the wrong sort of file in the private /tmp, which is then removed.
fn make_place(root: &OwnedFd, path: &Path, is_dir: bool) -> Result<OwnedFd> {
    let has_sort = |found: &OwnedFd| {
        fs::fstat(found).is_ok_and(|stat| fs::FileType::from_raw_mode(stat.st_mode).is_dir() == is_dir)
    };
    if let Some(found) = place(root, path).ok().filter(has_sort) {
        return Ok(found);
    }
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let parent = make_place(root, parent, true)?;
    if fs::fstatfs(&parent)?.f_type as u32 == libc::FUSE_SUPER_MAGIC as u32 {
        // This is the guarded view, in which nothing is ever made as a placeholder.
        return Err(Errno::NOENT);
    }
    let _ = fs::unlinkat(&parent, name, AtFlags::empty()).or_else(|_| fs::unlinkat(&parent, name, AtFlags::REMOVEDIR));
    let made = match is_dir {
        true => fs::mkdirat(&parent, name, Mode::RWXU),
        false => fs::mknodat(&parent, name, fs::FileType::RegularFile, Mode::RUSR, 0),
    };
    made.or_else(|errno| if errno == Errno::EXIST { Ok(()) } else { Err(errno) })?;
    place(root, path)
}

/// The root that is being put together.
pub struct Root {
    host: OwnedFd,
    view: OwnedFd,
}

impl Root {
    /// Attaches the view and all that goes on top, except `/proc`. Gives the query socket too, and
    /// the means to mount files later: programs in lanes, and files of the host's `/tmp` if that is private.
    pub fn build(
        plan: &Plan,
        view: OwnedFd,
    ) -> std::result::Result<(Self, UnixListener, Binder, Option<Carrier>), Problem> {
        let host = fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).step("open /")?;
        let root = Self { host, view };
        let from_host = |path: &Path, restrictions| {
            place(&root.host, path)
                .and_then(|source| copy_of(source, restrictions))
                .step(format_args!("take {} from the host", path.display()))
        };
        let mut devices = Vec::new();
        for name in ["null", "zero", "full", "random", "urandom", "tty"] {
            devices.push((name, from_host(&Path::new("/dev").join(name), READ_ONLY)?));
        }
        let mut binds = vec![(Path::new("/sys"), from_host("/sys".as_ref(), INERT | READ_ONLY)?, true)];
        if let Some(directory) = &plan.private_tmp {
            let real = std::fs::canonicalize(directory).step("find the private /tmp")?;
            binds.push(("/tmp".as_ref(), from_host(&real, INERT)?, true));
        }
        let first_lane = binds.len();
        for lane in &plan.lanes {
            binds.push((
                &lane.path,
                from_host(&lane.path, if lane.writable { INERT } else { INERT | READ_ONLY })?,
                true,
            ));
        }
        for socket in &plan.sockets {
            binds.push((socket, from_host(&source_of(socket), INERT | READ_ONLY)?, false));
        }
        for device in &plan.devices {
            binds.push((device, from_host(device, READ_ONLY)?, device.is_directory()));
        }
        let stage = place(&root.host, STAGE.as_ref()).and_then(|stage| attach(&root.view, stage));
        stage.step("attach the guarded view")?;
        for entry in &plan.carried {
            // An entry that the policy hides has nothing to carry in.
            if let Ok(source) = place(&root.view, entry) {
                let is_dir = fs::fstat(&source).is_ok_and(|stat| fs::FileType::from_raw_mode(stat.st_mode).is_dir());
                binds.insert(
                    first_lane,
                    (entry, copy_of(source, INERT).step(format_args!("carry {} in", entry.display()))?, is_dir),
                );
            }
        }
        for file in &plan.reowned {
            if let Ok(source) = place(&root.view, file) {
                let copy = copy_of(source, INERT | READ_ONLY).step(format_args!("show {}", file.display()))?;
                binds.push((file, copy, false));
            }
        }
        let carrier = plan.private_tmp.as_ref().and_then(|_| Carrier::new(&root.view).ok());
        let binder = Binder::new(&root.view, &plan.lanes);
        let (dev, query) = root.build_dev(plan, devices).step("set up /dev")?;
        for (path, tree, is_dir) in binds {
            make_place(&root.view, path, is_dir)
                .and_then(|target| attach(&tree, target))
                .step(format_args!("mount {}", path.display()))?;
        }
        for (path, name) in &plan.covered {
            // Where the host has no such file, lookups go to the guard by themselves.
            if let Ok(target) = place(&root.view, path) {
                place(&root.view, &Path::new(SHARED_FILES).join(name))
                    .and_then(|source| attach(&copy_of(source, INERT | READ_ONLY)?, target))
                    .step(format_args!("cover {}", path.display()))?;
            }
        }
        restrict_mount(&dev, READ_ONLY, false).step("make /dev read-only")?;
        Ok((root, query, binder, carrier))
    }

    /// A copy of the view with nothing mounted on it.
    pub fn bare_view(&self) -> std::result::Result<OwnedFd, Problem> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
        mount::open_tree(&self.view, "", flags).step("copy the guarded view")
    }

    fn build_dev(&self, plan: &Plan, devices: Vec<(&str, OwnedFd)>) -> std::io::Result<(OwnedFd, UnixListener)> {
        let dev = new_filesystem("tmpfs", &[("mode", "755")], INERT)?;
        attach(&dev, place(&self.view, "/dev".as_ref())?)?;
        let mount_at = |name: &str, tree: OwnedFd, is_dir| {
            attach(&tree, make_place(&self.view, &Path::new("/dev").join(name), is_dir)?)
        };
        devices.into_iter().try_for_each(|(name, device)| mount_at(name, device, false))?;
        mount_at("shm", new_filesystem("tmpfs", &[("mode", "1777")], INERT)?, true)?;
        mount_at(
            "pts",
            new_filesystem("devpts", &[("ptmxmode", "666"), ("mode", "620")], MountAttrFlags::MOUNT_ATTR_NOSUID)?,
            true,
        )?;
        let links =
            [("ptmx", "pts/ptmx"), ("fd", "/proc/self/fd"), ("stdin", "fd/0"), ("stdout", "fd/1"), ("stderr", "fd/2")];
        links.into_iter().try_for_each(|(name, text)| fs::symlinkat(text, &dev, name))?;
        let shared = make_place(&self.view, SHARED_FILES.as_ref(), true)?;
        for (name, content) in &plan.files {
            let path = fd_path(&shared).join(name);
            path.parent().map(std::fs::create_dir_all).transpose()?;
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
            let (name, found) = (entry.file_name(), entry.metadata()?);
            let source = match found.mode() {
                _ if found.is_symlink() || name == "1" => continue,
                mode if found.is_file() && mode & 0o004 == 0 => place(&self.view, "/dev/null".as_ref())?,
                mode if found.is_dir() || mode & 0o200 != 0 => place(proc, name.as_ref())?,
                _ => continue,
            };
            attach(&copy_of(source, READ_ONLY)?, place(proc, name.as_ref())?)?;
        }
        Ok(())
    }

    /// Mounts `/proc` and makes the view the root. Must be called in the new PID namespace.
    pub fn enter(self) -> std::result::Result<(), Problem> {
        let proc = new_proc()?;
        place(&self.view, "/proc".as_ref()).and_then(|target| attach(&proc, target)).step("mount /proc")?;
        if rustix::process::geteuid().is_root() {
            self.cover_proc(&proc).step("make /proc read-only")?;
        }
        let pivot = rustix::process::fchdir(&self.view).and_then(|()| rustix::process::pivot_root(".", "."));
        pivot.and_then(|()| mount::unmount(".", UnmountFlags::DETACH)).step("make the guarded view the root")?;
        fs::openat(CWD, "/", OFlags::PATH, Mode::empty()).and_then(rustix::process::fchdir).step("enter the new root")
    }
}
