//! Keeps the kernel's caches in step with the host.
//!
//! The rule is that whatever the host has finished before a process opens or locks a file is seen by that
//! call, and by all that follows it. Three things uphold it:
//!
//! 1. Each known directory is watched, and an open or lock first applies all events that are queued.
//! 2. An open or lock then compares the file itself with what the kernel may have, and corrects that.
//! 3. What could lead an open astray with no request to the guard is not cached: missing names and symlinks.
//!
//! In a sandbox, opening a directory is no request. A listing that the kernel has kept is invalidated as soon as the
//! watcher reports a change, which is why the thread that follows the host hardly pauses.
//!
//! Events are applied in rounds, one at a time. A round runs on that thread, or on that of a request.
//!
//! Lock order: `round`, then `recent_moves`, then the replayer's state, and then any one of the watcher's state, the
//! notifier's state, `listings`, `own_changes` and the locks in `nodes`.

mod follower;
mod invalidation;
mod kernel;
mod listings;
mod moves;
mod notifier;
mod refresh;
pub mod replay;
#[cfg(test)]
mod tests;
mod watcher;

use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::{Access, AtFlags, FileType, OFlags};

pub use kernel::Kernel;
pub use refresh::Refresh;
pub use watcher::{HostEvent, HostWatcher};

use super::halt::{HaltResult, RequestContext, Result};
use super::handle::Handle;
use super::ids::{HandleId, NodeId};
use super::nodes::{Cache, Correction, DirectoryMove, Name, Node, Nodes, Target, Watch};
use super::sqlite::{self, SqliteRole};
use super::stat::{ContentVersion, Stat};
use crate::access::RealPath;
use crate::sys::features::Feature;
use crate::sys::filesystem::Filesystem;
use crate::sys::wait::Wakeup;
use invalidation::{Invalidation, Repeat};
use listings::Listings;
use moves::RecentMoves;
use notifier::{Notification, Notifier, Priority};
use replay::{ChangeKind, HostChange, Replayer};

/// How long the kernel may cache what is not watched.
const UNWATCHED_TIMEOUT: Duration = Duration::from_millis(60);
/// How long the kernel may cache what is watched. This bounds the effect of a change that raises no event.
const WATCHED_TIMEOUT: Duration = Duration::from_secs(600);
/// The largest file whose content goes along with its first open.
const MAX_SENT_BYTES: u64 = 64 << 10;

/// Decides what the kernel may cache and for how long, and corrects its caches after the host's changes.
pub struct Coherence {
    nodes: Arc<Nodes>,
    watcher: HostWatcher,
    notifier: Arc<Notifier>,
    pub replayer: Arc<Replayer>,
    /// Empty until [`Self::connect`] is called. Until then the kernel is told nothing.
    kernel: OnceLock<Arc<dyn Kernel>>,
    workspace: RealPath,
    started: Instant,
    may_watch: bool,
    /// Watching begins a moment after the start, or as soon as the workspace is used.
    has_begun_watching: AtomicBool,
    /// Held during a round, and locked before any other lock of this module. It holds what is to be dropped once more.
    round: Mutex<Vec<Repeat>>,
    /// A round is under way, so events may have left the queue without being applied yet.
    is_in_round: AtomicBool,
    listings: Listings,
    /// Storing a file's content may wait for another worker's read of it, so only a worker that gets one of these does
    /// that. They are only ever tried, and so have no place in the lock order.
    sending_permits: [Mutex<()>; 2],
    recent_moves: RecentMoves,
    /// The names that the guard is changing in directories that inotify watches. No other lock is taken while this is
    /// held.
    own_changes: Mutex<Vec<Name>>,
    is_sweep_wanted: AtomicBool,
    /// Wakes the thread that follows the host.
    wakeup: Wakeup,
}

/// Marks a change of the guard's own, until it is dropped. See [`Coherence::own_change`]. It is empty where no mark is
/// needed.
pub struct OwnChange<'a>(Option<(&'a Coherence, Name)>);

