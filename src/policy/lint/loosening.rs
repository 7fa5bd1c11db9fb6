//! What one policy lets through that another does not.

use std::collections::HashMap;
use std::sync::Arc;

use crate::access::{Boundary, Kind, Kinds, Party, Subject};
use crate::policy::pattern::{Part, Place, case};
use crate::policy::rule::Actions;
use crate::policy::{Action, Gate, Inspection, Policy, Reach, Rule};

/// Examples of what `after` lets through that `before` did not: kinds, an example path, and the new verdict.
pub fn examples(before: &Policy, after: &Policy) -> Vec<(Kinds, Boundary, Action)> {
    let fallbacks = [Boundary::root().child("*")];
    let rules = [before, after].into_iter().flat_map(|policy| {
        policy
            .engine
            .rules()
            .iter()
            .map(|rule| &**rule)
            .chain(&policy.infrastructure)
            .flat_map(|rule| policy.examples(rule))
    });
    let mut paths: Vec<Boundary> = rules.chain(fallbacks).collect();
    paths.sort();
    paths.dedup();
    let mut found = Vec::new();
    for path in paths {
        for action in [Action::Allow, Action::Ask] {
            let loosened = |&kind: &Kind| {
                let says = |policy: &Policy, party| policy.verdict(&Subject::file(kind, &path, false), || party).action;
                Party::BOTH.into_iter().any(|party| says(after, party) == action && says(before, party) > action)
            };
            let kinds: Kinds = Kind::ALL.into_iter().filter(loosened).collect();
            if kinds != Kinds::default() {
                found.push((kinds, path.clone(), action));
            }
        }
    }
    found
}

/// A change of rules that may loosen the verdict on some path.
pub enum Loosening<'a> {
    /// A rule that allows is new, or a rule now overrides these stricter ones.
    Rule(&'a Rule, Vec<&'a Rule>),
    /// A rule or a default that restricts is gone.
    Removed(&'a Rule),
    Infrastructure(&'a Rule),
    /// A rule on commands, tools or hosts is new, and allows or follows a stricter one.
    Call(&'a Rule),
}

/// All that bears on which paths a rule matches and what it says, wherever it is written.
/// A pattern with a variable is part of it, since a later session may give that other places.
type Meaning<'a> =
    (&'a [Place], Actions, Reach, bool, Option<&'a str>, Option<Party>, (&'a Option<Inspection>, bool, bool));

fn meaning(rule: &Rule) -> Meaning<'_> {
    let variable = rule.pattern.contains('$').then_some(&*rule.pattern);
    (
        &rule.places,
        rule.actions,
        rule.reach,
        rule.hide,
        variable,
        rule.by,
        (&rule.inspection, rule.frees_removal, rule.only_for_credentials),
    )
}

/// The rules of one gate, after its defaults, which any of them overrides.
struct Listing<'a> {
    gate: &'a Gate,
    rules: Vec<&'a Rule>,
    /// The last position of each meaning among the rules.
    positions: HashMap<Meaning<'a>, usize>,
    defaults: &'a [Option<Arc<Rule>>; 5],
}

impl<'a> Listing<'a> {
    fn all_of(policy: &'a Policy) -> Vec<Self> {
        let of = |(gate, defaults): &'a (Gate, _)| {
            let rules: Vec<&Rule> =
                policy.engine.rules().iter().map(|rule| &**rule).filter(|rule| rule.gate == *gate).collect();
            let positions = rules.iter().enumerate().map(|(at, rule)| (meaning(rule), at)).collect();
            Self { gate, rules, positions, defaults }
        };
        policy.engine.gates().iter().map(of).collect()
    }

    /// The rules of this gate that may beat `old` for `kind`, and did not in its `earlier` gate. `old` stood
    /// at `position` there, or was the default. `None` if this gate has nothing like it.
    fn overriding(
        &self,
        earlier: &Self,
        (old, position): (&Rule, Option<usize>),
        kind: Kind,
        folds: bool,
    ) -> Option<Vec<&'a Rule>> {
        let later = match position {
            Some(_) => &self.rules[self.positions.get(&meaning(old))? + 1..],
            None => self.defaults[kind as usize]
                .as_ref()
                .filter(|new| new.action(kind) >= old.action(kind))
                .map(|_| &self.rules)?,
        };
        let passes_more = |new: &Rule| match kind {
            Kind::Write => new.inspection.is_some() && new.inspection != old.inspection,
            Kind::Delete => {
                new.inspection.is_some() && (old.inspection.is_none() || new.frees_removal != old.frees_removal)
            }
            _ => new.only_for_credentials && !old.only_for_credentials,
        };
        let is_looser = |new: &Rule| match new.action(kind) {
            None => false,
            Some(Action::Ask) if old.action(kind) == Some(Action::Ask) => passes_more(new),
            action => (action, new.hide) < (old.action(kind), old.hide),
        };
        let did_before = |new: &Rule| earlier.positions.get(&meaning(new)).copied() > position;
        let may_beat =
            |new: &&Rule| is_looser(new) && !did_before(new) && (position.is_none() || may_overlap(old, new, folds));
        Some(later.iter().copied().filter(may_beat).collect())
    }
}

