//! The gates on paths: from a path to a verdict.
//!
//! A path is matched one name at a time. The result for a directory is a [`Position`], from which the positions of its
//! entries follow. The "winner" of a gate at a position is the last of its rules that matches and names the kind.

#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::gate::{Domain, Gate};
use super::pattern::matcher::{Matcher, StateId};
use super::pattern::{ResolvedForm, case};
use super::rule::{Action, Reach, Rule};
use super::verdict::Verdict;
use crate::access::{Kind, Kinds, Level, Location, Party, RealPath};

/// With no more hiding roots than this, comparing a path with each is faster than matching it.
const MAX_HIDING_ROOTS_TO_SCAN: usize = 8;

/// A part of the filesystem that changes which gates apply.
#[derive(Clone, Copy)]
pub enum Region {
    Workspace,
    Infrastructure,
    System,
    /// What `history.skip` leaves out. This region changes no gate, and must stay the last variant.
    NotInHistory,
}

/// What it means that one of the matcher's patterns has matched.
#[derive(Clone, Copy)]
enum Matched {
    /// The rule with this index matches, and competes for this slot of [`Position::winners`].
    Rule {
        rule: u32,
        slot: u32,
    },
    Region(Region),
}

/// For one gate, the index of the last rule that matched, by party and then by kind.
type Winners = [[Option<u32>; 5]; 2];

/// Makes `rule`, which has this `index`, the winner for each party and kind that it names, unless a later rule is.
fn update_winners(winners: &mut Winners, rule: &Rule, index: u32) {
    for party in Party::BOTH.into_iter().filter(|&party| rule.applies_to(party)) {
        for (winner, action) in winners[party as usize].iter_mut().zip(rule.actions) {
            if action.is_some() {
                *winner = (*winner).max(Some(index));
            }
        }
    }
}

/// All that the rules know about a path. The positions of its entries follow from it.
#[derive(Debug)]
pub struct Position {
    /// The matcher's states after the path.
    live: Vec<StateId>,
    /// For each [`Region`], whether the path lies in it.
    regions: [bool; 4],
    /// As `winners`, but only among the rules that also cover what lies beneath the path.
    inherited: Vec<Winners>,
    /// The winners at the path itself. Each gate has [`Engine::slots_per_gate`] slots here.
    winners: Vec<Winners>,
    /// The kinds that all gates allow. They are worked out once, so that an allowed request needs no [`Verdict`].
    allowed: Kinds,
}

impl Position {
    /// The kinds for which [`Engine::verdict`] is `allow`, whichever party asks.
    pub fn allowed(&self) -> Kinds {
        self.allowed
    }

    /// Whether it can matter here which party asks.
    pub fn tells_parties_apart(&self) -> bool {
        self.winners.iter().any(|[for_agent, for_children]| for_agent != for_children)
    }

    pub fn is_in(&self, region: Region) -> bool {
        self.regions[region as usize]
    }

    pub fn location(&self) -> Location {
        if self.is_in(Region::Workspace) { Location::Inside } else { Location::External }
    }

    /// Whether the gates of `domain` have no say on `kind` here.
    fn is_exempt_from(&self, domain: Domain, kind: Kind) -> bool {
        let reads_in = |region| kind.level() == Level::Read && self.is_in(region);
        match domain {
            Domain::Everywhere | Domain::Protection => false,
            Domain::External => self.is_in(Region::Workspace) || reads_in(Region::Infrastructure),
            Domain::BeyondSystem => reads_in(Region::System) && !self.is_in(Region::Workspace),
        }
    }
}

/// The positions on the way from the root to the directory that a thread last judged in. Requests come in runs for one
/// directory, so this saves matching all but the last name of most paths.
#[derive(Default)]
struct LastDirectory {
    /// The [`Engine::serial`] for which the positions hold.
    serial: u64,
    /// The directory's path, with a final slash.
    path: Vec<u8>,
    /// The directories on the way, from the root to this one.
    ancestors: Vec<Ancestor>,
}

#[derive(Clone)]
struct Ancestor {
    /// The length of the directory's path, with its final slash.
    length: usize,
    position: Arc<Position>,
}

