//! The session's knowledge of its sensitive files, and its judgement of each change to one.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::caches::{Fingerprint, PackageCaches};
use super::content::{Content, ContentForm, ProposedChange};
use super::git::{CONFIG_CAUSE, GitFileFinder, HOOK_CAUSE, layout};
use super::memory::{ContentMemory, KnownVersions};
use super::review::ChangeReview;
use super::structure::{self, Assessment, Versions};
use super::{credentials, keys};
use crate::access::{Kind, Level, Location, Party, RealPath, Subject, is_temporary};
use crate::host::OnDisk;
use crate::policy::{Action, Gate, Inspection, Origin, Policy, Rule, Verdict, actions};

/// The preset that has the guard follow git's settings.
const PRESET: &str = "default";
/// The bits of a mode whose setting asks, except on a cache's directory: setuid, setgid, and writing by everyone.
const DANGEROUS_MODE_BITS: u32 = 0o6002;

/// One file that is about to change.
pub struct InspectedFile<'a> {
    pub policy: &'a Policy,
    pub path: &'a RealPath,
    /// Whether the caller may read a file. Comparing with a file that it may not read would tell it what that file
    /// holds.
    pub may_read: &'a dyn Fn(&RealPath) -> bool,
}

/// How far a file that is being written has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteProgress {
    /// What has been written is the start of content that would pass.
    StartOfKnown,
    /// What has been written breaks off where no whole file would.
    Unfinished,
    /// What has been written may be the whole file, and is judged now.
    Whole,
}

/// Judges the changes to one session's sensitive files. None of its locks is held while another is taken.
pub struct Inspector {
    finder: GitFileFinder,
    memory: Mutex<ContentMemory>,
    caches: Mutex<PackageCaches>,
}

fn is_cache_rule(rule: &Rule) -> bool {
    rule.inspection == Some(Inspection::Unpacked)
}

/// The rule for a file that git's settings refer to, unless the user's own rules allow writing it.
fn rule_for(policy: &Policy, path: &RealPath, inspection: Inspection, cause: &str) -> Option<Arc<Rule>> {
    let is_lifted =
        policy.deciding_rule(&Gate::path(), Kind::Write, path).is_some_and(|rule| !rule.origin.is_built_in());
    let rule = Rule {
        pattern: cause.into(),
        entry: ["all that git's settings refer to".into()].into(),
        actions: actions(Kind::Write.into(), Action::Ask),
        inspection: Some(inspection),
        reason: Some("git runs this, or what it names, later and outside the guard.".into()),
        origin: Origin::preset(PRESET),
        ..Rule::default()
    };
    (!is_lifted).then(|| Arc::new(rule))
}

/// Whether `path` lies in a package cache, or holds one.
fn overlaps_cache(policy: &Policy, path: &RealPath) -> bool {
    let rules = policy.engine.rules().iter().filter(|rule| is_cache_rule(rule));
    rules.flat_map(|rule| rule.anchors()).any(|cache| cache.overlaps(path))
}

/// The entry of a cache that `path` lies in.
fn cache_entry_of(policy: &Policy, path: &RealPath, is_dir: bool) -> Option<RealPath> {
    let is_cached = |path: &RealPath, is_dir| {
        let asking = |party| policy.verdict(&Subject::file(Kind::Write, path, is_dir), || party).asking;
        Party::BOTH.into_iter().flat_map(asking).any(|rule| is_cache_rule(&rule))
    };
    if !is_cached(path, is_dir) {
        return None;
    }
    let topmost = path.with_ancestors().skip(1).take_while(|above| is_cached(above, true)).last();
    Some(topmost.unwrap_or_else(|| path.clone()))
}

/// Whether an editor might write `path` under the name `temporary` first: a longer or a temporary name beside it.
fn is_temporary_for(temporary: &RealPath, path: &RealPath) -> bool {
    temporary.parent() == path.parent()
        && (temporary.bytes().starts_with(path.bytes()) || temporary.file_name().is_some_and(is_temporary))
}

