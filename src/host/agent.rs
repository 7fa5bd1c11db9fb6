//! Tells the agent's own processes from the commands that it runs.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::OnceLock;

use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};

use super::installation::installation_of;
use super::path::OnDisk;
use super::process::{RunningProcess, identify};
use crate::access::program::{is_interpreter, is_shell};
use crate::access::{Process, ProcessId, RealPath, TopCommand};

/// How many ancestors of a process are named in its description.
const MAX_PARENTS: usize = 8;
/// When this many processes have been verified, all are forgotten.
const MAX_VERIFIED: usize = 4096;
/// The tools that agents ship for their models to use, at times as their own binary under another name. A process with
/// one of these names is a command, and not the agent.
const SHIPPED_TOOLS: [&str; 8] = ["rg", "ugrep", "grep", "bfs", "find", "fd", "apply_patch", "applypatch"];

/// The numbers that identify a file.
pub type DeviceAndInode = (u64, u64);

/// How to recognise the agent of a sandbox.
#[derive(Clone, Debug, Default)]
pub struct AgentCriteria {
    /// The files and directories whose programs are the agent's.
    pub installations: Vec<RealPath>,
    /// The agent's names, if the guarded command only starts the agent, as a script or a shell does.
    pub wrapped_names: Vec<&'static str>,
    /// Whether the guarded command finds the agent by itself, as `npx` or a launcher does, so that the installation is
    /// not known beforehand. The agent is then the first program of its name that does not lie in one of `scratch`.
    pub is_found_by_name: bool,
    /// The places in which any command can make a program.
    pub scratch: Vec<RealPath>,
}

/// Describes callers, and says which of them are the agent.
pub struct Agent {
    /// How to recognise the agent. Under `mount` there is none, and each job of a shell is one command.
    criteria: Option<AgentCriteria>,
    /// Gives the id that a file of the host's has inside the sandbox.
    id_inside: OnceLock<Box<dyn Fn(DeviceAndInode) -> DeviceAndInode + Send + Sync>>,
    /// The processes that were found to run an installed file, each with that file. They are remembered because an
    /// update may remove the file while they run. No other lock of the session is taken under this one.
    verified: Mutex<HashSet<(ProcessId, DeviceAndInode)>>,
}

impl Agent {
    pub fn new(criteria: Option<AgentCriteria>) -> Self {
        Self { criteria, id_inside: OnceLock::new(), verified: Mutex::default() }
    }

    /// Sets how the id of a host's file converts to its id inside the sandbox. Call this before the command starts.
    pub fn set_ids_inside(&self, convert: impl Fn(DeviceAndInode) -> DeviceAndInode + Send + Sync + 'static) {
        self.id_inside.get_or_init(|| Box::new(convert));
    }

    /// Describes the process of thread `tid` and its top-level command, as far as they can still be read.
    pub fn describe(&self, tid: u32) -> (Process, Option<TopCommand>) {
        let lineage = RunningProcess::lineage(tid);
        let Some((caller, ancestors)) = lineage.split_first() else {
            return (Process { pid: tid, ..Process::default() }, None);
        };
        let parents = ancestors.iter().take(MAX_PARENTS).map(|parent| parent.program().name()).collect();
        let command = match &self.criteria {
            Some(criteria) => self.top_command_in(&lineage, criteria),
            None => Some(job_of(caller, ancestors)),
        };
        let is_agent = command.is_none();
        let top = command.unwrap_or(caller);
        let top_command = identify(top.task.pid()).map(|id| TopCommand { id, line: top.line(), is_agent });
        (Process { parents, ..caller.describe() }, top_command)
    }

    /// Describes the agent that has started the hook `pid`. The description keeps the hook's pid, since a hook runs for
    /// just one call.
    pub fn describe_hook(&self, pid: u32) -> Process {
        let lineage = RunningProcess::lineage(pid);
        let agent = lineage.iter().skip(1).find(|above| !is_shell(&above.exe)).or(lineage.last());
        Process { pid, ..agent.map(RunningProcess::describe).unwrap_or_default() }
    }

