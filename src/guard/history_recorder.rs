//! Tells the history of each change that is about to be made, if the history covers it.
//!
//! Each `record_` method is given the change as a closure. It makes the change whether or not the history covers it,
//! unless it stops the attempt beforehand.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{self, AtFlags, FileType, OFlags, RenameFlags};
use rustix::io::Errno;

use super::effects::Rename;
use super::stop::Stop;
use crate::access::{Kind, Problem, RealPath};
use crate::backing::ops::removal::Unlinking;
use crate::backing::{Backing, Child, Handle, Node, RequestContext, Stat, Target, sqlite_database_of};
use crate::history::keeping::{ATTRIBUTES_ONLY, ChangeContext, History, KeepMethod, NotRecorded, PendingChange};
use crate::history::{FileWithStat, Sensitivity};
use crate::host::OnDisk;
use crate::session::Judge;
use crate::sys::thread::as_root;

/// Records the changes of one attempt in the history.
#[derive(Clone, Copy)]
pub struct HistoryRecorder<'a> {
    pub history: Option<&'a History>,
    pub judge: &'a Judge<'a>,
    pub backing: &'a Backing,
    pub context: RequestContext,
    /// The history's count of renamed directories, read before this attempt has worked out any path. If the count has
    /// changed since, the history works its paths out again.
    pub directory_moves: u64,
    /// The guard acts with the caller's ids, with which the store is out of reach.
    pub impersonates: bool,
    /// There is a caller who can be held up by a question.
    pub may_ask: bool,
}

fn with_stat<'a>(file: &'a OwnedFd, stat: &'a Stat) -> FileWithStat<'a> {
    FileWithStat { file: file.as_fd(), stat: &stat.raw }
}

/// Tells the history the state in which a change has left `file`, and whether the change has succeeded.
fn note_outcome<T, E>(pending: PendingChange, file: &OwnedFd, result: &Result<T, E>) {
    if let Ok(stat) = Stat::cached_of(file) {
        pending.note_left(&stat.raw);
    }
    if result.is_ok() {
        pending.note_succeeded();
    }
}

/// Gives a descriptor of its own for `file`, and the file's attributes.
fn duplicate(file: &OwnedFd) -> Result<(OwnedFd, Stat), Errno> {
    Ok((rustix::io::fcntl_dupfd_cloexec(file, 0)?, Stat::of(file)?))
}

impl<'a> HistoryRecorder<'a> {
    /// Gives a recorder that waits on this thread and never asks, for a change that cannot be tried again.
    pub fn without_stopping(self) -> Self {
        Self { context: RequestContext { may_wait: true, ..self.context }, may_ask: false, ..self }
    }

