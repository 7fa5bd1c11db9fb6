//! `review --suggest`: the smallest sensible policy under which a session would have had no questions.

use std::collections::{BTreeMap, BTreeSet};

use super::calls::CallSuggester;
use super::refusals::RefusedPaths;
use crate::access::{Kinds, Level, RealPath, is_temporary};
use crate::journal::{AccessOutcome, LogRecord, Resolution};
use crate::policy::edit::{self, NewRule};
use crate::policy::{Action, Domain, Gate, Policy, Rule};
use crate::present;
use crate::session::scope;

const HEAD: &str = "\
# Suggested by `pathward review --suggest`. Read it, and then pass it with --policy,
# or copy its rules into your own policy, whose place `pathward status` shows.
version = 1
";
/// Rules on hosts hold only with this setting.
const GUARD_NETWORK: &str = "\n[sandbox]\nnetwork = \"guarded\"\n";
const PATH_GATE_WARNING: &str =
    "CAREFUL: this lifts a rule that guards these by name, as secrets or as files that run code later.";

/// How many bytes of memory the wanted paths may take. A policy could not list that many anyway.
const MAX_MEMORY: usize = 12 << 20;
/// How many paths, and how many calls, the comments on what was left out name.
const MAX_LEFT_OUT: usize = 20;

/// Roughly how many bytes a path takes in a map.
fn memory_of(path: &RealPath) -> usize {
    path.bytes().len() + 100
}

/// The two gates in which a rule on files can be suggested.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum FileGate {
    Path,
    External,
}

/// What the paths of one suggested rule have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RuleKey {
    gate: FileGate,
    level: Level,
}

impl RuleKey {
    fn new_rule(self, patterns: Vec<String>, coverage: Coverage) -> NewRule {
        let (gate, comment) = match self.gate {
            FileGate::Path => (Gate::path(), Some(PATH_GATE_WARNING)),
            FileGate::External => (Gate::external(), None),
        };
        let directory_only = coverage == Coverage::DirectoryOnly;
        NewRule { allow: true, gate, level: self.level, patterns, directory_only, comment }
    }
}

/// How much a rule for a path has to cover.
#[derive(Clone, Copy, PartialEq)]
enum Coverage {
    /// A file, or a directory with all beneath it.
    Tree,
    /// A directory itself, and nothing in it.
    DirectoryOnly,
}

/// The paths that one rule has to allow.
type Wanted = BTreeMap<RealPath, Coverage>;

/// Paths by their depth, and then by their directory.
type SiblingsByDepth = BTreeMap<usize, BTreeMap<RealPath, Vec<RealPath>>>;

fn add_to_siblings(siblings: &mut SiblingsByDepth, path: &RealPath) {
    if let Some(parent) = path.with_ancestors().nth(1) {
        siblings.entry(path.components().count()).or_default().entry(parent).or_default().push(path.clone());
    }
}

/// Takes in the records of a log, and writes a policy for them.
pub struct Suggester<'a> {
    policy: &'a Policy,
    wanted: BTreeMap<RuleKey, Wanted>,
    /// What the user refused or a rule denied, which no suggestion may cover.
    refused: RefusedPaths,
    /// Roughly how many bytes `wanted` takes.
    memory: usize,
    /// Directories that stand for all that is wanted beneath them, because that was too much to keep.
    collapsed: BTreeMap<RuleKey, BTreeSet<RealPath>>,
    /// How many accesses found no room in `wanted`.
    unlisted: u64,
    /// The first few paths that get no rule, each with the cause.
    left_out: BTreeMap<RealPath, &'static str>,
    calls: CallSuggester,
}

