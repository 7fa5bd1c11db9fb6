//! `pathward trust`: stores a copy of the workspace's policy, which may then loosen the other layers.

use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::live;
use super::options::WorkspaceArg;
use super::output::{Exit, ask_yes_or_no, print};
use crate::access::text::{excerpt, inert};
use crate::access::{Problem, RealPath};
use crate::host::places::WORKSPACE_POLICY;
use crate::host::{disk, file};
use crate::policy::lint;
use crate::policy::lint::loosening::{self, Loosening};
use crate::policy::{self, Network, Policy, PolicySources, read_policy};
use crate::present;

#[derive(clap::Args)]
pub struct Args {
    /// Only show what trusting the policy would loosen
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation on a terminal
    #[arg(long, short)]
    yes: bool,
    /// Stop trusting the workspace's policy, so that it can only tighten the rules again
    #[arg(long, conflicts_with = "dry_run")]
    revoke: bool,
    #[command(flatten)]
    workspace: WorkspaceArg,
}

pub fn run(args: Args) -> Exit {
    live::require_outside("trust")?;
    let (places, workspace) = args.workspace.resolve()?;
    let file = workspace.child(WORKSPACE_POLICY);
    let copy = places.trusted_copy(&workspace);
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
    let changes = effects_of_trusting(&text, &copy, &args.workspace.sources()?)?;
    print(if changes.is_empty() { "Trusting it loosens nothing." } else { "Trusting it loosens:" })?;
    for change in &changes {
        print(format_args!("  {change}"))?;
    }
    if args.dry_run {
        return Ok(0);
    }
    if !args.yes && !changes.is_empty() && std::io::stdin().is_terminal() {
        ensure!(ask_yes_or_no("Trust it?")?, "nothing was trusted");
    }
    file::replace(&copy, text.as_bytes()).with_context(|| format!("cannot store {}", copy.display()))?;
    print("Trusted. This copy stays in force until the next `pathward trust`; later edits can only add restrictions.")?;
    Ok(0)
}

/// One line for each thing that would be loosened if `text` replaced the trusted `copy`, for any agent that it names.
fn effects_of_trusting(text: &str, copy: &Path, sources: &PolicySources) -> Result<Vec<String>> {
    let after = policy::load_trusting(sources, Some(text)).context("the policy is broken, and was not trusted")?;
    let before = load_as_it_stands(sources)?;
    let mut lines = loosenings(&before, &after);
    if read_policy(copy)?.as_deref() != Some(text) {
        let of_other_layers = policy::load_trusting(sources, None)?.variable_patterns;
        for (pattern, origin) in after.variable_patterns.iter().filter(|pattern| !of_other_layers.contains(pattern)) {
            lines.push(inert(format!("{pattern} ({origin}) applies wherever its variable leads in each session")));
        }
    }
    for agent in lint::agents_in(text) {
        let sources = sources.for_agent(&agent);
        let before = load_as_it_stands(&sources)?;
        let after = policy::load_trusting(&sources, Some(text))?;
        let extra: Vec<String> = loosenings(&before, &after).into_iter().filter(|line| !lines.contains(line)).collect();
        lines.extend(extra.iter().map(|line| format!("{line}, for the agent {}", inert(&agent))));
    }
    Ok(lines)
}

/// Loads the policy in force. If that fails, the trusted copy may be broken, so the policy is loaded without it.
fn load_as_it_stands(sources: &PolicySources) -> Result<Policy, Problem> {
    policy::load(sources).or_else(|_| policy::load_trusting(sources, None))
}

/// One line for each way in which `after` is looser than `before`.
fn loosenings(before: &Policy, after: &Policy) -> Vec<String> {
    let shown = |path: &RealPath| present::path(path, &after.sources().places.home);
    let old = &before.settings.sandbox;
    let new = &after.settings.sandbox;
    let mut lines = Vec::new();
    for (kinds, path, action) in loosening::examples(before, after) {
        lines.push(format!("{}: {} becomes {}", shown(&path), present::kinds(kinds), present::action(action)));
    }
    lines.extend(loosening::in_path_rules(before, after).iter().map(describe));
    lines.extend(loosening::in_call_and_host_rules(before, after).iter().map(describe));
    for lane in new.lanes.iter().filter(|lane| !old.lanes.contains(lane)) {
        let access = if lane.writable { "writable" } else { "read-only" };
        lines.push(format!("{}: a {access} lane, not judged", shown(&lane.path)));
    }
    for socket in new.sockets.iter().filter(|socket| !old.sockets.contains(socket)) {
        lines.push(format!("{}: a socket of the host's", shown(socket)));
    }
    for device in new.devices.iter().filter(|device| !old.devices.contains(device)) {
        lines.push(format!("{}: a device of the host's", shown(device)));
    }
    for directory in after.agent_programs.iter().filter(|directory| !before.agent_programs.contains(directory)) {
        lines.push(format!("{}: its programs count as the agent", shown(directory)));
    }
    lines.extend(changed_settings(before, after));
    lines
}

/// One line for each setting that is looser in `after`, or that changes what is kept for the user to look at.
fn changed_settings(before: &Policy, after: &Policy) -> Vec<String> {
    let old = &before.settings.sandbox;
    let new = &after.settings.sandbox;
    let history_limits = |policy: &Policy| (policy.settings.history.keep_days, policy.settings.history.max_size);
    let checks = [
        (new.network < old.network && new.network == Network::Open, "the network is on, and not guarded"),
        (new.network < old.network && new.network == Network::Guarded, "the network is on, and guarded"),
        (after.hosts.default_action() < before.hosts.default_action(), "the default for hosts is looser"),
        (old.private_tmp && !new.private_tmp, "/tmp is the host's"),
        (old.unset_env.iter().any(|name| !new.unset_env.contains(name)), "fewer environment variables are removed"),
        (after.settings.keep_days != before.settings.keep_days, "logs are kept for another length of time"),
        (after.settings.history.skip != before.settings.history.skip, "the history leaves out other paths"),
        (
            history_limits(after) != history_limits(before),
            "the histories of all workspaces are kept for another time, or up to another size",
        ),
    ];
    checks.into_iter().filter(|(has_changed, _)| *has_changed).map(|(_, text)| text.into()).collect()
}

fn describe(loosening: &Loosening) -> String {
    let text = match loosening {
        Loosening::Removed(rule) => format!("the rule {rule} no longer applies"),
        Loosening::Infrastructure(rule) => format!("{rule} can be read as infrastructure"),
        Loosening::Call(rule) => format!("by the {} rule {rule}, it {}", rule.gate, present::call_rule_effect(rule)),
        Loosening::Rule(rule, overridden) => {
            let mut text = format!("by the rule {rule}, {}", present::file_rule_effect(rule));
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
