//! Works out the accesses that each operation makes. Planning may look at the disk, and changes nothing there.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustix::fs::{self, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::effects::{
    CheckAccess, Create, HardLink, Make, OpenNode, Remove, Rename, Renaming, Reveal, Save, SetAttributes, SetXattr,
};
use super::host_permission::HostPermission;
use super::mount_mode::MountMode;
use super::moves::{FileMove, MoveChecker};
use super::plan::{Plan, PlanObstacle};
use crate::access::{Access, Kind, Kinds, RealPath, Subject};
use crate::backing::ops::attributes::{self, NewAttributes};
use crate::backing::ops::entries::{self, NewEntry};
use crate::backing::ops::removal::{self, Removal};
use crate::backing::{Backing, Child, EXEC, Handle, Node, Stat, Target};
use crate::host::OnDisk;
use crate::inspect::{self, Content, ContentForm, ProposedChange};
use crate::policy::{Action, Reach, Region, Rule};
use crate::session::Judge;

const SET_ID: u32 = Mode::SUID.bits() | Mode::SGID.bits();

/// The kinds of access that opening a file makes. Access mode 3 reads and writes, and so does a truncating read.
fn kinds_of_open(flags: OFlags) -> Kinds {
    let mode = flags & OFlags::ACCMODE;
    let reading = if flags.contains(EXEC) { Kind::Exec } else { Kind::Read };
    if mode == OFlags::WRONLY {
        Kind::Write.into()
    } else if mode == OFlags::RDONLY && !flags.contains(OFlags::TRUNC) {
        reading.into()
    } else {
        reading | Kind::Write
    }
}

/// Whether the kernel writes the node's file directly, so that the guard does not see the writes.
fn is_passed_through(node: &Node) -> bool {
    node.has_handle(|handle| handle.is_passed_through.load(Ordering::SeqCst))
}

/// Makes the [`Plan`] of each operation.
pub struct Planner<'a> {
    pub judge: &'a Judge<'a>,
    pub move_checker: MoveChecker<'a>,
    pub backing: &'a Backing,
    pub mount_mode: &'a MountMode,
    /// The guard's own user and group.
    pub ids: (u32, u32),
}

impl<'a> Planner<'a> {
    /// The accesses to judge for using a node. There are none if no rule restricts the node or it has no name.
    fn accesses_to(&self, target: &Target, kinds: impl Into<Kinds>) -> Vec<Access> {
        let kinds = kinds.into();
        let is_dir = target.node.is_dir();
        let allowed = self.judge.allowed_to_all(&target.path, is_dir);
        let is_guarded = || kinds.contains(Kind::Write) && self.judge.may_be_guarded(&target.path);
        if (allowed.contains(kinds) && !is_guarded()) || target.node.is_unnamed() {
            return Vec::new();
        }
        vec![Access::new(kinds, &target.path, is_dir)]
    }

    /// The mode bits that a file must not get: a sandbox of root's must leave no set-id program behind.
    fn forbidden_bits(&self) -> u32 {
        let (uid, _) = self.ids;
        if matches!(self.mount_mode, MountMode::Sandbox) && uid == 0 { SET_ID } else { 0 }
    }

    /// Whether the kernel writes directly to any file whose path `is_wanted`.
    fn has_passthrough_writer(&self, is_wanted: impl Fn(&RealPath) -> bool) -> bool {
        self.backing.handles.all().any(|handle| {
            handle.is_passed_through.load(Ordering::SeqCst)
                && self.backing.target(handle.node).is_ok_and(|file| is_wanted(&file.path))
        })
    }

    /// Putting a symlink at `path` in effect writes the restricted names that it would redirect.
    fn add_accesses_of_new_symlink(&self, path: &RealPath, accesses: &mut Vec<Access>) -> Result<(), PlanObstacle> {
        if let Some(rule) = self.move_checker.rule_against_symlink(path) {
            return Err(PlanObstacle::Forbidden(path.clone(), rule));
        }
        accesses.extend(
            self.move_checker.restricted_beneath(path).iter().map(|name| Access::new(Kind::Write, name, false)),
        );
        Ok(())
    }

    /// A rule that is written through a symlink loses its file when the link goes, so taking the link
    /// away needs all that the rule restricts.
    fn add_accesses_of_removed_symlink(&self, path: &RealPath, accesses: &mut Vec<Access>) {
        let behind = self.move_checker.restricted_beneath(path);
        accesses.extend(behind.iter().map(|name| Access::new(Kind::Read | Kind::Write, name, false)));
    }

