//! The options that several commands share, and what is made of them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;

use crate::access::{HostPattern, RealPath};
use crate::host::places::Places;
use crate::policy::load::presets;
use crate::policy::{self, Policy, PolicyOptions, PolicySources};

#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct WorkspaceArg {
    /// The workspace [default: the enclosing git work tree, else the current directory]
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
}

impl WorkspaceArg {
    /// Gives the user's directories, and the workspace.
    pub fn resolve(&self) -> Result<(Places, RealPath)> {
        let places = Places::from_environment()?;
        let workspace = places.workspace(self.workspace.as_deref())?;
        Ok((places, workspace))
    }

    /// As [`Self::resolve`], but on a mount gives the workspace that the mount shows, whose sessions are meant.
    pub fn resolve_behind_mount(&self) -> Result<(Places, RealPath)> {
        let (places, workspace) = self.resolve()?;
        let workspace = super::live::behind_mount(&places, workspace);
        Ok((places, workspace))
    }

    /// What the workspace's policy is made from if no option adds to it.
    pub fn sources(&self) -> Result<PolicySources> {
        PolicyArgs { workspace: self.clone(), ..PolicyArgs::default() }.sources()
    }
}

#[derive(clap::Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Policy")]
pub struct RuleArgs {
    /// Add a policy file: TOML, or a pi-permission-system config ending in .json or .jsonc
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// Add a built-in policy
    #[arg(long, value_name = "NAME", value_parser = preset_names(), ignore_case = true)]
    preset: Vec<String>,
    /// Apply the rules for this agent as well
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// Leave out the default preset, and the preset that has the command's name
    #[arg(long)]
    bare: bool,
    /// Allow reading this path outside the workspace
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Allow reading and changing this path outside the workspace
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Deny all access to paths that match this pattern, which is relative to the workspace or the current directory
    #[arg(long, value_name = "PATTERN")]
    deny: Vec<String>,
    /// Guard the network: judge each connection by the host that it goes to
    #[arg(long)]
    guard_network: bool,
    /// Allow connecting to this host; implies --guard-network
    #[arg(long, value_name = "NAME[:PORT]")]
    host: Vec<HostPattern>,
}

#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct PolicyArgs {
    #[command(flatten)]
    pub workspace: WorkspaceArg,
    #[command(flatten)]
    pub rules: RuleArgs,
}

#[derive(clap::Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Asking")]
pub struct SessionArgs {
    /// Answer questions with this shell command, which runs from / and gets each as JSON on stdin
    #[arg(long, value_name = "CMD")]
    pub ask_command: Option<String>,
    /// Deny a question that is unanswered for this long [default: 120]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    ask_timeout: Option<Duration>,
    /// Never ask: refuse at once any access that would need a question
    #[arg(long, conflicts_with_all = ["ask_command", "yolo"])]
    pub no_ask: bool,
    /// Append the log's records to this file too
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Never ask: allow and log any access that would need a question; what rules deny stays denied
    #[arg(long)]
    yolo: bool,
    /// Keep no history, so that `pathward undo` cannot take back this session's changes
    #[arg(long, help_heading = "History")]
    pub no_history: bool,
}

pub fn preset_names() -> PossibleValuesParser {
    PossibleValuesParser::new(presets::ALL.iter().map(|preset| preset.name))
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse::<f64>().ok().filter(|seconds| *seconds > 0.0 && *seconds <= f64::from(u32::MAX));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds above 0; --no-ask refuses at once")
}

impl RuleArgs {
    pub fn options(&self, places: &Places) -> PolicyOptions {
        PolicyOptions {
            files: places.all_absolute(&self.policy),
            presets: self.preset.clone(),
            agent: self.agent.clone(),
            bare: self.bare,
            read: places.all_absolute(&self.read),
            write: places.all_absolute(&self.write),
            deny: self.deny.clone(),
            hosts: self.host.clone(),
            guard_network: self.guard_network,
            ..PolicyOptions::default()
        }
    }
}

impl SessionArgs {
    /// Whether there may be questions, and no command to answer them.
    pub fn relies_on_approve(&self) -> bool {
        !self.no_ask && !self.yolo && self.ask_command.is_none()
    }

    /// Adds the options on asking and logging to `options`.
    pub fn add_to(&self, options: PolicyOptions, places: &Places) -> PolicyOptions {
        let log = self.log.as_ref().map(|log| places.absolute(log));
        PolicyOptions {
            ask_command: self.ask_command.clone(),
            timeout: self.ask_timeout,
            yolo: self.yolo,
            log,
            ..options
        }
    }
}

impl PolicyArgs {
    /// What the policy is made from.
    pub fn sources(&self) -> Result<PolicySources> {
        let (places, workspace) = self.workspace.resolve()?;
        let options = self.rules.options(&places);
        Ok(PolicySources::gather(places, workspace, options)?)
    }

    /// Loads the policy for a command that only looks at it.
    pub fn load(&self) -> Result<Policy> {
        load(&self.sources()?)
    }
}

/// Loads a policy, and prints its warnings.
pub fn load(sources: &PolicySources) -> Result<Policy> {
    let policy = policy::load(sources).context("cannot load the policy")?;
    for warning in &policy.warnings {
        super::output::say(warning);
    }
    Ok(policy)
}
