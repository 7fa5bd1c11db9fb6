//! Finds what one policy lets through that another does not, for `pathward trust`.

use std::collections::{BTreeSet, HashMap};

use crate::access::{Kind, Kinds, Party, RealPath, Subject};
use crate::policy::engine::DefaultRules;
use crate::policy::pattern::{Component, ResolvedForm, case};
use crate::policy::rule::Actions;
use crate::policy::{Action, Gate, Inspection, Policy, Reach, Rule};

/// Examples of what `after` lets through that `before` did not. Each has the kinds, a path, and their new verdict.
pub fn examples(before: &Policy, after: &Policy) -> Vec<(Kinds, RealPath, Action)> {
    // The path `/*` stands for all that only a default decides.
    let mut paths = BTreeSet::from([RealPath::root().child("*")]);
    for policy in [before, after] {
        for rule in policy.engine.rules().iter().map(|rule| &**rule).chain(&policy.infrastructure) {
            paths.extend(policy.examples(rule));
        }
    }
    let mut found = Vec::new();
    for path in paths {
        for action in [Action::Allow, Action::Ask] {
            let is_loosened = |&kind: &Kind| {
                let says = |policy: &Policy, party| policy.verdict(&Subject::file(kind, &path, false), || party).action;
                Party::BOTH.into_iter().any(|party| says(after, party) == action && says(before, party) > action)
            };
            let kinds: Kinds = Kind::FILE_KINDS.into_iter().filter(is_loosened).collect();
            if kinds != Kinds::default() {
                found.push((kinds, path.clone(), action));
            }
        }
    }
    found
}

/// A change of rules that may loosen some verdict.
pub enum Loosening<'a> {
    /// A rule that allows is new, or a rule now overrides these stricter ones.
    Rule(&'a Rule, Vec<&'a Rule>),
    /// A rule or a default that restricts is gone.
    Removed(&'a Rule),
    /// A pattern of `infrastructure` is new.
    Infrastructure(&'a Rule),
    /// A rule on commands, tools or hosts is new, and allows or follows a stricter one.
    Call(&'a Rule),
}

/// All that decides which paths a rule matches and what it says, wherever the rule is written.
#[derive(PartialEq, Eq, Hash)]
struct Meaning<'a> {
    forms: &'a [ResolvedForm],
    /// The pattern's text counts if it has a variable, since that may have another value in a later session.
    pattern_with_variable: Option<&'a str>,
    actions: Actions,
    reach: Reach,
    hide: bool,
    by: Option<Party>,
    inspection: Option<&'a Inspection>,
    frees_removal: bool,
    only_for_credentials: bool,
}

impl<'a> Meaning<'a> {
    fn of(rule: &'a Rule) -> Self {
        Self {
            forms: &rule.forms,
            pattern_with_variable: rule.pattern.contains('$').then_some(&rule.pattern),
            actions: rule.actions,
            reach: rule.reach,
            hide: rule.hide,
            by: rule.by,
            inspection: rule.inspection.as_ref(),
            frees_removal: rule.frees_removal,
            only_for_credentials: rule.only_for_credentials,
        }
    }
}

/// The rules of one gate in their order, and its defaults, which any of them overrides.
struct GateRules<'a> {
    gate: &'a Gate,
    rules: Vec<&'a Rule>,
    /// For each meaning, the index of the last rule that has it.
    last_index: HashMap<Meaning<'a>, usize>,
    defaults: &'a DefaultRules,
}

/// A rule or a default of the old policy that asks about one kind, or denies it.
struct Restriction<'a> {
    rule: &'a Rule,
    kind: Kind,
    /// The rule's index in its gate. A default has none.
    index: Option<usize>,
}

impl<'a> GateRules<'a> {
    fn all_of(policy: &'a Policy) -> Vec<Self> {
        let mut all = Vec::new();
        for (gate, defaults) in policy.engine.gates() {
            let rules: Vec<&Rule> =
                policy.engine.rules().iter().map(|rule| &**rule).filter(|rule| rule.gate == *gate).collect();
            let last_index = rules.iter().enumerate().map(|(index, rule)| (Meaning::of(rule), index)).collect();
            all.push(Self { gate, rules, last_index, defaults });
        }
        all
    }

    fn index_of(&self, rule: &Rule) -> Option<usize> {
        self.last_index.get(&Meaning::of(rule)).copied()
    }

