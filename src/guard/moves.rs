//! Works out what a new name would change for a file. A rename or a hard link must not launder a file, that is, take it
//! out from under its rules.

use std::sync::Arc;

use rustix::fs::{FileType, RenameFlags};

use super::effects::Rename;
use super::plan::PlanObstacle;
use crate::access::{Kind, Kinds, RealPath, Subject};
use crate::backing::Backing;
use crate::backing::ops::listing;
use crate::host::OnDisk;
use crate::policy::{Action, Inspection, Rule, Verdict};
use crate::session::{Answers, Judge, Need};

/// One file getting another name.
#[derive(Clone, Copy)]
pub struct FileMove<'a> {
    pub from: &'a RealPath,
    pub to: &'a RealPath,
    pub file_type: FileType,
}

impl<'a> FileMove<'a> {
    /// The moves that a rename makes: one, or two for an exchange.
    pub fn all_of(Rename { from, to, flags, from_type, to_type }: &'a Rename) -> Vec<Self> {
        let mut moves = vec![Self { from: &from.path, to: &to.path, file_type: *from_type }];
        if flags.contains(RenameFlags::EXCHANGE)
            && let Some(file_type) = *to_type
        {
            moves.push(Self { from: &to.path, to: &from.path, file_type });
        }
        moves
    }

    pub fn is_dir(self) -> bool {
        self.file_type == FileType::Directory
    }

    /// The obstacle that this move would change `verdict`, which is on an access of this `kind`.
    pub fn laundering(self, kind: Kind, verdict: Verdict) -> PlanObstacle {
        let subject = Subject::file(kind, self.from, self.is_dir());
        PlanObstacle::Laundering { subject, to: self.to.clone(), verdict: Box::new(verdict) }
    }
}

/// Compares the verdicts under two names.
pub struct MoveChecker<'a> {
    pub judge: &'a Judge<'a>,
    pub answers: &'a Answers,
    pub backing: &'a Backing,
}