impl Drop for OwnChange<'_> {
    fn drop(&mut self) {
        let Some((coherence, name)) = &self.0 else { return };
        coherence.apply_events();
        let mut names = coherence.own_changes.lock();
        if let Some(at) = names.iter().position(|other| other.is(&name.parent, &name.name)) {
            names.swap_remove(at);
        }
    }
}

impl Coherence {
    /// `mountpoints` are the paths in the view on which something else is mounted.
    pub fn new(nodes: Arc<Nodes>, workspace: RealPath, mountpoints: Vec<RealPath>) -> Result<Self> {
        let notifier = Arc::new(Notifier::default());
        Ok(Self {
            replayer: Arc::new(Replayer::new(nodes.clone(), notifier.clone(), mountpoints)),
            nodes,
            watcher: HostWatcher::new()?,
            notifier,
            kernel: OnceLock::new(),
            workspace,
            started: Instant::now(),
            may_watch: Feature::Watch.is_wanted(),
            has_begun_watching: false.into(),
            round: Mutex::default(),
            is_in_round: false.into(),
            listings: Listings::default(),
            sending_permits: Default::default(),
            recent_moves: RecentMoves::default(),
            own_changes: Mutex::default(),
            is_sweep_wanted: false.into(),
            wakeup: Wakeup::new()?,
        })
    }

    /// The seconds since the session began.
    fn now(&self) -> u32 {
        self.started.elapsed().as_secs() as u32
    }

    // Watching

    /// Sees that a directory is watched, and gives the state of its watch. This must come before anything in the
    /// directory is looked at.
    pub fn watch(&self, directory: &Target) -> Watch {
        if !self.has_begun_watching.load(SeqCst) && directory.path.starts_with(&self.workspace) {
            self.begin_watching();
        }
        let known = directory.node.directory().watch;
        if known != Watch::Untried || !self.has_begun_watching.load(SeqCst) {
            return known;
        }
        if !self.may_watch || directory.node.is_remote {
            directory.node.directory().watch = Watch::Failed;
            return Watch::Failed;
        }
        let Ok((file, stat)) = self.nodes.open_verified(directory, OFlags::PATH) else { return known };
        let is_local = self.nodes.host.filesystem(&file, &stat) == Filesystem::Local;
        let watch = if is_local { self.watcher.watch(&directory.node, &file) } else { Watch::Failed };
        directory.node.directory().watch = watch;
        watch
    }

    /// Watches a directory that has just become known, since a watcher inside needs no more than that.
    /// Says whether the watch has only now begun.
    pub fn watch_new(&self, node: &Arc<Node>) -> bool {
        if !self.has_begun_watching.load(SeqCst) || node.directory().watch != Watch::Untried {
            return false;
        }
        self.watch(&self.nodes.target(node.clone())).is_active()
    }

    /// Starts to watch the directories that are known so far. Each may have changed unwatched, so its attributes are
    /// dropped.
    fn begin_watching(&self) {
        let had_begun = self.has_begun_watching.swap(true, SeqCst);
        if had_begun {
            return;
        }
        for node in self.nodes.table.all().filter(|node| node.is_dir()) {
            if self.watch_new(&node) {
                self.drop_attributes(&node);
            }
        }
    }

    /// Stops watching a directory that the kernel has forgotten.
    pub fn unwatch(&self, node: &Arc<Node>) {
        self.listings.forget(node.id);
        let watch = std::mem::take(&mut node.directory().watch);
        if !watch.is_active() {
            return;
        }
        let directory = if node.is_removed() { None } else { self.nodes.open_by_present_path(node).ok() };
        self.watcher.unwatch(node, directory);
    }

    /// Whether each change that the host makes to this file raises an event.
    fn is_watched(&self, node: &Node, stat: &Stat) -> bool {
        if node.is_dir() {
            return node.directory().watch.is_active();
        }
        // A file can change through any of its names, and one that is mounted raises events elsewhere.
        let is_in_watched = |name: Name| {
            let directory = name.parent.directory();
            name.parent.device == node.device
                && directory.watch.is_active()
                && directory.child(&name.name) == Some(node.id)
        };
        stat.raw.stx_nlink == 1 && node.name().is_some_and(is_in_watched)
    }

