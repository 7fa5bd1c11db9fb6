//! The gates on commands and tool calls.

mod own;
mod pi;

use std::collections::BTreeSet;
use std::sync::Arc;

pub(super) use own::Rules;
pub(super) use pi::{PiEntry, PiGate, PiTable};
use wildmatch::WildMatch;

use super::gate::Gate;
use super::origin::Origin;
use super::rule::{Action, Rule, actions};
use super::sources::Sources;
use super::verdict::Verdict;
use crate::access::call::{PieceRole, Seen, Target, ToolCall};
use crate::access::{Call, GateKey, Kinds};
use crate::command::Pattern;
use crate::command::tools::{Report, ShellTools};

#[derive(Default)]
pub struct Calls {
    pub(super) commands: Rules<Pattern>,
    pub(super) tools: Rules<WildMatch>,
    pub(super) pi: Vec<PiGate>,
    pub shell_tools: ShellTools,
}

impl Calls {
    pub fn is_empty(&self) -> bool {
        !self.needs_hooks() && self.pi.is_empty() && self.commands.all().next().is_none()
    }

    /// Whether some rule holds only where the agent has a hook.
    pub fn needs_hooks(&self) -> bool {
        self.tool_rules().chain(self.all_pi_tables().flat_map(PiTable::rules)).any(|rule| rule.restricts(Kinds::ALL))
    }

    /// The `[[command]]` rules, for all agents.
    pub fn command_rules(&self) -> impl Iterator<Item = &Rule> {
        self.commands.all().map(|(_, rule)| &**rule)
    }

    /// The `[[tool]]` rules, for all agents.
    pub fn tool_rules(&self) -> impl Iterator<Item = &Rule> {
        self.tools.all().map(|(_, rule)| &**rule)
    }

    /// What the pi-permission-system configs say of tools, for no agent in particular.
    pub fn pi_rules(&self) -> impl Iterator<Item = &Rule> {
        self.pi.iter().flat_map(|gate| gate.general.rules())
    }

    pub fn has_pi_config(&self) -> bool {
        !self.pi.is_empty()
    }

    pub fn knows_agent(&self, name: &str) -> bool {
        self.command_rules().chain(self.tool_rules()).any(|rule| rule.agent.as_deref() == Some(name))
            || self.pi.iter().any(|gate| gate.of_agents.contains_key(name))
    }

    /// The gates that may ask about a command or a tool by its name.
    pub fn gate_keys(&self) -> impl Iterator<Item = GateKey> {
        let asking = self.command_rules().chain(self.tool_rules()).filter(|rule| rule.strictest() == Action::Ask);
        asking.map(Rule::gate_key).chain(self.pi.iter().map(|gate| gate.general.gate_key()))
    }

    fn all_pi_tables(&self) -> impl Iterator<Item = &PiTable> {
        self.pi.iter().flat_map(PiGate::all_tables)
    }

    /// The patterns for the names of the programs that are judged when they start.
    pub(super) fn program_names(&self) -> BTreeSet<String> {
        let restricting = self.commands.all().filter(|(_, rule)| rule.restricts(Kinds::ALL));
        let of_pi = self.all_pi_tables().flat_map(|table| &table.entries).filter_map(PiEntry::guarded_program);
        restricting.filter_map(|(pattern, _)| pattern.program()).chain(of_pi).map(Into::into).collect()
    }

    /// Takes what each gate says into `verdict`.
    pub(super) fn judge(&self, call: &Call, sources: &Sources, verdict: &mut Verdict) {
        // An agent's rules go by the name of `--agent`, and by the one that a hook reports.
        let agents = [sources.options.agent.as_deref(), call.agent()];
        let mut speakers: Vec<Arc<Rule>> = match (&call.seen, &call.tool) {
            (Seen::Tool, Some(tool)) => self.tools.deciding_on_tool(tool, agents),
            (Seen::Unreadable, _) => self.commands.deciding_on_unreadable(&call.argv[0], agents),
            _ if call.piece().is_some_and(|piece| piece.words.is_empty()) => Vec::new(),
            _ => self.commands.deciding(agents, |pattern| pattern.matches(&call.words) || pattern.matches(&call.argv)),
        };
        speakers.extend(self.pi.iter().flat_map(|gate| gate.deciding(call, agents, sources)));
        speakers.extend(self.against_doubt(call));
        speakers.iter().for_each(|rule| verdict.add(rule.strictest(), rule));
    }

