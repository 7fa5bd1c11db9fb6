//! The directory that holds the histories of all sessions. `docs/history.md` describes its layout.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::record::{ChangeId, Writer};
use crate::access::Problem;
use crate::host::disk;
use crate::host::places::Places;
use crate::journal::SessionInfo;

const VERSION: u32 = 1;
/// A directory gets this ending before it is emptied, so that a kill leaves no half of a history.
const DISCARDED: &str = "discarded";
/// Renaming a file into a small directory takes ext4 less than half as long as into a large one.
const CHANGES_IN_A_BOX: u64 = 64;

#[derive(Serialize, Deserialize)]
struct Label {
    v: u32,
    session: SessionInfo,
}

#[derive(Clone)]
pub struct Store(PathBuf);

impl Store {
    pub fn of(places: &Places) -> Self {
        Self(places.history())
    }

    /// There need be none yet.
    pub fn history(&self, session: &str) -> Folder {
        Folder(disk::reach(&self.0).join(session))
    }

    fn entries(&self) -> impl Iterator<Item = PathBuf> {
        std::fs::read_dir(disk::reach(&self.0)).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    /// Oldest first, since a session's id begins with its time.
    pub fn all(&self) -> Vec<Folder> {
        let mut paths: Vec<PathBuf> = self.entries().filter(|path| path.extension().is_none()).collect();
        paths.sort();
        paths.into_iter().map(Folder).collect()
    }

    pub fn size(&self) -> u64 {
        self.all().iter().map(Folder::size).sum()
    }

    /// Removes the histories that were last written more than `days` ago. With 0, all stay.
    pub fn prune(&self, days: u32) {
        self.entries()
            .filter(|path| path.extension().is_some_and(|end| end == DISCARDED))
            .for_each(|path| remove(&path));
        let age = Duration::from_secs(u64::from(days) * 86_400);
        let Some(limit) = SystemTime::now().checked_sub(age).filter(|_| days > 0) else { return };
        for folder in self.all() {
            let written =
                folder.journal().metadata().or_else(|_| folder.0.metadata()).and_then(|found| found.modified());
            if written.is_ok_and(|time| time < limit) {
                folder.discard();
            }
        }
    }
}

/// Another process may be removing it too, and whatever is left goes next time.
fn remove(path: &Path) {
    let _ = std::fs::remove_dir_all(path);
}

/// The history of one session.
#[derive(Clone, PartialEq)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn journal(&self) -> PathBuf {
        self.0.join("journal")
    }

    /// Build output and dependencies have a shelf of their own, so that they can go first.
    pub(super) fn shelf(&self, is_bulk: bool) -> PathBuf {
        self.0.join(if is_bulk { "bulk" } else { "work" })
    }

    /// The directory on a shelf that holds a change's content.
    pub(super) fn box_of(id: ChangeId) -> u64 {
        id.0 / CHANGES_IN_A_BOX
    }

    /// It counts from the shelf.
    pub(super) fn content_name(id: ChangeId) -> String {
        format!("{}/{}", Self::box_of(id), id.0)
    }

    pub(super) fn pack_name(writer: Writer) -> String {
        format!("pack-{writer}")
    }

    /// It holds the bytes by which one writer has made the history grow.
    pub(super) fn growth(&self, writer: Writer) -> PathBuf {
        self.0.join(format!("growth-{writer}"))
    }

    /// It lists the files that an undo has put back, each with the state that it stands for.
    pub(super) fn stand_ins(&self) -> PathBuf {
        self.0.join("stand-ins")
    }

    pub fn exists(&self) -> bool {
        self.journal().exists()
    }

    pub(super) fn create(&self, session: &SessionInfo) -> io::Result<()> {
        [false, true].into_iter().try_for_each(|is_bulk| disk::make_private_dir(&self.shelf(is_bulk)))?;
        if let Some(store) =
            self.0.parent().filter(|store| store.metadata().is_ok_and(|found| found.mode() & 0o77 != 0))
        {
            std::fs::set_permissions(store, std::fs::Permissions::from_mode(0o700))?;
        }
        if !self.exists() {
            std::fs::write(self.0.join("label"), serde_json::to_vec(&Label { v: VERSION, session: session.clone() })?)?;
        }
        Ok(())
    }

    pub fn session(&self) -> Result<SessionInfo, Problem> {
        let unreadable = || Problem::plain(format_args!("cannot read the history in {}", self.0.display()));
        let bytes = std::fs::read(self.0.join("label")).map_err(|cause| unreadable().because(cause))?;
        let label: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if let Some(version) = label["v"].as_u64().filter(|&version| version != u64::from(VERSION)) {
            return Err(unreadable().because(Problem::new(format!("it is of version {version}"), "upgrade pathward")));
        }
        let label: Label =
            serde_json::from_value(label).map_err(|cause| unreadable().because(io::Error::from(cause)))?;
        Ok(label.session)
    }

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
            other => Ok(other.map(|()| label).map_err(io::Error::from)?),
        }
    }

    /// Removes the history and says so, unless a guard or an undo is writing it.
    pub fn discard(&self) -> bool {
        let journal = File::open(self.journal());
        let is_new = || {
            self.0
                .metadata()
                .and_then(|found| found.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age.as_secs() < 60))
        };
        let is_in_use = journal.as_ref().map_or_else(|_| is_new(), |journal| journal.try_lock().is_err());
        let aside = self.0.with_extension(DISCARDED);
        let is_discarded = !is_in_use && std::fs::rename(&self.0, &aside).is_ok();
        if is_discarded {
            remove(&aside);
        }
        is_discarded
    }

    pub(super) fn discard_bulk(&self) {
        let aside = self.0.with_extension(format!("bulk.{DISCARDED}"));
        if std::fs::rename(self.shelf(true), &aside).is_ok() {
            remove(&aside);
        }
    }
}
