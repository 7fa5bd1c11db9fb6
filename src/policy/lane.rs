//! Lanes, and which rules reach into them.

use std::os::unix::ffi::OsStrExt;

use super::origin::Origin;
use super::pattern::{Part, Place};
use super::rule::{Reach, Rule};
use crate::access::Boundary;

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
    pub(super) fn touches(&self, rule: &Rule, places: &[Place]) -> bool {
        let reaches = |anchor: &Boundary, rest: &[Part]| {
            let Ok(between) = self.path.strip_prefix(anchor) else {
                return anchor.starts_with(&self.path);
            };
            for (part, name) in rest.iter().zip(between) {
                match part {
                    Part::Name(literal) if literal == name => {}
                    Part::Glob(glob) if glob.matches(name.as_bytes()) => {}
                    // The presets use `./**/name` for a name that floats within the workspace.
                    Part::Deep => return !rule.origin.is_built_in(),
                    _ => return false,
                }
            }
            let floats_on = rule.origin.is_built_in() && rest.get(between.iter().count()) == Some(&Part::Deep);
            !floats_on && (rule.reach == Reach::Tree || rest.len() >= between.iter().count())
        };
        let mut anchored = places.iter().filter_map(|place| Some((place.anchor.as_ref()?, &place.rest)));
        (rule.reach != Reach::Directory || !rule.origin.is_built_in())
            && anchored.any(|(anchor, rest)| reaches(anchor, rest))
    }
}
