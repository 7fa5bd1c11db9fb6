//! From a path to a verdict.

#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::gate::{Domain, Gate};
use super::pattern::matcher::{Matcher, StateId};
use super::pattern::{Place, case};
use super::rule::{Action, Reach, Rule};
use super::verdict::Verdict;
use crate::access::{Boundary, Kind, Kinds, Level, Location, Party};

/// With no more hiding places than this, trying each is faster than matching a path.
const FEW: usize = 8;

/// A part of the filesystem that changes which gates apply.
#[derive(Clone, Copy)]
pub enum Region {
    Workspace,
    Infrastructure,
    System,
    /// The history leaves it out. This changes no gate.
    Unkept,
}

#[derive(Clone, Copy)]
enum Mark {
    Rule { rule: u32, gate: u32 },
    Region(Region),
}

/// For one gate, each party and each kind, the index of the last rule that matched.
type Winners = [[Option<u32>; 5]; 2];

/// All that the rules know about a path, from which that of its children follows.
#[derive(Debug)]
pub struct Position {
    live: Vec<StateId>,
    regions: [bool; 4],
    /// For each gate, the winners among the rules that also cover what lies beneath.
    inherited: Vec<Winners>,
    winners: Vec<Winners>,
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
}

/// The way from the root to one directory.
#[derive(Default)]
struct Trail {
    serial: u64,
    directory: Vec<u8>,
    /// The position of each directory on the way, after the length of its path.
    stops: Vec<(usize, Arc<Position>)>,
}

/// What a gate says where none of its rules matches, for each kind.
pub type Fallback = [Option<Arc<Rule>>; 5];

