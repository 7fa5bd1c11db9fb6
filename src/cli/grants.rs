//! `pathward allow`, `grants` and `revoke`: give, list and take back grants, whether saved or in live sessions.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::live;
use super::options::WorkspaceArg;
use super::output::{Exit, print, say};
use crate::access::text::inert;
use crate::access::{Call, Connection, HostPattern, Kind, Level, Party, Problem, RealPath, Subject};
use crate::command::CommandPrefix;
use crate::command::tools::HookReport;
use crate::control::{Client, ControlRequest, Status};
use crate::host::OnDisk;
use crate::host::places::Places;
use crate::journal::to_json;
use crate::policy::{self, Action, Policy, lint};
use crate::present;
use crate::session::{Grant, GrantOrRefusal, Lifetime, NamedTarget, Revocation, saved};

#[derive(clap::Args)]
pub struct LiveSessionArgs {
    #[command(flatten)]
    workspace: WorkspaceArg,
    /// Use only the live session with this id [default: all live sessions of the workspace]
    #[arg(long, value_name = "ID", conflicts_with = "workspace")]
    session: Option<String>,
}

#[derive(clap::Args)]
#[group(id = "call", multiple = false, conflicts_with = "path")]
struct CallArgs {
    /// All commands that begin with these words, such as 'git push'
    #[arg(long, value_name = "WORDS")]
    command: Option<String>,
    /// A tool by its name, all tools of an MCP server as mcp__SERVER, or a skill as skill:NAME
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// A host, or a domain with all its subdomains if NAME begins with a dot
    #[arg(long, value_name = "NAME[:PORT]")]
    host: Option<HostPattern>,
}

impl CallArgs {
    /// The command, tool or host that the options name. It is empty if they name none.
    fn named(&self) -> Result<NamedTarget> {
        let prefix =
            self.command.as_deref().map(CommandPrefix::of_typed).transpose().context("cannot use --command")?;
        let argv = prefix.map(|prefix| prefix.words).unwrap_or_default();
        ensure!(
            !argv.iter().chain(&self.tool).any(|word| word.contains('*')),
            Problem::new("a grant has no wildcards", "write a rule in the policy for that")
        );
        Ok(NamedTarget { argv, tool: self.tool.clone(), host: self.host.clone() })
    }
}

#[derive(clap::Args)]
pub struct AllowArgs {
    /// A file, or a directory with everything in it
    #[arg(required_unless_present = "call")]
    path: Option<PathBuf>,
    #[command(flatten)]
    call: CallArgs,
    /// Allow only reading, which is the default
    #[arg(long, conflicts_with_all = ["write", "call"])]
    read: bool,
    /// Allow changing and deleting as well as reading
    #[arg(long, conflicts_with = "call")]
    write: bool,
    /// Save the grant for the workspace's later sessions
    #[arg(long)]
    always: bool,
    /// Save the grant for every workspace; only with --host
    #[arg(long, requires = "host", conflicts_with_all = ["path", "command", "tool"])]
    everywhere: bool,
    #[command(flatten)]
    sessions: LiveSessionArgs,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Print one JSON object per line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sessions: LiveSessionArgs,
}

#[derive(clap::Args)]
pub struct RevokeArgs {
    /// A file, or a directory with everything in it
    #[arg(required_unless_present_any = ["all", "call"])]
    path: Option<PathBuf>,
    #[command(flatten)]
    call: CallArgs,
    /// Take back all grants and refusals
    #[arg(long, conflicts_with_all = ["path", "call"])]
    all: bool,
    #[command(flatten)]
    sessions: LiveSessionArgs,
}

/// A workspace, with those of its live sessions that a command applies to.
struct WorkspaceSessions {
    places: Places,
    workspace: RealPath,
    live: Vec<(Client, Status)>,
}

