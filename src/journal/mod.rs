//! The log: its records, and writing and reading them.

pub mod reader;
mod record;
mod sessions;
mod writer;

pub use record::{AccessOutcome, LogRecord, Resolution, exact_bytes, inert_json, to_json};
pub use sessions::{SandboxLimits, SessionInfo};
pub use writer::{LogTotals, SessionLog, keep_latest};
