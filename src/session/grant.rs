//! A grant, and how it is listed.

use serde::{Deserialize, Serialize};

use super::need::{Need, gates_of};
use crate::access::text::inert;
use crate::access::{Access, Boundary, GateKey, HostPattern, Kind, Level, Party, Subject, call};
use crate::command::tools::is_mcp_server;
use crate::host::OnDisk;
use crate::policy::{Gate, Policy, Rule};
use crate::present;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lifetime {
    Session,
    Always,
    /// For all workspaces. Only a grant for hosts can be that.
    Everywhere,
}

/// Turns `ask` into `allow`, in the gates that it names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// For a command or a tool, this only says which program was asked about. For hosts it means nothing.
    pub scope: Boundary,
    /// It covers all beneath the scope too or, for a command, any further words.
    pub recursive: bool,
    pub level: Level,
    pub gates: Vec<GateKey>,
    #[serde(flatten)]
    pub call: Named,
    /// The patterns of the only `[[command]]` rules that it answers. If there are none, it answers all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patterns: Vec<String>,
}

/// The first words of some commands, the name of a tool, or some hosts. What speaks of files has none of these.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Named {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub argv: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<HostPattern>,
}

impl Named {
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

    /// How many of its three parts it has. It makes sense with one at most.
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

    /// The tool, the words or the hosts, safe to print.
    pub fn target(&self, is_open_ended: bool) -> Option<String> {
        match &self.host {
            Some(hosts) => Some(hosts.describe()),
            None => Some(present::call(&self.argv, &self.tool)? + if is_open_ended { " …" } else { "" }),
        }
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
        match [self, other].map(|name| name.tool.as_deref().map(str::to_lowercase)) {
            [Some(server), Some(tool)] if is_mcp_server(&server) => {
                tool == server || tool.starts_with(&(server + "__"))
            }
            [own, theirs] => !self.is_empty() && own == theirs && other.argv.starts_with(&self.argv),
        }
    }
}

/// What `revoke` takes back.
pub enum Extent {
    Beneath(Boundary),
    Named(Named),
}

impl Extent {
    pub fn has(&self, scope: &Boundary, call: &Named) -> bool {
        match self {
            Self::Beneath(top) => scope.starts_with(top),
            Self::Named(name) => name.includes(call),
        }
    }
}

impl Grant {
    /// A grant for a tool, for some hosts, or for all commands that begin with some words, in each gate that may
    /// ask about them.
    pub fn for_named(policy: &Policy, call: Named) -> Self {
        let (shared, mut gates): (Gate, Vec<GateKey>) = match (&call.tool, &call.host) {
            (_, Some(_)) => (Gate::host(), policy.hosts.gate_keys().collect()),
            (Some(_), _) => (Gate::tool(), policy.calls.gate_keys().collect()),
            _ => (Gate::command(), policy.calls.gate_keys().collect()),
        };
        gates.retain(|gate| !gate.is_shared || gate.to_string().starts_with(&shared.to_string()));
        gates.push(shared.key(None, None));
        gates.sort_by_key(ToString::to_string);
        gates.dedup();
        Self {
            scope: Boundary::root(),
            recursive: !call.argv.is_empty(),
            level: Level::Change,
            gates,
            call,
            patterns: Vec::new(),
        }
    }

    /// A grant for all beneath `scope`, in the external gate and in those that ask about `scope` itself.
    pub fn for_tree(policy: &Policy, scope: Boundary, level: Level) -> Self {
        let access = Access::new(level.kinds(), &scope, scope.is_directory());
        let by_each = |subject: Subject| Party::BOTH.map(|party| Need::under(policy, subject.clone(), party));
        let needs: Vec<Need> = access.subjects().flat_map(by_each).collect();
        let mut gates = gates_of(&needs);
        gates.push(Gate::external().key(None, None));
        gates.sort_by_key(ToString::to_string);
        gates.dedup();
        Self { scope, recursive: true, level, gates, call: Named::default(), patterns: Vec::new() }
    }

    /// What it allows, as the prompt displays it.
    pub fn describe(&self, home: &Boundary) -> String {
        if !self.call.is_empty() {
            return self.call.describe(self.recursive) + &self.limit();
        }
        let reach = if self.recursive { "all in " } else { "" };
        format!("{} {reach}{}", present::level(self.level), present::path(&self.scope, home))
    }

    /// Names the rules that it answers, unless they are simply about its words.
    pub fn limit(&self) -> String {
        let is_about_words = |pattern: &String| *pattern == self.call.argv.join(" ") + " *";
        match self.patterns.iter().all(is_about_words) {
            true => String::new(),
            false => format!(", where the rule is {}", inert(self.patterns.join(" or "))),
        }
    }

    /// Whether it answers `rule`, given that it covers the subject.
    pub fn answers(&self, rule: &Rule) -> bool {
        let is_meant = self.patterns.is_empty() || rule.gate.is_of_pi() || self.patterns.contains(&rule.pattern);
        is_meant && self.gates.contains(&rule.gate_key())
    }

    /// What the prompt must add, if the grant reaches further than the place alone suggests.
    pub fn caution(&self) -> Option<&'static str> {
        let goes_by_names = self.gates.iter().any(|gate| !gate.is_external);
        (self.recursive && goes_by_names && self.call.is_empty())
            .then_some("this scope also answers other rules there, such as the one for .env")
    }

    pub fn reaches(&self, path: &Boundary, level: Level) -> bool {
        let holds_path = if self.recursive { path.starts_with(&self.scope) } else { *path == self.scope };
        self.call.is_empty() && level <= self.level && holds_path
    }

    pub fn covers(&self, subject: &Subject) -> bool {
        match subject {
            Subject::File { path, .. } => self.reaches(path, subject.level()),
            Subject::Connect(connection) => self.call.host.as_ref().is_some_and(|hosts| hosts.can_allow(connection)),
            Subject::Call(call) if call.kind() == Kind::Tool => self.call.includes(&Named::of(subject)),
            Subject::Call(call) if !call.is_told_by_words() || self.call.argv.is_empty() => false,
            Subject::Call(call) if self.recursive => call.words.starts_with(&self.call.argv),
            Subject::Call(call) => call.words == self.call.argv,
        }
    }
}

/// A grant or a remembered refusal, as `grants` lists it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Standing {
    Grant {
        lifetime: Lifetime,
        #[serde(flatten)]
        grant: Grant,
    },
    Refusal {
        scope: Boundary,
        level: Level,
        reason: Option<String>,
        #[serde(flatten)]
        call: Named,
    },
}