    // What the kernel is told

    /// For how long the kernel may keep a name that leads to a file of sort `kind`. `changes` is the directory's count
    /// from before the name was looked at. The name must be recorded in its directory first.
    pub fn entry_timeout(&self, name: &Name, kind: FileType, changes: u32) -> Duration {
        // Every program is started through the links in the root, such as /bin, which nobody changes.
        let is_system_link = name.parent.id == NodeId::ROOT && self.nodes.host.top.parent().is_none();
        if (kind == FileType::Symlink && !is_system_link) || sqlite::is_companion(&name.name) {
            return Duration::ZERO;
        }
        let directory = name.parent.directory();
        if directory.changes != changes || directory.is_new_name(&name.name, self.now()) {
            Duration::ZERO
        } else if directory.watch.is_active() {
            WATCHED_TIMEOUT
        } else {
            UNWATCHED_TIMEOUT
        }
    }

    /// Whether the host may just have made the node's name, or given it to another file.
    pub fn has_new_name(&self, node: &Node) -> bool {
        node.name().is_some_and(|name| name.parent.directory().is_new_name(&name.name, self.now()))
    }

    /// Whether a call may have reached the node through a name that the host has given to another file.
    pub fn may_have_stale_name(&self, node: &Node) -> bool {
        self.nodes.may_have_stale_name(node, WATCHED_TIMEOUT)
    }

    /// For how long the kernel may remember that a name is missing.
    pub fn negative_entry_timeout(&self, name: &Name, changes: u32) -> Duration {
        let may_remember = name.parent.directory().note_missing(&name.name);
        if may_remember { self.entry_timeout(name, FileType::RegularFile, changes) } else { Duration::ZERO }
    }

    /// Notes attributes that are about to be sent, and says for how long the kernel may keep them.
    pub fn report_attributes(&self, node: &Node, stat: &Stat, may_keep: bool) -> Duration {
        // The kernel takes two nodes for two files, and would miss changes made through the other.
        let has_second_node = stat.has_other_names() && self.nodes.table.nodes_of_file(stat).nth(1).is_some();
        let may_keep = may_keep && !has_second_node && !node.has_handle(|handle| handle.sqlite == SqliteRole::Shared);
        let timeout = if self.is_watched(node, stat) { WATCHED_TIMEOUT } else { UNWATCHED_TIMEOUT };
        let is_kept = node.cache().report(stat.stamp(), stat.raw.stx_size, may_keep, self.now());
        if is_kept { timeout } else { Duration::ZERO }
    }

    /// Whether the file has grown under a reader. If the kernel learnt that from a reply, it would raise the
    /// size before it drops the last page, and another reader could get the zeros at the end of that page.
    fn has_grown_under_reader(&self, node: &Node, stat: &Stat) -> bool {
        if !stat.is_file() || !node.has_handle(|handle| !handle.is_direct) {
            return false;
        }
        let may_be_mapped = refresh::may_be_mapped_for_writing(node);
        let cache = node.cache();
        cache.is_refreshing() || cache.should_raise_size(stat.raw.stx_size, may_be_mapped)
    }

    /// Raises the kernel's size safely, if the file has grown. This must come before attributes are sent.
    pub fn follow_growth(&self, context: RequestContext, node: &Arc<Node>, stat: &Stat) -> HaltResult<()> {
        if self.has_grown_under_reader(node, stat) {
            context.ensure_may_wait()?;
            self.raise_size(&Refresh::begin(node), node, *stat);
        }
        Ok(())
    }

