//! Which files make up a policy, and in which order.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::builder::{Builder, LayerMode};
use super::flags::add_flags;
use super::links::follow_links;
use super::parsed::ParsedDocument;
use super::presets::{self, Preset};
use super::{lanes, pi, protection};
use crate::access::Problem;
use crate::host::places::WORKSPACE_POLICY;
use crate::policy::lint::untrusted::{self, UNTRUSTED};
use crate::policy::origin::Origin;
use crate::policy::pi_files::is_pi_config;
use crate::policy::sources::PolicySources;
use crate::policy::{Policy, lint, read_policy};

/// What one policy file, or one run of pi configs, contributes.
enum Layer {
    /// A policy whose rules go into the shared gates.
    Shared(ParsedDocument),
    /// A policy that forms gates of its own under `name`.
    TightenOnly { parsed: ParsedDocument, name: String },
    /// Configs that were passed one after the other, which merge.
    Pi(Vec<pi::PiConfig>),
}

impl Layer {
    /// The layer for a policy that may loosen, unless it sets `tighten_only`.
    fn of_trusted(text: &str, path: &Path) -> Result<Self, Problem> {
        let parsed = ParsedDocument::new(text, Origin::file(path))?;
        if parsed.document.tighten_only {
            Ok(Self::TightenOnly { parsed, name: path.to_string_lossy().into() })
        } else {
            Ok(Self::Shared(parsed))
        }
    }
}

/// Loads the policy from its files as they are now.
pub fn load(sources: &PolicySources) -> Result<Policy, Problem> {
    load_trusting(sources, read_policy(&sources.places.trusted_copy(&sources.workspace))?.as_deref())
}

/// Loads the policy as it would be if `trusted` were the stored copy of the workspace's file.
pub fn load_trusting(sources: &PolicySources, trusted: Option<&str>) -> Result<Policy, Problem> {
    let mut builder = Builder::new(sources);
    for rule in protection::rules(sources) {
        builder.policy.engine.add(rule);
    }
    let layers = read_layers(sources, trusted)?;
    for preset in shared_presets(sources, &layers)? {
        add_preset(&mut builder, preset, LayerMode::Shared)?;
    }
    add_layers(&mut builder, &layers)?;
    add_flags(sources, &mut builder)?;
    builder.policy.engine.add(protection::workspace_policy_rule(&sources.workspace));
    follow_links(&mut builder.policy, &builder.anchors)?;

    let mut policy = Policy { allowed_paths: builder.anchors.allowed_paths.clone(), ..builder.policy };
    let for_later = sources.clone();
    policy.allowed_paths_of_presets = LazyLock::new(Box::new(move || allowed_paths_of_all_presets(&for_later)));
    let has_shrunk = lanes::decide_lanes(&mut policy)?;
    if has_shrunk {
        // The targets of links were left unguarded if they lay in a lane, and some may no longer do so.
        follow_links(&mut policy, &builder.anchors)?;
    }
    add_warnings(&mut policy, &layers, trusted);
    Ok(policy)
}

fn add_layers(builder: &mut Builder, layers: &[Layer]) -> Result<(), Problem> {
    let related = pi::RelatedConfigs::load(builder)?;
    let mut pi_configs = Vec::new();
    for layer in layers {
        match layer {
            Layer::Shared(parsed) => builder.add_document(parsed, LayerMode::Shared)?,
            Layer::TightenOnly { parsed, name } => {
                for preset in presets_named_in(parsed)? {
                    add_preset(builder, preset, LayerMode::TightenOnly(&format!("{name}:{}", preset.name)))?;
                }
                builder.add_document(parsed, LayerMode::TightenOnly(name))?;
            }
            Layer::Pi(configs) => {
                related.add_layer(configs, builder)?;
                pi_configs.extend(configs);
            }
        }
    }
    related.add_call_gates(&pi_configs, builder);
    Ok(())
}

/// Adds the warnings that can be given only once the policy is complete.
fn add_warnings(policy: &mut Policy, layers: &[Layer], trusted: Option<&str>) {
    for layer in layers {
        if let Layer::TightenOnly { parsed, name } = layer
            && let Some(warning) = untrusted::ignored_loosenings(policy, parsed, name)
        {
            policy.warnings.push(warning);
        }
    }
    if trusted.is_some() && policy.sources.workspace_policy_text(trusted) != trusted {
        policy.warnings.push(format!(
            "{WORKSPACE_POLICY} is no longer as it was trusted, and the trusted copy still applies; \
            run `pathward trust`, or `pathward trust --revoke`"
        ));
    }
    policy.warnings.extend(lint::likely_mistakes(policy));
}

