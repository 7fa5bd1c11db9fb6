//! Describes the process behind a request.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use super::task::Task;
use crate::access::Process;

/// The most of a command line that is kept.
const COMMAND_BYTES: u64 = 2048;
const MOST_PARENTS: usize = 8;

/// Describes the process of thread `tid`, as far as it can still be read.
pub fn describe(tid: u32) -> Process {
    let Some(task) = Task::read(tid) else {
        return Process { pid: tid, ..Process::default() };
    };
    let exe = std::fs::read_link(format!("/proc/{tid}/exe"));
    let mut line = Vec::new();
    if let Ok(file) = File::open(format!("/proc/{tid}/cmdline")) {
        let _ = file.take(COMMAND_BYTES).read_to_end(&mut line);
    }
    let words = line.strip_suffix(&[0]).unwrap_or(&line).split(|&byte| byte == 0);
    let ancestors = std::iter::successors(task.parent(), Task::parent);
    Process {
        pid: task.pid(),
        exe: exe.map_or_else(|_| task.name(), |exe| exe.to_string_lossy().into()),
        command: Process::command_line(words.map(OsStr::from_bytes)),
        parents: ancestors.take_while(|task| !task.is_init()).take(MOST_PARENTS).map(|task| task.name()).collect(),
    }
}
