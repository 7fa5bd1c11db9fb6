//! Grants: what one covers, and how it is described and listed.

use serde::{Deserialize, Serialize};

use super::need::{Need, gates_of};
use crate::access::text::inert;
use crate::access::{Access, GateKey, HostPattern, Kind, Level, Party, RealPath, Subject, call};
use crate::command::tools::is_mcp_server;
use crate::host::OnDisk;
use crate::policy::{Gate, Policy, Rule};
use crate::present;

/// How long a grant lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lifetime {
    Session,
    /// The grant is saved for this workspace.
    Always,
    /// The grant is saved for all workspaces. Only a grant for hosts can have this lifetime.
    Everywhere,
}

/// A grant turns `ask` into `allow`, in the gates that it names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// The path that is granted. For a command or a tool, it only says which program was asked about. For hosts it
    /// means nothing.
    pub scope: RealPath,
    /// Whether the grant also covers all beneath the scope or, for a command, any further words.
    pub recursive: bool,
    pub level: Level,
    pub gates: Vec<GateKey>,
    /// The commands, the tool or the hosts that are granted. A grant for files leaves this empty.
    #[serde(flatten)]
    pub call: NamedTarget,
    /// The patterns of the `[[command]]` rules that the grant answers. If the list is empty, the grant answers all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patterns: Vec<String>,
}

/// What a grant or a refusal is about, unless that is files: the first words of some commands, the name of a tool, or
/// some hosts. For files, all three fields are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedTarget {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub argv: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<HostPattern>,
}

impl NamedTarget {
    pub fn of(subject: &Subject) -> Self {
        match subject {
            Subject::File { .. } => Self::default(),
            Subject::Call(call) if call.kind() == Kind::Tool => {
                Self { tool: call.tool.as_ref().map(|tool| tool.label()), ..Self::default() }
            }
            Subject::Call(call) => Self { argv: call::shown(&call.words), ..Self::default() },
            Subject::Connect(connection) => Self::hosts(HostPattern::exactly(connection.endpoint.clone())),
        }
    }

    pub fn hosts(pattern: HostPattern) -> Self {
        Self { host: Some(pattern), ..Self::default() }
    }

    /// How many of the three fields are set. A valid value has at most one.
    pub fn parts(&self) -> usize {
        usize::from(!self.argv.is_empty()) + usize::from(self.tool.is_some()) + usize::from(self.host.is_some())
    }

    pub fn is_empty(&self) -> bool {
        self.parts() == 0
    }

    pub fn verb(&self) -> &'static str {
        match (&self.tool, &self.host) {
            (Some(_), _) => "use",
            (_, Some(_)) => "connect to",
            _ => "run",
        }
    }

    /// The tool, the words or the hosts, safe to print, or `None` for files. If `is_open_ended`, an ellipsis shows that
    /// more words may follow.
    pub fn target(&self, is_open_ended: bool) -> Option<String> {
        if let Some(hosts) = &self.host {
            return Some(hosts.describe());
        }
        let ellipsis = if is_open_ended { " …" } else { "" };
        Some(present::call(&self.argv, &self.tool)? + ellipsis)
    }

    pub fn describe(&self, is_open_ended: bool) -> String {
        format!("{} {}", self.verb(), self.target(is_open_ended).unwrap_or_default())
    }

    /// Whether `other` is the same tool, a tool of this server, a command that begins with these words, or among
    /// these hosts.
    pub fn includes(&self, other: &Self) -> bool {
        if let Some(own) = &self.host {
            return other.host.as_ref().is_some_and(|theirs| own.includes(theirs));
        }
        let own_tool = self.tool.as_deref().map(str::to_lowercase);
        let their_tool = other.tool.as_deref().map(str::to_lowercase);
        match (own_tool, their_tool) {
            (Some(server), Some(tool)) if is_mcp_server(&server) => {
                tool == server || tool.starts_with(&(server + "__"))
            }
            (own, theirs) => !self.is_empty() && own == theirs && other.argv.starts_with(&self.argv),
        }
    }
}

/// What `revoke` takes back.
pub enum Revocation {
    Beneath(RealPath),
    Named(NamedTarget),
}

impl Revocation {
    /// Whether the answer that has this scope and this named target is to be taken back.
    pub fn covers(&self, scope: &RealPath, call: &NamedTarget) -> bool {
        match self {
            Self::Beneath(top) => scope.starts_with(top),
            Self::Named(name) => name.includes(call),
        }
    }
}