    /// As [`Self::follow_growth`], for a caller that has begun the refresh itself. Gives the attributes whose size the
    /// kernel now has.
    pub fn raise_size(&self, refresh: &Refresh, node: &Node, stat: Stat) -> Stat {
        let may_be_mapped = refresh::may_be_mapped_for_writing(node);
        let is_needed = node.cache().should_raise_size(stat.raw.stx_size, may_be_mapped);
        if is_needed
            && let Some(kernel) = self.kernel.get()
            && let Some(handle) = node.any_handle()
            && let Ok(file) = handle.file()
            && let Ok(latest) = Stat::of(file)
        {
            refresh.apply(&**kernel, file, latest.version(), self.is_watched(node, &latest));
            return latest;
        }
        stat
    }

    // Opens and locks

    /// Applies all that the host has finished by now. A request that holds a directory's lock in the kernel
    /// cannot wait for names to be dropped, and passes `with_names` as false.
    pub fn catch_up(&self, context: RequestContext, with_names: bool) -> HaltResult<()> {
        // An event is in the queue, in a round or with the notifier, and is looked for in that order.
        if self.watcher.has_events() || self.is_in_round.load(SeqCst) {
            self.apply_events();
        }
        if with_names
            && let Some(kernel) = self.kernel.get()
            && self.notifier.may_have_urgent()
        {
            context.ensure_may_wait()?;
            self.notifier.flush(kernel);
        }
        Ok(())
    }

    /// Makes the kernel's attributes agree with a file that is being opened. Gives the attributes.
    pub fn prepare_open(
        &self,
        context: RequestContext,
        node: &Arc<Node>,
        file: &OwnedFd,
        stat: Stat,
    ) -> HaltResult<Stat> {
        self.correct_cache(context, node, file, stat, Cache::correction_for_open)
    }

    /// Makes the kernel's attributes and pages agree with a file that has just been locked.
    pub fn prepare_lock(&self, context: RequestContext, node: &Arc<Node>, file: &OwnedFd) -> HaltResult<()> {
        self.correct_cache(context, node, file, Stat::of(file)?, Cache::correction_for_lock)?;
        Ok(())
    }

    /// Makes the correction that `correction_for` asks for, and gives the attributes that the kernel then agrees with.
    fn correct_cache(
        &self,
        context: RequestContext,
        node: &Arc<Node>,
        file: &OwnedFd,
        stat: Stat,
        correction_for: fn(&Cache, ContentVersion, bool, u32) -> Correction,
    ) -> HaltResult<Stat> {
        let Some(kernel) = self.kernel.get() else { return Ok(stat) };
        // This closure says whether the kernel is now right. `held` is this thread's refresh, if it has begun one.
        let correct_without_waiting = |stat: &Stat, held: Option<&Refresh>| {
            let is_watched = self.is_watched(node, stat);
            let version = stat.version();
            let mut cache = node.cache();
            if cache.is_refreshing() && held.is_none() {
                return false;
            }
            match correction_for(&cache, version, is_watched, self.now()) {
                Correction::Nothing => true,
                Correction::Refresh if stat.is_file() => false,
                Correction::DropAttributes | Correction::Refresh => {
                    // The attributes go under the lock, so that no reply slips in between.
                    cache.note_attributes_dropped(version, is_watched);
                    kernel.drop_attributes(node.id);
                    true
                }
            }
        };
        if correct_without_waiting(&stat, None) {
            return Ok(stat);
        }
        context.ensure_may_wait()?;
        let refresh = Refresh::begin(node);
        // The file may have changed during the wait, and another thread may have made the correction.
        let stat = Stat::of(file)?;
        if !correct_without_waiting(&stat, Some(&refresh)) {
            refresh.apply(&**kernel, file, stat.version(), self.is_watched(node, &stat));
        }
        Ok(stat)
    }

    /// Puts a small file into the kernel's cache, which spares its first open the request for its content. Says whether
    /// the kernel now has the content.
    pub fn send_content(&self, node: &Arc<Node>, handle: &Handle, version: ContentVersion) -> bool {
        if (1..=MAX_SENT_BYTES).contains(&version.size)
            && let Some(kernel) = self.kernel.get()
            && let Some(_permit) = self.sending_permits.iter().find_map(Mutex::try_lock)
            && let Some(refresh) = Refresh::begin_if_still(node, version)
        {
            return refresh.store_whole(&**kernel, handle, version);
        }
        false
    }

