//! Which files make up a policy, and in which order.

use std::path::{Path, PathBuf};

use super::builder::{Builder, Standing};
use super::discover::Facts;
use super::document::Parsed;
use super::error::PolicyError;
use super::presets::{self, Preset};
use super::rule::Origin;
use super::{Options, Policy, lint, pi, protection, read_policy};
use crate::access::Boundary;
use crate::host::places::{Places, WORKSPACE_POLICY};

/// All that a policy is loaded from, at the start and on each reload.
#[derive(Clone, Debug)]
pub struct Sources {
    pub places: Places,
    pub workspace: Boundary,
    pub options: Options,
    pub(super) facts: Facts,
    /// The workspace's own file as it was at the start, so that edits from inside change nothing.
    workspace_text: Option<String>,
    /// The trusted copy when that was read. A new copy means that `trust` has read the file again.
    trusted_then: Option<String>,
}

enum Layer {
    Toml { parsed: Box<Parsed>, apart: Option<String> },
    Pi(pi::Config),
}

impl Sources {
    pub fn gather(places: Places, workspace: Boundary, options: Options) -> Result<Self, PolicyError> {
        Ok(Self {
            facts: Facts::gather(&places, &workspace, options.command.as_deref()),
            workspace_text: read_policy(&workspace.child(WORKSPACE_POLICY))?,
            trusted_then: read_policy(&places.trusted_copy(&workspace))?,
            places,
            workspace,
            options,
        })
    }

    /// The same sources, under another agent's name.
    pub fn for_agent(&self, name: &str) -> Self {
        let mut sources = self.clone();
        sources.options.agent = Some(name.into());
        sources
    }

    pub fn own_binary(&self) -> Option<&Boundary> {
        self.facts.own_binary.as_ref()
    }

    /// The files whose edits a live session follows.
    pub fn watched_files(&self) -> Vec<PathBuf> {
        let always = [self.places.user_policy(), self.places.trusted_copy(&self.workspace)];
        always.into_iter().chain(self.options.files.iter().cloned()).collect()
    }

    pub fn load(&self) -> Result<Policy, PolicyError> {
        self.load_trusting(read_policy(&self.places.trusted_copy(&self.workspace))?.as_deref())
    }

    /// Loads the policy as it would be if `trusted` were the stored copy of the workspace's file.
    pub fn load_trusting(&self, trusted: Option<&str>) -> Result<Policy, PolicyError> {
        let mut builder = Builder::new(self);
        protection::rules(self).into_iter().for_each(|rule| builder.policy.engine.add(rule));
        let layers = self.read_layers(trusted)?;
        for preset in self.shared_presets(&layers)? {
            add_preset(&mut builder, preset, Standing::Shared)?;
        }
        for layer in &layers {
            match layer {
                Layer::Pi(config) => config.add_to(&mut builder)?,
                Layer::Toml { parsed, apart: None } => builder.add_document(parsed, Standing::Shared)?,
                Layer::Toml { parsed, apart: Some(name) } => {
                    for preset in named_in(parsed)? {
                        add_preset(&mut builder, preset, Standing::Apart(&format!("{name}:{}", preset.name)))?;
                    }
                    builder.add_document(parsed, Standing::Apart(name))?;
                }
            }
        }
        self.add_flags(&mut builder)?;
        builder.policy.engine.add(protection::workspace_policy_rule(&self.workspace));
        builder.follow_top_links()?;
        let mut policy = builder.policy;
        policy.settle_lanes()?;
        for layer in &layers {
            if let Layer::Toml { parsed, apart: Some(name) } = layer {
                policy.warnings.extend(lint::ignored_loosenings(&policy, parsed, name));
            }
        }
        if trusted.is_some() && self.own_text(trusted) != trusted {
            policy.warnings.push(format!(
                "{WORKSPACE_POLICY} is no longer as it was trusted, and the trusted copy still applies; run `pathward trust`, or `pathward trust --revoke`"
            ));
        }
        policy.warnings.extend(lint::surprises(&policy));
        Ok(policy)
    }

    /// The workspace's own file, as it was when it was last read.
    fn own_text<'a>(&'a self, trusted: Option<&'a str>) -> Option<&'a str> {
        trusted.filter(|_| trusted != self.trusted_then.as_deref()).or(self.workspace_text.as_deref())
    }

