//! Turns a merged `permission` into gates.

use super::permission::{Entry, Permission};
use crate::access::{Kind, Kinds, Level, Problem};
use crate::policy::calls::{PiEntry, PiTable};
use crate::policy::gate::Gate;
use crate::policy::load::builder::{Builder, Standing};
use crate::policy::origin::Origin;
use crate::policy::pattern::{self, Form, Part};
use crate::policy::rule::{Action, Reach, Rule, actions};

fn rule_of(entry: &Entry, gate: &Gate, kinds: Kinds) -> Rule {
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

/// What holds where a config says nothing.
fn asking(config: &Origin) -> Entry {
    Entry { pattern: "*".into(), action: Action::Ask, reason: None, origin: config.clone() }
}

pub fn forms_of(builder: &Builder, text: &str, origin: &Origin) -> Result<Vec<Form>, Problem> {
    let home = &builder.policy.sources.places.home;
    pattern::parse_pi(text, home.as_os_str()).map_err(|cause| origin.bad_pattern(text, cause))
}

pub fn add_file_gates(
    builder: &mut Builder,
    permission: &Permission,
    config: &Origin,
    standing: Standing,
) -> Result<(), Problem> {
    let (reading, changing) = (Level::Read.kinds(), Kind::Write | Kind::Delete);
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
    let fallback = entries("*").find(|entry| entry.pattern == "*").cloned().unwrap_or_else(|| asking(config));
    for (name, gate, kinds) in surfaces {
        let gate = standing.gate(gate);
        if ["external_directory", "read", "write", "edit"].contains(&name) {
            builder.policy.engine.set_fallback(rule_of(&fallback, &gate, kinds));
        }
        for entry in entries(name) {
            let (mut rule, forms) = (rule_of(entry, &gate, kinds), forms_of(builder, &entry.pattern, &entry.origin)?);
            if matches!(&forms[..], [Form { anchor: None, rest, .. }] if *rest == [Part::Deep]) {
                rule.reach = Reach::Tree;
            }
            builder.add_rule(rule, forms)?;
        }
    }
    Ok(())
}

pub fn table_of(permission: &Permission, config: &Origin, standing: Standing) -> PiTable {
    let gate = standing.gate(Gate::pi("tools"));
    let rule = |entry: &Entry| rule_of(entry, &gate, Kinds::ALL);
    let mut entries = Vec::new();
    for surface in permission.0.iter().filter(|surface| surface.name != "*" && !surface.is_of_paths()) {
        for entry in &surface.entries {
            let pattern =
                if surface.is_map { format!("{}: {}", surface.name, entry.pattern) } else { surface.name.clone() };
            entries.push(PiEntry::new(&surface.name, &entry.pattern, Rule { pattern, ..rule(entry) }));
        }
    }
    let fallback =
        permission.surface("*").filter(|surface| !surface.is_map).and_then(|surface| surface.entries.first());
    PiTable::new(entries, rule(fallback.unwrap_or(&asking(config))))
}
