//! Which lanes a policy gets, and how they give way to rules.

use std::path::PathBuf;

use crate::access::{Kind, Kinds, Level, Problem, RealPath};
use crate::host::disk;
use crate::policy::gate::Domain;
use crate::policy::lane::Lane;
use crate::policy::pattern::case;
use crate::policy::rule::{Reach, Rule};
use crate::policy::{Inspection, Policy};

/// Fails if a lane of a running sandbox would overrule this policy.
pub fn check_lanes(policy: &Policy, lanes: &[Lane]) -> Result<(), Problem> {
    for lane in lanes {
        if let Some(rule) = rule_overruled_by(policy, lane) {
            return Err(conflict(lane, rule));
        }
    }
    Ok(())
}

/// The first restriction that would not hold in `lane`.
fn rule_overruled_by<'a>(policy: &'a Policy, lane: &Lane) -> Option<&'a Rule> {
    // A read-only lane refuses every change anyway.
    let exposed = if lane.writable { Kinds::ALL } else { Level::Read.kinds() };
    let applies = |rule: &Rule| rule.gate.domain != Domain::External || !lane.path.starts_with(policy.workspace());
    // Whoever makes a lane of a cache has chosen speed over guarding what is in it.
    let gives_way = |rule: &Rule| rule.origin.is_built_in() && rule.inspection == Some(Inspection::Unpacked);
    let folded_lane = policy.engine.ignores_case().then(|| Lane { path: case::fold_path(&lane.path), ..lane.clone() });
    let reaches_folded = |rule: &Rule| {
        let Some(folded_lane) = &folded_lane else { return false };
        let folded_forms: Vec<_> = rule.forms.iter().map(case::fold_form).collect();
        folded_lane.is_reached_by(rule, &folded_forms)
    };
    let rules = policy.engine.rules().iter().map(|rule| &**rule);
    rules
        .filter(|rule| rule.restricts(exposed) && applies(rule) && !gives_way(rule))
        .find(|rule| lane.is_reached_by(rule, &rule.forms) || reaches_folded(rule))
}

/// Whether a preset's lane, which is read-only, would keep the guarded program from a change that the user expects.
fn blocks_expected_writes(policy: &Policy, lane: &Lane) -> bool {
    let allows_writing = |rule: &Rule| rule.gate.domain == Domain::External && rule.allows(Kind::Write.into());
    lane.path.overlaps(policy.workspace())
        || policy.sources.places.home.starts_with(&lane.path)
        || policy.engine.rules().iter().any(|rule| allows_writing(rule) && lane.is_reached_by(rule, &rule.forms))
}

/// A lane like `lane` for each directory in it.
fn subdirectory_lanes(lane: &Lane) -> Vec<Lane> {
    let entries = std::fs::read_dir(disk::bypassing_mount(&lane.path)).into_iter().flatten().flatten();
    let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    directories.map(|entry| Lane { path: lane.path.child(entry.file_name()), ..lane.clone() }).collect()
}

/// Whether a user's lane should give way to the directories in it, because it holds files that a preset guards.
fn should_shrink(policy: &Policy, lane: &Lane) -> bool {
    if let Some(rule) = rule_overruled_by(policy, lane) {
        return policy.is_from_toolchain_preset(rule)
            || (may_shrink_around(policy, lane, rule) && widening_path(policy, lane).is_none());
    }
    let rules = || policy.engine.rules().iter().map(|rule| &**rule).chain(&policy.infrastructure);
    let is_toolchains = |allowed_path: &PathBuf| {
        rules().any(|rule| {
            policy.is_from_toolchain_preset(rule) && rule.anchors().any(|anchor| **anchor == **allowed_path)
        })
    };
    widening_path(policy, lane).is_some_and(is_toolchains)
}

/// Whether a conflict with `rule` leaves the rest of a lane usable. Presets gain rules, and a stored lane that once
/// loaded must still load. The workspace and git directories are left out, since floating rules guard their parts.
fn may_shrink_around(policy: &Policy, lane: &Lane, rule: &Rule) -> bool {
    rule.origin.is_built_in()
        && !rule.is_protection()
        && !policy.sources.work_dirs().any(|dir| dir.overlaps(&lane.path))
}

