//! `pathward completions`, `preset`, `schema` and `manpages`: files generated from the definitions.

use std::io::Write;
use std::path::Path;

use anyhow::Context;

use super::output::Exit;
use crate::policy::Origin;
use crate::policy::load::document;
use crate::policy::load::presets::Preset;

pub fn completions(shell: clap_complete::Shell, mut command: clap::Command) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "pathward", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(0)
}

pub fn preset(name: &str) -> Exit {
    std::io::stdout().write_all(Preset::named(name, &Origin::flag("preset"))?.text.as_bytes())?;
    Ok(0)
}

pub fn schema() -> Exit {
    std::io::stdout().write_all(document::schema().as_bytes())?;
    Ok(0)
}

pub fn manpages(directory: &Path, command: clap::Command) -> Exit {
    let written = std::fs::create_dir_all(directory).and_then(|()| clap_mangen::generate_to(command, directory));
    written.with_context(|| format!("cannot write the man pages into {}", directory.display()))?;
    Ok(0)
}
