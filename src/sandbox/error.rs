//! How setting up a sandbox fails.

use crate::access::remedy;

/// The exit status when the guard itself has failed.
pub const GUARD_FAILED: i32 = 125;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SandboxError(pub String);

/// Adds what was being done to a failure.
pub trait Step<T> {
    fn step(self, doing: impl std::fmt::Display) -> Result<T, SandboxError>;
}

impl<T, E: Into<std::io::Error>> Step<T> for Result<T, E> {
    fn step(self, doing: impl std::fmt::Display) -> Result<T, SandboxError> {
        self.map_err(|cause| SandboxError(format!("cannot {doing}: {}", remedy::with_cause(&cause.into()))))
    }
}
