//! Turns what a document says of hosts into rules.

use super::calls::SingleVerdictEntry;
use super::parsed::ParsedDocument;
use crate::access::{HostPattern, Kinds, Problem};
use crate::policy::Policy;
use crate::policy::gate::Gate;
use crate::policy::rule::{Rule, RuleRole, actions};

pub fn add_rules(policy: &mut Policy, parsed: &ParsedDocument, gate: &Gate) -> Result<(), Problem> {
    if let Some(default) = &parsed.document.default.host {
        policy.hosts.set_default(Rule {
            gate: gate.clone(),
            pattern: "default.host".into(),
            actions: actions(Kinds::ALL, default.get_ref().0),
            role: RuleRole::Default,
            origin: parsed.at(default.span().start),
            ..Rule::default()
        });
    }
    for spanned in &parsed.document.host {
        let given = spanned.get_ref();
        let entry = SingleVerdictEntry {
            offset: spanned.span().start,
            patterns: &given.patterns,
            verdict: given.connect,
            verdict_key: "connect",
            agent: &given.agent,
            reason: &given.reason,
        };
        for rule in entry.rules(parsed, gate)? {
            add_rule(policy, rule)?;
        }
    }
    Ok(())
}

/// Adds one rule. Its pattern may be a variable that holds a URL. The rule then shows only the URL's host, since the
/// rest may hold a key.
fn add_rule(policy: &mut Policy, rule: Rule) -> Result<(), Problem> {
    let Some(variable) = rule.pattern.strip_prefix('$').map(|name| name.trim_matches(['{', '}'])) else {
        let pattern = rule.pattern.parse().map_err(|cause| rule.origin.bad_pattern(&rule.pattern, cause))?;
        policy.hosts.add(pattern, rule);
        return Ok(());
    };
    if rule.gate.is_shared && !rule.origin.is_built_in() {
        policy.variable_patterns.push((rule.pattern.clone(), rule.origin.clone()));
    }
    let found = std::env::var(variable).ok().and_then(|url| HostPattern::of_url(url.trim()).ok());
    let fact = format!("${variable} is unset or holds no URL");
    match found.filter(|pattern| pattern.endpoint(443).is_some()) {
        Some(pattern) => policy.hosts.add(pattern.clone(), Rule { pattern: pattern.to_string(), ..rule }),
        None if rule.restricts(Kinds::ALL) => {
            return Err(rule.origin.bad_pattern(&rule.pattern, Problem::new(fact, "set it, or write the host itself")));
        }
        None if rule.origin.is_built_in() => {}
        None => policy.warnings.push(format!("{}: `{}` is left out, because {fact}", rule.origin, rule.pattern)),
    }
    Ok(())
}