impl Inspector {
    pub fn new(policy: &Policy) -> Self {
        let finder = GitFileFinder::new(policy.workspace().clone(), policy.sources().places.home.clone());
        Self { finder, memory: Mutex::default(), caches: Mutex::default() }
    }

    /// The finder, if the policy has the guard follow git's settings.
    fn finder(&self, policy: &Policy) -> Option<&GitFileFinder> {
        policy.presets.contains(&PRESET).then_some(&self.finder)
    }

    /// Has the finder read the repositories around `path` now. It goes on guarding whatever they refer to.
    fn scan_repositories_around(&self, policy: &Policy, path: &RealPath) {
        if let Some(finder) = self.finder(policy) {
            finder.find(path);
        }
    }

    // Which files are inspected

    /// Whether git's settings may have writing at `path` ask, although no pattern does.
    pub fn may_guard(&self, policy: &Policy, path: &RealPath) -> bool {
        self.finder(policy).is_some_and(|finder| finder.find(path).is_some())
    }

    /// Corrects what the patterns say by what is on the disk.
    pub fn adjust(&self, policy: &Policy, subject: &Subject, verdict: &mut Verdict) {
        let path = subject.path();
        if subject.level() == Level::Read {
            if verdict.asking.iter().any(|rule| rule.only_for_credentials) && !credentials::may_be_in(path) {
                verdict.drop_asking(|rule| rule.only_for_credentials);
            }
        } else if subject.kind() == Kind::Delete && verdict.location == Location::Inside {
            verdict.drop_asking(|rule| rule.frees_removal);
        } else if subject.kind() == Kind::Write && verdict.action != Action::Deny {
            self.adjust_write(policy, subject, verdict);
        }
    }

    /// A write to a new entry of a cache does not ask. A write to a file that git's settings refer to does.
    fn adjust_write(&self, policy: &Policy, subject: &Subject, verdict: &mut Verdict) {
        let path = subject.path();
        if verdict.asking.iter().any(|rule| is_cache_rule(rule)) {
            if self.is_in_new_entry(policy, path, subject.is_dir()) {
                verdict.drop_asking(is_cache_rule);
            }
        } else if !verdict.asking.iter().any(|rule| rule.gate == Gate::path())
            && let Some(found) = self.finder(policy).and_then(|finder| finder.find(path))
            && let Some(rule) = rule_for(policy, path, found.inspection, found.cause)
        {
            verdict.add(Action::Ask, &rule);
        }
    }

    /// Whether `path` lies in an entry of a cache that the session has made, or is about to make.
    fn is_in_new_entry(&self, policy: &Policy, path: &RealPath, is_dir: bool) -> bool {
        let caches = self.caches.lock();
        if path.with_ancestors().any(|above| caches.has_made(&above)) {
            return true;
        }
        drop(caches);
        let Some(entry) = cache_entry_of(policy, path, is_dir) else { return false };
        if entry.lstat().is_ok() {
            return false;
        }
        // What lies beneath a missing entry can come there only with the entry, which is judged itself.
        entry != *path || !self.caches.lock().was_occupied(&entry)
    }

    /// Examples of the names beneath `path` that git's settings have guarded.
    pub fn guarded_beneath(&self, policy: &Policy, path: &RealPath) -> Vec<RealPath> {
        self.finder(policy).map(|finder| finder.beneath(path)).unwrap_or_default()
    }

    /// A guarded file that a repository in `directory` would no longer find after a move.
    pub fn left_behind_by(&self, policy: &Policy, directory: &RealPath) -> Option<RealPath> {
        self.finder(policy)?.left_behind_by(directory)
    }

    /// Whether a directory that is moved to `path` could take the place of entries of a cache.
    pub fn may_replace_entries(&self, policy: &Policy, path: &RealPath) -> bool {
        self.caches.lock().was_occupied(path) || (overlaps_cache(policy, path) && path.lstat().is_ok())
    }