impl LiveSessionArgs {
    /// `command` is the name of the subcommand, for the message if it is run inside a session.
    fn find(&self, command: &str) -> Result<WorkspaceSessions> {
        live::require_outside(command)?;
        let places = Places::from_environment()?;
        let mut live = live::sessions(&places);
        let workspace = match &self.session {
            None => {
                let (_, workspace) = self.workspace.resolve_behind_mount()?;
                workspace
            }
            Some(id) => {
                live.retain(|(_, status)| status.info.id == *id);
                let Some((_, status)) = live.first() else {
                    bail!(Problem::new(format!("no live session has the id {id}"), "`pathward status` lists them"))
                };
                status.info.workspace.clone()
            }
        };
        live.retain(|(_, status)| status.info.workspace == workspace);
        Ok(WorkspaceSessions { places, workspace, live })
    }
}

pub fn allow(args: AllowArgs) -> Exit {
    let WorkspaceSessions { places, workspace, mut live } = args.sessions.find("allow")?;
    let scope = match &args.path {
        Some(path) => Some(live::behind_mount(&places, places.resolve(path)?)),
        None => None,
    };
    let call = args.call.named()?;
    let level = if args.write { Level::Change } else { Level::Read };
    let (lifetime, span) = if args.everywhere {
        (Lifetime::Everywhere, "from now on, in every workspace".into())
    } else if args.always {
        (Lifetime::Always, "from now on".into())
    } else {
        (Lifetime::Session, format!("in {}", present::count(live.len() as u64, "live session", "live sessions")))
    };
    ensure!(
        lifetime != Lifetime::Session || !live.is_empty(),
        Problem::new(
            format!("no session is running in {}", workspace.display()),
            "add --always to save the grant for later ones"
        )
    );
    // A policy that does not load is an error only further down, where no live session can make the grant.
    let policy = policy::load(&WorkspaceArg { workspace: Some(workspace.to_path_buf()) }.sources()?);
    let subject = example_subject(scope.as_ref(), &call, args.write);
    if let Ok(policy) = &policy
        && let Some(objection) = objection_to(&subject, policy)
    {
        // A live session may have another policy, so with one the objection is only a warning.
        ensure!(!live.is_empty(), objection);
        say(objection);
    }
    if let Some(scope) = &scope
        && let Some(doubt) = lint::missing_path_warning(scope, level)
    {
        say(doubt);
    }
    let (command, what) = match scope.clone() {
        Some(scope) => {
            let what = format!("{} {}", present::level(level), present::path(&scope, &places.home));
            (ControlRequest::Allow { scope, level, lifetime }, what)
        }
        None => (ControlRequest::AllowCall { call: call.clone(), lifetime }, call.describe(call.tool.is_none())),
    };
    for (client, _) in &mut live {
        client.call::<()>(&command)?;
    }
    // A live session saves a lasting grant itself.
    if live.is_empty() {
        let grant = match scope {
            Some(scope) => Grant::for_tree(&policy?, scope, level),
            None => Grant::for_named(&policy?, call),
        };
        saved::add(&places, &workspace, grant, lifetime)?;
    }
    print(format_args!("Granted {span}: {what}"))?;
    Ok(0)
}

/// An access that the grant would cover: one to `scope` if there is one, and else one of `call`.
fn example_subject(scope: Option<&RealPath>, call: &NamedTarget, is_write: bool) -> Subject {
    if let Some(scope) = scope {
        let kind = if is_write { Kind::Write } else { Kind::Read };
        Subject::file(kind, scope, scope.is_directory())
    } else if let Some(tool) = &call.tool {
        Call::of_tool(HookReport::tool_call_named(tool, None).into(), RealPath::root()).into()
    } else if let Some(hosts) = &call.host {
        Connection::to(hosts.example()).into()
    } else {
        Call::hypothetical(call.argv.clone()).into()
    }
}

/// Says that a grant would have no effect, if a rule denies `subject`.
fn objection_to(subject: &Subject, policy: &Policy) -> Option<Problem> {
    let verdict = policy.verdict(subject, Party::default);
    if verdict.action != Action::Deny {
        return None;
    }
    let fact = format!("the rule {} denies this, and a grant never lifts a denial", verdict.rule?);
    Some(Problem::new(fact, "a later rule in your policy can"))
}

