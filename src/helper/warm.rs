//! The helper that lists directories through the mount, so that the kernel knows their entries before they are needed.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, Mode, OFlags, RawDir, ResolveFlags, StatxFlags};
use rustix::io::{Errno, Result};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

use crate::access::RealPath;

pub const JOB: &str = "warm";

/// The helper holds a directory's lock while it lists, so at the very lowest priority it could keep others waiting.
const NICENESS: i32 = 10;

/// One directory to list. The order comes with a descriptor of the mount's root, from which the path counts.
#[derive(Serialize, Deserialize)]
pub struct WarmOrder {
    pub directory: RealPath,
    /// Names to look up in the directory, so that the kernel remembers those that are missing.
    pub probes: Vec<String>,
}

pub fn main() -> std::io::Result<()> {
    crate::sys::thread::keep_only_capabilities(CapabilitySet::empty())?;
    rustix::process::nice(NICENESS)?;
    super::serve(|order: WarmOrder, descriptors| {
        warm(descriptors.first().ok_or(Errno::BADF)?, &order)?;
        Ok(Vec::new())
    })
}

fn warm(root: &OwnedFd, order: &WarmOrder) -> Result<()> {
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    let directory = fs::openat2(root, &*order.directory, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty(), resolve)?;
    let mut buffer = [MaybeUninit::uninit(); 32 << 10];
    let mut entries = RawDir::new(&directory, &mut buffer);
    // The kernel caches the entries as it reads them, so nothing needs to be done with them here.
    while let Some(entry) = entries.next() {
        entry?;
    }
    for name in &order.probes {
        let _ = fs::statx(&directory, name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::TYPE);
    }
    // The listing has made the kernel invalidate the directory's own times, so they are fetched again.
    fs::statx(&directory, "", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS | StatxFlags::BTIME).map(drop)
}
