//! The ways in which a rule that asks can let harmless changes pass.

use std::sync::Arc;

/// How a change to a file is examined, to see whether it needs a question.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Inspection {
    /// Only content that the file has had, or that the user has approved, passes.
    Content,
    /// The file holds git's settings. A change passes if it touches only keys that run nothing.
    GitConfig,
    /// The file names a git directory, as `.git` and `commondir` do.
    GitLink,
    /// The file is JSON. A change passes if it leaves these keys alone.
    Json(Arc<[String]>),
    /// The file is TOML. A change passes if it leaves these keys alone.
    Toml(Arc<[String]>),
    /// What the pattern matches is an entry of a cache. A new entry may be made freely, and an existing one must keep
    /// its content.
    Unpacked,
}