    /// The history, if it covers `path`. SQLite's index is never covered: it is made past the guard, and holds nothing
    /// of its own.
    fn history_covering(&self, path: &RealPath) -> Option<&'a History> {
        let is_index = || sqlite_database_of(path).is_some_and(|database| database.lstat().is_ok());
        self.history.filter(|history| {
            (self.judge.session_policy().keeps_history_of(path) || history.follows(path)) && !is_index()
        })
    }

    pub fn covers(&self, path: &RealPath) -> bool {
        self.history_covering(path).is_some()
    }

    /// The step in which the caller's change falls. The call may begin a new step.
    fn current_step(&self, history: &History) -> u32 {
        self.as_store_owner(|| history.step_for(self.context.tid, || self.judge.top_command()))
    }

    /// Runs `work` with ids that can reach the store.
    fn as_store_owner<T>(&self, work: impl FnOnce() -> T) -> T {
        if self.impersonates { as_root(work) } else { work() }
    }

    /// Describes a change at `path` for the history. `find` works the path out again, should a directory be renamed.
    fn describe<'p>(
        &self,
        history: &History,
        path: &'p RealPath,
        is_dir: bool,
        find: &'p dyn Fn() -> RealPath,
    ) -> ChangeContext<'p> {
        let policy = self.judge.session_policy();
        let allowed = self.judge.allowed_to_all(path, is_dir);
        let sensitivity = match (allowed.contains(Kind::Read), allowed.contains(Kind::Write)) {
            (false, _) => Sensitivity::Secret,
            (true, false) => Sensitivity::Guarded,
            (true, true) => Sensitivity::Plain,
        };
        let bulk_depth = history.bulk_depth(path, is_dir, policy.workspace());
        let asks_before_loss = self.may_ask && policy.settings.history.asks_if_unsaved;
        let may_lose_content = !asks_before_loss || bulk_depth > 0;
        ChangeContext {
            path,
            relocation: Some((self.directory_moves, find)),
            step: self.current_step(history),
            sensitivity,
            bulk_depth,
            may_wait: self.context.may_wait,
            may_lose_content,
        }
    }

    fn current_path(&self, node: &Arc<Node>) -> RealPath {
        self.backing.nodes.target(node.clone()).path
    }

    fn current_path_of_child(&self, child: &Child) -> RealPath {
        self.current_path(&child.parent.node).child(child.name)
    }

    /// Records a change by calling `before`. If what the change destroys cannot be kept, that may take a question
    /// first.
    fn record(
        &self,
        described: &ChangeContext,
        kind: Kind,
        before: impl Fn(&ChangeContext) -> Result<PendingChange<'a>, NotRecorded>,
    ) -> Result<PendingChange<'a>, Stop> {
        match self.as_store_owner(|| before(described)) {
            Ok(pending) => Ok(pending),
            Err(NotRecorded::MustWait) => Err(Stop::MustWait),
            Err(NotRecorded::CannotKeep(cause)) if !described.may_lose_content => {
                let reason = Problem::plain("This cannot be undone").because(cause);
                let need = self.judge.need_of_loss(kind, described.path, format!("{}.", reason.fact()));
                let _pass = self.judge.decide(vec![need], &[])?;
                self.record(&ChangeContext { may_lose_content: true, ..*described }, kind, before)
            }
            Err(NotRecorded::CannotKeep(_)) => Err(Errno::IO.into()),
        }
    }

    /// Notes the time of a directory of the workspace before its entries change.
    fn note_directory_time(&self, history: &History, directory: &Target) {
        if !history.recorder.has_touched(directory.node.device_and_inode())
            && directory.path.starts_with(self.judge.session_policy().workspace())
            && let Ok((_, stat)) = self.backing.nodes.open_verified(directory, OFlags::PATH)
        {
            let find = || self.current_path(&directory.node);
            let described = ChangeContext {
                sensitivity: Sensitivity::Plain,
                ..self.describe(history, &directory.path, true, &find)
            };
            self.as_store_owner(|| history.recorder.before_changing_entries(&described, &stat.raw));
        }
    }

    /// Passes `result` on, unless the disk was full and the history can give space back. The operation then gets
    /// another attempt.
    pub fn retry_if_space_freed<T>(&self, result: Result<T, Stop>) -> Result<T, Stop> {
        match (&result, self.history) {
            (Err(Stop::Fail(Errno::NOSPC | Errno::DQUOT)), Some(history)) => {
                let has_freed = self.as_store_owner(|| history.recorder.writer.make_room(self.context.may_wait));
                match has_freed {
                    Ok(false) => result,
                    Ok(true) | Err(_) => Err(Stop::MustWait),
                }
            }
            _ => result,
        }
    }

    /// Records a new name. `make` gives the new file's attributes along with its result.
    pub fn record_creation<T>(
        &self,
        child: &Child,
        is_dir: bool,
        make: impl FnOnce() -> Result<(T, Stat), Errno>,
    ) -> Result<T, Stop> {
        let Some(history) = self.history_covering(&child.path) else {
            return self.retry_if_space_freed(make().map(|(made, _)| made).map_err(Stop::Fail));
        };
        let find = || self.current_path_of_child(child);
        let described = ChangeContext { may_lose_content: true, ..self.describe(history, &child.path, is_dir, &find) };
        self.note_directory_time(history, &child.parent);
        let pending =
            self.record(&described, Kind::Write, |described| history.recorder.before_making(described, is_dir))?;
        match make() {
            Ok((made, stat)) => {
                pending.note_made(&stat.raw);
                Ok(made)
            }
            Err(errno) => {
                // The record is withdrawn before room is made.
                drop(pending);
                self.retry_if_space_freed(Err(errno.into()))
            }
        }
    }

    /// Records an open that was to create a file, and finds that the host has just made it. Such an open changes the
    /// file only if it truncates.
    pub fn record_open_of_existing<T>(
        &self,
        child: &Child,
        flags: OFlags,
        open: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<T, Stop> {
        let Some(history) = self.history_covering(&child.path) else { return Ok(open()?) };
        if !flags.contains(OFlags::TRUNC) {
            return Ok(open()?);
        }
        let Ok(file) = self.backing.nodes.host.open(&child.path, OFlags::PATH) else { return Ok(open()?) };
        let stat = Stat::of(&file)?;
        let find = || self.current_path_of_child(child);
        let described = self.describe(history, &child.path, false, &find);
        let pending = self.record(&described, Kind::Write, |described| {
            history.recorder.before_altering(described, with_stat(&file, &stat), 0, true)
        })?;
        let opened = open();
        note_outcome(pending, &file, &opened);
        Ok(opened?)
    }

    /// Records a hard link, if the history covers either name. For a file that had no name, that is a creation.
    pub fn record_link<T>(
        &self,
        source: &Target,
        child: &Child,
        link: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<T, Stop> {
        let Some(history) = self.history_covering(&child.path).or_else(|| self.history_covering(&source.path)) else {
            return Ok(link()?);
        };
        let (file, stat) = self.backing.nodes.open_verified(source, OFlags::PATH)?;
        if source.node.is_unnamed() {
            return self.record_creation(child, false, || Ok((link()?, Stat::of(&file)?)));
        }
        let find = || self.current_path_of_child(child);
        let described = self.describe(history, &child.path, false, &find);
        let find_source = || self.current_path(&source.node);
        let from = self.describe(history, &source.path, false, &find_source);
        let described = ChangeContext {
            may_lose_content: true,
            sensitivity: described.sensitivity.max(from.sensitivity),
            ..described
        };
        let has_covered_name = self.covers(&source.path) && !source.node.is_removed();
        let from = has_covered_name.then_some(&from);
        self.note_directory_time(history, &child.parent);
        let pending = self
            .record(&described, Kind::Write, |described| history.recorder.before_linking(described, from, &stat.raw))?;
        let linked = link();
        note_outcome(pending, &file, &linked);
        Ok(linked?)
    }

    /// Lets the history see, at an open for writing, whether someone else has changed the file since this step last
    /// did.
    pub fn check_for_outside_change(&self, handle: &Handle) {
        if let Some(history) = self.history
            && let Ok(stat) = handle.file().and_then(Stat::cached_of)
        {
            history.recorder.note_opened(&stat.raw);
        }
    }

    /// Records a change that may reach a node's content from `offset` on. Gives `None` if the history does not cover
    /// the file. `open` is called only if the history has to look at the file.
    fn before_altering(
        &self,
        node: &Arc<Node>,
        offset: u64,
        open: &mut dyn FnMut() -> Result<(OwnedFd, Stat), Errno>,
    ) -> Result<Option<PendingChange<'a>>, Stop> {
        let Some(history) = self.history else { return Ok(None) };
        if node.is_unnamed() {
            return Ok(None);
        }
        let is_known = history.recorder.has_touched(node.device_and_inode());
        if is_known {
            // Most writes repeat a change of this step, and then need no path, no descriptor and no new record.
            // The step comes first, since a new one would know nothing of the file.
            self.current_step(history);
            if let Some(pending) = history.recorder.before_altering_again(node.device_and_inode(), offset) {
                return Ok(Some(pending));
            }
        }
        let path = self.current_path(node);
        if !is_known && !self.covers(&path) {
            return Ok(None);
        }
        let (file, stat) = open()?;
        if stat.raw.stx_nlink == 0 {
            return Ok(None);
        }
        let find = || self.current_path(node);
        let described = self.describe(history, &path, node.is_dir(), &find);
        self.record(&described, Kind::Write, |described| {
            history.recorder.before_altering(described, with_stat(&file, &stat), offset, !node.is_removed())
        })
        .map(Some)
    }

    /// Records a change through a handle, which may reach the content from `offset` on.
    pub fn record_write<T>(
        &self,
        handle: &Handle,
        offset: u64,
        write: impl FnOnce() -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        if self.history.is_none() {
            return write();
        }
        let file = handle.file()?;
        let node = self.backing.nodes.get(handle.node)?;
        let pending = self.before_altering(&node, offset, &mut || duplicate(file))?;
        let written = write();
        if let Some(pending) = pending {
            note_outcome(pending, file, &written);
        }
        written
    }

    /// Records a change by path, which may reach the content from `offset` on. Along with its result, `change` gives
    /// the file's new attributes if it has them.
    pub fn record_alteration<T>(
        &self,
        target: &Target,
        offset: u64,
        change: impl FnOnce() -> Result<(T, Option<Stat>), Stop>,
    ) -> Result<T, Stop> {
        let nodes = &self.backing.nodes;
        let reaches_content = offset != ATTRIBUTES_ONLY;
        let mut open = || {
            if reaches_content && let Ok(readable) = nodes.open_verified(target, OFlags::RDONLY | OFlags::NONBLOCK) {
                return Ok(readable);
            }
            nodes.with_file(target, duplicate)
        };
        if let Some(history) = self.history
            && reaches_content
            && history.recorder.has_touched(target.node.device_and_inode())
            && let Ok((_file, stat)) = open()
        {
            history.recorder.note_opened(&stat.raw);
        }
        let pending = match self.before_altering(&target.node, offset, &mut open) {
            // The host has replaced the file, and the change itself knows what to do about that.
            Err(Stop::Fail(Errno::STALE)) => None,
            other => other?,
        };
        let changed = change();
        if let Some(pending) = pending {
            let reported = changed.as_ref().ok().and_then(|(_, stat)| *stat);
            if let Some(stat) = reported.or_else(|| nodes.with_file(target, |file| Stat::of(file)).ok()) {
                pending.note_left(&stat.raw);
            }
        }
        changed.map(|(result, _)| result)
    }

    /// How a file that loses its name can be taken into the store. That is `best`, unless something stands against it.
    fn way_to_keep(&self, stat: &Stat, child: &Child, best: KeepMethod) -> KeepMethod {
        let has_writer =
            || self.backing.nodes.table.nodes_of_file(stat).any(|node| node.has_handle(|handle| handle.writable));
        if child.parent.node.is_remote || has_writer() {
            KeepMethod::Copy
        } else if best == KeepMethod::Move && self.impersonates {
            KeepMethod::Link
        } else {
            best
        }
    }

    /// Removes a name, and records that. Gives true if the file has gone to the store, and so still has a name.
    pub fn record_removal(
        &self,
        child: &Child,
        Unlinking { directory, file, stat }: Unlinking,
        is_dir: bool,
    ) -> Result<bool, Stop> {
        let unlink = || fs::unlinkat(directory, child.name, if is_dir { AtFlags::REMOVEDIR } else { AtFlags::empty() });
        // A removal of the wrong type is going to fail, and a socket is of no use once its server has gone.
        let is_worth_keeping = stat.is_dir() == is_dir && stat.kind() != FileType::Socket;
        let history = if is_worth_keeping { self.history_covering(&child.path) } else { None };
        let find = || self.current_path_of_child(child);
        let mut way =
            if history.is_some() { self.way_to_keep(stat, child, KeepMethod::Move) } else { KeepMethod::Copy };
        // If the file cannot be moved to the store, a second round copies it.
        loop {
            let mut pending = None;
            if let Some(history) = history
                && let Some(file) = file.as_ref()
            {
                let described = self.describe(history, &child.path, is_dir, &find);
                self.note_directory_time(history, &child.parent);
                let before =
                    |described: &ChangeContext| history.recorder.before_removing(described, with_stat(file, stat), way);
                pending = Some(self.record(&described, Kind::Delete, before)?);
            }
            // A network filesystem would keep an open file under a made-up name.
            if child.parent.node.is_remote {
                *file = None;
            }
            let Some(pending) = pending else {
                unlink()?;
                return Ok(false);
            };
            let destination = pending.destination();
            let moves_to_store = destination.is_some();
            let removed = match destination {
                Some((store, name)) => fs::renameat(directory, child.name, store, name),
                None => unlink(),
            };
            let file = file.as_ref().map(AsFd::as_fd);
            match removed {
                Ok(()) => return Ok(pending.note_unlinked(&stat.raw, file)),
                // These errors are about the store, and not about the file.
                Err(Errno::XDEV | Errno::NOSPC | Errno::DQUOT | Errno::NOKEY | Errno::NOENT) if moves_to_store => {
                    way = KeepMethod::Copy;
                }
                Err(errno) => {
                    self.as_store_owner(|| pending.note_failed(file));
                    return Err(errno.into());
                }
            }
        }
    }

    /// Records a rename. `rename` is told whether the file that it displaces has gone to the store.
    pub fn record_rename(&self, judged: &Rename, rename: impl FnOnce(bool) -> Result<(), Errno>) -> Result<(), Stop> {
        let Rename { from, to, flags, .. } = judged;
        self.follow_holders(from, to);
        let history_of_from = self.history_covering(&from.path);
        let history_of_to = self.history_covering(&to.path);
        let Some(history) = history_of_from.or(history_of_to) else { return Ok(rename(false)?) };

        let at_destination = self.open_path(to);
        let (file, stat) = self.open_path(from).ok_or(Errno::STALE)?;
        // In these two cases the host moves nothing.
        if let Some((_, other)) = &at_destination
            && (other.is_same_file(&stat) || flags.contains(RenameFlags::NOREPLACE))
        {
            return Ok(rename(false)?);
        }
        let is_exchange = flags.contains(RenameFlags::EXCHANGE);
        let exchanged = if is_exchange { at_destination.as_ref() } else { None };
        let displaced = if is_exchange { None } else { at_destination.as_ref() };

        let find_from = || self.current_path_of_child(from);
        let find_to = || self.current_path_of_child(to);
        let described_from = self.describe(history, &from.path, stat.is_dir(), &find_from);
        let described_to = self.describe(history, &to.path, stat.is_dir(), &find_to);
        self.note_directory_time(history, &from.parent);
        self.note_directory_time(history, &to.parent);
        let mut removal = None;
        if let Some((file, stat)) = displaced {
            let way = self.way_to_keep(stat, to, KeepMethod::Link);
            let before =
                |described: &ChangeContext| history.recorder.before_removing(described, with_stat(file, stat), way);
            removal = Some(self.record(&described_to, Kind::Delete, before)?);
        }
        let renaming =
            self.record(&ChangeContext { may_lose_content: true, ..described_from }, Kind::Write, |described| {
                let other = exchanged.map(|(file, stat)| with_stat(file, stat));
                history.recorder.before_renaming(
                    [described, &described_to],
                    with_stat(&file, &stat),
                    other,
                    from.parent.node.is_remote,
                )
            })?;

        let renamed = rename(removal.as_ref().is_some_and(PendingChange::keeps_file_itself));

        self.as_store_owner(|| {
            if let Some((file, _)) = exchanged
                && let Ok(stat) = Stat::cached_of(file)
            {
                renaming.note_left(&stat.raw);
            }
            note_outcome(renaming, &file, &renamed);
            if let Some(removal) = removal
                && let Some((file, stat)) = displaced
            {
                if renamed.is_ok() {
                    removal.note_unlinked(&stat.raw, Some(file.as_fd()));
                } else {
                    removal.note_failed(Some(file.as_fd()));
                }
            }
        });
        renamed?;

        // The history follows a file that has been moved out of its reach.
        if history_of_to.is_none() {
            history.follow(&to.path);
        }
        if is_exchange && history_of_from.is_none() {
            history.follow(&from.path);
        }
        if history.follows(&from.path) || history.follows_beneath(&from.path) {
            history.follow(&to.path);
        }
        Ok(())
    }

    /// Has the history follow either end of a rename that holds something which it follows. What was once moved out of
    /// the history's reach goes along with its directory.
    fn follow_holders(&self, from: &Child, to: &Child) {
        let Some(history) = self.history else { return };
        for child in [from, to] {
            if history.follows_beneath(&child.path) && !self.covers(&child.path) {
                history.follow(&child.path);
            }
        }
    }

    /// Gives an `O_PATH` descriptor and the attributes of what a name stands for, if it can be opened.
    fn open_path(&self, child: &Child) -> Option<(OwnedFd, Stat)> {
        let file = self.backing.nodes.host.open(&child.path, OFlags::PATH).ok()?;
        let stat = Stat::cached_of(&file).ok()?;
        Some((file, stat))
    }
}
