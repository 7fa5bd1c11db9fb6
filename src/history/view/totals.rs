//! Counts differences by their kind.

use std::collections::BTreeMap;

use crate::history::reading::{Difference, DifferenceKind};

/// How many files have changed in each way. A directory counts only if it was renamed.
#[derive(Default)]
pub struct ChangeTotals {
    pub by_kind: BTreeMap<DifferenceKind, u64>,
    /// How many of the files cannot be put back.
    pub unsaved: u64,
    /// How many of the files someone else has changed too.
    pub foreign: u64,
}

impl ChangeTotals {
    pub fn of<'a>(differences: impl IntoIterator<Item = &'a Difference>) -> Self {
        let mut totals = Self::default();
        for difference in differences.into_iter().filter(|difference| difference.counts_as_file()) {
            *totals.by_kind.entry(difference.kind).or_default() += 1;
            totals.unsaved += u64::from(!difference.is_saved);
            totals.foreign += u64::from(difference.is_foreign);
        }
        totals
    }

    pub fn files(&self) -> u64 {
        self.by_kind.values().sum()
    }

    /// The counts in words, as in "2 deleted, 1 added".
    pub fn by_kind(&self) -> String {
        let parts: Vec<String> = self.by_kind.iter().map(|(&kind, count)| format!("{count} {}", word(kind))).collect();
        if parts.is_empty() { "only directories".into() } else { parts.join(", ") }
    }
}

pub(super) fn word(kind: DifferenceKind) -> &'static str {
    match kind {
        DifferenceKind::Deleted => "deleted",
        DifferenceKind::Modified => "modified",
        DifferenceKind::Renamed => "renamed",
        DifferenceKind::Added => "added",
    }
}
