//! What is known of each session besides its records, and how long it is kept.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::access::RealPath;
use crate::host::disk;

/// What is known of a session besides its records. It is stored as `ID.json`, beside the session's `ID.jsonl`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionInfo {
    pub v: u32,
    pub id: String,
    pub workspace: RealPath,
    pub command: String,
    /// The guard's process.
    pub pid: u32,
    /// The files given with `--policy`.
    #[serde(default)]
    pub policies: Vec<RealPath>,
    #[serde(default)]
    pub bare: bool,
    /// The limits of the sandbox. A mount has none, and neither has the file of an older version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limits: Option<SandboxLimits>,
    /// Whether the session keeps a history. The file of an older version does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<bool>,
    pub started: Timestamp,
    /// When the session ended. The time is missing while the session runs, and if its guard was killed.
    pub ended: Option<Timestamp>,
    pub status: Option<i32>,
}

/// The settings of a sandbox that make things fail with no refusal.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SandboxLimits {
    pub private_tmp: bool,
    pub network: bool,
    /// Whether there is a network in which each connection is judged.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub guarded_network: bool,
}

impl SessionInfo {
    /// Describes a session that this process starts now, and gives it an id.
    pub fn begin(workspace: RealPath, command: String) -> Self {
        let started = Timestamp::now();
        let pid = std::process::id();
        // Guards in different PID namespaces can share a state directory, so the pid is not enough.
        let id = format!(
            "{}-{:06x}",
            started.strftime("%Y%m%d-%H%M%S"),
            (started.subsec_nanosecond() as u32 ^ pid) & 0xff_ffff
        );
        Self {
            v: 1,
            id,
            workspace,
            command,
            pid,
            policies: Vec::new(),
            bare: false,
            limits: None,
            history: None,
            started,
            ended: None,
            status: None,
        }
    }

    /// The path of this session's log in the directory `logs`.
    pub fn log_path(&self, logs: &Path) -> PathBuf {
        logs.join(format!("{}.jsonl", self.id))
    }

    /// Writes over the last version in place. The text only ever grows, so the file needs no truncating.
    pub(super) fn store(&self, file: &File) -> io::Result<()> {
        std::os::unix::fs::FileExt::write_all_at(file, (super::to_json(self) + "\n").as_bytes(), 0)
    }

    /// All sessions with a log in `logs`, oldest first.
    pub fn list(logs: &Path) -> io::Result<Vec<Self>> {
        let mut all: Vec<Self> = Vec::new();
        let Some(entries) = disk::if_present(std::fs::read_dir(logs))? else { return Ok(all) };
        for entry in entries {
            let path = entry?.path();
            if path.extension().is_some_and(|end| end == "json")
                && let Ok(json) = std::fs::read(path)
                && let Ok(info) = serde_json::from_slice(&json)
            {
                all.push(info);
            }
        }
        all.sort_by_key(|info| info.started);
        Ok(all)
    }

    pub fn is_live(&self, logs: &Path) -> bool {
        self.ended.is_none() && is_locked(&self.log_path(logs))
    }

    /// Removes the files of sessions that ended more than `days` ago. With 0, all stay.
    pub fn prune(logs: &Path, days: u32) {
        if days == 0 {
            return;
        }
        let Some(limit) = SystemTime::now().checked_sub(Duration::from_secs(u64::from(days) * 86_400)) else { return };
        let is_old = |path: &Path| path.metadata().and_then(|found| found.modified()).is_ok_and(|time| time < limit);
        let Ok(entries) = std::fs::read_dir(disk::bypassing_mount(logs)) else { return };
        for entry in entries.flatten() {
            let info = entry.path();
            let log = info.with_extension("jsonl");
            if info.extension().is_some_and(|end| end == "json") && is_old(&info) && is_old(&log) && !is_locked(&log) {
                let _ = std::fs::remove_file(log).and_then(|()| std::fs::remove_file(info));
            }
        }
    }
}

/// Whether a guard holds the lock on `log`, which it does for as long as it lives.
fn is_locked(log: &Path) -> bool {
    File::open(log).is_ok_and(|file| matches!(file.try_lock_shared(), Err(std::fs::TryLockError::WouldBlock)))
}
