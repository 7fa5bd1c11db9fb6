//! `pathward unmount`: ends a mount, or clears one whose guard has died.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::mount::{UnmountFlags, unmount};

use super::live;
use super::output::Exit;
use crate::access::{Problem, RealPath};
use crate::control::ControlRequest;
use crate::host::is_mounted;
use crate::host::places::Places;
use crate::journal::SessionInfo;

/// How long to wait for the guard to end after the unmount.
const GUARD_EXIT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// The mount point, or the workspace if it is mounted in place
    mountpoint: PathBuf,
    /// Detach the mount even if it is in use; the processes in it stay guarded until they leave
    #[arg(long)]
    lazy: bool,
}

pub fn run(args: Args) -> Exit {
    let places = Places::from_environment()?;
    let mountpoint = places.resolve(&args.mountpoint)?;
    ensure!(
        is_mounted(&mountpoint)?,
        Problem::new(format!("{} is not a pathward mount", mountpoint.display()), "`pathward status` lists them")
    );
    // This process must not keep the mount busy itself.
    std::env::set_current_dir("/")?;
    let is_dead = rustix::fs::statfs(&*mountpoint).is_err_and(|errno| errno == rustix::io::Errno::NOTCONN);
    let mut session =
        live::sessions(&places).into_iter().find(|(_, status)| status.mountpoint.as_ref() == Some(&mountpoint));
    // The mount is busy while the guard repeats one of the host's changes in it. An older guard repeats none,
    // and does not know this command.
    if let Some((client, _)) = &mut session {
        let _ = client.call::<()>(&ControlRequest::Unmounting);
    }
    detach(&mountpoint, args.lazy || is_dead)?;
    if !args.lazy
        && let Some((_, status)) = &session
    {
        wait_for_end(&status.info, &places);
    }
    Ok(0)
}

/// Waits for a session to end, so that its log is complete when `unmount` returns.
fn wait_for_end(session: &SessionInfo, places: &Places) {
    let started = Instant::now();
    while started.elapsed() < GUARD_EXIT_TIMEOUT && session.is_live(&places.logs()) {
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Unmounts: directly under root, and else through `fusermount3`.
pub fn detach(mountpoint: &RealPath, lazy: bool) -> Result<()> {
    let failure = || {
        Problem::new(
            format!("cannot unmount {}", mountpoint.display()),
            "if it is busy, leave it in all shells and editors, or use --lazy",
        )
    };
    if rustix::process::geteuid().is_root() {
        let flags = if lazy { UnmountFlags::DETACH } else { UnmountFlags::empty() };
        return Ok(unmount(&**mountpoint, flags).map_err(|cause| failure().because(cause))?);
    }
    let mut helper = std::process::Command::new("fusermount3");
    let output = helper
        .arg(if lazy { "-uz" } else { "-u" })
        .arg("--")
        .arg(&**mountpoint)
        .output()
        .map_err(|cause| Problem::new("cannot run fusermount3", "install the package `fuse3`").because(cause))?;
    ensure!(output.status.success(), failure().because(Problem::plain(String::from_utf8_lossy(&output.stderr).trim())));
    Ok(())
}
