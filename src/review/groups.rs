//! Folds any number of records into a bounded number of groups.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;

use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHasher};

use crate::access::{Level, RealPath};
use crate::journal::{AccessOutcome, LogRecord, LogTotals, Resolution};
use crate::present;

/// Past this many groups, they are formed from directories one level higher.
const MAX_GROUPS: usize = 5000;
/// Once there have been too many groups, no more components of a directory than this tell them apart.
const MAX_DEPTH: usize = 32;
/// How many of a group's paths, and of its calls, are remembered.
const MAX_EXAMPLES: usize = 5;
/// How many buckets the timeline has at most.
const MAX_BUCKETS: i64 = 96;

/// How worrying an access is, the most worrying first. The page uses the variants' names as CSS classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Concern {
    /// An attempt on the guard itself.
    Guard,
    /// An attempt to read what a rule guards by name.
    Secret,
    Blocked,
    Approved,
}

impl Concern {
    pub fn of(record: &LogRecord) -> Self {
        // The external gate speaks of places. Any other gate that stops a read guards a secret.
        let is_guarded_by_name = if record.was_question() {
            record.gates.iter().any(|gate| !gate.is_external)
        } else {
            record.rule.as_ref().is_some_and(|rule| !rule.is_default)
        };
        match (record.result, record.resolution) {
            (AccessOutcome::Allowed, _) => Self::Approved,
            (_, Resolution::SelfProtection) => Self::Guard,
            _ if is_guarded_by_name && record.kind.level() == Level::Read => Self::Secret,
            _ => Self::Blocked,
        }
    }
}

/// Accesses of one kind by one program in one directory, settled in the same way.
pub struct Group {
    pub directory: RealPath,
    /// The first record, which stands for the rest in all but its path.
    pub first: LogRecord,
    /// The time of the latest record.
    pub last: Timestamp,
    pub count: u64,
    /// The first few paths. There is always at least one.
    pub paths: Vec<RealPath>,
    /// The first few command lines, tools or endpoints, as they are shown.
    pub calls: Vec<String>,
    /// There are other paths or calls than those listed.
    pub has_more: bool,
}

impl Group {
    fn add_examples(&mut self, paths: impl IntoIterator<Item = RealPath>, calls: impl IntoIterator<Item = String>) {
        for path in paths {
            add_example(&mut self.paths, path, &mut self.has_more);
        }
        for call in calls {
            add_example(&mut self.calls, call, &mut self.has_more);
        }
    }

    fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.last = self.last.max(other.last);
        self.has_more |= other.has_more;
        self.add_examples(other.paths, other.calls);
    }

    pub fn concern(&self) -> Concern {
        Concern::of(&self.first)
    }

    /// The one path of the group, if it has just one.
    pub fn only_path(&self) -> Option<&RealPath> {
        match &self.paths[..] {
            [only] => Some(only),
            _ => None,
        }
    }
}

/// Adds `item` to `list` if it is new. If the list is full, sets `has_more`, after which nothing is added.
fn add_example<T: PartialEq>(list: &mut Vec<T>, item: T, has_more: &mut bool) {
    if *has_more || list.contains(&item) {
        return;
    }
    if list.len() == MAX_EXAMPLES {
        *has_more = true;
    } else {
        list.push(item);
    }
}

/// What the records of one group have in common.
#[derive(PartialEq, Eq, Hash)]
struct GroupKey {
    /// A hash of the kind, the outcome, the rule, the program and so on.
    hash: u64,
    directory: Vec<u8>,
}

impl GroupKey {
    fn directory(&self) -> RealPath {
        RealPath::new_unchecked(OsStr::from_bytes(&self.directory).into())
    }
}

/// How finely records are told apart. It gets coarser whenever there are too many groups.
#[derive(Clone, Copy, Default, PartialEq)]
enum Granularity {
    #[default]
    WholeDirectory,
    /// Only this many leading components of a directory count. The number is never 0.
    Depth(usize),
    /// Even top-level directories gave too many groups, so directories, programs and reasons no longer count.
    RuleOnly,
}

impl Granularity {
    /// The part of `directory` that counts. It is empty for the root.
    fn cut(self, directory: &[u8]) -> &[u8] {
        match self {
            Self::WholeDirectory => directory,
            Self::Depth(depth) => {
                let mut slashes = (0..directory.len()).filter(|&at| directory[at] == b'/');
                &directory[..slashes.nth(depth).unwrap_or(directory.len())]
            }
            Self::RuleOnly => &[],
        }
    }
}

