//! Turns a merged `permission` into gates.

use super::permission::{SurfaceEntry, Surfaces};
use crate::access::{Kind, Kinds, Level, Problem};
use crate::policy::calls::{PiEntry, PiTable};
use crate::policy::gate::Gate;
use crate::policy::load::builder::{Builder, LayerMode};
use crate::policy::origin::Origin;
use crate::policy::pattern::{self, Component, PatternForm};
use crate::policy::rule::{Action, Reach, Rule, actions};

fn rule_of(entry: &SurfaceEntry, gate: &Gate, kinds: Kinds) -> Rule {
    Rule {
        gate: gate.clone(),
        pattern: entry.pattern.clone(),
        actions: actions(kinds, entry.action),
        reach: Reach::Itself,
        reason: entry.reason.clone(),
        origin: entry.origin.clone(),
        ..Rule::default()
    }
}

/// The entry that holds where the config at `config` says nothing.
fn ask_for_everything(config: &Origin) -> SurfaceEntry {
    SurfaceEntry { pattern: "*".into(), action: Action::Ask, reason: None, origin: config.clone() }
}

/// Parses a pattern for paths that is written at `origin`.
pub fn forms_of(builder: &Builder, text: &str, origin: &Origin) -> Result<Vec<PatternForm>, Problem> {
    let home = &builder.policy.sources.places.home;
    pattern::parse_pi(text, home.as_os_str()).map_err(|cause| origin.bad_pattern(text, cause))
}

/// Adds the rules on files. `config` is cited for the defaults that `permission` does not spell out.
pub fn add_file_gates(
    builder: &mut Builder,
    permission: &Surfaces,
    config: &Origin,
    mode: LayerMode,
) -> Result<(), Problem> {
    let reading = Level::Read.kinds();
    let changing = Kind::Write | Kind::Delete;
    // A key for one direction follows the bare key, wherever the two stand in the file.
    let surfaces = [
        ("path", Gate::pi("path"), Kinds::ALL),
        ("path_read", Gate::pi("path"), reading),
        ("path_write", Gate::pi("path"), changing),
        ("external_directory", Gate::external(), Kinds::ALL),
        ("external_directory_read", Gate::external(), reading),
        ("external_directory_write", Gate::external(), changing),
        ("read", Gate::pi("read"), reading),
        ("write", Gate::pi("write"), changing),
        ("edit", Gate::pi("edit"), changing),
    ];
    let entries = |name| permission.surface(name).into_iter().flat_map(|surface| &surface.entries);
    let fallback =
        entries("*").find(|entry| entry.pattern == "*").cloned().unwrap_or_else(|| ask_for_everything(config));
    for (name, gate, kinds) in surfaces {
        let gate = mode.gate(gate);
        if ["external_directory", "read", "write", "edit"].contains(&name) {
            builder.policy.engine.set_default(rule_of(&fallback, &gate, kinds));
        }
        for entry in entries(name) {
            let mut rule = rule_of(entry, &gate, kinds);
            let forms = forms_of(builder, &entry.pattern, &entry.origin)?;
            let matches_everything =
                matches!(&forms[..], [PatternForm { anchor: None, rest, .. }] if *rest == [Component::AnyDepth]);
            if matches_everything {
                rule.reach = Reach::Tree;
            }
            builder.add_rule(rule, forms)?;
        }
    }
    Ok(())
}

/// The rules on tools. `config` is cited for the default if `permission` has none.
pub fn table_of(permission: &Surfaces, config: &Origin, mode: LayerMode) -> PiTable {
    let gate = mode.gate(Gate::pi("tools"));
    let rule = |entry: &SurfaceEntry| rule_of(entry, &gate, Kinds::ALL);
    let mut entries = Vec::new();
    for surface in permission.0.iter().filter(|surface| surface.name != "*" && !surface.is_only_for_paths()) {
        for entry in &surface.entries {
            let pattern =
                if surface.is_map { format!("{}: {}", surface.name, entry.pattern) } else { surface.name.clone() };
            entries.push(PiEntry::new(&surface.name, &entry.pattern, Rule { pattern, ..rule(entry) }));
        }
    }
    let fallback =
        permission.surface("*").filter(|surface| !surface.is_map).and_then(|surface| surface.entries.first());
    PiTable::new(entries, rule(fallback.unwrap_or(&ask_for_everything(config))))
}
