//! Notices when the policy's files, or the saved grants, have changed and then come to rest.

use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

use crate::access::Boundary;
use crate::command::Programs;
use crate::host::places::WORKSPACE_POLICY;
use crate::host::{OnDisk, disk};
use crate::policy::Sources;
use crate::sys::features::Feature;
use crate::sys::filesystem::Filesystem;

/// An editor may empty a file before it writes it.
const REST: Duration = Duration::from_millis(100);

const RENAMED: WatchFlags = WatchFlags::CREATE.union(WatchFlags::DELETE).union(WatchFlags::MOVE);

type Stamps = Vec<Option<(u64, u64, i64, i64)>>;

pub struct Edits {
    /// The two files of grants, the workspace's own file, and then the files that are followed.
    files: Vec<PathBuf>,
    applied: Stamps,
    seen: Stamps,
    resting_since: Instant,
    /// An inotify instance and the mount table, once they are needed.
    alarms: Option<(OwnedFd, File)>,
}

pub struct Edited {
    pub policy: bool,
    pub grants: bool,
    pub workspace_file: bool,
}

impl Edits {
    /// Must be made before the files are read, so that no edit falls in between.
    pub fn of(sources: &Sources) -> Self {
        let Sources { places, workspace, .. } = sources;
        let mut files = vec![places.shared_grants(), places.grants(workspace), workspace.join(WORKSPACE_POLICY)];
        files.extend(sources.watched_files());
        let applied = stamps(&files);
        Self { files, seen: applied.clone(), applied, resting_since: Instant::now(), alarms: None }
    }

    pub(super) fn are_pending(&self) -> bool {
        self.seen != self.applied
    }

    pub(super) fn take(&mut self) -> Option<Edited> {
        let now = stamps(&self.files);
        if now != self.seen {
            (self.seen, self.resting_since) = (now, Instant::now());
        }
        (self.are_pending() && self.resting_since.elapsed() >= REST).then(|| {
            let before = std::mem::replace(&mut self.applied, self.seen.clone());
            let after = &self.applied;
            Edited {
                grants: before[..2] != after[..2],
                workspace_file: before[2] != after[2],
                policy: before[3..] != after[3..],
            }
        })
    }

    /// What becomes ready at the next edit, or when a program is installed. `None` if there has been one, or if the files cannot be
    /// watched, as on a network filesystem.
    pub(super) fn alarms(&mut self, programs: &Programs) -> Option<[PollFd<'_>; 2]> {
        if self.alarms.is_none() && Feature::Watch.is_wanted() {
            let mounts = File::open("/proc/self/mountinfo").ok()?;
            self.alarms = Some((inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?, mounts));
        }
        let (events, mounts) = self.alarms.as_ref()?;
        let mut buffer = [MaybeUninit::uninit(); 4096];
        while rustix::io::read(events, &mut buffer).is_ok() {}
        let written = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::CLOSE_WRITE;
        self.files.iter().try_for_each(|file| watch_way_to(events, file, written))?;
        programs.directories().try_for_each(|directory| watch_way_to(events, directory, RENAMED))?;
        (stamps(&self.files) == self.applied && !programs.are_outdated())
            .then(|| [PollFd::new(events, PollFlags::IN), PollFd::new(mounts, PollFlags::PRI)])
    }
}

/// Watches a file, and the names in each directory that it is found through.
fn watch_way_to(events: &OwnedFd, file: &Path, what: WatchFlags) -> Option<()> {
    let watch = |path: &Boundary, what: WatchFlags| {
        let path = disk::reach(path);
        match inotify::add_watch(events, &*path, what | WatchFlags::MASK_ADD) {
            Ok(_) => (Filesystem::at(&path) == Ok(Filesystem::Local)).then_some(()),
            Err(errno) => (errno == Errno::NOENT).then_some(()),
        }
    };
    let mut links = Vec::new();
    let real = Boundary::root().trace(file, &mut links).ok()?;
    // From the top down, so that a directory made meanwhile raises an event in the one above.
    let mut directories: Vec<Boundary> =
        links.iter().chain([&real]).flat_map(|path| path.and_above().skip(1)).collect();
    directories.sort();
    directories.dedup();
    directories.iter().try_for_each(|path| watch(path, RENAMED))?;
    watch(&real, what)
}

fn stamps(files: &[PathBuf]) -> Stamps {
    let found = files.iter().map(|file| Boundary::root().resolve(file).ok()?.lstat().ok());
    found.map(|found| found.map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))).collect()
}
