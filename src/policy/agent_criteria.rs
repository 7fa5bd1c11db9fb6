//! Works out from a policy where its agent is installed, so that the agent's processes can be told from its children.

use std::path::Path;

use super::Policy;
use super::discover::{find_program, interpreter_of};
use super::load::presets;
use crate::access::RealPath;
use crate::access::program::is_shell;
use crate::host::AgentCriteria;
use crate::host::installation::installation_of;

/// Commands that fetch a package and run it.
const RUNNERS: [&str; 10] = ["npx", "npm", "pnpx", "pnpm", "bunx", "yarn", "uvx", "uv", "pipx", "mise"];

/// How to recognise the agent. The agent is the guarded command. If a preset is for an agent of another name, it is the
/// program of that name on the `PATH`, unless that lies in the workspace, where any command can change it.
pub fn agent_criteria(policy: &Policy) -> AgentCriteria {
    let sources = policy.sources();
    let cwd = &sources.places.cwd;
    let command = sources.options.command.as_deref().unwrap_or_default();
    let is_command = |name: &str| Path::new(command).file_name().is_some_and(|called| called == name);
    let agent_presets = presets::ALL.iter().filter(|preset| preset.is_agent && policy.presets.contains(&preset.name));
    let agent_names: Vec<&str> = agent_presets.map(|preset| preset.name).collect();

    let command_is_agent = agent_names.is_empty() || agent_names.iter().any(|name| is_command(name));
    let programs: Vec<RealPath> = if command_is_agent {
        find_program(command, cwd).into_iter().collect()
    } else {
        let on_path = agent_names.iter().filter_map(|name| find_program(name.as_ref(), cwd));
        on_path.filter(|program| !program.starts_with(&sources.workspace)).collect()
    };
    let has_launcher = || programs.iter().any(|program| is_launcher(program, cwd));
    let is_wrapped = !agent_names.is_empty() && (!command_is_agent || has_launcher());
    let is_found_by_name = RUNNERS.into_iter().any(is_command) || has_launcher();
    // A launcher only leads to the agent, and is no part of it.
    let own_files = programs.iter().flat_map(installation_of).filter(|file| !(is_wrapped && is_launcher(file, cwd)));
    AgentCriteria {
        installations: own_files.chain(policy.agent_programs.iter().cloned()).collect(),
        is_found_by_name,
        scratch: vec![sources.workspace.clone(), RealPath::root().child("tmp"), RealPath::root().child("dev")],
        wrapped_names: if is_wrapped { agent_names } else { Vec::new() },
    }
}

/// Whether `file` is a shell script or a version manager's shim, which may start the real program.
fn is_launcher(file: &RealPath, cwd: &RealPath) -> bool {
    file.ends_with("volta-shim") || interpreter_of(file, cwd).is_some_and(|exe| is_shell(&exe))
}
