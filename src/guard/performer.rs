//! Carries out authorized effects, and keeps track of which files are the session's own.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustix::fs::{FileType, OFlags, RenameFlags};
use rustix::io::Errno;

use super::draft::{Draft, DraftStart};
use super::effects::{
    CheckAccess, Create, HardLink, Make, OpenNode, Remove, Rename, Renaming, Reveal, Save, SetAttributes, SetXattr,
};
use super::history_recorder::HistoryRecorder;
use super::inspection_locks::InspectionLocks;
use super::plan::Authorized;
use super::stop::Stop;
use crate::access::{Kind, RealPath};
use crate::backing::ops::entries::{self, NewEntry};
use crate::backing::ops::entry::Entry;
use crate::backing::ops::files::{self, Opened};
use crate::backing::ops::{attributes, io, removal};
use crate::backing::{Backing, DRAFT, Handle, RequestContext, Stat};
use crate::history::keeping::ATTRIBUTES_ONLY;
use crate::host::OnDisk;
use crate::inspect;
use crate::session::{Judge, Lease, OwnFile, OwnFiles};
use crate::sys::fd_path;

type Result<T> = std::result::Result<T, Stop>;

/// What the guard keeps for as long as a file is open.
struct HandleState {
    /// The leases keep the `once` answers alive that have let the open through.
    _leases: Vec<Lease>,
    own: Option<Arc<OwnFile>>,
}

fn own_file_of(handle: &Handle) -> Option<&OwnFile> {
    handle.attachment.get()?.downcast_ref::<HandleState>()?.own.as_deref()
}

/// Whether the guard has to see each write through a handle, to inspect it, to keep what it overwrites, or to tell it
/// from the host's.
pub fn must_see_writes(handle: &Handle) -> bool {
    own_file_of(handle).is_some() || Draft::of(handle).is_some() || handle.is_recorded.load(Ordering::Relaxed)
}

/// Changes a file through a handle, which was authorized when it was opened. The file stays the session's own if it is.
pub fn change_through_handle<T>(handle: &Handle, change: impl FnOnce() -> T) -> T {
    match (own_file_of(handle), handle.file()) {
        (Some(own), Ok(file)) => own.change(|| std::fs::metadata(fd_path(file)), change),
        _ => change(),
    }
}

fn with_stat(entry: Entry) -> (Entry, Stat) {
    let stat = entry.stat;
    (entry, stat)
}

/// Carries out effects. The methods for that take each effect as [`Authorized`], so none can be done unjudged.
pub struct Performer<'a> {
    pub judge: &'a Judge<'a>,
    pub own_files: &'a OwnFiles,
    pub backing: &'a Backing,
    pub context: RequestContext,
    pub inspection_locks: &'a InspectionLocks,
    pub history_recorder: HistoryRecorder<'a>,
}

