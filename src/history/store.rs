//! The directory that holds the histories of all sessions. `docs/history.md` describes its layout.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::record::{ChangeId, WriterId};
use crate::access::Problem;
use crate::host::disk;
use crate::host::places::Places;
use crate::journal::SessionInfo;

/// The version of the layout and of the journal's records.
const VERSION: u32 = 1;
/// A directory gets this extension before it is emptied, so that a kill never leaves half a history.
const DISCARDED: &str = "discarded";
/// Kept files are spread over subdirectories, because ext4 renames a file into a small directory in less than half
/// the time that it takes for a large one.
const CHANGES_PER_SUBDIRECTORY: u64 = 64;
/// A history with no journal counts as in use for this long, since its writer may be about to create the journal.
const SETUP_TIME: Duration = Duration::from_secs(60);

/// The content of a history's file `label`.
#[derive(Serialize, Deserialize)]
struct Label {
    v: u32,
    session: SessionInfo,
}

/// The directory with one subdirectory for each session's history.
#[derive(Clone)]
pub struct Store(PathBuf);

impl Store {
    pub fn of(places: &Places) -> Self {
        Self(places.history())
    }

    /// The history of the session with this id. Its directory need not exist yet.
    pub fn history(&self, session: &str) -> HistoryDir {
        HistoryDir(disk::bypassing_mount(&self.0).join(session))
    }

    /// The paths in the store, as far as it can be read.
    fn entries(&self) -> impl Iterator<Item = PathBuf> {
        std::fs::read_dir(disk::bypassing_mount(&self.0)).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    /// All histories, oldest first, since a session's id begins with its time.
    pub fn all(&self) -> Vec<HistoryDir> {
        let mut paths: Vec<PathBuf> = self.entries().filter(|path| path.extension().is_none()).collect();
        paths.sort();
        paths.into_iter().map(HistoryDir).collect()
    }

    /// The bytes that all histories take together.
    pub fn size(&self) -> u64 {
        self.all().iter().map(HistoryDir::size).sum()
    }

    /// Removes the histories that were last written more than `days` ago, and the remains of discarded ones.
    /// With 0 days, every history stays.
    pub fn prune(&self, days: u32) {
        for path in self.entries() {
            if path.extension().is_some_and(|extension| extension == DISCARDED) {
                remove_tree(&path);
            }
        }
        if days == 0 {
            return;
        }
        let age = Duration::from_secs(u64::from(days) * 86_400);
        let Some(limit) = SystemTime::now().checked_sub(age) else { return };
        for folder in self.all() {
            if folder.last_written().is_ok_and(|time| time < limit) {
                folder.discard();
            }
        }
    }
}

/// Errors are ignored: another process may be removing the tree too, and the next pruning takes whatever is left.
fn remove_tree(path: &Path) {
    let _ = std::fs::remove_dir_all(path);
}

/// The directory that holds the history of one session.
#[derive(Clone, PartialEq)]
pub struct HistoryDir(PathBuf);

impl HistoryDir {
    pub fn journal(&self) -> PathBuf {
        self.0.join("journal")
    }

    /// The directory for kept content. Bulk has one of its own, so that it can be discarded first.
    pub(super) fn content_dir(&self, is_bulk: bool) -> PathBuf {
        self.0.join(if is_bulk { "bulk" } else { "work" })
    }

    /// The number that names the subdirectory with a change's content.
    pub(super) fn subdirectory_of(id: ChangeId) -> u64 {
        id.0 / CHANGES_PER_SUBDIRECTORY
    }

    /// The path of a change's content, relative to its content directory.
    pub(super) fn content_name(id: ChangeId) -> String {
        format!("{}/{}", Self::subdirectory_of(id), id.0)
    }

    /// The name of the file in which a writer puts small files one after another.
    pub(super) fn pack_name(writer: WriterId) -> String {
        format!("pack-{writer}")
    }

