//! The last layer of a policy: the options on the command line.

use std::path::Path;

use super::builder::Builder;
use crate::access::{Kind, Kinds, Level, Problem};
use crate::host::OnDisk;
use crate::policy::gate::Gate;
use crate::policy::origin::Origin;
use crate::policy::pattern::PatternForm;
use crate::policy::rule::{Action, Rule, actions};
use crate::policy::sources::{PolicyOptions, PolicySources};
use crate::policy::{Network, lint};

pub(super) fn add_flags(sources: &PolicySources, builder: &mut Builder) -> Result<(), Problem> {
    let options = &sources.options;
    for path in &options.read {
        allow_external(sources, builder, path, Level::Read, Origin::flag("--read"))?;
    }
    for path in &options.write {
        allow_external(sources, builder, path, Level::Change, Origin::flag("--write"))?;
    }
    for pattern in &options.deny {
        deny(sources, builder, pattern)?;
    }
    for path in &options.unguarded {
        builder.add_lane(path, true, Origin::flag("--unguarded"))?;
    }
    for path in &options.sockets {
        builder.add_socket(path, &Origin::flag("--socket"))?;
    }
    for path in &options.devices {
        builder.add_device(path, &Origin::flag("--device"))?;
    }
    add_network(options, builder);
    let settings = &mut builder.policy.settings;
    settings.yolo |= options.yolo;
    settings.timeout = options.timeout.unwrap_or(settings.timeout);
    Ok(())
}

/// Adds the rule for one `--read` or `--write`, and warns if it will not do what the user expects.
fn allow_external(
    sources: &PolicySources,
    builder: &mut Builder,
    path: &Path,
    level: Level,
    origin: Origin,
) -> Result<(), Problem> {
    let rule = Rule {
        gate: Gate::external(),
        pattern: path.to_string_lossy().into(),
        actions: actions(level.kinds(), Action::Allow),
        origin: origin.clone(),
        ..Rule::default()
    };
    builder.add_rule(rule, vec![PatternForm::exactly(path)])?;
    if let Some(warning) = lint::missing_path_warning(path, level) {
        builder.warn(&origin, warning);
    }
    let Ok(real) = sources.places.cwd.resolve(path) else { return Ok(()) };
    let kind = if level == Level::Read { Kind::Read } else { Kind::Write };
    let verdict = builder.policy.judge(kind, &real, real.is_directory());
    if verdict.action != Action::Allow
        && let Some(rule) = verdict.rule
    {
        builder.warn(
            &origin,
            format_args!("{} stays under the rule {rule}; the flag opens only the external gate", path.display()),
        );
    }
    Ok(())
}

/// Adds the rule for one `--deny`.
fn deny(sources: &PolicySources, builder: &mut Builder, pattern: &str) -> Result<(), Problem> {
    let origin = Origin::flag("--deny");
    let mut forms = builder.parse_pattern(pattern, &origin).map_err(|cause| origin.bad_pattern(pattern, cause))?;
    // A relative pattern starts at the workspace, but the user may have typed a path from the current directory.
    // Both are denied.
    if sources.places.cwd != sources.workspace {
        for form in forms.clone() {
            if let Some(anchor) = &form.anchor
                && anchor.is_relative()
            {
                let from_cwd = sources.places.cwd.join(anchor).components().collect();
                forms.push(PatternForm { anchor: Some(from_cwd), ..form });
            }
        }
    }
    let actions = actions(Kinds::ALL, Action::Deny);
    builder.add_rule(Rule { gate: Gate::path(), pattern: pattern.into(), actions, origin, ..Rule::default() }, forms)
}

/// Applies `--host`, `--guard-network` and `--no-network`. No flag makes the network looser than the files do.
fn add_network(options: &PolicyOptions, builder: &mut Builder) {
    let origin = Origin::flag("--host");
    for pattern in &options.hosts {
        let rule = Rule {
            gate: Gate::host(),
            pattern: pattern.to_string(),
            actions: actions(Kinds::ALL, Action::Allow),
            origin: origin.clone(),
            ..Rule::default()
        };
        builder.policy.hosts.add(pattern.clone(), rule);
    }
    let wanted = if options.no_network {
        Network::Off
    } else if options.guard_network || !options.hosts.is_empty() {
        Network::Guarded
    } else {
        Network::Open
    };
    let network = &mut builder.policy.settings.sandbox.network;
    *network = wanted.max(*network);
    if *network == Network::Off && !options.hosts.is_empty() {
        builder.warn(&origin, "the network is off, so no host can be reached");
    }
}
