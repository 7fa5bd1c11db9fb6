//! `pathward doctor`: checks this machine and the policy, and prints the fix for each fault.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::Context;

use super::options::PolicyArgs;
use super::output::{Exit, print};
use super::{live, setup};
use crate::access::text::inert;
use crate::access::{Kind, Problem, RealPath};
use crate::backing::{Watch, probe};
use crate::host::places::Places;
use crate::policy::{self, Action, Network, Policy, lint};
use crate::sandbox::diagnosis;

/// This many watches are enough for a large project and its dependencies.
const ENOUGH_WATCHES: u64 = 50_000;

#[derive(clap::Args)]
pub struct Args {
    /// Only print the AppArmor profile that lets this binary make user namespaces
    #[arg(long)]
    apparmor_profile: bool,
    #[command(flatten)]
    policy: PolicyArgs,
}

/// The result of one check, with its line. Only a fault makes `doctor` exit with 1.
enum CheckResult {
    Fine(String),
    Warning(String),
    Fault(String),
}

fn warn_unless(fine: bool, good: &str, bad: &str) -> CheckResult {
    if fine { CheckResult::Fine(good.into()) } else { CheckResult::Warning(bad.into()) }
}

fn fault_unless_ok(result: Result<(), Problem>, good: &str) -> CheckResult {
    match result {
        Ok(()) => CheckResult::Fine(good.into()),
        Err(problem) => CheckResult::Fault(problem.to_string()),
    }
}

pub fn run(args: Args) -> Exit {
    if args.apparmor_profile {
        print(diagnosis::apparmor_profile(&std::env::current_exe()?).trim_end())?;
        return Ok(0);
    }
    live::require_outside("doctor")?;
    let mut results = check_machine();
    let places = Places::from_environment()?;
    results.push(fault_unless_ok(try_state_dir(&places).map_err(Problem::from), "the log can be written"));
    let has_workspace = args.policy.workspace.workspace.is_some() || places.workspace(None).is_ok();
    match args.policy.sources().and_then(|sources| Ok(policy::load(&sources)?)) {
        Ok(policy) => results.extend(check_workspace(&policy)),
        Err(_) if !has_workspace => {
            results.push(CheckResult::Warning("the policy was not checked; run this in a project's directory".into()));
        }
        Err(error) => results.push(CheckResult::Fault(Problem::from(error).to_string())),
    }
    for result in &results {
        let (label, text) = match result {
            CheckResult::Fine(text) => ("ok", text),
            CheckResult::Warning(text) => ("warn", text),
            CheckResult::Fault(text) => ("FAIL", text),
        };
        print(format_args!("{label:6}{}", inert(text)))?;
    }
    let has_fault = results.iter().any(|result| matches!(result, CheckResult::Fault(_)));
    Ok(if has_fault { 1 } else { 0 })
}

fn check_machine() -> Vec<CheckResult> {
    let device = diagnosis::check_device();
    let mut sandbox = crate::sandbox::try_setup(Network::Open);
    if sandbox == device {
        // A fault of the FUSE device is reported only once.
        sandbox = Ok(());
    }
    let can_mount = rustix::process::geteuid().is_root()
        || !policy::program_paths("fusermount3".as_ref(), &RealPath::root()).is_empty();
    let watches = diagnosis::sysctl("fs/fanotify/max_user_marks").unwrap_or(0);
    let network = if device.is_ok() && sandbox.is_ok() { Some(check_guarded_network()) } else { None };
    let mut results = vec![
        fault_unless_ok(device, "FUSE is available"),
        fault_unless_ok(sandbox, "user namespaces work"),
        warn_unless(can_mount, "`mount` is available", "`mount` needs fusermount3; install the package `fuse3`"),
        warn_unless(
            diagnosis::has_socket_scope(),
            "Landlock keeps the host's abstract sockets out of reach",
            "the host's abstract sockets, such as X11's, are within reach; use Linux 6.12 with Landlock in its `lsm=` list, or --no-network",
        ),
        warn_unless(
            watches >= ENOUGH_WATCHES,
            &format!("{watches} directories can be watched"),
            &format!(
                "only {watches} directories can be watched, and the rest are slower; run `sudo sysctl fs.fanotify.max_user_marks=200000`"
            ),
        ),
    ];
    results.extend(network);
    results
}

fn check_guarded_network() -> CheckResult {
    match crate::sandbox::try_setup(Network::Guarded) {
        Ok(()) => CheckResult::Fine("nftables works, so a guarded network holds for every program".into()),
        Err(cause) => {
            CheckResult::Warning(Problem::plain("a guarded network is limited here").because(cause).to_string())
        }
    }
}

/// Makes the directory of logs, and a temporary file in it.
fn try_state_dir(places: &Places) -> anyhow::Result<()> {
    let logs = places.logs();
    setup::make_state_dir(&logs)?;
    tempfile::tempfile_in(&logs).with_context(|| format!("cannot write in {}", logs.display()))?;
    Ok(())
}

fn check_workspace(policy: &Policy) -> Vec<CheckResult> {
    let watch = match probe::watch(policy.workspace()) {
        Ok(Watch::Fanotify) => CheckResult::Fine("the workspace can be watched for changes".into()),
        Ok(Watch::Inotify) => CheckResult::Fine("the workspace can be watched for changes, with inotify".into()),
        _ => CheckResult::Warning(
            "fanotify and inotify cannot watch the workspace, so work is slower, and file watchers inside miss \
             changes made outside; a local filesystem helps"
                .into(),
        ),
    };
    let mut results =
        vec![watch, CheckResult::Fine(format!("the policy loads, with the presets {}", policy.presets.join(", ")))];
    results.extend(policy.warnings.iter().cloned().map(CheckResult::Warning));
    for (rule, later) in lint::shadowed(policy) {
        results.push(CheckResult::Warning(format!(
            "the rule {rule} has no effect, because the later rule {later} shadows it; swap them, or remove it"
        )));
    }
    results.extend(check_tracked_files(policy));
    results
}

/// Warns once of each rule that denies reading a file that git tracks.
fn check_tracked_files(policy: &Policy) -> Vec<CheckResult> {
    // The repository's settings could name a program for git to run, and that is switched off here.
    let listing = std::process::Command::new("git")
        .args(["-c", "core.fsmonitor=false", "ls-files", "-z"])
        .current_dir(policy.workspace())
        .output();
    let Ok(listing) = listing else { return Vec::new() };
    let mut results = Vec::new();
    let mut reported_rules = Vec::new();
    for name in listing.stdout.split(|&byte| byte == 0).filter(|name| !name.is_empty()).map(OsStr::from_bytes) {
        let verdict = policy.judge(Kind::Read, &policy.workspace().child(name), false);
        let Some(rule) = verdict.rule else { continue };
        if verdict.action != Action::Deny || reported_rules.contains(&rule.to_string()) {
            continue;
        }
        let name = name.to_string_lossy();
        let harm = if rule.hide {
            format!("hides the tracked file {name}, which git will take for deleted")
        } else {
            format!("denies the tracked file {name}, on which git diff, add and stash can fail")
        };
        results.push(CheckResult::Warning(format!("the rule {rule} {harm}; make it `ask`, or untrack the file")));
        reported_rules.push(rule.to_string());
    }
    results
}
