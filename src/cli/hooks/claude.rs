//! Claude Code takes one `--settings`, so the hook is merged into the user's.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde_json::{Value, json};

use super::hooked_command::{HOOK_TIMEOUT_SECONDS, HookedCommand};
use super::settings::{append, read_settings};
use crate::access::{Kind, Problem};
use crate::host::{OnDisk, file};
use crate::policy::{Action, Domain, Policy};

const OPTION: &str = "--settings";
/// The largest file of settings that is read.
const MAX_BYTES: usize = 2 << 20;
/// Claude Code's own tools. A rule may name one in another letter case, or by the name that it has for all agents.
const TOOLS: &str =
    "Agent AskUserQuestion Bash Edit Glob Grep Monitor NotebookEdit Read TodoWrite WebFetch WebSearch Write";

/// One `--settings` on the command line.
struct SettingsOption {
    /// The positions of the one or two words that it takes.
    words: Range<usize>,
    value: OsString,
}

pub fn add_hook(hooked: &mut HookedCommand, policy: &Policy) -> Result<(), Problem> {
    let given = settings_options(&hooked.command);
    // Of several, Claude Code takes the last.
    let mut settings = match given.last() {
        Some(option) => users_settings(&option.value, policy)?,
        None => json!({}),
    };
    let hook = json!({"hooks": [{"type": "command", "command": hooked.shell_command("claude")}]});
    let judging =
        json!({"type": "command", "command": hooked.judging_command("claude"), "timeout": HOOK_TIMEOUT_SECONDS});
    append(&mut settings, &["hooks", "PreToolUse"], json!({"hooks": [judging]}))?;
    for event in ["PostToolUse", "PostToolUseFailure"] {
        append(&mut settings, &["hooks", event], hook.clone())?;
    }
    if policy.calls.needs_hooks() {
        // A project's settings could turn the hooks off.
        settings["disableAllHooks"] = false.into();
        append(&mut settings, &["hooks", "PostToolBatch"], hook)?;
        withhold(&mut settings, policy)?;
    }
    // Claude Code would register itself with the desktop, to be started from links and so outside the guard.
    settings["disableDeepLinkRegistration"] = "disable".into();
    for option in given.into_iter().rev() {
        hooked.command.drain(option.words);
    }
    let file = hooked.add_file("claude.json", settings.to_string());
    hooked.add_option(OPTION, file);
    Ok(())
}

/// Keeps what is wholly denied from being offered to the model.
fn withhold(settings: &mut Value, policy: &Policy) -> Result<(), Problem> {
    let known = TOOLS.split_whitespace().map(Into::into).chain(skills(policy));
    for name in policy.calls.withheld_from_all(known, policy.sources()) {
        match name.strip_prefix("skill:") {
            Some(skill) if !skill.contains(['*', '?']) => {
                let mut overrides = settings["skillOverrides"].as_object().cloned().unwrap_or_default();
                overrides.insert(skill.into(), "off".into());
                settings["skillOverrides"] = overrides.into();
            }
            // Claude Code complains of a name that can be none of its tools'.
            None if name.starts_with("mcp__") || name.starts_with(|c: char| c.is_ascii_uppercase()) => {
                append(settings, &["permissions", "deny"], name.into())?;
            }
            _ => {}
        }
    }
    Ok(())
}

/// The user's skills and the project's, each as `skill:NAME`. The settings can name a skill only exactly.
fn skills(policy: &Policy) -> Vec<String> {
    let places = &policy.sources().places;
    let chosen = std::env::var_os("CLAUDE_CONFIG_DIR").filter(|directory| !directory.is_empty());
    let users_directory = match chosen {
        Some(directory) => places.cwd.join(directory),
        None => places.home.join(".claude"),
    };
    let homes = places.cwd.with_ancestors().map(|directory| directory.join(".claude")).chain([users_directory]);
    let folders = homes.flat_map(|home| [home.join("skills"), home.join("commands")]);
    let entries = folders.filter_map(|folder| std::fs::read_dir(folder).ok()).flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    names.map(|name| format!("skill:{}", name.trim_end_matches(".md"))).collect()
}

/// Finds each `--settings VALUE` and `--settings=VALUE` before a `--`.
fn settings_options(command: &[OsString]) -> Vec<SettingsOption> {
    let mut found = Vec::new();
    for (at, word) in command.iter().enumerate().take_while(|(_, word)| *word != "--") {
        match (word.as_bytes().strip_prefix(OPTION.as_bytes()), command.get(at + 1)) {
            (Some([]), Some(value)) => found.push(SettingsOption { words: at..at + 2, value: value.clone() }),
            (Some([b'=', value @ ..]), _) => {
                found.push(SettingsOption { words: at..at + 1, value: OsStr::from_bytes(value).into() })
            }
            _ => {}
        }
    }
    found
}

/// Reads the settings that the user has passed. `value` is JSON itself, or names a file.
fn users_settings(value: &OsStr, policy: &Policy) -> Result<Value, Problem> {
    if value.as_bytes().trim_ascii_start().starts_with(b"{") {
        return read_settings(value.as_bytes(), OPTION);
    }
    let name = value.to_string_lossy();
    let unreadable = |cause: std::io::Error| Problem::plain(format_args!("cannot read {name}")).because(cause);
    let places = &policy.sources().places;
    let path = places.cwd.resolve(value).map_err(unreadable)?;
    // Every process inside can read the merged copy, so the policy must allow reading the file. That the user has named
    // the file answers a question of the external gate, but of no other.
    let verdict = policy.judge(Kind::Read, &path, false);
    let is_answered_by_naming = verdict.action == Action::Ask
        && verdict.asking.iter().all(|rule| rule.gate.domain == Domain::External)
        && places.resolve_if_direct(value.as_ref()).is_some();
    if verdict.action != Action::Allow && !is_answered_by_naming {
        return Err(Problem::new(format!("the policy guards {}", path.display()), "move the settings elsewhere"));
    }
    let mut settings = read_settings(&file::read_small(&path, MAX_BYTES).map_err(unreadable)?, &name)?;
    anchor_permissions(&mut settings, path.parent().unwrap_or(&path));
    Ok(settings)
}

/// In a rule such as `Read(/secrets)`, one slash stands for the directory of the settings, and two for the root.
/// The merged copy lies elsewhere, so such rules are rewritten to mean what they did.
fn anchor_permissions(settings: &mut Value, directory: &Path) {
    let Some(permissions) = settings.get_mut("permissions").and_then(Value::as_object_mut) else { return };
    for rule in permissions.values_mut().filter_map(Value::as_array_mut).flatten() {
        if let Some(text) = rule.as_str()
            && let Some((tool @ ("Read" | "Edit" | "Write"), rest)) = text.split_once("(/")
            && !rest.starts_with('/')
        {
            *rule = format!("{tool}(/{}", directory.join(rest).display()).into();
        }
    }
}