/// All groups of a review, with the counts of their accesses.
#[derive(Default)]
pub struct AccessGroups {
    groups: FxHashMap<GroupKey, Group>,
    granularity: Granularity,
    pub totals: LogTotals,
    /// Counts by time, in buckets of `1 << bucket_shift` seconds.
    timeline: BTreeMap<i64, LogTotals>,
    bucket_shift: u32,
}

impl AccessGroups {
    fn key(&self, record: &LogRecord, directory: &[u8]) -> GroupKey {
        let mut hasher = FxHasher::default();
        (record.kind, record.result, record.resolution, &record.rule).hash(&mut hasher);
        if self.granularity != Granularity::RuleOnly {
            (&record.process.exe, &record.agent, &record.reason, &record.tool).hash(&mut hasher);
            let connected_host = if record.port.is_some() { record.host.as_ref() } else { None };
            connected_host.hash(&mut hasher);
            // A command goes by its program and its subcommand.
            for word in record.argv.iter().take(2) {
                word.hash(&mut hasher);
            }
        }
        let directory = self.granularity.cut(directory);
        GroupKey { hash: hasher.finish(), directory: if directory.is_empty() { b"/".into() } else { directory.into() } }
    }

    pub fn add(&mut self, record: LogRecord) {
        self.count(&record);
        let path = record.exact_path();
        let call = present::named_subject(&record);
        let last_slash = path.bytes().iter().rposition(|&byte| byte == b'/').unwrap_or(0);
        // A shell tries a refused command in each directory of its PATH, and the rows would all look the same.
        let directory = if record.argv.is_empty() { &path.bytes()[..last_slash] } else { b"/" };
        let key = self.key(&record, directory);
        if let Some(group) = self.groups.get_mut(&key) {
            group.count += record.count;
            group.last = group.last.max(record.time);
            group.add_examples([path], call);
            return;
        }
        let group = Group {
            directory: key.directory(),
            last: record.time,
            count: record.count,
            first: record,
            paths: vec![path],
            calls: call.into_iter().collect(),
            has_more: false,
        };
        self.groups.insert(key, group);
        while self.groups.len() > MAX_GROUPS && self.granularity != Granularity::RuleOnly {
            self.coarsen();
        }
    }

    /// Merges the groups whose directories differ only at the deepest level.
    fn coarsen(&mut self) {
        let deepest = self.groups.values().map(|group| group.directory.components().count() - 1).max().unwrap_or(0);
        self.granularity = match deepest.saturating_sub(1).min(MAX_DEPTH) {
            0 => Granularity::RuleOnly,
            depth => Granularity::Depth(depth),
        };
        for mut group in std::mem::take(&mut self.groups).into_values() {
            let key = self.key(&group.first, group.directory.bytes());
            group.directory = key.directory();
            if let Some(known) = self.groups.get_mut(&key) {
                known.merge(group);
            } else {
                self.groups.insert(key, group);
            }
        }
    }

    /// Adds a record's accesses to the totals and to the timeline.
    fn count(&mut self, record: &LogRecord) {
        let bucket = self.timeline.entry(record.time.as_second() >> self.bucket_shift).or_default();
        for totals in [bucket, &mut self.totals] {
            if record.result == AccessOutcome::Blocked {
                totals.blocked += record.count;
            } else {
                totals.allowed += record.count;
            }
        }
        while self.buckets().is_some_and(|buckets| buckets.end() - buckets.start() >= MAX_BUCKETS) {
            self.double_bucket_length();
        }
    }

    /// The numbers of the buckets from the first record to the last, or `None` with no records.
    fn buckets(&self) -> Option<RangeInclusive<i64>> {
        let (first, _) = self.timeline.first_key_value()?;
        let (last, _) = self.timeline.last_key_value()?;
        Some(*first..=*last)
    }

    fn double_bucket_length(&mut self) {
        self.bucket_shift += 1;
        for (bucket, totals) in std::mem::take(&mut self.timeline) {
            let merged = self.timeline.entry(bucket >> 1).or_default();
            merged.blocked += totals.blocked;
            merged.allowed += totals.allowed;
        }
    }

    /// Counts for equal stretches of time, from the first record to the last, each with its start.
    pub fn timeline(&self) -> Vec<(Timestamp, LogTotals)> {
        let Some(buckets) = self.buckets() else { return Vec::new() };
        buckets
            .map(|bucket| {
                let start = Timestamp::from_second(bucket << self.bucket_shift).unwrap_or_default();
                (start, self.timeline.get(&bucket).copied().unwrap_or_default())
            })
            .collect()
    }

    /// The groups, the most worrying first and then the largest.
    pub fn sorted(&self) -> Vec<&Group> {
        let mut groups: Vec<&Group> = self.groups.values().collect();
        groups.sort_by_key(|group| (group.concern(), Reverse(group.count), group.first.time, &group.directory));
        groups
    }
}
