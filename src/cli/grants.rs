//! `pathward allow`, `grants` and `revoke`

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::live;
use super::options::{PolicyArgs, WorkspaceArg};
use super::output::{Exit, print, say};
use crate::access::text::inert;
use crate::access::{Boundary, Call, Connection, HostPattern, Kind, Level, Party, Problem, Subject};
use crate::command::Prefix;
use crate::command::tools::Report;
use crate::control::{Client, Command, Status};
use crate::host::OnDisk;
use crate::host::places::Places;
use crate::journal::to_json;
use crate::policy::{self, Action, lint};
use crate::present;
use crate::session::{Extent, Grant, Lifetime, Named, Standing, saved};

#[derive(clap::Args)]
pub struct Sessions {
    #[command(flatten)]
    workspace: WorkspaceArg,
    /// One live session, in place of all in the workspace
    #[arg(long, value_name = "ID", conflicts_with = "workspace")]
    session: Option<String>,
}

#[derive(clap::Args)]
#[group(id = "call", multiple = false, conflicts_with = "path")]
struct CallArgs {
    /// All commands that begin with these words, such as 'git push'
    #[arg(long, value_name = "WORDS")]
    command: Option<String>,
    /// One tool, all those of mcp__SERVER, or skill:NAME
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// One host, or with a leading dot a domain and all beneath it
    #[arg(long, value_name = "NAME[:PORT]")]
    host: Option<HostPattern>,
}

impl CallArgs {
    fn name(&self) -> Result<Named> {
        let prefix = self.command.as_deref().map(Prefix::of_typed).transpose().context("cannot use --command")?;
        let argv = prefix.map(|prefix| prefix.words).unwrap_or_default();
        ensure!(
            !argv.iter().chain(&self.tool).any(|word| word.contains('*')),
            Problem::new("a grant has no wildcards", "write a rule in the policy for that")
        );
        Ok(Named { argv, tool: self.tool.clone(), host: self.host.clone() })
    }
}

#[derive(clap::Args)]
pub struct AllowArgs {
    /// A file, or a directory with all beneath it
    #[arg(required_unless_present = "call")]
    path: Option<PathBuf>,
    #[command(flatten)]
    call: CallArgs,
    /// Allow only reading, which is the default
    #[arg(long, conflicts_with_all = ["write", "call"])]
    read: bool,
    /// Allow changing and deleting too, and not only reading
    #[arg(long, conflicts_with = "call")]
    write: bool,
    /// Save the grant for the workspace's later sessions
    #[arg(long)]
    always: bool,
    /// Save the grant for a host, for every workspace
    #[arg(long, requires = "host", conflicts_with_all = ["path", "command", "tool"])]
    everywhere: bool,
    #[command(flatten)]
    sessions: Sessions,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sessions: Sessions,
}

#[derive(clap::Args)]
pub struct RevokeArgs {
    /// A file, or a directory with all beneath it
    #[arg(required_unless_present_any = ["all", "call"])]
    path: Option<PathBuf>,
    #[command(flatten)]
    call: CallArgs,
    /// Take back everything
    #[arg(long, conflicts_with_all = ["path", "call"])]
    all: bool,
    #[command(flatten)]
    sessions: Sessions,
}

struct Found {
    places: Places,
    workspace: Boundary,
    live: Vec<(Client, Status)>,
}

impl Sessions {
    fn find(&self, command: &str) -> Result<Found> {
        live::require_outside(command)?;
        let places = Places::from_environment()?;
        let mut live = live::sessions(&places);
        let workspace = match &self.session {
            None => self.workspace.of_sessions()?.1,
            Some(id) => {
                live.retain(|(_, status)| status.info.id == *id);
                let Some((_, status)) = live.first() else {
                    bail!(Problem::new(format!("no live session has the id {id}"), "`pathward status` lists them"))
                };
                status.info.workspace.clone()
            }
        };
        live.retain(|(_, status)| status.info.workspace == workspace);
        Ok(Found { places, workspace, live })
    }
}

