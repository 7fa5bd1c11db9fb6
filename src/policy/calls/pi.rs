//! The surfaces of a pi-permission-system config that speak of tools, with that system's own matching.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use wildmatch::WildMatch;

use crate::access::call::{Piece, PieceRole, Seen, Target, ToolCall};
use crate::access::{Call, GateKey};
use crate::command::looks_like_subcommand;
use crate::policy::rule::{Action, Rule};
use crate::policy::sources::Sources;

/// These are allowed as soon as any `mcp` rule allows something.
const MCP_BASICS: [&str; 5] = ["mcp_status", "mcp_list", "mcp_search", "mcp_describe", "mcp_connect"];

pub struct PiEntry {
    surface: String,
    tools: WildMatch,
    pattern: String,
    /// A final ` *` is optional, which makes a second spelling.
    values: Vec<WildMatch>,
    rule: Arc<Rule>,
}

impl PiEntry {
    pub fn new(surface: &str, pattern: &str, rule: Rule) -> Self {
        let values = [pattern].into_iter().chain(pattern.strip_suffix(" *")).map(WildMatch::new).collect();
        Self {
            surface: surface.into(),
            tools: WildMatch::new(surface),
            pattern: pattern.into(),
            values,
            rule: rule.into(),
        }
    }

    fn matches(&self, value: &str) -> bool {
        self.values.iter().any(|pattern| pattern.matches(value))
    }

    fn is_for_all(&self) -> bool {
        self.pattern == "*"
    }

    /// The program, if the entry restricts one subcommand of it, as `git push *` does. Such an entry holds at
    /// `execve` too. One such as `rm *` does not, since it was written for a system that no script meets.
    pub fn guarded_program(&self) -> Option<&str> {
        let mut words = self.pattern.split(' ');
        let (program, subcommand) = (words.next()?, words.next()?.trim_end_matches('*'));
        let is_plain =
            program.chars().all(|c| c.is_alphanumeric() || "._-".contains(c)) && looks_like_subcommand(subcommand);
        (self.surface == "bash" && is_plain && self.rule.strictest() != Action::Allow).then_some(program)
    }

    /// What it may be about, in the form of `[[tool]]` patterns, and whether it denies.
    pub fn as_tool_patterns(&self) -> Vec<(String, bool)> {
        let pattern = &self.pattern;
        let patterns = match &*self.surface {
            "skill" => vec![format!("skill:{pattern}")],
            "mcp" if self.is_for_all() => vec!["mcp__*".into()],
            "mcp" => {
                let halves = pattern.match_indices([':', '_']).map(|(at, _)| (&pattern[..at], &pattern[at + 1..]));
                let halves = halves.chain([(&**pattern, "*"), ("*", pattern)]);
                halves.map(|(server, tool)| format!("mcp__{server}__{tool}")).collect()
            }
            surface => vec![surface.into()],
        };
        patterns.into_iter().map(|pattern| (pattern, self.rule.strictest() == Action::Deny)).collect()
    }
}

/// The merged rules for one agent.
pub struct PiTable {
    pub entries: Vec<PiEntry>,
    fallback: Arc<Rule>,
}

/// The tables that one stack of files comes to.
pub struct PiGate {
    pub general: PiTable,
    pub of_agents: BTreeMap<String, PiTable>,
}

impl PiGate {
    pub fn all_tables(&self) -> impl Iterator<Item = &PiTable> {
        self.of_agents.values().chain([&self.general])
    }

    /// The rules that decide. Only a hook knows which of pi's agents makes a call. So unless `--agent` has a table,
    /// a program that starts meets the loosest one.
    pub fn deciding(&self, call: &Call, agents: [Option<&str>; 2], sources: &Sources) -> Vec<Arc<Rule>> {
        if call.is_starting() && !agents[0].is_some_and(|name| self.of_agents.contains_key(name)) {
            let general_first = [&self.general].into_iter().chain(self.of_agents.values());
            let said = general_first.map(|table| table.deciding(call, sources));
            return said.min_by_key(|rule| rule.as_ref().map(|rule| rule.strictest())).flatten().into_iter().collect();
        }
        self.tables(agents).into_iter().filter_map(|table| table.deciding(call, sources)).collect()
    }

    /// The table of each agent that has one, or else the general one.
    pub fn tables(&self, agents: [Option<&str>; 2]) -> Vec<&PiTable> {
        let own: Vec<&PiTable> = agents.into_iter().flatten().filter_map(|name| self.of_agents.get(name)).collect();
        if own.is_empty() { vec![&self.general] } else { own }
    }
}

fn stricter<'a>(first: &'a Arc<Rule>, second: Option<&'a Arc<Rule>>) -> &'a Arc<Rule> {
    second.filter(|second| second.strictest() > first.strictest()).unwrap_or(first)
}

impl PiTable {
    pub fn new(mut entries: Vec<PiEntry>, fallback: Rule) -> Self {
        let allowing = entries.iter().find(|entry| entry.surface == "mcp" && entry.rule.strictest() == Action::Allow);
        if let Some(rule) = allowing.map(|entry| Rule::clone(&entry.rule)) {
            entries.splice(..0, MCP_BASICS.map(|basic| PiEntry::new("mcp", basic, rule.clone())));
        }
        Self { entries, fallback: fallback.into() }
    }

