//! A throwaway home with a workspace, and ways to run the real binary in it.
#![allow(dead_code, reason = "each test crate uses its own part")]

pub mod lab;
mod programs;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

#[allow(unused_imports, reason = "each test crate uses its own part")]
pub use programs::{Python, Shell, node};

const PRELUDE: &str = include_str!("prelude.py");

/// Whether the tests run under emulation, as `scripts/kernels.sh` says.
pub fn is_slow_machine() -> bool {
    std::env::var_os("PATHWARD_TEST_SLOW").is_some()
}

pub fn is_linux_at_least(major: u32, minor: u32) -> bool {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let numbers = release.split(|c: char| !c.is_ascii_digit()).take(2).map(|number| number.parse::<u32>().unwrap());
    numbers.ge([major, minor])
}

/// The time limit of each command.
fn limit() -> Duration {
    Duration::from_secs(if is_slow_machine() { 600 } else { 60 })
}

pub fn binary() -> PathBuf {
    std::env::var_os("PATHWARD_BIN").map_or(env!("CARGO_BIN_EXE_pathward").into(), Into::into)
}

pub fn quote(text: &str) -> String {
    shlex::try_quote(text).unwrap().into()
}

/// A shell command that runs Python code, with the prelude.
pub fn python(code: &str) -> String {
    let indent = code
        .lines()
        .filter(|line| !line.trim().is_empty())
        .map(|line| line.len() - line.trim_start().len())
        .min()
        .unwrap_or(0);
    let code: Vec<&str> = code.lines().map(|line| line.get(indent..).unwrap_or("")).collect();
    format!("/usr/bin/python3 -c \"$PRELUDE\n\"{}", quote(&code.join("\n")))
}

#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < limit() / 2, "it never happened: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from:\n{text}");
    }
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Asserts success, and gives stdout without its last line break.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self.stdout.trim_end().into()
    }

    /// Asserts success with nothing blocked and no warning.
    #[track_caller]
    pub fn quiet(self) -> String {
        let is_news = |line: &&str| {
            line.contains("pathward: ") && !line.contains("abstract sockets") && !line.contains("the workspace is")
        };
        assert_eq!(self.stderr.lines().find(is_news), None, "{self:?}");
        self.ok()
    }

    /// Asserts that the command itself failed, and said `message`.
    #[track_caller]
    pub fn fails(self, message: &str) -> Self {
        assert!(self.code != 0 && self.stderr.contains(message), "expected a failure with {message:?}: {self:?}");
        self
    }

    #[track_caller]
    pub fn denied(self) {
        assert!(!self.stdout.contains("SECRET"), "{self:?}");
        self.fails("Permission denied");
    }
}

/// How many worlds exist.
static WORLDS: Mutex<usize> = Mutex::new(0);

/// `home/proj` is the workspace. `out`, beside the home, is outside and holds the file `x`.
pub struct World {
    _scratch: tempfile::TempDir,
    pub root: PathBuf,
    pub workspace: PathBuf,
    /// The words before each command, if commands run in other namespaces.
    entrance: Vec<String>,
}

impl World {
    pub fn new() -> Self {
        assert!(!rustix::process::geteuid().is_root(), "root hides faults; run the tests with scripts/test.sh");
        Self::in_directory("/var/tmp")
    }

    pub fn in_directory(directory: &str) -> Self {
        let scratch = tempfile::Builder::new().prefix("pathward-test.").tempdir_in(directory).unwrap();
        let root = scratch.path().canonicalize().unwrap();
        *WORLDS.lock() += 1;
        let world = Self { workspace: root.join("home/proj"), root, entrance: Vec::new(), _scratch: scratch };
        std::fs::create_dir_all(&world.workspace).unwrap();
        world.write("$OUT/x", "SECRET outside\n");
        world.write("~/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n");
        world
    }

