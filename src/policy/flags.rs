//! The last layer: the command line's options.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::builder::Builder;
use super::error::PolicyError;
use super::layers::Sources;
use super::lint;
use super::pattern::Form;
use super::rule::{Action, Gate, Origin, Rule, actions};
use crate::access::{Kind, Kinds, Level};
use crate::host::OnDisk;

/// What the command line says about the policy. Paths are absolute.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub files: Vec<PathBuf>,
    pub presets: Vec<String>,
    pub agent: Option<String>,
    pub bare: bool,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub deny: Vec<String>,
    pub unguarded: Vec<PathBuf>,
    pub sockets: Vec<PathBuf>,
    pub no_network: bool,
    pub yolo: bool,
    pub timeout: Option<Duration>,
    /// The guarded program, as typed.
    pub command: Option<OsString>,
    pub ask_command: Option<String>,
    pub log: Option<PathBuf>,
}

impl Sources {
    pub(super) fn add_flags(&self, builder: &mut Builder) -> Result<(), PolicyError> {
        let options = &self.options;
        for (name, paths, level) in [("--read", &options.read, Level::Read), ("--write", &options.write, Level::Change)]
        {
            for path in paths {
                let actions = actions(level.kinds(), Action::Allow);
                let rule = Rule {
                    gate: Gate::external(),
                    pattern: path.to_string_lossy().into(),
                    actions,
                    origin: Origin::of(name),
                    ..Rule::default()
                };
                builder.add_rule(rule, vec![Form::exactly(path)])?;
                if let Some(doubt) = lint::doubt_about(path, level) {
                    builder.warn(&Origin::of(name), doubt);
                }
                let kind = if level == Level::Read { Kind::Read } else { Kind::Write };
                let real = self.places.cwd.resolve(path).ok();
                let verdict = real.map(|real| builder.policy.judge(kind, &real, real.is_directory()));
                if let Some(rule) =
                    verdict.filter(|verdict| verdict.action != Action::Allow).and_then(|verdict| verdict.rule)
                {
                    builder.warn(
                        &Origin::of(name),
                        format_args!(
                            "{} stays under the rule {rule}; the flag opens only the external gate",
                            path.display()
                        ),
                    );
                }
            }
        }
        for pattern in &options.deny {
            let origin = Origin::of("--deny");
            let mut forms =
                builder.parse_pattern(pattern).map_err(|cause| PolicyError::pattern(&origin, pattern, cause))?;
            // A pattern starts at the workspace, and a path in a shell at the current directory.
            let from_here = |form: &Form| {
                let anchor =
                    form.anchor.as_ref().filter(|anchor| anchor.is_relative() && self.places.cwd != self.workspace)?;
                Some(Form { anchor: Some(self.places.cwd.join(anchor).components().collect()), ..form.clone() })
            };
            forms.extend(forms.iter().filter_map(from_here).collect::<Vec<_>>());
            let actions = actions(Kinds::ALL, Action::Deny);
            builder.add_rule(
                Rule { gate: Gate::path(), pattern: pattern.clone(), actions, origin, ..Rule::default() },
                forms,
            )?;
        }
        options.unguarded.iter().try_for_each(|path| builder.add_lane(path, true, Origin::of("--unguarded")))?;
        options.sockets.iter().try_for_each(|path| builder.add_socket(path, &Origin::of("--socket")))?;
        let settings = &mut builder.policy.settings;
        settings.sandbox.network &= !options.no_network;
        settings.yolo |= options.yolo;
        settings.timeout = options.timeout.unwrap_or(settings.timeout);
        Ok(())
    }
}