/// What a gate says where none of its rules matches, for each kind.
pub type DefaultRules = [Option<Arc<Rule>>; 5];

/// The compiled gates on paths.
pub struct Engine {
    /// A number that no other engine has, and that changes whenever this one does. It tells whether cached positions
    /// still hold.
    serial: u64,
    gates: Vec<(Gate, DefaultRules)>,
    rules: Vec<Arc<Rule>>,
    matcher: Matcher<Matched>,
    /// How many verdicts each gate gives: one for a path as it is spelled and, if case is ignored, a second for the
    /// path with its case folded.
    slots_per_gate: usize,
    /// The directories beneath which a rule may hide something. A path beneath none of them needs no matching.
    hiding_roots: Vec<RealPath>,
}

fn next_serial() -> u64 {
    static SERIAL: AtomicU64 = AtomicU64::new(1);
    SERIAL.fetch_add(1, Ordering::Relaxed)
}

impl Engine {
    pub fn new(ignores_case: bool) -> Self {
        Self {
            serial: next_serial(),
            gates: Vec::new(),
            rules: Vec::new(),
            matcher: Matcher::new(),
            slots_per_gate: if ignores_case { 2 } else { 1 },
            hiding_roots: Vec::new(),
        }
    }

    /// Adds a gate if it is new, and returns its index. Among equal verdicts, that of the earliest gate is the one
    /// cited.
    pub fn add_gate(&mut self, gate: &Gate) -> usize {
        self.serial = next_serial();
        if let Some(index) = self.gates.iter().position(|(known, _)| known == gate) {
            return index;
        }
        self.gates.push((gate.clone(), DefaultRules::default()));
        self.gates.len() - 1
    }

    /// Adds a rule after all others of its gate.
    pub fn add(&mut self, rule: Rule) {
        let index = self.rules.len() as u32;
        let slot = (self.add_gate(&rule.gate) * self.slots_per_gate) as u32;
        for form in &rule.forms {
            self.insert(form, false, Matched::Rule { rule: index, slot });
            if self.ignores_case() {
                self.insert(&case::fold_form(form), true, Matched::Rule { rule: index, slot: slot + 1 });
            }
            if rule.hide {
                self.add_hiding_root(form);
            }
        }
        self.rules.push(Arc::new(rule));
    }

    fn add_hiding_root(&mut self, form: &ResolvedForm) {
        let root = match &form.anchor {
            Some(anchor) if !self.ignores_case() => anchor.clone(),
            _ => RealPath::root(),
        };
        if !self.hiding_roots.contains(&root) {
            self.hiding_roots.push(root);
        }
    }

    /// Makes `rule` the default of its gate, for the kinds that it names.
    pub fn set_default(&mut self, rule: Rule) {
        let index = self.add_gate(&rule.gate);
        let (_, defaults) = &mut self.gates[index];
        let rule = Arc::new(rule);
        for kind in Kind::FILE_KINDS.into_iter().filter(|&kind| rule.action(kind).is_some()) {
            defaults[kind as usize] = Some(rule.clone());
        }
    }

    pub fn add_region(&mut self, region: Region, form: &ResolvedForm) {
        self.serial = next_serial();
        self.insert(form, false, Matched::Region(region));
    }

    fn insert(&mut self, form: &ResolvedForm, folded: bool, matched: Matched) {
        self.matcher.insert(form.start(), &form.rest, folded, matched);
    }

    pub fn ignores_case(&self) -> bool {
        self.slots_per_gate > 1
    }

    /// The number of states in the matcher.
    pub fn size(&self) -> usize {
        self.matcher.size()
    }

    pub fn rules(&self) -> &[Arc<Rule>] {
        &self.rules
    }

    pub fn gates(&self) -> &[(Gate, DefaultRules)] {
        &self.gates
    }

