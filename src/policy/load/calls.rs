//! Turns the `[[command]]` and `[[tool]]` entries of a document into rules.

use wildmatch::WildMatch;

use super::parsed::ParsedDocument;
use super::values::{SpannedText, Texts, Word};
use crate::access::{Kinds, Problem};
use crate::command::CommandPattern;
use crate::command::tools::is_mcp_server;
use crate::policy::Policy;
use crate::policy::gate::Gate;
use crate::policy::rule::{Rule, actions};

/// What the entries of `[[command]]`, `[[tool]]` and `[[host]]` have in common.
pub struct SingleVerdictEntry<'a> {
    /// The byte offset at which the entry stands.
    pub offset: usize,
    pub patterns: &'a Texts,
    pub verdict: Option<Word>,
    /// The key under which the verdict is written.
    pub verdict_key: &'static str,
    pub agent: &'a Option<Texts>,
    pub reason: &'a Option<String>,
}

impl SingleVerdictEntry<'_> {
    /// One rule for each pattern and agent.
    pub fn rules(&self, parsed: &ParsedDocument, gate: &Gate) -> Result<Vec<Rule>, Problem> {
        let agents = Texts::each_or_none(self.agent);
        if self.patterns.is_empty() || agents.is_empty() {
            let problem = Problem::new("an empty list matches nothing", "fill it, or remove the rule");
            return Err(parsed.at(self.offset).fault(problem));
        }
        let Some(Word(verdict)) = self.verdict else {
            let advice = format!(r#"add a verdict, such as `{} = "deny"`"#, self.verdict_key);
            return Err(parsed.at(self.offset).fault(Problem::new("the rule says nothing", advice)));
        };
        let template = Rule {
            gate: gate.clone(),
            actions: actions(Kinds::ALL, verdict),
            entry: self.patterns.strings().map(|text| text.trim().into()).collect(),
            reason: self.reason.clone(),
            ..Rule::default()
        };
        let mut rules = Vec::new();
        for SpannedText { text, offset } in self.patterns.iter() {
            let rule = Rule { pattern: text.trim().into(), origin: parsed.at(*offset), ..template.clone() };
            rules.extend(agents.iter().map(|agent| Rule { agent: agent.clone(), ..rule.clone() }));
        }
        Ok(rules)
    }
}

pub fn add_command_rules(policy: &mut Policy, parsed: &ParsedDocument, gate: &Gate) -> Result<(), Problem> {
    for spanned in &parsed.document.command {
        let given = spanned.get_ref();
        let entry = SingleVerdictEntry {
            offset: spanned.span().start,
            patterns: &given.patterns,
            verdict: given.run,
            verdict_key: "run",
            agent: &given.agent,
            reason: &given.reason,
        };
        for rule in entry.rules(parsed, gate)? {
            add_command(policy, rule)?;
        }
    }
    Ok(())
}

pub fn add_tool_rules(policy: &mut Policy, parsed: &ParsedDocument, gate: &Gate) -> Result<(), Problem> {
    for spanned in &parsed.document.tool {
        let given = spanned.get_ref();
        let entry = SingleVerdictEntry {
            offset: spanned.span().start,
            patterns: &given.patterns,
            verdict: given.verdict,
            verdict_key: "use",
            agent: &given.agent,
            reason: &given.reason,
        };
        for rule in entry.rules(parsed, gate)? {
            add_tool(policy, rule)?;
        }
    }
    Ok(())
}

fn add_command(policy: &mut Policy, rule: Rule) -> Result<(), Problem> {
    let text = &rule.pattern;
    let restricts = rule.restricts(Kinds::ALL);
    let pattern = CommandPattern::parse(text, restricts).map_err(|cause| rule.origin.bad_pattern(text, cause))?;
    let is_also_listed_with_star = || rule.entry.contains(&format!("{text} *"));
    if restricts && !pattern.is_open_ended() && !is_also_listed_with_star() && !rule.origin.is_built_in() {
        let origin = &rule.origin;
        policy
            .warnings
            .push(format!("{origin}: `{text}` matches only with no further arguments; `{text} *` matches with any"));
    }
    policy.calls.commands.add(pattern, rule);
    Ok(())
}

fn add_tool(policy: &mut Policy, mut rule: Rule) -> Result<(), Problem> {
    check_tool_pattern(&rule.pattern).map_err(|cause| rule.origin.bad_pattern(&rule.pattern, cause))?;
    if is_mcp_server(&rule.pattern) {
        rule.pattern += "__*";
    }
    policy.calls.tools.add(WildMatch::new_case_insensitive(&rule.pattern), rule);
    Ok(())
}

/// Refuses what is not a pattern for one name, such as Claude Code's `Bash(git push)`.
fn check_tool_pattern(text: &str) -> Result<(), Problem> {
    if text.is_empty() {
        return Err(Problem::new("it is empty", "name a tool, as in `mcp__github__*`"));
    }
    match text.split_once('(') {
        Some(("Skill", rest)) => Err(Problem::new(
            "a skill is named otherwise",
            format_args!("write `skill:{}`", rest.trim_end_matches(')')),
        )),
        Some(_) => Err(Problem::new(
            "a [[tool]] rule goes by the name alone",
            "for a command, write a [[command]] rule, and for a file, a [[path]] rule",
        )),
        None if text.contains([' ', ',', '|']) && !text.starts_with("skill:") => {
            Err(Problem::new("a pattern is one name", r#"for several, write a list, as in `["a", "b"]`"#))
        }
        None => Ok(()),
    }
}
