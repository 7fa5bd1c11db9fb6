//! The process behind a request, as `/proc` tells it.

use std::ffi::OsStr;
use std::fmt::Write;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The most of a command line that is kept.
const COMMAND_BYTES: u64 = 2048;
const MOST_PARENTS: usize = 8;

/// A process, described for people. All of it is the process's own claim, except `pid` and `exe`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: u32,
    pub exe: String,
    /// The arguments, quoted as for a shell, with obvious secrets masked.
    pub command: String,
    /// The names of its ancestors, nearest first, up to the guard.
    pub parents: Vec<String>,
}

impl Process {
    /// Describes the process of thread `tid`, as far as it can still be read.
    pub fn of(tid: u32) -> Self {
        let Some(task) = Task::read(tid) else {
            return Self { pid: tid, ..Self::default() };
        };
        let exe = std::fs::read_link(format!("/proc/{tid}/exe"));
        let mut line = Vec::new();
        if let Ok(file) = File::open(format!("/proc/{tid}/cmdline")) {
            let _ = file.take(COMMAND_BYTES).read_to_end(&mut line);
        }
        let words = line.strip_suffix(&[0]).unwrap_or(&line).split(|&byte| byte == 0);
        let ancestors = std::iter::successors(task.parent(), Task::parent);
        Self {
            pid: task.pid(),
            exe: exe.map_or_else(|_| task.name(), |exe| exe.to_string_lossy().into()),
            command: Self::command_line(words.map(OsStr::from_bytes)),
            parents: ancestors.take_while(|task| !task.is_init()).take(MOST_PARENTS).map(|task| task.name()).collect(),
        }
    }

    /// Joins arguments into one line from which their bytes can be recovered, less the secrets.
    pub fn command_line(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
        let quoted: Vec<String> = words.into_iter().map(|word| quote(word.as_ref().as_bytes())).collect();
        super::secrets::mask(&quoted.join(" "))
    }

    /// The program's file name.
    pub fn name(&self) -> &str {
        self.exe.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("a process")
    }
}

fn quote(word: &[u8]) -> String {
    let plain = |c: char| c.is_alphanumeric() || "_-./:=,@%+".contains(c);
    match std::str::from_utf8(word) {
        Ok(text) if !text.is_empty() && text.chars().all(plain) => text.into(),
        Ok(text) => format!("'{}'", text.replace('\'', r"'\''")),
        Err(_) => {
            word.iter().fold("$'".to_owned(), |mut text, byte| {
                let _ = write!(text, "{}", byte.escape_ascii());
                text
            }) + "'"
        }
    }
}

/// A snapshot of one thread's status.
pub struct Task(String);

impl Task {
    pub fn read(tid: u32) -> Option<Self> {
        let status = std::fs::read(format!("/proc/{tid}/status")).ok()?;
        Some(Self(String::from_utf8_lossy(&status).into()))
    }

    fn field(&self, name: &str) -> &str {
        let mut lines = self.0.split('\n');
        lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap_or("").trim()
    }

    fn numbers<T: FromStr>(&self, name: &str) -> impl Iterator<Item = T> {
        self.field(name).split_whitespace().filter_map(|number| number.parse().ok())
    }

    fn name(&self) -> String {
        self.field("Name").into()
    }

    fn parent(&self) -> Option<Self> {
        Self::read(self.numbers("PPid").next()?)
    }

    /// Whether this is the first process of the system, or of a sandbox that this process started.
    fn is_init(&self) -> bool {
        let started_here = |keeper: Self| keeper.numbers("PPid").next() == Some(std::process::id());
        self.pid() == 1 || (self.numbers("NSpid").last() == Some(1u32) && self.parent().is_some_and(started_here))
    }

    pub fn pid(&self) -> u32 {
        self.numbers("Tgid").next().unwrap_or(0)
    }

    pub fn groups(&self) -> Vec<u32> {
        self.numbers("Groups").collect()
    }

    /// Whether the thread is running, or could be.
    pub fn is_runnable(&self) -> bool {
        self.field("State").starts_with('R')
    }

    /// Whether the thread is in a wait that no signal ends, such as for the lock of a page.
    pub fn is_blocked(&self) -> bool {
        self.field("State").starts_with('D')
    }

    /// Whether what a blocked thread waits for may be the lock of a page. The kernel says "0" if it cannot tell.
    pub fn may_wait_for_page(tid: u32) -> bool {
        let place = std::fs::read_to_string(format!("/proc/{tid}/wchan")).unwrap_or_else(|_| "0".into());
        let names = |words: [&str; 2]| words.iter().any(|word| place.contains(word));
        place == "0" || (names(["folio", "page"]) && !names(["writeback", "dirty"]))
    }

    /// For how long a thread has run so far.
    pub fn time_run(tid: u32) -> Duration {
        let figures = std::fs::read_to_string(format!("/proc/{tid}/schedstat")).unwrap_or_default();
        Duration::from_nanos(figures.split(' ').next().and_then(|nanos| nanos.parse().ok()).unwrap_or(0))
    }

    /// Whether the thread is running, or in a wait that no signal ends.
    pub fn is_busy(&self) -> bool {
        self.field("State").starts_with(['R', 'D'])
    }

    /// Whether the thread has given up its memory, which it does before it closes its files.
    pub fn is_exiting(&self) -> bool {
        self.field("VmSize").is_empty()
    }

    /// Whether a pending signal kills the thread or asks it to end.
    pub fn is_told_to_end(&self) -> bool {
        self.has_fatal_signal(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT])
    }

    pub fn is_being_killed(&self) -> bool {
        self.has_fatal_signal(&[])
    }

    /// The signals in `even_if_caught` count although the thread has a handler for them.
    fn has_fatal_signal(&self, even_if_caught: &[i32]) -> bool {
        let set = |name| u64::from_str_radix(self.field(name), 16).unwrap_or(0);
        let bits = |signals: &[i32]| signals.iter().fold(0u64, |bits, signal| bits | 1 << (signal - 1));
        let pending = (set("SigPnd") | set("ShdPnd")) & !set("SigBlk") & !set("SigIgn");
        let ignored = bits(&[libc::SIGCHLD, libc::SIGWINCH, libc::SIGURG, libc::SIGCONT]);
        let stopping = bits(&[libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU]);
        pending & (bits(even_if_caught) | !(set("SigCgt") | ignored | stopping)) != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_line_keeps_its_words_apart_and_its_bytes() {
        let words: [&[u8]; 4] = [b"sh", b"-c", b"it's here", b"a\xff"];
        assert_eq!(Process::command_line(words.map(OsStr::from_bytes)), r"sh -c 'it'\''s here' $'a\xff'");
    }
}