    /// Finds a path's position. Each thread remembers the way to the last directory, so most calls take one step.
    pub fn position(&self, path: &RealPath, is_dir: bool) -> Arc<Position> {
        thread_local! {
            static LAST_DIRECTORY: RefCell<LastDirectory> = RefCell::default();
        }
        let bytes = path.bytes();
        let name_start = bytes.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        let (directory, name) = bytes.split_at(name_start);
        LAST_DIRECTORY.with_borrow_mut(|last| {
            let parent = self.directory_position(last, directory);
            if name.is_empty() { parent } else { self.step(&parent, OsStr::from_bytes(name), is_dir) }
        })
    }

    /// The position of `directory`, which ends in a slash. Only the names in which it differs from `last` are matched,
    /// and `last` is updated.
    fn directory_position(&self, last: &mut LastDirectory, directory: &[u8]) -> Arc<Position> {
        let common_length = if last.serial == self.serial {
            last.path.iter().zip(directory).take_while(|(a, b)| a == b).count()
        } else {
            0
        };
        while last.ancestors.last().is_some_and(|ancestor| ancestor.length > common_length) {
            last.ancestors.pop();
        }
        last.serial = self.serial;
        directory.clone_into(&mut last.path);

        let mut current = match last.ancestors.last() {
            Some(deepest) => deepest.clone(),
            None => {
                let root = Ancestor { length: "/".len(), position: self.root_position() };
                last.ancestors.push(root.clone());
                root
            }
        };
        let remaining = directory.get(current.length..).unwrap_or_default();
        for name_and_slash in remaining.split_inclusive(|&byte| byte == b'/') {
            let name = OsStr::from_bytes(&name_and_slash[..name_and_slash.len() - 1]);
            current = Ancestor {
                length: current.length + name_and_slash.len(),
                position: self.step(&current.position, name, true),
            };
            last.ancestors.push(current.clone());
        }
        current.position
    }

    fn root_position(&self) -> Arc<Position> {
        let no_winners = vec![Winners::default(); self.gates.len() * self.slots_per_gate];
        self.new_position(self.matcher.start(), [false; 4], no_winners, true)
    }

    /// The position of the entry `name` in the directory at `parent`.
    fn step(&self, parent: &Arc<Position>, name: &OsStr, is_dir: bool) -> Arc<Position> {
        let live = match self.matcher.step(&parent.live, name.as_bytes()) {
            Some(live) => live,
            // Most names change nothing. Sharing the parent's position then saves building an equal one.
            None if parent.winners == parent.inherited && self.all_matches_cover_trees(&parent.live) => {
                return parent.clone();
            }
            None => parent.live.clone(),
        };
        self.new_position(live, parent.regions, parent.inherited.clone(), is_dir)
    }

    /// Whether each pattern that matches in these states also covers all beneath its match.
    fn all_matches_cover_trees(&self, live: &[StateId]) -> bool {
        self.matcher.matches(live).all(|matched| match matched {
            Matched::Rule { rule, .. } => self.rules[*rule as usize].reach == Reach::Tree,
            Matched::Region(_) => true,
        })
    }

    /// The position at which the matcher is in the states `live`. `regions` and `inherited` are the parent's.
    fn new_position(
        &self,
        live: Vec<StateId>,
        regions: [bool; 4],
        inherited: Vec<Winners>,
        is_dir: bool,
    ) -> Arc<Position> {
        let mut position = Position { regions, winners: inherited.clone(), inherited, live, allowed: Kinds::default() };
        for matched in self.matcher.matches(&position.live) {
            match *matched {
                Matched::Region(region) => position.regions[region as usize] = true,
                Matched::Rule { rule: index, slot } => {
                    let rule = &self.rules[index as usize];
                    let covers_path = match rule.reach {
                        Reach::Tree | Reach::Itself => true,
                        Reach::File => !is_dir,
                        Reach::Directory => is_dir,
                    };
                    if covers_path {
                        update_winners(&mut position.winners[slot as usize], rule, index);
                    }
                    if rule.reach == Reach::Tree {
                        update_winners(&mut position.inherited[slot as usize], rule, index);
                    }
                }
            }
        }
        position.allowed = self.allowed_kinds(&position);
        Arc::new(position)
    }

