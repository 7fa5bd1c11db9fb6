//! The rules on tools of a pi-permission-system config, with that system's own matching.
//!
//! That system calls each key under `permission` a "surface". A surface is a pattern for the names of tools, and holds
//! patterns for a value, such as a command's text or a skill's name.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use wildmatch::WildMatch;

use super::rules::AgentNames;
use crate::access::call::{CallOrigin, PieceRole, ShellPiece, ToolCall, ToolTarget};
use crate::access::{Call, GateKey};
use crate::command::looks_like_subcommand;
use crate::policy::rule::{Action, Rule};
use crate::policy::sources::PolicySources;

/// The operations of the `mcp` tool that are allowed as soon as any `mcp` rule allows something.
const MCP_DISCOVERY: [&str; 5] = ["mcp_status", "mcp_list", "mcp_search", "mcp_describe", "mcp_connect"];

/// One pattern of one surface, with its rule.
pub struct PiEntry {
    surface: String,
    /// `surface`, compiled.
    tools: WildMatch,
    pattern: String,
    /// `pattern`, compiled. A final ` *` is optional, which makes a second spelling.
    values: Vec<WildMatch>,
    rule: Arc<Rule>,
}

/// A pattern in the form of `[[tool]]` rules, and whether its rule denies.
pub struct ToolPattern {
    pub glob: String,
    pub denies: bool,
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

    fn matches_every_value(&self) -> bool {
        self.pattern == "*"
    }

    /// The program, if the entry restricts one of its subcommands, as `git push *` does. Such an entry holds at
    /// `execve` too. An entry such as `rm *` does not, since it was written for a system that never sees what scripts
    /// run.
    pub fn guarded_program(&self) -> Option<&str> {
        let mut words = self.pattern.split(' ');
        let program = words.next()?;
        let subcommand = words.next()?.trim_end_matches('*');
        let is_plain =
            program.chars().all(|c| c.is_alphanumeric() || "._-".contains(c)) && looks_like_subcommand(subcommand);
        (self.surface == "bash" && is_plain && self.rule.strictest() != Action::Allow).then_some(program)
    }

    /// The tools that the entry may be about, as `[[tool]]` patterns.
    pub fn as_tool_patterns(&self) -> Vec<ToolPattern> {
        let pattern = &self.pattern;
        let globs = match &*self.surface {
            "skill" => vec![format!("skill:{pattern}")],
            "mcp" if self.matches_every_value() => vec!["mcp__*".into()],
            "mcp" => {
                // The pattern may be a server and a tool with any `:` or `_` between them, a server, or a tool.
                let splits = pattern.match_indices([':', '_']).map(|(at, _)| (&pattern[..at], &pattern[at + 1..]));
                let readings = splits.chain([(&**pattern, "*"), ("*", pattern)]);
                readings.map(|(server, tool)| format!("mcp__{server}__{tool}")).collect()
            }
            surface => vec![surface.into()],
        };
        let denies = self.rule.strictest() == Action::Deny;
        globs.into_iter().map(|glob| ToolPattern { glob, denies }).collect()
    }
}

/// The merged rules for one agent.
pub struct PiTable {
    pub entries: Vec<PiEntry>,
    /// The rule for what no entry matches.
    fallback: Arc<Rule>,
}

/// The tables that one stack of configs merges into.
pub struct PiGate {
    /// The table for an agent that has none of its own.
    pub general: PiTable,
    pub of_agents: BTreeMap<String, PiTable>,
}

impl PiGate {
    pub fn all_tables(&self) -> impl Iterator<Item = &PiTable> {
        self.of_agents.values().chain([&self.general])
    }

    /// The rules that decide on `call`, one for each table that applies. Only a hook knows which of pi's agents makes a
    /// call. So a program that starts meets the loosest table, unless the agent of `--agent` has its own.
    pub fn deciding_rules(&self, call: &Call, agents: AgentNames, sources: &PolicySources) -> Vec<Arc<Rule>> {
        let is_agent_known = agents.from_option.is_some_and(|name| self.of_agents.contains_key(name));
        if call.is_starting() && !is_agent_known {
            return self.loosest_rule(call, sources).into_iter().collect();
        }
        self.tables(agents).into_iter().filter_map(|table| table.deciding_rule(call, sources)).collect()
    }

