//! `pathward unmount`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::mount::{UnmountFlags, unmount};

use super::live;
use super::output::Exit;
use crate::access::{Boundary, Problem};
use crate::control::Command;
use crate::host::is_mounted;
use crate::host::places::Places;

#[derive(clap::Args)]
pub struct Args {
    /// The mount point, or the workspace if it is mounted in place
    mountpoint: PathBuf,
    /// Detach it even if it is in use; those inside stay guarded until they leave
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
    std::env::set_current_dir("/")?;
    let is_dead = rustix::fs::statfs(&*mountpoint).is_err_and(|errno| errno == rustix::io::Errno::NOTCONN);
    let mut session =
        live::sessions(&places).into_iter().find(|(_, status)| status.mountpoint.as_ref() == Some(&mountpoint));
    // The mount is busy while the guard repeats one of the host's changes in it. An older guard does not do that.
    if let Some((client, _)) = &mut session {
        let _ = client.call::<()>(&Command::Unmounting);
    }
    detach(&mountpoint, args.lazy || is_dead)?;
    // Once this returns, the log should be complete.
    let started = Instant::now();
    while !args.lazy
        && started.elapsed() < Duration::from_secs(2)
        && session.as_ref().is_some_and(|(_, status)| status.info.is_live(&places.logs()))
    {
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(0)
}

pub fn detach(mountpoint: &Boundary, lazy: bool) -> Result<()> {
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
