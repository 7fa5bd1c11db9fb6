//! A trial of the sandbox, for `doctor`.

use rustix::process::{WaitOptions, waitpid};

use super::error::Step;
use super::messages::Report;
use super::{mounts, namespaces};
use crate::access::Problem;
use crate::policy::Network;
use crate::sys::link::Link;
use crate::sys::process::{exit_now, fork};

/// Tries, in a throwaway process, the steps of `run` that a system can forbid. For a guarded network, it is a
/// failure to have to rely on proxy variables.
pub fn rehearse(network: Network) -> Result<(), Problem> {
    let (near, far) = Link::pair().step("make a socket pair")?;
    let Some(child) = fork().step("start a process")? else {
        drop(near);
        let tried = namespaces::enter(network).and_then(|entered| {
            if let Some(wiring) = entered.wiring {
                wiring.finish().step("set up the guarded network")?.fallback.map_or(Ok(()), Err)?;
            }
            match fork().step("start a process")? {
                None => mounts::new_proc().map(drop),
                Some(inner) => exit_now(i32::from(waitpid(Some(inner), WaitOptions::empty()).is_err())),
            }
        });
        far.send(&tried.map_or_else(Report::Failed, |()| Report::Ready), &[]);
        exit_now(0)
    };
    drop(far);
    let report = near.receive();
    let _ = waitpid(Some(child), WaitOptions::empty());
    match report {
        Some((Report::Ready, _)) => Ok(()),
        Some((Report::Failed(cause), _)) => Err(cause),
        _ => Err(Problem::new(
            "the trial of a sandbox was killed",
            "look for a seccomp filter or a security module in `dmesg`",
        )),
    }
}