    /// Its rules, with what holds where none matches.
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.entries.iter().map(|entry| &*entry.rule).chain([&*self.fallback])
    }

    pub fn gate_key(&self) -> GateKey {
        self.fallback.gate_key()
    }

    /// The last entry that matches one of a tool's names and one of the values.
    fn last(&self, names: &[&str], values: &[&str]) -> Option<&PiEntry> {
        let is_of_tool = |entry: &PiEntry| names.iter().any(|name| entry.tools.matches(name));
        self.entries.iter().rfind(|entry| is_of_tool(entry) && values.iter().any(|value| entry.matches(value)))
    }

    fn or_fallback<'a>(&'a self, entry: Option<&'a PiEntry>) -> &'a Arc<Rule> {
        entry.map_or(&self.fallback, |entry| &entry.rule)
    }

    fn deciding(&self, call: &Call, sources: &Sources) -> Option<Arc<Rule>> {
        let rule = match (&call.seen, call.tool.as_deref()) {
            (Seen::Typed(piece), _) => self.on_command(piece, call),
            (Seen::Starting, _) => self.on_start(call)?,
            // Its wrapper asks in any case, and that answer is to serve the `execve` too.
            (Seen::Implied(piece), _) if piece.role == PieceRole::Wrapped => {
                self.on_start(call).filter(|rule| rule.strictest() == Action::Ask)?
            }
            (Seen::Unreadable, _) => {
                let entry = self.entries.iter().rfind(|entry| entry.guarded_program() == Some(&call.argv[0]))?;
                return Some(entry.rule.for_unreadable().into());
            }
            (Seen::Tool, Some(tool)) => match &tool.target {
                Target::Shell => return None,
                Target::File(path) => self.on_file(tool, path, sources),
                _ => self.on_tool(tool),
            },
            _ => return None,
        };
        Some(rule.clone())
    }

    fn on_start(&self, call: &Call) -> Option<&Arc<Rule>> {
        let entry = self.last(&["bash"], &[&call.argv.join(" "), &call.words.join(" ")])?;
        entry.guarded_program().map(|_| &entry.rule)
    }

    /// The plain spelling of a command can only tighten what is said of its text. Among equals, the rule that the
    /// `execve` will meet decides, so that one answer serves both.
    fn on_command(&self, piece: &Piece, call: &Call) -> &Arc<Rule> {
        let plain = self.last(&["bash"], &[&call.argv.join(" ")]).filter(|entry| !entry.is_for_all());
        let typed = stricter(self.or_fallback(self.last(&["bash"], &[&piece.text])), plain.map(|entry| &entry.rule));
        self.on_start(call).map_or(typed, |at_start| stricter(at_start, Some(typed)))
    }

    fn on_file(&self, tool: &ToolCall, path: &str, sources: &Sources) -> &Arc<Rule> {
        let real = sources.places.resolve(Path::new(path)).map_or_else(|_| path.into(), |real| real.to_path_buf());
        let mut spellings = vec![real.display().to_string()];
        spellings.extend(real.strip_prefix(&sources.workspace).map(|rest| rest.display().to_string()));
        if let Ok(rest) = real.strip_prefix(&sources.places.home) {
            spellings.extend(["~", "$HOME", "${HOME}"].map(|home| format!("{home}/{}", rest.display())));
        }
        let spellings: Vec<&str> = spellings.iter().map(String::as_str).collect();
        self.or_fallback(self.last(&[&tool.name, &tool.common_name], &spellings))
    }

    fn on_tool(&self, tool: &ToolCall) -> &Arc<Rule> {
        let by_name = || self.last(&[&tool.name, &tool.common_name], &["*"]);
        match &tool.target {
            Target::Skill(name) => self.or_fallback(self.last(&["skill"], &[name])),
            Target::Mcp { values, .. } if tool.name == "mcp" => self.or_fallback(self.on_mcp(values)),
            // A server's tool that the agent offers directly has a name of its own too.
            Target::Mcp { values, .. } => match (self.on_mcp(values), by_name()) {
                (Some(entry), named) => stricter(&entry.rule, named.map(|entry| &entry.rule)),
                (None, named) => self.or_fallback(named),
            },
            _ => self.or_fallback(by_name()),
        }
    }

    /// The first target that any rule matches decides. If `*` allows it, the denial of a later one prevails.
    fn on_mcp(&self, targets: &[String]) -> Option<&PiEntry> {
        let mut matched = targets.iter().filter_map(|target| self.last(&["mcp"], &[target]));
        let first = matched.next()?;
        let may_yield = first.is_for_all() && first.rule.strictest() == Action::Allow;
        matched.find(|later| may_yield && later.rule.strictest() == Action::Deny).or(Some(first))
    }

    /// As in that system, a tool that is denied for the value `*` is withheld, despite narrower rules that allow.
    pub fn withholds(&self, tool: &ToolCall) -> bool {
        let is_one_of_many = matches!(tool.target, Target::Skill(_) | Target::Mcp { name: Some(_), .. });
        let by_name = || self.or_fallback(self.last(&[&tool.name, &tool.common_name], &["*"]));
        (if is_one_of_many { self.on_tool(tool) } else { by_name() }).strictest() == Action::Deny
    }
}