pub fn allow(args: AllowArgs) -> Exit {
    let Found { places, workspace, mut live } = args.sessions.find("allow")?;
    let scope =
        args.path.as_ref().map(|path| places.resolve(path)).transpose()?.map(|path| live::behind_mount(&places, path));
    let (call, level) = (args.call.name()?, if args.write { Level::Change } else { Level::Read });
    let (lifetime, span) = match args {
        AllowArgs { everywhere: true, .. } => (Lifetime::Everywhere, "from now on, in every workspace".into()),
        AllowArgs { always: true, .. } => (Lifetime::Always, "from now on".into()),
        _ => (Lifetime::Session, format!("in {}", present::count(live.len() as u64, "live session", "live sessions"))),
    };
    ensure!(
        lifetime != Lifetime::Session || !live.is_empty(),
        Problem::new(
            format!("no session is running in {}", workspace.display()),
            "add --always to save the grant for later ones"
        )
    );
    let own = WorkspaceArg { workspace: Some(workspace.to_path_buf()) };
    let policy = policy::load(&PolicyArgs { workspace: own, ..PolicyArgs::default() }.sources()?);
    let subject = match (&scope, &call.tool, &call.host) {
        (Some(scope), ..) => {
            Subject::file(if args.write { Kind::Write } else { Kind::Read }, scope, scope.is_directory())
        }
        (_, Some(tool), _) => Call::of_tool(Report::of_name(tool, None).into(), Boundary::root()).into(),
        (_, _, Some(hosts)) => Connection::to(hosts.example()).into(),
        _ => Call::of_line(call.argv.clone()).into(),
    };
    if let Ok(verdict) = policy.as_ref().map(|policy| policy.verdict(&subject, Party::default))
        && let (Action::Deny, Some(rule)) = (verdict.action, verdict.rule)
    {
        let objection = Problem::new(
            format!("the rule {rule} denies this, and a grant never lifts a denial"),
            "a later rule in your policy can",
        );
        // A live session may have another policy.
        ensure!(!live.is_empty(), objection);
        say(objection);
    }
    scope.iter().filter_map(|scope| lint::doubt_about(scope, level)).for_each(say);
    let (command, what) = match scope.clone() {
        Some(scope) => {
            let what = format!("{} {}", present::level(level), present::path(&scope, &places.home));
            (Command::Allow { scope, level, lifetime }, what)
        }
        None => (Command::AllowCall { call: call.clone(), lifetime }, call.describe(call.tool.is_none())),
    };
    live.iter_mut().try_for_each(|(client, _)| client.call::<()>(&command))?;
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

pub fn list(args: ListArgs) -> Exit {
    let Found { places, workspace, live } = args.sessions.find("grants")?;
    let kept = saved::list(&places, &workspace)?
        .into_iter()
        .map(|(lifetime, grant)| (None, Standing::Grant { lifetime, grant }));
    let mut all: Vec<(Option<String>, Standing)> = kept.collect();
    for (mut client, status) in live {
        let own = client
            .call::<Vec<Standing>>(&Command::Grants)?
            .into_iter()
            .filter(|standing| !matches!(standing, Standing::Grant { lifetime: Lifetime::Always, .. }));
        all.extend(own.map(|standing| (Some(status.info.id.clone()), standing)));
    }
    if all.is_empty() && !args.json {
        print(format_args!("No grants or refusals for {}.", present::path(&workspace, &places.home)))?;
    }
    for (session, standing) in all {
        if args.json {
            let mut object = serde_json::to_value(&standing)?;
            object["session"] = session.into();
            print(to_json(&object))?;
            continue;
        }
        let (what, target, detail) = match &standing {
            Standing::Grant { grant, .. } => (
                if grant.call.is_empty() { present::level(grant.level) } else { grant.call.verb() },
                grant.call.target(grant.recursive).unwrap_or_else(|| present::path(&grant.scope, &places.home))
                    + &grant.limit(),
                format!("gates: {}", grant.gates.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")),
            ),
            Standing::Refusal { scope, reason, call, .. } => {
                let target = call.target(false).unwrap_or_else(|| present::path(scope, &places.home));
                ("refused", target, reason.clone().unwrap_or_else(|| "no reason given".into()))
            }
        };
        let is_shared = matches!(standing, Standing::Grant { lifetime: Lifetime::Everywhere, .. });
        let span = session.as_deref().unwrap_or(if is_shared { "everywhere" } else { "always" });
        print(format_args!("{span:22}  {what:15}  {target}  ({})", inert(detail)))?;
    }
    Ok(0)
}

pub fn revoke(args: RevokeArgs) -> Exit {
    let Found { places, workspace, live } = args.sessions.find("revoke")?;
    let scope = live::behind_mount(&places, args.path.map_or(Ok(Boundary::root()), |path| places.resolve(&path))?);
    let call = args.call.name()?;
    let (extent, command, place) = match call.target(false) {
        Some(target) => (Extent::Named(call.clone()), Command::RevokeCall(call), format!("for {target}")),
        None => {
            let place = format!("at or beneath {}", scope.display());
            (Extent::Beneath(scope.clone()), Command::Revoke { scope }, place)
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