    pub fn open(&self, open: OpenNode) -> Plan<OpenNode> {
        let kinds = if open.target.node.is_dir() { Kind::List.into() } else { kinds_of_open(open.flags) };
        let accesses = self.accesses_to(&open.target, kinds);
        if accesses.is_empty() {
            let linked = if kinds.contains(Kind::Write) { self.judge.need_of_linked(&open.target.path) } else { None };
            return Plan::new(accesses, Ok(open)).with_extra_needs(linked);
        }
        let can_draft = open.flags & OFlags::ACCMODE != OFlags::RDONLY && !is_passed_through(&open.target.node);
        let change = if can_draft { ProposedChange::Open } else { ProposedChange::Unknown("open".into()) };
        let path = open.target.path.clone();
        Plan::new(accesses, Ok(open)).with_change(&path, change).with_host_permission(HostPermission::FileAccess)
    }

    /// Plans giving an inspected file new content, through a handle that has a draft.
    pub fn save(&self, target: &Target, handle: &Handle, save: Save) -> Plan<Save> {
        let mode = handle.file().and_then(Stat::of).map(|stat| stat.permissions());
        let content = Content::new(save.bytes.clone(), ContentForm::of_mode(mode.unwrap_or(0o777)));
        Plan::new(self.accesses_to(target, Kind::Write), Ok(save))
            .with_change(&target.path, ProposedChange::Content(content))
    }

    /// Plans saving what a draft holds so far, and from then on letting its handle write the file directly.
    pub fn write_directly(&self, target: &Target, so_far: Option<Save>) -> Plan<Option<Save>> {
        Plan::new(self.accesses_to(target, Kind::Write), Ok(so_far))
            .with_change(&target.path, ProposedChange::Unknown("too large".into()))
    }

    /// Plans an operation that makes the name `path`. If that name completes a git directory, the plan also needs
    /// approval of the settings and hooks that then come into force.
    fn plan_new_name<E>(&self, path: &RealPath, accesses: Vec<Access>, effect: Result<E, PlanObstacle>) -> Plan<E> {
        let Some(directory) = inspect::git_dir_completed_by(path) else {
            return Plan::new(accesses, effect).with_host_permission(HostPermission::WritableParents(1));
        };
        let is_config_or_hook =
            |path: &RealPath| *path == directory.child("config") || path.starts_with(directory.child("hooks"));
        // A file that the kernel writes directly could change after its inspection.
        let is_busy = self.has_passthrough_writer(is_config_or_hook);
        let effect = if is_busy { Err(PlanObstacle::Host(Errno::BUSY)) } else { effect };
        Plan::new(accesses, effect).with_extra_needs(self.judge.needs_of_new_git_dir(&directory))
    }

    /// The change that moving the file at `from` would make at an inspected name. The file must have no other name, and
    /// no writer that the guard does not see, or it could change afterwards. On `EXDEV`, programs copy it instead.
    fn change_by_arrival(&self, from: &RealPath) -> Result<ProposedChange, PlanObstacle> {
        let found = from.lstat().map_err(|_| PlanObstacle::Host(Errno::STALE))?;
        let has_no_unseen_writer = || !self.has_passthrough_writer(|path| path == from);
        if !found.is_dir() && (found.nlink() > 1 || !removal::wait_for_close(has_no_unseen_writer)) {
            return Err(PlanObstacle::Host(Errno::XDEV));
        }
        Ok(match Content::at(from) {
            Some(content) => ProposedChange::Moved(from.clone(), content),
            None => ProposedChange::to_unknown_file(&found),
        })
    }

