//! `pathward trust`

use std::io::IsTerminal;

use anyhow::{Context, ensure};

use super::live;
use super::options::{PolicyArgs, WorkspaceArg};
use super::output::{Exit, agrees, print};
use crate::access::Problem;
use crate::access::text::{excerpt, inert};
use crate::host::places::WORKSPACE_POLICY;
use crate::host::{disk, file};
use crate::policy::lint;
use crate::policy::lint::loosening::{self, Loosening};
use crate::policy::{self, Network, Policy, read_policy};
use crate::present;

#[derive(clap::Args)]
pub struct Args {
    /// Only show what would be loosened
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation on a terminal
    #[arg(long, short)]
    yes: bool,
    /// Remove the stored copy, so that the file can only tighten again
    #[arg(long, conflicts_with = "dry_run")]
    revoke: bool,
    #[command(flatten)]
    workspace: WorkspaceArg,
}

pub fn run(args: Args) -> Exit {
    live::require_outside("trust")?;
    let (places, workspace) = args.workspace.resolve()?;
    let (file, copy) = (workspace.child(WORKSPACE_POLICY), places.trusted_copy(&workspace));
    if args.revoke {
        let removed = disk::if_present(std::fs::remove_file(&copy))
            .with_context(|| format!("cannot remove {}", copy.display()))?;
        print(if removed.is_some() {
            "The workspace's policy can only tighten again."
        } else {
            "The workspace's policy was not trusted."
        })?;
        return Ok(0);
    }
    let text = read_policy(&file)?
        .ok_or_else(|| Problem::new(format!("there is no {}", file.display()), "`pathward init` writes one"))?;
    let sources = PolicyArgs { workspace: args.workspace, ..PolicyArgs::default() }.sources()?;
    let after = policy::load_trusting(&sources, Some(&text)).context("the policy is broken, and was not trusted")?;
    let before = policy::load(&sources).or_else(|_| policy::load_trusting(&sources, None))?;
    let mut changes = differences(&before, &after);
    if read_policy(&copy)?.as_ref() != Some(&text) {
        let of_others = policy::load_trusting(&sources, None)?.variable_patterns;
        for (pattern, origin) in after.variable_patterns.iter().filter(|pattern| !of_others.contains(pattern)) {
            changes.push(inert(format!("{pattern} ({origin}) applies wherever its variable leads in each session")));
        }
    }
    for agent in lint::agents_in(&text) {
        let own = sources.for_agent(&agent);
        let theirs = differences(
            &policy::load(&own).or_else(|_| policy::load_trusting(&own, None))?,
            &policy::load_trusting(&own, Some(&text))?,
        );
        let extra: Vec<String> = theirs.into_iter().filter(|line| !changes.contains(line)).collect();
        changes.extend(extra.iter().map(|line| format!("{line}, for the agent {}", inert(&agent))));
    }
    print(if changes.is_empty() { "Trusting it loosens nothing." } else { "Trusting it loosens:" })?;
    changes.iter().try_for_each(|change| print(format_args!("  {change}")))?;
    if args.dry_run {
        return Ok(0);
    }
    if !args.yes && !changes.is_empty() && std::io::stdin().is_terminal() {
        ensure!(agrees("Trust it?")?, "nothing was trusted");
    }
    file::replace(&copy, text.as_bytes()).with_context(|| format!("cannot store {}", copy.display()))?;
    print("Trusted. This copy stays in force until the next `pathward trust`; later edits can only add restrictions.")?;
    Ok(0)
}

fn differences(before: &Policy, after: &Policy) -> Vec<String> {
    let shown = |path| present::path(path, &after.sources().places.home);
    let (old, new) = (&before.settings.sandbox, &after.settings.sandbox);
    let loosened = loosening::examples(before, after);
    let rules = loosened.iter().map(|(kinds, path, action)| {
        format!("{}: {} becomes {}", shown(path), present::kinds(*kinds), present::action(*action))
    });
    let lanes = new.lanes.iter().filter(|lane| !old.lanes.contains(lane));
    let lanes = lanes.map(|lane| {
        format!("{}: a {} lane, not judged", shown(&lane.path), if lane.writable { "writable" } else { "read-only" })
    });
    let sockets = new
        .sockets
        .iter()
        .filter(|socket| !old.sockets.contains(socket))
        .map(|socket| format!("{}: a socket of the host's", shown(socket)));
    let devices = new.devices.iter().filter(|device| !old.devices.contains(device));
    let devices = devices.map(|device| format!("{}: a device of the host's", shown(device)));
    let programs = after.agent_programs.iter().filter(|directory| !before.agent_programs.contains(directory));
    let programs = programs.map(|directory| format!("{}: its programs count as the agent", shown(directory)));
    let kept = |policy: &Policy| (policy.settings.history.keep_days, policy.settings.history.max_size);
    let switches = [
        (new.network < old.network && new.network == Network::Open, "the network is on, and not guarded"),
        (new.network < old.network && new.network == Network::Guarded, "the network is on, and guarded"),
        (after.hosts.default_action() < before.hosts.default_action(), "the default for hosts is looser"),
        (old.private_tmp && !new.private_tmp, "/tmp is the host's"),
        (old.unset_env.iter().any(|name| !new.unset_env.contains(name)), "fewer environment variables are removed"),
        (after.settings.keep_days != before.settings.keep_days, "logs are kept for another length of time"),
        (after.settings.history.skip != before.settings.history.skip, "the history leaves out other paths"),
        (
            kept(after) != kept(before),
            "the histories of all workspaces are kept for another time, or up to another size",
        ),
    ];
    rules
        .chain(loosening::of_rules(before, after).iter().map(describe))
        .chain(loosening::of_calls(before, after).iter().map(describe))
        .chain(lanes)
        .chain(sockets)
        .chain(devices)
        .chain(programs)
        .chain(switches.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text.into()))
        .collect()
}

fn describe(loosening: &Loosening) -> String {
    let text = match loosening {
        Loosening::Removed(rule) => format!("the rule {rule} no longer applies"),
        Loosening::Infrastructure(rule) => format!("{rule} can be read as infrastructure"),
        Loosening::Call(rule) => format!("by the {} rule {rule}, it {}", rule.gate, present::says_of_call(rule)),
        Loosening::Rule(rule, overridden) => {
            let mut text = format!("by the rule {rule}, {}", present::says(rule));
            if rule.inspection.is_some() {
                text += " unless the change passes inspection";
            }
            if !overridden.is_empty() {
                let named: Vec<&str> = overridden.iter().take(3).map(|old| old.pattern.as_str()).collect();
                text += &format!(", even where that is restricted by {}", excerpt(&named.join(", "), 120));
                if overridden.len() > named.len() {
                    text += &format!(" or {} more", overridden.len() - named.len());
                }
            }
            text
        }
    };
    inert(text)
}
