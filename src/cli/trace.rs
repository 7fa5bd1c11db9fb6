//! The trace of a session's requests, for finding faults and counting round trips.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tracing::Level;
use tracing_subscriber::fmt::format::FmtSpan;

/// Appends a line for each request to the file that `PATHWARD_TRACE` names, if it names one.
pub fn start() -> Result<()> {
    let Some(path) = std::env::var_os("PATHWARD_TRACE").filter(|path| !path.is_empty()).map(PathBuf::from) else {
        return Ok(());
    };
    // An earlier session could have left a symlink there.
    let file = File::options().create(true).append(true).mode(0o600).custom_flags(libc::O_NOFOLLOW).open(&path);
    let file = file.with_context(|| format!("cannot open {}, which PATHWARD_TRACE names", path.display()))?;
    let lines = tracing_subscriber::fmt().with_writer(file).with_max_level(Level::DEBUG).log_internal_errors(false);
    let subscriber = lines.with_span_events(FmtSpan::CLOSE).with_target(false).with_level(false).finish();
    Ok(tracing::subscriber::set_global_default(subscriber)?)
}
