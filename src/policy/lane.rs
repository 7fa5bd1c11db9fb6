//! Lanes, and which rules reach into them.

use std::os::unix::ffi::OsStrExt;

use super::origin::Origin;
use super::pattern::{Component, ResolvedForm};
use super::rule::{Reach, Rule};
use crate::access::RealPath;

/// A directory that `run` mounts as it is, so that nothing in it is judged.
#[derive(Clone, Debug)]
pub struct Lane {
    pub path: RealPath,
    pub writable: bool,
    pub origin: Origin,
}

/// Equality ignores where a lane was written.
impl PartialEq for Lane {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path && self.writable == other.writable
    }
}

impl Lane {
    /// The innermost of `lanes` that holds `path`. Outer lanes must come first in `lanes`.
    pub fn holding<'a>(lanes: &'a [Self], path: &RealPath) -> Option<&'a Self> {
        lanes.iter().rfind(|lane| path.starts_with(&lane.path))
    }

    /// Whether `rule` could match the lane or anything in it. `forms` are the rule's, as they are or with their case
    /// folded. Floating patterns do not reach into a lane.
    pub(super) fn is_reached_by(&self, rule: &Rule, forms: &[ResolvedForm]) -> bool {
        if rule.reach == Reach::Directory && rule.origin.is_built_in() {
            return false;
        }
        forms
            .iter()
            .any(|form| form.anchor.as_ref().is_some_and(|anchor| self.is_reached_from(anchor, &form.rest, rule)))
    }

    /// Whether the pattern of `rule` that is `anchor` followed by `rest` could match the lane or anything in it.
    fn is_reached_from(&self, anchor: &RealPath, rest: &[Component], rule: &Rule) -> bool {
        let Ok(below_anchor) = self.path.strip_prefix(anchor) else {
            return anchor.starts_with(&self.path);
        };
        // The presets use `./**/name` for a name that floats within the workspace, so their `**` stays out of lanes.
        let any_depth_floats = rule.origin.is_built_in();
        for (component, name) in rest.iter().zip(below_anchor) {
            match component {
                Component::Name(literal) if literal == name => {}
                Component::Glob(glob) if glob.matches(name.as_bytes()) => {}
                Component::AnyDepth => return !any_depth_floats,
                _ => return false,
            }
        }
        let lane_depth = below_anchor.iter().count();
        if any_depth_floats && rest.get(lane_depth) == Some(&Component::AnyDepth) {
            return false;
        }
        // A pattern that ends above the lane reaches it only if the rule covers all beneath a match.
        rest.len() >= lane_depth || rule.reach == Reach::Tree
    }
}
