//! opencode takes further settings from a variable, and adds their plugins to the user's.

use serde_json::{Value, json};

use super::hooked_command::HookedCommand;
use super::settings::{append, read_settings};
use crate::access::Problem;

const VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";

pub fn add_hook(hooked: &mut HookedCommand) -> Result<(), Problem> {
    let mut settings = match std::env::var_os(VARIABLE).filter(|text| !text.is_empty()) {
        Some(text) => read_settings(text.as_encoded_bytes(), VARIABLE)?,
        None => json!({}),
    };
    let script = hooked.add_script("opencode.js", include_str!("../../../hooks/opencode.js"));
    append(&mut settings, &["plugin"], Value::from(format!("file://{}", script.display())))?;
    hooked.environment.push((VARIABLE, settings.to_string()));
    Ok(())
}
