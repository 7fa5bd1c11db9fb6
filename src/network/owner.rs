//! Finds the process that holds a socket.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU32, Ordering};

pub struct Owners {
    keeper: u32,
    /// Connections tend to come from the process that made the last one.
    latest: AtomicU32,
}

impl Owners {
    /// It looks among the processes in the network namespace of `keeper`.
    pub fn new(keeper: u32) -> Self {
        Self { keeper, latest: keeper.into() }
    }

    /// Of a parent and a child that share the socket, it tends to name the child.
    pub fn holder_of(&self, inode: u32) -> Option<u32> {
        let latest = self.latest.load(Ordering::Relaxed);
        if holds(latest, inode) {
            return Some(latest);
        }
        let entries = fs::read_dir("/proc").ok()?.flatten();
        let pids: Vec<u32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        let inside = Some(namespace_of(self.keeper)?);
        let found = pids.into_iter().rfind(|&pid| namespace_of(pid) == inside && holds(pid, inode))?;
        self.latest.store(found, Ordering::Relaxed);
        Some(found)
    }
}

fn namespace_of(pid: u32) -> Option<u64> {
    fs::metadata(format!("/proc/{pid}/ns/net")).ok().map(|found| found.ino())
}

fn holds(pid: u32, inode: u32) -> bool {
    if let Ok(descriptors) = fs::read_dir(format!("/proc/{pid}/fd")) {
        let wanted = format!("socket:[{inode}]");
        return descriptors.flatten().any(|entry| fs::read_link(entry.path()).is_ok_and(|name| name == *wanted));
    }
    // A process that forbids core dumps, as Codex does, closes that directory. This slower one stays open.
    let wanted = format!("\nino:\t{inode}\n");
    let mut descriptions = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten();
    descriptions.any(|entry| fs::read_to_string(entry.path()).is_ok_and(|text| text.contains(&wanted)))
}
