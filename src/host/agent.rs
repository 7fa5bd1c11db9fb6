//! Tells the agent's own processes from the commands that it runs.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::OnceLock;

use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};

use super::installation::own_files_of;
use super::path::OnDisk;
use super::process::{Running, identify};
use crate::access::program::{is_interpreter, is_shell};
use crate::access::{Boundary, Process, ProcessId, TopCommand};

const MOST_PARENTS: usize = 8;
const MOST_VERIFIED: usize = 4096;
/// Agents ship these, or run their own binary under these names, for their models to use.
const SHIPPED_TOOLS: [&str; 8] = ["rg", "ugrep", "grep", "bfs", "find", "fd", "apply_patch", "applypatch"];

/// A device and an inode.
pub type FileId = (u64, u64);

/// How to know the agent of a sandbox.
#[derive(Clone, Debug, Default)]
pub struct Signs {
    /// The files and directories whose programs are the agent's.
    pub installations: Vec<Boundary>,
    /// If the guarded command only starts the agent, as a script or a shell does, the agent's names.
    pub wrapped: Vec<&'static str>,
    /// The guarded command finds the agent by itself, as `npx` or a launcher does, so its installation is not known
    /// beforehand. It is then the first program of its name that does not lie in one of `scratch`.
    pub goes_by_name: bool,
    /// The places in which any command can make a program.
    pub scratch: Vec<Boundary>,
}

pub struct Agent {
    /// Under `mount` there is no agent, and each job of a shell is one command.
    signs: Option<Signs>,
    /// Gives the id that a file of the host's has inside the sandbox.
    id_inside: OnceLock<Box<dyn Fn(FileId) -> FileId + Send + Sync>>,
    /// The processes that were found to run an installed file. An update may remove that file while they run.
    verified: Mutex<HashSet<(ProcessId, FileId)>>,
}

impl Agent {
    pub fn new(signs: Option<Signs>) -> Self {
        Self { signs, id_inside: OnceLock::new(), verified: Mutex::default() }
    }

    /// Must come before the command starts.
    pub fn set_ids_inside(&self, convert: impl Fn(FileId) -> FileId + Send + Sync + 'static) {
        self.id_inside.get_or_init(|| Box::new(convert));
    }

    /// Describes the process of thread `tid`, as far as it can still be read.
    pub fn describe(&self, tid: u32) -> (Process, Option<TopCommand>) {
        let lineage = Running::lineage(tid);
        let Some((caller, ancestors)) = lineage.split_first() else {
            return (Process { pid: tid, ..Process::default() }, None);
        };
        let parents = ancestors.iter().take(MOST_PARENTS).map(|parent| parent.program().name()).collect();
        let command = match &self.signs {
            Some(signs) => self.command_in(&lineage, signs),
            None => Some(job_of(caller, ancestors)),
        };
        let (top, is_agent) = (command.unwrap_or(caller), command.is_none());
        let top = identify(top.task.pid()).map(|id| TopCommand { id, line: top.line(), is_agent });
        (Process { parents, ..caller.describe() }, top)
    }

    /// Describes the agent that has started the hook `pid`. The number stays that of the hook, which runs for one call.
    pub fn describe_hook(&self, pid: u32) -> Process {
        let lineage = Running::lineage(pid);
        let agent = lineage.iter().skip(1).find(|above| !is_shell(&above.exe)).or(lineage.last());
        Process { pid, ..agent.map(Running::describe).unwrap_or_default() }
    }

