//! A question and its answer, as every channel sees them.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::grant::{Grant, NamedTarget};
use super::need::{ApprovalRequest, Need, gates_of};
use super::scope::Offer;
use crate::access::{
    Actor, Citation, Connection, Endpoint, Host, HostPattern, Kind, Level, Location, Problem, Process, RealPath,
    Subject, TopCommand,
};
use crate::host::places::Places;
use crate::inspect;
use crate::journal::{SessionInfo, exact_bytes};

/// An open question. Its fields are part of the socket protocol, and docs/socket.md describes them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub id: u64,
    pub session: String,
    pub workspace: RealPath,
    pub kind: Kind,
    pub path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path_hex: Option<String>,
    /// The command line in question. `path` is then its program.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub argv: Vec<String>,
    /// The tool in question, or the one that the command was given to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// Where the connection in question is to go. `path` and `scopes` then mean nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Host>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// What an answer about a connection can cover, the narrowest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<HostPattern>,
    pub location: Location,
    /// What `session` and `always` cover unless they name another scope.
    pub scope: RealPath,
    /// Each scope that an answer may name, from the path itself up to the root.
    pub scopes: Vec<RealPath>,
    pub level: Level,
    /// The exact grant that `session` or `always` would make for each of `scopes`, or of `hosts`.
    #[serde(default)]
    pub grants: Vec<Grant>,
    pub process: Process,
    /// What `command` and `deny-command` would hold for.
    #[serde(default)]
    pub command: Option<TopCommand>,
    pub agent: Option<String>,
    pub rule: Option<Citation>,
    /// Each pattern of the rule, if it has more than the one that is cited. `command` would hold for them all.
    #[serde(default)]
    pub patterns: Vec<String>,
    pub reason: Option<String>,
    /// What else the same operation needs, such as the source of a rename.
    pub also: Vec<OtherNeed>,
    /// What an inspected change would do, as a unified diff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    /// All that the tool was given, where `argv` does not show that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    pub expires: Timestamp,
}

impl Question {
    /// Builds the question about a request. The id is 0 until the gateway assigns one.
    pub(super) fn new(
        ApprovalRequest { needs, actor, .. }: &ApprovalRequest,
        offer: Offer,
        info: &SessionInfo,
        timeout: Duration,
    ) -> Self {
        let Need { subject, verdict, .. } = &needs[0];
        let path = subject.path();
        let rule = verdict.rule.as_ref();
        let has_same_subject = |need: &&Need| {
            need.subject.path() == path && (subject.call().is_none() || need.digest() == needs[0].digest())
        };
        let (same, others): (Vec<&Need>, Vec<&Need>) = needs.iter().partition(has_same_subject);
        let mut gates = gates_of(same);
        gates.sort_by_key(ToString::to_string);
        let scopes = scopes_to_offer(subject, &offer.scope);
        let grant = |scope: &RealPath| Grant {
            scope: scope.clone(),
            recursive: scope != path || offer.covers_contents,
            level: offer.level,
            gates: gates.clone(),
            call: offer.call.clone(),
            patterns: offer.patterns.clone(),
        };
        let hosts: Vec<HostPattern> = subject.connection().map(hosts_to_offer).unwrap_or_default();
        let grants = match subject.connection() {
            Some(_) => {
                hosts.iter().map(|hosts| Grant { call: NamedTarget::hosts(hosts.clone()), ..grant(path) }).collect()
            }
            None => scopes.iter().map(grant).collect(),
        };
        let diff: String = needs.iter().filter_map(|need| need.review.as_ref()?.diff(need.subject.path())).collect();
        Self {
            id: 0,
            diff: (!diff.is_empty()).then(|| inspect::shorten_diff(diff)),
            session: info.id.clone(),
            workspace: info.workspace.clone(),
            kind: subject.kind(),
            path: path.to_string_lossy().into(),
            path_hex: exact_bytes(path),
            argv: subject.argv(),
            tool: subject.tool(),
            input: input_of(subject),
            location: verdict.location,
            host: subject.host(),
            port: subject.port(),
            hosts,
            grants,
            scopes,
            level: offer.level,
            scope: offer.scope,
            process: actor.process.clone(),
            command: top_command_to_show(subject, actor),
            agent: actor.subagent.clone(),
            rule: rule.map(|rule| rule.cite(path)),
            patterns: rule.map(|rule| rule.entry_patterns_to_show(path).to_vec()).unwrap_or_default(),
            reason: rule.and_then(|rule| rule.reason.clone()),
            also: others.iter().map(|other| OtherNeed::of(&other.subject)).collect(),
            expires: Timestamp::now().saturating_add(timeout).unwrap_or(Timestamp::MAX),
        }
    }

