//! Which files make up a policy, and in which order.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::builder::{Builder, Standing};
use super::document::Parsed;
use super::flags::add_flags;
use super::links::follow_links;
use super::presets::{self, Preset};
use super::{lanes, pi, protection};
use crate::access::Problem;
use crate::host::places::WORKSPACE_POLICY;
use crate::policy::origin::Origin;
use crate::policy::pi_files::is_pi_config;
use crate::policy::sources::Sources;
use crate::policy::{Policy, lint, read_policy};

enum Layer {
    Toml {
        parsed: Box<Parsed>,
        apart: Option<String>,
    },
    /// Configs that were passed one after the other, which merge.
    Pi(Vec<pi::Config>),
}

pub fn load(sources: &Sources) -> Result<Policy, Problem> {
    load_trusting(sources, read_policy(&sources.places.trusted_copy(&sources.workspace))?.as_deref())
}

/// Loads the policy as it would be if `trusted` were the stored copy of the workspace's file.
pub fn load_trusting(sources: &Sources, trusted: Option<&str>) -> Result<Policy, Problem> {
    let mut builder = Builder::new(sources);
    protection::rules(sources).into_iter().for_each(|rule| builder.policy.engine.add(rule));
    let layers = read_layers(sources, trusted)?;
    for preset in shared_presets(sources, &layers)? {
        add_preset(&mut builder, preset, Standing::Shared)?;
    }
    let (companions, mut pi_configs) = (pi::Companions::read(&mut builder)?, Vec::new());
    for layer in &layers {
        match layer {
            Layer::Pi(configs) => {
                companions.add_layer(configs, &mut builder)?;
                pi_configs.extend(configs);
            }
            Layer::Toml { parsed, apart: None } => builder.add_document(parsed, Standing::Shared)?,
            Layer::Toml { parsed, apart: Some(name) } => {
                for preset in named_in(parsed)? {
                    add_preset(&mut builder, preset, Standing::Apart(&format!("{name}:{}", preset.name)))?;
                }
                builder.add_document(parsed, Standing::Apart(name))?;
            }
        }
    }
    companions.add_call_gates(&pi_configs, &mut builder);
    add_flags(sources, &mut builder)?;
    builder.policy.engine.add(protection::workspace_policy_rule(&sources.workspace));
    follow_links(&mut builder.policy, &builder.anchors)?;
    let mut policy = Policy { openings: builder.anchors.openings, ..builder.policy };
    let for_later = sources.clone();
    policy.preset_openings = LazyLock::new(Box::new(move || openings_of_presets(&for_later)));
    lanes::settle(&mut policy)?;
    for layer in &layers {
        if let Layer::Toml { parsed, apart: Some(name) } = layer {
            policy.warnings.extend(lint::ignored_loosenings(&policy, parsed, name));
        }
    }
    if trusted.is_some() && sources.own_text(trusted) != trusted {
        policy.warnings.push(format!(
                "{WORKSPACE_POLICY} is no longer as it was trusted, and the trusted copy still applies; run `pathward trust`, or `pathward trust --revoke`"
            ));
    }
    policy.warnings.extend(lint::surprises(&policy));
    Ok(policy)
}

fn read_layers(sources: &Sources, trusted: Option<&str>) -> Result<Vec<Layer>, Problem> {
    let toml = |text: &str, path: &Path, apart: Option<&str>| {
        let parsed = Box::new(Parsed::new(text, Origin::file(path))?);
        let own = parsed.document.tighten_only.then(|| path.to_string_lossy().into());
        Ok::<_, Problem>(Layer::Toml { parsed, apart: apart.map(Into::into).or(own) })
    };
    let mut layers = Vec::new();
    let user = sources.places.user_policy();
    if let Some(text) = read_policy(&user)? {
        layers.push(toml(&text, &user, None)?);
    }
    let own = sources.workspace.child(WORKSPACE_POLICY);
    let current = sources.own_text(trusted);
    if let Some(text) = trusted {
        let copy = sources.places.trusted_copy(&sources.workspace);
        layers.push(toml(text, if current == trusted { &own } else { &copy }, None)?);
    }
    if let Some(text) = current.filter(|_| current != trusted) {
        layers.push(toml(text, &own, Some(lint::UNTRUSTED))?);
    }
    for file in &sources.options.files {
        let text = read_policy(file)?.ok_or_else(|| {
            Origin::file(file).fault(Problem::new("there is no such file", "check the path given to --policy"))
        })?;
        match layers.last_mut() {
            _ if !is_pi_config(file) => layers.push(toml(&text, file, None)?),
            Some(Layer::Pi(configs)) => configs.push(pi::Config::parse(&text, Origin::file(file))?),
            _ => layers.push(Layer::Pi(vec![pi::Config::parse(&text, Origin::file(file))?])),
        }
    }
    Ok(layers)
}

/// Presets come before all files, wherever they are asked for, so that the user's rules win.
fn shared_presets(sources: &Sources, layers: &[Layer]) -> Result<Vec<&'static Preset>, Problem> {
    let command = sources.options.command.as_deref().and_then(|command| Path::new(command).file_name());
    let automatic = |preset: &&Preset| match preset.name {
        "system" => true,
        name => {
            !sources.options.bare
                && (name == "default" || (preset.is_agent && command.is_some_and(|command| command == name)))
        }
    };
    let mut all: Vec<&Preset> = presets::ALL.iter().filter(automatic).collect();
    for layer in layers {
        if let Layer::Toml { parsed, apart: None } = layer {
            all.extend(named_in(parsed)?);
        }
    }
    for name in &sources.options.presets {
        all.push(Preset::named(name, &Origin::flag("--preset"))?);
    }
    Ok(all)
}

/// The anchors that any preset allows, in force or not.
fn openings_of_presets(sources: &Sources) -> Vec<PathBuf> {
    let mut builder = Builder::new(sources);
    for preset in presets::ALL {
        // A preset that cannot load here cannot widen a session either.
        let _ = add_preset(&mut builder, preset, Standing::Shared);
    }
    builder
        .anchors
        .openings
        .into_iter()
        .filter(|path| !path.starts_with(&sources.workspace) || sources.places.home.starts_with(&sources.workspace))
        .collect()
}

fn named_in(parsed: &Parsed) -> Result<Vec<&'static Preset>, Problem> {
    parsed.document.presets.0.iter().map(|(name, offset)| Preset::named(name, &parsed.at(*offset))).collect()
}

/// Adds a preset, and then the parts that it names. They share its gates, and so can make exceptions to its rules.
fn add_preset(builder: &mut Builder, preset: &'static Preset, standing: Standing) -> Result<(), Problem> {
    if builder.policy.presets.contains(&preset.name) || builder.policy.parts.contains(&preset.name) {
        return Ok(());
    }
    let parsed = preset.parse()?;
    let standing = if parsed.document.tighten_only { Standing::Apart(preset.name) } else { standing };
    let is_whole = matches!(standing, Standing::Shared) || parsed.document.tighten_only;
    builder.policy.presets.extend(is_whole.then_some(preset.name));
    builder.add_document(&parsed, standing)?;
    for part in named_in(&parsed)? {
        builder.policy.parts.extend(is_whole.then_some(part.name));
        builder.add_document(&part.parse()?, standing)?;
    }
    Ok(())
}
