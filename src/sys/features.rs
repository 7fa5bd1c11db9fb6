//! Optional kernel features, which `PATHWARD_DISABLE` switches off to exercise their fallbacks.

/// A feature that some supported kernels or filesystems lack.
#[derive(Clone, Copy)]
pub enum Feature {
    /// Serving requests on the caller's core, at the lowest priority.
    Beside,
    /// Serving a run of requests from another core than the caller's.
    Apart,
    /// Expiring a directory entry without detaching it (Linux 6.2).
    Expiry,
    /// Watching the host's files for changes.
    Watch,
    /// Watching the host's files with fanotify, and not with inotify.
    Fanotify,
    /// Handing the index of an SQLite database over to a process inside.
    Handover,
    /// Landlock's scopes (Linux 6.12).
    Landlock,
    /// Diverting the connections of a guarded network with nftables.
    Nftables,
    /// Closing a file without a FLUSH request (Linux 5.16).
    NoFlush,
    /// Opening a directory without an OPENDIR request.
    NoOpenDir,
    /// Reads and writes that the kernel passes straight to the host's file (Linux 6.9).
    Passthrough,
}

impl Feature {
    /// Whether the feature may be used, should the kernel have it.
    pub fn is_wanted(self) -> bool {
        let name = match self {
            Self::Beside => "beside",
            Self::Apart => "apart",
            Self::Expiry => "expiry",
            Self::Watch => "watch",
            Self::Fanotify => "fanotify",
            Self::Handover => "handover",
            Self::Landlock => "landlock",
            Self::Nftables => "nftables",
            Self::NoFlush => "noflush",
            Self::NoOpenDir => "noopendir",
            Self::Passthrough => "passthrough",
        };
        let is_disabled = std::env::var("PATHWARD_DISABLE").is_ok_and(|list| list.split(',').any(|item| item == name));
        !is_disabled
    }
}
