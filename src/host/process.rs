//! Describes the process behind a request, and finds the top-level command that it belongs to.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::path::OnDisk;
use super::task::Task;
use crate::access::program::{Program, is_interpreter};
use crate::access::text::excerpt;
use crate::access::{Boundary, Process, ProcessId, TopCommand, secrets};

/// The most of a command line that is kept.
const COMMAND_BYTES: usize = 2048;
/// The most that is read, since the command that matters may stand inside a long wrapper.
const WRAPPER_BYTES: u64 = 64 << 10;
const MOST_PARENTS: usize = 8;
/// How far up a top-level command is looked for.
const MOST_ANCESTORS: usize = 128;

/// How a session's top-level commands are told apart.
pub enum Agent {
    /// It is the command of a sandbox, with the programs in these places.
    Guarded { installations: Vec<Boundary> },
    /// Under `mount` there is none, so each job of a shell is one command.
    Unknown,
}

/// One process on the way up from a caller.
struct Running {
    task: Task,
    exe: PathBuf,
    words: Vec<OsString>,
    /// The command that it runs inside a wrapper.
    wrapped: Option<String>,
}

impl Running {
    fn of(task: Task, tid: u32) -> Self {
        let exe = std::fs::read_link(format!("/proc/{tid}/exe")).unwrap_or_else(|_| task.name().into());
        let mut line = Vec::new();
        if let Ok(file) = File::open(format!("/proc/{tid}/cmdline")) {
            let _ = file.take(WRAPPER_BYTES).read_to_end(&mut line);
        }
        let words_of = |line: &[u8]| -> Vec<OsString> {
            let words = line.strip_suffix(&[0]).unwrap_or(line).split(|&byte| byte == 0);
            words.map(|word| OsStr::from_bytes(word).into()).collect()
        };
        let wrapped = Program { exe: &exe, words: &words_of(&line) }.wrapped_command();
        line.truncate(COMMAND_BYTES);
        Self { task, exe, words: words_of(&line), wrapped }
    }

    fn parent(&self) -> Option<Self> {
        let task = self.task.parent().filter(|task| !task.is_init())?;
        let pid = task.pid();
        Some(Self::of(task, pid))
    }

    fn program(&self) -> Program<'_> {
        Program { exe: &self.exe, words: &self.words }
    }

    fn describe(&self) -> Process {
        let (name, command) = (self.program().name(), Process::command_line(&self.words));
        let arguments =
            self.program().install_words().and_then(|words| command.strip_prefix(&Process::command_line(words)));
        let short_command = arguments.map(|arguments| Process::command_line([&name]) + arguments);
        let exe = self.exe.to_string_lossy().into();
        Process { pid: self.task.pid(), exe, name, command, short_command, parents: Vec::new() }
    }

    fn is_from(&self, installation: &Boundary) -> bool {
        let is_installed =
            |script: &Path| Boundary::root().resolve(script).is_ok_and(|real| real.starts_with(installation));
        match is_interpreter(&self.exe) {
            true => self.program().script().is_some_and(is_installed),
            false => self.exe.starts_with(installation),
        }
    }
}

impl Agent {
    /// Describes the process of thread `tid`, as far as it can still be read.
    pub fn describe(&self, tid: u32) -> (Process, Option<TopCommand>) {
        let caller = Task::read(tid).map(|task| Running::of(task, tid));
        let lineage: Vec<Running> = std::iter::successors(caller, Running::parent).take(MOST_ANCESTORS).collect();
        let Some((caller, ancestors)) = lineage.split_first() else {
            return (Process { pid: tid, ..Process::default() }, None);
        };
        let parents = ancestors.iter().take(MOST_PARENTS).map(|parent| parent.program().name()).collect();
        let (top, is_agent) = match self {
            Self::Guarded { installations } => started_by_agent(&lineage, installations),
            Self::Unknown => (job_of(caller, ancestors), false),
        };
        let process = Process { parents, ..caller.describe() };
        let line = match &top.wrapped {
            Some(wrapped) => excerpt(&secrets::mask(wrapped), COMMAND_BYTES),
            None if std::ptr::eq(top, caller) => process.line().into(),
            None => top.describe().line().into(),
        };
        (process, identify(top.task.pid()).map(|id| TopCommand { id, line, is_agent }))
    }
}

/// The outermost process that is not the agent's. If all are, it is the caller, and the agent itself.
fn started_by_agent<'a>(lineage: &'a [Running], installations: &[Boundary]) -> (&'a Running, bool) {
    let outermost = lineage.len() - 1;
    let is_agent = |at: usize| {
        (at == outermost && lineage[at].task.is_first_command())
            || installations.iter().any(|top| lineage[at].is_from(top))
    };
    // An agent's own sandbox is only the way to the command that runs in it.
    let is_sandbox = |at: usize| at > 0 && lineage[at].exe.ends_with("bwrap");
    match (0..lineage.len()).rev().find(|&at| !is_agent(at) && !is_sandbox(at)) {
        Some(at) => (&lineage[at], false),
        None => (&lineage[0], true),
    }
}

/// The outermost process of the caller's process group, short of a session's leader.
fn job_of<'a>(caller: &'a Running, ancestors: &'a [Running]) -> &'a Running {
    let is_in_job = |other: &&Running| other.task.group() == caller.task.group() && !other.task.leads_session();
    ancestors.iter().take_while(is_in_job).last().unwrap_or(caller)
}

/// The process that has the number `pid` now.
pub fn identify(pid: u32) -> Option<ProcessId> {
    let figures = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = str::from_utf8(figures.rsplit(|&byte| byte == b')').next()?).ok()?;
    Some(ProcessId { pid, started: after_name.split_whitespace().nth(19)?.parse().ok()? })
}