    /// The file that holds the number of bytes by which one writer has made the history grow.
    pub(super) fn growth(&self, writer: WriterId) -> PathBuf {
        self.0.join(format!("growth-{writer}"))
    }

    /// The file that lists the stamps of what an undo has put back, each with the earlier stamp that it stands for.
    pub(super) fn stand_ins(&self) -> PathBuf {
        self.0.join("stand-ins")
    }

    pub fn exists(&self) -> bool {
        self.journal().exists()
    }

    fn last_written(&self) -> io::Result<SystemTime> {
        self.journal().metadata().or_else(|_| self.0.metadata())?.modified()
    }

    /// Makes the history's directories and its label, and closes the store to other users.
    pub(super) fn create(&self, session: &SessionInfo) -> io::Result<()> {
        for is_bulk in [false, true] {
            disk::make_private_dir(&self.content_dir(is_bulk))?;
        }
        if let Some(store) = self.0.parent()
            && store.metadata().is_ok_and(|metadata| metadata.mode() & 0o77 != 0)
        {
            std::fs::set_permissions(store, std::fs::Permissions::from_mode(0o700))?;
        }
        if !self.exists() {
            let label = Label { v: VERSION, session: session.clone() };
            std::fs::write(self.0.join("label"), serde_json::to_vec(&label)?)?;
        }
        Ok(())
    }

    /// Reads the session's description from the label. A history of another version is an error.
    pub fn session(&self) -> Result<SessionInfo, Problem> {
        let unreadable = || Problem::plain(format_args!("cannot read the history in {}", self.0.display()));
        let bytes = std::fs::read(self.0.join("label")).map_err(|cause| unreadable().because(cause))?;
        let label: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if let Some(version) = label["v"].as_u64()
            && version != u64::from(VERSION)
        {
            return Err(unreadable().because(Problem::new(format!("it is of version {version}"), "upgrade pathward")));
        }
        let label: Label =
            serde_json::from_value(label).map_err(|cause| unreadable().because(io::Error::from(cause)))?;
        Ok(label.session)
    }

    /// The bytes that this history takes, as its writers have counted them.
    pub fn size(&self) -> u64 {
        let growth = |path: PathBuf| std::fs::read_to_string(path).ok()?.trim().parse::<i64>().ok();
        let entries = std::fs::read_dir(&self.0).into_iter().flatten().flatten();
        let counts = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"growth-"));
        counts.filter_map(|entry| growth(entry.path())).sum::<i64>().try_into().unwrap_or(0)
    }

    /// Keeps any other undo or redo out for as long as the file that is returned stays open.
    pub fn lock_for_undo(&self) -> Result<File, Problem> {
        let label = File::open(self.0.join("label"))?;
        match label.try_lock() {
            Err(TryLockError::WouldBlock) => {
                Err(Problem::new("another undo of this session is running", "wait for it"))
            }
            Err(TryLockError::Error(error)) => Err(error.into()),
            Ok(()) => Ok(label),
        }
    }

    /// Removes the history, unless a guard or an undo is writing it. Gives whether it was removed.
    pub fn discard(&self) -> bool {
        // The lock on the journal is held until the history is gone.
        let journal = File::open(self.journal());
        let is_in_use = match &journal {
            Ok(journal) => journal.try_lock().is_err(),
            Err(_) => self.is_being_set_up(),
        };
        if is_in_use {
            return false;
        }
        let aside = self.0.with_extension(DISCARDED);
        if std::fs::rename(&self.0, &aside).is_err() {
            return false;
        }
        remove_tree(&aside);
        true
    }

    fn is_being_set_up(&self) -> bool {
        let modified = self.0.metadata().and_then(|metadata| metadata.modified());
        modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < SETUP_TIME))
    }

    /// Removes the kept build output and dependencies.
    pub(super) fn discard_bulk(&self) {
        let aside = self.0.with_extension(format!("bulk.{DISCARDED}"));
        if std::fs::rename(self.content_dir(true), &aside).is_ok() {
            remove_tree(&aside);
        }
    }
}
