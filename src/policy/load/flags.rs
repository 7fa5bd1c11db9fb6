//! The last layer: the command line's options.

use super::builder::Builder;
use crate::access::{Kind, Kinds, Level, Problem};
use crate::host::OnDisk;
use crate::policy::gate::Gate;
use crate::policy::origin::Origin;
use crate::policy::pattern::Form;
use crate::policy::rule::{Action, Rule, actions};
use crate::policy::sources::{Options, Sources};
use crate::policy::{Network, lint};

pub(super) fn add_flags(sources: &Sources, builder: &mut Builder) -> Result<(), Problem> {
    let options = &sources.options;
    for (name, paths, level) in [("--read", &options.read, Level::Read), ("--write", &options.write, Level::Change)] {
        for path in paths {
            let actions = actions(level.kinds(), Action::Allow);
            let rule = Rule {
                gate: Gate::external(),
                pattern: path.to_string_lossy().into(),
                actions,
                origin: Origin::flag(name),
                ..Rule::default()
            };
            builder.add_rule(rule, vec![Form::exactly(path)])?;
            if let Some(doubt) = lint::doubt_about(path, level) {
                builder.warn(&Origin::flag(name), doubt);
            }
            let kind = if level == Level::Read { Kind::Read } else { Kind::Write };
            let real = sources.places.cwd.resolve(path).ok();
            let verdict = real.map(|real| builder.policy.judge(kind, &real, real.is_directory()));
            if let Some(rule) =
                verdict.filter(|verdict| verdict.action != Action::Allow).and_then(|verdict| verdict.rule)
            {
                builder.warn(
                    &Origin::flag(name),
                    format_args!(
                        "{} stays under the rule {rule}; the flag opens only the external gate",
                        path.display()
                    ),
                );
            }
        }
    }
    for pattern in &options.deny {
        let origin = Origin::flag("--deny");
        let mut forms = builder.parse_pattern(pattern, &origin).map_err(|cause| origin.bad_pattern(pattern, cause))?;
        // A pattern starts at the workspace, and a path in a shell at the current directory.
        let from_here = |form: &Form| {
            let anchor = form
                .anchor
                .as_ref()
                .filter(|anchor| anchor.is_relative() && sources.places.cwd != sources.workspace)?;
            Some(Form { anchor: Some(sources.places.cwd.join(anchor).components().collect()), ..form.clone() })
        };
        forms.extend(forms.iter().filter_map(from_here).collect::<Vec<_>>());
        let actions = actions(Kinds::ALL, Action::Deny);
        builder.add_rule(
            Rule { gate: Gate::path(), pattern: pattern.clone(), actions, origin, ..Rule::default() },
            forms,
        )?;
    }
    options.unguarded.iter().try_for_each(|path| builder.add_lane(path, true, Origin::flag("--unguarded")))?;
    options.sockets.iter().try_for_each(|path| builder.add_socket(path, &Origin::flag("--socket")))?;
    options.devices.iter().try_for_each(|path| builder.add_device(path, &Origin::flag("--device")))?;
    add_network(options, builder);
    let settings = &mut builder.policy.settings;
    settings.yolo |= options.yolo;
    settings.timeout = options.timeout.unwrap_or(settings.timeout);
    Ok(())
}

fn add_network(options: &Options, builder: &mut Builder) {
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
    let wanted = match options.guard_network || !options.hosts.is_empty() {
        _ if options.no_network => Network::Off,
        true => Network::Guarded,
        false => Network::Open,
    };
    let network = &mut builder.policy.settings.sandbox.network;
    *network = wanted.max(*network);
    if *network == Network::Off && !options.hosts.is_empty() {
        builder.warn(&origin, "the network is off, so no host can be reached");
    }
}
