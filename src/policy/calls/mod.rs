//! The gates on commands and tool calls.

mod pi;
mod rules;

use std::collections::BTreeSet;
use std::sync::Arc;

use pi::ToolPattern;
pub(super) use pi::{PiEntry, PiGate, PiTable};
use rules::{AgentNames, CallRules};
use wildmatch::WildMatch;

use super::gate::Gate;
use super::origin::Origin;
use super::rule::{Action, Rule, actions};
use super::sources::PolicySources;
use super::verdict::Verdict;
use crate::access::call::{CallOrigin, PieceRole, ToolCall, ToolTarget};
use crate::access::{Call, GateKey, Kinds};
use crate::command::CommandPattern;
use crate::command::tools::{HookReport, ShellTools};

/// All rules on commands and tool calls, from policies and from pi-permission-system configs.
#[derive(Default)]
pub struct CallGates {
    pub(super) commands: CallRules<CommandPattern>,
    pub(super) tools: CallRules<WildMatch>,
    pub(super) pi: Vec<PiGate>,
    pub shell_tools: ShellTools,
}

impl CallGates {
    /// Whether there is no rule on commands, no pi config, and no rule that restricts a tool.
    pub fn is_empty(&self) -> bool {
        !self.needs_hooks() && self.pi.is_empty() && self.commands.all().next().is_none()
    }

    /// Whether some restriction can be enforced only through the agent's hook.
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

    /// Whether some rule is for the agent `name` in particular.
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

    /// Adds what each gate says to `verdict`.
    pub(super) fn judge(&self, call: &Call, sources: &PolicySources, verdict: &mut Verdict) {
        let agents = AgentNames { from_option: sources.options.agent.as_deref(), from_hook: call.agent() };
        let mut deciding: Vec<Arc<Rule>> = match (&call.origin, &call.tool) {
            (CallOrigin::Tool, Some(tool)) => self.tools.deciding_rules_for_tool(tool, agents),
            (CallOrigin::Unreadable, _) => self.commands.deciding_rules_without_arguments(&call.argv[0], agents),
            // A construct such as a loop has no words. The commands in it are calls of their own.
            _ if call.piece().is_some_and(|piece| piece.words.is_empty()) => Vec::new(),
            _ => self
                .commands
                .deciding_rules(agents, |pattern| pattern.matches(&call.words) || pattern.matches(&call.argv)),
        };
        deciding.extend(self.pi.iter().flat_map(|gate| gate.deciding_rules(call, agents, sources)));
        deciding.extend(self.rule_against_opaque_text(call));
        for rule in &deciding {
            verdict.add(rule.strictest(), rule);
        }
    }

    /// The rule that asks about text which does not show what it runs. A pi config needs it for all such text.
    /// `[[command]]` rules need it only for text that was not parsed at all, since they meet each program again when it
    /// starts.
    fn rule_against_opaque_text(&self, call: &Call) -> Option<Arc<Rule>> {
        let CallOrigin::Typed(piece) = &call.origin else { return None };
        let is_unparsed =
            piece.role == PieceRole::Unparsed && self.command_rules().any(|rule| rule.restricts(Kinds::ALL));
        if !is_unparsed && !self.has_pi_config() {
            return None;
        }
        let reason = piece.doubt.clone()?;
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
    pub fn withholds(&self, tool: &ToolCall, sources: &PolicySources) -> bool {
        let agents = AgentNames { from_option: sources.options.agent.as_deref(), from_hook: tool.agent.as_deref() };
        // The `skill` and `mcp` tools each reach many things, and a rule may let one of those pass.
        let has_exception = match &tool.target {
            ToolTarget::Skill(name) if name.is_empty() => return false,
            ToolTarget::Mcp { name: None, .. } => {
                self.tool_rules().any(|rule| rule.pattern.to_ascii_lowercase().starts_with("mcp__") && !denies(rule))
            }
            _ => false,
        };
        if !has_exception && self.tools.deciding_rules_for_tool(tool, agents).iter().any(|rule| denies(rule)) {
            return true;
        }
        self.pi.iter().flat_map(|gate| gate.tables(agents)).any(|table| table.withholds(tool))
    }

    /// The names and globs for which every matching tool is withheld from every agent. The candidates are `known` and
    /// the patterns that rules deny.
    pub fn withheld_from_all(
        &self,
        known: impl IntoIterator<Item = String>,
        sources: &PolicySources,
    ) -> BTreeSet<String> {
        let own = self.tool_rules().map(|rule| ToolPattern { glob: rule.pattern.clone(), denies: denies(rule) });
        let of_pi = self.all_pi_tables().flat_map(|table| &table.entries).flat_map(PiEntry::as_tool_patterns);
        let (denied, exceptions): (Vec<_>, Vec<_>) = own.chain(of_pi).partition(|pattern| pattern.denies);
        let agents = self.distinct_agents();
        let is_withheld =
            |name: &str| agents.iter().all(|agent| self.withholds(&HookReport::tool_call_named(name, *agent), sources));
        let has_no_exception =
            |glob: &str| exceptions.iter().all(|exception| is_withheld(&name_under(glob, &exception.glob)));
        let candidates = known.into_iter().chain(denied.into_iter().map(|pattern| pattern.glob));
        candidates.filter(|glob| is_withheld(glob) && has_no_exception(glob)).collect()
    }

    /// Each agent that has rules on tools of its own, and `None` for all others.
    fn distinct_agents(&self) -> BTreeSet<Option<&str>> {
        let of_rules = self.tool_rules().map(|rule| rule.agent.as_deref());
        let of_pi = self.pi.iter().flat_map(|gate| gate.of_agents.keys()).map(|name| Some(name.as_str()));
        of_rules.chain(of_pi).chain([None]).collect()
    }
}

fn denies(rule: &Rule) -> bool {
    rule.strictest() == Action::Deny
}

/// The name that a tool which `exception` matches would have if it also fell under `glob`.
fn name_under(glob: &str, exception: &str) -> String {
    if WildMatch::new_case_insensitive(glob).matches(exception) {
        return exception.to_owned();
    }
    let without_server = exception.rsplit("__").next().unwrap_or_default();
    glob.replacen('*', without_server, 1)
}