    /// Waits until no other test runs, and keeps the others waiting. It is for work that would time out beside them.
    pub fn take_machine(&self) -> MutexGuard<'static, usize> {
        loop {
            if let Some(alone) = Some(WORLDS.lock()).filter(|worlds| **worlds == 1) {
                return alone;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// A path relative to the workspace, or starting with `~` or `$OUT`.
    pub fn path(&self, path: &str) -> PathBuf {
        self.workspace.join(path.replacen("$OUT", self.root.join("out").to_str().unwrap(), 1).replacen(
            '~',
            self.root.join("home").to_str().unwrap(),
            1,
        ))
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::fs::write(self.path(path), content).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    /// Writes the user's policy.
    pub fn policy(&self, text: &str) {
        self.write("~/.config/pathward/policy.toml", text);
    }

    /// A shell in the workspace, with no terminal and nothing of the real user's environment.
    pub fn shell(&self, launcher: &[&str], script: &str) -> Command {
        let mut command = Command::new("setsid");
        let path = format!("{}:{}", binary().parent().unwrap().display(), std::env::var("PATH").unwrap());
        let rustup = std::env::var_os("RUSTUP_HOME")
            .map_or_else(|| std::env::home_dir().unwrap_or_default().join(".rustup"), PathBuf::from);
        // A test run in the background inherits an ignored SIGINT, and would pass that on.
        command
            .args(launcher)
            .args(&self.entrance)
            .args(["env", "--default-signal", "sh", "-c", script])
            .current_dir(&self.workspace)
            .env_clear()
            .stdin(Stdio::null());
        command.envs([("HOME", self.path("~")), ("OUT", self.path("$OUT")), ("RUSTUP_HOME", rustup)]);
        command.envs([("PATH", &*path), ("PRELUDE", PRELUDE), ("LC_ALL", "C.UTF-8"), ("TERM", "xterm"), ("TZ", "UTC")]);
        command.env("TEST_LIMIT", limit().as_secs().to_string());
        command
    }

    /// Runs a script on the host.
    pub fn host(&self, script: &str) -> Output {
        self.host_at(".", script)
    }

    pub fn host_at(&self, directory: &str, script: &str) -> Output {
        let output = self
            .shell(&["timeout", "-s", "KILL", &limit().as_secs().to_string()], script)
            .current_dir(self.path(directory))
            .output()
            .unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into();
        let code = output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap());
        Output { code, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Runs a script under the guard.
    pub fn run(&self, flags: &str, script: &str) -> Output {
        self.host(&format!("exec pathward run {flags} -- sh -ec {}", quote(script)))
    }

    /// Starts a Python process that runs snippets, with `prefix` before its command.
    pub fn peer(&self, prefix: &str) -> Peer {
        let mut child = self
            .shell(&[], &format!("{prefix} {}", python("serve()")))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(std::fs::File::options().create(true).append(true).open(self.root.join("stderr")).unwrap())
            .spawn()
            .unwrap();
        let mut peer =
            Peer { replies: BufReader::new(child.stdout.take().unwrap()), child, stderr: self.root.join("stderr") };
        // The guard starts to watch the host a moment after the session starts, and caches for long only from then on.
        peer.py("time.sleep(0.1)");
        peer
    }

    /// Starts a session that stays open.
    pub fn session(&self, flags: &str) -> Peer {
        self.peer(&format!("exec pathward run {flags} --"))
    }

    /// Starts a session whose requests [`Self::requests`] gives. `features` is for `PATHWARD_DISABLE`.
    pub fn traced_session(&self, features: &str, flags: &str) -> Peer {
        // The guard empties the kernel's caches whenever the mount table changes, as other tests make it do.
        let isolated = "unshare --map-current-user --mount";
        self.peer(&format!(
            "PATHWARD_DISABLE={features} PATHWARD_TRACE=$OUT/trace exec {isolated} pathward run {flags} --"
        ))
    }

    /// The operations that the kernel has asked of the guard so far about the file at `path`.
    pub fn requests(&self, path: &str) -> Vec<String> {
        let node = std::os::unix::fs::MetadataExt::ino(&self.path(path).symlink_metadata().unwrap());
        let is_about_it = |line: &&str| [' ', '}'].iter().any(|end| line.contains(&format!(" node={node}{end}")));
        let trace = self.read("$OUT/trace");
        let lines = trace.lines().filter(is_about_it).filter(|line| line.contains("time.busy"));
        lines.filter_map(|line| line.split('"').nth(1)).map(Into::into).collect()
    }

    /// All records of the workspace's latest session.
    pub fn log(&self) -> Vec<Value> {
        self.host("pathward review --json --approved")
            .ok()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// The distinct records, each as `result resolution kind path`, with the world's root cut off.
    pub fn events(&self) -> Vec<String> {
        let mut events = Vec::new();
        for record in self.log() {
            let event = ["result", "resolution", "kind", "path"]
                .map(|key| record[key].as_str().unwrap())
                .join(" ")
                .replace(self.root.to_str().unwrap(), "");
            events.extend((!events.contains(&event)).then_some(event));
        }
        events
    }

    /// The flag that answers each question with `answer`, and notes it for [`Self::questions`].
    pub fn answering(&self, answer: &str) -> String {
        self.write("../../answer.sh", format!("cat >> {}/questions; echo {}", self.root.display(), quote(answer)));
        format!("--ask-command 'sh {}/answer.sh'", self.root.display())
    }

    /// Takes the questions that were asked since the last call.
    pub fn questions(&self) -> Vec<Value> {
        let lines = self.read("../../questions");
        self.write("../../questions", "");
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The command that runs `trees.py`, which any session may read.
    pub fn trees(&self) -> &'static str {
        self.write("~/.local/bin/trees.py", include_str!("trees.py"));
        "/usr/bin/python3 -S ~/.local/bin/trees.py"
    }

    /// Each path of the workspace, with its content, mode, time, extended attributes and hard links.
    #[track_caller]
    pub fn tree(&self) -> String {
        self.host(&format!("{} describe", self.trees())).ok()
    }

    /// Asserts that the workspace is exactly as [`Self::tree`] has described it.
    #[track_caller]
    pub fn assert_tree(&self, expected: &str, context: &str) {
        let found = self.tree();
        let only_in = |one: &str, other: &str| {
            one.lines().filter(|line| !other.lines().any(|theirs| theirs == *line)).collect::<Vec<_>>().join("\n")
        };
        assert!(
            found == expected,
            "{context}\nmissing:\n{}\nsurplus:\n{}",
            only_in(expected, &found),
            only_in(&found, expected)
        );
    }

    /// What `changes --json` lists, each as `change path`, from the workspace.
    pub fn changes(&self, options: &str) -> Vec<String> {
        let line = |line: &str| {
            let change: Value = serde_json::from_str(line).unwrap();
            let path = change["path"].as_str().unwrap().replace(&format!("{}/", self.workspace.display()), "");
            let unsaved = if change["saved"] == false { " (not saved)" } else { "" };
            format!("{} {}{unsaved}", change["change"].as_str().unwrap(), path.replace(self.root.to_str().unwrap(), ""))
        };
        self.host(&format!("pathward changes --json {options}")).ok().lines().map(line).collect()
    }

    /// The status of the only live session.
    pub fn status(&self) -> Value {
        serde_json::from_str::<Value>(&self.host("pathward status --json").ok()).unwrap()["sessions"][0].clone()
    }

    pub fn socket(&self) -> PathBuf {
        self.path("~/.local/state/pathward/sessions").join(format!("{}.sock", self.status()["id"].as_str().unwrap()))
    }

    pub fn mounts(&self) -> Vec<String> {
        let table = std::fs::read_to_string("/proc/self/mounts").unwrap();
        table
            .lines()
            .filter_map(|line| line.split(' ').nth(1))
            .filter(|path| Path::new(path).starts_with(&self.root))
            .map(Into::into)
            .collect()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        for mountpoint in self.mounts().iter().rev() {
            let unmount: &[&str] =
                if rustix::process::geteuid().is_root() { &["umount", "-l"] } else { &["fusermount3", "-uz"] };
            let _ = Command::new(binary()).args(["unmount", mountpoint]).env("HOME", self.path("~")).output();
            let _ = Command::new(unmount[0]).args([unmount[1], mountpoint]).output();
        }
        let _ = Command::new("sh").args(["-c", "chmod -R u+rwx \"$0\"; rm -rf \"$0\""]).arg(&self.root).output();
        *WORLDS.lock() -= 1;
    }
}

/// A Python process, on the host or in a session.
pub struct Peer {
    pub child: Child,
    replies: BufReader<ChildStdout>,
    stderr: PathBuf,
}

impl Peer {
    /// Defines a module's names for the snippets that follow.
    #[track_caller]
    pub fn with(mut self, module: Python) -> Self {
        self.load(module);
        self
    }

    #[track_caller]
    fn load(&mut self, module: Python) {
        self.py(&module.loader());
    }

    /// Starts a snippet without waiting for it.
    pub fn post(&mut self, code: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{}", Value::from(code)).unwrap();
    }

    /// Waits for what the last snippet printed.
    #[track_caller]
    pub fn reply(&mut self) -> String {
        let mut sources = [rustix::event::PollFd::new(self.replies.get_ref(), rustix::event::PollFlags::IN)];
        let limit = rustix::event::Timespec::try_from(limit()).unwrap();
        assert_eq!(
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut sources, Some(&limit))),
            Ok(1),
            "the snippet hangs"
        );
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        let (printed, failure): (String, Option<String>) =
            serde_json::from_str(&line).unwrap_or_else(|_| panic!("the peer ended: {}", self.stderr()));
        assert!(failure.is_none(), "{printed}{}", failure.unwrap());
        printed.trim_end().into()
    }

    #[track_caller]
    pub fn py(&mut self, code: &str) -> String {
        self.post(code);
        self.reply()
    }

    /// The value of an expression, or the name of the error that it fails with.
    #[track_caller]
    pub fn value(&mut self, expression: &str) -> String {
        self.py(&format!("print(attempt(lambda: {expression}))"))
    }

    /// All that a script prints.
    #[track_caller]
    pub fn sh(&mut self, script: &str) -> String {
        self.py(&format!("sh({})", Value::from(script)))
    }

    pub fn stderr(&self) -> String {
        std::fs::read_to_string(&self.stderr).unwrap_or_default()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.child.stdin.take();
        let start = Instant::now();
        while self.child.try_wait().is_ok_and(|status| status.is_none()) && start.elapsed() < Duration::from_secs(3) {
            std::thread::sleep(Duration::from_millis(5));
        }
        // A process that a stuck filesystem holds cannot be waited for.
        let _ = self.child.kill();
        while self.child.try_wait().is_ok_and(|status| status.is_none()) && start.elapsed() < Duration::from_secs(9) {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}
