//! What a change to a sensitive file means.
//!
//! The policy names some sensitive files, and git's settings refer to others. [`Inspector`] finds the latter, and says
//! which changes to either sort need no question. It reads the host's files, and changes none.

mod caches;
mod content;
pub mod credentials;
mod git;
mod inspector;
pub mod keys;
mod memory;
mod review;
mod structure;

pub use content::{Content, ContentForm, Digest, MAX_INSPECTED_BYTES, ProposedChange, digest};
pub use git::layout::{git_dir_completed_by, is_git_dir_marker};
pub use inspector::{InspectedFile, Inspector, WriteProgress};
pub use review::{ChangeReview, is_diff_cut, shorten_diff};
