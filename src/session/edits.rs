//! Notices when the policy's files or the saved grants have changed, and have then stayed the same for a moment.

use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

use crate::access::RealPath;
use crate::command::Programs;
use crate::host::places::WORKSPACE_POLICY;
use crate::host::{OnDisk, disk};
use crate::policy::PolicySources;
use crate::sys::features::Feature;
use crate::sys::filesystem::Filesystem;

/// How long the files must stay the same before they are read, since an editor may empty a file before it writes it.
const QUIET_PERIOD: Duration = Duration::from_millis(100);

const ENTRY_CHANGES: WatchFlags = WatchFlags::CREATE.union(WatchFlags::DELETE).union(WatchFlags::MOVE);

/// The attributes that change when a file is written or replaced.
#[derive(Clone, PartialEq)]
struct EditStamp {
    inode: u64,
    size: u64,
    ctime: i64,
    ctime_nsec: i64,
}

/// One stamp for each watched file, or `None` where the file is missing.
type EditStamps = Vec<Option<EditStamp>>;

/// What wakes the upkeep thread when a file may have changed.
struct EditWatches {
    inotify: OwnedFd,
    /// `/proc/self/mountinfo`, since a mount can replace a file with no inotify event.
    mount_table: File,
}

/// The index of the workspace's policy among the watched files. The two files of grants come before it, and the
/// files that the policy is loaded from come after it.
const WORKSPACE_FILE: usize = 2;

/// Detects edits to the policy's files and to the saved grants.
pub struct EditDetector {
    /// The watched files, in the order that [`WORKSPACE_FILE`] describes.
    files: Vec<PathBuf>,
    /// The files as they were when they were last put in force.
    applied: EditStamps,
    /// The files as they were at the last check.
    seen: EditStamps,
    unchanged_since: Instant,
    /// The watches are set up on first use.
    watches: Option<EditWatches>,
}

/// Which of the watched files have changed.
pub struct EditedFiles {
    pub policy: bool,
    pub grants: bool,
    pub workspace_file: bool,
}

impl EditDetector {
    /// Takes the first stamps. Call this before the files are read, so that no edit falls in between.
    pub fn of(sources: &PolicySources) -> Self {
        let PolicySources { places, workspace, .. } = sources;
        let mut files = vec![places.shared_grants(), places.grants(workspace), workspace.join(WORKSPACE_POLICY)];
        files.extend(sources.watched_files());
        let applied = stamps(&files);
        Self { files, seen: applied.clone(), applied, unchanged_since: Instant::now(), watches: None }
    }

    /// Whether an edit has been seen, and not yet put in force.
    pub(super) fn are_pending(&self) -> bool {
        self.seen != self.applied
    }

    /// Checks the files. Returns which have changed, once they have stayed the same for the quiet period.
    pub(super) fn take(&mut self) -> Option<EditedFiles> {
        let current = stamps(&self.files);
        if current != self.seen {
            self.seen = current;
            self.unchanged_since = Instant::now();
        }
        if !self.are_pending() || self.unchanged_since.elapsed() < QUIET_PERIOD {
            return None;
        }
        let before = std::mem::replace(&mut self.applied, self.seen.clone());
        let after = &self.applied;
        Some(EditedFiles {
            grants: before[..WORKSPACE_FILE] != after[..WORKSPACE_FILE],
            workspace_file: before[WORKSPACE_FILE] != after[WORKSPACE_FILE],
            policy: before[WORKSPACE_FILE + 1..] != after[WORKSPACE_FILE + 1..],
        })
    }

    /// Renews the watches, and returns the descriptors that become ready at the next edit or when a program is
    /// installed. Returns `None` if that has happened already, or if the files cannot be watched, as on a network
    /// filesystem.
    pub(super) fn arm_watches(&mut self, programs: &Programs) -> Option<[PollFd<'_>; 2]> {
        if self.watches.is_none() && Feature::Watch.is_wanted() {
            let mount_table = File::open("/proc/self/mountinfo").ok()?;
            let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            self.watches = Some(EditWatches { inotify, mount_table });
        }
        let EditWatches { inotify, mount_table } = self.watches.as_ref()?;
        // Old events are discarded. The stamps below tell whether any of them mattered.
        let mut buffer = [MaybeUninit::uninit(); 4096];
        while rustix::io::read(inotify, &mut buffer).is_ok() {}

        let writes = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::CLOSE_WRITE;
        for file in &self.files {
            watch_with_ancestors(inotify, file, writes)?;
        }
        for directory in programs.directories() {
            watch_with_ancestors(inotify, directory, ENTRY_CHANGES)?;
        }
        if stamps(&self.files) != self.applied || programs.are_outdated() {
            return None;
        }
        Some([PollFd::new(inotify, PollFlags::IN), PollFd::new(mount_table, PollFlags::PRI)])
    }
}

/// Watches a file, and the entries of each directory that it is found through. Returns `None` if a change could go
/// unnoticed.
fn watch_with_ancestors(instance: &OwnedFd, file: &Path, events: WatchFlags) -> Option<()> {
    let watch = |path: &RealPath, events: WatchFlags| {
        let path = disk::bypassing_mount(path);
        match inotify::add_watch(instance, &*path, events | WatchFlags::MASK_ADD) {
            Ok(_) => (Filesystem::at(&path) == Ok(Filesystem::Local)).then_some(()),
            // The watch on the directory above sees a missing file appear.
            Err(errno) => (errno == Errno::NOENT).then_some(()),
        }
    };
    let mut links = Vec::new();
    let real = RealPath::root().resolve_noting_links(file, &mut links).ok()?;
    // From the top down, so that a directory made meanwhile raises an event in the one above.
    let mut directories: Vec<RealPath> =
        links.iter().chain([&real]).flat_map(|path| path.with_ancestors().skip(1)).collect();
    directories.sort();
    directories.dedup();
    for directory in &directories {
        watch(directory, ENTRY_CHANGES)?;
    }
    watch(&real, events)
}

fn stamps(files: &[PathBuf]) -> EditStamps {
    let stamp = |file: &PathBuf| {
        let metadata = RealPath::root().resolve(file).ok()?.lstat().ok()?;
        Some(EditStamp {
            inode: metadata.ino(),
            size: metadata.size(),
            ctime: metadata.ctime(),
            ctime_nsec: metadata.ctime_nsec(),
        })
    };
    files.iter().map(stamp).collect()
}