    /// The files that would come into force if the directory of `case` became a git directory, and that would have
    /// asked had it been one when they were written. Each comes with the rule that asks, and with what its question
    /// shows.
    pub fn review_new_git_dir(&self, case: &InspectedFile) -> Vec<(RealPath, Arc<Rule>, ChangeReview)> {
        if self.finder(case.policy).is_none() {
            return Vec::new();
        }
        let mut files = vec![(case.path.child("config"), Inspection::GitConfig, CONFIG_CAUSE)];
        let hooks = case.path.child("hooks");
        if hooks.is_directory() {
            files.extend(layout::HOOKS.map(|hook| (hooks.child(hook), Inspection::Content, HOOK_CAUSE)));
        } else {
            files.push((hooks, Inspection::Content, HOOK_CAUSE));
        }

        let mut reviews = Vec::new();
        for (path, inspection, cause) in files {
            let deciding = case.policy.deciding_rule(&Gate::path(), Kind::Write, &path);
            let is_guarded_already = deciding.is_some_and(|rule| rule.restricts(Kind::Write.into()));
            let Ok(metadata) = path.lstat() else { continue };
            if is_guarded_already || metadata.is_dir() {
                continue;
            }
            let Some(rule) = rule_for(case.policy, &path, inspection.clone(), cause) else { continue };
            if let Some(review) = self.review_as_new(&InspectedFile { path: &path, ..*case }, &inspection, &metadata) {
                reviews.push((path, rule, review));
            }
        }
        reviews
    }

    /// Judges an existing file as if it were being written for the first time. Gives `None` if it passes.
    fn review_as_new(
        &self,
        case: &InspectedFile,
        inspection: &Inspection,
        metadata: &Metadata,
    ) -> Option<ChangeReview> {
        // A file with a second name can be changed through that, so its present content proves nothing.
        if let Some(content) = Content::at(case.path)
            && metadata.nlink() == 1
            && (case.may_read)(case.path)
        {
            let known = self.memory.lock().get(case.path).unwrap_or_default();
            return self.review_content(case, inspection, &known, None, &content);
        }
        Some(ChangeReview::of_unknown(&format!("{:?}", ProposedChange::to_unknown_file(metadata))))
    }

    /// The rule against changing a dependency's file in place, if a package manager has hard-linked it from its cache.
    pub fn rule_for_linked(&self, policy: &Policy, path: &RealPath) -> Option<Arc<Rule>> {
        let is_installed = path.iter().any(|name| name == "site-packages" || name == "node_modules");
        if !is_installed || self.finder(policy).is_none() {
            return None;
        }
        let has_other_names = path.lstat().is_ok_and(|metadata| metadata.is_file() && metadata.nlink() > 1);
        if !has_other_names {
            return None;
        }
        let rule = rule_for(policy, path, Inspection::Content, "a dependency's file with another name")?;
        let reason = Some("It is probably a package cache's file too, which other projects run.".into());
        Some(Arc::new(Rule { inspection: None, entry: Arc::default(), reason, ..Rule::clone(&rule) }))
    }

    // Which changes pass

    /// The known versions of a file. If the session touches it for the first time, `current` is remembered as its
    /// original.
    fn touch(&self, path: &RealPath, current: Option<&Content>) -> KnownVersions {
        let mut memory = self.memory.lock();
        memory.note_original(path, current.cloned());
        memory.get(path).unwrap_or_default()
    }

    /// Whether only known content may be written to a file.
    fn is_held_to_content(&self, policy: &Policy, path: &RealPath, is_dir: bool) -> bool {
        let subject = Subject::file(Kind::Write, path, is_dir);
        let mut verdict = policy.judge(Kind::Write, path, is_dir);
        self.adjust(policy, &subject, &mut verdict);
        verdict.asking.iter().any(|rule| rule.inspection == Some(Inspection::Content))
    }

