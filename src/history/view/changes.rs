//! What a reader asks for, and the differences that every format of the answer shows.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::access::text::inert;
use crate::access::{Problem, RealPath};
use crate::history::reading::{Comparer, Difference, Model, Outline};
use crate::history::store::{HistoryDir, Store};
use crate::journal::SessionInfo;
use crate::present;

/// The format in which `pathward changes` answers.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangesFormat {
    Summary,
    Json,
    Diff,
    Steps,
}

/// What `pathward changes` is asked for.
#[derive(Clone, Serialize, Deserialize)]
pub struct ChangesRequest {
    pub form: ChangesFormat,
    /// The paths to which the answer is limited. An empty list means all paths.
    #[serde(default)]
    pub paths: Vec<RealPath>,
    /// The first step to show. `None` means the whole session.
    #[serde(default)]
    pub from: Option<u32>,
    /// A person reads the answer, so nothing in it may act on a terminal.
    #[serde(default)]
    pub is_for_terminal: bool,
    #[serde(default)]
    pub has_colour: bool,
}

/// The differences between the moment before a step and now.
pub struct Changes {
    pub session: SessionInfo,
    pub home: RealPath,
    pub model: Model,
    pub differences: Vec<Difference>,
    /// The paths that the reader has named.
    pub paths: Vec<RealPath>,
    pub(super) comparer: Comparer,
}

impl Changes {
    /// The offset in the journal at which step `from` begins, or 0 if no step is named.
    pub fn start_of(outline: &Outline, from: Option<u32>) -> Result<u64, Problem> {
        let Some(number) = from else { return Ok(0) };
        outline.step(number).map(|step| step.offset).ok_or_else(|| {
            let fact = format!(
                "the session has no step {number}; its last is {}",
                outline.steps.last().map_or(0, |step| step.number)
            );
            Problem::new(fact, "`pathward changes --steps` lists them")
        })
    }

    /// Reads the changes from step `from` on. `is_live` says whether the session's guard is still running.
    pub fn read(
        store: &Store,
        folder: &HistoryDir,
        is_live: bool,
        from: Option<u32>,
        home: &RealPath,
    ) -> Result<Self, Problem> {
        // A history of another version has to be refused before its journal is read.
        folder.session()?;
        let outline = Outline::read(folder, is_live)?;
        let start = Self::start_of(&outline, from)?;
        Self::after(store, outline, start, home, false)
    }

    /// Reads the changes from `offset` in the journal on. With `is_for_undo`, this takes the time to find every hard
    /// link, including those of bulk.
    pub fn after(
        store: &Store,
        outline: Outline,
        offset: u64,
        home: &RealPath,
        is_for_undo: bool,
    ) -> Result<Self, Problem> {
        let session = outline.folder.session()?;
        let mut model = Model::read(outline, offset, store)?;
        model.find_other_names(&session.workspace, is_for_undo);
        let mut comparer = Comparer::new(&model);
        Ok(Self {
            differences: comparer.differences(&model),
            session,
            home: home.clone(),
            model,
            paths: Vec::new(),
            comparer,
        })
    }

    /// Drops all differences but those at or beneath `paths`, by their old names or their new ones. An empty list drops
    /// none.
    pub fn narrow(&mut self, paths: &[RealPath]) {
        let is_meant = |path: &RealPath| paths.iter().any(|top| path.starts_with(top));
        if !paths.is_empty() {
            self.differences.retain(|difference| {
                is_meant(&difference.path) || difference.old_path(&self.model).as_ref().is_some_and(is_meant)
            });
        }
        self.paths = paths.into();
    }

    pub fn label(&self, path: &Path) -> String {
        label(path, &self.session.workspace, &self.home)
    }

    /// The differences that are worth showing.
    pub fn shown(&self) -> impl Iterator<Item = &Difference> {
        self.differences.iter().filter(|difference| !difference.is_minor)
    }
}

/// A path as it is shown: relative to the workspace if it lies there, and with nothing that can act on a terminal.
pub fn label(path: &Path, workspace: &RealPath, home: &RealPath) -> String {
    match path.strip_prefix(workspace) {
        Ok(rest) if rest.as_os_str().is_empty() => ".".into(),
        Ok(rest) => inert(rest),
        Err(_) => present::path(&RealPath::new_unchecked(path.into()), home),
    }
}
