//! Renames and hard links, which must not launder a file from under its rules.

use std::ffi::OsStr;

use rustix::fs::{FileType, RenameFlags};
use rustix::io::Errno;

use super::changing::{uncover, write};
use super::{Attempt, Stop};
use crate::access::{Access, Boundary, Kind, Kinds};
use crate::backing::NodeId;
use crate::backing::ops::entry::Entry;
use crate::backing::ops::{entries, listing, pretence, removal};
use crate::policy::{Action, Verdict};

/// One file getting another name.
#[derive(Clone, Copy)]
struct Move<'a> {
    from: &'a Boundary,
    to: &'a Boundary,
    sort: FileType,
}

impl Move<'_> {
    fn is_dir(self) -> bool {
        self.sort == FileType::Directory
    }
}

impl Attempt<'_> {
    pub fn link(&mut self, node: NodeId, parent: NodeId, name: &OsStr) -> Result<Entry, Stop> {
        let additions = self.additions_in(parent)?;
        let _adding = additions.read();
        let (source, child) = (self.backing.target(node)?, self.child(parent, name)?);
        let (step, is_new) =
            (Move { from: &source.path, to: &child.path, sort: source.node.kind }, source.node.is_unnamed());
        if step.sort != FileType::Symlink && [step.from, step.to].iter().all(|path| self.judge.is_free(path, false)) {
            return Ok(entries::link(self.backing, &source, &child, &self.is_free())?);
        }
        let led_to = self.names_behind(&[step])?;
        let accesses: Vec<Access> = [&child.path].into_iter().chain(&led_to).map(|path| write(path, false)).collect();
        self.judge.probe(&accesses)?;
        // The old name stays, and with it whatever guards its removal.
        if let Some(verdict) =
            self.loosened(step, [Kind::Read, Kind::Exec, Kind::Write].into_iter().collect()).filter(|_| !is_new)
        {
            return Err(self.judge.refuse_move(Kind::Read, step.from, step.to, verdict).into());
        }
        // Both names may ask alike while only the new one is granted, so the old one is judged too.
        let asks = |&kind: &Kind| !is_new && self.judge.verdict(kind, &source.path, false).action == Action::Ask;
        let old_name = Access {
            kinds: (Kind::Read | Kind::Write).iter().filter(asks).collect(),
            path: &source.path,
            is_dir: false,
        };
        self.require(&[&accesses[..], &[old_name]].concat())?;
        let entry = entries::link(self.backing, &source, &child, &self.is_free())?;
        if is_new {
            self.claim(child, false);
        }
        Ok(entry)
    }

    pub fn rename(&mut self, from: (NodeId, &OsStr), to: (NodeId, &OsStr), flags: RenameFlags) -> Result<(), Stop> {
        if self.is_pretence {
            return Ok(pretence::change_name(self.backing, from.0, from.1)?);
        }
        let additions = self.additions_in(from.0)?;
        let (from, to) = (self.child(from.0, from.1)?, self.child(to.0, to.1)?);
        let sorts = (
            removal::kind_at(self.backing, &from.path)?.ok_or(Errno::NOENT)?,
            removal::kind_at(self.backing, &to.path)?,
        );
        let mut moves = vec![Move { from: &from.path, to: &to.path, sort: sorts.0 }];
        if flags.contains(RenameFlags::EXCHANGE) {
            moves.push(Move { from: &to.path, to: &from.path, sort: sorts.1.ok_or(Errno::NOENT)? });
        }
        let inspects = moves.iter().any(|step| step.is_dir() && !self.is_alike_beneath(*step));
        let _locks = (inspects.then(|| additions.write()), (!inspects).then(|| additions.read()));

        let led_to = self.names_behind(&moves)?;
        let ends = moves.iter().flat_map(|step| {
            [
                write(step.to, step.is_dir()),
                Access { kinds: Kind::Delete.into(), path: step.from, is_dir: step.is_dir() },
            ]
        });
        let links = moves.iter().filter(|step| step.sort == FileType::Symlink);
        let cut_off: Vec<Boundary> = links.flat_map(|step| self.restricted_beneath(step.from)).collect();
        let mut accesses: Vec<Access> =
            ends.chain(led_to.iter().map(|path| write(path, false))).chain(cut_off.iter().map(uncover)).collect();
        if flags.contains(RenameFlags::WHITEOUT) {
            accesses.push(write(&from.path, false));
        }
        self.judge.probe(&accesses)?;
        moves.iter().try_for_each(|step| self.forbid_laundering(*step, from.parent.node.device))?;
        let is_plain_save = flags.is_empty() && sorts == (FileType::RegularFile, Some(FileType::RegularFile));
        if is_plain_save
            && self.is_idle_save_worth_sparing(moves[0])
            && removal::rename_by_discarding(self.backing, &from, &to)?
        {
            return Ok(());
        }
        self.require(&accesses)?;

        let session = &self.guard.session;
        let stays_own = moves.len() == 1 && (sorts.1.is_none() || session.own_files().has(&to.path));
        removal::rename(self.backing, (&from, &to), flags, sorts)?;
        session.own_files().follow(&to.path, None);
        session.own_files().follow(&from.path, stays_own.then_some(&to.path));
        Ok(())
    }

    /// git saves its config unchanged whenever a branch goes, and that should not ask. Comparing the
    /// two files tells the caller what is in them, so both must be readable anyway.
    fn is_idle_save_worth_sparing(&self, step: Move) -> bool {
        let action = |kind, path| self.judge.verdict(kind, path, false).action;
        action(Kind::Write, step.to) == Action::Ask
            && [(Kind::Read, step.to), (Kind::Read, step.from), (Kind::Delete, step.from)]
                .into_iter()
                .all(|(kind, path)| action(kind, path) == Action::Allow)
    }

    /// Moving a symlink somewhere is making one there.
    fn names_behind(&self, moves: &[Move]) -> Result<Vec<Boundary>, Errno> {
        let links = moves.iter().filter(|step| step.sort == FileType::Symlink);
        Ok(links.map(|step| self.names_behind_link(step.to)).collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// The verdict on one of `kinds` that the move would loosen.
    fn loosened(&self, step: Move, kinds: Kinds) -> Option<Verdict> {
        if self.judge.is_free(step.from, step.is_dir()) {
            return None;
        }
        let verdict = |kind, path| self.judge.verdict(kind, path, step.is_dir());
        kinds.iter().find_map(|kind| {
            Some(verdict(kind, step.from)).filter(|before| before.is_loosened_by(&verdict(kind, step.to)))
        })
    }

    fn is_alike_beneath(&self, step: Move) -> bool {
        let alike = self
            .judge
            .policies()
            .map(|policy| &policy.engine)
            .all(|engine| engine.same_beneath(&engine.position(step.from, true), &engine.position(step.to, true)));
        alike && self.judge.base().forbids_link_at(step.to).is_none() && !self.guard.session.has_grant_beneath(step.to)
    }

    /// The question that a grant for another file would answer after the move.
    fn newly_granted(&self, step: Move) -> Option<Verdict> {
        Kind::ALL.into_iter().find_map(|kind| {
            let verdict = self.judge.verdict(kind, step.from, step.is_dir());
            let is_granted = |path| self.guard.session.is_granted(kind, path, &verdict);
            (verdict.action == Action::Ask && is_granted(step.to) && !is_granted(step.from)).then_some(verdict)
        })
    }

    /// The verdict that the move would lift from, or put on, something beneath a moved directory.
    fn changed(&self, step: Move) -> Option<Verdict> {
        let back = Move { from: step.to, to: step.from, ..step };
        self.loosened(step, Kinds::ALL)
            .or_else(|| self.loosened(back, Kinds::ALL))
            .or_else(|| self.newly_granted(step))
            .or_else(|| {
                let base = self.judge.base();
                let link = Some(step.to).filter(|_| step.sort == FileType::Symlink)?;
                let mut led_to = self.restricted_beneath(link).into_iter();
                let mut verdict = base.judge(Kind::Write, link, false);
                base.forbids_link_at(link).inspect(|rule| verdict.add(Action::Deny, rule));
                let restricted = |verdict: &Verdict| verdict.action != Action::Allow;
                Some(verdict).filter(|verdict| verdict.action == Action::Deny).or_else(|| {
                    led_to.find_map(|path| Some(self.judge.verdict(Kind::Write, &path, false)).filter(restricted))
                })
            })
    }

    /// Fails with `EXDEV`, on which `mv` and package managers copy instead, and each file is judged.
    fn forbid_laundering(&self, step: Move, device: u64) -> Result<(), Errno> {
        let refuse =
            |path: &Boundary, to: &Boundary, verdict| Err(self.judge.refuse_move(Kind::Delete, path, to, verdict));
        // A file of the session's own is spared questions, and no denial.
        let is_own = self.guard.session.own_files().has(step.from);
        let binding =
            |&kind: &Kind| !is_own || self.judge.verdict(kind, step.from, step.is_dir()).action == Action::Deny;
        if let Some(verdict) = self.loosened(step, Kind::ALL.into_iter().filter(binding).collect()) {
            return refuse(step.from, step.to, verdict);
        }
        let mut directories = Vec::from_iter(step.is_dir().then(|| (step.from.clone(), step.to.clone())));
        while let Some((from, to)) = directories.pop() {
            if self.is_alike_beneath(Move { from: &from, to: &to, sort: FileType::Directory }) {
                continue;
            }
            let Ok(names) = listing::names_in(self.backing, &from, device) else {
                return refuse(&from, &to, self.judge.verdict(Kind::List, &from, true));
            };
            for (name, sort) in names {
                let (from, to) = (from.child(&name), to.child(&name));
                if let Some(verdict) = self.changed(Move { from: &from, to: &to, sort }) {
                    return refuse(&from, &to, verdict);
                }
                directories.extend((sort == FileType::Directory).then_some((from, to)));
            }
        }
        Ok(())
    }
}
