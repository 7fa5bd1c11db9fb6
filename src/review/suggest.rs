//! The smallest sensible policy under which a session would have had no questions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::calls::CallLearner;
use super::refusals::Refusals;
use crate::access::{Boundary, Kinds, Level, is_temporary};
use crate::journal::{Outcome, Record, Resolution};
use crate::policy::edit::{self, Draft};
use crate::policy::{Action, Domain, Gate, Policy, Rule};
use crate::present;
use crate::session::scope;

const HEAD: &str = "\
# Suggested by `pathward review --suggest`. Read it, and then pass it with --policy,
# or copy its rules into your own policy, whose place `pathward status` shows.
version = 1
";
/// Rules on hosts hold only with this.
const GUARDING: &str = "\n[sandbox]\nnetwork = \"guarded\"\n";

/// How much memory the wanted paths may take. A policy could not list that many anyway.
const MOST_WEIGHT: usize = 12 << 20;
const MOST_LEFT_OUT: usize = 20;

fn weight_of(path: &Boundary) -> usize {
    path.bytes().len() + 100
}

/// Paths, each with whether it is a directory.
type Wanted = BTreeMap<Boundary, bool>;

pub struct Learner<'a> {
    policy: &'a Policy,
    /// By whether the external gate asked, and by level.
    wanted: BTreeMap<(bool, Level), Wanted>,
    /// What the user refused or a rule denied, which no suggestion may cover.
    refused: Refusals,
    /// How much memory `wanted` takes, roughly.
    weight: usize,
    /// Directories that stand for all that is wanted beneath them, because that was too much to keep.
    trees: BTreeMap<(bool, Level), BTreeSet<Boundary>>,
    /// How many accesses found no room.
    unlisted: u64,
    left_out: BTreeMap<Boundary, &'static str>,
    calls: CallLearner,
}

