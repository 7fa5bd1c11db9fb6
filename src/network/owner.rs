//! Finds the process that holds a socket.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU32, Ordering};

/// Searches `/proc` for the holders of sockets.
pub struct SocketOwners {
    keeper: u32,
    /// The holder that was found last. Connections tend to come from it again, and trying it first saves a search of
    /// all processes.
    latest: AtomicU32,
}

impl SocketOwners {
    /// The search covers the processes in the network namespace of `keeper`.
    pub fn new(keeper: u32) -> Self {
        Self { keeper, latest: keeper.into() }
    }

    /// Gives the id of a process that holds the socket. Of a parent and a child that share it, that tends to be the
    /// child.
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

/// Whether a process has the socket with this inode open.
fn holds(pid: u32, inode: u32) -> bool {
    if let Ok(descriptors) = fs::read_dir(format!("/proc/{pid}/fd")) {
        let wanted = format!("socket:[{inode}]");
        return descriptors.flatten().any(|entry| fs::read_link(entry.path()).is_ok_and(|name| name == *wanted));
    }
    // A process that forbids core dumps, as Codex does, closes that directory. The slower `fdinfo` stays open.
    let wanted = format!("\nino:\t{inode}\n");
    let Ok(descriptions) = fs::read_dir(format!("/proc/{pid}/fdinfo")) else { return false };
    descriptions.flatten().any(|entry| fs::read_to_string(entry.path()).is_ok_and(|text| text.contains(&wanted)))
}