    pub fn endpoint(&self) -> Option<Endpoint> {
        Endpoint::of(&self.host, self.port)
    }

    /// The index of `scope` in `scopes`.
    pub fn default_choice(&self) -> usize {
        self.scopes.iter().position(|scope| *scope == self.scope).unwrap_or(0)
    }

    /// The grant for `scope`, or `None` unless that is the path in question or a directory above it.
    pub(super) fn grant_for(&self, scope: &RealPath) -> Option<Grant> {
        let narrowest = self.grants.first().filter(|narrowest| narrowest.scope.starts_with(scope))?;
        if !narrowest.call.is_empty() {
            return Some(narrowest.clone());
        }
        let listed = self.grants.iter().find(|grant| grant.scope == *scope).cloned();
        Some(listed.unwrap_or_else(|| Grant { scope: scope.clone(), recursive: true, ..narrowest.clone() }))
    }

    fn grant_for_hosts(&self, hosts: &HostPattern) -> Result<Grant, Problem> {
        let (Some(endpoint), Some(narrowest)) = (self.endpoint(), self.grants.first()) else {
            return Err(Problem::new("the question is not about a host", "give a scope as an absolute path"));
        };
        if !hosts.can_allow(&Connection::to(endpoint.clone())) {
            return Err(Problem::new(format!("{hosts} does not cover {endpoint}"), "name that, or its domain"));
        }
        Ok(Grant { call: NamedTarget::hosts(hosts.clone()), ..narrowest.clone() })
    }

    /// The grant that an answer makes, or `None` for an answer such as `once`, which makes none. Fails if the answer's
    /// scope or host does not fit the question.
    pub(super) fn grant_of(&self, answer: &Answer) -> Result<Option<Grant>, Problem> {
        let (scope, hosts) = match answer {
            Answer::Session { scope, host } | Answer::Always { scope, host } => (scope, host.as_ref()),
            Answer::Everywhere { host } if self.host.is_some() => (&None, host.as_ref()),
            Answer::Everywhere { .. } => return Err(Problem::new("`everywhere` is only for hosts", "answer `always`")),
            _ => return Ok(None),
        };
        if let Some(hosts) = hosts {
            return self.grant_for_hosts(hosts).map(Some);
        }
        let scope = scope.as_ref().unwrap_or(&self.scope);
        self.grant_for(scope).map(Some).ok_or_else(|| {
            let fact = format!("the scope {} does not hold the path in question", scope.display());
            Problem::new(fact, "name that, or a directory above it")
        })
    }
}

/// A further need of the operation that a question is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OtherNeed {
    pub kind: Kind,
    pub path: RealPath,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub argv: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
}

impl OtherNeed {
    fn of(subject: &Subject) -> Self {
        Self { kind: subject.kind(), path: subject.path().clone(), argv: subject.argv(), tool: subject.tool() }
    }
}

/// How many of the nearest ancestors of a path are offered as scopes, and how many of the outermost.
const SCOPES_AT_EACH_END: usize = 8;