    /// The rule that asks about text that does not show what it runs. `[[command]]` rules need that only for text
    /// that was not read at all, since they meet each program again when it starts.
    fn against_doubt(&self, call: &Call) -> Option<Arc<Rule>> {
        let Seen::Typed(piece) = &call.seen else { return None };
        let is_unread =
            piece.role == PieceRole::Unparsed && self.command_rules().any(|rule| rule.restricts(Kinds::ALL));
        let reason = piece.doubt.clone().filter(|_| is_unread || self.has_pi_config())?;
        Some(Arc::new(Rule {
            gate: Gate::shell(),
            pattern: "text that hides what it runs".into(),
            actions: actions(Kinds::ALL, Action::Ask),
            reason: Some(reason),
            origin: Origin::default(),
            ..Rule::default()
        }))
    }

    /// Whether a tool, or one skill, is denied whatever its input, and so need not be offered to the model.
    pub fn withholds(&self, tool: &ToolCall, sources: &Sources) -> bool {
        let agents = [sources.options.agent.as_deref(), tool.agent.as_deref()];
        // These two tools are many in one, and a rule may let one of the many pass.
        let family = match &tool.target {
            Target::Skill(name) if name.is_empty() => return false,
            Target::Mcp { name: None, .. } => Some("mcp__"),
            _ => None,
        };
        let has_exception =
            family.is_some_and(|start| self.tool_rules().any(|rule| rule.pattern.starts_with(start) && !denies(rule)));
        (!has_exception && self.tools.deciding_on_tool(tool, agents).iter().any(|rule| denies(rule)))
            || self.pi.iter().flat_map(|gate| gate.tables(agents)).any(|table| table.withholds(tool))
    }

    /// The names and globs, among `known` and those that rules deny, of which every tool is withheld from every agent.
    pub fn withheld_from_all(&self, known: impl IntoIterator<Item = String>, sources: &Sources) -> BTreeSet<String> {
        let own = self.tool_rules().map(|rule| (rule.pattern.clone(), denies(rule)));
        let of_pi = self.all_pi_tables().flat_map(|table| &table.entries).flat_map(PiEntry::as_tool_patterns);
        let (denied, exceptions): (Vec<_>, Vec<_>) = own.chain(of_pi).partition(|(_, is_denied)| *is_denied);
        let mut agents: BTreeSet<Option<&str>> = self.tool_rules().map(|rule| rule.agent.as_deref()).collect();
        agents.extend(self.pi.iter().flat_map(|gate| gate.of_agents.keys()).map(|name| Some(&**name)).chain([None]));
        let is_withheld =
            |name: &str| agents.iter().all(|agent| self.withholds(&Report::of_name(name, *agent), sources));
        // Each exception is tried in the form in which it would fall under the glob.
        let under = |glob: &str, exception: &str| match WildMatch::new_case_insensitive(glob).matches(exception) {
            true => exception.to_owned(),
            false => glob.replacen('*', exception.rsplit("__").next().unwrap_or_default(), 1),
        };
        let candidates = known.into_iter().chain(denied.into_iter().map(|(pattern, _)| pattern));
        candidates
            .filter(|glob| is_withheld(glob) && exceptions.iter().all(|(other, _)| is_withheld(&under(glob, other))))
            .collect()
    }
}

fn denies(rule: &Rule) -> bool {
    rule.strictest() == Action::Deny
}