    /// The content of the file in the same place of the workspace, if this one lies in a work tree or clone inside the
    /// workspace. That file must be guarded too, or it could be given any content first.
    fn workspace_counterpart(&self, case: &InspectedFile) -> Option<Content> {
        let policy = case.policy;
        let workspace = policy.workspace();
        let is_in_git_dir =
            case.path.strip_prefix(workspace).ok()?.iter().any(|name| name.eq_ignore_ascii_case(".git"));
        // Removing a work tree may begin with its `.git`.
        let is_or_was_there = |path: RealPath| path.lstat().is_ok() || self.memory.lock().get(&path).is_some();
        let mut directories = case.path.with_ancestors().skip(1).take_while(|above| above != workspace);
        let top = directories.find(|above| is_or_was_there(above.child(".git")))?;
        let counterpart = workspace.child(case.path.strip_prefix(&top).ok()?);
        let are_guarded_alike = self.is_held_to_content(policy, case.path, false)
            && self.is_held_to_content(policy, &counterpart, false)
            && !self.is_held_to_content(policy, &top, true);
        if !are_guarded_alike || is_in_git_dir || !(case.may_read)(&counterpart) {
            return None;
        }
        Content::at(&counterpart)
    }

    /// Whether removing the file loses nothing, because the workspace has the same one.
    pub fn is_spare_copy(&self, case: &InspectedFile) -> bool {
        (case.may_read)(case.path)
            && self.workspace_counterpart(case).is_some_and(|counterpart| Some(counterpart) == Content::at(case.path))
    }

    /// Whether the file's writes can be inspected one by one.
    pub fn can_follow_writes(case: &InspectedFile) -> bool {
        (case.may_read)(case.path) && Content::at(case.path).is_some()
    }

    /// Whether the change would leave the file exactly as it is.
    pub fn changes_nothing(case: &InspectedFile, change: &ProposedChange) -> bool {
        let ProposedChange::Content(new) = change else { return false };
        (case.may_read)(case.path) && Content::at(case.path).as_ref() == Some(new)
    }

    /// Judges a change under `inspection`. Gives `None` if it passes, and otherwise what its question is to show.
    pub fn review(
        &self,
        case: &InspectedFile,
        inspection: &Inspection,
        change: &ProposedChange,
    ) -> Option<ChangeReview> {
        // What the file refers to must be known before it changes, since it can be changed back.
        self.scan_repositories_around(case.policy, case.path);
        let path = case.path;
        let old = Content::at(path);
        let mut known = self.touch(path, old.as_ref());
        let is_visible = path.lstat().is_err() || (old.is_some() && (case.may_read)(path));
        match change {
            ProposedChange::NewFile | ProposedChange::Harmless => None,
            ProposedChange::Open => Some(ChangeReview::of_unknown("open")),
            ProposedChange::Unknown(description) => Some(ChangeReview::of_unknown(description)),
            ProposedChange::Mode(mode) => self.review_mode(case, inspection, &known, old, *mode),
            ProposedChange::Content(new) | ProposedChange::Moved(_, new) if !is_visible => {
                Some(ChangeReview::without_diff(new))
            }
            ProposedChange::Moved(from, new) if !(case.may_read)(from) => Some(ChangeReview::without_diff(new)),
            ProposedChange::Moved(from, new) => {
                // In a guarded directory, writing the editor's temporary file has asked already.
                if is_temporary_for(from, path) {
                    known.approved.extend(self.memory.lock().get(from).unwrap_or_default().approved);
                }
                self.review_content(case, inspection, &known, old, new)
            }
            ProposedChange::Content(new) => self.review_content(case, inspection, &known, old, new),
        }
    }

