//! Lanes, and how they give way to rules.

use std::os::unix::ffi::OsStrExt;

use super::error::PolicyError;
use super::pattern::Part;
use super::rule::{Domain, Origin, Place, Reach, Rule};
use super::{Policy, case};
use crate::access::{Boundary, Kind, Kinds, Level};
use crate::host::disk;

/// A directory that `run` mounts as it is, so that nothing in it is judged.
#[derive(Clone, Debug)]
pub struct Lane {
    pub path: Boundary,
    pub writable: bool,
    pub origin: Origin,
}

/// Where a lane was written makes no difference to it.
impl PartialEq for Lane {
    fn eq(&self, other: &Self) -> bool {
        (&self.path, self.writable) == (&other.path, other.writable)
    }
}

impl Lane {
    /// The innermost of `lanes` that holds `path`.
    pub fn holding<'a>(lanes: &'a [Self], path: &Boundary) -> Option<&'a Self> {
        lanes.iter().rfind(|lane| path.starts_with(&lane.path))
    }

    /// Whether an anchored pattern among the `places` of `rule` could match the lane, or anything in it.
    fn touches(&self, rule: &Rule, places: &[Place]) -> bool {
        let reaches = |anchor: &Boundary, rest: &[Part]| {
            let Ok(between) = self.path.strip_prefix(anchor) else {
                return anchor.starts_with(&self.path);
            };
            for (part, name) in rest.iter().zip(between) {
                match part {
                    Part::Name(literal) if literal == name => {}
                    Part::Glob(glob) if glob.matches(name.as_bytes()) => {}
                    // The presets use `./**/name` for a name that floats within the workspace.
                    Part::Deep => return !rule.origin.built_in,
                    _ => return false,
                }
            }
            let floats_on = rule.origin.built_in && rest.get(between.iter().count()) == Some(&Part::Deep);
            !floats_on && (rule.reach == Reach::Tree || rest.len() >= between.iter().count())
        };
        let mut anchored = places.iter().filter_map(|place| Some((place.anchor.as_ref()?, &place.rest)));
        (rule.reach != Reach::Directory || !rule.origin.built_in)
            && anchored.any(|(anchor, rest)| reaches(anchor, rest))
    }
}

impl Policy {
    /// Fails if a lane of a running sandbox would overrule this policy.
    pub fn check_lanes(&self, lanes: &[Lane]) -> Result<(), PolicyError> {
        lanes.iter().try_for_each(|lane| self.overruled_by(lane).map_or(Ok(()), |rule| Err(conflict(lane, rule))))
    }

    fn overruled_by(&self, lane: &Lane) -> Option<&Rule> {
        // A read-only lane refuses every change anyway.
        let exposed = if lane.writable { Kinds::ALL } else { Level::Read.kinds() };
        let applies = |rule: &Rule| rule.gate.domain != Domain::External || !lane.path.starts_with(self.workspace());
        let folded = self.engine.ignores_case().then(|| Lane { path: case::fold_path(&lane.path), ..lane.clone() });
        let touches_folded = |rule: &Rule| {
            folded
                .as_ref()
                .is_some_and(|lane| lane.touches(rule, &Vec::from_iter(rule.places.iter().map(case::fold_place))))
        };
        let rules = self.engine.rules().iter().map(|rule| &**rule);
        rules
            .filter(|rule| rule.restricts(exposed) && applies(rule))
            .find(|rule| lane.touches(rule, &rule.places) || touches_folded(rule))
    }

    /// Whether a default lane would keep the guarded program from a change that the user expects.
    fn is_hindered_by(&self, lane: &Lane) -> bool {
        let opens = |rule: &Rule| rule.gate.domain == Domain::External && rule.allows(Kind::Write.into());
        lane.path.overlaps(self.workspace())
            || self.sources.places.home.starts_with(&lane.path)
            || self.engine.rules().iter().any(|rule| opens(rule) && lane.touches(rule, &rule.places))
    }

    /// Decides the lanes, outer ones first: a default lane shrinks around a conflict, and a user's is refused.
    pub(super) fn settle_lanes(&mut self) -> Result<(), PolicyError> {
        let mut wanted = std::mem::take(&mut self.settings.sandbox.lanes);
        let mut lanes = Vec::new();
        while let Some(lane) = wanted.pop() {
            if !lane.origin.built_in {
                self.check_lanes(std::slice::from_ref(&lane))?;
                if ["/proc", "/sys", "/dev"].iter().any(|special| lane.path.overlaps(&Boundary::root().child(special)))
                {
                    let message = format!(
                        "{} cannot be a lane: the sandbox has its own /proc, /sys and /dev",
                        lane.path.display()
                    );
                    return Err(PolicyError::new(lane.origin, message));
                }
                if let Some(opening) = lane.writable.then(|| self.opening_beneath(&lane.path)).flatten() {
                    let message = format!(
                        "the lane {} holds {}, which a rule allows, and a symlink put there would widen later sessions; make lanes of the directories in it",
                        lane.path.display(),
                        opening.display()
                    );
                    return Err(PolicyError::new(lane.origin, message));
                }
                lanes.push(lane);
            } else if self.overruled_by(&lane).is_none() && !self.is_hindered_by(&lane) {
                lanes.push(lane);
            } else if lane.path.components().count() == 2 {
                let entries = std::fs::read_dir(disk::reach(&lane.path)).into_iter().flatten().flatten();
                let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
                wanted
                    .extend(directories.map(|entry| Lane { path: lane.path.child(entry.file_name()), ..lane.clone() }));
            }
        }
        lanes.sort_by(|a, b| (&a.path, a.writable).cmp(&(&b.path, b.writable)));
        self.settings.sandbox.lanes.clear();
        for lane in lanes {
            let settled = &mut self.settings.sandbox.lanes;
            if Lane::holding(settled, &lane.path).is_none_or(|outer| outer.writable != lane.writable) {
                settled.push(lane);
            }
        }
        Ok(())
    }
}

fn conflict(lane: &Lane, rule: &Rule) -> PolicyError {
    let path = lane.path.display();
    let message = match rule.is_protection() {
        true => format!("the lane {path} would expose {}, one of the guard's own files; narrow the lane", rule.pattern),
        false if rule.origin.built_in => format!("the lane {path} would overrule the rule {rule}; narrow the lane"),
        false => format!("the lane {path} would overrule the rule {rule}; narrow the lane or drop the rule"),
    };
    PolicyError::new(lane.origin.clone(), message)
}
