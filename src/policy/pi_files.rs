//! The files of pi-permission-system that go with a config that the user has passed.

use std::path::{Path, PathBuf};

use super::load::read_policy;
use super::origin::Origin;
use crate::access::Problem;
use crate::host::file;
use crate::host::places::Places;

/// Where the config lies, beneath pi's own directory or a project's `.pi`.
const CONFIG: &str = "extensions/pi-permission-system/config.json";
const MAX_BYTES: usize = 1 << 20;

/// A project's config, or the Markdown file of one of pi's agents.
#[derive(Clone, Debug)]
pub struct PiFile {
    pub path: PathBuf,
    pub text: String,
    /// The agent that the file defines. The project's config has none.
    pub agent: Option<String>,
    /// Whether the file may loosen. A project's files may only if the user has passed the project's config.
    pub is_trusted: bool,
}

/// All such files of a session. They are read once, at the start, so that edits from inside change nothing.
#[derive(Clone, Debug, Default)]
pub struct PiFiles {
    /// The files, in the order in which they apply.
    pub files: Vec<PiFile>,
    /// The directories of the agents' files that may loosen.
    pub trusted_directories: Vec<PathBuf>,
}

/// Whether a file that is passed with `--policy` is read as a pi-permission-system config.
pub fn is_pi_config(file: &Path) -> bool {
    file.extension().is_some_and(|end| end.eq_ignore_ascii_case("json") || end.eq_ignore_ascii_case("jsonc"))
}

/// pi's own directory, and the project's.
fn pi_directories(places: &Places) -> [PathBuf; 2] {
    let chosen = std::env::var_os("PI_CODING_AGENT_DIR").filter(|directory| !directory.is_empty());
    let global = chosen.as_deref().unwrap_or("~/.pi/agent".as_ref());
    [places.absolute(Path::new(global)), places.cwd.join(".pi")]
}

/// The configs that pi-permission-system would read here.
pub fn pi_configs(places: &Places) -> Vec<PathBuf> {
    pi_directories(places)
        .into_iter()
        .map(|directory| directory.join(CONFIG))
        .filter(|config| config.is_file())
        .collect()
}

impl PiFiles {
    /// Reads the files that go with those `passed` with `--policy`. There are none unless one of those is a pi config.
    pub fn gather(places: &Places, passed: &[PathBuf]) -> Result<Self, Problem> {
        let mut found = Self::default();
        if !passed.iter().any(|file| is_pi_config(file)) {
            return Ok(found);
        }
        let [global, project] = pi_directories(places);
        let path = project.join(CONFIG);
        let real = |path: &Path| places.resolve(path).ok();
        let is_project_config_passed = passed.iter().any(|file| real(file) == real(&path));
        if !is_project_config_passed && let Some(text) = read_policy(&path)? {
            found.files.push(PiFile { path, text, agent: None, is_trusted: false });
        }
        found.add_agents(global.join("agents"), true)?;
        found.add_agents(project.join("agents"), is_project_config_passed)?;
        Ok(found)
    }

    fn add_agents(&mut self, directory: PathBuf, is_trusted: bool) -> Result<(), Problem> {
        let paths = std::fs::read_dir(&directory).into_iter().flatten().flatten().map(|entry| entry.path());
        for path in paths.filter(|path| path.extension().is_some_and(|end| end == "md") && path.is_file()) {
            let bytes = file::read_small(&path, MAX_BYTES)
                .map_err(|cause| Origin::file(&path).fault(Problem::plain("cannot be read").because(cause)))?;
            let agent = path.file_stem().map(|name| name.to_string_lossy().into());
            self.files.push(PiFile { text: String::from_utf8_lossy(&bytes).into(), path, agent, is_trusted });
        }
        if is_trusted {
            self.trusted_directories.push(directory);
        }
        Ok(())
    }
}