    /// The kinds that every gate allows at `position`, for both parties.
    fn allowed_kinds(&self, position: &Position) -> Kinds {
        let parties = if position.tells_parties_apart() { &Party::BOTH[..] } else { &[Party::Children] };
        let is_allowed = |&kind: &Kind| {
            let mut verdicts = parties.iter().flat_map(|&party| self.gate_verdicts(position, kind, party));
            verdicts.all(|(action, _)| action == Action::Allow)
        };
        Kind::FILE_KINDS.into_iter().filter(is_allowed).collect()
    }

    /// What each gate that applies at `position` says of `kind`, and by which rule.
    fn gate_verdicts(
        &self,
        position: &Position,
        kind: Kind,
        party: Party,
    ) -> impl Iterator<Item = (Action, &Arc<Rule>)> {
        let gate_of_each_slot = self.gates.iter().flat_map(|gate| std::iter::repeat_n(gate, self.slots_per_gate));
        gate_of_each_slot.zip(&position.winners).filter_map(move |((gate, defaults), winners)| {
            if position.is_exempt_from(gate.domain, kind) {
                return None;
            }
            let rule = match *winners[party as usize].get(kind as usize)? {
                Some(index) => &self.rules[index as usize],
                None => defaults[kind as usize].as_ref()?,
            };
            Some((rule.action(kind)?, rule))
        })
    }

    /// The strictest of what the gates say.
    pub fn verdict(&self, position: &Position, kind: Kind, party: Party) -> Verdict {
        let mut verdict = Verdict::allow(position.location());
        for (action, rule) in self.gate_verdicts(position, kind, party) {
            verdict.add(action, rule);
        }
        verdict
    }

    /// Whether a rule hides `path`. The kernel keeps one set of names for all processes, so what is hidden from one
    /// party is hidden from both.
    pub fn is_hidden(&self, path: &RealPath, is_dir: bool) -> bool {
        if self.hiding_roots.len() <= MAX_HIDING_ROOTS_TO_SCAN
            && !self.hiding_roots.iter().any(|root| path.bytes().starts_with(root.bytes()))
        {
            return false;
        }
        let position = self.position(path, is_dir);
        !position.allowed.contains(Kind::Read)
            && Party::BOTH.into_iter().any(|party| self.verdict(&position, Kind::Read, party).is_hidden())
    }

    /// The indices of the rules that win at `position` in their gate, for some party and kind, in ascending order.
    pub fn winners(&self, position: &Position) -> Vec<usize> {
        let all_winners = position.winners.iter().flatten().flatten();
        let mut indices: Vec<usize> = all_winners.filter_map(|winner| winner.map(|index| index as usize)).collect();
        indices.sort_unstable();
        indices.dedup();
        indices
    }

    /// The rules that [`Self::winners`] gives for `path`.
    pub fn winning_rules(&self, path: &RealPath, is_dir: bool) -> impl DoubleEndedIterator<Item = &Rule> + use<'_> {
        self.winners(&self.position(path, is_dir)).into_iter().map(|index| &*self.rules[index])
    }

    /// Whether every path beneath one directory gets the same verdicts as it would beneath the other.
    pub fn same_verdicts_beneath(&self, a: &Position, b: &Position) -> bool {
        let regions_of_gates = ..Region::NotInHistory as usize;
        a.regions[regions_of_gates] == b.regions[regions_of_gates]
            && a.inherited == b.inherited
            && self.matcher.unfinished(&a.live).eq(self.matcher.unfinished(&b.live))
    }

    /// Examples of the restricted paths beneath `path`, to which a symlink at `path` would lead.
    pub fn restricted_beneath(&self, path: &RealPath) -> Vec<RealPath> {
        let restricts = |matched: &Matched| match *matched {
            Matched::Rule { rule, .. } => self.rules[rule as usize].restricts(Kinds::ALL),
            Matched::Region(_) => false,
        };
        let completions = self.matcher.completions(&self.position(path, true).live);
        let mut names: Vec<RealPath> = completions
            .into_iter()
            .filter(|(_, matched)| restricts(matched))
            .map(|(rest, _)| path.child(rest))
            .collect();
        names.sort();
        names.dedup();
        names
    }
}
