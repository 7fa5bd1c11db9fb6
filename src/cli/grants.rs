//! `pathward allow`, `grants` and `revoke`

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::live;
use super::options::{PolicyArgs, WorkspaceArg};
use super::output::{Exit, print, say};
use crate::access::text::inert;
use crate::access::{Boundary, Kind, Level, Problem};
use crate::control::{Client, Command, Status};
use crate::host::OnDisk;
use crate::host::places::Places;
use crate::journal::to_json;
use crate::policy::{self, Action, lint};
use crate::present;
use crate::session::{Grant, Lifetime, Standing, saved};

#[derive(clap::Args)]
pub struct Sessions {
    #[command(flatten)]
    workspace: WorkspaceArg,
    /// One live session, in place of all in the workspace
    #[arg(long, value_name = "ID", conflicts_with = "workspace")]
    session: Option<String>,
}

#[derive(clap::Args)]
pub struct AllowArgs {
    /// A file, or a directory with all beneath it
    path: PathBuf,
    /// Allow only reading, which is the default
    #[arg(long, conflicts_with = "write")]
    read: bool,
    /// Allow changing and deleting too, and not only reading
    #[arg(long)]
    write: bool,
    /// Save the grant for the workspace's later sessions
    #[arg(long)]
    always: bool,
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
    #[arg(required_unless_present = "all")]
    path: Option<PathBuf>,
    /// Take back everything
    #[arg(long, conflicts_with = "path")]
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
    let scope = live::behind_mount(&places, places.resolve(&args.path)?);
    let level = if args.write { Level::Change } else { Level::Read };
    ensure!(
        args.always || !live.is_empty(),
        Problem::new(
            format!("no session is running in {}", workspace.display()),
            "add --always to save the grant for later ones"
        )
    );
    let own = WorkspaceArg { workspace: Some(workspace.to_path_buf()) };
    let policy = policy::load(&PolicyArgs { workspace: own, ..PolicyArgs::default() }.sources()?);
    let kind = if args.write { Kind::Write } else { Kind::Read };
    if let Ok(verdict) = policy.as_ref().map(|policy| policy.judge(kind, &scope, scope.is_directory()))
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
    lint::doubt_about(&scope, level).into_iter().for_each(say);
    let lifetime = if args.always { Lifetime::Always } else { Lifetime::Session };
    for (client, _) in &mut live {
        client.call::<()>(&Command::Allow { scope: scope.clone(), level, lifetime })?;
    }
    if live.is_empty() {
        saved::add(&places, &workspace, Grant::for_tree(&policy?, scope.clone(), level))?;
    }
    let span = if args.always {
        "from now on".into()
    } else {
        format!("in {}", present::count(live.len() as u64, "live session", "live sessions"))
    };
    print(format_args!("Granted {span}: {} {}", present::level(level), present::path(&scope, &places.home)))?;
    Ok(0)
}

pub fn list(args: ListArgs) -> Exit {
    let Found { places, workspace, live } = args.sessions.find("grants")?;
    let kept = saved::load(&places, &workspace)?
        .into_iter()
        .map(|grant| (None, Standing::Grant { lifetime: Lifetime::Always, grant }));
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
        let (what, scope, detail) = match &standing {
            Standing::Grant { grant, .. } => (
                present::level(grant.level),
                &grant.scope,
                format!("gates: {}", grant.gates.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")),
            ),
            Standing::Refusal { scope, reason, .. } => {
                ("refused", scope, reason.clone().unwrap_or_else(|| "no reason given".into()))
            }
        };
        print(format_args!(
            "{:22}  {what:15}  {}  ({})",
            session.as_deref().unwrap_or("always"),
            present::path(scope, &places.home),
            inert(detail)
        ))?;
    }
    Ok(0)
}

pub fn revoke(args: RevokeArgs) -> Exit {
    let Found { places, workspace, live } = args.sessions.find("revoke")?;
    let scope = live::behind_mount(&places, args.path.map_or(Ok(Boundary::root()), |path| places.resolve(&path))?);
    let mut revoked = saved::remove(&places, &workspace, &scope)?;
    for (mut client, _) in live {
        revoked += client.call::<usize>(&Command::Revoke { scope: scope.clone() })?;
    }
    ensure!(
        revoked > 0 || args.all,
        Problem::new(
            format!("nothing is granted or refused at or beneath {}", scope.display()),
            "`pathward grants` lists what is"
        )
    );
    print(format_args!("Took back {}.", present::count(revoked as u64, "grant or refusal", "grants and refusals")))?;
    Ok(0)
}
