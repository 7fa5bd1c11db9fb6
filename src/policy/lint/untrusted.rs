//! Finds what a file that can only tighten tries to loosen, so that its author learns why nothing happens.

use crate::access::{Call, Citation, Connection, HostPattern, Kind, Kinds, Party, RealPath};
use crate::command::tools::HookReport;
use crate::policy::Policy;
use crate::policy::load::parsed::ParsedDocument;
use crate::policy::load::presets;
use crate::policy::rule::{Action, Rule};

/// The name of the layer of a workspace's file that is not trusted.
pub const UNTRUSTED: &str = "workspace";

/// A warning that lists what the file of the tighten-only `layer` says to no effect, if anything.
pub fn ignored_loosenings(policy: &Policy, parsed: &ParsedDocument, layer: &str) -> Option<String> {
    let document = &parsed.document;
    let sandbox = &document.sandbox;
    let history = &document.history;
    let default_allows = document
        .default
        .external
        .as_ref()
        .is_some_and(|default| default.get_ref().0.actions().contains(&Some(Action::Allow)));
    let is_unloaded_agent = |name: &str| {
        presets::ALL.iter().any(|preset| preset.is_agent && preset.name == name) && !policy.presets.contains(&name)
    };
    let checks = [
        ("rules that allow", allows_paths_in_vain(policy, parsed) || allows_calls_in_vain(policy, parsed)),
        (Citation::DEFAULT, default_allows),
        ("hosts that are allowed", allows_hosts_in_vain(policy, parsed)),
        ("presets", document.presets.strings().any(is_unloaded_agent)),
        ("infrastructure", !document.infrastructure.is_empty()),
        ("lanes", !sandbox.unguarded_read.is_empty() || !sandbox.unguarded_write.is_empty()),
        ("sockets", !sandbox.sockets.is_empty()),
        ("devices", !sandbox.devices.is_empty()),
        ("tmp", sandbox.tmp.is_some()),
        ("timeout", document.prompt.timeout.is_some()),
        ("history", history.keep_days.is_some() || history.max_size.is_some() || !history.skip.is_empty()),
        ("keep_days", document.log.keep_days.is_some()),
    ];
    let ignored: Vec<&str> = checks.into_iter().filter(|(_, is_ignored)| *is_ignored).map(|(what, _)| what).collect();
    if ignored.is_empty() {
        return None;
    }
    let why = if layer == UNTRUSTED { "until you run `pathward trust`" } else { "because it sets `tighten_only`" };
    Some(format!("{}: the file can only tighten {why}; without effect: {}", parsed.origin, ignored.join(", ")))
}

/// Whether a file allows a path that another layer restricts.
fn allows_paths_in_vain(policy: &Policy, parsed: &ParsedDocument) -> bool {
    let is_overruled = |rule: &Rule| {
        let examples = policy.examples(rule);
        let is_restricted =
            |kind: Kind| examples.iter().any(|path| policy.judge(kind, path, false).action != Action::Allow);
        rule.allowed_kinds().any(is_restricted)
    };
    policy.engine.rules().iter().any(|rule| rule.origin.source == parsed.origin.source && is_overruled(rule))
}

/// Whether a file allows a command or a tool that another layer restricts.
fn allows_calls_in_vain(policy: &Policy, parsed: &ParsedDocument) -> bool {
    let is_allowing = |rule: &&Rule| rule.origin.source == parsed.origin.source && rule.allows(Kinds::ALL);
    let commands = policy
        .calls
        .command_rules()
        .filter(is_allowing)
        .map(|rule| Call::hypothetical(shlex::split(&rule.pattern).unwrap_or_default()));
    let tools = policy
        .calls
        .tool_rules()
        .filter(is_allowing)
        .map(|rule| Call::of_tool(HookReport::tool_call_named(&rule.pattern, None).into(), RealPath::root()));
    commands.chain(tools).any(|call| policy.verdict(&call.into(), Party::default).action != Action::Allow)
}

/// Whether a file allows a host that another layer restricts.
fn allows_hosts_in_vain(policy: &Policy, parsed: &ParsedDocument) -> bool {
    let is_restricted = |pattern: &HostPattern| {
        policy.verdict(&Connection::to(pattern.example()).into(), Party::default).action != Action::Allow
    };
    let mut own = policy.hosts.entries().filter(|(_, rule)| rule.origin.source == parsed.origin.source);
    own.any(|(pattern, rule)| rule.allows(Kinds::ALL) && is_restricted(pattern))
}