    /// Judges the change of a file's content from `old` to `new`. Gives `None` if it passes.
    fn review_content(
        &self,
        case: &InspectedFile,
        inspection: &Inspection,
        known: &KnownVersions,
        old: Option<Content>,
        new: &Content,
    ) -> Option<ChangeReview> {
        let is_approved = |approved: &Content| {
            approved.bytes == new.bytes && (approved.form == ContentForm::Symlink) == (new.form == ContentForm::Symlink)
        };
        let is_harmlessly_empty = new.bytes.is_empty() && old.is_none();
        let was_there = (case.may_read)(case.path)
            && (known.original.iter().chain(&old).any(|earlier| new.is_covered_by(earlier))
                || self.caches.lock().removed(case.path).is_some_and(|removed| removed.matches(new)));
        if is_harmlessly_empty
            || was_there
            || known.approved.iter().any(is_approved)
            || self.workspace_counterpart(case).is_some_and(|counterpart| new.is_covered_by(&counterpart))
        {
            return None;
        }
        let original = match &known.original {
            Some(original) if (case.may_read)(case.path) => Some(original),
            _ => None,
        };
        match structure::assess(case.policy, inspection, case.path, &Versions { original, old: old.as_ref(), new }) {
            Assessment::Harmless => None,
            Assessment::Unparsable => Some(ChangeReview::without_diff(new)),
            // A file that was removed and made again is best compared with what it was.
            Assessment::NeedsQuestion => {
                let base = old.filter(|old| !old.bytes.is_empty()).or(original.cloned());
                Some(ChangeReview::with_diff(base, new))
            }
        }
    }

    /// Judges new permissions or, if `mode` is `None`, a new ACL. Gives `None` if the change passes. Permissions matter
    /// where they decide whether a file runs, or let others write it.
    fn review_mode(
        &self,
        case: &InspectedFile,
        inspection: &Inspection,
        known: &KnownVersions,
        old: Option<Content>,
        mode: Option<u32>,
    ) -> Option<ChangeReview> {
        let metadata = case.path.lstat().ok()?;
        let ask_without_diff = || Some(ChangeReview::of_unknown(&format!("mode {mode:?}")));
        // go opens the directories of its cache to everyone before it removes them.
        let is_cache_directory = metadata.is_dir() && *inspection == Inspection::Unpacked;
        let adds_dangerous_bits = mode.is_some_and(|mode| mode & !metadata.mode() & DANGEROUS_MODE_BITS != 0);
        if adds_dangerous_bits && !is_cache_directory {
            return ask_without_diff();
        }
        if metadata.is_dir() || metadata.len() == 0 {
            return None;
        }
        let new_form = mode.map(ContentForm::of_mode);
        let may_be_run = matches!(inspection, Inspection::Content | Inspection::Unpacked);
        if new_form.is_some_and(|form| !may_be_run || form == ContentForm::of_mode(metadata.mode())) {
            return None;
        }

        let Some(old) = old else { return ask_without_diff() };
        if !(case.may_read)(case.path) {
            return ask_without_diff();
        }
        // An ACL may make the file executable.
        let new = Content { form: new_form.unwrap_or(ContentForm::Executable), ..old.clone() };
        let is_as_removed = |removed: Fingerprint| removed.form() == new.form && removed.matches(&new);
        let was_there =
            known.original.as_ref() == Some(&new) || self.caches.lock().removed(case.path).is_some_and(is_as_removed);
        if was_there || known.approved.iter().any(|approved| approved.bytes == old.bytes) {
            None
        } else if mode.is_some() {
            Some(ChangeReview::with_diff(Some(old), &new))
        } else {
            ask_without_diff()
        }
    }

