//! Loads the hooks that judge an agent's tool calls and tell it of refusals, without touching the user's settings.

mod claude;
mod codex;
mod gemini;
mod hooked;
mod opencode;
mod pi;
mod settings;

use std::ffi::OsString;
use std::path::Path;

pub use hooked::Hooked;

use super::output::say;
use crate::access::Problem;
use crate::policy::Policy;

/// Fails if a rule needs the hook, and that cannot be added.
pub fn add_to(command: &[OsString], policy: &Policy) -> Result<Hooked, Problem> {
    let (mut hooked, mut has_hook) = (Hooked::without_hook(command), false);
    hooked.binary = policy.sources().own_binary().and_then(|binary| binary.to_str()).unwrap_or_default().into();
    for &agent in policy.presets.iter().filter(|_| !hooked.binary.is_empty()).collect::<Vec<_>>() {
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
        has_hook = true;
        match added {
            Ok(()) => {}
            Err(problem) if policy.calls.needs_hooks() => {
                return Err(Problem::plain("the rules on tools need a hook, which cannot be added").because(problem));
            }
            Err(problem) => say(Problem::plain("the model will not be told why an access is refused").because(problem)),
        }
    }
    Ok(if has_hook { hooked } else { leave_out(command, policy) })
}

pub fn leave_out(command: &[OsString], policy: &Policy) -> Hooked {
    if policy.calls.needs_hooks() {
        say(
            "this command gets no hook, so the rules on tools do not hold, unless its own settings run `pathward hook`",
        );
    }
    Hooked::without_hook(command)
}
