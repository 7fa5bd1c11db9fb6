//! The errors of setting up a sandbox.

use crate::access::Problem;

/// The exit status when the guard itself has failed.
pub const GUARD_FAILED: i32 = 125;

/// Turns an I/O error into a [`Problem`] that begins with "cannot" and says what was being done.
pub trait OrCannot<T> {
    fn or_cannot(self, action: impl std::fmt::Display) -> Result<T, Problem>;
}

impl<T, E: Into<std::io::Error>> OrCannot<T> for Result<T, E> {
    fn or_cannot(self, action: impl std::fmt::Display) -> Result<T, Problem> {
        self.map_err(|cause| Problem::plain(format_args!("cannot {action}")).because(cause.into()))
    }
}
