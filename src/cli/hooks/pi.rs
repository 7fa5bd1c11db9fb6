//! pi takes an extension as an option.

use super::hooked_command::HookedCommand;
use crate::access::Problem;

/// pi recognises these subcommands only as its first argument, so no option may be put before one.
const SUBCOMMANDS: [&str; 8] = ["install", "uninstall", "remove", "update", "list", "config", "auth", "mcp"];

pub fn add_hook(hooked: &mut HookedCommand) -> Result<(), Problem> {
    let has_subcommand = hooked.command.get(1).is_some_and(|word| SUBCOMMANDS.iter().any(|known| word == known));
    if !has_subcommand {
        let script = hooked.add_script("pathward.js", include_str!("../../../hooks/pi.js"));
        hooked.add_option("-e", script);
    }
    Ok(())
}
