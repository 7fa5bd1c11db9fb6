//! The names that the kernel has been told are missing. A sweep has to know them, to drop them.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use rustc_hash::FxBuildHasher;

use super::shards::{SHARDS, Shards};
use super::watch::SHORT;

const LASTS: Duration = Duration::from_secs(60);
/// Past this many, a missing name is cached only briefly.
const MOST_NAMES: usize = 50_000;

type Note = (Instant, u64, Box<OsStr>);

#[derive(Default)]
pub struct Absent(Shards<VecDeque<Note>>);

impl Absent {
    /// Says for how long the kernel may take a name as missing, in a directory whose names last `lasts`.
    pub fn note(&self, directory: u64, name: &OsStr, lasts: Duration) -> Duration {
        if lasts == SHORT {
            return SHORT;
        }
        let (mut notes, now) = (self.0.of(FxBuildHasher.hash_one((directory, name))), Instant::now());
        while notes.pop_front_if(|(since, ..)| now - *since > 2 * LASTS).is_some() {}
        if notes.len() >= MOST_NAMES / SHARDS {
            return SHORT;
        }
        notes.push_back((now, directory, name.into()));
        LASTS
    }

    /// Takes out all names, each with its directory.
    pub fn take(&self) -> impl Iterator<Item = (u64, Box<OsStr>)> {
        self.0.each().flat_map(|mut notes| std::mem::take(&mut *notes)).map(|(_, directory, name)| (directory, name))
    }
}
