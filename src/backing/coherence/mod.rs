//! Keeps the kernel's caches in step with the host.
//!
//! The rule is that whatever the host has finished before a process opens or locks a file is seen by that
//! call, and by all that follows it. Three things uphold it:
//!
//! 1. Each known directory is watched, and an open or lock first applies all events that are queued.
//! 2. An open or lock then compares the file itself with what the kernel may have, and corrects that.
//! 3. What could lead an open astray with no request to the guard is not cached: missing names and symlinks.
//!
//! In a sandbox, opening a directory is no request. A listing that the kernel has kept is taken back as soon as the
//! watcher reports a change, which is why the thread that follows the host hardly pauses.
//!
//! Lock order: `round`, then `moves`, then the replayer's state, and then any one of the watcher's state, the
//! notifier's queue, `own_changes` and the locks in `nodes`.

mod invalidation;
mod kernel;
mod listings;
mod notifier;
mod refresh;
pub mod replay;
#[cfg(test)]
mod tests;
mod watcher;

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Access, AtFlags, FileType, OFlags};

pub use kernel::Kernel;
pub use refresh::Refresh;
pub use watcher::{Event, Watcher};

use super::halt::{Context, Result, Step};
use super::handle::Handle;
use super::ids::{HandleId, NodeId};
use super::nodes::{Cache, Move, Name, Need, Node, Nodes, Target, Watch};
use super::sqlite::{self, Role};
use super::stat::{Stat, Version};
use crate::access::Boundary;
use crate::sys::features::Feature;
use crate::sys::filesystem::Filesystem;
use crate::sys::schedule;
use crate::sys::wait::{Bell, wait};
use invalidation::{Invalidation, Repeat};
use listings::Listings;
use notifier::{Notice, Notifier};
use replay::{Action, Change, Replayer};

/// How long the kernel may cache what is not watched.
const SHORT: Duration = Duration::from_millis(60);
/// How long it may cache what is, which bounds the effect of a change that raises no event.
const LONG: Duration = Duration::from_secs(600);
/// Ending a watch takes milliseconds, which a short command that stays out of the workspace need not pay.
const WARM_UP: Duration = Duration::from_millis(30);
/// The pause between two looks at the events. Most are the guard's own, and come in bursts.
const BATCH: Duration = Duration::from_millis(1);
/// The same in a flood of events, which is this many looks in a row that hardly had to wait for one.
const BATCH_IN_FLOOD: Duration = Duration::from_millis(10);
const FLOOD: u32 = 20;
/// How much later a [`Repeat`] is made.
const REPEAT_AFTER: Duration = Duration::from_millis(15);
/// The largest file whose content goes along with its first open.
const MOST_SENT_BYTES: u64 = 64 << 10;
/// Past this many nodes, the kernel is asked to let go of the files that nobody uses.
const MOST_NODES: usize = 2_000_000;
const TRIM_PAUSE: Duration = Duration::from_secs(5);
/// For how long after a directory's move a call may still be on its way through the old name.
const MOVE_LASTS: Duration = Duration::from_secs(2);

pub struct Coherence {
    nodes: Arc<Nodes>,
    watcher: Watcher,
    notifier: Arc<Notifier>,
    pub replayer: Arc<Replayer>,
    kernel: OnceLock<Arc<dyn Kernel>>,
    workspace: Boundary,
    started: Instant,
    may_watch: bool,
    is_warm: AtomicBool,
    /// Held while events are read and applied. It holds what is to be dropped once more.
    round: Mutex<Vec<Repeat>>,
    /// Events may have left the queue without being applied yet.
    is_in_round: AtomicBool,
    listings: Listings,
    /// Storing a file's content may wait for another worker's read of it, so only two workers do that at a time.
    senders: [Mutex<()>; 2],
    /// The directories that the host has moved lately, each with its old parent.
    moves: Mutex<Vec<(NodeId, NodeId, Instant)>>,
    has_moves: AtomicBool,
    /// The names that the guard is changing in directories that inotify watches.
    own_changes: Mutex<Vec<Name>>,
    is_sweep_wanted: AtomicBool,
    /// Wakes the thread that follows the host.
    bell: Bell,
}