    /// The loosest rule that any table has for `call`, or `None` if some table has none. Among equals, the general
    /// table's is taken.
    fn loosest_rule(&self, call: &Call, sources: &PolicySources) -> Option<Arc<Rule>> {
        let tables = [&self.general].into_iter().chain(self.of_agents.values());
        let rules: Vec<Arc<Rule>> = tables.map(|table| table.deciding_rule(call, sources)).collect::<Option<_>>()?;
        rules.into_iter().min_by_key(|rule| rule.strictest())
    }

    /// The table of each of `agents` that has one, or else the general table.
    pub fn tables(&self, agents: AgentNames) -> Vec<&PiTable> {
        let own: Vec<&PiTable> = agents.iter().filter_map(|name| self.of_agents.get(name)).collect();
        if own.is_empty() { vec![&self.general] } else { own }
    }
}

/// The stricter of two rules, or the first if they are equally strict.
fn stricter<'a>(first: &'a Arc<Rule>, second: Option<&'a Arc<Rule>>) -> &'a Arc<Rule> {
    match second {
        Some(second) if second.strictest() > first.strictest() => second,
        _ => first,
    }
}

impl PiTable {
    pub fn new(mut entries: Vec<PiEntry>, fallback: Rule) -> Self {
        let allowing = entries.iter().find(|entry| entry.surface == "mcp" && entry.rule.strictest() == Action::Allow);
        if let Some(rule) = allowing.map(|entry| Rule::clone(&entry.rule)) {
            entries.splice(..0, MCP_DISCOVERY.map(|operation| PiEntry::new("mcp", operation, rule.clone())));
        }
        Self { entries, fallback: fallback.into() }
    }