    /// The outermost process that is not the agent's, and does not start the agent. There is none if the caller
    /// is the agent itself.
    fn command_in<'a>(&self, lineage: &'a [Running], signs: &Signs) -> Option<&'a Running> {
        let mut installations = signs.installations.clone();
        let outermost = lineage.len() - 1;
        let first_command = lineage[outermost].task.is_first_command().then_some(outermost);
        let wrapped = first_command.and_then(|_| lineage.iter().rposition(|process| self.is_wrapped(process, signs)));
        if let Some(at) = wrapped.filter(|_| signs.goes_by_name) {
            installations.extend(file_run_by(&lineage[at]).iter().flat_map(own_files_of));
        }
        // An agent's own sandbox is only the way to the command that runs in it.
        let is_sandbox = |at: usize| at > 0 && lineage[at].exe.ends_with("bwrap");
        let beneath = wrapped.or(first_command).unwrap_or(lineage.len());
        let is_command = |&at: &usize| !is_sandbox(at) && !self.is_installed(&lineage[at], &installations);
        (0..beneath).rev().find(is_command).map(|at| &lineage[at])
    }

    /// Whether a wrapper's descendant is the agent that it was to start.
    fn is_wrapped(&self, process: &Running, signs: &Signs) -> bool {
        if signs.wrapped.is_empty() {
            return false;
        }
        // A script that sets its title, as pi does, leaves no trace of its file.
        let has_title = is_interpreter(&process.exe) && process.words.iter().skip(1).all(|word| word.is_empty());
        let name = process.program().name();
        let has_name = signs.wrapped.iter().any(|agent| name.split('-').next() == Some(agent));
        let is_found = || {
            let is_scratch = |file: Boundary| signs.scratch.iter().any(|place| file.starts_with(place));
            signs.goes_by_name && !is_shell(&process.exe) && !file_run_by(process).is_none_or(is_scratch)
        };
        self.is_installed(process, &signs.installations) || (has_name && (has_title || is_found()))
    }

    fn is_installed(&self, process: &Running, installations: &[Boundary]) -> bool {
        let called = process.words.first().and_then(|word| Path::new(word).file_name());
        if called.is_some_and(|name| SHIPPED_TOOLS.iter().any(|tool| name == *tool)) {
            return false;
        }
        let file = file_run_by(process).filter(|file| installations.iter().any(|top| file.starts_with(top)));
        match is_interpreter(&process.exe) {
            true => file.is_some(),
            false => self.runs(process, file.as_ref()),
        }
    }

    /// Whether the process runs that very file, or ran an installed one when it was last looked at. The path in
    /// `/proc` proves nothing, since a process can mount any program there in a namespace of its own.
    fn runs(&self, process: &Running, installed: Option<&Boundary>) -> bool {
        let pid = process.task.pid();
        // The file may be the guard's own to serve, so only what the kernel has cached is asked for.
        let found = statx(CWD, format!("/proc/{pid}/exe"), AtFlags::STATX_DONT_SYNC, StatxFlags::INO);
        let (Ok(found), Some(process)) = (found, identify(pid)) else { return false };
        let running = (makedev(found.stx_dev_major, found.stx_dev_minor), found.stx_ino);
        let on_host = installed.and_then(|file| file.lstat().ok()).map(|found| (found.dev(), found.ino()));
        let is_same = |id: FileId| id == running || self.id_inside.get().is_some_and(|inside| inside(id) == running);
        let mut verified = self.verified.lock();
        if on_host.is_some_and(is_same) {
            if verified.len() == MOST_VERIFIED {
                verified.clear();
            }
            verified.insert((process, running));
        }
        verified.contains(&(process, running))
    }
}

/// The script that an interpreter runs, or else the program itself.
fn file_run_by(process: &Running) -> Option<Boundary> {
    match is_interpreter(&process.exe) {
        true => Boundary::root().resolve(process.program().script()?).ok(),
        false => process.exe.is_absolute().then(|| Boundary::from_entries(process.exe.clone())),
    }
}

/// The outermost process of the caller's process group, short of a session's leader.
fn job_of<'a>(caller: &'a Running, ancestors: &'a [Running]) -> &'a Running {
    let is_in_job = |other: &&Running| other.task.group() == caller.task.group() && !other.task.leads_session();
    ancestors.iter().take_while(is_in_job).last().unwrap_or(caller)
}
