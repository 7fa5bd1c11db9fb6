//! Describes the process behind a request, and its ancestors.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::task::Task;
use crate::access::program::Program;
use crate::access::text::excerpt;
use crate::access::{Process, ProcessId, secrets};

/// The most of a command line that is kept.
const MAX_KEPT_BYTES: usize = 2048;
/// The most of a command line that is read, since the command that matters may stand inside a long wrapper.
const MAX_READ_BYTES: u64 = 64 << 10;
/// How far up a top-level command is looked for.
const MAX_ANCESTORS: usize = 128;

/// One process on the way up from a caller.
pub(super) struct RunningProcess {
    pub task: Task,
    pub exe: PathBuf,
    pub words: Vec<OsString>,
    /// The model's own command, if this process is the shell that an agent has wrapped around it.
    wrapped: Option<String>,
}

impl RunningProcess {
    /// The process of thread `tid` and then its ancestors, as far as they can still be read.
    pub fn lineage(tid: u32) -> Vec<Self> {
        let caller = Task::read(tid).map(|task| Self::of(task, tid));
        std::iter::successors(caller, Self::parent).take(MAX_ANCESTORS).collect()
    }

    fn of(task: Task, tid: u32) -> Self {
        let exe = std::fs::read_link(format!("/proc/{tid}/exe")).unwrap_or_else(|_| task.name().into());
        let mut line = Vec::new();
        if let Ok(file) = File::open(format!("/proc/{tid}/cmdline")) {
            let _ = file.take(MAX_READ_BYTES).read_to_end(&mut line);
        }
        let words_of = |line: &[u8]| -> Vec<OsString> {
            let words = line.strip_suffix(&[0]).unwrap_or(line).split(|&byte| byte == 0);
            words.map(|word| OsStr::from_bytes(word).into()).collect()
        };
        let wrapped = Program { exe: &exe, words: &words_of(&line) }.wrapped_command();
        line.truncate(MAX_KEPT_BYTES);
        Self { task, exe, words: words_of(&line), wrapped }
    }

    fn parent(&self) -> Option<Self> {
        let task = self.task.parent().filter(|task| !task.is_init())?;
        let pid = task.pid();
        Some(Self::of(task, pid))
    }

    pub fn program(&self) -> Program<'_> {
        Program { exe: &self.exe, words: &self.words }
    }

    /// The process as questions and the log show it. `parents` is left empty.
    pub fn describe(&self) -> Process {
        let name = self.program().name();
        let command = Process::command_line(&self.words);
        let arguments =
            self.program().install_words().and_then(|words| command.strip_prefix(&Process::command_line(words)));
        let short_command = arguments.map(|arguments| Process::command_line([&name]) + arguments);
        let exe = self.exe.to_string_lossy().into();
        Process { pid: self.task.pid(), exe, name, command, short_command, parents: Vec::new() }
    }

    /// The command line to show if this process is a top-level command.
    pub fn line(&self) -> String {
        match &self.wrapped {
            Some(wrapped) => excerpt(&secrets::mask(wrapped), MAX_KEPT_BYTES),
            None => self.describe().line().into(),
        }
    }
}

/// The command lines of all processes in this PID namespace but the caller, oldest first.
pub fn other_commands() -> Vec<String> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let tasks = pids.filter(|&pid| pid != std::process::id()).filter_map(Task::read).filter(|task| !task.is_exiting());
    let line = |task: Task| {
        let pid = task.pid();
        RunningProcess::of(task, pid).line()
    };
    tasks.map(line).collect()
}

/// The process of thread `tid`, and then its ancestors.
pub fn ancestry(tid: u32) -> Vec<ProcessId> {
    let tasks = std::iter::successors(Task::read(tid), |task| task.parent().filter(|parent| !parent.is_init()));
    tasks.take(MAX_ANCESTORS).map_while(|task| identify(task.pid())).collect()
}

/// The process that has the pid `pid` now.
pub fn identify(pid: u32) -> Option<ProcessId> {
    Some(ProcessId { pid, started: Task::start_time(pid)? })
}