/// The scopes that a question lists, narrowest first. The middle of a deep path is left out, since a list of all
/// ancestors would grow with the square of the depth.
fn scopes_to_offer(subject: &Subject, default_scope: &RealPath) -> Vec<RealPath> {
    if subject.call().is_some() {
        return vec![subject.path().clone()];
    }
    let mut scopes = Vec::new();
    for (distance, scope) in subject.path().with_ancestors().enumerate() {
        if distance < SCOPES_AT_EACH_END || scope.components().count() <= SCOPES_AT_EACH_END || scope == *default_scope
        {
            scopes.push(scope);
        }
    }
    scopes
}

/// The actor's top-level command, as the question shows it.
fn top_command_to_show(subject: &Subject, actor: &Actor) -> Option<TopCommand> {
    let mut command = actor.command.clone()?;
    // Until it has started the program, the agent's child still looks like the agent.
    if command.is_agent && subject.call().is_some_and(|call| call.is_starting()) {
        command.line = Process::command_line(subject.argv());
    }
    Some(command)
}

/// The host patterns that could allow a connection, narrowest first.
fn hosts_to_offer(connection: &Connection) -> Vec<HostPattern> {
    HostPattern::widening_from(&connection.endpoint).into_iter().filter(|hosts| hosts.can_allow(connection)).collect()
}

/// The input of the subject's tool call, unless that is empty or the command line shows it already.
fn input_of(subject: &Subject) -> Option<String> {
    let input = &subject.call()?.tool.as_ref()?.input;
    (input.trim() != subject.argv().join(" ") && input != "{}").then(|| input.clone())
}

/// The user's answer to a question. docs/asking.md gives the effect of each.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "answer", rename_all = "kebab-case")]
pub enum Answer {
    Once,
    Session {
        scope: Option<RealPath>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        host: Option<HostPattern>,
    },
    Always {
        scope: Option<RealPath>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        host: Option<HostPattern>,
    },
    /// As `always`, for every workspace.
    Everywhere {
        host: Option<HostPattern>,
    },
    Command,
    Deny {
        reason: Option<String>,
    },
    DenyCommand {
        reason: Option<String>,
    },
}

impl Answer {
    /// Reads `once`, `command`, `session [SCOPE]`, `always [SCOPE]`, `everywhere [HOST]`, `deny [REASON]` or
    /// `deny-command [REASON]`. A scope is a path or a host.
    pub fn parse(line: &str, places: &Places) -> Option<Self> {
        let (word, rest) = line.trim().split_once(char::is_whitespace).unwrap_or((line.trim(), ""));
        let rest = Some(rest.trim()).filter(|rest| !rest.is_empty());
        match word.to_lowercase().as_str() {
            "once" if rest.is_none() => Some(Self::Once),
            "session" => {
                let TypedScope { path, host } = TypedScope::parse(rest, places)?;
                Some(Self::Session { scope: path, host })
            }
            "always" => {
                let TypedScope { path, host } = TypedScope::parse(rest, places)?;
                Some(Self::Always { scope: path, host })
            }
            "everywhere" => match TypedScope::parse(rest, places)? {
                TypedScope { path: None, host } => Some(Self::Everywhere { host }),
                TypedScope { path: Some(_), .. } => None,
            },
            "deny" => Some(Self::Deny { reason: rest.map(Into::into) }),
            "command" if rest.is_none() => Some(Self::Command),
            "deny-command" => Some(Self::DenyCommand { reason: rest.map(Into::into) }),
            _ => None,
        }
    }

    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Deny { reason } | Self::DenyCommand { reason } => reason.as_deref(),
            _ => None,
        }
    }
}

/// The scope that follows the first word of a typed answer. At most one field is set.
struct TypedScope {
    path: Option<RealPath>,
    host: Option<HostPattern>,
}

impl TypedScope {
    /// Returns `None` if there is text, and it is neither a usable path nor a host pattern.
    fn parse(text: Option<&str>, places: &Places) -> Option<Self> {
        let Some(text) = text else { return Some(Self { path: None, host: None }) };
        if text.starts_with(['/', '~']) {
            Some(Self { path: Some(places.resolve(Path::new(text)).ok()?), host: None })
        } else {
            Some(Self { path: None, host: Some(text.parse().ok()?) })
        }
    }
}