    // Listings that have come with no open

    /// Must come before any entries are read from the host.
    pub fn begin_listing(&self, directory: NodeId) {
        self.listings.begin(directory);
    }

    /// Must come before the reply that ends a listing.
    pub fn end_listing(&self, directory: NodeId, may_keep: bool) {
        let Some(kernel) = self.kernel.get() else { return };
        let is_kept = self.listings.end(&**kernel, directory, may_keep);
        if !is_kept {
            self.round.lock().push(Repeat::Listing(directory));
            self.wakeup.wake();
        }
    }

    /// Has the kernel drop the node's listing, if the node is a directory.
    pub fn invalidate_listing(&self, node: &Node) {
        if node.is_dir()
            && let Some(kernel) = self.kernel.get()
        {
            self.listings.invalidate(&**kernel, node.id);
        }
    }

    pub fn invalidate_all_listings(&self) {
        if let Some(kernel) = self.kernel.get() {
            self.listings.invalidate_where(&**kernel, |_| true);
        }
    }

    /// Has the kernel drop the listings of `top` and of all directories beneath it.
    fn invalidate_listings_beneath(&self, top: NodeId) {
        let Some(kernel) = self.kernel.get() else { return };
        let is_affected = |id| id == top || self.nodes.get(id).is_ok_and(|node| node.is_beneath(top));
        self.listings.invalidate_where(&**kernel, is_affected);
    }

    /// Must follow each change to the attributes of a directory, which is open as `file`. Its listing may no longer be
    /// readable and, if it cannot be searched any more, neither may those beneath it.
    pub fn note_new_permissions(&self, directory: &Node, file: &OwnedFd) {
        if rustix::fs::accessat(file, ".", Access::EXEC_OK, AtFlags::EACCESS).is_ok() {
            self.invalidate_listing(directory);
        } else {
            self.invalidate_listings_beneath(directory.id);
        }
    }

    // The guard's own changes