/// False only if no path can be covered by both.
fn may_overlap(a: &Rule, b: &Rule, folds: bool) -> bool {
    let parts = |place: &Place| -> Vec<Part> {
        let place = if folds { &case::fold_place(place) } else { place };
        place.start().iter().map(|name| Part::Name(name.into())).chain(place.rest.iter().cloned()).collect()
    };
    let differ = |pair: (&Part, &Part)| match pair {
        (Part::Name(a), Part::Name(b)) => a != b,
        (Part::Name(name), Part::Glob(glob)) | (Part::Glob(glob), Part::Name(name)) => {
            !folds && !glob.matches(name.as_encoded_bytes())
        }
        _ => false,
    };
    let meet = |a: &[Part], b: &[Part]| {
        !a.iter().zip(b).take_while(|(a, b)| **a != Part::Deep && **b != Part::Deep).any(differ)
    };
    let others: Vec<_> = b.places.iter().map(parts).collect();
    a.places.iter().map(parts).any(|one| others.iter().any(|other| meet(&one, other)))
}

/// Compares the rules themselves, since no choice of example paths finds everything. If there is no
/// result, no path's verdict is looser under `after`.
///
/// A verdict stays if each rule that restricts still stands in a gate that applies in the same places, and
/// nothing looser that it could meet has newly come to follow it.
pub fn of_rules<'a>(before: &'a Policy, after: &'a Policy) -> Vec<Loosening<'a>> {
    let (old_gates, new_gates, folds) = (Listing::all_of(before), Listing::all_of(after), after.engine.ignores_case());
    let (mut overriders, mut removed) = (Vec::<(&Rule, Vec<&Rule>)>::new(), Vec::new());
    for listing in new_gates.iter().filter(|listing| listing.gate.is_shared) {
        let old = old_gates.iter().find(|old| old.gate == listing.gate);
        let is_new = |rule: &Rule| old.is_none_or(|old| !old.positions.contains_key(&meaning(rule)));
        let allowing =
            listing.rules.iter().filter(|rule| rule.allows(Kinds::ALL) && !rule.places.is_empty() && is_new(rule));
        overriders.extend(allowing.map(|rule| (*rule, Vec::new())));
    }
    for earlier in &old_gates {
        for kind in Kind::ALL {
            let rules = earlier.rules.iter().enumerate().map(|(at, rule)| (*rule, Some(at)));
            let default = earlier.defaults[kind as usize].as_deref().map(|rule| (rule, None));
            for (old, position) in rules.chain(default).filter(|(old, _)| old.restricts(kind.into())) {
                let heirs = new_gates.iter().filter(|new| new.gate.domain == earlier.gate.domain);
                let Some(beaten_by) =
                    heirs.filter_map(|new| new.overriding(earlier, (old, position), kind, folds)).min_by_key(Vec::len)
                else {
                    add_once(&mut removed, old);
                    continue;
                };
                for new in beaten_by {
                    match overriders.iter_mut().find(|(known, _)| std::ptr::eq(*known, new)) {
                        Some((_, overridden)) => add_once(overridden, old),
                        None => overriders.push((new, vec![old])),
                    }
                }
            }
        }
    }
    let is_new = |rule: &&Rule| before.infrastructure.iter().all(|old| old.places != rule.places);
    let overriders = overriders.into_iter().map(|(rule, overridden)| Loosening::Rule(rule, overridden));
    let infrastructure = after.infrastructure.iter().filter(is_new).map(Loosening::Infrastructure);
    overriders.chain(removed.into_iter().map(Loosening::Removed)).chain(infrastructure).collect()
}

/// The changes to the rules on commands, tools and hosts that may loosen, for any agent.
///
/// Rules that stand first in a gate both before and after change nothing. Of the rest, any that is gone may have
/// restricted, and any new one that does not deny may overrule an earlier one. One that asks about a host may also
/// overrule a default, or open a link-local address.
pub fn of_calls<'a>(before: &'a Policy, after: &'a Policy) -> Vec<Loosening<'a>> {
    let all =
        |policy: &'a Policy| policy.calls.command_rules().chain(policy.calls.tool_rules()).chain(policy.hosts.rules());
    let is_same = |a: &Rule, b: &Rule| (&a.pattern, a.actions, &a.agent) == (&b.pattern, b.actions, &b.agent);
    let mut found = Vec::new();
    for gate in [Gate::command(), Gate::tool(), Gate::host()] {
        let [old, new] = [before, after].map(|policy| all(policy).filter(|rule| rule.gate == gate).collect::<Vec<_>>());
        let common = old.iter().zip(&new).take_while(|(a, b)| is_same(a, b)).count();
        for (at, rule) in new.iter().enumerate().skip(common) {
            let may_overrule = rule.allows(Kinds::ALL)
                || new[..at].iter().any(|earlier| earlier.strictest() > rule.strictest())
                || (gate == Gate::host() && rule.strictest() == Action::Ask);
            found.extend(may_overrule.then_some(Loosening::Call(rule)));
        }
    }
    let is_gone = |old: &&Rule| old.restricts(Kinds::ALL) && !all(after).any(|new| is_same(old, new));
    found.extend(all(before).filter(is_gone).map(Loosening::Removed));
    found
}

fn add_once<'a>(rules: &mut Vec<&'a Rule>, rule: &'a Rule) {
    if !rules.iter().any(|known| std::ptr::eq(*known, rule)) {
        rules.push(rule);
    }
}
