//! What a change to a sensitive file means.
//!
//! The policy names some sensitive files, and git's settings refer to others. [`Inspector`] finds the latter, and says
//! which changes to either sort need no question. It reads the host's files, and changes none.

mod caches;
mod content;
mod credentials;
mod git;
mod inspector;
mod keys;
mod memory;
mod review;
mod structure;

pub use content::{Change, Content, Digest, Form, MOST_BYTES, digest};
pub use git::layout::{completed_by, is_marker};
pub use inspector::{Case, Inspector, Progress};
pub use review::{Review, is_cut, shorten};
