//! Gemini CLI takes a hook only from its settings or from an installed extension. So an extension is installed,
//! as a symlink to files that exist only in the sandbox. Outside, the link leads nowhere, and Gemini passes over it.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::hooked_command::{HOOK_TIMEOUT_SECONDS, HookedCommand};
use crate::access::Problem;
use crate::policy::Policy;
use crate::sandbox::SHARED_FILES;

pub fn add_hook(hooked: &mut HookedCommand, policy: &Policy) -> Result<(), Problem> {
    // If a hook fails, Gemini gives the model its error in place of the tool's result.
    let command = hooked.shell_command("gemini") + " || true";
    let hook = json!({"type": "command", "name": "pathward", "command": command});
    let command = hooked.judging_command("gemini");
    // Gemini counts the timeout in milliseconds.
    let judging =
        json!({"type": "command", "name": "pathward", "command": command, "timeout": HOOK_TIMEOUT_SECONDS * 1000});
    hooked.add_file("gemini/gemini-extension.json", json!({"name": "pathward", "version": "1"}).to_string());
    hooked.add_file(
        "gemini/hooks/hooks.json",
        json!({"hooks": {"BeforeTool": [{"hooks": [judging]}], "AfterTool": [{"hooks": [hook]}]}}).to_string(),
    );

    let chosen = std::env::var_os("GEMINI_CLI_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    let extensions = chosen.as_deref().unwrap_or(&policy.sources().places.home).join(".gemini/extensions");
    let link = extensions.join("pathward");
    let target = Path::new(SHARED_FILES).join("gemini");
    let made = std::fs::create_dir_all(&extensions).and_then(|()| std::os::unix::fs::symlink(&target, &link));
    // A failure does not matter if an earlier session has made the same link.
    match made {
        Err(cause) if link.read_link().ok() != Some(target) => {
            Err(Problem::plain(format_args!("cannot make the link {}", link.display())).because(cause))
        }
        _ => Ok(()),
    }
}
