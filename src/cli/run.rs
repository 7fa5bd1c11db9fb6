//! `pathward run`: runs a command in a sandbox whose files the guard serves.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustix::process::Signal;
use rustix::thread::CapabilitySet;

use super::hooks::{self, HookedCommand};
use super::live;
use super::options::{self, PolicyArgs, SessionArgs};
use super::output::{Exit, say};
use super::parent::ParentProcess;
use super::run_summary;
use super::setup::{self, Setup};
use super::supervision::{CAUGHT_SIGNALS, serve};
use crate::access::{Problem, Process};
use crate::control::{self, Client, Query};
use crate::guard::MountMode;
use crate::journal::SessionInfo;
use crate::policy::{self, Action, Network, Policy, PolicyOptions, PolicySources, Rule};
use crate::present;
use crate::sandbox::{self, GUARD_FAILED, Launch, MountPlan, Sandbox, TerminalSpec};
use crate::session::{EditDetector, SubagentMark};
use crate::sys::signal::{self, Signals};
use crate::terminal::Terminal;

/// The status for `--fail-on-block`, which is `EX_NOPERM` of sysexits.h.
const BLOCKED: i32 = 77;

#[derive(clap::Args)]
pub struct Args {
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    policy: PolicyArgs,
    #[command(flatten)]
    session: SessionArgs,
    #[command(flatten)]
    sandbox: SandboxArgs,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Sandbox")]
struct SandboxArgs {
    /// Mount this directory as a writable lane, which has native speed because nothing in it is judged
    #[arg(long, value_name = "DIR")]
    unguarded: Vec<PathBuf>,
    /// Let the command connect to this Unix socket on the host
    #[arg(long, value_name = "PATH")]
    socket: Vec<PathBuf>,
    /// Let the command open this device on the host, or the devices in this directory, such as /dev/dri
    #[arg(long, value_name = "PATH")]
    device: Vec<PathBuf>,
    /// When the command ends, wait for the processes that it has left running instead of killing them
    #[arg(long)]
    wait: bool,
    /// Cut the command off from the network, except for a loopback interface of its own
    #[arg(long)]
    no_network: bool,
    /// Exit with 77 if the command succeeded although something was blocked
    #[arg(long)]
    fail_on_block: bool,
    /// Do not add the hook that judges tool calls and tells the agent of refusals
    #[arg(long)]
    no_hooks: bool,
}

pub fn run(args: Args) -> Exit {
    if let Some(session) = live::enclosing_session()? {
        return run_nested(args, session);
    }
    crate::sys::panic::exit_on_panic(GUARD_FAILED);
    // If the caller has left SIGCHLD ignored, no child could be waited for.
    signal::restore_default(Signal::CHILD);
    let sources = gather_sources(&args)?;
    let edits = EditDetector::of(&sources);
    let policy = Arc::new(options::load(&sources)?);
    let hooked = if args.sandbox.no_hooks {
        hooks::leave_out(&args.command, &policy)
    } else {
        hooks::add_to(&args.command, &policy)?
    };
    let plan = plan_sandbox(&hooked, &policy)?;
    let mut parent = ParentProcess::fork_guard(&CAUGHT_SIGNALS)?;
    let limits = Some(present::limits_of(plan.private_tmp.is_some(), plan.network));
    let info =
        SessionInfo { limits, ..SessionInfo::begin(sources.workspace.clone(), Process::command_line(&args.command)) };

    let terminal = Terminal::find();
    let terminal_spec = match &terminal {
        Some(real) => {
            let modes = real.modes().context("cannot read the terminal's modes")?;
            Some(TerminalSpec { real: real.as_fd(), modes, size: real.size() })
        }
        None => None,
    };
    let sandbox = Sandbox::start(&Launch {
        plan: &plan,
        command: &hooked.command,
        environment: &hooked.environment,
        unset_env: &policy.settings.sandbox.unset_env,
        session: &info.id,
        waits_for_all: args.sandbox.wait,
        terminal: terminal_spec,
        control_socket: control::socket_of(&sources.places, &info.id),
    })?;
    let signals = Signals::catch(&CAUGHT_SIGNALS)?;
    // The guard acts for the command, and so must have no power that the command lacks.
    crate::sys::thread::drop_capabilities(CapabilitySet::SYS_ADMIN).context("cannot give up capabilities")?;

    let setup = Setup {
        policy,
        info,
        mount_mode: MountMode::Sandbox,
        lanes: plan.lanes.clone(),
        mountpoints: plan.mountpoints(),
    };
    let guard = setup.build(&args.session)?;
    let start_services = || setup::start_services(&guard, &args.session, edits, plan.private_tmp.as_deref());
    let status = serve(&guard, sandbox, &plan, &signals, &mut parent, terminal, start_services);
    guard.session.finish(Some(*status.as_ref().unwrap_or(&GUARD_FAILED)));
    let blocked = run_summary::print(&guard.session, args.policy.workspace.workspace.is_some());
    let status = status?;
    let status = if status == 0 && blocked > 0 && args.sandbox.fail_on_block { BLOCKED } else { status };
    parent.report_status(status);
    Ok(status)
}

/// Collects what the policy is made from.
fn gather_sources(args: &Args) -> Result<PolicySources> {
    let (places, workspace) = args.policy.workspace.resolve()?;
    if workspace != places.cwd {
        say(format_args!("the workspace is {}", workspace.display()));
    }
    let options = PolicyOptions {
        unguarded: places.all_absolute(&args.sandbox.unguarded),
        sockets: places.all_absolute(&args.sandbox.socket),
        devices: places.all_absolute(&args.sandbox.device),
        no_network: args.sandbox.no_network,
        command: args.command.first().cloned(),
        arguments: args.command.iter().skip(1).cloned().collect(),
        ..args.session.add_to(args.policy.rules.options(&places), &places)
    };
    Ok(PolicySources::gather(places, workspace, options)?)
}

/// Plans the mounts around the command, makes the directories that they need, and warns of what the network lets by.
fn plan_sandbox(hooked: &HookedCommand, policy: &Policy) -> Result<Arc<MountPlan>> {
    let sources = policy.sources();
    let plan =
        MountPlan::new(policy, &policy::program_paths(&hooked.command[0], &sources.places.cwd), hooked.files.clone());
    for directory in plan.private_tmp.iter().chain([&sources.places.sockets()]) {
        setup::make_state_dir(directory)?;
    }
    if plan.network == Network::Open && !sandbox::diagnosis::has_socket_scope() {
        say(
            "this kernel cannot keep the command from the host's abstract sockets; Linux 6.12, --guard-network or --no-network can",
        );
    }
    let restricts = |rule: &Rule| !rule.origin.is_built_in() && rule.strictest() != Action::Allow;
    if plan.network == Network::Open && policy.hosts.rules().chain(policy.hosts.defaults()).any(restricts) {
        say(Problem::new("the rules on hosts have no effect, since the network is not guarded", "add --guard-network"));
    }
    Ok(Arc::new(plan))
}

/// Inside a session there is a guard already, and only an agent's rules can be added.
fn run_nested(mut args: Args, mut session: Client) -> Exit {
    let agent = args.policy.rules.agent.take();
    if args.policy != PolicyArgs::default()
        || args.session != SessionArgs::default()
        || args.sandbox != SandboxArgs::default()
    {
        bail!(Problem::new(
            "inside a guarded session, `run` takes only --agent",
            "put the other rules in the policy, under `agent = \"NAME\"`"
        ));
    }
    if let Some(name) = agent {
        let mark: SubagentMark = session.call(&Query::Agent { name }).context("cannot start the subagent")?;
        mark.apply().and_then(|()| rustix::thread::set_no_new_privs(true)).context("cannot mark the subagent")?;
        // A Landlock domain of its own keeps the subagent from tracing or signalling its parent.
        sandbox::enter_landlock_domain(landlock::Scope::Signal).context("cannot confine the subagent")?;
    }
    Ok(sandbox::exec_as_a_shell_would(std::process::Command::new(&args.command[0]).args(&args.command[1..])))
}
