//! What a change to a sensitive file means.
//!
//! [`Inspector`] adds the files that git's settings refer to to those that the policy names, and says which changes
//! to either need no question. It reads the host's files, and changes none.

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