impl MoveChecker<'_> {
    /// The restricted names that a symlink at `path` is on the way to.
    pub fn restricted_beneath(&self, path: &RealPath) -> Vec<RealPath> {
        let named = self.judge.policies().flat_map(|policy| policy.engine.restricted_beneath(path));
        named.chain(self.guarded_beneath(path)).collect()
    }

    /// The files beneath `path` that git's settings refer to.
    fn guarded_beneath(&self, path: &RealPath) -> Vec<RealPath> {
        self.judge.inspector().guarded_beneath(self.judge.session_policy(), path)
    }

    pub fn rule_against_symlink(&self, path: &RealPath) -> Option<Arc<Rule>> {
        self.judge.session_policy().forbids_link_at(path)
    }

    /// The verdict on one of `kinds` that the move would loosen. A file that leaves an inspected name is as good as
    /// removed from there, so only what guards its removal counts.
    pub fn loosened_verdict(&self, moved: FileMove, kinds: Kinds) -> Option<Verdict> {
        if self.judge.is_free(moved.from, moved.is_dir()) {
            return None;
        }
        let verdict = |kind, path| self.judge.verdict(kind, path, moved.is_dir());
        kinds.iter().find_map(|kind| {
            let mut before = verdict(kind, moved.from);
            before.drop_asking(|rule| kind == Kind::Write && rule.inspection.is_some());
            before.is_loosened_by(&verdict(kind, moved.to)).then_some(before)
        })
    }

    /// The verdict that would inspect the file at its new name, unless that was inspected alike at the old one.
    fn newly_inspected(&self, moved: FileMove) -> Option<Verdict> {
        if !self.judge.inspects(moved.to, moved.is_dir()) {
            return None;
        }
        let after = self.judge.verdict(Kind::Write, moved.to, moved.is_dir());
        let before = self.judge.need(Subject::file(Kind::Write, moved.from, moved.is_dir())).rules();
        // An entry of a cache, and a file that git's settings refer to, are inspected for their very path. So no
        // file from another path counts as inspected alike.
        let is_by_pattern = |rule: &Rule| !rule.forms.is_empty() && rule.inspection != Some(Inspection::Unpacked);
        let was_alike =
            |rule: &Arc<Rule>| rule.inspection.is_none() || (is_by_pattern(rule) && before.contains(&rule.id()));
        (!after.asking.iter().all(was_alike)).then_some(after)
    }

    /// Whether everything beneath a directory is sure to be judged alike at its new name, so that no walk is needed.
    pub fn is_alike_beneath(&self, moved: FileMove) -> bool {
        let alike = self.judge.policies().map(|policy| &policy.engine).all(|engine| {
            engine.same_verdicts_beneath(&engine.position(moved.from, true), &engine.position(moved.to, true))
        });
        alike
            && self.rule_against_symlink(moved.to).is_none()
            && !self.answers.has_grant_beneath(moved.to)
            && self.guarded_beneath(moved.to).is_empty()
            && !self.judge.inspector().may_replace_entries(self.judge.session_policy(), moved.to)
    }

    /// The verdict that asks now, and that a grant for another file would settle after the move.
    fn newly_granted(&self, moved: FileMove) -> Option<Verdict> {
        Kind::FILE_KINDS.into_iter().find_map(|kind| {
            let here = self.judge.need(Subject::file(kind, moved.from, moved.is_dir()));
            let there = Need::new(here.verdict.clone(), Subject::file(kind, moved.to, moved.is_dir()));
            let is_settled = |need| self.judge.settle(need).allows();
            (here.verdict.action == Action::Ask && is_settled(&there) && !is_settled(&here)).then_some(there.verdict)
        })
    }

    /// The verdict that forbids a symlink at `path`, or that restricts a name behind it.
    fn verdict_against_symlink(&self, path: &RealPath) -> Option<Verdict> {
        let mut verdict = self.judge.session_policy().judge(Kind::Write, path, false);
        if let Some(rule) = self.rule_against_symlink(path) {
            verdict.add(Action::Deny, &rule);
        }
        if verdict.action == Action::Deny {
            return Some(verdict);
        }
        let behind = self.restricted_beneath(path).into_iter();
        behind.map(|name| self.judge.verdict(Kind::Write, &name, false)).find(|verdict| verdict.action != Action::Allow)
    }

    /// The verdict that the move would lift from, or put on, something beneath a moved directory.
    fn changed_verdict(&self, moved: FileMove) -> Option<Verdict> {
        let back = FileMove { from: moved.to, to: moved.from, ..moved };
        self.loosened_verdict(moved, Kinds::ALL)
            .or_else(|| self.loosened_verdict(back, Kinds::ALL))
            .or_else(|| self.newly_inspected(moved))
            .or_else(|| self.newly_granted(moved))
            .or_else(|| match moved.file_type {
                FileType::Symlink => self.verdict_against_symlink(moved.to),
                _ => None,
            })
    }

    /// The verdict on settings that would come into force in another project, because the name of their own
    /// directory is part of a pattern, as `.claude` is. A git directory takes its project along.
    fn verdict_on_arriving_settings(&self, moved: FileMove) -> Option<Verdict> {
        if !moved.is_dir() || moved.to.is_in_dot_git() {
            return None;
        }
        let is_brought_along =
            |name: &&RealPath| name.strip_prefix(moved.to).is_ok_and(|rest| moved.from.child(rest).lstat().is_ok());
        let names = self.judge.session_policy().engine.restricted_beneath(moved.to);
        let is_setting =
            |verdict: &Verdict| verdict.asking.iter().any(|rule| rule.inspection == Some(Inspection::Content));
        names.iter().filter(is_brought_along).map(|name| self.judge.verdict(Kind::Write, name, false)).find(is_setting)
    }

    /// Fails if a rename would change the verdicts on a file, or on anything beneath a directory on `device`.
    /// The obstacle is reported as `EXDEV`, on which `mv` and package managers copy instead, and each file is judged.
    pub fn forbid_laundering(&self, moved: FileMove, device: u64) -> Result<(), PlanObstacle> {
        let kinds = self.kinds_to_preserve(moved);
        if let Some(verdict) = self.loosened_verdict(moved, kinds).or_else(|| self.verdict_on_arriving_settings(moved))
        {
            return Err(moved.laundering(Kind::Delete, verdict));
        }
        if !moved.is_dir() {
            return Ok(());
        }
        if let Some(left) = self.judge.inspector().left_behind_by(self.judge.session_policy(), moved.from) {
            return Err(moved.laundering(Kind::Delete, self.judge.verdict(Kind::Write, &left, false)));
        }
        self.forbid_laundering_beneath(moved, device)
    }

    /// The kinds whose verdicts a rename must not loosen for the renamed file itself.
    fn kinds_to_preserve(&self, moved: FileMove) -> Kinds {
        // A file of the session's own is spared questions, but not denials.
        let is_own = self.judge.owns(moved.from);
        if self.judge.is_free(moved.from, moved.is_dir()) {
            return Kinds::default();
        }
        let must_be_preserved = |&kind: &Kind| {
            let verdict = self.judge.verdict(kind, moved.from, moved.is_dir());
            // The rename itself asks about removing an inspected file.
            let is_asked = kind == Kind::Delete && verdict.asking.iter().all(|rule| rule.inspection.is_some());
            let is_spared = is_own && verdict.asking.iter().all(|rule| rule.by.is_none());
            verdict.action == Action::Deny || !(is_spared || is_asked)
        };
        Kind::FILE_KINDS.into_iter().filter(must_be_preserved).collect()
    }

    /// Walks a moved directory as far as the rules differ between its two names, and compares each entry's verdicts.
    fn forbid_laundering_beneath(&self, top: FileMove, device: u64) -> Result<(), PlanObstacle> {
        let mut directories = vec![(top.from.clone(), top.to.clone())];
        while let Some((from, to)) = directories.pop() {
            let directory = FileMove { from: &from, to: &to, file_type: FileType::Directory };
            if self.is_alike_beneath(directory) {
                continue;
            }
            let Ok(names) = listing::names_in(self.backing, &from, device) else {
                return Err(directory.laundering(Kind::Delete, self.judge.verdict(Kind::List, &from, true)));
            };
            for (name, file_type) in names {
                let from = from.child(&name);
                let to = to.child(&name);
                let entry = FileMove { from: &from, to: &to, file_type };
                if let Some(verdict) = self.changed_verdict(entry) {
                    return Err(entry.laundering(Kind::Delete, verdict));
                }
                if entry.is_dir() {
                    directories.push((from, to));
                }
            }
        }
        Ok(())
    }
}
