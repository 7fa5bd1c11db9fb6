//! A trial of the sandbox, for `doctor`.

use rustix::process::{WaitOptions, waitpid};

use super::error::OrCannot;
use super::messages::SandboxReport;
use super::{mounts, namespaces};
use crate::access::Problem;
use crate::policy::Network;
use crate::sys::message_socket::MessageSocket;
use crate::sys::process::{exit_now, fork};

/// Enters the namespaces, and forks to mount a `/proc` in them. After the fork, only the child returns.
fn try_in_this_process(network: Network) -> Result<(), Problem> {
    let entered = namespaces::enter(network)?;
    if let Some(setup) = entered.network_setup
        && let Some(problem) = setup.finish().or_cannot("set up the guarded network")?.fallback
    {
        return Err(problem);
    }
    if let Some(child) = fork().or_cannot("start a process")? {
        let waited = waitpid(Some(child), WaitOptions::empty());
        exit_now(i32::from(waited.is_err()));
    }
    mounts::new_proc()?;
    Ok(())
}

/// Tries, in a throwaway process, the parts of `run` that a system can forbid. For a guarded network, it is a
/// failure to have to rely on proxy variables.
pub fn try_setup(network: Network) -> Result<(), Problem> {
    let (near, far) = MessageSocket::pair().or_cannot("make a socket pair")?;
    let Some(child) = fork().or_cannot("start a process")? else {
        drop(near);
        let report = match try_in_this_process(network) {
            Ok(()) => SandboxReport::Ready,
            Err(problem) => SandboxReport::Failed(problem),
        };
        far.send(&report, &[]);
        exit_now(0)
    };
    drop(far);
    let report = near.receive();
    let _ = waitpid(Some(child), WaitOptions::empty());
    match report {
        Some((SandboxReport::Ready, _)) => Ok(()),
        Some((SandboxReport::Failed(cause), _)) => Err(cause),
        _ => Err(Problem::new(
            "the trial of a sandbox was killed",
            "look for a seccomp filter or a security module in `dmesg`",
        )),
    }
}