impl<'a> Learner<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        let denying = policy.engine.rules().iter().filter(|rule| rule.actions.contains(&Some(Action::Deny)));
        let mut refused = Refusals::default();
        denying.flat_map(|rule| rule.anchors()).for_each(|anchor| refused.add(anchor));
        let (wanted, trees, left_out, calls) = Default::default();
        Self { policy, wanted, refused, weight: 0, trees, unlisted: 0, left_out, calls }
    }

    fn leave_out(&mut self, path: Boundary, why: &'static str) {
        self.left_out.entry(path).or_insert(why);
        if self.left_out.len() > MOST_LEFT_OUT {
            self.left_out.pop_last();
        }
    }

    pub fn add(&mut self, record: &Record) {
        let path = record.exact_path();
        if !record.kind.is_file() {
            return self.calls.add(record, self.policy);
        } else if record.destination.is_some() {
            return;
        }
        if record.result == Outcome::Blocked && (!record.was_question() || record.resolution == Resolution::User) {
            self.refused.add(&path);
            self.leave_out(
                path,
                if record.resolution == Resolution::User { "you refused it" } else { "a rule denies it" },
            );
        } else if self.policy.judge(record.kind, &path, record.directory).action == Action::Deny {
            self.leave_out(path, "a rule denies it");
        } else if record.gates.iter().any(|key| !key.is_shared) {
            self.leave_out(path, "a layer that can only tighten asks about it");
        } else {
            for gate in &record.gates {
                self.want((gate.is_external, record.kind.level()), &path, record.directory);
            }
        }
    }

    fn want(&mut self, key: (bool, Level), path: &Boundary, is_dir: bool) {
        if self.trees.get(&key).is_some_and(|trees| path.and_above().any(|above| trees.contains(&above))) {
            return;
        }
        if self.weight > MOST_WEIGHT {
            self.unlisted += 1;
        } else if self.wanted.entry(key).or_default().insert(path.clone(), is_dir).is_none() {
            self.weight += weight_of(path);
            if self.weight > MOST_WEIGHT {
                self.make_room();
            }
        }
    }

    /// Replaces paths outside the workspace by their directories, from the deepest up, until half the room is free.
    fn make_room(&mut self) {
        let deepest = self.wanted.values().flat_map(Wanted::keys).map(|path| path.iter().count()).max().unwrap_or(0);
        let keys: Vec<_> = self.wanted.keys().copied().filter(|(external, _)| *external).collect();
        for depth in (1..=deepest).rev() {
            for key in &keys {
                let mut wanted = self.wanted.remove(key).unwrap_or_default();
                let mut trees = self.trees.remove(key).unwrap_or_default();
                for path in wanted.keys().filter(|path| path.iter().count() == depth) {
                    let directory = path.and_above().nth(1).filter(|directory| self.may_cover(directory));
                    trees.extend(
                        directory.filter(|directory| !trees.contains(directory) && !scope::is_repository(path)),
                    );
                }
                let is_beneath_tree = |path: &Boundary| path.and_above().skip(1).any(|above| trees.contains(&above));
                wanted.extend(trees.iter().map(|tree| (tree.clone(), false)));
                wanted.retain(|path, _| !is_beneath_tree(path));
                trees.retain(|tree| wanted.contains_key(tree));
                self.wanted.insert(*key, wanted);
                self.trees.insert(*key, trees);
            }
            self.weight = self.wanted.values().flat_map(Wanted::keys).map(weight_of).sum();
            if self.weight <= MOST_WEIGHT / 2 {
                return;
            }
        }
        // Trying again for each further path would gain as little.
        self.weight = MOST_WEIGHT + 1;
    }

    /// Whether a rule may cover all beneath a directory.
    fn may_cover(&self, directory: &Boundary) -> bool {
        let home = &self.policy.sources().places.home;
        // A later rule for the directory would overrule a denial that floats in the same gate.
        let floats = |rule: &&Arc<Rule>| {
            rule.gate.domain == Domain::External && rule.restricts(Kinds::ALL) && rule.anchors().next().is_none()
        };
        !scope::is_too_wide(directory, home, self.policy.workspace())
            && !self.refused.has_at_or_beneath(directory)
            && self.policy.engine.rules().iter().find(floats).is_none()
    }

    /// Replaces siblings by their directory, from the deepest up, and stops at a repository.
    /// In the result, `true` marks a directory that is covered only itself.
    fn fold(&self, wanted: &Wanted, external: bool) -> Wanted {
        let mut kept = Wanted::new();
        let mut levels: BTreeMap<usize, BTreeMap<Boundary, Vec<Boundary>>> = BTreeMap::new();
        let file = |levels: &mut BTreeMap<usize, BTreeMap<Boundary, Vec<Boundary>>>, path: &Boundary| {
            if let Some(parent) = path.and_above().nth(1) {
                levels.entry(path.components().count()).or_default().entry(parent).or_default().push(path.clone());
            }
        };
        for (path, &is_dir) in wanted {
            kept.insert(path.clone(), is_dir);
            file(&mut levels, path);
        }
        while let Some((_, directories)) = levels.pop_last().filter(|_| external) {
            for (directory, children) in directories {
                // Two directories may be neighbours by chance, and hold much more than was used.
                let files = children.iter().filter(|child| wanted.get(*child) == Some(&false)).count();
                let implied = files > 1
                    || children.len() > 2
                    || kept.contains_key(&directory)
                    || children[0].file_name().is_some_and(is_temporary);
                if implied
                    && self.may_cover(&directory)
                    && !children.iter().any(scope::is_repository)
                    && kept.insert(directory.clone(), false).is_none()
                {
                    file(&mut levels, &directory);
                }
            }
        }
        kept
    }

    /// The policy, as text.
    pub fn finish(mut self) -> Result<String, toml_edit::TomlError> {
        let policy = self.policy;
        let home = &policy.sources().places.home;
        let mut drafts = Vec::new();
        let mut trees: Vec<(bool, BTreeSet<Boundary>)> = Vec::new();
        // Changes come first, since what may be changed needs no rule for reading.
        for (&(external, level), wanted) in std::mem::take(&mut self.wanted).iter().rev() {
            let (mut own_trees, mut patterns) = (BTreeSet::new(), [Vec::new(), Vec::new()]);
            for (path, itself) in self.fold(wanted, external) {
                let all_trees =
                    || trees.iter().filter(|(gate, _)| *gate == external).map(|(_, set)| set).chain([&own_trees]);
                if path.and_above().any(|above| all_trees().any(|set| set.contains(&above))) {
                    continue;
                }
                let objection = [
                    (self.refused.has(&path), "it was refused"),
                    (!itself && self.refused.has_at_or_beneath(&path), "it holds something that was refused"),
                    (home.starts_with(&path), "it is, or holds, the home directory"),
                    (
                        path.file_name().is_some_and(is_temporary),
                        "the name is temporary, and its directory too wide to allow",
                    ),
                ];
                if let Some((_, why)) = objection.into_iter().find(|(holds, _)| *holds) {
                    self.leave_out(path, why);
                } else {
                    patterns[usize::from(itself)].push(edit::pattern_for(&path, home));
                    own_trees.extend((!itself).then_some(path));
                }
            }
            trees.push((external, own_trees));
            let filled = patterns.into_iter().zip([false, true]).filter(|(patterns, _)| !patterns.is_empty());
            drafts.extend(filled.map(|(patterns, directory_only)| Draft {
                allow: true,
                gate: if external { Gate::external() } else { Gate::path() },
                level,
                patterns,
                directory_only,
                comment: (!external).then_some(
                    "CAREFUL: this lifts a rule that guards these by name, as secrets or as files that run code later.",
                ),
            }));
        }
        drafts.extend(self.calls.drafts(policy));
        let guarding = if drafts.iter().any(|draft| draft.gate == Gate::host()) { GUARDING } else { "" };
        let mut text = edit::append(&[HEAD, guarding].concat(), &drafts)?;
        if drafts.is_empty() {
            let rest = if self.left_out.is_empty() && self.calls.left_out.is_empty() { "" } else { " else" };
            text += &format!("\n# Nothing{rest} that asked needs a rule.\n");
        }
        let paths = self.left_out.iter().map(|(path, why)| (present::path(path, home), *why));
        for (index, (subject, why)) in paths.chain(self.calls.left_out.into_iter().take(MOST_LEFT_OUT)).enumerate() {
            text += &format!("{}# Left out, because {why}: {subject}\n", if index == 0 { "\n" } else { "" });
        }
        if self.unlisted > 0 {
            text += &format!("\n# Left out, because no policy can list so many: {} more accesses\n", self.unlisted);
        }
        Ok(text)
    }
}
