//! One thread, as `/proc` tells it.

use std::str::FromStr;
use std::time::Duration;

/// A snapshot of one thread's `/proc/TID/status`.
pub struct Task(String);

impl Task {
    pub fn read(tid: u32) -> Option<Self> {
        let status = std::fs::read(format!("/proc/{tid}/status")).ok()?;
        Some(Self(String::from_utf8_lossy(&status).into()))
    }

    /// The value of the line `NAME: VALUE`, which is empty if there is no such line.
    fn field(&self, name: &str) -> &str {
        let mut lines = self.0.split('\n');
        lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap_or("").trim()
    }

    fn numbers<T: FromStr>(&self, name: &str) -> impl Iterator<Item = T> {
        self.field(name).split_whitespace().filter_map(|number| number.parse().ok())
    }

    pub fn name(&self) -> String {
        self.field("Name").into()
    }

    pub fn parent(&self) -> Option<Self> {
        Self::read(self.numbers("PPid").next()?)
    }

    /// Whether this is the first process of the system, or of a sandbox that this process started.
    pub fn is_init(&self) -> bool {
        let started_here = |keeper: Self| keeper.numbers("PPid").next() == Some(std::process::id());
        self.pid() == 1 || (self.numbers("NSpid").last() == Some(1u32) && self.parent().is_some_and(started_here))
    }

    /// The id of the thread's process.
    pub fn pid(&self) -> u32 {
        self.numbers("Tgid").next().unwrap_or(0)
    }

    /// Whether this child of a sandbox's init is the command that init has started, and no orphan. That command has the
    /// pid 2 inside.
    pub fn is_first_command(&self) -> bool {
        self.numbers("NStgid").last() == Some(2u32)
    }

    /// The process group.
    pub fn process_group(&self) -> Option<u32> {
        self.numbers("NSpgid").next()
    }

    pub fn leads_session(&self) -> bool {
        self.numbers("NSsid").next() == Some(self.pid())
    }

    /// The supplementary groups.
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
        let kernel_function = std::fs::read_to_string(format!("/proc/{tid}/wchan")).unwrap_or_else(|_| "0".into());
        let mentions_any = |words: [&str; 2]| words.iter().any(|word| kernel_function.contains(word));
        kernel_function == "0" || (mentions_any(["folio", "page"]) && !mentions_any(["writeback", "dirty"]))
    }

    /// For how long a thread has run so far.
    pub fn cpu_time(tid: u32) -> Duration {
        let figures = std::fs::read_to_string(format!("/proc/{tid}/schedstat")).unwrap_or_default();
        Duration::from_nanos(figures.split(' ').next().and_then(|nanos| nanos.parse().ok()).unwrap_or(0))
    }

    /// The core on which a thread runs, or has last run.
    pub fn last_core(tid: u32) -> Option<usize> {
        stat_field(tid, 39)
    }

    /// When a thread was started, in clock ticks since boot.
    pub fn start_time(tid: u32) -> Option<u64> {
        stat_field(tid, 22)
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

    /// Whether a pending signal kills the thread.
    pub fn is_being_killed(&self) -> bool {
        self.has_fatal_signal(&[])
    }

    /// Whether a signal is pending that would kill the thread. The signals in `even_if_caught` count even if the thread
    /// has a handler for them.
    fn has_fatal_signal(&self, even_if_caught: &[i32]) -> bool {
        let set = |name| u64::from_str_radix(self.field(name), 16).unwrap_or(0);
        let bits = |signals: &[i32]| signals.iter().fold(0u64, |bits, signal| bits | 1 << (signal - 1));
        let pending = (set("SigPnd") | set("ShdPnd")) & !set("SigBlk") & !set("SigIgn");
        let ignored_by_default = bits(&[libc::SIGCHLD, libc::SIGWINCH, libc::SIGURG, libc::SIGCONT]);
        let stopping = bits(&[libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU]);
        let survivable = set("SigCgt") | ignored_by_default | stopping;
        let fatal = bits(even_if_caught) | !survivable;
        pending & fatal != 0
    }
}

/// A field of `/proc/TID/stat`, by its number in proc(5). The second field is a name, which may hold any byte.
fn stat_field<T: FromStr>(tid: u32, number: usize) -> Option<T> {
    let fields = std::fs::read(format!("/proc/{tid}/stat")).ok()?;
    let after_name = fields.rsplit(|byte| *byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(number - 3)?.parse().ok()
}