    /// How far a file has come of which `bytes` have been written, which says whether it can be judged yet.
    pub fn progress(&self, case: &InspectedFile, inspection: &Inspection, bytes: &[u8]) -> WriteProgress {
        if !(case.may_read)(case.path) {
            return WriteProgress::Whole;
        }
        let current = Content::at(case.path);
        let known = self.touch(case.path, current.as_ref());
        let counterpart = self.workspace_counterpart(case);
        let all: Vec<&Content> =
            known.original.iter().chain(&known.approved).chain(&current).chain(&counterpart).collect();
        if all.iter().any(|content| *content.bytes == *bytes) {
            WriteProgress::Whole
        } else if all.iter().any(|content| content.bytes.starts_with(bytes)) {
            WriteProgress::StartOfKnown
        } else if self.caches.lock().removed(case.path).is_some_and(|removed| removed.length > bytes.len())
            || (matches!(inspection, Inspection::Json(_)) && keys::is_unfinished_json(bytes))
        {
            WriteProgress::Unfinished
        } else {
            WriteProgress::Whole
        }
    }

    // What the session has done

    /// Remembers a file's content. This must come before the file is changed with no review, so that it can be changed
    /// back with no question.
    pub fn note_touched(&self, path: &RealPath) {
        self.touch(path, Content::at(path).as_ref());
    }

    /// Notes that the user has approved a change, whose content then passes from now on.
    pub fn note_approved(&self, path: &RealPath, review: &ChangeReview) {
        let mut memory = self.memory.lock();
        memory.contested.remove(path);
        if let Some(content) = &review.new {
            memory.note_approved(path, content);
        }
    }

    /// Notes that a change to `path` needs an approval.
    pub fn note_contested(&self, path: &RealPath) {
        let mut memory = self.memory.lock();
        if memory.get(path).is_some() {
            memory.contested.insert(path.clone());
        }
    }

    /// Whether the file has content, and the last change to it was not approved. Programs remove a file that
    /// they have failed to write, so removing this one has to ask.
    pub fn is_contested(&self, path: &RealPath) -> bool {
        let is_contested = self.memory.lock().contested.contains(path);
        is_contested && path.lstat().is_ok_and(|found| found.is_file() && found.len() > 0)
    }

    /// Remembers an inspected file. This must come before the file is removed or moved away, so that it can be put back
    /// with no question.
    pub fn note_removal(&self, policy: &Policy, path: &RealPath, is_dir: bool) {
        let Some(entry) = cache_entry_of(policy, path, is_dir) else {
            // What the file refers to must be known before it goes, since it can be put back.
            self.scan_repositories_around(policy, path);
            self.note_touched(path);
            return;
        };
        let is_old = !self.caches.lock().has_made(&entry);
        let fingerprint = if is_old { Content::at(path).as_ref().map(Fingerprint::of) } else { None };
        let mut caches = self.caches.lock();
        if is_old || entry == *path {
            caches.note_vacated(&entry);
        }
        if let Some(fingerprint) = fingerprint {
            caches.note_removed(path, fingerprint);
        }
    }

    /// Notes that the session has made `path`. An entry that it has removed before stays an old one, unless making it
    /// again `was_approved`.
    pub fn note_made(&self, policy: &Policy, path: &RealPath, is_dir: bool, was_approved: bool) {
        if cache_entry_of(policy, path, is_dir).as_ref() == Some(path) {
            let mut caches = self.caches.lock();
            if was_approved || !caches.was_occupied(path) {
                caches.note_made(path.clone());
            }
        }
    }

    /// Notes that a directory has left `from`, with any repositories and entries of caches in it.
    pub fn note_move(&self, policy: &Policy, from: &RealPath) {
        if overlaps_cache(policy, from) && cache_entry_of(policy, from, true).is_none() {
            self.caches.lock().note_vacated(from);
        }
        self.finder.note_change();
    }

    /// Notes that an inspected file has changed, and git's settings with it.
    pub fn note_change(&self, policy: &Policy, path: &RealPath) {
        self.finder.note_change();
        // A new `.git` may lead far from its own directory, where no later change would come across it.
        if layout::is_named(path, ".git") {
            self.scan_repositories_around(policy, path);
        }
    }
}
