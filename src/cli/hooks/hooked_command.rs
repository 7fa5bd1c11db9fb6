//! The guarded command, with the options, variables and files that make an agent load pathward's hook.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::sandbox::SHARED_FILES;

/// How many seconds a hook may wait for the user. It is huge, since the agents run a call whose hook times out.
pub(super) const HOOK_TIMEOUT_SECONDS: u64 = 1_000_000;

/// The guarded command, with all that it needs in order to load a hook.
#[derive(Default)]
pub struct HookedCommand {
    pub command: Vec<OsString>,
    pub environment: Vec<(&'static str, String)>,
    /// The files to put in [`SHARED_FILES`], as pairs of a name and the content.
    pub files: Vec<(&'static str, String)>,
    /// The path of the pathward binary.
    pub(super) binary: String,
}

impl HookedCommand {
    pub fn without_hook(command: &[OsString]) -> Self {
        Self { command: command.into(), ..Self::default() }
    }

    /// Adds a file, and gives its path inside the sandbox.
    pub(super) fn add_file(&mut self, name: &'static str, content: String) -> PathBuf {
        self.files.push((name, content));
        Path::new(SHARED_FILES).join(name)
    }

    /// Adds a file of JavaScript with the module through which it runs the binary, and gives the file's path inside.
    pub(super) fn add_script(&mut self, name: &'static str, code: &str) -> PathBuf {
        let runner =
            include_str!("../../../hooks/run.mjs").replacen("\"pathward\"", &json!(self.binary).to_string(), 1);
        self.add_file("run.mjs", runner);
        self.add_file(name, code.into())
    }

    /// Puts an option right after the program's name.
    pub(super) fn add_option(&mut self, option: &str, value: impl Into<OsString>) {
        self.command.splice(1..1, [option.into(), value.into()]);
    }

    /// The line of shell that runs the hook for `agent`.
    pub(super) fn shell_command(&self, agent: &str) -> String {
        format!("{} hook {agent}", shlex::try_quote(&self.binary).unwrap_or_default())
    }

    /// The line of shell that has a call judged before it runs. Every failure becomes status 2, since the agents let
    /// the call run after any other.
    pub(super) fn judging_command(&self, agent: &str) -> String {
        self.shell_command(agent) + " --call || exit 2"
    }
}