    /// The top-level command in `lineage`, which runs from the caller outwards. That is the outermost process that is
    /// not the agent's and does not start the agent. Returns `None` if the caller is the agent itself.
    fn top_command_in<'a>(
        &self,
        lineage: &'a [RunningProcess],
        criteria: &AgentCriteria,
    ) -> Option<&'a RunningProcess> {
        let mut installations = criteria.installations.clone();
        let outermost = lineage.len() - 1;
        // The index of the process that is the agent. An orphan's lineage has none.
        let mut agent = None;
        if lineage[outermost].task.is_first_command() {
            let wrapped = lineage.iter().rposition(|process| self.is_wrapped_agent(process, criteria));
            if let Some(at) = wrapped
                && criteria.is_found_by_name
                && let Some(file) = file_run_by(&lineage[at])
            {
                installations.extend(installation_of(&file));
            }
            agent = Some(wrapped.unwrap_or(outermost));
        }
        // An agent's own sandbox is only the way to the command that runs in it.
        let is_sandbox = |at: usize| at > 0 && lineage[at].exe.ends_with("bwrap");
        let is_command = |&at: &usize| !is_sandbox(at) && !self.is_installed(&lineage[at], &installations);
        let beneath_agent = 0..agent.unwrap_or(lineage.len());
        beneath_agent.rev().find(is_command).map(|at| &lineage[at])
    }

    /// Whether a wrapper's descendant is the agent that it was to start.
    fn is_wrapped_agent(&self, process: &RunningProcess, criteria: &AgentCriteria) -> bool {
        if criteria.wrapped_names.is_empty() {
            return false;
        }
        // A script that sets its title, as pi does, leaves no trace of its file.
        let has_title = is_interpreter(&process.exe) && process.words.iter().skip(1).all(|word| word.is_empty());
        let name = process.program().name();
        let has_name = criteria.wrapped_names.iter().any(|agent| name.split('-').next() == Some(agent));
        let is_found_by_name = || {
            let is_outside_scratch = |file: RealPath| !criteria.scratch.iter().any(|place| file.starts_with(place));
            criteria.is_found_by_name && !is_shell(&process.exe) && file_run_by(process).is_some_and(is_outside_scratch)
        };
        self.is_installed(process, &criteria.installations) || (has_name && (has_title || is_found_by_name()))
    }

    /// Whether the process runs a program or a script that lies in one of `installations`.
    fn is_installed(&self, process: &RunningProcess, installations: &[RealPath]) -> bool {
        let called = process.words.first().and_then(|word| Path::new(word).file_name());
        if called.is_some_and(|name| SHIPPED_TOOLS.iter().any(|tool| name == *tool)) {
            return false;
        }
        let file = file_run_by(process).filter(|file| installations.iter().any(|top| file.starts_with(top)));
        if is_interpreter(&process.exe) { file.is_some() } else { self.verify_executable(process, file.as_ref()) }
    }

    /// Whether the process runs the very file `installed`, or ran an installed file at an earlier check. The path in
    /// `/proc` proves nothing, since a process can mount any program there in a namespace of its own.
    fn verify_executable(&self, process: &RunningProcess, installed: Option<&RealPath>) -> bool {
        let pid = process.task.pid();
        // The file may be the guard's own to serve, so only what the kernel has cached is asked for.
        let found = statx(CWD, format!("/proc/{pid}/exe"), AtFlags::STATX_DONT_SYNC, StatxFlags::INO);
        let (Ok(found), Some(process)) = (found, identify(pid)) else { return false };
        let running = (makedev(found.stx_dev_major, found.stx_dev_minor), found.stx_ino);
        let on_host = installed.and_then(|file| file.lstat().ok()).map(|found| (found.dev(), found.ino()));
        let is_same =
            |id: DeviceAndInode| id == running || self.id_inside.get().is_some_and(|inside| inside(id) == running);
        let mut verified = self.verified.lock();
        if on_host.is_some_and(is_same) {
            if verified.len() == MAX_VERIFIED {
                verified.clear();
            }
            verified.insert((process, running));
        }
        verified.contains(&(process, running))
    }
}

/// The script that an interpreter runs, or else the program itself.
fn file_run_by(process: &RunningProcess) -> Option<RealPath> {
    if is_interpreter(&process.exe) {
        RealPath::root().resolve(process.program().script()?).ok()
    } else {
        process.exe.is_absolute().then(|| RealPath::new_unchecked(process.exe.clone()))
    }
}

/// The shell's job that the caller belongs to: the outermost process of its process group that is no session leader.
fn job_of<'a>(caller: &'a RunningProcess, ancestors: &'a [RunningProcess]) -> &'a RunningProcess {
    let is_in_job = |other: &&RunningProcess| {
        other.task.process_group() == caller.task.process_group() && !other.task.leads_session()
    };
    ancestors.iter().take_while(is_in_job).last().unwrap_or(caller)
}
