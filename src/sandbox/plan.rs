//! What is mounted on top of the guarded view: a plain value, decided before anything is mounted.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use crate::access::RealPath;
use crate::host::OnDisk;
use crate::network::resolver_files;
use crate::policy::{Lane, Network, Policy, Reach, RuleRole};

/// A read-only directory inside the sandbox, with the query socket and the agents' hooks.
pub const SHARED_FILES: &str = "/dev/pathward";
pub const QUERY_SOCKET: &str = "/dev/pathward/query";

/// The mounts of one sandbox.
#[derive(Debug)]
pub struct MountPlan {
    pub cwd: RealPath,
    /// The lanes, outer ones first.
    pub lanes: Vec<Lane>,
    /// The host's directory that becomes `/tmp`. With `None`, the sandbox has the host's own `/tmp`, guarded.
    pub private_tmp: Option<PathBuf>,
    /// Entries of the host's `/tmp` and `/dev/shm` that stay visible, guarded.
    pub carried: Vec<RealPath>,
    /// Files in lanes that are shown through the guarded view all the same. In a lane, root's files seem to be
    /// nobody's, and ssh refuses a config that is neither root's nor the user's.
    pub reowned: Vec<RealPath>,
    pub sockets: Vec<RealPath>,
    pub devices: Vec<RealPath>,
    pub network: Network,
    /// The real paths of files in `/etc`, each with the name of the one among `files` that is shown in its place.
    pub covered: Vec<(RealPath, &'static str)>,
    /// The names and contents of the files to put in [`SHARED_FILES`].
    pub files: Vec<(&'static str, String)>,
}

impl MountPlan {
    /// `needed` are further paths that must stay visible, such as the command's.
    pub fn new(policy: &Policy, needed: &[RealPath], mut files: Vec<(&'static str, String)>) -> Self {
        let sources = policy.sources();
        let settings = &policy.settings.sandbox;
        let tmp = RealPath::root().child("tmp");
        let mut wanted = vec![policy.workspace(), &sources.places.home];
        wanted.extend(needed);
        wanted.extend(paths_named_by_rules(policy));
        let is_private =
            settings.private_tmp && !wanted.contains(&&tmp) && Lane::holding(&settings.lanes, &tmp).is_none();
        // The working directory stays visible too, but is no reason to give up the private /tmp.
        wanted.push(&sources.places.cwd);
        let carried = entries_to_carry(&wanted, is_private);
        let is_file_in_lane = |path: &RealPath| {
            Lane::holding(&settings.lanes, path).is_some_and(|lane| !lane.writable)
                && path.lstat().is_ok_and(|found| found.is_file())
        };
        let ssh_configs = sources.ssh_includes().iter().filter_map(|path| RealPath::root().resolve(path).ok());
        let mut covered = Vec::new();
        if settings.network == Network::Guarded {
            for (name, content) in resolver_files() {
                if let Ok(real) = RealPath::root().resolve(Path::new("/etc").join(name)) {
                    covered.push((real, name));
                }
                files.push((name, content));
            }
        }
        Self {
            covered,
            reowned: ssh_configs.filter(is_file_in_lane).collect(),
            cwd: sources.places.cwd.clone(),
            lanes: settings.lanes.clone(),
            private_tmp: is_private.then(|| sources.places.private_tmp(policy.workspace())),
            carried,
            sockets: settings.sockets.clone(),
            devices: settings.devices.clone(),
            network: settings.network,
            files,
        }
    }

    /// Each path on which something is mounted.
    pub fn mountpoints(&self) -> Vec<RealPath> {
        let fixed = ["proc", "sys", "dev", "tmp"].map(|name| RealPath::root().child(name));
        let lanes = self.lanes.iter().map(|lane| &lane.path);
        let covered = self.covered.iter().map(|(path, _)| path);
        lanes.chain(covered).chain(&self.carried).chain(&self.sockets).cloned().chain(fixed).collect()
    }

    /// Whether the host's `path` is out of sight inside, because the sandbox has its own there.
    pub fn replaces(&self, path: &RealPath) -> bool {
        let is_beneath_own_mount = ["/proc", "/sys", "/dev"].into_iter().any(|top| path.starts_with(top))
            || (self.private_tmp.is_some() && path.starts_with("/tmp"));
        is_beneath_own_mount
            && !self.carried.iter().chain(&self.devices).any(|entry| path.starts_with(entry))
            && Lane::holding(&self.lanes, path).is_none()
    }
}

/// The paths that the rules name, and that should therefore stay visible.
fn paths_named_by_rules(policy: &Policy) -> Vec<&RealPath> {
    let rules = policy.engine.rules().iter().map(|rule| &**rule).chain(&policy.infrastructure);
    let mut paths = Vec::new();
    for rule in rules.filter(|rule| !rule.is_protection()) {
        // A preset names files in each ancestor, /tmp among them, and those are no reason to show it.
        let names_a_tree = rule.reach == Reach::Tree && rule.role != RuleRole::Ancestors;
        let counts = |anchor: &&RealPath| !rule.origin.is_built_in() || (names_a_tree && anchor.parent().is_some());
        paths.extend(rule.anchors().filter(counts));
    }
    paths
}

/// The entries of `/dev/shm`, and of `/tmp` if that is private, that exist and lead to a `wanted` path.
fn entries_to_carry(wanted: &[&RealPath], is_tmp_private: bool) -> Vec<RealPath> {
    let is_replaced =
        |parent: &Path| parent == Path::new("/dev/shm") || (is_tmp_private && parent == Path::new("/tmp"));
    let entry_above = |path: &&RealPath| path.with_ancestors().find(|entry| entry.parent().is_some_and(is_replaced));
    let mut entries: Vec<RealPath> = wanted.iter().filter_map(entry_above).collect();
    entries.sort();
    entries.dedup();
    entries.retain(|entry| entry.lstat().is_ok_and(|found| found.is_dir() || found.is_file()));
    entries
}

/// The host's socket that is shown at `socket`. GPG's agent hands out private keys on its main socket, and has a
/// second one on which it only uses them.
pub(super) fn source_of(socket: &RealPath) -> RealPath {
    let restricted = RealPath::new_unchecked(socket.with_file_name("S.gpg-agent.extra"));
    let is_replaced =
        socket.ends_with("S.gpg-agent") && restricted.lstat().is_ok_and(|found| found.file_type().is_socket());
    if is_replaced { restricted } else { socket.clone() }
}
