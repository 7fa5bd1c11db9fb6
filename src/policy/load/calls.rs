//! Turns the `[[command]]` and `[[tool]]` entries of a document into rules.

use wildmatch::WildMatch;

use super::document::{Parsed, Texts, Word};
use crate::access::{Kinds, Problem};
use crate::command::Pattern;
use crate::command::tools::is_mcp_server;
use crate::policy::Policy;
use crate::policy::gate::Gate;
use crate::policy::rule::{Rule, actions};

/// What the entries with a single verdict have in common.
pub struct Entry<'a> {
    pub offset: usize,
    pub patterns: &'a Texts,
    /// The verdict, and the key that it stands under.
    pub verdict: (Option<Word>, &'static str),
    pub agent: &'a Option<Texts>,
    pub reason: &'a Option<String>,
}

impl Entry<'_> {
    /// One rule for each pattern and agent.
    pub fn rules(&self, parsed: &Parsed, gate: &Gate) -> Result<Vec<Rule>, Problem> {
        let agents = Texts::each_or_none(self.agent);
        if self.patterns.0.is_empty() || agents.is_empty() {
            let problem = Problem::new("an empty list matches nothing", "fill it, or remove the rule");
            return Err(parsed.at(self.offset).fault(problem));
        }
        let (Some(Word(verdict)), _) = self.verdict else {
            let advice = format!(r#"add a verdict, such as `{} = "deny"`"#, self.verdict.1);
            return Err(parsed.at(self.offset).fault(Problem::new("the rule says nothing", advice)));
        };
        let template = Rule {
            gate: gate.clone(),
            actions: actions(Kinds::ALL, verdict),
            entry: self.patterns.0.iter().map(|(text, _)| text.trim().into()).collect(),
            reason: self.reason.clone(),
            ..Rule::default()
        };
        let mut rules = Vec::new();
        for (text, offset) in &self.patterns.0 {
            let rule = Rule { pattern: text.trim().into(), origin: parsed.at(*offset), ..template.clone() };
            rules.extend(agents.iter().map(|agent| Rule { agent: agent.clone(), ..rule.clone() }));
        }
        Ok(rules)
    }
}

pub fn add_rules(policy: &mut Policy, parsed: &Parsed, (command, tool): (Gate, Gate)) -> Result<(), Problem> {
    for spanned in &parsed.document.command {
        let (offset, given) = (spanned.span().start, spanned.get_ref());
        let entry = Entry {
            offset,
            patterns: &given.patterns,
            verdict: (given.run, "run"),
            agent: &given.agent,
            reason: &given.reason,
        };
        entry.rules(parsed, &command)?.into_iter().try_for_each(|rule| add_command(policy, rule))?;
    }
    for spanned in &parsed.document.tool {
        let (offset, given) = (spanned.span().start, spanned.get_ref());
        let entry = Entry {
            offset,
            patterns: &given.patterns,
            verdict: (given.verdict, "use"),
            agent: &given.agent,
            reason: &given.reason,
        };
        entry.rules(parsed, &tool)?.into_iter().try_for_each(|rule| add_tool(policy, rule))?;
    }
    Ok(())
}

fn add_command(policy: &mut Policy, rule: Rule) -> Result<(), Problem> {
    let (text, restricts) = (&rule.pattern, rule.restricts(Kinds::ALL));
    let pattern = Pattern::parse(text, restricts).map_err(|cause| rule.origin.bad_pattern(text, cause))?;
    let has_open_twin = || rule.entry.contains(&format!("{text} *"));
    if restricts && !pattern.is_open_ended() && !has_open_twin() && !rule.origin.is_built_in() {
        let origin = &rule.origin;
        policy
            .warnings
            .push(format!("{origin}: `{text}` matches only with no further arguments; `{text} *` matches with any"));
    }
    policy.calls.commands.add(pattern, rule);
    Ok(())
}

fn add_tool(policy: &mut Policy, rule: Rule) -> Result<(), Problem> {
    let text = &rule.pattern;
    let fault = match text.split_once('(') {
        _ if text.is_empty() => Some(Problem::new("it is empty", "name a tool, as in `mcp__github__*`")),
        Some(("Skill", rest)) => Some(Problem::new(
            "a skill is named otherwise",
            format_args!("write `skill:{}`", rest.trim_end_matches(')')),
        )),
        Some(_) => Some(Problem::new(
            "a [[tool]] rule goes by the name alone",
            "for a command, write a [[command]] rule, and for a file, a [[path]] rule",
        )),
        None if text.contains([' ', ',', '|']) && !text.starts_with("skill:") => {
            Some(Problem::new("a pattern is one name", r#"for several, write a list, as in `["a", "b"]`"#))
        }
        None => None,
    };
    if let Some(cause) = fault {
        return Err(rule.origin.bad_pattern(text, cause));
    }
    let rule = if is_mcp_server(text) { Rule { pattern: format!("{text}__*"), ..rule } } else { rule };
    policy.calls.tools.add(WildMatch::new_case_insensitive(&rule.pattern), rule);
    Ok(())
}
