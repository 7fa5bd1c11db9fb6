//! Writing a history: the journal, the directories for kept content, the room that both may take, and the steps.
//!
//! The locks of this module come after all others of the guard's. `History::steps` comes before
//! `HistoryWriter::state`, and no other two of them are held together. While they are held, the only other locks
//! that are taken are those of the nodes that a path is read from, and those that the callback for warnings takes.

mod bulk;
mod content_dir;
mod content_dirs;
mod context;
mod history;
mod journal;
mod pending;
mod recorder;
mod room;
mod state;
mod steps;
mod writer;

pub use context::{AT_END, ATTRIBUTES_ONLY, ChangeContext, KeepMethod, NotRecorded};
pub use history::History;
pub use pending::PendingChange;
pub use recorder::ChangeRecorder;
pub use room::Room;
pub use steps::StepCall;
