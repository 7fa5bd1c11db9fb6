//! What is mounted on top of the guarded view: a plain value, decided before anything is mounted.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use crate::access::Boundary;
use crate::host::OnDisk;
use crate::network::resolver_files;
use crate::policy::{Lane, Network, Policy, Reach, Role};

/// A read-only directory inside the sandbox, with the query socket and the agents' hooks.
pub const SHARED_FILES: &str = "/dev/pathward";
pub const QUERY_SOCKET: &str = "/dev/pathward/query";

#[derive(Debug)]
pub struct Plan {
    pub cwd: Boundary,
    /// Outer ones first.
    pub lanes: Vec<Lane>,
    /// The host's directory that becomes `/tmp`, unless that is the host's own, guarded.
    pub private_tmp: Option<PathBuf>,
    /// Entries of the host's `/tmp` and `/dev/shm` that stay visible, guarded.
    pub carried: Vec<Boundary>,
    /// Files in lanes that are shown through the guarded view all the same. In a lane, root's files seem to be
    /// nobody's, and ssh refuses a config that is neither root's nor the user's.
    pub reowned: Vec<Boundary>,
    pub sockets: Vec<Boundary>,
    pub devices: Vec<Boundary>,
    pub network: Network,
    /// The real paths of files in `/etc`, each with the name of the one among `files` that is shown in its place.
    pub covered: Vec<(Boundary, &'static str)>,
    /// Files to put in [`SHARED_FILES`].
    pub files: Vec<(&'static str, String)>,
}

impl Plan {
    /// `needed` are further paths that must stay visible, such as the command's.
    pub fn new(policy: &Policy, needed: &[Boundary], mut files: Vec<(&'static str, String)>) -> Self {
        let (sources, settings) = (policy.sources(), &policy.settings.sandbox);
        let (tmp, shm) = (Boundary::root().child("tmp"), Boundary::root().child("dev/shm"));
        let rules = policy.engine.rules().iter().map(|rule| &**rule).chain(&policy.infrastructure);
        // A preset names files in each ancestor, /tmp among them, and those are no reason to show it.
        let named = rules.filter(|rule| !rule.is_protection()).flat_map(|rule| {
            let counts = move |anchor: &&Boundary| {
                !rule.origin.is_built_in()
                    || (rule.reach == Reach::Tree && rule.role != Role::Ancestors && anchor.parent().is_some())
            };
            rule.anchors().filter(counts)
        });
        let wanted: Vec<&Boundary> =
            [policy.workspace(), &sources.places.home].into_iter().chain(needed).chain(named).collect();
        let is_private =
            settings.private_tmp && !wanted.contains(&&tmp) && Lane::holding(&settings.lanes, &tmp).is_none();
        let entry = |path: &Boundary| {
            let replaced = |parent: &Path| parent == &*shm || (is_private && parent == &*tmp);
            path.and_above().find(|entry| entry.parent().is_some_and(replaced))
        };
        let mut carried: Vec<Boundary> = wanted.into_iter().chain([&sources.places.cwd]).filter_map(entry).collect();
        carried.sort();
        carried.dedup();
        carried.retain(|entry| entry.lstat().is_ok_and(|found| found.is_dir() || found.is_file()));
        let is_file_in_lane = |path: &Boundary| {
            Lane::holding(&settings.lanes, path).is_some_and(|lane| !lane.writable)
                && path.lstat().is_ok_and(|found| found.is_file())
        };
        let ssh_configs = sources.ssh_includes().iter().filter_map(|path| Boundary::root().resolve(path).ok());
        let mut covered = Vec::new();
        if settings.network == Network::Guarded {
            for (name, content) in resolver_files() {
                covered.extend(Boundary::root().resolve(Path::new("/etc").join(name)).map(|real| (real, name)));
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
    pub fn mountpoints(&self) -> Vec<Boundary> {
        let fixed = ["proc", "sys", "dev", "tmp"].map(|name| Boundary::root().child(name));
        let lanes = self.lanes.iter().map(|lane| &lane.path);
        let covered = self.covered.iter().map(|(path, _)| path);
        lanes.chain(covered).chain(&self.carried).chain(&self.sockets).cloned().chain(fixed).collect()
    }

    /// Whether the host's `path` is out of sight inside, because the sandbox has its own there.
    pub fn replaces(&self, path: &Boundary) -> bool {
        let own = ["/proc", "/sys", "/dev"].into_iter().chain(self.private_tmp.as_ref().map(|_| "/tmp"));
        own.into_iter().any(|top| path.starts_with(top))
            && !self.carried.iter().chain(&self.devices).any(|entry| path.starts_with(entry))
            && Lane::holding(&self.lanes, path).is_none()
    }
}

/// The host's socket that is shown at `socket`. GPG's agent hands out private keys on its main socket, and has a
/// second one on which it only uses them.
pub(super) fn source_of(socket: &Boundary) -> Boundary {
    let restricted = Boundary::from_entries(socket.with_file_name("S.gpg-agent.extra"));
    let is_replaced =
        socket.ends_with("S.gpg-agent") && restricted.lstat().is_ok_and(|found| found.file_type().is_socket());
    if is_replaced { restricted } else { socket.clone() }
}
