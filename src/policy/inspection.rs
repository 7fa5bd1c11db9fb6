//! The ways in which a rule that asks can let harmless changes pass.

use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Inspection {
    /// Only content that the file has had, or that the user has approved, passes.
    Content,
    GitConfig,
    /// The file names a git directory, as `.git` and `commondir` do.
    GitLink,
    /// A change passes if it leaves these keys alone.
    Json(Arc<[String]>),
    Toml(Arc<[String]>),
    /// What the pattern matches is an entry of a cache. A new one is free, and an old one is held to its content.
    Unpacked,
}