impl<'a> Suggester<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        let denying = policy.engine.rules().iter().filter(|rule| rule.actions.contains(&Some(Action::Deny)));
        let mut refused = RefusedPaths::default();
        for anchor in denying.flat_map(|rule| rule.anchors()) {
            refused.add(anchor);
        }
        Self {
            policy,
            wanted: BTreeMap::new(),
            refused,
            memory: 0,
            collapsed: BTreeMap::new(),
            unlisted: 0,
            left_out: BTreeMap::new(),
            calls: CallSuggester::default(),
        }
    }

    fn home(&self) -> &'a RealPath {
        &self.policy.sources().places.home
    }

    fn leave_out(&mut self, path: RealPath, why: &'static str) {
        self.left_out.entry(path).or_insert(why);
        if self.left_out.len() > MAX_LEFT_OUT {
            self.left_out.pop_last();
        }
    }

    pub fn add(&mut self, record: &LogRecord) {
        if !record.kind.is_file() {
            self.calls.add(record, self.policy);
            return;
        }
        // A refused move or link gets no rule.
        if record.destination.is_some() {
            return;
        }
        let path = record.exact_path();
        let is_by_user = record.resolution == Resolution::User;
        if record.result == AccessOutcome::Blocked && (is_by_user || !record.was_question()) {
            self.refused.add(&path);
            self.leave_out(path, if is_by_user { "you refused it" } else { "a rule denies it" });
        } else if self.policy.judge(record.kind, &path, record.directory).action == Action::Deny {
            self.leave_out(path, "a rule denies it");
        } else if record.gates.iter().any(|gate| !gate.is_shared) {
            self.leave_out(path, "a layer that can only tighten asks about it");
        } else {
            let coverage = if record.directory { Coverage::DirectoryOnly } else { Coverage::Tree };
            for asking in &record.gates {
                let gate = if asking.is_external { FileGate::External } else { FileGate::Path };
                self.want(RuleKey { gate, level: record.kind.level() }, &path, coverage);
            }
        }
    }

    fn want(&mut self, key: RuleKey, path: &RealPath, coverage: Coverage) {
        if self.collapsed.get(&key).is_some_and(|trees| path.with_ancestors().any(|above| trees.contains(&above))) {
            return;
        }
        if self.memory > MAX_MEMORY {
            self.unlisted += 1;
            return;
        }
        let is_new = self.wanted.entry(key).or_default().insert(path.clone(), coverage).is_none();
        if is_new {
            self.memory += memory_of(path);
            if self.memory > MAX_MEMORY {
                self.make_room();
            }
        }
    }

    /// Replaces paths outside the workspace by their directories, from the deepest up, until half the memory is free.
    fn make_room(&mut self) {
        let deepest = self.wanted.values().flat_map(Wanted::keys).map(|path| path.iter().count()).max().unwrap_or(0);
        let keys: Vec<RuleKey> = self.wanted.keys().copied().filter(|key| key.gate == FileGate::External).collect();
        for depth in (1..=deepest).rev() {
            for &key in &keys {
                self.collapse(key, depth);
            }
            self.memory = self.wanted.values().flat_map(Wanted::keys).map(memory_of).sum();
            if self.memory <= MAX_MEMORY / 2 {
                return;
            }
        }
        // From now on the memory counts as full, since trying again for each further path would gain as little.
        self.memory = MAX_MEMORY + 1;
    }

    /// Replaces the wanted paths of one depth by their directories, where a rule may cover those.
    fn collapse(&mut self, key: RuleKey, depth: usize) {
        let mut wanted = self.wanted.remove(&key).unwrap_or_default();
        let mut trees = self.collapsed.remove(&key).unwrap_or_default();
        for path in wanted.keys().filter(|path| path.iter().count() == depth) {
            if let Some(directory) = path.with_ancestors().nth(1)
                && self.may_cover(&directory)
                && !trees.contains(&directory)
                && !scope::is_repository(path)
            {
                trees.insert(directory);
            }
        }
        let is_beneath_tree = |path: &RealPath| path.with_ancestors().skip(1).any(|above| trees.contains(&above));
        wanted.extend(trees.iter().map(|tree| (tree.clone(), Coverage::Tree)));
        wanted.retain(|path, _| !is_beneath_tree(path));
        trees.retain(|tree| wanted.contains_key(tree));
        self.wanted.insert(key, wanted);
        self.collapsed.insert(key, trees);
    }

    /// Whether a rule may cover all beneath a directory.
    fn may_cover(&self, directory: &RealPath) -> bool {
        // A restriction with no anchor can match anywhere, and a later rule for the directory would overrule it there.
        let restricts_anywhere = |rule: &Rule| {
            rule.gate.domain == Domain::External && rule.restricts(Kinds::ALL) && rule.anchors().next().is_none()
        };
        !scope::is_too_wide(directory, self.home(), self.policy.workspace())
            && !self.refused.has_at_or_beneath(directory)
            && !self.policy.engine.rules().iter().any(|rule| restricts_anywhere(rule))
    }

    /// Gives `wanted` together with the directories that are to stand for the siblings in them. It works from the
    /// deepest paths up, and stops at a repository.
    fn with_common_directories(&self, wanted: &Wanted) -> Wanted {
        let mut result = wanted.clone();
        let mut siblings = SiblingsByDepth::new();
        for path in wanted.keys() {
            add_to_siblings(&mut siblings, path);
        }
        while let Some((_, directories)) = siblings.pop_last() {
            for (directory, children) in directories {
                // Two files are enough. Two directories may be neighbours by chance, and hold much more than was used.
                let files = children.iter().filter(|child| wanted.get(*child) == Some(&Coverage::Tree)).count();
                let is_implied = files > 1
                    || children.len() > 2
                    || result.contains_key(&directory)
                    || children[0].file_name().is_some_and(is_temporary);
                if !is_implied || !self.may_cover(&directory) || children.iter().any(scope::is_repository) {
                    continue;
                }
                let is_new = result.insert(directory.clone(), Coverage::Tree).is_none();
                if is_new {
                    add_to_siblings(&mut siblings, &directory);
                }
            }
        }
        result
    }

    /// Why no rule is suggested for `path`, or `None` if one is.
    fn objection_to(&self, path: &RealPath, coverage: Coverage) -> Option<&'static str> {
        if self.refused.has(path) {
            Some("it was refused")
        } else if coverage == Coverage::Tree && self.refused.has_at_or_beneath(path) {
            Some("it holds something that was refused")
        } else if self.home().starts_with(path) {
            Some("it is, or holds, the home directory")
        } else if path.file_name().is_some_and(is_temporary) {
            Some("the name is temporary, and its directory too wide to allow")
        } else {
            None
        }
    }

    /// The rules to suggest for files. A path that gets none is added to `left_out`.
    fn new_file_rules(&mut self) -> Vec<NewRule> {
        let mut new_rules = Vec::new();
        let mut allowed_trees: BTreeMap<FileGate, BTreeSet<RealPath>> = BTreeMap::new();
        // Within a gate, changes come first, since what may be changed needs no rule for reading.
        for (key, wanted) in std::mem::take(&mut self.wanted).into_iter().rev() {
            let wanted = match key.gate {
                FileGate::External => self.with_common_directories(&wanted),
                FileGate::Path => wanted,
            };
            let allowed = allowed_trees.entry(key.gate).or_default();
            let mut tree_patterns = Vec::new();
            let mut directory_patterns = Vec::new();
            // A directory is sorted before the paths in it, so those are found to be covered.
            for (path, coverage) in wanted {
                if path.with_ancestors().any(|above| allowed.contains(&above)) {
                    continue;
                }
                if let Some(why) = self.objection_to(&path, coverage) {
                    self.leave_out(path, why);
                    continue;
                }
                let pattern = edit::pattern_for(&path, self.home());
                match coverage {
                    Coverage::Tree => {
                        tree_patterns.push(pattern);
                        allowed.insert(path);
                    }
                    Coverage::DirectoryOnly => directory_patterns.push(pattern),
                }
            }
            if !tree_patterns.is_empty() {
                new_rules.push(key.new_rule(tree_patterns, Coverage::Tree));
            }
            if !directory_patterns.is_empty() {
                new_rules.push(key.new_rule(directory_patterns, Coverage::DirectoryOnly));
            }
        }
        new_rules
    }

    /// The comments that say what was left out, and why.
    fn left_out_comments(&self) -> String {
        let paths = self.left_out.iter().map(|(path, why)| (present::path(path, self.home()), why));
        let calls = self.calls.left_out.iter().take(MAX_LEFT_OUT).map(|(call, why)| (call.clone(), why));
        let mut text: String =
            paths.chain(calls).map(|(subject, why)| format!("# Left out, because {why}: {subject}\n")).collect();
        if !text.is_empty() {
            text.insert(0, '\n');
        }
        if self.unlisted > 0 {
            text += &format!("\n# Left out, because no policy can list so many: {} more accesses\n", self.unlisted);
        }
        text
    }

    /// Gives the text of the policy.
    pub fn finish(mut self) -> Result<String, toml_edit::TomlError> {
        let mut new_rules = self.new_file_rules();
        new_rules.extend(self.calls.new_rules(self.policy));
        let mut head = HEAD.to_owned();
        if new_rules.iter().any(|new_rule| new_rule.gate == Gate::host()) {
            head += GUARD_NETWORK;
        }
        let mut text = edit::append(&head, &new_rules)?;
        if new_rules.is_empty() {
            let rest = if self.left_out.is_empty() && self.calls.left_out.is_empty() { "" } else { " else" };
            text += &format!("\n# Nothing{rest} that asked needs a rule.\n");
        }
        Ok(text + &self.left_out_comments())
    }
}
