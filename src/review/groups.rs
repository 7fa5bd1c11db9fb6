//! Folds any number of records into a bounded number of groups.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::hash::{Hash, Hasher};
use std::os::unix::ffi::OsStrExt;

use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHasher};

use crate::access::{Boundary, Level};
use crate::journal::{Outcome, Record, Resolution, Totals};
use crate::present;

/// Past this many groups, they are formed from directories one level higher.
const MOST_GROUPS: usize = 5000;
/// How many of a group's paths are remembered.
const MOST_PATHS: usize = 5;

/// What a reviewer should see first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Concern {
    Guard,
    Secret,
    Blocked,
    Approved,
}

impl Concern {
    pub fn of(record: &Record) -> Self {
        // The external gate speaks of places. Any other gate that stops a read guards a secret.
        let by_name = match record.was_question() {
            true => !record.gates.iter().all(|key| key.is_external),
            false => record.rule.as_ref().is_some_and(|rule| !rule.is_default),
        };
        match (record.result, record.resolution) {
            (Outcome::Allowed, _) => Self::Approved,
            (_, Resolution::SelfProtection) => Self::Guard,
            _ if by_name && record.kind.level() == Level::Read => Self::Secret,
            _ => Self::Blocked,
        }
    }
}

/// Accesses of one kind by one program in one directory, settled in the same way.
pub struct Group {
    pub directory: Boundary,
    /// The first record, which stands for the rest in all but its path.
    pub first: Record,
    pub last: Timestamp,
    pub count: u64,
    pub paths: Vec<Boundary>,
    /// Its command lines, tools or endpoints, as they are shown.
    pub calls: Vec<String>,
    /// There are other paths or calls than those listed.
    pub has_more: bool,
}

impl Group {
    fn note(&mut self, paths: impl IntoIterator<Item = Boundary>, calls: impl IntoIterator<Item = String>) {
        fn add<T: PartialEq>(list: &mut Vec<T>, item: T, has_more: &mut bool) {
            if !list.contains(&item) {
                *has_more |= list.len() == MOST_PATHS;
                list.extend((!*has_more).then_some(item));
            }
        }
        paths.into_iter().for_each(|path| add(&mut self.paths, path, &mut self.has_more));
        calls.into_iter().for_each(|call| add(&mut self.calls, call, &mut self.has_more));
    }

    fn absorb(&mut self, other: Self) {
        self.count += other.count;
        self.last = self.last.max(other.last);
        self.has_more |= other.has_more;
        self.note(other.paths, other.calls);
    }

    pub fn concern(&self) -> Concern {
        Concern::of(&self.first)
    }

    /// The one path of the group, if it has just one.
    pub fn only_path(&self) -> Option<&Boundary> {
        self.paths.first().filter(|_| self.paths.len() == 1)
    }
}

#[derive(Default)]
pub struct Groups {
    groups: FxHashMap<(u64, Vec<u8>), Group>,
    /// How many components of a directory count; 0 before there were too many groups.
    depth: usize,
    /// Even top-level directories gave too many groups, so programs and reasons no longer part them.
    coarse: bool,
    pub totals: Totals,
    /// Counts by time, in buckets of `1 << shift` seconds.
    timeline: BTreeMap<i64, Totals>,
    shift: u32,
}

impl Groups {
    fn key(&self, record: &Record, directory: &[u8]) -> (u64, Vec<u8>) {
        let mut hasher = FxHasher::default();
        (record.kind, record.result, record.resolution, &record.rule).hash(&mut hasher);
        if !self.coarse {
            (&record.process.exe, &record.agent, &record.reason, &record.tool).hash(&mut hasher);
            record.port.and(record.host.as_ref()).hash(&mut hasher);
            record.argv.iter().take(2).for_each(|word| word.hash(&mut hasher));
        }
        let mut slashes = directory.iter().enumerate().filter(|(_, byte)| **byte == b'/');
        let end = slashes.nth(self.depth).filter(|_| self.depth > 0).map_or(directory.len(), |(at, _)| at);
        (hasher.finish(), if self.coarse || end == 0 { b"/".into() } else { directory[..end].into() })
    }

    pub fn add(&mut self, record: Record) {
        self.count(&record);
        let (path, call) = (record.exact_path(), present::named(&record));
        let key = self.key(&record, &path.bytes()[..path.bytes().iter().rposition(|&byte| byte == b'/').unwrap_or(0)]);
        if let Some(group) = self.groups.get_mut(&key) {
            group.count += record.count;
            group.last = group.last.max(record.time);
            if !group.has_more {
                group.note([path], call);
            }
            return;
        }
        let group = Group {
            directory: directory_of(&key.1),
            last: record.time,
            count: record.count,
            first: record,
            paths: vec![path],
            calls: call.into_iter().collect(),
            has_more: false,
        };
        self.groups.insert(key, group);
        while self.groups.len() > MOST_GROUPS && !self.coarse {
            self.coarsen();
        }
    }

    fn coarsen(&mut self) {
        let deepest = self.groups.values().map(|group| group.directory.components().count() - 1).max().unwrap_or(0);
        self.depth = deepest.saturating_sub(1).min(32);
        self.coarse = self.depth == 0;
        for (_, mut group) in std::mem::take(&mut self.groups) {
            let key = self.key(&group.first, group.directory.bytes());
            group.directory = directory_of(&key.1);
            match self.groups.get_mut(&key) {
                Some(known) => known.absorb(group),
                None => drop(self.groups.insert(key, group)),
            }
        }
    }

    fn count(&mut self, record: &Record) {
        let bucket = self.timeline.entry(record.time.as_second() >> self.shift).or_default();
        for totals in [bucket, &mut self.totals] {
            *if record.result == Outcome::Blocked { &mut totals.blocked } else { &mut totals.allowed } += record.count;
        }
        let span = |timeline: &BTreeMap<i64, Totals>| {
            timeline.last_key_value().zip(timeline.first_key_value()).map_or(0, |(last, first)| last.0 - first.0)
        };
        while span(&self.timeline) >= 96 {
            self.shift += 1;
            for (bucket, totals) in std::mem::take(&mut self.timeline) {
                let merged = self.timeline.entry(bucket >> 1).or_default();
                merged.blocked += totals.blocked;
                merged.allowed += totals.allowed;
            }
        }
    }

    /// Counts for equal stretches of time, from the first record to the last, each with its start.
    pub fn timeline(&self) -> Vec<(Timestamp, Totals)> {
        let (Some(first), Some(last)) = (self.timeline.keys().next(), self.timeline.keys().last()) else {
            return Vec::new();
        };
        let at = |bucket: i64| {
            (
                Timestamp::from_second(bucket << self.shift).unwrap_or_default(),
                self.timeline.get(&bucket).copied().unwrap_or_default(),
            )
        };
        (*first..=*last).map(at).collect()
    }

    /// The groups, the most worrying first and then the largest.
    pub fn sorted(&self) -> Vec<&Group> {
        let mut groups: Vec<&Group> = self.groups.values().collect();
        groups
            .sort_by_key(|group| (group.concern(), std::cmp::Reverse(group.count), group.first.time, &group.directory));
        groups
    }
}

fn directory_of(bytes: &[u8]) -> Boundary {
    Boundary::from_entries(OsStr::from_bytes(bytes).into())
}