/// Whether the rule that `lane` would overrule covers everything in it.
fn is_wholly_guarded(policy: &Policy, lane: &Lane) -> bool {
    rule_overruled_by(policy, lane)
        .is_some_and(|rule| rule.reach == Reach::Tree && rule.matching_form(&lane.path, false).is_some())
}

/// A path in a writable lane that a rule allows. A symlink put there would make later sessions allow its target.
fn widening_path<'a>(policy: &'a Policy, lane: &Lane) -> Option<&'a PathBuf> {
    if lane.writable { policy.allowed_path_beneath(&lane.path) } else { None }
}

/// Replaces the lanes that were asked for with those that are mounted, outer ones first.
///
/// A preset's lane gives way to any conflict. A user's lane shrinks around the files that a preset guards, and is
/// refused for any other conflict. The result says whether a user's lane has shrunk.
pub(super) fn decide_lanes(policy: &mut Policy) -> Result<bool, Problem> {
    let mut wanted = std::mem::take(&mut policy.settings.sandbox.lanes);
    let mut accepted = Vec::new();
    let mut shrunk: Vec<RealPath> = Vec::new();
    while let Some(lane) = wanted.pop() {
        if lane.origin.is_built_in() {
            let is_top_level = lane.path.components().count() == 2;
            if rule_overruled_by(policy, &lane).is_none() && !blocks_expected_writes(policy, &lane) {
                accepted.push(lane);
            } else if is_top_level {
                wanted.extend(subdirectory_lanes(&lane));
            }
        } else if should_shrink(policy, &lane) {
            let outcome = if is_wholly_guarded(policy, &lane) {
                "is guarded by a preset, so it is no lane"
            } else {
                wanted.extend(subdirectory_lanes(&lane));
                "holds files that a preset guards, so only directories in it are lanes"
            };
            if !shrunk.iter().any(|outer| lane.path.starts_with(outer)) {
                policy.warnings.push(format!("{}: {} {outcome}", lane.origin, lane.path.display()));
                shrunk.push(lane.path.clone());
            }
        } else {
            check_users_lane(policy, &lane)?;
            accepted.push(lane);
        }
    }
    policy.settings.sandbox.lanes = without_redundant(accepted);
    Ok(!shrunk.is_empty())
}

/// Fails if a lane that the user has asked for cannot be had.
fn check_users_lane(policy: &Policy, lane: &Lane) -> Result<(), Problem> {
    // A conflict that the lane could have shrunk around is not the reason for its refusal.
    if let Some(rule) = rule_overruled_by(policy, lane)
        && !may_shrink_around(policy, lane, rule)
    {
        return Err(conflict(lane, rule));
    }
    let path = lane.path.display();
    if ["/proc", "/sys", "/dev"].iter().any(|special| lane.path.overlaps(&RealPath::root().child(special))) {
        let fact = format!("{path} cannot be a lane: the sandbox has its own /proc, /sys and /dev");
        return Err(lane.origin.fault(Problem::plain(fact)));
    }
    if let Some(allowed) = widening_path(policy, lane) {
        let fact = format!(
            "the lane {path} holds {}, which a rule allows, and a symlink put there would widen later sessions",
            allowed.display()
        );
        return Err(lane.origin.fault(Problem::new(fact, "make lanes of the directories in it")));
    }
    check_lanes(policy, std::slice::from_ref(lane))
}

/// Sorts `lanes` with the outer ones first, and drops each that lies in another lane and is just as writable.
fn without_redundant(mut lanes: Vec<Lane>) -> Vec<Lane> {
    lanes.sort_by(|a, b| (&a.path, a.writable).cmp(&(&b.path, b.writable)));
    let mut needed = Vec::new();
    for lane in lanes {
        if Lane::holding(&needed, &lane.path).is_none_or(|outer| outer.writable != lane.writable) {
            needed.push(lane);
        }
    }
    needed
}

/// The problem that `lane` would overrule `rule`.
fn conflict(lane: &Lane, rule: &Rule) -> Problem {
    let path = lane.path.display();
    let problem = if rule.is_protection() {
        Problem::new(
            format!("the lane {path} would expose {}, one of the guard's own files", rule.pattern),
            "narrow the lane",
        )
    } else {
        let advice = if rule.origin.is_built_in() { "narrow the lane" } else { "narrow the lane or drop the rule" };
        Problem::new(format!("the lane {path} would overrule the rule {rule}"), advice)
    };
    lane.origin.fault(problem)
}
