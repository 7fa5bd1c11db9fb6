//! Loads the hooks that judge an agent's tool calls and tell it of refusals, without touching the user's settings.

mod claude;
mod codex;
mod gemini;
mod hooked_command;
mod opencode;
mod pi;
mod settings;

use std::ffi::OsString;
use std::path::Path;

pub use hooked_command::HookedCommand;

use super::output::say;
use crate::access::Problem;
use crate::policy::Policy;

/// Adds the hook of each agent that the policy has a preset for. Fails if a rule needs a hook that cannot be added.
pub fn add_to(command: &[OsString], policy: &Policy) -> Result<HookedCommand, Problem> {
    let Some(binary) = policy.sources().own_binary().and_then(|binary| binary.to_str()) else {
        return Ok(leave_out(command, policy));
    };
    let mut hooked = HookedCommand { binary: binary.into(), ..HookedCommand::without_hook(command) };
    let mut is_known_agent = false;
    for &agent in &policy.presets {
        // An option reaches the agent only if no wrapper stands between.
        let takes_options = Path::new(&command[0]).ends_with(agent);
        let added = match agent {
            "claude" if takes_options => claude::add_hook(&mut hooked, policy),
            "codex" if takes_options => codex::add_hook(&mut hooked),
            "pi" if takes_options => pi::add_hook(&mut hooked),
            "gemini" => gemini::add_hook(&mut hooked, policy),
            "opencode" => opencode::add_hook(&mut hooked),
            _ => continue,
        };
        is_known_agent = true;
        match added {
            Ok(()) => {}
            Err(problem) if policy.calls.needs_hooks() => {
                return Err(Problem::plain("the rules on tools need a hook, which cannot be added").because(problem));
            }
            Err(problem) => say(Problem::plain("the model will not be told why an access is refused").because(problem)),
        }
    }
    Ok(if is_known_agent { hooked } else { leave_out(command, policy) })
}

/// Gives the command as it is, and warns if a rule needs a hook.
pub fn leave_out(command: &[OsString], policy: &Policy) -> HookedCommand {
    if policy.calls.needs_hooks() {
        say(
            "this command gets no hook, so the rules on tools do not hold, unless its own settings run `pathward hook`",
        );
    }
    HookedCommand::without_hook(command)
}