    fn restrictions(&self) -> Vec<Restriction<'a>> {
        let mut all = Vec::new();
        for kind in Kind::FILE_KINDS {
            for (index, rule) in self.rules.iter().enumerate() {
                all.push(Restriction { rule, kind, index: Some(index) });
            }
            if let Some(rule) = &self.defaults[kind as usize] {
                all.push(Restriction { rule, kind, index: None });
            }
        }
        all.retain(|restriction| restriction.rule.restricts(restriction.kind.into()));
        all
    }

    /// The rules that follow the counterpart of `old` in this gate, or `None` if it has none here. The counterpart
    /// of a rule is one with the same meaning, and that of a default is one that is at least as strict.
    fn rules_after(&self, old: &Restriction) -> Option<&[&'a Rule]> {
        if old.index.is_some() {
            return Some(&self.rules[self.index_of(old.rule)? + 1..]);
        }
        let default = self.defaults[old.kind as usize].as_ref()?;
        (default.action(old.kind) >= old.rule.action(old.kind)).then_some(&self.rules)
    }

    /// The rules of this gate that may override `old`, and that did not in `old_gate`, where it stood. Returns `None`
    /// if this gate has no counterpart of `old`.
    fn new_overriders(&self, old: &Restriction, old_gate: &Self, ignores_case: bool) -> Option<Vec<&'a Rule>> {
        let is_default = old.index.is_none();
        let followed_before = |new: &Rule| old_gate.index_of(new) > old.index;
        let may_override = |new: &&Rule| {
            is_looser(new, old.rule, old.kind)
                && !followed_before(new)
                && (is_default || may_overlap(old.rule, new, ignores_case))
        };
        Some(self.rules_after(old)?.iter().copied().filter(may_override).collect())
    }
}

/// Whether `new` lets more accesses of `kind` pass than `old`, on a path that both match.
fn is_looser(new: &Rule, old: &Rule, kind: Kind) -> bool {
    match new.action(kind) {
        None => false,
        Some(Action::Ask) if old.action(kind) == Some(Action::Ask) => may_ask_less(new, old, kind),
        action => (action, new.hide) < (old.action(kind), old.hide),
    }
}

/// Of two rules that both ask about `kind`, whether the inspection of `new` may let something pass that `old` does not.
fn may_ask_less(new: &Rule, old: &Rule, kind: Kind) -> bool {
    match kind {
        Kind::Write => new.inspection.is_some() && new.inspection != old.inspection,
        Kind::Delete => {
            new.inspection.is_some() && (old.inspection.is_none() || new.frees_removal != old.frees_removal)
        }
        _ => new.only_for_credentials && !old.only_for_credentials,
    }
}

/// Whether two rules may cover the same path. The answer is false only if they surely do not.
fn may_overlap(a: &Rule, b: &Rule, ignores_case: bool) -> bool {
    let components_from_root = |form: &ResolvedForm| -> Vec<Component> {
        let form = if ignores_case { &case::fold_form(form) } else { form };
        form.start().iter().map(|name| Component::Name(name.into())).chain(form.rest.iter().cloned()).collect()
    };
    let surely_differ = |pair: (&Component, &Component)| match pair {
        (Component::Name(a), Component::Name(b)) => a != b,
        (Component::Name(name), Component::Glob(glob)) | (Component::Glob(glob), Component::Name(name)) => {
            !ignores_case && !glob.matches(name.as_encoded_bytes())
        }
        _ => false,
    };
    // Two forms can be compared component by component only up to the first `**`.
    let may_meet = |a: &[Component], b: &[Component]| {
        let mut aligned = a.iter().zip(b).take_while(|(a, b)| **a != Component::AnyDepth && **b != Component::AnyDepth);
        !aligned.any(surely_differ)
    };
    let forms_of_b: Vec<_> = b.forms.iter().map(components_from_root).collect();
    a.forms.iter().map(components_from_root).any(|of_a| forms_of_b.iter().any(|of_b| may_meet(&of_a, of_b)))
}

/// A rule of the new policy that may loosen, with the old restrictions that it may override.
struct Overrider<'a> {
    rule: &'a Rule,
    overridden: Vec<&'a Rule>,
}