    /// The rules of all entries, and then the fallback.
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.entries.iter().map(|entry| &*entry.rule).chain([&*self.fallback])
    }

    pub fn gate_key(&self) -> GateKey {
        self.fallback.gate_key()
    }

    /// The last entry that matches one of a tool's `names` and one of `values`.
    fn last_match(&self, names: &[&str], values: &[&str]) -> Option<&PiEntry> {
        let is_of_tool = |entry: &PiEntry| names.iter().any(|name| entry.tools.matches(name));
        self.entries.iter().rfind(|entry| is_of_tool(entry) && values.iter().any(|value| entry.matches(value)))
    }

    fn rule_or_fallback<'a>(&'a self, entry: Option<&'a PiEntry>) -> &'a Arc<Rule> {
        entry.map_or(&self.fallback, |entry| &entry.rule)
    }

    /// The rule that decides on `call`, or `None` if the table has no say on it.
    fn deciding_rule(&self, call: &Call, sources: &PolicySources) -> Option<Arc<Rule>> {
        let rule = match (&call.origin, call.tool.as_deref()) {
            (CallOrigin::Typed(piece), _) => self.rule_for_typed_command(piece, call),
            (CallOrigin::Starting, _) => self.rule_at_start(call)?,
            // The wrapper of such a command asks in any case, and that answer must serve the `execve` too.
            (CallOrigin::Implied(piece), _) if piece.role == PieceRole::Wrapped => {
                self.rule_at_start(call).filter(|rule| rule.strictest() == Action::Ask)?
            }
            (CallOrigin::Unreadable, _) => {
                let entry = self.entries.iter().rfind(|entry| entry.guarded_program() == Some(&call.argv[0]))?;
                return Some(entry.rule.for_unreadable_arguments().into());
            }
            (CallOrigin::Tool, Some(tool)) => match &tool.target {
                // The commands in a shell tool's text are calls of their own.
                ToolTarget::Shell => return None,
                ToolTarget::File(path) => self.rule_for_file(tool, path, sources),
                _ => self.rule_for_tool(tool),
            },
            _ => return None,
        };
        Some(rule.clone())
    }

    /// The rule that a program meets at `execve`, which is only ever one that restricts a subcommand.
    fn rule_at_start(&self, call: &Call) -> Option<&Arc<Rule>> {
        let entry = self.last_match(&["bash"], &[&call.argv.join(" "), &call.words.join(" ")])?;
        entry.guarded_program().is_some().then_some(&entry.rule)
    }

    /// The rule for a command in a shell tool's text. The command is matched as it was typed, and also without its
    /// quotes and its program's directory, which can only tighten. Among equals, the rule that the `execve` will meet
    /// decides, so that one answer serves both.
    fn rule_for_typed_command(&self, piece: &ShellPiece, call: &Call) -> &Arc<Rule> {
        let as_typed = self.rule_or_fallback(self.last_match(&["bash"], &[&piece.text]));
        let unquoted = self.last_match(&["bash"], &[&call.argv.join(" ")]).filter(|entry| !entry.matches_every_value());
        let for_text = stricter(as_typed, unquoted.map(|entry| &entry.rule));
        match self.rule_at_start(call) {
            Some(at_start) => stricter(at_start, Some(for_text)),
            None => for_text,
        }
    }

    /// The rule for a tool that reads or changes `path`. The real path is matched in full, from the workspace, and from
    /// the home.
    fn rule_for_file(&self, tool: &ToolCall, path: &str, sources: &PolicySources) -> &Arc<Rule> {
        let real = match sources.places.resolve(Path::new(path)) {
            Ok(real) => real.to_path_buf(),
            Err(_) => path.into(),
        };
        let mut spellings = vec![real.display().to_string()];
        if let Ok(rest) = real.strip_prefix(&sources.workspace) {
            spellings.push(rest.display().to_string());
        }
        if let Ok(rest) = real.strip_prefix(&sources.places.home) {
            spellings.extend(["~", "$HOME", "${HOME}"].map(|home| format!("{home}/{}", rest.display())));
        }
        let spellings: Vec<&str> = spellings.iter().map(String::as_str).collect();
        self.rule_or_fallback(self.last_match(&[&tool.name, &tool.common_name], &spellings))
    }

    fn rule_for_tool(&self, tool: &ToolCall) -> &Arc<Rule> {
        let by_name = || self.last_match(&[&tool.name, &tool.common_name], &["*"]);
        match &tool.target {
            ToolTarget::Skill(name) => self.rule_or_fallback(self.last_match(&["skill"], &[name])),
            ToolTarget::Mcp { values, .. } if tool.name == "mcp" => self.rule_or_fallback(self.entry_for_mcp(values)),
            // A server's tool that the agent offers directly has a name of its own too.
            ToolTarget::Mcp { values, .. } => match (self.entry_for_mcp(values), by_name()) {
                (Some(entry), named) => stricter(&entry.rule, named.map(|entry| &entry.rule)),
                (None, named) => self.rule_or_fallback(named),
            },
            _ => self.rule_or_fallback(by_name()),
        }
    }

    /// The entry for an MCP call. The first of `values` that any entry matches decides. If `*` allows that one, an
    /// entry that denies a later one prevails.
    fn entry_for_mcp(&self, values: &[String]) -> Option<&PiEntry> {
        let mut matched = values.iter().filter_map(|value| self.last_match(&["mcp"], &[value]));
        let first = matched.next()?;
        if first.matches_every_value()
            && first.rule.strictest() == Action::Allow
            && let Some(denying) = matched.find(|later| later.rule.strictest() == Action::Deny)
        {
            return Some(denying);
        }
        Some(first)
    }

    /// Whether `tool` is not offered to the model. As in that system, a tool that is denied for the value `*` is
    /// withheld, despite narrower rules that allow.
    pub fn withholds(&self, tool: &ToolCall) -> bool {
        let rule = match tool.target {
            ToolTarget::Skill(_) | ToolTarget::Mcp { name: Some(_), .. } => self.rule_for_tool(tool),
            _ => self.rule_or_fallback(self.last_match(&[&tool.name, &tool.common_name], &["*"])),
        };
        rule.strictest() == Action::Deny
    }
}