impl Performer<'_> {
    /// Gives the test of whether no rule restricts a file. Names of one file share a node only where that holds, so
    /// that an open, which carries no name, is judged alike whichever of them was used.
    pub fn is_free_file(&self) -> impl Fn(&RealPath) -> bool {
        |path| self.judge.is_free(path, false)
    }

    /// Changes the file at `path`, which stays the session's own if it is.
    fn change_at<T>(&self, path: &RealPath, change: impl FnOnce() -> T) -> T {
        match self.own_files.get(path) {
            Some(own) => own.change(|| path.lstat(), change),
            None => change(),
        }
    }

    /// Has a new handle keep its leases and, if it can write, its hold on an own file.
    fn attach(&self, opened: &Opened, path: &RealPath, leases: Vec<Lease>) {
        let own = if opened.handle.writable { self.own_files.get(path) } else { None };
        if own.is_some() || !leases.is_empty() {
            opened.handle.attachment.get_or_init(|| Box::new(HandleState { _leases: leases, own }));
        }
    }

    pub fn open(&self, open: Authorized<OpenNode>) -> Result<Opened> {
        let (OpenNode { target, flags }, pass) = open.into_parts();
        let flags = if pass.draft_for.is_some() { flags | DRAFT } else { flags - DRAFT };
        let open = || files::open(self.backing, self.context, &target, flags, &self.is_free_file());
        let opened = if flags.contains(OFlags::TRUNC | DRAFT) {
            // Only the draft is truncated, so the history has nothing to keep yet.
            self.change_at(&target.path, open)?
        } else if flags.contains(OFlags::TRUNC) {
            self.history_recorder.record_alteration(&target, 0, || {
                let opened = self.change_at(&target.path, open)?;
                let stat = opened.handle.file().and_then(Stat::of).ok();
                Ok((opened, stat))
            })?
        } else {
            let opened = open()?;
            if opened.handle.writable {
                self.history_recorder.check_for_outside_change(&opened.handle);
            }
            opened
        };
        self.attach(&opened, &target.path, pass.leases);
        if let Some(opener) = pass.draft_for {
            let start = if flags.contains(OFlags::TRUNC) { DraftStart::Truncated } else { DraftStart::Existing };
            Draft::begin(&opened.handle, *opener, start);
        }
        Ok(opened)
    }

    /// Opens a directory for one listing. The handle holds on to no `once` answer, since nobody will report its close.
    pub fn open_to_list(&self, open: Authorized<OpenNode>) -> Result<Opened> {
        let (OpenNode { target, .. }, _pass) = open.into_parts();
        Ok(files::open_to_list(self.backing, self.context.tid, &target)?)
    }

    pub fn save(&self, handle: &Handle, save: Authorized<Save>) -> Result<()> {
        let (save, _pass) = save.into_parts();
        self.replace_content(handle, &save)
    }

    /// Saves what a draft holds, if anything, before its handle begins to write the host's file directly.
    pub fn save_before_direct_writes(&self, handle: &Handle, save: Authorized<Option<Save>>) -> Result<()> {
        let (save, _pass) = save.into_parts();
        match save {
            Some(save) => self.replace_content(handle, &save),
            None => Ok(()),
        }
    }

    fn replace_content(&self, handle: &Handle, Save { bytes, path }: &Save) -> Result<()> {
        // Content that the file has already passes whatever else the rules ask, so it must leave no trace.
        if Draft::saved_content(handle).as_ref() != Some(bytes) {
            let replace = || Ok(change_through_handle(handle, || io::replace_content(self.backing, handle, bytes))?);
            self.history_recorder.without_stopping().record_write(handle, 0, replace)?;
            self.judge.inspector().note_change(self.judge.session_policy(), path);
        }
        Ok(())
    }

    /// Must follow each operation that has given a file the name `path`, with the inspection lock still held.
    /// If files have come to be inspected by that, the handles that are open for writing on them get drafts.
    fn after_naming(&self, path: &RealPath, is_inspected: bool) {
        let inspected_tree = if path.file_name().is_some_and(inspect::is_git_dir_marker) {
            // The name may have turned its parent into a git directory.
            path.with_ancestors().nth(1)
        } else if is_inspected {
            Some(path.clone())
        } else {
            None
        };
        let Some(top) = inspected_tree else { return };
        self.judge.inspector().note_change(self.judge.session_policy(), path);
        self.inspection_locks.advance_generation();
        let writers: Vec<_> = self.backing.handles.all().filter(|handle| handle.writable).collect();
        for handle in writers {
            let file = self.backing.target(handle.node);
            if file.is_ok_and(|file| file.path.starts_with(&top) && self.judge.inspects(&file.path, false)) {
                Draft::begin_after_open(&handle);
            }
        }
    }

    /// Must come before `path` loses its file, so that an inspected file can be put back with no question.
    fn before_removal(&self, path: &RealPath, is_dir: bool) {
        let has_inspecting_rule = || {
            self.judge
                .session_policy()
                .judge(Kind::Write, path, is_dir)
                .asking
                .iter()
                .any(|rule| rule.inspection.is_some())
        };
        if (!self.judge.is_free(path, is_dir) && has_inspecting_rule()) || self.judge.inspects(path, is_dir) {
            self.judge.inspector().note_removal(self.judge.session_policy(), path, is_dir);
        }
    }

    pub fn create(&self, create: Authorized<Create>) -> Result<(Entry, Opened)> {
        let (Create { child, flags, mode, umask }, pass) = create.into_parts();
        let is_exclusive = flags.contains(OFlags::EXCL);
        let flags = if pass.draft_for.is_some() { flags | DRAFT } else { flags - DRAFT };
        let must_be_new = is_exclusive || pass.only_if_new || pass.draft_for.is_some();
        let create =
            |must_be_new| files::create(self.backing, &child, flags, must_be_new, (mode, umask), &self.is_free_file());
        let is_covered = self.history_recorder.covers(&child.path);
        let made = self.history_recorder.record_creation(&child, false, || {
            // The history must not take a file that the host has just made for a new one.
            let (entry, opened) = create(must_be_new || is_covered)?;
            let stat = entry.stat;
            Ok(((entry, opened), stat))
        });
        let (entry, opened) = match made {
            // The host was quicker, and its file is opened.
            Err(Stop::Fail(Errno::EXIST)) if !must_be_new => {
                self.history_recorder.record_open_of_existing(&child, flags, || create(false))?
            }
            // The kernel's second attempt opens that file, which is judged anew.
            Err(Stop::Fail(Errno::EXIST)) if !is_exclusive => return Err(Errno::STALE.into()),
            created => created?,
        };
        opened.handle.is_recorded.store(is_covered, Ordering::Relaxed);
        if opened.is_new {
            self.judge.claim(child.path.clone(), false);
        }
        self.attach(&opened, &child.path, pass.leases);
        if let Some(opener) = pass.draft_for
            && opened.handle.writable
        {
            Draft::begin(&opened.handle, *opener, DraftStart::Created);
        }
        self.after_naming(&child.path, false);
        Ok((entry, opened))
    }

    pub fn create_unnamed(&self, create: Authorized<Create>) -> Result<(Entry, Opened)> {
        let (Create { child, flags, mode, umask }, _pass) = create.into_parts();
        let (entry, opened) = files::create_unnamed(self.backing, &child, flags, (mode, umask))?;
        opened.handle.is_recorded.store(self.history_recorder.covers(&child.path), Ordering::Relaxed);
        Ok((entry, opened))
    }

    pub fn make(&self, make: Authorized<Make>) -> Result<Entry> {
        let (Make { child, what }, pass) = make.into_parts();
        let make = || entries::make(self.backing, &child, what, &self.is_free_file());
        let entry = match what {
            // A socket is of no use once its server has gone, so the history leaves it out.
            NewEntry::Special { mode, .. } if FileType::from_raw_mode(mode) == FileType::Socket => make()?,
            _ => self
                .history_recorder
                .record_creation(&child, matches!(what, NewEntry::Directory { .. }), || make().map(with_stat))?,
        };
        self.after_naming(&child.path, matches!(what, NewEntry::Symlink(_)) && pass.is_inspected);
        self.judge.claim(child.path, matches!(what, NewEntry::Directory { .. }));
        Ok(entry)
    }

    pub fn remove(&self, remove: Authorized<Remove>) -> Result<()> {
        let (Remove { child, removal, is_dir }, _pass) = remove.into_parts();
        self.before_removal(&child.path, is_dir);
        removal.perform(|unlinking| self.history_recorder.record_removal(child, unlinking, is_dir))?;
        if !self.judge.is_free(&child.path, is_dir) {
            self.own_files.follow_rename(&child.path, None);
        }
        Ok(())
    }

    pub fn set_attributes(&self, set: Authorized<SetAttributes>) -> Result<Entry> {
        let (SetAttributes { target, handle, changes }, _pass) = set.into_parts();
        let set = || attributes::set(self.backing, self.context.tid, &target, handle.as_deref(), changes);
        self.history_recorder.record_alteration(&target, changes.size.unwrap_or(ATTRIBUTES_ONLY), || {
            let (entry, stat) = with_stat(self.change_at(&target.path, set)?);
            Ok((entry, Some(stat)))
        })
    }

    pub fn set_xattr(&self, set: Authorized<SetXattr>) -> Result<()> {
        let (SetXattr { target, name, value }, _pass) = set.into_parts();
        let write = || attributes::write_xattr(self.backing, &target, name, value);
        self.history_recorder
            .record_alteration(&target, ATTRIBUTES_ONLY, || Ok((self.change_at(&target.path, write)?, None)))
    }

    pub fn reveal(&self, reveal: Authorized<Reveal>) -> Vec<u8> {
        let (Reveal(bytes), _) = reveal.into_parts();
        bytes
    }

    pub fn check_access(&self, check: Authorized<CheckAccess>) -> Result<()> {
        let (CheckAccess { target, mode }, _pass) = check.into_parts();
        Ok(attributes::access(self.backing, &target, mode)?)
    }

    pub fn link(&self, link: Authorized<HardLink>) -> Result<Entry> {
        let (HardLink { source, child }, pass) = link.into_parts();
        let is_new = source.node.is_unnamed();
        let link =
            || self.change_at(&source.path, || entries::link(self.backing, &source, &child, &self.is_free_file()));
        let entry = self.history_recorder.record_link(&source, &child, link)?;
        self.after_naming(&child.path, pass.is_inspected);
        if is_new {
            self.judge.claim(child.path, false);
        }
        Ok(entry)
    }

    pub fn rename(&self, renaming: Authorized<Renaming>) -> Result<()> {
        let (judged, pass) = match renaming.into_parts() {
            (Renaming::Move(rename), pass) => (rename, pass),
            (Renaming::Discard(Rename { from, to, .. }), _) => {
                return removal::rename_by_discarding(self.backing, (&from, &to), |unlinking| {
                    self.history_recorder.record_removal(&from, unlinking, false)
                });
            }
        };
        let Rename { ref from, ref to, flags, from_type, to_type } = judged;
        let stays_own = !flags.contains(RenameFlags::EXCHANGE) && (to_type.is_none() || self.judge.owns(&to.path));
        let host_flags = if pass.only_if_new { flags | RenameFlags::NOREPLACE } else { flags };
        let is_dir = from_type == FileType::Directory;
        self.before_removal(&from.path, is_dir);
        self.history_recorder.record_rename(&judged, |displaces_to_history| {
            let rename =
                || removal::rename(self.backing, (from, to), host_flags, (from_type, to_type), displaces_to_history);
            let renamed = match self.own_files.get(&from.path) {
                Some(own) => own.change(|| from.path.lstat().or_else(|_| to.path.lstat()), rename),
                None => rename(),
            };
            match renamed {
                // The host has taken a name that was granted only as a new one. The kernel's retry is judged anew.
                Err(Errno::EXIST) if host_flags != flags => Err(Errno::STALE),
                other => other,
            }
        })?;
        let inspector = self.judge.inspector();
        let policy = self.judge.session_policy();
        if is_dir {
            inspector.note_move(policy, &from.path);
        }
        if !self.judge.is_free(&to.path, is_dir) {
            inspector.note_made(policy, &to.path, is_dir, is_dir);
        }
        self.after_naming(&to.path, pass.is_inspected);
        if flags.contains(RenameFlags::EXCHANGE) {
            self.after_naming(&from.path, pass.is_inspected);
        }
        self.own_files.follow_rename(&to.path, None);
        self.own_files.follow_rename(&from.path, stays_own.then_some(&to.path));
        Ok(())
    }
}