/// One line of `grants`.
struct ListedAnswer {
    /// The id of the live session that has the answer, or `None` for a saved grant.
    session: Option<String>,
    answer: GrantOrRefusal,
}

impl ListedAnswer {
    fn json(&self) -> Result<String> {
        let mut object = serde_json::to_value(&self.answer)?;
        object["session"] = self.session.clone().into();
        Ok(to_json(&object))
    }

    fn line(&self, home: &RealPath) -> String {
        let span = match (&self.session, &self.answer) {
            (Some(id), _) => id,
            (None, GrantOrRefusal::Grant { lifetime: Lifetime::Everywhere, .. }) => "everywhere",
            (None, _) => "always",
        };
        let (what, target, detail) = match &self.answer {
            GrantOrRefusal::Grant { grant, .. } => {
                let what = if grant.call.is_empty() { present::level(grant.level) } else { grant.call.verb() };
                let target = grant.call.target(grant.recursive).unwrap_or_else(|| present::path(&grant.scope, home));
                let gates: Vec<String> = grant.gates.iter().map(ToString::to_string).collect();
                (what, target + &grant.rule_clause(), format!("gates: {}", gates.join(", ")))
            }
            GrantOrRefusal::Refusal { scope, reason, call, .. } => {
                let target = call.target(false).unwrap_or_else(|| present::path(scope, home));
                ("refused", target, reason.clone().unwrap_or_else(|| "no reason given".into()))
            }
        };
        format!("{span:22}  {what:15}  {target}  ({})", inert(detail))
    }
}

pub fn list(args: ListArgs) -> Exit {
    let WorkspaceSessions { places, workspace, live } = args.sessions.find("grants")?;
    let mut all = Vec::new();
    for (lifetime, grant) in saved::list(&places, &workspace)? {
        all.push(ListedAnswer { session: None, answer: GrantOrRefusal::Grant { lifetime, grant } });
    }
    for (mut client, status) in live {
        for answer in client.call::<Vec<GrantOrRefusal>>(&ControlRequest::Grants)? {
            // A session lists the saved grants too.
            if !matches!(answer, GrantOrRefusal::Grant { lifetime: Lifetime::Always, .. }) {
                all.push(ListedAnswer { session: Some(status.info.id.clone()), answer });
            }
        }
    }
    if all.is_empty() && !args.json {
        print(format_args!("No grants or refusals for {}.", present::path(&workspace, &places.home)))?;
    }
    for listed in all {
        print(if args.json { listed.json()? } else { listed.line(&places.home) })?;
    }
    Ok(0)
}

pub fn revoke(args: RevokeArgs) -> Exit {
    let WorkspaceSessions { places, workspace, live } = args.sessions.find("revoke")?;
    let scope = match &args.path {
        Some(path) => places.resolve(path)?,
        None => RealPath::root(),
    };
    let scope = live::behind_mount(&places, scope);
    let call = args.call.named()?;
    let (extent, command, place) = match call.target(false) {
        Some(target) => (Revocation::Named(call.clone()), ControlRequest::RevokeCall(call), format!("for {target}")),
        None => {
            let place = format!("at or beneath {}", scope.display());
            (Revocation::Beneath(scope.clone()), ControlRequest::Revoke { scope }, place)
        }
    };
    let mut revoked = saved::remove(&places, &workspace, &extent)?;
    for (mut client, _) in live {
        revoked += client.call::<usize>(&command)?;
    }
    ensure!(
        revoked > 0 || args.all,
        Problem::new(format!("nothing is granted or refused {place}"), "`pathward grants` lists what is")
    );
    print(format_args!("Took back {}.", present::count(revoked as u64, "grant or refusal", "grants and refusals")))?;
    Ok(0)
}