/// The compiled gates.
pub struct Engine {
    /// Tells this engine's cached positions from those of any other, and of its earlier self.
    serial: u64,
    gates: Vec<(Gate, Fallback)>,
    rules: Vec<Arc<Rule>>,
    matcher: Matcher<Mark>,
    /// How often each gate speaks: for a path as it is spelled and, if case is ignored, for it folded.
    spellings: usize,
    /// The directories beneath which a rule may hide something.
    hiding: Vec<Boundary>,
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
            spellings: 1 + usize::from(ignores_case),
            hiding: Vec::new(),
        }
    }

    /// The index of a gate, which is added if it is new. Among equal verdicts, earlier gates explain.
    pub fn gate(&mut self, gate: &Gate) -> usize {
        self.serial = next_serial();
        self.gates.iter().position(|(known, _)| known == gate).unwrap_or_else(|| {
            self.gates.push((gate.clone(), Fallback::default()));
            self.gates.len() - 1
        })
    }

    /// Adds a rule after all others of its gate.
    pub fn add(&mut self, rule: Rule) {
        let (index, gate) = (self.rules.len() as u32, (self.gate(&rule.gate) * self.spellings) as u32);
        for place in &rule.places {
            self.mark(place, false, Mark::Rule { rule: index, gate });
            if self.ignores_case() {
                self.mark(&case::fold_place(place), true, Mark::Rule { rule: index, gate: gate + 1 });
            }
        }
        for place in rule.places.iter().filter(|_| rule.hide) {
            let top = place.anchor.clone().filter(|_| !self.ignores_case()).unwrap_or_else(Boundary::root);
            self.hiding.extend((!self.hiding.contains(&top)).then_some(top));
        }
        self.rules.push(Arc::new(rule));
    }

    /// Sets what the rule's gate says, of the kinds that the rule names, where nothing matches.
    pub fn set_fallback(&mut self, rule: Rule) {
        let (gate, rule) = (self.gate(&rule.gate), Arc::new(rule));
        for kind in Kind::ALL.into_iter().filter(|&kind| rule.action(kind).is_some()) {
            self.gates[gate].1[kind as usize] = Some(rule.clone());
        }
    }

    pub fn add_region(&mut self, region: Region, place: &Place) {
        self.serial = next_serial();
        self.mark(place, false, Mark::Region(region));
    }

    fn mark(&mut self, place: &Place, folded: bool, mark: Mark) {
        self.matcher.insert(place.start(), &place.rest, folded, mark);
    }

    pub fn ignores_case(&self) -> bool {
        self.spellings > 1
    }

    pub fn size(&self) -> usize {
        self.matcher.size()
    }

    pub fn rules(&self) -> &[Arc<Rule>] {
        &self.rules
    }

    pub fn gates(&self) -> &[(Gate, Fallback)] {
        &self.gates
    }

    /// Finds a path's position. Each thread remembers the way to the last directory, so most calls take one step.
    pub fn position(&self, path: &Boundary, is_dir: bool) -> Arc<Position> {
        thread_local! {
            static TRAIL: RefCell<Trail> = RefCell::default();
        }
        let bytes = path.bytes();
        let (directory, name) = bytes.split_at(bytes.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1));
        TRAIL.with_borrow_mut(|trail| {
            let parent = self.walk(trail, directory);
            if name.is_empty() { parent } else { self.step(&parent, OsStr::from_bytes(name), is_dir) }
        })
    }

    /// The position of `directory`, which ends in a slash, reached from where it parts with the trail.
    fn walk(&self, trail: &mut Trail, directory: &[u8]) -> Arc<Position> {
        let shared = trail.directory.iter().zip(directory).take_while(|(a, b)| a == b).count();
        let shared = if std::mem::replace(&mut trail.serial, self.serial) == self.serial { shared } else { 0 };
        while trail.stops.pop_if(|(end, _)| *end > shared).is_some() {}
        directory.clone_into(&mut trail.directory);
        let (mut end, mut position) = trail.stops.last().cloned().unwrap_or_else(|| {
            let root = self.settle(
                self.matcher.start(),
                [false; 4],
                vec![Winners::default(); self.gates.len() * self.spellings],
                true,
            );
            trail.stops.push((1, root.clone()));
            (1, root)
        });
        for name in directory.get(end..).unwrap_or_default().split_inclusive(|&byte| byte == b'/') {
            (end, position) =
                (end + name.len(), self.step(&position, OsStr::from_bytes(&name[..name.len() - 1]), true));
            trail.stops.push((end, position.clone()));
        }
        position
    }

    /// The position of the entry `name` in the directory at `parent`.
    fn step(&self, parent: &Arc<Position>, name: &OsStr, is_dir: bool) -> Arc<Position> {
        let live = match self.matcher.step(&parent.live, name.as_bytes()) {
            Some(live) => live,
            None if parent.winners == parent.inherited && self.only_trees_end(&parent.live) => return parent.clone(),
            None => parent.live.clone(),
        };
        self.settle(live, parent.regions, parent.inherited.clone(), is_dir)
    }

    fn only_trees_end(&self, live: &[StateId]) -> bool {
        self.matcher.marks(live).all(|mark| match mark {
            Mark::Rule { rule, .. } => self.rules[*rule as usize].reach == Reach::Tree,
            Mark::Region(_) => true,
        })
    }

    fn settle(&self, live: Vec<StateId>, regions: [bool; 4], inherited: Vec<Winners>, is_dir: bool) -> Arc<Position> {
        let mut position = Position { regions, winners: inherited.clone(), inherited, live, allowed: Kinds::default() };
        for mark in self.matcher.marks(&position.live) {
            let (index, gate) = match *mark {
                Mark::Rule { rule, gate } => (rule, gate as usize),
                Mark::Region(region) => {
                    position.regions[region as usize] = true;
                    continue;
                }
            };
            let rule = &self.rules[index as usize];
            let enter = |winners: &mut Winners| {
                for party in Party::BOTH.into_iter().filter(|&party| rule.applies_to(party)) {
                    let spoken =
                        winners[party as usize].iter_mut().zip(rule.actions).filter(|(_, action)| action.is_some());
                    spoken.for_each(|(winner, _)| *winner = (*winner).max(Some(index)));
                }
            };
            match (rule.reach, is_dir) {
                (Reach::File, true) | (Reach::Directory, false) => continue,
                (Reach::Tree, _) => enter(&mut position.inherited[gate]),
                _ => {}
            }
            enter(&mut position.winners[gate]);
        }
        let parties = if position.tells_parties_apart() { &Party::BOTH[..] } else { &[Party::Children] };
        let allows = |&kind: &Kind| {
            let mut speakers = parties.iter().flat_map(|&party| self.speakers(&position, kind, party));
            speakers.all(|(action, _)| action == Action::Allow)
        };
        position.allowed = Kind::ALL.into_iter().filter(allows).collect();
        Arc::new(position)
    }

    /// What each gate that applies at `position` says of `kind`, and by which rule.
    fn speakers(&self, position: &Position, kind: Kind, party: Party) -> impl Iterator<Item = (Action, &Arc<Rule>)> {
        let reads_in = move |region| kind.level() == Level::Read && position.is_in(region);
        let gates = self.gates.iter().flat_map(|gate| std::iter::repeat_n(gate, self.spellings));
        gates.zip(&position.winners).filter_map(move |((gate, fallback), winners)| {
            let skipped = match gate.domain {
                Domain::Everywhere | Domain::Protection => false,
                Domain::External => position.is_in(Region::Workspace) || reads_in(Region::Infrastructure),
                Domain::BeyondSystem => reads_in(Region::System) && !position.is_in(Region::Workspace),
            };
            let matched = winners[party as usize].get(kind as usize)?.map(|index| &self.rules[index as usize]);
            let rule = matched.or(fallback[kind as usize].as_ref()).filter(|_| !skipped)?;
            Some((rule.action(kind)?, rule))
        })
    }

    /// The strictest of what the gates say.
    pub fn verdict(&self, position: &Position, kind: Kind, party: Party) -> Verdict {
        let mut verdict = Verdict::allow(position.location());
        self.speakers(position, kind, party).for_each(|(action, rule)| verdict.add(action, rule));
        verdict
    }

    /// The kernel keeps one set of names for all processes, so what is hidden from one party is hidden from both.
    pub fn is_hidden(&self, path: &Boundary, is_dir: bool) -> bool {
        if self.hiding.len() <= FEW && !self.hiding.iter().any(|top| path.bytes().starts_with(top.bytes())) {
            return false;
        }
        let position = self.position(path, is_dir);
        !position.allowed.contains(Kind::Read)
            && Party::BOTH.into_iter().any(|party| self.verdict(&position, Kind::Read, party).is_hidden())
    }

    /// The indices of the rules that decide something at `position` in their gate.
    pub fn winners(&self, position: &Position) -> Vec<usize> {
        let mut winners: Vec<usize> =
            position.winners.iter().flatten().flatten().flatten().map(|&i| i as usize).collect();
        winners.sort_unstable();
        winners.dedup();
        winners
    }

    /// Whether every path beneath one directory gets the same verdicts as it would beneath the other.
    pub fn same_beneath(&self, a: &Position, b: &Position) -> bool {
        a.regions[..Region::Unkept as usize] == b.regions[..Region::Unkept as usize]
            && a.inherited == b.inherited
            && self.matcher.unfinished(&a.live).eq(self.matcher.unfinished(&b.live))
    }

    /// The restricted names that a symlink at `path` would be on the way to.
    pub fn restricted_beneath(&self, path: &Boundary) -> Vec<Boundary> {
        let restricts =
            |mark: &Mark| matches!(*mark, Mark::Rule { rule, .. } if self.rules[rule as usize].restricts(Kinds::ALL));
        let completions = self.matcher.completions(&self.position(path, true).live);
        let mut names: Vec<Boundary> =
            completions.into_iter().filter(|(_, mark)| restricts(mark)).map(|(rest, _)| path.child(rest)).collect();
        names.sort();
        names.dedup();
        names
    }
}