/// The changes to the rules on paths that may loosen. If there are none, no path's verdict is looser under `after`.
/// The rules themselves are compared, since no choice of example paths finds everything.
///
/// A verdict stays as strict if each rule that restricts still stands in a gate of the same domain, and no looser
/// rule that could match the same path has newly come to follow it.
pub fn in_path_rules<'a>(before: &'a Policy, after: &'a Policy) -> Vec<Loosening<'a>> {
    let old_gates = GateRules::all_of(before);
    let new_gates = GateRules::all_of(after);
    let ignores_case = after.engine.ignores_case();
    let mut overriders = new_allowing_rules(&old_gates, &new_gates);
    let mut removed = Vec::new();
    for old_gate in &old_gates {
        for old in old_gate.restrictions() {
            // The strictest gate wins, so the one that overrides the restriction least is the one that counts.
            let fewest_overriders = new_gates
                .iter()
                .filter(|new_gate| new_gate.gate.domain == old_gate.gate.domain)
                .filter_map(|new_gate| new_gate.new_overriders(&old, old_gate, ignores_case))
                .min_by_key(Vec::len);
            let Some(new_rules) = fewest_overriders else {
                add_once(&mut removed, old.rule);
                continue;
            };
            for rule in new_rules {
                match overriders.iter_mut().find(|known| std::ptr::eq(known.rule, rule)) {
                    Some(known) => add_once(&mut known.overridden, old.rule),
                    None => overriders.push(Overrider { rule, overridden: vec![old.rule] }),
                }
            }
        }
    }
    let is_new = |rule: &&Rule| before.infrastructure.iter().all(|old| old.forms != rule.forms);
    let overriders = overriders.into_iter().map(|overrider| Loosening::Rule(overrider.rule, overrider.overridden));
    let infrastructure = after.infrastructure.iter().filter(is_new).map(Loosening::Infrastructure);
    overriders.chain(removed.into_iter().map(Loosening::Removed)).chain(infrastructure).collect()
}

/// The rules that allow and are new in a shared gate. They are reported even if they override nothing yet.
fn new_allowing_rules<'a>(old_gates: &[GateRules<'a>], new_gates: &[GateRules<'a>]) -> Vec<Overrider<'a>> {
    let mut found = Vec::new();
    for new_gate in new_gates.iter().filter(|new_gate| new_gate.gate.is_shared) {
        let old_gate = old_gates.iter().find(|old_gate| old_gate.gate == new_gate.gate);
        for rule in &new_gate.rules {
            let is_new = old_gate.is_none_or(|old_gate| old_gate.index_of(rule).is_none());
            if is_new && rule.allows(Kinds::ALL) && !rule.forms.is_empty() {
                found.push(Overrider { rule, overridden: Vec::new() });
            }
        }
    }
    found
}

/// The changes to the rules on commands, tools and hosts that may loosen, for any agent.
///
/// Rules that stand first in a gate both before and after change nothing. Of the rest, any that is gone may have
/// restricted, and any new one that does not deny may overrule an earlier one. A rule that asks about a host may also
/// overrule a default, or open a link-local address.
pub fn in_call_and_host_rules<'a>(before: &'a Policy, after: &'a Policy) -> Vec<Loosening<'a>> {
    let rules_of =
        |policy: &'a Policy| policy.calls.command_rules().chain(policy.calls.tool_rules()).chain(policy.hosts.rules());
    let is_same = |a: &Rule, b: &Rule| a.pattern == b.pattern && a.actions == b.actions && a.agent == b.agent;
    let mut found = Vec::new();
    for gate in [Gate::command(), Gate::tool(), Gate::host()] {
        let old: Vec<&Rule> = rules_of(before).filter(|rule| rule.gate == gate).collect();
        let new: Vec<&Rule> = rules_of(after).filter(|rule| rule.gate == gate).collect();
        let unchanged = old.iter().zip(&new).take_while(|(a, b)| is_same(a, b)).count();
        for (index, rule) in new.iter().enumerate().skip(unchanged) {
            let may_overrule = rule.allows(Kinds::ALL)
                || new[..index].iter().any(|earlier| earlier.strictest() > rule.strictest())
                || (gate == Gate::host() && rule.strictest() == Action::Ask);
            if may_overrule {
                found.push(Loosening::Call(rule));
            }
        }
    }
    let is_gone = |old: &&Rule| old.restricts(Kinds::ALL) && !rules_of(after).any(|new| is_same(old, new));
    found.extend(rules_of(before).filter(is_gone).map(Loosening::Removed));
    found
}

/// Adds `rule` to `rules`, unless that very rule is there already.
fn add_once<'a>(rules: &mut Vec<&'a Rule>, rule: &'a Rule) {
    if !rules.iter().any(|known| std::ptr::eq(*known, rule)) {
        rules.push(rule);
    }
}
