//! `pathward doctor`

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::Context;

use super::options::PolicyArgs;
use super::output::{Exit, print};
use super::{live, setup};
use crate::access::text::inert;
use crate::access::{Boundary, Kind, Problem};
use crate::backing::{Watch, probe};
use crate::host::places::Places;
use crate::policy::{self, Action, Network, Policy, lint};
use crate::sandbox::diagnosis;

/// Enough watches for a large project and its dependencies.
const WATCHES: u64 = 50_000;

#[derive(clap::Args)]
pub struct Args {
    /// Only print the AppArmor profile that lets this binary make user namespaces
    #[arg(long)]
    apparmor_profile: bool,
    #[command(flatten)]
    policy: PolicyArgs,
}

enum Finding {
    Fine(String),
    Warning(String),
    Fault(String),
}

fn warn_unless(fine: bool, good: &str, bad: &str) -> Finding {
    if fine { Finding::Fine(good.into()) } else { Finding::Warning(bad.into()) }
}

pub fn run(args: Args) -> Exit {
    if args.apparmor_profile {
        print(diagnosis::apparmor_profile(&std::env::current_exe()?).trim_end())?;
        return Ok(0);
    }
    live::require_outside("doctor")?;
    let mut findings = machine();
    let places = Places::from_environment()?;
    findings.push(state(&places));
    let has_workspace = args.policy.workspace.workspace.is_some() || places.workspace(None).is_ok();
    match args.policy.sources().and_then(|sources| Ok(policy::load(&sources)?)) {
        Ok(policy) => findings.extend(workspace(&policy)),
        Err(_) if !has_workspace => {
            findings.push(Finding::Warning("the policy was not checked; run this in a project's directory".into()));
        }
        Err(error) => findings.push(Finding::Fault(Problem::from(error).to_string())),
    }
    for finding in &findings {
        let (label, text) = match finding {
            Finding::Fine(text) => ("ok", text),
            Finding::Warning(text) => ("warn", text),
            Finding::Fault(text) => ("FAIL", text),
        };
        print(format_args!("{label:6}{}", inert(text)))?;
    }
    Ok(findings.iter().any(|finding| matches!(finding, Finding::Fault(_))).into())
}

fn machine() -> Vec<Finding> {
    let required = |result: Result<(), Problem>, good: &str| {
        result.map_or_else(|error| Finding::Fault(error.to_string()), |()| Finding::Fine(good.into()))
    };
    let device = diagnosis::check_device();
    let sandbox = crate::sandbox::rehearse(Network::Open)
        .or_else(|error| if device.as_ref().is_err_and(|same| *same == error) { Ok(()) } else { Err(error) });
    let can_mount = rustix::process::geteuid().is_root()
        || !policy::program_paths("fusermount3".as_ref(), &Boundary::root()).is_empty();
    let watches = diagnosis::sysctl("fs/fanotify/max_user_marks").unwrap_or(0);
    let network = (device.is_ok() && sandbox.is_ok()).then(|| match crate::sandbox::rehearse(Network::Guarded) {
        Ok(()) => Finding::Fine("nftables works, so a guarded network holds for every program".into()),
        Err(cause) => Finding::Warning(Problem::plain("a guarded network is limited here").because(cause).to_string()),
    });
    let mut findings = vec![
        required(device, "FUSE is available"),
        required(sandbox, "user namespaces work"),
        warn_unless(can_mount, "`mount` is available", "`mount` needs fusermount3; install the package `fuse3`"),
        warn_unless(
            diagnosis::has_socket_scope(),
            "Landlock keeps the host's abstract sockets out of reach",
            "the host's abstract sockets, such as X11's, are within reach; use Linux 6.12 with Landlock in its `lsm=` list, or --no-network",
        ),
        warn_unless(
            watches >= WATCHES,
            &format!("{watches} directories can be watched"),
            &format!(
                "only {watches} directories can be watched, and the rest are slower; run `sudo sysctl fs.fanotify.max_user_marks=200000`"
            ),
        ),
    ];
    findings.extend(network);
    findings
}

fn state(places: &Places) -> Finding {
    let made = setup::make_state_dir(&places.logs()).map_err(Into::into).and_then(|()| {
        tempfile::tempfile_in(places.logs()).with_context(|| format!("cannot write in {}", places.logs().display()))
    });
    made.map_or_else(
        |error| Finding::Fault(Problem::from(error).to_string()),
        |_| Finding::Fine("the log can be written".into()),
    )
}

fn workspace(policy: &Policy) -> Vec<Finding> {
    let watch = match probe::watch(policy.workspace()) {
        Ok(Watch::Fanotify) => Finding::Fine("the workspace can be watched for changes".into()),
        Ok(Watch::Inotify) => Finding::Fine("the workspace can be watched for changes, with inotify".into()),
        _ => Finding::Warning(
            "fanotify and inotify cannot watch the workspace, so work is slower, and file watchers inside miss \
             changes made outside; a local filesystem helps"
                .into(),
        ),
    };
    let mut findings =
        vec![watch, Finding::Fine(format!("the policy loads, with the presets {}", policy.presets.join(", ")))];
    findings.extend(policy.warnings.iter().cloned().map(Finding::Warning));
    for (rule, later) in lint::shadowed(policy) {
        findings.push(Finding::Warning(format!(
            "the rule {rule} has no effect, because the later rule {later} shadows it; swap them, or remove it"
        )));
    }
    // The repository's settings could name a program for git to run, and that is switched off here.
    let tracked = std::process::Command::new("git")
        .args(["-c", "core.fsmonitor=false", "ls-files", "-z"])
        .current_dir(policy.workspace())
        .output();
    let mut reported = Vec::new();
    for name in tracked
        .iter()
        .flat_map(|output| output.stdout.split(|&byte| byte == 0))
        .filter(|name| !name.is_empty())
        .map(OsStr::from_bytes)
    {
        let verdict = policy.judge(Kind::Read, &policy.workspace().child(name), false);
        if let Some(rule) =
            verdict.rule.filter(|rule| verdict.action == Action::Deny && !reported.contains(&rule.to_string()))
        {
            let harm = if rule.hide {
                "hides the tracked file {}, which git will take for deleted"
            } else {
                "denies the tracked file {}, on which git diff, add and stash can fail"
            };
            findings.push(Finding::Warning(format!(
                "the rule {rule} {}; make it `ask`, or untrack the file",
                harm.replace("{}", &name.to_string_lossy())
            )));
            reported.push(rule.to_string());
        }
    }
    findings
}