    /// Gives a mark that must be held while the guard changes what a name stands for. inotify reports that like any
    /// other change, so the events for the name count as the guard's own until the mark is dropped, and are not
    /// replayed inside. `name` is called only if inotify is in use.
    pub fn own_change(&self, name: impl FnOnce() -> Option<Name>) -> OwnChange<'_> {
        if !self.watcher.uses_inotify() {
            return OwnChange(None);
        }
        let Some(name) = name() else { return OwnChange(None) };
        if name.parent.directory().watch != Watch::Inotify {
            return OwnChange(None);
        }
        // The events that are queued by now are still the host's.
        self.apply_events();
        self.own_changes.lock().push(name.clone());
        OwnChange(Some((self, name)))
    }

    pub fn drop_attributes(&self, node: &Node) {
        if let Some(kernel) = self.kernel.get() {
            kernel.drop_attributes(node.id);
        }
    }

    /// Must come before the reply to a write that has bypassed the cache, if the file is also open through the cache.
    /// Before Linux 6.6 the kernel would keep the old pages, and later kernels raise the size under a reader. The call
    /// waits.
    pub fn finish_direct_write(&self, node: &Arc<Node>, offset: u64, end: u64) {
        let _refresh = Refresh::begin(node);
        // Each read then begins with a request, which tells who is reading.
        node.cache().make_volatile(self.now());
        if let Some(kernel) = self.kernel.get() {
            kernel.drop_pages(node.id, offset);
        }
        refresh::wait_for_readers(node);
        node.cache().note_own_write(end);
    }

    /// Whether another thread than `tid` may be reading a file that `tid` has just extended through the cache.
    /// If the file has another handle, its attributes are also no longer cached for a while.
    pub fn may_overtake_reader(&self, node: &Node, writer: HandleId, tid: u32) -> bool {
        if node.has_handle(|other| other.id != writer && !other.is_direct) {
            // Each read then begins with a request, which tells who is reading.
            node.cache().make_volatile(self.now());
        }
        node.has_handle(|handle| handle.read_tracker.has_thread_besides(tid))
    }

    /// Must come before the reply to an append for which [`Self::may_overtake_reader`] is true. The kernel drops a
    /// file's pages whenever it hears of a new timestamp, also the page that the append has just been copied into. A
    /// reader may then hold that page as it was before the append. The call waits.
    pub fn finish_cached_append(&self, node: &Node, offset: u64) {
        if let Some(kernel) = self.kernel.get() {
            refresh::clear_way_for_append(kernel, node, offset);
        }
    }

    /// Has the kernel look a name up again, once the request at hand has let go of its directory.
    pub fn expire_name(&self, name: &Name) {
        self.notifier.add(name.parent.id, Notification::Expire(name.name.clone()), Priority::Urgent);
        self.wakeup.wake();
    }

    /// Notes that a request which keeps a directory locked starts or stops waiting for an answer.
    pub fn note_parked(&self, directory: NodeId, is_parked: bool) {
        self.notifier.note_parked(directory, is_parked);
    }

    // Directories that the host has moved

    /// Has the kernel follow directories whose nodes have just got their new names.
    pub fn note_moves(&self, moves: impl IntoIterator<Item = DirectoryMove>) {
        for DirectoryMove { node, from, to } in moves {
            self.invalidate_listings_beneath(node.id);
            if !self.replayer.holds_mount(&self.nodes.path(&from)) {
                self.expire_name(&from);
            }
            self.recent_moves.add(node.id, from.parent.id);
            let kind = ChangeKind::Rename { to, replaced: None };
            self.replayer.add(HostChange { node: Some(node), ..HostChange::new(&from, true, kind) });
        }
    }

    pub fn has_recent_moves(&self) -> bool {
        self.recent_moves.has_any()
    }

    pub fn has_just_moved(&self, directory: NodeId) -> bool {
        self.recent_moves.contains(directory)
    }

    /// Whether a call may have reached this node through the name that a directory had before the host moved it.
    pub fn is_beneath_recent_move(&self, node: &Node) -> bool {
        self.recent_moves.contains_at_or_above(node, &self.notifier)
    }

    // Rounds

    /// Asks the thread that follows the host to have the kernel drop all that it has cached about names and attributes.
    pub fn request_sweep(&self) {
        self.is_sweep_wanted.store(true, SeqCst);
        self.wakeup.wake();
    }

    /// Runs `work` as one round, and then deals with what it has found: changed directories, moves and repeats.
    fn in_round(&self, work: impl FnOnce(&mut Invalidation)) {
        let Some(kernel) = self.kernel.get() else { return };
        let mut repeats = self.round.lock();
        self.is_in_round.store(true, SeqCst);
        let mut round = Invalidation {
            nodes: &self.nodes,
            kernel: &**kernel,
            watcher: &self.watcher,
            notifier: &self.notifier,
            replayer: &self.replayer,
            listings: &self.listings,
            now: self.now(),
            repeats: Vec::new(),
            moves: Vec::new(),
            changed_directories: Vec::new(),
        };
        work(&mut round);
        for directory in round.changed_directories {
            match self.nodes.open_by_present_path(&directory) {
                Ok(file) => self.note_new_permissions(&directory, &file),
                Err(_) => self.invalidate_listings_beneath(directory.id),
            }
        }
        self.note_moves(round.moves);
        if !round.repeats.is_empty() {
            repeats.append(&mut round.repeats);
            self.wakeup.wake();
        }
        self.is_in_round.store(false, SeqCst);
        drop(repeats);
        if self.notifier.may_have_urgent() {
            self.notifier.ensure_sending(kernel);
        }
    }

    /// Takes the queued events and applies them.
    fn apply_events(&self) {
        self.in_round(|round| {
            let events = self.watcher.read(false);
            let is_own = |name: &Name| self.own_changes.lock().iter().any(|own| own.is(&name.parent, &name.name));
            round.apply(events, is_own);
        });
    }
}
