//! Codex takes settings as options, and runs a hook only if the settings also hold its digest.

use serde_json::json;
use sha2::{Digest, Sha256};

use super::hooked_command::{HOOK_TIMEOUT_SECONDS, HookedCommand};
use crate::access::Problem;

pub fn add_hook(hooked: &mut HookedCommand) -> Result<(), Problem> {
    let is_about_hooks =
        |word: &str| word.trim_start_matches("--config=").trim_start_matches("-c").starts_with("hooks.");
    if hooked.command.iter().any(|word| is_about_hooks(&word.to_string_lossy())) {
        return Err(Problem::new("the command line has hooks of its own", "move them to Codex's config.toml"));
    }
    // Each event has one name in the settings, and another in Codex's record of trusted hooks.
    let events = [
        ("PreToolUse", "pre_tool_use", hooked.judging_command("codex")),
        ("PostToolUse", "post_tool_use", hooked.shell_command("codex")),
    ];
    let mut trusted = Vec::new();
    for (event, key, command) in events {
        // The digest is that of the hook with its defaults filled in and its keys sorted.
        let hook = json!({"async": false, "command": command, "timeout": HOOK_TIMEOUT_SECONDS, "type": "command"});
        let command = toml::Value::from(command);
        let digest = hex::encode(Sha256::digest(json!({"event_name": key, "hooks": [hook]}).to_string()));
        // This is Codex's name for the first hook that the command line adds.
        trusted.push(format!(r#""/<session-flags>/config.toml:{key}:0:0"={{trusted_hash="sha256:{digest}"}}"#));
        hooked.add_option(
            "-c",
            format!(
                r#"hooks.{event}=[{{hooks=[{{type="command",command={command},timeout={HOOK_TIMEOUT_SECONDS}}}]}}]"#
            ),
        );
    }
    hooked.add_option("-c", format!("hooks.state={{{}}}", trusted.join(",")));
    Ok(())
}