/// Marks a change of the guard's own, until it is dropped. See [`Coherence::own_change`].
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
    pub fn new(nodes: Arc<Nodes>, workspace: Boundary, mountpoints: Vec<Boundary>) -> Result<Self> {
        let notifier = Arc::new(Notifier::default());
        Ok(Self {
            replayer: Arc::new(Replayer::new(nodes.clone(), notifier.clone(), mountpoints)),
            nodes,
            watcher: Watcher::new()?,
            notifier,
            kernel: OnceLock::new(),
            workspace,
            started: Instant::now(),
            may_watch: Feature::Watch.is_wanted(),
            is_warm: false.into(),
            round: Mutex::default(),
            is_in_round: false.into(),
            listings: Listings::default(),
            senders: Default::default(),
            moves: Mutex::default(),
            has_moves: false.into(),
            own_changes: Mutex::default(),
            is_sweep_wanted: false.into(),
            bell: Bell::new()?,
        })
    }

    /// Starts the thread that tells the kernel when what it has cached goes stale.
    pub fn connect(self: &Arc<Self>, kernel: Arc<dyn Kernel>) -> std::io::Result<()> {
        self.kernel.get_or_init(|| kernel);
        let coherence = self.clone();
        schedule::spawn("watch", move || coherence.follow_host()).map(drop)
    }

    fn now(&self) -> u32 {
        self.started.elapsed().as_secs() as u32
    }

    // Watching

    /// Sees that a directory is watched before anything in it is looked at.
    pub fn watch(&self, directory: &Target) -> Watch {
        if !self.is_warm.load(SeqCst) && directory.path.starts_with(&self.workspace) {
            self.end_warm_up();
        }
        let known = directory.node.directory().watch;
        if known != Watch::Untried || !self.is_warm.load(SeqCst) {
            return known;
        }
        if !self.may_watch || directory.node.is_remote {
            directory.node.directory().watch = Watch::Failed;
            return Watch::Failed;
        }
        let Ok((file, stat)) = self.nodes.reach(directory, OFlags::PATH) else { return known };
        let is_local = self.nodes.host.filesystem(&file, &stat) == Filesystem::Local;
        let watch = if is_local { self.watcher.watch(&directory.node, &file) } else { Watch::Failed };
        directory.node.directory().watch = watch;
        watch
    }

    /// Watches a directory that has just become known, since a watcher inside needs no more than that.
    /// Says whether the watch has only now begun.
    pub fn watch_new(&self, node: &Arc<Node>) -> bool {
        let is_due = self.is_warm.load(SeqCst) && node.directory().watch == Watch::Untried;
        is_due && self.watch(&self.nodes.target(node.clone())).is_active()
    }

    fn end_warm_up(&self) {
        if !self.is_warm.swap(true, SeqCst) {
            for node in self.nodes.table.all().filter(|node| node.is_dir()) {
                if self.watch_new(&node) {
                    self.drop_attributes(&node);
                }
            }
        }
    }

    pub fn unwatch(&self, node: &Arc<Node>) {
        self.listings.forget(node.id);
        if std::mem::take(&mut node.directory().watch).is_active() {
            let reach = || self.nodes.reach(&self.nodes.target(node.clone()), OFlags::PATH).ok();
            let directory = if node.is_removed() { None } else { reach() };
            self.watcher.unwatch(node, directory.map(|(file, _)| file));
        }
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

    /// For how long the kernel may keep a name that leads to a file of sort `kind`. `changes` is the
    /// directory's count from before the name was looked at. The name must be entered in its directory first.
    pub fn name_lasts(&self, name: &Name, kind: FileType, changes: u32) -> Duration {
        // Every program is started through the links in the root, such as /bin, which nobody changes.
        let is_system_link = name.parent.id == NodeId::ROOT && self.nodes.host.top.parent().is_none();
        if (kind == FileType::Symlink && !is_system_link) || sqlite::is_companion(&name.name) {
            return Duration::ZERO;
        }
        let directory = name.parent.directory();
        if directory.changes != changes || directory.is_new_name(&name.name, self.now()) {
            Duration::ZERO
        } else if directory.watch.is_active() {
            LONG
        } else {
            SHORT
        }
    }

    /// Whether the host may just have made the node's name, or given it to another file.
    pub fn has_new_name(&self, node: &Node) -> bool {
        node.name().is_some_and(|name| name.parent.directory().is_new_name(&name.name, self.now()))
    }

    /// Whether a call may have reached the node through a name that the host has given to another file.
    pub fn may_have_stale_name(&self, node: &Node) -> bool {
        self.nodes.may_have_stale_name(node, LONG)
    }

    /// For how long the kernel may remember that a name is missing.
    pub fn absence_lasts(&self, name: &Name, changes: u32) -> Duration {
        let may_remember = name.parent.directory().note_missing(&name.name);
        if may_remember { self.name_lasts(name, FileType::RegularFile, changes) } else { Duration::ZERO }
    }

    /// Notes attributes that are about to be sent, and says for how long the kernel may keep them.
    pub fn report(&self, node: &Node, stat: &Stat, may_keep: bool) -> Duration {
        // The kernel takes two nodes for two files, and would miss changes made through the other.
        let has_twin = stat.has_other_names() && self.nodes.table.of_file(stat).nth(1).is_some();
        let wants_kept = may_keep && !has_twin && !node.has_handle(|handle| handle.sqlite == Role::Shared);
        let lasts = if self.is_watched(node, stat) { LONG } else { SHORT };
        let is_kept = node.cache().report(stat.stamp(), stat.raw.stx_size, wants_kept, self.now());
        if is_kept { lasts } else { Duration::ZERO }
    }

    /// Whether the file has grown under a reader. If the kernel learnt that from a reply, it would raise the
    /// size before it drops the last page, and another reader could get the zeros at the end of that page.
    pub fn has_grown_under_reader(&self, node: &Node, stat: &Stat) -> bool {
        if !stat.is_file() || !node.has_handle(|handle| !handle.is_direct) {
            return false;
        }
        let may_be_mapped = refresh::may_be_mapped_for_writing(node);
        let cache = node.cache();
        cache.is_refreshing() || cache.should_raise_size(stat.raw.stx_size, may_be_mapped)
    }

    /// Must come before attributes are sent. It raises the kernel's size safely, if the file has grown.
    pub fn follow_growth(&self, context: Context, node: &Arc<Node>, stat: &Stat) -> Step<()> {
        if self.has_grown_under_reader(node, stat) {
            context.allow_waiting()?;
            self.grow(&Refresh::begin(node), node, *stat);
        }
        Ok(())
    }

    /// As [`Self::follow_growth`], for a caller that has begun the refresh itself. Gives the attributes
    /// whose size the kernel now has.
    pub fn grow(&self, refresh: &Refresh, node: &Node, stat: Stat) -> Stat {
        let may_be_mapped = refresh::may_be_mapped_for_writing(node);
        let is_needed = node.cache().should_raise_size(stat.raw.stx_size, may_be_mapped);
        if let (true, Some(kernel), Some(handle)) = (is_needed, self.kernel.get(), node.any_handle())
            && let Ok(file) = handle.file()
            && let Ok(stat) = Stat::of(file)
        {
            refresh.apply(&**kernel, file, stat.version(), self.is_watched(node, &stat));
            return stat;
        }
        stat
    }

    // Opens and locks

    /// Applies all that the host has finished by now. A request that holds a directory's lock in the kernel
    /// cannot wait for names to be dropped, and passes `with_names` as false.
    pub fn catch_up(&self, context: Context, with_names: bool) -> Step<()> {
        // An event is in the queue, in a round or with the notifier, and is looked for in that order.
        if self.watcher.has_events() || self.is_in_round.load(SeqCst) {
            self.apply_events();
        }
        if let Some(kernel) = self.kernel.get().filter(|_| with_names && self.notifier.may_owe()) {
            context.allow_waiting()?;
            self.notifier.flush(kernel);
        }
        Ok(())
    }

    /// Makes the kernel's attributes agree with a file that is being opened. Gives the attributes.
    pub fn prepare_open(&self, context: Context, node: &Arc<Node>, file: &OwnedFd, stat: Stat) -> Step<Stat> {
        self.correct(context, node, (file, stat), Cache::need_for_open)
    }

    /// Makes the kernel's attributes and pages agree with a file that has just been locked.
    pub fn prepare_lock(&self, context: Context, node: &Arc<Node>, file: &OwnedFd) -> Step<()> {
        self.correct(context, node, (file, Stat::of(file)?), Cache::need_for_lock).map(drop)
    }

    fn correct(
        &self,
        context: Context,
        node: &Arc<Node>,
        (file, mut stat): (&OwnedFd, Stat),
        need: fn(&Cache, Version, bool, u32) -> Need,
    ) -> Step<Stat> {
        let Some(kernel) = self.kernel.get() else { return Ok(stat) };
        // Says whether the kernel is now right. The attributes go under the lock, so that no reply slips in between.
        let settle = |stat: &Stat, is_own_turn: bool| {
            let (is_watched, version) = (self.is_watched(node, stat), stat.version());
            let mut cache = node.cache();
            match need(&cache, version, is_watched, self.now()) {
                _ if cache.is_refreshing() && !is_own_turn => false,
                Need::Nothing => true,
                Need::Refresh if stat.is_file() => false,
                Need::Attributes | Need::Refresh => {
                    cache.note_attributes_dropped(version, is_watched);
                    kernel.drop_attributes(node.id);
                    true
                }
            }
        };
        if !settle(&stat, false) {
            context.allow_waiting()?;
            let refresh = Refresh::begin(node);
            stat = Stat::of(file)?;
            if !settle(&stat, true) {
                refresh.apply(&**kernel, file, stat.version(), self.is_watched(node, &stat));
            }
        }
        Ok(stat)
    }

    /// Spares the first open of a small file the request for its content. Says whether the kernel now has that.
    pub fn send_content(&self, node: &Arc<Node>, handle: &Handle, version: Version) -> bool {
        if (1..=MOST_SENT_BYTES).contains(&version.size)
            && let Some(kernel) = self.kernel.get()
            && let Some(_turn) = self.senders.iter().find_map(Mutex::try_lock)
            && let Some(refresh) = Refresh::begin_if_still(node, version)
        {
            return refresh.store_whole(&**kernel, handle, version);
        }
        false
    }

    // Listings that have come with no open

    pub fn begin_listing(&self, directory: NodeId) {
        self.listings.begin(directory);
    }

    /// Must come before the reply that ends a listing.
    pub fn end_listing(&self, directory: NodeId, may_keep: bool) {
        if self.kernel.get().is_some_and(|kernel| !self.listings.end(&**kernel, directory, may_keep)) {
            self.round.lock().push(Repeat::Listing(directory));
            self.bell.ring();
        }
    }

    pub fn take_back_listing(&self, node: &Node) {
        if let Some(kernel) = self.kernel.get().filter(|_| node.is_dir()) {
            self.listings.take_back(&**kernel, node.id);
        }
    }

    pub fn take_back_all_listings(&self) {
        self.kernel.get().inspect(|kernel| self.listings.take_back_where(&***kernel, |_| true));
    }

    fn take_back_listings_beneath(&self, top: NodeId) {
        let is_beneath =
            |id| id == top || self.nodes.get(id).is_ok_and(|node| node.ancestors().any(|above| above.id == top));
        self.kernel.get().inspect(|kernel| self.listings.take_back_where(&***kernel, is_beneath));
    }

    /// Must follow each change to a directory's attributes. `file` is that directory.
    pub fn note_new_permissions(&self, directory: &Node, file: &OwnedFd) {
        if rustix::fs::accessat(file, ".", Access::EXEC_OK, AtFlags::EACCESS).is_ok() {
            self.take_back_listing(directory);
        } else {
            self.take_back_listings_beneath(directory.id);
        }
    }

    // The guard's own changes

    /// Must be held while the guard changes what `name` stands for. inotify reports that like any other change,
    /// so the events up to the end of the operation count as the guard's own, and are not repeated inside.
    pub fn own_change(&self, name: impl FnOnce() -> Option<Name>) -> OwnChange<'_> {
        let name = if self.watcher.uses_inotify() { name() } else { None };
        let Some(name) = name.filter(|name| name.parent.directory().watch == Watch::Inotify) else {
            return OwnChange(None);
        };
        self.apply_events();
        self.own_changes.lock().push(name.clone());
        OwnChange(Some((self, name)))
    }

    pub fn drop_attributes(&self, node: &Node) {
        self.kernel.get().inspect(|kernel| kernel.drop_attributes(node.id));
    }

    /// Must come before the reply to a write that has bypassed the cache, if the file is also open through it.
    /// Before Linux 6.6 the kernel would keep the old pages, and later ones raise the size under a reader.
    /// This waits.
    pub fn finish_direct_write(&self, node: &Arc<Node>, offset: u64, end: u64) {
        let _refresh = Refresh::begin(node);
        // Each read then begins with a request, which tells who is reading.
        node.cache().make_volatile(self.now());
        self.kernel.get().inspect(|kernel| kernel.drop_pages(node.id, offset));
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
        node.has_handle(|handle| handle.reader.has_thread_besides(tid))
    }

    /// Must come before the reply to an append that [`Self::may_overtake_reader`]. The kernel drops a file's pages
    /// whenever it hears of a new timestamp, also the page that the append has just been copied into. A reader
    /// may then hold that page as it was before the append. This waits.
    pub fn finish_cached_append(&self, node: &Node, offset: u64) {
        if let Some(kernel) = self.kernel.get() {
            refresh::clear_way_for_append(kernel, node, offset);
        }
    }

    /// Has the kernel look a name up again, once the request at hand has let go of its directory.
    pub fn expire_name(&self, name: &Name) {
        self.notifier.add(name.parent.id, Notice::Expire(name.name.clone()), true);
        self.bell.ring();
    }

    /// Notes that a request which keeps a directory locked starts or stops waiting for an answer.
    pub fn note_parked(&self, directory: NodeId, is_parked: bool) {
        self.notifier.note_parked(directory, is_parked);
    }

    // Directories that the host has moved

    /// Has the kernel follow directories whose nodes have just got their new names.
    pub fn note_moves(&self, moves: impl IntoIterator<Item = Move>) {
        for Move { node, from, to } in moves {
            self.take_back_listings_beneath(node.id);
            if !self.replayer.holds_mount(&self.nodes.path(&from)) {
                self.expire_name(&from);
            }
            let mut recent = self.moves.lock();
            recent.push((node.id, from.parent.id, Instant::now()));
            self.has_moves.store(true, SeqCst);
            drop(recent);
            let action = Action::Rename { to, replaced: None };
            self.replayer.add(Change { node: Some(node), ..Change::new(&from, true, action) });
        }
    }

    pub fn has_recent_moves(&self) -> bool {
        self.has_moves.load(SeqCst)
    }

    pub fn has_just_moved(&self, directory: NodeId) -> bool {
        self.has_recent_moves() && self.moves.lock().iter().any(|(moved, ..)| *moved == directory)
    }

    /// Whether a call may have reached this node through the name that a directory had before the host moved it.
    pub fn is_beneath_recent_move(&self, node: &Node) -> bool {
        let mut moves = self.moves.lock();
        moves.retain(|(_, parent, since)| since.elapsed() < MOVE_LASTS || self.notifier.has_notices_for(*parent));
        self.has_moves.store(!moves.is_empty(), SeqCst);
        let has_moved = |id: NodeId| moves.iter().any(|(moved, ..)| *moved == id);
        has_moved(node.id) || node.ancestors().any(|above| has_moved(above.id))
    }

    // Following the host

    /// Has the kernel drop all that it has cached about names and attributes.
    pub fn sweep(&self) {
        self.is_sweep_wanted.store(true, SeqCst);
        self.bell.ring();
    }

    fn in_round(&self, work: impl FnOnce(&mut Invalidation, &mut Vec<Repeat>)) {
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
            altered: Vec::new(),
        };
        work(&mut round, &mut repeats);
        for directory in round.altered {
            match self.nodes.reach(&self.nodes.target(directory.clone()), OFlags::PATH) {
                Ok((file, _)) => self.note_new_permissions(&directory, &file),
                Err(_) => self.take_back_listings_beneath(directory.id),
            }
        }
        self.note_moves(round.moves);
        if !round.repeats.is_empty() {
            repeats.append(&mut round.repeats);
            self.bell.ring();
        }
        self.is_in_round.store(false, SeqCst);
        drop(repeats);
        if self.notifier.may_owe() {
            self.notifier.pump(kernel);
        }
    }

    fn apply_events(&self) {
        self.in_round(|round, _| {
            let events = self.watcher.read(false);
            let is_own = |name: &Name| self.own_changes.lock().iter().any(|own| own.is(&name.parent, &name.name));
            round.apply(events, is_own);
        });
    }

    fn follow_host(&self) {
        std::thread::sleep(WARM_UP.saturating_sub(self.started.elapsed()));
        self.end_warm_up();
        let (mounts, bell) = (File::open("/proc/self/mountinfo").ok(), self.bell.as_fd());
        let (mut is_busy, mut trimmed) = (false, Instant::now());
        let (mut due, mut collected) = (Vec::new(), Instant::now());
        let mut in_a_row = 0u32;
        loop {
            let mut sources = [
                PollFd::from_borrowed_fd(mounts.as_ref().map_or(bell, File::as_fd), PollFlags::PRI),
                PollFd::new(&self.watcher, PollFlags::IN),
                PollFd::from_borrowed_fd(bell, PollFlags::IN),
            ];
            let since = Instant::now();
            wait(&mut sources, is_busy.then_some(BATCH));
            in_a_row = if since.elapsed() < BATCH { in_a_row.saturating_add(1) } else { 0 };
            self.bell.silence();
            self.apply_events();
            if sources[0].revents().contains(PollFlags::PRI) {
                self.nodes.host.forget_filesystems();
                self.is_sweep_wanted.store(true, SeqCst);
            }
            if self.is_sweep_wanted.swap(false, SeqCst) {
                self.in_round(|round, _| round.sweep(true, false));
            } else if trimmed.elapsed() > TRIM_PAUSE && self.nodes.table.len() > MOST_NODES {
                self.in_round(|round, _| round.sweep(false, false));
                trimmed = Instant::now();
            }
            if !due.is_empty() && collected.elapsed() >= REPEAT_AFTER {
                self.in_round(|round, _| round.repeat(std::mem::take(&mut due)));
            }
            if due.is_empty() {
                (due, collected) = (std::mem::take(&mut *self.round.lock()), Instant::now());
            }
            is_busy = self.kernel.get().is_some_and(|kernel| self.notifier.pump(kernel)) || !due.is_empty();
            std::thread::sleep(if in_a_row < FLOOD { BATCH } else { BATCH_IN_FLOOD });
        }
    }
}