    /// Whether the workspace's own file has been edited since it was last read.
    pub fn lag_behind(&self) -> bool {
        let read = |path: &Path| read_policy(path).ok().flatten();
        let trusted = read(&self.places.trusted_copy(&self.workspace));
        read(&self.workspace.child(WORKSPACE_POLICY)).as_deref() != self.own_text(trusted.as_deref())
    }

    fn read_layers(&self, trusted: Option<&str>) -> Result<Vec<Layer>, PolicyError> {
        let toml = |text: &str, path: &Path, apart: Option<&str>| {
            let parsed = Box::new(Parsed::new(text, Origin::of(path))?);
            let own = parsed.document.tighten_only.then(|| path.to_string_lossy().into());
            Ok::<_, PolicyError>(Layer::Toml { parsed, apart: apart.map(Into::into).or(own) })
        };
        let mut layers = Vec::new();
        let user = self.places.user_policy();
        if let Some(text) = read_policy(&user)? {
            layers.push(toml(&text, &user, None)?);
        }
        let own = self.workspace.child(WORKSPACE_POLICY);
        let current = self.own_text(trusted);
        if let Some(text) = trusted {
            let copy = self.places.trusted_copy(&self.workspace);
            layers.push(toml(text, if current == trusted { &own } else { &copy }, None)?);
        }
        if let Some(text) = current.filter(|_| current != trusted) {
            layers.push(toml(text, &own, Some(lint::UNTRUSTED))?);
        }
        for file in &self.options.files {
            let text = read_policy(file)?.ok_or_else(|| {
                PolicyError::new(Origin::of(file), "there is no such file; check the path given to --policy")
            })?;
            layers.push(
                match file
                    .extension()
                    .is_some_and(|end| end.eq_ignore_ascii_case("json") || end.eq_ignore_ascii_case("jsonc"))
                {
                    true => Layer::Pi(pi::Config::parse(&text, Origin::of(file))?),
                    false => toml(&text, file, None)?,
                },
            );
        }
        Ok(layers)
    }

    /// Presets come before all files, wherever they are asked for, so that the user's rules win.
    fn shared_presets(&self, layers: &[Layer]) -> Result<Vec<&'static Preset>, PolicyError> {
        let command = self.options.command.as_deref().and_then(|command| Path::new(command).file_name());
        let automatic = |preset: &&Preset| match preset.name {
            "system" => true,
            name => {
                !self.options.bare
                    && (name == "default" || (preset.is_agent && command.is_some_and(|command| command == name)))
            }
        };
        let mut all: Vec<&Preset> = presets::ALL.iter().filter(automatic).collect();
        for layer in layers {
            if let Layer::Toml { parsed, apart: None } = layer {
                all.extend(named_in(parsed)?);
            }
        }
        for name in &self.options.presets {
            all.push(Preset::named(name, &Origin::of("--preset"))?);
        }
        Ok(all)
    }

    /// The anchors that any preset allows, in force or not.
    pub(super) fn openings_of_presets(&self) -> Vec<PathBuf> {
        let mut builder = Builder::new(self);
        for preset in &presets::ALL {
            // A preset that cannot load here cannot widen a session either.
            let _ = add_preset(&mut builder, preset, Standing::Shared);
        }
        builder
            .policy
            .typed_openings
            .into_iter()
            .filter(|path| !path.starts_with(&self.workspace) || self.places.home.starts_with(&self.workspace))
            .collect()
    }
}

fn named_in(parsed: &Parsed) -> Result<Vec<&'static Preset>, PolicyError> {
    parsed.document.presets.0.iter().map(|(name, offset)| Preset::named(name, &parsed.at(*offset))).collect()
}

fn add_preset(builder: &mut Builder, preset: &'static Preset, standing: Standing) -> Result<(), PolicyError> {
    if builder.policy.presets.contains(&preset.name) {
        return Ok(());
    }
    let parsed = preset.parse()?;
    if matches!(standing, Standing::Shared) || parsed.document.tighten_only {
        builder.policy.presets.push(preset.name);
    }
    builder.add_document(&parsed, if parsed.document.tighten_only { Standing::Apart(preset.name) } else { standing })
}
