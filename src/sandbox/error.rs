//! How setting up a sandbox fails.

use crate::access::Problem;

/// The exit status when the guard itself has failed.
pub const GUARD_FAILED: i32 = 125;

/// Adds what was being done to a failure.
pub trait Step<T> {
    fn step(self, doing: impl std::fmt::Display) -> Result<T, Problem>;
}

impl<T, E: Into<std::io::Error>> Step<T> for Result<T, E> {
    fn step(self, doing: impl std::fmt::Display) -> Result<T, Problem> {
        self.map_err(|cause| Problem::plain(format_args!("cannot {doing}")).because(cause.into()))
    }
}