impl Grant {
    /// A grant for a tool, for some hosts, or for all commands that begin with some words, in each gate that may
    /// ask about them.
    pub fn for_named(policy: &Policy, call: NamedTarget) -> Self {
        let shared_gate = match (&call.tool, &call.host) {
            (_, Some(_)) => Gate::host(),
            (Some(_), None) => Gate::tool(),
            (None, None) => Gate::command(),
        };
        let mut gates: Vec<GateKey> =
            if call.host.is_some() { policy.hosts.gate_keys().collect() } else { policy.calls.gate_keys().collect() };
        gates.retain(|gate| !gate.is_shared || gate.to_string().starts_with(&shared_gate.to_string()));
        gates.push(shared_gate.key(None, None));
        gates.sort_by_key(ToString::to_string);
        gates.dedup();
        Self {
            scope: RealPath::root(),
            recursive: !call.argv.is_empty(),
            level: Level::Change,
            gates,
            call,
            patterns: Vec::new(),
        }
    }

    /// A grant for all beneath `scope`, in the external gate and in those that ask about `scope` itself.
    pub fn for_tree(policy: &Policy, scope: RealPath, level: Level) -> Self {
        let access = Access::new(level.kinds(), &scope, scope.is_directory());
        let need_of_each_party =
            |subject: Subject| Party::BOTH.map(|party| Need::under(policy, subject.clone(), party));
        let needs: Vec<Need> = access.subjects().flat_map(need_of_each_party).collect();
        let mut gates = gates_of(&needs);
        gates.push(Gate::external().key(None, None));
        gates.sort_by_key(ToString::to_string);
        gates.dedup();
        Self { scope, recursive: true, level, gates, call: NamedTarget::default(), patterns: Vec::new() }
    }

    /// What the grant allows, as the prompt displays it.
    pub fn describe(&self, home: &RealPath) -> String {
        if !self.call.is_empty() {
            return self.call.describe(self.recursive) + &self.rule_clause();
        }
        let reach = if self.recursive { "all in " } else { "" };
        format!("{} {reach}{}", present::level(self.level), present::path(&self.scope, home))
    }

    /// A clause that names the rules which the grant answers. The clause is empty if those rules say no more than the
    /// grant's own words.
    pub fn rule_clause(&self) -> String {
        let is_about_words = |pattern: &String| *pattern == self.call.argv.join(" ") + " *";
        if self.patterns.iter().all(is_about_words) {
            String::new()
        } else {
            format!(", where the rule is {}", inert(self.patterns.join(" or ")))
        }
    }

    /// Whether the grant answers `rule`, given that it covers the subject.
    pub fn answers(&self, rule: &Rule) -> bool {
        let is_meant =
            self.patterns.is_empty() || rule.gate.is_from_pi_config() || self.patterns.contains(&rule.pattern);
        is_meant && self.gates.contains(&rule.gate_key())
    }

    /// What the prompt must add, if the grant reaches further than the place alone suggests.
    pub fn caution(&self) -> Option<&'static str> {
        let goes_by_names = self.gates.iter().any(|gate| !gate.is_external);
        (self.recursive && goes_by_names && self.call.is_empty())
            .then_some("this scope also answers other rules there, such as the one for .env")
    }

    /// Whether the grant is for files, and covers `path` at `level`.
    pub fn covers_path(&self, path: &RealPath, level: Level) -> bool {
        let holds_path = if self.recursive { path.starts_with(&self.scope) } else { *path == self.scope };
        self.call.is_empty() && level <= self.level && holds_path
    }

    /// Whether `subject` lies within the grant, whichever gates ask about it.
    pub fn covers(&self, subject: &Subject) -> bool {
        match subject {
            Subject::File { path, .. } => self.covers_path(path, subject.level()),
            Subject::Connect(connection) => self.call.host.as_ref().is_some_and(|hosts| hosts.can_allow(connection)),
            Subject::Call(call) if call.kind() == Kind::Tool => self.call.includes(&NamedTarget::of(subject)),
            Subject::Call(call) if !call.is_identified_by_words() || self.call.argv.is_empty() => false,
            Subject::Call(call) if self.recursive => call.words.starts_with(&self.call.argv),
            Subject::Call(call) => call.words == self.call.argv,
        }
    }
}

/// A grant or a remembered refusal, as `grants` lists it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum GrantOrRefusal {
    Grant {
        lifetime: Lifetime,
        #[serde(flatten)]
        grant: Grant,
    },
    Refusal {
        scope: RealPath,
        level: Level,
        reason: Option<String>,
        #[serde(flatten)]
        call: NamedTarget,
    },
}