/// Reads the user's policy, the workspace's, and each file of `--policy`, in that order.
fn read_layers(sources: &PolicySources, trusted: Option<&str>) -> Result<Vec<Layer>, Problem> {
    let mut layers = Vec::new();
    let user_file = sources.places.user_policy();
    if let Some(text) = read_policy(&user_file)? {
        layers.push(Layer::of_trusted(&text, &user_file)?);
    }

    // If the workspace's file differs from its trusted copy, both apply, and the file itself can only tighten.
    let workspace_file = sources.workspace.child(WORKSPACE_POLICY);
    let current = sources.workspace_policy_text(trusted);
    if let Some(text) = trusted {
        let copy = sources.places.trusted_copy(&sources.workspace);
        let cited_as: &Path = if current == trusted { &workspace_file } else { &copy };
        layers.push(Layer::of_trusted(text, cited_as)?);
    }
    if current != trusted
        && let Some(text) = current
    {
        let parsed = ParsedDocument::new(text, Origin::file(&workspace_file))?;
        layers.push(Layer::TightenOnly { parsed, name: UNTRUSTED.into() });
    }

    for file in &sources.options.files {
        let text = read_policy(file)?.ok_or_else(|| {
            Origin::file(file).fault(Problem::new("there is no such file", "check the path given to --policy"))
        })?;
        if is_pi_config(file) {
            let config = pi::PiConfig::parse(&text, Origin::file(file))?;
            match layers.last_mut() {
                Some(Layer::Pi(configs)) => configs.push(config),
                _ => layers.push(Layer::Pi(vec![config])),
            }
        } else {
            layers.push(Layer::of_trusted(&text, file)?);
        }
    }
    Ok(layers)
}

/// The presets that load by themselves, and those that a flag or a shared layer asks for. They come before all files,
/// wherever they are asked for, so that the user's rules win.
fn shared_presets(sources: &PolicySources, layers: &[Layer]) -> Result<Vec<&'static Preset>, Problem> {
    let command = sources.options.command.as_deref().and_then(|command| Path::new(command).file_name());
    let is_for_command = |preset: &Preset| preset.is_agent && command.is_some_and(|command| command == preset.name);
    let loads_by_itself = |preset: &&Preset| match preset.name {
        "system" => true,
        "default" => !sources.options.bare,
        _ => !sources.options.bare && is_for_command(preset),
    };
    let mut all: Vec<&Preset> = presets::ALL.iter().filter(loads_by_itself).collect();
    for layer in layers {
        if let Layer::Shared(parsed) = layer {
            all.extend(presets_named_in(parsed)?);
        }
    }
    for name in &sources.options.presets {
        all.push(Preset::named(name, &Origin::flag("--preset"))?);
    }
    Ok(all)
}

/// The anchors that any preset allows, in force or not. Those in the workspace are left out, unless it holds the home.
fn allowed_paths_of_all_presets(sources: &PolicySources) -> Vec<PathBuf> {
    let mut builder = Builder::new(sources);
    for preset in presets::ALL {
        // A preset that cannot load here cannot widen a session either.
        let _ = add_preset(&mut builder, preset, LayerMode::Shared);
    }
    let mut paths = builder.anchors.allowed_paths;
    if !sources.places.home.starts_with(&sources.workspace) {
        paths.retain(|path| !path.starts_with(&sources.workspace));
    }
    paths
}

fn presets_named_in(parsed: &ParsedDocument) -> Result<Vec<&'static Preset>, Problem> {
    parsed.document.presets.iter().map(|name| Preset::named(&name.text, &parsed.at(name.offset))).collect()
}

/// Adds a preset, and then the presets that it includes. Those share its gates, and so can make exceptions to its
/// rules.
fn add_preset(builder: &mut Builder, preset: &'static Preset, mode: LayerMode) -> Result<(), Problem> {
    if builder.policy.presets.contains(&preset.name) || builder.policy.included_presets.contains(&preset.name) {
        return Ok(());
    }
    let parsed = preset.parse()?;
    let mode = if parsed.document.tighten_only { LayerMode::TightenOnly(preset.name) } else { mode };
    // A preset that could loosen is only partly in force if a tighten-only layer has asked for it.
    let is_fully_in_force = mode == LayerMode::Shared || parsed.document.tighten_only;
    if is_fully_in_force {
        builder.policy.presets.push(preset.name);
    }
    builder.add_document(&parsed, mode)?;
    for included in presets_named_in(&parsed)? {
        if is_fully_in_force {
            builder.policy.included_presets.push(included.name);
        }
        builder.add_document(&included.parse()?, mode)?;
    }
    Ok(())
}