    pub fn create(&self, mut create: Create<'a>) -> Plan<Create<'a>> {
        create.mode &= !self.forbidden_bits();
        let access = Access::new(kinds_of_open(create.flags | OFlags::TRUNC), &create.child.path, false);
        let path = create.child.path.clone();
        self.plan_new_name(&path, vec![access], Ok(create)).with_change(&path, ProposedChange::NewFile)
    }

    pub fn make(&self, mut make: Make<'a>) -> Plan<Make<'a>> {
        let path = &make.child.path.clone();
        let change = match make.what {
            NewEntry::Symlink(text) => {
                ProposedChange::Content(Content::new(text.as_os_str().as_bytes(), ContentForm::Symlink))
            }
            NewEntry::Special { mode, .. } if FileType::from_raw_mode(mode) != FileType::RegularFile => {
                ProposedChange::Unknown(format!("node {mode}"))
            }
            NewEntry::Special { .. } | NewEntry::Directory { .. } => ProposedChange::Harmless,
        };
        let mut accesses = vec![Access::new(Kind::Write, path, matches!(make.what, NewEntry::Directory { .. }))];
        let mut possible = Ok(());
        match &mut make.what {
            NewEntry::Special { mode, .. } => *mode &= !self.forbidden_bits(),
            NewEntry::Symlink(_) => possible = self.add_accesses_of_new_symlink(path, &mut accesses),
            NewEntry::Directory { .. } => {}
        }
        self.plan_new_name(path, accesses, possible.map(|()| make)).with_change(path, change)
    }

    pub fn remove(&self, child: &'a Child, is_dir: bool) -> Plan<Remove<'a>> {
        let mut accesses = vec![Access::new(Kind::Delete, &child.path, is_dir)];
        // Programs remove a file that they have failed to write, so after a refused change the removal asks as a write.
        if self.judge.inspector().is_contested(&child.path)
            && self.judge.verdict(Kind::Delete, &child.path, is_dir).action == Action::Allow
        {
            accesses.push(Access::new(Kind::Write, &child.path, is_dir));
        }
        let removal = Removal::prepare(self.backing, child);
        if removal.as_ref().is_ok_and(|removal| removal.kind() == FileType::Symlink) {
            self.add_accesses_of_removed_symlink(&child.path, &mut accesses);
        }
        let effect = removal.map(|removal| Remove { child, removal, is_dir }).map_err(PlanObstacle::Host);
        Plan::new(accesses, effect).with_host_permission(HostPermission::WritableParents(1))
    }

    pub fn set_attributes(&self, mut set: SetAttributes) -> Plan<SetAttributes> {
        // In a sandbox each file shows the user's group, so "keep the group" must not change it.
        if matches!(self.mount_mode, MountMode::Sandbox) {
            let (_, own_gid) = self.ids;
            if set.changes.gid == Some(own_gid) {
                set.changes.gid = None;
            }
        }
        // The kernel names a handle only to truncate through it, and a writable one was judged for that at its open.
        if set.handle.as_ref().is_some_and(|handle| !handle.writable) {
            set.handle = None;
        }
        let NewAttributes { mode, uid, gid, size, accessed, modified } = set.changes;
        let truncates_handle = set.handle.is_some() && size.is_some();
        let size_by_path = if truncates_handle { None } else { size };
        let sets_mode_or_owner = mode.is_some() || uid.is_some() || gid.is_some();
        let sets_size_or_times = size.is_some() || accessed.is_some() || modified.is_some();
        let writes = sets_mode_or_owner || (sets_size_or_times && !truncates_handle);
        let accesses = if writes { self.accesses_to(&set.target, Kind::Write) } else { Vec::new() };
        if !set.target.node.is_dir() && mode.unwrap_or(0) & self.forbidden_bits() != 0 {
            let path = set.target.path;
            let reason = "A session of root's leaves no set-id program behind.";
            let rule = Rule::protecting(path.clone(), Reach::Itself, Kind::Write.into(), reason);
            return Plan::new(accesses, Err(PlanObstacle::SetId(path, Arc::new(rule))));
        }
        if accesses.is_empty() {
            let linked = if size_by_path.is_some() { self.judge.need_of_linked(&set.target.path) } else { None };
            return Plan::new(accesses, Ok(set)).with_extra_needs(linked);
        }
        let path = set.target.path.clone();
        let change = match (size_by_path, mode) {
            (Some(size), _) => self.change_by_resizing(&path, size),
            (None, Some(_)) => ProposedChange::Mode(mode),
            (None, None) => ProposedChange::Harmless,
        };
        let permission = match (mode, size) {
            (Some(_), None) => HostPermission::Ownership,
            (None, Some(_)) if !truncates_handle => HostPermission::FileAccess,
            _ => HostPermission::Unknown,
        };
        Plan::new(accesses, Ok(set)).with_change(&path, change).with_host_permission(permission)
    }

    fn change_by_resizing(&self, path: &RealPath, size: u64) -> ProposedChange {
        let is_inspected = size <= inspect::MAX_INSPECTED_BYTES as u64 && self.judge.inspects(path, false);
        let old = if is_inspected { Content::at(path) } else { None };
        let Some(old) = old else {
            return ProposedChange::Unknown(format!("size {size}"));
        };
        let mut bytes = old.bytes.to_vec();
        bytes.resize(size as usize, 0);
        ProposedChange::Content(Content::new(bytes, old.form))
    }

    pub fn set_xattr(&self, set: SetXattr<'a>) -> Plan<SetXattr<'a>> {
        let change = if set.name == "system.posix_acl_access" && set.value.is_some() {
            ProposedChange::Mode(None)
        } else {
            ProposedChange::Harmless
        };
        let path = set.target.path.clone();
        Plan::new(self.accesses_to(&set.target, Kind::Write), Ok(set)).with_change(&path, change)
    }

    /// Plans revealing an extended attribute's value or, with no name, the list of names.
    pub fn read_xattr(&self, target: &Target, name: Option<&OsStr>) -> Result<Plan<Reveal>, Errno> {
        // Probing for an attribute that is not there is as free as probing for a file.
        let value = attributes::read_xattr(self.backing, target, name)?;
        let is_content = name.is_some_and(|name| name.as_bytes().starts_with(b"user."));
        let accesses = if is_content { self.accesses_to(target, Kind::Read) } else { Vec::new() };
        Ok(Plan::new(accesses, Ok(Reveal(value))))
    }

    /// On a mount, the kernel follows a link that leads out of it without asking again, so the
    /// link's target is judged here.
    pub fn read_link(&self, link: &Target) -> Result<Plan<Reveal>, Errno> {
        let text = entries::read_link(self.backing, link)?;
        let mut accesses = Vec::new();
        if let MountMode::Mount { mountpoint, .. } = self.mount_mode {
            let within =
                link.path.parent().and_then(|parent| parent.strip_prefix(self.judge.session_policy().workspace()).ok());
            let directory = mountpoint.resolve(within.ok_or(Errno::STALE)?).map_err(|_| Errno::LOOP)?;
            // What cannot be resolved is a loop, in which the kernel will get nowhere either.
            if let Ok(path) = directory.resolve(OsStr::from_bytes(&text))
                && !path.starts_with(mountpoint)
            {
                let is_dir = path.is_directory();
                let is_system = self.judge.session_policy().engine.position(&path, is_dir).is_in(Region::System);
                let kinds = if is_system { Kind::Read.into() } else { Kind::Read | Kind::Write };
                accesses.push(Access { kinds, path, is_dir });
            }
        }
        Ok(Plan::new(accesses, Ok(Reveal(text))))
    }

    pub fn check_access(&self, check: CheckAccess) -> Plan<CheckAccess> {
        let is_dir = check.target.node.is_dir();
        let is_asked_for = |kind: &Kind| match kind {
            Kind::Read => !is_dir && check.mode.contains(fs::Access::READ_OK),
            Kind::List => is_dir && check.mode.contains(fs::Access::READ_OK),
            Kind::Write => check.mode.contains(fs::Access::WRITE_OK),
            Kind::Exec => !is_dir && check.mode.contains(fs::Access::EXEC_OK),
            _ => false,
        };
        let kinds: Kinds = [Kind::Read, Kind::List, Kind::Write, Kind::Exec].into_iter().filter(is_asked_for).collect();
        Plan::new(vec![Access::new(kinds, &check.target.path, is_dir)], Ok(check)).without_asking()
    }

    pub fn link(&self, link: HardLink<'a>) -> Plan<HardLink<'a>> {
        let moved = FileMove { from: &link.source.path, to: &link.child.path, file_type: link.source.node.kind };
        let mut accesses = vec![Access::new(Kind::Write, moved.to, false)];
        // Of several obstacles, the first is reported.
        let mut possible = Ok(());
        if moved.file_type == FileType::Symlink {
            possible = self.add_accesses_of_new_symlink(moved.to, &mut accesses);
        }
        let path = moved.to.clone();
        let is_unnamed = link.source.node.is_unnamed();
        // Through a second name, an inspected file could change unseen. On `EXDEV`, programs copy it instead.
        if !is_unnamed && (self.judge.inspects(moved.from, false) || self.judge.inspects(moved.to, false)) {
            possible = possible.and(Err(PlanObstacle::Host(Errno::XDEV)));
        }
        if !is_unnamed && !self.judge.is_free(moved.from, false) {
            possible = possible.and(self.forbid_looser_name(moved));
            // Both names may ask alike while only the new one is granted, so the old one is judged too.
            let asks = |&kind: &Kind| self.judge.verdict(kind, moved.from, false).action == Action::Ask;
            let asking_kinds: Kinds = (Kind::Read | Kind::Write).iter().filter(asks).collect();
            accesses.push(Access::new(asking_kinds, moved.from, false));
        }
        let content =
            if is_unnamed && self.judge.inspects(&path, false) { self.content_of(&link.source) } else { None };
        let change = content.map_or(ProposedChange::Unknown("link".into()), ProposedChange::Content);
        self.plan_new_name(&path, accesses, possible.map(|()| link)).with_change(&path, change)
    }

    /// Fails if the new name of a hard link would be under looser rules than the old one.
    fn forbid_looser_name(&self, moved: FileMove) -> Result<(), PlanObstacle> {
        // The old name stays, and with it whatever guards its removal.
        let kinds = [Kind::Read, Kind::Exec, Kind::Write].into_iter().collect();
        let Some(verdict) = self.move_checker.loosened_verdict(moved, kinds) else { return Ok(()) };
        // A package manager that links from a cache that it may only read goes on to copy, and has lost nothing.
        let can_copy =
            verdict.action == Action::Ask && self.judge.would_pass(Subject::file(Kind::Read, moved.from, false));
        Err(if can_copy { PlanObstacle::Host(Errno::XDEV) } else { moved.laundering(Kind::Read, verdict) })
    }

    fn content_of(&self, target: &Target) -> Option<Content> {
        let (file, _) = self.backing.nodes.open_verified(target, OFlags::RDONLY).ok()?;
        Content::of(file.into()).ok()
    }

    /// Whether planning a rename has to look at what lies in a directory or a file.
    pub fn must_inspect(&self, rename: &Rename) -> bool {
        FileMove::all_of(rename).into_iter().any(|moved| {
            self.judge.inspects(moved.to, moved.is_dir())
                || (moved.is_dir() && !self.move_checker.is_alike_beneath(moved))
        })
    }

    pub fn rename(&self, rename: Rename<'a>) -> Plan<Renaming<'a>> {
        let moves = FileMove::all_of(&rename);
        let mut accesses = Vec::new();
        // Of several obstacles, the first is reported.
        let mut possible = Ok(());
        for moved in &moves {
            accesses.push(Access::new(Kind::Write, moved.to, moved.is_dir()));
            accesses.push(Access::new(Kind::Delete, moved.from, moved.is_dir()));
        }
        for moved in moves.iter().filter(|moved| moved.file_type == FileType::Symlink) {
            if possible.is_ok() {
                possible = self.add_accesses_of_new_symlink(moved.to, &mut accesses);
            }
            self.add_accesses_of_removed_symlink(moved.from, &mut accesses);
        }
        if rename.flags.contains(RenameFlags::WHITEOUT) {
            accesses.push(Access::new(Kind::Write, &rename.from.path, false));
        }
        let device = rename.from.parent.node.device;
        for moved in &moves {
            if possible.is_ok() {
                possible = self.move_checker.forbid_laundering(*moved, device);
            }
        }
        if possible.is_ok() && self.replaces_identical_file(&rename) {
            return Plan::new(vec![Access::new(Kind::Delete, &rename.from.path, false)], Ok(Renaming::Discard(rename)));
        }
        let path = rename.to.path.clone();
        let mut changes = Vec::new();
        for moved in &moves {
            if self.judge.inspects(moved.to, moved.is_dir()) && possible.is_ok() {
                match self.change_by_arrival(moved.from) {
                    Ok(change) => changes.push((moved.to.clone(), change)),
                    Err(reason) => possible = Err(reason),
                }
            }
        }
        let mut plan = self
            .plan_new_name(&path, accesses, possible.map(|()| Renaming::Move(rename)))
            .with_host_permission(HostPermission::WritableParents(2));
        for (path, change) in changes {
            plan = plan.with_change(&path, change);
        }
        plan
    }

    /// Whether a rename that would ask only puts an identical file in the place of another. git saves its config
    /// unchanged whenever a branch goes, and that should not ask. Comparing the two files tells the caller what is in
    /// them, so both must be readable anyway.
    fn replaces_identical_file(&self, Rename { from, to, flags, from_type, to_type }: &Rename) -> bool {
        let action = |kind, child: &Child| self.judge.verdict(kind, &child.path, false).action;
        let must_be_allowed = [(Kind::Read, to), (Kind::Read, from), (Kind::Delete, from)];
        flags.is_empty()
            && *from_type == FileType::RegularFile
            && *to_type == Some(FileType::RegularFile)
            && action(Kind::Write, to) == Action::Ask
            && must_be_allowed.into_iter().all(|(kind, child)| action(kind, child) == Action::Allow)
            && removal::is_finished_copy(self.backing, from, to)
    }
}
