//! Loads the hooks that tell an agent of refusals, without touching the user's settings.

use std::ffi::OsString;
use std::path::Path;

use serde_json::json;

use crate::policy::Policy;
use crate::sandbox::SHARED_FILES;

/// pi takes these only as its first argument.
const PI_SUBCOMMANDS: [&str; 8] = ["install", "uninstall", "remove", "update", "list", "config", "auth", "mcp"];

/// Adds the option that loads the hook to `command`, and gives the file that the option names.
pub fn install(command: &mut Vec<OsString>, policy: &Policy) -> Option<(&'static str, String)> {
    let agent = Path::new(&command[0]).file_name()?.to_str().filter(|name| policy.presets.contains(name))?;
    let binary = policy.sources().own_binary()?.to_str()?;
    let (option, name, content) = match agent {
        "claude" if !command.iter().any(|word| word.to_string_lossy().starts_with("--settings")) => {
            let hook = json!([{"hooks": [{"type": "command", "command": format!("{} hook claude", shlex::try_quote(binary).ok()?)}]}]);
            (
                "--settings",
                "claude.json",
                json!({"hooks": {"PostToolUse": hook, "PostToolUseFailure": hook}}).to_string(),
            )
        }
        "pi" if !command.get(1).is_some_and(|word| PI_SUBCOMMANDS.iter().any(|known| word == known)) => (
            "-e",
            "pathward.js",
            include_str!("../../hooks/pi.js").replacen("\"pathward\"", &json!(binary).to_string(), 1),
        ),
        _ => return None,
    };
    command.splice(1..1, [option.into(), Path::new(SHARED_FILES).join(name).into()]);
    Some((name, content))
}
